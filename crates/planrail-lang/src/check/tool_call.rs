//! Checks a tool's call against its parameters and schema, as far as literals allow.

use std::collections::HashSet;
use std::sync::Arc;

use jsonschema::ValidationError;
use jsonschema::error::ValidationErrorKind as Violation;
use serde_json::{Map, Value as Json};

use super::Shape;
use super::lower::{
    Lower, Typed, build_function_call, build_guard, build_literal, build_none, build_op, build_record,
};
use crate::diagnostic::format_names;
use crate::ops::{CmpOp, Op};
use crate::program::{Callee, Expr, Name, Span};
use crate::syntax::ast::{self, Call, Collection};
use crate::{Diagnostic, ErrorClass, Tool, Value, schema};

impl Lower {
    /// The call also waits for the names in `after`, whose values it does not use.
    pub fn lower_tool_call(&mut self, tool: &Arc<Tool>, call: &Call, span: Span, after: &[Name]) -> Typed {
        let mark = self.uses.len();
        let mut args = self.lower_tool_arguments(tool, call, span);
        if !after.is_empty() {
            // A program orders calls only by their data, so the arguments are picked by a test of those values.
            let known =
                |name: &Name| build_op(Op::Compare(CmpOp::Is), vec![Expr::Name(*name), build_none()], span);
            let wait = build_function_call(
                "sum",
                vec![build_op(Op::List, after.iter().map(known).collect(), span)],
                span,
            );
            let zero = build_op(Op::Compare(CmpOp::Lt), vec![wait, build_literal(0_i128)], span);
            args = build_op(Op::Index, vec![build_op(Op::Tuple, vec![args], span), zero], span);
        }
        if let Some(saved) = self.catalog.get_saved_plan(tool).cloned() {
            return match super::saved::reject_spread(call, span) {
                Some(error) => self.report_error(error),
                None => self.inline_saved_plan(tool, &saved, args, span, mark),
            };
        }
        let is_typed = !self.given.untyped_tools.contains(&tool.index);
        let shape = if is_typed { tool.shape().clone() } else { Shape::Unknown };
        (self.add_call_site(Callee::Tool(tool.clone()), args, span, mark), shape)
    }

    fn lower_tool_arguments(&mut self, tool: &Tool, call: &Call, span: Span) -> Expr {
        let parameters = tool.parameters();
        let keywords = || parameters.iter().map(|parameter| parameter.keyword.as_str());
        let starred = call.args.iter().any(ast::Expr::is_star);
        let mut named: Vec<(&str, &ast::Expr)> = Vec::new();
        let mut complete = !starred;
        if !starred {
            named.extend(parameters.iter().map(|parameter| parameter.name.as_str()).zip(&call.args));
            if let Some(extra) = call.args.get(parameters.len()) {
                let error = Diagnostic::new(extra.span, format!("too many arguments for `{}`", tool.name));
                self.errors.push(error.help(describe_parameters(tool)));
            }
        }
        let positional = named.len();
        let mut seen: HashSet<_> = named.iter().map(|(name, _)| *name).collect();
        for (word, value) in &call.keywords {
            let Some(word) = word else {
                complete = false;
                continue;
            };
            let parameter = tool.find_parameter(&word.text).map(|parameter| parameter.name.as_str());
            let name = parameter.unwrap_or(&word.text);
            if parameter.is_none() && !tool.input().allows_extra_properties() {
                let error = Diagnostic::new(word.span, format!("`{}` has no argument `{name}`", tool.name));
                let mut error = error.suggest(name, keywords(), None);
                // The suggested argument is not also reported as missing.
                complete &= error.help.is_none();
                error.help.get_or_insert_with(|| describe_parameters(tool));
                self.errors.push(error);
            } else if !seen.insert(name) {
                self.errors.push(
                    Diagnostic::new(word.span, format!("the argument `{}` is given twice", word.text))
                        .help(describe_parameters(tool)),
                );
            }
            named.push((name, value));
        }
        let absent = parameters.iter().filter(|it| it.required && !seen.contains(it.name.as_str()));
        let absent: Vec<_> = absent.map(|parameter| parameter.keyword.as_str()).collect();
        if complete && !absent.is_empty() {
            let plural = if absent.len() > 1 { "s" } else { "" };
            let message = format!("`{}` needs the argument{plural} {}", tool.name, format_names(&absent));
            self.errors.push(Diagnostic::new(call.callee.span, message));
        }

        let spread = starred || call.keywords.iter().any(|(word, _)| word.is_none());
        named.truncate(if spread { positional } else { named.len() });
        let lowered: Vec<_> = named.iter().map(|(name, value)| (*name, self.lower_expr(value))).collect();
        for (name, message) in find_schema_violations(tool, &lowered, complete && absent.is_empty()) {
            let location = named.iter().find(|it| Some(it.0) == name.as_deref()).map_or(span, |it| it.1.span);
            self.errors.push(Diagnostic::new(location, message));
        }
        let first = if starred {
            self.lower_starred_arguments(tool, &call.args, span)
        } else {
            build_record(lowered, span)
        };
        if spread {
            self.lower_keyword_dict(Vec::from_iter((!call.args.is_empty()).then_some(first)), call, span)
        } else {
            first
        }
    }

