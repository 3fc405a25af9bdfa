//! Binary operators and comparisons.

use std::cmp::Ordering;

use super::collections::{self, extend, update};
use super::{Metered, decimal, number, path, subtypes, template, time};
use crate::value::{Result, Seq, Subtype, View, check_item_count, check_weight, fail, unsupported};
use crate::{Data, ErrorClass, Fuel, Value};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum BinOp {
    Add,
    Sub,
    Mul,
    Div,
    FloorDiv,
    Mod,
    Pow,
    BitAnd,
    BitOr,
    BitXor,
    Shl,
    Shr,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum CmpOp {
    Eq,
    Ne,
    Lt,
    Le,
    Gt,
    Ge,
    In,
    NotIn,
    Is,
    IsNot,
}

impl BinOp {
    pub fn symbol(self) -> &'static str {
        match self {
            Self::Add => "+",
            Self::Sub => "-",
            Self::Mul => "*",
            Self::Div => "/",
            Self::FloorDiv => "//",
            Self::Mod => "%",
            Self::Pow => "**",
            Self::BitAnd => "&",
            Self::BitOr => "|",
            Self::BitXor => "^",
            Self::Shl => "<<",
            Self::Shr => ">>",
        }
    }

    pub(super) fn reads_deeply(self, position: usize, args: &[Value]) -> bool {
        let data = args.get(position).map(|arg| &arg.data);
        match self {
            _ if args.first().is_some_and(Value::is_counter) => true,
            Self::Add | Self::Mul => false,
            Self::BitOr => !matches!(data, Some(Data::Dict(_) | Data::Set(_))),
            _ => !matches!(data, Some(Data::Set(_))),
        }
    }

    pub(super) fn apply(self, a: &Value, b: &Value, fuel: &mut Fuel) -> Result {
        let is_view = |x: &Value| matches!(x.data, Data::View(View::Keys | View::Items, _));
        let result = match (self, &a.data, &b.data) {
            (Self::BitAnd | Self::BitOr | Self::BitXor, Data::Bool(a), Data::Bool(b)) => {
                let bit = self.apply(&i128::from(*a).into(), &i128::from(*b).into(), fuel)?;
                Some(bit.is_truthy().into())
            }
            _ if let (Some(a), Some(b)) = (a.as_number(), b.as_number()) => number::apply_binary(self, a, b)?,
            (Self::Add, Data::Str(_), _) | (Self::Add, _, Data::Str(_))
                if let (Some(a), Some(b)) = (a.as_text(), b.as_text()) =>
            {
                fuel.charge_bytes(b.size())?;
                Some(a.concat(b)?.into())
            }
            (_, Data::Decimal(_), _) | (_, _, Data::Decimal(_))
                if let Some(result) = decimal::apply_binary(self, a, b, fuel)? =>
            {
                Some(result)
            }
            (_, Data::Dict(left), Data::Dict(right)) if a.is_counter() && b.is_counter() => {
                subtypes::combine_counters(self, left, right, fuel)?
            }
            (Self::Div, Data::Path(_), _) | (Self::Div, _, Data::Path(_)) => path::divide(a, b),
            (Self::Add, Data::Bytes(a), Data::Bytes(b)) => {
                fuel.charge_text(a.len() + b.len())?;
                Some([&**a, b].concat().into())
            }
            (Self::Add, ..) if a.is_deque() && b.is_deque() => Some(subtypes::extend_deque(a, b, fuel)?),
            (Self::Add, ..) if a.is_deque() || b.is_deque() => None,
            (Self::Mul, ..) if a.is_deque() || b.is_deque() => return unsupported("`*` with a deque"),
            (Self::Mod, Data::Bytes(_), _) => return unsupported("`%` with bytes"),
            (Self::Add, Data::List(items), Data::List(_)) => Some(Data::List(extend(items, b, fuel)?).into()),
            (Self::Add, Data::Tuple(items), Data::Tuple(_)) => {
                Some(Data::Tuple(extend(items, b, fuel)?).into())
            }
            (Self::Mul, ..) if let Some(repeated) = repeat(a, b, fuel)? => Some(repeated),
            (Self::Mul, ..) if let Some(repeated) = repeat(b, a, fuel)? => Some(repeated),
            (Self::BitOr, Data::Dict(dict), Data::Dict(_)) => {
                let mut dict = dict.clone();
                update(&mut dict, b, fuel)?;
                let subclass = [a, b].into_iter().find(|it| it.subtype().is_some() && !it.is_counter());
                Some(Value::from(Data::Dict(dict)).with_subtype_of(subclass.unwrap_or(&Value::NONE)))
            }
            (Self::BitOr, ..)
                if let [Some(a), Some(b)] = [a, b].map(to_union_member)
                    && !matches!((&a.data, &b.data), (Data::Type("NoneType"), Data::Type("NoneType"))) =>
            {
                Some(Value::try_tuple([a, b])?.with_subtype(Subtype::Union))
            }
            (Self::Sub | Self::BitAnd | Self::BitOr | Self::BitXor, left, right)
                if matches!((left, right), (Data::Set(_), Data::Set(_))) || is_view(a) || is_view(b) =>
            {
                Some(collections::combine(self, a, b, fuel)?)
            }
            (Self::Mod, Data::Str(_), _) if let Some(text) = a.as_text() => {
                Some(template::format_percent(text, b, fuel)?)
            }
            _ => time::apply_binary(self, a, b)?,
        };
        result.map_or_else(
            || {
                let (symbol, a, b) = (self.symbol(), a.type_name(), b.type_name());
                fail(ErrorClass::Type, format!("`{symbol}` cannot take `{a}` and `{b}`"))
            },
            Ok,
        )
    }

    pub(super) fn apply_in_place(self, a: &Value, b: &Value, fuel: &mut Fuel) -> Result {
        let joins_text = self == Self::Add && a.source_text().is_some() && matches!(b.data, Data::Str(_));
        let changed = match (self, &a.data) {
            _ if joins_text => return self.apply(a, b, fuel),
            (Self::Add, _) if a.is_deque() => subtypes::extend_deque(a, b, fuel)?,
            (_, Data::Dict(left)) if a.is_counter() => match &b.data {
                Data::Dict(right)
                    if let Some(counts) = subtypes::combine_counters(self, left, right, fuel)? =>
                {
                    counts
                }
                _ => return unsupported("this augmented assignment to a `Counter`"),
            },
            (_, Data::Set(_)) if a.subtype().is_some() => return self.apply(a, b, fuel),
            (Self::Add, Data::List(items)) => Data::List(extend(items, b, fuel)?).into(),
            (Self::BitOr, Data::Dict(dict)) => {
                let mut dict = dict.clone();
                update(&mut dict, b, fuel)?;
                Value::from(Data::Dict(dict)).with_subtype_of(a)
            }
            (_, Data::List(_) | Data::Set(_)) => self.apply(a, b, fuel)?,
            _ => return self.apply(a, b, fuel),
        };
        Ok(changed)
    }
}

