//! Parses the signature of a `def`, and a whole `lambda`.

use std::collections::HashSet;
use std::sync::Arc;

use super::ast::{Expr, Function, Identifier, Kind, Parameter, ParameterKind, Stmt, StmtKind};
use super::parser::{Parsed, Parser};
use crate::Diagnostic;
use crate::program::Span;

impl Parser<'_> {
    /// Parses from after `def` up to the colon. The function's body is empty.
    pub fn parse_signature(&mut self) -> Parsed<Function> {
        let name = self.parse_name()?;
        self.expect("(")?;
        let parameters = self.parse_parameters(")")?;
        if self.eat("->") {
            self.skip_annotation();
        }
        Ok(Function { name, parameters, body: Vec::new() })
    }

    /// Parses from after `lambda`, whose span is `start`.
    pub fn parse_lambda(&mut self, start: Span) -> Parsed<Expr> {
        let parameters = self.parse_parameters(":")?;
        let value = self.parse_expression()?;
        let body = vec![Stmt { span: value.span, kind: StmtKind::Return(Some(value)), comment: None }];
        let name = Identifier { text: "lambda".to_owned(), span: start };
        self.build_node(Kind::Lambda(Arc::new(Function { name, parameters, body })), start)
    }

    /// Annotations are never evaluated, so they may contain any tokens.
    pub fn skip_annotation(&mut self) {
        let mut depth = 0_usize;
        while self.peek_kind().is_some() {
            match self.peek() {
                "," | ")" | "=" | ":" | ";" if depth == 0 => return,
                "(" | "[" | "{" => depth += 1,
                ")" | "]" | "}" => depth = depth.saturating_sub(1),
                _ => {}
            }
            self.bump();
        }
    }

    fn parse_parameters(&mut self, close: &str) -> Parsed<Vec<Parameter>> {
        let (mut parameters, mut names) = (Vec::<Parameter>::new(), HashSet::new());
        let mut section = ParameterKind::PositionalOrKeyword;
        self.parse_separated(close, |parser| {
            let start = parser.get_span();
            let kind = match parser.peek() {
                _ if section == ParameterKind::VarKeyword => {
                    return Err(Diagnostic::new(start, "no parameter can follow a `**` parameter"));
                }
                "/" if section == ParameterKind::PositionalOrKeyword => {
                    parser.bump();
                    parameters
                        .iter_mut()
                        .for_each(|parameter| parameter.kind = ParameterKind::PositionalOnly);
                    return Ok(());
                }
                "*" if section == ParameterKind::PositionalOrKeyword => {
                    parser.bump();
                    section = ParameterKind::KeywordOnly;
                    if parser.peek() == "," {
                        return Ok(());
                    }
                    ParameterKind::VarPositional
                }
                "**" => {
                    parser.bump();
                    section = ParameterKind::VarKeyword;
                    section
                }
                _ => section,
            };
            let name = parser.parse_name()?;
            if !names.insert(name.text.clone()) {
                return Err(Diagnostic::new(name.span, format!("duplicate parameter `{}`", name.text)));
            }
            if close == ")" && parser.eat(":") {
                parser.skip_annotation();
            }
            let is_variadic = matches!(kind, ParameterKind::VarPositional | ParameterKind::VarKeyword);
            let default = (!is_variadic && parser.eat("=")).then(|| parser.parse_expression()).transpose()?;
            let follows_default = parameters.last().is_some_and(|previous| previous.default.is_some());
            if kind == ParameterKind::PositionalOrKeyword && default.is_none() && follows_default {
                let message =
                    format!("the parameter `{}` has no default, and follows one that has", name.text);
                return Err(Diagnostic::new(name.span, message));
            }
            parameters.push(Parameter { name, kind, default });
            Ok(())
        })?;
        Ok(parameters)
    }
}
