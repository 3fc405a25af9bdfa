//! The Temporal driver: it executes the core's commands as activities, and applies the resulting events.
//!
//! A write's `WriteIntent` event is applied in the workflow task that schedules its activity, so Temporal stores both or
//! neither. That activity has one attempt, and is scheduled again only if Temporal reports that no worker started it.

mod assignment;
mod decisions;
mod history;
mod telemetry;
mod timers;

use std::task::Poll;
use std::time::UNIX_EPOCH;

use futures::FutureExt;
use futures::future::{LocalBoxFuture, poll_fn};
use planrail_core::host::TaskKey;
use planrail_core::{Event, Micros, Rejected, Status};
use temporalio_sdk::{
    ActivityCancellationType, ActivityExecutionError, MemoValue, WorkflowCancellationToken, WorkflowContext,
    WorkflowResult,
};

use self::assignment::Failure;
use self::timers::Timer;
use super::call_queue::{Call, CallQueue, MAX_PENDING_ACTIVITIES, Work};
use super::state::State;
use super::{Workflow, wait_until};
use crate::activities::Activities;
use crate::messages::{
    Batch, ExactJson, Input, ModelCall, SUMMARY_MEMO_KEY, Summary, WorkflowOutput, compute_json_size,
};
use crate::store::MAX_WORKER_INLINE_BYTES;

/// The maximum input size of the pending activities, excluding the last one. One 4 MB message schedules them all.
const MAX_PENDING_BYTES: usize = 2 << 20;

/// The number of attempts without a result after which a read or a model call fails.
const MAX_ATTEMPTS: u32 = 5;

/// The maximum size of the outcome in a memo, and of the notices in a result.
const MAX_SUMMARY_BYTES: usize = 16 << 10;

type Context = WorkflowContext<Workflow>;
type Replies = Result<Vec<Event>, ActivityExecutionError>;

pub struct Driver<'a> {
    ctx: &'a Context,
    calls: CallQueue,
    /// In the order that they were scheduled, which is the order that they are polled in.
    pending: Vec<PendingActivity<'a>>,
    limit_timer: Option<Timer<'a>>,
    sleep_timer: Option<(TaskKey, Timer<'a>)>,
    /// The run was cancelled or timed out, and only waits for its in-flight writes.
    is_stopping: bool,
    /// The status and the wake time that the memo has.
    listed_status: Option<(Status, Option<Micros>)>,
    /// How many records this history must add to the log, whatever Temporal suggests.
    min_record_count: usize,
}

struct PendingActivity<'a> {
    calls: Vec<Call>,
    queue: String,
    bytes: usize,
    cancel: WorkflowCancellationToken,
    replies: LocalBoxFuture<'a, Replies>,
}

