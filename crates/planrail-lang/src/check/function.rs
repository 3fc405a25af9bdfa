//! Function values, and the choice of which function a call inlines.
//!
//! A function's value is a tuple of a tag, a marker type and its defaults. Most calls are resolved by the checker.
//! Any other call tests the tag against each function that has been used as a value.

mod generator;
mod inline;
mod parameters;

use std::collections::{BTreeSet, HashMap, HashSet};
use std::sync::Arc;

use self::generator::Generator;
pub use self::inline::Activation;
use super::Shape;
use super::call::is_method;
use super::lower::{
    Atom, Lower, Statements, Typed, build_assign, build_function_call, build_guard, build_if, build_index,
    build_literal, build_op,
};
use crate::ops::{CmpOp, Op, get_constant};
use crate::program::{Expr, Name, Span};
use crate::syntax::ast::{self, Call, Kind};
use crate::{Data, Diagnostic, ErrorClass, Value};

/// The index of a function's first default in its value.
const FIRST_DEFAULT: usize = 2;

/// An index into `Functions::definitions`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct FunctionId(usize);

#[derive(Default)]
pub struct Functions {
    definitions: Vec<Arc<Definition>>,
    /// The definitions of built-ins and tools, by dotted name.
    references: HashMap<String, FunctionId>,
    generators: Vec<Generator>,
    /// The spans of the conditions of generator expressions.
    pub filter_spans: BTreeSet<Span>,
    /// The functions that each variable has been assigned by name.
    assigned: HashMap<Name, BTreeSet<FunctionId>>,
    /// The functions that may be in any value.
    escaped: BTreeSet<FunctionId>,
    /// The local variables whose scope is inside a loop. All runs of that scope share one variable.
    pub repeated_locals: HashSet<Name>,
    /// The calls that are being inlined, outermost first.
    pub stack: Vec<Activation>,
    /// The number of expressions that have been lowered inside functions.
    pub inlined_size: usize,
}

struct Definition {
    body: Body,
    /// The local variables that were in scope where it was defined.
    environment: Vec<(String, Name)>,
    tag: Value,
}

enum Body {
    Source(Arc<ast::Function>),
    /// The callee of a built-in, a tool or a bound method.
    Reference(ast::Expr),
}

/// An evaluated expression that is going to be called.
pub struct Callable {
    value: Atom,
    /// `Ok` if the function is known. Otherwise the functions that it may be.
    target: Result<FunctionId, BTreeSet<FunctionId>>,
}

impl Functions {
    pub fn is_assigned(&self, name: Name) -> bool {
        self.assigned.contains_key(&name)
    }

    pub fn has_escaped(&self) -> bool {
        !self.escaped.is_empty()
    }

    pub fn record_assignment(&mut self, name: Name, shape: &Shape) {
        if let Shape::Function(id) = shape {
            self.assigned.entry(name).or_default().insert(*id);
        }
    }

    /// Records that `name` is read where the function in it is not known.
    pub fn escape_variable(&mut self, name: Name) {
        self.escaped.extend(self.assigned.get(&name).into_iter().flatten());
    }

    fn add_definition(&mut self, definition: Definition) -> FunctionId {
        self.definitions.push(Arc::new(definition));
        FunctionId(self.definitions.len() - 1)
    }
}

impl Lower {
    /// The shape of a value that is used other than by calling it, consuming it or binding it to a name.
    pub fn escape_shape(&mut self, shape: Shape) -> Shape {
        match shape {
            Shape::Function(id) => _ = self.functions.escaped.insert(id),
            Shape::Generator { index, .. } => self.reject_generator_value(index),
            _ => return shape,
        }
        Shape::Unknown
    }

    /// Lowers a `def` or a `lambda` to its value. Its body is lowered at each call.
    pub fn lower_function(&mut self, function: &Arc<ast::Function>) -> Typed {
        let captured = list_captured_names(function, &self.locals);
        self.aliases.persistent_names.extend(captured);
        self.define_function(function)
    }

    /// The dotted name of the built-in or the tool that `expr` names, unless a variable hides it.
    pub fn resolve_reference(&self, expr: &ast::Expr) -> Option<String> {
        let path = expr.to_dotted_name()?;
        let is_variable = self.find_variable(path.split('.').next()?).is_some();
        if is_variable { self.expand_class_alias(&path) } else { Some(path) }
            .filter(|path| self.is_callee(path))
    }

