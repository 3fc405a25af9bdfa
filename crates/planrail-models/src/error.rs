//! Classifies the failure of one attempt.
//!
//! Providers share little beyond HTTP status codes, so the rest is parsed from their error messages.

use std::time::Duration;

use regex::Regex;
use reqwest::StatusCode;
use reqwest::header::HeaderMap;
use serde_json::Value as Json;

use super::json::JsonExt;
use planrail_util::retry_after::{parse_retry_after, parse_seconds};

#[derive(Debug)]
pub(super) struct ProviderError {
    pub kind: ErrorKind,
    /// Follows the model's name. It can quote the server, and so contain a credential.
    pub message: String,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum ErrorKind {
    /// A retry may succeed, after the delay that the server stated, if any.
    Transient(Option<Duration>),
    /// HTTP 429, with the delay that the server stated.
    RateLimited(Option<Duration>),
    Unreachable,
    IdleTimeout,
    Overflow,
    /// The server rejected a parameter. A changed request may succeed.
    InvalidRequest,
    /// The model cannot read the request's images or PDFs.
    FilesRejected,
    Unauthorized,
    NotFound,
    QuotaExhausted,
    Permanent,
}

impl ErrorKind {
    /// Whether the model cannot serve any request now, so that another model should get this one.
    pub fn is_unavailable(self) -> bool {
        !matches!(
            self,
            Self::Overflow
                | Self::InvalidRequest
                | Self::FilesRejected
                | Self::Unauthorized
                | Self::Permanent
        )
    }
}

const OVERFLOW_PHRASES: &[&str] = &[
    "context_length_exceeded",
    "exceed_context_size",
    "maximum context length",
    "maximum model length",
    "maximum prompt length",
    "maximum allowed length",
    "exceeds the context",
    "exceed context limit",
    "exceeds the available context",
    "context size has been exceeded",
    "context length is only",
    "than the context length",
    "than the model's context length",
    "is too long and exceeds limit",
    "prompt is too long",
    "input is too long",
    "input tokens exceed",
    "exceeds the maximum number of tokens",
    "reduce the length of the messages",
];

const QUOTA_PHRASES: &[&str] = &[
    "insufficient_quota",
    "billing_error",
    "billing_hard_limit",
    "credit balance is too low",
    "perday",
    "limit: 0,",
];

/// Error types that are equivalent to HTTP 400 inside a stream, which has no status of its own.
const BAD_REQUEST_TYPES: &[&str] = &["invalid_", "badrequest", "not_found", "content_filter", "policy"];

impl ProviderError {
    pub fn new(kind: ErrorKind, message: impl Into<String>) -> Self {
        Self { kind, message: message.into() }
    }

    pub fn transient(message: impl Into<String>) -> Self {
        Self::new(ErrorKind::Transient(None), message)
    }

    pub fn overflow(message: impl Into<String>) -> Self {
        Self::new(ErrorKind::Overflow, message)
    }

    /// The server ended the reply early, for a `reason` that a retry would not change.
    pub fn incomplete(reason: &str) -> Self {
        Self::new(
            ErrorKind::Permanent,
            format!("stopped before the end of its reply, with the reason `{reason}`"),
        )
    }

    pub fn refusal(reason: &str) -> Self {
        Self::new(ErrorKind::Permanent, format!("refused to answer: {reason}"))
    }

    pub fn from_response(status: StatusCode, headers: &HeaderMap, body: &str) -> Self {
        let json = serde_json::from_str(body).unwrap_or(Json::Null);
        let error = find_error(&json).unwrap_or(&json);
        let kind = match classify_error(
            status.as_u16(),
            body,
            parse_retry_after(headers).or_else(|| parse_retry_info(error)),
        ) {
            ErrorKind::Transient(_) | ErrorKind::RateLimited(_)
                if headers.get("x-should-retry").is_some_and(|value| value == "false") =>
            {
                ErrorKind::Permanent
            }
            kind => kind,
        };
        let reason = get_message(error).unwrap_or_else(|| body.trim().to_owned());
        let reason =
            if reason.is_empty() { status.canonical_reason().unwrap_or("no reason") } else { &reason };
        Self::new(kind, format!("answered HTTP {}: {reason}", status.as_u16()))
    }

    /// An error that came after HTTP 200.
    pub fn from_event(error: &Json) -> Self {
        let body = error.to_string();
        let names = format!("{} {}", error.get_str("type"), error.get_str("code")).to_lowercase();
        let status = match error.get_u64("code").and_then(|code| u16::try_from(code).ok()) {
            Some(status @ 400..600) => status,
            _ if names.contains("authentication") || names.contains("permission") => 401,
            _ if names.contains("rate_limit") => 429,
            _ if contains_any(&names, BAD_REQUEST_TYPES) => 400,
            _ => 500,
        };
        let kind = classify_error(status, &body, parse_retry_info(error));
        Self::new(kind, format!("failed while answering: {}", get_message(error).unwrap_or(body)))
    }

