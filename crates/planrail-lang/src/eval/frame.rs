//! A walker's state: the variables, and the hidden variables that preserve Python's order.

use std::collections::BTreeSet;
use std::sync::Arc;

use super::order::ServerQueue;
use crate::program::{Exit, Name};
use crate::{Data, Label, Value};

#[derive(Clone, Default)]
pub(super) struct Frame {
    pub env: Env,
    pub scope: Scope,
    /// Has a value once the earlier writes and sleeps have finished. Reads wait for it.
    pub written: Value,
    /// Has a value once the plan is past every earlier `assert` and `raise`. Open-world reads wait for it.
    pub asserted: Value,
    /// By server index.
    pub queues: Vec<ServerQueue>,
    /// `None`, or the [`Exit`] that is under way.
    pub flow: Value,
    /// The label of the conditions that led here.
    pub control: Label,
    /// The top-level statement's number, then each open loop's offset and index.
    pub path: Vec<u32>,
    /// The position of the next call, `raise` or suspended region.
    pub sequence: SequenceNumber,
    /// The walker hit a failure that depends on no tool's result, so nothing after it runs.
    pub is_stopped: bool,
}

/// A position in Python's order of evaluation, which within one statement can differ from the order of the source.
#[derive(Clone, Default)]
pub(super) struct SequenceNumber {
    /// The indices of the suspended regions that contain this position, outermost first.
    regions: Arc<[u64]>,
    index: u64,
}

impl SequenceNumber {
    /// Returns the current position, and moves past it.
    pub fn advance(&mut self) -> Self {
        let current = self.clone();
        self.index += 1;
        current
    }

    /// Returns the first position inside a region at the current position, and moves past that region.
    pub fn enter_region(&mut self) -> Self {
        Self { regions: self.advance().iter_indices().collect(), index: 0 }
    }

    pub fn is_before(&self, other: &Self) -> bool {
        self.iter_indices().lt(other.iter_indices())
    }

    fn iter_indices(&self) -> impl Iterator<Item = u64> {
        self.regions.iter().copied().chain([self.index])
    }
}

/// The record of what could have failed, since the start of the plan, the region or the `try`.
#[derive(Clone, Default)]
pub(super) struct Scope {
    /// Has a value once everything before this scope has succeeded.
    pub before: Value,
    /// The steps that are not known to have succeeded, in Python's order.
    pub checks: Vec<Check>,
    /// The label that [`add_guard`](Self::add_guard) has already added to `checks`.
    guarded: Label,
    /// One of `checks` has failed, so later ones cannot matter.
    pub has_failed: bool,
    pub in_try: bool,
}

#[derive(Clone)]
pub(super) struct Check {
    pub value: Value,
    /// Whether the value's label conditions what follows.
    pub is_guard: bool,
}

/// Persistent, so a region or a `try` keeps the names as they were at no cost.
#[derive(Clone, Default)]
pub(super) struct Env(rpds::VectorSync<Value>);

impl Frame {
    pub fn new(control: Label) -> Self {
        let mut frame = Self { control, ..Self::default() };
        frame.env.set(Name::RESULT, Value::default());
        frame
    }
}

impl Scope {
    pub fn new(before: Value, in_try: bool) -> Self {
        Self { before, in_try, ..Self::default() }
    }

    /// Makes getting past this point depend on `label`: an `assert`'s condition, or inside `try` all that might fail.
    pub fn add_guard(&mut self, label: &Label) {
        if !self.guarded.covers(label) {
            self.guarded.join(label);
            self.add_check(Value::default().with_label(label), true);
        }
    }

    pub fn add_check(&mut self, value: Value, is_guard: bool) {
        if !self.has_failed {
            self.checks.push(Check { value, is_guard });
        }
    }
}

impl Env {
    pub fn get(&self, name: Name) -> Value {
        self.0.get(name.0 as usize).cloned().unwrap_or_else(|| Data::Unbound.into())
    }

    pub fn set(&mut self, name: Name, value: Value) {
        while self.0.len() <= name.0 as usize {
            self.0.push_back_mut(Data::Unbound.into());
        }
        if let Some(slot) = self.0.get_mut(name.0 as usize) {
            *slot = value;
        }
    }

    pub fn label_names(&mut self, names: &BTreeSet<Name>, label: &Label) {
        if !label.is_empty() {
            for &name in names {
                self.set(name, self.get(name).with_label(label));
            }
        }
    }
}

pub(super) fn encode_exit(exit: Exit) -> Data {
    Data::Int(exit as i128)
}

pub(super) fn decode_exit(flow: &Value) -> Option<Exit> {
    let Data::Int(code) = flow.data else { return None };
    [Exit::Continue, Exit::Break, Exit::Return].into_iter().find(|exit| *exit as i128 == code)
}
