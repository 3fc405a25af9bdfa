//! Work that is ready, waits for a tool call or waits for a resume.
//!
//! A handler that makes more work possible queues it here, so no handler is re-entered.

use std::collections::{BTreeMap, VecDeque};

use planrail_lang::program::Span;
use planrail_lang::{RuntimeError, Value};

use super::{CallIndex, ExploreLoop, Job};
use crate::model::{ModelRequest, Turn};

#[derive(Default)]
pub struct WorkQueue {
    ready: VecDeque<Continuation>,
    /// The `explore` loops that have tool calls pending.
    waiting_loops: BTreeMap<CallIndex, Box<ExploreLoop>>,
    suspended_calls: Vec<CallIndex>,
    /// A plan failure for which no replan or stage was left.
    suspended_failure: Option<PlanFailure>,
}

pub enum Continuation {
    /// Every call that the loop started has finished.
    Explore(Box<ExploreLoop>),
    /// A recovery has the reply to this request.
    RecordedReply(Box<(Job, ModelRequest, Turn)>),
}

/// Why a plan stopped without a value.
pub struct PlanFailure {
    pub error: RuntimeError,
    pub span: Option<Span>,
    /// The arguments of `replan()`.
    pub replan_args: Option<Value>,
}

impl From<RuntimeError> for PlanFailure {
    fn from(error: RuntimeError) -> Self {
        Self { error, span: None, replan_args: None }
    }
}

impl WorkQueue {
    pub fn push_ready(&mut self, continuation: Continuation) {
        self.ready.push_back(continuation);
    }

    pub fn pop_ready(&mut self) -> Option<Continuation> {
        self.ready.pop_front()
    }

    /// Stores the loop until its calls have finished, or makes it ready if they have.
    pub fn insert_loop(&mut self, explore: Box<ExploreLoop>) {
        if explore.has_pending_calls() {
            self.waiting_loops.insert(explore.entry(), explore);
        } else {
            self.push_ready(Continuation::Explore(explore));
        }
    }

    /// Returns `None` if the run has failed since the loop started its calls.
    pub fn remove_loop(&mut self, id: CallIndex) -> Option<Box<ExploreLoop>> {
        self.waiting_loops.remove(&id)
    }

    pub fn suspend_call(&mut self, id: CallIndex) {
        self.suspended_calls.push(id);
    }

    pub fn suspend_failure(&mut self, failure: PlanFailure) {
        self.suspended_failure = Some(failure);
    }

    pub fn suspended_failure(&self) -> Option<&PlanFailure> {
        self.suspended_failure.as_ref()
    }

    pub fn take_suspended(&mut self) -> (Vec<CallIndex>, Option<PlanFailure>) {
        (std::mem::take(&mut self.suspended_calls), self.suspended_failure.take())
    }
}
