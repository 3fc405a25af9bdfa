//! Each provider's events, as it sends them.

use serde_json::{Value as Json, json};

use super::mock::Reply;

pub const DIALECTS: [&str; 5] = ["openai", "openai-responses", "anthropic", "gemini", "ollama"];

pub fn format_data(event: Json) -> String {
    format!("data: {event}\n\n")
}

/// An event of Anthropic or of the Responses API, which name its type twice.
pub fn format_event(kind: &str, mut event: Json) -> String {
    event["type"] = kind.into();
    format!("event: {kind}\n{}", format_data(event))
}

pub fn format_chunk(delta: Json) -> String {
    format_data(json!({"choices": [{"index": 0, "delta": delta, "finish_reason": null}], "usage": null}))
}

pub fn format_finish(reason: &str) -> String {
    format_data(json!({"choices": [{"index": 0, "delta": {}, "finish_reason": reason}]}))
}

pub fn format_usage(usage: Json) -> String {
    format_data(json!({"choices": [], "usage": usage}))
}

pub fn format_done() -> String {
    "data: [DONE]\n\n".into()
}

pub fn format_block(index: u32, start: Json, deltas: &[Json]) -> String {
    let deltas = deltas
        .iter()
        .map(|delta| format_event("content_block_delta", json!({"index": index, "delta": delta})));
    format_event("content_block_start", json!({"index": index, "content_block": start}))
        + &deltas.collect::<String>()
        + &format_event("content_block_stop", json!({"index": index}))
}

pub fn format_parts(parts: Json) -> String {
    format!("data: {}\r\n\r\n", json!({"candidates": [{"content": {"role": "model", "parts": parts}}]}))
}

pub fn format_line(message: Json) -> String {
    format!("{}\n", json!({"model": "m", "message": message, "done": false}))
}

/// Some reasoning, and then `Nama` and `sté 🙏` as text.
pub fn build_opening(dialect: &str) -> Vec<String> {
    let (thought, first, second) = ("Hmm", "Nama", "sté 🙏");
    match dialect {
        "openai-responses" | "azure" => vec![
            format_event(
                "response.created",
                json!({"response": {"status": "in_progress", "error": null, "usage": null}}),
            ),
            format_event("response.reasoning_summary_text.delta", json!({"delta": thought})),
            format_event("response.output_text.delta", json!({"delta": first})),
            format_event("response.output_text.delta", json!({"delta": second})),
            format_event("response.output_text.done", json!({"text": GREETING})),
        ],
        "anthropic" => {
            let usage = json!({
                "input_tokens": 10, "cache_creation_input_tokens": 30, "cache_read_input_tokens": 60, "output_tokens": 1,
            });
            let text = |text| json!({"type": "text_delta", "text": text});
            vec![
                format_event("message_start", json!({"message": {"content": [], "usage": usage}})),
                format_event("ping", json!({})),
                format_block(
                    0,
                    json!({"type": "thinking", "thinking": "", "signature": ""}),
                    &[
                        json!({"type": "thinking_delta", "thinking": thought}),
                        json!({"type": "signature_delta", "signature": "SIGNED"}),
                    ],
                ),
                format_block(1, json!({"type": "text", "text": ""}), &[text(first), text(second)]),
            ]
        }
        "gemini" => vec![
            format_parts(json!([{"text": thought, "thought": true}])),
            format_parts(json!([{"text": first}])),
            format_parts(json!([{"text": second}])),
        ],
        "ollama" => vec![
            format_line(json!({"role": "assistant", "content": "", "thinking": thought})),
            format_line(json!({"role": "assistant", "content": first})),
            format_line(json!({"role": "assistant", "content": second})),
        ],
        _ => vec![
            // Azure opens with no choice, and OpenRouter with a comment.
            format_data(json!({"choices": [], "prompt_filter_results": []})),
            ": OPENROUTER PROCESSING\n\n".into(),
            format_chunk(json!({"role": "assistant", "content": null, "reasoning": thought})),
            format_chunk(json!({"content": first})),
            format_chunk(json!({"content": second})),
        ],
    }
}

/// The end of a reply that read 100 tokens, 60 of them cached, and wrote 7.
pub fn build_ending(dialect: &str, is_truncated: bool) -> Vec<String> {
    let select_reason = |complete, truncated| if is_truncated { truncated } else { complete };
    match dialect {
        "openai-responses" | "azure" => {
            let usage = json!({"input_tokens": 100, "input_tokens_details": {"cached_tokens": 60, "cache_write_tokens": 30}, "output_tokens": 7});
            let details = is_truncated.then(|| json!({"reason": "max_output_tokens"}));
            let response =
                json!({"response": {"error": null, "incomplete_details": details, "usage": usage}});
            vec![format_event(select_reason("response.completed", "response.incomplete"), response)]
        }
        "anthropic" => vec![
            format_event(
                "message_delta",
                json!({"delta": {"stop_reason": select_reason("end_turn", "max_tokens")}, "usage": {"output_tokens": 7}}),
            ),
            format_event("message_stop", json!({})),
        ],
        "gemini" => vec![format_data(json!({
            "candidates": [{"content": {"parts": [{"text": ""}]}, "finishReason": select_reason("STOP", "MAX_TOKENS")}],
            "usageMetadata": {
                "promptTokenCount": 100, "cachedContentTokenCount": 60, "candidatesTokenCount": 5, "thoughtsTokenCount": 2,
            },
        }))],
        "ollama" => {
            let reason = select_reason("stop", "length");
            vec![format!(
                "{}\n",
                json!({"done": true, "done_reason": reason, "prompt_eval_count": 100, "prompt_eval_cached_count": 60, "eval_count": 7})
            )]
        }
        _ => vec![
            format_finish(select_reason("stop", "length")),
            format_usage(
                json!({"prompt_tokens": 100, "completion_tokens": 7, "prompt_tokens_details": {"cached_tokens": 60, "cache_write_tokens": 30}}),
            ),
            format_done(),
        ],
    }
}

pub const GREETING: &str = "Namasté 🙏";

pub fn create_greeting(dialect: &str) -> Reply {
    Reply::stream([build_opening(dialect), build_ending(dialect, false)].concat())
}

/// A reply that continues with `events` after its opening.
pub fn create_stream(dialect: &str, events: impl IntoIterator<Item = String>) -> Reply {
    Reply::stream(build_opening(dialect).into_iter().chain(events))
}
