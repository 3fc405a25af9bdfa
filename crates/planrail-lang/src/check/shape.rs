//! The static shape of a value: enough to detect a misspelled field and to count a loop.

use std::sync::Arc;

use serde_json::Value as Json;

use super::function::FunctionId;
use crate::schema::{Node, type_name};

#[derive(Clone, Debug, Default, PartialEq)]
pub enum Shape {
    #[default]
    Unknown,
    /// A value of this type, which has no fields.
    Scalar(&'static str),
    /// The items, and how many there are.
    List(Arc<Shape>, Option<u64>),
    Tuple(Arc<[Shape]>),
    /// With `open`, it may have other fields too.
    Record {
        fields: Arc<[(String, Shape)]>,
        open: bool,
    },
    /// Only a variable or an expression has this shape, never an item of a container.
    Function(FunctionId),
    /// An index into the plan's generators, which no container holds either. Without `is_certain`, it may be any value.
    Generator {
        index: usize,
        is_certain: bool,
    },
}

impl Shape {
    pub fn of(schema: &Json) -> Self {
        Self::read(Node::new(schema), 0, &mut 2000)
    }

    /// A recursive schema is followed only as far as the depth and the budget allow.
    fn read(node: Node, depth: usize, budget: &mut usize) -> Self {
        if depth > 6 || *budget == 0 {
            return Self::Unknown;
        }
        *budget -= 1;
        let mut types = node.types();
        types.retain(|name| *name != "null");
        let mut inner =
            |node: Option<Node>| node.map(|node| Self::read(node, depth + 1, budget)).unwrap_or_default();
        match types.as_slice() {
            ["object"] => {
                let fields =
                    node.properties().map(|(name, _)| (name.to_owned(), inner(node.get_property(name))));
                Self::Record { fields: fields.collect(), open: node.allows_extra_properties() }
            }
            ["array"] => inner(node.items()).list(None),
            // A tool's string is left out, since it may be parsed as JSON.
            [plain @ ("integer" | "number" | "boolean")] => Self::Scalar(type_name(plain)),
            _ => Self::Unknown,
        }
    }

    /// The shape of a value that has this shape or any other.
    pub fn widen(&self) -> Self {
        match *self {
            Self::Generator { index, .. } => Self::Generator { index, is_certain: false },
            _ => Self::Unknown,
        }
    }

    pub fn is_generator(&self) -> bool {
        matches!(self, Self::Generator { .. })
    }

    pub fn list(self, length: Option<u64>) -> Self {
        Self::List(Arc::new(self), length)
    }

    pub fn item(&self) -> Self {
        if let Self::List(item, _) = self { Self::clone(item) } else { Self::Unknown }
    }

    pub fn at(&self, position: usize) -> Self {
        if let Self::Tuple(items) = self {
            items.get(position).cloned().unwrap_or_default()
        } else {
            self.item()
        }
    }

    pub fn length(&self) -> Option<u64> {
        if let Self::List(_, length) = self { *length } else { None }
    }

    pub fn field(&self, name: &str) -> Option<Self> {
        match self {
            Self::Record { fields, open } => {
                let listed = fields.iter().find(|(field, _)| field == name).map(|(_, shape)| shape.clone());
                listed.or(open.then_some(Self::Unknown))
            }
            Self::Unknown | Self::Function(_) => Some(Self::Unknown),
            _ => None,
        }
    }
}
