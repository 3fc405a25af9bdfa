//! Spans in a build without the `traces` feature.

use planrail_core::model::{ModelError, ModelReply, ModelRequest};
use planrail_core::tool::ToolReply;
use planrail_core::{Micros, RunId, TaskId, ToolCommand, Usage};

use super::{RunTrace, SpanTimes, TraceContext};
use crate::Outcome;
use crate::model::ModelConfig;

pub struct Span;

impl Span {
    pub fn from_caller() -> Self {
        Self
    }

    pub fn from_traceparent(_: Option<&str>, _: &RunId) -> Self {
        Self
    }

    pub fn sample_run(_: Option<&str>) -> Option<RunTrace> {
        None
    }

    pub fn export_run(_: &RunTrace, _: (Micros, Micros), _: Usage, _: &Outcome) {}

    pub fn to_parent(&self) -> Self {
        Self
    }

    pub fn get_trace_context(&self) -> TraceContext {
        Vec::new()
    }

    pub fn start_run(&self, _: &RunId, _: SpanTimes) -> Self {
        Self
    }

    pub fn end_run(self, _: Usage, _: &Outcome) {}

    pub fn start_tool_call(&self, _: &ToolCommand, _: bool) -> Self {
        Self
    }

    pub fn end_tool_call(self, _: &ToolReply) {}

    pub fn start_model_call(
        &self,
        _: (&TaskId, &ModelRequest),
        _: Option<&ModelConfig>,
        _: SpanTimes,
    ) -> Self {
        Self
    }

    pub fn end_model_call(&self, _: &Result<ModelReply, ModelError>, _: SpanTimes) {}
}

pub fn get_caller_traceparent() -> Option<String> {
    None
}

pub async fn flush() {}
