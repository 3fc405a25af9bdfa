//! A cursor over the tokens of one logical line.

use super::ast::{Expr, Identifier, Kind};
use super::lexer::{Token, TokenKind};
use super::{MAX_NESTING, Origin, is_keyword};
use crate::Diagnostic;
use crate::program::Span;

pub type Parsed<T> = Result<T, Diagnostic>;

pub struct Parser<'a> {
    source: &'a str,
    tokens: &'a [Token],
    index: usize,
    nesting: usize,
    origin: Option<Origin<'a>>,
}

impl<'a> Parser<'a> {
    pub fn new(source: &'a str, tokens: &'a [Token], origin: Option<Origin<'a>>) -> Self {
        Self { source, tokens, index: 0, nesting: 0, origin }
    }

    pub fn peek_kind(&self) -> Option<&'a TokenKind> {
        self.tokens.get(self.index).map(|token| &token.tok)
    }

    /// The text of the next token. It is empty at the end, and for the parts of a string.
    pub fn peek(&self) -> &'a str {
        self.peek_at(0)
    }

    pub fn peek_at(&self, distance: usize) -> &'a str {
        match self.tokens.get(self.index + distance) {
            Some(Token { tok: TokenKind::Identifier | TokenKind::Operator | TokenKind::Number, span }) => {
                span.get_text(self.source)
            }
            _ => "",
        }
    }

    pub fn bump(&mut self) {
        self.index += 1;
    }

    pub fn eat(&mut self, text: &str) -> bool {
        let found = self.peek() == text;
        self.index += usize::from(found);
        found
    }

    pub fn expect(&mut self, text: &str) -> Parsed<()> {
        if self.eat(text) { Ok(()) } else { Err(self.describe_expected(&format!("`{text}`"))) }
    }

    pub fn expect_end(&self) -> Parsed<()> {
        if self.peek_kind().is_none() { Ok(()) } else { Err(self.describe_expected("the end of the line")) }
    }

    /// Any word, keywords too.
    pub fn parse_word(&mut self) -> Parsed<Identifier> {
        if self.peek_kind() != Some(&TokenKind::Identifier) {
            return Err(self.describe_expected("a name"));
        }
        let word = Identifier { text: self.peek().to_owned(), span: self.get_span() };
        self.bump();
        Ok(word)
    }

    pub fn parse_name(&mut self) -> Parsed<Identifier> {
        if is_keyword(self.peek()) { Err(self.describe_expected("a name")) } else { self.parse_word() }
    }

    pub fn resolve_alias(&self, word: &str) -> String {
        self.origin.and_then(|origin| origin.names.get(word)).map_or(word, String::as_str).to_owned()
    }

    /// The span of the next token, or the point after the last.
    pub fn get_span(&self) -> Span {
        self.origin.map_or(self.get_token_span(), |origin| origin.span)
    }

    pub fn get_token_span(&self) -> Span {
        let end = self.tokens.last().map_or(0, |token| token.span.end);
        self.tokens.get(self.index).map_or(Span { start: end, end }, |token| token.span)
    }

    /// From `start` to the last token taken.
    pub fn get_span_since(&self, start: Span) -> Span {
        let last = self.tokens.get(self.index.saturating_sub(1));
        last.filter(|_| self.origin.is_none()).map_or(start, |token| start.to(token.span))
    }

    /// The text from the end of `after` to the next token.
    pub fn get_text_after(&self, after: Span) -> &'a str {
        Span { start: after.end, end: self.get_token_span().start }.get_text(self.source)
    }

    pub fn build_node(&self, kind: Kind, start: Span) -> Parsed<Expr> {
        let expr = Expr::new(kind, self.get_span_since(start));
        if expr.depth() > MAX_NESTING { Err(describe_excess_nesting(expr.span)) } else { Ok(expr) }
    }

    /// Every cycle of the parser's calls goes through here.
    pub fn parse_nested<T>(&mut self, parse: impl FnOnce(&mut Self) -> Parsed<T>) -> Parsed<T> {
        if self.nesting > MAX_NESTING {
            return Err(describe_excess_nesting(self.get_span()));
        }
        self.nesting += 1;
        let parsed = crate::check::ensure_sufficient_stack(|| parse(self));
        self.nesting -= 1;
        parsed
    }

    pub fn describe_expected(&self, what: &str) -> Diagnostic {
        let found = match self.peek_kind() {
            None => "the end of the line".to_owned(),
            Some(TokenKind::Quote { .. } | TokenKind::Text(_) | TokenKind::Unquote) => "a string".to_owned(),
            Some(_) => format!("`{}`", self.get_token_span().get_text(self.source)),
        };
        let error = Diagnostic::new(self.get_span(), format!("expected {what}, found {found}"));
        add_hint(error, self.peek())
    }
}

fn add_hint(error: Diagnostic, found: &str) -> Diagnostic {
    let help = match found {
        "=" => "write `==` to compare",
        ":=" => "the target of `:=` must be a name",
        "@" => "remove the decorator, or call it as a function",
        "!" => "write `not`",
        "&" | "|" => "write `and` or `or`",
        "//" => "a comment starts with `#`",
        "await" | "async" => {
            "call tools directly: calls that do not depend on each other already run together"
        }
        "yield" => "`yield` can only be a statement",
        "..." => "write the plan out in full; `pass` does nothing",
        _ => return error,
    };
    error.help(help)
}

fn describe_excess_nesting(span: Span) -> Diagnostic {
    Diagnostic::new(span, format!("this expression is nested more than {MAX_NESTING} deep"))
        .help("give its parts names of their own")
}
