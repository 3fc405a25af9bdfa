//! Indexing, slicing and fields.

use super::call::Call;
use super::{Metered, number, path, subtypes, time, url};
use crate::value::{Range, Result, Seq, Subtype, Text, fail, unsupported};
use crate::{Data, ErrorClass, Fuel, RuntimeError, Value};

/// The text that `len`, indexing and slicing operate on: a string, a whole result that parsed as a number or boolean,
/// or a document with metadata. A parsed list, dict or `null` has none.
pub(super) fn as_text(x: &Value) -> Option<&Text> {
    x.document_text().or(x.as_text().filter(|_| x.count().is_none() && !x.is_none()))
}

pub(super) fn get_item(x: &Value, key: &Value, fuel: &mut Fuel) -> Result {
    match &x.data {
        Data::Dict(dict) => {
            dict.get(key)?.cloned().or_else(|| get_default(x)).map_or_else(|| fail_missing_key(key), Ok)
        }
        Data::Bytes(bytes) => {
            Ok(bytes.get(resolve_index(x, key, bytes.len())?).map_or(0, |byte| i128::from(*byte)).into())
        }
        Data::List(_) | Data::Tuple(_) | Data::Range(_) => {
            Ok(x.get_child(resolve_index(x, key, x.count().unwrap_or(0))?).unwrap_or_default())
        }
        _ if let Some(text) = as_text(x) => {
            let index = resolve_index(x, key, text.count())?;
            fuel.charge_bytes(text.take_join_cost())?;
            Ok(text.slice_chars(index, index + 1).into())
        }
        Data::Match(found) => super::re::get_group(found, key, fuel),
        Data::Type(_) => unsupported("indexing a type"),
        _ => fail(ErrorClass::Type, format!("`{}` cannot be indexed", x.type_name())),
    }
}

/// What indexing a `Counter` or a `defaultdict` returns for a missing key.
pub(super) fn get_default(dict: &Value) -> Option<Value> {
    match dict.subtype()? {
        Subtype::Counter => Some(0.into()),
        Subtype::DefaultDict { factory, default } if factory.as_deref() != Some("None") => {
            default.clone_deeply().ok()
        }
        _ => None,
    }
}

pub(super) fn set_item(x: &Value, key: &Value, value: &Value, fuel: &mut Fuel) -> Result {
    let mut data = x.data.clone();
    match &mut data {
        Data::Dict(dict) => {
            fuel.charge_items(dict.values().get_copy_cost())?;
            dict.insert(key.clone(), value.clone())?;
        }
        Data::List(items) => {
            fuel.charge_items(items.get_copy_cost())?;
            items.set(resolve_index(x, key, items.len())?, value.clone())?;
        }
        _ => return fail(ErrorClass::Type, format!("cannot assign to an item of `{}`", x.type_name())),
    }
    Ok(Value::from(data).with_subtype_of(x))
}

pub(super) fn get_field(x: &Value, name: &str, fuel: &mut Fuel) -> Result {
    match (&x.data, name) {
        (Data::Dict(dict), _) => dict
            .get_field(name)
            .cloned()
            .ok_or_else(|| RuntimeError::new(ErrorClass::Key, format!("the dict has no `{name}`"))),
        _ if let Some(value) = time::get_attribute(x, name).or_else(|| subtypes::get_attribute(x, name)) => {
            Ok(value)
        }
        _ if let Some(value) = url::get_attribute(x, name)? => Ok(value),
        _ if let Some(value) = path::get_attribute(x, name, fuel)? => Ok(value),
        (_, "args" | "msg" | "lineno" | "colno" | "pos") if x.get_exception_class().is_some() => {
            unsupported(&format!("`.{name}` of this exception"))
        }
        (Data::Pattern(source, _), "pattern") => Ok(source.clone().into()),
        (Data::Match(found), "string") => Ok(found.text.clone().into()),
        (Data::Range(range), "start") => Ok(i128::from(range.start).into()),
        (Data::Range(range), "stop") => Ok(i128::from(range.stop).into()),
        (Data::Range(range), "step") => Ok(i128::from(range.step).into()),
        (Data::Type(full), "__name__") => Ok(full.rsplit('.').next().unwrap_or(full).into()),
        (
            Data::Type(_)
            | Data::Pattern(..)
            | Data::Match(_)
            | Data::Path(_)
            | Data::Iter(..)
            | Data::StringIo(_),
            _,
        )
        | (Data::Time(..), "fold")
        | (
            Data::Bool(_) | Data::Int(_) | Data::Float(_) | Data::Decimal(_),
            "real" | "imag" | "numerator" | "denominator",
        ) => unsupported(&format!("`.{name}` of `{}`", x.type_name())),
        _ => fail(ErrorClass::Attribute, format!("`{}` has no field `{name}`", x.type_name())),
    }
}

pub(super) fn fail_missing_key<T>(key: &Value) -> Result<T> {
    // The detail is the text of the caught exception, so it is not an excerpt.
    Err(RuntimeError::new(ErrorClass::Key, format!("no such `{}` key", key.type_name()))
        .with_detail(key.repr()))
}

/// Resolves `key`, which may be negative, to an index among `count` items.
pub(super) fn resolve_index(x: &Value, key: &Value, count: usize) -> Result<usize> {
    let kind = x.type_name();
    let Some(index) = key.as_integer() else {
        return fail(ErrorClass::Type, format!("`{kind}` needs an integer index, not `{}`", key.type_name()));
    };
    match usize::try_from(if index < 0 { index + count as i128 } else { index }) {
        Ok(index) if index < count => Ok(index),
        _ => Err(RuntimeError::new(ErrorClass::Index, format!("the index is out of range for the {kind}"))
            .with_detail(format!("index {index}, length {count}"))),
    }
}

