//! Which server a call reaches: the server's definition and its session.

use serde::{Deserialize, Serialize};

/// A server as its host reports it, or as a call requires it.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct ServerIdentity {
    /// A keyed hash of the server's resolved config entry and working directory.
    pub definition: String,
    /// The server's session.
    pub session: ServerSession,
}

/// The session of a server.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case", deny_unknown_fields)]
pub enum ServerSession {
    /// In a requirement: any session is acceptable.
    Any,
    /// The server keeps nothing in its session.
    Stateless,
    /// The server is not running.
    Closed,
    /// With a random id, which is not secret.
    Open(String),
}

/// The state of one server in a stored run.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct ServerRecord {
    /// The definition that the run started with, or the last one that a user accepted.
    pub definition: String,
    /// The sessions that the run has changed. It has several only if a restart fell between parallel writes.
    pub changed_sessions: Vec<ServerSession>,
    /// A user has declared the server stateless.
    pub stateless: bool,
}

impl ServerIdentity {
    /// Whether a call that requires `required` may be sent to this server.
    pub fn satisfies(&self, required: &Self) -> bool {
        self.definition == required.definition
            && (required.session == ServerSession::Any
                || self.session == ServerSession::Stateless
                || self.session == required.session)
    }
}

impl ServerRecord {
    /// The ids of the open sessions in `changed_sessions`.
    pub fn list_session_ids(&self) -> impl Iterator<Item = &str> {
        self.changed_sessions.iter().filter_map(|session| match session {
            ServerSession::Open(id) => Some(id.as_str()),
            _ => None,
        })
    }
}
