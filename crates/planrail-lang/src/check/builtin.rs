//! Lowers calls of Python's functions and methods.

use std::sync::Arc;

use super::Shape;
use super::assign::build_mutator_call;
use super::lower::{
    Atom, Lower, Statements, Typed, build_assign, build_eval, build_for, build_function_call, build_guard,
    build_literal, build_op, build_record,
};
use crate::ops::{BinOp, CmpOp, Function, Keywords, Method, Mutator, Op};
use crate::program::{Expr, Span};
use crate::syntax::ast::{self, Call, Collection, Identifier};
use crate::{Data, Diagnostic, ErrorClass, Fuel, Slice, Value};

/// The lowered arguments of a built-in, a receiver first.
#[derive(Clone, Default)]
pub struct Arguments {
    /// The statements to run before the arguments are evaluated.
    before: Statements,
    values: Vec<Expr>,
    shapes: Vec<Shape>,
    keywords: Vec<Arc<str>>,
    /// `values` is a list of the positional arguments and a dict of the others.
    spread: bool,
}

impl Arguments {
    /// Evaluates them now, so that they can be used twice.
    pub fn spill_value(&mut self, lower: &mut Lower, out: &mut Statements) -> Vec<Atom> {
        out.append(&mut self.before);
        let atoms: Vec<_> = self.values.drain(..).map(|value| lower.spill_value(value, out)).collect();
        self.values = atoms.iter().map(Atom::get).collect();
        atoms
    }
}

/// Whether the function `name` returns a single-use iterator in Python.
fn is_iterator_function(name: &str) -> bool {
    name.starts_with("itertools.")
        || matches!(name, "zip" | "enumerate" | "reversed" | "re.finditer" | "csv.reader" | "csv.DictReader")
}

/// Whether the built-in reads its positional arguments lazily, and only as its own result is consumed.
fn wraps_iterables(name: &str) -> bool {
    matches!(name, "zip" | "enumerate" | "itertools.islice" | "itertools.compress")
}

/// Whether the built-in exhausts its positional arguments before any other work.
fn consumes_iterables(name: &str) -> bool {
    ["itertools.", "collections.", "statistics.", "heapq.", "csv."]
        .iter()
        .any(|prefix| name.starts_with(prefix))
        || matches!(
            name,
            "list"
                | "frozenset"
                | "shlex.join"
                | "fnmatch.filter"
                | "subtract"
                | "extendleft"
                | "intersection_update"
                | "difference_update"
                | "symmetric_difference_update"
                | "tuple"
                | "set"
                | "dict"
                | "sorted"
                | "sum"
                | "min"
                | "max"
                | "math.fsum"
                | "math.prod"
                | "dict.fromkeys"
                | "join"
                | "extend"
                | "update"
                | "union"
                | "intersection"
                | "difference"
                | "symmetric_difference"
                | "issubset"
                | "issuperset"
                | "isdisjoint"
        )
}

impl Lower {
    /// Whether the call returns a single-use iterator in Python.
    pub fn returns_iterator(&self, call: &Call) -> bool {
        call.callee.name() == Some("iter")
            || self.resolve_function(&call.callee).is_some_and(|name| is_iterator_function(&name))
            || call.as_method().is_some_and(|(_, word)| matches!(word.text.as_str(), "finditer" | "elements"))
    }

    /// The full name of the built-in function that `callee` names. A variable hides a module of the same name, unless the call
    /// cannot be one of its methods.
    pub fn resolve_function(&self, callee: &ast::Expr) -> Option<String> {
        let path = callee.to_dotted_name()?;
        let is_method_call = path.split_once('.').is_some_and(|(head, name)| {
            self.find_variable(head).is_some() && Method::from_name(name).is_some()
        });
        self.meanings(&path).find(|path| super::module::is_function(path)).filter(|_| !is_method_call)
    }

    pub fn lower_function_call(&mut self, function: Function, call: &Call, span: Span) -> Typed {
        let name = function.name();
        if name == "collections.defaultdict" {
            return self.lower_default_dict(function, call, span);
        }
        let now = function.takes_clock().then(|| self.build_now_argument(name, span));
        let arguments = self.lower_arguments(name, now.into_iter().collect(), call);
        let shape = infer_result_shape(name, &arguments);
        (self.build_builtin_call(|keywords| Op::Function(function, keywords), arguments, span), shape)
    }

