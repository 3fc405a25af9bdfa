//! Suspends a run at a limit, and resumes it once that limit is raised.
//!
//! A suspended run reports failure, and keeps every call that it has not made.

use super::Run;
use super::state::{CallIndex, EntryState, LimitError, Resumable};
use crate::protocol::{ErrorKind, TaskId};
use crate::text;

impl Run {
    pub(super) fn suspend_at_limit(&mut self, LimitError { key, message }: LimitError) {
        self.suspend(
            ErrorKind::Limit,
            message,
            Resumable::AboveLimit { key, limits: self.policy.get_limits() },
        );
    }

    /// Suspends the run if the decision on `task` is that a limit is reached. Returns whether it is.
    pub(super) fn decide_limit(&mut self, task: &TaskId, computed: Option<LimitError>) -> bool {
        self.recorder.markers.decide_limit(task, computed).map(|error| self.suspend_at_limit(error)).is_some()
    }

    /// Keeps a tool call or sleep of a failed run for the next resume. A permanent failure has already skipped it.
    pub(super) fn suspend_call(&mut self, id: CallIndex) {
        if !self.lifecycle.has_failed_permanently() {
            self.calls.transition(id, EntryState::Pending);
            self.work.suspend_call(id);
        }
    }

    pub(super) fn resume_suspended_work(&mut self) {
        if self.lifecycle.has_failed() {
            return;
        }
        let (calls, failure) = self.work.take_suspended();
        let plan = &mut self.revisions.current;
        plan.pending_calls.set_released(&plan.deferred_calls, &plan.evaluator);
        self.dispatch_calls(calls, |state| matches!(state, EntryState::Pending));
        let plan = &mut self.revisions.current;
        plan.pending_calls.set_released(&[], &plan.evaluator);
        if let Some(failure) = failure {
            self.handle_plan_failure(failure);
        }
    }

    /// Returns an error if the batch of the tool call `id` does not fit the limits. A write's batch is the rest of
    /// the plan's known writes and model calls, so that a limit does not leave them partly applied.
    pub(super) fn check_tool_call_limit(&mut self, id: CallIndex) -> Option<LimitError> {
        let (entry, plan) = (&self.calls[id], &self.revisions.current);
        let is_plan_write = entry.is_write && entry.parent.is_none();
        let later_count = match entry.parent {
            Some(_) => 0,
            None if entry.is_write => {
                plan.evaluator.unsent_writes().len() as u64 + plan.pending_calls.write_count()
            }
            None => plan.pending_calls.tool_count(),
        };
        let required = later_count.saturating_sub(self.calls.reusable_count()) + 1;
        let (used, limit) = (self.budget.usage().tool_calls, self.policy.get_limits().tool_calls);
        check_count(used, required, limit, "tool call", "tool_calls")
            .or_else(|| is_plan_write.then(|| self.check_model_call_limit(0))?)
    }

    /// Returns an error if `call_count` model calls, and those that the plan has yet to start, exceed the limit.
    pub(super) fn check_model_call_limit(&mut self, call_count: u64) -> Option<LimitError> {
        let (used, limit) = (self.budget.usage().model_calls, self.policy.get_limits().model_calls);
        let check = |pending_count: u64| {
            let required = call_count + pending_count.saturating_sub(self.calls.reusable_count());
            check_count(used, required, limit, "model call", "model_calls").filter(|_| required > 0)
        };
        let plan = &mut self.revisions.current;
        check(plan.pending_calls.count_model_calls(&plan.evaluator))?;
        check(plan.pending_calls.prune_model_calls(&plan.evaluator))
    }
}

fn check_count(used: u64, required: u64, limit: u64, noun: &str, key: &str) -> Option<LimitError> {
    let total = used.saturating_add(required);
    (total > limit).then(|| match (text::format_count(limit, noun), required) {
        (limit, 0 | 1) => LimitError::from_reached(key, &limit),
        (limit, _) => LimitError::new(
            key,
            format!("the run would pass its limit of {limit} (`limits.{key}`): it needs at least {total}"),
        ),
    })
}
