//! What a run did, folded from its log. Nothing here evaluates a plan, so every version reads the same record.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::sync::Arc;

use planrail_lang::{RuntimeError, Value};

use super::DecisionLog;
use crate::model::Tokens;
use crate::protocol::log::{CallRecord, CallStatus, Change, Input, LogEntry, PlanRecord, StoredResult};
use crate::protocol::{
    CallState, ErrorKind, Event, FailedAttempt, Micros, ModelCallReport, Outcome, RunConfig, ServerRecord,
    Start, Status, TaskId, Usage, to_seconds,
};
use crate::summary;
use crate::tool::ToolReply;

#[derive(Clone)]
pub struct Record {
    /// The host's time at the last entry.
    pub at: Micros,
    /// As of the last start or resume.
    pub setup: RunConfig,
    pub(super) started: Micros,
    pub(super) plan_only: bool,
    pub(crate) elapsed: Micros,
    pub(crate) plans: BTreeMap<u32, PlanRecord>,
    pub(crate) calls: Vec<CallWithResult>,
    pub(crate) model_calls: Vec<ModelCallReport>,
    pub(crate) decisions: DecisionLog,
    pub(crate) usage: Usage,
    pub(crate) notes: Vec<String>,
    pub(crate) tainted_servers: BTreeSet<String>,
    pub(crate) servers: BTreeMap<String, ServerRecord>,
    pub(super) call_indexes: HashMap<TaskId, usize>,
    /// The index of each model call that has no reply yet.
    pub(super) open_model_calls: HashMap<TaskId, usize>,
    keeps_requests: bool,
}

#[derive(Clone)]
pub(crate) struct CallWithResult {
    pub call: CallRecord,
    pub status: CallStatus,
    pub reply: Option<ToolReply>,
}

impl Record {
    /// An empty record that drops model requests, which repeat each other and so can be far larger than the log.
    pub fn new(start: &Start) -> Self {
        Self {
            at: start.at,
            setup: start.setup.clone(),
            started: start.at,
            plan_only: start.request.plan_only,
            elapsed: 0,
            plans: BTreeMap::new(),
            calls: Vec::new(),
            model_calls: Vec::new(),
            decisions: DecisionLog::default(),
            usage: Usage::default(),
            notes: Vec::new(),
            tainted_servers: BTreeSet::new(),
            servers: BTreeMap::new(),
            call_indexes: HashMap::new(),
            open_model_calls: HashMap::new(),
            keeps_requests: false,
        }
    }

    /// An empty record that keeps model requests.
    pub fn with_requests(start: &Start) -> Self {
        Self { keeps_requests: true, ..Self::new(start) }
    }

    pub fn apply(&mut self, at: Micros, entry: LogEntry) {
        (self.at, self.elapsed) = (at, entry.elapsed);
        if let Input::Event(event) = entry.input {
            self.apply_event(event);
        }
        entry.changes.into_iter().for_each(|change| self.apply_change(change));
    }

    /// Brings the outcome that was stored when a running run last started up to the log's end.
    pub fn update_outcome(&self, stored: Outcome) -> Outcome {
        if stored.status != Status::Running {
            return stored;
        }
        let host_notes = stored.notes.iter().filter(|note| !self.notes.contains(note));
        let outcome = Outcome {
            notes: self.notes.iter().chain(host_notes).cloned().collect(),
            usage: self.usage,
            replans: self.plans.values().next_back().map_or(0, |plan| plan.replans + plan.stages),
            seconds: to_seconds(self.elapsed),
            ..stored
        };
        self.set_unsent_calls(outcome)
    }

    fn set_unsent_calls(&self, mut outcome: Outcome) -> Outcome {
        let calls = self.calls.iter().filter(|it| it.status.approved);
        self.decisions.set_unsent_calls(&mut outcome, calls.map(|it| (&it.call.id, it.status.state)));
        outcome
    }

    /// The ids of the server sessions that the run has changed, or that have asked it a question.
    pub fn list_changed_session_ids(&self) -> Vec<String> {
        let asking_sessions = self.calls.iter().filter_map(|call| match &call.reply {
            Some(ToolReply::InputRequired(request)) => Some(request.session.as_str()),
            _ => None,
        });
        self.servers
            .values()
            .flat_map(ServerRecord::list_session_ids)
            .chain(asking_sessions)
            .map(str::to_owned)
            .collect()
    }

