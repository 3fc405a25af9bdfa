//! Reports on a run's plans and calls.

use std::collections::BTreeSet;
use std::sync::Arc;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::value::RawValue;

use crate::model::{ModelReply, ModelRequest, Role, Tokens};
use crate::protocol::{CallState, DecisionRecord, Micros, Outcome, TaskId};

/// A run's plans, and the calls that it made.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Report {
    /// The run's state and result.
    pub outcome: Outcome,
    /// The start time, in microseconds since the Unix epoch.
    pub started: Micros,
    /// The time of the last event, in microseconds since the Unix epoch.
    #[serde(default)]
    pub updated: Micros,
    /// Every revision, oldest first.
    pub plans: Vec<PlanReport>,
    /// The calls to tools and built-ins.
    pub calls: Vec<CallReport>,
    /// The model requests.
    pub model_calls: Vec<ModelCallReport>,
    /// Every decision, oldest first.
    #[serde(default)]
    pub decisions: Vec<DecisionRecord>,
}

impl Report {
    /// Removes the model requests, which are most of a report with a transcript.
    #[must_use]
    pub fn remove_requests(mut self) -> Self {
        self.model_calls.iter_mut().for_each(|call| call.request = None);
        self
    }
}

/// A plan that has passed the checker.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Checked {
    /// The plan's call sites, in source order.
    pub steps: Vec<StepReport>,
    /// The predicted cost of a plan that has passed the checker.
    pub estimate: Estimate,
    /// The servers of the tools that the plan may call, or `None` if a model chooses its tools.
    #[serde(skip)]
    pub servers: Option<BTreeSet<String>>,
}

/// One revision of a run's plan.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct PlanReport {
    /// The plan's revision number, starting at 1.
    pub revision: u32,
    /// The plan's source code.
    pub source: Arc<str>,
    /// The reason for this plan, if it is not the first.
    pub why: Option<String>,
    /// Why it was rejected, or how it failed.
    pub failure: Option<String>,
    /// The plan's call sites, in source order.
    pub steps: Vec<StepReport>,
    /// The predicted cost of a plan that has passed the checker.
    pub estimate: Option<Estimate>,
}

/// One call site of a plan. In a loop, it makes several calls.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct StepReport {
    /// Its id in a JSON plan.
    pub id: Option<String>,
    /// Its description in a JSON plan.
    pub intent: Option<String>,
    /// The line in the plan, starting at 1.
    pub line: u32,
    /// The call's source.
    pub text: String,
    /// A tool's full name, or a built-in's.
    pub tool: String,
    /// Whether it is a write.
    pub write: bool,
    /// The indexes of the earlier steps that it depends on.
    pub needs: Vec<usize>,
    /// The combined state of its calls.
    pub state: StepState,
}

/// The state of a step.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum StepState {
    /// It has made no call yet.
    Planned,
    /// It has a call in flight.
    Running,
    /// It has a call that waits for earlier steps or for a user.
    Waiting,
    /// Its calls so far have succeeded.
    Done,
    /// It is done, and a later plan replaced its plan.
    Kept,
    /// It has the result of an earlier plan's equal call.
    Reused,
    /// The run ended without it.
    Skipped,
    /// One of its calls failed or was denied.
    Failed,
    /// It never ran, and a later plan replaced its plan.
    Replaced,
}

/// One call to a tool or a built-in.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct CallReport {
    /// The call's id.
    pub id: TaskId,
    /// The plan's revision number, starting at 1.
    pub revision: u32,
    /// The index of its step in that plan.
    pub step: Option<usize>,
    /// The line in the plan, starting at 1.
    pub line: u32,
    /// A tool's full name, or a built-in's.
    pub tool: Arc<str>,
    /// The arguments as they were sent.
    #[schemars(with = "serde_json::Value")]
    pub args: Box<RawValue>,
    /// Whether it is a write.
    pub write: bool,
    /// The call's state.
    pub state: CallState,
    /// A user has approved it, and it waits for an earlier call or a resume.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub queued: bool,
    /// The result of a successful call.
    #[schemars(with = "serde_json::Value")]
    pub result: Option<Box<RawValue>>,
    /// Why it has no result.
    pub error: Option<String>,
    /// The start, in seconds of running time.
    pub started: Option<f64>,
    /// The end, in seconds of running time.
    pub ended: Option<f64>,
    /// When a sleep ends, in microseconds since the Unix epoch.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub wake_time: Option<Micros>,
}

/// One model request, with all of its attempts.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct ModelCallReport {
    /// The call's id.
    pub id: TaskId,
    /// Selects the model.
    pub role: Role,
    /// The usage that the provider reported.
    pub tokens: Tokens,
    /// The start, in seconds of running time.
    pub started: f64,
    /// The end, in seconds of running time.
    pub ended: Option<f64>,
    /// What the model was sent. Only a report with a transcript has it, and format 1 did not store it.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub request: Option<Arc<ModelRequest>>,
    /// The attempts that were retried.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub failed_attempts: Vec<FailedAttempt>,
    /// The lines that a planner had streamed, if its reply has not come.
    #[serde(default, skip_serializing_if = "String::is_empty")]
    pub partial_reply: String,
    /// The complete reply.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub reply: Option<ModelReply>,
    /// Why there is no reply, after every attempt.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub error: Option<String>,
}

/// An attempt at a model request that gave no complete reply.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct FailedAttempt {
    /// The provider's error.
    pub error: String,
    /// What had streamed before the error.
    pub text: String,
}

/// The predicted cost of a plan.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Estimate {
    /// The number of model requests.
    pub model_calls: u64,
    /// The number of tool calls.
    pub tool_calls: u64,
    /// The counts are lower bounds, because a loop of unknown length was counted once.
    pub at_least: bool,
    /// The prompt tokens.
    pub tokens_in: u64,
    /// The indexes of the longest chain of steps that must run sequentially.
    pub critical_path: Vec<usize>,
    /// The model requests that a ReAct agent with one call per round would need for the same steps.
    pub react_rounds: u64,
    /// The prompt tokens of that agent, which resends its history in each round.
    pub react_tokens_in: u64,
}
