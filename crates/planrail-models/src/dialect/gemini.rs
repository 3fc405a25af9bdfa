//! Gemini's `streamGenerateContent`.

use serde_json::{Value as Json, json};

use super::{
    GENERATED_ID_PREFIX, PartialReply, PreparedRequest, StopReason, StreamParser, build_file_parts,
    get_opaque_state, group_by_role, parse_arguments, parse_tool_call,
};
use crate::error::{ErrorKind, ProviderError};
use crate::json::{JsonExt, remove_nulls};
use crate::{Attachment, Effort, Message, Tokens, Turn};

/// Google's placeholder for a call that has no signature: `skip_thought_signature_validator`, in base64.
const PLACEHOLDER_SIGNATURE: &str = "c2tpcF90aG91Z2h0X3NpZ25hdHVyZV92YWxpZGF0b3I=";

pub(super) fn build_body(prepared: &PreparedRequest) -> Json {
    let contents = group_by_role(prepared.request.messages.iter().map(build_parts));
    // Gemini misreads the role of a content that mixes function responses with other parts.
    let is_response = |part: &Json| part.get("functionResponse").is_some();
    let contents = contents.iter().flat_map(|(role, parts)| {
        let groups = parts.chunk_by(|a, b| is_response(a) == is_response(b));
        groups.map(move |parts| json!({"role": role, "parts": parts}))
    });
    let contents: Vec<_> = contents.collect();
    // `parameters` accepts only a subset of OpenAPI, which excludes `additionalProperties`.
    let functions = prepared.build_tools(|tool, schema| {
        json!({"name": tool.name, "description": tool.description, "parametersJsonSchema": schema})
    });
    let thinking_level = prepared.config.effort.map(|effort| match effort {
        Effort::None | Effort::Minimal => "MINIMAL",
        Effort::Low => "LOW",
        Effort::Medium => "MEDIUM",
        Effort::High => "HIGH",
        Effort::XHigh | Effort::Max => "XHIGH",
    });
    remove_nulls(json!({
        "systemInstruction": prepared.get_system_prompt().map(|text| json!({"parts": [{"text": text}]})),
        "contents": contents,
        "tools": functions.map(|functions| json!([{"functionDeclarations": functions}])),
        "generationConfig": remove_nulls(json!({
            "maxOutputTokens": prepared.max_tokens,
            "temperature": prepared.get_temperature(),
            "thinkingConfig": thinking_level.map(|level| json!({"thinkingLevel": level})),
            "responseMimeType": prepared.get_schema().map(|_| "application/json"),
            "responseJsonSchema": prepared.get_schema(),
        })),
    }))
}

fn build_parts(message: &Message) -> (&'static str, Vec<Json>) {
    let build_text_part = |text: &str| (!text.is_empty()).then(|| json!({"text": text})).into_iter();
    let get_server_id = |id: &str| (!id.starts_with(GENERATED_ID_PREFIX)).then(|| id.to_owned());
    match message {
        Message::User(content) => ("user", build_text_part(content).collect()),
        Message::Files { text, files } => {
            let build_file_part =
                |file: &Attachment| json!({"inlineData": {"mimeType": file.mime_type, "data": file.data}});
            ("user", build_file_parts(text, files, |text| json!({"text": text}), build_file_part))
        }
        Message::ToolResult { call_id, tool, text, is_error } => {
            let key = if *is_error { "error" } else { "output" };
            let response =
                remove_nulls(json!({"id": get_server_id(call_id), "name": tool, "response": {key: text}}));
            ("user", vec![json!({"functionResponse": response})])
        }
        Message::Assistant(turn) => {
            let calls = turn.calls.iter().enumerate().map(|(index, call)| {
                let call =
                    json!({"id": get_server_id(&call.id), "name": call.tool, "args": parse_arguments(call)});
                let signature = (index == 0).then_some(PLACEHOLDER_SIGNATURE);
                remove_nulls(json!({"functionCall": remove_nulls(call), "thoughtSignature": signature}))
            });
            let stored_parts = get_opaque_state(turn, "gemini").as_array().cloned();
            ("model", stored_parts.unwrap_or_else(|| build_text_part(&turn.text).chain(calls).collect()))
        }
    }
}

/// Keeps the parts unchanged, since a signature is valid only on the part that contained it.
#[derive(Default)]
pub(super) struct GeminiParser(Vec<Json>);

impl StreamParser for GeminiParser {
    fn handle_event(&mut self, event: &Json, reply: &mut PartialReply) -> Result<(), ProviderError> {
        if let Some(reason) = event["promptFeedback"]["blockReason"].as_str() {
            return Err(ProviderError::refusal(&format!("the prompt was blocked as `{reason}`")));
        }
        let usage = &event["usageMetadata"];
        if let Some(input) = usage.get_u64("promptTokenCount") {
            let get_count = |field| usage.get_u64(field).unwrap_or(0);
            let output = get_count("candidatesTokenCount").saturating_add(get_count("thoughtsTokenCount"));
            reply.tokens =
                Tokens { input, cached: get_count("cachedContentTokenCount"), cache_write: 0, output };
        }

        let Some(candidate) = event.get_array("candidates").first() else { return Ok(()) };
        for part in candidate["content"].get_array("parts") {
            if let Some(call) = part.get("functionCall") {
                reply.turn.calls.push(parse_tool_call(call.get_str("id"), call, "args"));
            } else if part["thought"] != true {
                reply.turn.text.push_str(part.get_str("text"));
            }
            if *part != json!({"text": ""}) {
                self.0.push(part.clone());
            }
        }
        match candidate.get_str("finishReason") {
            "" | "FINISH_REASON_UNSPECIFIED" => {}
            "STOP" => reply.stop = Some(StopReason::Complete),
            "TOO_MANY_TOOL_CALLS" => return Err(ProviderError::incomplete("TOO_MANY_TOOL_CALLS")),
            "MISSING_THOUGHT_SIGNATURE" => {
                let message = "requires a thought signature that the history lacks";
                return Err(ProviderError::new(ErrorKind::InvalidRequest, message));
            }
            "MAX_TOKENS" | "CONTINUATION" => reply.stop = Some(StopReason::Truncated),
            reason
            @ ("MALFORMED_FUNCTION_CALL" | "MALFORMED_RESPONSE" | "UNEXPECTED_TOOL_CALL" | "OTHER") => {
                return Err(ProviderError::transient(format!("broke off its reply with `{reason}`")));
            }
            reason => {
                return Err(ProviderError::refusal(&format!("the reply was stopped as `{reason}`")));
            }
        }
        Ok(())
    }

    fn finish(self: Box<Self>, turn: &mut Turn) -> Result<(), ProviderError> {
        if self.0.iter().any(|part| part.get("thoughtSignature").is_some()) {
            turn.opaque = Some(json!({"gemini": self.0}));
        }
        Ok(())
    }
}
