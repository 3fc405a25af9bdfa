//! Runs tasks with known answers under several models and strategies, and grades each run.
//!
//! A [`Suite`] contains the tasks, a [`Candidate`] is a model with a strategy, and [`TrialRunner::run_trial`] returns
//! one [`Trial`] for each pair. No model takes part in grading.

mod baseline;
mod candidate;
mod expect;
mod mock;
mod pattern;
mod recording;
mod runner;
mod suite;

use std::path::{Path, PathBuf};

use planrail::{RunId, Usage};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

pub use self::baseline::Baseline;
pub use self::candidate::{Candidate, EvalStrategy};
pub use self::recording::Recording;
pub use self::runner::TrialRunner;
pub use self::suite::{Suite, Task};
use planrail::config;

#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum EvalError {
    /// An invalid file or argument.
    #[error("{0}")]
    Invalid(String),
    #[error("cannot write `{}`: {error}", path.display())]
    Write { path: PathBuf, error: std::io::Error },
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum TrialResult {
    #[serde(rename = "right")]
    Correct,
    /// The run is done, and does not meet the task's expectations.
    #[serde(rename = "wrong")]
    Incorrect,
    /// The run failed, or is waiting for user input.
    Failed,
    /// The run cannot be graded: its model, a server or a recorded reply was unavailable.
    Error,
}

/// One task, run by one candidate.
#[derive(Clone, Debug, Serialize)]
pub struct Trial {
    pub task: String,
    #[serde(rename = "contender")]
    pub candidate: String,
    #[serde(rename = "verdict")]
    pub result: TrialResult,
    /// The reason if `result` is not `Correct`.
    #[serde(rename = "why")]
    pub reason: Option<String>,
    pub run: Option<RunId>,
    pub answer: Option<String>,
    /// The calls that the eval approved automatically.
    pub approved: Vec<String>,
    pub usage: Usage,
    pub seconds: f64,
}

/// A candidate's totals.
#[derive(Clone, Debug, Default, Serialize)]
pub struct Score {
    #[serde(rename = "contender")]
    pub candidate: String,
    pub tasks: usize,
    #[serde(rename = "right")]
    pub correct: usize,
    #[serde(rename = "wrong")]
    pub incorrect: usize,
    pub failed: usize,
    pub errors: usize,
    pub usage: Usage,
    pub seconds: f64,
}

impl Score {
    pub fn from_trials(candidate: &str, trials: &[Trial]) -> Self {
        let mut score = Self { candidate: candidate.to_owned(), ..Self::default() };
        for Trial { result, usage, seconds, .. } in trials.iter().filter(|it| it.candidate == candidate) {
            score.tasks += 1;
            *match result {
                TrialResult::Correct => &mut score.correct,
                TrialResult::Incorrect => &mut score.incorrect,
                TrialResult::Failed => &mut score.failed,
                TrialResult::Error => &mut score.errors,
            } += 1;
            score.seconds += seconds;
            score.usage.model_calls += usage.model_calls;
            score.usage.tool_calls += usage.tool_calls;
            score.usage.tokens_in = score.usage.tokens_in.saturating_add(usage.tokens_in);
            score.usage.tokens_out = score.usage.tokens_out.saturating_add(usage.tokens_out);
            score.usage.cost = score.usage.cost.into_iter().chain(usage.cost).reduce(|a, b| a + b);
        }
        score
    }
}

fn read_json_file<T: DeserializeOwned>(path: &Path) -> Result<T, EvalError> {
    let text = std::fs::read_to_string(path)
        .map_err(|error| EvalError::Invalid(format!("cannot read `{}`: {error}", path.display())))?;
    config::parse_file(path, &text).map_err(|error| EvalError::Invalid(error.to_string()))
}

fn write_json_file(path: &Path, value: &impl Serialize) -> Result<(), EvalError> {
    let json = serde_json::to_string_pretty(value).map_err(std::io::Error::from);
    json.and_then(|json| std::fs::write(path, json + "\n"))
        .map_err(|error| EvalError::Write { path: path.to_owned(), error })
}

fn lock<T>(mutex: &std::sync::Mutex<T>) -> std::sync::MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(std::sync::PoisonError::into_inner)
}
