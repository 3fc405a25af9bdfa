//! The instances of a server whose config refers to per-run secrets: one for each set of secret values.
//!
//! A semaphore permit is held from an instance's start until its transport has ended, so `max_instances` also bounds
//! the processes. A background task stops the instances that are idle, or whose permit another instance waits for.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use planrail_lang::ToolSpec;
use tokio::sync::{Notify, OwnedSemaphorePermit, Semaphore, watch};
use tokio::time::{Instant, sleep, timeout};

use super::{RunningServer, Server, State};
use crate::config::ServerConfig;
use crate::{RunSecrets, lock};

const DEFAULT_MAX_PROCESSES: usize = 32;
const DEFAULT_MAX_CONNECTIONS: usize = 256;
/// How long a start waits for a permit.
const PERMIT_TIMEOUT: Duration = Duration::from_secs(120);
const SWEEP_INTERVAL: Duration = Duration::from_millis(500);
/// The sweep interval while a start waits for a permit.
const CONTENDED_SWEEP_INTERVAL: Duration = Duration::from_millis(20);

/// The permit of a running instance, and `None` for a shared server.
pub(super) type InstancePermit = Option<Arc<OwnedSemaphorePermit>>;

pub(super) enum ServerKind {
    /// All runs use the one server.
    Shared,
    /// It has unresolved references, and never starts.
    Template(Arc<InstancePool>),
    Instance(Box<Instance>),
    /// Replaces an instance for a run that lacks a secret, with this reason.
    MissingSecret(String),
}

pub(super) struct Instance {
    /// With the secret values. `Server::config` keeps the references, so no hash or cache key depends on a secret.
    resolved_config: ServerConfig,
    pool: Arc<InstancePool>,
    last_used: Mutex<Instant>,
}

pub(super) struct InstancePool {
    /// By secret values, in the order of their names. The background task runs while it is not empty.
    instances: Mutex<HashMap<Vec<String>, Arc<Server>>>,
    permits: Arc<Semaphore>,
    max_instances: usize,
    idle_timeout: Duration,
    permit_requested: Notify,
    data_directory: PathBuf,
}

enum Activity {
    Stopped,
    /// It is starting, waits for a permit or has a call in flight.
    Busy,
    Idle {
        duration: Duration,
        has_session: bool,
        /// A call is open, and waits for a user's answer to an elicitation.
        awaits_input: bool,
    },
}

impl ServerKind {
    pub fn from_config(config: &ServerConfig, data_directory: &Path) -> Self {
        if config.list_secret_names().is_empty() {
            return Self::Shared;
        }
        let default_max =
            if config.command.is_some() { DEFAULT_MAX_PROCESSES } else { DEFAULT_MAX_CONNECTIONS };
        let max_instances = config.max_instances.map_or(default_max, |max| max.get().into());
        Self::Template(Arc::new(InstancePool {
            instances: Mutex::default(),
            permits: Arc::new(Semaphore::new(max_instances)),
            max_instances,
            idle_timeout: Duration::try_from_secs_f64(config.instance_idle_seconds).unwrap_or_default(),
            permit_requested: Notify::new(),
            data_directory: data_directory.to_owned(),
        }))
    }
}

impl Server {
    pub fn is_shared(&self) -> bool {
        matches!(self.kind, ServerKind::Shared)
    }

    pub fn list_secret_names(&self) -> BTreeSet<&str> {
        self.config.list_secret_names()
    }

    /// Returns the server that a run with `secrets` calls: this one, unless it is a template.
    pub fn select_instance(
        self: &Arc<Self>,
        secrets: &RunSecrets,
        fetch_errors: &BTreeMap<String, String>,
    ) -> Arc<Self> {
        let ServerKind::Template(pool) = &self.kind else { return self.clone() };
        let names = self.list_secret_names();
        if let Some(name) = names.iter().find(|name| secrets.get(name).is_none()) {
            let reason = format_missing_secret(name, fetch_errors.get(*name));
            return Arc::new(self.derive_server(pool, ServerKind::MissingSecret(reason)));
        }
        // Runs with equal values share the instance, so it must not redact the other secrets of one of them.
        let secrets: RunSecrets = secrets.iter().filter(|(name, _)| names.contains(name)).collect();
        let mut instances = lock(&pool.instances);
        if instances.is_empty() {
            tokio::spawn(pool.clone().run_sweeps(self.stop.subscribe()));
        }
        let create_instance = || {
            let resolved_config = self.config.resolve_secrets(&secrets);
            let redacted = Arc::new(self.secrets.extend_for_run(&secrets, &resolved_config));
            let instance = Instance { resolved_config, pool: pool.clone(), last_used: Instant::now().into() };
            Arc::new(Self {
                secrets: redacted,
                ..self.derive_server(pool, ServerKind::Instance(instance.into()))
            })
        };
        let key = secrets.iter().map(|(_, value)| value.to_owned()).collect();
        instances.entry(key).or_insert_with(create_instance).clone()
    }

    pub fn describe_missing_secret(&self) -> Option<String> {
        match &self.kind {
            ServerKind::Shared | ServerKind::Instance(_) => None,
            ServerKind::Template(_) => Some(format_missing_secret(self.list_secret_names().first()?, None)),
            ServerKind::MissingSecret(reason) => Some(reason.clone()),
        }
    }

    /// Restarts an instance's idle timeout.
    pub fn record_use(&self) {
        if let ServerKind::Instance(instance) = &self.kind {
            *lock(&instance.last_used) = Instant::now();
        }
    }

