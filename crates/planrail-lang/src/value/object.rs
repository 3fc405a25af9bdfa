//! The identity of mutable objects: lists, dicts, sets and iterators.
//!
//! Each version of an object is an immutable value. The versions share an id, which is stored in the backing [`Seq`].

use std::sync::atomic::{AtomicU64, Ordering};

use super::{Data, Result, Seq, Value, View};

/// Ids are only compared for equality, so their values cannot affect a run.
static NEXT_ID: AtomicU64 = AtomicU64::new(0);

#[derive(Clone, Copy)]
pub(crate) struct ObjectIdentity {
    pub id: u64,
    /// The number of mutations so far.
    pub version: u64,
}

impl ObjectIdentity {
    pub fn new() -> Self {
        Self { id: NEXT_ID.fetch_add(1, Ordering::Relaxed), version: 0 }
    }

    pub fn next_version(self) -> Self {
        Self { version: self.version + 1, ..self }
    }
}

impl Value {
    /// `None` unless it is a mutable object.
    pub(crate) fn get_object_identity(&self) -> Option<ObjectIdentity> {
        match self.data {
            Data::Tuple(_) | Data::View(..) => None,
            _ => self.iter_sequences().next().map(Seq::get_identity),
        }
    }

    /// Returns the number of items that it had to copy.
    pub(crate) fn set_object_identity(&mut self, identity: ObjectIdentity) -> usize {
        self.get_storage_mut().map_or(0, |storage| storage.set_identity(identity))
    }

    /// Whether one of its backing sequences has the identity `id`.
    pub(crate) fn has_storage_id(&self, id: u64) -> bool {
        self.iter_sequences().any(|storage| storage.get_identity().id == id)
    }

    /// Whether both are backed by the same allocations, and so have the same content.
    pub(crate) fn shares_storage(&self, other: &Self) -> bool {
        self.iter_sequences().map(Seq::address).eq(other.iter_sequences().map(Seq::address))
    }

    /// Whether it is a mutable object, or a tuple with one at any depth.
    pub(crate) fn contains_objects(&self) -> bool {
        match &self.data {
            Data::Tuple(items) => items.iter().any(Self::contains_objects),
            _ => self.get_object_identity().is_some(),
        }
    }

    /// Whether `in` looks up a key in it, and reads none of its values.
    pub(crate) fn is_keyed(&self) -> bool {
        matches!(self.data, Data::Dict(_) | Data::Set(_) | Data::View(View::Keys, _))
    }

    /// A copy in which every object is new. It keeps the labels and the source text, and does not enter cells.
    pub(crate) fn clone_deeply(&self) -> Result {
        if !self.contains_objects() {
            return Ok(self.clone());
        }
        let mut copy = Self { data: self.map_children(Self::clone_deeply)?.data, ..self.clone() };
        copy.set_object_identity(ObjectIdentity::new());
        Ok(copy)
    }

    /// The stored value at `index`, with its key in a dict. For a view, these are the values of its dict.
    pub(crate) fn get_stored_child(&self, index: usize) -> Option<(Option<&Self>, &Self)> {
        match &self.data {
            Data::Set(_) | Data::View(View::Keys, _) => None,
            Data::Dict(dict) => Some((dict.keys().items().get(index), dict.values().get(index)?)),
            _ => Some((None, self.iter_sequences().next()?.get(index)?)),
        }
    }

    /// Replaces a child with a later version of itself. The container keeps its own version, and loses its source text.
    pub(crate) fn replace_stored_child(&mut self, index: usize, child: Self) -> Result<()> {
        *self = self.to_copy().with_label(&self.label);
        self.get_storage_mut().map_or(Ok(()), |storage| storage.set(index, child))
    }

    fn get_storage_mut(&mut self) -> Option<&mut Seq> {
        match &mut self.data {
            Data::List(items) | Data::Tuple(items) | Data::Iter(_, items) | Data::StringIo(items) => {
                Some(items)
            }
            Data::Dict(dict) | Data::View(_, dict) => Some(dict.get_values_mut()),
            Data::Set(set) => Some(set.get_items_mut()),
            _ => None,
        }
    }
}
