//! A saved plan as a tool: its signature, and its inlining where it is called.
//!
//! The saved plan is checked alone, and its program is then moved to names and spans that the caller does not use.
//! Its calls are thus the caller's own to everything that comes after the checker.

use std::collections::HashMap;
use std::sync::Arc;

use serde::{Deserialize, Serialize};
use serde_json::{Map, Value as Json, json};

use super::lower::{
    Lower, Statements, Typed, build_assign, build_error_placeholder, build_function_call, build_guard,
    build_if, build_literal, build_none, build_op, build_optional_op,
};
use super::special::parse_param_call;
use super::{CheckInputs, Checker, MAX_SOURCE, Plan, Shape, Step, ensure_sufficient_stack};
use crate::ops::{CmpOp, Method, Op};
use crate::program::{Block, CallSite, Expr, Handler, Name, Operation, Raise, Span, Stmt, StmtKind};
use crate::syntax::{self, ast};
use crate::{Data, Diagnostic, ErrorClass, Tool, ToolSpec, Value, schema};

/// The maximum bytes of saved plans that one plan may inline, counting each call.
const MAX_INLINED: usize = 4 << 20;
/// The maximum bytes of source text that a copy of a call site keeps.
const MAX_SITE_TEXT: usize = 512;
/// Where the spans of inlined text start: past the end of any source.
const INLINED_OFFSET: u32 = MAX_SOURCE as u32 + 1;

/// A plan that other plans may call.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct SavedPlan {
    pub name: String,
    pub source: Arc<str>,
}

/// One copy of a saved plan, or of a call site of a function, in a caller's program.
#[derive(Clone, Debug)]
pub struct Inlined {
    /// For a call site: the function's name with parentheses, and the text of the site.
    pub plan: SavedPlan,
    /// The caller's own text that led to it.
    pub call: Span,
    /// What has been added to its spans.
    start: u32,
}

impl SavedPlan {
    /// The server that saved plans go under.
    pub const SERVER: &str = "plans";

    /// The name is made an identifier.
    pub fn new(name: &str, source: impl Into<Arc<str>>) -> Self {
        Self { name: syntax::to_identifier(name), source: source.into() }
    }

    /// The plan as a tool: its `param`s are the arguments, and its opening comment is the description.
    pub fn spec(&self) -> Result<ToolSpec, Vec<Diagnostic>> {
        let (mut properties, mut required) = (Map::new(), Vec::new());
        let source = self.source.trim_start_matches('\u{feff}').trim_start();
        let description = match serde_json::from_str::<Json>(source) {
            Ok(json) => json.get("goal").and_then(Json::as_str).unwrap_or_default().to_owned(),
            Err(_) => {
                let mut lower = Lower::new(Arc::default(), CheckInputs::default());
                for stmt in &syntax::parse_statements(&self.source)? {
                    stmt.walk_exprs(&mut |stmt, expr| {
                        let Some((name, default)) = parse_param_call(expr) else { return };
                        let default = match default.map(|default| lower.lower_expr(default)) {
                            Some(Expr::Literal(value)) => Some(value),
                            _ => None,
                        };
                        if default.is_none() && !required.contains(&name.to_owned()) {
                            required.push(name.to_owned());
                        }
                        // The opening comment may stand just above the first statement.
                        let description = stmt
                            .comment
                            .as_ref()
                            .filter(|it| !read_header_comment(source).contains(it.as_str()));
                        properties
                            .entry(name)
                            .or_insert_with(|| build_property_schema(default.as_ref(), description));
                    });
                }
                read_header_comment(source)
            }
        };
        let input_schema = json!({
            "type": "object", "properties": properties, "required": required, "additionalProperties": false,
        });
        let (server, name) = (Self::SERVER.to_owned(), self.name.clone());
        Ok(ToolSpec { server, name, description, input_schema, ..ToolSpec::default() })
    }
}

impl Plan {
    /// For a span inside an inlined saved plan or function: that copy, and the text of the span.
    pub fn inlined_at(&self, span: Span) -> Option<(&Inlined, &str)> {
        let after = self.inlined.partition_point(|copy| copy.start <= span.start);
        let copy = self.inlined.get(after.checked_sub(1)?)?;
        Some((
            copy,
            Span { start: span.start - copy.start, end: span.end - copy.start }.get_text(&copy.plan.source),
        ))
    }
}