    /// Positional arguments whose number is not known yet, as a dict.
    fn lower_starred_arguments(&mut self, tool: &Tool, args: &[ast::Expr], span: Span) -> Expr {
        let mut out = Vec::new();
        let values = self.lower_display(Collection::List, args, span).0;
        let values = self.spill_value(values, &mut out);
        let names = Value::list(tool.parameters().iter().map(|parameter| parameter.name.as_str().into()));
        let both = vec![
            build_function_call("len", vec![values.get()], span),
            build_literal(tool.parameters().len() as i128),
        ];
        out.push(build_guard(
            build_op(Op::Compare(CmpOp::Le), both, span),
            ErrorClass::Type,
            "a tool is given too many arguments",
            span,
        ));
        self.build_block(
            out,
            build_function_call(
                "dict",
                vec![build_function_call("zip", vec![build_literal(names), values.get()], span)],
                span,
            ),
        )
    }
}

fn describe_parameters(tool: &Tool) -> String {
    match tool.parameters().iter().map(|parameter| parameter.keyword.as_str()).collect::<Vec<_>>().as_slice()
    {
        [] => "it takes none".to_owned(),
        all => format!("it takes {}", format_names(all)),
    }
}

/// The definite schema violations, each with its argument. `complete` is true if all arguments are present.
fn find_schema_violations(
    tool: &Tool,
    arguments: &[(&str, Expr)],
    complete: bool,
) -> Vec<(Option<String>, String)> {
    let mut partial = PartialJson::default();
    let omitted =
        |name, value: &Expr| matches!(value, Expr::Literal(value) if tool.omits_argument(name, value));
    let sent = arguments.iter().filter(|(name, value)| !omitted(name, value));
    let json = partial.convert_object(sent.map(|(name, value)| (*name, value)), "");
    let nothing_known = !arguments.is_empty()
        && partial.unknown_pointers.len() == arguments.len()
        && partial.ancestor_pointers.len() == 1;
    let Some(validator) = (!nothing_known).then(|| tool.get_validator()).flatten() else { return Vec::new() };
    let report = |error: ValidationError| {
        let first = error.instance_path().as_str().split('/').nth(1);
        // Unknown and missing arguments already have their own diagnostics.
        let is_reported = !complete
            || matches!(error.kind(), Violation::AdditionalProperties { .. } | Violation::Required { .. });
        let is_definite = partial.is_definite(&error) && !(first.is_none() && is_reported);
        is_definite.then(|| {
            (first.map(|name| name.replace("~1", "/").replace("~0", "~")), tool.describe_mismatch(&error))
        })
    };
    validator.iter_errors(&json).filter_map(report).take(10).collect()
}

/// Arguments as JSON, with `null` for each part that is computed later. Locations are JSON Pointers.
#[derive(Default)]
struct PartialJson {
    unknown_pointers: HashSet<String>,
    /// The containers that have an unknown part.
    ancestor_pointers: HashSet<String>,
}

impl PartialJson {
    fn convert_value(&mut self, value: &Expr, pointer: &str) -> Json {
        let known = match value {
            Expr::Literal(value) if value.original_text().is_none() => schema::to_json(value).ok(),
            Expr::Op(it) if matches!(it.op, Op::List | Op::Tuple) => Some(
                it.args
                    .iter()
                    .enumerate()
                    .map(|(index, item)| self.convert_value(item, &format!("{pointer}/{index}")))
                    .collect(),
            ),
            Expr::Op(it) if matches!(it.op, Op::Dict) => {
                let entries = it.args.as_chunks().0.iter().map(|[key, value]| match key {
                    Expr::Literal(key) => Some((key.as_str()?, value)),
                    _ => None,
                });
                entries
                    .collect::<Option<Vec<_>>>()
                    .map(|entries| self.convert_object(entries.into_iter(), pointer))
            }
            _ => None,
        };
        known.unwrap_or_else(|| {
            self.ancestor_pointers
                .extend(pointer.match_indices('/').map(|(index, _)| pointer.split_at(index).0.to_owned()));
            self.unknown_pointers.insert(pointer.to_owned());
            Json::Null
        })
    }

    fn convert_object<'a>(
        &mut self,
        entries: impl Iterator<Item = (&'a str, &'a Expr)>,
        pointer: &str,
    ) -> Json {
        let entry = |(name, value): (&str, _)| {
            (
                name.to_owned(),
                self.convert_value(
                    value,
                    &format!("{pointer}/{}", name.replace('~', "~0").replace('/', "~1")),
                ),
            )
        };
        entries.map(entry).collect::<Map<_, _>>().into()
    }

    /// Whether `error` applies for any value of the unknown parts.
    fn is_definite(&self, error: &ValidationError) -> bool {
        let pointer = error.instance_path().as_str();
        let conditional =
            || error.evaluation_path().as_str().split('/').any(|step| matches!(step, "then" | "else"));
        let is_structural = matches!(
            error.kind(),
            Violation::Type { .. }
                | Violation::Required { .. }
                | Violation::AdditionalProperties { .. }
                | Violation::MinItems { .. }
                | Violation::MaxItems { .. }
        );
        self.unknown_pointers.is_empty()
            || !(self.unknown_pointers.contains(pointer)
                || conditional()
                || (self.ancestor_pointers.contains(pointer) && !is_structural))
    }
}
