//! From a plan's text to syntax trees, one top-level statement at a time.
//!
//! The lexer reads whole physical lines, so the result cannot depend on a stream's chunks. Each logical line is
//! parsed alone, so an error affects only its own line. Indentation then groups the lines into blocks.

pub(crate) mod ast;
mod blocks;
mod expression;
mod function;
mod lexer;
mod parser;
mod statement;

use std::collections::HashMap;
use std::sync::Arc;

use self::ast::{Expr, Function, Stmt, StmtKind};
use self::blocks::Blocks;
use self::lexer::{Lexer, Line};
use self::parser::Parser;
use crate::Diagnostic;
use crate::diagnostic::Errors;
use crate::program::Span;

/// How deep an expression may nest, and how deep blocks may. An `elif` is one level.
pub const MAX_NESTING: usize = 100;

#[derive(Default)]
pub(crate) struct Reader {
    /// Where the next physical line starts.
    offset: usize,
    lexer: Lexer,
    blocks: Blocks,
}

impl Reader {
    /// Reads the physical line that ends at `end`, and returns the statements that it completes.
    pub fn feed_line(&mut self, source: &str, end: usize, errors: &mut Errors) -> Vec<Stmt> {
        let start = std::mem::replace(&mut self.offset, end);
        let lines = self.lexer.feed_line(source, start..end);
        self.parse(source, lines, errors)
    }

    pub fn finish(&mut self, source: &str, errors: &mut Errors) -> Vec<Stmt> {
        let mut statements = self.feed_line(source, source.len(), errors);
        let last = self.lexer.finish();
        statements.extend(self.parse(source, last, errors));
        statements.extend(self.blocks.close(errors));
        statements
    }

    fn parse(
        &mut self,
        source: &str,
        lines: impl IntoIterator<Item = Line>,
        errors: &mut Errors,
    ) -> Vec<Stmt> {
        lines
            .into_iter()
            .flat_map(|line| self.blocks.push(statement::parse(source, line, None), errors))
            .collect()
    }
}

/// Parses a whole plan, and checks only its syntax.
pub(crate) fn parse_statements(source: &str) -> Result<Vec<Stmt>, Vec<Diagnostic>> {
    let (mut reader, mut errors, mut all) = (Reader::default(), Errors::default(), Vec::new());
    for (index, _) in source.match_indices('\n') {
        all.extend(reader.feed_line(source, index + 1, &mut errors));
    }
    all.extend(reader.finish(source, &mut errors));
    errors.into_result(all)
}

/// Where syntax came from, if it is not in the source as such: a decoded string, or the call of a prelude function.
#[derive(Clone, Copy)]
pub(crate) struct Origin<'a> {
    /// The span of all its parts.
    pub span: Span,
    /// The variables that some of its identifiers are aliases of.
    pub names: &'a HashMap<String, String>,
}

/// Parses text that is one expression.
pub(crate) fn parse_expression(text: &str, origin: Option<Origin>) -> Result<Expr, Diagnostic> {
    let mut lines = split_lines(text);
    if let Some(error) = lines.iter_mut().find_map(|line| line.error.take()) {
        return Err(error);
    }
    let tokens: Vec<_> = lines.into_iter().flat_map(|line| line.tokens).collect();
    let mut parser = Parser::new(text, &tokens, origin);
    let expr = parser.parse_expression()?;
    parser.expect_end()?;
    Ok(expr)
}

/// Parses text that is one `def`. Returns `None` if it is not.
pub(crate) fn parse_function(text: &str, origin: Origin) -> Option<Arc<Function>> {
    let (mut blocks, mut errors) = (Blocks::default(), Errors::default());
    for line in split_lines(text) {
        blocks.push(statement::parse(text, line, Some(origin)), &mut errors);
    }
    match blocks.close(&mut errors).pop()?.kind {
        StmtKind::Def(function) if errors.is_empty() => Some(function),
        _ => None,
    }
}

fn split_lines(text: &str) -> Vec<Line> {
    let (mut lexer, mut lines, mut start) = (Lexer::default(), Vec::new(), 0);
    for piece in text.split_inclusive('\n') {
        lines.extend(lexer.feed_line(text, start..start + piece.len()));
        start += piece.len();
    }
    lines.extend(lexer.finish());
    lines
}

pub(crate) fn is_keyword(word: &str) -> bool {
    matches!(
        word,
        "False"
            | "None"
            | "True"
            | "and"
            | "as"
            | "assert"
            | "async"
            | "await"
            | "break"
            | "class"
            | "continue"
            | "def"
            | "del"
            | "elif"
            | "else"
            | "except"
            | "finally"
            | "for"
            | "from"
            | "global"
            | "if"
            | "import"
            | "in"
            | "is"
            | "lambda"
            | "nonlocal"
            | "not"
            | "or"
            | "pass"
            | "raise"
            | "return"
            | "try"
            | "while"
            | "with"
            | "yield"
    )
}

pub(crate) fn is_word_char(c: char) -> bool {
    c.is_alphanumeric() || c == '_'
}

pub(crate) fn is_identifier(word: &str) -> bool {
    word.starts_with(|c: char| !c.is_numeric()) && word.chars().all(is_word_char)
}

/// The nearest identifier to a name.
pub(crate) fn to_identifier(name: &str) -> String {
    let word: String = name.chars().map(|c| if is_word_char(c) { c } else { '_' }).collect();
    if is_identifier(&word) { word } else { format!("_{word}") }
}

/// The lower-case words of a name in snake, kebab or camel case.
pub fn split_identifier(name: &str) -> Vec<String> {
    let mut spaced = String::new();
    for c in name.chars() {
        if c.is_uppercase() && spaced.ends_with(char::is_lowercase) {
            spaced.push(' ');
        }
        spaced.push(if c.is_alphanumeric() { c } else { ' ' });
    }
    spaced.split_whitespace().map(str::to_lowercase).collect()
}
