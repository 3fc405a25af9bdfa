//! Persistent sets and dicts that keep insertion order.
//!
//! A dict is a set of keys and a parallel sequence of values, so the rows of a parsed table share one key set.

use std::collections::HashMap;
use std::fmt;
use std::hash::{Hash, Hasher};
use std::sync::Arc;

use rpds::HashTrieMapSync;

use super::seq::{SLOT_WEIGHT, Size};
use super::{Result, Seq, Value};

/// Up to this many keys, a linear search is faster than hashing.
const MAX_UNINDEXED_KEYS: usize = 16;

#[derive(Clone, Default)]
pub struct Set {
    items: Seq,
    index: Option<Arc<Index>>,
}

#[derive(Clone, Debug, Default)]
pub struct Dict {
    keys: Set,
    values: Seq,
}

/// Maps each key to its position: a hash map for the initial keys, and a persistent map for those added later.
#[derive(Clone, Default)]
struct Index {
    initial: Arc<HashMap<Key, usize>>,
    added: HashTrieMapSync<Key, usize>,
}

#[derive(Clone)]
struct Key(Value);

/// Collects distinct keys, and for a dict the last value of each.
#[derive(Default)]
struct Builder {
    keys: Vec<Value>,
    values: Vec<Value>,
    positions: HashMap<Key, usize>,
    weight: usize,
}

impl Set {
    pub(super) fn get_items_mut(&mut self) -> &mut Seq {
        &mut self.items
    }

    pub fn items(&self) -> &Seq {
        &self.items
    }

    pub(crate) fn new(items: impl IntoIterator<Item = Value>) -> Result<Self> {
        let mut builder = Builder::default();
        items.into_iter().try_for_each(|item| builder.try_add(item, None))?;
        let set = builder.finish().keys;
        set.size().check(0).map(|()| set)
    }

    /// If `key` is a parsed result and is not found, its source text is looked up too.
    pub(crate) fn position(&self, key: &Value) -> Result<Option<usize>> {
        key.check_hashable()?;
        Ok(self.find(key).or_else(|| self.find(&key.source_text()?.clone().into())))
    }

    pub(crate) fn contains(&self, key: &Value) -> Result<bool> {
        Ok(self.position(key)?.is_some())
    }

    pub(crate) fn insert(&mut self, key: Value) -> Result<()> {
        if self.contains(&key)? { Ok(()) } else { self.push(key) }
    }

    fn push(&mut self, key: Value) -> Result<()> {
        match &mut self.index {
            Some(index) => Arc::make_mut(index).added.insert_mut(Key(key.clone()), self.items.len()),
            None if self.items.len() >= MAX_UNINDEXED_KEYS => {
                *self = Self::new(self.items.iter().cloned().chain([key]))?;
                return Ok(());
            }
            None => {}
        }
        self.items.push(key)?;
        self.size().check(0)
    }

    fn find(&self, key: &Value) -> Option<usize> {
        let Some(table) = &self.index else {
            return self.items.iter().position(|item| item.is_same_key(key));
        };
        let key = Key(key.clone());
        table.initial.get(&key).or_else(|| table.added.get(&key)).copied()
    }

    pub(super) fn size(&self) -> Size {
        let size = self.items.size();
        Size { weight: size.weight + get_index_weight(self.items.len()), ..size }
    }
}

impl Dict {
    pub fn keys(&self) -> &Set {
        &self.keys
    }

    pub(super) fn get_values_mut(&mut self) -> &mut Seq {
        &mut self.values
    }

    pub fn values(&self) -> &Seq {
        &self.values
    }

    pub fn iter(&self) -> impl Iterator<Item = (&Value, &Value)> {
        self.keys.items.iter().zip(self.values.iter())
    }

    pub(crate) fn new(entries: impl IntoIterator<Item = (Value, Value)>) -> Result<Self> {
        Self::try_new(entries.into_iter().map(Ok))
    }

