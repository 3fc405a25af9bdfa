//! Decides which values in a server's config are secrets.
//!
//! A config also contains paths, database names and flags, which appear in ordinary results. Replacing one of those
//! would corrupt the result, so each value has a [`Scope`], from its name and its form.

use std::sync::LazyLock;

use base64::prelude::{BASE64_STANDARD, Engine};
use regex::Regex;
use url::Url;

use crate::compile_pattern;
use crate::config::ServerConfig;
use crate::process::INHERITED_VARIABLES;

/// A shorter value, such as `1` or `debug`, occurs in text by chance.
pub const MIN_LENGTH: usize = 6;
const MIN_TOKEN_LENGTH: usize = 8;
/// A value of this length does not occur by chance, whatever its characters.
pub const UNIQUE_LENGTH: usize = 16;

const PASSWORD_SUFFIXES: &[&str] = &["password", "passwd", "passphrase", "secret"];
const PASSWORD_WORDS: &[&str] = &["pass", "pw", "pwd"];
const TOKEN_SUFFIXES: &[&str] = &["token", "apikey", "authorization", "credential", "credentials", "cookie"];
const TOKEN_WORDS: &[&str] = &["key", "keys", "pat", "auth", "bearer", "jwt", "sig", "signature"];
/// Words that make a `key` an identifier, as in `JIRA_PROJECT_KEY`.
const IDENTIFIER_QUALIFIERS: &[&str] =
    &["project", "space", "issue", "sort", "primary", "partition", "public", "cache", "object", "routing"];
/// A name that ends with one of these describes a secret and is not one, as `TOKEN_FILE` does.
#[rustfmt::skip]
const METADATA_WORDS: &[&str] = &[
    "id", "ids", "name", "user", "username", "email", "file", "path", "dir", "directory", "folder", "url", "uri", "host",
    "domain", "endpoint", "mode", "type", "method", "provider", "scheme", "scope", "scopes", "prefix", "field", "region",
    "enabled", "limit", "ttl", "timeout", "version", "model", "sha", "commit", "hash", "ref", "sid", "bucket",
];
/// Default passwords that are also ordinary words, or keys of an MCP result.
#[rustfmt::skip]
const COMMON_WORDS: &[&str] = &[
    "password", "secret", "postgres", "default", "example", "disabled", "enabled", "required", "optional", "content",
    "result", "resource",
];

static NAME_WORD: LazyLock<Regex> = LazyLock::new(|| compile_pattern("[A-Z]?[a-z]+|[A-Z]+"));
static TOKEN_PREFIX: LazyLock<Regex> = LazyLock::new(|| {
    compile_pattern(
        r"^(?:[sr]k[-_]|gh[opsur]_|github_pat_|glpat-|xox[a-z]-|xapp-|AIza|eyJ|hf_|ntn_|tvly-)\S+$",
    )
});
static AUTHORIZATION: LazyLock<Regex> =
    LazyLock::new(|| compile_pattern(r"^(?i:bearer|basic|token|bot|apikey) +(\S+)$"));
static BASIC_CREDENTIALS: LazyLock<Regex> =
    LazyLock::new(|| compile_pattern(r"\b(?i:basic) +([A-Za-z0-9+/]+=*)"));
/// `name=value` or `"name": "value"`, as in a flag, a query, a connection string or JSON.
static ASSIGNMENT: LazyLock<Regex> = LazyLock::new(|| {
    compile_pattern(
        r#"([A-Za-z][A-Za-z0-9_-]*)"? *[=:] *(?:"((?:[^"\\]|\\.)*)"|((?:Bearer |Basic )?[^\s;&"?{]+))"#,
    )
});

/// The text from which a value is removed. Each scope includes the ones before it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Scope {
    /// Error messages. This is the scope of a value that is probably not a secret.
    Errors,
    /// Short results that mention a failure. The name is that of a secret, and the value could be ordinary data.
    SoftErrors,
    AllResults,
}

pub struct Candidate {
    pub name: String,
    pub value: String,
    pub scope: Scope,
}

#[derive(Clone, Copy, PartialEq)]
enum NameKind {
    Password,
    Token,
    Metadata,
    Other,
}

pub fn find_candidates(config: &ServerConfig) -> Vec<Candidate> {
    let variables = config.secrets.iter().chain(&config.env);
    let settings =
        variables.filter(|(name, _)| !INHERITED_VARIABLES.contains(&name.as_str())).chain(&config.headers);
    let mut pairs: Vec<(String, String)> =
        settings.map(|(name, value)| (name.clone(), value.clone())).collect();
    pairs.extend(config.oauth.client_secret.clone().map(|secret| ("client_secret".into(), secret)));
    if let Some(url) = config.url.as_deref().and_then(|url| Url::parse(url).ok()) {
        pairs.extend(url.query_pairs().into_owned());
    }
    // The values above are removed from errors whatever they are. The parts below are removed only if they are secrets.
    let setting_count = pairs.len();
    let texts: Vec<_> =
        pairs.iter().map(|(_, value)| value).chain(&config.args).chain(&config.url).cloned().collect();
    pairs.extend(texts.iter().flat_map(|text| extract_parts(text)));
    for [flag, value] in config.args.array_windows() {
        if flag.starts_with("--") && !flag.contains('=') && !value.starts_with('-') {
            pairs.push((flag.trim_start_matches('-').into(), value.clone()));
        }
    }

    // A password that is also the user's or the database's name appears in results as that name.
    let is_identifier = |value: &str| {
        pairs
            .iter()
            .any(|(name, other)| other == value && value.len() < UNIQUE_LENGTH && is_identifier_name(name))
    };
    let mut candidates = Vec::new();
    for (index, (name, value)) in pairs.iter().enumerate() {
        // The token of `Bearer TOKEN` also appears alone.
        let token = AUTHORIZATION.captures(value).and_then(|captures| captures.get(1));
        if token.is_some() {
            candidates.push(Candidate { name: name.clone(), value: value.clone(), scope: Scope::Errors });
        }
        let (value, kind) = match token {
            Some(token) => (token.as_str(), NameKind::Token),
            None => (value.trim(), classify_name(name)),
        };
        let scope = if is_identifier(value) { Scope::Errors } else { classify_value(name, kind, value) };
        if index < setting_count || scope > Scope::Errors {
            candidates.push(Candidate { name: name.clone(), value: value.into(), scope });
        }
    }
    candidates
}

