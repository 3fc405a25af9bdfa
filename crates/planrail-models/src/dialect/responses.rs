//! OpenAI's Responses API, used without state on the server.

use serde_json::{Value as Json, json};

use super::{
    PartialReply, PreparedRequest, StopReason, StreamParser, build_file_parts, get_opaque_state,
    parse_arguments, parse_tool_call,
};
use crate::error::ProviderError;
use crate::json::{JsonExt, remove_nulls};
use crate::{Attachment, Message, Tokens, Turn};

pub(super) fn build_body(prepared: &PreparedRequest) -> Json {
    // Strict mode is the default here, and it would make every optional argument required.
    let tools = prepared.build_tools(|tool, parameters| {
        json!({
            "type": "function", "name": tool.name, "description": tool.description,
            "parameters": parameters, "strict": false,
        })
    });
    // Since GPT-5.6 a cache write costs extra, and by default covers the whole prompt. Only a tool loop resends that.
    let has_breakpoint = tools.is_none()
        && prepared.quirks.sends_cache_breakpoint
        && is_gpt_5_6_or_later(&prepared.config.name);
    // Some models put `instructions` after the input, where it is never cached.
    let system = prepared.get_system_prompt().map(|text| {
        let part =
            json!({"type": "input_text", "text": text, "prompt_cache_breakpoint": {"mode": "explicit"}});
        json!({"role": "system", "content": if has_breakpoint { json!([part]) } else { json!(text) }})
    });
    let input: Vec<_> = system
        .into_iter()
        .chain(
            prepared.request.messages.iter().flat_map(|message| build_items(message, &prepared.config.name)),
        )
        .collect();
    let format = prepared
        .get_schema()
        .map(|schema| json!({"type": "json_schema", "name": "reply", "schema": schema, "strict": true}));
    let includes_reasoning = tools.is_some() && prepared.quirks.sends_optional_fields;
    remove_nulls(json!({
        "model": prepared.config.name,
        "input": input,
        "include": includes_reasoning.then_some(["reasoning.encrypted_content"]),
        "tools": tools,
        "text": format.map(|format| json!({"format": format})),
        "reasoning": prepared.config.effort.map(|effort| json!({"effort": effort})),
        "prompt_cache_options": has_breakpoint.then(|| json!({"mode": "explicit"})),
        "max_output_tokens": get_output_limit(prepared),
        "temperature": prepared.get_temperature(),
        "prompt_cache_key": prepared.get_cache_key(),
        "store": false,
        "stream": true,
    }))
}

/// Reads the version in a name such as `gpt-6.1-sol` or `openai.gpt-6-luna`.
fn is_gpt_5_6_or_later(model: &str) -> bool {
    let version = model.split_once("gpt-").and_then(|(_, rest)| rest.split('-').next()).unwrap_or_default();
    let (major, minor) = version.split_once('.').unwrap_or((version, "0"));
    // Azure writes GPT-3.5 as `gpt-35`.
    major
        .parse::<u8>()
        .ok()
        .zip(minor.parse::<u8>().ok())
        .is_some_and(|version| ((5, 6)..(35, 0)).contains(&version))
}

/// The API rejects a limit below 16.
fn get_output_limit(prepared: &PreparedRequest) -> u64 {
    prepared.max_tokens.max(16)
}

fn build_file_part(file: &Attachment) -> Json {
    if file.is_pdf() {
        json!({"type": "input_file", "filename": format!("{}.pdf", file.name), "file_data": file.to_data_url()})
    } else {
        json!({"type": "input_image", "image_url": file.to_data_url(), "detail": "auto"})
    }
}

fn build_items(message: &Message, model: &str) -> Vec<Json> {
    match message {
        Message::User(text) => vec![json!({"role": "user", "content": text})],
        Message::Files { text, files } => {
            let build_text_part = |text: &str| json!({"type": "input_text", "text": text});
            vec![
                json!({"role": "user", "content": build_file_parts(text, files, build_text_part, build_file_part)}),
            ]
        }
        Message::ToolResult { call_id, text, .. } => {
            vec![json!({"type": "function_call_output", "call_id": call_id, "output": text})]
        }
        Message::Assistant(turn) if let Some(items) = get_opaque_state(turn, "responses").as_array() => {
            items.clone()
        }
        Message::Assistant(turn) => {
            let phase = if turn.calls.is_empty() { "final_answer" } else { "commentary" };
            let phase = is_gpt_5_6_or_later(model).then_some(phase);
            let text = remove_nulls(json!({"role": "assistant", "content": turn.text, "phase": phase}));
            let calls = turn.calls.iter().map(|call| {
let arguments = parse_arguments(call).to_string();
json!({"type": "function_call", "call_id": call.id, "name": call.tool, "arguments": arguments})
});
            (!turn.text.is_empty()).then_some(text).into_iter().chain(calls).collect()
        }
    }
}

pub(super) struct ResponsesParser {
    items: Vec<Json>,
    limit: u64,
    /// Whether the current output item has a `phase` other than `final_answer`.
    is_commentary: bool,
}

impl ResponsesParser {
    pub fn new(prepared: &PreparedRequest) -> Self {
        Self { items: Vec::new(), limit: get_output_limit(prepared), is_commentary: false }
    }
}

impl StreamParser for ResponsesParser {
    fn handle_event(&mut self, event: &Json, reply: &mut PartialReply) -> Result<(), ProviderError> {
        let response = &event["response"];
        let usage = &response["usage"];
        if let (Some(input), Some(output)) = (usage.get_u64("input_tokens"), usage.get_u64("output_tokens")) {
            let [cached, cache_write] = ["cached_tokens", "cache_write_tokens"]
                .map(|field| usage["input_tokens_details"].get_u64(field).unwrap_or(0));
            reply.tokens = Tokens { input, cached, cache_write, output };
        }
        match event.get_str("type") {
            "response.output_item.added" => {
                self.is_commentary = !matches!(event["item"].get_str("phase"), "" | "final_answer");
            }
            "response.output_text.delta" if !self.is_commentary => {
                reply.turn.text.push_str(event.get_str("delta"))
            }
            "response.refusal.done" => return Err(ProviderError::refusal(event.get_str("refusal"))),
            "response.output_item.done" => self.items.push(event["item"].clone()),
            "response.failed" => return Err(ProviderError::from_event(&response["error"])),
            // llama.cpp sends `response.completed` for a truncated reply too.
            "response.completed" if reply.tokens.output >= self.limit => reply.close(StopReason::Truncated),
            "response.completed" => reply.close(StopReason::Complete),
            "response.incomplete" => match response["incomplete_details"].get_str("reason") {
                "content_filter" => {
                    return Err(ProviderError::refusal("the provider's content filter stopped the reply"));
                }
                "" | "max_output_tokens" | "max_tokens" => reply.close(StopReason::Truncated),
                reason => return Err(ProviderError::incomplete(reason)),
            },
            _ => {}
        }
        Ok(())
    }

    fn finish(self: Box<Self>, turn: &mut Turn) -> Result<(), ProviderError> {
        let calls = self.items.iter().filter(|item| item.get_str("type") == "function_call");
        turn.calls = calls.map(|item| parse_tool_call(item.get_str("call_id"), item, "arguments")).collect();
        // Reasoning that is not encrypted into its item refers to state that the server did not store.
        if self.items.iter().any(|item| !item.get_str("encrypted_content").is_empty()) {
            turn.opaque = Some(json!({"responses": self.items}));
        }
        Ok(())
    }
}
