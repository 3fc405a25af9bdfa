//! The attributes of each span. All text from a user, a model or a tool passes through [`ActiveSpan::capture_content`],
//! which drops it unless content capture is enabled.

use std::borrow::Cow;
use std::sync::Arc;
use std::time::{Duration, SystemTime, UNIX_EPOCH};

use opentelemetry::trace::{self, SpanBuilder, SpanContext, SpanKind, TraceContextExt};
use opentelemetry::{Array, Context, KeyValue, Value};
use opentelemetry_sdk::trace::SamplingDecision;
use planrail_core::model::{Form, Message, ModelError, ModelReply, ModelRequest, ReplyDetails, Turn};
use planrail_core::tool::ToolReply;
use planrail_core::{Micros, Outcome, RunId, Status, TaskId, ToolCommand, Usage};

pub use super::export::flush;
use super::export::{self, Exporter, PRESET_IDS};
use super::{RunTrace, SpanTimes, TraceContext, content};
use crate::model::ModelConfig;

const AGENT_NAME: &str = "planrail";

/// A span, or a no-op if tracing is disabled. Dropping it before it ends marks it as cancelled.
pub struct Span(Option<Box<ActiveSpan>>);

struct ActiveSpan {
    exporter: &'static Exporter,
    context: Context,
    /// The run's id. It is empty for the caller's span.
    run: Arc<str>,
    /// False for a handle that is only used as a parent.
    ends_on_drop: bool,
    /// For a model call that writes a plan: its parent, which ends with it.
    plan_span: Span,
}

/// Returns the `traceparent` of the current span, or else the one in `TRACEPARENT`.
pub fn get_caller_traceparent() -> Option<String> {
    let headers = export::format_headers(&export::get_caller_context());
    headers.into_iter().find(|(name, _)| name == "traceparent").map(|(_, value)| value)
}

impl Span {
    /// Returns the parent for a run's span: the current span, or else the one in `TRACEPARENT`.
    pub fn from_caller() -> Self {
        Self::from_context(export::get_caller_context, || "".into())
    }

    /// Returns the parent for the calls of `run`, whose own span another process exports.
    pub fn from_traceparent(traceparent: Option<&str>, run: &RunId) -> Self {
        traceparent.map_or(Self(None), |traceparent| {
            Self::from_context(|| export::parse_traceparent(traceparent), || run.0.as_str().into())
        })
    }

    /// Selects the trace of a run that the span `caller_traceparent` starts. Returns `None` if it is not sampled.
    pub fn sample_run(caller_traceparent: Option<&str>) -> Option<RunTrace> {
        export::get_exporter()?;
        let context = caller_traceparent.map_or_else(export::get_caller_context, export::parse_traceparent);
        let parent = Some(context.span().span_context().clone()).filter(SpanContext::is_valid);
        let config = opentelemetry_sdk::trace::Config::default();
        let trace_id =
            parent.as_ref().map_or_else(|| config.id_generator.new_trace_id(), SpanContext::trace_id);
        let sample =
            config.sampler.should_sample(Some(&context), trace_id, "", &SpanKind::Internal, &[], &[]);
        (sample.decision == SamplingDecision::RecordAndSample).then(|| RunTrace {
            trace_id: trace_id.to_string(),
            parent_span_id: parent.map(|parent| parent.span_id().to_string()),
        })
    }

    /// Exports a run's span that has ended, with the id that [`RunTrace::format_traceparent`] gives for `start`.
    pub fn export_run(
        trace: &RunTrace,
        (start, end): (Micros, Micros),
        start_usage: Usage,
        outcome: &Outcome,
    ) {
        let parent =
            trace.parent_span_id.as_ref().map(|span_id| format!("00-{}-{span_id}-01", trace.trace_id));
        let parent =
            Self::from_context(|| export::parse_traceparent(&parent.unwrap_or_default()), || "".into());
        let [start_time, end_time] =
            [start, end].map(|micros| Some(UNIX_EPOCH + Duration::from_micros(micros)));
        let context = export::parse_traceparent(&trace.format_traceparent(&outcome.run, start));
        let ids = context.span().span_context().clone();
        PRESET_IDS.set(Some((ids.trace_id(), ids.span_id())));
        let span = parent.start_run(&outcome.run, SpanTimes { start: start_time, end: None });
        PRESET_IDS.set(None);
        span.end_run_at(start_usage, outcome, end_time);
    }

