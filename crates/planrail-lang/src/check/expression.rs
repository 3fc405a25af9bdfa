//! Lowers expressions other than calls and comprehensions.

use super::assign::build_mutator_call;
use super::lower::{
    Lower, Statements, Typed, VariableFacts, build_assign, build_error_placeholder, build_if, build_op,
};
use super::{Shape, ensure_sufficient_stack};
use crate::ops::{BinOp, CmpOp, Op};
use crate::program::{Expr, Span};
use crate::syntax::ast::{self, Collection, Kind, Unary};
use crate::{Data, Diagnostic};

impl Lower {
    pub fn lower_expr(&mut self, expr: &ast::Expr) -> Expr {
        self.lower_typed(expr).0
    }

    pub fn lower_typed(&mut self, expr: &ast::Expr) -> Typed {
        let (value, shape) = self.lower_binding_value(expr);
        (value, self.escape_data_shape(shape, expr.span))
    }

    /// Lowers a value that is only bound to a name or called, so its shape may be a function or a generator.
    pub fn lower_binding_value(&mut self, expr: &ast::Expr) -> Typed {
        let condition_count = self.conditions.len();
        self.functions.inlined_size += usize::from(!self.functions.stack.is_empty());
        self.nesting_depth += 1;
        let typed = ensure_sufficient_stack(|| self.lower_kind(expr));
        self.nesting_depth -= 1;
        self.conditions.truncate(condition_count);
        typed
    }

    fn lower_kind(&mut self, expr: &ast::Expr) -> Typed {
        let span = expr.span;
        let lowered = match &expr.kind {
            Kind::Literal(value) => {
                self.strings.extend(value.as_str().map(Into::into));
                Expr::Literal(value.clone())
            }
            Kind::Name(text) => return self.lower_variable(text, span),
            Kind::FString(parts) => self.lower_f_string(parts, span),
            Kind::Field { value, conversion, spec } => {
                let args = [value].into_iter().chain(spec).map(|part| self.lower_expr(part)).collect();
                build_op(Op::Format { conversion: *conversion }, args, span)
            }
            Kind::Display(collection, items) => return self.lower_display(*collection, items, span),
            Kind::Dict(entries) => self.lower_dict(entries, span),
            Kind::Comprehension(it) if it.collection != Collection::Generator => {
                return self.lower_comprehension(it, span);
            }
            Kind::Comprehension(it) => return self.lower_generator_expression(it, span),
            Kind::Star(_) => return self.report_error(Diagnostic::new(span, "`*` cannot unpack here")),
            Kind::Lambda(function) => return self.lower_function(function),
            Kind::Named(name, value) => return self.lower_named_expression(name, value),
            Kind::Attribute(base, word) => {
                if let Some(constant) = self.module_constant(expr) {
                    return constant;
                }
                let (base, shape) = self.lower_attribute_base(base);
                return (
                    build_op(Op::Field(word.text.as_str().into()), vec![base], span),
                    self.get_field_shape(&shape, &word.text, word.span),
                );
            }
            Kind::Index(base, key) => {
                let (base, shape) = self.lower_typed(base);
                let shape = match key.as_literal().map(|key| (key.as_str(), &key.data)) {
                    Some((Some(name), _)) => self.get_field_shape(&shape, name, key.span),
                    Some((_, Data::Int(index))) => shape.at(usize::try_from(*index).unwrap_or(usize::MAX)),
                    _ => shape.item(),
                };
                return (build_op(Op::Index, vec![base, self.lower_expr(key)], span), shape);
            }
            Kind::Slice(parts) => {
                let [base, bounds @ ..] = &**parts;
                let (base, shape) = self.lower_typed(base);
                let args =
                    [base].into_iter().chain(bounds.iter().map(|bound| self.lower_expr(bound))).collect();
                let shape =
                    if let Shape::List(item, _) = shape { Shape::List(item, None) } else { Shape::Unknown };
                return (build_op(Op::Slice, args, span), shape);
            }
            Kind::Call(call) => return self.lower_call(call, span, false),
            Kind::Unary(sign, operand) => {
                let sign = match sign {
                    Unary::Not => Op::Not,
                    Unary::Minus => Op::Neg,
                    Unary::Plus => Op::Pos,
                };
                build_op(sign, vec![self.lower_expr(operand)], span)
            }
            Kind::Binary(first, rest) => self.lower_binary(first, rest, span),
            Kind::Compare(first, rest) => self.lower_comparison(first, rest, span),
            Kind::Logic { and, operands } => {
                let (result, mut out) = (self.create_temporary(), Vec::new());
                for operand in operands {
                    let next = vec![build_assign(result, self.lower_condition(operand))];
                    match (out.is_empty(), and) {
                        (true, _) => out = next,
                        (_, true) => out.push(build_if(Expr::Name(result), next, Vec::new())),
                        (_, false) => out.push(build_if(Expr::Name(result), Vec::new(), next)),
                    }
                }
                Expr::Block(out.into(), result)
            }
            Kind::Conditional(parts) => {
                let [condition, then, otherwise] = &**parts;
                let (result, condition) = (self.create_temporary(), self.lower_condition(condition));
                let [then, otherwise] =
                    [then, otherwise].map(|value| vec![build_assign(result, self.lower_expr(value))]);
                Expr::Block([build_if(condition, then, otherwise)].into(), result)
            }
        };
        (lowered, Shape::Unknown)
    }

