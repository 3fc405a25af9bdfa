//! Parses a tool definition. Its `output_schema` must describe the value that `content.rs` produces.

use planrail_core::tool::ToolReply;
use planrail_lang::ToolSpec;
use serde_json::value::RawValue;
use serde_json::{Value as Json, json};

pub struct Tool {
    pub spec: ToolSpec,
    /// False if the tool's own schema shows that a field named `result` is data and not a wrapper.
    unwraps_result: bool,
}

impl Tool {
    /// Returns `None` if `tool` has no name. Any other invalid field gets its default.
    pub fn parse(server: &str, tool: &Json) -> Option<Self> {
        let get_string = |key| tool.get(key).and_then(Json::as_str);
        let get_object = |key| tool.get(key).filter(|schema| schema.is_object());
        let get_hint = |key| tool.get("annotations")?.get(key)?.as_bool();
        let declared_schema = get_object("outputSchema");
        let unwraps_result = declared_schema.is_none_or(is_wrapper);
        let spec = ToolSpec {
            server: server.into(),
            name: get_string("name")?.into(),
            description: get_string("description").or(get_string("title")).unwrap_or_default().into(),
            input_schema: get_object("inputSchema").cloned().unwrap_or_else(|| json!({"type": "object"})),
            output_schema: (if unwraps_result {
                declared_schema.and_then(unwrap_schema)
            } else {
                declared_schema.cloned()
            })
            .filter(|schema| !allows_string(schema)),
            read_only: get_hint("readOnlyHint"),
            open_world: get_hint("openWorldHint"),
            server_instructions: None,
        };
        Some(Self { spec, unwraps_result })
    }

    pub fn convert_result(&self, result: &RawValue) -> serde_json::Result<ToolReply> {
        super::content::convert_result(result, self.unwraps_result)
    }
}

/// Whether the schema describes nothing but, at most, a field named `result`.
fn is_wrapper(schema: &Json) -> bool {
    let fields = schema.get("properties").and_then(Json::as_object);
    fields.is_none_or(|fields| fields.keys().all(|name| name == "result"))
        && !schema.get("additionalProperties").is_some_and(Json::is_object)
        && ["$ref", "allOf", "anyOf", "oneOf", "items"].iter().all(|key| schema.get(key).is_none())
}

fn unwrap_schema(wrapper: &Json) -> Option<Json> {
    let mut result_schema = wrapper.pointer("/properties/result")?.as_object()?.clone();
    for key in ["$defs", "definitions"] {
        if let Some(definitions) = wrapper.get(key) {
            result_schema.entry(key).or_insert_with(|| definitions.clone());
        }
    }
    let mut result_schema = Json::Object(result_schema);
    rebase_references(&mut result_schema);
    Some(result_schema)
}

fn rebase_references(schema: &mut Json) {
    if let Some(Json::String(reference)) = schema.get_mut("$ref") {
        *reference = reference.replacen("#/properties/result", "#", 1);
    }
    match schema {
        Json::Object(fields) => fields.values_mut().for_each(rebase_references),
        Json::Array(items) => items.iter_mut().for_each(rebase_references),
        _ => {}
    }
}

/// A string result is parsed if it contains JSON, so a string schema would make the checker reject valid plans.
fn allows_string(schema: &Json) -> bool {
    let get_array = |key| schema.get(key).and_then(Json::as_array).into_iter().flatten();
    get_array("type").chain(schema.get("type")).any(|name| name == "string")
        || get_array("anyOf").chain(get_array("oneOf")).any(allows_string)
}
