//! Waits for every cell inside a value, and returns a copy that contains none.

use super::node::Pause;
use crate::cell::CellState;
use crate::value::MAX_DEPTH;
use crate::{ErrorClass, Fuel, RuntimeError, Value};

/// Keeps its position between polls, so a list of pending results is scanned once in total.
pub(super) struct DeepResolver {
    root: Value,
    /// The containers being scanned, outermost first, each with the index of its next child.
    stack: Vec<(Value, usize)>,
}

impl DeepResolver {
    pub fn new(root: Value) -> Self {
        Self { root, stack: Vec::new() }
    }

    pub fn poll(&mut self, fuel: &mut Fuel) -> Result<Value, Pause> {
        let root = resolve_top_level(self.root.clone())?;
        if !root.has_cells() {
            return Ok(root);
        }
        if self.stack.is_empty() {
            self.stack.reserve_exact(1);
            self.stack.push((root.clone(), 0));
        }
        while let Some((container, next)) = self.stack.last_mut() {
            let Some(child) = container.get_child(*next) else {
                self.stack.pop();
                continue;
            };
            let child = resolve_top_level(child)?;
            *next += 1;
            fuel.consume(1)?;
            if child.has_cells() {
                self.stack.push((child, 0));
            }
            check_scan_depth(self.stack.len())?;
        }
        Ok(remove_cells(&root)?)
    }
}

/// Cells and mutation logs can nest a value deeper than its cached depth, or make it cyclic.
pub(super) fn check_scan_depth(depth: usize) -> Result<(), RuntimeError> {
    if depth > MAX_DEPTH {
        return Err(RuntimeError::new(
            ErrorClass::Limit,
            format!("a value is nested more than {MAX_DEPTH} deep"),
        ));
    }
    Ok(())
}

/// The value, once its top level is known.
pub(super) fn resolve_top_level(value: Value) -> Result<Value, Pause> {
    match CellState::from_value(value) {
        CellState::Ready(value) => Ok(value),
        CellState::Failed(_) => Err(Pause::Blocked),
        CellState::Pending(cell) => Err(Pause::Wait(cell)),
    }
}

fn remove_cells(value: &Value) -> Result<Value, RuntimeError> {
    let value = resolve_top_level(value.clone()).unwrap_or_default();
    if value.has_cells() { value.map_children(remove_cells) } else { Ok(value) }
}
