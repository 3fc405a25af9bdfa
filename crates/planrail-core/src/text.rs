//! Formats text for prompts and messages.

use std::borrow::Cow;

use planrail_lang::program::Span;
use planrail_lang::{Data, Value};
use serde_json::value::RawValue;
use sha2::{Digest, Sha256};

/// A shorter run of base64 may be a key or a cursor that a model needs.
const MIN_BASE64_BYTES: usize = 1024;

/// The first `max_bytes` of `text`, with a marker that counts the omitted bytes.
pub fn truncate(text: &str, max_bytes: usize) -> Cow<'_, str> {
    if text.len() <= max_bytes {
        return text.into();
    }
    let (prefix, suffix) = text.split_at(text.floor_char_boundary(max_bytes));
    format!("{prefix}… [cut: {} more bytes]", suffix.len()).into()
}

/// The start of `text`, on one line.
pub fn format_preview(text: &str, max_bytes: usize) -> String {
    let (prefix, suffix) = text.split_at(text.floor_char_boundary(max_bytes));
    let mut line = prefix.split_whitespace().collect::<Vec<_>>().join(" ");
    if !suffix.is_empty() {
        line.push('…');
    }
    line
}

/// A value for a user: text unchanged, and anything else as JSON.
pub fn format_for_user(value: &Value) -> String {
    render_value(value, format_json)
}

/// As [`format_for_user`], for a prompt: with the prose of nested results, and without the data of blobs.
pub fn format_for_prompt(value: &Value) -> String {
    elide_base64_from(value, render_value(value, format_prompt_json))
}

/// A value that JSON cannot represent becomes its text.
pub fn format_json(value: &Value) -> String {
    value.to_display_json().unwrap_or_else(|_| quote_text(value))
}

/// As [`format_json`], for a prompt: with the prose of results, and without the data of blobs.
pub fn format_prompt_json(value: &Value) -> String {
    elide_base64_from(value, value.to_prompt_json().unwrap_or_else(|_| quote_text(value)))
}

/// Replaces each run of base64 in `text` with a placeholder. This covers the blobs that a plan has formatted into
/// a string, and those that a server sends as ordinary text.
pub fn elide_base64(text: &str) -> Cow<'_, str> {
    let is_base64 = |byte: &u8| byte.is_ascii_alphanumeric() || matches!(byte, b'+' | b'/');
    // Hex digits, a DNA sequence and a repeated letter each lack one of these.
    let classes = [u8::is_ascii_uppercase, u8::is_ascii_lowercase, u8::is_ascii_digit];
    let (mut elided, mut copied, mut start) = (String::new(), 0, 0);
    for run in text.as_bytes().split(|byte| !is_base64(byte)) {
        if run.len() >= MIN_BASE64_BYTES && classes.iter().all(|is_in_class| run.iter().any(is_in_class)) {
            elided.push_str(text.get(copied..start).unwrap_or_default());
            elided.push_str(&format!("[binary data, {} bytes, not shown]", run.len() / 4 * 3));
            copied = start + run.len();
        }
        start += run.len() + 1;
    }
    if copied == 0 { text.into() } else { (elided + text.get(copied..).unwrap_or_default()).into() }
}

/// `text` renders `value`. Base64 that the user wrote has no label, and is kept.
fn elide_base64_from(value: &Value, text: String) -> String {
    match elide_base64(&text) {
        Cow::Owned(elided) if !value.get_deep_label().is_empty() => elided,
        _ => text,
    }
}

fn render_value(value: &Value, format_json: fn(&Value) -> String) -> String {
    match &value.data {
        _ if let Some(document) = value.to_document() => document,
        Data::List(_) | Data::Tuple(_) | Data::Dict(_) | Data::Set(_) if value.original_text().is_none() => {
            format_json(value)
        }
        _ => value.to_str(),
    }
}

fn quote_text(value: &Value) -> String {
    serde_json::Value::from(value.to_str()).to_string()
}

pub fn to_raw_json(json: impl Into<String>) -> Box<RawValue> {
    RawValue::from_string(json.into()).unwrap_or_default()
}

pub fn get_line_number(source: &str, span: Span) -> u32 {
    source.bytes().take(span.start as usize).filter(|byte| *byte == b'\n').count() as u32 + 1
}

/// The SHA-256 of `bytes`, in hex.
pub fn sha256(bytes: impl AsRef<[u8]>) -> String {
    const_hex::encode(Sha256::digest(bytes))
}

/// The start of a SHA-256 over the parts, in `digits` hex digits (at most 32).
pub fn compute_digest(parts: &[&str], digits: usize) -> String {
    let mut hash = Sha256::new();
    for part in parts {
        hash.update((part.len() as u64).to_le_bytes());
        hash.update(part);
    }
    let start = hash.finalize().iter().take(16).fold(0u128, |bits, byte| bits << 8 | u128::from(*byte));
    format!("{:0digits$x}", start >> (128 - 4 * digits))
}

/// "1 call", "2 calls".
pub fn format_count(number: impl TryInto<u64>, noun: &str) -> String {
    let number = number.try_into().unwrap_or(u64::MAX);
    format!("{number} {noun}{}", if number == 1 { "" } else { "s" })
}

/// The first `max_count` items, separated by commas, and a count of the rest.
pub fn join_first(items: impl IntoIterator<Item = String>, max_count: usize) -> String {
    let mut items = items.into_iter();
    let shown = items.by_ref().take(max_count).collect::<Vec<_>>().join(", ");
    match items.count() {
        0 => shown,
        rest => format!("{shown} and {rest} more"),
    }
}
