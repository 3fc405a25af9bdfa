//! JSON serialization of values: for tools, for users and models, and as Python's `json.dumps`.

use std::borrow::Cow;

use super::{Data, Dict, Metadata, Result, TextBuffer, Value, check_item_count, fail, format_float};
use crate::{ErrorClass, RuntimeError};

/// The consumer of the JSON.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum JsonTarget {
    /// A computed `nan` or infinity is an error.
    Program,
    /// Every float is written.
    User,
    /// As `User`. A result's text is written beside its value, and a blob's data is omitted.
    Model,
}

#[derive(Clone, Copy)]
pub(crate) struct JsonStyle<'a> {
    /// Follows `json.dumps`, which accepts fewer types, allows `NaN` and ignores a number's original digits.
    pub python: bool,
    pub target: JsonTarget,
    pub comma: &'a str,
    pub colon: &'a str,
    pub indent: Option<&'a str>,
    pub ascii: bool,
    pub sort_keys: bool,
    /// Writes any other type as its `str()`.
    pub default_str: bool,
}

impl Value {
    /// Compact JSON. Numbers keep their digits, dates become ISO text, and other collections become lists.
    /// A result's `NaN` becomes `null`, and its infinities become the strings `"Infinity"` and `"-Infinity"`.
    pub fn to_json(&self) -> Result<String, RuntimeError> {
        JsonStyle::COMPACT.write(self)
    }

    /// As [`to_json`](Self::to_json), also for a `nan` or an infinity that a plan computed.
    pub fn to_display_json(&self) -> Result<String, RuntimeError> {
        JsonStyle { target: JsonTarget::User, ..JsonStyle::COMPACT }.write(self)
    }

    /// As [`to_display_json`](Self::to_display_json), with each result's prose and without the data of blobs.
    pub fn to_prompt_json(&self) -> Result<String, RuntimeError> {
        JsonStyle { target: JsonTarget::Model, ..JsonStyle::COMPACT }.write(self)
    }

    /// The body, then a line with the prompt JSON of the structured value, unless that only wraps the body.
    pub fn to_document(&self) -> Option<String> {
        let body = self.text_content()?;
        let metadata = self.without_string(body);
        let is_wrapper =
            self.count() == Some(1) && self.get_child(0).is_some_and(|it| it.as_str() == Some(body));
        let metadata = metadata.ok().filter(|_| !is_wrapper).and_then(|it| it.to_prompt_json().ok());
        Some(metadata.map_or_else(|| body.to_owned(), |json| format!("{body}\n{json}")))
    }

    /// A copy without original text, in which each string that equals `text` is a placeholder.
    fn without_string(&self, text: &str) -> Result {
        if self.as_str() == Some(text) {
            Ok("(the text above)".into())
        } else {
            self.map_children(|it| it.without_string(text))
        }
    }

    /// As [`to_json`](Self::to_json) with sorted keys, for comparing calls.
    pub fn to_sorted_json(&self) -> Result<String, RuntimeError> {
        JsonStyle { sort_keys: true, ..JsonStyle::COMPACT }.write(self)
    }
}

