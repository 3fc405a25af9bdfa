//! Rewrites a reply's schema into the subset that the hosted APIs enforce.
//!
//! That subset has only closed objects whose fields are all required. Forcing another schema into it would change
//! the reply: a free-form object could only be `{}`. Such a schema is not sent.

use serde_json::{Value as Json, json};

use super::json::{JsonExt, remove_nulls};
use super::schema::{iter_types, make_portable};

/// Returns `None` if `schema` has no equivalent. Bounds and patterns are omitted, since the caller validates the reply.
pub(super) fn make_strict(schema: &Json) -> Option<Json> {
    rewrite_schema(&make_portable(schema))
}

fn rewrite_schema(schema: &Json) -> Option<Json> {
    if schema.get("allOf").is_some() {
        return None;
    }
    if let Some(branches) = schema["anyOf"].as_array() {
        let branches: Option<Vec<_>> = branches.iter().map(rewrite_schema).collect();
        return schema.get("properties").is_none().then_some(json!({"anyOf": branches?}));
    }
    let values = schema.get("const").map_or_else(|| schema["enum"].clone(), |value| json!([value]));
    let is_string_enum = values.as_array().is_some_and(|values| values.iter().all(Json::is_string));
    let types = schema.get("type").cloned().or(is_string_enum.then(|| json!("string")))?;
    let mut result = json!({"type": types, "description": schema["description"], "enum": values});
    if iter_types(&types).any(|name| name == "array") {
        result["items"] = rewrite_schema(&schema["items"])?;
    }
    if iter_types(&types).any(|name| name == "object") {
        let properties = schema["properties"].as_object().filter(|properties| !properties.is_empty())?;
        let is_closed = matches!(schema["additionalProperties"], Json::Null | Json::Bool(false));
        if !is_closed
            || !properties.keys().all(|name| schema.get_array("required").iter().any(|it| it == name))
        {
            return None;
        }
        let fields = properties.iter().map(|(name, field)| Some((name.clone(), rewrite_schema(field)?)));
        result["properties"] = fields.collect::<Option<_>>()?;
        result["required"] = properties.keys().cloned().collect();
        result["additionalProperties"] = false.into();
    }
    Some(remove_nulls(result))
}
