//! Keeps a run's calls on the server definitions that it started with, and in the sessions that it has changed.
//!
//! Each call states the identity that it requires, and the host sends it only to a server that has that identity.
//! Otherwise the host replies with the actual one. The run then sends the call again if nothing is lost, and asks
//! if something may be. A server that the run's start did not report is not tracked.

use std::collections::{BTreeMap, BTreeSet, HashMap};

use super::{CallIndex, Recorder};
use crate::history::Change;
use crate::protocol::{
    ConversationContext, QuestionKind, RunConfig, ServerIdentity, ServerRecord, ServerSession,
};

/// The number of mismatches after which a call fails. A server that keeps exiting would otherwise cause a loop.
const MAX_MISMATCH_COUNT: u32 = 5;

/// Replaces a changed session that another run has written to since. No running server reports it.
const OVERWRITTEN: ServerSession = ServerSession::Closed;

#[derive(Default)]
pub struct Sessions {
    servers: BTreeMap<String, TrackedServer>,
    /// The stateful session that each commanded call is expected to reach.
    target_sessions: HashMap<CallIndex, ServerSession>,
    /// The sessions that earlier turns changed, of the servers that this run's start did not report.
    untracked_changes: BTreeMap<String, Vec<ServerSession>>,
    mismatch_counts: HashMap<CallIndex, u32>,
    /// The calls that wait for a user's consent, each with its server's name.
    conflicts: BTreeMap<CallIndex, (String, Conflict)>,
}

struct TrackedServer {
    accepted_definition: String,
    reported: ServerIdentity,
    /// The calls that changed each session. `None` represents the calls of earlier turns, or from before a recovery.
    changes: BTreeMap<ServerSession, BTreeSet<Option<CallIndex>>>,
    is_declared_stateless: bool,
}

#[derive(Clone, PartialEq, Eq, Hash)]
enum Conflict {
    /// With the definition that the user is asked to accept.
    DefinitionChanged(String),
    SessionLost,
    /// Another run has written to the session since this run did.
    SessionOverwritten,
}

impl TrackedServer {
    fn is_stateless(&self) -> bool {
        self.is_declared_stateless || self.reported.session == ServerSession::Stateless
    }

    /// The sessions that calls other than `call` have changed. A repeated write does not depend on its first attempt.
    fn list_required_sessions(&self, call: CallIndex) -> impl Iterator<Item = &ServerSession> {
        let changes = self.changes.iter();
        changes.filter(move |(_, calls)| calls.iter().any(|it| *it != Some(call))).map(|(session, _)| session)
    }

    fn find_conflict(&self, call: CallIndex) -> Option<Conflict> {
        let ServerIdentity { definition, session } = &self.reported;
        if *definition != self.accepted_definition {
            return Some(Conflict::DefinitionChanged(definition.clone()));
        }
        let is_open = !self.is_stateless() && *session != ServerSession::Closed;
        let unreachable =
            self.list_required_sessions(call).find(|required| is_open && *required != session)?;
        Some(if *unreachable == OVERWRITTEN { Conflict::SessionOverwritten } else { Conflict::SessionLost })
    }

    fn mark_overwritten(&mut self) {
        let calls: BTreeSet<_> = std::mem::take(&mut self.changes).into_values().flatten().collect();
        if !calls.is_empty() {
            self.changes.insert(OVERWRITTEN, calls);
        }
    }

    fn remove_change(&mut self, call: CallIndex) {
        self.changes.retain(|_, calls| {
            calls.remove(&Some(call));
            !calls.is_empty()
        });
    }

    fn to_record(&self) -> ServerRecord {
        ServerRecord {
            definition: self.accepted_definition.clone(),
            changed_sessions: self.changes.keys().cloned().collect(),
            stateless: self.is_declared_stateless,
        }
    }
}

impl Sessions {
    pub fn new(setup: &RunConfig, earlier: &ConversationContext) -> Self {
        let servers = setup.servers.iter().map(|(name, identity)| {
            let mut server = TrackedServer {
                accepted_definition: identity.definition.clone(),
                reported: identity.clone(),
                changes: restore_changes(earlier.changed_sessions.get(name).map_or(&[], Vec::as_slice)),
                is_declared_stateless: false,
            };
            if setup.servers_written_by_other_runs.contains(name) {
                server.mark_overwritten();
            }
            (name.clone(), server)
        });
        let mut untracked_changes = earlier.changed_sessions.clone();
        untracked_changes.retain(|name, _| !setup.servers.contains_key(name));
        Self { servers: servers.collect(), untracked_changes, ..Self::default() }
    }

