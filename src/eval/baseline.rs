//! Stored trial results that later evals must not fall below.

use std::collections::BTreeMap;
use std::path::Path;

use serde::{Deserialize, Serialize};

use super::{EvalError, Trial, TrialResult};

/// Each candidate's result on each task, so that a subset of the tasks can be compared.
#[derive(Default, Serialize, Deserialize)]
#[serde(transparent)]
pub struct Baseline(BTreeMap<String, BTreeMap<String, TrialResult>>);

impl Baseline {
    pub fn from_trials(trials: &[Trial]) -> Self {
        let mut baseline = Self::default();
        for trial in trials {
            baseline.0.entry(trial.candidate.clone()).or_default().insert(trial.task.clone(), trial.result);
        }
        baseline
    }

    pub fn load(path: &Path) -> Result<Self, EvalError> {
        super::read_json_file(path)
    }

    pub fn save(&self, path: &Path) -> Result<(), EvalError> {
        super::write_json_file(path, self)
    }

    pub fn get_result(&self, candidate: &str, task: &str) -> Option<TrialResult> {
        self.0.get(candidate)?.get(task).copied()
    }

    /// Returns a message if `candidate` has more than `slack` fewer correct results, or more incorrect ones. Tasks that
    /// are not in the baseline are ignored.
    pub fn list_regressions(&self, candidate: &str, trials: &[Trial], slack: usize) -> Vec<String> {
        let candidate_trials = trials.iter().filter(|trial| trial.candidate == candidate);
        let pairs: Vec<_> = candidate_trials
            .filter_map(|trial| Some((self.get_result(candidate, &trial.task)?, trial)))
            .collect();
        let list_changed_tasks = |result, in_baseline| -> Vec<_> {
            let changed = |(previous, trial): &&(TrialResult, &Trial)| {
                (*previous == result, trial.result == result) == (in_baseline, !in_baseline)
            };
            pairs.iter().filter(changed).map(|(_, trial)| trial.task.as_str()).collect()
        };
        let measures = [
            (TrialResult::Correct, true, "fewer right"),
            (TrialResult::Incorrect, false, "more wrong but done"),
        ];
        let regressions = measures.into_iter().filter_map(|(result, is_desired, description)| {
            let worse = list_changed_tasks(result, is_desired);
            let difference = worse.len().saturating_sub(list_changed_tasks(result, !is_desired).len());
            (difference > slack).then(|| {
                format!(
                    "`{candidate}` has {difference} {description} than the baseline: {}",
                    worse.join(", ")
                )
            })
        });
        regressions.collect()
    }
}
