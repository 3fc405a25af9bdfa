//! Handles a waiting run: notifies the user, and applies their decisions.

use std::collections::HashSet;

use planrail_core::host::ResumeRequest;
use planrail_core::{Decision, Decisions, Event, Rejected, RejectionKind};
use temporalio_sdk::WorkflowResult;

use super::Driver;
use super::assignment::{Failure, build_any_worker_options};
use crate::activities::Activities;
use crate::messages::{DecisionError, ExactJson};
use crate::workflow::wait_until;

impl Driver<'_> {
    pub(super) async fn run_waiting_hook(&self) {
        let outcome = self.update_state(|state| {
            let outcome = state.has_waiting_hook.then(|| state.build_outcome())?;
            state.hosted.take_unnotified_questions(&outcome.waiting).then_some(outcome)
        });
        if let Some(outcome) = outcome
            && let Ok(note) = self
                .ctx
                .execute_activity(
                    Activities::run_waiting_hook,
                    ExactJson(outcome),
                    build_any_worker_options(),
                )
                .await
        {
            self.update_state(|state| state.hosted.add_warning(note));
        }
    }

    pub(super) fn has_queued_decisions(&self) -> bool {
        self.ctx.state(|workflow| !workflow.decision_queue.is_empty())
    }

    pub(super) async fn process_decisions(&mut self) -> WorkflowResult<()> {
        if let Some((request_id, decisions)) =
            self.ctx.state_mut(|workflow| workflow.decision_queue.pop_front())
        {
            let result = self.apply_decisions(decisions).await?;
            self.ctx.state_mut(|workflow| workflow.decision_results.insert(request_id, result));
        }
        Ok(())
    }

    /// Rejects the queued decisions, and waits until every update has returned.
    pub(super) async fn reject_queued_decisions(&self) {
        self.ctx.state_mut(|workflow| {
            let ended = |(request_id, _)| {
                (request_id, Err(DecisionError::Rejected(Rejected::run_ended(&self.get_run_id()))))
            };
            workflow.decision_results.extend(workflow.decision_queue.drain(..).map(ended));
        });
        wait_until(self.ctx, |workflow| workflow.decision_results.is_empty()).await;
    }

    async fn apply_decisions(&mut self, decisions: Decisions) -> WorkflowResult<Result<u64, DecisionError>> {
        // The run may stop again at once, on other questions.
        self.listed_status = None;
        let cursor = self.read_state(|state| state.continuation.notice_count);
        if let Some(resume) = self.create_resume_request(&decisions.items)
            && let Err(rejection) = self.reconcile_config(resume).await?
        {
            return Ok(Err(rejection));
        }
        let persistent_decisions =
            self.read_state(|state| state.hosted.list_persistent_decisions(&decisions.items));
        if let Err(reason) = self.apply_event(decisions.into_event()) {
            return Ok(Err(DecisionError::Rejected(reason)));
        }
        // A history from before this patch has no such activity.
        if !persistent_decisions.decisions.is_empty() && self.ctx.patched("save-decisions") {
            let options = self.build_assigned_worker_options();
            let note =
                self.ctx.execute_activity(Activities::save_decisions, persistent_decisions, options).await;
            let describe = |error| {
                Some(format!("the choice was not saved for later runs: {}", Failure::from_error(&error)))
            };
            self.update_state(|state| state.hosted.add_warning(note.unwrap_or_else(describe)));
        }
        Ok(Ok(cursor))
    }

    /// Returns `None` if `decisions` lead to no call: there are none, or one has an unknown id or is a denial without a note.
    fn create_resume_request(&self, decisions: &[(String, Decision)]) -> Option<ResumeRequest> {
        self.read_state(|state| {
            let pending_ids: HashSet<_> =
                state.build_outcome().waiting.into_iter().map(|question| question.id).collect();
            let may_continue = |(id, decision): &(String, Decision)| {
                pending_ids.contains(id) && *decision != Decision::Deny { note: None }
            };
            (!decisions.is_empty() && decisions.iter().all(may_continue))
                .then(|| state.hosted.create_resume_request(decisions, false))
        })
    }

    /// Applies the assigned worker's current config to the run, and reassigns the run if that worker is lost.
    pub(super) async fn reconcile_config(
        &mut self,
        resume: ResumeRequest,
    ) -> WorkflowResult<Result<(), DecisionError>> {
        loop {
            let options = self.build_assigned_worker_options();
            let queue = options.task_queue.clone().unwrap_or_default();
            let user = self.read_state(|state| state.build_run_user());
            match self
                .ctx
                .execute_activity(Activities::resume, (self.get_run_id(), resume.clone(), user), options)
                .await
            {
                Ok(Ok(config)) => {
                    let resumed = Event::Resumed { setup: Box::new(config.setup.clone()), react: false };
                    if let Err(reason) = self.apply_event(resumed) {
                        return Ok(Err(DecisionError::Rejected(reason)));
                    }
                    let rejection = config
                        .rejection_reason
                        .clone()
                        .map(|reason| Rejected::new(RejectionKind::ToolChanged, reason));
                    self.update_state(|state| state.apply_resume_config(config));
                    return Ok(rejection.map(DecisionError::Rejected).map_or(Ok(()), Err));
                }
                Ok(Err(reason)) => return Ok(Err(DecisionError::Server(reason))),
                Err(error) => match Failure::from_error(&error) {
                    failure @ Failure::Other(_) => {
                        return Ok(Err(DecisionError::Server(format!(
                            "run `{}` cannot continue: {failure}",
                            self.get_run_id()
                        ))));
                    }
                    failure => self.reassign_if_worker_lost(&queue, &failure).await?,
                },
            }
        }
    }
}
