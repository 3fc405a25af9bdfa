//! Lowers statements and control flow.

use super::ensure_sufficient_stack;
use super::lower::{
    Lower, Statements, VariableFacts, build_assign, build_eval, build_exit, build_if, build_literal,
    build_none, build_raise,
};
use crate::ops::BinOp;
use crate::program::{self, Callee, Exit, Expr, Span, Stmt};
use crate::syntax::ast::{self, Collection, Kind, StmtKind};
use crate::{Diagnostic, ErrorClass};

impl Lower {
    /// Adds the statement to `body`, unless the plan has an error by then.
    pub fn lower_top_level(&mut self, stmt: &ast::Stmt, body: &mut Statements) {
        self.find_volatile_variables(stmt);
        if let Some((Expr::Name(previous), _)) = self.ending.replace((build_none(), false))
            && self.is_ending_temporary
        {
            self.aliases.remove_name(previous);
        }
        let (mut out, had_printed) = (Statements::new(), self.printed.is_some());
        self.lower_statement(stmt, &mut out, true);
        self.flow.clear_log();
        self.may_terminate = false;
        if let Some(printed) = self.printed.filter(|_| !had_printed) {
            out.insert(0, build_assign(printed.name, build_literal("")));
        }
        let mut out = self.resolve_aliases(out);
        if self.errors.is_empty() {
            body.append(&mut out);
        }
    }

    pub fn finish_code(&mut self, body: &mut Statements) {
        let Some((mut value, mut returns_text)) = self.ending.take() else {
            return self.errors.push(Diagnostic::new(Span::default(), "the plan is empty"));
        };
        if !self.flow.is_reachable {
            return;
        }
        if let Some(printed) = self.printed {
            returns_text =
                printed.is_literal && (returns_text || matches!(&value, Expr::Literal(it) if it.is_none()));
            value = self.build_printed_value(printed.name, value);
        }
        self.emit_return(value, returns_text, body);
    }

    pub fn lower_block(&mut self, block: &[ast::Stmt]) -> Statements {
        let mut out = Vec::new();
        self.nesting_depth += 1;
        for stmt in block {
            ensure_sufficient_stack(|| self.lower_statement(stmt, &mut out, false));
        }
        self.nesting_depth -= 1;
        out
    }

    /// A variable that `:=`, `global` or `nonlocal` names can be assigned in the middle of an expression.
    fn find_volatile_variables(&mut self, stmt: &ast::Stmt) {
        stmt.walk(&mut |stmt| {
            if let StmtKind::Declare { names, .. } = &stmt.kind {
                self.volatile_variables.extend(names.iter().map(|name| name.text.clone()));
            }
        });
        stmt.walk_exprs(&mut |_, expr| {
            if let Kind::Named(name, _) = &expr.kind {
                self.volatile_variables.insert(name.text.clone());
            }
        });
    }

