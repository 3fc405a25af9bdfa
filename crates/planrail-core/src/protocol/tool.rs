//! A tool's reply, and its decoding into a value.

use planrail_lang::{ErrorClass, RuntimeError, Tool, Value};
use serde::{Deserialize, Serialize};

/// The outcome of one attempt at a tool call.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case", deny_unknown_fields)]
pub enum ToolReply {
    /// Text content. It is decoded if it is JSON or a Python literal, and keeps its original text either way.
    Text(String),
    /// Two or more text blocks: rows, a value with accompanying text, or parts of one text.
    Blocks(Vec<String>),
    /// Structured content, or content with blobs, as JSON text with the digits that the server sent.
    Json(String),
    /// A structured value, beside a text that is not its serialization.
    #[serde(rename = "document")]
    JsonWithText {
        /// The structured value, as JSON text.
        json: String,
        /// The text content.
        text: String,
    },
    /// A `JsonWithText` whose text is a string inside its value.
    #[serde(rename = "embedded")]
    JsonWithTextPath {
        /// The structured value, as JSON text.
        json: String,
        /// The keys and list indexes that lead to the text.
        path: Vec<String>,
    },
    /// The tool reported an error, with this message.
    Error(String),
    /// The call never left this process, for this reason. It changed nothing.
    NotSent(String),
    /// The call was not sent, because the config has withdrawn its permission. The run asks for approval, with this reason.
    NotPermitted(String),
    /// The call was sent and no reply arrived: it timed out, or its server disconnected.
    #[serde(rename = "lost")]
    NoResponse(String),
    /// The call was not sent, because its server has this identity and not the required one.
    ServerMismatch(Box<crate::ServerIdentity>),
    /// The call was not sent, because its server needs a secret that the host lacks. The run is suspended with this message.
    MissingSecret(String),
    /// The server has asked a question, and continues the call once a user has answered it.
    InputRequired(Box<crate::InputRequest>),
}

impl ToolReply {
    pub(crate) fn decode(&self) -> Result<Value, RuntimeError> {
        let fail = |summary: &str, message: &str| {
            Err(RuntimeError::new(ErrorClass::Tool, summary).with_detail(message))
        };
        match self {
            Self::Text(text) => Value::from_text(text),
            Self::Blocks(blocks) => Value::from_blocks(blocks),
            Self::Json(json) => Value::from_json(json),
            Self::JsonWithText { json, text } => Ok(Value::from_json(json)?.with_text_content(text)),
            Self::JsonWithTextPath { json, path } => Ok(Value::from_json(json)?.with_text_content_at(path)),
            Self::Error(message) => fail("the tool reported an error", message),
            Self::NotSent(message) | Self::MissingSecret(message) => {
                fail("the tool could not be reached", message)
            }
            Self::NotPermitted(message) => fail("the call needs approval", message),
            Self::ServerMismatch(_) => {
                fail("the tool could not be reached", "its server's session or definition has changed")
            }
            Self::InputRequired(_) => {
                fail("the tool did not answer", "its question to the user got no answer")
            }
            Self::NoResponse(message) => fail("the tool did not answer", message),
        }
    }

    /// Makes a list of this reply's `value`, if `tool` is known to return one and sent a block for each row.
    pub(crate) fn collect_rows(&self, tool: &Tool, value: Value) -> Result<Value, RuntimeError> {
        match self {
            Self::Text(text) => tool.collect_rows(value, std::slice::from_ref(text)),
            Self::Blocks(blocks) => tool.collect_rows(value, blocks),
            _ => Ok(value),
        }
    }

    /// The reply that decodes to `value`.
    pub(crate) fn from_value(value: &Value) -> Self {
        let json = || crate::text::format_json(value);
        match value.original_text() {
            None => Self::Json(json()),
            Some(text)
                if Value::from_text(text).is_ok_and(|decoded| decoded.type_name() == value.type_name())
                    && value.text_content().is_none() =>
            {
                Self::Text(text.to_owned())
            }
            Some(text) => Self::JsonWithText { json: json(), text: text.to_owned() },
        }
    }
}
