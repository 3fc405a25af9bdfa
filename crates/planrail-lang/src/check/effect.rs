//! Lowers `print` and `time.sleep`.

use std::sync::Arc;

use super::Shape;
use super::assign::build_mutator_call;
use super::lower::{
    Lower, Statements, Typed, build_assign, build_for, build_guard, build_if, build_literal, build_none,
    build_op, build_optional_op, build_record,
};
use super::special::bind_arguments;
use super::statement::is_text_literal;
use crate::ops::{BinOp, CmpOp, Method, Op};
use crate::program::{Callee, Expr, MAX_SLEEP_SECONDS, Name, Span, Stmt, StmtKind};
use crate::syntax::ast::{Call, Collection};
use crate::{Diagnostic, ErrorClass};

/// What a plan has printed.
#[derive(Clone, Copy)]
pub struct PrintedText {
    /// The hidden variable with all of the text.
    pub name: Name,
    /// Every argument of `print` so far is a string literal or an f-string.
    pub is_literal: bool,
}

impl Lower {
    pub fn lower_print(&mut self, call: &Call, span: Span) -> Typed {
        self.reject_effect(span, "print");
        let mut out = Statements::new();
        let values = self.lower_display(Collection::Tuple, &call.args, span).0;
        let values = self.spill_value(values, &mut out);
        let (mut separator, mut end) = (build_literal(" "), build_literal("\n"));
        let mut is_stdout = true;
        for (keyword, value) in &call.keywords {
            match keyword.as_ref().map(|keyword| keyword.text.as_str()) {
                Some("sep" | "end") if value.as_literal().is_some_and(|it| it.is_none()) => {}
                Some("sep") => separator = self.lower_expr(value),
                Some("end") => end = self.lower_expr(value),
                Some("flush") => {}
                Some("file")
                    if let Some(stream @ ("sys.stdout" | "sys.stderr")) =
                        value.to_dotted_name().as_deref() =>
                {
                    is_stdout = stream == "sys.stdout";
                }
                _ => self.errors.push(Diagnostic::new(
                    value.span,
                    "`print` takes only the options `sep`, `end` and `flush`",
                )),
            }
        }
        let (pieces, value) =
            (self.store_temporary(build_op(Op::List, Vec::new(), span), &mut out), self.create_temporary());
        let piece = build_op(Op::Format { conversion: Some('s') }, vec![Expr::Name(value)], span);
        let append =
            build_assign(pieces, build_mutator_call("append", vec![Expr::Name(pieces), piece], span));
        out.push(build_for(value, values.get(), vec![append], span));
        let line = build_method_call("join", vec![separator, Expr::Name(pieces)], span);
        let text = Expr::Name(
            self.store_temporary(build_op(Op::Binary(BinOp::Add), vec![line, end], span), &mut out),
        );

        if is_stdout {
            let mut printed = self.declare_printed_text();
            printed.is_literal &= call.args.iter().all(|arg| is_text_literal(arg, &build_none()));
            self.printed = Some(printed);
            let all_text = build_op(Op::Concat, vec![Expr::Name(printed.name), text.clone()], span);
            out.push(build_assign(printed.name, all_text));
        }
        out.push(Stmt::new(StmtKind::Print(text)));
        (self.build_block(out, build_none()), Shape::Unknown)
    }

    pub fn declare_printed_text(&mut self) -> PrintedText {
        let printed =
            self.printed.unwrap_or_else(|| PrintedText { name: self.create_persistent(), is_literal: true });
        *self.printed.insert(printed)
    }

    /// The plan's value without a `return`: the printed text without its last newline, or `fallback` if there is none.
    pub fn build_printed_value(&mut self, printed: Name, fallback: Expr) -> Expr {
        let (result, span) = (self.create_temporary(), Span::default());
        let text = build_method_call("removesuffix", vec![Expr::Name(printed), build_literal("\n")], span);
        let choice = build_if(
            Expr::Name(printed),
            vec![build_assign(result, text)],
            vec![build_assign(result, fallback)],
        );
        Expr::Block([choice].into(), result)
    }

    pub fn lower_sleep(&mut self, call: &Call, span: Span) -> Typed {
        let seconds = match bind_arguments(call, "time.sleep(seconds)", []) {
            Ok((seconds, [])) => seconds,
            Err(error) => return self.report_error(error),
        };
        let (mark, mut out) = (self.uses.len(), Statements::new());
        let seconds =
            build_op(Op::Binary(BinOp::Add), vec![self.lower_expr(seconds), build_literal(0.0)], span);
        let seconds = Expr::Name(self.store_temporary(seconds, &mut out));
        let compare = |operator, bound: f64| {
            build_op(Op::Compare(operator), vec![seconds.clone(), build_literal(bound)], span)
        };
        out.push(build_guard(
            compare(CmpOp::Ge, 0.0),
            ErrorClass::Value,
            "the duration of `time.sleep` is negative",
            span,
        ));
        let is_within_limit = compare(CmpOp::Le, f64::from(MAX_SLEEP_SECONDS));
        out.push(build_guard(
            is_within_limit,
            ErrorClass::Limit,
            "`time.sleep` exceeds the limit of 365 days",
            span,
        ));
        self.advance_clock(seconds.clone(), span, &mut out);
        let args = self.build_block(out, build_record(vec![("seconds", seconds)], span));
        (self.add_call_site(Callee::Sleep, args, span, mark), Shape::Unknown)
    }
}

fn build_method_call(name: &str, args: Vec<Expr>, span: Span) -> Expr {
    build_optional_op(Method::from_name(name).map(|method| Op::Method(method, Arc::default())), args, span)
}
