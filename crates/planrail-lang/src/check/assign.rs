//! Lowers assignment and mutation. A mutation is `name = operation(name, ...)`, where `name` is the receiver's
//! variable or a temporary. `alias` makes it visible through the object's other aliases.

use std::sync::Arc;

use super::Shape;
use super::lower::{
    Atom, Lower, Statements, Typed, build_assign, build_eval, build_index, build_none, build_op,
    build_optional_op,
};
use crate::Diagnostic;
use crate::ops::{BinOp, Method, Mutator, Op};
use crate::program::{Expr, Name, Span};
use crate::syntax::ast::{self, Call, Clause, Collection, Kind};

/// How many variables back a mutation updates the facts of the variable that its receiver was read from.
const MAX_ORIGINS: usize = 8;

impl Lower {
    pub fn lower_assignment(&mut self, targets: &[ast::Expr], value: &ast::Expr, out: &mut Statements) {
        if let [target] = targets
            && self.lower_name_aliases(target, value, out)
        {
            return;
        }
        if let Some((_, mutator, _)) = self.match_mutation(value)
            && Method::from_name(mutator.name()).is_none()
        {
            let error = Diagnostic::new(value.span, format!("`{}` returns no value", mutator.name()));
            self.errors.push(error.help(
                "put it on a line of its own, or build a new value with `sorted`, `+` or a comprehension",
            ));
        }
        if let [target @ ast::Expr { kind: Kind::Name(_), .. }] = targets
            && let Some(iterator) =
                value.as_call().filter(|call| self.returns_iterator(call) && !self.is_generator(value))
        {
            return self.assign_iterator(target, iterator, value.span, out);
        }
        let (lowered, shape) = match targets {
            [ast::Expr { kind: Kind::Display(..) | Kind::Slice(_), .. }] => self.lower_consumed(value),
            [ast::Expr { kind: Kind::Name(_), .. }] => self.lower_binding_value(value),
            _ => self.lower_typed(value),
        };
        if let [target] = targets {
            // The start of the next iteration would read the generator as the variable's earlier value.
            if let Shape::Generator { index, .. } = shape
                && !self.loop_lengths.is_empty()
                && let Some(name) = target.name().and_then(|text| self.find_variable(text))
                && self.flow.get(name.0).bound
            {
                self.reject_generator_value(index);
            }
            let whole = if let Kind::Comprehension(it) = &value.kind { it.item.span } else { value.span };
            if let Some(step) = self.steps.last_mut().filter(|step| step.site.span == whole) {
                step.id = target.name().map(str::to_owned);
            }
            self.bind_target(target, lowered, shape, out);
            return self.record_origins(target, value);
        }
        let name = self.store_temporary(lowered, out);
        targets.iter().for_each(|target| self.bind_target(target, Expr::Name(name), shape.clone(), out));
    }

    /// Lowers `J = json`, `D = datetime.date` or `get, limit = search, 5`. Returns false if `value` names no module,
    /// built-in or tool.
    fn lower_name_aliases(&mut self, target: &ast::Expr, value: &ast::Expr, out: &mut Statements) -> bool {
        let pairs: Vec<_> = match (&target.kind, &value.kind) {
            (Kind::Display(_, targets), Kind::Display(Collection::Tuple, values))
                if targets.len() == values.len() && !targets.iter().chain(values).any(ast::Expr::is_star) =>
            {
                targets.iter().zip(values).collect()
            }
            _ => vec![(target, value)],
        };
        let (aliases, others): (Vec<_>, Vec<_>) = pairs.into_iter().partition(|(target, value)| {
            target.name().is_some_and(|text| {
                self.resolve_reference(value).is_some()
                    || self.find_variable(text).is_none() && self.resolve_module(value).is_some()
            })
        });
        if aliases.is_empty() {
            return false;
        }
        if !others.is_empty() {
            let (targets, values) =
                others.into_iter().map(|(target, value)| (target.clone(), value.clone())).unzip();
            let build_tuple = |items, span| ast::Expr::new(Kind::Display(Collection::Tuple, items), span);
            self.lower_assignment(
                &[build_tuple(targets, target.span)],
                &build_tuple(values, value.span),
                out,
            );
        }
        for (target, value) in aliases {
            match (self.resolve_module(value), target.name()) {
                (Some(module), Some(text)) => _ = self.imports.insert(text.to_owned(), module),
                _ => {
                    let (value, shape) = self.lower_argument(value);
                    self.bind_target(target, value, shape, out);
                }
            }
        }
        true
    }

