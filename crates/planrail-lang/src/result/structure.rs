//! The types and required fields of an output schema, for checking a result in one pass without serializing it.
//!
//! Ranges, patterns, enums and extra fields are ignored: a plan does not misread a result because of them.

use serde_json::Value as Json;

use crate::schema::Node;
use crate::{Data, Value};

/// The depth and the node count to which a schema is followed. A recursive schema has no end.
const MAX_DEPTH: usize = 8;
const MAX_NODES: usize = 2000;

/// The default accepts every value.
#[derive(Debug, Default)]
pub struct Structure {
    /// JSON Schema type names. Empty means any type.
    types: Vec<String>,
    item: Option<Box<Structure>>,
    fields: Vec<Field>,
    /// The length at which the tool seems to truncate a list: the `maxItems` of a learned schema.
    pub row_limit: Option<usize>,
    /// The schema has `x-learned`, so it describes a sample of results and is no contract.
    pub is_learned: bool,
}

#[derive(Debug)]
pub struct Field {
    pub name: String,
    pub required: bool,
    structure: Structure,
}

impl Structure {
    pub fn from_schema(schema: &Json) -> Self {
        let is_learned = schema.get("x-learned") == Some(&Json::Bool(true));
        let row_limit = schema.get("maxItems").filter(|_| is_learned).and_then(Json::as_u64);
        Self {
            row_limit: row_limit.map(|limit| limit as usize),
            is_learned,
            ..Self::from_node(Some(Node::new(schema)), 0, &mut { MAX_NODES })
        }
    }

    fn from_node(node: Option<Node>, depth: usize, budget: &mut usize) -> Self {
        let Some(node) = node.filter(|_| depth < MAX_DEPTH && *budget > 0) else { return Self::default() };
        *budget -= 1;
        let types: Vec<_> = node.types().into_iter().map(str::to_owned).collect();
        // The fields of one alternative say nothing about the others, unless those are only `null`.
        let alternatives = node.list("anyOf").chain(node.list("oneOf"));
        if alternatives.filter(|json| node.with_schema(json).types() != ["null"]).count() > 1 {
            return Self { types, ..Self::default() };
        }
        let required: Vec<_> = node.required().collect();
        let mut names: Vec<_> =
            node.properties().map(|(name, _)| name).chain(required.iter().copied()).collect();
        names.sort_unstable();
        names.dedup();
        let fields = names.into_iter().take(MAX_NODES).map(|name| Field {
            name: name.to_owned(),
            required: required.contains(&name),
            structure: Self::from_node(node.get_property(name), depth + 1, budget),
        });
        let fields = fields.collect();
        let item = Some(Box::new(Self::from_node(node.items(), depth + 1, budget)));
        Self { types, item, fields, ..Self::default() }
    }

    /// The structure of each row, if every result is a list.
    pub fn row_structure(&self) -> Option<&Self> {
        self.item.as_deref().filter(|_| self.is_only("array"))
    }

    pub fn is_string(&self) -> bool {
        self.is_only("string")
    }

    /// Whether it allows several types other than `null`, so that a plan must test which one a result has.
    pub fn is_union(&self) -> bool {
        self.types.iter().filter(|name| *name != "null").count() > 1
    }

    pub fn is_unknown(&self) -> bool {
        self.types.is_empty() && self.fields.is_empty()
    }

    pub fn declares_field_of(&self, record: &Value) -> bool {
        self.fields.iter().any(|field| record.get_field(&field.name).is_some())
    }

    pub fn is_contradicted_by(&self, value: &Value) -> bool {
        let has_fields = !self.fields.is_empty() && value.entries().next().is_some();
        !self.matches(value) || has_fields && !self.declares_field_of(value)
    }

    pub fn matches(&self, value: &Value) -> bool {
        self.matches_except(value, &mut |_, _| false)
    }

    /// As [`matches`](Self::matches). `accept_field` gets each record and field that differs, and may tolerate it.
    pub fn matches_except(
        &self,
        value: &Value,
        accept_field: &mut impl FnMut(&Value, &Field) -> bool,
    ) -> bool {
        self.matches_type(value)
            && match (&value.data, &self.item) {
                (Data::List(items) | Data::Tuple(items), Some(item)) => {
                    items.iter().all(|it| item.matches_except(it, accept_field))
                }
                (Data::Dict(_), _) => self.fields.iter().all(|field| {
                    let is_match = match value.get_field(&field.name) {
                        None => !field.required,
                        // Servers send `null` or `NaN` for an optional field without declaring it.
                        Some(found) if !field.required && found.is_missing() => true,
                        Some(found) => field.structure.matches_except(found, accept_field),
                    };
                    is_match || accept_field(value, field)
                }),
                _ => true,
            }
    }

    pub fn matches_type(&self, value: &Value) -> bool {
        let matches = |name: &String| match (name.as_str(), &value.data) {
            ("string", _) => value.as_text().is_some(),
            ("null", _) => value.is_missing(),
            ("boolean", Data::Bool(_))
            | ("integer" | "number", Data::Int(_) | Data::BigInt(_))
            | ("number", Data::Float(_))
            | ("array", Data::List(_) | Data::Tuple(_))
            | ("object", Data::Dict(_)) => true,
            ("integer", Data::Float(x)) => x.fract() == 0.0,
            _ => false,
        };
        self.types.is_empty() || self.types.iter().any(matches)
    }

    fn is_only(&self, type_name: &str) -> bool {
        self.types.iter().filter(|name| *name != "null").eq([type_name].iter())
    }
}
