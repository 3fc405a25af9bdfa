//! Lowers the library functions that take or return a function, and CSV writers.

use std::sync::Arc;

use super::Shape;
use super::assign::build_mutator_call;
use super::function::Callable;
use super::lower::{
    Lower, Statements, Typed, build_assign, build_exit, build_for, build_function_call, build_guard,
    build_if, build_literal, build_none, build_op,
};
use super::special::bind_arguments;
use super::synthesis::SyntaxBuilder;
use crate::ops::{CmpOp, Function, Op};
use crate::program::{Exit, Expr, Name, Span, Stmt};
use crate::syntax::ast::{self, Call, Collection, Kind};
use crate::{Diagnostic, ErrorClass};

type Checked = Result<Typed, Diagnostic>;

/// The members of modules that the checker lowers, and that have no `Function`.
pub const LOWERED_MEMBERS: &[&str] = &[
    "collections.namedtuple",
    "functools.partial",
    "functools.reduce",
    "itertools.dropwhile",
    "itertools.filterfalse",
    "itertools.starmap",
    "itertools.takewhile",
    "operator.attrgetter",
    "operator.itemgetter",
    "sys.exit",
    "time.sleep",
];

impl Lower {
    /// Returns `None` if the function `name`, with these arguments, is an ordinary built-in.
    pub fn lower_library_call(&mut self, name: &str, call: &Call, span: Span) -> Option<Typed> {
        let syntax = SyntaxBuilder(span);
        let result = match name {
            "collections.namedtuple" => {
                syntax.build_tuple_class(call).map(|it| self.lower_binding_value(&it))
            }
            "functools.partial" => syntax.build_partial(call).map(|it| self.lower_binding_value(&it)),
            "operator.attrgetter" | "operator.itemgetter" => {
                syntax.build_getter(name, call).map(|it| self.lower_binding_value(&it))
            }
            "csv.writer" | "csv.DictWriter" => self.lower_csv_writer(name, call, span),
            "functools.reduce" => self.lower_reduce(call, span),
            "itertools.accumulate" if call.args.len() > 1 || call.find_keyword("func").is_some() => {
                self.lower_accumulate(call, span)
            }
            "itertools.dropwhile" | "itertools.filterfalse" | "itertools.starmap" | "itertools.takewhile" => {
                self.lower_item_function(name, call, span)
            }
            "itertools.groupby" if let [items, key] = call.args.as_slice() => {
                let keywords =
                    [&call.keywords[..], &[(Some(syntax.build_identifier("key")), key.clone())]].concat();
                let call = Call { callee: call.callee.clone(), args: vec![items.clone()], keywords };
                Ok(self.lower_function_call(Function::from_name(name)?, &call, span))
            }
            "itertools.islice" => return self.lower_iterator_step("$take", call, span),
            "re.sub" | "re.subn" if self.has_replacement_function(call, 1) => {
                self.lower_substitution(name, call, span)
            }
            _ => return self.lower_prelude_call(name, call, span),
        };
        Some(result.unwrap_or_else(|error| self.report_error(error)))
    }

    /// Returns `None` if `method`, with these arguments, is an ordinary method.
    pub fn lower_library_method(
        &mut self,
        receiver: &ast::Expr,
        method: &str,
        call: &Call,
        span: Span,
    ) -> Option<Typed> {
        let result = match method {
            "sub" | "subn" if self.has_replacement_function(call, 0) => {
                let args = [std::slice::from_ref(receiver), &call.args].concat();
                self.lower_substitution(method, &Call { args, ..call.clone() }, span)
            }
            "writerow" | "writerows" | "writeheader" => self.lower_csv_write(receiver, method, call, span),
            _ => return None,
        };
        Some(result.unwrap_or_else(|error| self.report_error(error)))
    }

    /// A writer is a tuple of its stream and its options.
    fn lower_csv_writer(&mut self, name: &str, call: &Call, span: Span) -> Checked {
        let Some((stream, args)) = call.args.split_first() else {
            return Err(
                Diagnostic::new(span, format!("`{name}` needs a stream")).help("pass an `io.StringIO()`")
            );
        };
        let stream = self.lower_expr(stream);
        let options =
            self.lower_with_leading(name, Vec::new(), &Call { args: args.to_vec(), ..call.clone() }, span).0;
        Ok((build_op(Op::Tuple, vec![stream, options], span), Shape::Unknown))
    }

