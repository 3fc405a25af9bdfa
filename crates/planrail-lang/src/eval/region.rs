//! Continuations: the code after a condition runs at once if the condition is resolved, and is suspended otherwise.

use std::borrow::Cow;
use std::sync::Arc;

use super::frame::{Frame, Scope, decode_exit, encode_exit};
use super::node::{NODE_STEPS, Node};
use super::order::RegionBarrier;
use super::{Abort, Evaluator, Failure, Raised};
use crate::cell::CellState;
use crate::program::{Block, EffectSummary, Exit, Span, Stmt, StmtKind};
use crate::value::Subtype;
use crate::{Cell, ErrorClass, Label, Value};

/// The code to run once a value is resolved.
pub(super) enum Continuation {
    /// An `if`, on its condition.
    Branch(Arc<Stmt>),
    /// A `for`, on its items.
    Loop(Arc<Stmt>),
    /// A `for` from some index on, on whether the last iteration left the loop.
    Iterations { stmt: Arc<Stmt>, items: Value, next: usize },
    /// A block from some statement on, on whether the one before it exited.
    Block(Block, usize),
    /// The end of a `try`, on whether its body failed.
    Catch { stmt: Arc<Stmt>, before: Box<TryEntryState> },
}

/// The hidden variables as they were before the body of a `try`.
pub(super) struct TryEntryState {
    pub written: Value,
    pub asserted: Value,
    pub flow: Value,
}

pub(super) struct Region {
    on: Value,
    continuation: Continuation,
    frame: Frame,
    /// A placeholder for each of the region's outputs, in the order that `Frame::replace_outputs` visits them.
    outputs: Vec<Cell>,
    barriers: Vec<RegionBarrier>,
    ok: Cell,
    /// For a loop, the label of the exit conditions of the iterations that the region has run.
    label: Label,
}

impl Continuation {
    fn get_effects(&self) -> Cow<'_, EffectSummary> {
        match self {
            Self::Branch(stmt)
            | Self::Loop(stmt)
            | Self::Iterations { stmt, .. }
            | Self::Catch { stmt, .. } => Cow::Borrowed(&stmt.effects),
            Self::Block(block, from) => {
                Cow::Owned(EffectSummary::from_block(block.get(*from..).unwrap_or_default()))
            }
        }
    }
}

impl Region {
    pub fn get_effects(&self) -> Cow<'_, EffectSummary> {
        self.continuation.get_effects()
    }
}

impl Frame {
    /// Labels every output that a condition could have changed, whichever branch ran.
    pub(super) fn label_outputs(&mut self, effects: &EffectSummary, label: &Label) {
        self.env.label_names(&effects.assigns, label);
        if effects.exit.is_some() {
            self.flow.label.join(label);
        }
        if effects.raises || self.scope.in_try {
            self.scope.add_guard(label);
        }
    }

    /// Replaces each variable, hidden ones too, that code with these `effects` could set.
    fn replace_outputs(&mut self, effects: &EffectSummary, mut replace: impl FnMut(Value) -> Value) {
        for &name in &effects.assigns {
            self.env.set(name, replace(self.env.get(name)));
        }
        if effects.exit.is_some() {
            self.flow = replace(std::mem::take(&mut self.flow));
        }
        if effects.asserts {
            self.asserted = replace(std::mem::take(&mut self.asserted));
        }
        if effects.has_writes() || effects.sleeps {
            self.written = replace(std::mem::take(&mut self.written));
        }
    }

    /// The code did not run to its end, so nothing that it could have set has a value.
    fn block_outputs(&mut self, effects: &EffectSummary, abort: Abort) {
        let blocked = Cell::failed(Abort::Blocked);
        self.replace_outputs(effects, |_| blocked.to_value());
        self.scope.add_check(Cell::failed(abort).to_value(), false);
        self.scope.has_failed = true;
    }
}

impl Evaluator {
    pub(super) fn continue_after(&mut self, frame: &mut Frame, on: Value, continuation: Continuation) {
        if frame.is_stopped {
            return;
        }
        match CellState::from_value(on.clone()) {
            CellState::Ready(value) => self.run_continuation(frame, Ok(value), &continuation),
            CellState::Failed(abort) => self.run_continuation(frame, Err(abort), &continuation),
            CellState::Pending(cell) => self.suspend_region(frame, on, continuation, &cell),
        }
    }

