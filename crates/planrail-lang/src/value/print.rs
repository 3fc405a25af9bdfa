//! Python's `str()` and `repr()`.

use unicode_general_category::{GeneralCategory as Category, get_general_category};

use super::time::{
    format_iso_time, format_time_arguments, format_timedelta, format_timedelta_repr, get_time_offset,
};
use super::{Data, Dict, MAX_TEXT_BYTES, Result, Subtype, Text, Value, View, check_text_size, unsupported};
use crate::ErrorClass;

/// A string builder that fails when it exceeds `limit` bytes.
pub(crate) struct TextBuffer {
    pub text: String,
    limit: usize,
    /// Set for display to users: a value that has no exact `repr()` gets a placeholder and causes no error.
    is_lenient: bool,
}

impl TextBuffer {
    pub fn new() -> Self {
        Self { text: String::new(), limit: MAX_TEXT_BYTES, is_lenient: false }
    }

    pub fn push(&mut self, piece: &str) -> Result<()> {
        let remaining_bytes = self.limit.saturating_sub(self.text.len());
        if piece.len() > remaining_bytes {
            self.text.push_str(piece.get(..piece.floor_char_boundary(remaining_bytes)).unwrap_or_default());
            return check_text_size(usize::MAX);
        }
        self.text.push_str(piece);
        Ok(())
    }

    pub fn push_char(&mut self, c: char) -> Result<()> {
        self.push(c.encode_utf8(&mut [0; 4]))
    }

    /// Writes a character as one of Python's numeric escapes.
    pub fn push_escape(&mut self, c: char) -> Result<()> {
        self.push(&match u32::from(c) {
            code @ ..0x100 => format!("\\x{code:02x}"),
            code @ ..0x10000 => format!("\\u{code:04x}"),
            code => format!("\\U{code:08x}"),
        })
    }

    fn write_repr(&mut self, value: &Value) -> Result<()> {
        let name = value.type_name();
        match &value.data {
            _ if let Some(subtype) = value.subtype() => self.write_subtype(value, subtype),
            Data::None => self.push("None"),
            Data::Bool(flag) => self.push(if *flag { "True" } else { "False" }),
            Data::Int(n) => self.push(&n.to_string()),
            Data::BigInt(digits) => self.push(digits),
            Data::Float(x) => self.push(&format_float(*x)),
            Data::Str(text) => self.write_quoted(text, is_printable),
            Data::List(_) => self.write_items("[", value, "]"),
            Data::Tuple(items) => self.write_items("(", value, if items.len() == 1 { ",)" } else { ")" }),
            Data::Set(set) if set.items().is_empty() => self.push("set()"),
            Data::Set(_) => self.write_items("{", value, "}"),
            Data::View(..) => self.write_items(&format!("{name}(["), value, "])"),
            Data::Dict(dict) => self.write_entries(dict.iter()),
            Data::Range(range) if range.step == 1 => {
                self.push(&format!("range({}, {})", range.start, range.stop))
            }
            Data::Range(range) => {
                self.push(&format!("range({}, {}, {})", range.start, range.stop, range.step))
            }
            Data::Date(date) => {
                self.push(&format!("{name}({}, {}, {})", date.year(), date.month(), date.day()))
            }
            Data::Time(time, zone) => {
                self.push(&format!("{name}({})", format_time_arguments(*time, false, zone.as_ref())))
            }
            Data::DateTime(time) => self.push(&time.to_repr()),
            Data::Decimal(decimal) => self.push(&format!("Decimal('{decimal}')")),
            Data::Bytes(bytes) => {
                self.push("b")?;
                self.write_quoted(&bytes.iter().copied().map(char::from).collect::<String>(), |c| {
                    matches!(c, ' '..='~')
                })
            }
            Data::Path(path) => {
                self.push(if path.is_pure { "PurePosixPath(" } else { "PosixPath(" })?;
                self.write_quoted(&path.text, is_printable)?;
                self.push(")")
            }
            Data::TimeDelta(micros) => self.push(&format_timedelta_repr(*micros)),
            Data::Zone(zone) => self.push(&zone.to_repr()),
            Data::Type(name) => self.push(&format!("<class '{name}'>")),
            Data::Iter(..) if self.is_lenient && !value.is_unbounded() => self.write_items("[", value, "]"),
            _ => self.write_placeholder(name),
        }
    }

