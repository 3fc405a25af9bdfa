//! Converts a JSON response to an MCP tool result that a model can read: no base64 text and no rounded number.

use std::collections::HashSet;

use base64::Engine as _;
use base64::engine::general_purpose::STANDARD;
use planrail::plan::elide_base64;
use rmcp::model::{CallToolResult, ContentBlock, ResourceContents};
use serde::Deserialize;
use serde::de::IgnoredAny;
use serde_json::Value as Json;

/// Keeps a loop's blobs from filling the caller's context window.
const MAX_ATTACHMENTS: usize = 20;

/// Returns `json` as text, followed by its blobs as content blocks. A placeholder replaces each blob's data.
///
/// Clients parse `structured_content` into doubles and may show the model only that, so it is omitted if that would
/// change a number.
pub fn build_tool_result(json: &str) -> CallToolResult {
    let ReadableJson { text, attachments, has_inexact_number } = replace_blobs(json);
    let mut result =
        CallToolResult::success([ContentBlock::text(&*text)].into_iter().chain(attachments).collect());
    result.structured_content = serde_json::from_str(&text).ok().filter(|_| !has_inexact_number);
    result
}

/// JSON text with a placeholder for the data of each blob.
pub struct ReadableJson {
    pub text: String,
    /// The blobs that the placeholders number.
    pub attachments: Vec<ContentBlock>,
    has_inexact_number: bool,
}

pub fn replace_blobs(json: &str) -> ReadableJson {
    let parsed = serde_json::from_str(json).unwrap_or_default();
    let mut blobs = Vec::new();
    collect_blobs(&parsed, &mut blobs);
    let blob_data: HashSet<_> = blobs.iter().map(|(data, _)| data.clone()).collect();
    let mut attachments: Vec<(String, ContentBlock)> = Vec::new();
    for (data, block) in blobs {
        let is_new =
            attachments.len() < MAX_ATTACHMENTS && attachments.iter().all(|(other, _)| *other != data);
        // A client rejects the whole result if a block's data is not base64.
        if is_new && STANDARD.decode(&data).is_ok() {
            attachments.push((data, block));
        }
    }

    let mut has_inexact_number = false;
    let text = replace_scalars(json, |token| {
        let Ok(string) = serde_json::from_str::<String>(token) else {
            has_inexact_number |= !is_exact_as_double(token);
            return token.to_owned();
        };
        let size = string.trim_end_matches('=').len() * 3 / 4;
        let replacement = match attachments.iter().position(|(data, _)| *data == string) {
            Some(index) => format!("[binary data, {size} bytes, attachment {}]", index + 1),
            None if blob_data.contains(&string) => format!("[binary data, {size} bytes, not shown]"),
            None => elide_base64(&string).into_owned(),
        };
        Json::from(replacement).to_string()
    });
    ReadableJson {
        text,
        attachments: attachments.into_iter().map(|(_, block)| block).collect(),
        has_inexact_number,
    }
}

/// Replaces each string and each unsigned number in the text `json` with the result of `replace`.
fn replace_scalars(mut json: &str, mut replace: impl FnMut(&str) -> String) -> String {
    let mut output = String::new();
    while let Some(start) = json.find(|character: char| character == '"' || character.is_ascii_digit()) {
        let (prefix, remainder) = json.split_at(start);
        let mut values = serde_json::Deserializer::from_str(remainder).into_iter::<IgnoredAny>();
        values.next();
        let (token, suffix) = remainder.split_at(values.byte_offset().max(1));
        output.extend([prefix, &replace(token)]);
        json = suffix;
    }
    output + json
}