    pub fn bind_target(&mut self, target: &ast::Expr, value: Expr, shape: Shape, out: &mut Statements) {
        let span = target.span;
        match &target.kind {
            Kind::Name(text) => out.push(build_assign(self.define_variable(text, shape), value)),
            Kind::Display(Collection::Tuple | Collection::List, targets) => {
                let star = targets.iter().position(ast::Expr::is_star);
                let before = star.unwrap_or(targets.len());
                let unpack = Op::Unpack {
                    before,
                    star: star.is_some(),
                    after: targets.len().saturating_sub(before + 1),
                };
                let tuple = self.store_temporary(build_op(unpack, vec![value], span), out);
                for (index, target) in targets.iter().enumerate() {
                    let (target, shape) = match &target.kind {
                        Kind::Star(rest) if index == before => (&**rest, shape.item().list(None)),
                        _ => (target, if index < before { shape.at(index) } else { shape.item() }),
                    };
                    self.bind_target(target, build_index(Expr::Name(tuple), index, span), shape, out);
                }
            }
            Kind::Slice(_) => {
                let items = self.spill_value(value, out);
                self.emit_slice_assignment(target, items.get(), out);
            }
            _ => {
                let value = self.spill_value(value, out);
                if let Some((container, key)) = self.lower_item_target(target, out) {
                    self.emit_set_item(container, key.get(), value.get(), target, out);
                }
            }
        }
    }

    /// The name that a loop assigns. Any unpacking goes to the start of its body.
    pub fn bind_loop_variable(&mut self, target: &ast::Expr, shape: Shape, body: &mut Statements) -> Name {
        if let Some(text) = target.name() {
            return self.define_variable(text, shape);
        }
        let name = self.create_temporary();
        self.bind_target(target, Expr::Name(name), shape, body);
        name
    }

    pub fn lower_augmented_assignment(
        &mut self,
        target: &ast::Expr,
        operator: BinOp,
        value: &ast::Expr,
        span: Span,
        out: &mut Statements,
    ) {
        let (name, item) = if target.name().is_some() {
            (self.lower_receiver(target, out), None)
        } else {
            let Some((container, key)) = self.lower_item_target(target, out) else { return };
            let current = build_op(Op::Index, vec![Expr::Name(container), key.get()], target.span);
            (self.store_temporary(current, out), Some((container, key)))
        };
        let (operand, _) =
            self.lower_mutation_arguments(target, (std::slice::from_ref(value), None), |lower| {
                lower.lower_consumed(value)
            });
        let operands = vec![Expr::Name(name), operand];
        out.push(build_assign(name, build_op(Op::InPlace(operator), operands, span)));
        match (item, target.name()) {
            (Some((container, key)), _) => {
                self.emit_set_item(container, key.get(), Expr::Name(name), target, out)
            }
            (None, Some(text)) => {
                let variable = self.define_variable(text, Shape::Unknown);
                out.extend((variable != name).then(|| build_assign(variable, Expr::Name(name))));
            }
            (None, None) => {}
        }
    }

    pub fn lower_delete(&mut self, target: &ast::Expr, out: &mut Statements) {
        if target.name().is_some() {
            let error = Diagnostic::new(target.span, "a variable cannot be deleted");
            return self.errors.push(error.help("leave it as it is"));
        }
        if let Kind::Slice(_) = target.kind {
            return self.emit_slice_assignment(target, build_op(Op::Tuple, Vec::new(), target.span), out);
        }
        if let Some((container, key)) = self.lower_item_target(target, out) {
            out.push(build_assign(
                container,
                build_mutator_call("__delitem__", vec![Expr::Name(container), key.get()], target.span),
            ));
            self.record_mutation(target);
        }
    }

    /// Lowers `name := value`.
    pub fn lower_named_expression(&mut self, name: &ast::Identifier, value: &ast::Expr) -> Typed {
        self.reject_effect(name.span, "assign a variable");
        let ((value, shape), mut out) = (self.lower_typed(value), Statements::new());
        let result = self.store_temporary(value, &mut out);
        out.push(build_assign(self.define_variable(&name.text, Shape::Unknown), Expr::Name(result)));
        (Expr::Block(out.into(), result), shape)
    }

