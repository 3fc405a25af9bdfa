//! Lowers comprehensions, and the built-ins that stop early, to loops.

use std::sync::Arc;

use super::assign::build_mutator_call;
use super::lower::{
    Lower, Statements, Typed, build_assign, build_exit, build_for, build_function_call, build_guard,
    build_if, build_literal, build_none, build_op,
};
use super::{Shape, ensure_sufficient_stack};
use crate::ops::Op;
use crate::program::{Exit, Expr, Name, Span, Stmt, StmtKind};
use crate::syntax::ast::{self, Clause, Collection, Comprehension};
use crate::{Diagnostic, ErrorClass};

impl Lower {
    /// Lowers a value that is looped over once, so it may be an iterator. Its shape may be a generator.
    pub fn lower_lazy_iterable(&mut self, expr: &ast::Expr) -> Typed {
        let (value, shape) = match expr.as_call().filter(|_| !self.is_generator(expr)) {
            Some(call) => ensure_sufficient_stack(|| self.lower_call(call, expr.span, true)),
            None => self.lower_binding_value(expr),
        };
        (value, if shape.is_generator() { shape } else { self.escape_data_shape(shape, expr.span) })
    }

    /// As `lower_lazy_iterable`, but a generator is evaluated to a list, ahead of the loop that reads it.
    pub fn lower_iterable(&mut self, expr: &ast::Expr) -> Typed {
        let items = self.lower_lazy_iterable(expr);
        self.restrict_calls(|lower| lower.exhaust_generator(items, expr.span))
    }

    /// Lowers a value that is read to its end before anything else happens, so a generator is as good as a list.
    pub fn lower_consumed(&mut self, expr: &ast::Expr) -> Typed {
        if let Some(generator) = expr.as_generator() {
            return self.lower_comprehension(generator, expr.span);
        }
        let items = self.lower_lazy_iterable(expr);
        self.exhaust_generator(items, expr.span)
    }

    fn exhaust_generator(&mut self, items: Typed, span: Span) -> Typed {
        if items.1.is_generator() { self.pass_to_prelude("$to_list", items, span) } else { items }
    }

    pub fn lower_comprehension(&mut self, it: &Comprehension, span: Span) -> Typed {
        if self.has_generator_clause(it) {
            let generator = self.lower_generator_expression(it, span);
            let items = self.exhaust_generator(generator, span).0;
            let value = match it.collection {
                Collection::Dict => build_function_call("dict", vec![items], span),
                Collection::Set => build_function_call("set", vec![items], span),
                _ => items,
            };
            return (value, Shape::Unknown);
        }
        let (empty, add) = match it.collection {
            Collection::Dict => (Op::Dict, ""),
            Collection::Set => (Op::Set, "add"),
            _ => (Op::List, "append"),
        };
        let mut out = Vec::new();
        let result = self.store_temporary(build_op(empty, Vec::new(), span), &mut out);
        let (outer, mut shape) = (self.loop_lengths.len(), Shape::Unknown);
        out.extend(self.lower_clauses(&it.clauses, None, &mut |lower| {
            let key = it.key.as_ref().map(|key| lower.lower_expr(key));
            let (item, item_shape) = lower.lower_typed(&it.item);
            if add == "append" {
                let length = if it.clauses.len() == 1 {
                    lower.loop_lengths.get(outer).copied().flatten()
                } else {
                    None
                };
                shape = item_shape.list(length);
            }
            let grown = match key {
                Some(key) => build_op(Op::SetItem, vec![Expr::Name(result), key, item], span),
                None => build_mutator_call(add, vec![Expr::Name(result), item], span),
            };
            vec![build_assign(result, grown)]
        }));
        (Expr::Block(out.into(), result), shape)
    }

    /// `any` if `is_any`, else `all`.
    pub fn lower_any_or_all(&mut self, is_any: bool, items: &ast::Expr) -> Expr {
        if self.needs_generator_loop(items) {
            let function = if is_any { "$has_truthy_item" } else { "$has_only_truthy_items" };
            return self.call_prelude(function, [items.clone()], items.span).0;
        }
        let mut out = Vec::new();
        let result = self.store_temporary(build_literal(!is_any), &mut out);
        self.lower_search_loop(items, &mut out, &mut |(item, _), mut stop| {
            stop.insert(0, build_assign(result, build_literal(is_any)));
            vec![if is_any { build_if(item, stop, Vec::new()) } else { build_if(item, Vec::new(), stop) }]
        });
        Expr::Block(out.into(), result)
    }

