//! The `itertools` module, and the methods of iterators. Items are computed eagerly, except by `count` and `cycle`.
//!
//! The checker lowers the functions that take a function, such as `takewhile`, to loops.

use super::call::{Call, Table};
use super::collections::{iter_items, remove_item, to_iterable};
use super::{BinOp, Metered, sort};
use crate::value::{Iter, Result, Seq, check_item_count, fail, unsupported};
use crate::{Data, ErrorClass, Fuel, Value};

pub(super) const FUNCTIONS: Table = &[
    ("itertools.chain", "*rest", |c| chain_iterables(c.rest.iter().cloned(), c.fuel)),
    ("itertools.chain.from_iterable", "iterables /", |c| chain_iterables(c.items(0)?, c.fuel)),
    ("itertools.count", "start? step?", |c| {
        if [0, 1].iter().any(|index| c.get(*index).is_some_and(|it| it.as_integer().is_none())) {
            return unsupported("`itertools.count()` of anything but integers");
        }
        let parameters = [c.int64_or(0, 0)?, c.int64_or(1, 1)?].map(|n| i128::from(n).into());
        Ok(Data::Iter(Iter::Count, Seq::new(parameters)?).into())
    }),
    ("itertools.cycle", "iterable /", |c| Ok(Data::Iter(Iter::Cycle, Seq::new(c.items(0)?)?).into())),
    ("itertools.repeat", "object times?", |c| match c.get(1) {
        None => Ok(Data::Iter(Iter::Cycle, Seq::new([c.arg(0).clone()])?).into()),
        Some(_) => {
            let count = c.int64_or(1, 0)?.max(0) as usize;
            c.fuel.charge_items(count)?;
            collect_iterator(std::iter::repeat_n(c.arg(0).clone(), count).map(Ok))
        }
    }),
    ("itertools.islice", "iterable start stop? step? /", slice_iterable),
    ("itertools.zip_longest", "*rest fillvalue?", |c| {
        let columns = c.rest.iter().map(|x| to_iterable(x, c.fuel)).collect::<Result<Vec<_>>>()?;
        let count = columns.iter().filter_map(Value::count).max().unwrap_or(0);
        c.fuel.charge_items(count.saturating_mul(columns.len()))?;
        collect_iterator((0..count).map(|index| {
            Value::try_tuple(
                columns.iter().map(|column| column.get_child(index).unwrap_or_else(|| c.arg(0).clone())),
            )
        }))
    }),
    ("itertools.pairwise", "iterable /", |c| {
        collect_iterator(
            c.items(0)?.collect::<Vec<_>>().windows(2).map(|pair| Value::try_tuple(pair.to_vec())),
        )
    }),
    ("itertools.batched", "iterable n", |c| match c.int64_or(1, 0)? {
        ..1 => fail(ErrorClass::Value, "`n` of `itertools.batched()` must be at least 1"),
        size => {
            let items: Vec<_> = c.items(0)?.collect();
            collect_iterator(items.chunks(size as usize).map(|batch| Value::try_tuple(batch.to_vec())))
        }
    }),
    ("itertools.compress", "data selectors", |c| {
        let (data, selectors) = (c.items(0)?, to_iterable(c.arg(1), c.fuel)?);
        let is_selected = |index| selectors.get_child(index).is_some_and(|selector| selector.is_truthy());
        collect_iterator(data.enumerate().filter(|(index, _)| is_selected(*index)).map(|(_, item)| Ok(item)))
    }),
    ("itertools.accumulate", "iterable * initial?", |c| {
        let mut total: Option<Value> = None;
        let items = c.get_non_none(1).cloned().into_iter().chain(c.items(0)?);
        collect_iterator(items.map(|item| {
            let sum =
                total.as_ref().map_or(Ok(item.clone()), |total| BinOp::Add.apply(total, &item, c.fuel))?;
            Ok(total.insert(sum).clone())
        }))
    }),
    ("itertools.groupby", "iterable key?", group_items),
    ("itertools.product", "*rest repeat?", |c| {
        let Ok(repeat_count) = usize::try_from(c.int64_or(0, 1)?) else { return fail_negative_length(c) };
        let pools = c
            .rest
            .iter()
            .filter(|_| repeat_count > 0)
            .map(|x| Ok(iter_items(x, c.fuel)?.collect()))
            .collect::<Result<Vec<Vec<_>>>>()?;
        let length = pools.len().saturating_mul(repeat_count);
        enumerate_tuples(&pools, length, |_| 0, false, c.fuel)
    }),
    ("itertools.permutations", "iterable r?", |c| {
        let pool: Vec<_> = c.items(0)?.collect();
        let length = c.get_non_none(1).map_or(Ok(pool.len() as i64), |_| c.int64_or(1, 0))?;
        let Ok(length) = usize::try_from(length) else { return fail_negative_length(c) };
        let pool = if length > pool.len() { Vec::new() } else { pool };
        enumerate_tuples(&[pool], length, |_| 0, true, c.fuel)
    }),
    ("itertools.combinations", "iterable r", |c| enumerate_combinations(c, true)),
    ("itertools.combinations_with_replacement", "iterable r", |c| enumerate_combinations(c, false)),
    ("heapq.nsmallest", "n iterable key?", |c| select_extremes(c, false)),
    ("heapq.nlargest", "n iterable key?", |c| select_extremes(c, true)),
    // The checker wraps an iterator in this where it assigns one to a variable.
    ("$iterator", "iterable /", |c| match c.arg(0).data {
        Data::Iter(..) => Ok(c.arg(0).to_copy()),
        _ => collect_iterator(c.items(0)?.map(Ok)),
    }),
];