    fn write_placeholder(&mut self, type_name: &str) -> Result<()> {
        if self.is_lenient {
            self.push(&format!("<{type_name}>"))
        } else {
            unsupported(&format!("converting a `{type_name}` to text"))
        }
    }

    fn write_subtype(&mut self, value: &Value, subtype: &Subtype) -> Result<()> {
        let name = value.type_name().trim_start_matches("collections.");
        match (subtype, &value.data) {
            (Subtype::Counter | Subtype::OrderedDict | Subtype::FrozenSet, _) if !value.is_truthy() => {
                self.push(&format!("{name}("))
            }
            (Subtype::Counter, Data::Dict(counts)) => {
                self.push("Counter(").and_then(|()| self.write_counts(counts))
            }
            (Subtype::OrderedDict, Data::Dict(dict)) => {
                self.write_items("OrderedDict([", &Data::View(View::Items, dict.clone()).into(), "]")
            }
            (Subtype::DefaultDict { factory, .. }, Data::Dict(dict))
                if factory.is_some() || self.is_lenient =>
            {
                self.push(&format!("defaultdict({}, ", factory.as_deref().unwrap_or("<function>")))?;
                self.write_entries(dict.iter())
            }
            (Subtype::Exception(class), Data::Str(text)) => {
                self.push(&format!("{}(", name.rsplit('.').next().unwrap_or(name)))?;
                // The text of a `KeyError` is already the `repr()` of its key.
                if *class == ErrorClass::Key || text.size() == 0 {
                    self.push(text)
                } else {
                    self.write_quoted(text, is_printable)
                }
            }
            (Subtype::FrozenSet, _) => self.write_items("frozenset({", value, "}"),
            (Subtype::Deque { max_length }, _) => self.write_items(
                "deque([",
                value,
                &max_length.map_or("]".into(), |length| format!("], maxlen={length}")),
            ),
            (Subtype::NamedTuple { name, fields }, Data::Tuple(items)) => {
                self.push(&format!("{name}("))?;
                fields.iter().zip(items.iter()).enumerate().try_for_each(|(index, (field, item))| {
                    self.push(&format!("{}{field}=", if index == 0 { "" } else { ", " }))?;
                    self.write_repr(item)
                })
            }
            _ => return self.write_placeholder(name),
        }?;
        self.push(")")
    }

    /// Writes the entries from the highest count to the lowest, or in insertion order if they have no order.
    fn write_counts(&mut self, counts: &Dict) -> Result<()> {
        let mut entries: Vec<_> = counts.iter().collect();
        entries.reverse();
        match crate::ops::sort_by_key(entries, |(_, count)| count) {
            Ok(sorted) => self.write_entries(sorted.into_iter().rev()),
            Err(_) => self.write_entries(counts.iter()),
        }
    }

    fn write_entries<'a>(&mut self, entries: impl Iterator<Item = (&'a Value, &'a Value)>) -> Result<()> {
        self.push("{")?;
        for (index, (key, value)) in entries.enumerate() {
            self.push(if index == 0 { "" } else { ", " })?;
            self.write_repr(key)?;
            self.push(": ")?;
            self.write_repr(value)?;
        }
        self.push("}")
    }

    fn write_items(&mut self, opening: &str, container: &Value, close: &str) -> Result<()> {
        self.push(opening)?;
        for (index, item) in (0..).map_while(|index| container.get_child(index)).enumerate() {
            self.push(if index == 0 { "" } else { ", " })?;
            self.write_repr(&item)?;
        }
        self.push(close)
    }

    fn write_quoted(&mut self, text: &str, is_printable: fn(char) -> bool) -> Result<()> {
        let quote = if text.contains('\'') && !text.contains('"') { '"' } else { '\'' };
        self.push_char(quote)?;
        for c in text.chars() {
            match c {
                '\n' => self.push("\\n")?,
                '\r' => self.push("\\r")?,
                '\t' => self.push("\\t")?,
                '\\' => self.push("\\\\")?,
                '\'' if quote == '\'' => self.push("\\'")?,
                _ if is_printable(c) => self.push_char(c)?,
                _ => self.push_escape(c)?,
            }
        }
        self.push_char(quote)
    }
}

