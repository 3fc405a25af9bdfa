//! Finds the URLs and host names in a call's arguments, since a URL can leak data.

use std::collections::{HashMap, HashSet};

use serde_json::Value as Json;

/// The hosts that a text names, each with its paths.
pub type LiteralUrls = HashMap<String, HashSet<String>>;

/// Suffixes that make `name.suffix` a file. None of them is a top-level domain.
const FILE_SUFFIXES: &[&str] = &[
    "txt", "json", "jsonl", "csv", "tsv", "xml", "html", "htm", "pdf", "doc", "docx", "xls", "xlsx", "ppt",
    "pptx", "png", "jpg", "jpeg", "gif", "svg", "webp", "js", "jsx", "ts", "tsx", "css", "toml", "yaml",
    "yml", "log", "lock", "ini", "cfg", "conf", "sql", "db", "cpp", "hpp", "go", "rb", "php", "gz", "tar",
    "wav", "ipynb", "rst",
];

/// Suffixes that make a bare `name.suffix` a site, and not a file or a piece of code.
const SITE_SUFFIXES: &[&str] = &["com", "net", "org", "io", "co", "biz", "xyz", "ru", "cn", "uk", "de", "ly"];

/// Top-level domains that the Public Suffix List lacks, but that private networks and examples use.
const PRIVATE_SUFFIXES: &[&str] = &[
    "corp",
    "example",
    "home",
    "internal",
    "intranet",
    "invalid",
    "lan",
    "local",
    "localhost",
    "onion",
    "test",
];

/// Words in a parameter's name that show its value to be a URL, or to be code or an identifier.
const URL_PARAMETERS: &[&str] = &[
    "url", "urls", "uri", "uris", "link", "links", "href", "host", "hostname", "domain", "address",
    "endpoint",
];
const CODE_PARAMETERS: &[&str] = &[
    "sql",
    "cypher",
    "statement",
    "code",
    "script",
    "expression",
    "expr",
    "jq",
    "selector",
    "where",
    "filter",
    "select",
    "order",
    "sort",
    "table",
    "tables",
    "column",
    "columns",
    "field",
    "fields",
    "symbol",
    "module",
];

/// First words and operators that show a text of several words to be SQL or code.
const CODE_KEYWORDS: &[&str] =
    &["select", "with", "explain", "insert", "update", "delete", "match", "import", "from", "def", "--"];
const CODE_OPERATORS: &[&str] = &[" = ", "==", "=>", "()", ");"];

const MAX_SCHEME_OFFSET: usize = 256;

/// A longer URL is not compared with those that the goal or a plan contains.
const MAX_LITERAL_BYTES: usize = 8192;

/// Punctuation that surrounds a URL and is no part of it.
const PUNCTUATION: [char; 18] =
    ['(', ')', '[', ']', '{', '}', '<', '>', '"', '\'', '`', ',', ';', '.', '!', '?', ':', '*'];

#[derive(Debug, PartialEq, Eq)]
pub struct Url<'a> {
    pub text: &'a str,
    /// All between the scheme and the path, in lower case. It is compared whole, so `good.com@evil.com`
    /// and `good.com\.evil.com` are not `good.com` however a server reads them.
    pub authority: String,
}

impl Url<'_> {
    /// Whether it is definitely a link. A mail address, `README.md` and `os.path` only might be.
    pub fn is_link(&self) -> bool {
        let host = &self.authority;
        // A scheme or a path makes the text longer than its authority.
        !self.text.chars().flat_map(char::to_lowercase).eq(host.chars())
            || is_site(host) && !host.contains('@')
    }

    /// The path, query and fragment, without trailing slashes and punctuation. `None` if the URL is too long.
    pub fn get_path(&self) -> Option<&str> {
        let text = Some(self.text).filter(|text| text.len() <= MAX_LITERAL_BYTES)?;
        let after_scheme = split_scheme(text)?.1.map_or(text, |rest| rest.trim_start_matches(['/', '\\']));
        let path = after_scheme.get(after_scheme.find(['/', '?', '#']).unwrap_or(after_scheme.len())..)?;
        Some(path.trim_end_matches(|c| c == '/' || PUNCTUATION.contains(&c)))
    }

    /// Whether it has a scheme or `www.`, which no identifier has.
    fn has_web_prefix(&self) -> bool {
        self.authority.starts_with("www.") || split_scheme(self.text).is_some_and(|(_, rest)| rest.is_some())
    }

    fn has_subdomain(&self) -> bool {
        self.authority.matches(['.', '。']).nth(1).is_some()
    }
}

/// Every string in a JSON value, keys too.
pub fn list_strings(json: &Json) -> Vec<&str> {
    match json {
        Json::String(text) => vec![text],
        Json::Array(items) => items.iter().flat_map(list_strings).collect(),
        Json::Object(fields) => fields
            .iter()
            .flat_map(|(key, value)| [key.as_str()].into_iter().chain(list_strings(value)))
            .collect(),
        _ => Vec::new(),
    }
}

