//! A tool's `trusted` setting.

use std::fmt;
use std::sync::Arc;

use planrail_lang::FieldNames;
use schemars::JsonSchema;
use serde::de::{self, Deserializer, SeqAccess, Visitor};
use serde::{Deserialize, Serialize};

/// The parts of a tool's results that no outsider can write.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, JsonSchema)]
#[serde(untagged)]
pub enum Trust {
    /// All of each result if `true`, and none of it if `false`.
    Flag(bool),
    /// The fields with these names, at any depth.
    Fields(#[schemars(with = "Vec<String>")] FieldNames),
}

impl Trust {
    /// Whether `name` may be listed. A pattern, a path or several names in one string may not.
    pub fn is_field_name(name: &str) -> bool {
        !name.trim().is_empty() && !name.contains(['*', '[', ',']) && !name.starts_with("$.")
    }

    /// The listed fields. It is empty for a flag.
    pub fn fields(&self) -> &[Arc<str>] {
        match self {
            Self::Flag(_) => &[],
            Self::Fields(fields) => fields,
        }
    }
}

impl<'de> Deserialize<'de> for Trust {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_any(TrustVisitor)
    }
}

struct TrustVisitor;

impl<'de> Visitor<'de> for TrustVisitor {
    type Value = Trust;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(r#"`true`, `false` or a list of field names, such as `["id", "date"]`"#)
    }

    fn visit_bool<E>(self, flag: bool) -> Result<Trust, E> {
        Ok(Trust::Flag(flag))
    }

    fn visit_seq<A: SeqAccess<'de>>(self, mut items: A) -> Result<Trust, A::Error> {
        let mut fields = Vec::new();
        while let Some(name) = items.next_element::<String>()? {
            if !Trust::is_field_name(&name) {
                return Err(de::Error::custom(format!(
                    "`trusted` lists `{name}`, which is not a field name; list each name separately, \
                     without a pattern or a path, since it matches at any depth"
                )));
            }
            fields.push(name.into());
        }
        Ok(Trust::Fields(fields.into()))
    }
}
