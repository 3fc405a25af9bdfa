//! Model calls: admission, retries, and routing each reply to its job.

use std::sync::Arc;

use super::Run;
use super::state::{Continuation, Job, JobReply, ModelTask, ReplyError, Resumable};
use crate::history::{Change, MarkerKind};
use crate::model::{ModelError, ModelReply, ModelRequest};
use crate::protocol::{Command, ErrorKind, Rejected, TaskId};

/// The lowest `max_tokens` of the retry after a truncated reply, which otherwise doubles the limit.
const RETRY_MAX_TOKENS: u32 = 16_384;

impl Run {
    pub(super) fn call_model(&mut self, task: String, job: Job, request: ModelRequest) {
        let task = TaskId(task.into());
        let is_step = matches!(job, Job::Ask { .. } | Job::Judge(_) | Job::Explore(_));
        match is_step.then(|| self.take_recorded_reply(&task)).flatten() {
            Some(turn) => self.work.push_ready(Continuation::RecordedReply(Box::new((job, request, turn)))),
            None => self.budget.enqueue(ModelTask::new(task, job, request, false), &self.context),
        }
    }

    /// Sends the queued calls that fit, in order. If the first does not and no reply can change that, the run stops.
    pub(super) fn send_queued_model_calls(&mut self) {
        while !self.lifecycle.has_failed()
            && let Some(admission) = self.budget.dequeue(&self.policy.get_limits(), &self.context)
        {
            let (id, call_count) = (&admission.task.id, admission.new_call_count);
            let error = (call_count > 0).then(|| self.check_model_call_limit(call_count)).flatten();
            let error =
                error.or(admission.tightest_limit.clone().filter(|_| admission.available_tokens == 0));
            let must_wait = self.budget.list_in_flight().len() > 0
                && (error.is_some() || admission.available_tokens < admission.max_tokens);
            if self.recorder.markers.decide_flag(MarkerKind::ModelCallQueued, id, must_wait)
                || self.decide_limit(id, error)
            {
                return self.budget.requeue(admission);
            }
            let (id, request) = self.budget.admit(admission, &self.context);
            self.recorder.add_change(Change::ModelCall {
                id: id.clone(),
                role: request.role,
                request: Some(request.clone()),
            });
            self.commands.push(Command::CallModel { task: id, request });
        }
    }

    /// Applies `update` to the call `id`, which stays in flight.
    pub(super) fn update_model_task(
        &mut self,
        id: &TaskId,
        update: impl FnOnce(&mut Self, &mut ModelTask),
    ) -> Result<(), Rejected> {
        let mut task = self.remove_model_task(id)?;
        update(self, &mut task);
        self.budget.insert_in_flight(task);
        Ok(())
    }

    pub(super) fn handle_model_reply(
        &mut self,
        id: &TaskId,
        reply: Result<ModelReply, ModelError>,
    ) -> Result<(), Rejected> {
        let (mut task, limits) = (self.remove_model_task(id)?, self.policy.get_limits());
        let max_tokens = self.budget.record_reply(&mut task, reply.as_ref().ok(), &self.context);
        // A reply that a limit truncated is requested again once that limit is raised.
        let hit_cap = task.is_capped() && reply.as_ref().is_ok_and(|reply| reply.cut);
        let get_tightest_limit =
            || self.budget.get_available_tokens(task.request.role, &limits, &self.context).1;
        let error = self.budget.check_token_limits(&limits).or_else(|| hit_cap.then(get_tightest_limit)?);
        let is_at_limit = self.decide_limit(id, error);
        let is_fixed = self.context.get_capabilities(task.request.role).max_tokens.is_some();
        match reply {
            Ok(reply) if !reply.cut => self.finish_job(task.job, &task.request, Ok(reply.turn)),
            Ok(_) if (task.follows_truncation || is_fixed) && !is_at_limit => {
                self.finish_job(task.job, &task.request, Err(ReplyError::Truncated { max_tokens }));
            }
            Ok(_) => {
                self.restart_job(&mut task.job);
                let max_tokens = RETRY_MAX_TOKENS.max(max_tokens.saturating_mul(2));
                let request = ModelRequest { max_tokens, ..Arc::unwrap_or_clone(task.request) };
                let retry = ModelTask::new(TaskId(format!("{id}+").into()), task.job, request, true);
                self.budget.enqueue(retry, &self.context);
            }
            Err(ModelError::Overflow(detail)) => {
                self.finish_job(task.job, &task.request, Err(ReplyError::Overflow(detail)))
            }
            Err(ModelError::Failed(_)) if let Job::Judge(entry) = task.job => self.skip_judge(entry),
            Err(ModelError::Failed(message)) => {
                self.budget.insert_in_flight(task);
                self.suspend(ErrorKind::ModelUnavailable, message, Resumable::Always);
            }
        }
        Ok(())
    }

    /// After a resume, queues each call that has no reply again.
    pub(super) fn repeat_model_calls(&mut self) {
        self.budget.record_discarded_calls(&self.context);
        for mut task in self.budget.drain_tasks() {
            self.restart_job(&mut task.job);
            self.budget.enqueue(task, &self.context);
        }
    }

    pub(super) fn finish_job(&mut self, job: Job, request: &ModelRequest, reply: JobReply) {
        match job {
            Job::SelectTools => self.handle_tool_selection(reply),
            Job::Plan(stream) => self.handle_planner_reply(*stream, reply),
            Job::Ask { call_index: entry, result_schema: returns, is_retry } => {
                self.handle_ask_reply(entry, returns, is_retry, request, reply)
            }
            Job::Judge(entry) => self.handle_judge_reply(entry, reply),
            Job::Explore(explore) => self.handle_explore_reply(explore, reply),
            Job::Answer(writer) => self.handle_writer_reply(*writer, reply),
        }
    }

    /// Discards the text that has streamed for `job`.
    pub(super) fn restart_job(&mut self, job: &mut Job) {
        match job {
            Job::Plan(stream) => self.discard_stream(&std::mem::take(stream)),
            Job::Answer(writer) => self.notify(writer.restart()),
            Job::SelectTools | Job::Ask { .. } | Job::Judge(_) | Job::Explore(_) => {}
        }
    }

    fn remove_model_task(&mut self, id: &TaskId) -> Result<ModelTask, Rejected> {
        let task = if self.lifecycle.has_failed() { None } else { self.budget.remove_in_flight(id) };
        task.ok_or_else(|| self.reject_unknown_task(id))
    }
}
