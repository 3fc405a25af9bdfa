//! Lowers the built-ins that are not plain functions: Planrail's own, and Python's that stop early.

use std::sync::Arc;

use serde_json::{Map, Value as Json, json};

use super::lower::{Lower, Typed, build_literal, build_op, build_raise, build_record};
use super::{Param, Shape};
use crate::ops::{BinOp, Op};
use crate::program::{Callee, Expr, Span};
use crate::syntax::ast::{self, Call, Collection, Kind};
use crate::{Data, Diagnostic, ErrorClass, Tool, Value};

pub const SPECIAL: [&str; 10] =
    ["ask", "explore", "replan", "ask_user", "give_up", "param", "any", "all", "next", "iter"];

const PARAM: &str = "param(name, default)";

/// The most rounds that `explore` may be given.
const MAX_ROUNDS: u32 = 100;

type Checked<T> = Result<T, Diagnostic>;

impl Lower {
    pub fn lower_special_call(&mut self, name: &str, call: &Call, span: Span) -> Typed {
        self.lower_special(name, call, span).unwrap_or_else(|error| self.report_error(error))
    }

    fn lower_special(&mut self, name: &str, call: &Call, span: Span) -> Checked<Typed> {
        let mark = self.uses.len();
        let plain = match name {
            "ask" => {
                let (question, [returns]) =
                    bind_arguments(call, "ask(question, *values, returns=str)", ["returns"])?;
                let returns = self.lower_returns_schema(returns);
                let values = call.args.get(1..).unwrap_or_default();
                let args = vec![
                    ("question", self.lower_expr(question)),
                    ("values", self.lower_display(Collection::List, values, span).0),
                ];
                let shape = get_returns_shape(&returns);
                return Ok((
                    self.add_call_site(Callee::Ask { returns }, build_record(args, span), span, mark),
                    shape,
                ));
            }
            "explore" => {
                let usage = "explore(goal, tools, rounds=5, returns=str)";
                let (goal, [tools, rounds, returns]) =
                    bind_arguments(call, usage, ["tools", "rounds", "returns"])?;
                let tools = self
                    .resolve_tool_list(tools.ok_or_else(|| describe_missing_argument(call, usage, "tools"))?);
                let (rounds, returns) =
                    (rounds.map_or(Ok(5), read_rounds)?, self.lower_returns_schema(returns));
                let (args, shape) =
                    (build_record(vec![("goal", self.lower_expr(goal))], span), get_returns_shape(&returns));
                return Ok((
                    self.add_call_site(Callee::Explore { tools, rounds, returns }, args, span, mark),
                    shape,
                ));
            }
            "ask_user" => {
                let question = self.lower_expr(bind_arguments(call, "ask_user(question)", [])?.0);
                self.add_call_site(
                    Callee::AskUser,
                    build_record(vec![("question", question)], span),
                    span,
                    mark,
                )
            }
            "give_up" => build_raise(
                ErrorClass::GaveUp,
                self.lower_expr(bind_arguments(call, "give_up(why)", [])?.0),
                span,
            ),
            "replan" => {
                let mut shown = vec![bind_arguments(call, "replan(why, *values)", [])?.0.clone()];
                shown.extend(call.args.iter().skip(1).cloned());
                build_raise(ErrorClass::Replan, self.lower_display(Collection::List, &shown, span).0, span)
            }
            "param" => {
                let (name, [default]) = bind_arguments(call, PARAM, ["default"])?;
                self.lower_param(name, default, span)?
            }
            "next" if let Some(item) = self.lower_iterator_step("__next__", call, span) => return Ok(item),
            "next" => {
                let (items, [default]) = bind_arguments(call, "next(items, default)", ["default"])?;
                return Ok(self.lower_next(items, default, span));
            }
            "iter" => {
                let (items, shape) = self.lower_iterable(bind_arguments(call, "iter(items)", [])?.0);
                return Ok((build_op(Op::Iterate, vec![items], span), shape));
            }
            "any" => self.lower_any_or_all(true, bind_arguments(call, "any(items)", [])?.0),
            _ => self.lower_any_or_all(false, bind_arguments(call, "all(items)", [])?.0),
        };
        Ok((plain, Shape::Unknown))
    }

    fn lower_returns_schema(&mut self, shape: Option<&ast::Expr>) -> Json {
        shape.map_or(Ok(json!({"type": "string"})), build_schema).unwrap_or_else(|error| {
            self.errors.push(error);
            json!({})
        })
    }