    /// Stores the identities that a resume reports.
    pub fn update_identities(&mut self, setup: &RunConfig, recorder: &mut Recorder) {
        for name in &setup.servers_written_by_other_runs {
            self.update_server(name, recorder, TrackedServer::mark_overwritten);
        }
        for (name, identity) in &setup.servers {
            if let Some(server) = self.servers.get_mut(name) {
                server.reported = identity.clone();
            }
        }
    }

    pub fn restore(&mut self, records: &BTreeMap<String, ServerRecord>) {
        for (name, record) in records {
            let Some(server) = self.servers.get_mut(name) else { continue };
            server.changes = restore_changes(&record.changed_sessions);
            server.accepted_definition.clone_from(&record.definition);
            server.is_declared_stateless = record.stateless;
            server.reported =
                ServerIdentity { definition: record.definition.clone(), session: ServerSession::Closed };
        }
    }

    /// The open sessions that the run has changed, as `(server, session id)`.
    pub fn list_changed(&self) -> BTreeSet<(String, String)> {
        let mut sessions = BTreeSet::new();
        for (name, server) in &self.servers {
            sessions.extend(server.to_record().list_session_ids().map(|id| (name.clone(), id.to_owned())));
        }
        sessions
    }

    /// By server, the stateful sessions that the run or its earlier turns have changed.
    pub fn export_changes(&self) -> BTreeMap<String, Vec<ServerSession>> {
        let stateful =
            self.servers.iter().filter(|(_, server)| !server.is_stateless() && !server.changes.is_empty());
        let tracked = stateful.map(|(name, server)| (name.clone(), server.to_record().changed_sessions));
        self.untracked_changes.clone().into_iter().chain(tracked).collect()
    }

    /// Returns the identity that the call requires of the server `name`, or the reason to ask before it is sent.
    pub fn require_identity(
        &mut self,
        id: CallIndex,
        name: &str,
        changes_session: bool,
    ) -> Result<Option<ServerIdentity>, String> {
        let Some(server) = self.servers.get(name) else { return Ok(None) };
        if let Some(conflict) = server.find_conflict(id) {
            let reason = conflict.describe(name);
            self.conflicts.insert(id, (name.to_owned(), conflict));
            return Err(reason);
        }
        let changes_session = changes_session && !server.is_declared_stateless;
        let session = match server.list_required_sessions(id).next() {
            Some(changed) if !server.is_declared_stateless => changed.clone(),
            _ if changes_session => server.reported.session.clone(),
            _ => ServerSession::Any,
        };
        // A read may turn out to be an effect call later, once its plan is complete or a new plan reuses it.
        let target = if session == ServerSession::Any { &server.reported.session } else { &session };
        if !server.is_declared_stateless && *target != ServerSession::Stateless {
            self.target_sessions.insert(id, target.clone());
        }
        Ok(Some(ServerIdentity { definition: server.accepted_definition.clone(), session }))
    }

    /// Removes the results of the call's previous [`require_identity`](Self::require_identity).
    pub fn reset_check(&mut self, id: CallIndex) {
        self.conflicts.remove(&id);
        self.target_sessions.remove(&id);
    }

    /// Gives `id`, which reuses the call `earlier`, the session that `earlier` was commanded for.
    pub fn copy_target(&mut self, earlier: CallIndex, id: CallIndex) {
        self.target_sessions.extend(self.target_sessions.get(&earlier).map(|session| (id, session.clone())));
    }

    /// Records that the call may have changed the session that it was commanded for.
    pub fn record_change(&mut self, id: CallIndex, name: &str, recorder: &mut Recorder) {
        if let Some(session) = self.target_sessions.get(&id).cloned() {
            self.update_server(name, recorder, |server| {
                server.changes.entry(session).or_default().insert(Some(id));
            });
        }
    }

