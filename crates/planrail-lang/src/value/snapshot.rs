//! A serialized form of a value that keeps its types and its original text. It holds no labels.

use std::sync::Arc;

use jiff::civil;
use serde::{Deserialize, Serialize};

use super::{
    Data, DateTime, Decimal, Iter, Match, Metadata, Path, Range, Seq, Set, Subtype, TimeZone, Value, View,
};

/// A value in postfix order. The form is flat, so no value is too deep for a JSON parser.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(transparent)]
pub struct Snapshot(Vec<Token>);

/// Changing a name here needs a journal migration. Numbers that JSON could round are strings or bit patterns.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case", deny_unknown_fields)]
enum Token {
    None,
    Bool(bool),
    Int(String),
    BigInt(Arc<str>),
    Float(u64),
    Str(String),
    Range(i64, i64, i64),
    Date(civil::Date),
    /// With an unnamed fixed offset, or none.
    DateTime(civil::DateTime, Option<i32>),
    TimeDelta(String),
    Zone(i32),
    NamedZone(i32, String),
    IanaZone(String),
    Decimal(String),
    /// In Latin-1.
    Bytes(String),
    Path(Arc<Path>),
    Pattern(Arc<str>, u32),
    Match {
        text: String,
        groups: Vec<Option<std::ops::Range<usize>>>,
        names: Vec<(String, usize)>,
    },
    /// The value that this text decodes to.
    Decoded(String),
    // Each of these takes this many preceding values, or for a dict key-value pairs.
    List(usize),
    Tuple(usize),
    Set(usize),
    Dict(usize),
    // Each of these changes the preceding value.
    View(View),
    Iter(Iter),
    StringIo,
    Subtype(Subtype),
    // These two take a preceding zone or `None`.
    Time(civil::Time),
    ZonedDateTime {
        civil: civil::DateTime,
        fold: bool,
    },
    Text(String),
    Annotated {
        text: String,
        notice: Box<str>,
    },
    Body {
        text: String,
        embedded: bool,
    },
    Digits(Box<str>),
    Undecoded,
    NonFinite,
}

impl Snapshot {
    /// `None` if the value holds a type object or is not finished.
    pub fn encode(value: &Value) -> Option<Self> {
        let mut tokens = Vec::new();
        encode_value(value, &mut tokens)?;
        Some(Self(tokens))
    }

    /// `None` if the snapshot is malformed.
    pub fn decode(self) -> Option<Value> {
        let mut stack = Vec::new();
        for token in self.0 {
            let value = decode_token(token, &mut stack)?;
            stack.push(value);
        }
        stack.pop().filter(|_| stack.is_empty())
    }
}

fn encode_value(value: &Value, tokens: &mut Vec<Token>) -> Option<()> {
    let start = tokens.len();
    encode_data(&value.data, tokens)?;
    let Some(metadata) = value.get_metadata() else { return Some(()) };
    let token = match metadata {
        Metadata::Text(text) if tokens.get(start..).is_some_and(|data| decodes_to(text, data)) => {
            tokens.truncate(start);
            Token::Decoded(text.to_string())
        }
        Metadata::Text(text) => Token::Text(text.to_string()),
        Metadata::Annotated { text, notice } => {
            Token::Annotated { text: text.to_string(), notice: notice.clone() }
        }
        Metadata::Body { text, embedded } => Token::Body { text: text.to_string(), embedded: *embedded },
        Metadata::Digits(digits) => Token::Digits(digits.clone()),
        Metadata::Partial(..) => return None,
        Metadata::Undecoded => Token::Undecoded,
        Metadata::NonFinite => Token::NonFinite,
        Metadata::Subtype(subtype) => {
            if let Subtype::DefaultDict { default: nested, .. }
            | Subtype::DictReader { field_names: nested } = subtype
            {
                Snapshot::encode(nested)?;
            }
            Token::Subtype(subtype.clone())
        }
    };
    tokens.push(token);
    Some(())
}

