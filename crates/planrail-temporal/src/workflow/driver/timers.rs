//! The workflow's two timers: one for `limits.seconds`, and one for `time.sleep`.

use std::task::{Context, Poll};
use std::time::Duration;

use futures::FutureExt;
use futures::future::LocalBoxFuture;
use planrail_core::Status;
use temporalio_sdk::{TimerOptions, WorkflowCancellationToken};

use super::Driver;
use super::assignment::MAX_ACTIVITY_TIMEOUT;
use crate::messages::SLEEP_SUMMARY_PREFIX;

/// The server's default limit on a timer's summary is 400 bytes, including its payload's metadata.
const MAX_SUMMARY_TASK_BYTES: usize = 300;

pub struct Timer<'a> {
    fired: LocalBoxFuture<'a, ()>,
    cancel: WorkflowCancellationToken,
}

impl Timer<'_> {
    pub fn poll_fired(&mut self, cx: &mut Context<'_>) -> Poll<()> {
        self.fired.poll_unpin(cx)
    }
}

impl<'a> Driver<'a> {
    /// The time limit runs only while the run does.
    pub(super) fn update_limit_timer(&mut self, status: Status) {
        if status != Status::Running {
            self.limit_timer.take().inspect(|timer| timer.cancel.cancel());
        } else if self.limit_timer.is_none()
            && let Some(remaining) = self.read_state(|state| state.hosted.run().get_remaining_time())
        {
            self.limit_timer = Some(self.start_timer(remaining, None));
        }
    }

    /// Cancels the timer of a sleep that the core has aborted, and starts that of a new one.
    pub(super) fn update_sleep_timer(&mut self) {
        self.sleep_timer
            .take_if(|(key, _)| !self.calls.is_sleep_open(key))
            .inspect(|(_, it)| it.cancel.cancel());
        if let Some((key, wake_time)) = self.calls.take_queued_sleep() {
            let remaining = wake_time.saturating_sub(self.get_workflow_time());
            // The summary identifies the sleep to a reader of the history.
            let summary = format!("{SLEEP_SUMMARY_PREFIX}{:.MAX_SUMMARY_TASK_BYTES$}", key.id.0);
            let timer = self.start_timer(Duration::from_millis(remaining.div_ceil(1000)), Some(summary));
            self.sleep_timer = Some((key, timer));
        }
    }

    fn start_timer(&self, duration: Duration, summary: Option<String>) -> Timer<'a> {
        let cancel = WorkflowCancellationToken::new();
        let mut options = TimerOptions::from(duration.clamp(Duration::from_millis(1), MAX_ACTIVITY_TIMEOUT));
        (options.cancellation_token, options.summary) = (Some(cancel.clone()), summary);
        Timer { fired: self.ctx.timer(options).map(drop).boxed_local(), cancel }
    }
}