    pub fn lower_method_call(
        &mut self,
        receiver: &ast::Expr,
        word: &Identifier,
        call: &Call,
        span: Span,
    ) -> Typed {
        let name = word.text.as_str();
        if let Some(lowered) = self.lower_library_method(receiver, name, call, span) {
            return lowered;
        }
        if let Some(mutator) = Mutator::from_name(name) {
            return self.lower_mutation(receiver, mutator, call, span);
        }
        let receiver = self.lower_typed(receiver);
        let Some(method) = Method::from_name(name) else {
            let names = Method::list_names()
                .chain(Mutator::list_names())
                .filter(|it| !it.starts_with(['$', '_']))
                .map(|it| -> &str { it });
            self.errors.push(
                Diagnostic::new(word.span, format!("unknown method `{name}`")).suggest(name, names, None),
            );
            return self.check_arguments(call);
        };
        if name == "get" {
            self.tested_fields.extend(call.args.first().and_then(ast::Expr::as_string).map(str::to_owned));
        }
        let now = method.takes_clock().then(|| self.build_now_argument(name, span));
        let arguments = self.lower_arguments(name, [receiver].into_iter().chain(now).collect(), call);
        (self.build_builtin_call(|keywords| Op::Method(method, keywords), arguments, span), Shape::Unknown)
    }

    pub fn build_builtin_call(
        &mut self,
        make: impl FnOnce(Keywords) -> Op,
        arguments: Arguments,
        span: Span,
    ) -> Expr {
        let operation = make(arguments.keywords.into());
        if !arguments.spread {
            self.check_builtin_call(&operation, &arguments.values, span);
        }
        let operation = if arguments.spread { Op::Spread(Arc::new(operation)) } else { operation };
        self.build_block(arguments.before, build_op(operation, arguments.values, span))
    }

    /// Calls the factory once. Its result is the default of every missing key, so it must be a constant.
    fn lower_default_dict(&mut self, function: Function, call: &Call, span: Span) -> Typed {
        let (factory, args) =
            call.args.split_first().map_or((None, &[][..]), |(first, rest)| (Some(first), rest));
        let leading = match factory.filter(|it| !it.as_literal().is_some_and(Value::is_none)) {
            None => [build_literal("None"), build_literal(Value::NONE)],
            Some(factory) => {
                let class = factory.to_dotted_name().and_then(|path| self.constant(&path));
                let invocation = Call { callee: factory.clone(), args: Vec::new(), keywords: Vec::new() };
                let first_name = self.last_name;
                let default = self.lower_call(&invocation, factory.span, false).0;
                let reads = Slice::from_body(&[build_eval(default.clone())], None);
                if !reads.sites.is_empty()
                    || reads.names.iter().any(|name| (1..=first_name).contains(&name.0))
                {
                    let error = Diagnostic::new(
                        factory.span,
                        "the factory of a `defaultdict` must return a constant",
                    );
                    self.errors.push(error.help("write `d.setdefault(key, default)` on a plain dict"));
                }
                [build_literal(class.map_or(Value::NONE, |class| class.repr().into())), default]
            }
        };
        let leading = leading.map(|value| (value, Shape::Unknown)).into();
        let arguments =
            self.lower_arguments(function.name(), leading, &Call { args: args.to_vec(), ..call.clone() });
        (
            self.build_builtin_call(|keywords| Op::Function(function, keywords), arguments, span),
            Shape::Unknown,
        )
    }

    /// Reports arguments that do not match the signature, and constants that make the call unsupported.
    fn check_builtin_call(&mut self, operation: &Op, args: &[Expr], span: Span) {
        let constants: Vec<_> = args.iter().map(|arg| evaluate_constant(arg, 0)).collect();
        let fuel = &mut self.constant_fuel;
        let result = match operation {
            Op::Function(function, keywords) => function.check_call(&constants, keywords, fuel),
            Op::Method(method, keywords) => method.check_call(&constants, keywords, fuel),
            Op::Mutator(mutator, keywords) => mutator.check_call(&constants, keywords, fuel),
            _ => Ok(()),
        };
        if let Err(error) = result {
            self.errors.push(Diagnostic::new(span, error.summary()));
        }
    }

    /// `leading` precede the call's explicit arguments.
    pub fn lower_arguments(&mut self, name: &str, leading: Vec<Typed>, call: &Call) -> Arguments {
        let span = call.callee.span;
        let mut all = Arguments::default();
        (all.values, all.shapes) = leading.into_iter().unzip();
        let key = call.find_keyword("key").filter(|_| {
            matches!(name, "sorted" | "sort" | "min" | "max" | "itertools.groupby")
                || name.starts_with("heapq.")
        });
        if call.args.iter().any(ast::Expr::is_star) || call.keywords.iter().any(|(word, _)| word.is_none()) {
            if let Some(key) = key {
                self.errors.push(
                    Diagnostic::new(key.span, "`key=` cannot go with `*` or `**`")
                        .help("pass the items as one list"),
                );
                return all;
            }
            let both = vec![
                build_op(Op::List, all.values, span),
                self.lower_display(Collection::List, &call.args, span).0,
            ];
            let values = vec![
                build_op(Op::Binary(BinOp::Add), both, span),
                self.lower_keyword_dict(Vec::new(), call, span),
            ];
            return Arguments { values, spread: true, ..Arguments::default() };
        }
        for arg in &call.args {
            let (value, shape) = match name {
                _ if wraps_iterables(name) => self.lower_iterable(arg),
                _ if consumes_iterables(name) => self.lower_consumed(arg),
                _ => self.lower_typed(arg),
            };
            all.values.push(value);
            all.shapes.push(shape);
        }
        if key.is_some() && matches!(name, "min" | "max") && all.values.len() > 1 {
            all.values = vec![build_op(Op::List, all.values, span)];
            all.shapes = vec![Shape::Unknown];
        }
        for (word, value) in call.keywords.iter().filter_map(|(word, value)| Some((word.as_ref()?, value))) {
            if key.is_none() || word.text != "key" {
                all.keywords.push(word.text.as_str().into());
                all.values.push(self.lower_expr(value));
            }
        }
        if let Some(key) = key.filter(|key| !key.as_literal().is_some_and(|it| matches!(it.data, Data::None)))
        {
            let (mut before, items_index) = (Vec::new(), usize::from(name.starts_with("heapq.")));
            if let Some(items) = all.spill_value(self, &mut before).get(items_index) {
                all.values.push(self.lower_keys(
                    key,
                    items.get(),
                    all.shapes.get(items_index).cloned().unwrap_or_default(),
                ));
                all.keywords.push("key".into());
            }
            all.before = before;
        }
        all
    }