impl Lower {
    /// Returns the value of the saved plan for the dict `args`, whose dependencies are `uses` from index `mark` on.
    pub fn inline_saved_plan(
        &mut self,
        tool: &Tool,
        saved: &SavedPlan,
        args: Expr,
        span: Span,
        mark: usize,
    ) -> Typed {
        // Continuing after an error could take time that doubles with each plan in a chain.
        if !self.errors.is_empty() {
            return build_error_placeholder();
        }
        let inner = match self.check_saved(tool, saved, span) {
            Ok(inner) => inner,
            Err(error) => return self.report_error(error),
        };
        let length = saved.source.len() as u32 + 1;
        let start = INLINED_OFFSET + get_inlined_length(&self.inlined);
        if (start - INLINED_OFFSET + length + get_inlined_length(&inner.inlined)) as usize > MAX_INLINED {
            let message = format!("the saved plans called here come to more than {} MiB", MAX_INLINED >> 20);
            return self.report_error(Diagnostic::new(span, message));
        }
        let result = self.create_temporary();
        let line = self.get_line(span);
        let mut shift = Relocator { first: result, last: result, start, length, line, sites: HashMap::new() };
        let own = shift.shift_block(&inner.body);
        let inputs: Vec<_> =
            (1..).zip(tool.parameters()).map(|(index, it)| (shift.shift_name(Name(index)), it)).collect();
        // An iteration of the caller's loop must not see the variables of the previous one.
        let unbound = inner
            .names
            .iter()
            .map(|(_, name)| build_assign(shift.shift_name(*name), build_literal(Data::Unbound)));
        let mut body: Statements = unbound.collect();
        self.last_name = shift.last.0;

        let mut out = Statements::new();
        let args = self.store_temporary(args, &mut out);
        for (name, parameter) in inputs {
            let schema = tool.input().get_property(&parameter.name).map(|node| node.json);
            self.bind_saved_argument(name, args, &parameter.name, schema, span, &mut body);
        }
        body.extend(own.iter().cloned());
        let mut call = Statements::new();
        let value = self.emit_ordered_block(body, result, span, &mut call);
        let has_arguments = build_op(Op::Compare(CmpOp::IsNot), vec![Expr::Name(args), build_none()], span);
        out.push(build_if(has_arguments, call, Vec::new()));

        self.adopt_steps(&inner, &mut shift, mark);
        self.strings.extend(inner.strings.iter().cloned());
        self.inlined.push(Inlined { plan: saved.clone(), call: span, start });
        let nested = |copy: &Inlined| Inlined {
            call: span,
            start: shift.shift_offset(copy.start),
            plan: copy.plan.clone(),
        };
        self.inlined.extend(inner.inlined.iter().map(nested));
        (Expr::Block(out.into(), value), Shape::Unknown)
    }

    /// Allocates a unique span for one copy of the call site at `span`.
    pub fn copy_site_span(&mut self, span: Span) -> Span {
        let function =
            self.functions.stack.last().map_or("call", |activation| &activation.function.name.text);
        let length = span.range().len().min(MAX_SITE_TEXT);
        // The source is not available yet, so `fill_site_copies` replaces this text.
        let plan = SavedPlan { name: format!("{function}()"), source: " ".repeat(length).into() };
        let start = INLINED_OFFSET + get_inlined_length(&self.inlined);
        self.copied_sites.push((self.inlined.len(), span));
        self.inlined.push(Inlined { plan, call: span, start });
        Span { start, end: start + length as u32 }
    }

    pub fn fill_site_copies(&mut self, source: &str) {
        for (index, span) in &self.copied_sites {
            let Some(copy) = self.inlined.get_mut(*index) else { continue };
            let (text, length) = (span.get_text(source), copy.plan.source.len());
            let (text, _) = text.split_at(text.floor_char_boundary(length));
            copy.plan.source = format!("{text}{}", " ".repeat(length - text.len())).into();
        }
    }

    /// For a span inside a saved plan, that of the call to it.
    pub fn get_source_span(&self, span: Span) -> Span {
        self.inlined.iter().rfind(|copy| copy.start <= span.start).map_or(span, |copy| copy.call)
    }

