//! One server's lifecycle: it is started on demand, shared by all callers, and restarted after it has stopped.

mod detached_sessions;
mod instances;

use std::collections::HashMap;
use std::path::Path;
use std::sync::atomic::Ordering;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use futures::FutureExt;
use futures::future::{BoxFuture, Shared};
use planrail_core::{RunId, ServerIdentity, ServerSession};
use planrail_lang::ToolSpec;
use tokio::sync::watch;
use tokio::time::{Instant, timeout};

use self::detached_sessions::SessionOwner;
use self::instances::{InstancePermit, ServerKind};
use super::cache::CatalogCache;
use super::channel::Channel;
use super::definition::DefinitionKey;
use super::error::RequestError;
use super::handshake::{Era, Negotiated, negotiate_revision};
use super::http::{self, Endpoint};
use super::oauth::OAuth;
use super::process::Process;
use super::secrets::Secrets;
use super::session::Session;
use super::stdio::{self, OutputLog};
use super::tool::Tool;
use super::tool_list::{MIN_TTL, fetch_tool_list};
use super::{Health, ServerError, lock};
use crate::config::{Grant, ServerConfig, Transport};
use planrail_util::limiter::Limiter;

pub struct Server {
    name: String,
    config: ServerConfig,
    kind: ServerKind,
    definition_key: Arc<DefinitionKey>,
    /// The config's `stateful`, or a user's later answer. A template shares it with its instances.
    stateful: Arc<Mutex<Option<bool>>>,
    /// The run that last sent a write. All runs that call the server share its session.
    pub last_writer: Mutex<Option<RunId>>,
    pub secrets: Arc<Secrets>,
    oauth: Option<Arc<OAuth>>,
    cache: CatalogCache,
    state: Mutex<State>,
    /// As last listed or read from the cache.
    tools: Mutex<Option<Vec<ToolSpec>>>,
    pub limiter: Limiter,
    stop: watch::Sender<bool>,
}

enum State {
    NotStarted,
    /// Concurrent callers share this attempt and its result.
    Starting(Shared<BoxFuture<'static, StartResult>>),
    Ready(Arc<RunningServer>),
    Failed(String),
}

type StartResult = Result<Arc<RunningServer>, String>;

pub struct RunningServer {
    connection: Arc<Connection>,
    tools: Arc<HashMap<String, Tool>>,
    listed_at: Instant,
    ttl: Option<Duration>,
}

/// Ends its transport when the last call on it has finished.
struct Connection {
    /// Random, and the same in every process that attaches to the session.
    id: String,
    owner: SessionOwner,
    session: Session,
    _close: tokio_util::sync::DropGuard,
}

impl Server {
    pub fn new(
        name: String,
        mut config: ServerConfig,
        data_directory: &Path,
        secrets: Arc<Secrets>,
        definition_key: Arc<DefinitionKey>,
        stop: watch::Sender<bool>,
    ) -> Self {
        // The definition's hash covers the directory, so a later change of directory must not move the server.
        let directory = std::path::absolute(config.cwd.as_deref().unwrap_or(Path::new(".")));
        config.cwd = directory.ok().filter(|directory| directory.is_dir()).or(config.cwd);
        Self {
            oauth: OAuth::new(&name, &config, data_directory, secrets.clone()).map(Arc::new),
            secrets,
            cache: CatalogCache::new(data_directory, &name, &config),
            state: Mutex::new(State::NotStarted),
            tools: Mutex::default(),
            limiter: Limiter::new(config.concurrency),
            definition_key,
            stateful: Arc::new(Mutex::new(config.stateful)),
            last_writer: Mutex::default(),
            kind: ServerKind::from_config(&config, data_directory),
            name,
            config,
            stop,
        }
    }

    pub fn get_health(&self) -> Health {
        match &*lock(&self.state) {
            State::NotStarted => self.describe_missing_secret().map_or(Health::NotStarted, Health::Failed),
            State::Starting(_) => Health::Starting,
            State::Ready(running) => match running.channel().get_close_reason() {
                Some(reason) => Health::Failed(self.secrets.redact_error(reason)),
                None => Health::Ready,
            },
            State::Failed(reason) => Health::Failed(reason.clone()),
        }
    }

