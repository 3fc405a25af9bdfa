//! Logs a run's events and exports its span. Neither adds to the history, and neither happens during a replay.

use planrail::trace::{self, Span};
use planrail_core::Event;

use super::Driver;

impl Driver<'_> {
    /// Starts the run's span, unless it has one.
    pub(super) fn open_span(&self) {
        if self.read_state(|state| state.continuation.span_start.is_none()) {
            let now = self.get_workflow_time();
            self.update_state(|state| {
                state.continuation.span_start = Some((now, state.hosted.run().get_usage()))
            });
            if !self.ctx.is_replaying() {
                trace::log_start(&self.get_run_id());
            }
        }
    }

    /// Ends the span of a run that has ended or waits. A run that is cancelled while it waits gets an empty span.
    pub(super) fn close_span(&self) {
        let (now, span_start) =
            (self.get_workflow_time(), self.update_state(|state| state.continuation.span_start.take()));
        if self.ctx.is_replaying() {
            return;
        }
        let (outcome, run_trace) = self.read_state(|state| (state.build_outcome(), state.trace.clone()));
        trace::log_stop(&outcome);
        if let Some(run_trace) = run_trace {
            let (start, usage) = span_start.unwrap_or((now, outcome.usage));
            Span::export_run(&run_trace, (start, now), usage, &outcome);
        }
    }

    /// Returns the parent for the spans of an activity, if the run is traced.
    pub(super) fn get_traceparent(&self) -> Option<String> {
        let run = self.get_run_id();
        self.read_state(|state| {
            Some(state.trace.as_ref()?.format_traceparent(&run, state.continuation.span_start?.0))
        })
    }

    pub(super) fn log_event(&self, event: &Event) {
        if !self.ctx.is_replaying() {
            trace::log_event(&self.get_run_id(), event);
        }
    }
}
