//! OpenAI's Chat Completions, and the servers that implement it.

use serde_json::{Value as Json, json};

use super::{
    PartialReply, PreparedRequest, StopReason, StreamParser, build_file_parts, build_function_tool,
    get_opaque_state, parse_arguments, parse_tool_call,
};
use crate::error::{ProviderError, find_error};
use crate::json::{JsonExt, append_string, merge_patch, remove_nulls};
use crate::{Attachment, Form, Message, Tokens, Turn};

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Flavor {
    OpenAi,
    Azure,
    OpenRouter,
    Vllm,
    LlamaCpp,
}

pub(super) fn build_body(prepared: &PreparedRequest, flavor: Flavor) -> Json {
    let system = prepared.get_system_prompt().map(|text| json!({"role": "system", "content": text}));
    let mut messages: Vec<_> =
        system.into_iter().chain(prepared.request.messages.iter().map(build_message)).collect();
    // The other models on OpenRouter cache a prompt's prefix automatically. Only a tool loop resends its history.
    if flavor == Flavor::OpenRouter && prepared.config.name.starts_with("anthropic/") {
        messages
            .first_mut()
            .filter(|message| message["role"] == "system")
            .into_iter()
            .for_each(add_cache_control);
        messages
            .last_mut()
            .filter(|_| !prepared.request.tools.is_empty())
            .into_iter()
            .for_each(add_cache_control);
    }
    let (effort_field, effort) = match prepared.config.effort {
        Some(effort) if flavor == Flavor::OpenRouter => ("reasoning", json!({"effort": effort})),
        effort => ("reasoning_effort", json!(effort)),
    };
    let limit =
        if prepared.quirks.uses_max_completion_tokens { "max_completion_tokens" } else { "max_tokens" };
    let (form_field, form) = match &prepared.form {
        Some(Form::Grammar(grammar)) if flavor == Flavor::Vllm => {
            ("structured_outputs", json!({"grammar": grammar}))
        }
        Some(Form::Grammar(grammar)) => ("grammar", json!(grammar)),
        Some(Form::Json(schema)) => {
            let format =
                json!({"name": "reply", "schema": schema, "strict": prepared.is_strict.then_some(true)});
            ("response_format", json!({"type": "json_schema", "json_schema": remove_nulls(format)}))
        }
        None => ("response_format", Json::Null),
    };
    remove_nulls(json!({
        "model": prepared.config.name,
        "messages": messages,
        "tools": prepared.build_tools(build_function_tool),
        limit: prepared.max_tokens,
        "temperature": prepared.get_temperature(),
        "stream": true,
        "stream_options": prepared.quirks.sends_optional_fields.then(|| json!({"include_usage": true})),
        "prompt_cache_key": prepared.get_cache_key(),
        effort_field: effort,
        form_field: form,
    }))
}

fn add_cache_control(message: &mut Json) {
    if let Some(text) = message["content"].as_str().filter(|text| !text.is_empty()) {
        message["content"] = json!([{"type": "text", "text": text, "cache_control": {"type": "ephemeral"}}]);
    } else if let Some(last_part) = message["content"].as_array_mut().and_then(|parts| parts.last_mut()) {
        last_part["cache_control"] = json!({"type": "ephemeral"});
    }
}

fn build_file_part(file: &Attachment) -> Json {
    if file.is_pdf() {
        json!({"type": "file", "file": {"filename": format!("{}.pdf", file.name), "file_data": file.to_data_url()}})
    } else {
        json!({"type": "image_url", "image_url": {"url": file.to_data_url()}})
    }
}

fn build_message(message: &Message) -> Json {
    match message {
        Message::User(text) => json!({"role": "user", "content": text}),
        Message::Files { text, files } => {
            let parts =
                build_file_parts(text, files, |text| json!({"type": "text", "text": text}), build_file_part);
            json!({"role": "user", "content": parts})
        }
        Message::ToolResult { call_id, text, .. } => {
            json!({"role": "tool", "tool_call_id": call_id, "content": text})
        }
        Message::Assistant(turn) if turn.calls.is_empty() => {
            json!({"role": "assistant", "content": turn.text})
        }
        Message::Assistant(turn) => {
            let opaque = get_opaque_state(turn, "chat");
            let calls = turn.calls.iter().enumerate().map(|(index, call)| {
                let function = json!({"name": call.tool, "arguments": parse_arguments(call).to_string()});
                let fields = json!({"id": call.id, "type": "function", "function": function});
                merge_patch(opaque.get_array("calls").get(index).cloned().unwrap_or_default(), fields)
            });
            let fields = json!({
                "role": "assistant",
                "content": Some(&turn.text).filter(|text| !text.is_empty()),
                "tool_calls": calls.collect::<Vec<_>>(),
            });
            merge_patch(opaque["message"].clone(), fields)
        }
    }
}

#[derive(Default)]
pub(super) struct ChatParser {
    /// The accumulated tool calls, with any nonstandard fields, such as a signature.
    calls: Vec<Json>,
    /// DeepSeek and Kimi reject a history of calls without it.
    reasoning: String,
    /// The name of the field that contains `reasoning`, where vLLM has renamed it.
    renamed_reasoning_field: Option<&'static str>,
    is_vllm: bool,
    /// OpenRouter's signed reasoning.
    details: Vec<Json>,
    /// Gemini's signature, when it is not on a call.
    extra_content: Option<Json>,
    refusal: String,
}