    /// Cancels a run that has no driver. Returns the entry to append and the run's final outcome.
    pub fn cancel(mut self, stored: Outcome) -> (LogEntry, Outcome) {
        let mut changes = Vec::new();
        for (index, CallWithResult { status, .. }) in self.calls.iter_mut().enumerate() {
            if matches!(status.state, CallState::Waiting | CallState::Running) {
                status.state = if status.sent { CallState::Unknown } else { CallState::Skipped };
                status.error = status.sent.then(|| summary::NO_REPLY.to_owned());
                status.ended = Some(self.elapsed);
                changes.push(Change::CallStatus(index, status.clone()));
            }
        }
        let describe_writes = |state| {
            let writes = self.calls.iter().filter(|it| it.status.sent && it.status.state == state);
            writes.map(CallWithResult::describe).collect()
        };
        let writes =
            summary::list_writes(describe_writes(CallState::Done), describe_writes(CallState::Unknown));
        let no_calls =
            (self.usage.tool_calls == 0 && stored.goal.is_some()).then(|| summary::NO_CALLS.to_owned());
        let mut outcome = self.set_unsent_calls(Outcome {
            status: Status::Failed,
            error: Some(summary::CANCELLED.to_owned()),
            error_kind: Some(ErrorKind::Cancelled),
            waiting: Vec::new(),
            notes: self.notes.iter().cloned().chain(no_calls).chain(writes).collect(),
            lost_model: false,
            limit: None,
            wake_time: None,
            started: self.started,
            ..self.update_outcome(stored)
        });
        outcome.notes.extend(self.decisions.list_notes(&outcome));
        let input = Input::Event(Event::CancelledWithoutDriver);
        (LogEntry { input, elapsed: self.elapsed, markers: Vec::new(), changes }, outcome)
    }

    fn apply_event(&mut self, event: Event) {
        let ended = Some(to_seconds(self.elapsed));
        match event {
            Event::ToolReplied { task, reply } => {
                if let Some(call) = self.call_indexes.get(&task).and_then(|index| self.calls.get_mut(*index))
                {
                    call.reply = Some(reply);
                }
            }
            Event::PlanText { task, text } => {
                self.update_model_call(&task, |call| call.partial_reply += &text)
            }
            Event::ModelRestarted { task } => {
                self.update_model_call(&task, |call| call.partial_reply.clear())
            }
            Event::ModelAttemptFailed { task, error, text } => {
                self.update_model_call(&task, |call| {
                    call.failed_attempts.push(FailedAttempt { error, text })
                });
            }
            Event::ModelReplied { task, reply } => {
                self.update_model_call(&task, |call| {
                    (call.ended, call.partial_reply) = (ended, String::new());
                    match reply {
                        Ok(reply) => (call.tokens, call.reply) = (reply.tokens, Some(reply)),
                        Err(error) => call.error = Some(error.to_string()),
                    }
                });
                self.open_model_calls.remove(&task);
            }
            Event::Resumed { setup, .. } => self.setup = *setup,
            _ => {}
        }
    }

    fn update_model_call(&mut self, task: &TaskId, update: impl FnOnce(&mut ModelCallReport)) {
        self.open_model_calls.get(task).and_then(|index| self.model_calls.get_mut(*index)).map(update);
    }

    pub(super) fn apply_change(&mut self, change: Change) {
        match change {
            Change::Plan(plan) => drop(self.plans.insert(plan.report.revision, *plan)),
            Change::Call(index, call, status) => {
                self.call_indexes.insert(call.id.clone(), index);
                match self.calls.get_mut(index) {
                    Some(recorded) => (recorded.call, recorded.status) = (*call, status),
                    None => self.calls.push(CallWithResult { call: *call, status, reply: None }),
                }
            }
            Change::CallStatus(index, status) => {
                if let Some(recorded) = self.calls.get_mut(index) {
                    recorded.status = status;
                }
            }
            Change::ModelCall { id, role, request } => {
                self.open_model_calls.insert(id.clone(), self.model_calls.len());
                self.model_calls.push(ModelCallReport {
                    id,
                    role,
                    tokens: Tokens::default(),
                    started: to_seconds(self.elapsed),
                    ended: None,
                    request: request.filter(|_| self.keeps_requests),
                    failed_attempts: Vec::new(),
                    partial_reply: String::new(),
                    reply: None,
                    error: None,
                });
            }
            Change::Decision(record) => self.decisions.add(*record),
            Change::Usage(usage) => self.usage = usage,
            Change::Note(note) => self.notes.push(note),
            Change::Server(name, server) => drop(self.servers.insert(name, server)),
            Change::ServerTainted(server) => drop(self.tainted_servers.insert(server)),
        }
    }
}

impl CallWithResult {
    /// The call's result, if it has one.
    pub fn decode_result(&self) -> Option<Result<Value, RuntimeError>> {
        match (self.status.result.as_ref()?, &self.reply) {
            (StoredResult::Value(value), _) => Some(value.decode()),
            (StoredResult::ReplyText, Some(ToolReply::Text(text))) => Some(Ok(text.as_str().into())),
            (_, reply) => reply.as_ref().map(ToolReply::decode),
        }
    }

    pub fn decode_args(&self) -> Value {
        Value::from_json(&self.call.args).unwrap_or_default()
    }

    fn describe(&self) -> String {
        let tool: &Arc<str> = &self.call.tool;
        summary::describe_call(tool.split_once('.').map_or(tool, |(_, name)| name), &self.decode_args())
    }
}