    fn check_saved(&self, tool: &Tool, saved: &SavedPlan, span: Span) -> Result<Plan, Diagnostic> {
        if let Some(reason) = self.call_restriction {
            return Err(Diagnostic::new(span, reason));
        }
        if self.saved_plan_stack.contains(&saved.name) {
            return Err(Diagnostic::new(span, format!("the saved plan `{}` calls itself", saved.name)));
        }
        let names =
            tool.parameters().iter().map(|parameter| get_argument_variable(&parameter.name)).collect();
        let given = CheckInputs { names, params: Default::default(), ..self.given.clone() };
        let mut checker = Checker::new(self.catalog.clone(), given);
        checker.lower.saved_plan_stack = self.saved_plan_stack.iter().chain([&saved.name]).cloned().collect();
        let checked = ensure_sufficient_stack(|| {
            checker.feed(&saved.source);
            checker.finish()
        });
        checked.map_err(|errors| {
            let first =
                errors.first().map(|it| format!("line {}: {}", it.position(&saved.source).0, it.message));
            let message =
                format!("the saved plan `{}` is refused at {}", saved.name, first.unwrap_or_default());
            Diagnostic::new(span, message)
        })
    }

    /// Assigns one argument, or its default, to `name`, and checks a computed one against the default's type.
    fn bind_saved_argument(
        &mut self,
        name: Name,
        args: Name,
        key: &str,
        schema: Option<&Json>,
        span: Span,
        out: &mut Statements,
    ) {
        let get = Method::from_name("get").map(|get| Op::Method(get, Arc::default()));
        out.push(build_assign(
            name,
            build_optional_op(get, vec![Expr::Name(args), build_literal(key)], span),
        ));
        let keyword = |keyword| schema.and_then(|schema| schema.get(keyword));
        if let Some(default) = keyword("default").and_then(|json| Value::from_json(&json.to_string()).ok()) {
            let absent = build_op(Op::Compare(CmpOp::Is), vec![Expr::Name(name), build_none()], span);
            out.push(build_if(absent, vec![build_assign(name, build_literal(default))], Vec::new()));
        }
        // A string is left out, since a tool's text may have been parsed.
        let types: &[&str] = match keyword("type").and_then(Json::as_str) {
            Some("integer") => &["int"],
            Some("number") => &["int", "float"],
            Some("boolean") => &["bool"],
            Some("array") => &["list", "tuple"],
            Some("object") => &["dict"],
            _ => return,
        };
        let types = build_op(
            Op::Tuple,
            types.iter().filter_map(|it| self.constant(it)).map(build_literal).collect(),
            span,
        );
        let is_valid = build_function_call("isinstance", vec![Expr::Name(name), types], span);
        out.push(build_guard(
            is_valid,
            ErrorClass::Type,
            "a saved plan is given an argument of the wrong type",
            span,
        ));
    }

    fn adopt_steps(&mut self, inner: &Plan, shift: &mut Relocator, mark: usize) {
        let (first, (outer, repeats)) = (self.steps.len(), self.take_call_context(mark));
        for step in &inner.steps {
            self.uses.push(self.steps.len());
            self.steps.push(Step {
                id: None,
                intent: step.intent.clone().or(self.intent.clone()),
                site: shift.shift_site(&step.site),
                dependencies: outer
                    .iter()
                    .copied()
                    .chain(step.dependencies.iter().map(|need| first + need))
                    .collect(),
                repeats: repeats.zip(step.repeats).map(|(outer, own)| outer.saturating_mul(own)),
            });
        }
        self.uses.extend(outer.iter().filter(|_| inner.steps.is_empty()));
    }
}

/// The variable for a caller's argument. It is not a valid identifier, so no plan can name it.
pub fn get_argument_variable(name: &str) -> String {
    format!("param {name}")
}

fn get_inlined_length(copies: &[Inlined]) -> u32 {
    copies.last().map_or(0, |last| last.start - INLINED_OFFSET + last.plan.source.len() as u32 + 1)
}

fn read_header_comment(source: &str) -> String {
    let lines = source.lines().map_while(|line| line.strip_prefix('#'));
    lines.map(str::trim).collect::<Vec<_>>().join("\n")
}

fn build_property_schema(default: Option<&Value>, description: Option<&String>) -> Json {
    let json = default.and_then(|value| schema::to_json(value).ok());
    let kind = json.as_ref().filter(|json| !json.is_null()).map(schema::get_json_type);
    let keywords = [
        ("type", kind.map(Json::from)),
        ("default", json),
        ("description", description.cloned().map(Json::from)),
    ];
    keywords.into_iter().filter_map(|(keyword, value)| Some((keyword, value?))).collect()
}

/// Copies a program to other names and spans.
struct Relocator {
    first: Name,
    last: Name,
    start: u32,
    /// The length of the plan's own text. The plans that it inlines come after it.
    length: u32,
    line: u32,
    sites: HashMap<Span, Arc<CallSite>>,
}

