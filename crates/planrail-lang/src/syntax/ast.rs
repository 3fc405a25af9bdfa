//! The syntax tree.

use std::sync::Arc;

use crate::Value;
use crate::ops::{BinOp, CmpOp};
use crate::program::Span;

#[derive(Clone, Debug)]
pub struct Identifier {
    pub text: String,
    pub span: Span,
}

#[derive(Clone, Debug)]
pub struct Stmt {
    pub kind: StmtKind,
    /// For a compound statement, of its first line.
    pub span: Span,
    /// The comment beside it, or else just above it.
    pub comment: Option<String>,
}

#[derive(Clone, Debug)]
pub enum StmtKind {
    Assign {
        targets: Vec<Expr>,
        value: Expr,
    },
    Augment {
        target: Expr,
        op: BinOp,
        value: Expr,
    },
    Delete(Vec<Expr>),
    Expr(Expr),
    If {
        condition: Expr,
        then: Vec<Stmt>,
        otherwise: Vec<Stmt>,
    },
    For {
        target: Expr,
        items: Expr,
        body: Vec<Stmt>,
        otherwise: Vec<Stmt>,
    },
    While {
        condition: Expr,
        body: Vec<Stmt>,
        otherwise: Vec<Stmt>,
    },
    Try {
        body: Vec<Stmt>,
        handlers: Vec<Handler>,
        otherwise: Vec<Stmt>,
        finalizer: Vec<Stmt>,
    },
    Def(Arc<Function>),
    /// `global` or `nonlocal`.
    Declare {
        is_global: bool,
        names: Vec<Identifier>,
    },
    Assert {
        condition: Expr,
        message: Option<Expr>,
    },
    Return(Option<Expr>),
    /// `yield from items` is a loop around one.
    Yield(Expr),
    Raise(Option<Expr>),
    Break,
    Continue,
    Pass,
    /// Each dotted path, with the name that stands for it.
    Import(Vec<(Identifier, String)>),
    /// A statement whose error has been reported. The names that it would have bound cause no further errors.
    Invalid {
        binds: Vec<String>,
        body: Vec<Stmt>,
    },
}

/// A `def`, or a `lambda` whose body is one `return`.
#[derive(Clone, Debug)]
pub struct Function {
    pub name: Identifier,
    pub parameters: Vec<Parameter>,
    pub body: Vec<Stmt>,
}

#[derive(Clone, Debug)]
pub struct Parameter {
    pub name: Identifier,
    pub kind: ParameterKind,
    pub default: Option<Expr>,
}

/// In the order that a signature lists them.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum ParameterKind {
    PositionalOnly,
    PositionalOrKeyword,
    /// `*args`.
    VarPositional,
    KeywordOnly,
    /// `**kwargs`.
    VarKeyword,
}

#[derive(Clone, Debug)]
pub struct Handler {
    pub classes: Option<Expr>,
    pub name: Option<Identifier>,
    pub body: Vec<Stmt>,
}

#[derive(Clone, Debug)]
pub struct Expr {
    pub kind: Kind,
    pub span: Span,
    depth: usize,
}

/// Chains of operators are flat, so their length costs no stack.
#[derive(Clone, Debug)]
pub enum Kind {
    Literal(Value),
    Name(String),
    /// An f-string: string literals and `Field`s.
    FString(Vec<Expr>),
    Field {
        value: Box<Expr>,
        conversion: Option<char>,
        spec: Option<Box<Expr>>,
    },
    Display(Collection, Vec<Expr>),
    /// A missing key marks `**value`.
    Dict(Vec<(Option<Expr>, Expr)>),
    Comprehension(Box<Comprehension>),
    Star(Box<Expr>),
    Attribute(Box<Expr>, Identifier),
    Index(Box<Expr>, Box<Expr>),
    /// The value, then the start, stop and step.
    Slice(Box<[Expr; 4]>),
    Call(Box<Call>),
    Unary(Unary, Box<Expr>),
    /// Applied from left to right.
    Binary(Box<Expr>, Vec<(BinOp, Expr)>),
    Compare(Box<Expr>, Vec<(CmpOp, Expr)>),
    Logic {
        and: bool,
        operands: Vec<Expr>,
    },
    /// The condition, the value if it is true, and the value otherwise.
    Conditional(Box<[Expr; 3]>),
    Lambda(Arc<Function>),
    /// `name := value`.
    Named(Identifier, Box<Expr>),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Collection {
    List,
    Tuple,
    Set,
    Dict,
    Generator,
}

#[derive(Clone, Copy, Debug)]
pub enum Unary {
    Not,
    Minus,
    Plus,
}

#[derive(Clone, Debug)]
pub struct Comprehension {
    pub collection: Collection,
    pub key: Option<Expr>,
    pub item: Expr,
    pub clauses: Vec<Clause>,
}

#[derive(Clone, Debug)]
pub enum Clause {
    For { target: Expr, items: Expr },
    If(Expr),
}

#[derive(Clone, Debug)]
pub struct Call {
    pub callee: Expr,
    pub args: Vec<Expr>,
    /// A missing name marks `**value`.
    pub keywords: Vec<(Option<Identifier>, Expr)>,
}

impl Expr {
    pub fn new(kind: Kind, span: Span) -> Self {
        let mut expr = Self { kind, span, depth: 0 };
        let mut deepest = 0;
        expr.visit_children(&mut |child| deepest = deepest.max(child.depth));
        expr.depth = deepest + if let Kind::Comprehension(it) = &expr.kind { it.clauses.len() } else { 1 };
        expr
    }