    pub(super) fn resume_region(&mut self, mut region: Box<Region>) {
        // A loop reuses its region, since nesting one for each iteration would keep all their outputs pending.
        let has_ended = loop {
            let Region { on, continuation, frame, label, .. } = &mut *region;
            let Continuation::Iterations { stmt, items, next } = continuation else { break false };
            let flow = match CellState::from_value(on.clone()) {
                CellState::Ready(flow) if decode_exit(&flow) <= Some(Exit::Continue) => flow,
                CellState::Pending(cell) => {
                    self.join_checks(frame);
                    return self.park_node(Node::Region(region), &cell);
                }
                _ => break false,
            };
            frame.control.join(&flow.label);
            self.record_write_condition(&flow.label, || stmt.effects.has_writes());
            let end = self.walk_iterations(frame, stmt, items, *next);
            label.join(&flow.label.joined(&end.label));
            let Some(pending) = end.pending.filter(|_| !frame.is_stopped) else { break true };
            (*on, *next) = pending;
        };
        let Region { on, continuation, mut frame, outputs, barriers, ok, label } = *region;
        match CellState::from_value(on) {
            _ if has_ended => {}
            CellState::Ready(value) => self.run_continuation(&mut frame, Ok(value), &continuation),
            CellState::Failed(abort) => self.run_continuation(&mut frame, Err(abort), &continuation),
            CellState::Pending(_) => self.run_continuation(&mut frame, Err(Abort::Blocked), &continuation),
        }
        let effects = continuation.get_effects();
        frame.label_outputs(&effects, &label);
        if frame.is_stopped {
            frame.block_outputs(&effects, Abort::Blocked);
        }
        let mut outputs = outputs.iter();
        frame.replace_outputs(&effects, |value| {
            if let Some(out) = outputs.next() {
                self.forward_value(value, out);
            }
            Value::default()
        });
        self.forward_barriers(&mut frame, barriers);
        self.resume_node(Node::Join { checks: frame.scope.checks.into(), label: Label::NONE, out: ok });
    }

    fn suspend_region(&mut self, frame: &mut Frame, on: Value, continuation: Continuation, cell: &Cell) {
        let effects = continuation.get_effects();
        let charge = self.reserve_nodes(2 + effects.assigns.len());
        if !self.check_fuel(frame, charge, Span::default()) {
            return;
        }
        let before = if effects.is_gated { self.build_gate(frame) } else { Value::default() };
        let scope = Scope::new(before, frame.scope.in_try);
        let outer = std::mem::replace(&mut frame.scope, scope);
        let inner = Frame { sequence: frame.sequence.enter_region(), ..frame.clone() };
        frame.scope = outer;
        let (mut outputs, ok) = (Vec::with_capacity(effects.assigns.len()), Cell::default());
        frame.replace_outputs(&effects, |_| {
            let cell = Cell::default();
            outputs.push(cell.clone());
            cell.to_value()
        });
        frame.scope.add_check(ok.to_value(), true);
        let barriers = self.order_region(frame, &effects, &ok);
        drop(effects);
        let region = Region { on, continuation, frame: inner, outputs, barriers, ok, label: Label::NONE };
        self.park_node(Node::Region(Box::new(region)), cell);
    }

    fn record_write_condition(&mut self, label: &Label, has_writes: impl FnOnce() -> bool) {
        if !label.suspects().is_empty() && has_writes() {
            self.write_conditions.join(label);
        }
    }