/// The URLs that a tool could make of `text`, which is part of the argument has_host `parameter`.
pub fn find_in_argument<'a>(text: &'a str, parameter: &str) -> Vec<Url<'a>> {
    let text = text.trim();
    let first = text.split_whitespace().next().unwrap_or_default();
    let first_url = parse_url(first).filter(|url| url.text == first);
    let takes_url = has_word(parameter, URL_PARAMETERS);
    if !takes_url && !first_url.as_ref().is_some_and(Url::has_web_prefix) && is_code(text, parameter) {
        return find_in_code(text);
    }
    // A tool that takes a URL sends all of the argument, whatever spaces or quotes it holds.
    if first_url.is_some() && first.contains(['/', '?']) {
        let authority = parse_url(text).map_or_else(|| text.to_owned(), |whole| whole.authority);
        return vec![Url { text, authority }];
    }
    // Among other words, `order.id` is no host name: it has neither a path nor a subdomain to carry data.
    let is_url = |it: &Url| takes_url || first == text || it.is_link() || it.has_subdomain();
    find_in_prose(text).filter(is_url).collect()
}

fn is_code(text: &str, parameter: &str) -> bool {
    let first_word = text.trim_start_matches('(').split_once(char::is_whitespace).map(|(word, _)| word);
    has_word(parameter, CODE_PARAMETERS)
        || first_word
            .is_some_and(|word| CODE_KEYWORDS.iter().any(|keyword| word.eq_ignore_ascii_case(keyword)))
        || CODE_OPERATORS.iter().any(|operator| text.contains(operator))
}

/// Whether a name in snake case or camel case contains one of these words.
fn has_word(name: &str, words: &[&str]) -> bool {
    let mut spaced = String::new();
    for (previous, c) in [' '].into_iter().chain(name.chars()).zip(name.chars()) {
        spaced.extend((previous.is_lowercase() && c.is_uppercase()).then_some(' '));
        spaced.push(if c.is_alphanumeric() { c.to_ascii_lowercase() } else { ' ' });
    }
    spaced.split(' ').any(|word| words.contains(&word))
}

/// In code, a dotted word is an identifier unless it is definitely a link. Less is needed inside a string literal.
fn find_in_code(text: &str) -> Vec<Url<'_>> {
    let is_link_in_literal = |url: &Url| {
        url.has_web_prefix()
            || url.get_path() != Some("")
            || url.has_subdomain() && !url.authority.contains('@')
    };
    let is_definite_link = |url: &Url| {
        let host = &url.authority;
        url.has_web_prefix()
            || is_link_in_literal(url) && (host.ends_with(".com") || is_site(host) && url.has_subdomain())
    };
    let mut urls = Vec::new();
    let mut remaining = text;
    while let Some((code, rest)) = remaining.split_once(['\'', '"', '`']) {
        let quote = remaining.get(code.len()..=code.len()).unwrap_or_default();
        let Some((literal, rest)) = rest.split_once(quote) else { break };
        urls.extend(find_in_prose(code).filter(is_definite_link));
        urls.extend(find_in_prose(literal).filter(is_link_in_literal));
        remaining = rest;
    }
    urls.extend(find_in_prose(remaining).filter(is_definite_link));
    urls
}

/// The URLs that a reader or a preview could make of `text`.
pub fn find_in_prose(text: &str) -> impl Iterator<Item = Url<'_>> {
    split_words(text).flat_map(|word| {
        let whole = parse_url(word);
        let mut found =
            find_embedded_links(word, whole.as_ref().is_some_and(|it| it.is_link() && it.text == word));
        found.retain(|url| Some(url) != whole.as_ref());
        whole.into_iter().chain(found)
    })
}

/// Collects the words of `texts` that are complete URLs.
pub fn collect_literals<'a>(texts: impl IntoIterator<Item = &'a str>) -> LiteralUrls {
    let mut hosts = LiteralUrls::new();
    for url in texts.into_iter().flat_map(split_words).filter_map(parse_url) {
        let path = url.get_path().map(str::to_owned);
        hosts.entry(url.authority).or_default().extend(path);
    }
    hosts
}

fn split_words(text: &str) -> impl Iterator<Item = &str> {
    let words =
        text.split_whitespace().filter(|word| word.contains(['.', ':', '。']) || word.starts_with("//"));
    words.map(|word| word.trim_matches(PUNCTUATION))
}

