//! Prompts and replies in the JSON forms of the GenAI conventions.

use planrail_core::model::{Message, Turn};
use serde_json::{Value as Json, json};

pub fn format_instructions(system: &str) -> String {
    json!([build_text_part(system)]).to_string()
}

pub fn format_input(messages: &[Message]) -> String {
    let convert_message = |message: &Message| match message {
        Message::User(content) => json!({"role": "user", "parts": [build_text_part(content)]}),
        Message::Files { text, files } => {
            // A file's content is omitted, since a truncated one could not be decoded.
            let files = files.iter().map(|file| {
                let modality = if file.is_pdf() { "document" } else { "image" };
                json!({"type": "blob", "modality": modality, "mime_type": file.mime_type, "content": ""})
            });
            json!({"role": "user", "parts": files.chain([build_text_part(text)]).collect::<Json>()})
        }
        Message::Assistant(turn) => json!({"role": "assistant", "parts": build_parts(turn)}),
        Message::ToolResult { call_id, text, .. } => {
            json!({"role": "tool", "parts": [{"type": "tool_call_response", "id": call_id, "response": text}]})
        }
    };
    messages.iter().map(convert_message).collect::<Json>().to_string()
}

pub fn format_output(turn: &Turn, finish_reason: &str) -> String {
    json!([{"role": "assistant", "parts": build_parts(turn), "finish_reason": finish_reason}]).to_string()
}

/// Shortens `text` to `max_chars`. A JSON array or object stays valid: its strings, arrays and objects are all cut to
/// the longest length at which the whole fits.
pub fn truncate_content(text: &str, max_chars: usize) -> String {
    let fits = |text: &str| text.chars().nth(max_chars).is_none();
    let is_oversized_json = !fits(text) && text.trim_start().starts_with(['[', '{']);
    let Some(Ok(json)) = is_oversized_json.then(|| serde_json::from_str::<Json>(text)) else {
        return text.chars().take(max_chars).collect();
    };
    let (mut min_length, mut max_length) = (0, max_chars);
    while min_length < max_length {
        let length = (min_length + max_length).div_ceil(2);
        if fits(&limit_lengths(&json, length).to_string()) {
            min_length = length;
        } else {
            max_length = length - 1;
        }
    }
    limit_lengths(&json, min_length).to_string()
}

fn limit_lengths(json: &Json, length: usize) -> Json {
    match json {
        Json::String(text) => text.chars().take(length).collect::<String>().into(),
        Json::Array(items) => items.iter().take(length).map(|item| limit_lengths(item, length)).collect(),
        Json::Object(fields) => {
            fields.iter().take(length).map(|(key, value)| (key, limit_lengths(value, length))).collect()
        }
        scalar => scalar.clone(),
    }
}

fn build_parts(turn: &Turn) -> Json {
    let calls = turn.calls.iter().map(|call| {
        let arguments = serde_json::from_str(&call.args).unwrap_or_else(|_| json!(call.args));
        json!({"type": "tool_call", "id": call.id, "name": call.tool, "arguments": arguments})
    });
    (!turn.text.is_empty()).then(|| build_text_part(&turn.text)).into_iter().chain(calls).collect()
}

fn build_text_part(content: &str) -> Json {
    json!({"type": "text", "content": content})
}