    fn lower_statement(&mut self, stmt: &ast::Stmt, out: &mut Statements, top: bool) {
        if self.errors.is_full() {
            return;
        }
        let outer = (self.intent.clone(), self.conditions.len());
        self.intent = stmt.comment.clone().or(self.intent.take());
        self.uses.clear();
        let outer_may_terminate = std::mem::take(&mut self.may_terminate);
        match &stmt.kind {
            StmtKind::Assign { targets, value } => self.lower_assignment(targets, value, out),
            StmtKind::Augment { target, op, value } => {
                self.lower_augmented_assignment(target, *op, value, stmt.span, out)
            }
            StmtKind::Delete(targets) => targets.iter().for_each(|target| self.lower_delete(target, out)),
            StmtKind::Expr(value) if value.as_call().is_some() && self.lower_exit_statement(value, out) => {}
            StmtKind::Raise(Some(value)) if self.lower_exit_statement(value, out) => {}
            StmtKind::Yield(value) => self.lower_yield(value, stmt.span, out),
            StmtKind::Expr(value) => self.lower_expression_statement(value, out, top),
            StmtKind::If { condition, then, otherwise } => {
                let filter = self.functions.filter_spans.get(&condition.span).copied();
                let condition = self.lower_condition(condition);
                let before = self.flow.get_state();
                let then = self.lower_block(then);
                let after = self.flow.get_state();
                self.flow.restore_state(&before);
                let otherwise = self.lower_block(otherwise);
                self.flow.merge(after);
                let (then, otherwise) = (then.into(), otherwise.into());
                out.push(Stmt::new(program::StmtKind::If { condition, then, otherwise, filter }));
            }
            StmtKind::For { .. } => self.lower_for(stmt, out),
            StmtKind::While { .. } => self.lower_while(stmt, out),
            StmtKind::Try { body, handlers, otherwise, finalizer } => {
                let lower_guarded = |lower: &mut Self| lower.lower_try(body, handlers, otherwise);
                match finalizer.is_empty() {
                    true => out.append(&mut lower_guarded(self)),
                    false => self.lower_finally(lower_guarded, finalizer, stmt.span, out),
                }
            }
            StmtKind::Def(function) => {
                let (value, shape) = self.lower_function(function);
                out.push(build_assign(self.define_variable(&function.name.text, shape), value));
            }
            StmtKind::Assert { condition, message } => {
                if matches!(condition.kind, Kind::Display(Collection::Tuple, _)) {
                    let error = Diagnostic::new(condition.span, "this asserts a tuple, which is always true");
                    self.errors.push(error.help("write `assert condition, message` without the parentheses"));
                }
                let condition = self.lower_condition(condition);
                let reason = message.as_ref().map_or(build_literal(""), |message| self.lower_expr(message));
                out.push(build_if(
                    condition,
                    Vec::new(),
                    vec![build_eval(build_raise(ErrorClass::Assertion, reason, stmt.span))],
                ));
            }
            StmtKind::Return(value) => self.lower_return(value.as_ref(), out),
            StmtKind::Raise(error) => {
                let raised = self.lower_raise(error.as_ref(), stmt.span);
                self.emit_raise(raised, out);
            }
            StmtKind::Break => self.lower_loop_exit(Exit::Break, stmt.span, out),
            StmtKind::Continue => self.lower_loop_exit(Exit::Continue, stmt.span, out),
            StmtKind::Pass | StmtKind::Declare { .. } => {}
            StmtKind::Import(names) => names.iter().for_each(|(path, alias)| self.import(path, alias)),
            StmtKind::Invalid { binds, body } => {
                self.suppressed_names.extend(binds.iter().cloned());
                let before = self.flow.get_state();
                self.lower_loop_body(body, None, &mut Statements::new());
                self.flow.merge(before);
            }
        }
        if let Some(flag) = self.termination_flag.filter(|_| self.may_terminate) {
            out.push(build_if(Expr::Name(flag), vec![build_exit(Exit::Return)], Vec::new()));
        }
        self.may_terminate |= outer_may_terminate;
        self.flow.record_failure_point();
        self.intent = outer.0;
        self.conditions.truncate(outer.1);
    }

    /// Lowers an expression that decides whether the calls after it are made.
    pub fn lower_condition(&mut self, condition: &ast::Expr) -> Expr {
        let mark = self.uses.len();
        let lowered = self.lower_expr(condition);
        self.add_control_dependencies(mark);
        lowered
    }

    pub fn add_control_dependencies(&mut self, mark: usize) {
        let mut latest = VariableFacts::default();
        latest.add_dependencies(self.uses.get(mark..).unwrap_or_default());
        latest.needs.retain(|step| !self.get_recent_conditions().contains(step));
        self.conditions.extend(latest.needs);
    }