fn to_union_member(x: &Value) -> Option<Value> {
    match (&x.data, x.subtype()) {
        (Data::Type(_), _) | (_, Some(Subtype::Union)) => Some(x.clone()),
        (Data::None, _) => Some(Data::Type("NoneType").into()),
        _ => None,
    }
}

/// `x * times`, if `x` is a sequence and `times` an integer.
fn repeat(x: &Value, times: &Value, fuel: &mut Fuel) -> Result<Option<Value>> {
    let (Data::Str(_) | Data::Bytes(_) | Data::List(_) | Data::Tuple(_), Some(times)) =
        (&x.data, times.as_integer())
    else {
        return Ok(None);
    };
    let Ok(times) = i64::try_from(times) else {
        return fail(ErrorClass::Overflow, "too many repeats for `*`");
    };
    let times = usize::try_from(times.max(0)).unwrap_or(usize::MAX);
    let mut cycle = |items: &Seq| {
        let count = items.len().saturating_mul(times);
        check_item_count(count)?;
        check_weight(if count == 0 { 0 } else { x.weight().saturating_mul(times) / 2 })?;
        fuel.charge_items(count)?;
        Seq::new(items.iter().cycle().take(count).cloned())
    };
    Ok(Some(match (&x.data, x.as_text()) {
        (Data::List(items), _) => Data::List(cycle(items)?).into(),
        (Data::Tuple(items), _) => Data::Tuple(cycle(items)?).into(),
        (Data::Bytes(bytes), _) => {
            fuel.charge_text(bytes.len().saturating_mul(times))?;
            bytes.repeat(times).into()
        }
        (_, Some(text)) => {
            fuel.charge_text(text.size().saturating_mul(times))?;
            if times == 0 { "".into() } else { text.repeat(times).into() }
        }
        _ => return Ok(None),
    }))
}