    /// Records that the call's last attempt succeeded, so the sessions of its earlier attempts no longer matter.
    /// Until then they do: a user may resolve an unknown outcome with the result of an earlier attempt.
    pub fn confirm_change(&mut self, id: CallIndex, name: &str, recorder: &mut Recorder) {
        let has_several_sessions = self.servers.get(name).is_some_and(|server| server.changes.len() > 1);
        if let Some(target) = self.target_sessions.get(&id).filter(|_| has_several_sessions).cloned() {
            self.update_server(name, recorder, |server| {
                server.changes.retain(|session, calls| {
                    if *session != target {
                        calls.remove(&Some(id));
                    }
                    !calls.is_empty()
                });
            });
        }
    }

    /// Records that no attempt of the call reached its server.
    pub fn revert_change(&mut self, id: CallIndex, name: &str, recorder: &mut Recorder) {
        self.update_server(name, recorder, |server| server.remove_change(id));
    }

    /// Records that the call was not sent because its server is `actual`. Returns whether it may be dispatched again.
    pub fn record_mismatch(
        &mut self,
        id: CallIndex,
        name: &str,
        actual: &ServerIdentity,
        recorder: &mut Recorder,
    ) -> bool {
        self.update_server(name, recorder, |server| server.reported = actual.clone());
        let mismatch_count = self.mismatch_counts.entry(id).or_default();
        *mismatch_count += 1;
        *mismatch_count <= MAX_MISMATCH_COUNT
    }

    /// The kind of the call's question, if its last check found a conflict.
    pub fn get_conflict_kind(&self, id: CallIndex) -> Option<QuestionKind> {
        self.conflicts.get(&id).map(|(_, conflict)| match conflict {
            Conflict::DefinitionChanged(_) => QuestionKind::ServerChanged,
            Conflict::SessionLost | Conflict::SessionOverwritten => QuestionKind::SessionLost,
        })
    }

    /// Applies a user's consent to the conflict that the call asked about. It does not extend to another conflict.
    pub fn accept_conflict(&mut self, id: CallIndex, declares_stateless: bool, recorder: &mut Recorder) {
        self.mismatch_counts.remove(&id);
        let Some((name, conflict)) = self.conflicts.get(&id).cloned() else { return };
        self.update_server(&name, recorder, |server| {
            server.is_declared_stateless |= declares_stateless;
            match conflict {
                Conflict::DefinitionChanged(definition) if definition == server.reported.definition => {
                    server.accepted_definition = definition;
                }
                Conflict::DefinitionChanged(_) => {}
                // The decision may come from a process that can reach the changed session.
                Conflict::SessionLost | Conflict::SessionOverwritten => {
                    let is_stateless = server.is_stateless();
                    server.changes.retain(|session, _| !is_stateless && *session == server.reported.session);
                }
            }
        });
    }

    /// The calls whose conflict has ended, unless the call `id` to the server `name` still has one.
    pub fn list_resolved_conflicts(&self, id: CallIndex, name: &str) -> Vec<CallIndex> {
        let is_resolved =
            |id, name: &str| self.servers.get(name).is_some_and(|server| server.find_conflict(id).is_none());
        if !is_resolved(id, name) {
            return Vec::new();
        }
        self.conflicts.iter().filter(|(id, (name, _))| is_resolved(**id, name)).map(|(id, _)| *id).collect()
    }

    /// Applies `update` to the server `name` if it is tracked, and logs any change of its record.
    fn update_server(
        &mut self,
        name: &str,
        recorder: &mut Recorder,
        update: impl FnOnce(&mut TrackedServer),
    ) {
        let Some(server) = self.servers.get_mut(name) else { return };
        let previous = server.to_record();
        update(server);
        let record = server.to_record();
        if record != previous {
            recorder.add_change(Change::Server(name.to_owned(), record));
        }
    }
}

fn restore_changes(sessions: &[ServerSession]) -> BTreeMap<ServerSession, BTreeSet<Option<CallIndex>>> {
    sessions.iter().map(|session| (session.clone(), BTreeSet::from([None]))).collect()
}

impl Conflict {
    fn describe(&self, server: &str) -> String {
        match self {
            Self::DefinitionChanged(_) => format!(
                "server `{server}` now has another command, environment, working directory, URL or credential than \
                 the run started with, so this call may reach another database or account"
            ),
            Self::SessionOverwritten => format!(
                "another run has written to server `{server}` since this run did, so state in their shared session, \
                 such as a selected database or an open page, may have changed"
            ),
            Self::SessionLost => format!(
                "the session of server `{server}` that this run changed is lost, so this call would run in a new \
                 session, without state such as a selected database or an open page"
            ),
        }
    }
}
