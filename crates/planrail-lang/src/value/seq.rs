//! The persistent sequence that backs lists, tuples, sets and dicts.

use std::fmt;
use std::sync::Arc;

use rpds::VectorSync;

use super::{ObjectIdentity, Result, Value, check_depth, check_item_count, check_weight};

/// Up to this many items, a modified copy stays a flat vector.
const MAX_FLAT_ITEMS: usize = 16;
/// The number of items in a tree's chunk. Most appends copy only the partial last chunk.
const CHUNK_SIZE: usize = 8;
/// The weight of a container slot, excluding its value.
pub(super) const SLOT_WEIGHT: usize = 32;

#[derive(Clone)]
pub struct Seq(Arc<(Items, Size, ObjectIdentity)>);

/// Most sequences are built once and only read, so they become trees on their first mutation.
#[derive(Clone)]
enum Items {
    Flat(Vec<Value>),
    /// The first `start` slots are unused, so that both ends can change in constant time.
    Tree {
        chunks: Arc<VectorSync<Vec<Value>>>,
        tail: Vec<Value>,
        start: usize,
    },
}

/// Cached properties of a value. After a mutation, all but `weight` are upper bounds.
#[derive(Clone, Copy)]
pub(super) struct Size {
    pub weight: usize,
    pub depth: u16,
    pub has_cells: bool,
    pub has_labels: bool,
}

impl Size {
    const EMPTY: Self = Self { weight: 48, depth: 1, has_cells: false, has_labels: false };

    pub fn leaf(weight: usize) -> Self {
        Self { weight, depth: 0, ..Self::EMPTY }
    }

    fn add(&mut self, item: &Value) {
        let item = item.size();
        self.weight += SLOT_WEIGHT + item.weight;
        self.depth = self.depth.max(item.depth + 1);
        self.has_cells |= item.has_cells;
        self.has_labels |= item.has_labels;
    }

    pub fn check(&self, count: usize) -> Result<()> {
        check_item_count(count)?;
        check_weight(self.weight)?;
        check_depth(self.depth.into())
    }
}

impl Seq {
    pub fn len(&self) -> usize {
        match &self.0.0 {
            Items::Flat(items) => items.len(),
            Items::Tree { chunks, tail, start } => chunks.len() * CHUNK_SIZE + tail.len() - start,
        }
    }

    pub fn is_empty(&self) -> bool {
        self.len() == 0
    }

    pub fn get(&self, index: usize) -> Option<&Value> {
        match &self.0.0 {
            Items::Flat(items) => items.get(index),
            Items::Tree { chunks, tail, start } => {
                let index = index.checked_add(*start)?;
                match chunks.get(index / CHUNK_SIZE) {
                    Some(chunk) => chunk.get(index % CHUNK_SIZE),
                    None => tail.get(index - chunks.len() * CHUNK_SIZE),
                }
            }
        }
    }

    pub fn iter(&self) -> impl DoubleEndedIterator<Item = &Value> + Clone {
        (0..self.len()).filter_map(|index| self.get(index))
    }

    pub(crate) fn new(items: impl IntoIterator<Item = Value>) -> Result<Self> {
        Self::try_new(items.into_iter().map(Ok))
    }

    /// Stops at the first error, or as soon as a limit is exceeded.
    pub(crate) fn try_new(items: impl IntoIterator<Item = Result>) -> Result<Self> {
        let items = items.into_iter();
        check_item_count(items.size_hint().0)?;
        let (mut flat, mut size) = (Vec::with_capacity(items.size_hint().0), Size::EMPTY);
        for item in items {
            let item = item?;
            size.add(&item);
            flat.push(item);
            size.check(flat.len())?;
        }
        flat.shrink_to_fit();
        Ok(Self(Arc::new((Items::Flat(flat), size, ObjectIdentity::new()))))
    }

    pub(super) fn new_unchecked(mut items: Vec<Value>) -> Self {
        let mut size = Size::EMPTY;
        items.iter().for_each(|item| size.add(item));
        items.shrink_to_fit();
        Self(Arc::new((Items::Flat(items), size, ObjectIdentity::new())))
    }

    pub(super) fn address(&self) -> usize {
        Arc::as_ptr(&self.0).addr()
    }

    pub(super) fn get_identity(&self) -> ObjectIdentity {
        self.0.2
    }

    /// Returns the number of items that it had to copy.
    pub(super) fn set_identity(&mut self, identity: ObjectIdentity) -> usize {
        if let Some(unique) = Arc::get_mut(&mut self.0) {
            unique.2 = identity;
            return 0;
        }
        let copy_cost = self.get_copy_cost();
        self.make_mut().2 = identity;
        copy_cost
    }

    pub(super) fn size(&self) -> Size {
        self.0.1
    }

    /// The number of items that the next mutation has to copy.
    pub(crate) fn get_copy_cost(&self) -> usize {
        if self.needs_rebuild() { self.len() } else { 0 }
    }