    /// For `D.now` after `D = datetime.datetime`, returns `datetime.datetime.now`.
    pub fn expand_class_alias(&self, path: &str) -> Option<String> {
        let (head, member) = path.split_once('.')?;
        let (callee, tag) = self.get_reference(&self.flow.get(self.find_variable(head)?.0).shape)?;
        matches!(tag.data, Data::Type(_)).then_some(format!("{}.{member}", callee.to_dotted_name()?))
    }

    /// As `escape_shape`, for a value that is used as data. A tool or a module's function there is a forgotten call.
    pub fn escape_data_shape(&mut self, shape: Shape, span: Span) -> Shape {
        if let Some((callee, tag)) = self.get_reference(&shape)
            && let Some(path) = callee.to_dotted_name().filter(|_| !matches!(tag.data, Data::Type(_)))
            && (path.contains('.') || self.catalog.find_callee(&path).is_some())
        {
            let error = Diagnostic::new(span, format!("`{path}` is not a value"));
            self.errors.push(error.help(format!("call it: `{path}(...)`")));
        }
        self.escape_shape(shape)
    }

    /// The callee and the tag, if `shape` is that of a built-in or a tool.
    fn get_reference(&self, shape: &Shape) -> Option<(&ast::Expr, &Value)> {
        let Shape::Function(id) = shape else { return None };
        let definition = self.functions.definitions.get(id.0)?;
        if let Body::Reference(callee) = &definition.body { Some((callee, &definition.tag)) } else { None }
    }

    /// Lowers the name of a built-in or a tool, or `str.lower`, as a function value.
    pub fn lower_reference(&mut self, callee: &ast::Expr) -> Option<Typed> {
        let path = self.resolve_reference(callee)?;
        let callee = match callee.to_dotted_name() {
            Some(written) if written == path => callee.clone(),
            _ => ast::Expr::new(Kind::Name(path.clone()), callee.span),
        };
        // A type is its own tag, so that it remains usable with `isinstance`.
        let constant = self.constant(&path).filter(|value| matches!(value.data, Data::Type(_)));
        let tag = constant.clone().unwrap_or_else(|| format!("<function {path}>").into());
        let value =
            constant.map_or_else(|| build_function_value(&tag, Vec::new(), callee.span), Expr::Literal);
        let id = self.functions.references.get(&path).copied().unwrap_or_else(|| {
            let definition = Definition { body: Body::Reference(callee), environment: Vec::new(), tag };
            self.functions.add_definition(definition)
        });
        self.functions.references.insert(path, id);
        Some((value, Shape::Function(id)))
    }

    /// Evaluates `callee` once, in `out`, for any number of calls with `call_callable`.
    pub fn lower_callable(&mut self, callee: &ast::Expr, out: &mut Statements) -> Option<Callable> {
        let (value, shape) = match &callee.kind {
            _ if let Some(reference) = self.lower_reference(callee) => reference,
            Kind::Lambda(function) => self.define_function(function),
            Kind::Attribute(receiver, method) if is_method(&method.text) => {
                self.lower_bound_method(receiver, method, out)
            }
            // As in a call, a variable that is no function does not hide a built-in or a tool.
            Kind::Name(text)
                if self.is_callee(text)
                    && self.find_variable(text).is_none_or(|name| !self.functions.is_assigned(name)) =>
            {
                self.define_reference(callee.clone(), Vec::new())
            }
            _ => self.lower_binding_value(callee),
        };
        let target =
            if let Shape::Function(id) = shape { Ok(id) } else { Err(self.functions.escaped.clone()) };
        if target.as_ref().is_err_and(BTreeSet::is_empty) {
            if !matches!(value, Expr::Name(Name::RESULT)) {
                self.errors.push(Diagnostic::new(callee.span, "this is not a function"));
            }
            return None;
        }
        Some(Callable { value: self.spill_value(value, out), target })
    }

    /// Lowers a call of `callable` with positional `arguments`, which it evaluates once.
    pub fn call_callable(&mut self, callable: &Callable, arguments: Vec<Typed>, span: Span) -> Typed {
        let (local_count, mut out) = (self.locals.len(), Statements::new());
        let args =
            arguments.into_iter().map(|argument| self.bind_hidden_local(argument, span, &mut out)).collect();
        let callee = ast::Expr::new(Kind::Literal(Value::NONE), span);
        let (value, shape) = self.dispatch_call(callable, &Call { callee, args, keywords: Vec::new() }, span);
        self.locals.truncate(local_count);
        (self.build_block(out, value), self.escape_shape(shape))
    }

