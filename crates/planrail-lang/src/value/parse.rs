//! Parses JSON and Python literals to values.
//!
//! `serde_json` cannot return a number's digits, stop at a size limit or read Python's `NaN`, so it is used only for
//! string escapes.

mod literal;

use std::borrow::Cow;

pub(crate) use self::literal::parse_literal_expression;
use super::{
    Data, Dict, Metadata, Result, Seq, Set, Value, check_depth, check_item_count, check_text_size,
    check_weight, fail, format_float, unsupported,
};
use crate::ErrorClass;

/// The number of recent key sets that the next object can share.
const MAX_CACHED_KEY_SETS: usize = 32;
/// The maximum memory of one parse. Below this, `MAX_WEIGHT` applies.
const MAX_BYTES: usize = 400 << 20;

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Dialect {
    /// Strict JSON.
    Json,
    /// JSON with `NaN` and `Infinity`, as a Python server writes it.
    ResultJson,
    /// The same for `json.loads`, which does not keep a number's digits.
    Loads,
    /// What Python's `repr()` writes for the built-in containers, strings and numbers.
    PythonLiteral,
    /// The same for `ast.literal_eval`, which has more forms of numbers and rejects `nan`.
    LiteralEval,
}

pub(super) fn parse(text: &str, dialect: Dialect) -> Result {
    check_text_size(text.len())?;
    let mut parser = Parser::new(text, dialect);
    let value = parser.parse_value(0)?;
    if parser.peek().is_some() { parser.fail_invalid() } else { Ok(value) }
}

/// Python's `json.loads`.
pub(crate) fn parse_python_json(text: &str) -> Result {
    parse(text, Dialect::Loads)
}

struct Parser<'a> {
    text: &'a str,
    offset: usize,
    dialect: Dialect,
    /// The keys of the objects that are still open.
    keys: Vec<Cow<'a, str>>,
    key_sets: Vec<Set>,
    bytes: usize,
}

impl<'a> Parser<'a> {
    fn new(text: &'a str, dialect: Dialect) -> Self {
        Self { text, offset: 0, dialect, keys: Vec::new(), key_sets: Vec::new(), bytes: 0 }
    }

    fn parse_value(&mut self, depth: usize) -> Result {
        self.allocate(size_of::<Value>())?;
        if matches!(self.dialect, Dialect::PythonLiteral | Dialect::LiteralEval) {
            return self.parse_literal(depth);
        }
        Ok(match self.peek() {
            Some(b'"') => {
                let text = self.parse_string()?;
                self.allocate(text.len() + 24)?;
                Value::from(&*text)
            }
            Some(b'[') => {
                let items = self.parse_items(b']', depth, |_| Ok(()))?;
                items.size().check(0)?;
                Data::List(items).into()
            }
            Some(b'{') => self.parse_object(depth)?,
            Some(b'0'..=b'9') => self.parse_number()?,
            _ if self.eat_word("null") => Value::default(),
            _ if self.eat_word("true") => true.into(),
            _ if self.eat_word("false") => false.into(),
            _ if self.dialect == Dialect::Json => self.parse_number()?,
            _ if self.eat_word("NaN") => self.make_non_finite(f64::NAN),
            _ if self.eat_word("Infinity") => self.make_non_finite(f64::INFINITY),
            _ if self.eat_word("-Infinity") => self.make_non_finite(f64::NEG_INFINITY),
            _ => self.parse_number()?,
        })
    }

    fn parse_items(
        &mut self,
        close: u8,
        depth: usize,
        parse_prefix: impl Fn(&mut Self) -> Result<()>,
    ) -> Result<Seq> {
        check_depth(depth + 1)?;
        self.allocate(88)?;
        self.offset += 1;
        let mut items = Vec::new();
        while !self.eat(close) {
            if !items.is_empty() && !self.eat(b',') {
                return self.fail_invalid();
            }
            parse_prefix(self)?;
            items.push(self.parse_value(depth + 1)?);
            check_item_count(items.len())?;
        }
        Ok(Seq::new_unchecked(items))
    }

    fn parse_object(&mut self, depth: usize) -> Result {
        let first = self.keys.len();
        let values = self.parse_items(b'}', depth, |parser| {
            let key = if parser.peek() == Some(b'"') {
                parser.parse_string()?
            } else {
                return parser.fail_invalid();
            };
            parser.keys.push(key);
            if parser.eat(b':') { Ok(()) } else { parser.fail_invalid() }
        })?;
        let mut keys = std::mem::take(&mut self.keys);
        let dict = self.build_dict(keys.get(first..).unwrap_or_default(), values);
        keys.truncate(first);
        self.keys = keys;
        dict
    }

