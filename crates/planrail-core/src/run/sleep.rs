//! `time.sleep`: a timer whose wake time is recorded, so that a resume neither shortens nor extends it.
//!
//! The evaluator starts a sleep after all earlier steps and before all later calls, so at most one is in flight.

use std::time::Duration;

use planrail_lang::{Data, Value};

use super::Run;
use super::state::{CallEntry, CallIndex, EntryState, LimitError};
use crate::protocol::{Command, Micros, Notice, Rejected, TaskId};
use crate::text;

impl Run {
    /// The wake time of the sleep in flight, if its duration exceeds `limits.long_sleep_seconds`.
    pub fn get_long_sleep_wake_time(&self) -> Option<Micros> {
        let entry = &self.calls[self.calls.find_running_sleep().filter(|_| !self.lifecycle.has_failed())?];
        entry.wake_time.filter(|_| get_seconds(entry) > self.policy.get_limits().long_sleep_seconds)
    }

    /// Starts the timer of the sleep `id`. After a resume, it starts it again with the same wake time.
    pub(super) fn start_sleep(&mut self, id: CallIndex) {
        if self.lifecycle.has_failed() {
            return self.suspend_call(id);
        }
        let task = self.calls[id].task.clone();
        if self.calls[id].wake_time.is_none() {
            if self.decide_limit(&task, self.check_sleep_limit()) {
                return self.suspend_call(id);
            }
            let wake_time = self.take_recorded_wake_time(id).unwrap_or_else(|| self.compute_wake_time(id));
            self.calls.begin_sleep(id, wake_time);
        }
        self.mark_started(id);
        self.commands
            .extend(self.calls[id].wake_time.map(|wake_time| Command::StartTimer { task, wake_time }));
        self.notify(self.get_long_sleep_wake_time().map(|wake_time| Notice::Sleeping { wake_time }));
    }

    pub(super) fn handle_timer_fired(&mut self, task: &TaskId) -> Result<(), Rejected> {
        let id = (self.calls.find_running_sleep())
            .filter(|id| self.calls[*id].task == *task && !self.lifecycle.has_failed())
            .ok_or_else(|| self.reject_unknown_task(task))?;
        self.complete_call(id, EntryState::Done(Value::NONE));
        Ok(())
    }

    /// Stops the sleep of a plan that has ended without waiting for it, as at an evaluation limit.
    pub(super) fn abort_sleep(&mut self) {
        if let Some(id) = self.calls.find_running_sleep() {
            self.commands.push(Command::Abort(self.calls[id].task.clone()));
            self.end_call(id, EntryState::Skipped);
        }
    }

    fn compute_wake_time(&self, id: CallIndex) -> Micros {
        let duration = Duration::try_from_secs_f64(get_seconds(&self.calls[id])).unwrap_or_default();
        let micros = duration.as_nanos().div_ceil(1000).try_into().unwrap_or(Micros::MAX);
        self.lifecycle.last_event_time().saturating_add(micros)
    }

    /// `limits.tool_calls` bounds a loop that calls a tool, so only the sleeps since the last tool call count.
    fn check_sleep_limit(&self) -> Option<LimitError> {
        let limit = self.policy.get_limits().sleeps;
        (self.calls.consecutive_sleep_count() >= limit).then(|| {
            LimitError::from_reached("sleeps", &(text::format_count(limit, "sleep") + " without a tool call"))
        })
    }
}

fn get_seconds(entry: &CallEntry) -> f64 {
    match entry.args.get_field("seconds").map(|seconds| &seconds.data) {
        Some(Data::Float(seconds)) => *seconds,
        _ => 0.0,
    }
}