    fn lower_csv_write(&mut self, writer: &ast::Expr, method: &str, call: &Call, span: Span) -> Checked {
        let (syntax, local_count, mut out) = (SyntaxBuilder(span), self.locals.len(), Statements::new());
        let rows = match (method, call.args.as_slice(), call.keywords.is_empty()) {
            ("writeheader", [], true) => None,
            ("writerow", [row], true) => {
                Some(syntax.build(Kind::Display(Collection::List, vec![row.clone()])))
            }
            ("writerows", [rows], true) => Some(rows.clone()),
            _ => {
                return Err(Diagnostic::new(
                    span,
                    format!("`{method}` has the wrong number of positional arguments"),
                ));
            }
        };
        let writer = self.lower_typed(writer);
        let writer = self.bind_hidden_local(writer, span, &mut out);
        let [stream, options] =
            [0, 1].map(|index| syntax.build_index(writer.clone(), syntax.build_literal(index)));
        let function =
            syntax.build_name(if rows.is_some() { "$csv.format_rows" } else { "$csv.format_header" });
        let text = syntax.build_call(function, [options].into_iter().chain(rows));
        let write = syntax.build(Kind::Attribute(stream.into(), syntax.build_identifier("write")));
        let mut result = self.lower_expr(&syntax.build_call(write, [text]));
        self.locals.truncate(local_count);
        if method == "writerows" {
            self.store_temporary(std::mem::replace(&mut result, build_none()), &mut out);
        }
        Ok((self.build_block(out, result), Shape::Unknown))
    }

    fn lower_reduce(&mut self, call: &Call, span: Span) -> Checked {
        let usage = "reduce(function, iterable, initial)";
        let (function, [Some(items), initial]) = bind_arguments(call, usage, ["iterable", "initial"])? else {
            return Err(Diagnostic::new(span, "`reduce` needs an iterable").help(format!("write `{usage}`")));
        };
        let mut out = Statements::new();
        let Some(function) = self.lower_callable(function, &mut out) else {
            return Ok(self.check_arguments(call));
        };
        let items = self.lower_consumed(items).0;
        let items = self.spill_value(items, &mut out).get();
        let first = initial.map_or_else(build_none, |initial| self.lower_expr(initial));
        let total = self.store_temporary(first, &mut out);
        let has_total = self.store_temporary(build_literal(initial.is_some()), &mut out);
        let (item, body) = self.build_fold_step(&function, total, has_total, span);
        out.push(build_for(item, items, body, span));
        out.push(build_guard(
            Expr::Name(has_total),
            ErrorClass::Type,
            "`reduce()` was given no items and no `initial`",
            span,
        ));
        Ok((Expr::Block(out.into(), total), Shape::Unknown))
    }

    fn lower_accumulate(&mut self, call: &Call, span: Span) -> Checked {
        let (items, [function, initial]) =
            bind_arguments(call, "accumulate(iterable, func, initial)", ["func", "initial"])?;
        let (items, mut out) = (self.lower_consumed(items).0, Statements::new());
        let items = self.spill_value(items, &mut out).get();
        let Some(function) = function.and_then(|it| self.lower_callable(it, &mut out)) else {
            return Ok(self.check_arguments(call));
        };
        let first = initial.map_or_else(build_none, |initial| self.lower_expr(initial));
        let total = self.store_temporary(first, &mut out);
        let has_total = build_op(Op::Compare(CmpOp::IsNot), vec![Expr::Name(total), build_none()], span);
        let has_total = self.store_temporary(has_total, &mut out);
        let totals = self.store_temporary(build_op(Op::List, Vec::new(), span), &mut out);
        out.push(build_if(
            Expr::Name(has_total),
            vec![build_append(totals, Expr::Name(total), span)],
            Vec::new(),
        ));
        let (item, mut body) =
            self.restrict_calls(|lower| lower.build_fold_step(&function, total, has_total, span));
        body.push(build_append(totals, Expr::Name(total), span));
        out.push(build_for(item, items, body, span));
        Ok((Expr::Block(out.into(), totals), Shape::Unknown))
    }

    /// The variable and the body of a loop that folds each item into `total`.
    fn build_fold_step(
        &mut self,
        function: &Callable,
        total: Name,
        has_total: Name,
        span: Span,
    ) -> (Name, Statements) {
        let item = self.create_temporary();
        self.loop_lengths.push(None);
        let next = self
            .call_callable(
                function,
                [total, item].map(|name| (Expr::Name(name), Shape::Unknown)).into(),
                span,
            )
            .0;
        self.loop_lengths.pop();
        let start = vec![build_assign(total, Expr::Name(item)), build_assign(has_total, build_literal(true))];
        (item, vec![build_if(Expr::Name(has_total), vec![build_assign(total, next)], start)])
    }