enum DriverInput<'a> {
    Stop(Box<Event>),
    Replied(Vec<(PendingActivity<'a>, Replies)>),
    SleepEnded(TaskKey),
    DecisionsQueued,
}

impl<'a> Driver<'a> {
    pub async fn run(ctx: &'a Context, input: Input) -> WorkflowResult<WorkflowOutput> {
        let calls = CallQueue::default();
        let mut driver = Self {
            ctx,
            calls,
            pending: Vec::new(),
            limit_timer: None,
            sleep_timer: None,
            is_stopping: false,
            listed_status: None,
            min_record_count: 0,
        };
        let rejection = match input {
            Input::Job(job) => driver.start_run(job).await?,
            Input::Continued(continuation) => driver.continue_run(*continuation).await.map(|()| None)?,
            Input::Resumed(continuation) => driver.resume_failed_run(*continuation).await.map(|()| None)?,
            Input::Cancelled(continuation) => {
                driver.restore_run(*continuation).await?;
                driver.apply_stop_event(Event::CancelledWithoutDriver);
                None
            }
            Input::Upgraded { execution_id, cancel } => {
                driver.upgrade_run(execution_id, cancel).await.map(|()| None)?
            }
        };
        if rejection.is_none() {
            driver.run_event_loop().await?;
        }
        driver.reject_queued_decisions().await;
        Ok(rejection
            .map_or_else(|| Ok(driver.read_state(|state| state.build_progress(0, MAX_SUMMARY_BYTES))), Err))
    }

    /// Processes inputs until the run ends or continues in a new history.
    async fn run_event_loop(&mut self) -> WorkflowResult<()> {
        loop {
            if self.is_newly_cancelled() {
                self.apply_stop_event(Event::Cancelled);
            }
            if self.listed_status.is_none()
                || self.read_state(|state| state.hosted.run().status()) == Status::Running
            {
                self.open_span();
            }
            let is_history_full = self.is_history_full();
            if !is_history_full {
                self.dispatch_calls();
            }
            let status = self.read_state(|state| state.hosted.run().status());
            if status == Status::Failed {
                self.save_if_resumable().await?;
            }
            if status != Status::Running && self.listed_status.is_none_or(|(listed, _)| listed != status) {
                self.close_span();
            }
            self.update_memo(status)?;
            self.update_limit_timer(status);
            self.update_sleep_timer();
            match status {
                Status::Done | Status::Failed => return Ok(()),
                Status::Waiting => self.run_waiting_hook().await,
                Status::Running => {}
            }
            if is_history_full && self.pending.is_empty() && !self.has_queued_decisions() {
                self.continue_in_new_history().await?;
                continue;
            }
            match self.wait_for_input().await {
                DriverInput::Stop(event) => self.apply_stop_event(*event),
                DriverInput::SleepEnded(key) => {
                    self.calls.close_sleep(&key);
                    let _ = self.apply_event(Event::TimerFired { task: key.id });
                }
                DriverInput::DecisionsQueued => self.process_decisions().await?,
                DriverInput::Replied(all) => {
                    for (pending, replies) in all {
                        self.handle_activity_result(pending, replies).await?;
                    }
                }
            }
        }
    }

    async fn wait_for_input(&mut self) -> DriverInput<'a> {
        let (ctx, is_stopping) = (self.ctx, self.is_stopping);
        let mut cancelled = std::pin::pin!(ctx.cancelled());
        let mut decisions_queued =
            std::pin::pin!(wait_until(ctx, |workflow| !workflow.decision_queue.is_empty()));
        poll_fn(|cx| {
            let mut replied = Vec::new();
            for mut pending in std::mem::take(&mut self.pending) {
                match pending.replies.poll_unpin(cx) {
                    Poll::Ready(replies) => replied.push((pending, replies)),
                    Poll::Pending => self.pending.push(pending),
                }
            }
            if !replied.is_empty() {
                Poll::Ready(DriverInput::Replied(replied))
            } else if !is_stopping && cancelled.poll_unpin(cx).is_ready() {
                Poll::Ready(DriverInput::Stop(Box::new(Event::Cancelled)))
            } else if self.limit_timer.take_if(|timer| timer.poll_fired(cx).is_ready()).is_some() {
                Poll::Ready(DriverInput::Stop(Box::new(Event::TimedOut)))
            } else if let Some((key, _)) =
                self.sleep_timer.take_if(|(_, timer)| timer.poll_fired(cx).is_ready())
            {
                Poll::Ready(DriverInput::SleepEnded(key))
            } else {
                decisions_queued.poll_unpin(cx).map(|()| DriverInput::DecisionsQueued)
            }
        })
        .await
    }

    /// Starts as many activities as the limits allow, and cancels those that nothing waits for.
    fn dispatch_calls(&mut self) {
        while self.pending.len() < MAX_PENDING_ACTIVITIES
            && self.pending.iter().map(|pending| pending.bytes).sum::<usize>() < MAX_PENDING_BYTES
        {
            let mut calls = self.calls.pop_batch(MAX_PENDING_ACTIVITIES - self.pending.len());
            if calls.is_empty() {
                break;
            }
            calls.retain_mut(|call| self.prepare_call(call));
            if !calls.is_empty() {
                self.schedule_activity(calls);
            }
        }
        for pending in self.pending.iter().filter(|pending| !pending.cancel.is_cancelled()) {
            let is_unused = !pending.calls.iter().any(|call| self.calls.is_open(call));
            // Cancelling a write only stops its retries after a rate limit.
            if is_unused || self.is_stopping && self.ctx.patched("cancel-writes") {
                pending.cancel.cancel();
            }
        }
    }

    /// Returns whether the call may be sent. For a write, this applies the intent.
    fn prepare_call(&mut self, call: &mut Call) -> bool {
        let Some(command) = call.tool().cloned() else { return true };
        let rejection = if self.is_stopping {
            Some("the run had stopped".to_owned())
        } else {
            self.check_server_state(&command.server)
        };
        if let Some(reason) = rejection {
            self.apply_reply(call, call.create_not_sent_event(reason));
            return false;
        }
        if command.write
            && !std::mem::replace(&mut call.has_intent, true)
            && self.apply_event(command.to_intent_event()).is_err()
        {
            self.calls.close(call);
            return false;
        }
        true
    }

    fn schedule_activity(&mut self, calls: Vec<Call>) {
        let (ctx, cancel) = (self.ctx, WorkflowCancellationToken::new());
        let mut options = self.build_assigned_worker_options();
        options.cancellation_token = Some(cancel.clone());
        if calls.iter().any(|call| call.has_intent) {
            options.cancellation_type = ActivityCancellationType::WaitCancellationCompleted;
        }
        let queue = options.task_queue.clone().unwrap_or_default();
        let (bytes, replies) = if let [call @ Call { work: Work::Model(request), .. }] = calls.as_slice() {
            options.summary = Some(format!("{:?}", request.role).to_lowercase());
            let input = ModelCall(call.task().clone(), request.clone(), self.get_traceparent());
            (
                compute_json_size(&input),
                ctx.execute_activity(Activities::call_model, input, options).boxed_local(),
            )
        } else {
            let commands: Vec<_> = calls.iter().filter_map(Call::tool).cloned().collect();
            let tools: Vec<_> = self.read_state(|state| {
                let called = state.hosted.tools.iter().filter(|tool| {
                    commands.iter().any(|command| command.tool == tool.name && command.server == tool.server)
                });
                called.cloned().collect()
            });
            options.summary = tools.first().map(|tool| format!("{:.100}", tool.full_name()));
            let (overrides, deadline) =
                self.read_state(|state| (state.hosted.overrides.clone(), state.hosted.compute_deadline()));
            let input = Batch {
                traceparent: self.get_traceparent(),
                calls: commands,
                tools,
                overrides,
                deadline,
                user: self.read_state(State::build_run_user),
            };
            (
                compute_json_size(&input),
                ctx.execute_activity(Activities::call_tools, input, options).boxed_local(),
            )
        };
        self.pending.push(PendingActivity {
            calls,
            queue,
            bytes: bytes.min(MAX_WORKER_INLINE_BYTES),
            cancel,
            replies,
        });
    }

    async fn handle_activity_result(
        &mut self,
        pending: PendingActivity<'a>,
        replies: Replies,
    ) -> WorkflowResult<()> {
        // A worker never reports a write as cancelled, so Temporal cancelled this one before it started.
        if let [write @ Call { has_intent: true, .. }] = pending.calls.as_slice()
            && replies.as_ref().is_err_and(|error| error.as_cancelled().is_some())
        {
            self.apply_reply(write, write.create_not_sent_event("the run had stopped".to_owned()));
            return Ok(());
        }
        let failure = replies.as_ref().err().map(Failure::from_error);
        if !matches!(failure, Some(Failure::NotStarted)) {
            self.mark_servers_used(&pending.queue, &pending.calls);
        }
        let Some(failure) = failure else {
            let mut events = replies.into_iter().flatten().peekable();
            // The timer starts only when its workflow task ends, so it is late after a long computation.
            if let Some(timeout) = events.next_if(|event| matches!(event, Event::TimedOut)) {
                self.apply_stop_event(timeout);
            }
            let (failed_attempts, replies): (Vec<_>, Vec<_>) =
                events.partition(|event| matches!(event, Event::ModelAttemptFailed { .. }));
            if pending.calls.iter().all(|call| self.calls.is_open(call)) {
                failed_attempts.into_iter().for_each(|event| drop(self.apply_event(event)));
            }
            for (call, event) in pending.calls.iter().zip(replies) {
                // Temporal does not compare activity inputs, so an earlier version's history may hold another call.
                if matches!(&event, Event::ToolReplied { task, .. } if task != call.task()) {
                    self.unwrap_or_fail_task::<()>(Err(format!(
                        "its history does not have the call `{}`",
                        call.task()
                    )))
                    .await;
                }
                self.apply_reply(call, event);
            }
            return Ok(());
        };
        if !self.ctx.is_replaying() && !pending.cancel.is_cancelled() {
            tracing::warn!(run = %self.get_run_id(), reason = %failure, "an activity gave no result");
        }
        for mut call in pending.calls.into_iter().rev() {
            call.failures += u32::from(!matches!(failure, Failure::NotStarted));
            if call.failures >= if call.has_intent { 1 } else { MAX_ATTEMPTS } {
                self.apply_reply(&call, call.create_lost_event(failure.to_string()));
            } else {
                self.calls.requeue_call(call);
            }
        }
        self.reassign_if_worker_lost(&pending.queue, &failure).await
    }

    fn apply_reply(&mut self, call: &Call, event: Event) {
        if self.calls.close(call) {
            // The core rejects a reply that it no longer waits for, which is expected.
            let _ = self.apply_event(event);
        }
    }

    fn apply_stop_event(&mut self, event: Event) {
        self.is_stopping = true;
        let _ = self.apply_event(event);
    }

    fn is_newly_cancelled(&self) -> bool {
        !self.is_stopping && self.ctx.cancellation_token().is_cancelled()
    }

    /// Updates the memo whenever the run's status changes, or a long sleep starts or ends.
    fn update_memo(&mut self, status: Status) -> WorkflowResult<()> {
        let current = (status, self.read_state(|state| state.hosted.run().get_long_sleep_wake_time()));
        if self.listed_status.replace(current) != Some(current) {
            let (started, evaluator, outcome) =
                self.read_state(|state| (state.started, state.evaluator, state.build_outcome()));
            let summary = Summary {
                started,
                evaluator,
                outcome: Some(outcome).filter(|outcome| compute_json_size(outcome) <= MAX_SUMMARY_BYTES),
            };
            self.ctx.upsert_memo([(SUMMARY_MEMO_KEY, Some(MemoValue::new(ExactJson(summary))))])?;
        }
        Ok(())
    }

    fn apply_event(&mut self, event: Event) -> Result<(), Rejected> {
        self.log_event(&event);
        let now = self.get_workflow_time();
        let commands = self.update_state(|state| state.apply_event(now, event))?;
        self.calls.enqueue_commands(commands);
        Ok(())
    }

    fn get_workflow_time(&self) -> Micros {
        let since = self.ctx.workflow_time().and_then(|time| time.duration_since(UNIX_EPOCH).ok());
        since.and_then(|since| since.as_micros().try_into().ok()).unwrap_or_default()
    }

    #[expect(clippy::expect_used, reason = "`run` drives only a run that it has opened or restored")]
    fn read_state<T>(&self, read: impl FnOnce(&State) -> T) -> T {
        self.ctx.state(|workflow| read(workflow.state.as_ref().expect("the run is open")))
    }

    #[expect(clippy::expect_used, reason = "`run` drives only a run that it has opened or restored")]
    fn update_state<T>(&self, write: impl FnOnce(&mut State) -> T) -> T {
        self.ctx.state_mut(|workflow| write(workflow.state.as_mut().expect("the run is open")))
    }
}
