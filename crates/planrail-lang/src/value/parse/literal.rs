//! The parts of a Python literal that JSON lacks: single quotes, Python's escapes, tuples, sets and
//! keys that are not strings.

use std::borrow::Cow;

use super::{Dialect, Parser};
use crate::ErrorClass;
use crate::value::{
    Data, Result, Seq, Set, Value, check_depth, check_item_count, fail_with_value, unsupported,
};

/// Python's `ast.literal_eval`.
pub(crate) fn parse_literal_expression(text: &str) -> Result {
    let mut parser = Parser::new(text, Dialect::LiteralEval);
    let result = parser.parse_top_level();
    if !result.as_ref().is_err_and(|error| error.class() == ErrorClass::Value) {
        return result;
    }
    // Comments, string prefixes, adjacent strings and complex numbers are valid, but are not implemented.
    let rest = text.get(parser.offset..).unwrap_or_default();
    let is_signed =
        rest.strip_prefix(['+', '-']).is_some_and(|it| it.starts_with([' ', '(']) || it.contains(['j', 'J']));
    let is_string = rest.trim_start_matches(['b', 'B', 'r', 'R', 'u', 'U']).starts_with(['"', '\'']);
    if is_signed
        || is_string
        || ["#", "\\", "...", "set(", "\x0c"].iter().any(|start| rest.starts_with(start))
    {
        return unsupported("this syntax in `ast.literal_eval()`");
    }
    fail_with_value(ErrorClass::Literal, "the text is not a Python literal", &text.into())
}

impl<'a> Parser<'a> {
    /// Parses one value, or a tuple without parentheses.
    fn parse_top_level(&mut self) -> Result {
        let is_indented =
            |whitespace: &str| whitespace.contains(['\n', '\r']) && whitespace.ends_with([' ', '\t']);
        self.peek();
        if is_indented(self.slice_from(0)) {
            return self.fail_invalid();
        }
        let (mut items, mut is_tuple) = (Vec::new(), false);
        let end = loop {
            items.push(self.parse_value(0)?);
            self.skip_while(|byte| matches!(byte, b' ' | b'\t'));
            if !self.eat_word(",") {
                break self.offset;
            }
            is_tuple = true;
            self.skip_while(|byte| matches!(byte, b' ' | b'\t'));
            if matches!(self.peek_byte(), None | Some(b'\n' | b'\r')) {
                break self.offset;
            }
        };
        if self.peek().is_some() || is_indented(self.slice_from(end)) {
            return self.fail_invalid();
        }
        if is_tuple { Value::try_tuple(items) } else { Ok(items.pop().unwrap_or_default()) }
    }

    fn parse_python_number(&mut self) -> Result {
        let start = self.offset;
        _ = self.eat_word("-") || self.eat_word("+");
        let is_digit = |text: &str, index: usize| text.as_bytes().get(index).is_some_and(u8::is_ascii_digit);
        if !is_digit(self.text, self.offset + usize::from(self.peek_byte() == Some(b'.'))) {
            self.offset = start;
            return self.fail_invalid();
        }
        loop {
            self.skip_while(|byte| byte.is_ascii_alphanumeric() || matches!(byte, b'.' | b'_'));
            if !(self.slice_from(start).ends_with(['e', 'E']) && (self.eat_word("-") || self.eat_word("+"))) {
                break;
            }
        }
        let token = self.slice_from(start);
        let digits = token.trim_start_matches(['+', '-']).replace('_', "").to_ascii_lowercase();
        if digits.ends_with('j') || ["0x", "0o", "0b"].iter().any(|prefix| digits.starts_with(prefix)) {
            return unsupported("a complex, hexadecimal, octal or binary number in `ast.literal_eval()`");
        }
        let is_grouped = token
            .match_indices('_')
            .all(|(index, _)| is_digit(token, index - 1) && is_digit(token, index + 1));
        let is_integer = digits.bytes().all(|byte| byte.is_ascii_digit());
        let signed = if token.starts_with('-') { format!("-{digits}") } else { digits.clone() };
        match signed.parse::<f64>() {
            Ok(x) if is_grouped && !is_integer => Ok(x.into()),
            Ok(x) if is_grouped && (x == 0.0 || !digits.starts_with('0')) => {
                Ok(signed.parse().map_or_else(|_| Data::BigInt(signed.into()), Data::Int).into())
            }
            _ => self.fail_invalid(),
        }
    }

