//! Converts a chat request to a job. Unknown fields, such as `temperature`, are ignored, since clients always send them.

use planrail::{Attachment, ContextValues, ConversationContext, Job, sha256};
use serde::Deserialize;
use serde_json::{Value, json};

use crate::http::ApiError;

/// Introduces the system messages in the goal. They have the user's authority, and not that of `instructions`.
const SYSTEM_TEXT_HEADING: &str = "\n\nThe user's preferences for this chat:\n";
/// The text of a message that has only files.
const FILES_ONLY_TEXT: &str = "Look at the attachments.";

#[derive(Deserialize)]
pub struct ChatRequest {
    messages: Vec<Message>,
    stream: Option<bool>,
    stream_options: Option<StreamOptions>,
    n: Option<u64>,
    tool_choice: Option<Value>,
    response_format: Option<ResponseFormat>,
    /// The end user of a front end that has one token. It only separates their cached turns.
    user: Option<String>,
    context: Option<ContextValues>,
    secrets: Option<Value>,
}

/// A request as a job whose earlier turns are the client's text.
pub struct ChatTurn {
    pub job: Job,
    /// The text after the last reply.
    pub message: String,
    /// The hash of the messages up to and including the last reply, if there is one.
    pub previous_hash: Option<String>,
    /// The hash of all messages. Like `previous_hash`, it covers the caller, the context and the secrets.
    pub history_hash: String,
    /// The hash of all messages and the context, without the secrets.
    pub public_hash: String,
}

#[derive(Deserialize)]
struct StreamOptions {
    include_usage: Option<bool>,
}

#[derive(Deserialize)]
#[serde(tag = "type", rename_all = "snake_case")]
enum ResponseFormat {
    Text,
    JsonObject,
    JsonSchema { json_schema: NamedSchema },
}

#[derive(Deserialize)]
struct NamedSchema {
    schema: Option<Value>,
}

#[derive(Deserialize)]
struct Message {
    role: MessageRole,
    /// A string, a list of parts or `null`.
    #[serde(default)]
    content: Value,
    refusal: Option<String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Deserialize)]
#[serde(rename_all = "snake_case")]
enum MessageRole {
    #[serde(alias = "developer")]
    System,
    User,
    Assistant,
    #[serde(alias = "function")]
    Tool,
}

#[derive(Deserialize)]
#[serde(tag = "type", rename_all = "snake_case")]
enum ContentPart {
    Text { text: String },
    Refusal { refusal: String },
    ImageUrl { image_url: ImageUrl },
    File { file: File },
}

#[derive(Deserialize)]
struct ImageUrl {
    url: String,
}

#[derive(Deserialize)]
struct File {
    filename: Option<String>,
    file_data: String,
}

/// One message's text, and the name and data URL of each of its files.
#[derive(Default)]
struct Content {
    text: String,
    files: Vec<(Option<String>, String)>,
}

impl ChatRequest {
    pub fn is_streamed(&self) -> bool {
        self.stream == Some(true)
    }

    pub fn includes_usage(&self) -> bool {
        self.stream_options.as_ref().is_some_and(|options| options.include_usage == Some(true))
    }