fn decodes_to(text: &str, expected: &[Token]) -> bool {
    let mut tokens = Vec::new();
    Value::from_text(text).is_ok_and(|value| encode_data(&value.data, &mut tokens).is_some())
        && tokens == expected
}

fn encode_data(data: &Data, tokens: &mut Vec<Token>) -> Option<()> {
    let mut encode_items =
        |items: &Seq| items.iter().try_for_each(|item| encode_value(item, tokens)).map(|()| items.len());
    let token = match data {
        Data::None => Token::None,
        Data::Bool(flag) => Token::Bool(*flag),
        Data::Int(number) => Token::Int(number.to_string()),
        Data::BigInt(digits) => Token::BigInt(digits.clone()),
        Data::Float(number) => Token::Float(number.to_bits()),
        Data::Str(text) => Token::Str(text.to_string()),
        Data::Range(Range { start, stop, step }) => Token::Range(*start, *stop, *step),
        Data::Date(date) => Token::Date(*date),
        Data::DateTime(time @ DateTime { civil, zone, fold }) => {
            match zone.as_ref().map(TimeZone::as_fixed) {
                None | Some(Some((_, None))) if !fold => Token::DateTime(*civil, time.get_offset()),
                _ => {
                    encode_data(&zone.clone().map_or(Data::None, Data::Zone), tokens)?;
                    Token::ZonedDateTime { civil: *civil, fold: *fold }
                }
            }
        }
        Data::Time(time, zone) => {
            encode_data(&zone.clone().map_or(Data::None, Data::Zone), tokens).map(|()| Token::Time(*time))?
        }
        Data::Decimal(decimal) => Token::Decimal(decimal.to_string()),
        Data::Bytes(bytes) => Token::Bytes(bytes.iter().copied().map(char::from).collect()),
        Data::Path(path) => Token::Path(path.clone()),
        Data::StringIo(fields) => {
            encode_data(&Data::List(fields.clone()), tokens).map(|()| Token::StringIo)?
        }
        Data::TimeDelta(micros) => Token::TimeDelta(micros.to_string()),
        Data::Zone(zone) => match zone.as_fixed() {
            Some((offset, None)) => Token::Zone(offset),
            Some((offset, Some(name))) => Token::NamedZone(offset, name.into()),
            None => Token::IanaZone(zone.key()?.into()),
        },
        Data::Pattern(source, flags) => Token::Pattern(source.clone(), *flags),
        Data::Match(found) => Token::Match {
            text: found.text.to_string(),
            groups: found.groups.clone(),
            names: found.names.to_vec(),
        },
        Data::List(items) => Token::List(encode_items(items)?),
        Data::Tuple(items) => Token::Tuple(encode_items(items)?),
        Data::Set(set) => Token::Set(encode_items(set.items())?),
        Data::Dict(dict) => {
            dict.iter().flat_map(<[&Value; 2]>::from).try_for_each(|item| encode_value(item, tokens))?;
            Token::Dict(dict.values().len())
        }
        Data::View(view, dict) => {
            encode_data(&Data::Dict(dict.clone()), tokens).map(|()| Token::View(*view))?
        }
        Data::Iter(kind, items) => {
            encode_data(&Data::List(items.clone()), tokens).map(|()| Token::Iter(*kind))?
        }
        Data::Type(_) | Data::Cell(_) | Data::Unbound => return None,
    };
    tokens.push(token);
    Some(())
}

