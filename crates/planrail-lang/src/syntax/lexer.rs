//! Splits physical lines into tokens, and joins them into logical lines.
//!
//! What is open at the end of a line (brackets, strings, f-string fields) is a stack of modes, so no text is read twice.

use std::mem;
use std::ops::Range;

use super::{is_keyword, is_word_char};
use crate::Diagnostic;
use crate::program::Span;

#[derive(Debug, PartialEq)]
pub enum TokenKind {
    Identifier,
    Number,
    /// An operator, a bracket or other punctuation.
    Operator,
    /// Opens a string, which holds `Text` and fields.
    Quote {
        is_bytes: bool,
    },
    Text(String),
    Field,
    FieldEnd,
    Unquote,
}

#[derive(Debug)]
pub struct Token {
    pub tok: TokenKind,
    pub span: Span,
}

#[derive(Debug, Default)]
pub struct Line {
    pub indent: usize,
    pub tokens: Vec<Token>,
    pub comment: Option<String>,
    /// The first error in it.
    pub error: Option<Diagnostic>,
}

#[derive(Default)]
pub struct Lexer {
    line: Line,
    modes: Vec<(Mode, Span)>,
    /// The last physical line ended in a backslash.
    continued: bool,
    offset: usize,
}

#[derive(Clone, Copy)]
enum Mode {
    Bracket(char),
    String(Quote),
    Field(Quote),
    /// After the `:` of a field.
    Spec(Quote),
}

#[derive(Clone, Copy)]
struct Quote {
    delimiter: &'static str,
    raw: bool,
    format: bool,
}

const OPERATORS: [&str; 47] = [
    "**=", "//=", "<<=", ">>=", "...", "==", "!=", "<=", ">=", "+=", "-=", "*=", "/=", "%=", "&=", "|=",
    "^=", "**", "//", "<<", ">>", ":=", "->", "(", ")", "[", "]", "{", "}", ",", "=", ".", ":", ";", "+",
    "-", "*", "/", "%", "&", "|", "^", "~", "<", ">", "@", "!",
];

impl Lexer {
    /// Returns the logical lines that this physical line ends.
    pub fn feed_line(&mut self, source: &str, range: Range<usize>) -> impl Iterator<Item = Line> + use<> {
        let whole = source.get(range.clone()).unwrap_or_default();
        let text = if range.start == 0 { whole.trim_start_matches('\u{feff}') } else { whole };
        self.offset = range.end - text.len();
        let text = text.strip_suffix('\n').unwrap_or(text);
        let text = text.strip_suffix('\r').unwrap_or(text);
        let (start, end) = (self.offset, self.offset + text.len());

        let abandoned = if self.starts_statement(source, text) { self.finish() } else { None };
        if self.is_idle() {
            self.line.indent = measure_indent(text);
            if text.trim().is_empty() {
                self.line.comment = None;
            }
        }
        // Python would end a line there, even in a comment.
        if let Some(offset) = text.find('\r') {
            self.report_error(describe_unexpected_character(
                '\r',
                Span::new(start + offset, start + offset + 1),
            ));
        }
        self.continued = false;
        while let Some(rest) = source.get(self.offset..end).filter(|rest| !rest.is_empty()) {
            match self.modes.last() {
                Some((Mode::String(quote), _)) => self.scan_text(rest, *quote, false),
                Some((Mode::Spec(quote), _)) => self.scan_text(rest, *quote, true),
                _ => self.scan_code(rest),
            }
        }
        self.handle_line_break(start);
        let ended = if self.modes.is_empty() && !self.continued { self.finish() } else { None };
        abandoned.into_iter().chain(ended)
    }

    /// Ends the logical line, whatever is still open.
    pub fn finish(&mut self) -> Option<Line> {
        match self.modes.pop() {
            Some((Mode::Bracket(open), span)) => {
                self.report_error(Diagnostic::new(span, format!("this `{open}` is never closed")))
            }
            Some((Mode::String(_), span)) => {
                self.report_error(Diagnostic::new(span, "this string is never closed"))
            }
            Some((_, span)) => self.report_error(describe_unclosed_field(span)),
            None if self.continued => {
                self.report_error(Diagnostic::new(
                    Span::new(self.offset, self.offset),
                    "the plan ends in the middle of a line",
                ));
            }
            None => {}
        }
        self.modes.clear();
        self.continued = false;
        (!self.is_idle()).then(|| mem::take(&mut self.line))
    }

