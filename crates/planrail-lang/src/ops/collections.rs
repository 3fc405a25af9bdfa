//! Iteration, and the methods of lists, tuples, dicts and sets.

use super::call::{Call, Table};
use super::index::{fail_missing_key, resolve_bound, resolve_index};
use super::{BinOp, Metered, sort};
use crate::value::{
    Dict, Number, Result, Seq, Set, Subtype, View, check_item_count, fail, fail_with_value, unsupported,
};
use crate::{Data, ErrorClass, Fuel, RuntimeError, Value};

pub(super) const SEQUENCE: Table =
    &[("index", "self value start? stop? /", index), ("count", "self value /", count)];

pub(super) const LIST: Table = &[
    ("copy", "self /", copy),
    ("pop", "self index? /", |c| Ok(c.arg(0).get_child(get_pop_index(c)?).unwrap_or_default())),
];

pub(super) const LIST_MUTATORS: Table = &[
    ("append", "self item /", |c| {
        let mut items = get_receiver_list(c);
        c.fuel.charge_items(items.get_copy_cost())?;
        items.push(c.arg(1).clone())?;
        Ok(Data::List(items).into())
    }),
    ("extend", "self items /", |c| Ok(Data::List(extend(&get_receiver_list(c), c.arg(1), c.fuel)?).into())),
    ("insert", "self index item /", |c| {
        let (items, index) = (get_receiver_list(c), c.int64_or(1, 0)?);
        let index = resolve_bound(&i128::from(index).into(), items.len())?.unwrap_or(0).max(0) as usize;
        c.fuel.charge_items(items.len())?;
        Value::try_list(items.iter().take(index).chain([c.arg(2)]).chain(items.iter().skip(index)).cloned())
    }),
    ("remove", "self item /", remove_first),
    ("pop", "self index? /", |c| {
        Ok(Data::List(remove_item(&get_receiver_list(c), get_pop_index(c)?, c.fuel)?).into())
    }),
    ("sort", "self / * key? reverse?", sort::sorted),
    ("reverse", "self /", |c| Value::try_list(c.items(0)?.rev())),
    ("clear", "self /", |_| Value::try_list([])),
];

pub(super) const DICT: Table = &[
    ("get", "self key default? /", get),
    ("setdefault", "self key default? /", get),
    ("pop", "self key default? /", |c| {
        find_pop_key(c).and_then(|_| {
            if get_receiver_dict(c).values().is_empty() { Ok(c.arg(2).clone()) } else { get(c) }
        })
    }),
    ("popitem", "self /", get_popped_entry),
    ("keys", "self /", |c| Ok(Data::View(View::Keys, get_receiver_dict(c)).into())),
    ("values", "self /", |c| Ok(Data::View(View::Values, get_receiver_dict(c)).into())),
    ("items", "self /", |c| Ok(Data::View(View::Items, get_receiver_dict(c)).into())),
    ("copy", "self /", copy),
];

pub(super) const DICT_MUTATORS: Table = &[
    ("update", "self other? / **named", |c| merge_arguments(get_receiver_dict(c), 1, c)),
    ("setdefault", "self key default? /", |c| match get_receiver_dict(c).get(c.arg(1))? {
        Some(_) => copy(c),
        None => super::index::set_item(c.arg(0), c.arg(1), c.arg(2), c.fuel),
    }),
    ("pop", "self key default? /", |c| {
        let (dict, Some(index)) = (get_receiver_dict(c), find_pop_key(c)?) else { return copy(c) };
        remove_entry(&dict, index, c.fuel)
    }),
    ("popitem", "self /", remove_popped_entry),
    ("clear", "self /", |_| Value::dict([])),
];

pub(super) const SET: Table = &[
    ("union", "self / *rest", |c| combine_all(c, BinOp::BitOr)),
    ("intersection", "self / *rest", |c| combine_all(c, BinOp::BitAnd)),
    ("difference", "self / *rest", |c| combine_all(c, BinOp::Sub)),
    ("symmetric_difference", "self other /", |c| combine(BinOp::BitXor, c.arg(0), c.arg(1), c.fuel)),
    ("issubset", "self other /", |c| {
        Ok((!combine(BinOp::Sub, c.arg(0), c.arg(1), c.fuel)?.is_truthy()).into())
    }),
    ("issuperset", "self other /", |c| Ok((!has_any_membership(c, false)?).into())),
    ("copy", "self /", copy),
];