    pub(crate) fn try_new(entries: impl IntoIterator<Item = Result<(Value, Value)>>) -> Result<Self> {
        let mut builder = Builder::default();
        for entry in entries {
            let (key, value) = entry?;
            builder.try_add(key, Some(value))?;
        }
        let dict = builder.finish();
        dict.check().map(|()| dict)
    }

    pub(super) fn record<'a>(fields: impl IntoIterator<Item = (&'a str, Value)>) -> Self {
        let mut builder = Builder::default();
        fields.into_iter().for_each(|(name, value)| builder.add(name.into(), Some(value)));
        builder.finish()
    }

    /// `values` must have one item for each key.
    pub(crate) fn from_parts(keys: Set, values: Seq) -> Result<Self> {
        let dict = Self { keys, values };
        dict.check().map(|()| dict)
    }

    pub(crate) fn check(&self) -> Result<()> {
        self.size().check(self.values.len())
    }

    pub(crate) fn get(&self, key: &Value) -> Result<Option<&Value>> {
        Ok(self.keys.position(key)?.and_then(|index| self.values.get(index)))
    }

    pub(crate) fn get_field(&self, name: &str) -> Option<&Value> {
        let index = match self.keys.index {
            Some(_) => self.keys.find(&name.into()),
            None => self.keys.items.iter().position(|key| key.as_str() == Some(name)),
        };
        self.values.get(index?)
    }

    pub(crate) fn insert(&mut self, key: Value, value: Value) -> Result<()> {
        match self.keys.position(&key)? {
            Some(index) => self.values.set(index, value)?,
            None => {
                self.keys.push(key)?;
                self.values.push(value)?;
            }
        }
        self.check()
    }

    pub(super) fn size(&self) -> Size {
        let (keys, values) = (self.keys.size(), self.values.size());
        // Key sets are usually shared, so they add little more than their text to the weight.
        let discount = 48 + (SLOT_WEIGHT - 8) * self.values.len();
        Size {
            weight: values.weight + keys.weight.saturating_sub(discount),
            depth: values.depth.max(keys.depth),
            has_cells: values.has_cells,
            has_labels: values.has_labels || keys.has_labels,
        }
    }
}

/// The weight of a hash index, which is negligible for small tables.
fn get_index_weight(keys: usize) -> usize {
    keys.saturating_sub(256) * 192
}

impl Builder {
    fn try_add(&mut self, key: Value, value: Option<Value>) -> Result<()> {
        key.check_hashable()?;
        self.add(key, value);
        super::check_weight(self.weight + get_index_weight(self.keys.len()))
    }

    fn add(&mut self, key: Value, value: Option<Value>) {
        let next = self.keys.len();
        let index = if self.positions.is_empty() {
            self.keys.iter().position(|existing| existing.is_same_key(&key)).unwrap_or(next)
        } else {
            *self.positions.entry(Key(key.clone())).or_insert(next)
        };
        match (self.values.get_mut(index), value) {
            (Some(old), Some(value)) => *old = value,
            (_, value) => self.values.extend(value),
        }
        if index == next {
            self.weight += SLOT_WEIGHT + key.weight();
            self.keys.push(key);
            if next == MAX_UNINDEXED_KEYS {
                self.positions = self.keys.iter().cloned().map(Key).zip(0..).collect();
            }
        }
    }

    fn finish(self) -> Dict {
        let index = (!self.positions.is_empty())
            .then(|| Arc::new(Index { initial: Arc::new(self.positions), ..Index::default() }));
        Dict {
            keys: Set { items: Seq::new_unchecked(self.keys), index },
            values: Seq::new_unchecked(self.values),
        }
    }
}

impl PartialEq for Key {
    fn eq(&self, other: &Self) -> bool {
        self.0.is_same_key(&other.0)
    }
}

impl Eq for Key {}

impl Hash for Key {
    fn hash<H: Hasher>(&self, state: &mut H) {
        self.0.hash_key(state);
    }
}

impl fmt::Debug for Set {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_set().entries(self.items.iter()).finish()
    }
}
