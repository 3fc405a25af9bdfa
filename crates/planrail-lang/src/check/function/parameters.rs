//! Binds the arguments of a call to the parameters of a `def` or a `lambda`.

use std::sync::Arc;

use super::FIRST_DEFAULT;
use crate::check::Shape;
use crate::check::assign::build_mutator_call;
use crate::check::lower::{
    Atom, Lower, Statements, Typed, build_assign, build_function_call, build_guard, build_index,
    build_literal, build_none, build_op, build_optional_op, build_record,
};
use crate::ops::{BinOp, CmpOp, Method, Op};
use crate::program::{Expr, Name, Span};
use crate::syntax::ast::{self, Call, Collection, Function, Parameter, ParameterKind};
use crate::{Diagnostic, ErrorClass, Value};

/// The index of the parameter for each argument of `call`. `None` if that depends on a `*` or `**` argument.
pub fn match_arguments(function: &Function, call: &Call) -> Result<Option<Vec<usize>>, Diagnostic> {
    if call.args.iter().any(ast::Expr::is_star) || call.keywords.iter().any(|(keyword, _)| keyword.is_none())
    {
        return Ok(None);
    }
    let (name, parameters) = (&function.name.text, &function.parameters);
    let find_variadic = |kind| parameters.iter().position(|parameter| parameter.kind == kind);
    let mut indices = Vec::new();
    for (position, argument) in call.args.iter().enumerate() {
        let index = parameters.get(position).filter(|it| is_positional(it)).map(|_| position);
        let error = || Diagnostic::new(argument.span, format!("too many arguments for `{name}`"));
        indices.push(index.or(find_variadic(ParameterKind::VarPositional)).ok_or_else(error)?);
    }
    for keyword in call.keywords.iter().filter_map(|(keyword, _)| keyword.as_ref()) {
        let index = parameters.iter().position(|it| it.name.text == keyword.text && accepts_keyword(it));
        if index.is_some_and(|index| indices.contains(&index)) {
            return Err(Diagnostic::new(
                keyword.span,
                format!("the argument `{}` is given twice", keyword.text),
            ));
        }
        let error = || Diagnostic::new(keyword.span, format!("`{name}` has no argument `{}`", keyword.text));
        indices.push(index.or(find_variadic(ParameterKind::VarKeyword)).ok_or_else(error)?);
    }
    let is_missing = |(index, it): &(usize, &Parameter)| {
        !is_variadic(it) && it.default.is_none() && !indices.contains(index)
    };
    match parameters.iter().enumerate().find(is_missing) {
        Some((_, missing)) => Err(Diagnostic::new(
            call.callee.span,
            format!("`{name}` needs the argument `{}`", missing.name.text),
        )),
        None => Ok(Some(indices)),
    }
}

impl Lower {
    /// Lowers an argument of a plan's own function, which may name a tool or a built-in.
    pub fn lower_argument(&mut self, argument: &ast::Expr) -> Typed {
        self.lower_reference(argument).unwrap_or_else(|| self.lower_binding_value(argument))
    }

    /// Evaluates the arguments in `out`, and returns the parameters as local variables. `value` is the function's.
    pub(super) fn bind_parameters(
        &mut self,
        function: &Function,
        value: &Atom,
        call: &Call,
        out: &mut Statements,
    ) -> Result<Vec<(String, Name)>, Diagnostic> {
        let (span, indices) = (call.callee.span, match_arguments(function, call)?);
        let names: Vec<_> = function.parameters.iter().map(|_| self.create_local()).collect();
        let mut default_indices = FIRST_DEFAULT..;
        let mut build_default = |parameter: &Parameter| {
            let (default, index) = (parameter.default.as_ref()?, default_indices.next()?);
            Some(
                default
                    .as_literal()
                    .cloned()
                    .map_or_else(|| build_index(value.get(), index, span), Expr::Literal),
            )
        };
        let slots = function
            .parameters
            .iter()
            .zip(&names)
            .map(|(parameter, name)| (parameter, *name, build_default(parameter)));
        let (slots, outer_uses) = (slots.collect(), std::mem::take(&mut self.uses));
        match indices {
            Some(indices) => self.bind_static_arguments(slots, &indices, call, out),
            None => self.bind_spread_arguments(slots, call, out),
        }
        self.uses = outer_uses;
        Ok(function.parameters.iter().map(|parameter| parameter.name.text.clone()).zip(names).collect())
    }