pub(super) const MUTABLE_SET: Table = &[("pop", "self /", get_first_member)];

pub(super) const SET_LIKE: Table =
    &[("isdisjoint", "self other /", |c| Ok((!has_any_membership(c, true)?).into()))];

pub(super) const SET_MUTATORS: Table = &[
    ("add", "self item /", |c| {
        let mut set = to_set(c.arg(0), c.fuel)?;
        if !set.contains(c.arg(1))? {
            c.fuel.charge_items(set.items().get_copy_cost())?;
            set.insert(c.arg(1).clone())?;
        }
        Ok(Data::Set(set).into())
    }),
    ("update", "self / *rest", |c| combine_all(c, BinOp::BitOr)),
    ("remove", "self item /", |c| discard(c)?.map_or_else(|| fail_missing_key(c.arg(1)), Ok)),
    ("discard", "self item /", |c| discard(c)?.map_or_else(|| copy(c), Ok)),
    ("pop", "self /", |c| {
        get_first_member(c)?;
        Ok(Data::Set(remove_member(&to_set(c.arg(0), c.fuel)?, 0, c.fuel)?).into())
    }),
    ("intersection_update", "self / *rest", |c| combine_all(c, BinOp::BitAnd)),
    ("difference_update", "self / *rest", |c| combine_all(c, BinOp::Sub)),
    ("symmetric_difference_update", "self other /", |c| combine(BinOp::BitXor, c.arg(0), c.arg(1), c.fuel)),
    ("clear", "self /", |_| Ok(Data::Set(Set::default()).into())),
];

/// A value whose children are the items of `x`.
pub(super) fn to_iterable(x: &Value, fuel: &mut Fuel) -> Result {
    match (&x.data, x.as_text()) {
        (Data::Dict(dict), _) => Ok(Data::View(View::Keys, dict.clone()).into()),
        (Data::Str(_), Some(text)) => {
            check_item_count(text.count())?;
            fuel.charge_items(text.count())?;
            let mut ascii: [Option<Value>; 128] = [const { None }; 128];
            Value::try_list(text.chars().map(|c| {
                let new = || Value::from(&*c.encode_utf8(&mut [0; 4]));
                ascii
                    .get_mut(c as usize)
                    .map_or_else(new, |candidate| candidate.get_or_insert_with(new).clone())
            }))
        }
        (Data::StringIo(_), _) => Ok(Data::List(super::io::read_lines(x, fuel)?).into()),
        (Data::Bytes(bytes), _) => {
            fuel.charge_items(bytes.len())?;
            Value::try_list(bytes.iter().map(|byte| i128::from(*byte).into()))
        }
        _ if x.count().is_some() => Ok(x.data.clone().into()),
        _ => fail(ErrorClass::Type, format!("`{}` is not iterable", x.type_name())),
    }
}

/// Iterates over the items of `x`, and charges for them.
pub(super) fn iter_items(
    x: &Value,
    fuel: &mut Fuel,
) -> Result<impl DoubleEndedIterator<Item = Value> + ExactSizeIterator + use<>> {
    let x = to_iterable(x, fuel)?;
    let count = x.count().unwrap_or(0);
    fuel.charge_items(count)?;
    Ok((0..count).map(move |index| x.get_child(index).unwrap_or_default()))
}

pub(super) fn unpack(x: &Value, before: usize, star: bool, after: usize, fuel: &mut Fuel) -> Result {
    let x = to_iterable(x, fuel)?;
    let (count, expected) = (x.count().unwrap_or(0), before + after);
    if count < expected || (count > expected && !star) {
        let problem = if count < expected { "not enough" } else { "too many" };
        let summary = format!("{problem} values to unpack into {} names", expected + usize::from(star));
        return Err(RuntimeError::new(ErrorClass::Value, summary).with_detail(format!("got {count}")));
    }
    if let (Data::Tuple(_), false) = (&x.data, star) {
        return Ok(x);
    }
    fuel.charge_items(count)?;
    let part = |range: std::ops::Range<usize>| range.map(|index| x.get_child(index).unwrap_or_default());
    let middle = star.then(|| Value::try_list(part(before..count - after))).transpose()?;
    Value::try_tuple(part(0..before).chain(middle).chain(part(count - after..count)))
}

