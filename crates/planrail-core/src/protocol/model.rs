//! Model requests and replies, independent of any provider.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::Value as Json;

use crate::protocol::Attachment;

const DEFAULT_MAX_TOKENS: u32 = 4096;
/// The estimated tokens of one file. Providers scale a large image down to about this size.
pub(crate) const FILE_TOKENS: u64 = 1600;

/// The purpose of a request. Each role may have its own model.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum Role {
    /// Plans and `explore`.
    Planner,
    /// `ask`, prose checks and tool selection.
    Ask,
    /// The answer.
    Writer,
}

/// One request to a model.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct ModelRequest {
    /// Selects the model.
    pub role: Role,
    /// The system prompt. It is identical for every run on one catalog, so providers can cache it.
    pub system: String,
    /// The conversation, oldest first.
    pub messages: Vec<Message>,
    /// Tools to offer through the provider's own tool calling. Only `explore` has any.
    pub tools: Vec<OfferedTool>,
    /// The maximum length of the reply.
    pub max_tokens: u32,
    /// Constrains decoding, if the provider supports that. The core validates the reply in any case.
    pub form: Option<Form>,
}

/// A constraint on the format of a reply.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum Form {
    /// A grammar in GBNF.
    Grammar(String),
    /// A JSON Schema whose root is an object.
    Json(Json),
}

/// One message of a conversation.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case", deny_unknown_fields)]
pub enum Message {
    /// Text from the runtime or the user.
    User(String),
    /// An earlier reply of the model.
    Assistant(Turn),
    /// The result of a call that the model requested.
    ToolResult {
        /// The id of the [`RequestedCall`].
        call_id: String,
        /// The name that the model called.
        tool: String,
        /// The result or the error.
        text: String,
        /// Whether the call failed.
        #[serde(default, skip_serializing_if = "std::ops::Not::not")]
        is_error: bool,
    },
    /// A user message with images or PDFs. The files of tool results follow the last result of their round.
    Files {
        /// The text after the files. It refers to them by name.
        text: String,
        /// Each has a generated `name`, and the `mime_type` of a PNG, JPEG, GIF, WebP or PDF file.
        files: Vec<Attachment>,
    },
}

/// One reply of a model.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct Turn {
    /// The reply's text.
    #[serde(skip_serializing_if = "String::is_empty")]
    pub text: String,
    /// The tool calls that it requests.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub calls: Vec<RequestedCall>,
    /// Provider data that must be returned unchanged when this turn is sent again.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub opaque: Option<Json>,
}

/// A tool that the model may call.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct OfferedTool {
    /// At most 64 letters, digits and `_`, which every provider accepts.
    pub name: String,
    /// The server's description of the tool.
    pub description: String,
    /// The JSON Schema of its arguments.
    pub input_schema: Json,
}

/// A tool call in a model's reply.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct RequestedCall {
    /// The provider's id for the call.
    pub id: String,
    /// The name of an [`OfferedTool`].
    pub tool: String,
    /// JSON text, as the model wrote it.
    pub args: String,
}

/// A reply whose stream was complete.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct ModelReply {
    /// The reply's content.
    pub turn: Turn,
    /// The reply was truncated at `max_tokens`.
    pub cut: bool,
    /// The usage that the provider reported.
    pub tokens: Tokens,
    /// The prices of the model that replied, if that was a fallback and not the role's own.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub prices: Option<super::settings::Prices>,
    /// For traces. It is not stored.
    #[serde(skip)]
    pub details: Box<ReplyDetails>,
}

/// What a provider reported about a reply, and how soon it began.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct ReplyDetails {
    /// The provider's id for the reply.
    pub id: Option<String>,
    /// The name of the model that replied.
    pub model: Option<String>,
    /// The part of the output tokens that was reasoning.
    pub reasoning_tokens: u64,
    /// From the start of the call, including any retries.
    pub time_to_first_chunk: Option<std::time::Duration>,
}

/// The token counts of one request.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Tokens {
    /// Every token of the prompt, cached or not.
    pub input: u64,
    /// The part of `input` that the provider read from its cache.
    pub cached: u64,
    /// The part of `input` that the provider wrote to its cache.
    #[serde(default, skip_serializing_if = "is_zero")]
    pub cache_write: u64,
    /// The tokens of the reply.
    pub output: u64,
}

fn is_zero(count: &u64) -> bool {
    *count == 0
}

/// Why there is no reply. The host has already retried transient errors.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, thiserror::Error)]
#[serde(rename_all = "snake_case")]
pub enum ModelError {
    /// The prompt exceeds the context window, whether it was rejected or silently truncated.
    #[error("{0}")]
    Overflow(String),
    /// Any other error. The run can be resumed.
    #[error("{0}")]
    Failed(String),
}

impl ModelRequest {
    pub(crate) fn new(
        role: Role,
        system: impl Into<String>,
        messages: Vec<Message>,
        form: Option<Form>,
    ) -> Self {
        Self {
            role,
            system: system.into(),
            messages,
            tools: Vec::new(),
            max_tokens: DEFAULT_MAX_TOKENS,
            form,
        }
    }

    /// Lists the images and PDFs of all messages.
    pub fn list_files(&self) -> impl Iterator<Item = &Attachment> {
        self.messages.iter().flat_map(Message::get_files)
    }

    /// Replaces the files with a sentence that says so, for a model that reads only text.
    #[must_use]
    pub fn without_files(mut self) -> Self {
        for message in &mut self.messages {
            if let Message::Files { text, .. } = message {
                *message = Message::User(format!("{}\n{text}", crate::prompts::media::OMITTED_FILES));
            }
        }
        self
    }

    /// Estimates the tokens of the prompt.
    pub fn estimate_tokens(&self) -> u64 {
        let messages = self.messages.iter().map(|message| match message {
            Message::User(text) | Message::ToolResult { text, .. } => estimate_tokens(text),
            Message::Assistant(turn) => turn.estimate_tokens(),
            Message::Files { text, files } => estimate_tokens(text) + FILE_TOKENS * files.len() as u64,
        });
        let tools = self
            .tools
            .iter()
            .map(|tool| estimate_tokens(&format!("{}{}", tool.description, tool.input_schema)));
        estimate_tokens(&self.system) + messages.chain(tools).sum::<u64>()
    }
}

impl Message {
    /// A user message, with or without `files`.
    pub(crate) fn from_user(text: String, files: Vec<Attachment>) -> Self {
        if files.is_empty() { Self::User(text) } else { Self::Files { text, files } }
    }

    /// Returns the message's images and PDFs.
    pub fn get_files(&self) -> &[Attachment] {
        if let Self::Files { files, .. } = self { files } else { &[] }
    }
}

impl Turn {
    /// Estimates the tokens of the text and of the calls' arguments.
    pub fn estimate_tokens(&self) -> u64 {
        estimate_tokens(&self.text) + self.calls.iter().map(|call| estimate_tokens(&call.args)).sum::<u64>()
    }
}

/// About how many tokens `text` takes, for budgets and estimates.
pub fn estimate_tokens(text: &str) -> u64 {
    (text.len() as u64).div_ceil(4)
}
