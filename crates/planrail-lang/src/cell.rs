//! A write-once slot for a pending value.

use std::fmt;
use std::sync::{Arc, Mutex, MutexGuard, OnceLock, PoisonError};

use crate::eval::Abort;
use crate::{Data, Value};

/// Cells are counted references and not arena slots, so an old version of a growing list is freed
/// as soon as nothing waits for it.
#[derive(Clone, Default)]
pub struct Cell(Arc<Inner>);

#[derive(Default)]
struct Inner {
    /// The value is never itself a cell, so following one takes a single hop.
    content: OnceLock<Result<Value, Abort>>,
    waiters: Mutex<Vec<usize>>,
}

/// The state of a value's top level.
pub(crate) enum CellState {
    Ready(Value),
    Failed(Abort),
    Pending(Cell),
}

impl Cell {
    pub(crate) fn failed(abort: Abort) -> Self {
        let cell = Self::default();
        cell.fill(Err(abort));
        cell
    }

    pub(crate) fn to_value(&self) -> Value {
        Data::Cell(self.clone()).into()
    }

    pub(crate) fn add_waiter(&self, node: usize) {
        let mut waiters = self.lock_waiters();
        // Most cells have one or two waiters, and a large plan has a great many cells.
        if waiters.is_empty() {
            waiters.reserve_exact(2);
        }
        waiters.push(node);
    }

    /// Returns the nodes that waited.
    pub(crate) fn fill(&self, content: Result<Value, Abort>) -> Vec<usize> {
        self.0.content.get_or_init(|| content);
        std::mem::take(&mut self.lock_waiters())
    }

    fn lock_waiters(&self) -> MutexGuard<'_, Vec<usize>> {
        self.0.waiters.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl CellState {
    /// A label on a reference to a cell passes to the value in it.
    pub(crate) fn from_value(value: Value) -> Self {
        let Data::Cell(cell) = &value.data else { return Self::Ready(value) };
        match cell.0.content.get() {
            Some(Ok(content)) => Self::Ready(content.clone().with_label(&value.label)),
            Some(Err(abort)) => Self::Failed(abort.clone()),
            None => Self::Pending(cell.clone()),
        }
    }
}

impl Drop for Inner {
    /// Cells can hold cells to any depth before a limit sees it, since they fill in any order.
    fn drop(&mut self) {
        if let Some(content) = self.content.take() {
            stacker::maybe_grow(256 << 10, 4 << 20, || drop(content));
        }
    }
}

impl fmt::Debug for Cell {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(if self.0.content.get().is_some() { "Cell(full)" } else { "Cell(empty)" })
    }
}