/// The named values inside `text`.
fn extract_parts(text: &str) -> Vec<(String, String)> {
    let assignments = ASSIGNMENT.captures_iter(text).map(|captures| {
        let (_, [name, value]) = captures.extract();
        (name.to_owned(), serde_json::from_str(&format!("\"{value}\"")).unwrap_or_else(|_| value.to_owned()))
    });
    let mut parts: Vec<_> = assignments.collect();
    if let Some(captures) = BASIC_CREDENTIALS.captures(text)
        && let (_, [token]) = captures.extract()
        && let Ok(credentials) = BASE64_STANDARD.decode(token)
        && let Some((username, password)) = String::from_utf8_lossy(&credentials).split_once(':')
    {
        // Some APIs take a key as the user name, with no password.
        let name = if password.is_empty() { "token" } else { "username" };
        parts.extend([(name.into(), username.into()), ("password".into(), password.into())]);
    }
    // A URL is the whole text, or the value of a flag.
    let urls: Vec<_> = text.split_once('=').map(|(_, value)| value).into_iter().chain([text]).collect();
    for url in urls.into_iter().filter_map(|url| Url::parse(url).ok()) {
        // As a query pair, the password is percent-decoded.
        let pair = format!(
            "password={}",
            url.password().unwrap_or_default().replace('+', "%2B").replace('&', "%26")
        );
        parts.extend(url::form_urlencoded::parse(pair.as_bytes()).into_owned());
        parts.push(("username".into(), url.username().into()));
        parts.push(("database".into(), url.path().trim_start_matches('/').into()));
        parts.extend(url.query_pairs().into_owned());
    }
    parts
}

fn split_name(name: &str) -> Vec<String> {
    NAME_WORD.find_iter(name).map(|word| word.as_str().to_lowercase()).collect()
}

fn is_identifier_name(name: &str) -> bool {
    split_name(name)
        .last()
        .is_some_and(|word| ["user", "username", "name", "db", "database"].contains(&word.as_str()))
}

fn classify_name(name: &str) -> NameKind {
    let words = split_name(name);
    let has_word = |list: &[&str]| words.iter().any(|word| list.contains(&word.as_str()));
    let has_suffix =
        |list: &[&str]| words.iter().any(|word| list.iter().any(|suffix| word.ends_with(suffix)));
    let is_identifier_key = words
        .array_windows()
        .any(|[first, second]| IDENTIFIER_QUALIFIERS.contains(&first.as_str()) && second.starts_with("key"));
    if is_identifier_key || words.last().is_some_and(|word| METADATA_WORDS.contains(&word.as_str())) {
        NameKind::Metadata
    } else if has_suffix(PASSWORD_SUFFIXES) || has_word(PASSWORD_WORDS) {
        NameKind::Password
    } else if has_suffix(TOKEN_SUFFIXES) || has_word(TOKEN_WORDS) {
        NameKind::Token
    } else {
        NameKind::Other
    }
}

fn classify_value(name: &str, kind: NameKind, value: &str) -> Scope {
    let is_long = value.len() >= UNIQUE_LENGTH;
    let is_path = ["/", "./", "../", "~/"].iter().any(|prefix| value.starts_with(prefix))
        && (value.contains('.') || !has_mixed_characters(value))
        || value.get(1..3) == Some(":\\");
    if is_path || COMMON_WORDS.contains(&value.to_lowercase().as_str()) {
        return Scope::Errors;
    }
    let is_number = value.bytes().all(|byte| byte.is_ascii_digit());
    // A service issues a token, in the alphabet of RFC 6750. A user chooses a password, with any characters.
    let is_token = value.len() >= MIN_TOKEN_LENGTH
        && value.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"-._~+/=:".contains(&byte));
    let is_random = value.bytes().all(|byte| byte.is_ascii_alphanumeric())
        && (value.len() >= 20 && has_mixed_characters(value)
            || value.len() >= 32 && value.bytes().all(|byte| byte.is_ascii_hexdigit()));
    let is_webhook = name.to_lowercase().contains("webhook") && value.starts_with("https://");
    match kind {
        NameKind::Password | NameKind::Token if is_long => Scope::AllResults,
        NameKind::Password if !is_number => Scope::AllResults,
        NameKind::Token if is_token && !is_number => Scope::AllResults,
        NameKind::Password | NameKind::Token => Scope::SoftErrors,
        NameKind::Other if is_random || is_long && TOKEN_PREFIX.is_match(value) => Scope::AllResults,
        _ if is_webhook => Scope::AllResults,
        _ => Scope::Errors,
    }
}

fn has_mixed_characters(value: &str) -> bool {
    [u8::is_ascii_lowercase, u8::is_ascii_uppercase, u8::is_ascii_digit]
        .iter()
        .all(|is_in_class| value.as_bytes().iter().any(is_in_class))
}
