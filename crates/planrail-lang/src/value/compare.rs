//! Python's equality, order and hashing.

use std::cmp::Ordering;
use std::hash::{DefaultHasher, Hash, Hasher};
use std::sync::Arc;

use super::{Data, DateTime, Decimal, Result, Seq, Subtype, Value, View, fail, unsupported};
use crate::ErrorClass;

#[derive(Clone, Copy, Debug)]
pub(crate) enum Number {
    Int(i128),
    Float(f64),
}

impl Number {
    pub fn float(self) -> f64 {
        match self {
            Self::Int(n) => n as f64,
            Self::Float(x) => x,
        }
    }

    /// The same number as an integer, if there is one.
    pub fn to_integer(self) -> Option<i128> {
        match self {
            Self::Int(n) => Some(n),
            Self::Float(x) => {
                (x.fract() == 0.0 && (i128::MIN as f64..i128::MAX as f64).contains(&x)).then_some(x as i128)
            }
        }
    }

    /// Exact, even for an integer that a float cannot represent.
    fn order(self, other: Self) -> Option<Ordering> {
        match (self, other) {
            (Self::Int(a), Self::Int(b)) => Some(a.cmp(&b)),
            (Self::Float(a), Self::Float(b)) => a.partial_cmp(&b),
            (Self::Int(n), Self::Float(x)) => match (n as f64).partial_cmp(&x)? {
                Ordering::Equal => Some(other.to_integer().map_or(Ordering::Less, |whole| n.cmp(&whole))),
                unequal => Some(unequal),
            },
            (Self::Float(_), Self::Int(_)) => other.order(self).map(Ordering::reverse),
        }
    }
}

impl Value {
    pub(crate) fn as_number(&self) -> Option<Number> {
        match self.data {
            Data::Float(x) => Some(Number::Float(x)),
            _ => self.as_integer().map(Number::Int),
        }
    }

    pub(crate) fn as_integer(&self) -> Option<i128> {
        match self.data {
            Data::Bool(flag) => Some(flag.into()),
            Data::Int(n) => Some(n),
            _ => None,
        }
    }

    /// Whether it compares and combines as a set.
    pub(crate) fn is_set_like(&self) -> bool {
        matches!(self.data, Data::Set(_) | Data::View(View::Keys | View::Items, _))
    }

    /// Python's `==`. A parsed result also equals the string that it was parsed from.
    pub(crate) fn equals(&self, other: &Self) -> Result<bool> {
        let is_source_of = |parsed: &Self, string: &Self| match (&string.data, parsed.source_text()) {
            (Data::Str(text), Some(source)) => text == source,
            _ => false,
        };
        Ok(is_source_of(self, other) || is_source_of(other, self) || self.equal_data(other)?)
    }

    /// Equality of container items. Python tests identity first, and values here have no identity.
    pub(crate) fn equals_item(&self, other: &Self) -> Result<bool> {
        match (&self.data, &other.data) {
            (Data::Float(a), Data::Float(b)) if a.is_nan() && b.is_nan() => {
                unsupported("comparing `nan` with `nan` inside a collection")
            }
            _ => self.equals(other),
        }
    }

    /// Python's ordering operators. Returns `None` for unordered values.
    pub(crate) fn order(&self, other: &Self) -> Result<Option<Ordering>> {
        Ok(match (&self.data, &other.data) {
            _ if let (Some(a), Some(b)) = (self.as_number(), other.as_number()) => a.order(b),
            (Data::Str(_), _) | (_, Data::Str(_))
                if let (Some(a), Some(b)) = (self.as_text(), other.as_text()) =>
            {
                Some(a.as_str().cmp(b))
            }
            (Data::List(a), Data::List(b)) | (Data::Tuple(a), Data::Tuple(b))
                if self.is_deque() == other.is_deque() =>
            {
                match find_first_difference(a, b)? {
                    Some((a, b)) => a.order(b)?,
                    None => Some(a.len().cmp(&b.len())),
                }
            }
            (Data::Date(a), Data::Date(b)) => Some(a.cmp(b)),
            (Data::TimeDelta(a), Data::TimeDelta(b)) => Some(a.cmp(b)),
            (Data::DateTime(a), Data::DateTime(b)) => match a.subtract(b) {
                Some(difference) => Some(difference.cmp(&0)),
                None => {
                    return fail(ErrorClass::Type, "cannot compare datetimes with and without a time zone");
                }
            },
            (Data::Time(a, left_zone), Data::Time(b, right_zone)) if left_zone == right_zone => {
                Some(a.cmp(b))
            }
            (Data::Time(..), Data::Time(..)) => {
                return unsupported("comparing times of day in different time zones");
            }
            (Data::Bytes(a), Data::Bytes(b)) => Some(a.cmp(b)),
            (Data::Path(a), Data::Path(b)) => Some(iter_path_parts(&a.text).cmp(iter_path_parts(&b.text))),
            _ if let Some(order) = self.order_decimals(other) => Some(order?),
            _ if self.is_counter() && other.is_counter() => return unsupported("ordering two counters"),
            _ if self.is_set_like() && other.is_set_like() => {
                let order = self.count().cmp(&other.count());
                let (small, large) = if order.is_gt() { (other, self) } else { (self, other) };
                small.is_subset(large)?.then_some(order)
            }
            (Data::BigInt(_), _) | (_, Data::BigInt(_)) => {
                return unsupported("ordering an integer past 128 bits");
            }
            _ => {
                let (a, b) = (self.type_name(), other.type_name());
                return fail(ErrorClass::Type, format!("cannot order `{a}` and `{b}`"));
            }
        })
    }

