//! One call of a run, and its states.

use std::sync::Arc;

use planrail_lang::program::{CallSite, Callee};
use planrail_lang::{CallId, Label, RuntimeError, Tool, Value};

use super::CallIndex;
use crate::protocol::{CallState, Micros, TaskId};
use crate::{summary, text};

pub struct CallEntry {
    pub task: TaskId,
    /// Its own task id, if `task` is that of an earlier plan's read that it adopted in flight.
    pub original_task: Option<TaskId>,
    pub revision: u32,
    /// The evaluator's call: this one, or the `explore` that made it.
    pub call: CallId,
    pub site: Arc<CallSite>,
    /// The `explore` that made it.
    pub parent: Option<CallIndex>,
    /// `None` for a built-in such as `ask`.
    pub tool: Option<Arc<Tool>>,
    /// A tool's full name, or a built-in's.
    pub name: Arc<str>,
    /// The arguments as they are sent, each with its label.
    pub args: Value,
    pub args_json: Arc<str>,
    /// The plan's arguments as JSON, if a user has edited them.
    pub original_args: Option<Arc<str>>,
    /// The label of the conditions under which the call is made.
    pub control: Label,
    pub state: EntryState,
    pub is_write: bool,
    pub is_approved: bool,
    /// An equal call of a later revision represents it.
    pub is_superseded: bool,
    /// The equal call of an earlier revision that a user decided on.
    pub predecessor: Option<CallIndex>,
    /// A user has decided on a call whose predecessor it is.
    pub has_decided_successor: bool,
    /// When its current question arose, by the host's clock.
    pub asked_at: Micros,
    /// The number of decisions on it. It is part of the question id, so each id is valid once.
    pub decision_count: u32,
    /// The number of times that its intent was recorded.
    pub send_count: u32,
    /// The number of writes and effect calls in the run when it started.
    pub write_epoch: u64,
    pub started: Option<Micros>,
    pub ended: Option<Micros>,
    /// For a sleep that has started, by the host's clock.
    pub wake_time: Option<Micros>,
}

#[derive(Clone)]
pub enum EntryState {
    /// Its arguments are known, and it has not been dispatched.
    Pending,
    /// It waits for a user's decision, for this reason.
    AwaitingDecision(String),
    /// The host has the command. For a write, the intent is not recorded yet.
    Running,
    /// A write whose intent is recorded.
    Sent {
        is_idempotent: bool,
    },
    /// A write that was sent and has no reply.
    Unknown {
        reason: String,
        awaits_decision: bool,
    },
    Done(Value),
    Reused(Value),
    Failed(RuntimeError),
    Denied(RuntimeError),
    Skipped,
}

impl CallEntry {
    /// A pending read with no arguments. Callers override the other fields.
    pub fn new(
        task: TaskId,
        revision: u32,
        site: Arc<CallSite>,
        tool: Option<Arc<Tool>>,
        name: Arc<str>,
    ) -> Self {
        Self {
            task,
            revision,
            site,
            tool,
            name,
            original_task: None,
            call: CallId(0),
            parent: None,
            args: Value::NONE,
            args_json: "".into(),
            control: Label::NONE,
            state: EntryState::Pending,
            is_write: false,
            is_approved: false,
            is_superseded: false,
            original_args: None,
            predecessor: None,
            has_decided_successor: false,
            asked_at: 0,
            decision_count: 0,
            send_count: 0,
            write_epoch: 0,
            started: None,
            ended: None,
            wake_time: None,
        }
    }

    /// Equal for calls with the same effect and result type, at any position in a plan.
    pub fn compute_key(&self) -> String {
        let schema = match (&self.tool, &self.site.callee) {
            (None, Callee::Ask { returns } | Callee::Explore { returns, .. }) => returns.to_string(),
            _ => String::new(),
        };
        compute_call_key(&self.name, &self.args) + &schema
    }

    pub fn result(&self) -> Option<&Value> {
        match &self.state {
            EntryState::Done(value) | EntryState::Reused(value) => Some(value),
            _ => None,
        }
    }

    /// Whether a user has approved it, and no attempt may have reached its server.
    pub fn has_unused_approval(&self) -> bool {
        self.is_approved && self.send_count == 0 && (self.is_write || self.started.is_none())
    }

    pub fn format_error(&self) -> Option<String> {
        match &self.state {
            EntryState::Failed(error) | EntryState::Denied(error) => Some(error.to_string()),
            EntryState::Unknown { reason, .. } => Some(reason.clone()),
            _ => None,
        }
    }

    /// The name that a plan calls it by.
    pub fn short_name(&self) -> &str {
        self.tool.as_ref().map_or(&self.name, |tool| &tool.name)
    }

    /// The call as a plan would write it, with long arguments truncated.
    pub fn describe(&self) -> String {
        summary::describe_call(self.short_name(), &self.args)
    }

    /// The label of all that the call depends on, by data flow or control flow.
    pub fn compute_label(&self) -> Label {
        self.args.get_deep_label().joined(&self.control)
    }
}

impl EntryState {
    /// The final state of a write whose reply the run no longer waits for.
    pub fn from_missing_reply() -> Self {
        Self::Unknown { reason: summary::NO_REPLY.to_owned(), awaits_decision: false }
    }

    pub fn is_sent(&self) -> bool {
        matches!(self, Self::Sent { .. })
    }

    pub fn is_in_flight(&self) -> bool {
        matches!(self, Self::Running | Self::Sent { .. })
    }

    pub fn is_awaiting_decision(&self) -> bool {
        matches!(self, Self::AwaitingDecision(_))
    }

    pub fn is_waiting(&self) -> bool {
        matches!(self, Self::Pending | Self::AwaitingDecision(_))
    }

    /// The result of a finished call.
    pub fn to_result(&self) -> Option<Result<Value, RuntimeError>> {
        match self {
            Self::Done(value) | Self::Reused(value) => Some(Ok(value.clone())),
            Self::Failed(error) | Self::Denied(error) => Some(Err(error.clone())),
            _ => None,
        }
    }

    pub fn to_call_state(&self) -> CallState {
        match self {
            Self::Pending | Self::AwaitingDecision(_) => CallState::Waiting,
            Self::Running | Self::Sent { .. } => CallState::Running,
            Self::Unknown { .. } => CallState::Unknown,
            Self::Done(_) => CallState::Done,
            Self::Reused(_) => CallState::Reused,
            Self::Failed(_) => CallState::Failed,
            Self::Denied(_) => CallState::Denied,
            Self::Skipped => CallState::Skipped,
        }
    }
}

pub fn compute_call_key(name: &str, args: &Value) -> String {
    text::compute_digest(&[name, &args.to_sorted_json().unwrap_or_default()], 32)
}

pub fn get_callee_name(callee: &Callee) -> String {
    match callee {
        Callee::Tool(tool) => return tool.spec.full_name(),
        Callee::Ask { .. } => "ask",
        Callee::Explore { .. } => "explore",
        Callee::AskUser => "ask_user",
        Callee::Judge => "judge",
        Callee::Sleep => "sleep",
    }
    .to_owned()
}