    fn run_continuation(&mut self, frame: &mut Frame, on: Result<Value, Abort>, continuation: &Continuation) {
        let control = frame.control.clone();
        let label = match &on {
            Ok(value) => value.label.clone(),
            Err(Abort::Raised(raised)) => raised.failure.error.label().clone(),
            Err(Abort::Blocked) => Label::NONE,
        };
        frame.control.join(&label);
        self.record_write_condition(&label, || continuation.get_effects().has_writes());
        // A block with many exits nests a decision for each.
        stacker::maybe_grow(512 << 10, 8 << 20, || match (on, continuation) {
            (Ok(value), _) => self.continue_with_value(frame, value, continuation),
            (Err(Abort::Raised(raised)), Continuation::Catch { stmt, before }) => {
                self.handle_error(frame, raised, stmt, before)
            }
            (Err(_), _) => frame.block_outputs(&continuation.get_effects(), Abort::Blocked),
        });
        if !label.is_empty() {
            frame.label_outputs(&continuation.get_effects(), &label);
        }
        frame.control = control;
    }

    fn continue_with_value(&mut self, frame: &mut Frame, on: Value, continuation: &Continuation) {
        match continuation {
            Continuation::Branch(stmt) => {
                let StmtKind::If { then, otherwise, filter, .. } = &stmt.kind else { return };
                match filter {
                    Some(span) => self.empty_checks.record_filter(*span, &on),
                    None => self.empty_checks.record_test(&on),
                }
                self.walk_block(frame, if on.is_truthy() { then } else { otherwise }, 0);
            }
            Continuation::Loop(stmt) => self.walk_loop(frame, stmt, &on, 0),
            Continuation::Iterations { stmt, items, next } => match decode_exit(&on) {
                Some(Exit::Return) => frame.flow.data = encode_exit(Exit::Return),
                Some(Exit::Break) => {}
                Some(Exit::Continue) | None => self.walk_loop(frame, stmt, items, *next),
            },
            Continuation::Block(block, from) => {
                let exited = decode_exit(&on).is_some();
                frame.flow = on;
                let charge = self.fuel.consume((block.len() - from) as u64 / 8);
                if self.check_fuel(frame, charge, Span::default()) && !exited {
                    self.walk_block(frame, block, *from);
                }
            }
            Continuation::Catch { stmt, .. } => {
                if let StmtKind::Try { otherwise, .. } = &stmt.kind
                    && !otherwise.is_empty()
                {
                    self.continue_after(frame, frame.flow.clone(), Continuation::Block(otherwise.clone(), 0));
                }
            }
        }
    }

    fn handle_error(&mut self, frame: &mut Frame, raised: Arc<Raised>, stmt: &Stmt, before: &TryEntryState) {
        let StmtKind::Try { handlers, .. } = &stmt.kind else { return };
        let error = &raised.failure.error;
        let handler = handlers.iter().find(|handler| {
            error.class().is_catchable()
                && handler.classes.as_ref().is_none_or(|all| all.contains(&error.class()))
        });
        let (Some(handler), Some(env)) = (handler, &raised.env) else {
            frame.is_stopped |= self.fuel.is_exhausted();
            return frame.block_outputs(&stmt.effects, Abort::Raised(raised));
        };
        // The writes before the failure have finished, and those after it will never start.
        (frame.env, frame.written, frame.flow) = (env.clone(), before.written.clone(), before.flow.clone());
        frame.asserted = before.asserted.clone();
        if let Some(name) = handler.name {
            frame.env.set(name, to_exception(&raised.failure).with_label(error.label()));
        }
        if let Some(name) = handler.error {
            let charge = self.fuel.consume(NODE_STEPS);
            self.check_fuel(frame, charge, raised.failure.span);
            frame.env.set(name, Value::from(self.caught.len() as i128).with_label(error.label()));
            self.caught.push(raised.failure.clone());
        }
        self.walk_block(frame, &handler.body, 0);
    }
}

/// The value that `except ... as` binds.
fn to_exception(Failure { error, reason, .. }: &Failure) -> Value {
    let text = match (error.class(), reason, error.detail()) {
        (ErrorClass::Key, Some(key), _)
            if key.get_exception_class().is_none() && key.as_str() != Some("") =>
        {
            key.repr()
        }
        (_, Some(_), detail) => detail.unwrap_or_default().into(),
        (ErrorClass::Tool | ErrorClass::Key, None, Some(detail)) => detail.into(),
        _ => error.to_string(),
    };
    Value::from(text).with_subtype(Subtype::Exception(error.class()))
}
