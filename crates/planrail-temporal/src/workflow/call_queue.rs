//! Queues the core's calls, and batches them into activities within Temporal's limits.

use std::collections::VecDeque;
use std::sync::Arc;

use planrail_core::host::{TaskKey, TaskTable};
use planrail_core::model::{ModelError, ModelRequest};
use planrail_core::tool::ToolReply;
use planrail_core::{Command, Event, Micros, TaskId, ToolCommand};

/// The maximum number of pending activities of a run. Temporal allows 2,000, and each costs about six history events.
pub const MAX_PENDING_ACTIVITIES: usize = 64;

/// The maximum number of reads in one activity. Their results all arrive together.
const MAX_READS_PER_ACTIVITY: usize = 100;

#[derive(Clone)]
pub struct Call {
    pub work: Work,
    /// The number of attempts that ended without a result.
    pub failures: u32,
    /// For a write: the core has accepted its intent.
    pub has_intent: bool,
    key: TaskKey,
}

#[derive(Clone)]
pub enum Work {
    Tool(ToolCommand),
    Model(Arc<ModelRequest>),
}

#[derive(Default)]
pub struct CallQueue {
    /// Writes and model calls, which get an activity each.
    unbatched_calls: VecDeque<Call>,
    reads: VecDeque<Call>,
    /// A sleep whose timer has not started, with its wake time.
    sleep: Option<(TaskKey, Micros)>,
    /// The calls and the sleep that the core still waits for, whether queued or started.
    open: TaskTable<()>,
}

impl CallQueue {
    pub fn enqueue_commands(&mut self, commands: Vec<Command>) {
        for command in commands {
            let (task, work) = match command {
                Command::CallTool(command) => (command.task.clone(), Work::Tool(command)),
                Command::CallModel { task, request } => (task, Work::Model(request)),
                Command::StartTimer { task, wake_time } => {
                    self.sleep = Some((self.open.insert(task, |_| ()), wake_time));
                    continue;
                }
                Command::Abort(task) => {
                    self.open.remove(&task);
                    continue;
                }
                Command::Notify(_) => continue,
            };
            let call = Call { work, failures: 0, has_intent: false, key: self.open.insert(task, |_| ()) };
            self.select_queue(&call).push_back(call);
        }
    }

    /// The calls for one more activity, when `free` more may be started.
    ///
    /// Reads share an activity only when they outnumber the free slots, so the reads of a small plan finish
    /// independently.
    pub fn pop_batch(&mut self, free: usize) -> Vec<Call> {
        let is_open = |call: &Call| self.open.contains(&call.key);
        if let Some(single) = std::iter::from_fn(|| self.unbatched_calls.pop_front()).find(is_open) {
            return vec![single];
        }
        let share = self.reads.len().div_ceil(free.max(1)).min(MAX_READS_PER_ACTIVITY);
        std::iter::from_fn(|| self.reads.pop_front()).filter(is_open).take(share).collect()
    }

    pub fn requeue_call(&mut self, call: Call) {
        self.select_queue(&call).push_front(call);
    }

    pub fn is_open(&self, call: &Call) -> bool {
        self.open.contains(&call.key)
    }

    /// Returns whether the core was still waiting for this call.
    pub fn close(&mut self, call: &Call) -> bool {
        self.is_open(call) && self.open.remove(call.task()).is_some()
    }

    pub fn take_queued_sleep(&mut self) -> Option<(TaskKey, Micros)> {
        self.sleep.take().filter(|(key, _)| self.is_sleep_open(key))
    }

    pub fn is_sleep_open(&self, key: &TaskKey) -> bool {
        self.open.contains(key)
    }

    pub fn close_sleep(&mut self, key: &TaskKey) {
        self.open.remove(&key.id);
    }

    /// Whether a queued write has an accepted intent. A resume would treat it as sent.
    pub fn has_queued_intent(&self) -> bool {
        self.unbatched_calls.iter().any(|call| call.has_intent && self.is_open(call))
    }

    fn select_queue(&mut self, call: &Call) -> &mut VecDeque<Call> {
        if call.tool().is_some_and(|command| !command.write) {
            &mut self.reads
        } else {
            &mut self.unbatched_calls
        }
    }
}

impl Call {
    pub fn task(&self) -> &TaskId {
        &self.key.id
    }

    pub fn tool(&self) -> Option<&ToolCommand> {
        match &self.work {
            Work::Tool(command) => Some(command),
            Work::Model(..) => None,
        }
    }

    /// Creates the event for a call without a result.
    pub fn create_lost_event(&self, reason: String) -> Event {
        let task = self.task().clone();
        match self.work {
            Work::Tool(_) => Event::ToolReplied { task, reply: ToolReply::NoResponse(reason) },
            Work::Model(..) => Event::ModelReplied { task, reply: Err(ModelError::Failed(reason)) },
        }
    }

    pub fn create_not_sent_event(&self, reason: String) -> Event {
        Event::ToolReplied { task: self.task().clone(), reply: ToolReply::NotSent(reason) }
    }
}