    /// The model's maximum number of output tokens, if the message states it.
    pub fn parse_output_limit(&self) -> Option<u64> {
        let field = r"(?is)max_?(?:completion_|output_?)?tokens";
        let inclusive = r"(?:at most|less than or equal to|<=|\d+ >|\[\d+,|max_model_len=\D*) *`?(\d+)";
        self.extract_number(&format!("{field}.*?{inclusive}"))
            .or_else(|| self.extract_number(&format!(r"{field}.*?(\d+) \(exclusive\)"))?.checked_sub(1))
    }

    /// A lower output limit that the server would accept, if it rejected the sum of `limit` and the prompt.
    pub fn parse_remaining_tokens(&self, limit: u64, estimate: u64) -> Option<u64> {
        // OpenRouter reserves credit for the whole limit, and OpenAI counts it against the tokens per minute.
        if let Some(affordable) = self.extract_number(r"can only afford (\d+)") {
            return Some(affordable);
        }
        if let Some(requested) = self.extract_number(r"Limit \d+, Requested (\d+)") {
            let excess = requested.checked_sub(self.extract_number(r"Limit (\d+), Requested")?)?;
            return Some(limit.checked_sub(excess)? / 2);
        }
        let window = self.extract_number(r"(?:context length (?:is only|is|of)|\+ \d+ >) (\d+)")?;
        let input_pattern =
            r"(\d+)(?: in the messages| input tokens| tokens from the input| of text input| \+ \d+ >)";
        let input = self
            .extract_number(input_pattern)?
            .saturating_add(self.extract_number(r"(\d+) of tool input").unwrap_or(0));
        // vLLM stops counting at the first token that does not fit.
        if self.message.contains("at least") {
            return Some(window.checked_sub(input.max(estimate + estimate / 4))?.min(limit / 2));
        }
        window.checked_sub(input)
    }

    fn extract_number(&self, pattern: &str) -> Option<u64> {
        Regex::new(pattern).ok()?.captures(&self.message)?.get(1)?.as_str().parse().ok()
    }
}

/// Finds the error in a body or an event, in any provider's envelope.
pub(super) fn find_error(json: &Json) -> Option<&Json> {
    let json = json.get(0).unwrap_or(json);
    let is_unwrapped = json.get_str("type") == "error" || json.get_str("object") == "error";
    json.get("error").filter(|error| error.is_object() || error.is_string()).or(is_unwrapped.then_some(json))
}

fn classify_error(status: u16, body: &str, delay: Option<Duration>) -> ErrorKind {
    let body = body.to_lowercase();
    // Gemini uses the same message for a per-minute limit as OpenAI does for an exhausted quota.
    let is_quota_exhausted =
        body.contains("exceeded your current quota") && !body.contains("resource_exhausted");
    match status {
        401 | 403 => ErrorKind::Unauthorized,
        413 => ErrorKind::Overflow,
        // One request is larger than the per-minute token limit.
        429 if body.contains("request too large") => ErrorKind::Overflow,
        _ if is_quota_exhausted || contains_any(&body, QUOTA_PHRASES) => ErrorKind::QuotaExhausted,
        402 => ErrorKind::QuotaExhausted,
        429 => ErrorKind::RateLimited(delay),
        _ if contains_any(&body, OVERFLOW_PHRASES) => ErrorKind::Overflow,
        400 if body.contains("api_key_invalid") => ErrorKind::Unauthorized,
        400 | 422 => ErrorKind::InvalidRequest,
        300..400 | 404 | 405 => ErrorKind::NotFound,
        501 | 505 => ErrorKind::Permanent,
        408 | 409 | 500.. => ErrorKind::Transient(delay),
        _ => ErrorKind::Permanent,
    }
}

pub(super) fn contains_any(text: &str, phrases: &[&str]) -> bool {
    phrases.iter().any(|phrase| text.contains(phrase))
}

fn get_message(error: &Json) -> Option<String> {
    let message = error.as_str().or(error["message"].as_str())?;
    // OpenRouter's own message is only "Provider returned error".
    Some(match error["metadata"].get_str("raw") {
        "" => message.to_owned(),
        cause => format!("{message}: {cause}"),
    })
}

/// Google's `RetryInfo`.
fn parse_retry_info(error: &Json) -> Option<Duration> {
    error
        .get_array("details")
        .iter()
        .find_map(|detail| parse_seconds(detail.get_str("retryDelay").strip_suffix('s')?))
}
