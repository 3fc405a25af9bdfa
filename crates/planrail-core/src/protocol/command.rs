//! The core's outputs: commands and progress events.

use std::sync::Arc;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::model::ModelRequest;
use crate::protocol::{Micros, TaskId};

/// An action that the host must perform.
#[derive(Clone, Debug, PartialEq)]
pub enum Command {
    /// Reply with `ModelReplied`. Before that, a planner's text may stream as `PlanText` and a writer's as `AnswerText`.
    CallModel {
        /// The call's id.
        task: TaskId,
        /// The request to send.
        request: Arc<ModelRequest>,
    },
    /// Reply with `ToolReplied`.
    CallTool(ToolCommand),
    /// Reply with `TimerFired` once the host's clock has reached `wake_time`, which may be in the past.
    StartTimer {
        /// The sleep's id.
        task: TaskId,
        /// When the sleep ends.
        wake_time: Micros,
    },
    /// Stop this task and send no event for it. It is never a write that is being sent.
    Abort(TaskId),
    /// Report progress. It needs no reply.
    Notify(Notice),
}

/// A tool call that the host must send.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct ToolCommand {
    /// The call's id.
    pub task: TaskId,
    /// The server's name in the config.
    pub server: String,
    /// The tool's name on that server.
    pub tool: String,
    /// A JSON object.
    pub args: Arc<str>,
    /// A write is sent at most once, after its `WriteIntent` event is accepted and stored. The host may retry a read.
    pub write: bool,
    /// The call's timeout.
    pub seconds: f64,
    /// No user approved the call, so it must not be sent once the config has withdrawn the permission.
    #[serde(default)]
    pub permitted_by_config: bool,
    /// The tool has `soft_errors: false`, so the host must not treat a result without `isError` as a rate limit.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub ignore_soft_errors: bool,
    /// The host sends the call only to a server that satisfies this, and otherwise replies with `ServerMismatch`.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub identity: Option<crate::ServerIdentity>,
    /// A user's answers, once the server has replied with `InputRequired`.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub input: Option<Box<crate::CallInput>>,
}

impl ToolCommand {
    /// The event that must be stored before this write is sent.
    pub fn to_intent_event(&self) -> crate::Event {
        let tool = format!("{}.{}", self.server, self.tool);
        crate::Event::WriteIntent { task: self.task.clone(), tool, args: self.args.clone() }
    }
}

/// A progress event. Any text in it may come from a tool or a model.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(tag = "type", rename_all = "snake_case")]
pub enum Notice {
    /// A plan has been requested from the planner.
    Planning {
        /// The plan's revision number, starting at 1.
        revision: u32,
        /// The error that the new plan responds to, if it is not the first.
        why: Option<String>,
    },
    /// More complete lines of a plan that is still streaming.
    PlanText {
        /// The plan's revision number, starting at 1.
        revision: u32,
        /// The new text. For `CallEnded`, the start of the result or the error.
        text: String,
    },
    /// The plan has passed the checker.
    Planned {
        /// The plan's revision number, starting at 1.
        revision: u32,
        /// The plan's source code.
        source: Arc<str>,
    },
    /// A call has started.
    CallStarted {
        /// The call's id.
        call: TaskId,
        /// The plan's revision number, starting at 1.
        revision: u32,
        /// The line in the plan, starting at 1.
        line: u32,
        /// A tool's full name, or `ask`, `explore`, `judge` or `sleep`.
        name: Arc<str>,
        /// The arguments, as a JSON object.
        args: Arc<str>,
    },
    /// A call has ended. A reused or rejected call ends without having started.
    CallEnded {
        /// The call's id.
        call: TaskId,
        /// The plan's revision number, starting at 1.
        revision: u32,
        /// The line in the plan, starting at 1.
        line: u32,
        /// A tool's full name, or `ask`, `explore`, `judge` or `sleep`.
        name: Arc<str>,
        /// The arguments, as a JSON object.
        args: Arc<str>,
        /// The call's final state.
        state: CallState,
        /// The new text. For `CallEnded`, the start of the result or the error.
        text: String,
    },
    /// A sleep longer than `limits.long_sleep_seconds` has started or was resumed.
    Sleeping {
        /// When it ends, in microseconds since the Unix epoch.
        wake_time: Micros,
    },
    /// More of the answer. For a run with a goal, the parts since the last `AnswerRestarted` form the whole answer.
    AnswerText {
        /// The new text. For `CallEnded`, the start of the result or the error.
        text: String,
    },
    /// The parts of the answer so far are discarded.
    AnswerRestarted,
}

/// The state of one call.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum CallState {
    /// Its arguments are known, and it waits for earlier steps or for a user.
    Waiting,
    /// It is in flight.
    Running,
    /// It returned a result.
    Done,
    /// It has the result of an earlier plan's equal call.
    Reused,
    /// It returned an error, or was rejected before it was sent.
    Failed,
    /// A user denied it.
    Denied,
    /// It was sent, and no reply arrived.
    Unknown,
    /// It never ran, or was stopped.
    Skipped,
}