/// The checker lowers `next(variable, default)` and `islice(variable, stop)` to these.
pub(super) const METHODS: Table =
    &[("__next__", "self default? /", get_next_item), ("$take", "self stop /", slice_iterable)];

pub(super) const MUTATORS: Table = &[
    ("__next__", "self default? /", |c| get_next_item(c).and_then(|_| skip_items(c, 1))),
    ("$take", "self stop /", |c| {
        slice_iterable(c).and_then(|taken| skip_items(c, taken.count().unwrap_or(0)))
    }),
];

fn get_next_item(call: &mut Call<'_>) -> Result {
    let item = call.arg(0).get_child(0).or_else(|| call.get(1).cloned());
    item.map_or_else(|| fail(ErrorClass::StopIteration, "`next()` found no item"), Ok)
}

/// The receiver without its first `count` items.
fn skip_items(call: &mut Call<'_>, count: usize) -> Result {
    let Data::Iter(kind, mut items) = call.arg(0).data.clone() else {
        return call.fail_type("an iterator", call.arg(0));
    };
    for index in 1..=count {
        let Some(first) = items.get(0).cloned() else { break };
        items = remove_item(&items, 0, call.fuel)?;
        match kind {
            Iter::Count => items.push_front(call.arg(0).get_child(index).unwrap_or_default())?,
            Iter::Cycle => items.push(first)?,
            _ => {}
        }
    }
    Ok(Data::Iter(kind, items).into())
}

pub(super) fn collect_iterator(items: impl IntoIterator<Item = Result>) -> Result {
    Ok(Data::Iter(Iter::Items, Seq::try_new(items)?).into())
}

fn chain_iterables(iterables: impl Iterator<Item = Value>, fuel: &mut Fuel) -> Result {
    let mut items = Vec::new();
    for iterable in iterables {
        let additions = iter_items(&iterable, fuel)?;
        check_item_count(items.len() + additions.len())?;
        items.extend(additions);
    }
    collect_iterator(items.into_iter().map(Ok))
}

