//! Lenient access to providers' JSON, in which a field may be absent, null or of a newer type.

use serde_json::{Map, Value as Json};

pub(super) trait JsonExt: for<'a> std::ops::Index<&'a str, Output = Json> {
    fn get_str(&self, key: &str) -> &str {
        self[key].as_str().unwrap_or_default()
    }

    fn get_array(&self, key: &str) -> &[Json] {
        self[key].as_array().map_or(&[], Vec::as_slice)
    }

    fn get_u64(&self, key: &str) -> Option<u64> {
        self[key].as_u64()
    }
}

impl JsonExt for Json {}

/// `base` with `patch` applied as in RFC 7386: objects merge, null removes, anything else replaces.
pub(super) fn merge_patch(base: Json, patch: Json) -> Json {
    let Json::Object(patch) = patch else { return patch };
    let mut fields = if let Json::Object(fields) = base { fields } else { Map::new() };
    for (key, value) in patch {
        if value.is_null() {
            fields.shift_remove(&key);
        } else {
            let field = fields.entry(key).or_insert(Json::Null);
            *field = merge_patch(field.take(), value);
        }
    }
    Json::Object(fields)
}

/// Drops an object's own null fields. Nested ones, such as a schema's `"const": null`, are significant.
pub(super) fn remove_nulls(mut object: Json) -> Json {
    if let Some(fields) = object.as_object_mut() {
        fields.retain(|_, value| !value.is_null());
    }
    object
}

/// Appends `suffix` to the string field `key`.
pub(super) fn append_string(object: &mut Json, key: &str, suffix: &str) {
    if let Some(fields) = object.as_object_mut() {
        match fields.entry(key).or_insert(Json::Null) {
            Json::String(text) => text.push_str(suffix),
            other => *other = suffix.into(),
        }
    }
}
