//! Continues a plan past a call that a user has skipped or denied, and reports the decisions on its calls.
//!
//! A skipped call gives `None`. So does a call that is denied with a note while approved calls to the same tool are
//! queued behind it. The plan then *drains*: it sends those calls and no other write, and then fails with the denial.
//! The evaluator still releases each one, so the reads and assertions between them apply.

use std::collections::{BTreeSet, HashMap};

use planrail_lang::program::Callee;
use planrail_lang::{ErrorClass, Failure, RuntimeError, Value};

use super::Run;
use super::state::{CallEntry, CallIndex, EntryState};
use crate::policy::create_untrusted_label;
use crate::prompts::decisions::{self as prompts, ListedCall};
use crate::prompts::writer::format_edited_call;
use crate::protocol::{Outcome, Verdict};

/// The maximum number of edits that the writer is told of one by one.
const MAX_LISTED_EDITS: usize = 20;

impl Run {
    /// Ends the released call `id` if a decision keeps it from being dispatched. Returns whether it did.
    pub(super) fn complete_if_omitted(&mut self, id: CallIndex) -> bool {
        let (entry, plan) = (&self.calls[id], &mut self.revisions.current);
        match (&entry.state, &mut plan.draining_calls, &plan.denial) {
            (EntryState::Skipped, ..) => self.deliver_omitted_result(id),
            (EntryState::Denied(error), ..) => self.complete_denied_call(id, error.clone()),
            (_, Some(queued), Some(denial)) => {
                let may_write = entry.is_write || matches!(entry.site.callee, Callee::Explore { .. });
                let may_start = queued.remove(&id) || !may_write && !queued.is_empty();
                if may_start && denial.detail().is_some() {
                    return false;
                }
                let denial = denial.clone();
                self.end_call(id, EntryState::Skipped);
                self.deliver_result(id, Err(denial));
            }
            _ => return false,
        }
        true
    }

    /// Ends the released call `id`, which a user has denied with `error`.
    pub(super) fn complete_denied_call(&mut self, id: CallIndex, error: RuntimeError) {
        self.end_call(id, EntryState::Denied(error.clone()));
        let (denied, plan) = (&self.calls[id], &self.revisions.current);
        let has_note = plan.denial.as_ref().is_some_and(|denial| denial.detail().is_some());
        if has_note && denied.parent.is_none() && plan.draining_calls.is_none() {
            let is_queued = |(_, entry): &(CallIndex, &CallEntry)| {
                entry.is_approved && entry.name == denied.name && matches!(entry.state, EntryState::Pending)
            };
            let queued: BTreeSet<_> = self.calls.iter().filter(is_queued).map(|(id, _)| id).collect();
            self.revisions.current.draining_calls = Some(queued).filter(|queued| !queued.is_empty());
        }
        let queued = self.revisions.current.draining_calls.as_ref();
        match queued.and_then(BTreeSet::first) {
            Some(next) if has_note && self.calls[*next].name == self.calls[id].name => {
                self.deliver_omitted_result(id)
            }
            _ => self.deliver_result(id, Err(error)),
        }
    }

    /// The result is untrusted, so that a write that depends on it needs approval.
    pub(super) fn deliver_omitted_result(&mut self, id: CallIndex) {
        let entry = &self.calls[id];
        if entry.parent.is_some() {
            return self.deliver_result(id, Ok(prompts::SKIPPED_RESULT.into()));
        }
        let origin = format!("a call to `{}` that a person skipped", entry.short_name());
        self.revisions.current.evaluator.omit_call(entry.call, &create_untrusted_label(&origin));
    }

