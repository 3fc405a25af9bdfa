//! Parses the HTTP headers that state a delay before a retry.

use std::time::Duration;

use reqwest::header::HeaderMap;

/// The delay in `retry-after-ms`, or in `Retry-After` as seconds or a date.
pub fn parse_retry_after(headers: &HeaderMap) -> Option<Duration> {
    let get_header = |name: &str| headers.get(name)?.to_str().ok();
    if let Some(delay) = get_header("retry-after-ms").and_then(parse_seconds) {
        return Some(delay / 1000);
    }
    let value = get_header("retry-after")?;
    parse_seconds(value).or_else(|| {
        let until = jiff::fmt::rfc2822::parse(value).ok()?.timestamp();
        Some(until.duration_since(jiff::Timestamp::now()).try_into().unwrap_or_default())
    })
}

/// Parses a non-negative decimal number of seconds.
pub fn parse_seconds(text: &str) -> Option<Duration> {
    Duration::try_from_secs_f64(text.parse().ok()?).ok()
}
