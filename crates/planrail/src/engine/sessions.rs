//! Where a run was started, and the server sessions that it keeps while it waits.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

use planrail_core::{Decision, Request, RunId, Status};
use planrail_lang::ToolSpec;
use serde::{Deserialize, Serialize};

use super::state::RunState;
use super::{Engine, Error, history};

/// Where a run was started. A path that is not valid UTF-8 is left out.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct RunOrigin {
    /// Absolute. `None` if the config came from no file.
    pub config_path: Option<PathBuf>,
    /// The working directory of the process that started the run.
    pub working_directory: Option<PathBuf>,
}

impl RunOrigin {
    pub(super) fn capture(config_path: Option<&Path>) -> Self {
        let is_utf8 = |path: &PathBuf| path.to_str().is_some();
        Self {
            config_path: config_path.and_then(|path| std::path::absolute(path).ok()).filter(is_utf8),
            working_directory: std::env::current_dir().ok().filter(is_utf8),
        }
    }

    /// Whether both have the same config file or, if neither has one, the same working directory.
    pub(super) fn is_same_project(&self, other: &Self) -> bool {
        let resolve = |origin: &Self| {
            origin.config_path.as_ref().or(origin.working_directory.as_ref())?.canonicalize().ok()
        };
        resolve(self).is_some_and(|path| Some(path) == resolve(other))
    }
}

impl Engine {
    /// The config file and working directory that a local run was started with, where it recorded them.
    pub async fn read_origin(&self, run: &str) -> Result<RunOrigin, Error> {
        history::read_origin(self, &self.find_run(run).await?).await
    }

    /// Makes `follow_up` the last writer wherever `previous_run` is, and returns the servers that another run wrote to last.
    ///
    /// If the follow-up's `request` shows that `previous_run` is unfinished, that run keeps its sessions.
    pub fn transfer_sessions(
        &self,
        previous_run: &RunId,
        request: &Request,
        follow_up: &RunId,
    ) -> Vec<String> {
        if request.earlier_turns.as_ref().is_some_and(|earlier| earlier.is_last_turn_unfinished()) {
            return self.list_servers_written_by_other_runs(previous_run);
        }
        for (server, _) in self.servers().list_last_writers().filter(|(_, writer)| writer == previous_run) {
            self.servers().set_last_writer(server, follow_up);
        }
        self.list_servers_written_by_other_runs(follow_up)
    }

    pub(super) fn list_servers_written_by_other_runs(&self, run: &RunId) -> Vec<String> {
        let last_writers = self.servers().list_last_writers();
        last_writers.filter(|(_, writer)| writer != run).map(|(server, _)| server.to_owned()).collect()
    }

    /// Sets each server's `stateful`, in this engine and in its config file.
    pub fn save_stateful(&self, servers: &[(String, bool)]) -> Result<(), Error> {
        servers.iter().for_each(|(name, is_stateful)| self.servers().set_stateful(name, *is_stateful));
        self.0.policy.save_stateful(servers)
    }
}

/// The servers that `decisions`, each paired with a tool's full name, declare stateless, as `(server, false)`.
pub(super) fn list_stateless_servers(
    tools: &[ToolSpec],
    decisions: &[(String, Decision)],
) -> Vec<(String, bool)> {
    let stateless = decisions.iter().filter(|(_, decision)| *decision == Decision::Stateless);
    let tools = stateless.filter_map(|(name, _)| tools.iter().find(|tool| tool.full_name() == *name));
    tools.map(|tool| (tool.server.clone(), false)).collect()
}

/// Continues those of `sessions` that are still kept. Call it before any of their servers is started.
///
/// An engine without a keeper program shares its servers among runs, so it takes over no run's session.
pub(super) async fn attach_sessions(engine: &Engine, sessions: &BTreeSet<(String, String)>) {
    if engine.0.keeper_program.is_some() {
        engine.servers().attach_sessions(sessions).await;
    }
}

impl RunState {
    /// For a run that has stopped: keeps the sessions that it still needs, and releases the others.
    pub(super) async fn update_kept_sessions(&mut self, engine: &Engine) {
        let needed = if self.hosted.run().is_resumable() {
            self.hosted.run().list_changed_sessions()
        } else {
            BTreeSet::new()
        };
        let run = self.hosted.run();
        let is_idle = run.status() == Status::Waiting || run.get_long_sleep_wake_time().is_some();
        if let Some(program) = engine.0.keeper_program.as_ref().filter(|_| is_idle) {
            for (server, session_id) in &needed {
                if let Err(reason) = engine.servers().detach_session(server, session_id, program) {
                    self.hosted
                        .warnings
                        .push(format!("the session of server `{server}` cannot be kept: {reason}"));
                }
            }
        }
        let released = self.kept_sessions.difference(&needed).map(|(_, id)| id.clone()).collect();
        self.kept_sessions = needed;
        engine.servers().release_sessions(released).await;
    }
}