    pub fn lower_next(&mut self, items: &ast::Expr, default: Option<&ast::Expr>, span: Span) -> Typed {
        if self.needs_generator_loop(items) {
            let function = if default.is_some() { "$get_first_item_or" } else { "$get_first_item" };
            return self.call_prelude(function, [items].into_iter().chain(default).cloned(), span);
        }
        if items.as_generator().is_none()
            && !items.as_call().is_some_and(|call| self.returns_iterator(call) || self.is_stream(call))
        {
            let error = Diagnostic::new(items.span, "`next` needs a generator");
            return self.report_error(error.help("write `next(x for x in items)`, or `items[0]`"));
        }
        let (mut out, mut shape) = (Vec::new(), Shape::Unknown);
        let start = default.map_or(build_none(), |default| self.lower_expr(default));
        let result = self.store_temporary(start, &mut out);
        let found = default.is_none().then(|| self.store_temporary(build_literal(false), &mut out));
        self.lower_search_loop(items, &mut out, &mut |(item, item_shape), stop| {
            shape = item_shape;
            [build_assign(result, item)]
                .into_iter()
                .chain(found.map(|it| build_assign(it, build_literal(true))))
                .chain(stop)
                .collect()
        });
        if default.is_some_and(|default| default.as_literal().is_none()) {
            self.hoist_loop_items(&mut out);
        }
        out.extend(found.map(|found| {
            build_guard(Expr::Name(found), ErrorClass::StopIteration, "`next()` found no item", span)
        }));
        let exact = default.is_none_or(|default| default.as_literal().is_some());
        (Expr::Block(out.into(), result), if exact { shape } else { Shape::Unknown })
    }

    /// Whether `items` is a generator that `lower_search_loop` cannot lower to plain loops.
    fn needs_generator_loop(&self, items: &ast::Expr) -> bool {
        items.as_generator().map_or_else(|| self.is_generator(items), |it| self.has_generator_clause(it))
    }

    /// Moves the items of the closing loop to the start, as Python finds a generator's items before a later argument.
    fn hoist_loop_items(&mut self, out: &mut Statements) {
        let Some(last) = out.pop() else { return };
        match Arc::try_unwrap(last) {
            Ok(Stmt { kind: StmtKind::For { name, items, body, span, kind }, .. }) => {
                let source = self.create_temporary();
                out.insert(0, build_assign(source, items));
                out.push(Stmt::new(StmtKind::For { name, items: Expr::Name(source), body, span, kind }));
            }
            other => out.push(other.map_or_else(|shared| shared, Arc::new)),
        }
    }

    /// Loops over the items. `body` is given each item, and the statements that end the search.
    fn lower_search_loop(
        &mut self,
        items: &ast::Expr,
        out: &mut Statements,
        body: &mut dyn FnMut(Typed, Statements) -> Statements,
    ) {
        let Some(generator) = items.as_generator() else {
            let (stream, name, mut inner) =
                (self.lower_stream(items), self.create_temporary(), Statements::new());
            self.loop_lengths.push(stream.shape.length());
            let item = self.apply_stages(&stream, name, &mut inner);
            self.loop_lengths.pop();
            inner.extend(body(item, vec![build_exit(Exit::Break)]));
            return out.push(build_for(name, stream.source, inner, items.span));
        };
        let nested = generator.clauses.iter().skip(1).any(|clause| matches!(clause, Clause::For { .. }));
        let done = nested.then(|| self.store_temporary(build_literal(false), out));
        out.extend(self.lower_clauses(&generator.clauses, done.map(|done| (done, false)), &mut |lower| {
            let stop = done
                .map(|done| build_assign(done, build_literal(true)))
                .into_iter()
                .chain([build_exit(Exit::Break)]);
            body(lower.lower_typed(&generator.item), stop.collect())
        }));
    }

    /// `done` is the flag that ends every loop, with whether one is open already.
    fn lower_clauses(
        &mut self,
        clauses: &[Clause],
        done: Option<(Name, bool)>,
        body: &mut dyn FnMut(&mut Self) -> Statements,
    ) -> Statements {
        let Some((clause, rest)) = clauses.split_first() else { return body(self) };
        let outer = (self.locals.len(), self.conditions.len(), self.uses.len());
        let out = ensure_sufficient_stack(|| match clause {
            Clause::If(condition) => {
                let (filter, condition) = (Some(condition.span), self.lower_condition(condition));
                let then = self.lower_clauses(rest, done, body).into();
                vec![Stmt::new(StmtKind::If { condition, then, otherwise: [].into(), filter })]
            }
            Clause::For { target, items } => {
                let stream = self.lower_stream(items);
                self.add_control_dependencies(outer.2);
                target.visit_bound_names(&mut |text| _ = self.declare_local(text));
                let mut inner = Vec::new();
                // The variable needs only the items, not all that the statement has used so far.
                let earlier = std::mem::take(&mut self.uses);
                self.loop_lengths.push(stream.shape.length());
                let name = self.bind_stream_item(&stream, target, &mut inner);
                self.uses = [earlier, std::mem::take(&mut self.uses)].concat();
                inner.extend(self.lower_clauses(rest, done.map(|(done, _)| (done, true)), body));
                self.loop_lengths.pop();
                let mut out = vec![build_for(name, stream.source, inner, items.span)];
                if let Some((done, true)) = done {
                    out.push(build_if(Expr::Name(done), vec![build_exit(Exit::Break)], Vec::new()));
                }
                out
            }
        });
        self.locals.truncate(outer.0);
        self.conditions.truncate(outer.1);
        out
    }
}