    fn is_idle(&self) -> bool {
        self.line.tokens.is_empty() && self.line.error.is_none()
    }

    /// Whether `text` cannot continue the open bracket, which would otherwise consume the rest of the plan.
    fn starts_statement(&self, source: &str, text: &str) -> bool {
        let (Some((Mode::Bracket(_), _)), Some(last)) = (self.modes.last(), self.line.tokens.last()) else {
            return false;
        };
        let code = text.trim_start();
        let rest = code.trim_start_matches(is_word_char);
        let word = code.strip_suffix(rest).unwrap_or_default();
        let after_value = match last.tok {
            TokenKind::Identifier => !is_keyword(last.span.get_text(source)),
            TokenKind::Operator => matches!(last.span.get_text(source), ")" | "]" | "}"),
            _ => true,
        };
        measure_indent(text) <= self.line.indent
            && match word {
                "return" | "assert" => !rest.trim_start().starts_with('='),
                "" => false,
                _ => after_value && !is_keyword(word) && !rest.starts_with(['"', '\'']),
            }
    }

    fn handle_line_break(&mut self, line_start: usize) {
        let Some(&(Mode::String(quote) | Mode::Spec(quote), span)) = self.modes.last() else { return };
        if self.continued {
            return;
        }
        if quote.delimiter.len() == 3 {
            return self.push_text("\n", 0);
        }
        // What was meant to end an f-string has opened a string in its field.
        if let [.., (Mode::Field(_), field), _] = self.modes.as_slice() {
            self.report_error(describe_unclosed_field(*field));
        }
        let error =
            Diagnostic::new(Span::new(span.start as usize, self.offset), "this string is never closed");
        self.report_error(
            error.help("close it on the same line; write `\\n` for a line break, or use triple quotes"),
        );
        // The string has consumed the closing brackets of its line.
        self.modes.retain(|(mode, span)| matches!(mode, Mode::Bracket(_)) && span.range().start < line_start);
    }

    fn scan_code(&mut self, rest: &str) {
        let Some(first) = rest.chars().next() else { return };
        let field = if let Some((Mode::Field(quote), _)) = self.modes.last() { Some(*quote) } else { None };
        match (first, field) {
            (' ' | '\t' | '\x0c', _) => self.offset += 1,
            ('#', _) => {
                let comment = rest.trim_start_matches('#').trim();
                self.line.comment = Some(comment.to_owned()).filter(|comment| !comment.is_empty());
                self.offset += rest.len();
            }
            ('\\', _) if rest.len() == 1 => {
                self.continued = true;
                self.offset += 1;
            }
            ('}', Some(_)) => self.close_mode(TokenKind::FieldEnd, 1),
            (':', Some(quote)) => {
                self.modes.pop();
                self.open_mode(Mode::Spec(quote), TokenKind::Operator, 1);
            }
            ('(' | '[' | '{', _) => self.open_mode(Mode::Bracket(first), TokenKind::Operator, 1),
            (')' | ']' | '}', _) => self.close_bracket(first),
            _ if rest.trim_start_matches('.').starts_with(|c: char| c.is_ascii_digit())
                && !rest.starts_with("..") =>
            {
                self.push(TokenKind::Number, measure_number(rest));
            }
            _ if is_word_char(first) || matches!(first, '"' | '\'') => self.scan_word(rest),
            _ => match OPERATORS.iter().find(|sign| rest.starts_with(**sign)) {
                Some(sign) => self.push(TokenKind::Operator, sign.len()),
                None => {
                    let span = self.consume_span(first.len_utf8());
                    self.report_error(describe_unexpected_character(first, span));
                }
            },
        }
    }

