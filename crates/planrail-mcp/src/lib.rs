//! The MCP client: starts servers, lists their tools and calls them.
//!
//! It has two invariants. Arguments and results are passed as JSON text, so numbers keep their precision. A call runs
//! at most once: [`ToolReply::NotSent`] means that it cannot have run, and [`ToolReply::NoResponse`] that it may have.
//! `rmcp`'s transports parse numbers as floats and do not report whether a request was written, so this crate
//! implements JSON-RPC and uses `rmcp` only for OAuth.
#![warn(missing_docs)]

mod cache;
mod call;
mod channel;
pub mod config;
mod content;
mod definition;
mod elicitation;
mod error;
mod handshake;
mod http;
mod identities;
#[cfg(unix)]
mod keeper;
mod oauth;
mod parameter_headers;
mod process;
mod rate_limit;
mod redaction;
mod run_secrets;
mod secrets;
mod server;
mod session;
mod session_store;
mod stdio;
mod tool;
mod tool_list;

use std::collections::BTreeMap;
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

pub use planrail_core::tool::ToolReply;
pub use planrail_lang::ToolSpec;
use planrail_util::lock;
use serde::Serialize;
use tokio::sync::watch;

pub use self::call::CallSlot;
use self::definition::DefinitionKey;
pub use self::error::{ConfigError, LoginError, ServerError};
#[cfg(unix)]
pub use self::keeper::run_keeper;
pub use self::run_secrets::RunSecrets;
use self::secrets::Secrets;
use self::server::Server;
use self::session_store::SessionStore;
use crate::config::ServerConfig;

/// The largest message that a server may send.
pub const MAX_MESSAGE_BYTES: usize = 64 << 20;

/// The longest delay before a notification stream is reopened.
const MAX_RECONNECT_DELAY: Duration = Duration::from_secs(30);

/// The configured servers. Clones share them, and each starts when it is first needed.
///
/// Dropping the last clone stops the servers in the background; [`Servers::shutdown`] also waits for them.
#[derive(Clone)]
pub struct Servers(Arc<SharedState>);

struct SharedState {
    servers: BTreeMap<String, Arc<Server>>,
    definition_key: Arc<DefinitionKey>,
    session_store: SessionStore,
    /// The secrets that are redacted from every tool's results.
    secrets: Secrets,
    /// Every task that owns a process or a session holds a receiver until it has cleaned up.
    stop: watch::Sender<bool>,
    /// In one run's view of the servers, those that it was derived from.
    root: Option<Servers>,
}

/// The state of a server's connection.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Health {
    /// No call has needed the server yet.
    NotStarted,
    /// The server is starting, or its tool list is being refreshed.
    Starting,
    /// The server accepts calls.
    Ready,
    /// The server failed to start, or has stopped, for this reason. The next call restarts it.
    Failed(String),
}

/// Options of [`Servers::call_with_options`].
#[derive(Clone, Default)]
pub struct CallOptions<'a> {
    /// The definition that the call was checked against. If the server's current definition differs in more than its
    /// output schema, the call is not sent: a read may have become a write.
    pub expected_spec: Option<&'a ToolSpec>,
    /// A read is retried after any rate limit. Any other call is retried only if the server clearly rejected it.
    pub is_read: bool,
    /// Treats a result without `isError` as data, even if it reads as a rate limit.
    pub ignore_soft_errors: bool,
    /// If the running server does not satisfy this, the call is not sent.
    pub identity: Option<&'a planrail_core::ServerIdentity>,
    /// A user's answers, after a [`ToolReply::InputRequired`].
    pub input: Option<&'a planrail_core::CallInput>,
    /// Entries for the request's `_meta`, such as `traceparent`.
    pub meta: &'a [(String, String)],
    /// Once this is cancelled, a rate-limited call returns its rejection and is not sent again.
    pub stop_retries: Option<&'a tokio_util::sync::CancellationToken>,
}

impl Servers {
    /// Starts no server. Tool lists and OAuth tokens are stored in `data_directory`.
    pub fn new(configs: impl IntoIterator<Item = (String, ServerConfig)>, data_directory: &Path) -> Self {
        let stop = watch::Sender::new(false);
        let definition_key = Arc::new(DefinitionKey::new(data_directory));
        let secrets = Secrets::default();
        let servers = configs
            .into_iter()
            .map(|(name, config)| {
                let secrets = Arc::new(secrets.extend_for_server(&config.remove_secret_references()));
                let server = Server::new(
                    name.clone(),
                    config,
                    data_directory,
                    secrets,
                    definition_key.clone(),
                    stop.clone(),
                );
                (name, Arc::new(server))
            })
            .collect();
        Self(Arc::new(SharedState {
            servers,
            definition_key,
            session_store: SessionStore::new(data_directory),
            secrets,
            stop,
            root: None,
        }))
    }

    /// The names of the servers, in sorted order.
    pub fn list_names(&self) -> impl Iterator<Item = &str> {
        self.0.servers.keys().map(String::as_str)
    }

