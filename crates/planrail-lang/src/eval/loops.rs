//! Walks the iterations of a loop.

use std::sync::Arc;

use super::Evaluator;
use super::frame::{Check, Frame, Scope, decode_exit, encode_exit};
use super::node::Node;
use super::region::Continuation;
use crate::cell::CellState;
use crate::program::{Block, Exit, LoopKind, MAX_WHILE_ITERATIONS, Stmt, StmtKind};
use crate::{Cell, ErrorClass, Label, RuntimeError, Value};

/// How a run of consecutive iterations ended.
pub(super) struct IterationsEnd {
    /// The label of the conditions that decided whether the loop continued.
    pub label: Label,
    /// If the loop may continue: the exit that it waits for, and the index of its next iteration.
    pub pending: Option<(Value, usize)>,
}

impl Evaluator {
    /// Runs a loop from the index `from`, and suspends its remaining iterations at an exit that is not yet known.
    pub(super) fn walk_loop(&mut self, frame: &mut Frame, stmt: &Arc<Stmt>, items: &Value, from: usize) {
        let control = frame.control.clone();
        let end = self.walk_iterations(frame, stmt, items, from);
        if let Some((flow, next)) = end.pending {
            self.continue_after(
                frame,
                flow,
                Continuation::Iterations { stmt: stmt.clone(), items: items.clone(), next },
            );
        }
        frame.label_outputs(&stmt.effects, &end.label);
        frame.control = control;
    }

    /// Runs a loop from the index `from`, until its end or an exit that is not yet known.
    pub(super) fn walk_iterations(
        &mut self,
        frame: &mut Frame,
        stmt: &Stmt,
        items: &Value,
        from: usize,
    ) -> IterationsEnd {
        let mut end = IterationsEnd { label: Label::NONE, pending: None };
        let StmtKind::For { name, body, span, kind, .. } = &stmt.kind else { return end };
        let is_while = *kind != LoopKind::For;
        let may_exit = is_while || body.iter().any(|stmt| stmt.effects.exit > Some(Exit::Continue));
        let is_parallel = stmt.effects.has_parallel_writes
            && !stmt.effects.has_ordered_writes
            && !stmt.effects.sleeps
            && !may_exit
            && !frame.scope.in_try;
        // A loop without exits is charged at its start, so an endless one fails at once.
        let charge =
            self.fuel.consume(if may_exit || from > 0 { 0 } else { items.count().unwrap_or(0) as u64 });
        if !self.check_fuel(frame, charge, *span) {
            return end;
        }
        let mut parallel = is_parallel.then(|| ParallelLoop::new(self.build_gate(frame), frame));
        let (entry_flow, mut has_returned) = (std::mem::take(&mut frame.flow), false);
        for index in from.. {
            let Some(item) = items.get_child(index).filter(|_| !frame.is_stopped) else { break };
            if self.is_backpressured(stmt) {
                let capacity = Cell::default();
                end.pending = Some((capacity.to_value(), index));
                self.paused.push_back(capacity);
                break;
            }
            let charge = if is_while && index > MAX_WHILE_ITERATIONS {
                self.fuel.exhaust();
                let summary =
                    format!("a `while` loop exceeded the limit of {MAX_WHILE_ITERATIONS} iterations");
                Err(RuntimeError::new(ErrorClass::Limit, summary))
            } else if is_parallel {
                self.reserve_nodes(4)
            } else {
                self.fuel.consume(u64::from(may_exit))
            };
            if !self.check_fuel(frame, charge, *span) {
                break;
            }
            frame.env.set(*name, item.with_label(&items.label));
            // The loop's offset is the end of its items, since their calls precede any in its body.
            frame.path.extend([span.end.saturating_sub(1), u32::try_from(index).unwrap_or(u32::MAX)]);
            match (&mut parallel, kind) {
                (Some(parallel), _) => parallel.walk_iteration(self, frame, body),
                (None, LoopKind::While { is_serial: true }) => self.walk_serial_iteration(frame, stmt, body),
                (None, _) => self.walk_block(frame, body, 0),
            }
            frame.path.truncate(frame.path.len() - 2);
            let flow = std::mem::take(&mut frame.flow);
            if !may_exit {
                continue;
            }
            let CellState::Ready(flow) = CellState::from_value(flow.clone()) else {
                end.pending = Some((flow, index + 1));
                break;
            };
            end.label.join(&flow.label);
            frame.control.join(&flow.label);
            has_returned = decode_exit(&flow) == Some(Exit::Return);
            if decode_exit(&flow) > Some(Exit::Continue) {
                break;
            }
        }
        if let Some(parallel) = parallel {
            frame.written = self.join_all(parallel.writes);
        }
        frame.flow = entry_flow;
        if has_returned {
            frame.flow.data = encode_exit(Exit::Return);
        }
        end
    }

    /// Leaves `frame.flow` pending until every step of the iteration has succeeded.
    fn walk_serial_iteration(&mut self, frame: &mut Frame, stmt: &Stmt, body: &Block) {
        let before = if stmt.effects.is_gated { self.build_gate(frame) } else { Value::default() };
        let scope = Scope::new(before, frame.scope.in_try);
        let first = self.walk_in_scope(frame, body, scope);
        let out = Cell::default();
        let value = std::mem::replace(&mut frame.flow, out.to_value());
        self.resume_node(Node::ForwardAfter { first, value, out });
    }

    /// Returns a value that is resolved once every step of `body` has succeeded.
    fn walk_in_scope(&mut self, frame: &mut Frame, body: &Block, scope: Scope) -> Value {
        let outer = std::mem::replace(&mut frame.scope, scope);
        self.walk_block(frame, body, 0);
        let ok = self.join_checks(frame);
        frame.scope = outer;
        frame.scope.add_check(ok.clone(), true);
        ok
    }
}

/// The iterations of a loop whose writes are all `parallel`. Each follows what came before the loop, not the others.
struct ParallelLoop {
    before: Value,
    written: Value,
    writes: Vec<Check>,
}

impl ParallelLoop {
    fn new(before: Value, frame: &Frame) -> Self {
        let writes = vec![Check { value: frame.written.clone(), is_guard: false }];
        Self { before, written: frame.written.clone(), writes }
    }

    fn walk_iteration(&mut self, evaluator: &mut Evaluator, frame: &mut Frame, body: &Block) {
        frame.written = self.written.clone();
        evaluator.walk_in_scope(frame, body, Scope::new(self.before.clone(), false));
        self.writes.push(Check { value: frame.written.clone(), is_guard: false });
    }
}
