//! Immutable Python values, each with a label and the source text that it was parsed from.
//!
//! Every container caches its weight and depth, and cannot be built above the limits here. Printing, comparing,
//! hashing and dropping can therefore recurse.

mod compare;
mod decimal;
mod decode;
mod dict;
mod object;
mod parse;
mod partial;
mod print;
mod seq;
mod snapshot;
mod subtype;
mod text;
mod time;
mod to_json;

use std::sync::Arc;

use jiff::civil;
use serde::{Deserialize, Serialize};

pub(crate) use self::compare::Number;
pub use self::decimal::Decimal;
pub(crate) use self::decimal::{Rounding, decompose_float};
pub(crate) use self::decode::decode;
pub use self::dict::{Dict, Set};
pub(crate) use self::object::ObjectIdentity;
pub(crate) use self::parse::{parse_literal_expression, parse_python_json};
pub use self::partial::{LabelMap, Remainder};
pub(crate) use self::print::{TextBuffer, format_float, is_printable};
pub(crate) use self::seq::BoundedList;
pub use self::seq::Seq;
use self::seq::Size;
pub use self::snapshot::Snapshot;
pub(crate) use self::subtype::Subtype;
pub use self::text::Text;
pub(crate) use self::time::{DAY, EPOCH, SECOND, format_iso_offset, from_micros, get_time_offset, to_micros};
pub use self::time::{DateTime, TimeZone};
pub(crate) use self::to_json::{JsonStyle, JsonTarget};
use crate::{Cell, ErrorClass, Label, RuntimeError};

/// The maximum nesting depth of containers.
pub const MAX_DEPTH: usize = 100;
/// The maximum number of items in one container.
pub const MAX_ITEMS: usize = 5_000_000;
/// The maximum length of one string, in bytes.
pub const MAX_TEXT_BYTES: usize = 128 << 20;
/// The maximum weight of one value: its approximate size in bytes if no part of it were shared.
pub const MAX_WEIGHT: usize = 320 << 20;

/// The item count of an infinite iterator. No plan has the fuel to reach it.
const UNBOUNDED_COUNT: usize = 1 << 62;

pub(crate) type Result<T = Value, E = RuntimeError> = std::result::Result<T, E>;

#[derive(Clone, Debug, Default)]
pub struct Value {
    pub data: Data,
    pub label: Label,
    metadata: Option<Arc<Metadata>>,
}

#[derive(Debug)]
enum Metadata {
    /// All of a tool's text, which decoded to the value.
    Text(Text),
    /// All of a tool's text blocks. Some decoded to the value, and the others are the prose in `notice`.
    Annotated {
        text: Text,
        notice: Box<str>,
    },
    /// Text that a tool sent beside the structured value. With `embedded`, the value also holds it as a string.
    Body {
        text: Text,
        embedded: bool,
    },
    /// The value is a tool's text that did not decode. The allocation gives it an identity.
    Undecoded,
    /// The value is a result's `NaN` or infinity, and not one that a plan computed.
    NonFinite,
    /// The digits of a number in a result, where they differ from Python's `repr()`.
    Digits(Box<str>),
    Subtype(Subtype),
    /// The value is a container in a result that is labelled by field. It may have other metadata too.
    Partial(Remainder, Option<Arc<Self>>),
}

#[derive(Clone, Debug, Default)]
pub enum Data {
    #[default]
    None,
    Bool(bool),
    Int(i128),
    /// The digits of an integer above 128 bits. It supports printing and equality, but no arithmetic.
    BigInt(Arc<str>),
    Float(f64),
    Decimal(Arc<Decimal>),
    Str(Text),
    Bytes(Arc<[u8]>),
    List(Seq),
    Tuple(Seq),
    Dict(Dict),
    Set(Set),
    Range(Range),
    View(View, Dict),
    Iter(Iter, Seq),
    Date(civil::Date),
    Time(civil::Time, Option<TimeZone>),
    DateTime(DateTime),
    /// A `timedelta`, in microseconds.
    TimeDelta(i128),
    Zone(TimeZone),
    Path(Arc<Path>),
    /// The fields of an `io.StringIO`.
    StringIo(Seq),
    /// A compiled regular expression: its source and flags.
    Pattern(Arc<str>, u32),
    Match(Arc<Match>),
    Type(&'static str),
    Cell(Cell),
    /// The value of a variable before its first assignment.
    Unbound,
}

#[derive(Clone, Copy, Debug)]
pub struct Range {
    pub start: i64,
    pub stop: i64,
    /// Never zero.
    pub step: i64,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum View {
    Keys,
    Values,
    Items,
}

/// The function that created an iterator. The items of a finite one are computed eagerly.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Iter {
    Zip,
    Enumerate,
    Reversed,
    /// Any other finite iterator.
    #[serde(rename = "matches")]
    Items,
    /// `itertools.count`, whose sequence is its next value and its step.
    Count,
    /// `itertools.cycle`, which repeats its sequence.
    Cycle,
}

/// A `pathlib` path.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Path {
    /// Its normalized text.
    pub(crate) text: Box<str>,
    pub(crate) is_pure: bool,
}

