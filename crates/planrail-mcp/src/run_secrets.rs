//! The secrets of one run, and the view of the servers that uses them.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt;
use std::sync::Arc;

use schemars::JsonSchema;
use serde::Deserialize;

use super::secrets::MIN_LENGTH;
use super::{Servers, SharedState, ToolReply};
use crate::config::ServerConfig;

const MAX_SECRET_COUNT: usize = 64;
const MAX_SECRET_BYTES: usize = 16 << 10;

/// Values for `${secret:NAME}`, by name. The type cannot be serialized, and `Debug` prints only the names.
#[derive(Clone, Default, PartialEq, Eq, Deserialize, JsonSchema)]
#[serde(transparent)]
pub struct RunSecrets(BTreeMap<String, String>);

impl RunSecrets {
    /// Sets the secret `name`.
    pub fn insert(&mut self, name: impl Into<String>, value: impl Into<String>) {
        self.0.insert(name.into(), value.into());
    }

    /// Returns the value of the secret `name`.
    pub fn get(&self, name: &str) -> Option<&str> {
        self.0.get(name).map(String::as_str)
    }

    /// Iterates over the names and values.
    pub fn iter(&self) -> impl Iterator<Item = (&str, &str)> {
        self.0.iter().map(|(name, value)| (name.as_str(), value.as_str()))
    }

    /// Whether it has no secret.
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// Checks the number of secrets and the length of each. The message contains no value.
    pub fn validate(&self) -> Result<(), String> {
        if self.0.len() > MAX_SECRET_COUNT {
            return Err(format!(
                "the run has {} secrets, and the maximum is {MAX_SECRET_COUNT}",
                self.0.len()
            ));
        }
        self.iter().try_for_each(|(name, value)| {
            let problem = if value.trim().len() < MIN_LENGTH {
                format!("is shorter than {MIN_LENGTH} bytes, so it cannot be redacted from results")
            } else if value.len() > MAX_SECRET_BYTES {
                format!("is longer than {MAX_SECRET_BYTES} bytes")
            } else {
                return Ok(());
            };
            Err(format!("the secret `{name}` {problem}"))
        })
    }
}

impl<N: Into<String>, V: Into<String>> FromIterator<(N, V)> for RunSecrets {
    fn from_iter<I: IntoIterator<Item = (N, V)>>(entries: I) -> Self {
        Self(entries.into_iter().map(|(name, value)| (name.into(), value.into())).collect())
    }
}

impl fmt::Debug for RunSecrets {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_set().entries(self.0.keys()).finish()
    }
}

impl Servers {
    /// The names in the servers' `${secret:NAME}` references.
    pub fn list_secret_names(&self) -> BTreeSet<&str> {
        self.0.servers.values().flat_map(|server| server.list_secret_names()).collect()
    }

    /// Returns the servers as a run with `secrets` reaches them. Starts no server.
    ///
    /// A server that refers to a secret is replaced by its instance for those values, and the others are shared.
    /// `fetch_errors` has the reason, by name, that a secret is absent.
    pub fn with_run_secrets(&self, secrets: &RunSecrets, fetch_errors: &BTreeMap<String, String>) -> Self {
        let root = self.0.root.as_ref().unwrap_or(self);
        if secrets.is_empty() && fetch_errors.is_empty() {
            return root.clone();
        }
        let servers = root.0.servers.iter();
        Self(Arc::new(SharedState {
            servers: servers
                .map(|(name, server)| (name.clone(), server.select_instance(secrets, fetch_errors)))
                .collect(),
            definition_key: root.0.definition_key.clone(),
            session_store: root.0.session_store.clone(),
            secrets: root.0.secrets.extend_for_run(secrets, &ServerConfig::default()),
            stop: root.0.stop.clone(),
            root: Some(root.clone()),
        }))
    }

    /// Returns the error message if `server` cannot start, because this view lacks one of its secrets.
    pub fn describe_missing_secret(&self, server: &str) -> Option<String> {
        let reason = self.get_server(server).ok()?.describe_missing_secret()?;
        Some(format!("server `{server}`: {reason}"))
    }

    /// Redacts the run's secrets from the `reply` of an MCP server, which may not be the one that uses them.
    pub fn redact_run_secrets(&self, reply: ToolReply) -> ToolReply {
        if self.0.root.is_some() { self.redact_reply(reply) } else { reply }
    }
}
