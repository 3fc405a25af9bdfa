//! The container types of the `collections` module.

use std::cmp::Ordering;

use super::call::{Call, Table};
use super::collections::{self, get_receiver_dict, get_receiver_list, iter_items, merge_arguments};
use super::{BinOp, Metered, index, sort};
use crate::value::{Dict, Iter, Result, Seq, Subtype, fail, unsupported};
use crate::{Data, ErrorClass, Fuel, Value};

pub(super) const FUNCTIONS: Table = &[
    ("collections.Counter", "iterable? / **named", |c| {
        Ok(update_counts(Dict::default(), 0, BinOp::Add, c)?.with_subtype(Subtype::Counter))
    }),
    ("collections.OrderedDict", "entries? / **named", |c| {
        Ok(merge_arguments(Dict::default(), 0, c)?.with_subtype(Subtype::OrderedDict))
    }),
    ("collections.OrderedDict.fromkeys", "iterable value?", |c| {
        Ok(Value::dict(c.items(0)?.map(|key| (key, c.arg(1).clone())))?.with_subtype(Subtype::OrderedDict))
    }),
    // The checker passes the `repr()` of the factory, or `None` for a function, and the value that it returns.
    ("collections.defaultdict", "factory default entries? / **named", |c| {
        let factory = c.arg(0).as_str().map(Into::into);
        let subtype = Subtype::DefaultDict { factory, default: c.arg(1).clone() };
        Ok(merge_arguments(Dict::default(), 2, c)?.with_subtype(subtype))
    }),
    ("collections.deque", "iterable? maxlen?", |c| {
        let Ok(max_length) =
            c.get_non_none(1).map(|_| c.int64_or(1, 0)).transpose()?.map(usize::try_from).transpose()
        else {
            return fail(ErrorClass::Value, "`maxlen` must not be negative");
        };
        let items = c.get(0).map(|_| c.items(0)).transpose()?;
        let skip_count =
            items.as_ref().map_or(0, |items| items.len().saturating_sub(max_length.unwrap_or(usize::MAX)));
        Ok(Value::try_list(items.into_iter().flatten().skip(skip_count))?
            .with_subtype(Subtype::Deque { max_length }))
    }),
    // The checker lowers a call of a `namedtuple` class to this.
    ("$named_tuple", "name fields / *rest", |c| {
        let fields: Vec<_> = c.str(1)?.split_whitespace().collect();
        Value::new_named_tuple(c.str(0)?, &fields, c.rest.iter().cloned())
    }),
];

pub(super) const COUNTER: Table = &[
    ("most_common", "self / n?", |c| {
        let max_count = c.get_non_none(1).map_or(Ok(i64::MAX), |_| c.int64_or(1, 0))?.max(0) as usize;
        let counts = get_receiver_dict(c);
        let pairs = counts.iter().map(|(key, count)| Value::try_tuple([key.clone(), count.clone()]));
        let pairs = Seq::try_new(pairs.take(if max_count == 0 { 0 } else { usize::MAX }))?;
        let sorted = sort::sort_values(counts.values().iter().zip(pairs.iter()).collect(), true, c.fuel)?;
        Value::try_list(sorted.into_iter().take(max_count))
    }),
    ("total", "self /", |c| {
        get_receiver_dict(c)
            .values()
            .iter()
            .try_fold(0.into(), |sum, count| BinOp::Add.apply(&sum, count, c.fuel))
    }),
    ("elements", "self /", |c| {
        let mut items = Seq::default();
        for (key, count) in get_receiver_dict(c).iter() {
            let repeated = BinOp::Mul.apply(&Value::list([key.clone()]), count, c.fuel)?;
            items = collections::extend(&items, &repeated, c.fuel)?;
        }
        Ok(Data::Iter(Iter::Items, items).into())
    }),
];

pub(super) const COUNTER_MUTATORS: Table = &[
    ("update", "self iterable? / **named", |c| update_counts(get_receiver_dict(c), 1, BinOp::Add, c)),
    ("subtract", "self iterable? / **named", |c| update_counts(get_receiver_dict(c), 1, BinOp::Sub, c)),
];

pub(super) const ORDERED_DICT: Table = &[("popitem", "self / last?", collections::get_popped_entry)];

