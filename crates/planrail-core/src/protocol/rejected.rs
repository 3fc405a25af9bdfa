//! The error for an event or an operation that a run does not accept.

use serde::{Deserialize, Serialize};

/// A run did not accept an event or an operation, and is unchanged.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, thiserror::Error)]
#[serde(deny_unknown_fields)]
#[error("{message}")]
pub struct Rejected {
    /// The cause, for a caller to match on.
    pub kind: RejectionKind,
    /// The cause, for a user to read.
    pub message: String,
}

/// The cause of a [`Rejected`].
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum RejectionKind {
    /// The run has no open question with that id.
    StaleQuestion,
    /// The decision does not apply to that kind of question.
    InvalidDecision,
    /// The edited arguments, the edited plan or the supplied value are invalid.
    InvalidEdit,
    /// The run has ended.
    RunEnded,
    /// The operation needs a run that has ended.
    RunNotEnded,
    /// The run cannot be resumed in the requested way.
    NotResumable,
    /// The run cannot be exported as a plan file.
    NotSaveable,
    /// A tool's description or schema has changed since the run started.
    ToolChanged,
    /// The settings of a resume are invalid.
    InvalidConfig,
    /// The event is for a task that is not in flight.
    UnknownTask,
    /// The event contradicts the state of its task.
    InvalidEvent,
}

impl Rejected {
    /// Creates an error, for a run or for its host.
    pub fn new(kind: RejectionKind, message: impl Into<String>) -> Self {
        Self { kind, message: message.into() }
    }
}
