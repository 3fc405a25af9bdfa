//! Results that are labelled by field.
//!
//! The listed fields of such a result, and the lists and dicts that lead to them, have a label that names those
//! fields. Every other value in it has the label of the whole result. A dict's key set and the result's source text
//! are not values, so their label is stored beside the container, as its [`Remainder`].

use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::{Data, Metadata, Result, Value};
use crate::{FieldNames, Label, Source};

/// The label of the parts of a container that its own label does not cover: its key set and its source text.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Remainder {
    /// The label of the whole result.
    pub label: Label,
    /// The keys whose presence the container's own label covers.
    pub fields: FieldNames,
}

/// The labels inside a value, in preorder. With a [`Snapshot`](super::Snapshot), it restores the labelled value.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct LabelMap {
    entries: Vec<(Label, Option<Remainder>)>,
    /// For each value, its index in `entries`.
    indexes: Vec<u8>,
}

struct FieldLabeller {
    field_label: Label,
    remainder: Remainder,
    /// Shared by all dicts that have no source text.
    metadata: Arc<Metadata>,
}

/// Where a value is in its result.
#[derive(Clone, Copy, PartialEq)]
enum Position {
    /// The root, or a value that only dicts without a listed field enclose.
    Envelope,
    /// A listed field, or an item of one.
    Listed,
    Unlisted,
}

impl Remainder {
    pub fn is_listed(&self, key: &str) -> bool {
        self.fields.iter().any(|field| **field == *key)
    }
}

impl Value {
    /// Labels this result of `source`, with a separate label for `fields` at any depth.
    #[must_use]
    pub fn label_by_field(self, source: &Source, fields: &FieldNames) -> Self {
        let remainder = Remainder { label: Label::of(source.clone()), fields: fields.clone() };
        let labeller = FieldLabeller {
            field_label: Label::of(Source { fields: Some(fields.clone()), ..source.clone() }),
            metadata: Arc::new(Metadata::Partial(remainder.clone(), None)),
            remainder,
        };
        match labeller.label_value(&self, Position::Envelope) {
            Ok(Some(value)) if value.remainder().is_none() => value.with_remainder(labeller.remainder),
            Ok(Some(value)) => value,
            _ => self.with_label(&labeller.remainder.label),
        }
    }

    pub fn remainder(&self) -> Option<&Remainder> {
        if let Metadata::Partial(remainder, _) = self.metadata.as_deref()? { Some(remainder) } else { None }
    }

    /// Labels this copy of `original`, which has its keys and not its remainder.
    pub(super) fn with_key_label_of(self, original: &Self) -> Self {
        match (original.remainder(), &original.data) {
            (Some(remainder), Data::Dict(_)) => self.with_label(&remainder.label),
            _ => self,
        }
    }

    /// Its metadata other than a remainder.
    pub(super) fn get_metadata(&self) -> Option<&Metadata> {
        match self.metadata.as_deref()? {
            Metadata::Partial(_, inner) => inner.as_deref(),
            metadata => Some(metadata),
        }
    }

    fn with_remainder(mut self, remainder: Remainder) -> Self {
        let inner = self.metadata.take();
        self.with_metadata(Metadata::Partial(remainder, inner))
    }

    /// As [`map_children`](Self::map_children), and keeps the metadata.
    fn replace_children(&self, transform: impl FnMut(&Self) -> Result) -> Result {
        Ok(Self { data: self.map_children(transform)?.data, ..self.clone() })
    }

    fn has_labelled_children(&self) -> bool {
        matches!(self.data, Data::List(_) | Data::Tuple(_) | Data::Dict(_))
    }
}

impl FieldLabeller {
    /// `None` if `value` neither is nor leads to a listed field.
    fn label_value(&self, value: &Value, position: Position) -> Result<Option<Value>> {
        let is_listed = |key: &Value| key.as_str().is_some_and(|key| self.remainder.is_listed(key));
        let is_record = value.entries().any(|(key, _)| is_listed(key));
        let (mut has_field, inner_position) = match (&value.data, position) {
            (Data::Dict(_), Position::Envelope) if !is_record => (false, Position::Envelope),
            (Data::Dict(_), _) => (is_record, Position::Unlisted),
            (Data::List(_) | Data::Tuple(_), Position::Listed) => (true, Position::Listed),
            // An empty list in an envelope is a list of no records. In a record, it is the value of a field.
            (Data::List(items) | Data::Tuple(items), _) => {
                (position == Position::Envelope && items.is_empty(), Position::Unlisted)
            }
            (_, Position::Listed) if value.count().is_none() => {
                return Ok(Some(value.clone().with_label(&self.field_label)));
            }
            _ => return Ok(None),
        };
        let mut keys = value.entries().map(|(key, _)| key);
        let mut with_label = value.replace_children(|child| {
            let position = if keys.next().is_some_and(is_listed) { Position::Listed } else { inner_position };
            let with_label = self.label_value(child, position)?;
            has_field |= with_label.is_some();
            Ok(with_label.unwrap_or_else(|| child.clone().with_label(&self.remainder.label)))
        })?;
        match (&with_label.data, &with_label.metadata) {
            (Data::Dict(_), None) => with_label.metadata = Some(self.metadata.clone()),
            (_, Some(_)) => with_label = with_label.with_remainder(self.remainder.clone()),
            _ => {}
        }
        Ok(has_field.then(|| with_label.with_label(&self.field_label)))
    }
}

impl LabelMap {
    /// `None` if `value` holds no listed field, or has more distinct labels than an index can address.
    pub fn encode(value: &Value) -> Option<Self> {
        let mut map = Self::default();
        map.add_value(value)?;
        map.entries.iter().any(|(label, _)| label.has_fields()).then_some(map)
    }

    /// Labels the unlabelled `value`. `None` if the map was not made from an equal value.
    pub fn apply(&self, value: &Value) -> Option<Value> {
        let mut indexes = self.indexes.iter();
        self.label_value(value, &mut indexes).ok().filter(|_| indexes.next().is_none())
    }

    fn add_value(&mut self, value: &Value) -> Option<()> {
        let mut label =
            if value.has_labelled_children() { value.label.clone() } else { value.get_deep_label() };
        value.entries().for_each(|(key, _)| label.join(&key.get_deep_label()));
        let is_equal = |(other, remainder): &(Label, Option<Remainder>)| {
            other.sources() == label.sources() && remainder.as_ref() == value.remainder()
        };
        let index = self.entries.iter().position(is_equal).unwrap_or_else(|| {
            self.entries.push((label.without_suspects(), value.remainder().cloned()));
            self.entries.len() - 1
        });
        self.indexes.push(index.try_into().ok()?);
        let child_count = value.count().filter(|_| value.has_labelled_children()).unwrap_or(0);
        (0..child_count).try_for_each(|index| self.add_value(&value.get_child(index)?))
    }

    fn label_value(&self, value: &Value, indexes: &mut std::slice::Iter<'_, u8>) -> Result {
        let Some((label, remainder)) = indexes.next().and_then(|index| self.entries.get(usize::from(*index)))
        else {
            return super::fail(crate::ErrorClass::Value, "the label map does not match the value");
        };
        let value = match value.has_labelled_children() {
            true => value.replace_children(|child| self.label_value(child, indexes))?,
            false => value.clone(),
        };
        Ok(remainder.iter().cloned().fold(value.with_label(label), Value::with_remainder))
    }
}
