//! Stores the detached sessions of waiting runs: a record for each, and a socket for each that has a keeper process.
//!
//! A session stays alive for as long as its record exists. Removing the record makes the keeper exit.

use std::io;
use std::path::{Path, PathBuf};
use std::time::Duration;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use serde_json::Value as Json;

use planrail_util::private_file;

/// The longest wait for a keeper to stop its server.
pub const KEEPER_EXIT_TIMEOUT: Duration = Duration::from_secs(3);
const EXIT_POLL_INTERVAL: Duration = Duration::from_millis(10);

#[derive(Clone)]
pub struct SessionStore {
    directory: PathBuf,
}

/// What a later process needs to continue a session without a handshake.
#[derive(Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct SessionRecord {
    /// The hash of the definition that the session was opened with.
    pub definition: String,
    pub revision: String,
    pub capabilities: Json,
    /// No request id from this one on has been used in the session.
    pub next_request_id: u64,
    /// The `Mcp-Session-Id` of an HTTP server. A stdio server has a keeper instead.
    pub http_session_id: Option<String>,
    /// A keeper has its own timer, so only an HTTP session expires by this.
    pub expires_at: Timestamp,
}

impl SessionStore {
    pub fn new(data_directory: &Path) -> Self {
        Self { directory: data_directory.join("sessions") }
    }

    pub fn get_record_path(&self, session_id: &str) -> PathBuf {
        self.directory.join(format!("{session_id}.json"))
    }

    pub fn get_socket_path(&self, session_id: &str) -> PathBuf {
        self.get_record_path(session_id).with_extension("sock")
    }

    pub fn read_record(&self, session_id: &str) -> Option<SessionRecord> {
        let path = self.get_record_path(session_id);
        let record: SessionRecord = serde_json::from_slice(&std::fs::read(&path).ok()?).ok()?;
        if record.http_session_id.is_some() && record.expires_at < Timestamp::now() {
            self.remove_record(session_id);
            return None;
        }
        Some(record)
    }

    pub fn write_record(&self, session_id: &str, record: &SessionRecord) -> io::Result<()> {
        private_file::write(&self.get_record_path(session_id), &serde_json::to_vec(record)?)
    }

    pub fn remove_record(&self, session_id: &str) {
        let _ = std::fs::remove_file(self.get_record_path(session_id));
    }

    /// Returns when the session's keeper has exited, or after [`KEEPER_EXIT_TIMEOUT`].
    pub async fn wait_for_keeper_exit(&self, session_id: &str) {
        let socket_path = self.get_socket_path(session_id);
        let wait = async {
            while socket_path.exists() {
                tokio::time::sleep(EXIT_POLL_INTERVAL).await;
            }
        };
        if tokio::time::timeout(KEEPER_EXIT_TIMEOUT, wait).await.is_err() {
            // The keeper was killed, or it serves another process, which no longer needs the file.
            let _ = std::fs::remove_file(socket_path);
        }
    }
}
