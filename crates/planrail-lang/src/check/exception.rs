//! Lowers `try`, `finally` and `raise`.

use std::sync::Arc;

use super::Shape;
use super::flow::State;
use super::loops::ExitScope;
use super::lower::{
    Lower, Statements, VariableFacts, build_assign, build_eval, build_if, build_literal, build_none,
    build_op, build_raise,
};
use crate::ops::{CmpOp, Op};
use crate::program::{Expr, Handler, Name, Raise, Span, Stmt, StmtKind};
use crate::syntax::ast;
use crate::{Data, Diagnostic, ErrorClass};

/// The pending exit of a `try` with `finally` whose body raised. The other values are those of `Exit`.
const RAISED: i128 = -1;

/// An `except` block that is being lowered.
pub struct HandlerScope {
    /// The variable after `as`.
    variable: Option<Name>,
    /// The handle of the error, once a `raise` needs it.
    error: Option<Name>,
}

impl Lower {
    /// Lowers a `try` without its `finally` block.
    pub fn lower_try(
        &mut self,
        body: &[ast::Stmt],
        handlers: &[ast::Handler],
        otherwise: &[ast::Stmt],
    ) -> Statements {
        if handlers.is_empty() {
            return self.lower_block(body);
        }
        self.flow.open_try();
        let body = self.lower_block(body).into();
        let failed = self.flow.close_try();
        let otherwise = self.lower_block(otherwise).into();
        let mut after = self.flow.get_state();
        let mut lowered = Vec::new();
        for handler in handlers {
            self.flow.restore_state(&failed);
            lowered.push(self.lower_handler(handler));
            self.flow.merge_into(&mut after);
        }
        self.flow.restore_state(&after);
        vec![Stmt::new(StmtKind::Try { body, handlers: lowered, otherwise })]
    }

    /// Runs the statements of `lower_guarded` in a block that stops every exit and error, then `finalizer`, and then
    /// resumes that exit or error.
    pub fn lower_finally(
        &mut self,
        lower_guarded: impl FnOnce(&mut Self) -> Statements,
        finalizer: &[ast::Stmt],
        span: Span,
        out: &mut Statements,
    ) {
        let (pending_exit, error) = (self.store_temporary(build_none(), out), self.create_temporary());
        self.exit_scopes.push(ExitScope::Finally {
            pending_exit,
            exits: Vec::new(),
            entry: State::default(),
        });
        self.flow.open_try();
        let body = lower_guarded(self).into();
        let (failed, completes_normally) = (self.flow.close_try(), self.flow.is_reachable);
        let Some(ExitScope::Finally { exits, entry, .. }) = self.exit_scopes.pop() else { return };
        let on_error = [build_assign(pending_exit, build_literal(RAISED))].into();
        let handlers = vec![Handler { classes: None, name: None, error: Some(error), body: on_error }];
        let guarded = Stmt::new(StmtKind::Try { body, handlers, otherwise: [].into() });
        out.push(build_eval(Expr::Block([guarded].into(), self.create_temporary())));

        self.flow.merge(entry);
        self.flow.merge(failed);
        out.append(&mut self.lower_block(finalizer));
        let is_pending = |code: i128| {
            build_op(Op::Compare(CmpOp::Eq), vec![Expr::Name(pending_exit), build_literal(code)], span)
        };
        // The error resumes after the finalizer, so it must not cancel the calls up to there.
        let mut end = span;
        finalizer.iter().for_each(|stmt| stmt.walk(&mut |inner| end = inner.span));
        out.push(build_if(is_pending(RAISED), vec![build_eval(build_reraise(error, end))], Vec::new()));
        let is_reachable = self.flow.is_reachable;
        for exit in exits {
            let mut resume = Statements::new();
            self.flow.is_reachable = is_reachable;
            self.emit_exit(exit, &mut resume);
            out.push(build_if(is_pending(exit as i128), resume, Vec::new()));
        }
        self.flow.is_reachable = is_reachable && completes_normally;
    }

    pub fn has_finally_scope(&self) -> bool {
        self.exit_scopes.iter().any(|scope| matches!(scope, ExitScope::Finally { .. }))
    }

    /// Lowers `raise error`, or a bare `raise`.
    pub fn lower_raise(&mut self, error: Option<&ast::Expr>, span: Span) -> Expr {
        let variable = error.and_then(ast::Expr::name).and_then(|text| self.find_variable(text));
        let is_target =
            |handler: &HandlerScope| error.is_none() || (variable.is_some() && handler.variable == variable);
        if let Some(index) = self.handler_scopes.iter().rposition(is_target) {
            let unused = self.create_temporary();
            let handle = self
                .handler_scopes
                .get_mut(index)
                .map_or(unused, |handler| *handler.error.get_or_insert(unused));
            return build_reraise(handle, span);
        }
        let Some(error) = error else {
            let error = Diagnostic::new(span, "a bare `raise` is outside an `except` block");
            return self.report_error(error.help("write `raise RuntimeError(\"reason\")`")).0;
        };
        // A caught exception that the plan has stored carries its own class.
        if variable.is_some() || matches!(error.kind, ast::Kind::Index(..)) {
            return build_raise(ErrorClass::Exception, self.lower_expr(error), span);
        }
        let call = error.as_call();
        let class = match self.resolve_error_classes(call.map_or(error, |call| &call.callee)).first() {
            Some(ErrorClass::Tool) => ErrorClass::Runtime,
            class => class.copied().unwrap_or(ErrorClass::Exception),
        };
        let mut reason =
            call.and_then(|call| call.args.first()).map_or(build_literal(""), |it| self.lower_expr(it));
        if class == ErrorClass::Exception {
            reason = build_op(Op::Format { conversion: Some('s') }, vec![reason], span);
        }
        build_raise(class, reason, span)
    }

    fn lower_handler(&mut self, handler: &ast::Handler) -> Handler {
        let classes =
            handler.classes.as_ref().map(|it| self.resolve_error_classes(it)).filter(|it| !it.is_empty());
        let name = handler.name.as_ref().map(|name| self.declare_variable(&name.text));
        name.inspect(|name| self.record_assignment(*name, Shape::Unknown, &[]));
        self.handler_scopes.push(HandlerScope { variable: name, error: None });
        let mut body = self.lower_block(&handler.body);
        let error = self.handler_scopes.pop().and_then(|scope| scope.error);
        // Python unbinds the name when the handler ends.
        if let Some(name) = name {
            body.push(build_assign(name, build_literal(Data::Unbound)));
            self.flow.set(name.0, VariableFacts::default());
            self.flow.record_failure_point();
        }
        Handler { classes, name, error, body: body.into() }
    }
}

fn build_reraise(error: Name, span: Span) -> Expr {
    Expr::Raise(Arc::new(Raise {
        class: ErrorClass::Assertion,
        reason: Expr::Name(error),
        span,
        is_reraise: true,
    }))
}