    /// Returns a handle that another task can use as a parent.
    pub fn to_parent(&self) -> Self {
        self.0
            .as_deref()
            .map_or(Self(None), |span| Self::from_context(|| span.context.clone(), || span.run.clone()))
    }

    pub fn get_trace_context(&self) -> TraceContext {
        self.0.as_ref().map(|span| export::format_headers(&span.context)).unwrap_or_default()
    }

    /// Starts the span of a run, which lasts from its start or resume until it ends or waits.
    pub fn start_run(&self, run: &RunId, times: SpanTimes) -> Self {
        let mut parent = self.to_parent();
        parent.0.iter_mut().for_each(|parent| parent.run = run.0.as_str().into());
        let set_attributes = |span: &ActiveSpan| {
            span.set_attribute("gen_ai.agent.name", AGENT_NAME);
            span.set_attribute("gen_ai.agent.invocation.root", true);
        };
        parent.start_child("invoke_agent", || AGENT_NAME.into(), SpanKind::Internal, times, set_attributes)
    }

    /// `start_usage` is the run's usage when this span started.
    pub fn end_run(self, start_usage: Usage, outcome: &Outcome) {
        self.end_run_at(start_usage, outcome, None);
    }

    fn end_run_at(self, start_usage: Usage, outcome: &Outcome, end_time: Option<SystemTime>) {
        let Some(span) = &self.0 else { return };
        span.set_count(
            "gen_ai.usage.input_tokens",
            outcome.usage.tokens_in.saturating_sub(start_usage.tokens_in),
        );
        span.set_count(
            "gen_ai.usage.output_tokens",
            outcome.usage.tokens_out.saturating_sub(start_usage.tokens_out),
        );
        span.set_attribute("planrail.run.status", format!("{:?}", outcome.status).to_lowercase());
        span.set_count("planrail.run.replans", outcome.replans.into());
        span.set_count("planrail.run.tool_calls", outcome.usage.tool_calls);
        span.set_count("planrail.run.model_calls", outcome.usage.model_calls);
        if let Some(cost) = outcome.usage.cost {
            span.set_attribute("planrail.run.cost", cost);
        }
        if let Some(goal) = &outcome.goal {
            span.set_content("gen_ai.input.messages", || {
                content::format_input(&[Message::User(goal.clone())])
            });
        }
        if let Some(answer) = &outcome.answer {
            let turn = || Turn { text: answer.clone(), ..Turn::default() };
            span.set_content("gen_ai.output.messages", || content::format_output(&turn(), "stop"));
        }
        match outcome.status {
            Status::Failed => span.set_error("run_failed", outcome.error.as_deref().unwrap_or_default()),
            Status::Running if outcome.wake_time.is_none() => span.set_error("interrupted", ""),
            Status::Running | Status::Done | Status::Waiting => {}
        }
        span.context.span().end_with_timestamp(end_time.unwrap_or_else(SystemTime::now));
    }

    /// Starts the span of a tool call and its retries. `is_remote` is true for a tool of an MCP server.
    pub fn start_tool_call(&self, command: &ToolCommand, is_remote: bool) -> Self {
        let name = || format!("{}.{}", command.server, command.tool);
        self.start_child("execute_tool", name, SpanKind::Internal, SpanTimes::default(), |span| {
            span.set_attribute("gen_ai.agent.name", AGENT_NAME);
            span.set_attribute("gen_ai.tool.name", name());
            span.set_attribute("gen_ai.tool.type", if is_remote { "extension" } else { "function" });
            span.set_attribute("gen_ai.tool.call.id", command.task.0.clone());
            span.set_attribute("planrail.tool.effect", if command.write { "write" } else { "read" });
            span.set_content("gen_ai.tool.call.arguments", || &*command.args);
        })
    }

