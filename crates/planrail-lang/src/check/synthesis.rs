//! Builds the syntax trees that library calls are rewritten to.

use std::sync::Arc;

use super::special::bind_arguments;
use crate::Diagnostic;
use crate::program::Span;
use crate::syntax::ast::{
    self, Call, Clause, Collection, Comprehension, Identifier, Kind, Parameter, ParameterKind, StmtKind,
};
use crate::syntax::{is_identifier, is_keyword};

/// Builds syntax trees whose nodes all have this span. A name that starts with `$` cannot collide with a variable.
pub struct SyntaxBuilder(pub Span);

impl SyntaxBuilder {
    pub fn build_identifier(&self, text: &str) -> Identifier {
        Identifier { text: text.into(), span: self.0 }
    }

    /// `namedtuple(typename, field_names, defaults)`, as a function with one parameter for each field.
    pub fn build_tuple_class(&self, call: &Call) -> Result<ast::Expr, Diagnostic> {
        let usage = "namedtuple(typename, field_names, defaults)";
        let (name, [fields, defaults]) = bind_arguments(call, usage, ["field_names", "defaults"])?;
        let get_items = |list: &ast::Expr| match &list.kind {
            Kind::Display(Collection::List | Collection::Tuple, items) => Some(items.clone()),
            _ => None,
        };
        let fields = fields.and_then(|fields| match fields.as_string() {
            Some(text) => Some(text.replace(',', " ")),
            None => Some(
                get_items(fields)?.iter().map(ast::Expr::as_string).collect::<Option<Vec<_>>>()?.join(" "),
            ),
        });
        let fields: Vec<_> = fields.iter().flat_map(|fields| fields.split_whitespace()).collect();
        let is_valid = |field: &&str| is_identifier(field) && !is_keyword(field) && !field.starts_with('_');
        let is_distinct = fields.iter().collect::<std::collections::HashSet<_>>().len() == fields.len();
        let defaults = defaults.map_or(Some(Vec::new()), get_items).filter(|it| it.len() <= fields.len());
        let (Some(_), Some(defaults), true) =
            (name.as_string(), defaults, !fields.is_empty() && is_distinct && fields.iter().all(is_valid))
        else {
            let error = Diagnostic::new(
                self.0,
                "`namedtuple` needs a literal name, and literal field names that are distinct identifiers",
            );
            return Err(error.help("write `namedtuple(\"Point\", [\"x\", \"y\"])`"));
        };
        let defaults =
            std::iter::repeat_n(None, fields.len() - defaults.len()).chain(defaults.into_iter().map(Some));
        let parameters = fields
            .iter()
            .zip(defaults)
            .map(|(field, default)| self.build_parameter(field, default))
            .collect();
        let type_arguments = [name.clone(), self.build(Kind::Literal(fields.join(" ").into()))];
        let arguments = type_arguments.into_iter().chain(fields.iter().map(|field| self.build_name(field)));
        Ok(self.build_lambda(parameters, self.build_call(self.build_name("$named_tuple"), arguments)))
    }

    /// `partial(f, a, k=v)` is `lambda *$args, $0=a, k=v, **$keywords: f($0, *$args, k=k, **$keywords)`.
    pub fn build_partial(&self, call: &Call) -> Result<ast::Expr, Diagnostic> {
        let is_spread = call.args.iter().any(ast::Expr::is_star)
            || call.keywords.iter().any(|(keyword, _)| keyword.is_none());
        let Some((function, bound)) =
            call.args.split_first().filter(|(function, _)| !is_spread && function.to_dotted_name().is_some())
        else {
            let error = Diagnostic::new(
                self.0,
                "`partial` needs the name of a function, and arguments without `*` or `**`",
            );
            return Err(error.help("write a `lambda`"));
        };
        let with_kind = |kind, name: &str, default| Parameter { kind, ..self.build_parameter(name, default) };
        let (mut parameters, mut args, mut keywords) =
            (vec![with_kind(ParameterKind::VarPositional, "$args", None)], Vec::new(), Vec::new());
        for (index, argument) in bound.iter().enumerate() {
            parameters.push(with_kind(
                ParameterKind::KeywordOnly,
                &format!("${index}"),
                Some(argument.clone()),
            ));
            args.push(self.build_name(&format!("${index}")));
        }
        for (keyword, value) in
            call.keywords.iter().filter_map(|(keyword, value)| Some((keyword.as_ref()?, value)))
        {
            // A `key=` must stay syntax, because the checker inlines it.
            let is_function = matches!(value.kind, Kind::Lambda(_));
            parameters.extend(
                (!is_function)
                    .then(|| with_kind(ParameterKind::KeywordOnly, &keyword.text, Some(value.clone()))),
            );
            keywords.push((
                Some(keyword.clone()),
                if is_function { value.clone() } else { self.build_name(&keyword.text) },
            ));
        }
        parameters.push(with_kind(ParameterKind::VarKeyword, "$keywords", None));
        args.push(self.build(Kind::Star(self.build_name("$args").into())));
        keywords.push((None, self.build_name("$keywords")));
        Ok(self.build_lambda(
            parameters,
            self.build(Kind::Call(Call { callee: function.clone(), args, keywords }.into())),
        ))
    }

