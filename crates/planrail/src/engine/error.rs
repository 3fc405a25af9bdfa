//! The errors of engine operations. A run that fails is not an error: it has an outcome.

use planrail_core::{Rejected, RunId, StartError};
use planrail_lang::Diagnostic;

use crate::journal::JournalError;

/// The error of an operation on an engine or a [`RunService`](crate::RunService).
#[derive(Clone, Debug, thiserror::Error)]
#[non_exhaustive]
#[expect(missing_docs, reason = "each variant's comment and message describe its fields")]
pub enum Error {
    /// The checker rejected the plan, so nothing ran. Each of `notes` names a server that did not start.
    #[error("{}", format_plan_error(plan, diagnostics, notes))]
    Plan { plan: String, diagnostics: Vec<Diagnostic>, notes: Vec<String> },
    /// The config, the builder or the job is invalid.
    #[error("{0}")]
    Setup(String),
    /// The job requires a model.
    #[error("this needs a model, and none is configured")]
    NoModel,
    /// No run id starts with this prefix.
    #[error("there is no run `{0}`")]
    NoSuchRun(String),
    /// A stored run already has the job's `id`.
    #[error("a run with id `{0}` already exists")]
    DuplicateRun(RunId),
    /// Several run ids start with `prefix`.
    #[error("`{prefix}` is the start of several runs' ids, such as {}", format_run_ids(matches))]
    AmbiguousRun { prefix: String, matches: Vec<RunId> },
    /// The request is invalid in the run's current state, as for a stale id or an invalid edit. The run is unchanged.
    #[error("{0}")]
    Refused(Rejected),
    /// Another driver has claimed the run.
    #[error("run `{0}` is already being driven; try again when it has stopped")]
    Busy(RunId),
    /// From [`RunHandle::decide`](super::RunHandle::decide): another process continued the run first, and the handle
    /// has ended.
    #[error("run `{0}` was taken further elsewhere while it waited here")]
    Moved(RunId),
    /// A server that the run needs next is missing or did not start. The run is unchanged.
    #[error("{0}")]
    Server(String),
    /// The run was stopped by [`RunHandle::interrupt`](super::RunHandle::interrupt) or a shutdown.
    #[error("run `{0}` was interrupted and can be resumed")]
    Interrupted(RunId),
    /// The engine accepts no more runs.
    #[error("the engine has shut down")]
    ShutDown,
    /// A replay of the journal gives a different result from the stored one. `position` counts events from 1.
    #[error("run `{run}` diverges from its journal at event {position}: {reason}")]
    Diverged { run: RunId, position: u64, reason: String },
    /// The journal could not be read or written.
    #[error(transparent)]
    Journal(#[from] JournalError),
    /// A bug in Planrail.
    #[error("internal error: {0}")]
    Internal(String),
}

impl Error {
    /// Whether the request was invalid (exit status 2), as opposed to a failure in executing it (exit status 1).
    pub fn is_usage(&self) -> bool {
        match self {
            Self::Plan { .. }
            | Self::Setup(_)
            | Self::NoModel
            | Self::NoSuchRun(_)
            | Self::DuplicateRun(_)
            | Self::AmbiguousRun { .. }
            | Self::Refused(_)
            | Self::Busy(_)
            | Self::Moved(_) => true,
            Self::Server(_)
            | Self::Interrupted(_)
            | Self::ShutDown
            | Self::Diverged { .. }
            | Self::Journal(_)
            | Self::Internal(_) => false,
        }
    }

    pub(super) fn from_start(error: StartError, plan: Option<&str>, notes: Vec<String>) -> Self {
        match error {
            StartError::Plan(diagnostics) => {
                Self::Plan { plan: plan.unwrap_or_default().to_owned(), diagnostics, notes }
            }
            StartError::Setup(message) => Self::Setup([vec![message], notes].concat().join("\n")),
            StartError::NoModel => Self::NoModel,
        }
    }
}

fn format_plan_error(plan: &str, diagnostics: &[Diagnostic], notes: &[String]) -> String {
    let rendered = planrail_lang::render(diagnostics, plan, "plan", false);
    [&[rendered.trim_end().to_owned()], notes].concat().join("\n")
}

fn format_run_ids(ids: &[RunId]) -> String {
    ids.iter().map(|id| format!("`{id}`")).collect::<Vec<_>>().join(", ")
}
