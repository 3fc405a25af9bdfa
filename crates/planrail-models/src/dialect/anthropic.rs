//! Anthropic's Messages API.

use std::collections::BTreeMap;

use serde_json::{Value as Json, json};

use super::{
    PartialReply, PreparedRequest, StopReason, StreamParser, build_file_parts, get_opaque_state,
    group_by_role, parse_arguments, parse_tool_call,
};
use crate::error::{ErrorKind, ProviderError};
use crate::json::{JsonExt, append_string, merge_patch, remove_nulls};
use crate::{Attachment, Effort, Message, RequestedCall, Tokens, Turn};

pub(super) fn build_body(prepared: &PreparedRequest) -> Json {
    let add_cache_control = |block| merge_patch(block, json!({"cache_control": {"type": "ephemeral"}}));
    let mut messages = group_by_role(prepared.request.messages.iter().map(build_blocks));
    // Writing to the cache costs extra, and only a tool loop sends its history again.
    if !prepared.request.tools.is_empty()
        && let Some(("user", blocks)) = messages.last_mut()
        && let Some(last) = blocks.last_mut()
    {
        *last = add_cache_control(last.take());
    }
    let messages: Vec<_> =
        messages.iter().map(|(role, blocks)| json!({"role": role, "content": blocks})).collect();
    let output_config = remove_nulls(json!({
        "effort": prepared.config.effort.map(|effort| effort.max(Effort::Low)),
        "format": prepared.get_schema().map(|schema| json!({"type": "json_schema", "schema": schema})),
    }));
    remove_nulls(json!({
        "model": prepared.config.name,
        "system": build_text_block(&prepared.request.system).map(|block| [add_cache_control(block)]),
        "messages": messages,
        "tools": prepared.build_tools(|tool, schema| {
            json!({"name": tool.name, "description": tool.description, "input_schema": schema})
        }),
        "max_tokens": prepared.max_tokens,
        "temperature": prepared.get_temperature(),
        "output_config": (output_config != json!({})).then_some(output_config),
        "stream": true,
    }))
}

fn build_blocks(message: &Message) -> (&'static str, Vec<Json>) {
    match message {
        Message::User(content) => ("user", build_text_block(content).into_iter().collect()),
        Message::Files { text, files } => (
            "user",
            build_file_parts(text, files, |text| json!({"type": "text", "text": text}), build_file_block),
        ),
        Message::ToolResult { call_id, text, is_error, .. } => {
            let block =
                json!({"type": "tool_result", "tool_use_id": call_id, "content": text, "is_error": is_error});
            ("user", vec![block])
        }
        Message::Assistant(turn) => {
            let calls = turn.calls.iter().map(build_tool_use);
            let stored_blocks = get_opaque_state(turn, "anthropic").as_array().cloned();
            (
                "assistant",
                stored_blocks
                    .unwrap_or_else(|| build_text_block(&turn.text).into_iter().chain(calls).collect()),
            )
        }
    }
}

fn build_file_block(file: &Attachment) -> Json {
    let source = json!({"type": "base64", "media_type": file.mime_type, "data": file.data});
    json!({"type": if file.is_pdf() { "document" } else { "image" }, "source": source})
}

fn build_tool_use(call: &RequestedCall) -> Json {
    json!({"type": "tool_use", "id": call.id, "name": call.tool, "input": parse_arguments(call)})
}

/// The API rejects a blank text block.
fn build_text_block(text: &str) -> Option<Json> {
    (!text.trim().is_empty()).then(|| json!({"type": "text", "text": text}))
}

#[derive(Default)]
pub(super) struct AnthropicParser {
    blocks: BTreeMap<Option<u64>, Json>,
    /// Uncached input, cache writes, cache reads and output. Later events update some of them.
    usage: [u64; 4],
    is_truncated: bool,
}

impl StreamParser for AnthropicParser {
    fn handle_event(&mut self, event: &Json, reply: &mut PartialReply) -> Result<(), ProviderError> {
        let delta = &event["delta"];
        match event.get_str("type") {
            "message_start" => self.record_usage(&event["message"]["usage"], reply),
            "content_block_start" => {
                reply.turn.text.push_str(event["content_block"].get_str("text"));
                self.blocks.insert(event.get_u64("index"), event["content_block"].clone());
            }
            "content_block_delta" => {
                reply.turn.text.push_str(delta.get_str("text"));
                if let Some(block) = self.blocks.get_mut(&event.get_u64("index")) {
                    for field in ["text", "thinking", "signature", "partial_json"] {
                        if let Some(delta) = delta[field].as_str() {
                            append_string(block, field, delta);
                        }
                    }
                }
            }
            "message_delta" => {
                self.record_usage(&event["usage"], reply);
                match delta.get_str("stop_reason") {
                    // Compatible servers also send Chat Completions' names.
                    "" | "end_turn" | "stop_sequence" | "tool_use" | "stop" | "tool_calls" => {}
                    "schema_enforcement_failed" => {
                        let message = "wrote a reply that does not match its schema";
                        return Err(ProviderError::new(ErrorKind::InvalidRequest, message));
                    }
                    "max_tokens" | "pause_turn" | "length" => self.is_truncated = true,
                    "refusal" => {
                        let reason = delta["stop_details"]["explanation"].as_str();
                        return Err(ProviderError::refusal(reason.unwrap_or("it gave no reason")));
                    }
                    "model_context_window_exceeded" => {
                        return Err(ProviderError::overflow("filled its window before the reply ended"));
                    }
                    reason => return Err(ProviderError::incomplete(reason)),
                }
            }
            "message_stop" => {
                reply.close(if self.is_truncated { StopReason::Truncated } else { StopReason::Complete })
            }
            _ => {}
        }
        Ok(())
    }

    fn finish(self: Box<Self>, turn: &mut Turn) -> Result<(), ProviderError> {
        let (mut blocks, mut has_opaque_blocks) = (Vec::new(), false);
        for block in self.blocks.into_values() {
            match block.get_str("type") {
                "text" => blocks.extend(build_text_block(block.get_str("text"))),
                "tool_use" => {
                    let field =
                        if block.get_str("partial_json").is_empty() { "input" } else { "partial_json" };
                    let call = parse_tool_call(block.get_str("id"), &block, field);
                    blocks.push(build_tool_use(&call));
                    turn.calls.push(call);
                }
                _ => {
                    has_opaque_blocks = true;
                    blocks.push(block);
                }
            }
        }
        turn.opaque = has_opaque_blocks.then(|| json!({"anthropic": blocks}));
        Ok(())
    }
}

impl AnthropicParser {
    fn record_usage(&mut self, usage: &Json, reply: &mut PartialReply) {
        let fields =
            ["input_tokens", "cache_creation_input_tokens", "cache_read_input_tokens", "output_tokens"];
        for (count, field) in self.usage.iter_mut().zip(fields) {
            *count = usage.get_u64(field).unwrap_or(*count);
        }
        let [uncached, cache_write, cached, output] = self.usage;
        reply.tokens = Tokens {
            input: uncached.saturating_add(cache_write).saturating_add(cached),
            cached,
            cache_write,
            output,
        };
    }
}