impl Value {
    /// Python's `str()`, or the original text if there is one.
    pub fn to_str(&self) -> String {
        self.to_plain_text().map_or_else(|| self.repr(), |text| text.to_string())
    }

    /// Python's `repr()`, truncated with an ellipsis at the maximum string length.
    pub fn repr(&self) -> String {
        self.to_lenient_repr(MAX_TEXT_BYTES)
    }

    /// The start of its `repr()`, for a message.
    pub fn format_excerpt(&self) -> String {
        self.to_lenient_repr(200)
    }

    /// `str()` in a plan. Fails as unsupported where the text could differ from CPython's.
    pub(crate) fn to_exact_str(&self) -> Result<Text> {
        self.to_plain_text().map_or_else(|| Ok(self.to_exact_repr()?.into()), Ok)
    }

    pub(crate) fn to_exact_repr(&self) -> Result<String> {
        let mut out = TextBuffer::new();
        out.write_repr(self)?;
        Ok(out.text)
    }

    fn to_lenient_repr(&self, limit: usize) -> String {
        let mut out = TextBuffer { limit, is_lenient: true, ..TextBuffer::new() };
        if out.write_repr(self).is_err() {
            out.text.push('…');
        }
        out.text
    }

    /// Its `str()`, where that is not its `repr()`.
    fn to_plain_text(&self) -> Option<Text> {
        self.as_text().cloned().or_else(|| self.original_text().map(Text::from)).or_else(|| {
            Some(Text::from(match &self.data {
                Data::Date(date) => date.to_string(),
                Data::Time(time, zone) => format_iso_time(*time, get_time_offset(zone.as_ref())),
                Data::DateTime(time) => time.to_iso(' '),
                Data::Decimal(decimal) => decimal.to_string(),
                Data::Path(path) => path.text.to_string(),
                Data::TimeDelta(micros) => format_timedelta(*micros),
                Data::Zone(zone) => zone.to_str(),
                _ => return None,
            }))
        })
    }
}

/// Python's `repr()` of a float: the shortest digits that round-trip.
pub(crate) fn format_float(x: f64) -> String {
    if !x.is_finite() {
        return x.to_string().to_lowercase();
    }
    let mut shortest = format!("{:e}", x.abs());
    // Between two equally close decimals, Rust rounds up and Python rounds to even.
    if let Some(end @ 17..) = shortest.find('e') {
        let even = format!("{:.*e}", end - 2, x.abs());
        if even.parse() == Ok(x.abs()) {
            shortest = even;
        }
    }
    let sign = if x.is_sign_negative() { "-" } else { "" };
    let (mantissa, exponent) = shortest.split_once('e').unwrap_or_default();
    let (digits, exponent) = (mantissa.replace('.', ""), exponent.parse::<isize>().unwrap_or(0));
    let width = exponent.unsigned_abs() + 1;
    match (exponent, digits.split_at_checked(width)) {
        (..-4 | 16.., _) => format!("{sign}{mantissa}e{exponent:+03}"),
        (..0, _) => format!("{sign}0.{}{digits}", "0".repeat(width - 2)),
        (_, Some((whole, fraction))) if !fraction.is_empty() => format!("{sign}{whole}.{fraction}"),
        _ => format!("{sign}{digits:0<width$}.0"),
    }
}

pub(crate) fn is_printable(c: char) -> bool {
    use Category::*;
    matches!(c, ' '..='~')
        || !matches!(
            get_general_category(c),
            Control | Format | PrivateUse | Unassigned | LineSeparator | ParagraphSeparator | SpaceSeparator
        )
}
