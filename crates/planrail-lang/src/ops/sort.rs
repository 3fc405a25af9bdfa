//! `sorted`, `list.sort`, `min` and `max`. A `key=` arrives as a list with one key for each item.

use std::cmp::Ordering;

use super::Metered;
use super::call::Call;
use crate::value::{Result, Seq, fail, unsupported};
use crate::{Data, ErrorClass, Fuel, Value};

/// Takes the items, `key` and `reverse`.
pub(super) fn sorted(call: &mut Call<'_>) -> Result {
    let items = Seq::new(call.items(0)?)?;
    let (keys, reverse) = (get_keys(call, 1, &items)?, call.flag(2)?);
    Value::try_list(sort_values(keys.iter().zip(items.iter()).collect(), reverse, call.fuel)?)
}

/// Takes pairs of a key and an item, and returns the items in stable order of their keys.
pub(super) fn sort_values(
    mut pairs: Vec<(&Value, &Value)>,
    is_descending: bool,
    fuel: &mut Fuel,
) -> Result<Vec<Value>> {
    let weight: usize = pairs.iter().map(|(key, _)| 32 + key.weight()).sum();
    fuel.charge_bytes(weight / 2 * pairs.len().max(1).ilog2() as usize)?;
    // Reversing before and after keeps the sort stable.
    let reverse_if_needed = |pairs: &mut Vec<_>| is_descending.then(|| pairs.reverse());
    reverse_if_needed(&mut pairs);
    pairs = sort_by_key(pairs, |(key, _)| key)?;
    reverse_if_needed(&mut pairs);
    Ok(pairs.into_iter().map(|(_, item)| item.clone()).collect())
}

/// Takes `key` and `default`, and the items as one iterable or as several arguments.
pub(super) fn find_extremum(call: &mut Call<'_>, expected: Ordering) -> Result {
    let items = match (call.rest, call.get(1)) {
        ([iterable], _) => Seq::new(super::collections::iter_items(iterable, call.fuel)?)?,
        ([_, _, ..], None) => Seq::new(call.rest.iter().cloned())?,
        _ => {
            return fail(
                ErrorClass::Type,
                format!("`{}()` needs one iterable, or several values alone", call.name),
            );
        }
    };
    let keys = get_keys(call, 0, &items)?;
    let mut best: Option<(&Value, &Value)> = None;
    for (key, item) in keys.iter().zip(items.iter()) {
        if best.map_or(Ok(true), |(best, _)| key.order(best).map(|order| order == Some(expected)))? {
            best = Some((key, item));
        }
    }
    match best.map(|(_, item)| item).or(call.get(1)) {
        Some(item) => Ok(item.clone()),
        None => fail(ErrorClass::Value, format!("`{}()` was given no items", call.name)),
    }
}

pub(super) fn get_keys(call: &Call<'_>, index: usize, items: &Seq) -> Result<Seq> {
    match &call.arg(index).data {
        Data::None => Ok(items.clone()),
        Data::List(keys) if keys.len() == items.len() => Ok(keys.clone()),
        _ => unsupported("this kind of `key=`"),
    }
}

/// A stable merge sort. The standard library's cannot stop at a comparison that fails.
///
/// If two keys are not comparable, every sort compares such a pair, so this fails exactly when Python's does.
pub(crate) fn sort_by_key<'a, T: Copy>(mut items: Vec<T>, key: impl Fn(T) -> &'a Value) -> Result<Vec<T>> {
    let mut merged = Vec::with_capacity(items.len());
    let mut width = 1;
    while width < items.len() {
        for run in items.chunks(2 * width) {
            let (mut left, mut right) = run.split_at(width.min(run.len()));
            while let (Some(&a), Some(&b)) = (left.first(), right.first()) {
                let side = match key(b).order(key(a))? {
                    Some(Ordering::Less) => &mut right,
                    Some(_) => &mut left,
                    None => return unsupported("sorting values that have no order, such as `nan` or sets,"),
                };
                merged.extend(side.split_off_first());
            }
            merged.extend(left.iter().chain(right));
        }
        std::mem::swap(&mut items, &mut merged);
        merged.clear();
        width *= 2;
    }
    Ok(items)
}
