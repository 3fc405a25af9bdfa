//! Assigns a run's calls to a worker, and reassigns them when that worker is lost.

use std::fmt;
use std::time::Duration;

use temporalio_common::RetryPolicy;
use temporalio_sdk::{
    ActivityExecutionError, ActivityOptions, TimeoutType, WorkflowCancellationToken, WorkflowResult,
};

use super::Driver;
use crate::activities::Activities;
use crate::error::format_error_chain;
use crate::workflow::call_queue::Call;

/// Temporal requires a timeout on every activity. Calls have their own timeouts, and heartbeats detect a lost worker.
pub const MAX_ACTIVITY_TIMEOUT: Duration = Duration::from_secs(365 * 24 * 3600);

/// The heartbeat timeout of activities that any worker may execute.
const DEFAULT_HEARTBEAT_TIMEOUT: Duration = Duration::from_secs(10);

/// Why an activity returned no result.
pub enum Failure {
    /// No worker started it, and none can now.
    NotStarted,
    /// Its worker stopped sending heartbeats.
    HeartbeatTimeout,
    Other(String),
}

impl Failure {
    pub fn from_error(error: &ActivityExecutionError) -> Self {
        match error.as_timeout().map(|timeout| timeout.timeout_type()) {
            Some(TimeoutType::ScheduleToStart) => Self::NotStarted,
            Some(_) => Self::HeartbeatTimeout,
            None => Self::Other(
                error.cause().map_or_else(|| format_error_chain(error), |cause| format_error_chain(cause)),
            ),
        }
    }
}

impl fmt::Display for Failure {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::NotStarted | Self::HeartbeatTimeout => f.write_str("its worker was lost"),
            Self::Other(reason) => write!(f, "its worker gave no result: {reason}"),
        }
    }
}

/// For idempotent work: it is retried on any worker until it succeeds.
pub fn build_any_worker_options() -> ActivityOptions {
    ActivityOptions::with_start_to_close_timeout(MAX_ACTIVITY_TIMEOUT)
        .heartbeat_timeout(DEFAULT_HEARTBEAT_TIMEOUT)
        .retry_policy(RetryPolicy::builder().maximum_interval(DEFAULT_HEARTBEAT_TIMEOUT).build())
        .cancellation_token(WorkflowCancellationToken::new())
        .build()
}

impl Driver<'_> {
    /// For one attempt on the run's assigned worker.
    pub(super) fn build_assigned_worker_options(&self) -> ActivityOptions {
        let (queue, heartbeat_timeout) = self.read_state(|state| {
            (state.continuation.assignment.queue.clone(), state.continuation.assignment.heartbeat_timeout)
        });
        ActivityOptions::with_start_to_close_timeout(MAX_ACTIVITY_TIMEOUT)
            .task_queue(queue)
            .schedule_to_start_timeout(heartbeat_timeout)
            .heartbeat_timeout(heartbeat_timeout)
            .retry_policy(RetryPolicy::builder().maximum_attempts(1).build())
            .cancellation_token(WorkflowCancellationToken::new())
            .build()
    }

    /// Records that the servers of `calls`, on the worker of `queue`, may now contain state of the run.
    pub(super) fn mark_servers_used(&self, queue: &str, calls: &[Call]) {
        self.update_state(|state| {
            let continuation = &mut state.continuation;
            let servers = if continuation.assignment.queue == queue {
                &mut continuation.used_servers
            } else {
                &mut continuation.servers_on_lost_worker
            };
            servers.extend(calls.iter().filter_map(Call::tool).map(|command| command.server.clone()));
        });
    }

    /// Reassigns the run if `failure` shows that its worker is lost.
    pub(super) async fn reassign_if_worker_lost(&self, queue: &str, failure: &Failure) -> WorkflowResult<()> {
        if matches!(failure, Failure::Other(_))
            || self.read_state(|state| state.continuation.assignment.queue != queue)
        {
            return Ok(());
        }
        if matches!(failure, Failure::HeartbeatTimeout)
            && self.ctx.patched("probe-worker")
            && self.probe_assigned_worker().await
        {
            return Ok(());
        }
        let assignment =
            self.ctx.execute_activity(Activities::find_worker, (), build_any_worker_options()).await?;
        // A worker that was only temporarily disconnected still has its servers.
        if assignment.queue != queue {
            self.update_state(|state| {
                state.continuation.servers_on_lost_worker.append(&mut state.continuation.used_servers);
                state.continuation.assignment = assignment;
            });
        }
        Ok(())
    }

    /// Returns whether the assigned worker still executes activities. A Temporal server that needs over a second to
    /// store an activity's start never delivers that activity, which then times out as if its worker were lost.
    async fn probe_assigned_worker(&self) -> bool {
        let mut options = self.build_assigned_worker_options();
        options.heartbeat_timeout = options.heartbeat_timeout.map(|timeout| timeout / 4);
        options.schedule_to_start_timeout = options.heartbeat_timeout;
        self.ctx.execute_activity(Activities::find_worker, (), options).await.is_ok()
    }

    /// Returns why `server` must not be called, if the run has lost required state in it.
    pub(super) fn check_server_state(&self, server: &str) -> Option<String> {
        let is_state_lost = self.read_state(|state| {
            state.continuation.servers_on_lost_worker.contains(server)
                && state.continuation.assignment.stateful.contains(server)
        });
        is_state_lost
            .then(|| format!("server `{server}` keeps state, and the worker that had this run's was lost"))
    }
}
