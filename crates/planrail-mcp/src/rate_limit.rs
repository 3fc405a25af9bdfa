//! Recognizes a rate limit in a tool's result or error.
//!
//! Any error that names a rate limit is one. A result without `isError` is one only if it consists of a short error
//! text or an error object, because data can mention rate limits too.

use std::sync::LazyLock;
use std::time::Duration;

use regex::Regex;
use serde_json::value::RawValue;
use serde_json::{Map, Value as Json};

use super::compile_pattern;

/// A larger result is not inspected.
const MAX_RESULT_BYTES: usize = 16 << 10;
const MAX_UNFLAGGED_TEXT_BYTES: usize = 500;

const PHRASE: &str = r"(?x:
    rate[\ _-]?limit(?:ed|[\ _-]?(?:error|exception)|[\ _-]?(?:(?:was|is|has\ been)\ )?(?:exceeded|reached|hit))
    | (?:exceeded|reached|hit)\ (?:[a-z']+\ ){0,3}rate[\ -]?limits?
    | too[\ _]?many[\ _]?(?:(?:concurrent|parallel|simultaneous)[\ _]?)?(?:requests|calls)(?:exception)?
    | concurrency\ limit\ (?:exceeded|reached) | throttled | throttlingexception | rate\ exceeded
    | (?:http(?:/[0-9.]+)?|status|code|error)[\ _:=(]{0,3}429\b | \b429\ client\ error
)";

/// Words that can precede the phrase without describing anything that the tool did.
const NEUTRAL_PREFIX: &str = r"(?x:
    [^a-z0-9] | error\ (?:executing|calling)\ tool\ \S+ | mcp\ error\ -?[0-9]+
    | \b(?:[a-z]*(?:error|exception)|failed|failure|false|null|ok|success|type|message|detail|reason|name|http|status|code
        |status_?code|api|client|server|upstream|request|requests|call|tool|response|returned|with|rejected|refused
        |denied|forbidden|secondary|you|your|have|has|are|is|was|been|being|the|a|an|due|to|sorry|slow|down|429|403)\b
)*";

static MENTION: LazyLock<Regex> = LazyLock::new(|| compile_pattern(PHRASE));
/// The message starts with the rate limit.
static LEADING_MENTION: LazyLock<Regex> =
    LazyLock::new(|| compile_pattern(&format!("^{NEUTRAL_PREFIX}{PHRASE}")));
/// The rate limit is a complete statement, at the start or after an error label, and not the subject of a sentence.
static ERROR_TEXT: LazyLock<Regex> = LazyLock::new(|| {
    let label =
        r"[^a-z]*(?:(?:[a-z]+ )?[a-z]*(?:error|exception)|failed|unable to|could not)\b[^\n]*:[^\n]*?";
    let end = r"(?:\s*$|\s*[.,;:!()'\x22\n-]|\s+(?:for|on|please|retry|try|wait)\b)";
    compile_pattern(&format!("^(?:{NEUTRAL_PREFIX}|{label}){PHRASE}{end}"))
});
/// A quota that no delay restores, although providers report it as HTTP 429.
static PERMANENT_QUOTA: LazyLock<Regex> =
    LazyLock::new(|| compile_pattern("insufficient[ _](?:quota|credit|balance|funds)"));
/// Words that can report a partial effect, or leave one open.
static EFFECT: LazyLock<Regex> = LazyLock::new(|| {
    compile_pattern(
        r"(?x)\b(?:partial(?:ly)?|already|but|however|although|while|midway|remaining\ [a-z]|may|might|unknown|some
        |[0-9]+\ (?:of|out\ of)\ [0-9]+|after\ (?:[a-z]+ing|the)|will\ be|sent|created|updated|deleted|written|wrote|saved
        |applied|inserted|posted|processed|completed|committed|succeeded|successfully|queued|accepted|delivered|charged
        |added|removed|moved|uploaded|stored|placed|paid|recorded|done)\b",
    )
});
static NEGATED_EFFECT: LazyLock<Regex> = LazyLock::new(|| {
    compile_pattern(
        r"(?x)\b(?:not|nothing|no\ [a-z]+)\ (?:(?:was|were|has|have|been|be)\ )*[a-z]+
        | (?:sent\ )?too\ many\ requests | a\ while | some\ time | may\ (?:retry|try)",
    )
});
static STATED_DELAY: LazyLock<Regex> = LazyLock::new(|| {
    compile_pattern(
        r"(?x)(?:retry[\ _-]?(?:after|in|delay)|again\ (?:in|after)|wait(?:\ for)?|resets?\ in)
        (?<milliseconds>[_-]?ms)?(?:_?seconds)?[\ :='\x22]*
        (?<duration>(?:[0-9.]+\ ?[a-z]*)(?:[0-9.]+[a-z]+)*)(?<date>[-:/][0-9])?",
    )
});
static DURATION_PART: LazyLock<Regex> = LazyLock::new(|| compile_pattern(r"([0-9]+(?:\.[0-9]+)?) ?([a-z]*)"));

/// The keys of an error object, in lowercase and without separators.
#[rustfmt::skip]
const ERROR_KEYS: &[&str] = &[
    "error", "errors", "errorcode", "errormessage", "errortype", "errordescription", "iserror", "code", "status",
    "statuscode", "statustext", "httpstatus", "message", "msg", "detail", "details", "reason", "type", "title", "ok",
    "success", "retryafter", "retryafterms", "retryafterseconds", "retryable", "requestid", "documentationurl",
];

#[derive(Debug, PartialEq)]
pub struct RateLimit {
    pub message: String,
    pub delay: Option<Duration>,
    /// Whether the message clearly says that the call had no effect, so that a write can be sent again.
    pub is_rejection: bool,
}

impl RateLimit {
    /// HTTP 429 is a rejection unless `message` reports an effect.
    pub fn from_http_status(message: &str, delay: Option<Duration>) -> Option<Self> {
        let text = message.to_lowercase();
        (!PERMANENT_QUOTA.is_match(&text)).then(|| Self {
            message: message.into(),
            delay: delay.or_else(|| parse_delay(&text)),
            is_rejection: !reports_effect(&text),
        })
    }

    /// Inspects the message of a JSON-RPC error, or of a result with `isError`.
    pub fn from_error(message: &str) -> Option<Self> {
        Self::from_message(message, true)
    }

    /// Inspects a `tools/call` result without `isError`.
    pub fn from_unflagged_result(result: &RawValue) -> Option<Self> {
        if result.get().len() > MAX_RESULT_BYTES || !MENTION.is_match(&flatten_punctuation(result.get())) {
            return None;
        }
        let result: Json = serde_json::from_str(result.get()).ok()?;
        let value = match (result.get("structuredContent"), result.get("content").and_then(Json::as_array)) {
            (Some(Json::Object(fields)), _) if fields.len() == 1 && fields.contains_key("result") => {
                fields.get("result")?
            }
            (Some(structured), _) if !structured.is_null() => structured,
            (_, Some(blocks)) if blocks.len() == 1 => blocks.first()?.get("text")?,
            _ => return None,
        };
        Self::from_message(&value.as_str().map_or_else(|| value.to_string(), String::from), false)
    }

    fn from_message(message: &str, is_flagged: bool) -> Option<Self> {
        if message.len() > MAX_RESULT_BYTES {
            return None;
        }
        let original = message.trim().to_lowercase();
        // The second attempt reads a Python dict.
        let object = serde_json::from_str::<Map<_, _>>(&original)
            .or_else(|_| serde_json::from_str(&original.replace('\'', "\"").replace("none", "null")))
            .ok();
        let text = if object.is_some() { flatten_punctuation(&original) } else { original };
        let (is_error, starts_with_rate_limit) = match &object {
            Some(fields) => {
                let has_only_error_keys = has_only_error_keys(fields);
                let is_leading = fields.values().any(starts_with_rate_limit) || has_status_429(fields);
                (has_only_error_keys && reports_failure(fields), has_only_error_keys && is_leading)
            }
            None => {
                let is_short = text.len() <= MAX_UNFLAGGED_TEXT_BYTES && text.lines().count() <= 2;
                (
                    is_short && !text.starts_with(['[', '#']) && ERROR_TEXT.is_match(&text),
                    LEADING_MENTION.is_match(&text),
                )
            }
        };
        ((is_flagged || is_error) && MENTION.is_match(&text) && !PERMANENT_QUOTA.is_match(&text)).then(|| {
            Self {
                message: message.into(),
                delay: parse_delay(&text),
                is_rejection: starts_with_rate_limit && !reports_effect(&text),
            }
        })
    }
}

/// Lowercases JSON and removes its quotes, so that `"status": 429` reads as `status: 429`.
fn flatten_punctuation(json: &str) -> String {
    json.replace(['"', '\'', '\\'], "").to_lowercase()
}

fn has_only_error_keys(fields: &Map<String, Json>) -> bool {
    fields
        .iter()
        .all(|(key, value)| value.is_null() || ERROR_KEYS.contains(&key.replace(['_', '-'], "").as_str()))
}

fn reports_failure(fields: &Map<String, Json>) -> bool {
    has_status_429(fields)
        || fields.iter().any(|(key, value)| match key.as_str() {
            "error" | "errors" => !matches!(value, Json::Null | Json::Bool(false)),
            "ok" | "success" => value == false,
            "status" => value == "error" || value == "failed" || starts_with_rate_limit(value),
            "message" | "detail" => {
                fields.len() == 1 && value.as_str().is_some_and(|text| ERROR_TEXT.is_match(text))
            }
            _ => key.starts_with("retry"),
        })
}

fn has_status_429(fields: &Map<String, Json>) -> bool {
    fields.iter().any(|(key, value)| (key.ends_with("code") || key.ends_with("status")) && value == 429)
        && !["message", "msg", "detail", "error"]
            .iter()
            .filter_map(|key| fields.get(*key)?.as_str())
            .any(|text| MENTION.is_match(text) && !LEADING_MENTION.is_match(text))
}

fn starts_with_rate_limit(value: &Json) -> bool {
    match value {
        Json::String(text) => LEADING_MENTION.is_match(text),
        Json::Object(fields) => {
            has_only_error_keys(fields)
                && (has_status_429(fields) || fields.values().any(starts_with_rate_limit))
        }
        _ => false,
    }
}

fn reports_effect(text: &str) -> bool {
    EFFECT.is_match(&NEGATED_EFFECT.replace_all(text, ""))
}

/// Parses `retry after 2 s`, `try again in 1m30s` or `retry_after_ms: 200`. A number with no unit is seconds.
fn parse_delay(text: &str) -> Option<Duration> {
    let captures = STATED_DELAY.captures(text).filter(|captures| captures.name("date").is_none())?;
    let default_unit = if captures.name("milliseconds").is_some() { 0.001 } else { 1.0 };
    let parts = DURATION_PART.captures_iter(captures.name("duration")?.as_str()).map(|part| {
        let (_, [number, unit]) = part.extract();
        let unit = match unit {
            "ms" | "msec" | "millisecond" | "milliseconds" => 0.001,
            "m" | "min" | "mins" | "minute" | "minutes" => 60.0,
            "h" | "hr" | "hour" | "hours" => 3600.0,
            "d" | "day" | "days" => 86400.0,
            _ => default_unit,
        };
        number.parse::<f64>().unwrap_or_default() * unit
    });
    Some(Duration::try_from_secs_f64(parts.sum()).unwrap_or(Duration::MAX))
}

#[cfg(test)]
mod tests {
    use serde_json::json;
    use serde_json::value::to_raw_value;

    use super::*;

    fn inspect_unflagged(text: &str) -> Option<RateLimit> {
        let result = to_raw_value(&json!({"content": [{"type": "text", "text": text}]})).unwrap();
        RateLimit::from_unflagged_result(&result)
    }

    #[test]
    fn rejections_are_recognized_with_or_without_the_flag() {
        for (message, delay_ms) in [
            ("HTTP 429 Too Many Requests; retry after 1 s", Some(1000)),
            ("429 Too Many Requests", None),
            ("Rate limit exceeded", None),
            ("Error: Rate limit exceeded. Nothing was sent. Try again in 250ms.", Some(250)),
            ("Error executing tool send_email: rate limited, wait 2 seconds", Some(2000)),
            ("Error: Request failed with status code 429", None),
            ("Rate limit reached for gpt in organization o. Please try again in 1m30s.", Some(90_000)),
            ("You have exceeded a secondary rate limit. Please wait a few minutes.", None),
            ("Too many concurrent requests", None),
            ("Rate limit exceeded; retry after 2027-01-09T12:00:00Z", None),
            (r#"{"ok": false, "error": "ratelimited"}"#, None),
            (r#"{"error": {"code": 429, "message": "Slow down"}, "retry_after": 1.5}"#, Some(1500)),
            (r#"{"status": 429, "message": "Too Many Requests", "retryAfterMs": 200}"#, Some(200)),
            ("{'error': 'rate_limit_exceeded', 'data': None}", None),
        ] {
            let delay = delay_ms.map(Duration::from_millis);
            let expected = Some(RateLimit { message: message.into(), delay, is_rejection: true });
            assert_eq!(RateLimit::from_error(message), expected);
            assert_eq!(inspect_unflagged(message), expected);
        }
    }

    #[test]
    fn a_possible_partial_effect_is_not_a_rejection() {
        for message in [
            "Sent 3 of 5 messages, then hit the rate limit",
            "Created the issue. Adding labels failed: 429 Too Many Requests",
            "Error fetching the receipt: HTTP 429",
            "Rate limit exceeded after 2 of 5 rows",
            "Rate limit exceeded while confirming the order",
            "Rate limit exceeded; the message is queued",
            "Too many requests. The payment may have gone through.",
            r#"{"error": "rate limit exceeded", "ids": [1, 2]}"#,
            r#"{"status": 429, "message": "Booked the flight, then hit the rate limit"}"#,
        ] {
            assert_eq!(
                RateLimit::from_error(message).map(|limit| limit.is_rejection),
                Some(false),
                "{message}"
            );
        }
    }

    #[test]
    fn data_that_mentions_rate_limits_is_not_one() {
        for text in [
            "429",
            "Rate limits: 100 requests per minute",
            "Rate limit exceeded errors in the checkout service",
            "429 Too Many Requests is the status that a throttled client gets.",
            "Error 429 means too many requests.",
            "The customer wrote: rate limit exceeded.",
            "# Too many requests",
            "Rate limit exceeded\n\nThis page explains the error.\n\nSee also: quotas.",
            r#"["Rate limit exceeded"]"#,
            r#"{"id": 7, "title": "Rate limit exceeded", "status": "open"}"#,
            r#"{"title": "Rate limit exceeded", "status": "open"}"#,
            r#"{"path": "/search", "status": 429, "message": "Too Many Requests"}"#,
            r#"{"ok": true, "error": null, "message": "Sent. You are close to being rate limited."}"#,
        ] {
            assert_eq!(inspect_unflagged(text), None, "{text}");
        }
    }

    #[test]
    fn other_errors_are_not_rate_limits() {
        for message in [
            "issue 429 was not found",
            "no such file: docs/rate-limits.md",
            "invalid parameter `rate_limit`",
            "Error code: 429 - insufficient_quota",
        ] {
            assert_eq!(RateLimit::from_error(message), None, "{message}");
        }
    }
}
