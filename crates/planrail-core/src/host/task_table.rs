//! The tasks that a run is waiting for.

use std::collections::HashMap;

use crate::TaskId;

/// Identifies one execution of a task. After an abort, the core may issue the same [`TaskId`] again while the first
/// execution's reply is still queued.
#[derive(Clone, Debug)]
pub struct TaskKey {
    /// The core's id of the task.
    pub id: TaskId,
    serial: u64,
}

/// Maps the current execution of each task to the driver's state for it.
pub struct TaskTable<T> {
    entries: HashMap<TaskId, (u64, T)>,
    next_serial: u64,
}

impl<T> Default for TaskTable<T> {
    fn default() -> Self {
        Self { entries: HashMap::new(), next_serial: 0 }
    }
}

impl<T> TaskTable<T> {
    /// Adds an execution of task `id`, which replaces any previous one.
    pub fn insert(&mut self, id: TaskId, create_state: impl FnOnce(&TaskKey) -> T) -> TaskKey {
        let key = TaskKey { id, serial: self.next_serial };
        self.next_serial += 1;
        self.entries.insert(key.id.clone(), (key.serial, create_state(&key)));
        key
    }

    /// Whether `key` is the current execution of its task.
    pub fn contains(&self, key: &TaskKey) -> bool {
        self.entries.get(&key.id).is_some_and(|(serial, _)| *serial == key.serial)
    }

    /// Returns the state of `key`, unless that execution was aborted or replaced.
    pub fn get_mut(&mut self, key: &TaskKey) -> Option<&mut T> {
        self.entries.get_mut(&key.id).filter(|(serial, _)| *serial == key.serial).map(|(_, state)| state)
    }

    /// Removes the current execution of task `id`.
    pub fn remove(&mut self, id: &TaskId) -> Option<T> {
        self.entries.remove(id).map(|(_, state)| state)
    }

    /// Removes every task for which `predicate` is false.
    pub fn retain(&mut self, predicate: impl Fn(&T) -> bool) {
        self.entries.retain(|_, (_, state)| predicate(state));
    }

    /// The number of tasks.
    pub fn len(&self) -> usize {
        self.entries.len()
    }

    /// Whether there are no tasks.
    pub fn is_empty(&self) -> bool {
        self.entries.is_empty()
    }
}
