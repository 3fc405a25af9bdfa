//! Parses a model's reply: skips its reasoning, and finds its code or its value. Incomplete text is never repaired.

use std::ops::Range;

use planrail_lang::{Data, ErrorClass, RuntimeError, Value, schema};
use serde_json::Value as Json;

use crate::prompts::ask::{NOT_FOUND, is_string_schema};

const REASONING_TAGS: [(&str, &str); 2] = [("<think>", "</think>"), ("<thinking>", "</thinking>")];

/// The location of the plan in a complete or partial reply.
#[derive(Debug, PartialEq, Eq)]
pub struct Code {
    /// In bytes.
    pub range: Range<usize>,
    /// Another block of code follows, so it is not clear which is the plan.
    pub is_ambiguous: bool,
}

/// The reply without its reasoning. It is empty while the reasoning is still open.
pub fn strip_reasoning(reply: &str) -> &str {
    reply.get(find_reasoning_end(reply)..).unwrap_or_default().trim()
}

/// The first fenced block of code or, with no fence, all text after the reasoning.
pub fn find_code(reply: &str) -> Code {
    let start = find_reasoning_end(reply);
    let mut fences =
        list_unquoted_lines(reply, start).filter(|(_, line)| line.trim_start().starts_with("```"));
    let mut blocks = std::iter::from_fn(|| {
        let (offset, line) = fences.next()?;
        let end = fences.next().map_or(reply.len(), |(end, _)| end);
        let language = line.trim().trim_start_matches('`').trim().to_ascii_lowercase();
        Some((offset + line.len()..end, language))
    })
    .filter(|(range, language)| {
        !range.is_empty() && !matches!(language.as_str(), "text" | "txt" | "output" | "plaintext" | "console")
    })
    .map(|(range, _)| range);
    match blocks.next() {
        Some(range) => Code { range, is_ambiguous: blocks.next().is_some() },
        None => {
            // A lone fence with nothing after it yet, or at the end of a bare plan, is not part of the plan.
            let fence =
                list_unquoted_lines(reply, start).find(|(_, line)| line.trim_start().starts_with("```"));
            Code { range: start..fence.map_or(reply.len(), |(offset, _)| offset), is_ambiguous: false }
        }
    }
}

/// Whether the code offset `code_start` in an unfinished reply may be a draft inside reasoning.
///
/// Some chat templates put the opening tag in the prompt, so prose is reasoning until a closing tag or the reply's end.
pub fn may_be_reasoning(reply: &str, code_start: usize) -> bool {
    let start = find_reasoning_end(reply);
    let preamble = reply.get(start..code_start).unwrap_or_default();
    match start {
        0 => preamble.lines().map(str::trim).any(|line| !line.is_empty() && !line.starts_with("```")),
        _ => REASONING_TAGS.iter().any(|(open, _)| preamble.contains(open)),
    }
}

/// What follows `marker`, if `text` starts with it: `NOT FOUND: no such row`.
pub fn strip_marker<'a>(text: &'a str, marker: &str) -> Option<&'a str> {
    let rest = text.trim_start_matches(['*', '`', '"', ' ']).strip_prefix(marker)?;
    Some(rest.trim_start_matches(['*', '`', '"', ':', '.', '-', ' ', '\n']).trim_end())
}

/// Why a reply has no value.
pub(crate) enum ValueError {
    /// With the model's reason, which may be empty.
    Abstained(String),
    SchemaMismatch(RuntimeError),
}

impl ValueError {
    pub fn into_runtime_error(self, builtin: &str) -> RuntimeError {
        let create_error = |problem| RuntimeError::new(ErrorClass::Tool, format!("`{builtin}` {problem}"));
        match self {
            Self::Abstained(reason) if reason.is_empty() => create_error("found no answer"),
            Self::Abstained(reason) => create_error("found no answer").with_detail(reason),
            Self::SchemaMismatch(error) => {
                create_error("gave a value that does not fit `returns`").with_detail(error.to_string())
            }
        }
    }
}

/// Parses the answer of `ask` or `explore`, and validates it against the schema `returns`.
pub(crate) fn parse_value(reply: &str, returns: &Json) -> Result<Value, ValueError> {
    let text = strip_reasoning(reply);
    if let Some(reason) =
        strip_marker(text, NOT_FOUND).or(text.is_empty().then_some("the model's reply was empty"))
    {
        return Err(ValueError::Abstained(reason.to_owned()));
    }
    if is_string_schema(returns) {
        return Ok(text.into());
    }
    let code = text.get(find_code(text).range).unwrap_or_default();
    let root = Value::from_json(code.trim()).map_err(ValueError::SchemaMismatch)?;
    let answer = root.get_field("answer").filter(|_| root.get_child(1).is_none());
    let validate = |value: &Value| {
        schema::validate_value(returns, value).map(|()| value.clone()).map_err(ValueError::SchemaMismatch)
    };
    match answer {
        _ if matches!(answer.unwrap_or(&root).data, Data::None) => Err(ValueError::Abstained(String::new())),
        Some(answer) => validate(answer).or_else(|error| validate(&root).map_err(|_| error)),
        None => validate(&root),
    }
}

/// Parses the first word of a prose check's reply.
pub(crate) fn parse_verdict(reply: &str) -> Option<bool> {
    let word = strip_reasoning(reply).split(|c: char| !c.is_alphabetic()).find(|word| !word.is_empty())?;
    match word.to_ascii_lowercase().as_str() {
        "yes" | "true" => Some(true),
        "no" | "false" => Some(false),
        _ => None,
    }
}

/// Whether `reply` closes reasoning that it never opened.
pub(crate) fn has_unopened_reasoning(reply: &str) -> bool {
    let reasoning = reply.get(..find_reasoning_end(reply)).unwrap_or_default();
    !reasoning.is_empty() && REASONING_TAGS.iter().all(|(open, _)| !reasoning.contains(open))
}

/// The offset after the reply's reasoning, or 0 if it has none.
pub(crate) fn find_reasoning_end(reply: &str) -> usize {
    for (open, close) in REASONING_TAGS {
        if reply.trim_start().starts_with(open) {
            return reply.find(close).map_or(reply.len(), |offset| offset + close.len());
        }
    }
    // Some chat templates put the opening tag in the prompt. Within a line of code, the tag is only text.
    let unopened = list_unquoted_lines(reply, 0).find_map(|(offset, line)| {
        let (_, close) = REASONING_TAGS.into_iter().find(|(open, close)| {
            !line.contains(open) && (line.trim_start().starts_with(close) || line.trim_end().ends_with(close))
        })?;
        Some(offset + line.find(close)? + close.len())
    });
    unopened.unwrap_or(0)
}

/// Each line from `start` on that does not begin inside a triple-quoted string, with its offset.
fn list_unquoted_lines(reply: &str, start: usize) -> impl Iterator<Item = (usize, &str)> {
    let (mut offset, mut open) = (start, None);
    reply.get(start..).unwrap_or_default().split_inclusive('\n').filter_map(move |line| {
        let item = open.is_none().then_some((offset, line));
        offset += line.len();
        let mut rest = line;
        loop {
            let quotes = ["\"\"\"", "'''"].into_iter().filter(|quote| open.is_none_or(|open| open == *quote));
            let Some((found, quote)) = quotes.filter_map(|quote| Some((rest.find(quote)?, quote))).min()
            else {
                break;
            };
            open = open.xor(Some(quote));
            rest = rest.get(found + quote.len()..).unwrap_or_default();
        }
        item
    })
}
