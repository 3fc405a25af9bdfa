//! Every call of a run, across all of its revisions.
//!
//! Entries are read-only outside this module, and [`CallTable::transition`] makes every change of state.

mod entry;
mod provenance;
mod reuse;
mod text_index;

use std::collections::{BTreeSet, HashMap};
use std::ops::Index;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use planrail_lang::program::CallSite;
use planrail_lang::{Label, Value};

pub use self::entry::{CallEntry, EntryState, compute_call_key, get_callee_name};
use self::provenance::CallPart;
pub use self::provenance::Provenance;
use self::reuse::ReuseIndex;
pub use self::text_index::may_contain_url;
use crate::protocol::{Micros, TaskId};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct CallIndex(usize);

#[derive(Default)]
pub struct CallTable {
    entries: Vec<CallEntry>,
    /// The tool calls and sleeps in the state `Running` or `Sent`.
    in_flight: HashMap<TaskId, CallIndex>,
    /// The calls whose state awaits a decision.
    blocked: BTreeSet<CallIndex>,
    /// The number of `blocked` calls whose outcome is unknown.
    unresolved_count: usize,
    reuse: ReuseIndex,
    last_sleep: Option<CallIndex>,
    /// The number of sleeps since the last tool call started.
    consecutive_sleep_count: u64,
    /// A cache that is filled through `&self`. The lock is never contended, and keeps the table `Sync`.
    provenance: Mutex<Provenance>,
    /// The entries that have changed since the last log entry, in order of their first change.
    modified: Vec<CallIndex>,
    /// For each of `modified`, whether the log lacks its task id or arguments.
    needs_full_record: HashMap<CallIndex, bool>,
}

impl CallTable {
    /// Adds an entry that is `Pending` or has ended.
    pub fn add(&mut self, entry: CallEntry) -> CallIndex {
        let id = CallIndex(self.entries.len());
        self.entries.push(entry);
        self.mark_modified(id, true);
        id
    }

    /// As [`add`](Self::add), for a call that the log already has.
    pub fn restore(&mut self, entry: CallEntry) {
        let id = CallIndex(self.entries.len());
        if entry.send_count > 0 {
            self.reuse.record_write(id, &entry);
        }
        if entry.started.is_some() {
            self.record_provenance(id, CallPart::Arguments);
            self.record_provenance(id, CallPart::Result);
        }
        self.entries.push(entry);
    }

    /// Sets the call's state, and updates the indexes that depend on it.
    pub fn transition(&mut self, id: CallIndex, state: EntryState) {
        let is_blocked = matches!(
            state,
            EntryState::AwaitingDecision(_) | EntryState::Unknown { awaits_decision: true, .. }
        );
        let is_unresolved =
            |state: &EntryState| matches!(state, EntryState::Unknown { awaits_decision: true, .. });
        self.unresolved_count = self.unresolved_count + usize::from(is_unresolved(&state))
            - usize::from(is_unresolved(&self[id].state));
        let entry = self.modify(id);
        let previous = std::mem::replace(&mut entry.state, state);
        debug_assert!(
            !matches!(previous, EntryState::Done(_) | EntryState::Reused(_) | EntryState::Skipped),
            "`{}` left a final state",
            entry.task
        );
        let (task, is_in_flight) = (entry.task.clone(), entry.state.is_in_flight());
        if is_in_flight && (entry.tool.is_some() || entry.wake_time.is_some()) {
            self.in_flight.insert(task, id);
        } else if previous.is_in_flight() {
            self.in_flight.remove(&task);
        }
        if is_blocked {
            self.blocked.insert(id);
        } else {
            self.blocked.remove(&id);
        }
    }

    pub fn start(&mut self, id: CallIndex, now: Micros) {
        self.transition(id, EntryState::Running);
        self.record_provenance(id, CallPart::Arguments);
        let write_epoch = self.reuse.write_epoch();
        let entry = self.modify(id);
        entry.write_epoch = write_epoch;
        entry.started.get_or_insert(now);
        if entry.tool.is_some() {
            self.consecutive_sleep_count = 0;
        }
    }

