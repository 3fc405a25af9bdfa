//! The errors of a client or a worker.

use planrail_core::{Rejected, RejectionKind, RunId};

use crate::messages::{DecisionError, JobError};

#[derive(Clone, Debug, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// The address, Temporal's own settings or the store's settings are invalid.
    #[error("{0}")]
    Settings(String),
    #[error("cannot reach Temporal at `{address}`: {reason}")]
    Unreachable { address: String, reason: String },
    #[error(
        "no worker is polling the task queue `{queue}`; start one with `planrail worker --temporal {address}`"
    )]
    NoWorker { address: String, queue: String },
    #[error("there is no run `{0}`")]
    NoSuchRun(String),
    #[error("a run with id `{0}` already exists")]
    DuplicateRun(RunId),
    #[error("`{prefix}` is the start of several runs' ids")]
    AmbiguousRun { prefix: String, matches: Vec<RunId> },
    /// The request is invalid in the run's current state. The run is unchanged.
    #[error("{0}")]
    Refused(Rejected),
    /// A server that the run needs next did not start on its worker. The run is unchanged.
    #[error("{0}")]
    Server(String),
    #[error("Temporal: {0}")]
    Failed(String),
}

impl From<Error> for planrail::Error {
    fn from(error: Error) -> Self {
        match error {
            Error::Settings(reason) => Self::Setup(reason),
            Error::NoSuchRun(run) => Self::NoSuchRun(run),
            Error::DuplicateRun(id) => Self::DuplicateRun(id),
            Error::AmbiguousRun { prefix, matches } => Self::AmbiguousRun { prefix, matches },
            Error::Refused(reason) => Self::Refused(reason),
            error => Self::Server(error.to_string()),
        }
    }
}

impl From<DecisionError> for Error {
    fn from(error: DecisionError) -> Self {
        match error {
            DecisionError::Rejected(rejection) => Self::Refused(rejection),
            DecisionError::Untyped(message) => {
                Self::Refused(Rejected::new(RejectionKind::InvalidDecision, message))
            }
            DecisionError::Server(reason) => Self::Server(reason),
        }
    }
}

impl From<planrail::Error> for JobError {
    fn from(error: planrail::Error) -> Self {
        match error {
            planrail::Error::Plan { plan, diagnostics, notes } => Self::Plan { plan, diagnostics, notes },
            planrail::Error::NoModel => Self::Setup("this needs a model, and the worker has none".to_owned()),
            error if error.is_usage() => Self::Setup(error.to_string()),
            error => Self::Worker(error.to_string()),
        }
    }
}

impl From<JobError> for planrail::Error {
    fn from(error: JobError) -> Self {
        match error {
            JobError::Plan { plan, diagnostics, notes } => Self::Plan { plan, diagnostics, notes },
            JobError::Setup(reason) => Self::Setup(reason),
            JobError::UnknownWorkerKey(_) => {
                Self::Server("the workers could not decrypt the run's secrets".to_owned())
            }
            JobError::Worker(reason) => Self::Server(format!("the worker could not open the run: {reason}")),
        }
    }
}

/// Formats an error with its sources, which contain the details of transport errors.
pub(crate) fn format_error_chain(error: &(dyn std::error::Error + 'static)) -> String {
    let causes = std::iter::successors(Some(error), |error| error.source()).map(ToString::to_string);
    let add =
        |text: String, cause: String| if text.contains(&cause) { text } else { format!("{text}: {cause}") };
    causes.reduce(add).unwrap_or_default()
}