impl CmpOp {
    pub(super) fn reads_deeply(self, position: usize, args: &[Value]) -> bool {
        let [a, b] = args else { return false };
        match self {
            Self::Is | Self::IsNot => false,
            // Different sizes decide the result, so comparing a growing list with `[]` or `""` is constant time.
            Self::Eq | Self::Ne => match (a.as_text(), b.as_text()) {
                (Some(a), Some(b)) if a.size() == b.size() => true,
                _ if a.is_counter() && b.is_counter() || a.as_bytes().and(b.as_bytes()).is_some() => true,
                _ => a.count().is_some() && a.count() == b.count(),
            },
            Self::In | Self::NotIn => {
                position == 0 || !matches!(b.data, Data::Dict(_) | Data::Set(_) | Data::View(View::Keys, _))
            }
            Self::Lt | Self::Le | Self::Gt | Self::Ge => true,
        }
    }

    pub(super) fn apply(self, a: &Value, b: &Value, fuel: &mut Fuel) -> Result<bool> {
        let test_order = |test: fn(Ordering) -> bool| Ok(a.order(b)?.is_some_and(test));
        match self {
            Self::Eq => a.equals(b),
            Self::Ne => Ok(!a.equals(b)?),
            Self::Lt => test_order(Ordering::is_lt),
            Self::Le => test_order(Ordering::is_le),
            Self::Gt => test_order(Ordering::is_gt),
            Self::Ge => test_order(Ordering::is_ge),
            Self::In => contains(b, a, fuel),
            Self::NotIn => Ok(!contains(b, a, fuel)?),
            Self::Is => is_identical(a, b),
            Self::IsNot => Ok(!is_identical(a, b)?),
        }
    }
}

fn is_identical(a: &Value, b: &Value) -> Result<bool> {
    match a.data {
        _ if a.type_name() != b.type_name() => Ok(false),
        Data::None | Data::Bool(_) | Data::Type(_) => a.equals(b),
        _ if let (Some(a), Some(b)) = (a.get_object_identity(), b.get_object_identity()) => Ok(a.id == b.id),
        _ => unsupported("`is` between two strings, numbers or other immutable values"),
    }
}

fn contains(container: &Value, item: &Value, fuel: &mut Fuel) -> Result<bool> {
    let found = match &container.data {
        Data::Dict(_) => container.has_member(item)?,
        _ if container.is_set_like() => container.has_member(item)?,
        _ if container.is_unbounded() => return unsupported("`in` on an infinite iterator"),
        Data::StringIo(_) => return unsupported("`in` on a `StringIO`"),
        Data::Bytes(bytes) => {
            let decode = |bytes: &[u8]| bytes.iter().copied().map(char::from).collect::<String>();
            return match (item.as_bytes(), item.as_integer().map(u8::try_from)) {
                (Some(part), _) => Ok(decode(bytes).contains(&decode(part))),
                (_, Some(Ok(byte))) => Ok(bytes.contains(&byte)),
                (_, Some(Err(_))) => fail(ErrorClass::Value, "a byte must be from 0 to 255"),
                _ => {
                    fail(ErrorClass::Type, format!("`in` cannot look for `{}` in `bytes`", item.type_name()))
                }
            };
        }
        _ if container.count().is_some() => collections::find(container, item, 0..usize::MAX)?.is_some(),
        _ => {
            return match (container.as_text(), item.as_text()) {
                (Some(text), Some(part)) => Ok(text.contains(part.as_str())),
                _ => {
                    let (item, container) = (item.type_name(), container.type_name());
                    fail(ErrorClass::Type, format!("`in` cannot look for `{item}` in `{container}`"))
                }
            };
        }
    };
    if let (false, Some(body), Some(part)) = (found, container.document_text(), item.as_str()) {
        fuel.charge_bytes(body.size() / 8)?;
        return Ok(body.contains(part));
    }
    // A parsed list or dict is both a collection and a text. If the two tests disagree, the result is ambiguous.
    if let (false, Some(text), Some(part)) = (found, container.source_text(), item.as_str()) {
        fuel.charge_bytes(text.size() / 8)?;
        if text.contains(part) {
            let summary = "`in` finds the string in the text of a JSON result, but not among its items; \
                           write `in str(x)` for the text or `in list(x)` for the items";
            return fail(ErrorClass::Unsupported, summary);
        }
    }
    Ok(found)
}
