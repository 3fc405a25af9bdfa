//! Which calls of earlier revisions the current revision may reuse.

use std::collections::{BTreeMap, HashMap, HashSet, VecDeque};

use planrail_lang::Tool;

use super::{CallEntry, CallIndex, CallTable, EntryState};

#[derive(Default)]
pub(super) struct ReuseIndex {
    /// The calls of earlier revisions that may be reusable, by key.
    candidates: HashMap<String, VecDeque<CallIndex>>,
    /// The number of `candidates` when the revision was opened.
    candidate_count: u64,
    /// By tool index, the first revision that wrote with the tool.
    first_write_revisions: BTreeMap<usize, u32>,
    /// The keys of the writes that earlier revisions finished.
    finished_writes: HashSet<String>,
    /// The number of writes, effect calls and sleeps so far.
    write_epoch: u64,
    /// The writes that were sent to each server, in order.
    writes_by_server: HashMap<String, Vec<CallIndex>>,
    /// No call of this revision or an earlier one is reused.
    last_expired_revision: u32,
}

impl ReuseIndex {
    pub fn write_epoch(&self) -> u64 {
        self.write_epoch
    }

    pub fn record_write(&mut self, id: CallIndex, entry: &CallEntry) {
        if let Some(tool) = &entry.tool {
            self.write_epoch += 1;
            self.first_write_revisions.entry(tool.index).or_insert(entry.revision);
            self.writes_by_server.entry(tool.spec.server.clone()).or_default().push(id);
        }
    }
}

impl CallTable {
    /// Makes the calls so far, except sleeps, candidates for reuse by a new revision.
    pub fn index_reusable_calls(&mut self) {
        let reuse = &mut self.reuse;
        (reuse.candidates, reuse.finished_writes, reuse.candidate_count) = Default::default();
        for (index, entry) in self.entries.iter().enumerate().filter(|(_, entry)| entry.wake_time.is_none()) {
            let is_done = matches!(entry.state, EntryState::Done(_));
            let is_running_read = matches!(entry.state, EntryState::Running) && !entry.is_write;
            if is_done && entry.is_write {
                reuse.finished_writes.insert(entry.compute_key());
            }
            if (is_running_read || is_done) && entry.revision > reuse.last_expired_revision {
                reuse.candidates.entry(entry.compute_key()).or_default().push_back(CallIndex(index));
                reuse.candidate_count += 1;
            }
        }
    }

    pub fn clear_reusable_calls(&mut self) {
        self.reuse.candidates.clear();
    }

    pub fn exclude_from_reuse(&mut self, id: CallIndex) {
        let key = self[id].compute_key();
        self.reuse.candidates.get_mut(&key).into_iter().for_each(|ids| ids.retain(|other| *other != id));
    }

    /// The writes that were sent to `server` since the last `replan()`, in order.
    pub fn list_unexpired_writes(&self, server: &str) -> impl DoubleEndedIterator<Item = CallIndex> {
        let sent = self.reuse.writes_by_server.get(server).into_iter().flatten().copied();
        sent.filter(|id| self[*id].revision > self.reuse.last_expired_revision)
    }

    /// An upper bound on the calls that the current revision can repeat at no cost.
    pub fn reusable_count(&self) -> u64 {
        self.reuse.candidate_count
    }

    /// Prevents reuse of the reads that have started so far, as a write does.
    pub fn expire_reads(&mut self) {
        self.reuse.write_epoch += 1;
    }

    /// Prevents reuse of every call up to and including `revision`.
    pub fn expire_revisions(&mut self, revision: u32) {
        self.reuse.last_expired_revision = revision;
    }

    pub fn was_written_before(&self, tool: &Tool, revision: u32) -> bool {
        self.reuse.first_write_revisions.get(&tool.index).is_some_and(|first| *first < revision)
    }

    /// Whether an earlier revision finished a write with the same tool and arguments as `id`.
    pub fn has_equal_write(&self, id: CallIndex) -> bool {
        let writes = &self.reuse.finished_writes;
        !writes.is_empty() && writes.contains(&self[id].compute_key())
    }

    /// Whether no different write to its server followed the write `id`, in the revisions before `end_revision`.
    /// A write that failed changed nothing, and one with an unknown outcome may have.
    pub fn is_last_write(&self, id: CallIndex, end_revision: u32) -> bool {
        let write = &self[id];
        let sent = write.tool.as_ref().and_then(|tool| self.reuse.writes_by_server.get(&tool.spec.server));
        let later = sent.into_iter().flatten().rev().take_while(|other| **other != id);
        write.revision > self.reuse.last_expired_revision
            && later.map(|other| &self[*other]).all(|other| {
                other.revision >= end_revision
                    || matches!(other.state, EntryState::Failed(_))
                    || (other.name == write.name && other.args_json == write.args_json)
            })
    }

    /// Returns an earlier revision's call that can replace `id`: an equal write that is its server's last, or an
    /// equal read with no write since. Each is returned once, except for the last of several equal reads.
    pub fn take_reusable_call(&mut self, id: CallIndex) -> Option<CallIndex> {
        if self.reuse.candidates.is_empty() {
            return None;
        }
        let key = self[id].compute_key();
        let mut equal_calls = self.reuse.candidates.remove(&key)?;
        while equal_calls.pop_front_if(|earlier| !self.is_reusable(*earlier)).is_some() {}
        let first = *equal_calls.front()?;
        if equal_calls.len() > 1 || self[first].is_write || self[first].state.is_in_flight() {
            equal_calls.pop_front();
        }
        self.reuse.candidates.insert(key, equal_calls);
        Some(first)
    }

    pub fn has_reusable_call(&self, id: CallIndex) -> bool {
        let candidates = &self.reuse.candidates;
        let find_last = || candidates.get(&self[id].compute_key())?.back();
        !candidates.is_empty() && find_last().is_some_and(|earlier| self.is_reusable(*earlier))
    }

    fn is_reusable(&self, id: CallIndex) -> bool {
        match &self[id] {
            entry if !matches!(entry.state, EntryState::Done(_) | EntryState::Running) => false,
            entry if entry.is_write => self.is_last_write(id, u32::MAX),
            entry => entry.write_epoch == self.reuse.write_epoch,
        }
    }
}
