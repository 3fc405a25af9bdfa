//! Replaces the untrusted fields of a value with placeholders, so that a planner can read the rest and stay trusted.

use std::collections::BTreeSet;

use planrail_lang::{Catalog, Data, Label, Value};
use serde_json::Value as Json;

use super::Policy;
use crate::prompts::redaction as prompts;

/// The values of one `replan()`, as the planner may read them.
pub struct Redactor<'a> {
    policy: &'a Policy,
    catalog: &'a Catalog,
    /// The label of all that the redacted values show.
    pub label: Label,
    pub has_placeholders: bool,
}

/// The state of the redaction of one value.
#[derive(Default)]
struct Pass<'a> {
    label: Label,
    /// The field names that the output schemas of the value's tools declare.
    declared_names: BTreeSet<&'a str>,
    has_scalars: bool,
    has_placeholders: bool,
}

impl<'a> Redactor<'a> {
    pub fn new(policy: &'a Policy, catalog: &'a Catalog) -> Self {
        Self { policy, catalog, label: Label::NONE, has_placeholders: false }
    }

    /// Returns `value` itself if it has no unlisted field, or nothing else: the plan then asked for that text.
    pub fn redact_value(&mut self, value: &Value) -> Value {
        let (label, mut pass) = (value.get_deep_label(), Pass::default());
        if self.policy.has_unlisted_data(&label) {
            let schemas = self.catalog.tools().iter().map(|tool| &tool.spec).filter(|spec| {
                label.sources().iter().any(|it| *it.server == spec.server && *it.tool == spec.name)
            });
            for schema in schemas.filter_map(|spec| spec.output_schema.as_ref()) {
                collect_property_names(schema, &mut pass.declared_names);
            }
            let redacted = self.redact_part(value, &mut pass);
            if pass.has_scalars || !pass.has_placeholders {
                self.label.join(&pass.label);
                self.has_placeholders |= pass.has_placeholders;
                return redacted;
            }
        }
        self.label.join(&label);
        value.clone()
    }

    fn redact_part(&self, value: &Value, pass: &mut Pass) -> Value {
        let is_container =
            matches!(value.data, Data::List(_) | Data::Tuple(_) | Data::Dict(_) | Data::Iter(..))
                && value.count().is_some_and(|count| count <= planrail_lang::value::MAX_ITEMS);
        let mut label = if is_container { value.label.clone() } else { value.get_deep_label() };
        value.entries().for_each(|(key, _)| label.join(&key.get_deep_label()));
        if self.policy.has_unlisted_data(&label) {
            pass.has_placeholders = true;
            return prompts::format_value_placeholder(value.type_name()).into();
        }
        pass.label.join(&label);
        if !is_container {
            pass.has_scalars = true;
            return value.clone();
        }
        let children = (0..).map_while(|index| value.get_child(index));
        let children: Vec<_> = children.map(|child| self.redact_part(&child, pass)).collect();
        if !matches!(value.data, Data::Dict(_)) {
            return Value::list(children);
        }
        let mut hidden_count = 0;
        let keys = value.entries().map(|(key, _)| match (value.remainder(), key.as_str()) {
            (None, _) => key.clone(),
            (Some(remainder), Some(name))
                if remainder.is_listed(name) || pass.declared_names.contains(name) =>
            {
                key.clone()
            }
            _ => {
                hidden_count += 1;
                pass.has_placeholders = true;
                prompts::format_name_placeholder(hidden_count).into()
            }
        });
        Value::dict(keys.zip(children)).unwrap_or_default()
    }
}

/// Adds the name of every property that `schema` declares, at any depth.
pub fn collect_property_names<'a>(schema: &'a Json, names: &mut BTreeSet<&'a str>) {
    match schema {
        Json::Array(items) => items.iter().for_each(|item| collect_property_names(item, names)),
        Json::Object(keywords) => {
            for (keyword, value) in keywords {
                match value.as_object().filter(|_| keyword == "properties") {
                    Some(properties) => {
                        names.extend(properties.keys().map(String::as_str));
                        properties.values().for_each(|property| collect_property_names(property, names));
                    }
                    None => collect_property_names(value, names),
                }
            }
        }
        _ => {}
    }
}