pub(super) const ORDERED_DICT_MUTATORS: Table = &[
    ("popitem", "self / last?", collections::remove_popped_entry),
    ("move_to_end", "self / key last?", |c| {
        let dict = get_receiver_dict(c);
        let Some(index) = dict.keys().position(c.arg(1))? else { return index::fail_missing_key(c.arg(1)) };
        collections::charge_hashing(dict.keys(), c.fuel)?;
        let mut entries: Vec<_> = dict.iter().map(|(key, value)| (key.clone(), value.clone())).collect();
        let entry = entries.remove(index);
        entries.insert(if c.get(2).is_none_or(Value::is_truthy) { entries.len() } else { 0 }, entry);
        Value::dict(entries)
    }),
];

pub(super) const DEQUE: Table = &[
    ("copy", "self /", |c| Ok(c.arg(0).to_copy())),
    ("pop", "self /", |c| index::get_item(c.arg(0), &(-1).into(), c.fuel)),
    ("popleft", "self /", |c| index::get_item(c.arg(0), &0.into(), c.fuel)),
];

pub(super) const DEQUE_MUTATORS: Table = &[
    ("append", "self item /", |c| push_items(c, [c.arg(1).clone()], End::Back)),
    ("appendleft", "self item /", |c| push_items(c, [c.arg(1).clone()], End::Front)),
    ("extend", "self items /", |c| c.items(1).and_then(|items| push_items(c, items, End::Back))),
    ("extendleft", "self items /", |c| c.items(1).and_then(|items| push_items(c, items, End::Front))),
    ("pop", "self /", |c| remove_at(c, -1)),
    ("popleft", "self /", |c| remove_at(c, 0)),
    ("remove", "self item /", collections::remove_first),
    ("reverse", "self /", |c| Value::try_list(c.items(0)?.rev())),
    ("clear", "self /", |_| Value::try_list([])),
    ("rotate", "self n? /", |c| {
        let (shift, mut items) = (c.int64_or(1, 1)?, c.items(0)?.collect::<Vec<_>>());
        let shift = shift.checked_rem_euclid(items.len() as i64).unwrap_or(0);
        items.rotate_right(shift as usize);
        Value::try_list(items)
    }),
];

pub(super) const NAMED_TUPLE: Table = &[
    ("_asdict", "self /", |c| {
        Value::dict(get_fields(c.arg(0)).iter().map(|field| Value::from(&**field)).zip(c.items(0)?))
    }),
    ("_replace", "self / **named", |c| {
        let fields = get_fields(c.arg(0));
        if c.named.iter().any(|(name, _)| !fields.iter().any(|field| **field == **name)) {
            return fail(ErrorClass::Value, "`_replace()` was given a field that the tuple does not have");
        }
        let items = fields.iter().zip(c.items(0)?).map(|(field, item)| {
            c.named.iter().find(|(name, _)| **field == **name).map_or(item, |(_, value)| (*value).clone())
        });
        Ok(Value::try_tuple(items)?.with_subtype_of(c.arg(0)))
    }),
];

#[derive(Clone, Copy)]
enum End {
    Front,
    Back,
}

pub(super) fn get_attribute(x: &Value, name: &str) -> Option<Value> {
    match (x.subtype()?, name) {
        (Subtype::Exception(class), "args") if *class != ErrorClass::Key => {
            Value::try_tuple(x.is_truthy().then(|| x.data.clone().into())).ok()
        }
        (Subtype::NamedTuple { fields, .. }, "_fields") => {
            Value::try_tuple(fields.iter().map(|field| Value::from(&**field))).ok()
        }
        (Subtype::NamedTuple { fields, .. }, _) => {
            x.get_child(fields.iter().position(|field| **field == *name)?)
        }
        (Subtype::Deque { max_length }, "maxlen") => {
            Some(max_length.map_or(Value::NONE, |it| (it as i128).into()))
        }
        (Subtype::DictReader { field_names }, "fieldnames") => Some(field_names.clone()),
        _ => None,
    }
}

/// Maps each distinct item of `iterable` to its number of occurrences.
pub(super) fn count_items(iterable: &Value, fuel: &mut Fuel) -> Result<Dict> {
    let items: Vec<_> = iter_items(iterable, fuel)?.collect();
    fuel.charge_items(2 * items.len())?;
    let keys = crate::value::Set::new(items.iter().cloned())?;
    let mut counts = vec![0i128; keys.items().len()];
    for item in &items {
        if let Some(count) = keys.position(item)?.and_then(|index| counts.get_mut(index)) {
            *count += 1;
        }
    }
    Dict::from_parts(keys, Seq::new(counts.into_iter().map(Value::from))?)
}