    pub fn into_turn(self, requester: &str) -> Result<ChatTurn, ApiError> {
        self.check_options()?;
        let mut public_hash = sha256(json!([self.context, self.user]).to_string());
        let mut history_hash = sha256(json!([requester, public_hash, self.secrets]).to_string());
        let (mut previous_hash, mut files) = (None, Vec::new());
        let (mut exchanges, mut user_text, mut system_text) = (Vec::new(), String::new(), String::new());
        for (index, message) in self.messages.into_iter().enumerate() {
            let role = message.role;
            let content = message
                .into_content()
                .map_err(|reason| ApiError::bad_request(format!("`messages[{index}].content`: {reason}")))?;
            let message_hash = sha256(json!([format!("{role:?}"), content.text, content.files]).to_string());
            public_hash = sha256(public_hash + &message_hash);
            history_hash = match role {
                MessageRole::Assistant => hash_reply(&history_hash, &content.text),
                _ => sha256(history_hash + &message_hash),
            };
            match role {
                MessageRole::System => append_paragraph(&mut system_text, &content.text),
                MessageRole::User => {
                    append_paragraph(&mut user_text, &content.text);
                    if !content.files.is_empty() {
                        files = content.files;
                    }
                }
                MessageRole::Assistant | MessageRole::Tool => {
                    previous_hash = Some(history_hash.clone());
                    match exchanges.last_mut() {
                        Some((_, reply)) if user_text.is_empty() => append_paragraph(reply, &content.text),
                        _ => exchanges.push((std::mem::take(&mut user_text), content.text)),
                    }
                }
            }
        }
        if user_text.trim().is_empty() {
            return Err(ApiError::bad_request("`messages` must end with a `user` message that is not empty"));
        }

        let heading = if system_text.is_empty() { "" } else { SYSTEM_TEXT_HEADING };
        let mut job = Job::goal(format!("{user_text}{heading}{system_text}"));
        job.request.earlier_turns =
            (!exchanges.is_empty()).then(|| ConversationContext::from_chat_history(&exchanges));
        job.request.context = self.context.unwrap_or_default();
        job.request.attachments = files.into_iter().map(decode_file).collect::<Result<_, _>>()?;
        job.request.returns = match self.response_format {
            None | Some(ResponseFormat::Text) => None,
            Some(ResponseFormat::JsonSchema { json_schema: NamedSchema { schema: Some(schema) } }) => {
                Some(schema)
            }
            Some(_) => Some(json!({"type": "object"})),
        };
        if let Some(secrets) = self.secrets {
            // Serde's message could quote a secret.
            job.secrets = serde_json::from_value(secrets)
                .map_err(|_| ApiError::bad_request("`secrets` must be an object with string values"))?;
        }
        Ok(ChatTurn { job, message: user_text, previous_hash, history_hash, public_hash })
    }

    fn check_options(&self) -> Result<(), ApiError> {
        if self.n.is_some_and(|choice_count| choice_count != 1) {
            return Err(ApiError::bad_request(
                "`n` must be 1, since each choice would repeat the run's writes",
            ));
        }
        if self.tool_choice.as_ref().is_some_and(|choice| choice != "auto" && choice != "none") {
            let message =
                "`tool_choice` must be `auto` or `none`, since a run calls only the server's own tools";
            return Err(ApiError::bad_request(message));
        }
        Ok(())
    }
}

impl Message {
    fn into_content(self) -> Result<Content, String> {
        let parts = match self.content {
            Value::Null => self.refusal.map(|text| ContentPart::Text { text }).into_iter().collect(),
            Value::String(text) => vec![ContentPart::Text { text }],
            parts => serde_json::from_value(parts).map_err(|error| format!("{:.200}", error.to_string()))?,
        };
        let mut content = Content::default();
        for part in parts {
            match part {
                ContentPart::Text { text } | ContentPart::Refusal { refusal: text } => {
                    append_paragraph(&mut content.text, &text);
                }
                ContentPart::ImageUrl { image_url } => content.files.push((None, image_url.url)),
                ContentPart::File { file } => content.files.push((file.filename, file.file_data)),
            }
        }
        if content.text.trim().is_empty() && !content.files.is_empty() {
            content.text = FILES_ONLY_TEXT.to_owned();
        }
        Ok(content)
    }
}

/// Extends `history_hash` with an assistant message. Clients may trim the text that they send back.
pub fn hash_reply(history_hash: &str, text: &str) -> String {
    sha256(format!("{history_hash} reply {}", text.trim()))
}

fn append_paragraph(text: &mut String, paragraph: &str) {
    if !text.is_empty() && !paragraph.is_empty() {
        text.push_str("\n\n");
    }
    text.push_str(paragraph);
}

fn decode_file((name, url): (Option<String>, String)) -> Result<Attachment, ApiError> {
    Attachment::from_data_url(name.as_deref().unwrap_or("image"), &url)
        .map_err(|error| ApiError::bad_request(format!("`messages` has an invalid image or file: {error}")))
}