    pub fn depth(&self) -> usize {
        self.depth
    }

    pub fn name(&self) -> Option<&str> {
        if let Kind::Name(name) = &self.kind { Some(name) } else { None }
    }

    pub fn as_literal(&self) -> Option<&Value> {
        if let Kind::Literal(value) = &self.kind { Some(value) } else { None }
    }

    pub fn as_string(&self) -> Option<&str> {
        self.as_literal()?.as_str()
    }

    pub fn as_call(&self) -> Option<&Call> {
        if let Kind::Call(call) = &self.kind { Some(call) } else { None }
    }

    pub fn as_generator(&self) -> Option<&Comprehension> {
        match &self.kind {
            Kind::Comprehension(it) if it.collection == Collection::Generator => Some(it),
            _ => None,
        }
    }

    pub fn is_star(&self) -> bool {
        matches!(self.kind, Kind::Star(_))
    }

    /// `a.b.c`, if that is all it is.
    pub fn to_dotted_name(&self) -> Option<String> {
        match &self.kind {
            Kind::Name(name) => Some(name.clone()),
            Kind::Attribute(base, word) => Some(format!("{}.{}", base.to_dotted_name()?, word.text)),
            _ => None,
        }
    }

    /// Visits it and all of its subexpressions.
    pub fn walk<'a>(&'a self, visit: &mut dyn FnMut(&'a Self)) {
        visit(self);
        self.visit_children(&mut |child| child.walk(visit));
    }

    /// Visits the targets of the `:=` expressions in it, outside any `lambda`.
    pub fn visit_named_targets<'a>(&'a self, visit: &mut dyn FnMut(&'a str)) {
        match &self.kind {
            Kind::Lambda(_) => return,
            Kind::Named(name, _) => visit(&name.text),
            _ => {}
        }
        self.visit_children(&mut |child| child.visit_named_targets(visit));
    }

    /// Visits the names that it binds as the target of an assignment.
    pub fn visit_bound_names<'a>(&'a self, visit: &mut dyn FnMut(&'a str)) {
        match &self.kind {
            Kind::Name(name) => visit(name),
            Kind::Display(..) | Kind::Star(_) => {
                self.visit_children(&mut |child| child.visit_bound_names(visit))
            }
            _ => {}
        }
    }

    pub fn visit_children<'a>(&'a self, visit: &mut dyn FnMut(&'a Self)) {
        match &self.kind {
            Kind::Literal(_) | Kind::Name(_) => {}
            Kind::FString(all) | Kind::Display(_, all) | Kind::Logic { operands: all, .. } => {
                all.iter().for_each(visit)
            }
            Kind::Field { value, spec, .. } => [value].into_iter().chain(spec).for_each(|child| visit(child)),
            Kind::Dict(entries) => {
                entries.iter().flat_map(|(key, value)| key.iter().chain([value])).for_each(visit)
            }
            Kind::Comprehension(it) => {
                for clause in &it.clauses {
                    match clause {
                        Clause::For { target, items } => [items, target].into_iter().for_each(&mut *visit),
                        Clause::If(condition) => visit(condition),
                    }
                }
                it.key.iter().chain([&it.item]).for_each(visit);
            }
            Kind::Star(one) | Kind::Attribute(one, _) | Kind::Unary(_, one) | Kind::Named(_, one) => {
                visit(one)
            }
            Kind::Lambda(function) => {
                function.iter_defaults().chain(function.body.iter().flat_map(Stmt::exprs)).for_each(visit)
            }
            Kind::Index(base, key) => [base, key].into_iter().for_each(|child| visit(child)),
            Kind::Slice(all) => all.iter().for_each(visit),
            Kind::Conditional(all) => all.iter().for_each(visit),
            Kind::Call(call) => [&call.callee].into_iter().chain(call.arguments()).for_each(visit),
            Kind::Binary(first, rest) => {
                [&**first].into_iter().chain(rest.iter().map(|it| &it.1)).for_each(visit)
            }
            Kind::Compare(first, rest) => {
                [&**first].into_iter().chain(rest.iter().map(|it| &it.1)).for_each(visit)
            }
        }
    }
}

impl Call {
    pub fn arguments(&self) -> impl Iterator<Item = &Expr> {
        self.args.iter().chain(self.keywords.iter().map(|(_, value)| value))
    }

