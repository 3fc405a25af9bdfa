//! Applies a user's decisions on the calls of earlier plans to the equal calls of a new plan.
//!
//! An edit is kept. No approval is: the new plan's call asks again, and its question names the earlier decision.

use std::cmp::Reverse;
use std::collections::{HashMap, VecDeque};

use planrail_lang::program::Callee;
use planrail_lang::{CallId, Stage, Tool, Value};

use super::Run;
use super::state::{CallEntry, CallIndex, EntryState, compute_call_key};
use crate::protocol::Verdict;

impl Run {
    /// Links the new entry `id` to an earlier plan's equal call that a user has decided on, and applies its edit.
    pub(super) fn inherit_decision(&mut self, id: CallIndex) {
        if self.calls[id].is_write && self.revisions.current.inheritance.repeated_writes.is_none() {
            let repeated_writes = self.match_denied_batch();
            repeated_writes.values().for_each(|earlier| self.calls.exclude_from_reuse(*earlier));
            self.revisions.current.inheritance.repeated_writes = Some(repeated_writes);
        }
        if self.revisions.current.inheritance.decided_calls.is_none() {
            self.revisions.current.inheritance.decided_calls = Some(self.index_decided_calls());
        }
        if let Some(decided_calls) = &mut self.revisions.current.inheritance.decided_calls
            && !decided_calls.is_empty()
            && matches!(self.calls[id].state, EntryState::Pending)
            && let Some(earlier) =
                decided_calls.get_mut(&self.calls[id].compute_key()).and_then(VecDeque::pop_front)
        {
            self.calls.set_predecessor(id, earlier);
        }
    }

    /// The finished write of a denied batch that the call `id` repeats, and that is not sent again.
    pub(super) fn find_repeated_write(&self, id: CallIndex) -> Option<CallIndex> {
        let repeated_writes = self.revisions.current.inheritance.repeated_writes.as_ref()?;
        repeated_writes.get(&self.calls[id].call).filter(|_| self.calls[id].parent.is_none()).copied()
    }

    /// The decision on the earlier plan's call that `id` inherits from.
    pub(super) fn find_earlier_verdict(&self, id: CallIndex) -> Option<Verdict> {
        let earlier = &self.calls[self.calls[id].predecessor?];
        let is_edited = earlier.original_args.is_some();
        self.find_verdict(earlier).map(|it| if it.is_approval() && is_edited { Verdict::Edited } else { it })
    }

    /// Why the call `id` needs approval because of a decision on an earlier plan's call, if it does.
    pub(super) fn describe_earlier_decision(&self, id: CallIndex) -> Option<String> {
        let (verdict, earlier) = (self.find_earlier_verdict(id)?, &self.calls[self.calls[id].predecessor?]);
        let consequence = match verdict {
            _ if earlier.send_count > 0 => ", which sent it, so approving repeats it",
            Verdict::Edited => ", which stopped before sending it; the arguments shown are the edited ones",
            Verdict::Approved => ", which stopped before sending it",
            _ => "",
        };
        Some(format!("a person {verdict} this same call in plan {}{consequence}", earlier.revision))
    }

    /// Among equal calls, those of the latest plan come first.
    fn index_decided_calls(&self) -> HashMap<String, VecDeque<CallIndex>> {
        let is_inheritable = |(_, entry): &(CallIndex, &CallEntry)| {
            let is_unsent = |verdict: Verdict| !verdict.is_approval() || entry.has_unused_approval();
            entry.tool.is_some()
                && !entry.has_decided_successor
                && self.find_verdict(entry).is_some_and(|it| is_unsent(it) || entry.original_args.is_some())
        };
        let mut entries: Vec<_> = self.calls.iter().filter(is_inheritable).collect();
        entries.sort_by_key(|(_, entry)| Reverse(entry.revision));
        let mut decided_calls: HashMap<_, VecDeque<_>> = HashMap::new();
        for (id, entry) in entries {
            decided_calls.entry(compute_original_key(entry)).or_default().push_back(id);
        }
        decided_calls
    }

    /// Matches the writes that a denied batch has sent with the current plan's, from the last one backwards.
    ///
    /// A write matches only if the plan also repeats every later write to its server, in order. A plan that repeats
    /// only an earlier one may mean to undo the later ones.
    fn match_denied_batch(&self) -> HashMap<CallId, CallIndex> {
        let previous = self.revisions.earlier().iter().rev().find(|plan| plan.is_executed);
        let denied_tool = previous.filter(|plan| plan.denial.is_some()).and_then(|plan| {
            let is_denied = |entry: &&CallEntry| {
                entry.revision == plan.number && matches!(entry.state, EntryState::Denied(_))
            };
            self.calls.list_tool_calls().find(is_denied)?.tool.clone()
        });
        let Some(tool) = denied_tool else { return HashMap::new() };
        let mut planned = self.list_leading_writes(&tool).into_iter().rev();
        let sent = self.calls.list_unexpired_writes(&tool.spec.server).rev();
        sent.filter(|id| !matches!(self.calls[*id].state, EntryState::Failed(_)))
            .map_while(|id| {
                let write = Some(&self.calls[id]).filter(|write| write.result().is_some())?;
                let keys = [write.compute_key(), compute_original_key(write)];
                planned.find(|(_, key)| keys.contains(key)).map(|(call, _)| (call, id))
            })
            .collect()
    }

    /// The current plan's calls to `tool`, with their keys, up to its first other or unresolved write to that server.
    fn list_leading_writes(&self, tool: &Tool) -> Vec<(CallId, String)> {
        let calls = self.revisions.current.evaluator.calls().iter().enumerate();
        let mut writes: Vec<_> = calls
            .filter(|(_, call)| {
                let is_write = |it: &Tool| it.spec.server == tool.spec.server && self.policy.is_write(it);
                call.site.callee.tools().iter().any(|it| is_write(it))
            })
            .collect();
        writes.sort_by_key(|(_, call)| &call.path);
        let keyed = writes.into_iter().map_while(|(index, call)| {
            let is_known = matches!(call.stage, Stage::Held | Stage::Running)
                && matches!(&call.site.callee, Callee::Tool(it) if it.index == tool.index);
            let args = is_known.then(|| self.context.bindings.prepare_arguments(tool, &call.args))?.ok()?;
            Some((CallId(index), compute_call_key(&tool.spec.full_name(), &args)))
        });
        keyed.collect()
    }
}

/// The key of the call as its plan made it, before any edit.
fn compute_original_key(entry: &CallEntry) -> String {
    match entry.original_args.as_ref().and_then(|json| Value::from_json(json).ok()) {
        Some(args) => compute_call_key(&entry.name, &args),
        None => entry.compute_key(),
    }
}