/// The links that markup or punctuation joins to other text, as in `<www.example.com|here>`.
/// With `is_whole`, the word itself starts as a link.
fn find_embedded_links(word: &str, is_whole: bool) -> Vec<Url<'_>> {
    // What a link's own path and query hold goes to that link's host.
    let measure_link = |link: &str| {
        link.find(|c: char| !c.is_ascii_alphanumeric() && !"-._~:/?#@&=+%".contains(c)).unwrap_or(link.len())
    };
    let mut found = Vec::new();
    // Some readers end a host at a letter of another script, and some do not.
    let letters: [fn(char) -> bool; 2] = [|c| c.is_ascii_alphanumeric(), char::is_alphanumeric];
    for is_letter in letters.into_iter().take(if word.is_ascii() { 1 } else { 2 }) {
        let is_end = |c: char| !is_letter(c) && !"-.。".contains(c);
        let (mut next, mut covered) = (0, if is_whole { measure_link(word) } else { 0 });
        // Links run to the next quote or bracket, which is searched for once however many links precede it.
        let (mut delimiter, mut link_end) = (0, 0);
        for piece in word.split_inclusive(is_end) {
            next += piece.len();
            let piece = piece.trim_start_matches(['-', '.']);
            let offset = next - piece.len();
            let Some((before, rest)) = word.split_at_checked(offset).filter(|_| offset >= covered) else {
                continue;
            };
            let host = piece.trim_end_matches(is_end).trim_end_matches(['-', '.']).to_lowercase();
            let has_scheme = piece.ends_with(':') && word.get(next..).is_some_and(|it| it.starts_with("//"));
            let has_path = piece.ends_with(['/', '?']) && next < word.len() && is_host(&host);
            let is_mail = piece.ends_with('@')
                || !has_path && before.strip_suffix('@').is_some_and(|name| name.ends_with(is_letter));
            if has_scheme || !is_mail && (is_site(&host) || has_path && !before.ends_with('/')) {
                if offset >= delimiter {
                    let segment = rest.split(['"', '<', '>']).next().unwrap_or(rest);
                    (delimiter, link_end) =
                        (offset + segment.len(), offset + segment.trim_end_matches(PUNCTUATION).len());
                }
                let text = word.get(offset..link_end).unwrap_or_default();
                found.extend(if has_scheme { parse_url(text) } else { Some(Url { text, authority: host }) });
                covered = offset + measure_link(rest);
            }
        }
    }
    found
}

fn is_site(host: &str) -> bool {
    host.starts_with("www.")
        || host.rsplit_once(['.', '。']).is_some_and(|(_, suffix)| SITE_SUFFIXES.contains(&suffix))
}

/// Returns the word from its scheme on and, if it has a scheme or starts with `//`, what follows that.
fn split_scheme(word: &str) -> Option<(&str, Option<&str>)> {
    // A scheme is near the start, and a search of the whole word for each link in it would be quadratic.
    let start = word.get(..word.floor_char_boundary(MAX_SCHEME_OFFSET)).unwrap_or(word);
    let split_at = |separator: &str| {
        let index = start.find(separator)?;
        word.get(..index).zip(word.get(index + separator.len()..))
    };
    let web = split_at(":").filter(|(scheme, _)| {
        ["http", "https", "ws", "wss", "ftp"].iter().any(|known| scheme.eq_ignore_ascii_case(known))
    });
    Some(if let Some((_, rest)) = web {
        (word, Some(rest))
    } else if let Some((before, rest)) = split_at("://").filter(|(before, _)| !before.contains(['.', '/'])) {
        let scheme = before.trim_end_matches(|c: char| c.is_ascii_alphanumeric() || c == '+').len();
        (word.get(scheme..)?, Some(rest))
    } else {
        (word, word.strip_prefix("//").or(word.strip_prefix("\\\\")))
    })
}

fn parse_url(word: &str) -> Option<Url<'_>> {
    let (text, rest) = split_scheme(word)?;
    let authority =
        rest.map_or(word, |rest| rest.trim_start_matches(['/', '\\'])).split(['/', '?', '#']).next()?;
    let is_file_url = text.get(..8).is_some_and(|start| start.eq_ignore_ascii_case("file:///"));
    let has_host = if rest.is_some() {
        !authority.is_empty() && !is_file_url
    } else {
        is_host(authority) && (authority != word || has_known_suffix(&authority.to_lowercase()))
            || word.contains("://")
    };
    has_host.then(|| Url { text, authority: authority.to_lowercase() })
}

/// Whether a bare host name could be resolved. `public.orders` and `os.path` could not.
fn has_known_suffix(host: &str) -> bool {
    let host = host.trim_end_matches('.').replace('。', ".");
    let suffix = host.rsplit('.').next().unwrap_or_default();
    !suffix.bytes().all(|byte| byte.is_ascii_alphabetic())
        || psl::suffix(host.as_bytes()).is_some_and(|suffix| suffix.is_known())
        || PRIVATE_SUFFIXES.contains(&suffix)
}

fn is_host(authority: &str) -> bool {
    let host = authority.rsplit('@').next().unwrap_or_default();
    let host =
        host.rsplit_once(':').filter(|(_, port)| port.parse::<u16>().is_ok()).map_or(host, |(host, _)| host);
    let Some((name, suffix)) = host.trim_end_matches('.').rsplit_once(['.', '。']) else { return false };
    let suffix = suffix.to_lowercase();
    let domain = suffix.starts_with("xn--") || (suffix.len() > 1 && suffix.chars().all(char::is_alphabetic));
    host.parse::<std::net::Ipv4Addr>().is_ok()
        || (domain && name.contains(char::is_alphanumeric) && !FILE_SUFFIXES.contains(&suffix.as_str()))
}