    /// Sets the wake time of a sleep that is about to start. No read from before it is reused after it.
    pub fn begin_sleep(&mut self, id: CallIndex, wake_time: Micros) {
        self.modify(id).wake_time = Some(wake_time);
        self.last_sleep = Some(id);
        self.consecutive_sleep_count += 1;
        self.expire_reads();
    }

    pub fn find_running_sleep(&self) -> Option<CallIndex> {
        self.last_sleep.filter(|id| self[*id].state.is_in_flight())
    }

    pub fn consecutive_sleep_count(&self) -> u64 {
        self.consecutive_sleep_count
    }

    pub fn mark_sent(&mut self, id: CallIndex, is_idempotent: bool) {
        self.transition(id, EntryState::Sent { is_idempotent });
        self.modify(id).send_count += 1;
        self.reuse.record_write(id, get_entry(&self.entries, id));
    }

    /// Returns the call to `Pending`, after the host has reported that the last attempt did not reach the server.
    pub fn revert_attempt(&mut self, id: CallIndex) {
        let entry = self.modify(id);
        entry.send_count -= u32::from(entry.state.is_sent());
        self.transition(id, EntryState::Pending);
    }

    pub fn end(&mut self, id: CallIndex, state: EntryState, now: Micros) {
        self.transition(id, state);
        self.record_provenance(id, CallPart::Result);
        self.modify(id).ended = Some(now);
    }

    /// Stops asking about the call's outcome, if that is unknown.
    pub fn dismiss_unknown_outcome(&mut self, id: CallIndex) {
        if let EntryState::Unknown { reason, .. } = self[id].state.clone() {
            self.transition(id, EntryState::Unknown { reason, awaits_decision: false });
        }
    }

    /// Makes `id` receive the reply to `earlier`, an equal read of an earlier revision that is in flight.
    pub fn adopt_read(&mut self, id: CallIndex, earlier: CallIndex) {
        self.supersede(earlier);
        let CallEntry { ref task, started, write_epoch, .. } = self[earlier];
        let task = task.clone();
        self.mark_modified(id, true);
        let entry = self.modify(id);
        entry.original_task = Some(std::mem::replace(&mut entry.task, task));
        (entry.started, entry.write_epoch) = (started, write_epoch);
        self.transition(id, EntryState::Running);
    }

    /// Makes `id` represent `earlier`, a recorded write with an unknown outcome, so that it is asked about once.
    pub fn adopt_unknown_write(&mut self, id: CallIndex, earlier: CallIndex) {
        self.supersede(earlier);
        let sent = self.modify(earlier);
        sent.send_count = 0;
        let (args, args_json, started) = (sent.args.clone(), sent.args_json.clone(), sent.started);
        self.replace_arguments(id, args, args_json);
        let entry = self.modify(id);
        (entry.send_count, entry.started) = (1, started);
    }

    pub fn replace_arguments(&mut self, id: CallIndex, args: Value, args_json: Arc<str>) {
        self.mark_modified(id, true);
        let entry = self.modify(id);
        (entry.args, entry.args_json) = (args, args_json);
    }

    /// Applies a user's edit. The parts that they did not edit keep their origin, so `args` get the call's label.
    pub fn edit_arguments(&mut self, id: CallIndex, args: Value, args_json: Arc<str>) {
        let entry = self.modify(id);
        entry.original_args.get_or_insert_with(|| entry.args_json.clone());
        let args = args.with_label(&entry.args.get_deep_label());
        self.replace_arguments(id, args, args_json);
    }

    /// Links `id` to `earlier`, the equal call of an earlier revision that a user decided on, and applies its edit.
    pub fn set_predecessor(&mut self, id: CallIndex, earlier: CallIndex) {
        self.modify(id).predecessor = Some(earlier);
        if let CallEntry { original_args: Some(_), args, args_json, .. } = &self[earlier] {
            let (args, args_json) = (args.clone(), args_json.clone());
            self.edit_arguments(id, args, args_json);
        }
    }

    pub fn set_asked_at(&mut self, id: CallIndex, now: Micros) {
        self.modify(id).asked_at = now;
    }

    pub fn set_control(&mut self, id: CallIndex, control: Label) {
        self.modify(id).control = control;
    }

