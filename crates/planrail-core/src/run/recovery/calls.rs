//! Matches the calls of a recovered revision with the recorded ones.

use std::collections::{HashMap, HashSet, VecDeque};
use std::sync::Arc;

use crate::model::Turn;
use crate::protocol::{Micros, ModelCallReport, TaskId};
use crate::run::Run;
use crate::run::state::{CallEntry, CallIndex, CallTable, EntryState, compute_call_key};

/// The recorded calls that a recovered revision may use. Each replaces at most one new call.
#[derive(Default)]
pub(super) struct RecordedCalls {
    /// By position in the plan, tool and arguments as the plan gave them, before any edit.
    by_id: HashMap<String, CallIndex>,
    /// By tool and the arguments that were sent.
    by_arguments: HashMap<String, VecDeque<CallIndex>>,
    /// The sent writes, by position in the plan and tool.
    writes_by_site: HashMap<String, CallIndex>,
    used: HashSet<CallIndex>,
    /// How many sent writes no new call has matched yet, by tool.
    unmatched_writes: HashMap<Arc<str>, usize>,
    model_replies: HashMap<String, Turn>,
    /// The last sleep, if it had started and not ended.
    unfinished_sleep: Option<CallIndex>,
}

impl RecordedCalls {
    /// Indexes the calls from `first_revision` on, and the writes of earlier plans that could be reused then.
    pub fn new(calls: &CallTable, model_calls: &[ModelCallReport], first_revision: u32) -> Self {
        let mut index = Self::default();
        for (id, call) in calls.iter() {
            *index.unmatched_writes.entry(call.name.clone()).or_default() += usize::from(call.send_count > 0);
            let is_current = call.revision >= first_revision;
            if is_current && call.wake_time.is_some() {
                index.unfinished_sleep = call.result().is_none().then_some(id);
            }
            let is_usable = match call.state {
                EntryState::Done(_) => {
                    is_current || (call.is_write && calls.is_last_write(id, first_revision))
                }
                // Any other reused call has its original in the index.
                EntryState::Reused(_) => call.revision == first_revision && !call.is_write,
                EntryState::Failed(_) => is_current && call.started.is_some(),
                EntryState::Unknown { .. } => is_current && call.send_count > 0,
                _ => false,
            };
            if !is_usable {
                continue;
            }
            index.by_arguments.entry(compute_call_key(&call.name, &call.args)).or_default().push_back(id);
            if is_current {
                index.used.extend(index.by_id.insert(get_relative_id(call).to_owned(), id));
            }
            if is_current && call.send_count > 0 {
                index.writes_by_site.insert(get_call_site(call).to_owned(), id);
            }
        }
        for call in model_calls.iter().filter(|call| call.id.revision() >= first_revision) {
            if let Some(reply) = call.reply.as_ref().filter(|reply| !reply.cut) {
                index.model_replies.insert(get_model_key(&call.id).to_owned(), reply.turn.clone());
            }
        }
        index
    }

    fn find_equal(&self, call: &CallEntry) -> Option<CallIndex> {
        let is_unused = |id: &&CallIndex| !self.used.contains(id);
        let by_id = self.by_id.get(get_relative_id(call)).filter(is_unused);
        by_id
            .or_else(|| {
                self.by_arguments.get(&compute_call_key(&call.name, &call.args))?.iter().find(is_unused)
            })
            .copied()
    }

    /// A write that was sent from the same position in the plan, with other arguments.
    fn find_changed_write(&self, call: &CallEntry) -> Option<CallIndex> {
        self.writes_by_site.get(get_call_site(call)).filter(|id| !self.used.contains(id)).copied()
    }
}

impl Run {
    /// Whether the record determines the outcome of this call, so that it is not offered in advance.
    pub(in crate::run) fn has_recorded_call(&self, id: CallIndex) -> bool {
        let (calls, call) = (&self.recovery.calls, &self.calls[id]);
        self.revisions.current.is_recovered
            && calls.find_equal(call).or_else(|| calls.find_changed_write(call)).is_some()
    }

    /// Whether this call cannot be a changed form of an earlier write, since the plan has repeated them all.
    pub(in crate::run) fn has_matched_all_writes(&self, id: CallIndex) -> bool {
        self.revisions.current.is_recovered
            && self.recovery.calls.unmatched_writes.get(&self.calls[id].name) == Some(&0)
    }

    /// Completes a call from the record, and returns whether it could.
    pub(in crate::run) fn complete_from_record(&mut self, id: CallIndex) -> bool {
        if !self.revisions.current.is_recovered {
            return false;
        }
        let Some(recorded) = self.recovery.calls.find_equal(&self.calls[id]) else {
            let Some(sent) = self.recovery.calls.find_changed_write(&self.calls[id]) else { return false };
            let reason =
                format!("before an upgrade, it had other arguments: {}", self.calls[sent].describe());
            self.mark_outcome_unknown(id, &reason);
            return true;
        };
        self.recovery.calls.used.insert(recorded);
        let CallEntry { name, send_count, .. } = &self.calls[recorded];
        if let Some(count) = self.recovery.calls.unmatched_writes.get_mut(name) {
            *count -= usize::from(*send_count > 0);
        }
        let label = self.calls[id].args.get_deep_label();
        if self.calls[recorded].send_count > 0 {
            self.accept_suspects(id);
        }
        match self.calls[recorded].state.clone() {
            EntryState::Done(value) | EntryState::Reused(value) => {
                self.complete_call(id, EntryState::Reused(value.with_label(&label)))
            }
            EntryState::Failed(error) => self.complete_call(id, EntryState::Failed(error.with_label(&label))),
            EntryState::Unknown { reason, .. } => {
                self.calls.adopt_unknown_write(id, recorded);
                self.mark_outcome_unknown(id, &reason);
            }
            _ => return false,
        }
        true
    }

    /// The wake time that the sleep `id` had before the divergence, if it was in flight.
    pub(in crate::run) fn take_recorded_wake_time(&mut self, id: CallIndex) -> Option<Micros> {
        let recorded = self.recovery.calls.unfinished_sleep.take_if(|recorded| {
            self.revisions.current.is_recovered && self.calls[*recorded].args_json == self.calls[id].args_json
        })?;
        self.calls[recorded].wake_time
    }

    /// The reply that this `ask`, or this turn of an `explore`, had before the divergence.
    pub(in crate::run) fn take_recorded_reply(&mut self, task: &TaskId) -> Option<Turn> {
        self.revisions
            .current
            .is_recovered
            .then(|| self.recovery.calls.model_replies.remove(get_model_key(task)))?
    }
}

/// A call's id without its revision.
fn get_relative_id(call: &CallEntry) -> &str {
    call.original_task.as_ref().unwrap_or(&call.task).strip_revision()
}

/// A call's id without its revision and the digest of its arguments.
pub(super) fn get_call_site(call: &CallEntry) -> &str {
    get_relative_id(call).rsplit_once(':').map_or("", |(site, _)| site)
}

/// The retry of a truncated reply has the task's id and a `+`.
fn get_model_key(task: &TaskId) -> &str {
    task.strip_revision().trim_end_matches('+')
}