    /// The named arguments of a call that has `**`, as one dict, after those in `parts`.
    pub fn lower_keyword_dict(&mut self, mut parts: Vec<Expr>, call: &Call, span: Span) -> Expr {
        for (word, value) in &call.keywords {
            let value = self.lower_expr(value);
            parts.push(match word {
                Some(word) => build_record(vec![(&word.text, value)], span),
                None => build_op(Op::Merge, vec![value], span),
            });
        }
        if parts.len() < 2 {
            return parts.pop().unwrap_or_else(|| build_record(Vec::new(), span));
        }
        let mut out = Vec::new();
        let parts: Vec<_> = parts.into_iter().map(|part| self.spill_value(part, &mut out)).collect();
        let merged =
            self.store_temporary(build_op(Op::Merge, parts.iter().map(Atom::get).collect(), span), &mut out);
        let length = |dict| build_function_call("len", vec![dict], span);
        let lengths = build_op(Op::List, parts.iter().map(|part| length(part.get())).collect(), span);
        let distinct = build_op(
            Op::Compare(CmpOp::Eq),
            vec![length(Expr::Name(merged)), build_function_call("sum", vec![lengths], span)],
            span,
        );
        out.push(build_guard(distinct, ErrorClass::Type, "an argument is given twice", span));
        Expr::Block(out.into(), merged)
    }

    /// The list of each item's key. `shape` is that of `items`.
    fn lower_keys(&mut self, key: &ast::Expr, items: Expr, shape: Shape) -> Expr {
        let (span, mut out) = (key.span, Statements::new());
        let Some(function) = self.lower_callable(key, &mut out) else { return items };
        let (item, keys) =
            (self.create_temporary(), self.store_temporary(build_op(Op::List, Vec::new(), span), &mut out));
        self.loop_lengths.push(shape.length());
        let key = self.call_callable(&function, vec![(Expr::Name(item), shape.item())], span).0;
        self.loop_lengths.pop();
        let append = build_assign(keys, build_mutator_call("append", vec![Expr::Name(keys), key], span));
        out.push(build_for(item, items, vec![append], span));
        Expr::Block(out.into(), keys)
    }
}

/// The value of a literal, or of a few binary operators on literals, such as `re.I | re.M`.
fn evaluate_constant(expr: &Expr, depth: usize) -> Option<Value> {
    match expr {
        Expr::Literal(value) => Some(value.clone()),
        Expr::Op(operation) if depth < 4 && matches!(operation.op, Op::Binary(_)) => {
            let args: Option<Vec<_>> =
                operation.args.iter().map(|arg| evaluate_constant(arg, depth + 1)).collect();
            operation.op.apply(&args?, &mut Fuel::new(100)).ok()
        }
        _ => None,
    }
}

fn infer_result_shape(name: &str, arguments: &Arguments) -> Shape {
    match (name, arguments.shapes.as_slice()) {
        ("list" | "tuple" | "sorted" | "reversed", [items @ Shape::List(..)]) => items.clone(),
        ("min" | "max", [items]) if !arguments.keywords.iter().any(|it| &**it == "default") => items.item(),
        ("enumerate", [items, ..]) => {
            Shape::Tuple([Shape::Unknown, items.item()].into()).list(items.length())
        }
        ("zip", all @ [_, ..]) => Shape::Tuple(all.iter().map(Shape::item).collect())
            .list(all.iter().map(Shape::length).min().flatten()),
        ("range", _) => {
            let constant = |it: &Expr| if let Expr::Literal(value) = it { Some(value.clone()) } else { None };
            let range =
                arguments.values.iter().map(constant).collect::<Option<Vec<_>>>().and_then(|bounds| {
                    Op::Function(Function::from_name(name)?, Arc::default())
                        .apply(&bounds, &mut Default::default())
                        .ok()
                });
            Shape::Unknown.list(range.and_then(|range| range.count()).map(|count| count as u64))
        }
        _ => Shape::Unknown,
    }
}
