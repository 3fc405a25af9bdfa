//! Decodes the text of a tool result to a value, and keeps the text for string operations.

use std::sync::Arc;

use super::parse::{Dialect, parse};
use super::{Data, Metadata, Result, Text, Value};
use crate::{ErrorClass, RuntimeError};

impl Value {
    /// Parses strict JSON. Numbers keep their digits.
    pub fn from_json(text: &str) -> Result<Self, RuntimeError> {
        parse(text, Dialect::Json)
    }

    /// Decodes one text block: JSON, a Python list or dict literal, or either inside one code fence.
    /// Any other `text` is a string. Only a `text` past the size or depth limits is an error.
    pub fn from_text(text: &str) -> Result<Self, RuntimeError> {
        Ok(match decode(text)? {
            Some(value) => value.with_metadata(Metadata::Text(text.into())),
            None => text.into(),
        })
    }

    /// Decodes several text blocks. Blocks that all decode are a list. Lists and dicts beside prose are the
    /// value, and the prose is its [`notice`](Self::notice). Prose alone is one string.
    pub fn from_blocks(blocks: &[String]) -> Result<Self, RuntimeError> {
        if let [] | [_] = blocks {
            return Self::from_text(blocks.first().map_or("", String::as_str));
        }
        let decoded = blocks.iter().map(|block| decode(block)).collect::<Result<Vec<_>>>()?;
        if decoded.iter().all(Option::is_some) {
            let text = format!("[{}]", blocks.join(", "));
            return Ok(
                Self::try_list(decoded.into_iter().flatten())?.with_metadata(Metadata::Text(text.into()))
            );
        }
        let (mut collections, mut prose) = (Vec::new(), Vec::new());
        for (block, value) in blocks.iter().zip(decoded) {
            match value.filter(Self::is_collection) {
                Some(collection) => collections.push(collection),
                None => prose.push(block.as_str()),
            }
        }
        let text = Text::from(blocks.join("\n"));
        let value = match collections.as_slice() {
            [] => return Ok(text.into()),
            [collection] => collection.clone(),
            _ => Self::try_list(collections)?,
        };
        Ok(value.with_metadata(Metadata::Annotated { text, notice: prose.join("\n").into() }))
    }

    /// Attaches the text that a tool sent beside this structured value.
    #[must_use]
    pub fn with_text_content(self, body: &str) -> Self {
        self.with_metadata(Metadata::Body { text: body.into(), embedded: false })
    }

    /// Makes the string at `path`, a sequence of keys and list indices, this value's body.
    #[must_use]
    pub fn with_text_content_at(self, path: &[String]) -> Self {
        let descend = |value: Self, step: &String| match value.data {
            Data::List(_) => value.get_child(step.parse().ok()?),
            _ => value.get_field(step).cloned(),
        };
        match path.iter().try_fold(self.clone(), descend).map(|value| value.data) {
            Some(Data::Str(text)) => self.with_metadata(Metadata::Body { text, embedded: true }),
            _ => self,
        }
    }

    /// The text that a tool sent beside this structured value, and not as its serialization.
    pub fn text_content(&self) -> Option<&str> {
        if let Metadata::Body { text, .. } = self.get_metadata()? { Some(text) } else { None }
    }

    /// The prose blocks that a tool sent beside the blocks that this value was decoded from.
    pub fn notice(&self) -> Option<&str> {
        if let Metadata::Annotated { notice, .. } = self.get_metadata()? { Some(notice) } else { None }
    }

    /// The body, unless the structured value holds rows: then the body is only a summary of them.
    pub(crate) fn document_text(&self) -> Option<&Text> {
        let Metadata::Body { text, .. } = self.get_metadata()? else { return None };
        let is_document = match &self.data {
            // A list is rows, unless it is the content blocks themselves.
            Data::List(blocks) => {
                blocks.get(0).and_then(|block| block.get_field("type")?.as_str()).is_some_and(|kind| {
                    matches!(kind, "text" | "image" | "audio" | "resource" | "resource_link")
                })
            }
            _ => !self.contains_rows(),
        };
        is_document.then_some(text)
    }

    /// Whether a field of this dict is a list of dicts or an empty list.
    pub(crate) fn contains_rows(&self) -> bool {
        self.entries().any(|(_, field)| match &field.data {
            Data::List(rows) => rows.get(0).is_none_or(|row| matches!(row.data, Data::Dict(_))),
            _ => false,
        })
    }

    /// Gives a result that is a plain string an [`identity`](Self::identity).
    pub(crate) fn with_identity(self) -> Self {
        if self.as_str().is_some() && self.metadata.is_none() {
            self.with_metadata(Metadata::Undecoded)
        } else {
            self
        }
    }

    /// Makes `part` share the [`identity`](Self::identity) of this undecoded text.
    pub(crate) fn share_identity(&self, part: Self) -> Self {
        Self {
            metadata: self.metadata.clone().filter(|metadata| matches!(**metadata, Metadata::Undecoded)),
            ..part
        }
    }

    /// An address that the clones of one tool result, or of one container in it, share.
    pub(crate) fn identity(&self) -> Option<usize> {
        match &self.data {
            Data::List(items) => Some(items.address()),
            Data::Dict(dict) => Some(dict.values().address()),
            _ => self.metadata.as_ref().map(|metadata| Arc::as_ptr(metadata).addr()),
        }
    }

    /// This list in place of `result`, with the text of `result`.
    pub(crate) fn with_text_of(self, result: &Self) -> Self {
        match result.metadata.as_deref() {
            Some(Metadata::Undecoded) | None => match result.as_text() {
                Some(text) => self.with_metadata(Metadata::Text(text.clone())),
                None => self,
            },
            Some(_) => Self { metadata: result.metadata.clone(), ..self },
        }
    }

    pub(super) fn with_metadata(self, metadata: Metadata) -> Self {
        Self { metadata: Some(Arc::new(metadata)), ..self }
    }

    fn is_collection(&self) -> bool {
        matches!(self.data, Data::List(_) | Data::Dict(_))
    }
}

/// The value that `text` serializes, if any. At most two linear passes are made.
pub(crate) fn decode(text: &str) -> Result<Option<Value>> {
    let text = text.strip_prefix('\u{feff}').unwrap_or(text);
    let fenced = strip_fence(text);
    let code = fenced.unwrap_or(text);
    let is_collection = code.trim_start().starts_with(['[', '{']);
    if fenced.is_some() && !is_collection {
        return Ok(None);
    }
    match parse(code, Dialect::ResultJson) {
        Ok(value) => Ok(Some(value).filter(|value| !is_word(value, code))),
        Err(error) if error.class() == ErrorClass::Limit => Err(error),
        Err(_) if is_collection => Ok(parse(code, Dialect::PythonLiteral).ok().filter(Value::is_collection)),
        Err(_) => Ok(None),
    }
}

/// Whether a whole result that parsed as a float is more likely a word or a hash: `NaN`, `12e45678`, `1234e56`.
/// Python and JavaScript write a sign in every exponent.
fn is_word(value: &Value, text: &str) -> bool {
    matches!(value.data, Data::Float(x) if !x.is_finite() || !text.contains(['.', '+', '-']))
}

/// The content of a text that is one Markdown code fence and nothing else.
fn strip_fence(text: &str) -> Option<&str> {
    let (language, code) = text.trim().strip_prefix("```")?.strip_suffix("```")?.split_once('\n')?;
    ["", "json", "python", "py"]
        .iter()
        .any(|known| language.trim().eq_ignore_ascii_case(known))
        .then_some(code)
}
