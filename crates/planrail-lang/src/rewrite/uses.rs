//! What each literal of a plan is used for, which says whether it can be a parameter and what to call it.

use std::collections::{HashMap, HashSet};

use crate::check::ensure_sufficient_stack;
use crate::ops::CmpOp;
use crate::program::Span;
use crate::syntax::ast::{Call, Clause, Expr, Function, Kind, Stmt, StmtKind, Unary};
use crate::{Catalog, Tool};

/// A literal or an f-string.
pub struct LiteralUse<'a> {
    pub expr: &'a Expr,
    /// What the plan or a tool calls it.
    pub name: Option<String>,
    /// It is prose, of which only substrings can be parameters.
    pub is_prose: bool,
    /// The tool call whose argument it is.
    pub call: Option<Span>,
    /// The top-level `name = literal` that is the only binding of its name.
    pub definition: Option<Span>,
}

#[derive(Clone)]
enum Role<'a> {
    Plain,
    Prose,
    Named(String, Option<Span>),
    /// It is assigned to this target.
    Target(&'a Expr),
    /// Its items are.
    Items(&'a Expr),
}

#[derive(Default)]
pub struct LiteralUses<'a> {
    pub all: Vec<LiteralUse<'a>>,
    /// Every name in the plan.
    pub names: HashSet<&'a str>,
    /// Every key that it looks up or makes.
    pub keys: HashSet<&'a str>,
    bindings: HashMap<&'a str, usize>,
    /// The tool's parameter that a variable is passed as.
    passed: HashMap<&'a str, String>,
    /// The target of a loop over a variable.
    looped: HashMap<&'a str, &'a Expr>,
}

impl<'a> LiteralUses<'a> {
    pub fn of(stmts: &'a [Stmt], catalog: &Catalog) -> Self {
        let mut uses = Self::default();
        for stmt in stmts {
            stmt.visit_bound_names(&mut |name| *uses.bindings.entry(name).or_default() += 1);
            stmt.walk_exprs(&mut |_, expr| uses.index_expression(expr, catalog));
            stmt.walk(&mut |stmt| match &stmt.kind {
                StmtKind::For { target, items, .. } => {
                    uses.looped.extend(items.name().map(|name| (name, target)))
                }
                StmtKind::Def(function) => uses.index_function(function),
                _ => {}
            });
        }
        for stmt in stmts {
            let first = uses.all.len();
            stmt.walk(&mut |stmt| uses.visit_statement(stmt, catalog));
            if let StmtKind::Assign { targets, value } = &stmt.kind
                && let ([target], Some(_)) = (targets.as_slice(), value.as_literal())
                && target.name().is_some_and(|name| uses.bindings.get(name) == Some(&1))
                && let Some(found) = uses.all.get_mut(first)
            {
                (found.name, found.definition) = (target.name().map(str::to_owned), Some(stmt.span));
            }
        }
        uses
    }