    /// A word, or the start of a string with its prefix.
    fn scan_word(&mut self, rest: &str) {
        let (word, after) = rest.split_at(rest.find(|c| !is_word_char(c)).unwrap_or(rest.len()));
        let Some(delimiter) =
            ["\"\"\"", "'''", "\"", "'"].into_iter().find(|delimiter| after.starts_with(delimiter))
        else {
            return self.push(TokenKind::Identifier, word.len());
        };
        let prefix = word.to_ascii_lowercase();
        match prefix.as_str() {
            "" | "u" | "r" | "f" | "rf" | "fr" | "b" | "rb" | "br" => {}
            _ => return self.push(TokenKind::Identifier, word.len()),
        }
        let quote = Quote { delimiter, raw: prefix.contains('r'), format: prefix.contains('f') };
        let kind = TokenKind::Quote { is_bytes: prefix.contains('b') };
        self.open_mode(Mode::String(quote), kind, word.len() + delimiter.len());
    }

    fn close_bracket(&mut self, close: char) {
        let span = Span::new(self.offset, self.offset + 1);
        match self.modes.last() {
            Some(&(Mode::Bracket(open), _)) => {
                if !matches!((open, close), ('(', ')') | ('[', ']') | ('{', '}')) {
                    self.report_error(Diagnostic::new(
                        span,
                        format!("this `{close}` does not match the open `{open}`"),
                    ));
                }
                self.close_mode(TokenKind::Operator, 1);
            }
            open => {
                let field = open.map(|(_, span)| describe_unclosed_field(*span));
                self.report_error(
                    field.unwrap_or_else(|| Diagnostic::new(span, format!("this `{close}` closes nothing"))),
                );
                self.push(TokenKind::Operator, 1);
            }
        }
    }

    fn scan_text(&mut self, rest: &str, quote: Quote, spec: bool) {
        let special =
            |c| c == '\\' || quote.delimiter.starts_with(c) || (quote.format && matches!(c, '{' | '}'));
        let (plain, _) = rest.split_at(rest.find(special).unwrap_or(rest.len()));
        if !plain.is_empty() {
            self.push_text(plain, plain.len());
        } else if rest.starts_with(quote.delimiter) {
            match self.modes.pop() {
                Some((_, span)) if spec => self.report_error(describe_unclosed_field(span)),
                _ => self.push(TokenKind::Unquote, quote.delimiter.len()),
            }
        } else if let Some(escaped) = rest.strip_prefix('\\') {
            self.scan_escape(escaped, quote);
        } else if !spec && (rest.starts_with("{{") || rest.starts_with("}}")) {
            self.push_text(rest.split_at(1).0, 2);
        } else if rest.starts_with('{') {
            self.open_mode(Mode::Field(quote), TokenKind::Field, 1);
        } else if rest.starts_with('}') && spec {
            self.close_mode(TokenKind::FieldEnd, 1);
        } else if rest.starts_with('}') {
            let span = self.consume_span(1);
            self.report_error(
                Diagnostic::new(span, "a single `}` in an f-string").help("write `}}` for a brace"),
            );
        } else {
            self.push_text(rest.split_at(1).0, 1);
        }
    }

    /// `rest` follows the backslash.
    fn scan_escape(&mut self, rest: &str, quote: Quote) {
        let Some(first) = rest.chars().next() else {
            self.continued = true;
            return self.push_text(if quote.raw { "\\\n" } else { "" }, 1);
        };
        let (code, length) = match first {
            '\\' | '\'' | '"' if quote.raw => return self.push_text(&format!("\\{first}"), 2),
            _ if quote.raw => return self.push_text("\\", 1),
            '\\' | '\'' | '"' => (Some(first as u32), 1),
            'a' => (Some(7), 1),
            'b' => (Some(8), 1),
            't' => (Some(9), 1),
            'n' => (Some(10), 1),
            'v' => (Some(11), 1),
            'f' => (Some(12), 1),
            'r' => (Some(13), 1),
            '0'..='7' => {
                let length = rest.chars().take(3).take_while(|c| c.is_digit(8)).count();
                (u32::from_str_radix(rest.split_at(length).0, 8).ok(), length)
            }
            'x' => (parse_hex(rest, 2), 3),
            'u' => parse_surrogate_pair(rest).map_or((parse_hex(rest, 4), 5), |code| (Some(code), 11)),
            'U' => (parse_hex(rest, 8), 9),
            'N' => (None, 1),
            _ => return self.push_text("\\", 1),
        };
        match code.and_then(char::from_u32) {
            Some(c) => self.push_text(c.encode_utf8(&mut [0; 4]), length + 1),
            None => {
                let span = self.consume_span(2);
                let error = Diagnostic::new(span, format!("this `\\{first}` escape is not valid"));
                self.report_error(error.help("write the character itself, or `\\\\` for a backslash"));
            }
        }
    }