    pub fn get_tools(&self) -> Option<Vec<ToolSpec>> {
        let mut tools = lock(&self.tools);
        if tools.is_none() {
            *tools = self.cache.read_tools();
        }
        tools.clone()
    }

    pub fn is_stateless(&self) -> bool {
        match &*lock(&self.state) {
            State::Ready(running) => running.get_session().is_stateless(),
            _ => self.cache.read_era() == Some(Era::Stateless),
        }
    }

    pub fn get_identity(&self) -> Result<ServerIdentity, ServerError> {
        self.identify_connection(self.find_running().as_deref())
    }

    /// The server's identity on the connection of `running`, or with no connection.
    pub fn identify_connection(
        &self,
        running: Option<&RunningServer>,
    ) -> Result<ServerIdentity, ServerError> {
        let login_id = self.oauth.as_ref().and_then(|oauth| oauth.get_login_id());
        let definition = self.definition_key.hash_definition(&self.config, login_id.as_deref())?;
        let session = match (*lock(&self.stateful), running) {
            (Some(false), _) => ServerSession::Stateless,
            (_, None) => ServerSession::Closed,
            (None, Some(running)) if !running.has_session() => ServerSession::Stateless,
            (_, Some(running)) => ServerSession::Open(running.connection.id.clone()),
        };
        Ok(ServerIdentity { definition, session })
    }

    pub fn set_stateful(&self, is_stateful: bool) {
        *lock(&self.stateful) = Some(is_stateful);
    }

    pub fn needs_stateful_setting(&self) -> bool {
        self.find_running().is_some_and(|running| running.has_session()) && lock(&self.stateful).is_none()
    }

    pub fn has_requested_input(&self) -> bool {
        self.find_running()
            .is_some_and(|running| running.channel().has_requested_input.load(Ordering::Relaxed))
    }

    pub fn has_open_session(&self, session_id: &str) -> bool {
        self.find_running().is_some_and(|running| running.connection.id == session_id)
    }

    fn find_running(&self) -> Option<Arc<RunningServer>> {
        match &*lock(&self.state) {
            State::Ready(running) if running.channel().get_close_reason().is_none() => Some(running.clone()),
            _ => None,
        }
    }

    pub fn needs_login(&self) -> bool {
        self.oauth.as_ref().is_some_and(|oauth| oauth.needs_login())
    }

    pub async fn login(self: &Arc<Self>, open: impl FnOnce(&str)) -> Result<(), String> {
        self.config.validate()?;
        let oauth = self
            .oauth
            .as_ref()
            .ok_or("only a server with a `url` and no `Authorization` header has a login")?;
        // The server's challenge contains the provider's location and the required scopes.
        let result = self.ensure_running().await;
        if self.config.oauth.grant == Grant::ClientCredentials {
            return result.map(drop);
        }
        oauth.login(open).await.map_err(|error| self.secrets.format_excerpt(&error.to_string()))?;
        // The old session may belong to another account.
        if let Ok(running) = result {
            running.channel().stop_accepting_requests("it has a new login");
        }
        Ok(())
    }

    pub fn describe_error(&self, reason: &str) -> String {
        format!("server `{}`: {}", self.name, self.secrets.redact_error(reason))
    }

    /// Starts the server or refreshes its tool list, if necessary.
    pub async fn ensure_running(self: &Arc<Self>) -> StartResult {
        self.record_use();
        let starting = {
            let mut state = lock(&self.state);
            match &*state {
                State::Starting(starting) => starting.clone(),
                State::Ready(running) if running.channel().get_close_reason().is_none() => {
                    if !running.is_stale() {
                        return Ok(running.clone());
                    }
                    let previous = running.clone();
                    self.begin_start(&mut state, Some(previous))
                }
                _ => self.begin_start(&mut state, None),
            }
        };
        starting.await
    }

    fn begin_start(
        self: &Arc<Self>,
        state: &mut State,
        previous: Option<Arc<RunningServer>>,
    ) -> Shared<BoxFuture<'static, StartResult>> {
        let server = self.clone();
        self.spawn_start(state, async move { server.start(previous).await }.boxed())
    }