    /// Lowers a call whose callee is a function value.
    pub fn lower_value_call(&mut self, call: &Call, span: Span) -> Typed {
        let mut out = Statements::new();
        let Some(callable) = self.lower_callable(&call.callee, &mut out) else {
            return self.check_arguments(call);
        };
        let (value, shape) = self.dispatch_call(&callable, call, span);
        (self.build_block(out, value), shape)
    }

    fn define_function(&mut self, function: &Arc<ast::Function>) -> Typed {
        let defaults = function.iter_defaults().map(|default| {
            let (value, shape) = self.lower_argument(default);
            self.escape_shape(shape);
            value
        });
        let defaults = defaults.collect();
        // The position and the input count keep it distinct from a function that an earlier plan left in a value.
        let (name, index) = (&function.name, self.functions.definitions.len());
        let tag = Value::from(format!(
            "<function {} at {}.{index}.{}>",
            name.text,
            name.span.start,
            self.given.names.len()
        ));
        let value = build_function_value(&tag, defaults, name.span);
        let definition =
            Definition { body: Body::Source(function.clone()), environment: self.locals.clone(), tag };
        (value, Shape::Function(self.functions.add_definition(definition)))
    }

    fn lower_bound_method(
        &mut self,
        receiver: &ast::Expr,
        method: &ast::Identifier,
        out: &mut Statements,
    ) -> Typed {
        let (local_count, value) = (self.locals.len(), self.lower_typed(receiver));
        let receiver = self.bind_hidden_local(value, receiver.span, out);
        let environment = self.locals.split_off(local_count);
        self.define_reference(
            ast::Expr::new(Kind::Attribute(Box::new(receiver), method.clone()), method.span),
            environment,
        )
    }

    /// A function that is only called through its `Callable`, and so needs no value.
    fn define_reference(&mut self, callee: ast::Expr, environment: Vec<(String, Name)>) -> Typed {
        let definition = Definition { body: Body::Reference(callee), environment, tag: Value::NONE };
        (Expr::Literal(Value::NONE), Shape::Function(self.functions.add_definition(definition)))
    }

    /// Stores `value` in a local variable that no plan can name, and returns an expression that reads it.
    pub fn bind_hidden_local(
        &mut self,
        (value, shape): Typed,
        span: Span,
        out: &mut Statements,
    ) -> ast::Expr {
        let text = format!("hidden {}", self.last_name);
        self.declare_local(&text);
        out.push(build_assign(self.define_variable(&text, shape), value));
        ast::Expr::new(Kind::Name(text), span)
    }

    fn dispatch_call(&mut self, callable: &Callable, call: &Call, span: Span) -> Typed {
        let candidates = match &callable.target {
            Ok(id) => return self.call_function(*id, &callable.value, call, span),
            Err(candidates) => candidates,
        };
        let (local_count, mut out) = (self.locals.len(), Statements::new());
        let call = self.bind_hidden_arguments(call, &mut out);
        let (tag, result) = (self.store_temporary(callable.value.get(), &mut out), self.create_temporary());
        let tuple_type = build_literal(get_constant("tuple").unwrap_or_default());
        let is_tuple = build_function_call("isinstance", vec![Expr::Name(tag), tuple_type], span);
        out.push(build_if(
            is_tuple,
            vec![build_assign(tag, build_index(Expr::Name(tag), 0, span))],
            Vec::new(),
        ));

        let (mut tags, mut branches) = (Vec::new(), Statements::new());
        for id in candidates {
            let Some((definition, value)) = self.try_call_candidate(*id, &callable.value, &call, span) else {
                continue;
            };
            let is_match = build_op(
                Op::Compare(CmpOp::Eq),
                vec![Expr::Name(tag), build_literal(definition.tag.clone())],
                span,
            );
            branches.push(build_if(is_match, vec![build_assign(result, value)], Vec::new()));
            tags.push(build_literal(definition.tag.clone()));
        }
        self.locals.truncate(local_count);
        if tags.is_empty() {
            let error = Diagnostic::new(call.callee.span, "no function of the plan can be called here");
            return self.report_error(error.help("check the arguments; a function cannot call itself"));
        }
        let is_known =
            build_op(Op::Compare(CmpOp::In), vec![Expr::Name(tag), build_op(Op::Tuple, tags, span)], span);
        out.push(build_guard(
            is_known,
            ErrorClass::Type,
            "the value is not a function that accepts these arguments",
            span,
        ));
        out.extend(branches);
        (Expr::Block(out.into(), result), Shape::Unknown)
    }

