//! Parses a server's `envFile`. Values are literal: `$` is never expanded, and quotes are optional.

use std::collections::BTreeMap;
use std::path::Path;
use std::sync::LazyLock;

use regex::{Captures, Regex};

use super::source::BYTE_ORDER_MARK;

/// One assignment, comment or blank line. `dotenvy` is not used because it always expands `$NAME`.
#[expect(clippy::expect_used, reason = "the pattern is a constant")]
static ENTRY: LazyLock<Regex> = LazyLock::new(|| {
    let pattern = r#"(?x) \A \s* (?:
        \#.*
      | (?:export\s+)? (?<name>[A-Za-z_][\w.-]*) [\s&&[^\n]]* = (?:
            [\s&&[^\n]]* (?: "(?<escaped>(?:[^"\\]|\\["\\$nr])*)" | "(?<double>[^"]*)" | '(?<single>[^']*)' )
            [\s&&[^\n]]* (?:\#.*)?
          | (?<unquoted>.*)
        )
    )? (?:\n|\z)"#;
    Regex::new(pattern).expect("a valid pattern")
});

pub(super) fn read_env_file(path: &Path) -> Result<BTreeMap<String, String>, String> {
    let text = std::fs::read_to_string(path).map_err(|error| error.to_string())?;
    parse_entries(&text.trim_start_matches(BYTE_ORDER_MARK).replace("\r\n", "\n").replace('\r', "\n"))
}

/// An error contains the line number and never the line, which may contain a secret.
fn parse_entries(text: &str) -> Result<BTreeMap<String, String>, String> {
    let mut entries = BTreeMap::new();
    let mut remaining = text.trim_start();
    while !remaining.is_empty() {
        let describe_error = |problem| {
            let consumed = text.strip_suffix(remaining).unwrap_or_default();
            format!("line {} {problem}", consumed.matches('\n').count() + 1)
        };
        let entry = ENTRY.captures(remaining).ok_or_else(|| describe_error("is not `NAME=value`"))?;
        if let Some(name) = entry.name("name") {
            let value = get_value(&entry).ok_or_else(|| describe_error("has no closing quote"))?;
            entries.insert(name.as_str().to_owned(), value);
        }
        remaining = remaining.get(entry.get_match().end()..).unwrap_or_default().trim_start();
    }
    Ok(entries)
}

/// Returns `None` for an unterminated quote.
fn get_value(entry: &Captures) -> Option<String> {
    let get_group = |name| entry.name(name).map(|group| group.as_str());
    if let Some(escaped) = get_group("escaped") {
        return Some(decode_escapes(escaped));
    }
    if let Some(quoted) = get_group("double").or(get_group("single")) {
        return Some(quoted.to_owned());
    }
    let line = get_group("unquoted")?;
    let value = [" #", "\t#"].iter().fold(line, |text, marker| text.split(marker).next().unwrap_or(text));
    let value = value.trim();
    let is_unterminated = |quote| value.strip_prefix(quote).is_some_and(|rest| !rest.contains(quote));
    (!is_unterminated('"') && !is_unterminated('\'')).then(|| value.to_owned())
}

fn decode_escapes(text: &str) -> String {
    let mut characters = text.chars();
    let decode_next = || match characters.next()? {
        '\\' => characters.next().map(|escaped| match escaped {
            'n' => '\n',
            'r' => '\r',
            other => other,
        }),
        other => Some(other),
    };
    std::iter::from_fn(decode_next).collect()
}