    pub fn find_keyword(&self, name: &str) -> Option<&Expr> {
        let named = |word: &Option<Identifier>| word.as_ref().is_some_and(|word| word.text == name);
        self.keywords.iter().find(|(word, _)| named(word)).map(|(_, value)| value)
    }

    /// The receiver and the name, if it is written like a method call.
    pub fn as_method(&self) -> Option<(&Expr, &Identifier)> {
        if let Kind::Attribute(receiver, word) = &self.callee.kind { Some((receiver, word)) } else { None }
    }
}

impl Function {
    pub fn is_generator(&self) -> bool {
        let mut has_yield = false;
        for stmt in &self.body {
            stmt.walk_scope(&mut |inner| has_yield |= matches!(inner.kind, StmtKind::Yield(_)));
        }
        has_yield
    }

    pub fn iter_defaults(&self) -> impl Iterator<Item = &Expr> {
        self.parameters.iter().filter_map(|parameter| parameter.default.as_ref())
    }
}

impl Stmt {
    /// Its own expressions, without those of the statements inside it.
    pub fn exprs(&self) -> Vec<&Expr> {
        match &self.kind {
            StmtKind::Assign { targets, value } => targets.iter().chain([value]).collect(),
            StmtKind::Augment { target, value, .. } | StmtKind::For { target, items: value, .. } => {
                vec![target, value]
            }
            StmtKind::Delete(targets) => targets.iter().collect(),
            StmtKind::Expr(one)
            | StmtKind::Yield(one)
            | StmtKind::If { condition: one, .. }
            | StmtKind::While { condition: one, .. } => vec![one],
            StmtKind::Def(function) => function.iter_defaults().collect(),
            StmtKind::Assert { condition, message } => [condition].into_iter().chain(message).collect(),
            StmtKind::Return(value) | StmtKind::Raise(value) => value.iter().collect(),
            _ => Vec::new(),
        }
    }

    /// Visits every expression in it, at any depth, with the statement that contains it.
    pub fn walk_exprs<'a>(&'a self, visit: &mut dyn FnMut(&'a Self, &'a Expr)) {
        self.walk(&mut |stmt| {
            stmt.exprs().into_iter().for_each(|expr| expr.walk(&mut |part| visit(stmt, part)))
        });
    }

    /// Visits the names that it, or a statement inside it, binds in its own scope.
    pub fn visit_bound_names<'a>(&'a self, visit: &mut dyn FnMut(&'a str)) {
        self.walk_scope(&mut |stmt| {
            stmt.exprs().into_iter().for_each(|expr| expr.visit_named_targets(visit));
            match &stmt.kind {
                StmtKind::Assign { targets, .. } => {
                    targets.iter().for_each(|target| target.visit_bound_names(visit))
                }
                StmtKind::Augment { target, .. } | StmtKind::For { target, .. } => {
                    target.visit_bound_names(visit)
                }
                StmtKind::Try { handlers, .. } => {
                    handlers.iter().flat_map(|handler| &handler.name).for_each(|name| visit(&name.text))
                }
                StmtKind::Def(function) => visit(&function.name.text),
                _ => {}
            }
        });
    }

    /// Visits it and the statements inside it, including the bodies of functions.
    pub fn walk<'a>(&'a self, visit: &mut dyn FnMut(&'a Self)) {
        self.walk_scope(&mut |stmt| {
            visit(stmt);
            if let StmtKind::Def(function) = &stmt.kind {
                function.body.iter().for_each(|inner| inner.walk(visit));
            }
        });
    }

    /// Visits it and the statements inside it, excluding the bodies of functions.
    pub fn walk_scope<'a>(&'a self, visit: &mut dyn FnMut(&'a Self)) {
        visit(self);
        let mut walk = |block: &'a [Self]| block.iter().for_each(|stmt| stmt.walk_scope(visit));
        match &self.kind {
            StmtKind::If { then: body, otherwise, .. }
            | StmtKind::For { body, otherwise, .. }
            | StmtKind::While { body, otherwise, .. } => {
                walk(body);
                walk(otherwise);
            }
            StmtKind::Try { body, handlers, otherwise, finalizer } => {
                walk(body);
                handlers.iter().for_each(|handler| walk(&handler.body));
                walk(otherwise);
                walk(finalizer);
            }
            StmtKind::Invalid { body, .. } => walk(body),
            _ => {}
        }
    }
}