impl StreamParser for ChatParser {
    fn handle_event(&mut self, event: &Json, reply: &mut PartialReply) -> Result<(), ProviderError> {
        let usage = &event["usage"];
        if let Some(input) = usage.get_u64("prompt_tokens") {
            let cached = usage["prompt_tokens_details"].get_u64("cached_tokens");
            let cached =
                cached.or(usage.get_u64("prompt_cache_hit_tokens")).or(event["timings"].get_u64("cache_n"));
            // Gemini and xAI count reasoning in the total alone.
            let non_prompt_tokens = usage.get_u64("total_tokens").map(|total| total.saturating_sub(input));
            let output = usage.get_u64("completion_tokens").max(non_prompt_tokens);
            let cache_write = usage["prompt_tokens_details"].get_u64("cache_write_tokens").unwrap_or(0);
            reply.tokens =
                Tokens { input, cached: cached.unwrap_or(0), cache_write, output: output.unwrap_or(0) };
        }

        let Some(choice) = event.get_array("choices").first() else { return Ok(()) };
        if let Some(error) = find_error(choice) {
            return Err(ProviderError::from_event(error));
        }
        // A server that does not stream sends the whole message.
        let delta = choice.get("delta").unwrap_or(&choice["message"]);
        reply.turn.text.push_str(delta.get_str("content"));
        reply.turn.text.extend(delta.get_array("content").iter().map(|part| part.get_str("text")));
        self.refusal.push_str(delta.get_str("refusal"));
        if self.is_vllm && !delta.get_str("reasoning").is_empty() {
            self.renamed_reasoning_field = Some("reasoning");
        }
        self.reasoning.push_str(delta.get_str(self.get_reasoning_field()));
        self.extra_content = delta.get("extra_content").cloned().or(self.extra_content.take());
        delta.get_array("reasoning_details").iter().for_each(|delta| self.merge_detail_delta(delta));
        delta
            .get_array("tool_calls")
            .iter()
            .filter(|delta| delta.is_object())
            .for_each(|delta| self.merge_call_delta(delta));

        reply.stop = match choice.get_str("finish_reason") {
            "" => reply.stop,
            "length" | "max_tokens" => Some(StopReason::Truncated),
            "content_filter" => {
                return Err(ProviderError::refusal("the provider's content filter stopped the reply"));
            }
            "model_length" | "model_context_window_exceeded" => {
                return Err(ProviderError::overflow("filled its window before the reply ended"));
            }
            reason @ ("error" | "abort" | "network_error" | "insufficient_system_resource") => {
                return Err(ProviderError::transient(format!("broke off its reply with `{reason}`")));
            }
            _ => reply.stop.or(Some(StopReason::Complete)),
        };
        Ok(())
    }

    fn finish(self: Box<Self>, turn: &mut Turn) -> Result<(), ProviderError> {
        if !self.refusal.is_empty() {
            return Err(ProviderError::refusal(&self.refusal));
        }
        turn.calls = self
            .calls
            .iter()
            .map(|call| parse_tool_call(call.get_str("id"), &call["function"], "arguments"))
            .collect();
        let reasoning_field = self.get_reasoning_field();
        let message = remove_nulls(json!({
            reasoning_field: Some(self.reasoning).filter(|text| !text.is_empty()),
            "reasoning_details": Some(self.details).filter(|details| !details.is_empty()),
            "extra_content": self.extra_content,
        }));
        let standard_fields =
            json!({"index": null, "id": null, "type": null, "function": {"name": null, "arguments": null}});
        let calls: Vec<_> =
            self.calls.into_iter().map(|call| merge_patch(call, standard_fields.clone())).collect();
        if message != json!({}) || calls.iter().any(|call| *call != json!({"function": {}})) {
            turn.opaque = Some(json!({"chat": {"message": message, "calls": calls}}));
        }
        Ok(())
    }
}

impl ChatParser {
    pub fn new(flavor: Flavor) -> Self {
        Self { is_vllm: flavor == Flavor::Vllm, ..Self::default() }
    }

    fn get_reasoning_field(&self) -> &'static str {
        self.renamed_reasoning_field.unwrap_or("reasoning_content")
    }

    fn merge_call_delta(&mut self, delta: &Json) {
        // Some servers give every call the same index, or none. A name under another id starts a call too.
        let has_name = |call: &Json| !call["function"].get_str("name").is_empty();
        let existing_call =
            self.calls.iter_mut().rfind(|call| call["index"] == delta["index"]).filter(|call| {
                let has_other_id = !["", call.get_str("id")].contains(&delta.get_str("id"));
                let lacks_identity = delta["index"].is_null() && delta.get_str("id").is_empty();
                !(has_name(delta) && has_name(call) && (has_other_id || lacks_identity))
            });
        match existing_call {
            Some(call) => merge_delta(call, delta, &["arguments"]),
            None => self.calls.push(delta.clone()),
        }
    }

    fn merge_detail_delta(&mut self, delta: &Json) {
        let existing_detail = self.details.last_mut().filter(|last| {
            matches!(delta.get_str("type"), "reasoning.text" | "reasoning.summary")
                && ["type", "index"].iter().all(|key| last[key] == delta[key])
                && last.get_str("signature").is_empty()
        });
        match existing_detail {
            Some(last) => merge_delta(last, delta, &["text", "summary"]),
            None => self.details.push(delta.clone()),
        }
    }
}

/// Merges `delta` into `target`. `appended_fields` are concatenated, and the others keep their first value.
fn merge_delta(target: &mut Json, delta: &Json, appended_fields: &[&str]) {
    for (key, value) in delta.as_object().into_iter().flatten().filter(|(_, value)| !value.is_null()) {
        if let Some(text) = value.as_str().filter(|_| appended_fields.contains(&key.as_str())) {
            append_string(target, key, text);
        } else if let Some(fields) = target.as_object_mut() {
            match fields.entry(key).or_insert(Json::Null) {
                field if field.is_null() || field == "" => field.clone_from(value),
                field => merge_delta(field, value, appended_fields),
            }
        }
    }
}