impl JsonStyle<'_> {
    const COMPACT: Self = Self {
        python: false,
        target: JsonTarget::Program,
        comma: ",",
        colon: ":",
        indent: None,
        ascii: false,
        sort_keys: false,
        default_str: false,
    };

    pub fn write(&self, value: &Value) -> Result<String> {
        let mut out = TextBuffer::new();
        self.write_value(&mut out, value, 0)?;
        Ok(out.text)
    }

    fn write_value(&self, out: &mut TextBuffer, value: &Value, depth: usize) -> Result<()> {
        if self.target == JsonTarget::Model
            && let Some(Metadata::Annotated { notice: text, .. }) = value.get_metadata()
        {
            return self.write_with_text(out, value, text, depth);
        }
        match &value.data {
            _ if self.target == JsonTarget::Model
                && let Some(Metadata::Body { text, embedded: false }) = value.get_metadata() =>
            {
                self.write_with_text(out, value, text, depth)
            }
            Data::Str(text) => self.write_string(out, text),
            Data::Dict(dict) => self.write_object(out, dict, depth),
            _ if let Some(text) = self.format_scalar(value)? => out.push(&text),
            Data::List(items) | Data::Tuple(items) if matches!(value.base_type_name(), "list" | "tuple") => {
                self.write_items(out, ["[", "]"], items.iter(), depth, |out, item| {
                    self.write_value(out, item, depth + 1)
                })
            }
            _ if self.default_str => self.write_string(out, &value.to_exact_str()?),
            _ if self.python => fail_not_serializable(value),
            // Base64 is the usual source of bytes, and is meant as text.
            Data::Bytes(bytes) => match str::from_utf8(bytes) {
                Ok(text) => self.write_string(out, text),
                Err(_) if self.target != JsonTarget::Program => self.write_string(out, &value.repr()),
                Err(_) => fail(
                    ErrorClass::Value,
                    "bytes that are not UTF-8 cannot be written as JSON; use `base64`",
                ),
            },
            Data::StringIo(fields) => self.write_value(out, fields.get(0).unwrap_or(&Value::NONE), depth),
            _ if let Some(count) = value.count() => {
                check_item_count(count)?;
                let items = (0..count).filter_map(|index| value.get_child(index));
                self.write_items(out, ["[", "]"], items, depth, |out, item| {
                    self.write_value(out, &item, depth + 1)
                })
            }
            _ => self.write_string(out, &format_as_string(value)?),
        }
    }

    fn write_with_text(&self, out: &mut TextBuffer, value: &Value, text: &str, depth: usize) -> Result<()> {
        self.write_value(
            out,
            &Value::record([("text", text.into()), ("value", value.data.clone().into())]),
            depth,
        )
    }

    fn format_scalar<'v>(&self, value: &'v Value) -> Result<Option<Cow<'v, str>>> {
        Ok(Some(match (&value.data, value.metadata.as_deref().filter(|_| !self.python)) {
            (Data::None, _) => "null".into(),
            (Data::Bool(flag), _) => if *flag { "true" } else { "false" }.into(),
            (Data::Int(_) | Data::Float(_), Some(Metadata::Digits(digits))) => (&**digits).into(),
            (Data::Int(_) | Data::Float(_), Some(Metadata::Text(text))) => {
                text.trim_start_matches('\u{feff}').trim().into()
            }
            (Data::Int(n), _) => n.to_string().into(),
            (Data::Decimal(decimal), _) if !self.python => decimal.to_string().into(),
            (Data::BigInt(digits), _) => (&**digits).into(),
            (Data::Float(x), _) if x.is_finite() => format_float(*x).into(),
            (Data::Float(x), _) if self.python => x.to_string().replace("inf", "Infinity").into(),
            (Data::Float(_), None) if self.target == JsonTarget::Program => {
                return fail(ErrorClass::Value, "JSON cannot hold `inf` or `nan`");
            }
            (Data::Float(x), _) if x.is_nan() => "null".into(),
            (Data::Float(x), _) => if *x > 0.0 { "\"Infinity\"" } else { "\"-Infinity\"" }.into(),
            _ => return Ok(None),
        }))
    }

    fn write_object(&self, out: &mut TextBuffer, dict: &Dict, depth: usize) -> Result<()> {
        let mut entries: Vec<_> = dict.iter().collect();
        if self.sort_keys && self.python {
            entries = crate::ops::sort_by_key(entries, |(key, _)| key)?;
        }
        let entries = entries.into_iter().map(|(key, value)| Ok((self.format_key(key)?, value)));
        let mut entries = entries.collect::<Result<Vec<_>>>()?;
        if self.sort_keys && !self.python {
            entries.sort_by(|a, b| a.0.cmp(&b.0));
        }
        // MCP's image and audio blocks have a `type`, and a binary resource has a `uri`.
        let is_blob = self.target == JsonTarget::Model
            && (matches!(dict.get_field("type").and_then(Value::as_str), Some("image" | "audio"))
                || dict.get_field("uri").and(dict.get_field("blob")).is_some());
        self.write_items(out, ["{", "}"], entries.into_iter(), depth, |out, (key, value)| {
            self.write_string(out, &key)?;
            out.push(self.colon)?;
            match value.as_str() {
                Some(data) if is_blob && matches!(&*key, "data" | "blob") => {
                    self.write_string(out, &format!("[binary data, {} bytes, not shown]", data.len() / 4 * 3))
                }
                _ => self.write_value(out, value, depth + 1),
            }
        })
    }

    fn format_key<'v>(&self, key: &'v Value) -> Result<Cow<'v, str>> {
        match key.as_str() {
            Some(text) => Ok(text.into()),
            None if let Some(text) = self.format_scalar(key)? => Ok(text),
            None if !self.python
                && let Ok(text) = format_as_string(key) =>
            {
                Ok(text.into())
            }
            None => fail(ErrorClass::Type, format!("a `{}` cannot be a key in JSON", key.type_name())),
        }
    }

    fn write_items<T>(
        &self,
        out: &mut TextBuffer,
        [opening, close]: [&str; 2],
        items: impl Iterator<Item = T>,
        depth: usize,
        mut write: impl FnMut(&mut TextBuffer, T) -> Result<()>,
    ) -> Result<()> {
        out.push(opening)?;
        let mut empty = true;
        for item in items {
            out.push(if empty { "" } else { self.comma })?;
            self.write_newline(out, depth + 1)?;
            write(out, item)?;
            empty = false;
        }
        if !empty {
            self.write_newline(out, depth)?;
        }
        out.push(close)
    }

    fn write_newline(&self, out: &mut TextBuffer, depth: usize) -> Result<()> {
        let Some(indent) = self.indent else { return Ok(()) };
        out.push("\n")?;
        (0..depth).try_for_each(|_| out.push(indent))
    }

    fn write_string(&self, out: &mut TextBuffer, mut text: &str) -> Result<()> {
        let escaped = |byte: u8| matches!(byte, ..b' ' | b'"' | b'\\') || (self.ascii && byte > b'~');
        out.push("\"")?;
        while let Some((plain, rest)) =
            text.bytes().position(escaped).and_then(|index| text.split_at_checked(index))
        {
            out.push(plain)?;
            let mut rest = rest.chars();
            match rest.next().unwrap_or_default() {
                '"' => out.push("\\\"")?,
                '\\' => out.push("\\\\")?,
                '\n' => out.push("\\n")?,
                '\r' => out.push("\\r")?,
                '\t' => out.push("\\t")?,
                '\x08' => out.push("\\b")?,
                '\x0c' => out.push("\\f")?,
                c => c
                    .encode_utf16(&mut [0; 2])
                    .iter()
                    .try_for_each(|unit| out.push(&format!("\\u{unit:04x}")))?,
            }
            text = rest.as_str();
        }
        out.push(text)?;
        out.push("\"")
    }
}

fn format_as_string(value: &Value) -> Result<String> {
    match &value.data {
        Data::DateTime(time) => Ok(time.to_iso('T')),
        Data::Date(_) | Data::Time(..) | Data::TimeDelta(_) | Data::Zone(_) | Data::Path(_) => {
            Ok(value.to_str())
        }
        _ => fail_not_serializable(value),
    }
}

fn fail_not_serializable<T>(value: &Value) -> Result<T> {
    fail(ErrorClass::Type, format!("a `{}` cannot be written as JSON", value.type_name()))
}
