//! A run as a row of a list.

use planrail::{Outcome, RunId, Status, Usage};
use schemars::JsonSchema;
use serde::Serialize;

use super::RunState;

/// The maximum length of a summary's `goal` and `preview`.
const MAX_PREVIEW_CHARS: usize = 200;

/// A run in a list. Its size is bounded.
#[derive(Serialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct RunSummary {
    run: RunId,
    /// The id of the first run in this run's conversation.
    conversation: RunId,
    /// The user that started the run.
    #[serde(skip_serializing_if = "Option::is_none")]
    requester: Option<String>,
    status: Status,
    interrupted: bool,
    /// The start time, in microseconds since the Unix epoch.
    started: u64,
    /// The first 200 characters of the goal.
    goal: Option<String>,
    /// The name of the saved plan that the run executes.
    #[serde(skip_serializing_if = "Option::is_none")]
    plan_name: Option<String>,
    /// The first 200 characters of the error, the answer or the first pending question.
    preview: Option<String>,
    /// The number of pending questions.
    questions: usize,
    usage: Usage,
    replans: u32,
    seconds: f64,
    /// When a long sleep ends, in microseconds since the Unix epoch.
    #[serde(skip_serializing_if = "Option::is_none")]
    wake_time: Option<u64>,
}

impl From<RunState> for RunSummary {
    fn from(RunState { outcome, interrupted }: RunState) -> Self {
        let conversation = outcome.get_conversation_id().clone();
        let Outcome { goal, answer, error, waiting, .. } = &outcome;
        let pending = waiting.first().map(|question| question.tool.as_ref().unwrap_or(&question.reason));
        let truncate = |text: &String| text.chars().take(MAX_PREVIEW_CHARS).collect();
        Self {
            conversation,
            interrupted,
            goal: goal.as_ref().map(truncate),
            preview: error.as_ref().or(answer.as_ref()).or(pending).map(truncate),
            questions: waiting.len(),
            run: outcome.run,
            requester: outcome.requester,
            status: outcome.status,
            started: outcome.started,
            plan_name: outcome.plan_name,
            usage: outcome.usage,
            replans: outcome.replans,
            seconds: outcome.seconds,
            wake_time: outcome.wake_time,
        }
    }
}