/// The first index within `range` of an item equal to `expected`.
pub(super) fn find(
    container: &Value,
    expected: &Value,
    range: std::ops::Range<usize>,
) -> Result<Option<usize>> {
    if let Data::Range(numbers) = container.data {
        let integer = match &expected.data {
            Data::Decimal(decimal) => decimal.to_exact_integer(),
            _ => expected.as_number().and_then(Number::to_integer),
        };
        let distance = integer.and_then(|n| n.checked_sub(numbers.start.into()));
        let step = i128::from(numbers.step);
        let index =
            distance.filter(|distance| distance.checked_rem(step) == Some(0)).map(|distance| distance / step);
        return Ok(index
            .and_then(|index| usize::try_from(index).ok())
            .filter(|index| *index < numbers.count()));
    }
    for (index, item) in range.map_while(|index| Some((index, container.get_child(index)?))) {
        if item.equals_item(expected)? {
            return Ok(Some(index));
        }
    }
    Ok(None)
}

/// Appends to a long list without copying it, so growing one in a loop stays linear.
pub(super) fn extend(first: &Seq, additions: &Value, fuel: &mut Fuel) -> Result<Seq> {
    let mut additions = iter_items(additions, fuel)?;
    check_item_count(first.len() + additions.len())?;
    if first.len() <= 4 * additions.len() {
        fuel.charge_items(first.len())?;
        return Seq::new(first.iter().cloned().chain(additions));
    }
    fuel.charge_items(first.get_copy_cost())?;
    let mut all = first.clone();
    additions.try_for_each(|item| all.push(item))?;
    Ok(all)
}

/// Adds the entries of a dict, or of an iterable of pairs.
pub(super) fn update(dict: &mut Dict, other: &Value, fuel: &mut Fuel) -> Result<()> {
    let additions = match &other.data {
        Data::Dict(additions) => additions.clone(),
        _ => Dict::try_new(iter_items(other, fuel)?.map(|pair| {
            let pair = unpack(&pair, 2, false, 0, fuel)?;
            Ok((pair.get_child(0).unwrap_or_default(), pair.get_child(1).unwrap_or_default()))
        }))?,
    };
    if dict.values().is_empty() {
        *dict = additions;
        return Ok(());
    }
    fuel.charge_items(dict.values().get_copy_cost())?;
    charge_hashing(additions.keys(), fuel)?;
    additions.iter().try_for_each(|(key, value)| dict.insert(key.clone(), value.clone()))
}

/// `dict` updated with the argument at `index` and with the call's keyword arguments.
pub(super) fn merge_arguments(mut dict: Dict, index: usize, call: &mut Call<'_>) -> Result {
    if let Some(other) = call.get(index) {
        update(&mut dict, other, call.fuel)?;
    }
    let named = Value::record(call.named.iter().map(|(name, value)| (*name, (*value).clone())));
    if named.is_truthy() {
        update(&mut dict, &named, call.fuel)?;
    }
    dict.check()?;
    Ok(Data::Dict(dict).into())
}

pub(super) fn to_set(x: &Value, fuel: &mut Fuel) -> Result<Set> {
    match &x.data {
        Data::Set(set) => Ok(set.clone()),
        Data::Dict(dict) | Data::View(View::Keys, dict) => Ok(dict.keys().clone()),
        _ => {
            let members = iter_items(x, fuel)?;
            fuel.charge_items(members.len())?;
            Set::new(members)
        }
    }
}

