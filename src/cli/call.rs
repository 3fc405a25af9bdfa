//! Formats a tool call on one line, for progress output and `show`.

use console::measure_text_width;
use planrail::CallState;
use planrail::plan::Value;

use super::output::{cyan, dim, green, red, yellow};
use super::text;

/// Larger arguments are truncated without being parsed.
const MAX_PARSED_BYTES: usize = 4096;

/// Returns a line such as `✓ rig.hotel(city="Jaipur", nights=2) → 10000`, of at most `width` columns.
pub fn format_call(name: &str, args: &str, state: CallState, result: &str, width: usize) -> String {
    let (symbol, suffix) = match state {
        CallState::Running => (cyan("·"), String::new()),
        CallState::Done => (green("✓"), format!("→ {result}")),
        CallState::Reused => (green("="), format!("reused → {result}")),
        CallState::Failed => (red("✗"), result.to_owned()),
        CallState::Denied => (red("✗"), "denied".to_owned()),
        CallState::Unknown => (yellow("?"), "outcome unknown".to_owned()),
        CallState::Waiting => (yellow("…"), if result.is_empty() { "waiting" } else { result }.to_owned()),
        CallState::Skipped => (dim("-"), if result.is_empty() { "skipped" } else { result }.to_owned()),
    };
    let available_width = width.saturating_sub(3);
    let reserved = measure_text_width(&text::truncate_line(&suffix, available_width * 2 / 5));
    let call = text::truncate_line(
        &format!("{name}({})", format_keyword_arguments(args)),
        available_width - reserved,
    );
    let suffix = text::truncate_line(&suffix, available_width.saturating_sub(measure_text_width(&call)));
    match state {
        CallState::Running => format!("{symbol} {call}"),
        CallState::Done | CallState::Reused | CallState::Skipped => {
            format!("{symbol} {call} {}", dim(suffix))
        }
        _ => format!("{symbol} {call} {suffix}"),
    }
}

/// Returns the entries of a JSON object, preserving their order and number precision. `None` if `json` is not an
/// object.
pub fn parse_arguments(json: &str) -> Option<Vec<(String, Value)>> {
    let object = Value::from_json(json).ok().filter(|value| value.type_name() == "dict")?;
    Some(object.entries().map(|(name, value)| (name.to_str(), value.clone())).collect())
}

pub fn to_json(value: &Value) -> String {
    value.to_json().unwrap_or_else(|_| value.repr())
}

pub fn format_keyword_arguments(args: &str) -> String {
    match Some(args).filter(|args| args.len() <= MAX_PARSED_BYTES).and_then(parse_arguments) {
        Some(arguments) => {
            let pairs = arguments.iter().map(|(name, value)| format!("{name}={}", to_json(value)));
            pairs.collect::<Vec<_>>().join(", ")
        }
        None => args.chars().take(MAX_PARSED_BYTES).collect(),
    }
}
