//! Decides how much of each learned result shape a planner may read.
//!
//! A shape's field names come from results, so an outsider may have chosen them. A name is confirmed if its tool is
//! trusted, or if the user listed it in the tool's `trusted`.

use std::collections::BTreeSet;

use planrail_lang::ToolSpec;
use serde_json::{Value as Json, json};

use super::{collect_property_names, is_changed, is_write, resolve_tool_settings};
use crate::prompts::shape::{ShownNames, is_shown};
use crate::protocol::RunConfig;
use crate::settings::{Allow, Trust};

impl RunConfig {
    /// Adds the shape that `get_shape` has learned for each visible tool without a result schema.
    ///
    /// Unconfirmed names are removed if any write could run without approval, and otherwise make each plan untrusted.
    pub fn add_learned_shapes(&mut self, tools: &[ToolSpec], get_shape: impl Fn(&ToolSpec) -> Option<Json>) {
        let tools = tools.iter().map(|spec| (spec, resolve_tool_settings(self, spec)));
        let tools: Vec<_> = tools.filter(|(_, settings)| settings.hidden != Some(true)).collect();
        let allows_write = tools.iter().any(|(spec, settings)| {
            is_write(spec, settings)
                && settings.allow.as_ref().is_some_and(|allow| *allow != Allow::Flag(false))
        });
        for (spec, settings) in tools {
            let has_schema = settings.returns.is_some() || spec.output_schema.is_some();
            let Some(mut shape) = (!has_schema).then(|| get_shape(spec)).flatten() else { continue };
            let is_outdated = is_changed(self, spec);
            let is_trusted = self.settings.is_tool_trusted(spec);
            let listed_names = settings.trusted.as_ref().map(Trust::fields).unwrap_or_default();
            let is_confirmed = |name: &str| {
                !is_outdated && (is_trusted || listed_names.iter().any(|listed| **listed == *name))
            };
            if allows_write {
                retain_properties(&mut shape, &is_confirmed);
            } else {
                let mut names = BTreeSet::new();
                collect_property_names(&shape, &mut names);
                self.has_unconfirmed_shapes |= names
                    .into_iter()
                    .any(|name| !is_confirmed(name) && !is_shown(name, ShownNames::CommonNouns));
            }
            self.learned_shapes.insert(spec.full_name(), shape);
        }
    }
}

/// Removes each property of `schema`, at any depth, whose name does not satisfy `predicate`.
fn retain_properties(schema: &mut Json, predicate: &impl Fn(&str) -> bool) {
    let Some(keywords) = schema.as_object_mut() else { return };
    if let Some(Json::Array(required)) = keywords.get_mut("required") {
        required.retain(|name| name.as_str().is_some_and(predicate));
    }
    if let Some(Json::Object(properties)) = keywords.get_mut("properties") {
        let property_count = properties.len();
        properties.retain(|name, _| predicate(name));
        properties.values_mut().for_each(|property| retain_properties(property, predicate));
        if (1..property_count).contains(&properties.len()) {
            // A signature shows a non-empty schema here as `str: any`, so the planner knows of the other fields.
            keywords.insert("additionalProperties".into(), json!({"$comment": "withheld"}));
        }
    }
    for keyword in ["items", "additionalProperties"] {
        keywords.get_mut(keyword).into_iter().for_each(|child| retain_properties(child, predicate));
    }
}