    /// Membership of a set, a dict, or a view of its keys or items.
    pub(crate) fn has_member(&self, member: &Self) -> Result<bool> {
        match (&self.data, &member.data) {
            (Data::Set(set), Data::Set(_)) => {
                set.contains(&member.to_copy().with_subtype(Subtype::FrozenSet))
            }
            (Data::Set(set), _) => set.contains(member),
            (Data::Dict(dict) | Data::View(View::Keys, dict), _) => dict.keys().contains(member),
            (Data::View(View::Items, dict), Data::Tuple(pair))
                if let (Some(key), Some(value), 2) = (pair.get(0), pair.get(1), pair.len()) =>
            {
                dict.get(key)?.map_or(Ok(false), |found| found.equals_item(value))
            }
            _ => Ok(false),
        }
    }

    /// The order of two numbers, of which at least one is a decimal. Returns `None` for any other values.
    fn order_decimals(&self, other: &Self) -> Option<Result<Ordering>> {
        let to_decimal = |x: &Self| match (&x.data, x.as_number()) {
            (Data::Decimal(decimal), _) => Some(Ok(Decimal::clone(decimal))),
            (_, Some(Number::Int(n))) => Some(Ok(Decimal::from_integer(n))),
            (_, Some(Number::Float(x))) => Some(Decimal::from_float(x)),
            _ => None,
        };
        match (&self.data, &other.data) {
            (Data::Decimal(_), Data::Float(x)) if x.is_infinite() => Some(Ok(0f64.total_cmp(x))),
            (Data::Float(x), Data::Decimal(_)) if x.is_infinite() => Some(Ok(x.total_cmp(&0.0))),
            (Data::Decimal(_), _) | (_, Data::Decimal(_)) => {
                let (a, b) = (to_decimal(self)?, to_decimal(other)?);
                Some(a.and_then(|a| Ok(a.compare(&b?))))
            }
            _ => None,
        }
    }

    fn is_subset(&self, other: &Self) -> Result<bool> {
        for member in (0..).map_while(|index| self.get_child(index)) {
            if !other.has_member(&member)? {
                return Ok(false);
            }
        }
        Ok(true)
    }

    fn equal_data(&self, other: &Self) -> Result<bool> {
        Ok(match (&self.data, &other.data) {
            (Data::Str(a), Data::Str(b)) => a == b,
            _ if let (Some(a), Some(b)) = (self.as_number(), other.as_number()) => {
                a.order(b) == Some(Ordering::Equal)
            }
            (Data::None, Data::None) => true,
            (Data::List(a), Data::List(b)) | (Data::Tuple(a), Data::Tuple(b))
                if self.is_deque() == other.is_deque() =>
            {
                a.len() == b.len() && find_first_difference(a, b)?.is_none()
            }
            // A missing count is zero.
            (Data::Dict(a), Data::Dict(b)) if self.is_counter() && other.is_counter() => {
                let zero = Self::from(0);
                for key in a.keys().items().iter().chain(b.keys().items().iter()) {
                    if !a.get(key)?.unwrap_or(&zero).equals(b.get(key)?.unwrap_or(&zero))? {
                        return Ok(false);
                    }
                }
                true
            }
            (Data::Dict(a), Data::Dict(b))
                if matches!(
                    [self.subtype(), other.subtype()],
                    [Some(Subtype::OrderedDict), Some(Subtype::OrderedDict)]
                ) && find_first_difference(a.keys().items(), b.keys().items())?.is_some() =>
            {
                false
            }
            (Data::Dict(a), Data::Dict(b)) if self.count() == other.count() => {
                for (key, left) in a.iter() {
                    if !b.get(key)?.map_or(Ok(false), |right| left.equals_item(right))? {
                        return Ok(false);
                    }
                }
                true
            }
            // A set delegates the comparison to the view, which looks up its own members in the set.
            (Data::Set(_), Data::View(..)) => other.equal_data(self)?,
            _ if self.is_set_like() && other.is_set_like() => {
                self.count() == other.count() && self.is_subset(other)?
            }
            (Data::Range(a), Data::Range(b)) => {
                a.count() == b.count()
                    && (0..2).take(a.count()).all(|index| a.get_item(index) == b.get_item(index))
            }
            (Data::Date(a), Data::Date(b)) => a == b,
            (Data::DateTime(a), Data::DateTime(b)) => a.equals(b),
            (Data::Time(..), Data::Time(..))
            | (Data::Bytes(_), Data::Bytes(_))
            | (Data::Path(_), Data::Path(_)) => self.order(other)? == Some(Ordering::Equal),
            _ if let Some(order) = self.order_decimals(other) => order?.is_eq(),
            (Data::TimeDelta(a), Data::TimeDelta(b)) => a == b,
            (Data::Zone(a), Data::Zone(b)) => a == b,
            (Data::Type(a), Data::Type(b)) => a == b,
            (Data::Pattern(a, left_flags), Data::Pattern(b, right_flags)) => {
                (a, left_flags) == (b, right_flags)
            }
            (Data::Match(a), Data::Match(b)) => Arc::ptr_eq(a, b),
            (Data::BigInt(a), Data::BigInt(b)) => a == b,
            (Data::BigInt(_), Data::Float(x)) | (Data::Float(x), Data::BigInt(_)) if x.abs() > 1e38 => {
                return unsupported("comparing an integer past 128 bits with a float");
            }
            (Data::Iter(..), Data::Iter(..))
            | (Data::StringIo(_), Data::StringIo(_))
            | (Data::View(View::Values, _), Data::View(View::Values, _)) => {
                return unsupported("comparing iterators without `list()`");
            }
            _ => false,
        })
    }

