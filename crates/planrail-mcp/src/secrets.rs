//! Removes configured secrets from results and error text, which are stored and shown to models.

mod detection;
mod encoded;

use std::borrow::Cow;
use std::cell::LazyCell;
use std::cmp::Reverse;
use std::fmt::Write;
use std::sync::{Arc, LazyLock, Mutex, OnceLock};

use regex::{Captures, NoExpand, Regex, RegexBuilder};
use serde_json::value::RawValue;

pub use self::detection::MIN_LENGTH;
use self::detection::{Candidate, Scope, UNIQUE_LENGTH, find_candidates};
use super::{RunSecrets, compile_pattern, lock};
use crate::config::ServerConfig;

/// A larger result is not treated as a soft error.
const MAX_SOFT_ERROR_BYTES: usize = 4 << 10;

static FAILURE_WORD: LazyLock<Regex> =
    LazyLock::new(|| compile_pattern(r"(?i-u)\b(?:error|fail|invalid|denied|unauthori|forbidden)"));
/// A JSON string or number.
static JSON_SCALAR: LazyLock<Regex> =
    LazyLock::new(|| compile_pattern(r#""[^"\\]*(?:\\.[^"\\]*)*"|-?[0-9][0-9.eE+-]*"#));

#[derive(Default)]
pub struct Secrets {
    /// The secrets of all servers with `Scope::AllResults`. One server can return another's, for example from a file.
    shared: Arc<SecretList>,
    /// The values of one server that have a narrower scope.
    own: SecretList,
    /// Keeps every new value in `own`. One run's secret must not alter, or be revealed by, another run's results.
    is_private: bool,
}

type SecretList = Mutex<Vec<Arc<Secret>>>;

struct Secret {
    name: String,
    value: String,
    scope: Scope,
    /// Compiled on first use.
    pattern: OnceLock<Regex>,
}

impl Secrets {
    /// Returns the secrets of one server, and shares those that apply to every result with `self`.
    pub fn extend_for_server(&self, config: &ServerConfig) -> Self {
        let secrets = Self { shared: self.shared.clone(), ..Self::default() };
        for Candidate { name, value, scope } in find_candidates(config) {
            secrets.add_with_scope(&name, &value, scope);
        }
        secrets
    }

    /// Returns these secrets with a run's `run_secrets`, their parts, and the values in its resolved `config`.
    pub fn extend_for_run(&self, run_secrets: &RunSecrets, config: &ServerConfig) -> Self {
        let secrets =
            Self { shared: self.shared.clone(), own: lock(&self.own).clone().into(), is_private: true };
        let mut config = config.clone();
        for (name, value) in run_secrets.iter() {
            secrets.add(name, value);
            config.secrets.insert(name.into(), value.into());
        }
        for Candidate { name, value, scope } in find_candidates(&config) {
            secrets.add_with_scope(&name, &value, scope);
        }
        secrets
    }

    /// Adds a value that is known to be a secret, such as an OAuth token.
    pub fn add(&self, name: &str, value: &str) {
        self.add_with_scope(name, value, Scope::AllResults);
    }

    /// As [`Secrets::redact_result`], for text that is not JSON.
    pub fn redact_text(&self, text: &str) -> String {
        replace_secrets(text, &self.select_by_scope(Scope::AllResults), Secret::format_marker)
    }

    /// Replaces every configured value in an error message with `<NAME>`.
    pub fn redact_error(&self, text: &str) -> String {
        // The message of a result with `isError` has already been redacted, in the other format.
        replace_secrets(&text.replace("<redacted:", "<"), &self.select_by_scope(Scope::Errors), |secret| {
            format!("<{}>", secret.name)
        })
    }

    /// The first 300 characters of `text`, on one line. It is redacted first, because a truncated secret would not
    /// match.
    pub fn format_excerpt(&self, text: &str) -> String {
        let text = self.redact_error(text.trim());
        let mut characters = text.chars().map(|c| if c.is_control() { ' ' } else { c });
        let start: String = characters.by_ref().take(300).collect();
        if characters.next().is_some() { start + "..." } else { start }
    }

    /// Replaces each secret in the strings and numbers of `result` with `<redacted:NAME>`. All other bytes are kept.
    pub fn redact_result<'a>(&self, result: &'a RawValue) -> serde_json::Result<Cow<'a, RawValue>> {
        let json = result.get();
        let mut secrets = self.select_by_scope(Scope::SoftErrors);
        let digits = LazyCell::new(|| encoded::extract_digits(json));
        secrets.retain(|secret| {
            (secret.scope == Scope::AllResults
                || json.len() <= MAX_SOFT_ERROR_BYTES && FAILURE_WORD.is_match(json))
                && secret.occurs_in(json, &digits)
        });
        if secrets.is_empty() {
            return Ok(Cow::Borrowed(result));
        }
        // A string is decoded first, because a replacement in its encoded form could split an escape sequence.
        let redacted = JSON_SCALAR.replace_all(json, |scalar: &Captures| {
            let scalar = scalar.get_match().as_str();
            let digits = encoded::extract_digits(scalar);
            if !secrets.iter().any(|secret| secret.occurs_in(scalar, &digits)) {
                return scalar.to_owned();
            }
            let decoded = serde_json::from_str::<String>(scalar);
            let text = replace_secrets(decoded.as_deref().unwrap_or(scalar), &secrets, Secret::format_marker);
            serde_json::Value::String(text).to_string()
        });
        RawValue::from_string(redacted.into_owned()).map(Cow::Owned)
    }

    /// Returns the reason not to send a write, if its `args` contain a marker from [`Secrets::redact_result`].
    pub fn describe_redacted_write(&self, args: &str) -> Option<String> {
        let digits = LazyCell::new(|| encoded::extract_digits(args));
        let secret = self.select_by_scope(Scope::SoftErrors).into_iter().find(|secret| {
            let marker = secret.format_marker();
            args.contains(&marker) || encoded::contains_value(&digits, &marker)
        })?;
        Some(format!(
            "the arguments contain the marker that replaced the secret `{}` in an earlier result; \
             writing it could overwrite the secret",
            secret.name
        ))
    }

    fn add_with_scope(&self, name: &str, value: &str, scope: Scope) {
        // The name goes into text that may itself be JSON.
        let name = name.replace(|c: char| !c.is_alphanumeric() && !"_-.".contains(c), "_");
        // Logs are kept line by line, so each line of a multi-line key is also a secret.
        for part in value.lines().map(str::trim).chain([value]).filter(|part| part.len() >= MIN_LENGTH) {
            let is_key_material = part.len() >= UNIQUE_LENGTH && !part.contains([' ', '"']);
            let scope = if part == value || is_key_material { scope } else { Scope::Errors };
            self.insert(Arc::new(Secret {
                name: name.clone(),
                value: part.into(),
                scope,
                pattern: OnceLock::new(),
            }));
        }
    }

    fn insert(&self, secret: Arc<Secret>) {
        let is_shared = secret.scope == Scope::AllResults && !self.is_private;
        let mut secrets = lock(if is_shared { &self.shared } else { &self.own });
        if !secrets.iter().any(|known| known.value == secret.value && known.scope >= secret.scope) {
            secrets.push(secret);
        }
    }

    /// Sorts longest first, so that no part of a longer secret remains.
    fn select_by_scope(&self, min_scope: Scope) -> Vec<Arc<Secret>> {
        let mut secrets = lock(&self.shared).clone();
        secrets.extend(lock(&self.own).iter().filter(|secret| secret.scope >= min_scope).cloned());
        secrets.sort_by_key(|secret| Reverse(secret.value.len()));
        secrets
    }
}

