//! Lowers `for` and `while` statements, and the exits from loops, functions and the plan.

use super::Shape;
use super::assign::find_root_variable;
use super::flow::State;
use super::lower::{
    Lower, Statements, VariableFacts, build_assign, build_eval, build_exit, build_for, build_if,
    build_literal,
};
use super::synthesis::SyntaxBuilder;
use crate::program::{EffectSummary, Exit, Expr, LoopKind, Name, Span, Stmt, StmtKind};
use crate::syntax::ast::{self, Kind};
use crate::value::Range;
use crate::{Data, Diagnostic, Value};

/// A statement that an exit must pass on its way out.
pub enum ExitScope {
    /// `break` sets the flag, for the loop's `else`.
    Loop { break_flag: Option<Name> },
    /// A `try` with `finally`. An exit records itself in `pending_exit`, and is repeated after the `finally` block.
    Finally { pending_exit: Name, exits: Vec<Exit>, entry: State<VariableFacts> },
}

impl Lower {
    pub fn lower_for(&mut self, stmt: &ast::Stmt, out: &mut Statements) {
        let ast::StmtKind::For { target, items, body, otherwise } = &stmt.kind else { return };
        let syntax = SyntaxBuilder(items.span);
        let by_index = self
            .appends_to(body, items)
            .then(|| syntax.build_call(syntax.build_name("$iterate_by_index"), [items.clone()]));
        let stream = self.lower_lazy_stream(by_index.as_ref().unwrap_or(items));
        if let Shape::Generator { index, is_certain } = stream.shape {
            if !is_certain {
                self.reject_generator_value(index);
            }
            out.push(build_eval(stream.source));
            return self.lower_generator_loop(stmt, index, out);
        }
        self.add_control_dependencies(0);
        self.forget_loop_facts(body);
        let before = self.flow.get_state();
        let break_flag = (!otherwise.is_empty()).then(|| self.store_temporary(build_literal(false), out));
        self.loop_lengths.push(stream.shape.length());
        let mut inner = Statements::new();
        let name = self.bind_stream_item(&stream, target, &mut inner);
        self.record_origins(target, items);
        let breaks = self.lower_loop_body(body, break_flag, &mut inner);
        self.loop_lengths.pop();
        out.push(build_for(name, stream.source, inner, items.span));
        self.flow.merge(before);
        self.lower_loop_else(otherwise, break_flag, breaks, out);
    }

    pub fn lower_while(&mut self, stmt: &ast::Stmt, out: &mut Statements) {
        let ast::StmtKind::While { condition, body, otherwise } = &stmt.kind else { return };
        self.forget_loop_facts(body);
        let break_flag = (!otherwise.is_empty()).then(|| self.store_temporary(build_literal(false), out));
        self.loop_lengths.push(None);
        let timer_read_count = self.clock.timer_reads.len();
        let is_unconditional = condition.as_literal().is_some_and(Value::is_truthy);
        let mut inner = Statements::new();
        if !is_unconditional {
            inner.push(build_if(self.lower_condition(condition), Vec::new(), vec![build_exit(Exit::Break)]));
        }
        let before = self.flow.get_state();
        let breaks = self.lower_loop_body(body, break_flag, &mut inner);
        self.loop_lengths.pop();

        // If only an error can end the loop, running ahead of its calls would make calls without bound.
        let effects = EffectSummary::from_block(&inner);
        if !effects.sleeps {
            self.reject_busy_wait(timer_read_count);
        }
        let may_end_in_error = self.flow.in_try() || effects.raises || effects.exit <= Some(Exit::Continue);
        let kind = LoopKind::While { is_serial: is_unconditional && effects.has_calls && may_end_in_error };
        let items = build_literal(Data::Range(Range { start: 0, stop: i64::from(u32::MAX), step: 1 }));
        // The loop's offset precedes its condition, whose calls belong to each iteration.
        let span = Span { start: stmt.span.start, end: condition.span.start };
        out.push(Stmt::new(StmtKind::For {
            name: self.create_temporary(),
            items,
            body: inner.into(),
            span,
            kind,
        }));
        self.flow.merge(before);
        self.flow.is_reachable &= !is_unconditional;
        self.lower_loop_else(otherwise, break_flag, breaks, out);
    }

