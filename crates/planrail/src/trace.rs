//! The log events of runs, and their OpenTelemetry spans by the GenAI conventions. Only drivers use this module.
//!
//! The standard `OTEL_*` variables enable spans. Otherwise a [`Span`] is a no-op, and nothing is started, formatted or
//! allocated.

#[cfg(feature = "traces")]
mod content;
#[cfg(feature = "traces")]
mod export;
mod log;
#[cfg_attr(not(feature = "traces"), path = "trace/off.rs")]
mod span;

use std::time::SystemTime;

use planrail_core::{Micros, RunId, sha256};
use serde::{Deserialize, Serialize};

pub use self::log::{log_event, log_start, log_stop};
pub use self::span::{Span, flush, get_caller_traceparent};

/// The W3C headers that make a server's spans children of a tool call's span.
pub type TraceContext = Vec<(String, String)>;

/// The start and end times of a model call that preceded its run's span.
#[derive(Clone, Copy, Default)]
pub struct SpanTimes {
    pub start: Option<SystemTime>,
    pub end: Option<SystemTime>,
}

/// The sampled trace of a run whose spans come from several processes. Ids are in hex.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct RunTrace {
    pub trace_id: String,
    /// The caller's span.
    pub parent_span_id: Option<String>,
}

impl RunTrace {
    /// Formats the `traceparent` of the span of `run` that begins at `start`. Every process derives the same one.
    pub fn format_traceparent(&self, run: &RunId, start: Micros) -> String {
        format!("00-{}-{:.16}-01", self.trace_id, sha256(format!("{run} {start}")))
    }
}