    fn lower_expression_statement(&mut self, value: &ast::Expr, out: &mut Statements, top: bool) {
        if let Some((receiver, mutator, call)) = self.match_mutation(value) {
            self.emit_mutation(receiver, mutator, call, value.span, false, out);
            return;
        }
        let is_print = value.as_call().is_some_and(|call| self.is_print(call));
        match self.lower_expr(value) {
            raised @ Expr::Raise(_) => self.emit_termination(raised, out),
            // It is the plan's value if nothing follows, which a stream cannot tell yet.
            lowered if top && !is_print => {
                let returns_text = is_text_literal(value, &lowered);
                self.is_ending_temporary = !matches!(lowered, Expr::Literal(_) | Expr::Name(_));
                let value = if self.is_ending_temporary {
                    let name = self.create_persistent();
                    out.push(build_assign(name, lowered));
                    Expr::Name(name)
                } else {
                    lowered
                };
                self.ending = Some((value, returns_text));
            }
            Expr::Literal(_) => {}
            lowered => out.push(build_eval(lowered)),
        }
    }

    fn lower_return(&mut self, value: Option<&ast::Expr>, out: &mut Statements) {
        let result = self.functions.stack.last().map(|activation| activation.result);
        let (lowered, shape) =
            value.map_or((build_none(), Default::default()), |it| self.lower_binding_value(it));
        match result {
            _ if matches!(lowered, Expr::Raise(_)) => self.emit_termination(lowered, out),
            Some(result) => {
                out.push(build_assign(result, lowered));
                self.record_assignment(result, shape, &self.uses.clone());
                self.emit_exit(Exit::Return, out);
            }
            None => {
                self.escape_data_shape(shape, value.map(|value| value.span).unwrap_or_default());
                let returns_text = value.is_some_and(|value| is_text_literal(value, &lowered));
                self.emit_return(lowered, returns_text, out);
            }
        }
    }

    /// In a function, the error is also the result, so that nothing runs on a value that the function never returned.
    fn emit_raise(&mut self, raised: Expr, out: &mut Statements) {
        out.push(match self.functions.stack.last() {
            Some(activation) => build_assign(activation.result, raised),
            None => build_eval(raised),
        });
        self.flow.is_reachable = false;
    }

    /// Ends the plan with `give_up` or `replan`. A function or a `finally` stops an exit, so a flag repeats it outside.
    pub fn emit_termination(&mut self, raised: Expr, out: &mut Statements) {
        if !self.functions.stack.is_empty() || self.has_finally_scope() {
            let flag = self.termination_flag.unwrap_or_else(|| self.create_persistent());
            (self.termination_flag, self.may_terminate) = (Some(flag), true);
            out.push(build_assign(flag, build_literal(true)));
        }
        self.emit_raise(raised, out);
        out.push(build_exit(Exit::Return));
    }
}

pub fn is_text_literal(value: &ast::Expr, lowered: &Expr) -> bool {
    is_authored_text(value) || is_string_ask(lowered)
}

/// Whether `value` is a string literal or an f-string, or selects or builds a string with one.
fn is_authored_text(value: &ast::Expr) -> bool {
    match &value.kind {
        Kind::FString(_) => true,
        Kind::Conditional(parts) => parts.iter().skip(1).all(is_authored_text),
        Kind::Logic { and: false, operands } => operands.last().is_some_and(is_authored_text),
        Kind::Binary(first, rest) => {
            rest.iter().fold(is_authored_text(first), |is_text, (operator, right)| match operator {
                BinOp::Add => is_text || is_authored_text(right),
                operator => is_text && *operator == BinOp::Mod,
            })
        }
        Kind::Call(call) if let Some((receiver, method)) = call.as_method() => {
            matches!(method.text.as_str(), "join" | "format") && is_authored_text(receiver)
        }
        _ => value.as_string().is_some(),
    }
}

fn is_string_ask(lowered: &Expr) -> bool {
    let Expr::Call(site) = lowered else { return false };
    matches!(&site.callee, Callee::Ask { returns } if returns.get("type").is_some_and(|it| it == "string"))
}