fn decode_token(token: Token, stack: &mut Vec<Value>) -> Option<Value> {
    let pop_items = |stack: &mut Vec<Value>, count: usize| {
        stack.len().checked_sub(count).map(|start| stack.split_off(start))
    };
    let mut attach = |metadata| Some(stack.pop()?.with_metadata(metadata));
    let data = match token {
        Token::Text(text) => return attach(Metadata::Text(text.into())),
        Token::Annotated { text, notice } => {
            return attach(Metadata::Annotated { text: text.into(), notice });
        }
        Token::Body { text, embedded } => return attach(Metadata::Body { text: text.into(), embedded }),
        Token::Digits(digits) => return attach(Metadata::Digits(digits)),
        Token::Subtype(subtype) => return attach(Metadata::Subtype(subtype)),
        Token::Undecoded => return attach(Metadata::Undecoded),
        Token::NonFinite => return attach(Metadata::NonFinite),
        Token::Decoded(text) => {
            return Some(Value::from_text(&text).ok()?.with_metadata(Metadata::Text(text.into())));
        }
        Token::None => Data::None,
        Token::Bool(flag) => Data::Bool(flag),
        Token::Int(digits) => Data::Int(digits.parse().ok()?),
        Token::BigInt(digits) => Data::BigInt(digits),
        Token::Float(bits) => Data::Float(f64::from_bits(bits)),
        Token::Str(text) => Data::Str(text.into()),
        Token::Range(start, stop, step) => Data::Range((step != 0).then_some(Range { start, stop, step })?),
        Token::Date(date) => Data::Date(date),
        Token::DateTime(civil, offset) => {
            Data::DateTime(DateTime::new(civil, offset.map(|offset| TimeZone::from_offset(offset, None))))
        }
        Token::ZonedDateTime { civil, fold } => {
            Data::DateTime(DateTime { civil, zone: to_zone(stack.pop()?), fold })
        }
        Token::Time(time) => Data::Time(time, to_zone(stack.pop()?)),
        Token::Decimal(text) => Data::Decimal(Decimal::parse(&text).ok()??.into()),
        Token::Bytes(text) => Data::Bytes(text.chars().map(|c| c.try_into().ok()).collect::<Option<_>>()?),
        Token::Path(path) => Data::Path(path),
        Token::StringIo => match stack.pop()?.data {
            Data::List(fields) => Data::StringIo(fields),
            _ => return None,
        },
        Token::TimeDelta(micros) => Data::TimeDelta(micros.parse().ok()?),
        Token::Zone(offset) => Data::Zone(TimeZone::from_offset(offset, None)),
        Token::NamedZone(offset, name) => Data::Zone(TimeZone::from_offset(offset, Some(&name))),
        Token::IanaZone(key) => Data::Zone(TimeZone::from_key(&key)?),
        Token::Pattern(source, flags) => Data::Pattern(source, flags),
        Token::Match { text, groups, names } => {
            Data::Match(Arc::new(Match { text: text.into(), groups, names: names.into() }))
        }
        Token::List(count) => return Value::try_list(pop_items(stack, count)?).ok(),
        Token::Tuple(count) => return Value::try_tuple(pop_items(stack, count)?).ok(),
        Token::Set(count) => Data::Set(Set::new(pop_items(stack, count)?).ok()?),
        Token::Dict(count) => {
            let mut items = pop_items(stack, count.checked_mul(2)?)?.into_iter();
            return Value::dict(std::iter::from_fn(|| items.next().zip(items.next()))).ok();
        }
        Token::View(view) => match stack.pop()?.data {
            Data::Dict(dict) => Data::View(view, dict),
            _ => return None,
        },
        Token::Iter(kind) => match stack.pop()?.data {
            Data::List(items) => Data::Iter(kind, items),
            _ => return None,
        },
    };
    Some(data.into())
}

fn to_zone(value: Value) -> Option<TimeZone> {
    if let Data::Zone(zone) = value.data { Some(zone) } else { None }
}

/// Serializes a field of type [`Value`] as a snapshot.
pub(super) mod nested {
    use serde::{Deserialize, Deserializer, Serialize, Serializer, de};

    use super::{Snapshot, Value};

    pub fn serialize<S: Serializer>(value: &Value, serializer: S) -> Result<S::Ok, S::Error> {
        Snapshot::encode(value).serialize(serializer)
    }

    pub fn deserialize<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Value, D::Error> {
        Snapshot::deserialize(deserializer)?
            .decode()
            .ok_or_else(|| de::Error::custom("the nested snapshot is malformed"))
    }
}