    pub(super) fn parse_literal(&mut self, depth: usize) -> Result {
        Ok(match self.peek() {
            Some(quote @ (b'"' | b'\'')) => {
                let text = self.parse_python_string(quote)?;
                self.allocate(text.len() + 24)?;
                Value::from(&*text)
            }
            Some(b'[') => {
                let (items, _) = self.parse_sequence(b']', depth, Self::parse_value)?;
                Data::List(Seq::new(items)?).into()
            }
            Some(b'(') => match self.parse_sequence(b')', depth, Self::parse_value)? {
                (mut items, false) if items.len() == 1 => items.pop().unwrap_or_default(),
                (items, _) => Value::try_tuple(items)?,
            },
            Some(b'{') => self.parse_dict_or_set(depth)?,
            _ if self.eat_word("None") => Value::default(),
            _ if self.eat_word("True") => true.into(),
            _ if self.eat_word("False") => false.into(),
            _ if self.dialect == Dialect::LiteralEval => self.parse_python_number()?,
            // `repr()` writes these three, although `ast.literal_eval` rejects them.
            _ if self.eat_word("nan") => self.make_non_finite(f64::NAN),
            _ if self.eat_word("inf") => self.make_non_finite(f64::INFINITY),
            _ if self.eat_word("-inf") => self.make_non_finite(f64::NEG_INFINITY),
            _ => self.parse_number()?,
        })
    }

    /// Returns the items up to `close`, and whether a comma follows the last one.
    fn parse_sequence<T>(
        &mut self,
        close: u8,
        depth: usize,
        parse_item: impl Fn(&mut Self, usize) -> Result<T>,
    ) -> Result<(Vec<T>, bool)> {
        check_depth(depth + 1)?;
        self.allocate(88)?;
        self.offset += 1;
        let (mut items, mut has_comma) = (Vec::new(), true);
        while !self.eat(close) {
            if !has_comma {
                return self.fail_invalid();
            }
            items.push(parse_item(self, depth + 1)?);
            check_item_count(items.len())?;
            has_comma = self.eat(b',');
        }
        Ok((items, has_comma))
    }

    fn parse_dict_or_set(&mut self, depth: usize) -> Result {
        let (entries, _) = self.parse_sequence(b'}', depth, |parser, depth| {
            // Rows share their keys, so a key does not count against the memory limit.
            let allocated = parser.bytes;
            let key = parser.parse_value(depth)?;
            if !parser.eat(b':') {
                return Ok((key, None));
            }
            if key.as_str().is_some() {
                parser.bytes = allocated;
            }
            Ok((key, Some(parser.parse_value(depth)?)))
        })?;
        let (keys, values): (Vec<_>, Vec<_>) = entries.into_iter().unzip();
        let values: Vec<_> = values.into_iter().flatten().collect();
        match keys.iter().map(|key| key.as_str().map(Cow::Borrowed)).collect::<Option<Vec<_>>>() {
            _ if values.is_empty() && !keys.is_empty() => Ok(Data::Set(Set::new(keys)?).into()),
            _ if values.len() != keys.len() => self.fail_invalid(),
            Some(names) => self.build_dict(&names, Seq::new_unchecked(values)),
            None => Value::dict(keys.into_iter().zip(values)),
        }
    }

    fn parse_python_string(&mut self, quote: u8) -> Result<Cow<'a, str>> {
        self.offset += 1;
        let mut unescaped = String::new();
        loop {
            let start = self.offset;
            self.skip_while(|byte| byte != quote && !matches!(byte, b'\\' | b'\n' | b'\r' | 0));
            let (run, terminator) = (self.slice_from(start), self.peek_byte());
            self.offset += 1;
            match terminator {
                Some(b'\\') => {
                    unescaped.push_str(run);
                    unescaped.push(self.parse_escape()?);
                }
                _ if terminator != Some(quote) => return self.fail_invalid(),
                _ if unescaped.is_empty() => return Ok(run.into()),
                _ => return Ok((unescaped + run).into()),
            }
        }
    }

    /// Parses what follows a backslash. It accepts the escapes that `repr()` and `ascii()` write, and the
    /// one-letter ones, so a Windows path such as `'C:\data'` is not a literal.
    fn parse_escape(&mut self) -> Result<char> {
        let letter = self.peek_byte();
        self.offset += 1;
        let digit_count = match letter {
            Some(quoted @ (b'\\' | b'\'' | b'"')) => return Ok(quoted.into()),
            Some(b'n') => return Ok('\n'),
            Some(b'r') => return Ok('\r'),
            Some(b't') => return Ok('\t'),
            Some(b'a') => return Ok('\x07'),
            Some(b'b') => return Ok('\x08'),
            Some(b'v') => return Ok('\x0b'),
            Some(b'f') => return Ok('\x0c'),
            Some(b'x') => 2,
            Some(b'u') => 4,
            Some(b'U') => 8,
            Some(b'0'..=b'7' | b'N' | b'\n' | b'\r') if self.dialect == Dialect::LiteralEval => {
                return unsupported("this escape in `ast.literal_eval()`");
            }
            Some(_) if self.dialect == Dialect::LiteralEval => {
                self.offset -= 1;
                return Ok('\\');
            }
            _ => return self.fail_invalid(),
        };
        let digits = self.text.get(self.offset..self.offset + digit_count);
        self.offset += digit_count;
        let code =
            digits.and_then(|digits| digits.chars().try_fold(0, |code, c| Some(code * 16 + c.to_digit(16)?)));
        code.and_then(char::from_u32).map_or_else(|| self.fail_invalid(), Ok)
    }
}
