//! Patterns for a call's arguments and a run's value.

use serde::Deserialize;
use serde_json::Value as Json;

/// JSON that matches an equal value, except for the objects `{"$one_of": [...]}`, `{"$contains": "..."}` and `{"$any":
/// true}`. Strings are compared case-insensitively, and `null` also matches a missing field.
#[derive(Clone, Debug, Deserialize)]
#[serde(try_from = "Json")]
pub(super) struct Pattern(pub Json);

impl TryFrom<Json> for Pattern {
    type Error = String;

    fn try_from(json: Json) -> Result<Self, String> {
        validate_pattern(&json).map(|()| Self(json))
    }
}

impl Pattern {
    pub fn matches(&self, value: &Json) -> bool {
        matches_pattern(&self.0, value)
    }
}

fn validate_pattern(pattern: &Json) -> Result<(), String> {
    match pattern {
        Json::Array(items) => items.iter().try_for_each(validate_pattern),
        Json::Object(fields) => fields.iter().try_for_each(|(key, value)| match (key.as_str(), value) {
            ("$one_of", Json::Array(_)) | ("$contains", Json::String(_)) | ("$any", Json::Bool(true))
                if fields.len() == 1 =>
            {
                validate_pattern(value)
            }
            _ if key.starts_with('$') => Err(format!(
                r#"`{key}` is not used as in {{"$one_of": [...]}}, {{"$contains": "..."}} or {{"$any": true}}"#
            )),
            _ => validate_pattern(value),
        }),
        _ => Ok(()),
    }
}

fn matches_pattern(pattern: &Json, value: &Json) -> bool {
    if let Some(Json::Array(choices)) = pattern.get("$one_of") {
        return choices.iter().any(|choice| matches_pattern(choice, value));
    }
    if let Some(Json::String(part)) = pattern.get("$contains") {
        return value.as_str().is_some_and(|text| text.to_lowercase().contains(&part.to_lowercase()));
    }
    match (pattern, value) {
        _ if pattern.get("$any").is_some() => true,
        (Json::Object(expected), Json::Object(fields)) => {
            fields.iter().all(|(key, field)| field.is_null() || expected.contains_key(key))
                && expected
                    .iter()
                    .all(|(key, expected)| matches_pattern(expected, fields.get(key).unwrap_or(&Json::Null)))
        }
        (Json::Array(expected), Json::Array(items)) => {
            expected.len() == items.len()
                && expected.iter().zip(items).all(|(expected, item)| matches_pattern(expected, item))
        }
        (Json::String(expected), Json::String(text)) => expected.to_lowercase() == text.to_lowercase(),
        // Two integers are compared exactly, since large ids exceed the precision of a float.
        (Json::Number(a), Json::Number(b)) if a.is_f64() || b.is_f64() => a.as_f64() == b.as_f64(),
        _ => pattern == value,
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn patterns_match_only_expected_values() {
        for (pattern, value, expected) in [
            (json!({"city": "Goa", "n": 2}), json!({"n": 2.0, "city": "GOA"}), true),
            (json!({"city": "Goa"}), json!({"city": "Goa", "n": 2}), false),
            (json!({"n": 2}), json!({}), false),
            (json!({"n": 2}), json!({"n": "2"}), false),
            (json!({"n": {"$one_of": [null, 2]}}), json!({}), true),
            (json!({"n": {"$one_of": [null, 2]}}), json!({"n": 3}), false),
            (json!([{"$contains": "goa"}, {"$any": true}]), json!(["North Goa", 1]), true),
            (json!([1, 2]), json!([1, 2, 3]), false),
            (json!(9_007_199_254_740_993_u64), json!(9_007_199_254_740_992_u64), false),
        ] {
            assert_eq!(matches_pattern(&pattern, &value), expected, "{pattern} against {value}");
        }
    }
}