    /// Builds a dict that shares its key set with a recent dict that has the same `keys`.
    fn build_dict(&mut self, keys: &[Cow<'_, str>], values: Seq) -> Result {
        let has_same_keys = |key_set: &&Set| {
            let cached = key_set.items();
            cached.len() == keys.len()
                && cached.iter().zip(keys).all(|(cached, key)| cached.as_str() == Some(key))
        };
        let dict = if let Some(key_set) = self.key_sets.iter().rev().find(has_same_keys) {
            Dict::from_parts(key_set.clone(), values)?
        } else {
            let dict = Dict::new(keys.iter().map(|key| Value::from(&**key)).zip(values.iter().cloned()))?;
            self.allocate(2 * dict.keys().size().weight)?;
            if self.key_sets.len() == MAX_CACHED_KEY_SETS {
                self.key_sets.remove(0);
            }
            self.key_sets.push(dict.keys().clone());
            dict
        };
        Ok(Data::Dict(dict).into())
    }

    fn make_non_finite(&mut self, x: f64) -> Value {
        self.bytes += 80;
        Value::from(x).with_metadata(Metadata::NonFinite)
    }

    fn parse_string(&mut self) -> Result<Cow<'a, str>> {
        let (start, mut escaped) = (self.offset, false);
        self.offset += 1;
        loop {
            self.skip_while(|byte| !matches!(byte, b'"' | b'\\' | ..b' '));
            match self.peek_byte() {
                Some(b'"') => break,
                Some(b'\\') => (self.offset, escaped) = (self.offset + 2, true),
                _ => return self.fail_invalid(),
            }
        }
        self.offset += 1;
        if !escaped {
            return Ok(self.text.get(start + 1..self.offset - 1).unwrap_or_default().into());
        }
        let quoted = self.slice_from(start);
        match serde_json::from_str::<String>(quoted) {
            Ok(text) => Ok(text.into()),
            // Skipping a string checks its escapes, but not that its surrogates come in pairs.
            Err(_) if serde_json::from_str::<serde::de::IgnoredAny>(quoted).is_ok() => {
                unsupported("half of a surrogate pair in JSON")
            }
            Err(_) => self.fail_invalid(),
        }
    }

    fn parse_number(&mut self) -> Result {
        let start = self.offset;
        self.eat_word("-");
        if !self.eat_word("0") {
            self.skip_digits()?;
        }
        let whole = self.offset;
        if self.eat_word(".") {
            self.skip_digits()?;
        }
        let plain = self.offset;
        if self.eat_word("e") || self.eat_word("E") {
            _ = self.eat_word("+") || self.eat_word("-");
            self.skip_digits()?;
        }
        let digits = self.slice_from(start);
        let (data, canonical) = if self.offset == whole {
            (digits.parse().map_or_else(|_| Data::BigInt(digits.into()), Data::Int), digits != "-0")
        } else {
            let x: f64 = digits.parse().or_else(|_| self.fail_invalid())?;
            // Any 15 digits round-trip through a float, so most numbers need no formatting here.
            let short =
                self.offset == plain && digits.len() <= 16 && x.abs() >= 1e-4 && !digits.ends_with('0');
            (Data::Float(x), short || format_float(x) == digits)
        };
        if canonical || self.dialect == Dialect::Loads {
            return Ok(data.into());
        }
        self.allocate(digits.len() + 80)?;
        Ok(Value::from(data).with_metadata(Metadata::Digits(digits.into())))
    }

    fn skip_digits(&mut self) -> Result<()> {
        let start = self.offset;
        self.skip_while(|byte| byte.is_ascii_digit());
        if self.offset == start { self.fail_invalid() } else { Ok(()) }
    }

    fn allocate(&mut self, bytes: usize) -> Result<()> {
        self.bytes += bytes;
        if self.bytes > MAX_BYTES { check_weight(usize::MAX) } else { Ok(()) }
    }

    fn peek_byte(&self) -> Option<u8> {
        self.text.as_bytes().get(self.offset).copied()
    }

    fn slice_from(&self, start: usize) -> &'a str {
        self.text.get(start..self.offset).unwrap_or_default()
    }

    fn skip_while(&mut self, predicate: impl Fn(u8) -> bool) {
        while self.peek_byte().is_some_and(&predicate) {
            self.offset += 1;
        }
    }

    fn peek(&mut self) -> Option<u8> {
        self.skip_while(|byte| matches!(byte, b' ' | b'\t' | b'\n' | b'\r'));
        self.peek_byte()
    }

    fn eat(&mut self, byte: u8) -> bool {
        let found = self.peek() == Some(byte);
        self.offset += usize::from(found);
        found
    }

    fn eat_word(&mut self, word: &str) -> bool {
        let found =
            self.text.as_bytes().get(self.offset..).is_some_and(|rest| rest.starts_with(word.as_bytes()));
        self.offset += if found { word.len() } else { 0 };
        found
    }

    fn fail_invalid<T>(&self) -> Result<T> {
        fail(ErrorClass::Value, "the text is not JSON")
            .map_err(|error| error.with_detail(format!("at byte {}", self.offset)))
    }
}