#[derive(Debug)]
pub struct Match {
    pub(crate) text: Text,
    /// The bytes that each group matched.
    pub(crate) groups: Vec<Option<std::ops::Range<usize>>>,
    pub(crate) names: Arc<[(String, usize)]>,
}

impl Value {
    pub const NONE: Self = Self { data: Data::None, label: Label::NONE, metadata: None };

    /// Does not check the size limits, so `items` must be existing values.
    pub fn list(items: impl IntoIterator<Item = Self>) -> Self {
        Data::List(Seq::new_unchecked(items.into_iter().collect())).into()
    }

    pub fn try_list(items: impl IntoIterator<Item = Self>) -> Result<Self, RuntimeError> {
        Ok(Data::List(Seq::new(items)?).into())
    }

    pub fn try_tuple(items: impl IntoIterator<Item = Self>) -> Result<Self, RuntimeError> {
        Ok(Data::Tuple(Seq::new(items)?).into())
    }

    pub fn dict(entries: impl IntoIterator<Item = (Self, Self)>) -> Result<Self, RuntimeError> {
        Ok(Data::Dict(Dict::new(entries)?).into())
    }

    /// A dict with string keys. Like `list`, it does not check the size limits.
    pub fn record<'a>(fields: impl IntoIterator<Item = (&'a str, Self)>) -> Self {
        Data::Dict(Dict::record(fields)).into()
    }

    #[must_use]
    pub fn with_label(mut self, label: &Label) -> Self {
        self.label.join(label);
        self
    }

    /// The union of the labels of this value and its descendants, excluding the contents of cells.
    pub fn get_deep_label(&self) -> Label {
        let mut label = Label::NONE;
        self.add_labels(&mut label);
        label
    }

    /// Whether it is a cell, or may contain one at any depth.
    pub fn has_cells(&self) -> bool {
        self.size().has_cells
    }

    /// The number of children, if it is a container.
    pub fn count(&self) -> Option<usize> {
        match &self.data {
            Data::Range(range) => Some(range.count()),
            _ if self.is_unbounded() => Some(UNBOUNDED_COUNT),
            Data::StringIo(_) => None,
            _ => self.iter_sequences().next().map(Seq::len),
        }
    }

    /// An item of a container, or a value of a dict, by position.
    pub fn get_child(&self, index: usize) -> Option<Self> {
        match &self.data {
            Data::Range(range) => (index < range.count()).then(|| range.get_item(index as i128).into()),
            Data::Iter(Iter::Count, parameters) => {
                let offset = parameters.get(1)?.as_integer()?.checked_mul(index as i128)?;
                Some(parameters.get(0)?.as_integer()?.checked_add(offset)?.into())
            }
            Data::Iter(Iter::Cycle, items) => items.get(index.checked_rem(items.len())?).cloned(),
            Data::View(View::Items, dict) => {
                let pair = vec![dict.keys().items().get(index)?.clone(), dict.values().get(index)?.clone()];
                Some(Data::Tuple(Seq::new_unchecked(pair)).into())
            }
            _ => self.iter_sequences().next()?.get(index).cloned(),
        }
    }

    /// A copy of the container with `transform` applied to each child. Keys and set members are unchanged.
    pub fn map_children(
        &self,
        mut transform: impl FnMut(&Self) -> Result<Self, RuntimeError>,
    ) -> Result<Self, RuntimeError> {
        let mut map = |seq: &Seq| {
            let mut mapped = Seq::try_new(seq.iter().map(&mut transform))?;
            mapped.set_identity(seq.get_identity());
            Ok::<_, RuntimeError>(mapped)
        };
        let data = match &self.data {
            Data::List(seq) => Data::List(map(seq)?),
            Data::Tuple(seq) => Data::Tuple(map(seq)?),
            Data::Iter(kind, seq) => Data::Iter(*kind, map(seq)?),
            Data::Dict(dict) => Data::Dict(Dict::from_parts(dict.keys().clone(), map(dict.values())?)?),
            Data::View(view @ (View::Values | View::Items), dict) => {
                Data::View(*view, Dict::from_parts(dict.keys().clone(), map(dict.values())?)?)
            }
            _ => return Ok(self.clone()),
        };
        Ok(Self::from(data).with_subtype_of(self).with_label(&self.label).with_key_label_of(self))
    }

    pub fn is_truthy(&self) -> bool {
        match &self.data {
            Data::None | Data::Unbound => false,
            Data::Bool(flag) => *flag,
            Data::Int(n) | Data::TimeDelta(n) => *n != 0,
            Data::Float(x) => *x != 0.0,
            Data::Str(text) => text.size() > 0,
            Data::Decimal(decimal) => !decimal.is_zero(),
            Data::Bytes(bytes) => !bytes.is_empty(),
            Data::Iter(..) => true,
            _ => self.count() != Some(0),
        }
    }

    pub fn type_name(&self) -> &'static str {
        match &self.data {
            _ if let Some(subtype) = self.subtype() => subtype.type_name(),
            Data::None => "NoneType",
            Data::Bool(_) => "bool",
            Data::Int(_) | Data::BigInt(_) => "int",
            Data::Float(_) => "float",
            Data::Decimal(_) => "decimal.Decimal",
            Data::Str(_) => "str",
            Data::Bytes(_) => "bytes",
            Data::List(_) => "list",
            Data::Tuple(_) => "tuple",
            Data::Dict(_) => "dict",
            Data::Set(_) => "set",
            Data::Range(_) => "range",
            Data::View(View::Keys, _) => "dict_keys",
            Data::View(View::Values, _) => "dict_values",
            Data::View(View::Items, _) => "dict_items",
            Data::Iter(Iter::Zip, _) => "zip",
            Data::Iter(Iter::Enumerate, _) => "enumerate",
            Data::Iter(Iter::Reversed, _) => "reversed",
            Data::Iter(..) => "iterator",
            Data::Date(_) => "datetime.date",
            Data::DateTime(..) => "datetime.datetime",
            Data::TimeDelta(_) => "datetime.timedelta",
            Data::Time(..) => "datetime.time",
            Data::Zone(zone) if zone.key().is_some() => "zoneinfo.ZoneInfo",
            Data::Zone(_) => "datetime.timezone",
            Data::Path(path) if path.is_pure => "pathlib.PurePosixPath",
            Data::Path(_) => "pathlib.PosixPath",
            Data::StringIo(_) => "io.StringIO",
            Data::Pattern(..) => "re.Pattern",
            Data::Match(_) => "re.Match",
            Data::Type(_) => "type",
            Data::Cell(_) => "pending",
            Data::Unbound => "unbound",
        }
    }

    pub fn as_str(&self) -> Option<&str> {
        match &self.data {
            Data::Str(text) => Some(text),
            _ => None,
        }
    }

    pub fn get_field(&self, name: &str) -> Option<&Self> {
        match &self.data {
            Data::Dict(dict) => dict.get_field(name),
            _ => None,
        }
    }

    /// Empty unless it is a dict.
    pub fn entries(&self) -> impl Iterator<Item = (&Self, &Self)> {
        let dict = if let Data::Dict(dict) = &self.data { Some(dict) } else { None };
        dict.into_iter().flat_map(Dict::iter)
    }

    /// The text of a structured result, or the digits of a number in one.
    pub fn original_text(&self) -> Option<&str> {
        match self.get_metadata()? {
            Metadata::Digits(digits) => Some(digits),
            _ => self.source_text().map(Text::as_str),
        }
    }

    /// The text of a whole structured result.
    pub(crate) fn source_text(&self) -> Option<&Text> {
        match self.get_metadata()? {
            Metadata::Text(text) | Metadata::Annotated { text, .. } | Metadata::Body { text, .. } => {
                Some(text)
            }
            _ => None,
        }
    }

    /// The operand of a string operation: the source text of a parsed result, or the string itself.
    pub(crate) fn as_text(&self) -> Option<&Text> {
        self.source_text().or(if let Data::Str(text) = &self.data { Some(text) } else { None })
    }

    pub(crate) fn as_bytes(&self) -> Option<&[u8]> {
        if let Data::Bytes(bytes) = &self.data { Some(bytes) } else { None }
    }

    /// Whether it is an infinite iterator.
    pub(crate) fn is_unbounded(&self) -> bool {
        matches!(&self.data, Data::Iter(Iter::Count | Iter::Cycle, items) if !items.is_empty())
    }

    pub(crate) fn is_none(&self) -> bool {
        matches!(self.data, Data::None)
    }

    /// Whether it is `None`, or a result's `NaN`, which is how pandas writes a missing value.
    pub(crate) fn is_missing(&self) -> bool {
        match (&self.data, self.metadata.as_deref()) {
            (Data::Float(x), Some(Metadata::NonFinite)) => x.is_nan(),
            _ => self.is_none(),
        }
    }

    pub(crate) fn weight(&self) -> usize {
        self.size().weight
    }

    /// The backing sequences of a container: its children, then its keys.
    fn iter_sequences(&self) -> impl Iterator<Item = &Seq> {
        let (children, keys) = match &self.data {
            Data::List(seq) | Data::Tuple(seq) | Data::Iter(_, seq) | Data::StringIo(seq) => {
                (Some(seq), None)
            }
            Data::Set(set) => (Some(set.items()), None),
            Data::View(View::Keys, dict) => (Some(dict.keys().items()), None),
            Data::Dict(dict) | Data::View(_, dict) => (Some(dict.values()), Some(dict.keys().items())),
            _ => (None, None),
        };
        children.into_iter().chain(keys)
    }

    fn size(&self) -> Size {
        let mut size = match &self.data {
            Data::Str(text) => Size::leaf(text.size()),
            Data::List(seq) | Data::Tuple(seq) | Data::Iter(_, seq) | Data::StringIo(seq) => seq.size(),
            Data::Bytes(bytes) => Size::leaf(bytes.len()),
            Data::Path(path) => Size::leaf(path.text.len()),
            Data::Decimal(decimal) => Size::leaf(64 + 4 * decimal.get_width()),
            Data::Set(set) => set.size(),
            Data::View(View::Keys, dict) => dict.keys().size(),
            Data::Dict(dict) | Data::View(_, dict) => dict.size(),
            Data::BigInt(text) | Data::Pattern(text, _) => Size::leaf(text.len()),
            Data::Match(matched) => Size::leaf(64 + 24 * matched.groups.len()),
            Data::Cell(_) => Size { has_cells: true, ..Size::leaf(0) },
            _ => Size::leaf(0),
        };
        size.weight = size.weight.max(self.original_text().map_or(0, str::len));
        size.has_labels |= !self.label.is_empty();
        size
    }

    fn add_labels(&self, label: &mut Label) {
        label.join(&self.label);
        self.remainder().inspect(|remainder| label.join(&remainder.label));
        for sequence in self.iter_sequences().filter(|sequence| sequence.size().has_labels) {
            sequence.iter().for_each(|item| item.add_labels(label));
        }
    }
}

