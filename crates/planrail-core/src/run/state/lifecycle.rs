//! A run's phase, its failure and its running time.

use planrail_lang::Value;

use crate::protocol::{ErrorKind, Micros};
use crate::settings::Limits;

pub struct Lifecycle {
    start_time: Micros,
    phase: Phase,
    failure: Option<RunFailure>,
    /// The host's time at the last event.
    last_event_time: Micros,
    /// The running time up to the last event.
    elapsed: Micros,
}

pub enum Phase {
    /// A model is selecting tools or writing the plan.
    Planning,
    Review,
    Executing,
    /// The writer is turning the plan's value into the answer.
    Answering,
    Done {
        answer: String,
        value: Option<Value>,
    },
}

/// Why the run has failed. The status becomes `Failed` once no write is in flight.
pub struct RunFailure {
    /// `None` only for a run that an earlier version stored.
    pub kind: Option<ErrorKind>,
    pub message: String,
    pub resumable: Resumable,
}

#[derive(PartialEq)]
pub enum Resumable {
    Never,
    Always,
    /// Only if the limit `key` is higher than in `limits`.
    AboveLimit {
        key: String,
        limits: Limits,
    },
}

impl Lifecycle {
    pub fn new(start_time: Micros) -> Self {
        Self { start_time, phase: Phase::Executing, failure: None, last_event_time: start_time, elapsed: 0 }
    }

    pub fn phase(&self) -> &Phase {
        &self.phase
    }

    pub fn set_phase(&mut self, phase: Phase) {
        self.phase = phase;
    }

    pub fn is_executing(&self) -> bool {
        matches!(self.phase, Phase::Executing)
    }

    pub fn failure(&self) -> Option<&RunFailure> {
        self.failure.as_ref()
    }

    pub fn has_failed(&self) -> bool {
        self.failure.is_some()
    }

    pub fn has_failed_permanently(&self) -> bool {
        self.failure.as_ref().is_some_and(|failure| failure.resumable == Resumable::Never)
    }

    pub fn set_failure(&mut self, failure: RunFailure) {
        self.failure = Some(failure);
    }

    pub fn take_failure(&mut self) -> Option<RunFailure> {
        self.failure.take()
    }

    pub fn elapsed(&self) -> Micros {
        self.elapsed
    }

    pub fn start_time(&self) -> Micros {
        self.start_time
    }

    pub fn last_event_time(&self) -> Micros {
        self.last_event_time
    }

    pub fn set_clock(&mut self, last_event_time: Micros, elapsed: Micros) {
        (self.last_event_time, self.elapsed) = (last_event_time, elapsed);
    }
}