    /// Lowers `dropwhile`, `filterfalse`, `starmap` or `takewhile` to the list of its items.
    fn lower_item_function(&mut self, name: &str, call: &Call, span: Span) -> Checked {
        let ([function, items], []) = (call.args.as_slice(), call.keywords.as_slice()) else {
            return Err(Diagnostic::new(span, format!("`{name}` needs a function and an iterable")));
        };
        let (syntax, mut out) = (SyntaxBuilder(span), Statements::new());
        let function = match function.as_literal() {
            _ if name == "itertools.starmap" => {
                let arguments = syntax.build(Kind::Star(syntax.build_name("$item").into()));
                syntax.build_lambda(
                    vec![syntax.build_parameter("$item", None)],
                    syntax.build_call(function.clone(), [arguments]),
                )
            }
            Some(literal) if literal.is_none() && name == "itertools.filterfalse" => {
                syntax.build_name("bool")
            }
            _ => function.clone(),
        };
        let Some(function) = self.lower_callable(&function, &mut out) else {
            return Ok(self.check_arguments(call));
        };
        let (items, shape) = self.lower_consumed(items);
        let (item, list) =
            (self.create_temporary(), self.store_temporary(build_op(Op::List, Vec::new(), span), &mut out));
        self.loop_lengths.push(None);
        let result = self.restrict_calls(|lower| {
            lower.call_callable(&function, vec![(Expr::Name(item), shape.item())], span).0
        });
        self.loop_lengths.pop();
        let append = || vec![build_append(list, Expr::Name(item), span)];
        let step = match name {
            "itertools.starmap" => build_append(list, result, span),
            "itertools.filterfalse" => build_if(result, Vec::new(), append()),
            "itertools.takewhile" => build_if(result, append(), vec![build_exit(Exit::Break)]),
            _ => build_if(Expr::Name(list), append(), vec![build_if(result, Vec::new(), append())]),
        };
        out.push(build_for(item, items, vec![step], span));
        Ok((Expr::Block(out.into(), list), Shape::Unknown))
    }

    /// For an iterator that Python evaluates lazily and Planrail eagerly, so its calls could not keep their order.
    pub fn restrict_calls<T>(&mut self, lower: impl FnOnce(&mut Self) -> T) -> T {
        let outer = self.call_restriction.replace(
            "this iterator is evaluated eagerly, so it cannot make calls; write a `for` loop or a list",
        );
        let lowered = lower(self);
        self.call_restriction = outer;
        lowered
    }

    fn has_replacement_function(&self, call: &Call, index: usize) -> bool {
        call.args.get(index).or(call.find_keyword("repl")).is_some_and(|replacement| {
            match replacement.name() {
                Some(text) if let Some(name) = self.find_variable(text) => self.functions.is_assigned(name),
                _ => matches!(replacement.kind, Kind::Lambda(_)),
            }
        })
    }

    fn lower_substitution(&mut self, name: &str, call: &Call, span: Span) -> Checked {
        let usage = "sub(pattern, repl, string, count, flags)";
        let (pattern, [Some(function), Some(text), count, flags]) =
            bind_arguments(call, usage, ["repl", "string", "count", "flags"])?
        else {
            return Err(Diagnostic::new(span, "`sub` needs a string").help(format!("write `{usage}`")));
        };
        let (pattern, mut out) = (self.lower_expr(pattern), Statements::new());
        let pattern = self.spill_value(pattern, &mut out).get();
        let Some(function) = self.lower_callable(function, &mut out) else {
            return Ok(self.check_arguments(call));
        };
        let text = self.lower_expr(text);
        let text = Expr::Name(self.store_temporary(text, &mut out));
        let args = [count, flags]
            .map(|option| option.cloned().unwrap_or_else(|| SyntaxBuilder(span).build_literal(0)))
            .into();
        let options = Call { callee: call.callee.clone(), args, keywords: Vec::new() };
        let matches =
            self.lower_with_leading("$re.find_matches", vec![pattern, text.clone()], &options, span).0;
        let matches = Expr::Name(self.store_temporary(matches, &mut out));
        let (found, list) =
            (self.create_temporary(), self.store_temporary(build_op(Op::List, Vec::new(), span), &mut out));
        self.loop_lengths.push(None);
        let replacement = self.call_callable(&function, vec![(Expr::Name(found), Shape::Unknown)], span).0;
        self.loop_lengths.pop();
        out.push(build_for(found, matches.clone(), vec![build_append(list, replacement, span)], span));
        let mut result = build_function_call("$re.splice", vec![text, matches, Expr::Name(list)], span);
        if name.ends_with("subn") {
            result = build_op(
                Op::Tuple,
                vec![result, build_function_call("len", vec![Expr::Name(list)], span)],
                span,
            );
        }
        Ok((self.build_block(out, result), Shape::Unknown))
    }

    /// Lowers a call of the function `name`, where `leading` precede the arguments of `call`.
    fn lower_with_leading(&mut self, name: &str, leading: Vec<Expr>, call: &Call, span: Span) -> Typed {
        let Some(function) = Function::from_name(name) else { return self.check_arguments(call) };
        let arguments = self.lower_arguments(
            name,
            leading.into_iter().map(|value| (value, Shape::Unknown)).collect(),
            call,
        );
        (
            self.build_builtin_call(|keywords| Op::Function(function, keywords), arguments, span),
            Shape::Unknown,
        )
    }
}

fn build_append(list: Name, item: Expr, span: Span) -> Arc<Stmt> {
    build_assign(list, build_mutator_call("append", vec![Expr::Name(list), item], span))
}
