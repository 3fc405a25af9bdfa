//! Parses expressions, by precedence climbing.

use std::collections::HashSet;

use super::ast::{Call, Clause, Collection, Comprehension, Expr, Kind, Unary};
use super::is_keyword;
use super::lexer::TokenKind;
use super::parser::{Parsed, Parser};
use crate::ops::{BinOp, CmpOp};
use crate::program::Span;
use crate::{Diagnostic, Value};

const UNARY_PRECEDENCE: u8 = 7;

/// An operator and its precedence.
pub fn find_operator(sign: &str) -> Option<(BinOp, u8)> {
    Some(match sign {
        "|" => (BinOp::BitOr, 1),
        "^" => (BinOp::BitXor, 2),
        "&" => (BinOp::BitAnd, 3),
        "<<" => (BinOp::Shl, 4),
        ">>" => (BinOp::Shr, 4),
        "+" => (BinOp::Add, 5),
        "-" => (BinOp::Sub, 5),
        "*" => (BinOp::Mul, 6),
        "/" => (BinOp::Div, 6),
        "//" => (BinOp::FloorDiv, 6),
        "%" => (BinOp::Mod, 6),
        "**" => (BinOp::Pow, 8),
        _ => return None,
    })
}

impl Parser<'_> {
    /// One expression, or several with commas between, which are a tuple.
    pub fn parse_expressions(&mut self) -> Parsed<Expr> {
        self.parse_tuple(Self::parse_expression)
    }

    /// The targets of a `for`, which stop before `in`.
    pub fn parse_targets(&mut self) -> Parsed<Expr> {
        self.parse_tuple(|parser| parser.parse_binary(0))
    }

    pub fn parse_expression(&mut self) -> Parsed<Expr> {
        self.parse_nested(|parser| {
            let start = parser.get_span();
            if parser.eat("lambda") {
                return parser.parse_lambda(start);
            }
            if parser.peek_at(1) == ":=" {
                let name = parser.parse_name()?;
                parser.bump();
                let value = parser.parse_expression()?;
                return parser.build_node(Kind::Named(name, Box::new(value)), start);
            }
            let value = parser.parse_logical(false)?;
            if !parser.eat("if") {
                return Ok(value);
            }
            let condition = parser.parse_logical(false)?;
            parser.expect("else")?;
            let other = parser.parse_expression()?;
            parser.build_node(Kind::Conditional(Box::new([condition, value, other])), start)
        })
    }

    fn parse_tuple(&mut self, item: fn(&mut Self) -> Parsed<Expr>) -> Parsed<Expr> {
        let start = self.get_span();
        let first = self.parse_starred(item)?;
        if self.peek() != "," {
            return Ok(first);
        }
        let mut items = vec![first];
        while self.eat(",")
            && !matches!(self.peek_kind(), None | Some(TokenKind::FieldEnd))
            && !matches!(self.peek(), "=" | ":" | ";" | "in" | "]")
        {
            items.push(self.parse_starred(item)?);
        }
        self.build_node(Kind::Display(Collection::Tuple, items), start)
    }

    fn parse_starred(&mut self, item: fn(&mut Self) -> Parsed<Expr>) -> Parsed<Expr> {
        let start = self.get_span();
        if !self.eat("*") {
            return item(self);
        }
        let value = item(self)?;
        self.build_node(Kind::Star(Box::new(value)), start)
    }

    /// Items with commas between, up to and including `close`.
    pub fn parse_separated(
        &mut self,
        close: &str,
        mut item: impl FnMut(&mut Self) -> Parsed<()>,
    ) -> Parsed<()> {
        while !self.eat(close) {
            item(self)?;
            self.expect_comma(close)?;
        }
        Ok(())
    }

    fn expect_comma(&mut self, close: &str) -> Parsed<()> {
        if self.eat(",") || self.peek() == close {
            Ok(())
        } else {
            Err(self.describe_expected(&format!("`,` or `{close}`")))
        }
    }

    fn parse_logical(&mut self, and: bool) -> Parsed<Expr> {
        let start = self.get_span();
        let word = if and { "and" } else { "or" };
        let operand =
            |parser: &mut Self| if and { parser.parse_comparison() } else { parser.parse_logical(true) };
        let first = operand(self)?;
        if self.peek() != word {
            return Ok(first);
        }
        let mut operands = vec![first];
        while self.eat(word) {
            operands.push(operand(self)?);
        }
        self.build_node(Kind::Logic { and, operands }, start)
    }

    fn parse_comparison(&mut self) -> Parsed<Expr> {
        let start = self.get_span();
        if self.eat("not") {
            let operand = self.parse_nested(Self::parse_comparison)?;
            return self.build_node(Kind::Unary(Unary::Not, Box::new(operand)), start);
        }
        let first = self.parse_binary(0)?;
        let mut rest = Vec::new();
        loop {
            let op = match (self.peek(), self.peek_at(1)) {
                ("==", _) => CmpOp::Eq,
                ("!=", _) => CmpOp::Ne,
                ("<", _) => CmpOp::Lt,
                ("<=", _) => CmpOp::Le,
                (">", _) => CmpOp::Gt,
                (">=", _) => CmpOp::Ge,
                ("in", _) => CmpOp::In,
                ("not", "in") => CmpOp::NotIn,
                ("is", "not") => CmpOp::IsNot,
                ("is", _) => CmpOp::Is,
                _ => break,
            };
            self.bump();
            if matches!(op, CmpOp::NotIn | CmpOp::IsNot) {
                self.bump();
            }
            rest.push((op, self.parse_binary(0)?));
        }
        if rest.is_empty() { Ok(first) } else { self.build_node(Kind::Compare(Box::new(first), rest), start) }
    }

    /// Parses the operators whose precedence is above `min_precedence`.
    fn parse_binary(&mut self, min_precedence: u8) -> Parsed<Expr> {
        let start = self.get_span();
        let first = self.parse_unary()?;
        let mut rest = Vec::new();
        while let Some((op, precedence)) =
            find_operator(self.peek()).filter(|(_, precedence)| *precedence > min_precedence)
        {
            self.bump();
            // `**` groups from the right.
            rest.push((
                op,
                self.parse_nested(|parser| parser.parse_binary(precedence.min(UNARY_PRECEDENCE)))?,
            ));
        }
        if rest.is_empty() { Ok(first) } else { self.build_node(Kind::Binary(Box::new(first), rest), start) }
    }

    fn parse_unary(&mut self) -> Parsed<Expr> {
        let start = self.get_span();
        let sign = match self.peek() {
            "-" => Unary::Minus,
            "+" => Unary::Plus,
            _ => return self.parse_postfix(),
        };
        self.bump();
        let operand = self.parse_nested(|parser| parser.parse_binary(UNARY_PRECEDENCE))?;
        self.build_node(Kind::Unary(sign, Box::new(operand)), start)
    }

    fn parse_postfix(&mut self) -> Parsed<Expr> {
        let start = self.get_span();
        let mut expr = self.parse_atom()?;
        loop {
            let kind = if self.eat(".") {
                Kind::Attribute(Box::new(expr), self.parse_word()?)
            } else if self.eat("(") {
                self.parse_call(expr)?
            } else if self.eat("[") {
                self.parse_subscript(expr)?
            } else {
                return Ok(expr);
            };
            expr = self.build_node(kind, start)?;
        }
    }

    fn parse_call(&mut self, callee: Expr) -> Parsed<Kind> {
        let mut call = Call { callee, args: Vec::new(), keywords: Vec::new() };
        let mut named = HashSet::new();
        self.parse_separated(")", |parser| {
            let start = parser.get_span();
            if parser.eat("**") {
                call.keywords.push((None, parser.parse_expression()?));
            } else if parser.peek_at(1) == "=" {
                if !named.insert(parser.peek()) {
                    return Err(Diagnostic::new(
                        start,
                        format!("the argument `{}` is given twice", parser.peek()),
                    ));
                }
                let word = parser.parse_word()?;
                parser.bump();
                call.keywords.push((Some(word), parser.parse_expression()?));
            } else {
                let mut arg = parser.parse_starred(Self::parse_expression)?;
                if parser.peek() == "for" {
                    let kind = parser.parse_comprehension(Collection::Generator, None, arg)?;
                    arg = parser.build_node(kind, start)?;
                    if !call.args.is_empty() || parser.peek() != ")" {
                        return Err(Diagnostic::new(
                            arg.span,
                            "a generator beside other arguments needs its own parentheses",
                        ));
                    }
                }
                if !call.keywords.is_empty() {
                    let error =
                        Diagnostic::new(arg.span, "an argument without a name follows one with a name");
                    return Err(error.help("name it too, or move it to the front"));
                }
                call.args.push(arg);
            }
            Ok(())
        })?;
        Ok(Kind::Call(Box::new(call)))
    }

    fn parse_subscript(&mut self, base: Expr) -> Parsed<Kind> {
        let absent = |parser: &Self| Expr::new(Kind::Literal(Value::default()), parser.get_span());
        let start = if self.peek() == ":" { absent(self) } else { self.parse_expressions()? };
        if self.eat("]") {
            return Ok(Kind::Index(Box::new(base), Box::new(start)));
        }
        let mut bound = || {
            if self.eat(":") && !matches!(self.peek(), ":" | "]") {
                self.parse_expression()
            } else {
                Ok(absent(self))
            }
        };
        let slice = Box::new([base, start, bound()?, bound()?]);
        self.expect("]")?;
        Ok(Kind::Slice(slice))
    }

    fn parse_atom(&mut self) -> Parsed<Expr> {
        let (start, text) = (self.get_span(), self.peek());
        let kind = match (self.peek_kind(), text) {
            (Some(&TokenKind::Quote { is_bytes }), _) => self.parse_strings(is_bytes)?,
            (_, "(") => return self.parse_display(Collection::Tuple, ")"),
            (_, "[") => return self.parse_display(Collection::List, "]"),
            (_, "{") => return self.parse_display(Collection::Set, "}"),
            (tok, _) => {
                let kind = match (tok, text) {
                    (Some(TokenKind::Number), _) => Kind::Literal(parse_number(text, start)?),
                    (_, "True" | "true") => Kind::Literal(true.into()),
                    (_, "False" | "false") => Kind::Literal(false.into()),
                    (_, "None" | "null") => Kind::Literal(Value::default()),
                    (Some(TokenKind::Identifier), _) if !is_keyword(text) => {
                        Kind::Name(self.resolve_alias(text))
                    }
                    _ => return Err(self.describe_expected("a value")),
                };
                self.bump();
                kind
            }
        };
        self.build_node(kind, start)
    }

    /// Anything in brackets. What starts as a set may turn out to be a dict.
    fn parse_display(&mut self, collection: Collection, close: &str) -> Parsed<Expr> {
        let start = self.get_span();
        self.bump();
        let braces = collection == Collection::Set;
        let kind = if braces && matches!(self.peek(), "}" | "**") {
            self.parse_dict(Vec::new())?
        } else if self.eat(close) {
            Kind::Display(collection, Vec::new())
        } else {
            let first = self.parse_starred(Self::parse_expression)?;
            if braces && self.eat(":") {
                self.parse_dict_after_key(first)?
            } else if self.peek() == "for" {
                let collection =
                    if collection == Collection::Tuple { Collection::Generator } else { collection };
                let kind = self.parse_comprehension(collection, None, first)?;
                self.expect(close)?;
                kind
            } else if collection == Collection::Tuple && !first.is_star() && self.eat(")") {
                return Ok(first);
            } else {
                let mut items = vec![first];
                self.expect_comma(close)?;
                self.parse_separated(close, |parser| {
                    parser.parse_starred(Self::parse_expression).map(|item| items.push(item))
                })?;
                Kind::Display(collection, items)
            }
        };
        self.build_node(kind, start)
    }

    fn parse_dict_after_key(&mut self, key: Expr) -> Parsed<Kind> {
        let value = self.parse_expression()?;
        if self.peek() != "for" {
            self.expect_comma("}")?;
            return self.parse_dict(vec![(Some(key), value)]);
        }
        let kind = self.parse_comprehension(Collection::Dict, Some(key), value)?;
        self.expect("}")?;
        Ok(kind)
    }

    fn parse_dict(&mut self, mut entries: Vec<(Option<Expr>, Expr)>) -> Parsed<Kind> {
        self.parse_separated("}", |parser| {
            let key = if parser.eat("**") { None } else { Some(parser.parse_expression()?) };
            if key.is_some() {
                parser.expect(":")?;
            }
            entries.push((key, parser.parse_expression()?));
            Ok(())
        })?;
        Ok(Kind::Dict(entries))
    }

    fn parse_comprehension(&mut self, collection: Collection, key: Option<Expr>, item: Expr) -> Parsed<Kind> {
        let mut clauses = Vec::new();
        loop {
            clauses.push(if self.eat("for") {
                let target = self.parse_nested(Self::parse_targets)?;
                self.expect("in")?;
                Clause::For { target, items: self.parse_nested(|parser| parser.parse_logical(false))? }
            } else if self.eat("if") {
                Clause::If(self.parse_nested(|parser| parser.parse_logical(false))?)
            } else {
                return Ok(Kind::Comprehension(Box::new(Comprehension { collection, key, item, clauses })));
            });
        }
    }

    /// Adjacent string literals are concatenated.
    fn parse_strings(&mut self, is_bytes: bool) -> Parsed<Kind> {
        let (start, token_start, mut parts) = (self.get_span(), self.get_token_span().start, Vec::new());
        while self.peek_kind() == Some(&TokenKind::Quote { is_bytes }) {
            self.bump();
            self.parse_string_parts(&mut parts)?;
            self.bump();
        }
        if is_bytes {
            let source = self.get_text_after(Span { start: token_start, end: token_start });
            let characters = parts.iter().filter_map(Expr::as_string).flat_map(str::chars);
            let bytes = characters.map(|character| u8::try_from(character).ok()).collect::<Option<Vec<_>>>();
            let error = Diagnostic::new(
                self.get_span_since(start),
                "a bytes literal can contain only ASCII characters",
            );
            let is_valid = source.is_ascii() && !source.to_ascii_lowercase().contains("\\u");
            return bytes
                .filter(|_| is_valid)
                .map(|it| Kind::Literal(it.into()))
                .ok_or(error.help("write `\"text\".encode()`"));
        }
        Ok(match parts.as_slice() {
            [only] if only.as_literal().is_some() => only.kind.clone(),
            _ => match parts.iter().map(Expr::as_string).collect::<Option<String>>() {
                Some(text) => Kind::Literal(text.into()),
                None => Kind::FString(parts),
            },
        })
    }

    fn parse_string_parts(&mut self, parts: &mut Vec<Expr>) -> Parsed<()> {
        loop {
            match self.peek_kind() {
                Some(TokenKind::Text(text)) => {
                    parts.push(Expr::new(Kind::Literal(text.as_str().into()), self.get_span()));
                    self.bump();
                }
                Some(TokenKind::Field) => self.parse_field(parts)?,
                _ => return Ok(()),
            }
        }
    }

    fn parse_field(&mut self, parts: &mut Vec<Expr>) -> Parsed<()> {
        let (start, brace) = (self.get_span(), self.get_token_span());
        self.bump();
        let value = Box::new(self.parse_expressions()?);
        let echoes = self.eat("=");
        if echoes {
            parts.push(Expr::new(Kind::Literal(self.get_text_after(brace).into()), start));
        }
        let mut conversion = None;
        if self.eat("!") {
            conversion =
                ["r", "s", "a"].into_iter().find(|letter| self.eat(letter)).and_then(|it| it.chars().next());
            conversion.ok_or_else(|| self.describe_expected("`r`, `s` or `a`"))?;
        }
        let mut spec = None;
        if self.eat(":") {
            let mut parts = Vec::new();
            self.parse_nested(|parser| parser.parse_string_parts(&mut parts))?;
            spec = Some(Box::new(self.build_node(Kind::FString(parts), start)?));
        } else if echoes {
            conversion = conversion.or(Some('r'));
        }
        if self.peek_kind() != Some(&TokenKind::FieldEnd) {
            return Err(self.describe_expected("`}`").help("write `{{` and `}}` for braces in an f-string"));
        }
        self.bump();
        parts.push(self.build_node(Kind::Field { value, conversion, spec }, start)?);
        Ok(())
    }
}

fn parse_number(text: &str, span: Span) -> Parsed<Value> {
    let invalid = || Diagnostic::new(span, format!("`{text}` is not a number")).help("put text in quotes");
    let plain = text.replace('_', "").to_ascii_lowercase();
    let prefixed = [("0x", 16), ("0o", 8), ("0b", 2)]
        .into_iter()
        .find_map(|(p, radix)| Some((plain.strip_prefix(p)?, radix)));
    let (digits, radix) = prefixed.unwrap_or((&plain, 10));
    if text.ends_with('_') || text.contains("__") || digits.is_empty() {
        return Err(invalid());
    }
    if !digits.chars().all(|c| c.is_digit(radix)) {
        return plain.parse::<f64>().map(Value::from).map_err(|_| invalid());
    }
    if radix == 10 && digits.starts_with('0') && digits.contains(|c| c != '0') {
        let error = Diagnostic::new(span, "a whole number cannot start with 0");
        return Err(error.help("put dates, times and codes in quotes"));
    }
    let too_large = |_| Diagnostic::new(span, "this number does not fit in 128 bits");
    i128::from_str_radix(digits, radix).map(Value::from).map_err(too_large)
}
