//! Starts and ends histories. A run has no snapshot, so it continues in a new history by replaying its log, which is
//! passed by reference.

use planrail_core::{Event, RunId};
use serde_json::Value as Json;
use temporalio_sdk::{ContinueAsNewOptions, WorkflowResult};

use super::Driver;
use super::assignment::build_any_worker_options;
use crate::activities::Activities;
use crate::messages::{
    ContinuationState, ExactJson, Input, JobError, PrepareJobResult, REPLAY_TASK_TIMEOUT, Record,
    parse_run_id,
};
use crate::workflow::state::State;
use crate::workflow::wait_until;

/// The maximum number of log records in one history. With batches, a short history can contain more than replays
/// quickly.
const MAX_LOG_RECORDS: usize = 10_000;

impl Driver<'_> {
    /// Returns the worker's error if it rejects the job.
    pub(super) async fn start_run(&mut self, job: Json) -> WorkflowResult<Option<JobError>> {
        let sealed_secrets =
            job.get("sealed_secrets").and_then(|json| serde_json::from_value(json.clone()).ok());
        let PrepareJobResult { prepared_job, evaluator, assignment } =
            self.ctx.execute_activity(Activities::prepare_job, job, build_any_worker_options()).await?;
        let mut prepared_job = match prepared_job {
            Ok(prepared_job) => prepared_job,
            Err(rejection) => return Ok(Some(rejection)),
        };
        (prepared_job.start.id, prepared_job.start.at) = (self.get_run_id(), self.get_workflow_time());
        let (mut state, commands) =
            self.unwrap_or_fail_task(State::start(prepared_job.clone(), evaluator)).await;
        state.continuation.sealed_secrets = sealed_secrets.unwrap_or_default();
        state.continuation.assignment = assignment;
        state.log.push(Record::PreparedJob { prepared_job: Box::new(prepared_job), evaluator });
        self.ctx.state_mut(|workflow| workflow.state = Some(state));
        self.calls.enqueue_commands(commands);
        Ok(None)
    }

    pub(super) async fn restore_run(&mut self, continuation: ContinuationState) -> WorkflowResult<()> {
        let mut state = None::<State>;
        for segment in &continuation.segments {
            let ExactJson(log) = self
                .ctx
                .execute_activity(Activities::load_log, segment.clone(), build_any_worker_options())
                .await?;
            let replayed = log.into_iter().try_for_each(|record| match (&mut state, record) {
                (Some(state), record) => state.replay_record(record),
                (None, Record::PreparedJob { prepared_job, evaluator }) => {
                    State::start(*prepared_job, evaluator).map(|(first, _)| state = Some(first))
                }
                (None, Record::Upgraded(archive)) => {
                    State::recover(&archive).map(|first| state = Some(first))
                }
                (None, _) => Err("its log has no start".to_owned()),
            });
            self.unwrap_or_fail_task(replayed).await;
        }
        let mut state = self.unwrap_or_fail_task(state.ok_or_else(|| "its log is empty".to_owned())).await;
        // Loading the log can itself fill a history. Continuing as new immediately would then loop forever.
        if self.ctx.continue_as_new_suggested() {
            self.min_record_count = 4 * continuation.segments.len();
        }
        state.import_continuation(continuation);
        self.ctx.state_mut(|workflow| workflow.state = Some(state));
        Ok(())
    }

    pub(super) async fn continue_run(&mut self, continuation: ContinuationState) -> WorkflowResult<()> {
        self.restore_run(continuation).await?;
        // This reissues the commands that were still queued.
        let applied = self.apply_event(self.read_state(|state| state.hosted.create_resume_event(Vec::new())));
        self.unwrap_or_fail_task(applied.map_err(|error| error.to_string())).await;
        Ok(())
    }

    /// Continues, under its worker's current config, a run that reached a limit or lost its model.
    pub(super) async fn resume_failed_run(&mut self, continuation: ContinuationState) -> WorkflowResult<()> {
        self.restore_run(continuation).await?;
        let request = self.update_state(|state| {
            state.is_failure_pending = true;
            state.hosted.create_resume_request(&[], false)
        });
        let error = self.reconcile_config(request).await?.err();
        self.update_state(|state| {
            state.is_failure_pending = false;
            state.hosted.add_warning(error.map(|error| crate::error::Error::from(error).to_string()));
        });
        Ok(())
    }

    /// Saves the log of a failed run that can be resumed, which a new execution then starts from.
    pub(super) async fn save_if_resumable(&mut self) -> WorkflowResult<()> {
        if self.read_state(|state| state.hosted.run().is_resumable()) && self.ctx.patched("save-failed-run") {
            self.update_state(|state| state.is_failure_pending = true);
            self.save_log().await?;
            self.update_state(|state| (state.is_failure_pending, state.is_resumable) = (false, true));
        }
        Ok(())
    }

    /// Recovers the run from an earlier version's execution, which has been terminated.
    pub(super) async fn upgrade_run(&mut self, execution_id: String, cancel: bool) -> WorkflowResult<()> {
        let execution = (self.get_run_id(), execution_id);
        let ExactJson(archive) = self
            .ctx
            .execute_activity(Activities::read_archive, execution, build_any_worker_options())
            .await?;
        let assignment =
            self.ctx.execute_activity(Activities::find_worker, (), build_any_worker_options()).await?;
        let mut state = self.unwrap_or_fail_task(State::recover(&archive)).await;
        state.continuation.assignment = assignment;
        state.log.push(Record::Upgraded(Box::new(archive)));
        let event =
            if cancel { Event::CancelledWithoutDriver } else { state.hosted.create_resume_event(Vec::new()) };
        self.ctx.state_mut(|workflow| workflow.state = Some(state));
        // The core rejects it only if the run had ended before its execution was terminated.
        let _ = self.apply_event(event);
        Ok(())
    }

    pub(super) fn get_run_id(&self) -> RunId {
        parse_run_id(self.ctx.workflow_id())
    }

    /// Whether to start no more calls, and continue in a new history once the in-flight ones have ended.
    pub(super) fn is_history_full(&self) -> bool {
        let (records, is_log_saved) = self.read_state(|state| (state.log.len(), state.is_log_saved));
        let is_long = self.ctx.continue_as_new_suggested() && records >= self.min_record_count;
        let full = is_long || records >= MAX_LOG_RECORDS || is_log_saved;
        full && !self.is_stopping && !self.calls.has_queued_intent()
    }

    /// Saves the log or, once it is saved, ends this history. A decision or a cancel may arrive between the two.
    pub(super) async fn continue_in_new_history(&mut self) -> WorkflowResult<()> {
        if self.read_state(|state| !state.log.is_empty()) {
            return self.save_log().await;
        }
        wait_until(self.ctx, |workflow| workflow.decision_results.is_empty()).await;
        let continuation = Box::new(self.read_state(State::export_continuation));
        let options = ContinueAsNewOptions::builder().task_timeout(REPLAY_TASK_TIMEOUT).build();
        self.ctx.continue_as_new(Input::Continued(continuation), options).map(drop)
    }

    async fn save_log(&mut self) -> WorkflowResult<()> {
        let log = ExactJson(self.update_state(|state| std::mem::take(&mut state.log)));
        let segment =
            self.ctx.execute_activity(Activities::save_log, log, build_any_worker_options()).await?;
        self.update_state(|state| {
            state.continuation.segments.push(segment);
            state.is_log_saved = true;
        });
        Ok(())
    }

    /// Fails the workflow task and not the run, which then waits for a worker that can replay it.
    pub(super) async fn unwrap_or_fail_task<T>(&self, result: Result<T, String>) -> T {
        match result {
            Ok(value) => value,
            Err(reason) => {
                self.ctx.force_task_fail(format!("this worker cannot continue the run: {reason}"));
                std::future::pending().await
            }
        }
    }
}