    pub fn end_tool_call(self, reply: &ToolReply) {
        let Some(span) = &self.0 else { return };
        match reply {
            ToolReply::Text(text)
            | ToolReply::Json(text)
            | ToolReply::JsonWithTextPath { json: text, .. } => {
                span.set_content("gen_ai.tool.call.result", || text)
            }
            ToolReply::Blocks(blocks) => span.set_content("gen_ai.tool.call.result", || blocks.join("\n")),
            ToolReply::JsonWithText { json, text } => {
                span.set_content("gen_ai.tool.call.result", || format!("{text}\n{json}"))
            }
            ToolReply::InputRequired(_) => span.set_attribute("planrail.tool.input_required", true),
            ToolReply::Error(message) => span.set_error("tool_error", message),
            ToolReply::NotSent(message)
            | ToolReply::NotPermitted(message)
            | ToolReply::MissingSecret(message) => span.set_error("not_sent", message),
            ToolReply::ServerMismatch(_) => {
                span.set_error("not_sent", "the server's session or definition has changed")
            }
            ToolReply::NoResponse(message) => span.set_error("no_answer", message),
        }
        span.context.span().end();
    }

    /// Starts the span of a model call and its retries. `config` is `None` for a custom model.
    pub fn start_model_call(
        &self,
        (task, request): (&TaskId, &ModelRequest),
        config: Option<&ModelConfig>,
        times: SpanTimes,
    ) -> Self {
        let name = || config.map(|config| config.name.clone()).unwrap_or_default();
        // The retry of a truncated reply has the task's id and a `+`.
        let plan_span = task.0.trim_end_matches('+').ends_with(":plan").then(|| {
            let set_name = |span: &ActiveSpan| span.set_attribute("gen_ai.agent.name", AGENT_NAME);
            self.start_child("plan", || AGENT_NAME.into(), SpanKind::Internal, times, set_name)
        });
        let mut span =
            plan_span.as_ref().unwrap_or(self).start_child("chat", name, SpanKind::Client, times, |span| {
                let provider = match config.map_or("custom", |config| config.provider.as_str()) {
                    "openai-responses" => "openai",
                    "azure" => "azure.ai.openai",
                    "gemini" => "gcp.gemini",
                    other => other,
                };
                span.set_attribute("gen_ai.provider.name", provider.to_owned());
                span.set_count("gen_ai.request.max_tokens", request.max_tokens.into());
                span.set_attribute("planrail.model.role", format!("{:?}", request.role).to_lowercase());
                if let Some(Form::Json(_)) = request.form {
                    span.set_attribute("gen_ai.output.type", "json");
                }
                if let Some(config) = config {
                    span.set_model_attributes(config);
                }
                span.set_content("gen_ai.system_instructions", || {
                    content::format_instructions(&request.system)
                });
                span.set_content("gen_ai.input.messages", || content::format_input(&request.messages));
            });
        if let Some((span, plan_span)) = span.0.as_mut().zip(plan_span) {
            span.plan_span = plan_span;
        }
        span
    }

    pub fn end_model_call(&self, reply: &Result<ModelReply, ModelError>, times: SpanTimes) {
        let Some(span) = &self.0 else { return };
        match reply {
            Ok(ModelReply { turn, cut, tokens, details, .. }) => {
                let reason = match (cut, turn.calls.is_empty()) {
                    (true, _) => "length",
                    (false, true) => "stop",
                    (false, false) => "tool_call",
                };
                span.set_attribute(
                    "gen_ai.response.finish_reasons",
                    Value::Array(Array::String(vec![reason.into()])),
                );
                span.set_count("gen_ai.usage.input_tokens", tokens.input);
                span.set_count("gen_ai.usage.cache_read.input_tokens", tokens.cached);
                span.set_count("gen_ai.usage.cache_write.input_tokens", tokens.cache_write);
                span.set_count("gen_ai.usage.output_tokens", tokens.output);
                span.set_reply_details(details);
                span.set_content("gen_ai.output.messages", || content::format_output(turn, reason));
            }
            Err(ModelError::Overflow(message)) => span.set_error("context_overflow", message),
            Err(ModelError::Failed(message)) => span.set_error("model_error", message),
        }
        let end_time = times.end.unwrap_or_else(SystemTime::now);
        span.context.span().end_with_timestamp(end_time);
        if let Some(plan_span) = &span.plan_span.0 {
            if let Err(error) = reply {
                plan_span.set_error("model_error", &error.to_string());
            }
            plan_span.context.span().end_with_timestamp(end_time);
        }
    }