    /// Handles the evaluator's `outcome`. A plan that has continued past a denial fails with it.
    pub(super) fn finish_plan(&mut self, outcome: Result<Value, Failure>) {
        let plan = &self.revisions.current;
        // Any other error of a draining plan may be caused by the denied call's `None`.
        let is_independent = |failure: &Failure| {
            plan.draining_calls.is_none()
                || matches!(failure.error.class(), ErrorClass::Tool | ErrorClass::Rule | ErrorClass::Denied)
        };
        match &plan.denial {
            Some(denial) if !outcome.as_ref().is_err_and(is_independent) => {
                self.handle_plan_failure(denial.clone().into())
            }
            _ => {
                self.revisions.current.edits = self.list_changes_for_writer();
                self.handle_plan_outcome(outcome);
            }
        }
    }

    /// Adds the approved calls that have not been sent to `outcome`, with their notes.
    pub(super) fn add_unsent_calls(&self, mut outcome: Outcome) -> Outcome {
        let calls = self.calls.entries().iter().filter(|entry| entry.has_unused_approval());
        let decisions = &self.recorder.decisions;
        decisions
            .set_unsent_calls(&mut outcome, calls.map(|entry| (&entry.task, entry.state.to_call_state())));
        outcome.notes.extend(decisions.list_notes(&outcome));
        outcome
    }

    /// Lists the decisions on the current plan's calls for the planner, without untrusted text.
    pub(super) fn describe_decisions(&self) -> String {
        let titles =
            [prompts::APPROVED_AND_SENT, prompts::APPROVED_NOT_SENT, prompts::SKIPPED, prompts::DENIED];
        self.describe_decisions_with_titles(&titles)
    }

    /// As [`describe_decisions`](Self::describe_decisions), for a follow-up, which is told of writes and denials.
    pub(super) fn describe_omitted_calls(&self) -> String {
        self.describe_decisions_with_titles(&[prompts::APPROVED_NOT_SENT, prompts::SKIPPED])
    }

    fn describe_decisions_with_titles(&self, titles: &[&'static str]) -> String {
        let (mut calls_by_title, mut counts_by_line) = (HashMap::<_, Vec<_>>::new(), HashMap::new());
        let revision = self.revisions.current.number;
        for entry in self.calls.list_tool_calls().filter(|entry| entry.revision == revision) {
            let line = entry.site.line;
            let ordinal = *counts_by_line.entry(line).and_modify(|count| *count += 1).or_insert(1);
            let Some(record) = self.recorder.decisions.find_by_call(&entry.task) else { continue };
            let title = match record.verdict {
                Verdict::Skipped => prompts::SKIPPED,
                Verdict::Denied => prompts::DENIED,
                _ if entry.has_unused_approval() => prompts::APPROVED_NOT_SENT,
                _ if entry.result().is_some() => prompts::APPROVED_AND_SENT,
                _ => continue,
            };
            let call = self.describe_trusted_parts(entry);
            let description = match &record.note {
                Some(note) => prompts::format_denial(&call, note),
                None if entry.original_args.is_some() => prompts::format_edit(&call),
                None => call,
            };
            calls_by_title.entry(title).or_default().push(ListedCall { description, line, ordinal });
        }
        let mut format =
            |title| prompts::format_calls(title, calls_by_title.remove(title).unwrap_or_default());
        titles.iter().map(|title| format(*title)).collect()
    }

    /// The edits and skips that the current plan's value does not reflect.
    fn list_changes_for_writer(&self) -> Vec<String> {
        let revision = self.revisions.current.number;
        let calls = || self.calls.list_tool_calls().filter(|entry| entry.revision == revision);
        let edited = calls().filter(|entry| entry.original_args.is_some() && entry.result().is_some());
        let edits = edited.take(MAX_LISTED_EDITS).map(|entry| format_edited_call(&entry.describe()));
        let skipped = calls().filter(|entry| self.find_verdict(entry) == Some(Verdict::Skipped));
        edits.chain(prompts::format_skipped_calls(skipped.map(CallEntry::describe).collect())).collect()
    }

    pub(super) fn find_verdict(&self, entry: &CallEntry) -> Option<Verdict> {
        self.recorder.decisions.find_by_call(&entry.task).map(|record| record.verdict)
    }
}
