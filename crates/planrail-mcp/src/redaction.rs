//! Applies the servers' secrets to tools that run outside this crate, such as in-process functions.

use serde_json::value::RawValue;

use super::{Servers, ToolReply};

impl Servers {
    /// Redacts `value`, such as a model's API key, from every later result, as `<redacted:NAME>`.
    pub fn add_secret(&self, name: &str, value: &str) {
        self.0.secrets.add(name, value);
    }

    /// Redacts the secrets of all servers, and those of [`Servers::add_secret`], from `reply`.
    pub fn redact_reply(&self, reply: ToolReply) -> ToolReply {
        let secrets = &self.0.secrets;
        let redact_text = |text: String| secrets.redact_text(&text);
        let redact_json = |json: String| {
            let value =
                serde_json::from_str::<&RawValue>(&json).and_then(|value| secrets.redact_result(value));
            value.map_or_else(|_| secrets.redact_text(&json), |value| value.get().to_owned())
        };
        match reply {
            ToolReply::Text(text) => ToolReply::Text(redact_text(text)),
            ToolReply::Blocks(texts) => ToolReply::Blocks(texts.into_iter().map(redact_text).collect()),
            ToolReply::Json(json) => ToolReply::Json(redact_json(json)),
            ToolReply::JsonWithText { json, text } => {
                ToolReply::JsonWithText { json: redact_json(json), text: redact_text(text) }
            }
            ToolReply::JsonWithTextPath { json, path } => ToolReply::JsonWithTextPath {
                json: redact_json(json),
                path: path.into_iter().map(redact_text).collect(),
            },
            ToolReply::Error(message) => ToolReply::Error(secrets.redact_error(&message)),
            ToolReply::NotSent(message) => ToolReply::NotSent(secrets.redact_error(&message)),
            ToolReply::NoResponse(message) => ToolReply::NoResponse(secrets.redact_error(&message)),
            ToolReply::InputRequired(request) => {
                let json = serde_json::to_string(&request).map(redact_json);
                json.and_then(|json| serde_json::from_str(&json)).map_or_else(
                    |error| ToolReply::NoResponse(format!("its question cannot be redacted: {error}")),
                    ToolReply::InputRequired,
                )
            }
            ToolReply::NotPermitted(_) | ToolReply::ServerMismatch(_) | ToolReply::MissingSecret(_) => reply,
        }
    }

    /// Returns the reply for a write that must not be sent, because `args_json` contains a redaction marker.
    pub fn reject_redacted_write(&self, args_json: &str) -> Option<ToolReply> {
        self.0.secrets.describe_redacted_write(args_json).map(ToolReply::NotSent)
    }
}