    /// Starts all servers concurrently, and returns when each is ready or has failed.
    pub async fn start_all(&self) {
        self.start(self.list_names()).await;
    }

    /// As [`Servers::start_all`], for the servers in `names`. A running server's tool list is refreshed if it has
    /// changed or expired. Dropping the future does not cancel a start.
    pub async fn start(&self, names: impl IntoIterator<Item = impl AsRef<str>>) {
        let servers: Vec<_> =
            names.into_iter().filter_map(|name| self.0.servers.get(name.as_ref())).collect();
        futures::future::join_all(servers.into_iter().map(Server::ensure_running)).await;
    }

    /// The state of `server`. An unknown name is reported as `Failed`.
    pub fn get_health(&self, server: &str) -> Health {
        self.get_server(server)
            .map_or_else(|error| Health::Failed(error.into()), |server| server.get_health())
    }

    /// Whether the server's connection uses the stateless revision, in which the protocol has no session to lose.
    /// For a server that is not running, this describes its last connection, in this process or an earlier one.
    pub fn is_stateless(&self, server: &str) -> bool {
        self.get_server(server).is_ok_and(|server| server.is_stateless())
    }

    /// The server's last tool list, from this process or the cache. Starts no server.
    ///
    /// Returns `None` if there is none. A cached list can be stale: before rejecting a plan for an unknown tool or
    /// argument, start the servers and read it again.
    pub fn get_tools(&self, server: &str) -> Option<Vec<ToolSpec>> {
        self.get_server(server).ok()?.get_tools()
    }

    /// Every server's tools, starting only the servers whose tools are not known yet.
    pub async fn load_catalog(&self) -> Vec<ToolSpec> {
        let unknown: Vec<_> = self.list_names().filter(|name| self.get_tools(name).is_none()).collect();
        self.start(unknown).await;
        self.list_names().filter_map(|name| self.get_tools(name)).flatten().collect()
    }

    /// Calls a tool with a JSON object of arguments, starting its server if necessary.
    ///
    /// `timeout` starts when the call is sent, and restarts at each progress notification, up to ten times its length
    /// in total. If it expires, or the future is dropped, the call is cancelled at the server. A rate-limited call is
    /// retried after a delay.
    pub async fn call(&self, server: &str, tool: &str, args_json: &str, timeout: Duration) -> ToolReply {
        self.call_with_options(server, tool, args_json, timeout, CallOptions::default()).await
    }

    /// As [`Servers::call`], with `options`.
    pub async fn call_with_options(
        &self,
        server: &str,
        tool: &str,
        args_json: &str,
        timeout: Duration,
        options: CallOptions<'_>,
    ) -> ToolReply {
        let server = match self.get_server(server) {
            Ok(server) => server,
            Err(error) => return ToolReply::NotSent(error.into()),
        };
        // The start comes before the slot, so that a long queue shares one failed start.
        if let Err(reason) = server.ensure_running().await {
            return ToolReply::NotSent(server.describe_error(&reason));
        }
        CallSlot::acquire(server).await.call(tool, args_json, timeout, &options).await
    }

    /// Waits for one of the server's `concurrency` slots. Starts no server.
    pub async fn acquire_slot(&self, server: &str) -> Result<CallSlot<'_>, ServerError> {
        Ok(CallSlot::acquire(self.get_server(server)?).await)
    }

    /// Whether the server has rejected a request for a missing OAuth token or scope.
    pub fn needs_login(&self, server: &str) -> bool {
        self.get_server(server).is_ok_and(|server| server.needs_login())
    }

    /// Logs in to an HTTP server with OAuth and saves the tokens, which are then renewed silently.
    ///
    /// `open_url` receives the authorization URL for the user's browser, and must not block.
    pub async fn login(&self, server: &str, open_url: impl FnOnce(&str)) -> Result<(), LoginError> {
        let create_error = |reason| LoginError { server: server.into(), reason };
        let target = self.get_server(server).map_err(|error| create_error(error.into()))?;
        target.login(open_url).await.map_err(create_error)
    }

    /// Stops all servers permanently, and returns when their processes have exited.
    pub async fn shutdown(&self) {
        self.0.stop.send_replace(true);
        self.0.stop.closed().await;
    }

    fn get_server(&self, name: &str) -> Result<&Arc<Server>, ServerError> {
        self.0.servers.get(name).ok_or_else(|| ServerError::Unknown(name.into()))
    }
}

impl Drop for SharedState {
    fn drop(&mut self) {
        if self.root.is_none() {
            self.stop.send_replace(true);
        }
    }
}

/// Formats `error` with its sources, which contain the cause of an HTTP error.
fn format_error_chain(error: impl std::error::Error + Send + Sync + 'static) -> String {
    format!("{:#}", anyhow::Error::new(error))
}

#[expect(clippy::expect_used, reason = "the patterns are constants")]
fn compile_pattern(pattern: &str) -> regex::Regex {
    regex::Regex::new(pattern).expect("a valid pattern")
}