    fn resolve_tool_list(&mut self, list: &ast::Expr) -> Vec<Arc<Tool>> {
        let names = if let Kind::Display(_, names) = &list.kind { names } else { std::slice::from_ref(list) };
        if names.is_empty() {
            self.errors.push(
                Diagnostic::new(list.span, "`explore` needs at least one tool").help("`ask` needs none"),
            );
        }
        let mut tools: Vec<_> = names.iter().filter_map(|name| self.resolve_tool_name(name)).collect();
        tools.sort_by_key(|tool| tool.index);
        tools.dedup_by_key(|tool| tool.index);
        tools
    }

    /// A tool that is named, bare or in quotes, and not called.
    pub fn resolve_tool_name(&mut self, name: &ast::Expr) -> Option<Arc<Tool>> {
        let path = name.as_string().map(str::to_owned).or_else(|| name.to_dotted_name());
        let tool = path.as_ref().and_then(|path| self.catalog.find(path)).cloned();
        if tool.is_none() {
            self.errors.push(match path {
                Some(path) if self.find_variable(&path).is_none() => {
                    self.describe_unknown_tool(&path, name.span)
                }
                _ => Diagnostic::new(name.span, "tools must be named here, in place"),
            });
        }
        tool
    }

    fn lower_param(&mut self, name: &ast::Expr, default: Option<&ast::Expr>, span: Span) -> Checked<Expr> {
        let name = name
            .as_string()
            .ok_or_else(|| Diagnostic::new(name.span, "a parameter's name must be a plain string"))?;
        let default = match default.map(|default| (default.span, self.lower_expr(default))) {
            Some((_, Expr::Literal(value))) => Some(value),
            Some((span, _)) => return Err(Diagnostic::new(span, "a parameter's default must be a literal")),
            None => None,
        };
        if let Some(argument) = self.find_variable(&super::saved::get_argument_variable(name)) {
            return Ok(Expr::Name(argument));
        }
        let value = match (self.given.params.get(name), &default) {
            (Some(text), _) => read_param(text, default.as_ref()).ok_or_else(|| {
                let expected_type = default.as_ref().map_or("value", Value::type_name);
                Diagnostic::new(
                    span,
                    format!("`{text}` is not a valid {expected_type} for the parameter `{name}`"),
                )
            })?,
            (None, Some(default)) => default.clone(),
            (None, None) => {
                let error = Diagnostic::new(span, format!("the parameter `{name}` has no value"));
                return Err(error.help(format!("pass `--set {name}=VALUE`, or give it a default")));
            }
        };
        self.strings.extend(value.as_str().map(Into::into));
        if !self.params.iter().any(|param| param.name == name) {
            self.params.push(Param { name: name.to_owned(), default, value: value.clone() });
        }
        Ok(build_literal(value))
    }
}

/// The name and the default, if this is a well-formed call of `param`.
pub fn parse_param_call(expr: &ast::Expr) -> Option<(&str, Option<&ast::Expr>)> {
    let call = expr.as_call().filter(|call| call.callee.name() == Some("param"))?;
    let (name, [default]) = bind_arguments(call, PARAM, ["default"]).ok()?;
    Some((name.as_string()?, default))
}

/// Matches a call to `usage`, whose first parameter is required. With `*values`, the others need their names.
pub fn bind_arguments<'a, const N: usize>(
    call: &'a Call,
    usage: &str,
    optional: [&str; N],
) -> Checked<(&'a ast::Expr, [Option<&'a ast::Expr>; N])> {
    let mut words = usage.split(['(', ',', ')']);
    let (name, first) = (words.next().unwrap_or_default(), words.next().unwrap_or_default());
    let invalid =
        |span, message: String| Err(Diagnostic::new(span, message).help(format!("write `{usage}`")));
    let positional = if usage.contains('*') { call.args.get(..1).unwrap_or_default() } else { &call.args };
    if let Some(extra) = positional.get(N + 1) {
        return invalid(extra.span, format!("too many arguments for `{name}`"));
    }
    for (word, value) in &call.keywords {
        let Some(word) = word else { return invalid(value.span, format!("`{name}` cannot take `**`")) };
        match [first].iter().chain(&optional).position(|known| *known == word.text) {
            None => return invalid(word.span, format!("`{name}` has no argument `{}`", word.text)),
            Some(index) if index < positional.len() => {
                return invalid(word.span, format!("the argument `{}` is given twice", word.text));
            }
            Some(_) => {}
        }
    }
    let mut positional = positional.iter();
    let mut find = |name| positional.next().or_else(|| call.find_keyword(name));
    Ok((find(first).ok_or_else(|| describe_missing_argument(call, usage, first))?, optional.map(find)))
}