    pub(super) fn get_connection_config(&self) -> &ServerConfig {
        if let ServerKind::Instance(instance) = &self.kind { &instance.resolved_config } else { &self.config }
    }

    pub(super) async fn acquire_instance_permit(&self) -> Result<InstancePermit, String> {
        let ServerKind::Instance(instance) = &self.kind else {
            return self.describe_missing_secret().map_or(Ok(None), Err);
        };
        let InstancePool { permits, max_instances, permit_requested, .. } = &*instance.pool;
        if permits.available_permits() == 0 {
            permit_requested.notify_one();
        }
        match timeout(PERMIT_TIMEOUT, permits.clone().acquire_owned()).await {
            Ok(Ok(permit)) => Ok(Some(Arc::new(permit))),
            _ => Err(format!(
                "none of its {max_instances} instances (`max_instances`) became available within {} s",
                PERMIT_TIMEOUT.as_secs()
            )),
        }
    }

    /// Redacts an instance's tool definition, which is stored with the run and shown to models.
    pub(super) fn redact_tool_spec(&self, spec: &mut ToolSpec) -> Result<(), serde_json::Error> {
        if !self.is_shared() {
            let json = serde_json::value::to_raw_value(spec)?;
            *spec = serde_json::from_str(self.secrets.redact_result(&json)?.get())?;
        }
        Ok(())
    }

    fn derive_server(&self, pool: &InstancePool, kind: ServerKind) -> Self {
        let server = Self::new(
            self.name.clone(),
            self.config.clone(),
            &pool.data_directory,
            self.secrets.clone(),
            self.definition_key.clone(),
            self.stop.clone(),
        );
        Self { kind, oauth: self.oauth.clone(), stateful: self.stateful.clone(), ..server }
    }

    fn get_activity(&self) -> Activity {
        let ServerKind::Instance(instance) = &self.kind else { return Activity::Stopped };
        match &*lock(&self.state) {
            State::NotStarted | State::Failed(_) => Activity::Stopped,
            State::Ready(running) if running.channel().get_close_reason().is_some() => Activity::Stopped,
            State::Ready(running) if !has_callers(running) => Activity::Idle {
                awaits_input: running.channel().has_suspended_requests(),
                duration: lock(&instance.last_used).elapsed(),
                has_session: lock(&self.stateful).unwrap_or_else(|| running.has_session()),
            },
            State::Ready(_) | State::Starting(_) => Activity::Busy,
        }
    }

    /// Ends the connection, unless a call uses it. The next call starts the instance again.
    fn stop_if_idle(&self) {
        let mut state = lock(&self.state);
        if matches!(&*state, State::Ready(running) if !has_callers(running)) {
            *state = State::NotStarted;
        }
    }
}

impl InstancePool {
    async fn run_sweeps(self: Arc<Self>, mut stop: watch::Receiver<bool>) {
        while let Some(interval) = self.sweep_instances() {
            tokio::select! {
                () = sleep(interval) => {}
                () = self.permit_requested.notified(), if interval == SWEEP_INTERVAL => {}
                _ = stop.wait_for(|stop| *stop) => return lock(&self.instances).clear(),
            }
        }
    }

    /// Stops the idle and the excess instances, and drops those that are stopped and belong to no run.
    /// Returns the delay before the next sweep, or `None` if the pool is empty.
    fn sweep_instances(&self) -> Option<Duration> {
        let mut instances = lock(&self.instances);
        let (mut active_count, mut evictable) = (0_usize, Vec::new());
        instances.retain(|_, server| {
            let has_run = Arc::strong_count(server) > 1;
            match server.get_activity() {
                Activity::Stopped => return has_run,
                Activity::Busy => active_count += 1,
                Activity::Idle { duration, .. } if duration >= self.idle_timeout => server.stop_if_idle(),
                Activity::Idle { duration, has_session, awaits_input } => {
                    active_count += 1;
                    if duration >= get_eviction_delay(has_run || awaits_input, has_session || awaits_input) {
                        evictable.push(((has_run, Reverse(duration)), server.clone()));
                    }
                }
            }
            true
        });
        let excess_count = active_count.saturating_sub(self.max_instances);
        evictable.sort_by_key(|(priority, _)| *priority);
        evictable.iter().take(excess_count).for_each(|(_, server)| server.stop_if_idle());
        (!instances.is_empty()).then_some(if excess_count > 0 {
            CONTENDED_SWEEP_INTERVAL
        } else {
            SWEEP_INTERVAL
        })
    }
}

/// How long an instance must be idle before it is stopped for another. It is finite even for a session that a run in
/// flight may need, since two runs can each wait for a permit that the other's instance holds.
fn get_eviction_delay(has_run: bool, has_session: bool) -> Duration {
    Duration::from_secs(match (has_run, has_session) {
        (false, false) => 0,
        (false, true) | (true, false) => 1,
        (true, true) => 30,
    })
}

/// Each call in flight holds a reference to its `RunningServer`, which a tool list refresh may have replaced.
fn has_callers(running: &Arc<RunningServer>) -> bool {
    Arc::strong_count(running) > 1 || Arc::strong_count(&running.connection) > 1
}

fn format_missing_secret(name: &str, fetch_error: Option<&String>) -> String {
    match fetch_error {
        Some(error) => format!("it needs the secret `{name}`, and {error}"),
        None => format!("it needs the secret `{name}`, which was not supplied"),
    }
}
