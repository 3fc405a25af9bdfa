//! The task file.

use std::collections::HashSet;
use std::path::{Path, PathBuf};

use serde::Deserialize;

use super::EvalError;
use super::expect::Expectations;
use super::mock::Mock;

#[derive(Debug, Deserialize)]
#[serde(deny_unknown_fields, expecting = "an object with `tasks`")]
pub struct Suite {
    /// The config for the tasks. In the file, the path is relative to the file.
    pub config: Option<PathBuf>,
    pub tasks: Vec<Task>,
}

#[derive(Debug, Deserialize)]
#[serde(deny_unknown_fields, expecting = "an object with `id`, `goal` and `expect`")]
pub struct Task {
    pub id: String,
    #[serde(default)]
    pub tags: Vec<String>,
    pub goal: String,
    /// The config's servers that the task may use. By default, all.
    pub(super) servers: Option<Vec<String>>,
    #[serde(default)]
    pub(super) mocks: Vec<Mock>,
    /// Rules that the model sees and the run must satisfy, in addition to the config's.
    #[serde(default)]
    pub(super) rules: Vec<String>,
    /// The run's clock. By default, the real one.
    pub(super) now: Option<String>,
    pub(super) expect: Expectations,
}

impl Suite {
    pub fn load(path: &Path) -> Result<Self, EvalError> {
        let mut suite: Self = super::read_json_file(path)?;
        suite.config = suite.config.map(|config| path.with_file_name("").join(config));
        let mut ids = HashSet::new();
        for Task { id, expect, .. } in &suite.tasks {
            let problem =
                if ids.insert(id) { expect.find_problem() } else { Some("has the id of an earlier task") };
            if let Some(problem) = problem {
                return Err(EvalError::Invalid(format!("{}: task `{id}` {problem}", path.display())));
            }
        }
        Ok(suite)
    }

    /// Retains the tasks that have all of `tags` and, unless `ids` is empty, one of `ids`.
    pub fn select_tasks(&mut self, ids: &[String], tags: &[String]) -> Result<(), EvalError> {
        if let Some(id) = ids.iter().find(|id| self.tasks.iter().all(|task| task.id != **id)) {
            return Err(EvalError::Invalid(format!("there is no task `{id}`")));
        }
        self.tasks.retain(|task| {
            (ids.is_empty() || ids.contains(&task.id)) && tags.iter().all(|tag| task.tags.contains(tag))
        });
        if self.tasks.is_empty() {
            let tagged =
                if tags.is_empty() { String::new() } else { format!(" tagged `{}`", tags.join("` and `")) };
            return Err(EvalError::Invalid(format!("there is no task{tagged}")));
        }
        Ok(())
    }
}
