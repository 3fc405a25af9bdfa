//! The walker: one pass over statements and expressions, in Python's order.

use std::sync::Arc;

use super::Evaluator;
use super::frame::{Frame, Scope, encode_exit};
use super::node::{Context, Work};
use super::refresh::Refresher;
use super::region::{Continuation, TryEntryState};
use super::resolve::DeepResolver;
use crate::check::ensure_sufficient_stack;
use crate::program::{Block, Expr, Span, Stmt, StmtKind};
use crate::{Cell, ErrorClass, RuntimeError, Value};

impl Evaluator {
    pub(super) fn walk_statement(&mut self, frame: &mut Frame, stmt: &Arc<Stmt>) {
        match &stmt.kind {
            StmtKind::Assign(name, value) => {
                let value = self.walk_expression(frame, value);
                frame.env.set(*name, value);
            }
            StmtKind::Eval(value) => drop(self.walk_expression(frame, value)),
            StmtKind::If { condition, .. } => {
                let condition = self.walk_expression(frame, condition);
                self.continue_after(frame, condition, Continuation::Branch(stmt.clone()));
            }
            StmtKind::For { items, .. } => {
                let items = self.walk_expression(frame, items);
                self.continue_after(frame, items, Continuation::Loop(stmt.clone()));
            }
            StmtKind::Try { body, .. } => {
                let before = if stmt.effects.is_gated { self.build_gate(frame) } else { Value::default() };
                let outer = std::mem::replace(&mut frame.scope, Scope::new(before, true));
                let (written, flow, is_stopped) =
                    (frame.written.clone(), frame.flow.clone(), frame.is_stopped);
                let before = Box::new(TryEntryState { written, asserted: frame.asserted.clone(), flow });
                self.walk_block(frame, body, 0);
                let ok = self.join_checks(frame);
                (frame.scope, frame.is_stopped) = (outer, is_stopped);
                self.continue_after(frame, ok, Continuation::Catch { stmt: stmt.clone(), before });
            }
            StmtKind::Exit(exit) => frame.flow.data = encode_exit(*exit),
            StmtKind::Print(text) => {
                let (text, gate) = (self.walk_expression(frame, text), self.build_gate(frame));
                self.start_work(frame, Work::Print { gate, text });
            }
            StmtKind::Outputs(_) => {}
            StmtKind::WithEpilogue { body, epilogue } => {
                self.walk_block(frame, body, 0);
                epilogue.iter().for_each(|stmt| self.walk_statement(frame, stmt));
            }
        }
    }

    pub(super) fn walk_block(&mut self, frame: &mut Frame, block: &Block, from: usize) {
        for (index, stmt) in block.iter().enumerate().skip(from) {
            if frame.is_stopped {
                return;
            }
            self.walk_statement(frame, stmt);
            if stmt.effects.exit.is_some() && index + 1 < block.len() {
                return self.continue_after(
                    frame,
                    frame.flow.clone(),
                    Continuation::Block(block.clone(), index + 1),
                );
            }
        }
    }

    /// Stops the frame if the fuel has run out.
    pub(super) fn check_fuel(
        &mut self,
        frame: &mut Frame,
        charge: Result<(), RuntimeError>,
        span: Span,
    ) -> bool {
        let Err(error) = charge else { return true };
        let cell = Cell::failed(Context::from_frame(frame).build_abort(error, span, None));
        self.add_pending_check(frame, &cell);
        false
    }

    fn walk_expression(&mut self, frame: &mut Frame, expr: &Expr) -> Value {
        match expr {
            // In a loop, each evaluation of a display creates new objects.
            Expr::Literal(value) if frame.path.len() > 1 && value.contains_objects() => {
                let charge = self.fuel.consume(value.weight() as u64 / 64);
                self.check_fuel(frame, charge, Span::default());
                value.clone_deeply().unwrap_or_default()
            }
            Expr::Literal(value) => value.clone(),
            Expr::Publish { log, object } => {
                let work = Work::Publish { log: frame.env.get(*log), object: frame.env.get(*object) };
                self.start_work(frame, work)
            }
            Expr::Refresh(refresh) => {
                let value = self.walk_expression(frame, &refresh.value);
                let logs = refresh.targets.iter().map(|target| frame.env.get(target.log)).collect();
                self.start_work(frame, Work::Refresh(Box::new(Refresher::new(refresh.clone(), value, logs))))
            }
            Expr::Name(name) => frame.env.get(*name),
            Expr::Op(operation) => {
                let args = operation.args.iter().map(|arg| self.walk_expression(frame, arg)).collect();
                self.start_work(
                    frame,
                    Work::Op { operation: operation.clone(), args, resolved_count: 0, resolver: None },
                )
            }
            Expr::Call(site) => {
                let args = self.walk_expression(frame, &site.args);
                self.walk_call(frame, site, args)
            }
            Expr::Block(block, name) => {
                let outer = frame.flow.clone();
                ensure_sufficient_stack(|| self.walk_block(frame, block, 0));
                frame.flow = outer;
                if frame.is_stopped {
                    Cell::failed(super::Abort::Blocked).to_value()
                } else {
                    frame.env.get(*name)
                }
            }
            Expr::Raise(raise) => {
                let reason = self.walk_expression(frame, &raise.reason);
                // Inside `try`, an earlier step may yet fail and be caught, and then this is never reached.
                // A check on one step's result blocks only the users of that result.
                if !frame.scope.in_try && raise.class != ErrorClass::Tool {
                    let sequence = frame.sequence.advance();
                    self.halt = self.halt.take().filter(|halt| halt.is_before(&sequence)).or(Some(sequence));
                }
                if raise.class != ErrorClass::Tool {
                    frame.asserted = Cell::failed(super::Abort::Blocked).to_value();
                }
                self.start_work(frame, Work::Raise(raise.clone(), DeepResolver::new(reason)))
            }
        }
    }
}
