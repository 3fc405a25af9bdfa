//! Ollama's own `/api/chat`. Its OpenAI-compatible endpoint cannot set the window, and truncates silently.

use serde_json::{Value as Json, json};

use super::{
    PartialReply, PreparedRequest, StopReason, StreamParser, build_function_tool, get_opaque_state,
    parse_arguments, parse_tool_call,
};
use crate::error::ProviderError;
use crate::json::{JsonExt, remove_nulls};
use crate::{Effort, Message, Turn};

/// Computes `num_ctx`. It allows for twice the `estimate`, and grows in powers of two because Ollama reloads the model
/// whenever it changes.
pub(crate) fn compute_window(estimate: u64, max_tokens: u64) -> u64 {
    (2 * estimate + max_tokens).clamp(16_384, 131_072).next_power_of_two()
}

pub(super) fn build_body(prepared: &PreparedRequest) -> Json {
    let system = prepared.get_system_prompt().map(|text| json!({"role": "system", "content": text}));
    let messages: Vec<_> =
        system.into_iter().chain(prepared.request.messages.iter().map(build_message)).collect();
    remove_nulls(json!({
        "model": prepared.config.name,
        "messages": messages,
        "tools": prepared.build_tools(build_function_tool),
        "format": prepared.get_schema(),
        "think": prepared.config.effort.map(|effort| match effort {
            Effort::None => json!(false),
            effort => json!(effort.clamp(Effort::Low, Effort::High)),
        }),
        "options": remove_nulls(json!({
            "num_ctx": prepared.config.context.map_or(prepared.quirks.window, u64::from),
            "num_predict": prepared.max_tokens,
            "temperature": prepared.get_temperature(),
        })),
        "truncate": false,
        "shift": false,
        "stream": true,
    }))
}

fn build_message(message: &Message) -> Json {
    match message {
        Message::User(text) => json!({"role": "user", "content": text}),
        Message::Files { text, files } => {
            json!({"role": "user", "content": text, "images": files.iter().map(|file| &file.data).collect::<Vec<_>>()})
        }
        Message::ToolResult { call_id, tool, text, .. } => {
            json!({"role": "tool", "tool_call_id": call_id, "tool_name": tool, "content": text})
        }
        Message::Assistant(turn) => {
            let calls = (turn.calls.iter()).map(
                |call| json!({"id": call.id, "function": {"name": call.tool, "arguments": parse_arguments(call)}}),
            );
            remove_nulls(json!({
                "role": "assistant",
                "content": turn.text,
                "thinking": get_opaque_state(turn, "ollama"),
                "tool_calls": calls.collect::<Vec<_>>(),
            }))
        }
    }
}

#[derive(Default)]
pub(super) struct OllamaParser {
    thinking: String,
}

impl StreamParser for OllamaParser {
    fn handle_event(&mut self, event: &Json, reply: &mut PartialReply) -> Result<(), ProviderError> {
        let message = &event["message"];
        reply.turn.text.push_str(message.get_str("content"));
        self.thinking.push_str(message.get_str("thinking"));
        let calls = message.get_array("tool_calls").iter();
        reply
            .turn
            .calls
            .extend(calls.map(|call| parse_tool_call(call.get_str("id"), &call["function"], "arguments")));
        if event["done"] == true {
            reply.tokens.input = event.get_u64("prompt_eval_count").unwrap_or(0);
            reply.tokens.cached = event.get_u64("prompt_eval_cached_count").unwrap_or(0);
            reply.tokens.output = event.get_u64("eval_count").unwrap_or(0);
            reply.close(if event.get_str("done_reason") == "length" {
                StopReason::Truncated
            } else {
                StopReason::Complete
            });
        }
        Ok(())
    }

    fn finish(self: Box<Self>, turn: &mut Turn) -> Result<(), ProviderError> {
        turn.opaque = (!self.thinking.is_empty()).then(|| json!({"ollama": self.thinking}));
        Ok(())
    }
}