    pub(super) fn check_hashable(&self) -> Result<()> {
        match &self.data {
            Data::Tuple(items) => items.iter().try_for_each(Self::check_hashable),
            Data::Set(_) if self.subtype().is_some() => Ok(()),
            Data::List(_) | Data::Dict(_) | Data::Set(_) | Data::View(View::Keys | View::Items, _) => {
                fail(ErrorClass::Type, format!("a `{}` cannot be a key or a set member", self.type_name()))
            }
            Data::Float(x) if x.is_nan() => unsupported("`nan` as a key or a set member"),
            Data::View(..)
            | Data::Iter(..)
            | Data::StringIo(_)
            | Data::Time(_, Some(_))
            | Data::Match(_)
            | Data::Cell(_)
            | Data::Unbound => unsupported(&format!("a `{}` as a key or a set member", self.type_name())),
            _ => Ok(()),
        }
    }

    /// Equality of hashable values. It ignores original text, so that it is transitive.
    pub(super) fn is_same_key(&self, other: &Self) -> bool {
        match (&self.data, &other.data) {
            (Data::Tuple(a), Data::Tuple(b)) => {
                a.len() == b.len() && a.iter().zip(b.iter()).all(|(a, b)| a.is_same_key(b))
            }
            _ => self.equal_data(other).unwrap_or(false),
        }
    }

    pub(super) fn hash_key(&self, state: &mut impl Hasher) {
        match &self.data {
            Data::Str(text) => text.as_str().hash(state),
            _ if let Some(whole) = self.as_number().and_then(Number::to_integer) => whole.hash(state),
            Data::Float(x) => x.to_bits().hash(state),
            Data::Tuple(items) => {
                items.len().hash(state);
                items.iter().for_each(|item| item.hash_key(state));
            }
            Data::Range(range) => {
                range.count().hash(state);
                (0..2).take(range.count()).for_each(|index| range.get_item(index).hash(state));
            }
            Data::Date(date) => date.hash(state),
            Data::Time(time, _) => time.hash(state),
            Data::DateTime(time) => DateTime { fold: false, ..time.clone() }.to_instant().hash(state),
            Data::Decimal(decimal) => match decimal.to_exact_integer() {
                Some(integer) => integer.hash(state),
                None => decimal.to_float().to_bits().hash(state),
            },
            Data::Bytes(bytes) => bytes.hash(state),
            Data::Path(path) => path.text.hash(state),
            Data::Set(set) => {
                let hash_member = |member: &Self| {
                    let mut hasher = DefaultHasher::new();
                    member.hash_key(&mut hasher);
                    hasher.finish()
                };
                set.items().iter().map(hash_member).fold(0, u64::wrapping_add).hash(state);
            }
            Data::TimeDelta(micros) => micros.hash(state),
            Data::Zone(zone) => (zone.key(), zone.as_fixed().map(|(offset, _)| offset)).hash(state),
            Data::BigInt(text) | Data::Pattern(text, _) => text.hash(state),
            _ => self.type_name().hash(state),
        }
    }
}

/// Python's `==`, or false where that is unsupported. Labels are ignored.
impl PartialEq for Value {
    fn eq(&self, other: &Self) -> bool {
        self.equals(other).unwrap_or(false)
    }
}

/// The first items that are not equal.
fn find_first_difference<'a>(a: &'a Seq, b: &'a Seq) -> Result<Option<(&'a Value, &'a Value)>> {
    for (a, b) in a.iter().zip(b.iter()) {
        if !a.equals_item(b)? {
            return Ok(Some((a, b)));
        }
    }
    Ok(None)
}

/// The root and the segments of a normalized path.
fn iter_path_parts(path: &str) -> impl Iterator<Item = &str> {
    let (root, rest) = path.split_at(path.len() - path.trim_start_matches('/').len());
    [root].into_iter().chain(rest.split('/')).filter(|part| !matches!(*part, "" | "."))
}