    /// `None` if the function `id` does not accept `call`.
    fn try_call_candidate(
        &mut self,
        id: FunctionId,
        value: &Atom,
        call: &Call,
        span: Span,
    ) -> Option<(Arc<Definition>, Expr)> {
        let definition = self.functions.definitions.get(id.0)?.clone();
        let (result, shape) = match &definition.body {
            Body::Source(function) => {
                if self.is_active(function) || parameters::match_arguments(function, call).is_err() {
                    return None;
                }
                self.reject_stale_closure(function, &definition.environment);
                self.call_function(id, value, call, span)
            }
            Body::Reference(_) => {
                let outer_errors = std::mem::take(&mut self.errors);
                let result = self.call_function(id, value, call, span);
                std::mem::replace(&mut self.errors, outer_errors).is_empty().then_some(result)?
            }
        };
        self.escape_shape(shape);
        Some((definition, result))
    }

    /// A scope inside a loop has one set of variables, so a closure from an earlier run of it would read later values.
    fn reject_stale_closure(&mut self, function: &ast::Function, environment: &[(String, Name)]) {
        let scopes =
            || self.functions.stack.iter().map(|activation| &activation.caller_locals).chain([&self.locals]);
        let is_stale = |name: &Name| {
            self.functions.repeated_locals.contains(name)
                && !scopes().flatten().any(|(_, local)| local == name)
        };
        if list_captured_names(function, environment).iter().any(is_stale) {
            let message =
                "this closure is created in a loop, stored, and called after its enclosing scope has ended";
            let error = Diagnostic::new(function.name.span, message);
            self.errors.push(error.help("bind each captured variable as a default: `lambda x, n=n: x + n`"));
        }
    }

    fn bind_hidden_arguments(&mut self, call: &Call, out: &mut Statements) -> Call {
        let mut bind = |argument: &ast::Expr| {
            let Kind::Star(items) = &argument.kind else {
                let (value, shape) = self.lower_argument(argument);
                // Another candidate's body could reject the fields of a known shape.
                let shape =
                    if let Shape::Function(_) = shape { shape } else { self.escape_shape(shape).widen() };
                return self.bind_hidden_local((value, shape), argument.span, out);
            };
            let items = self.lower_consumed(items);
            ast::Expr::new(
                Kind::Star(Box::new(self.bind_hidden_local(items, argument.span, out))),
                argument.span,
            )
        };
        let args = call.args.iter().map(&mut bind).collect();
        let keywords = call.keywords.iter().map(|(keyword, value)| (keyword.clone(), bind(value))).collect();
        Call { callee: ast::Expr::new(Kind::Literal(Value::NONE), call.callee.span), args, keywords }
    }

    fn call_function(&mut self, id: FunctionId, value: &Atom, call: &Call, span: Span) -> Typed {
        let Some(definition) = self.functions.definitions.get(id.0).cloned() else {
            return self.check_arguments(call);
        };
        match &definition.body {
            Body::Source(function) => {
                self.inline_function(function, &definition.environment, value, call, span)
            }
            Body::Reference(callee) => {
                let local_count = self.locals.len();
                self.locals.extend_from_slice(&definition.environment);
                let result =
                    self.lower_named_call(&Call { callee: callee.clone(), ..call.clone() }, span, false);
                self.locals.truncate(local_count);
                result
            }
        }
    }
}

fn build_function_value(tag: &Value, defaults: Vec<Expr>, span: Span) -> Expr {
    let header: [Expr; FIRST_DEFAULT] = [build_literal(tag.clone()), build_literal(Data::Type("function"))];
    build_op(Op::Tuple, header.into_iter().chain(defaults).collect(), span)
}

/// The variables of `environment` that the body of `function` may use.
fn list_captured_names(function: &ast::Function, environment: &[(String, Name)]) -> Vec<Name> {
    let mut names = Vec::new();
    let mut add_capture = |_, expr: &ast::Expr| {
        let text = expr
            .name()
            .filter(|text| function.parameters.iter().all(|parameter| parameter.name.text != *text));
        names.extend(
            environment.iter().rfind(|(local, _)| Some(local.as_str()) == text).map(|(_, name)| *name),
        );
    };
    if !environment.is_empty() {
        function.body.iter().for_each(|stmt| stmt.walk_exprs(&mut add_capture));
    }
    names
}
