//! Finds misspelled and duplicate keys by traversing the file together with its JSON Schema.
//!
//! An object that only Planrail reads accepts no unknown key. One that other MCP clients share accepts any key that is
//! not similar to a Planrail key.

use std::collections::HashSet;

use jsonc_parser::ast::Object;
use jsonc_parser::common::Ranged;
use serde_json::Value as Json;

use super::source::Source;

/// Keys of other MCP clients that are similar to Planrail's, and are not misspellings.
const FOREIGN_KEYS: &[&str] =
    &["auth", "CLIENT_ID", "CLIENT_SECRET", "clientId", "clientSecret", "callbackPort"];

pub(super) fn check_keys(source: &mut Source, schema: &Json) {
    let mut problems = Vec::new();
    match (source.root.get("mcpServers"), source.root.get("servers")) {
        (None, None) => problems.push((
            source.root.start(),
            "the config has neither `mcpServers` nor `servers`; for no servers, write `\"mcpServers\": {}`"
                .into(),
        )),
        (Some(_), Some(second)) => {
            problems
                .push((second.start(), "the config has both `mcpServers` and `servers`; keep one".into()));
        }
        _ => {}
    }
    check_object(&source.root, schema, schema, &mut problems);
    for (offset, message) in problems {
        source.add_problem(offset, message);
    }
}

fn check_object(object: &Object, schema: &Json, root: &Json, problems: &mut Vec<(usize, String)>) {
    let Some(schema) = resolve_object_schema(schema, root) else { return };
    let known_keys = schema.get("properties").and_then(Json::as_object);
    let additional_schema = schema.get("additionalProperties");
    let mut seen_keys = HashSet::new();
    for property in &object.properties {
        let key = property.name.as_str();
        if let Some(property_schema) = known_keys
            .and_then(|known_keys| known_keys.get(key))
            .or(additional_schema.filter(|s| s.is_object()))
        {
            if !seen_keys.insert(key) {
                problems.push((property.start(), format!("the key `{key}` is repeated")));
            }
            if let Some(object) = property.value.as_object() {
                check_object(object, property_schema, root, problems);
            }
        } else if let Some(known_keys) = known_keys {
            let hint = match find_similar_key(key, known_keys.keys()) {
                Some(_) if additional_schema.is_none() && FOREIGN_KEYS.contains(&key) => continue,
                Some(suggestion) => format!("did you mean `{suggestion}`?"),
                None if additional_schema.is_none() => continue,
                None => {
                    let names: Vec<_> = known_keys.keys().map(|name| format!("`{name}`")).collect();
                    format!("the keys here are {}", names.join(", "))
                }
            };
            problems.push((property.start(), format!("unknown key `{key}`; {hint}")));
        }
    }
}

/// Returns the subschema of `schema` that describes an object's properties.
fn resolve_object_schema<'a>(schema: &'a Json, root: &'a Json) -> Option<&'a Json> {
    if let Some(reference) = schema.get("$ref").and_then(Json::as_str) {
        return resolve_object_schema(root.pointer(reference.trim_start_matches('#'))?, root);
    }
    if schema.get("properties").or(schema.get("additionalProperties")).is_some() {
        return Some(schema);
    }
    schema.get("anyOf")?.as_array()?.iter().find_map(|choice| resolve_object_schema(choice, root))
}

fn find_similar_key<'a>(key: &str, known_keys: impl Iterator<Item = &'a String>) -> Option<&'a String> {
    let normalize = |key: &str| key.to_lowercase().replace(['_', '-'], "");
    let key = normalize(key);
    known_keys
        .map(|name| (strsim::damerau_levenshtein(&key, &normalize(name)), name))
        .filter(|(distance, name)| *distance <= if name.len() < 7 { 1 } else { 2 })
        .min()
        .map(|(_, name)| name)
}