    fn from_context(get_context: impl FnOnce() -> Context, get_run: impl FnOnce() -> Arc<str>) -> Self {
        Self(export::get_exporter().map(|exporter| {
            let (context, run) = (get_context(), get_run());
            Box::new(ActiveSpan { exporter, context, run, ends_on_drop: false, plan_span: Self(None) })
        }))
    }

    fn start_child(
        &self,
        operation: &'static str,
        get_target: impl FnOnce() -> String,
        kind: SpanKind,
        times: SpanTimes,
        set_attributes: impl FnOnce(&ActiveSpan),
    ) -> Self {
        Self(self.0.as_deref().map(|parent| {
            let span = SpanBuilder::from_name(format!("{operation} {}", get_target()).trim_end().to_owned())
                .with_kind(kind)
                .with_start_time(times.start.unwrap_or_else(SystemTime::now))
                .with_attributes([
                    KeyValue::new("gen_ai.operation.name", operation),
                    KeyValue::new("gen_ai.conversation.id", parent.run.clone()),
                ])
                .start_with_context(&parent.exporter.tracer, &parent.context);
            let active = ActiveSpan {
                exporter: parent.exporter,
                context: parent.context.with_span(span),
                run: parent.run.clone(),
                ends_on_drop: true,
                plan_span: Self(None),
            };
            set_attributes(&active);
            Box::new(active)
        }))
    }
}

impl ActiveSpan {
    fn set_attribute(&self, key: &'static str, value: impl Into<Value>) {
        self.context.span().set_attribute(KeyValue::new(key, value));
    }

    fn set_count(&self, key: &'static str, count: u64) {
        self.set_attribute(key, i64::try_from(count).unwrap_or(i64::MAX));
    }

    fn set_model_attributes(&self, model: &ModelConfig) {
        self.set_attribute("gen_ai.request.model", model.name.clone());
        self.set_attribute("gen_ai.request.stream", true);
        if let Some(effort) = model.effort {
            self.set_attribute("gen_ai.request.reasoning.level", format!("{effort:?}").to_lowercase());
        }
        if let Some(temperature) = model.temperature {
            self.set_attribute("gen_ai.request.temperature", temperature);
        }
        if let Some(url) = model.base_url.as_deref().and_then(|url| url::Url::parse(url).ok())
            && let (Some(host), Some(port)) = (url.host_str(), url.port_or_known_default())
        {
            self.set_attribute("server.address", host.to_owned());
            self.set_count("server.port", port.into());
        }
    }

    fn set_reply_details(&self, details: &ReplyDetails) {
        for (key, value) in [("gen_ai.response.id", &details.id), ("gen_ai.response.model", &details.model)] {
            value.iter().for_each(|value| self.set_attribute(key, value.clone()));
        }
        if details.reasoning_tokens > 0 {
            self.set_count("gen_ai.usage.reasoning.output_tokens", details.reasoning_tokens);
        }
        if let Some(duration) = details.time_to_first_chunk {
            self.set_attribute("gen_ai.response.time_to_first_chunk", duration.as_secs_f64());
        }
    }

    fn set_content<T: AsRef<str>>(&self, key: &'static str, text: impl FnOnce() -> T) {
        if let Some(text) = self.capture_content(text) {
            self.set_attribute(key, text);
        }
    }

    /// `message` is treated as content, since it often quotes arguments and results.
    fn set_error(&self, kind: &'static str, message: &str) {
        self.set_attribute("error.type", kind);
        let description = self.capture_content(|| message).map_or(Cow::Borrowed(kind), Cow::Owned);
        self.context.span().set_status(trace::Status::error(description));
    }

    fn capture_content<T: AsRef<str>>(&self, text: impl FnOnce() -> T) -> Option<String> {
        let length = self.exporter.max_content_chars.filter(|_| self.context.span().is_recording())?;
        Some(content::truncate_content(text().as_ref(), length))
    }
}

impl Drop for ActiveSpan {
    fn drop(&mut self) {
        if self.ends_on_drop && self.context.span().is_recording() {
            self.set_error("cancelled", "");
            self.context.span().end();
        }
    }
}