    pub fn lower_variable(&mut self, text: &str, span: Span) -> Typed {
        let Some(name) = self.find_variable(text) else { return self.lower_predefined_name(text, span) };
        *self.read_counts.entry(name).or_default() += 1;
        if let Some(loop_depth) = self.iterators.get(&name) {
            self.record_consumption(name, *loop_depth, span);
        }
        let VariableFacts { mut bound, mut shape, needs, .. } = self.flow.get(name.0).clone();
        self.uses.extend(needs);
        if self.volatile_variables.contains(text) && !shape.is_generator() {
            self.volatile_names.insert(name);
            (bound, shape) = (false, Shape::Unknown);
        }
        if shape == Shape::Unknown {
            self.functions.escape_variable(name);
        }
        if bound {
            return (Expr::Name(name), shape);
        }
        self.checked_names.insert(name);
        (build_op(Op::RequireBound(text.into()), vec![Expr::Name(name)], span), shape)
    }

    /// Lowers a name that is not a variable. A tool's name is rejected, since it is usually a forgotten call.
    fn lower_predefined_name(&mut self, text: &str, span: Span) -> Typed {
        if let Some(context) = self.given.context.as_ref().filter(|_| text == "context") {
            let fields = context.entries().map(|(name, _)| (name.to_str().to_string(), Shape::Unknown));
            return (Expr::Literal(context.clone()), Shape::Record { fields: fields.collect(), open: false });
        }
        let is_tool = self.catalog.find_callee(text).is_some();
        if let Some(reference) =
            (!is_tool).then(|| self.lower_reference(&ast::Expr::new(Kind::Name(text.into()), span))).flatten()
        {
            return reference;
        }
        match self.constant(text) {
            Some(value) => (Expr::Literal(value), Shape::Unknown),
            None if text == "__name__" => (Expr::Literal("__main__".into()), Shape::Unknown),
            None if self.suppressed_names.contains(text) => build_error_placeholder(),
            None => self.report_error(self.describe_unknown_name(text, span)),
        }
    }

    fn describe_unknown_name(&self, text: &str, span: Span) -> Diagnostic {
        if self.catalog.find(text).is_some() || super::is_builtin(text) {
            return Diagnostic::new(span, format!("`{text}` is not a value"))
                .help(format!("call it: `{text}(...)`"));
        }
        let locals = self.locals.iter().map(|(local, _)| local);
        let names = self.variables.keys().chain(locals).map(String::as_str).chain(["True", "False", "None"]);
        let mut error = Diagnostic::new(span, format!("unknown name `{text}`")).suggest(text, names, None);
        error.help.get_or_insert_with(|| "assign it first, or put it in quotes if it is text".into());
        error
    }

