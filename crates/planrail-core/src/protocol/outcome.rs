//! The state and result of a run. This is the object that `--json` prints.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::value::RawValue;

use crate::protocol::{DecisionRecord, Micros, RunId, TaskId, Verdict};

/// The state of a run, and its result once it has ended.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Outcome {
    /// The run's id.
    pub run: RunId,
    /// Whether the run has ended.
    pub status: Status,
    /// The task, if the run has one.
    pub goal: Option<String>,
    /// The user that started the run, if the interface identifies its users.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub requester: Option<String>,
    /// For a follow-up, the id of its conversation's first run.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub conversation: Option<RunId>,
    /// The name of the saved plan or the file that the run started from.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub plan_name: Option<String>,
    /// The start time, in microseconds since the Unix epoch.
    #[serde(default)]
    pub started: Micros,
    /// The text for the user, once the run is done.
    pub answer: Option<String>,
    /// The plan's value. Numbers keep the digits that the tools returned.
    #[schemars(with = "serde_json::Value")]
    pub value: Option<Box<RawValue>>,
    /// What the run's plans have printed. A long log has only its last 64 KiB.
    #[serde(default, skip_serializing_if = "String::is_empty")]
    pub log: String,
    /// The message of a failed run.
    pub error: Option<String>,
    /// The cause of a failed run. It is absent from runs that version 0.1.0 stored.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub error_kind: Option<ErrorKind>,
    /// The open questions of a waiting run.
    pub waiting: Vec<Question>,
    /// The approvals of the calls that have not been sent yet, because they wait for an earlier call or a resume.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub queued: Vec<DecisionRecord>,
    /// The approvals of the calls that were not sent, because their plan stopped first.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub unsent: Vec<DecisionRecord>,
    /// Caveats to the answer, such as that no tool ran, or the writes that a failed run had made.
    pub notes: Vec<String>,
    /// The calls and tokens so far.
    pub usage: Usage,
    /// The number of new plans after a failure or a `replan()`.
    pub replans: u32,
    /// Running time, without the time spent waiting for a user or a resume.
    pub seconds: f64,
    /// It failed only because its model could not be reached, and can be resumed.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub lost_model: bool,
    /// The key in `limits` that stopped the run. It can be resumed once that limit is raised.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub limit: Option<String>,
    /// When a running run wakes from a sleep longer than `limits.long_sleep_seconds`, in microseconds since the Unix
    /// epoch.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub wake_time: Option<Micros>,
}

/// The status of a run.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum Status {
    /// It has calls in flight, or is sleeping.
    Running,
    /// It needs a user's decision.
    Waiting,
    /// It has succeeded.
    Done,
    /// It has failed.
    Failed,
}

/// Why a run failed.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum ErrorKind {
    /// A user cancelled the run.
    Cancelled,
    /// A user denied a call or the plan.
    Denied,
    /// The run reached one of its `limits`, or a JSON plan's `max_steps`.
    Limit,
    /// A model request failed. The run can be resumed.
    ModelUnavailable,
    /// A prompt exceeded the context window, or a reply was truncated or empty.
    ModelReply,
    /// The checker rejected the model's plan and its repair.
    PlanRejected,
    /// A call failed or the plan raised an error, and no new plan followed.
    PlanFailed,
    /// The plan's calls violated a rule, and no new plan followed.
    RuleViolated,
    /// The plan's value depends on a suspect result, and the run has no writer to check it.
    SuspectResult,
    /// The plan called `give_up`.
    GaveUp,
    /// A server needs a secret that the process does not have. The run can be resumed with it.
    MissingSecret,
}

impl Outcome {
    /// The id of the run's conversation, which is the id of that conversation's first run.
    pub fn get_conversation_id(&self) -> &RunId {
        self.conversation.as_ref().unwrap_or(&self.run)
    }

    /// Whether the run has ended, and no resume can change that.
    pub fn is_final(&self) -> bool {
        matches!(self.status, Status::Done | Status::Failed)
            && !self.lost_model
            && self.limit.is_none()
            && self.error_kind != Some(ErrorKind::MissingSecret)
    }
}

/// A request for a user's decision.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Question {
    /// Bound to the call's identity, tool and arguments, and valid for one decision.
    pub id: String,
    /// Determines the valid decisions.
    pub kind: QuestionKind,
    /// The tool's full name. A review or a plan's own question has none.
    pub tool: Option<String>,
    /// The exact arguments; `{"question": ...}` for `ask_user`, with the answer's `schema` if a server asks;
    /// `{"plan": ...}` for a review.
    #[schemars(with = "serde_json::Value")]
    pub args: Box<RawValue>,
    /// The line in the plan, starting at 1.
    pub line: Option<u32>,
    /// Why a decision is needed.
    pub reason: String,
    /// The origins of the arguments, one sentence each: "`to` came from `listing` on line 1".
    pub origins: Vec<String>,
    /// The tool's `allow` expression, if it has one. "Always allow" and "only reads" then approve only this call.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub allow_expression: Option<String>,
    /// Whether the tool's definition has changed since it was allowed or classified. "Always allow" accepts the new one.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub is_tool_changed: bool,
    /// The call's id. A review has none.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub call: Option<TaskId>,
    /// The plan's revision number, starting at 1. Version 0.1.0 stored none.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub revision: Option<u32>,
    /// When it was first asked, in microseconds since the Unix epoch. Version 0.1.0 stored none.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub asked_at: Option<Micros>,
    /// A user's decision on the equal call of an earlier plan. After an edit, `args` are the edited arguments.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub earlier_decision: Option<Verdict>,
}

/// The subject of a question.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum QuestionKind {
    /// A call needs approval before it is sent.
    Approval,
    /// A write was sent, and no reply arrived.
    UnknownOutcome,
    /// The plan called `ask_user`, or the server of `tool` asks during a call.
    Question,
    /// The plan needs approval before any of it runs.
    Review,
    /// The call would go to another session than the one that the run has changed.
    SessionLost,
    /// The call would go to a server whose definition differs from the one that the run started with.
    ServerChanged,
}

/// The resources that a run has used.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Usage {
    /// The number of model requests.
    pub model_calls: u64,
    /// The number of tool calls, without retries.
    pub tool_calls: u64,
    /// The prompt tokens.
    pub tokens_in: u64,
    /// The reply tokens.
    pub tokens_out: u64,
    /// Present where prices are configured.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub cost: Option<f64>,
}
