//! The sentences of an outcome that both a live run and a stored record produce.

use planrail_lang::Value;

use crate::text;

pub const CANCELLED: &str = "the run was cancelled";
pub const NO_CALLS: &str = "No tool ran.";
/// Why a write's outcome is unknown, when its run has stopped waiting for it.
pub const NO_REPLY: &str = "it was sent, and no answer came";

/// The call as a plan would write it, with long arguments truncated.
pub fn describe_call(name: &str, args: &Value) -> String {
    let args = args.entries().map(|(name, value)| {
        format!(
            "{}={}",
            text::format_preview(&name.to_str(), 40),
            text::format_preview(&text::format_json(value), 80)
        )
    });
    format!("{name}({})", text::join_first(args, 8))
}

/// A note that lists `calls` under `title`, unless there are none.
pub fn list_calls(title: &str, calls: Vec<String>) -> Option<String> {
    (!calls.is_empty()).then(|| format!("{title}: {}.", text::join_first(calls, 10)))
}

pub fn list_writes(finished: Vec<String>, unknown: Vec<String>) -> impl Iterator<Item = String> {
    let finished = list_calls("These writes were made", finished);
    finished.into_iter().chain(list_calls("These writes may or may not have taken effect", unknown))
}