/// Resolves a slice bound to an offset from the start, without clamping it.
pub(super) fn resolve_bound(bound: &Value, count: usize) -> Result<Option<i128>> {
    match bound.as_integer() {
        Some(index) => Ok(Some(if index < 0 { index + count as i128 } else { index })),
        None if bound.is_none() => Ok(None),
        None => fail(
            ErrorClass::Type,
            format!("a bound must be an integer or `None`, not `{}`", bound.type_name()),
        ),
    }
}

pub(super) fn slice(x: &Value, bounds: [&Value; 3], fuel: &mut Fuel) -> Result {
    let mut select = |items: &Seq| {
        let indices = resolve_slice(bounds, items.len())?;
        fuel.charge_items(indices.count())?;
        Seq::new(
            (0..indices.count())
                .filter_map(|index| items.get(indices.get_item(index as i128) as usize).cloned()),
        )
    };
    Ok(match &x.data {
        _ if let Some(text) = x.document_text() => slice_text(text, bounds, fuel)?,
        Data::List(items) if !x.is_deque() => Data::List(select(items)?).into(),
        Data::Bytes(bytes) => {
            let indices = resolve_slice(bounds, bytes.len())?;
            fuel.charge_bytes(4 * indices.count())?;
            let selected =
                (0..indices.count()).filter_map(|index| bytes.get(indices.get_item(index as i128) as usize));
            selected.copied().collect::<Vec<_>>().into()
        }
        Data::Tuple(items) => Data::Tuple(select(items)?).into(),
        Data::Range(range) => {
            let indices = resolve_slice(bounds, range.count())?;
            let step = i128::from(range.step)
                * resolve_bound(bounds[2], 0)?.map_or(1, |step| step.clamp(-1 << 63, 1 << 63));
            new_range(range.get_item(indices.start.into()), range.get_item(indices.stop.into()), step)?
        }
        // A dict cannot be sliced, so a parsed dict's source text is sliced.
        _ if let Some(text) = x.as_text().filter(|_| !x.is_none()) => {
            x.share_identity(slice_text(text, bounds, fuel)?)
        }
        Data::Type(_) => return unsupported("slicing a type"),
        _ => return fail(ErrorClass::Type, format!("`{}` cannot be sliced", x.type_name())),
    })
}

/// Takes the list, the start, the stop and the new items, and returns the new list.
pub(super) fn replace_slice(call: &mut Call<'_>) -> Result {
    let list = call.arg(0);
    let (Data::List(items), false) = (&list.data, list.is_deque()) else {
        return fail(ErrorClass::Type, format!("cannot assign to a slice of `{}`", list.type_name()));
    };
    let Range { start, stop, .. } = resolve_slice([call.arg(1), call.arg(2), &Value::NONE], items.len())?;
    call.fuel.charge_items(items.len())?;
    let (before, after) = (items.iter().take(start as usize), items.iter().skip(start.max(stop) as usize));
    Value::try_list(before.cloned().chain(call.items(3)?).chain(after.cloned()))
}

pub(super) fn new_range(start: i128, stop: i128, step: i128) -> Result {
    // Excluding the top bits keeps every length and index within 64 bits.
    match [start, stop, step].map(|n| i64::try_from(n).ok().filter(|n| n.unsigned_abs() < 1 << 62)) {
        [_, _, Some(0)] => fail(ErrorClass::Value, "the step of `range()` is zero"),
        [Some(start), Some(stop), Some(step)] => Ok(Data::Range(Range { start, stop, step }).into()),
        _ => unsupported("a range past 62 bits"),
    }
}

fn slice_text(text: &Text, bounds: [&Value; 3], fuel: &mut Fuel) -> Result {
    let indices = resolve_slice(bounds, text.count())?;
    let (low, high) =
        if indices.step > 0 { (indices.start, indices.stop) } else { (indices.stop + 1, indices.start + 1) };
    fuel.charge_bytes(text.take_join_cost())?;
    let part = text.slice_chars(low as usize, high as usize);
    fuel.charge_bytes(part.len())?;
    let stride = indices.step.unsigned_abs() as usize;
    Ok(match indices.step {
        1 => part.into(),
        2.. => part.chars().step_by(stride).collect::<String>().into(),
        _ => part.chars().rev().step_by(stride).collect::<String>().into(),
    })
}

/// The indices that a slice selects from `count` items.
fn resolve_slice([start, stop, step]: [&Value; 3], count: usize) -> Result<Range> {
    let step = resolve_bound(step, 0)?.unwrap_or(1).clamp((-i64::MAX).into(), i64::MAX.into());
    if step == 0 {
        return fail(ErrorClass::Value, "the step of a slice is zero");
    }
    let (low, high) = if step > 0 { (0, count as i128) } else { (-1, count as i128 - 1) };
    let (first, last) = if step > 0 { (low, high) } else { (high, low) };
    let start = resolve_bound(start, count)?.map_or(first, |index| index.clamp(low, high));
    let stop = resolve_bound(stop, count)?.map_or(last, |index| index.clamp(low, high));
    match [start, stop, step].map(i64::try_from) {
        [Ok(start), Ok(stop), Ok(step)] => Ok(Range { start, stop, step }),
        _ => number::fail_too_large(),
    }
}
