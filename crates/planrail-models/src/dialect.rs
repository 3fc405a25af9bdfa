//! The wire formats. Each builds a request body and parses the reply's events, without I/O.

mod anthropic;
pub(super) mod chat;
mod gemini;
pub(super) mod ollama;
mod responses;

use std::borrow::Cow;
use std::time::Instant;

use planrail_core::sha256;
use serde_json::{Value as Json, json};

use super::error::ProviderError;
use super::json::JsonExt;
use super::quirks::Quirks;
use super::{
    Attachment, Form, ModelConfig, ModelRequest, OfferedTool, ReplyDetails, RequestedCall, Tokens, Turn,
    schema,
};

/// The prefix of the ids that are generated for tool calls without one.
const GENERATED_ID_PREFIX: &str = "planrail_";

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Dialect {
    Chat(chat::Flavor),
    Responses,
    Anthropic,
    Gemini,
    Ollama,
}

/// A request, as the next attempt will send it.
pub(super) struct PreparedRequest<'a> {
    pub request: Cow<'a, ModelRequest>,
    pub config: &'a ModelConfig,
    /// The request's response format, if the server supports it.
    pub form: Option<Form>,
    /// Whether a schema in `form` is in the subset that hosted APIs enforce.
    pub is_strict: bool,
    /// The estimated number of prompt tokens.
    pub estimate: u64,
    pub max_tokens: u64,
    pub quirks: Quirks,
}

/// The part of a reply that has been received.
#[derive(Default)]
pub(super) struct PartialReply {
    pub turn: Turn,
    /// Zero where the server has reported nothing.
    pub tokens: Tokens,
    pub stop: Option<StopReason>,
    /// Whether the terminal event has been received.
    pub is_closed: bool,
    pub details: Box<ReplyDetails>,
    pub first_event_time: Option<Instant>,
}

#[derive(Clone, Copy, PartialEq)]
pub(super) enum StopReason {
    Complete,
    Truncated,
}

pub(super) trait StreamParser: Send {
    /// Applies one event to `reply`, whose text it may only append to.
    fn handle_event(&mut self, event: &Json, reply: &mut PartialReply) -> Result<(), ProviderError>;

    /// Completes `turn` after the terminal event.
    fn finish(self: Box<Self>, turn: &mut Turn) -> Result<(), ProviderError>;
}

impl Dialect {
    pub fn build_body(self, prepared: &PreparedRequest) -> Json {
        match self {
            Self::Chat(flavor) => chat::build_body(prepared, flavor),
            Self::Responses => responses::build_body(prepared),
            Self::Anthropic => anthropic::build_body(prepared),
            Self::Gemini => gemini::build_body(prepared),
            Self::Ollama => ollama::build_body(prepared),
        }
    }

    /// Whether an event shows that the model is working: it carries text, reasoning or part of a call, or it opens
    /// or closes a block. Pings and empty deltas do not.
    pub fn has_progress(self, event: &Json) -> bool {
        match self {
            // llama.cpp reports `prompt_progress` while it reads a long prompt.
            Self::Chat(_) => {
                event.get_array("choices").iter().any(|choice| has_content(&choice["delta"]))
                    || event["prompt_progress"].is_object()
            }
            Self::Gemini => has_content(&event["candidates"]),
            Self::Ollama => has_content(&event["message"]),
            Self::Anthropic | Self::Responses => match event.get_str("type") {
                "response.in_progress" | "response.queued" => false,
                kind if kind.ends_with("delta") => has_content(&event["delta"]),
                kind => ["response.", "message_", "content_block_"].iter().any(|it| kind.starts_with(it)),
            },
        }
    }

    pub fn create_parser(self, prepared: &PreparedRequest) -> Box<dyn StreamParser> {
        match self {
            Self::Chat(flavor) => Box::new(chat::ChatParser::new(flavor)),
            Self::Responses => Box::new(responses::ResponsesParser::new(prepared)),
            Self::Anthropic => Box::<anthropic::AnthropicParser>::default(),
            Self::Gemini => Box::<gemini::GeminiParser>::default(),
            Self::Ollama => Box::<ollama::OllamaParser>::default(),
        }
    }
}

/// Whether the JSON contains a non-empty string other than a `role` or a `type`.
fn has_content(json: &Json) -> bool {
    match json {
        Json::String(text) => !text.is_empty(),
        Json::Array(items) => items.iter().any(has_content),
        Json::Object(fields) => {
            fields.iter().any(|(key, value)| !matches!(key.as_str(), "role" | "type") && has_content(value))
        }
        _ => false,
    }
}

