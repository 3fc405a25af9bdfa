//! Lowers `sys.exit` and its synonyms. A success status is a bare `return`, and any other is `give_up`.

use super::lower::{Lower, Statements, Typed, build_if, build_literal, build_none, build_op, build_raise};
use super::statement::is_text_literal;
use crate::ops::{CmpOp, Op};
use crate::program::{Expr, Span};
use crate::syntax::ast;
use crate::{Diagnostic, ErrorClass, Value};

impl Lower {
    pub fn is_exit_function(&self, callee: &ast::Expr) -> bool {
        let path = callee.to_dotted_name().unwrap_or_default();
        let is_exit = |name: String| matches!(name.as_str(), "exit" | "quit" | "sys.exit" | "SystemExit");
        self.meanings(&path).any(is_exit) && !self.is_shadowed(&path)
    }

    /// Lowers an exit inside an expression or a function, where only a failure can end the plan.
    pub fn lower_exit_call(&mut self, status: Option<&ast::Expr>, span: Span) -> Typed {
        let Some(status) = status.filter(|status| is_failure(status)) else {
            let error =
                Diagnostic::new(span, "an exit that may succeed must be a statement outside any function");
            return self.report_error(error.help("write `return`"));
        };
        let reason = match status.as_literal().and_then(Value::as_integer) {
            Some(code) => build_literal(format!("the plan exited with status {code}")),
            None => self.lower_expr(status),
        };
        (build_raise(ErrorClass::GaveUp, reason, span), Default::default())
    }

    /// Returns whether `expr`, which is a statement or the operand of `raise`, is an exit.
    pub fn lower_exit_statement(&mut self, expr: &ast::Expr, out: &mut Statements) -> bool {
        let (call, span) = (expr.as_call(), expr.span);
        if !self.is_exit_function(call.map_or(expr, |call| &call.callee)) {
            return false;
        }
        let status = call.and_then(|call| call.args.first());
        if !self.functions.stack.is_empty() || status.is_some_and(is_failure) {
            let raised = self.lower_exit_call(status, span).0;
            self.emit_termination(raised, out);
            return true;
        }
        if let Some(status) = status.filter(|status| status.as_literal().is_none()) {
            let status = self.lower_condition(status);
            let status = Expr::Name(self.store_temporary(status, out));
            let successes = build_op(Op::Tuple, vec![build_none(), build_literal(0_i128)], span);
            let is_success = build_op(Op::Compare(CmpOp::In), vec![status.clone(), successes], span);
            let (before, mut failure) = (self.flow.get_state(), Statements::new());
            self.emit_termination(build_raise(ErrorClass::GaveUp, status, span), &mut failure);
            self.flow.restore_state(&before);
            out.push(build_if(is_success, Vec::new(), failure));
        }
        let printed = self.declare_printed_text();
        let value = self.build_printed_value(printed.name, build_none());
        self.emit_return(value, printed.is_literal, out);
        true
    }
}

fn is_failure(status: &ast::Expr) -> bool {
    status.as_literal().is_some_and(Value::is_truthy) || is_text_literal(status, &build_none())
}