    /// The receiver, the method and the call, if `expr` calls a mutating method of a value.
    pub fn match_mutation<'a>(&self, expr: &'a ast::Expr) -> Option<(&'a ast::Expr, Mutator, &'a Call)> {
        let call = expr.as_call()?;
        let (receiver, method) = call.as_method()?;
        let mutator = Mutator::from_name(&method.text)?;
        call.callee
            .to_dotted_name()
            .is_none_or(|path| !self.is_callee(&path))
            .then_some((receiver, mutator, call))
    }

    /// Lowers a call of a mutating method as an expression.
    pub fn lower_mutation(
        &mut self,
        receiver: &ast::Expr,
        mutator: Mutator,
        call: &Call,
        span: Span,
    ) -> Typed {
        let mut out = Statements::new();
        let result = self.emit_mutation(receiver, mutator, call, span, true, &mut out);
        (self.build_block(out, result), Shape::Unknown)
    }

    /// Returns the method's value if `is_value_used`, and otherwise `None`.
    pub fn emit_mutation(
        &mut self,
        receiver: &ast::Expr,
        mutator: Mutator,
        call: &Call,
        span: Span,
        is_value_used: bool,
        out: &mut Statements,
    ) -> Expr {
        self.reject_effect(span, "mutate a value");
        let name = self.lower_receiver(receiver, out);
        let sort_key = call.find_keyword("key").filter(|_| mutator.name() == "sort");
        let mut arguments = self.lower_mutation_arguments(receiver, (&call.args, sort_key), |lower| {
            lower.lower_arguments(mutator.name(), vec![(Expr::Name(name), Shape::Unknown)], call)
        });
        let method = Method::from_name(mutator.name()).filter(|_| is_value_used);
        let mut result = build_none();
        if method.is_some() || call.find_keyword("key").is_some() {
            arguments.spill_value(self, out);
        }
        if let Some(method) = method {
            let value =
                self.build_builtin_call(|keywords| Op::Method(method, keywords), arguments.clone(), span);
            result = Expr::Name(self.store_temporary(value, out));
        }
        out.push(build_assign(
            name,
            self.build_builtin_call(|keywords| Op::Mutator(mutator, keywords), arguments, span),
        ));
        self.record_mutation(receiver);
        result
    }

    /// Declares the variable `text` if necessary, and records an assignment of a value with `shape` to it.
    pub fn define_variable(&mut self, text: &str, shape: Shape) -> Name {
        let (name, needs) = (self.declare_variable(text), self.uses.clone());
        self.record_assignment(name, shape, &needs);
        name
    }

    /// Records that the names in `target` have objects from the root variable of `value`.
    pub fn record_origins(&mut self, target: &ast::Expr, value: &ast::Expr) {
        target.visit_bound_names(&mut |text| {
            self.find_variable(text).into_iter().for_each(|name| self.record_origin(name, value))
        });
    }

    pub fn record_origin(&mut self, name: Name, value: &ast::Expr) {
        let origin = find_root_variable(value).and_then(|text| self.find_variable(text));
        self.origins.extend(origin.filter(|origin| *origin != name).map(|origin| (name, origin)));
    }

    /// The shapes of the variables that `target` is part of are now unknown, and they depend on `uses`.
    fn record_mutation(&mut self, target: &ast::Expr) {
        let root = find_root_variable(target).and_then(|text| self.find_variable(text));
        let names: Vec<_> =
            std::iter::successors(root, |name| self.origins.get(name).copied()).take(MAX_ORIGINS).collect();
        let dependencies = [&self.uses, self.get_recent_conditions()].concat();
        for name in names {
            self.flow.update(name.0, |facts| {
                if !matches!(facts.shape, Shape::Function(_) | Shape::Generator { .. }) {
                    facts.shape = Shape::Unknown;
                }
                facts.add_dependencies(&dependencies);
            });
        }
    }

    /// The name through which to mutate the value of `receiver`.
    fn lower_receiver(&mut self, receiver: &ast::Expr, out: &mut Statements) -> Name {
        // The alias analysis cannot know whether an earlier plan's result is a `defaultdict`.
        let root = find_root_variable(receiver).and_then(|text| self.find_variable(text));
        if matches!(receiver.kind, Kind::Index(..))
            && root.is_some_and(|name| name.0 as usize <= self.given.names.len())
            && let Some((container, key)) = self.lower_item_target(receiver, out)
        {
            let operands = vec![Expr::Name(container), key.get()];
            out.push(build_assign(
                container,
                build_mutator_call("__missing__", operands.clone(), receiver.span),
            ));
            return self.store_temporary(build_op(Op::Index, operands, receiver.span), out);
        }
        let value = self.lower_expr(receiver);
        let variable = receiver.name().and_then(|text| self.find_variable(text));
        let Some(name) = variable.filter(|name| !self.volatile_names.contains(name)) else {
            return self.store_temporary(value, out);
        };
        // The read may have to check that the variable is assigned.
        out.extend((!matches!(value, Expr::Name(_))).then(|| build_eval(value)));
        name
    }

    /// The container and the key of `container[key]` or `container.key`.
    fn lower_item_target(&mut self, target: &ast::Expr, out: &mut Statements) -> Option<(Name, Atom)> {
        match &target.kind {
            Kind::Attribute(container, field) => {
                Some((self.lower_receiver(container, out), Atom::Literal(field.text.as_str().into())))
            }
            Kind::Index(container, key) => {
                let (container, key) = (self.lower_receiver(container, out), self.lower_expr(key));
                Some((container, self.spill_value(key, out)))
            }
            _ => {
                let help = match target.kind {
                    Kind::Slice(_) => "build the new list with `+`",
                    _ => "assign to a name, to `name[key]` or to `name.field`; to compare, write `==`",
                };
                self.errors.push(Diagnostic::new(target.span, "this cannot be assigned to").help(help));
                None
            }
        }
    }

    fn emit_slice_assignment(&mut self, target: &ast::Expr, items: Expr, out: &mut Statements) {
        let Kind::Slice(parts) = &target.kind else { return };
        let [list, start, stop, step] = &**parts;
        if !step.as_literal().is_some_and(|step| step.is_none()) {
            let error = Diagnostic::new(target.span, "a slice with a step cannot be assigned to or deleted");
            return self.errors.push(error.help("build the new list with a comprehension"));
        }
        self.reject_effect(target.span, "mutate a value");
        let list = self.lower_receiver(list, out);
        let operands = vec![Expr::Name(list), self.lower_expr(start), self.lower_expr(stop), items];
        out.push(build_assign(list, build_mutator_call("$replace_slice", operands, target.span)));
        self.record_mutation(target);
    }

    fn emit_set_item(
        &mut self,
        container: Name,
        key: Expr,
        value: Expr,
        target: &ast::Expr,
        out: &mut Statements,
    ) {
        self.reject_effect(target.span, "mutate a value");
        // Any alias of the container may now have this field.
        if let Expr::Literal(key) = &key {
            self.tested_fields.extend(key.as_str().map(str::to_owned));
        }
        out.push(build_assign(
            container,
            build_op(Op::SetItem, vec![Expr::Name(container), key, value], target.span),
        ));
        self.record_mutation(target);
    }

    /// Calls `lower_arguments`, and rejects an argument that reads `receiver` lazily, also through a function. Python
    /// evaluates a generator and a sort key during the mutation, and Planrail before it.
    fn lower_mutation_arguments<T>(
        &mut self,
        receiver: &ast::Expr,
        (args, sort_key): (&[ast::Expr], Option<&ast::Expr>),
        lower_arguments: impl FnOnce(&mut Self) -> T,
    ) -> T {
        let generator = args
            .iter()
            .find(|arg| self.is_generator(arg) || arg.as_call().is_some_and(|call| self.is_stream(call)));
        let root = find_root_variable(receiver).unwrap_or_default();
        let variable = self.find_variable(root);
        let get_read_count = |lower: &Self| lower.read_counts.get(&variable?).copied();
        let previous_count = get_read_count(self);
        let arguments = lower_arguments(self);
        if get_read_count(self) == previous_count {
            return arguments;
        }
        if let Some(generator) = generator {
            let message = format!("this generator reads `{root}` while it is being mutated");
            self.errors.push(
                Diagnostic::new(generator.span, message)
                    .help("write a `for` loop that adds one item at a time"),
            );
        }
        if let Some(key) = sort_key.filter(|_| receiver.name().is_some()) {
            let message = "this `key=` reads the list that is being sorted, which Python empties meanwhile";
            self.errors.push(Diagnostic::new(key.span, message).help("write `xs = sorted(xs, key=...)`"));
        }
        arguments
    }
}

pub fn build_mutator_call(name: &str, args: Vec<Expr>, span: Span) -> Expr {
    build_optional_op(
        Mutator::from_name(name).map(|mutator| Op::Mutator(mutator, Arc::default())),
        args,
        span,
    )
}

/// The variable that `expr` most likely takes its objects from.
pub fn find_root_variable(expr: &ast::Expr) -> Option<&str> {
    find_root_variable(match &expr.kind {
        Kind::Name(text) => return Some(text),
        Kind::Index(base, _) | Kind::Attribute(base, _) => base,
        Kind::Slice(parts) => parts.first()?,
        Kind::Call(call) if let Some((receiver, _)) = call.as_method() => receiver,
        Kind::Call(call)
            if matches!(
                call.callee.name()?,
                "sorted" | "reversed" | "list" | "enumerate" | "min" | "max" | "next"
            ) =>
        {
            call.args.first()?
        }
        Kind::Comprehension(it) if let Some(Clause::For { items, .. }) = it.clauses.first() => items,
        _ => return None,
    })
}
