//! The servers' identities, and the sessions that outlive this process.

use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;

use futures::future::join_all;
use planrail_core::{RunId, ServerIdentity, ServerSession};
use planrail_util::lock;

use super::{ServerError, Servers};

impl Servers {
    /// Returns each server's definition hash and current session. Starts no server.
    pub fn list_identities(&self) -> Result<BTreeMap<String, ServerIdentity>, ServerError> {
        self.0.servers.iter().map(|(name, server)| Ok((name.clone(), server.get_identity()?))).collect()
    }

    /// Whether the server is running with a session, and its config does not set `stateful`.
    pub fn needs_stateful_setting(&self, server: &str) -> bool {
        self.get_server(server).is_ok_and(|server| server.needs_stateful_setting())
    }

    /// Overrides the server's `stateful` setting for this process.
    pub fn set_stateful(&self, server: &str, is_stateful: bool) {
        self.0.servers.get(server).inspect(|server| server.set_stateful(is_stateful));
    }

    /// Records that `run` is the last to have sent a write to the server's session.
    pub fn set_last_writer(&self, server: &str, run: &RunId) {
        self.0.servers.get(server).inspect(|server| *lock(&server.last_writer) = Some(run.clone()));
    }

    /// Returns each server that has been sent a write, with the run that sent the last one.
    pub fn list_last_writers(&self) -> impl Iterator<Item = (&str, RunId)> {
        self.0
            .servers
            .iter()
            .filter_map(|(name, server)| Some((name.as_str(), lock(&server.last_writer).clone()?)))
    }

    /// Makes definition hashes comparable with those of other data directories that use the same `material`.
    pub fn set_definition_key(&self, material: &[u8]) {
        self.0.definition_key.set_shared_key(material);
    }

    /// Detaches the session, so that a later process can attach to it. `keeper_program` is a `planrail` binary.
    pub fn detach_session(
        &self,
        server: &str,
        session_id: &str,
        keeper_program: &Path,
    ) -> Result<(), ServerError> {
        let Ok(server) = self.get_server(server) else { return Ok(()) };
        let ServerIdentity { definition, session } = server.get_identity()?;
        // A keeper would hold a run's secrets after the run's process has exited.
        if session == ServerSession::Stateless && !server.has_requested_input() || !server.is_shared() {
            return Ok(());
        }
        server
            .detach_session(session_id, definition, &self.0.session_store, keeper_program)
            .map_err(ServerError::SessionHandoffFailed)
    }

    /// Attaches to each `(server, session id)` in `sessions` that is still detached and alive.
    pub async fn attach_sessions(&self, sessions: &BTreeSet<(String, String)>) {
        let attachments = sessions.iter().filter_map(|(name, session_id)| {
            let server = self.0.servers.get(name)?;
            let definition = server.get_identity().ok()?.definition;
            Some(async move { server.attach_session(session_id, &definition, &self.0.session_store).await })
        });
        join_all(attachments.collect::<Vec<_>>()).await;
    }

    /// Ends detached sessions. A session that this process has open ends when its connection closes.
    pub async fn release_sessions(&self, session_ids: Vec<String>) {
        let store = &self.0.session_store;
        let releases = session_ids.iter().map(|session_id| async move {
            store.remove_record(session_id);
            if !self.0.servers.values().any(|server| server.has_open_session(session_id)) {
                store.wait_for_keeper_exit(session_id).await;
            }
        });
        join_all(releases.collect::<Vec<_>>()).await;
    }
}