fn slice_iterable(call: &mut Call<'_>) -> Result {
    let get_bound = |index: usize| match call.get_non_none(index).map(|it| it.as_integer().map(i64::try_from))
    {
        None => Ok(None),
        Some(Some(Ok(bound))) if bound >= i64::from(index == 3) => Ok(Some(bound as usize)),
        Some(_) => fail(
            ErrorClass::Value,
            "the bounds of `islice()` must be `None` or at least 0, and its step at least 1",
        ),
    };
    let (start, stop) =
        if call.get(2).is_some() { (get_bound(1)?, get_bound(2)?) } else { (None, get_bound(1)?) };
    let (step, iterable) = (get_bound(3)?.unwrap_or(1), to_iterable(call.arg(0), call.fuel)?);
    let indices =
        (start.unwrap_or(0)..stop.unwrap_or(usize::MAX).min(iterable.count().unwrap_or(0))).step_by(step);
    call.fuel.charge_items(indices.len())?;
    collect_iterator(indices.map(|index| Ok(iterable.get_child(index).unwrap_or_default())))
}

fn group_items(call: &mut Call<'_>) -> Result {
    let items = Seq::new(call.items(0)?)?;
    let keys = sort::get_keys(call, 1, &items)?;
    let mut groups: Vec<(&Value, Vec<Value>)> = Vec::new();
    for (key, item) in keys.iter().zip(items.iter()) {
        match groups.last_mut() {
            Some((group_key, group)) if group_key.equals_item(key)? => group.push(item.clone()),
            _ => groups.push((key, vec![item.clone()])),
        }
    }
    collect_iterator(
        groups.into_iter().map(|(key, group)| {
            Value::try_tuple([key.clone(), collect_iterator(group.into_iter().map(Ok))?])
        }),
    )
}

fn select_extremes(call: &mut Call<'_>, is_descending: bool) -> Result {
    let (count, items) = (call.int64_or(0, 0)?.max(0) as usize, Seq::new(call.items(1)?)?);
    let keys = sort::get_keys(call, 2, &items)?;
    let pairs = keys.iter().zip(items.iter()).filter(|_| count > 0).collect();
    Value::try_list(sort::sort_values(pairs, is_descending, call.fuel)?.into_iter().take(count))
}

fn enumerate_combinations(call: &mut Call<'_>, is_distinct: bool) -> Result {
    let pool: Vec<_> = call.items(0)?.collect();
    let Ok(length) = usize::try_from(call.int64_or(1, 0)?) else { return fail_negative_length(call) };
    // Skipping the indices that leave too few items keeps the search proportional to its output.
    let pool_size = pool.len();
    let get_first_index = |prefix: &[usize]| {
        let index = prefix.last().map_or(0, |last| last + usize::from(is_distinct));
        if is_distinct && index.saturating_add(length - prefix.len()) > pool_size {
            usize::MAX
        } else {
            index
        }
    };
    enumerate_tuples(&[pool], length, get_first_index, false, call.fuel)
}

/// Enumerates, in lexicographic order, the tuples of `length` items that take an item from each of `pools` in turn.
/// `get_first_index` receives the indices chosen so far. With `is_distinct`, no index occurs twice in a tuple.
fn enumerate_tuples(
    pools: &[Vec<Value>],
    length: usize,
    get_first_index: impl Fn(&[usize]) -> usize,
    is_distinct: bool,
    fuel: &mut Fuel,
) -> Result {
    let get_item = |depth: usize, index: usize| pools.get(depth % pools.len())?.get(index);
    let (mut indices, mut tuples) = (Vec::new(), crate::value::BoundedList::default());
    let mut next_index = if length == 0 { 0 } else { get_first_index(&[]) };
    loop {
        fuel.charge_items(1 + if is_distinct { indices.len() / 16 } else { 0 })?;
        if indices.len() == length {
            fuel.charge_items(length)?;
            let items = indices.iter().enumerate().filter_map(|(depth, index)| get_item(depth, *index));
            tuples.push(Value::try_tuple(items.cloned())?)?;
        } else if is_distinct && indices.contains(&next_index) {
            next_index += 1;
            continue;
        } else if get_item(indices.len(), next_index).is_some() {
            indices.push(next_index);
            next_index = get_first_index(&indices);
            continue;
        }
        let Some(last_index) = indices.pop() else {
            return collect_iterator(tuples.items.into_iter().map(Ok));
        };
        next_index = last_index + 1;
    }
}

fn fail_negative_length(call: &Call<'_>) -> Result {
    fail(ErrorClass::Value, format!("the tuple length of `{}()` must not be negative", call.name))
}