    /// Gives a restored call its site in a plan that has been checked again.
    pub fn set_site(&mut self, id: CallIndex, site: Arc<CallSite>) {
        self.modify(id).site = site;
    }

    pub fn mark_as_write(&mut self, id: CallIndex) {
        self.modify(id).is_write = true;
    }

    /// A decision on a call replaces the one on its predecessor.
    pub fn count_decision(&mut self, id: CallIndex, now: Micros) {
        let entry = self.modify(id);
        (entry.decision_count, entry.asked_at) = (entry.decision_count + 1, now);
        if let Some(earlier) = entry.predecessor {
            let earlier = self.modify(earlier);
            (earlier.has_decided_successor, earlier.is_approved) = (true, false);
        }
    }

    pub fn approve(&mut self, id: CallIndex) {
        self.modify(id).is_approved = true;
    }

    pub fn withdraw_approvals(&mut self, tool_indexes: &BTreeSet<usize>) {
        if tool_indexes.is_empty() {
            return;
        }
        let is_affected = |(_, entry): &(CallIndex, &CallEntry)| {
            entry.is_approved
                && entry.result().is_none()
                && !matches!(entry.state, EntryState::Skipped | EntryState::Failed(_))
                && entry.tool.as_ref().is_some_and(|tool| tool_indexes.contains(&tool.index))
        };
        for id in self.iter().filter(is_affected).map(|(id, _)| id).collect::<Vec<_>>() {
            self.modify(id).is_approved = false;
        }
    }

    /// Whether a write with an unknown outcome awaits a decision.
    pub fn has_unresolved_outcome(&self) -> bool {
        self.unresolved_count > 0
    }

    pub fn blocked(&self) -> &BTreeSet<CallIndex> {
        &self.blocked
    }

    pub fn in_flight(&self) -> &HashMap<TaskId, CallIndex> {
        &self.in_flight
    }

    pub fn entries(&self) -> &[CallEntry] {
        &self.entries
    }

    pub fn iter(&self) -> impl Iterator<Item = (CallIndex, &CallEntry)> {
        self.entries.iter().enumerate().map(|(index, entry)| (CallIndex(index), entry))
    }

    pub fn list_tool_calls(&self) -> impl DoubleEndedIterator<Item = &CallEntry> {
        self.entries.iter().filter(|entry| entry.tool.is_some())
    }

    /// Returns the index of the URLs in all calls so far.
    pub fn lock_provenance(&self) -> MutexGuard<'_, Provenance> {
        let mut provenance = self.provenance.lock().unwrap_or_else(PoisonError::into_inner);
        provenance.update(self);
        provenance
    }

    /// Each changed entry with its index, and whether the log lacks its task id or arguments.
    pub fn list_modified(&self) -> impl Iterator<Item = (usize, &CallEntry, bool)> {
        self.modified.iter().map(|id| (id.0, &self[*id], self.needs_full_record.get(id) == Some(&true)))
    }

    pub fn mark_recorded(&mut self) {
        self.modified.clear();
        self.needs_full_record = HashMap::new();
    }

    fn supersede(&mut self, id: CallIndex) {
        self.transition(id, EntryState::Skipped);
        self.modify(id).is_superseded = true;
    }

    fn record_provenance(&mut self, id: CallIndex, part: CallPart) {
        self.provenance.get_mut().unwrap_or_else(PoisonError::into_inner).record(id, part);
    }

    fn mark_modified(&mut self, id: CallIndex, needs_full_record: bool) {
        *self.needs_full_record.entry(id).or_insert_with(|| {
            self.modified.push(id);
            false
        }) |= needs_full_record;
    }

    #[expect(clippy::indexing_slicing, reason = "only the table creates ids, and entries are never removed")]
    fn modify(&mut self, id: CallIndex) -> &mut CallEntry {
        self.mark_modified(id, false);
        &mut self.entries[id.0]
    }
}

impl Index<CallIndex> for CallTable {
    type Output = CallEntry;

    fn index(&self, id: CallIndex) -> &CallEntry {
        get_entry(&self.entries, id)
    }
}

#[expect(clippy::indexing_slicing, reason = "only the table creates ids, and entries are never removed")]
fn get_entry(entries: &[CallEntry], id: CallIndex) -> &CallEntry {
    &entries[id.0]
}