    /// The noun for a record with `fields` in a diagnostic.
    fn name_record(&self, fields: &[(String, Shape)]) -> &'static str {
        let names = fields.iter().map(|(name, _)| Some(name.as_str()));
        match &self.given.context {
            Some(context) if context.entries().map(|(name, _)| name.as_str()).eq(names) => "run's `context`",
            _ => "result",
        }
    }

    fn get_field_shape(&mut self, shape: &Shape, name: &str, span: Span) -> Shape {
        if let Some(shape) = shape.field(name) {
            return shape;
        }
        if self.flow.in_try() || self.tested_fields.contains(name) {
            return Shape::Unknown;
        }
        let lacks = |what: &str| Diagnostic::new(span, format!("this {what} has no field `{name}`"));
        self.report_error(match shape {
            Shape::Record { fields, .. } => lacks(self.name_record(fields)).suggest(
                name,
                fields.iter().map(|(field, _)| field.as_str()),
                Some("its fields are"),
            ),
            Shape::Scalar("str") => {
                lacks("str").help(format!("ask for a dict: `returns={{\"{name}\": str}}`"))
            }
            Shape::Scalar(type_name) => lacks(type_name).help("use the value itself"),
            // The attributes of a range.
            _ if matches!(name, "start" | "stop" | "step") && shape.item() == Shape::Unknown => {
                return Shape::Unknown;
            }
            _ => lacks("list").help("take an item with `[0]`, or loop over it"),
        })
        .1
    }

    fn lower_f_string(&mut self, parts: &[ast::Expr], span: Span) -> Expr {
        self.strings
            .insert(parts.iter().map(|part| part.as_string().unwrap_or("{}")).collect::<String>().into());
        let lower = |part: &ast::Expr| {
            part.as_literal().cloned().map_or_else(|| self.lower_expr(part), Expr::Literal)
        };
        match <[_; 1]>::try_from(parts.iter().map(lower).collect::<Vec<_>>()) {
            Ok([only]) => only,
            Err(parts) => build_op(Op::Concat, parts, span),
        }
    }

    pub fn lower_display(&mut self, collection: Collection, items: &[ast::Expr], span: Span) -> Typed {
        let (build, convert) = match collection {
            Collection::Tuple => (Op::Tuple, Some("tuple")),
            Collection::Set => (Op::Set, Some("set")),
            _ => (Op::List, None),
        };
        if !items.iter().any(ast::Expr::is_star) {
            let (values, shapes): (_, Vec<_>) = items.iter().map(|item| self.lower_typed(item)).unzip();
            let common = shapes.first().filter(|first| shapes.iter().all(|shape| shape == *first));
            let shape = match collection {
                Collection::Set => Shape::Unknown,
                _ => common.cloned().unwrap_or_default().list(Some(items.len() as u64)),
            };
            return (build_op(build, values, span), shape);
        }
        let mut out = Vec::new();
        let list = self.store_temporary(build_op(Op::List, Vec::new(), span), &mut out);
        for item in items {
            let (method, value) = match &item.kind {
                Kind::Star(many) => ("extend", self.lower_consumed(many).0),
                _ => ("append", self.lower_expr(item)),
            };
            out.push(build_assign(
                list,
                build_mutator_call(method, vec![Expr::Name(list), value], item.span),
            ));
        }
        let list = Expr::Block(out.into(), list);
        (
            convert
                .into_iter()
                .fold(list, |list, name| super::lower::build_function_call(name, vec![list], span)),
            Shape::Unknown,
        )
    }

    fn lower_dict(&mut self, entries: &[(Option<ast::Expr>, ast::Expr)], span: Span) -> Expr {
        let (mut merged, mut run) = (Vec::new(), Vec::new());
        for (key, value) in entries {
            match key {
                Some(key) => run.extend([self.lower_expr(key), self.lower_expr(value)]),
                None => merged
                    .extend([build_op(Op::Dict, std::mem::take(&mut run), span), self.lower_expr(value)]),
            }
        }
        let last = build_op(Op::Dict, run, span);
        if merged.is_empty() {
            return last;
        }
        merged.push(last);
        merged.retain(
            |part| !matches!(part, Expr::Literal(it) if matches!(it.data, Data::Dict(_)) && !it.is_truthy()),
        );
        build_op(Op::Merge, merged, span)
    }

    fn lower_binary(&mut self, first: &ast::Expr, rest: &[(BinOp, ast::Expr)], span: Span) -> Expr {
        /// A longer chain goes through a temporary, so that the program stays shallow.
        const NESTED: usize = 4;
        let mut out = Statements::new();
        let mut value = self.lower_expr(first);
        for (index, (operator, operand)) in rest.iter().enumerate() {
            if index > 0 && index % NESTED == 0 {
                value = self.spill_value(value, &mut out).get();
            }
            let span = if index + 1 == rest.len() { span } else { span.to(operand.span) };
            value = build_op(Op::Binary(*operator), vec![value, self.lower_expr(operand)], span);
        }
        self.build_block(out, value)
    }

    fn lower_comparison(&mut self, first: &ast::Expr, rest: &[(CmpOp, ast::Expr)], span: Span) -> Expr {
        let left = self.lower_expr(first);
        if let [(operator, right)] = rest {
            let searches = matches!(operator, CmpOp::In | CmpOp::NotIn);
            self.tested_fields.extend(first.as_string().filter(|_| searches).map(str::to_owned));
            let right = if searches { self.lower_iterable(right).0 } else { self.lower_expr(right) };
            return build_op(Op::Compare(*operator), vec![left, right], span);
        }
        let (result, mut out) = (self.create_temporary(), Statements::new());
        let mut left = self.spill_value(left, &mut out);
        for (index, (operator, right)) in rest.iter().enumerate() {
            let (right, mut link) = (self.lower_expr(right), Statements::new());
            let right = self.spill_value(right, &mut link);
            link.push(build_assign(
                result,
                build_op(Op::Compare(*operator), vec![left.get(), right.get()], span),
            ));
            out.extend(if index == 0 { link } else { vec![build_if(Expr::Name(result), link, Vec::new())] });
            left = right;
        }
        Expr::Block(out.into(), result)
    }
}