/// `|`, `&`, `-` or `^` of two iterables, as a set.
pub(super) fn combine(op: BinOp, left: &Value, right: &Value, fuel: &mut Fuel) -> Result {
    let is_pairs = |x: &Value| matches!(x.data, Data::View(View::Items, _));
    let mut convert = |x| match to_set(x, fuel) {
        // Python can intersect items that it cannot hash.
        Err(error) if error.class() == ErrorClass::Type && (is_pairs(left) || is_pairs(right)) => {
            unsupported("a set operation on items that cannot be hashed")
        }
        set => set,
    };
    let (mut a, b) = (convert(left)?, convert(right)?);
    let mut members = |of: &Set, other: &Set, expected: bool| {
        charge_hashing(of, fuel)?;
        let selected =
            of.items().iter().filter(|member| other.contains(member).is_ok_and(|found| found == expected));
        Ok::<Vec<_>, RuntimeError>(selected.cloned().collect())
    };
    let set = match op {
        BinOp::BitOr => {
            let new = members(&b, &a, false)?;
            fuel.charge_items(a.items().get_copy_cost())?;
            new.into_iter().try_for_each(|member| a.insert(member))?;
            a
        }
        BinOp::BitAnd => {
            // Of two equal members, such as 1 and 1.0, Python keeps the one from the side that it iterates over.
            let iterates_left = match (&left.data, &right.data) {
                (Data::Set(_), Data::Set(_)) | (Data::View(..), Data::View(View::Keys | View::Items, _)) => {
                    a.items().len() < b.items().len()
                }
                (Data::View(..), Data::Set(_)) => a.items().len() <= b.items().len(),
                (Data::Set(_), Data::View(View::Keys | View::Items, _)) => a.items().len() < b.items().len(),
                (_, Data::View(View::Keys | View::Items, _)) => true,
                _ => false,
            };
            let (iterated, other) = if iterates_left { (&a, &b) } else { (&b, &a) };
            let mut common = members(iterated, other, true)?;
            common.sort_by_cached_key(|member| a.position(member).ok());
            Set::new(common)?
        }
        BinOp::Sub => Set::new(members(&a, &b, false)?)?,
        _ => Set::new([members(&a, &b, false)?, members(&b, &a, false)?].concat())?,
    };
    let set = Value::from(Data::Set(set));
    Ok(if matches!(left.data, Data::Set(_)) { set.with_subtype_of(left) } else { set })
}

pub(super) fn charge_hashing(set: &Set, fuel: &mut Fuel) -> Result<()> {
    fuel.charge_bytes(set.items().iter().map(|member| 128 + member.weight()).sum())
}

fn combine_all(call: &mut Call<'_>, op: BinOp) -> Result {
    call.rest.iter().try_fold(copy(call)?, |set, other| {
        // To a method, a dict's view is an iterable like any other.
        if matches!((op, &other.data), (BinOp::BitAnd, Data::View(..))) {
            let items = Value::list(to_set(other, call.fuel)?.items().iter().cloned());
            return combine(op, &set, &items, call.fuel);
        }
        combine(op, &set, other, call.fuel)
    })
}

/// Whether the membership in the receiver of any item of the argument equals `expected`.
fn has_any_membership(call: &mut Call<'_>, expected: bool) -> Result<bool> {
    for item in call.items(1)? {
        if call.arg(0).has_member(&item)? == expected {
            return Ok(true);
        }
    }
    Ok(false)
}

pub(super) fn get_receiver_list(call: &Call<'_>) -> Seq {
    if let Data::List(items) = &call.arg(0).data { items.clone() } else { Seq::default() }
}

pub(super) fn get_receiver_dict(call: &Call<'_>) -> Dict {
    if let Data::Dict(dict) = &call.arg(0).data { dict.clone() } else { Dict::default() }
}

fn copy(call: &mut Call<'_>) -> Result {
    Ok(call.arg(0).to_copy())
}

fn get(call: &mut Call<'_>) -> Result {
    Ok(get_receiver_dict(call).get(call.arg(1))?.unwrap_or(call.arg(2)).clone())
}

fn index(call: &mut Call<'_>) -> Result {
    let (count, is_range) = (call.arg(0).count().unwrap_or(0), matches!(call.arg(0).data, Data::Range(_)));
    if is_range && call.get(2).is_some() {
        return fail(ErrorClass::Type, "`index()` of a range takes one argument");
    }
    let limit = |index, default| {
        let limit = resolve_bound(&call.int_or(index, default)?.into(), count)?;
        Ok::<_, RuntimeError>(limit.unwrap_or(0).clamp(0, count as i128) as usize)
    };
    match find(call.arg(0), call.arg(1), limit(2, 0)?..limit(3, i128::MAX)?)? {
        Some(index) => Ok((index as i128).into()),
        None => fail_not_found(call),
    }
}