    /// A function's name, parameters and local variables count as bindings, so that no `param` is shadowed.
    fn index_function(&mut self, function: &'a Function) {
        let mut add_binding = |name: &'a str| {
            self.names.insert(name);
            *self.bindings.entry(name).or_default() += 1;
        };
        add_binding(&function.name.text);
        function.parameters.iter().for_each(|parameter| add_binding(&parameter.name.text));
        function.body.iter().for_each(|stmt| stmt.visit_bound_names(&mut add_binding));
    }

    fn index_expression(&mut self, expr: &'a Expr, catalog: &Catalog) {
        self.names.extend(expr.name());
        self.keys.extend(get_field_name(expr));
        match &expr.kind {
            Kind::Dict(entries) => {
                self.keys.extend(entries.iter().filter_map(|(key, _)| key.as_ref()?.as_string()))
            }
            Kind::Lambda(function) => self.index_function(function),
            Kind::Comprehension(it) => {
                for clause in &it.clauses {
                    let Clause::For { target, items } = clause else { continue };
                    target.visit_bound_names(&mut |name| *self.bindings.entry(name).or_default() += 1);
                    self.looped.extend(items.name().map(|name| (name, target)));
                }
            }
            Kind::Call(call) => {
                for (parameter, value) in
                    find_tool(call, catalog).into_iter().flat_map(|tool| name_arguments(tool, call))
                {
                    self.passed.extend(value.name().zip(parameter));
                }
            }
            _ => {}
        }
    }

    fn visit_statement(&mut self, stmt: &'a Stmt, catalog: &Catalog) {
        let mut visit = |expr, role| self.visit(expr, role, catalog);
        match &stmt.kind {
            StmtKind::Assign { targets, value } => {
                visit(value, targets.first().map_or(Role::Plain, Role::Target))
            }
            StmtKind::For { target, items, .. } => visit(items, Role::Items(target)),
            StmtKind::Return(Some(value)) => visit(value, Role::Prose),
            StmtKind::Assert { condition, message } => {
                visit(condition, Role::Plain);
                message.iter().for_each(|message| visit(message, Role::Prose));
            }
            _ => stmt.exprs().into_iter().for_each(|expr| visit(expr, Role::Plain)),
        }
    }

    fn visit(&mut self, expr: &'a Expr, role: Role<'a>, catalog: &Catalog) {
        let role = match role {
            Role::Target(target) => match target.name().map(|name| (name, self.looped.get(name))) {
                Some((_, Some(item))) => Role::Items(item),
                // A variable that is assigned again starts from its literal, and does not stand for it.
                Some((name, _)) if self.bindings.get(name) > Some(&1) && !self.passed.contains_key(name) => {
                    Role::Plain
                }
                Some((name, _)) => Role::Named(self.passed.get(name).map_or(name, |it| it).to_owned(), None),
                None => role,
            },
            other => other,
        };
        let mut next = Vec::new();
        match &expr.kind {
            Kind::Literal(_) | Kind::FString(_) => {
                let is_prose = matches!(role, Role::Prose) || expr.as_literal().is_none();
                let (name, call) =
                    if let Role::Named(name, call) = role { (Some(name), call) } else { (None, None) };
                self.all.push(LiteralUse { expr, name, is_prose, call, definition: None });
                expr.visit_children(&mut |part| {
                    if let Kind::Field { value, .. } = &part.kind {
                        next.push((&**value, Role::Plain));
                    }
                });
            }
            Kind::Display(_, items) => {
                let role_at = |index: usize| match &role {
                    Role::Items(target) => Role::Target(target),
                    Role::Target(Expr { kind: Kind::Display(_, targets), .. }) => {
                        targets.get(index).map_or(Role::Plain, Role::Target)
                    }
                    other => other.clone(),
                };
                next.extend(items.iter().enumerate().map(|(index, item)| (item, role_at(index))));
            }
            Kind::Dict(entries) => {
                for (key, value) in entries {
                    // `{"Jaipur": 2}` holds data in its keys, and `{"city": "Jaipur"}` does not.
                    let field = key
                        .as_ref()
                        .and_then(Expr::as_string)
                        .filter(|it| it.starts_with(char::is_lowercase));
                    next.extend(
                        key.iter()
                            .filter(|_| field.is_none())
                            .map(|key| (key, Role::Named("name".into(), None))),
                    );
                    next.push((
                        value,
                        field.map_or(Role::Plain, |field| Role::Named(field.to_owned(), None)),
                    ));
                }
            }
            Kind::Comprehension(it) => {
                next.extend(it.clauses.iter().map(|clause| match clause {
                    Clause::For { target, items } => (items, Role::Items(target)),
                    Clause::If(condition) => (condition, Role::Plain),
                }));
                next.extend(it.key.iter().chain([&it.item]).map(|part| (part, Role::Plain)));
            }
            Kind::Compare(left, rest) => {
                next.push((&**left, Role::Plain));
                for (operator, right) in rest {
                    let prefix = match operator {
                        CmpOp::Lt | CmpOp::Le => "max_",
                        CmpOp::Gt | CmpOp::Ge => "min_",
                        _ => "",
                    };
                    let name =
                        get_field_name(left).or(left.name()).map(|subject| format!("{prefix}{subject}"));
                    next.push((right, name.map_or(Role::Plain, |name| Role::Named(name, None))));
                }
            }
            Kind::Index(base, key) => {
                next.push((&**base, Role::Plain));
                let is_data = key.as_literal().is_none()
                    || key.as_string().is_some_and(|it| !it.starts_with(char::is_lowercase));
                next.extend(is_data.then_some((&**key, Role::Named("name".into(), None))));
            }
            Kind::Unary(Unary::Minus, operand) if operand.as_literal().is_some() => {}
            Kind::Call(call) => next = get_argument_roles(call, expr.span, catalog),
            _ => expr.visit_children(&mut |child| next.push((child, Role::Plain))),
        }
        next.into_iter()
            .for_each(|(child, role)| ensure_sufficient_stack(|| self.visit(child, role, catalog)));
    }
}

fn get_argument_roles<'a>(call: &'a Call, span: Span, catalog: &Catalog) -> Vec<(&'a Expr, Role<'a>)> {
    if let Some(tool) = find_tool(call, catalog) {
        let role = |name: Option<String>| name.map_or(Role::Plain, |name| Role::Named(name, Some(span)));
        return name_arguments(tool, call).map(|(name, value)| (value, role(name))).collect();
    }
    let args = call.args.iter();
    match call.callee.name() {
        Some("param") => Vec::new(),
        Some("print") => args.map(|arg| (arg, Role::Prose)).collect(),
        Some("round") => args.take(1).map(|arg| (arg, Role::Plain)).collect(),
        Some("explore") => {
            args.take(1).chain(call.find_keyword("goal")).map(|arg| (arg, Role::Prose)).collect()
        }
        Some("ask" | "ask_user" | "give_up" | "replan") => {
            let role = |index| if index == 0 { Role::Prose } else { Role::Plain };
            args.chain(call.find_keyword("question"))
                .enumerate()
                .map(|(index, arg)| (arg, role(index)))
                .collect()
        }
        _ => [&call.callee].into_iter().chain(call.arguments()).map(|part| (part, Role::Plain)).collect(),
    }
}

fn find_tool<'c>(call: &Call, catalog: &'c Catalog) -> Option<&'c Tool> {
    let path = call.callee.to_dotted_name().filter(|path| !crate::check::is_builtin(path))?;
    catalog.find_callee(&path).map(|tool| &**tool)
}

fn name_arguments<'a>(tool: &Tool, call: &'a Call) -> impl Iterator<Item = (Option<String>, &'a Expr)> {
    let name_at = |index: usize| tool.parameters().get(index).map(|parameter| parameter.keyword.clone());
    let named =
        call.keywords.iter().map(|(word, value)| (word.as_ref().map(|word| word.text.clone()), value));
    call.args.iter().enumerate().map(move |(index, value)| (name_at(index), value)).chain(named)
}

/// The field that `x.field`, `x["field"]` or `x.get("field")` reads.
fn get_field_name(expr: &Expr) -> Option<&str> {
    match &expr.kind {
        Kind::Attribute(_, word) => Some(&word.text),
        Kind::Index(_, key) => key.as_string(),
        Kind::Call(call) if call.as_method()?.1.text == "get" => call.args.first()?.as_string(),
        _ => None,
    }
}
