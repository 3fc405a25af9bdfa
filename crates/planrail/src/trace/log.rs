//! The `tracing` events of a run. They name its calls, and never contain a goal, an argument, a result or an answer.

use planrail_core::tool::ToolReply;
use planrail_core::{ErrorKind, Event, Outcome, RunId, Status};
use tracing::{debug, info, warn};

/// Logs an input of `run`. The reasons that it logs come from Planrail or a provider, and have been redacted.
pub fn log_event(run: &RunId, event: &Event) {
    match event {
        Event::WriteIntent { task, .. } => debug!(%run, call = %task, "sending a write"),
        Event::ToolReplied { task, reply: ToolReply::NotSent(reason) | ToolReply::MissingSecret(reason) } => {
            warn!(%run, call = %task, reason, "a tool call was not sent")
        }
        Event::ToolReplied { task, reply: ToolReply::NoResponse(reason) } => {
            warn!(%run, call = %task, reason, "a tool call got no reply")
        }
        Event::ToolReplied { task, reply: ToolReply::Error(_) } => {
            info!(%run, call = %task, "a tool reported an error")
        }
        Event::ToolReplied { task, .. } => debug!(%run, call = %task, "a tool call ended"),
        Event::ModelAttemptFailed { task, error, .. } => {
            warn!(%run, call = %task, reason = error, "an attempt at a model call failed")
        }
        Event::ModelReplied { task, reply: Err(error) } => {
            warn!(%run, call = %task, reason = %error, "a model call failed")
        }
        Event::ModelReplied { task, reply: Ok(reply) } => {
            let (tokens_in, tokens_out) = (reply.tokens.input, reply.tokens.output);
            debug!(%run, call = %task, tokens_in, tokens_out, "a model call ended")
        }
        _ => {}
    }
}

/// Logs that `run` has started, or continues after a wait or an interruption.
pub fn log_start(run: &RunId) {
    info!(%run, "a run is running");
}

/// Logs that a run has ended, waits or was interrupted.
pub fn log_stop(outcome: &Outcome) {
    let Outcome { run, seconds, usage, .. } = outcome;
    let (tool_calls, model_calls) = (usage.tool_calls, usage.model_calls);
    let kind = outcome.error_kind.and_then(|kind| serde_json::to_value(kind).ok()).unwrap_or_default();
    let kind = kind.as_str();
    match outcome.status {
        Status::Done => info!(%run, seconds, tool_calls, model_calls, "a run is done"),
        Status::Failed if matches!(outcome.error_kind, Some(ErrorKind::Cancelled | ErrorKind::Denied)) => {
            info!(%run, kind, "a user stopped a run")
        }
        Status::Failed => warn!(%run, kind, seconds, tool_calls, model_calls, "a run failed"),
        Status::Waiting => info!(%run, questions = outcome.waiting.len(), "a run is waiting"),
        Status::Running if outcome.wake_time.is_some() => info!(%run, "a run is sleeping"),
        Status::Running => info!(%run, "a run was interrupted"),
    }
}
