//! Mutation logs, through which a mutation reaches the other aliases of its object.
//!
//! A log is a hidden variable: a dict from an object's id to its latest version. It is persistent and labelled like
//! any other variable, so pending conditions, `try` and labels need no rules of their own for it.

use std::sync::Arc;

use super::node::Pause;
use super::resolve::{check_scan_depth, resolve_top_level};
use crate::program::Refresh;
use crate::value::{Dict, View};
use crate::{Data, Fuel, Label, Value};

/// The fuel that one entry of a log costs, which bounds a log's memory.
const PUBLISH_STEPS: u64 = 8;

/// Returns `log` with the version in `object`. An unassigned `log` is empty.
pub(super) fn publish(log: &Value, object: &Value, fuel: &mut Fuel) -> Result<Value, Pause> {
    let (mut log, object) = (resolve_top_level(log.clone())?, resolve_top_level(object.clone())?);
    // The label of `object` covers which object was mutated, and so also that the others were not.
    log.label.join(&object.label);
    if let Some(identity) = object.get_object_identity() {
        fuel.consume(PUBLISH_STEPS)?;
        let mut versions = if let Data::Dict(versions) = log.data { versions } else { Dict::default() };
        versions.insert(i128::from(identity.id).into(), object)?;
        log.data = Data::Dict(versions);
    }
    Ok(log)
}

/// Evaluates one [`Refresh`]. It keeps its position between polls, and waits for a log only if it finds an object
/// at one of that log's targets.
pub(super) struct Refresher {
    refresh: Arc<Refresh>,
    root: Value,
    /// One for each target.
    logs: Vec<Value>,
    /// The containers being scanned, outermost first.
    stack: Vec<Level>,
    /// The label of the logs that were read.
    label: Label,
}

struct Level {
    value: Value,
    /// The indices of the targets that may be below `value`.
    targets: Vec<usize>,
    /// The length of the path to each child.
    child_depth: usize,
    next_child: usize,
    is_changed: bool,
}

impl Refresher {
    pub fn new(refresh: Arc<Refresh>, root: Value, logs: Vec<Value>) -> Self {
        Self { refresh, root, logs, stack: Vec::new(), label: Label::NONE }
    }

    pub fn poll(&mut self, fuel: &mut Fuel) -> Result<Value, Pause> {
        if self.stack.is_empty() {
            let mut level = self.enter(self.root.clone(), (0..self.logs.len()).collect(), 0)?;
            if self.refresh.is_shallow_for_dict && level.value.is_keyed() {
                level.targets.clear();
            }
            self.stack.push(level);
        }
        loop {
            if let Some((child, targets, depth)) = self.get_next_child() {
                fuel.consume(1)?;
                check_scan_depth(self.stack.len())?;
                let level = self.enter(child, targets, depth)?;
                self.stack.push(level);
                continue;
            }
            let Some(finished) = self.stack.pop() else { return Err(Pause::Blocked) };
            let Some(parent) = self.stack.last_mut() else {
                return Ok(finished.value.with_label(&self.label));
            };
            if finished.is_changed {
                parent.value.replace_stored_child(parent.next_child, finished.value)?;
                parent.is_changed = true;
            }
            parent.next_child += 1;
        }
    }

    /// The next child of the innermost container that some target includes, with those targets and its depth.
    fn get_next_child(&mut self) -> Option<(Value, Vec<usize>, usize)> {
        let level = self.stack.last_mut().filter(|level| !level.targets.is_empty())?;
        loop {
            let (key, child) = level.value.get_stored_child(level.next_child)?;
            let includes_child = |index: &usize| {
                let step = self
                    .refresh
                    .targets
                    .get(*index)
                    .and_then(|target| target.path.get(level.child_depth - 1)?.as_deref());
                step.is_none_or(|expected| key.and_then(Value::as_str) == Some(expected))
            };
            let targets: Vec<_> = level.targets.iter().copied().filter(includes_child).collect();
            if !targets.is_empty() {
                return Some((child.clone(), targets, level.child_depth));
            }
            level.next_child += 1;
        }
    }

    /// Starts a level with the latest version of `value`, whose path has the length `depth`.
    fn enter(&mut self, value: Value, mut targets: Vec<usize>, depth: usize) -> Result<Level, Pause> {
        let (mut value, mut is_changed) = (resolve_top_level(value)?, false);
        for (target, log) in
            targets.iter().filter_map(|index| self.refresh.targets.get(*index).zip(self.logs.get(*index)))
        {
            let Some(identity) = value.get_object_identity().filter(|_| target.path.len() <= depth) else {
                continue;
            };
            let log = resolve_top_level(log.clone())?;
            self.label.join(&log.label);
            let Data::Dict(versions) = &log.data else { continue };
            let is_newer = |latest: &&Value| {
                latest.get_object_identity().is_some_and(|it| it.version > identity.version)
            };
            if let Some(latest) = versions.get(&i128::from(identity.id).into())?.filter(is_newer) {
                (value, is_changed) = (latest.clone().with_label(&value.label), true);
            }
        }
        targets.retain(|index| {
            self.refresh
                .targets
                .get(*index)
                .is_some_and(|target| target.is_recursive || target.path.len() > depth)
        });
        // A path into `items()` has a step for the pair, which is not stored.
        let child_depth = depth + 1 + usize::from(matches!(value.data, Data::View(View::Items, _)));
        Ok(Level { value, targets, child_depth, next_child: 0, is_changed })
    }
}
