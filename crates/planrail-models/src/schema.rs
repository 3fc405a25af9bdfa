//! Rewrites a tool's schema into the subset that every provider accepts.
//!
//! One unsupported schema fails the whole request. The portable schema may accept more than the original, which is
//! safe: arguments are validated against the original before any call.

use serde_json::{Map, Value as Json, json};

use super::json::JsonExt;

/// References stop being expanded after this many nodes, since nested references can expand exponentially.
const MAX_NODES: usize = 2000;
const MAX_DEPTH: usize = 32;
const TYPES: [&str; 7] = ["object", "array", "string", "number", "integer", "boolean", "null"];

/// An object schema with `properties`, no references, and no combinator at its root.
pub(super) fn make_portable(schema: &Json) -> Json {
    let mut root =
        Rewriter { root: schema, active_references: vec!["#"], node_count: 0 }.rewrite_schema(schema, 0);
    let (mut properties, mut required) = (Map::new(), Vec::new());
    collect_properties(&root, true, &mut properties, &mut required);
    required.retain(|name| name.as_str().is_some_and(|name| properties.contains_key(name)));

    let mut portable =
        Map::from_iter([("type".into(), json!("object")), ("properties".into(), properties.into())]);
    if !required.is_empty() {
        portable.insert("required".into(), required.into());
    }
    if let Some(additional) = root.get_mut("additionalProperties") {
        portable.insert("additionalProperties".into(), additional.take());
    }
    portable.into()
}

/// Collects the properties of a schema and of its branches. Only `allOf` can make one required.
fn collect_properties(
    schema: &Json,
    is_unconditional: bool,
    properties: &mut Map<String, Json>,
    required: &mut Vec<Json>,
) {
    for (name, property) in schema["properties"].as_object().into_iter().flatten() {
        let existing = properties.entry(name).or_insert_with(|| property.clone());
        if existing != property {
            *existing = json!({"anyOf": [existing, property]});
        }
    }
    for name in schema.get_array("required") {
        if is_unconditional && !required.contains(name) {
            required.push(name.clone());
        }
    }
    for (keyword, is_unconditional) in [("allOf", is_unconditional), ("anyOf", false)] {
        schema
            .get_array(keyword)
            .iter()
            .for_each(|branch| collect_properties(branch, is_unconditional, properties, required));
    }
}

struct Rewriter<'a> {
    root: &'a Json,
    /// The references being expanded.
    active_references: Vec<&'a str>,
    node_count: usize,
}

impl<'a> Rewriter<'a> {
    fn rewrite_schema(&mut self, schema: &'a Json, depth: usize) -> Json {
        self.node_count += 1;
        let Some(keywords) = schema.as_object().filter(|_| depth < MAX_DEPTH) else { return json!({}) };
        let mut result =
            match schema["$ref"].as_str().map(|reference| self.expand_reference(reference, depth)) {
                Some(Json::Object(target)) => target,
                _ => Map::new(),
            };
        for (keyword, value) in keywords {
            if let Some(value) = self.rewrite_keyword(keyword, value, depth + 1) {
                result.insert(if keyword == "oneOf" { "anyOf" } else { keyword }.into(), value);
            }
        }
        // OpenAI rejects an array without `items`.
        if result.get("type").is_some_and(|kind| iter_types(kind).any(|kind| kind == "array")) {
            result.entry("items").or_insert_with(|| json!({}));
        }
        result.into()
    }

    fn expand_reference(&mut self, reference: &'a str, depth: usize) -> Json {
        let Some(target) = reference.strip_prefix('#').and_then(|pointer| self.root.pointer(pointer)) else {
            return json!({});
        };
        if self.active_references.contains(&reference) || self.node_count > MAX_NODES {
            return self
                .rewrite_keyword("type", &target["type"], depth)
                .map_or(json!({}), |kind| json!({"type": kind}));
        }
        self.active_references.push(reference);
        let expanded = self.rewrite_schema(target, depth + 1);
        self.active_references.pop();
        expanded
    }

    /// The keyword's portable value. Keywords that are unknown, or in an older draft's form, have none.
    fn rewrite_keyword(&mut self, keyword: &str, value: &'a Json, depth: usize) -> Option<Json> {
        Some(match (keyword, value) {
            ("properties", Json::Object(properties)) => properties
                .iter()
                .map(|(name, property)| (name.clone(), self.rewrite_schema(property, depth)))
                .collect(),
            ("items" | "additionalProperties", Json::Object(_)) => self.rewrite_schema(value, depth),
            ("anyOf" | "oneOf" | "allOf", Json::Array(branches)) if !branches.is_empty() => {
                branches.iter().map(|branch| self.rewrite_schema(branch, depth)).collect()
            }
            ("type", _)
                if iter_types(value).all(|kind| TYPES.contains(&kind))
                    && iter_types(value).next().is_some() =>
            {
                value.clone()
            }
            ("required" | "enum" | "examples", Json::Array(items)) if !items.is_empty() => value.clone(),
            ("additionalProperties", Json::Bool(_))
            | ("description" | "format" | "pattern", Json::String(_))
            | (
                "minimum" | "maximum" | "exclusiveMinimum" | "exclusiveMaximum" | "multipleOf",
                Json::Number(_),
            )
            | ("minLength" | "maxLength" | "minItems" | "maxItems", Json::Number(_))
            | ("const" | "default", _) => value.clone(),
            _ => return None,
        })
    }
}

pub(super) fn iter_types(kind: &Json) -> impl Iterator<Item = &str> {
    kind.as_array()
        .map_or(std::slice::from_ref(kind), Vec::as_slice)
        .iter()
        .map(|kind| kind.as_str().unwrap_or_default())
}
