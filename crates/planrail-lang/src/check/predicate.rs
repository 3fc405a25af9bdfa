//! Compiles the user's own expressions: rules over `calls(...)`, and `allow` conditions over a tool's arguments.

use std::sync::Arc;

use super::lower::{Lower, Typed, build_assign, build_error_placeholder};
use super::special::bind_arguments;
use super::{CheckInputs, Shape};
use crate::ops::{BinOp, CmpOp};
use crate::program::{Expr, Name, Stmt};
use crate::syntax::ast::{self, Call, Kind, Unary};
use crate::{Catalog, Diagnostic, Tool, syntax};

#[derive(Clone, Debug)]
pub struct Predicate {
    pub text: String,
    /// Assigns `Name::RESULT`.
    pub body: Vec<Arc<Stmt>>,
    /// The names to bind first.
    pub inputs: Vec<(Input, Name)>,
    /// It is an upper bound: more calls can only violate it, so it can be tested before all are known.
    pub is_upper_bound: bool,
}

#[derive(Clone, Debug)]
pub enum Input {
    /// A list with a dict for each call: its arguments, and `result`.
    Calls(Arc<Tool>),
    /// An argument, by the server's name for it.
    Argument(String),
}

impl Predicate {
    pub fn from_rule(text: &str, catalog: &Catalog) -> Result<Self, Vec<Diagnostic>> {
        let mut lower = Lower::new(Arc::new(catalog.clone()), CheckInputs::default());
        lower.rule_inputs = Some(Vec::new());
        lower.lower_predicate(text, Vec::new())
    }

    /// An expression whose variables are the tool's arguments.
    pub fn from_allow_condition(text: &str, tool: &Tool) -> Result<Self, Vec<Diagnostic>> {
        let names = tool.parameters().iter().map(|parameter| parameter.keyword.clone()).collect();
        let lower = Lower::new(Arc::default(), CheckInputs { names, ..CheckInputs::default() });
        let arguments = tool.parameters().iter().map(|parameter| Input::Argument(parameter.name.clone()));
        lower.lower_predicate(text, arguments.zip((1..).map(Name)).collect())
    }
}

impl Lower {
    fn lower_predicate(
        mut self,
        text: &str,
        mut inputs: Vec<(Input, Name)>,
    ) -> Result<Predicate, Vec<Diagnostic>> {
        let expr = syntax::parse_expression(text, None).map_err(|error| vec![error])?;
        self.is_predicate = true;
        self.call_restriction = Some("a condition cannot make calls");
        let body = vec![build_assign(Name::RESULT, self.lower_expr(&expr))];
        inputs.extend(self.rule_inputs.into_iter().flatten());
        self.errors.into_result(Predicate {
            text: text.to_owned(),
            body,
            inputs,
            is_upper_bound: is_upper_bound(&expr),
        })
    }

    pub fn lower_calls_input(&mut self, call: &Call) -> Typed {
        let tool = match bind_arguments(call, "calls(tool)", []) {
            Ok((name, [])) => self.resolve_tool_name(name),
            Err(error) => return self.report_error(error),
        };
        let Some(tool) = tool else { return build_error_placeholder() };
        let fields = tool.parameters().iter().map(|parameter| (parameter.name.clone(), Shape::Unknown));
        let fields = fields.chain([("result".to_owned(), tool.shape().clone())]).collect();
        let shape = Shape::Record { fields, open: tool.input().allows_extra_properties() }.list(None);

        let fresh = self.create_temporary();
        let inputs = self.rule_inputs.get_or_insert_default();
        let known =
            inputs.iter().find(|(input, _)| matches!(input, Input::Calls(it) if it.index == tool.index));
        let name = known.map_or(fresh, |(_, name)| *name);
        if name == fresh {
            inputs.push((Input::Calls(tool), name));
        }
        (Expr::Name(name), shape)
    }
}

fn is_upper_bound(rule: &ast::Expr) -> bool {
    match &rule.kind {
        Kind::Logic { and: true, operands } => operands.iter().all(is_upper_bound),
        Kind::Compare(left, rest) => match rest.as_slice() {
            [(CmpOp::Le | CmpOp::Lt, right)] => is_monotonic(left) && !reads_calls(right),
            [(CmpOp::Ge | CmpOp::Gt, right)] => is_monotonic(right) && !reads_calls(left),
            [(CmpOp::Eq, right)] => {
                is_aggregate(left, &["len"]) && right.as_literal().is_some_and(|count| !count.is_truthy())
            }
            _ => false,
        },
        Kind::Unary(Unary::Not, operand) => is_aggregate(operand, &["any"]) || is_call_list(operand),
        _ => is_aggregate(rule, &["all"]),
    }
}

/// Whether the number is non-decreasing in the calls, assuming that summands are not negative.
fn is_monotonic(amount: &ast::Expr) -> bool {
    match &amount.kind {
        Kind::Binary(first, rest) => {
            let term = |term| is_monotonic(term) || !reads_calls(term);
            term(first) && rest.iter().all(|(operator, operand)| *operator == BinOp::Add && term(operand))
        }
        _ => is_aggregate(amount, &["sum", "len", "max"]),
    }
}

/// Whether it is one of these functions, over a list that gains items with more calls and loses none.
fn is_aggregate(expr: &ast::Expr, functions: &[&str]) -> bool {
    expr.as_call().is_some_and(|call| {
        call.callee.name().is_some_and(|name| functions.contains(&name))
            && call.args.first().is_some_and(is_call_list)
            && !call.arguments().skip(1).any(reads_calls)
    })
}

fn is_call_list(expr: &ast::Expr) -> bool {
    match &expr.kind {
        Kind::Call(call) => call.callee.name() == Some("calls") || is_aggregate(expr, &["list", "set"]),
        Kind::Binary(first, rest) => {
            is_call_list(first)
                && rest.iter().all(|(operator, operand)| *operator == BinOp::Add && is_call_list(operand))
        }
        Kind::Comprehension(it) => {
            let is_stable = |clause: &ast::Clause| match clause {
                ast::Clause::For { items, .. } => is_call_list(items) || !reads_calls(items),
                ast::Clause::If(condition) => !reads_calls(condition),
            };
            it.key.is_none() && it.clauses.iter().all(is_stable) && !reads_calls(&it.item)
        }
        _ => false,
    }
}

fn reads_calls(expr: &ast::Expr) -> bool {
    let mut found = false;
    expr.walk(&mut |part| found |= part.name() == Some("calls"));
    found
}