fn describe_missing_argument(call: &Call, usage: &str, parameter: &str) -> Diagnostic {
    let name = call.callee.name().unwrap_or_default();
    Diagnostic::new(call.callee.span, format!("`{name}` needs the argument `{parameter}`"))
        .help(format!("write `{usage}`"))
}

fn read_rounds(rounds: &ast::Expr) -> Checked<u32> {
    let count = rounds
        .as_literal()
        .and_then(|it| if let Data::Int(count) = it.data { count.try_into().ok() } else { None });
    let invalid =
        || Diagnostic::new(rounds.span, format!("`rounds` must be a number from 1 to {MAX_ROUNDS}"));
    count.filter(|count| (1..=MAX_ROUNDS).contains(count)).ok_or_else(invalid)
}

/// Parses `text` as the type of `default`. Without a default, it is decoded like a tool's result.
fn read_param(text: &str, default: Option<&Value>) -> Option<Value> {
    match default.map(|default| &default.data) {
        None | Some(Data::None) => Value::from_text(text).ok(),
        Some(Data::Str(_)) => Some(text.into()),
        Some(Data::Int(_)) => text.trim().parse::<i128>().ok().map(Value::from),
        Some(Data::Float(_)) => text.trim().parse::<f64>().ok().filter(|it| it.is_finite()).map(Value::from),
        Some(Data::Bool(_)) => text.trim().to_lowercase().parse::<bool>().ok().map(Value::from),
        Some(Data::Dict(_)) => Value::from_json(text).ok().filter(|it| matches!(it.data, Data::Dict(_))),
        Some(_) => Value::from_json(text).ok().filter(|it| matches!(it.data, Data::List(_))),
    }
}

fn get_returns_shape(returns: &Json) -> Shape {
    if returns.get("type").is_some_and(|it| it == "string") {
        Shape::Scalar("str")
    } else {
        Shape::of(returns)
    }
}

/// The JSON Schema of a `returns=` shape.
fn build_schema(shape: &ast::Expr) -> Checked<Json> {
    let invalid = || {
        let error = Diagnostic::new(shape.span, "this is not a shape");
        error.help("write a type or an example made of types, in place: `int`, `[str]`, `{\"iban\": str}`")
    };
    let array = |item| Ok(json!({"type": "array", "items": build_schema(item)?}));
    let map = |value| Ok(json!({"type": "object", "additionalProperties": build_schema(value)?}));
    match &shape.kind {
        Kind::Literal(Value { data: Data::None, .. }) => Ok(json!({"type": "null"})),
        Kind::Name(_) | Kind::Literal(_) => {
            let types = ["string", "integer", "number", "boolean", "array", "object"];
            let name = shape.name().or(shape.as_string()).ok_or_else(invalid)?;
            let found = types.into_iter().find(|it| crate::schema::type_name(it) == name);
            found.map(|it| json!({"type": it})).ok_or_else(invalid)
        }
        Kind::Display(_, items) => {
            match (items.as_slice(), items.iter().map(ast::Expr::as_string).collect::<Option<Vec<_>>>()) {
                ([item], _) => array(item),
                (_, Some(choices)) if !choices.is_empty() => Ok(json!({"type": "string", "enum": choices})),
                _ => Err(invalid()),
            }
        }
        Kind::Dict(entries) => {
            let mut properties = Map::new();
            for (key, value) in entries {
                match key.as_ref().map(|key| (key.as_string(), key.name())) {
                    Some((Some(name), _)) => properties.insert(name.to_owned(), build_schema(value)?),
                    Some((_, Some("str"))) if entries.len() == 1 => return map(value),
                    _ => return Err(invalid()),
                };
            }
            let required: Vec<_> = properties.keys().collect();
            Ok(
                json!({"type": "object", "properties": properties, "required": required, "additionalProperties": entries.is_empty()}),
            )
        }
        Kind::Index(base, inner) => match (base.name(), &inner.kind) {
            (Some("list"), _) => array(inner),
            (Some("dict"), Kind::Display(Collection::Tuple, both)) if both.len() == 2 => {
                both.last().map_or_else(|| Err(invalid()), map)
            }
            _ => Err(invalid()),
        },
        Kind::Binary(first, rest) if rest.iter().all(|(operator, _)| *operator == BinOp::BitOr) => {
            let forms = [&**first].into_iter().chain(rest.iter().map(|(_, form)| form));
            Ok(json!({"anyOf": forms.map(build_schema).collect::<Checked<Vec<_>>>()?}))
        }
        _ => Err(invalid()),
    }
}