/// Appends the base64 data and the content block of each image, audio clip and binary resource in `json`.
fn collect_blobs(json: &Json, blobs: &mut Vec<(String, ContentBlock)>) {
    let get_string = |key| json.get(key).and_then(Json::as_str);
    let blob = match (get_string("type"), get_string("data"), get_string("mimeType"), get_string("blob")) {
        (Some("image"), Some(data), Some(mime_type), _) => Some((data, ContentBlock::image(data, mime_type))),
        (Some("audio"), Some(data), Some(mime_type), _) => Some((data, ContentBlock::audio(data, mime_type))),
        (.., Some(data)) => {
            ResourceContents::deserialize(json).ok().map(|resource| (data, ContentBlock::resource(resource)))
        }
        _ => None,
    };
    match (blob, json) {
        (Some((data, block)), _) if !data.is_empty() => blobs.push((data.to_owned(), block)),
        (_, Json::Array(items)) => items.iter().for_each(|item| collect_blobs(item, blobs)),
        (_, Json::Object(fields)) => fields.values().for_each(|field| collect_blobs(field, blobs)),
        _ => {}
    }
}

/// Whether the unsigned JSON `number` has the same significant digits after conversion to a double and back.
fn is_exact_as_double(number: &str) -> bool {
    let get_digits = |text: &str| {
        let mantissa = text.split(['e', 'E']).next().unwrap_or_default();
        mantissa.replace('.', "").trim_matches('0').to_owned()
    };
    number.parse::<f64>().is_ok_and(|double| get_digits(&format!("{double:e}")) == get_digits(number))
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn convert(value: &Json) -> Json {
        serde_json::to_value(build_tool_result(&value.to_string())).unwrap()
    }

    #[test]
    fn blobs_become_content_blocks() {
        let image = json!({"type": "image", "data": "aW1n", "mimeType": "image/png"});
        let audio = json!({"type": "audio", "data": "d2F2ZQ==", "mimeType": "audio/wav"});
        let file = json!({"type": "resource", "resource": {"uri": "file:///a.pdf", "blob": "cGRm"}});
        let invalid = json!({"type": "image", "data": "????", "mimeType": "image/png"});
        let result = convert(&json!({"value": [image, {"nested": audio}, file, image, invalid]}));
        assert_eq!(result["content"].as_array().unwrap()[1..], [image, audio, file]);
        let placeholders = ["0/data", "1/nested/data", "2/resource/blob", "3/data", "4/data"]
            .map(|path| result.pointer(&format!("/structuredContent/value/{path}")).unwrap().clone());
        let expected = [
            "3 bytes, attachment 1",
            "4 bytes, attachment 2",
            "3 bytes, attachment 3",
            "3 bytes, attachment 1",
            "3 bytes, not shown",
        ];
        assert_eq!(placeholders, expected.map(|detail| format!("[binary data, {detail}]")));
        assert_eq!(result["content"][0]["text"], result["structuredContent"].to_string());
    }

    #[test]
    fn attachment_count_is_limited() {
        let create_image =
            |index: u8| json!({"type": "image", "data": STANDARD.encode([index]), "mimeType": "image/png"});
        let result = convert(&json!({"value": (0..30).map(create_image).collect::<Json>()}));
        assert_eq!(result["content"].as_array().unwrap().len(), 1 + MAX_ATTACHMENTS);
        assert_eq!(result["structuredContent"]["value"][29]["data"], "[binary data, 1 bytes, not shown]");
    }

    #[test]
    fn base64_inside_string_is_elided() {
        let result = convert(&json!({"value": format!("file:\n{} end", "aB3/".repeat(500))}));
        assert_eq!(result["structuredContent"]["value"], "file:\n[binary data, 1500 bytes, not shown] end");
    }

    #[test]
    fn structured_content_is_omitted_if_a_number_would_be_rounded() {
        for (value, is_exact) in [
            (
                r#"[0, -0.0, 1.10, 0.30000000000000004, 2E+30, 1e-7, 9007199254740992, "12345678901234567891"]"#,
                true,
            ),
            ("9007199254740993", false),
            ("[1, -12345678901234567890123]", false),
            ("1.234567890123456789", false),
            ("1e999", false),
        ] {
            let json = format!(r#"{{"value":{value}}}"#);
            let result = build_tool_result(&json);
            assert_eq!(result.structured_content.is_some(), is_exact, "{value}");
            assert_eq!(result.content, [ContentBlock::text(json)]);
        }
    }
}
