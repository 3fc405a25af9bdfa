//! The serialized form of a run's log. Changing a name here needs a journal migration.

use std::sync::Arc;

use planrail_lang::Label;
use serde::{Deserialize, Serialize};

use crate::model::{ModelRequest, Role};
use crate::protocol::{CallState, DecisionRecord, Event, Micros, Outcome, PlanReport, TaskId, Usage};
use crate::tool::ToolReply;

/// The start and end of a call in its plan's source.
pub type ByteSpan = (u32, u32);

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct LogEntry {
    pub input: Input,
    /// The run's running time after this input.
    pub elapsed: Micros,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub markers: Vec<Marker>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub changes: Vec<Change>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
#[expect(clippy::large_enum_variant, reason = "nearly every entry holds an event")]
pub enum Input {
    /// The first entry of every log.
    Start,
    Event(Event),
    /// The run was rebuilt from the record of the earlier entries and this outcome. A replay begins at the last one.
    Recovery(Box<Outcome>),
}

/// A heuristic decision whose result was positive. A replay reads it, and treats a missing one as negative.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Marker {
    pub kind: MarkerKind,
    /// The revision number or task id that it applies to.
    pub subject: String,
    #[serde(default, skip_serializing_if = "String::is_empty")]
    pub detail: String,
    /// For `LimitReached`, the key in `limits`.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub limit: Option<String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum MarkerKind {
    /// A model call selects tools before planning.
    ToolSelectionNeeded,
    /// Statements of a streaming plan started early. The detail is their count.
    StatementsReleased,
    /// An effect call of a streaming plan waited for the whole plan.
    EffectCallDeferred,
    /// The detail lists the diagnostics.
    PlanRejected,
    /// A streamed plan runs again from its start, because its early reads were out of order.
    PlanRestarted,
    /// A plan's reads were ordered by data flow and writes alone. It is only inferred, for runs of version 0.1.0.
    ReadsUnordered,
    WriterNeeded,
    /// The detail is the run's error.
    LimitReached,
    /// A model call waits for others to release their token reservations.
    ModelCallQueued,
    /// A result without `isError` was classified as a failure.
    UnflaggedFailure,
    /// A write went back to the planner, because it depends on a suspect result.
    SuspectWrite,
    /// The run failed, because its value depends on a suspect result and it has no writer.
    SuspectValue,
}

/// One effect of an input on the run's [`Record`](crate::history::Record).
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "snake_case", deny_unknown_fields)]
pub enum Change {
    /// Adds or replaces the plan with this revision number.
    Plan(Box<PlanRecord>),
    /// Adds or replaces the call at this index.
    Call(usize, Box<CallRecord>, CallStatus),
    CallStatus(usize, CallStatus),
    /// A model call began. Format 1 did not store requests.
    ModelCall {
        id: TaskId,
        role: Role,
        request: Option<Arc<ModelRequest>>,
    },
    Decision(Box<DecisionRecord>),
    Usage(Usage),
    Note(String),
    /// Untrusted data was written to this server, so its results are no longer trusted.
    ServerTainted(String),
    /// Replaces the record of this server.
    Server(String, crate::ServerRecord),
}

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct PlanRecord {
    /// Its steps are all `planned`: their states follow from the calls.
    pub report: PlanReport,
    /// One for each step.
    pub step_spans: Vec<ByteSpan>,
    pub kind: PlanKind,
    /// The label of all that the plan's author had read.
    pub author: Label,
    /// It passed the checker and any review.
    pub executed: bool,
    /// It repeats the preceding executed plan, after a divergence.
    pub recovered: bool,
    /// The replans and the `replan()` stages that came before it.
    pub replans: u32,
    pub stages: u32,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum PlanKind {
    Given,
    Written,
    /// One `explore` over the whole goal.
    #[serde(rename = "step_by_step")]
    React,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct CallRecord {
    pub id: TaskId,
    /// Its own id, if `id` is that of an earlier plan's read that it adopted in flight.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub original_id: Option<TaskId>,
    pub revision: u32,
    /// A read may start before its plan has steps, so the step is found by this.
    pub span: ByteSpan,
    pub line: u32,
    /// A tool's full name, or a built-in's.
    pub tool: Arc<str>,
    /// JSON text. It is `null` for a read of format 1 whose arguments no replay could reproduce.
    #[serde(with = "crate::protocol::embedded_json")]
    pub args: Arc<str>,
    /// An `explore` made it.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub nested: bool,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct CallStatus {
    pub state: CallState,
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub write: bool,
    /// A write that may have reached its server.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub sent: bool,
    /// A user has approved it, and it has not been sent.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub approved: bool,
    /// Another call represents this one, so reports omit it.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub superseded: bool,
    /// In running time.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub started: Option<Micros>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub ended: Option<Micros>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub result: Option<StoredResult>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub error: Option<String>,
    /// For a sleep that has started, by the host's clock.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub wake_time: Option<Micros>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum StoredResult {
    /// The call's reply in the log, decoded.
    Reply,
    /// The text of that reply, which the run did not decode.
    ReplyText,
    /// A result that no tool reply carried: a model's, a user's or a reused one.
    Value(Box<ToolReply>),
}

impl CallStatus {
    pub(crate) fn new(state: CallState) -> Self {
        let (write, sent, approved, superseded, started, ended, result, error, wake_time) =
            Default::default();
        Self { state, write, sent, approved, superseded, started, ended, result, error, wake_time }
    }
}
