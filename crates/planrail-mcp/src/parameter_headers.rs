//! `x-mcp-header`: tool parameters that the stateless revision copies into HTTP headers.

use std::collections::{BTreeMap, HashSet};

use reqwest::header::HeaderName;
use serde_json::Value as Json;
use serde_json::value::RawValue;

const ANNOTATION: &str = "x-mcp-header";

/// Appends a header for each argument in `value` that `schema` annotates.
pub fn collect_headers(schema: &Json, value: &RawValue, headers: &mut Vec<(String, String)>) {
    let text = value.get();
    if let Some(name) = schema.get(ANNOTATION).and_then(Json::as_str).filter(|_| text != "null") {
        headers
            .push((format!("Mcp-Param-{name}"), serde_json::from_str(text).unwrap_or_else(|_| text.into())));
    } else if let Some(properties) = schema.get("properties") {
        let fields: BTreeMap<String, &RawValue> = serde_json::from_str(text).unwrap_or_default();
        for (schema, value) in fields.iter().filter_map(|(name, value)| Some((properties.get(name)?, value)))
        {
            collect_headers(schema, value, headers);
        }
    }
}

/// Whether every annotation has a unique, valid header name, and is on a string, integer or boolean property that
/// is reachable from the root through `properties` alone.
pub fn has_valid_annotations(input_schema: &Json) -> bool {
    input_schema.get(ANNOTATION).is_none() && validate_schema(input_schema, true, &mut HashSet::new())
}

fn validate_schema(schema: &Json, is_reachable: bool, names: &mut HashSet<HeaderName>) -> bool {
    let keywords = match schema {
        Json::Object(keywords) => keywords,
        Json::Array(schemas) => return schemas.iter().all(|schema| validate_schema(schema, false, names)),
        _ => return true,
    };
    keywords.iter().all(|(keyword, value)| match keyword.as_str() {
        ANNOTATION => {
            let name = value.as_str().and_then(|name| HeaderName::try_from(name).ok());
            let type_name = schema.get("type").and_then(Json::as_str);
            is_reachable
                && matches!(type_name, Some("string" | "integer" | "boolean"))
                && name.is_some_and(|name| names.insert(name))
        }
        // The keys of these objects are names, not keywords.
        "properties" | "patternProperties" | "dependentSchemas" | "$defs" | "definitions" => {
            let mut schemas = value.as_object().into_iter().flat_map(|schemas| schemas.values());
            schemas.all(|schema| validate_schema(schema, is_reachable && keyword == "properties", names))
        }
        // These contain instances, not schemas.
        "const" | "default" | "enum" | "example" | "examples" => true,
        _ => validate_schema(value, false, names),
    })
}