    pub fn lower_loop_exit(&mut self, exit: Exit, span: Span, out: &mut Statements) {
        if self.exit_scopes.iter().any(|scope| matches!(scope, ExitScope::Loop { .. })) {
            return self.emit_exit(exit, out);
        }
        let keyword = if exit == Exit::Break { "break" } else { "continue" };
        let error = Diagnostic::new(span, format!("this `{keyword}` is outside a loop"));
        self.errors.push(error.help("`return` ends the plan"));
    }

    /// Exits to the innermost loop or function, or to a `finally` block on the way.
    pub fn emit_exit(&mut self, exit: Exit, out: &mut Statements) {
        let intercepts =
            |scope: &&mut ExitScope| exit != Exit::Return || matches!(scope, ExitScope::Finally { .. });
        match (self.exit_scopes.iter_mut().rfind(intercepts), self.functions.stack.last_mut()) {
            (Some(ExitScope::Loop { break_flag }), _) => {
                out.extend(
                    break_flag
                        .filter(|_| exit == Exit::Break)
                        .map(|flag| build_assign(flag, build_literal(true))),
                );
                self.flow.leave_loop(exit == Exit::Break);
            }
            (Some(ExitScope::Finally { pending_exit, exits, entry }), _) => {
                out.push(build_assign(*pending_exit, build_literal(exit as i128)));
                exits.extend((!exits.contains(&exit)).then_some(exit));
                self.flow.merge_into(entry);
            }
            (None, Some(activation)) => _ = self.flow.merge_into(&mut activation.returns),
            (None, None) => {}
        }
        out.push(build_exit(exit));
        self.flow.is_reachable = false;
    }

    /// Returns the facts at the body's `break` statements.
    pub fn lower_loop_body(
        &mut self,
        body: &[ast::Stmt],
        break_flag: Option<Name>,
        out: &mut Statements,
    ) -> State<VariableFacts> {
        self.exit_scopes.push(ExitScope::Loop { break_flag });
        self.flow.open_loop();
        out.append(&mut self.lower_block(body));
        self.exit_scopes.pop();
        self.flow.close_loop()
    }

    fn lower_loop_else(
        &mut self,
        otherwise: &[ast::Stmt],
        break_flag: Option<Name>,
        breaks: State<VariableFacts>,
        out: &mut Statements,
    ) {
        if let Some(break_flag) = break_flag {
            out.push(build_if(Expr::Name(break_flag), Vec::new(), self.lower_block(otherwise)));
        }
        self.flow.merge(breaks);
    }

    /// Whether `items` is a variable that `body` appends to, as a breadth-first search does with its queue.
    fn appends_to(&self, body: &[ast::Stmt], items: &ast::Expr) -> bool {
        let mut has_append = false;
        for stmt in body.iter().filter(|_| items.name().is_some()) {
            stmt.walk_scope(&mut |stmt| {
                if let ast::StmtKind::Expr(value) = &stmt.kind
                    && let Some((receiver, mutator, _)) = self.match_mutation(value)
                {
                    has_append |=
                        receiver.name() == items.name() && matches!(mutator.name(), "append" | "extend");
                }
            });
        }
        has_append
    }

    /// An iteration may see the assignments and mutations of the previous one, so their shapes are unknown.
    pub fn forget_loop_facts(&mut self, body: &[ast::Stmt]) {
        let (mut assigned, mut mutated, mut unbound) = (Vec::new(), Vec::new(), Vec::new());
        for stmt in body {
            stmt.visit_bound_names(&mut |text| assigned.push(text));
            stmt.walk_scope(&mut |stmt| match &stmt.kind {
                ast::StmtKind::Try { handlers, .. } => {
                    unbound.extend(handlers.iter().flat_map(|handler| &handler.name))
                }
                ast::StmtKind::Assign { targets, .. } | ast::StmtKind::Delete(targets) => {
                    let items = targets.iter().filter(|target| !matches!(target.kind, Kind::Name(_)));
                    mutated.extend(items.filter_map(find_root_variable));
                }
                ast::StmtKind::Expr(value) => {
                    mutated.extend(
                        self.match_mutation(value).and_then(|(receiver, ..)| find_root_variable(receiver)),
                    );
                }
                _ => {}
            });
        }
        let mut names: Vec<_> = assigned.into_iter().map(|text| self.declare_variable(text)).collect();
        names.extend(mutated.into_iter().filter_map(|text| self.find_variable(text)));
        names
            .into_iter()
            .for_each(|name| self.flow.update(name.0, |facts| facts.shape = facts.shape.widen()));
        for handler_name in unbound {
            let name = self.declare_variable(&handler_name.text);
            self.flow.set(name.0, VariableFacts::default());
        }
    }
}
