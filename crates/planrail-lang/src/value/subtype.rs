//! Python types that are represented as a list, tuple, dict, set, iterator or string with a tag.
//!
//! An operation that builds a new value from [`Data`] drops the tag, as `list(deque)` must. Mutations restore it.

use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::{Data, Metadata, Result, Value};
use crate::ErrorClass;

/// Snapshots serialize this type, so changing a name here needs a journal migration.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case", deny_unknown_fields)]
pub(crate) enum Subtype {
    Counter,
    OrderedDict,
    DefaultDict {
        /// The `repr()` of the factory, unless it is a function, whose `repr()` contains an address.
        factory: Option<Box<str>>,
        /// What the factory returns. Values are immutable, so every missing key shares it.
        #[serde(with = "super::snapshot::nested")]
        default: Value,
    },
    Deque {
        max_length: Option<usize>,
    },
    NamedTuple {
        name: Box<str>,
        fields: Vec<Box<str>>,
    },
    FrozenSet,
    DictReader {
        #[serde(with = "super::snapshot::nested")]
        field_names: Value,
    },
    /// A tuple of a writer's options.
    CsvWriter,
    /// A tuple that contains the digest.
    Hash,
    /// A tuple of paths.
    PathParents,
    /// A tuple of types, from `int | str`.
    Union,
    /// The text of a caught error.
    Exception(ErrorClass),
}

impl Subtype {
    pub(super) fn type_name(&self) -> &'static str {
        match self {
            Self::Counter => "collections.Counter",
            Self::OrderedDict => "collections.OrderedDict",
            Self::DefaultDict { .. } => "collections.defaultdict",
            Self::Deque { .. } => "collections.deque",
            Self::NamedTuple { .. } => "namedtuple",
            Self::FrozenSet => "frozenset",
            Self::DictReader { .. } => "csv.DictReader",
            Self::CsvWriter => "csv.writer",
            Self::Hash => "hashlib.HASH",
            Self::PathParents => "pathlib.parents",
            Self::Union => "types.UnionType",
            Self::Exception(class) => class.get_exception_name(),
        }
    }
}

impl Value {
    pub(crate) fn subtype(&self) -> Option<&Subtype> {
        if let Metadata::Subtype(subtype) = self.metadata.as_deref()? { Some(subtype) } else { None }
    }

    pub(crate) fn with_subtype(self, subtype: Subtype) -> Self {
        self.with_metadata(Metadata::Subtype(subtype))
    }

    /// Tags this value as `other` is tagged, if it is.
    pub(crate) fn with_subtype_of(self, other: &Self) -> Self {
        match other.subtype() {
            Some(_) => Self { metadata: other.metadata.as_ref().map(Arc::clone), ..self },
            None => self,
        }
    }

    /// A copy with the same type, and without source text. It has no label but that of a result's key set.
    pub(crate) fn to_copy(&self) -> Self {
        Self::from(self.data.clone()).with_subtype_of(self).with_key_label_of(self)
    }

    pub(crate) fn new_named_tuple(
        name: &str,
        fields: &[&str],
        items: impl IntoIterator<Item = Self>,
    ) -> Result {
        let fields = fields.iter().map(|field| (*field).into()).collect();
        Ok(Self::try_tuple(items)?.with_subtype(Subtype::NamedTuple { name: name.into(), fields }))
    }

    pub(crate) fn get_exception_class(&self) -> Option<ErrorClass> {
        if let Subtype::Exception(class) = self.subtype()? { Some(*class) } else { None }
    }

    pub(crate) fn is_counter(&self) -> bool {
        matches!(self.subtype(), Some(Subtype::Counter))
    }

    pub(crate) fn is_deque(&self) -> bool {
        matches!(self.subtype(), Some(Subtype::Deque { .. }))
    }

    /// The name of the built-in class that this value's class derives from, or else of its own class.
    pub(crate) fn base_type_name(&self) -> &'static str {
        match (&self.data, self.subtype()) {
            (Data::Dict(_), _) => "dict",
            (Data::Str(_), _) => "str",
            (_, Some(Subtype::NamedTuple { .. })) => "tuple",
            _ => self.type_name(),
        }
    }
}