/// `+`, `-`, `|` or `&` of two counters, which keeps only positive counts.
pub(super) fn combine_counters(
    op: BinOp,
    left: &Dict,
    right: &Dict,
    fuel: &mut Fuel,
) -> Result<Option<Value>> {
    collections::charge_hashing(left.keys(), fuel)?;
    collections::charge_hashing(right.keys(), fuel)?;
    let (zero, mut entries) = (Value::from(0), Vec::new());
    let only_right = right.keys().items().iter().filter(|key| !left.keys().contains(key).unwrap_or(false));
    for key in left.keys().items().iter().chain(only_right) {
        let (a, b) = (left.get(key)?.unwrap_or(&zero), right.get(key)?.unwrap_or(&zero));
        let count = match op {
            BinOp::Add | BinOp::Sub => op.apply(a, b, fuel)?,
            BinOp::BitOr | BinOp::BitAnd => {
                if (a.order(b)? == Some(Ordering::Less)) == (op == BinOp::BitAnd) { a } else { b }.clone()
            }
            _ => return Ok(None),
        };
        if count.order(&zero)? == Some(Ordering::Greater) {
            entries.push((key.clone(), count));
        }
    }
    Ok(Some(Value::dict(entries)?.with_subtype(Subtype::Counter)))
}

/// `deque + deque` and `deque += iterable`.
pub(super) fn extend_deque(deque: &Value, iterable: &Value, fuel: &mut Fuel) -> Result {
    let items = iter_items(iterable, fuel)?;
    Ok(push_to_deque(deque, items, End::Back, fuel)?.with_subtype_of(deque))
}

/// Applies `op` to `counts` and the counts in the argument at `index` and in the keyword arguments.
fn update_counts(mut counts: Dict, index: usize, op: BinOp, call: &mut Call<'_>) -> Result {
    let named = Value::record(call.named.iter().map(|(name, value)| (*name, (*value).clone())));
    for source in call.get_non_none(index).into_iter().chain([&named]) {
        let additions = match &source.data {
            Data::Dict(dict) => dict.clone(),
            _ => count_items(source, call.fuel)?,
        };
        if op == BinOp::Add && counts.values().is_empty() {
            counts = additions;
            continue;
        }
        call.fuel.charge_items(counts.values().get_copy_cost())?;
        collections::charge_hashing(additions.keys(), call.fuel)?;
        for (key, addition) in additions.iter() {
            let old_count = counts.get(key)?.cloned().unwrap_or(0.into());
            // The receiver is not read deeply, so the evaluator does not add the label of this count.
            let new_count =
                op.apply(&old_count, addition, call.fuel)?.with_label(&old_count.get_deep_label());
            counts.insert(key.clone(), new_count)?;
        }
    }
    Ok(Data::Dict(counts).into())
}

fn push_items(call: &mut Call<'_>, items: impl IntoIterator<Item = Value>, end: End) -> Result {
    push_to_deque(call.arg(0), items, end, call.fuel)
}

fn push_to_deque(
    deque: &Value,
    additions: impl IntoIterator<Item = Value>,
    end: End,
    fuel: &mut Fuel,
) -> Result {
    let (Data::List(items), Some(Subtype::Deque { max_length })) = (&deque.data, deque.subtype()) else {
        return unsupported("this deque");
    };
    let mut items = items.clone();
    for addition in additions {
        match end {
            End::Front => {
                fuel.charge_items(items.get_push_front_cost()).and_then(|()| items.push_front(addition))?
            }
            End::Back => fuel.charge_items(items.get_copy_cost()).and_then(|()| items.push(addition))?,
        }
        if max_length.is_some_and(|max_length| items.len() > max_length) {
            let index = if let End::Front = end { items.len() - 1 } else { 0 };
            items = collections::remove_item(&items, index, fuel)?;
        }
    }
    Ok(Data::List(items).into())
}

fn remove_at(call: &mut Call<'_>, index: i128) -> Result {
    let items = get_receiver_list(call);
    let index = index::resolve_index(call.arg(0), &index.into(), items.len())?;
    Ok(Data::List(collections::remove_item(&items, index, call.fuel)?).into())
}

fn get_fields(tuple: &Value) -> &[Box<str>] {
    if let Some(Subtype::NamedTuple { fields, .. }) = tuple.subtype() { fields } else { &[] }
}
