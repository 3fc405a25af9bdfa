//! Parses the tool calls in a reply.
//!
//! Qwen writes each call between `<tool_call>` tags, SmolLM2 writes a list between one pair, and Llama 3 writes
//! one bare object.

use planrail_core::model::{RequestedCall, Turn};
use serde::Deserialize;
use serde_json::Deserializer;
use serde_json::value::RawValue;

pub(crate) const OPENING_TAG: &str = "<tool_call>";
pub(crate) const CLOSING_TAG: &str = "</tool_call>";

#[derive(Deserialize)]
struct Call<'a> {
    name: String,
    #[serde(borrow, alias = "parameters")]
    arguments: Option<&'a RawValue>,
}

/// Splits `reply` into its text and its calls, whose ids start after `previous_call_count`.
///
/// A malformed call is kept with an empty name, so that the model receives an error and the text is not treated as an
/// answer.
pub(crate) fn parse_reply(reply: &str, previous_call_count: usize) -> Turn {
    let mut turn = Turn::default();
    let mut add_call = |tool: String, args: &str| {
        let id = format!("call_{}", previous_call_count + turn.calls.len() + 1);
        turn.calls.push(RequestedCall { id, tool, args: args.to_owned() });
    };
    if let Ok(Call { name, arguments: Some(arguments) }) = serde_json::from_str(reply)
        && reply.trim_start().starts_with('{')
    {
        add_call(name, arguments.get());
        return turn;
    }

    let mut text = String::new();
    let mut rest = reply;
    while let Some((before, after)) = rest.split_once(OPENING_TAG) {
        text += before;
        if let Some((calls, after)) = parse_leading_calls(after) {
            for call in calls {
                add_call(call.name, call.arguments.map_or("{}", RawValue::get));
            }
            rest = after.trim_start().trim_start_matches(CLOSING_TAG);
        } else {
            let (malformed, after) = after.split_once(CLOSING_TAG).unwrap_or((after, ""));
            add_call(String::new(), malformed.trim());
            rest = after;
        }
    }
    turn.text = (text + rest).trim().to_owned();
    turn
}

/// The JSON decides where the calls end, since an argument may contain the closing tag.
fn parse_leading_calls(text: &str) -> Option<(Vec<Call<'_>>, &str)> {
    let mut values = Deserializer::from_str(text).into_iter::<&RawValue>();
    let json = values.next()?.ok()?.get();
    let calls = if json.starts_with('[') {
        serde_json::from_str(json).ok()?
    } else {
        vec![serde_json::from_str(json).ok()?]
    };
    Some((calls, text.get(values.byte_offset()..)?))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn assert_parses_to(reply: &str, text: &str, calls: &[(&str, &str)]) {
        let turn = parse_reply(reply, 0);
        let actual: Vec<_> = turn.calls.iter().map(|call| (call.tool.as_str(), call.args.as_str())).collect();
        assert_eq!((turn.text.as_str(), actual.as_slice()), (text, calls));
    }

    #[test]
    fn parses_each_model_family_format() {
        let both = [("a", r#"{"x": 1.10}"#), ("b", "{}")];
        assert_parses_to(
            r#"<tool_call>[{"name": "a", "arguments": {"x": 1.10}}, {"name": "b"}]</tool_call>"#,
            "",
            &both,
        );
        let qwen = "Sure.\n<tool_call>\n{\"name\": \"a\", \"arguments\": {\"x\": 1.10}}\n</tool_call>\n\
                    <tool_call>\n{\"name\": \"b\", \"arguments\": {}}\n</tool_call>";
        assert_parses_to(qwen, "Sure.", &both);
        assert_parses_to(r#"{"name": "a", "parameters": {"x": 1}}"#, "", &[("a", r#"{"x": 1}"#)]);
    }

    #[test]
    fn argument_may_contain_the_closing_tag() {
        let reply = r#"<tool_call>{"name": "a", "arguments": {"x": "</tool_call>"}}</tool_call>"#;
        assert_parses_to(reply, "", &[("a", r#"{"x": "</tool_call>"}"#)]);
    }

    #[test]
    fn an_answer_in_json_is_text() {
        assert_parses_to(r#"{"name": "Asha"}"#, r#"{"name": "Asha"}"#, &[]);
        assert_parses_to(r#"["a", "b"]"#, r#"["a", "b"]"#, &[]);
    }

    #[test]
    fn malformed_call_is_not_text() {
        assert_parses_to(r#"<tool_call>[{"name": "a", </tool_call>"#, "", &[("", r#"[{"name": "a","#)]);
    }

    #[test]
    fn ids_continue_from_previous_calls() {
        assert_eq!(parse_reply(r#"<tool_call>{"name": "a"}"#, 2).calls[0].id, "call_3");
    }
}