    fn bind_static_arguments(
        &mut self,
        slots: Vec<Slot>,
        indices: &[usize],
        call: &Call,
        out: &mut Statements,
    ) {
        let span = call.callee.span;
        let keywords =
            call.args.iter().map(|_| None).chain(call.keywords.iter().map(|(keyword, _)| keyword.as_ref()));
        let (mut extra_positional, mut extra_named, mut extra_uses) = (Vec::new(), Vec::new(), Vec::new());
        for ((argument, keyword), index) in call.arguments().zip(keywords).zip(indices) {
            let Some((parameter, name, _)) = slots.get(*index) else { continue };
            let (value, shape) = self.lower_argument(argument);
            let uses = std::mem::take(&mut self.uses);
            if !is_variadic(parameter) {
                out.push(build_assign(*name, value));
                self.record_assignment(*name, shape, &uses);
                self.record_origin(*name, argument);
                if self.is_iterator_variable(argument) {
                    self.iterators.insert(*name, self.loop_lengths.len());
                }
                continue;
            }
            self.escape_shape(shape);
            extra_uses.extend(uses);
            let value = Expr::Name(self.store_temporary(value, out));
            match keyword {
                Some(keyword) => extra_named.push((keyword.text.as_str(), value)),
                None => extra_positional.push(value),
            }
        }
        for (index, (parameter, name, default)) in slots.into_iter().enumerate() {
            let value = match parameter.kind {
                ParameterKind::VarPositional => {
                    build_op(Op::Tuple, std::mem::take(&mut extra_positional), span)
                }
                ParameterKind::VarKeyword => build_record(std::mem::take(&mut extra_named), span),
                _ if let Some(default) = default.filter(|_| !indices.contains(&index)) => default,
                _ => continue,
            };
            out.push(build_assign(name, value));
            self.record_assignment(name, Shape::Unknown, &extra_uses);
        }
    }

    /// Matches the arguments at run time: each parameter is removed from a dict of all of them.
    fn bind_spread_arguments(&mut self, slots: Vec<Slot>, call: &Call, out: &mut Statements) {
        let span = call.callee.span;
        let positional = self.lower_display(Collection::Tuple, &call.args, span).0;
        let positional = Expr::Name(self.store_temporary(positional, out));
        let named = self.lower_keyword_dict(Vec::new(), call, span);
        let named = Expr::Name(self.store_temporary(named, out));
        let keys: Vec<_> =
            slots.iter().filter(|(it, ..)| is_positional(it)).map(|(it, ..)| get_spread_key(it)).collect();
        let key_count = build_literal(keys.len() as i128);
        let pairs =
            build_function_call("zip", vec![build_literal(Value::list(keys)), positional.clone()], span);
        let by_position =
            Expr::Name(self.store_temporary(build_function_call("dict", vec![pairs], span), out));
        let remaining =
            self.store_temporary(build_op(Op::Merge, vec![by_position.clone(), named.clone()], span), out);
        let extra = build_op(Op::Slice, vec![positional, key_count, build_none(), build_none()], span);

        let count = |dict| build_function_call("len", vec![dict], span);
        let total = build_op(Op::Binary(BinOp::Add), vec![count(by_position), count(named)], span);
        let is_distinct = build_op(Op::Compare(CmpOp::Eq), vec![count(Expr::Name(remaining)), total], span);
        out.push(build_guard(is_distinct, ErrorClass::Type, "an argument is given twice", span));
        let mut surplus =
            vec![(ParameterKind::VarPositional, extra), (ParameterKind::VarKeyword, Expr::Name(remaining))];
        let uses = self.uses.clone();
        for (parameter, name, default) in slots {
            match surplus.iter().position(|(kind, _)| *kind == parameter.kind) {
                Some(index) => out.push(build_assign(name, surplus.remove(index).1)),
                None => emit_pop(name, remaining, get_spread_key(parameter), default, span, out),
            }
            self.record_assignment(name, Shape::Unknown, &uses);
        }
        for (_, unmatched) in surplus {
            let is_empty =
                build_op(Op::Compare(CmpOp::Eq), vec![build_literal(0_i128), count(unmatched)], span);
            out.push(build_guard(
                is_empty,
                ErrorClass::Type,
                "a function is given an unexpected argument",
                span,
            ));
        }
    }
}

/// A parameter, its variable and its default.
type Slot<'a> = (&'a Parameter, Name, Option<Expr>);

/// Moves the entry `key` of `arguments` to `name`.
fn emit_pop(
    name: Name,
    arguments: Name,
    key: Value,
    default: Option<Expr>,
    span: Span,
    out: &mut Statements,
) {
    let (dict, key) = (Expr::Name(arguments), build_literal(key));
    if default.is_none() {
        let is_present = build_op(Op::Compare(CmpOp::In), vec![key.clone(), dict.clone()], span);
        out.push(build_guard(
            is_present,
            ErrorClass::Type,
            "a function is missing a required argument",
            span,
        ));
    }
    let get = Method::from_name("get").map(|method| Op::Method(method, Arc::default()));
    out.push(build_assign(
        name,
        build_optional_op(get, vec![dict.clone(), key.clone(), default.unwrap_or(build_none())], span),
    ));
    out.push(build_assign(arguments, build_mutator_call("pop", vec![dict, key, build_none()], span)));
}

/// A positional-only parameter gets a key that no keyword argument has.
fn get_spread_key(parameter: &Parameter) -> Value {
    format!("{}{}", parameter.name.text, if accepts_keyword(parameter) { "" } else { " /" }).into()
}

fn is_positional(parameter: &Parameter) -> bool {
    parameter.kind <= ParameterKind::PositionalOrKeyword
}

fn accepts_keyword(parameter: &Parameter) -> bool {
    matches!(parameter.kind, ParameterKind::PositionalOrKeyword | ParameterKind::KeywordOnly)
}

fn is_variadic(parameter: &Parameter) -> bool {
    matches!(parameter.kind, ParameterKind::VarPositional | ParameterKind::VarKeyword)
}