impl PreparedRequest<'_> {
    /// Sets the id and the arguments of each tool call for which the server omitted them.
    pub fn fill_call_defaults(&self, turn: &mut Turn) {
        for (index, call) in turn.calls.iter_mut().enumerate() {
            if call.id.is_empty() {
                call.id = format!("{GENERATED_ID_PREFIX}{}_{index}", self.request.messages.len());
            }
            if matches!(call.args.trim(), "" | "null") {
                call.args = "{}".into();
            }
        }
    }

    fn get_temperature(&self) -> Option<f64> {
        self.config.temperature.filter(|_| self.quirks.sends_temperature)
    }

    fn get_schema(&self) -> Option<&Json> {
        if let Some(Form::Json(schema)) = &self.form { Some(schema) } else { None }
    }

    fn get_system_prompt(&self) -> Option<&str> {
        Some(self.request.system.as_str()).filter(|system| !system.is_empty())
    }

    /// Calls `build_tool` with each tool and its portable schema. Returns `None` for no tools, since some providers
    /// reject an empty list.
    fn build_tools(&self, build_tool: impl Fn(&OfferedTool, Json) -> Json) -> Option<Vec<Json>> {
        let tools = &self.request.tools;
        let definitions =
            tools.iter().map(|tool| build_tool(tool, schema::make_portable(&tool.input_schema)));
        (!tools.is_empty()).then(|| definitions.collect())
    }

    /// Routes requests with the same system prompt to the same cache.
    fn get_cache_key(&self) -> Option<String> {
        self.quirks.sends_cache_key.then(|| format!("{:.32}", sha256(&self.request.system)))
    }
}

impl PartialReply {
    /// Reads the fields that only traces use, in any dialect's position.
    pub fn record_details(&mut self, event: &Json) {
        self.first_event_time.get_or_insert_with(Instant::now);
        let body = event
            .get("response")
            .or(event.get("message").filter(|it| it.get("id").is_some()))
            .unwrap_or(event);
        let find_text = |keys: [&str; 2]| {
            keys.into_iter().map(|key| body.get_str(key)).find(|text| !text.is_empty()).map(str::to_owned)
        };
        let details = &mut self.details;
        details.id = details.id.take().or_else(|| find_text(["id", "responseId"]));
        details.model = details.model.take().or_else(|| find_text(["model", "modelVersion"]));
        details.reasoning_tokens = (body["usage"]["completion_tokens_details"].get_u64("reasoning_tokens"))
            .or(body["usage"]["output_tokens_details"].get_u64("reasoning_tokens"))
            .or(body["usageMetadata"].get_u64("thoughtsTokenCount"))
            .unwrap_or(details.reasoning_tokens);
    }

    fn close(&mut self, stop: StopReason) {
        (self.stop, self.is_closed) = (Some(stop), true);
    }
}

/// Builds a tool definition in the format of Chat Completions, which Ollama shares.
fn build_function_tool(tool: &OfferedTool, parameters: Json) -> Json {
    json!({
        "type": "function",
        "function": {"name": tool.name, "description": tool.description, "parameters": parameters},
    })
}

/// Builds the parts of a message with `files`: each file after its name, and then `text`.
fn build_file_parts(
    text: &str,
    files: &[Attachment],
    build_text: impl Fn(&str) -> Json,
    build_file: impl Fn(&Attachment) -> Json,
) -> Vec<Json> {
    let files = files.iter().flat_map(|file| [build_text(&format!("{}:", file.name)), build_file(file)]);
    files.chain((!text.trim().is_empty()).then(|| build_text(text))).collect()
}

/// Parses a call's arguments for the history, in which servers reject anything but an object.
fn parse_arguments(call: &RequestedCall) -> Json {
    serde_json::from_str(&call.args).ok().filter(Json::is_object).unwrap_or_else(|| json!({}))
}

/// Parses an object with a `name`, whose field `args` contains the arguments as a string or as JSON.
fn parse_tool_call(id: &str, function: &Json, args: &str) -> RequestedCall {
    let args = &function[args];
    let args = args.as_str().map_or_else(|| args.to_string(), str::to_owned);
    RequestedCall { id: id.into(), tool: function.get_str("name").into(), args }
}

/// The state that `dialect` stored in `turn`. A run can resume with another provider, which must not receive it.
fn get_opaque_state<'a>(turn: &'a Turn, dialect: &str) -> &'a Json {
    &turn.opaque.as_ref().unwrap_or(&Json::Null)[dialect]
}

/// Merges adjacent messages of one role, for APIs that require all tool results in one message.
fn group_by_role<'a>(messages: impl Iterator<Item = (&'a str, Vec<Json>)>) -> Vec<(&'a str, Vec<Json>)> {
    let mut groups: Vec<(&str, Vec<Json>)> = Vec::new();
    for (role, parts) in messages.filter(|(_, parts)| !parts.is_empty()) {
        match groups.last_mut() {
            Some((last, previous_parts)) if *last == role => previous_parts.extend(parts),
            _ => groups.push((role, parts)),
        }
    }
    groups
}
