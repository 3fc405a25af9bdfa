//! Keeps the last few runs that wait on a large batch in memory, so that deciding one call does not replay the run.

use std::collections::VecDeque;
use std::sync::Mutex;

use planrail_util::lock;

use super::state::RunState;
use crate::journal::LogVersion;

/// A run with fewer questions is replayed, since that is quick and most runs get a single decision.
const MIN_QUESTION_COUNT: usize = 100;
const MAX_RUN_COUNT: usize = 4;

/// Oldest first.
#[derive(Default)]
pub(super) struct RunCache(Mutex<VecDeque<(LogVersion, RunState)>>);

impl RunCache {
    /// Keeps `state`, which has applied the log up to `version` and has `question_count` open questions.
    pub fn insert(&self, version: LogVersion, mut state: RunState, question_count: usize) {
        if question_count < MIN_QUESTION_COUNT {
            return;
        }
        // A replay would restore neither, and a resume detects a changed tool from its recorded definition.
        state.hosted.tools = state.recorded_tools.clone();
        state.hosted.warnings.clear();
        let mut runs = lock(&self.0);
        runs.retain(|(_, other)| other.id != state.id);
        runs.push_back((version, state));
        if runs.len() > MAX_RUN_COUNT {
            runs.pop_front();
        }
    }

    /// Removes the run's state, and returns it unless another process has appended to its log.
    pub fn take(&self, version: LogVersion) -> Option<RunState> {
        let mut runs = lock(&self.0);
        let index = runs.iter().position(|(cached, _)| cached.run_key == version.run_key)?;
        runs.remove(index).filter(|(cached, _)| *cached == version).map(|(_, state)| state)
    }
}
