//! Heuristics that classify a tool's result as empty or as an error.

mod failure;

use planrail_lang::{Data, Tool, Value};

pub(crate) use self::failure::{build_failure, is_failure};
use crate::tool::ToolReply;

/// How a short text starts when it reports a failure.
const ERROR_PREFIXES: &[&str] = &[
    "error",
    "failed",
    "failure",
    "exception",
    "traceback",
    "fatal",
    "unable to",
    "could not",
    "couldn't",
    "cannot",
    "can't",
    "invalid",
    "unauthorized",
    "forbidden",
    "sorry",
    "no results",
    "no matches",
    "no data",
    "no such",
    "nothing found",
];

/// The phrases in a short text that reports a failure.
const ERROR_PHRASES: &[&str] = &[
    "error:",
    "exception:",
    "not found",
    "access denied",
    "permission denied",
    "rate limit",
    "too many requests",
    "timed out",
    "service unavailable",
    "internal server error",
    "bad gateway",
    "does not exist",
    "try again later",
    "quota exceeded",
    "error occurred",
    "api key",
];

/// Parts of the keys that say how a search went, and not what it found.
const METADATA_KEYS: &[&str] =
    &["page", "limit", "offset", "query", "status", "success", "ok", "message", "took"];

/// The value that a plan gets from `reply`, as JSON, unless the call to `tool` with `args` failed.
pub fn decode_successful_reply(tool: &Tool, args: &str, reply: &ToolReply) -> Option<serde_json::Value> {
    let (args, value) = (Value::from_json(args).ok()?, reply.decode().ok()?);
    let is_success = !is_failure(tool, tool.effect.is_write(), &args, &value);
    is_success.then(|| crate::text::format_json(&value).parse().ok())?
}

/// Whether `value` is `None`, blank, an empty list, or a record whose lists are all empty, such as `{"items": [], "total": 0}`.
pub(crate) fn is_empty(value: &Value) -> bool {
    match &value.data {
        Data::None => true,
        Data::Str(text) => text.trim().is_empty(),
        Data::List(_) => !value.is_truthy(),
        Data::Dict(_) => {
            let has_list = value.entries().any(|(_, field)| matches!(field.data, Data::List(_)));
            let mut truthy_keys = value
                .entries()
                .filter(|(_, field)| field.is_truthy())
                .map(|(key, _)| key.to_str().to_lowercase());
            !value.is_truthy()
                || (has_list && truthy_keys.all(|key| METADATA_KEYS.iter().any(|word| key.contains(word))))
        }
        _ => false,
    }
}

pub(crate) fn is_error_like(value: &Value) -> bool {
    if let Data::Dict(_) = value.data {
        let fields =
            ["status", "message", "content", "result"].into_iter().filter_map(|name| value.get_field(name));
        return ["error", "errors"].iter().any(|name| value.get_field(name).is_some_and(Value::is_truthy))
            || fields.filter(|field| field.as_str().is_some()).any(is_error_like);
    }
    let Some(text) = value.as_str() else { return false };
    let start = text.get(..text.floor_char_boundary(200)).unwrap_or_default().to_lowercase();
    let start = start.trim_start_matches(|c: char| !c.is_alphanumeric());
    let is_no_match = start.starts_with("no ") && start.contains(" found");
    is_no_match
        || ERROR_PREFIXES.iter().any(|prefix| start.starts_with(prefix))
        || (text.len() < 400 && ERROR_PHRASES.iter().any(|phrase| start.contains(phrase)))
}