impl Secret {
    /// `digits` are the base64 digits of `text`.
    fn occurs_in(&self, text: &str, digits: &str) -> bool {
        self.get_pattern().is_match(text) || encoded::contains_value(digits, &self.value)
    }

    fn format_marker(&self) -> String {
        format!("<redacted:{}>", self.name)
    }

    /// Matches the value with any of its characters backslash-escaped (up to three times), percent-encoded or
    /// written as an HTML entity.
    #[expect(
        clippy::expect_used,
        reason = "every character of the value is escaped, and there is no size limit"
    )]
    fn get_pattern(&self) -> &Regex {
        self.pattern.get_or_init(|| {
            let pattern: String = self.value.chars().map(build_character_pattern).collect();
            RegexBuilder::new(&pattern).size_limit(usize::MAX).build().expect("a valid pattern")
        })
    }
}

fn build_character_pattern(character: char) -> String {
    if character.is_ascii_alphanumeric() {
        return character.into();
    }
    let (code, mut percent_encoded, mut unicode_escaped) =
        (u32::from(character), String::new(), String::new());
    for byte in character.to_string().bytes() {
        let _ = write!(percent_encoded, "%(?:25)?{byte:02x}");
    }
    for unit in character.encode_utf16(&mut [0; 2]) {
        let _ = write!(unicode_escaped, r"\\{{1,4}}u{unit:04x}");
    }
    let alias = match character {
        ' ' => r"|\+",
        '\n' => r"|\\{1,4}n",
        '\r' => r"|\\{1,4}r",
        '\t' => r"|\\{1,4}t",
        '&' => "|&amp;",
        '<' => "|&lt;",
        '>' => "|&gt;",
        '"' => "|&quot;",
        _ => "",
    };
    let backslashes = if matches!(character, '"' | '\'' | '\\' | '/') { r"\\{0,7}" } else { "" };
    format!(
        r"(?:(?i-u:{percent_encoded}|{unicode_escaped}|&#0?{code};|&#x{code:x};){alias}|{backslashes}\x{{{code:x}}})"
    )
}

fn replace_secrets(text: &str, secrets: &[Arc<Secret>], format_replacement: fn(&Secret) -> String) -> String {
    let mut text = text.to_owned();
    for secret in secrets {
        // No encoding is shorter than the value, so a long value need not be compiled for a short text.
        if secret.value.len() <= text.len()
            && let Cow::Owned(replaced) =
                secret.get_pattern().replace_all(&text, NoExpand(&format_replacement(secret)))
        {
            text = replaced;
        }
    }
    if secrets.is_empty() {
        return text;
    }
    let digits = encoded::extract_digits(&text);
    for secret in secrets.iter().filter(|secret| encoded::contains_value(&digits, &secret.value)) {
        text = encoded::replace_value(&text, &secret.value, &format_replacement(secret));
    }
    text
}
