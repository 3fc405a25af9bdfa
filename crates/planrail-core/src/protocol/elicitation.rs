//! A form that a server asks a user to fill in during a tool call, and the user's answers.

use serde::{Deserialize, Serialize};
use serde_json::Value as Json;

/// A server's question. All of it is untrusted.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct InputForm {
    /// The text for the user.
    pub message: String,
    /// The JSON Schema of the answer, which is an object.
    pub schema: Json,
}

/// The reply of a call that cannot finish until a user has answered `form`.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct InputRequest {
    /// The question.
    pub form: InputForm,
    /// The host's state for continuing the call. The core only returns it.
    pub continuation: Json,
    /// The id of the session that asked, which the host keeps open while the run waits.
    pub session: String,
}

/// A user's answer to one form.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct InputAnswer {
    /// The question.
    pub form: InputForm,
    /// A JSON object, or `None` if the user declined.
    pub content: Option<String>,
}

/// The answers that a user has given to one call's forms.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct CallInput {
    /// Oldest first. A call that starts again gets each answer once more, for an identical form.
    pub answers: Vec<InputAnswer>,
    /// With it, the host continues the call with the last answer, and must not start a write again.
    pub continuation: Option<Json>,
}