impl Relocator {
    fn shift_name(&mut self, name: Name) -> Name {
        let moved = Name(self.first.0 + name.0);
        self.last = self.last.max(moved);
        moved
    }

    fn shift_offset(&self, offset: u32) -> u32 {
        self.start + offset.checked_sub(INLINED_OFFSET).map_or(offset, |nested| self.length + nested)
    }

    fn shift_span(&self, span: Span) -> Span {
        Span { start: self.shift_offset(span.start), end: self.shift_offset(span.end) }
    }

    fn shift_block(&mut self, block: &[Arc<Stmt>]) -> Block {
        block
            .iter()
            .map(|stmt| ensure_sufficient_stack(|| Stmt::new(self.shift_statement(&stmt.kind))))
            .collect()
    }

    fn shift_statement(&mut self, kind: &StmtKind) -> StmtKind {
        match kind {
            StmtKind::Assign(name, value) => StmtKind::Assign(self.shift_name(*name), self.shift_expr(value)),
            StmtKind::Eval(value) => StmtKind::Eval(self.shift_expr(value)),
            StmtKind::If { condition, then, otherwise, filter } => StmtKind::If {
                filter: filter.map(|span| self.shift_span(span)),
                condition: self.shift_expr(condition),
                then: self.shift_block(then),
                otherwise: self.shift_block(otherwise),
            },
            StmtKind::For { name, items, body, span, kind } => StmtKind::For {
                kind: *kind,
                name: self.shift_name(*name),
                items: self.shift_expr(items),
                body: self.shift_block(body),
                span: self.shift_span(*span),
            },
            StmtKind::Try { body, handlers, otherwise } => {
                let handler = |handler: &Handler| Handler {
                    classes: handler.classes.clone(),
                    name: handler.name.map(|name| self.shift_name(name)),
                    error: handler.error.map(|name| self.shift_name(name)),
                    body: self.shift_block(&handler.body),
                };
                let handlers = handlers.iter().map(handler).collect();
                StmtKind::Try {
                    body: self.shift_block(body),
                    handlers,
                    otherwise: self.shift_block(otherwise),
                }
            }
            StmtKind::Exit(exit) => StmtKind::Exit(*exit),
            StmtKind::Print(text) => StmtKind::Print(self.shift_expr(text)),
            // The alias analysis creates these, and runs after inlining.
            StmtKind::Outputs(_) | StmtKind::WithEpilogue { .. } => StmtKind::Outputs(Vec::new()),
        }
    }

    fn shift_expr(&mut self, expr: &Expr) -> Expr {
        ensure_sufficient_stack(|| match expr {
            Expr::Literal(_) | Expr::Publish { .. } | Expr::Refresh(_) => expr.clone(),
            Expr::Name(name) => Expr::Name(self.shift_name(*name)),
            Expr::Op(it) => {
                let args = it.args.iter().map(|arg| self.shift_expr(arg)).collect();
                Expr::Op(Arc::new(Operation { op: it.op.clone(), args, span: self.shift_span(it.span) }))
            }
            Expr::Call(site) => Expr::Call(self.shift_site(site)),
            Expr::Block(block, name) => Expr::Block(self.shift_block(block), self.shift_name(*name)),
            Expr::Raise(it) => Expr::Raise(Arc::new(Raise {
                class: it.class,
                is_reraise: it.is_reraise,
                reason: self.shift_expr(&it.reason),
                span: self.shift_span(it.span),
            })),
        })
    }

    fn shift_site(&mut self, site: &CallSite) -> Arc<CallSite> {
        if let Some(moved) = self.sites.get(&site.span) {
            return moved.clone();
        }
        let (args, span) = (self.shift_expr(&site.args), self.shift_span(site.span));
        let moved = Arc::new(CallSite {
            callee: site.callee.clone(),
            args,
            span,
            offset: self.shift_offset(site.offset),
            line: self.line,
        });
        self.sites.insert(site.span, moved.clone());
        moved
    }
}

/// A spread could contain an unknown parameter name, which nothing would detect.
pub fn reject_spread(call: &ast::Call, span: Span) -> Option<Diagnostic> {
    let spreads =
        call.args.iter().any(ast::Expr::is_star) || call.keywords.iter().any(|(word, _)| word.is_none());
    spreads.then(|| {
        Diagnostic::new(span, "a saved plan cannot take `*` or `**`").help("write out each argument")
    })
}