    fn spawn_start(
        self: &Arc<Self>,
        state: &mut State,
        start: BoxFuture<'static, StartResult>,
    ) -> Shared<BoxFuture<'static, StartResult>> {
        let server = self.clone();
        let task = tokio::spawn(async move {
            let mut stop = server.stop.subscribe();
            let result = tokio::select! {
                biased;
                _ = stop.wait_for(|stop| *stop) => Err("Planrail is shutting down".into()),
                result = start => result.map_err(|reason| server.secrets.redact_error(&reason)),
            };
            match &result {
                Ok(_) => tracing::debug!(server = server.name, "a server is ready"),
                Err(_) if *server.stop.borrow() || server.describe_missing_secret().is_some() => {}
                Err(reason) => tracing::warn!(server = server.name, reason, "a server did not start"),
            }
            *lock(&server.state) = result.clone().map_or_else(State::Failed, State::Ready);
            result
        });
        let starting =
            task.map(|joined| joined.unwrap_or_else(|error| Err(error.to_string()))).boxed().shared();
        *state = State::Starting(starting.clone());
        starting
    }

    async fn start(&self, previous: Option<Arc<RunningServer>>) -> StartResult {
        if let Some(previous) = previous {
            return self.refresh_tools(&previous).await;
        }
        self.config.validate()?;
        let permit = self.acquire_instance_permit().await?;
        let cached_era = self.cache.read_era();
        let mut expected_era = cached_era;
        // Each connection has its own startup timeout, so that the probe cannot make a slow server miss it.
        let running = loop {
            let log = Arc::new(OutputLog::new(self.secrets.clone()));
            let starting = async {
                Ok(match self.connect(expected_era, &log, &permit).await? {
                    Negotiated::Ready(connection) => {
                        Negotiated::Ready(self.load_tools(Arc::new(connection)).await?)
                    }
                    Negotiated::Reconnect(era) => Negotiated::Reconnect(era),
                })
            };
            match self
                .apply_startup_timeout(starting)
                .await
                .map_err(|reason| log.append_to(&reason))
                .flatten()?
            {
                Negotiated::Ready(running) => break running,
                Negotiated::Reconnect(era) => expected_era = Some(era),
            }
        };
        match (cached_era, running.get_session().era) {
            // One failed probe may be a transient error, so the next start probes again.
            (Some(Era::Stateless), Era::Legacy) => self.cache.remove_era(),
            (cached_era, era) if cached_era != Some(era) => self.cache.write_era(era),
            _ => {}
        }
        Ok(running)
    }

    async fn apply_startup_timeout<T>(
        &self,
        future: impl Future<Output = Result<T, String>>,
    ) -> Result<Result<T, String>, String> {
        let seconds = self.config.startup_seconds;
        let result = timeout(Duration::from_secs_f64(seconds), future).await;
        result.map_err(|_| format!("it was not ready within {seconds} s (`startup_seconds`)"))
    }

    /// Lists the tools again. If that fails and the server has announced no change, the previous list is kept:
    /// a failure would end the connection, and with it the server's state.
    async fn refresh_tools(&self, previous: &RunningServer) -> StartResult {
        let channel = previous.channel();
        let is_change_announced = channel.tools_changed.load(Ordering::Relaxed);
        match self.apply_startup_timeout(self.load_tools(previous.connection.clone())).await.flatten() {
            Err(_) if !is_change_announced && channel.get_close_reason().is_none() => {
                Ok(Arc::new(RunningServer {
                    connection: previous.connection.clone(),
                    tools: previous.tools.clone(),
                    listed_at: Instant::now(),
                    ttl: Some(MIN_TTL),
                }))
            }
            result => result,
        }
    }

    async fn load_tools(&self, connection: Arc<Connection>) -> StartResult {
        let mut list = fetch_tool_list(&connection.session, &self.name, self.config.url.is_some()).await?;
        for tool in &mut list.tools {
            self.redact_tool_spec(&mut tool.spec)
                .map_err(|error| format!("its tool list cannot be redacted: {error}"))?;
        }
        let specs: Vec<_> = list.tools.iter().map(|tool| tool.spec.clone()).collect();
        // An instance's list may depend on its user.
        if self.is_shared() {
            self.cache.write_tools(&specs);
        }
        self.record_use();
        *lock(&self.tools) = Some(specs);
        let tools = Arc::new(list.tools.into_iter().map(|tool| (tool.spec.name.clone(), tool)).collect());
        Ok(Arc::new(RunningServer { connection, tools, listed_at: Instant::now(), ttl: list.ttl }))
    }

    async fn connect(
        &self,
        expected_era: Option<Era>,
        log: &Arc<OutputLog>,
        permit: &InstancePermit,
    ) -> Result<Negotiated<Connection>, String> {
        let configured_transport = self.config.transport;
        let result = match self
            .open_connection(configured_transport == Some(Transport::Sse), expected_era, log, permit)
            .await
        {
            // Cursor's files do not say which HTTP transport a URL uses.
            Err(RequestError::Rejected(reason))
                if configured_transport.is_none() && self.config.url.is_some() =>
            {
                self.open_connection(true, expected_era, log, permit)
                    .await
                    .map_err(|_| RequestError::Rejected(reason))
            }
            result => result,
        };
        result.map_err(|error| match error {
            RequestError::Rejected(reason) => format!("it refused the handshake: {reason}"),
            error => error.to_string(),
        })
    }

    async fn open_connection(
        &self,
        is_sse: bool,
        expected_era: Option<Era>,
        log: &Arc<OutputLog>,
        permit: &InstancePermit,
    ) -> Result<Negotiated<Connection>, RequestError> {
        let (channel, outgoing) = Channel::new();
        let (channel, stop) = (Arc::new(channel), self.stop.subscribe());
        let close = channel.closed.clone().drop_guard();
        let mut owner = SessionOwner::Local;
        let transport = if let Some(program) = &self.config.command {
            let process =
                Process::spawn(program, self.get_connection_config()).map_err(RequestError::NotSent)?;
            #[cfg(unix)]
            {
                owner = SessionOwner::Process(process.0.share_descriptors());
            }
            stdio::run_transport(process, channel.clone(), outgoing, log.clone(), stop).boxed()
        } else {
            let endpoint =
                Endpoint::new(self.get_connection_config(), self.secrets.clone(), self.oauth.clone())
                    .map_err(RequestError::NotSent)?;
            if !is_sse {
                owner = SessionOwner::Http;
            }
            http::run_transport(endpoint, is_sse, channel.clone(), outgoing, stop).boxed()
        };
        let permit = permit.clone();
        let transport = tokio::spawn(transport.map(move |()| drop(permit)));
        // The stateless revision has no SSE transport.
        let expected_era = if is_sse { Some(Era::Legacy) } else { expected_era };
        Ok(match negotiate_revision(channel, expected_era, self.config.command.is_some()).await? {
            Negotiated::Ready(session) => {
                let id = getrandom::u64().map_err(|error| RequestError::NotSent(error.to_string()))?;
                Negotiated::Ready(Connection { id: format!("{id:016x}"), owner, session, _close: close })
            }
            Negotiated::Reconnect(era) => {
                // The process may hold a lock or a port that the next one needs.
                drop(close);
                let _ = transport.await;
                Negotiated::Reconnect(era)
            }
        })
    }
}

impl RunningServer {
    pub fn get_session(&self) -> &Session {
        &self.connection.session
    }

    pub fn get_session_id(&self) -> &str {
        &self.connection.id
    }

    pub fn get_tool(&self, name: &str) -> Option<&Tool> {
        self.tools.get(name)
    }

    /// False for the stateless revision, and for an HTTP server that assigned no session id.
    fn has_session(&self) -> bool {
        let lacks_http_session = matches!(self.connection.owner, SessionOwner::Http)
            && self.channel().http_session_id.get().is_none();
        !self.get_session().is_stateless() && !lacks_http_session
    }

    fn channel(&self) -> &Channel {
        &self.connection.session.channel
    }

    fn is_stale(&self) -> bool {
        let is_interrupted = self.channel().notifications_interrupted.load(Ordering::Relaxed);
        let ttl = if is_interrupted { Some(MIN_TTL) } else { self.ttl };
        self.channel().tools_changed.load(Ordering::Relaxed)
            || ttl.is_some_and(|ttl| self.listed_at.elapsed() >= ttl)
    }
}
