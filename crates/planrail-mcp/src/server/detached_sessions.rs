//! Detaches a server's session from this process while a run waits, and attaches to it again.

use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use futures::FutureExt;
use jiff::Timestamp;
use serde_json::json;

use super::{Connection, Server, StartResult, State};
use crate::channel::Channel;
use crate::http::{self, Endpoint};
use crate::session::Session;
use crate::session_store::{SessionRecord, SessionStore};
use planrail_util::lock;

/// The request ids that one attachment reserves, so that a reply to a killed process cannot match a later request.
const REQUEST_ID_RANGE: u64 = 10_000_000;

/// The process or transport that keeps a session alive.
pub(super) enum SessionOwner {
    /// A child of this process.
    #[cfg(unix)]
    Process(std::sync::Weak<crate::process::DescriptorSlot>),
    #[cfg(unix)]
    Keeper,
    /// Streamable HTTP, where the session outlives the connection.
    Http,
    /// A transport whose session cannot leave this process.
    Local,
}

impl Server {
    /// Detaches the session `session_id` for a later process, if this process has it open.
    pub fn detach_session(
        &self,
        session_id: &str,
        definition: String,
        store: &SessionStore,
        keeper_program: &Path,
    ) -> std::io::Result<()> {
        let mut state = lock(&self.state);
        let State::Ready(running) = &*state else { return Ok(()) };
        let (connection, channel) = (&running.connection, running.channel());
        if connection.id != session_id
            || channel.get_close_reason().is_some()
            || self.config.session_idle_seconds == 0.0
            // Detaching would close the HTTP stream on which such a call gets its result.
            || matches!(connection.owner, SessionOwner::Http) && channel.has_suspended_requests()
            || matches!(
                (&connection.owner, channel.http_session_id.get()),
                (SessionOwner::Local, _) | (SessionOwner::Http, None)
            )
        {
            return Ok(());
        }
        let record = SessionRecord {
            definition,
            revision: lock(&channel.version).clone().unwrap_or_default(),
            capabilities: connection.session.capabilities.clone(),
            next_request_id: channel.get_next_request_id(),
            http_session_id: channel.http_session_id.get().cloned(),
            expires_at: self.compute_expiry(),
        };
        store.write_record(session_id, &record)?;
        #[cfg(unix)]
        if let SessionOwner::Process(descriptors) = &connection.owner {
            let descriptors = descriptors.upgrade().and_then(|slot| lock(&slot).take());
            let descriptors = descriptors.ok_or_else(|| std::io::Error::other("its pipes are not available"));
            let spawned = descriptors.and_then(|descriptors| {
                let timeout = self.get_idle_timeout();
                crate::keeper::spawn_keeper(keeper_program, (store, session_id), timeout, &descriptors)
            });
            spawned.inspect_err(|_| store.remove_record(session_id))?;
        }
        #[cfg(not(unix))]
        let _ = keeper_program;
        channel.detach();
        *state = State::NotStarted;
        Ok(())
    }

    /// Attaches to the session `session_id`, if it exists, has this `definition`, and the server is not running.
    pub async fn attach_session(self: &Arc<Self>, session_id: &str, definition: &str, store: &SessionStore) {
        let Some(record) = store.read_record(session_id).filter(|record| record.definition == definition)
        else {
            return;
        };
        let starting = {
            let mut state = lock(&self.state);
            if matches!(*state, State::Starting(_) | State::Ready(_)) {
                return;
            }
            let (server, session_id, store) = (self.clone(), session_id.to_owned(), store.clone());
            let attach = async move {
                server
                    .apply_startup_timeout(server.open_detached_session(session_id, record, store))
                    .await
                    .flatten()
            };
            self.spawn_start(&mut state, attach.boxed())
        };
        if starting.await.is_err() {
            // A lost session does not imply that the server is unhealthy.
            let mut state = lock(&self.state);
            if matches!(*state, State::Failed(_)) {
                *state = State::NotStarted;
            }
        }
    }

    async fn open_detached_session(
        &self,
        id: String,
        mut record: SessionRecord,
        store: SessionStore,
    ) -> StartResult {
        let (channel, outgoing) = Channel::with_first_request_id(record.next_request_id);
        record.next_request_id += REQUEST_ID_RANGE;
        record.expires_at = self.compute_expiry();
        store.write_record(&id, &record).map_err(|error| error.to_string())?;

        let (channel, stop) = (Arc::new(channel), self.stop.subscribe());
        let close = channel.closed.clone().drop_guard();
        let owner = match record.http_session_id {
            Some(http_session_id) => {
                let endpoint = Endpoint::new(&self.config, self.secrets.clone(), self.oauth.clone())?;
                channel.http_session_id.get_or_init(|| http_session_id);
                tokio::spawn(http::run_transport(endpoint, false, channel.clone(), outgoing, stop));
                SessionOwner::Http
            }
            #[cfg(unix)]
            None => {
                let stream = tokio::net::UnixStream::connect(store.get_socket_path(&id)).await;
                let stream = stream.map_err(|error| error.to_string())?;
                let log = Arc::new(crate::stdio::OutputLog::new(self.secrets.clone()));
                tokio::spawn(crate::keeper::run_client(stream, channel.clone(), outgoing, log, stop));
                SessionOwner::Keeper
            }
            #[cfg(not(unix))]
            None => return Err("a stdio session cannot be kept on this platform".into()),
        };
        let session =
            Session::start(channel, &record.revision, &json!({"capabilities": record.capabilities}));
        self.load_tools(Arc::new(Connection { id, owner, session, _close: close })).await
    }

    fn get_idle_timeout(&self) -> Duration {
        Duration::try_from_secs_f64(self.config.session_idle_seconds).unwrap_or_default()
    }

    fn compute_expiry(&self) -> Timestamp {
        Timestamp::now().checked_add(self.get_idle_timeout()).unwrap_or(Timestamp::MAX)
    }
}