impl Range {
    pub(crate) fn count(&self) -> usize {
        let (distance, step) = (i128::from(self.stop) - i128::from(self.start), i128::from(self.step));
        usize::try_from(((distance + step - step.signum()) / step).max(0)).unwrap_or(usize::MAX)
    }

    pub(crate) fn get_item(&self, index: i128) -> i128 {
        i128::from(self.start).saturating_add(index.saturating_mul(self.step.into()))
    }
}

impl From<Data> for Value {
    fn from(data: Data) -> Self {
        Self { data, label: Label::NONE, metadata: None }
    }
}

macro_rules! values_from {
    ($($from:ty => $variant:ident),*) => {$(
        impl From<$from> for Value {
            fn from(value: $from) -> Self {
                Data::$variant(value.into()).into()
            }
        }
    )*};
}

values_from!(bool => Bool, i128 => Int, f64 => Float, &str => Str, String => Str, Arc<str> => Str, Text => Str);
values_from!(Vec<u8> => Bytes, Decimal => Decimal, civil::Date => Date, DateTime => DateTime);

pub(crate) fn fail<T>(class: ErrorClass, summary: impl Into<String>) -> Result<T> {
    Err(RuntimeError::new(class, summary))
}

/// Fails with a message whose detail shows the start of `value`.
pub(crate) fn fail_with_value<T>(class: ErrorClass, summary: impl Into<String>, value: &Value) -> Result<T> {
    Err(RuntimeError::new(class, summary).with_detail(value.format_excerpt()))
}

/// `feature` names valid Python that is not implemented.
pub(crate) fn unsupported<T>(feature: &str) -> Result<T> {
    fail(ErrorClass::Unsupported, format!("{feature} is not supported"))
}

pub(crate) fn check_text_size(bytes: usize) -> Result<()> {
    if bytes > MAX_TEXT_BYTES {
        return fail(ErrorClass::Limit, format!("a string is longer than {} MiB", MAX_TEXT_BYTES >> 20));
    }
    Ok(())
}

pub(crate) fn check_item_count(count: usize) -> Result<()> {
    if count > MAX_ITEMS {
        return fail(ErrorClass::Limit, format!("a collection has more than {MAX_ITEMS} items"));
    }
    Ok(())
}

pub(crate) fn check_weight(weight: usize) -> Result<()> {
    if weight > MAX_WEIGHT {
        return fail(ErrorClass::Limit, format!("a value is larger than {} MiB", MAX_WEIGHT >> 20));
    }
    Ok(())
}

fn check_depth(depth: usize) -> Result<()> {
    if depth > MAX_DEPTH {
        return fail(ErrorClass::Limit, format!("a value is nested more than {MAX_DEPTH} deep"));
    }
    Ok(())
}