    /// `itemgetter` or `attrgetter`, as a `lambda` that binds each key as a default.
    pub fn build_getter(&self, name: &str, call: &Call) -> Result<ast::Expr, Diagnostic> {
        let (item, mut parameters, mut values) =
            (self.build_name("$item"), vec![self.build_parameter("$item", None)], Vec::new());
        let error = || {
            Diagnostic::new(self.0, format!("`{name}` needs one or more keys, listed in place"))
                .help("write a `lambda`")
        };
        for (index, key) in call.args.iter().enumerate() {
            values.push(match key.as_string() {
                Some(path) if name == "operator.attrgetter" => {
                    path.split('.').fold(item.clone(), |base, field| {
                        self.build(Kind::Attribute(base.into(), self.build_identifier(field)))
                    })
                }
                _ if name == "operator.attrgetter" || key.is_star() => return Err(error()),
                _ if key.as_literal().is_some() => self.build_index(item.clone(), key.clone()),
                _ => {
                    parameters.push(self.build_parameter(&format!("${index}"), Some(key.clone())));
                    self.build_index(item.clone(), self.build_name(&format!("${index}")))
                }
            });
        }
        match <[_; 1]>::try_from(values) {
            _ if call.args.is_empty() || !call.keywords.is_empty() => Err(error()),
            Ok([value]) => Ok(self.build_lambda(parameters, value)),
            Err(values) => {
                Ok(self.build_lambda(parameters, self.build(Kind::Display(Collection::Tuple, values))))
            }
        }
    }

    /// A generator expression as a function without parameters, whose first loop iterates over `source`.
    pub fn build_generator(&self, comprehension: &Comprehension, source: ast::Expr) -> ast::Function {
        let item = match comprehension.key.clone() {
            Some(key) => self.build(Kind::Display(Collection::Tuple, vec![key, comprehension.item.clone()])),
            None => comprehension.item.clone(),
        };
        let mut body = vec![self.build_statement(StmtKind::Yield(item))];
        for (index, clause) in comprehension.clauses.iter().cloned().enumerate().rev() {
            body = vec![self.build_statement(match clause {
                Clause::If(condition) => StmtKind::If { condition, then: body, otherwise: Vec::new() },
                Clause::For { target, items } => {
                    let items = if index == 0 { source.clone() } else { items };
                    StmtKind::For { target, items, body, otherwise: Vec::new() }
                }
            })];
        }
        // `:=` binds in the enclosing scope.
        let mut names = Vec::new();
        for stmt in &body {
            stmt.walk_scope(&mut |stmt| {
                for expr in stmt.exprs() {
                    expr.visit_named_targets(&mut |name| names.push(self.build_identifier(name)));
                }
            });
        }
        body.insert(0, self.build_statement(StmtKind::Declare { is_global: false, names }));
        ast::Function { name: self.build_identifier("generator"), parameters: Vec::new(), body }
    }

    /// The function of `map` or `filter`, in a form that can be an argument: a bound method and `None` cannot.
    pub fn build_item_function(&self, function: &ast::Expr) -> ast::Expr {
        let item = self.build_name("$item");
        let value = match &function.kind {
            Kind::Attribute(..) => self.build_call(function.clone(), [item]),
            Kind::Literal(literal) if literal.is_none() => item,
            _ => return function.clone(),
        };
        self.build_lambda(vec![self.build_parameter("$item", None)], value)
    }

    fn build_statement(&self, kind: StmtKind) -> ast::Stmt {
        ast::Stmt { kind, span: self.0, comment: None }
    }

    pub fn build(&self, kind: Kind) -> ast::Expr {
        ast::Expr::new(kind, self.0)
    }

    pub fn build_name(&self, text: &str) -> ast::Expr {
        self.build(Kind::Name(text.into()))
    }

    pub fn build_literal(&self, n: i128) -> ast::Expr {
        self.build(Kind::Literal(n.into()))
    }

    pub fn build_index(&self, base: ast::Expr, key: ast::Expr) -> ast::Expr {
        self.build(Kind::Index(base.into(), key.into()))
    }

    pub fn build_call(&self, callee: ast::Expr, args: impl IntoIterator<Item = ast::Expr>) -> ast::Expr {
        self.build(Kind::Call(Call { callee, args: args.into_iter().collect(), keywords: Vec::new() }.into()))
    }

    pub fn build_parameter(&self, name: &str, default: Option<ast::Expr>) -> Parameter {
        Parameter { name: self.build_identifier(name), kind: ParameterKind::PositionalOrKeyword, default }
    }

    pub fn build_lambda(&self, parameters: Vec<Parameter>, value: ast::Expr) -> ast::Expr {
        let body = vec![self.build_statement(StmtKind::Return(Some(value)))];
        self.build(Kind::Lambda(Arc::new(ast::Function {
            name: self.build_identifier("lambda"),
            parameters,
            body,
        })))
    }
}