    fn push_text(&mut self, text: &str, length: usize) {
        match self.line.tokens.last_mut() {
            Some(Token { tok: TokenKind::Text(buffer), .. }) => {
                buffer.push_str(text);
                self.offset += length;
            }
            _ => self.push(TokenKind::Text(text.to_owned()), length),
        }
    }

    fn open_mode(&mut self, mode: Mode, tok: TokenKind, length: usize) {
        self.modes.push((mode, Span::new(self.offset, self.offset + length)));
        self.push(tok, length);
    }

    fn close_mode(&mut self, tok: TokenKind, length: usize) {
        self.modes.pop();
        self.push(tok, length);
    }

    fn push(&mut self, tok: TokenKind, length: usize) {
        let span = self.consume_span(length);
        self.line.tokens.push(Token { tok, span });
    }

    fn consume_span(&mut self, length: usize) -> Span {
        self.offset += length;
        Span::new(self.offset - length, self.offset)
    }

    fn report_error(&mut self, error: Diagnostic) {
        self.line.error.get_or_insert(error);
    }
}

fn measure_indent(text: &str) -> usize {
    let blanks = text.chars().take_while(|c| matches!(c, ' ' | '\t'));
    blanks.fold(0, |width, c| if c == '\t' { width / 8 * 8 + 8 } else { width + 1 })
}

/// Includes letters, so that `3rd` is one invalid number.
fn measure_number(text: &str) -> usize {
    let hex = text.starts_with("0x") || text.starts_with("0X");
    let mut previous = ' ';
    let ends = |c: char| {
        let exponent = matches!(c, '+' | '-') && matches!(previous, 'e' | 'E') && !hex;
        previous = c;
        !(c.is_ascii_alphanumeric() || c == '_' || c == '.' || exponent)
    };
    text.find(ends).unwrap_or(text.len())
}

/// The value of the digits after an escape's letter.
fn parse_hex(text: &str, digits: usize) -> Option<u32> {
    text.get(1..=digits)?.chars().try_fold(0, |value, c| Some(value * 16 + c.to_digit(16)?))
}

/// Models escape emoji as JSON does. Python would serialize the two surrogates to JSON, where they are one character.
fn parse_surrogate_pair(text: &str) -> Option<u32> {
    let second = text.get(5..)?.strip_prefix('\\').filter(|second| second.starts_with('u'))?;
    let (high, low) = (parse_hex(text, 4)?.checked_sub(0xd800)?, parse_hex(second, 4)?.checked_sub(0xdc00)?);
    (high < 0x400 && low < 0x400).then_some(0x10000 + (high << 10) + low)
}

fn describe_unclosed_field(span: Span) -> Diagnostic {
    Diagnostic::new(span, "this field of an f-string is never closed")
        .help("close it with `}`, or write `{{` for a brace")
}

fn describe_unexpected_character(c: char, span: Span) -> Diagnostic {
    let description = match c {
        '`' => "backtick".to_owned(),
        // Rust escapes what cannot be seen.
        _ if c != '\\' && c.escape_debug().len() > 1 => format!("character U+{:04X}", c as u32),
        _ => format!("character `{c}`"),
    };
    let error = Diagnostic::new(span, format!("unexpected {description}"));
    error.help(match c {
        '“' | '”' | '‘' | '’' | '„' | '«' | '»' => "write straight quotes: `\"` or `'`",
        '–' | '—' | '−' => "write a plain `-`",
        '×' => "write `*`",
        '≤' | '≥' | '≠' => "write `<=`, `>=` or `!=`",
        '，' | '（' | '）' | '：' | '＝' => "write the ASCII form of this sign",
        '`' => "a plan is plain code: take away Markdown fences, and quote strings with `\"`",
        '\\' => "outside a string, a backslash can only end a line",
        '\r' => "end lines with LF or CRLF",
        _ if c.is_whitespace() => "write an ordinary space",
        _ => "take it away, or put it in a string",
    })
}