    /// The number of items that the next `push_front` has to copy.
    pub(crate) fn get_push_front_cost(&self) -> usize {
        if matches!(self.0.0, Items::Tree { start: 1.., .. }) { self.get_copy_cost() } else { self.len() }
    }

    pub(crate) fn push_front(&mut self, item: Value) -> Result<()> {
        if self.get_push_front_cost() > MAX_FLAT_ITEMS
            || matches!(self.0.0, Items::Tree { start: 0, .. })
            || self.needs_rebuild()
        {
            self.rebuild_tree(self.len() + 1);
        }
        let (items, size, _) = self.make_mut();
        size.add(&Value::NONE);
        match items {
            Items::Flat(items) => items.insert(0, Value::NONE),
            Items::Tree { start, .. } => *start -= 1,
        }
        self.set(0, item)
    }

    pub(crate) fn drop_first(&mut self) {
        if self.is_empty() || self.set(0, Value::NONE).is_err() {
            return;
        }
        let (items, size, _) = self.make_mut();
        size.weight -= SLOT_WEIGHT;
        match items {
            Items::Flat(items) => _ = items.remove(0),
            Items::Tree { start, .. } => *start += 1,
        }
    }

    pub(crate) fn push(&mut self, item: Value) -> Result<()> {
        let (items, size, _) = self.make_mut();
        size.add(&item);
        match items {
            Items::Flat(items) => items.push(item),
            Items::Tree { chunks, tail, .. } => {
                tail.reserve_exact(1);
                tail.push(item);
                if tail.len() == CHUNK_SIZE {
                    Arc::make_mut(chunks).push_back_mut(std::mem::take(tail));
                }
            }
        }
        self.size().check(self.len())
    }

    pub(crate) fn set(&mut self, index: usize, item: Value) -> Result<()> {
        let Some(old) = self.get(index).map(Value::weight) else { return Ok(()) };
        let (items, size, _) = self.make_mut();
        size.weight -= SLOT_WEIGHT + old;
        size.add(&item);
        let slot = match items {
            Items::Flat(items) => items.get_mut(index),
            Items::Tree { chunks, tail, start } => {
                match (index + *start).checked_sub(chunks.len() * CHUNK_SIZE) {
                    Some(index) => tail.get_mut(index),
                    None => Arc::make_mut(chunks)
                        .get_mut((index + *start) / CHUNK_SIZE)
                        .and_then(|chunk| chunk.get_mut((index + *start) % CHUNK_SIZE)),
                }
            }
        };
        if let Some(slot) = slot {
            *slot = item;
        }
        self.size().check(self.len())
    }

    pub(crate) fn drop_last(&mut self) {
        let Some(old) = self.iter().next_back().map(Value::weight) else { return };
        let (items, size, _) = self.make_mut();
        size.weight -= SLOT_WEIGHT + old;
        match items {
            Items::Flat(items) => _ = items.pop(),
            Items::Tree { chunks, tail, .. } => {
                if tail.is_empty() {
                    *tail = chunks.last().cloned().unwrap_or_default();
                    Arc::make_mut(chunks).drop_last_mut();
                }
                tail.pop();
            }
        }
    }

    fn make_mut(&mut self) -> &mut (Items, Size, ObjectIdentity) {
        if self.needs_rebuild() {
            self.rebuild_tree(0);
        }
        Arc::make_mut(&mut self.0)
    }

    /// Whether it is a long flat vector, or a tree that mostly consists of unused slots.
    fn needs_rebuild(&self) -> bool {
        match &self.0.0 {
            Items::Flat(items) => items.len() > MAX_FLAT_ITEMS,
            Items::Tree { start, .. } => *start > 4 * (self.len() + MAX_FLAT_ITEMS),
        }
    }

    /// Copies the items to a tree that has `start` unused slots.
    fn rebuild_tree(&mut self, start: usize) {
        let mut slots = std::iter::repeat_n(&Value::NONE, start).chain(self.iter()).cloned();
        let chunk_count = (start + self.len()) / CHUNK_SIZE;
        let chunks = Arc::new((0..chunk_count).map(|_| slots.by_ref().take(CHUNK_SIZE).collect()).collect());
        self.0 = Arc::new((
            Items::Tree { chunks, tail: slots.collect(), start },
            self.size(),
            self.get_identity(),
        ));
    }
}

impl Default for Seq {
    fn default() -> Self {
        Self::new_unchecked(Vec::new())
    }
}

impl fmt::Debug for Seq {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_list().entries(self.iter()).finish()
    }
}

/// A vector that checks the weight limit on each push.
#[derive(Default)]
pub(crate) struct BoundedList {
    pub items: Vec<Value>,
    weight: usize,
}

impl BoundedList {
    pub fn push(&mut self, item: Value) -> Result<()> {
        self.weight += 2 * size_of::<Value>() + item.weight();
        self.items.push(item);
        check_weight(self.weight)
    }
}
