//! Finds misspelt field names in `trusted` settings, where a field would stay untrusted with no explanation.

use std::collections::BTreeSet;

use planrail_core::collect_property_names;
use planrail_core::settings::{Settings, matches_tool};
use planrail_lang::ToolSpec;

use super::tool_names::is_near_miss;

/// Returns one message for each listed field that no matching tool declares, and that is close to a declared one.
///
/// A schema may be incomplete, so any other undeclared name is accepted.
pub(super) fn find_misspelt_fields(settings: &Settings, tools: &[&ToolSpec]) -> Vec<String> {
    let mut messages = Vec::new();
    for (key, entry) in &settings.tools {
        let Some(listed) = entry.trusted.as_ref().map(|trust| trust.fields()) else { continue };
        let matching = tools.iter().filter(|tool| matches_tool(key, tool));
        let schemas =
            matching.map(|tool| settings.resolve_tool_settings(tool).returns.or(tool.output_schema.clone()));
        // A tool without a schema may have any field.
        let Some(schemas) = schemas.collect::<Option<Vec<_>>>() else { continue };
        let mut declared = BTreeSet::new();
        schemas.iter().for_each(|schema| collect_property_names(schema, &mut declared));
        for field in listed.iter().filter(|field| !declared.contains(&***field)) {
            // `from.address` is a path to the declared `address`.
            let name = field.rsplit('.').next().unwrap_or(field);
            let is_unlisted = |name: &str| listed.iter().all(|field| **field != *name);
            if let Some(expected) = declared.iter().find(|it| is_near_miss(name, it) && is_unlisted(it)) {
                messages.push(format!(
                    "`trusted` for `{key}` lists `{field}`, which is not a field of its results; did you mean `{expected}`?"
                ));
            }
        }
    }
    messages
}