fn count(call: &mut Call<'_>) -> Result {
    if let Data::Range(_) = call.arg(0).data {
        return Ok(i128::from(find(call.arg(0), call.arg(1), 0..0)?.is_some()).into());
    }
    Ok(call.items(0)?.map(|item| item.equals_item(call.arg(1)).map(i128::from)).sum::<Result<i128>>()?.into())
}

fn fail_not_found(call: &Call<'_>) -> Result {
    fail_with_value(ErrorClass::Value, format!("`{}()` found no such item", call.name), call.arg(1))
}

fn get_pop_index(call: &Call<'_>) -> Result<usize> {
    resolve_index(call.arg(0), &i128::from(call.int64_or(1, -1)?).into(), get_receiver_list(call).len())
}

/// The index of the key to remove, or `None` if it is absent and the call has a default.
fn find_pop_key(call: &Call<'_>) -> Result<Option<usize>> {
    let dict = get_receiver_dict(call);
    // An empty dict does not hash the key.
    let index = if dict.values().is_empty() { None } else { dict.keys().position(call.arg(1))? };
    if index.is_none() && call.get(2).is_none() { fail_missing_key(call.arg(1)) } else { Ok(index) }
}

/// `remove()` of a list or a deque.
pub(super) fn remove_first(call: &mut Call<'_>) -> Result {
    match find(call.arg(0), call.arg(1), 0..usize::MAX)? {
        Some(index) => Ok(Data::List(remove_item(&get_receiver_list(call), index, call.fuel)?).into()),
        None => fail_not_found(call),
    }
}

/// The index of the entry that `popitem()` removes.
fn find_popped_entry(call: &Call<'_>) -> Result<usize> {
    match get_receiver_dict(call).values().len().checked_sub(1) {
        Some(last_index) => Ok(if call.get(1).is_none_or(Value::is_truthy) { last_index } else { 0 }),
        None => fail(ErrorClass::Key, "`popitem()` was called on an empty dict"),
    }
}

pub(super) fn get_popped_entry(call: &mut Call<'_>) -> Result {
    Ok(Value::from(Data::View(View::Items, get_receiver_dict(call)))
        .get_child(find_popped_entry(call)?)
        .unwrap_or_default())
}

pub(super) fn remove_popped_entry(call: &mut Call<'_>) -> Result {
    remove_entry(&get_receiver_dict(call), find_popped_entry(call)?, call.fuel)
}

pub(super) fn remove_entry(dict: &Dict, index: usize, fuel: &mut Fuel) -> Result {
    let keys = remove_member(dict.keys(), index, fuel)?;
    Ok(Data::Dict(Dict::from_parts(keys, remove_item(dict.values(), index, fuel)?)?).into())
}

/// The member that `pop()` removes from a set.
fn get_first_member(call: &mut Call<'_>) -> Result {
    call.arg(0).get_child(0).map_or_else(|| fail(ErrorClass::Key, "`pop()` was called on an empty set"), Ok)
}

fn discard(call: &mut Call<'_>) -> Result<Option<Value>> {
    if !call.arg(0).has_member(call.arg(1))? {
        return Ok(None);
    }
    let set = to_set(call.arg(0), call.fuel)?;
    let member = match call.arg(1).data {
        Data::Set(_) => call.arg(1).to_copy().with_subtype(Subtype::FrozenSet),
        _ => call.arg(1).clone(),
    };
    let index = set.position(&member)?.unwrap_or(0);
    Ok(Some(Data::Set(remove_member(&set, index, call.fuel)?).into()))
}

pub(super) fn remove_item(items: &Seq, index: usize, fuel: &mut Fuel) -> Result<Seq> {
    if index == 0 || index + 1 == items.len() {
        fuel.charge_items(items.get_copy_cost())?;
        let mut items = items.clone();
        if index == 0 {
            items.drop_first()
        } else {
            items.drop_last()
        }
        return Ok(items);
    }
    fuel.charge_items(items.len())?;
    Seq::new(items.iter().take(index).chain(items.iter().skip(index + 1)).cloned())
}

fn remove_member(set: &Set, index: usize, fuel: &mut Fuel) -> Result<Set> {
    charge_hashing(set, fuel)?;
    Set::new(set.items().iter().take(index).chain(set.items().iter().skip(index + 1)).cloned())
}
