//! The engine connects the core to tools, models and the journal. Every interface is built on it.

mod builder;
mod clock;
mod driver;
mod error;
mod executor;
mod filter;
mod function;
mod handle;
mod history;
mod job;
mod model_call;
mod models;
mod policy;
mod resume;
mod run_cache;
mod saved_plans;
mod scope;
mod secret_store;
mod sessions;
mod shape_store;
mod sleep;
mod start;
mod state;
mod tool_registry;
mod waiting_hook;

use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use planrail_core::history::Record;
pub use planrail_core::host::{ResumeConfig, ResumeRequest, RunOverrides, ToolDecisions};
use planrail_core::model::Role;
use planrail_core::settings::ToolSettings;
use planrail_core::{Checked, ConversationContext, Decision, Micros, Outcome, Report, RunId, Start, Tools};
use tokio::sync::{OnceCell, watch};
use tokio_util::sync::CancellationToken;

pub use self::builder::{Builder, resolve_home};
pub use self::clock::format_start_time;
use self::driver::{Driver, PreparedRun};
pub use self::error::Error;
pub use self::executor::CommandExecutor;
pub(crate) use self::filter::build_search_text;
pub use self::filter::{Filter, LAST_RUN, parse_time};
pub use self::function::Function;
pub use self::handle::{DecisionBatch, RunChannel, RunHandle, Update};
pub use self::job::Job;
use self::policy::Policy;
use self::resume::ResumeMode;
pub use self::scope::CallContext;
pub use self::sessions::RunOrigin;
pub use self::start::create_run_id;
use crate::journal::{Journal, JournalError};
use crate::mcp::Servers;
use crate::model::Model;

/// Runs goals and plans. Clones share servers, models and the journal, and any number of runs may be in flight.
///
/// Its methods require a Tokio runtime. Each `run` parameter is a run id, a unique prefix of one, or `last`.
#[derive(Clone)]
pub struct Engine(Arc<scope::Scope>);

/// The tools that the servers offer now.
pub struct Inventory {
    /// The visible tools, each with its effective settings.
    pub catalog: planrail_lang::Catalog,
    /// The health of each MCP server and function group.
    pub servers: Vec<ServerHealth>,
    /// Tools, by full name, that have changed since they were allowed or classified.
    pub changed: Vec<String>,
}

/// Whether a server is available.
#[derive(Clone, Debug, PartialEq, Eq, serde::Serialize)]
pub struct ServerHealth {
    /// The server's name in the config.
    pub name: String,
    /// The number of its tools.
    pub tools: usize,
    /// Why the server did not start.
    pub error: Option<String>,
}

struct Shared {
    home: PathBuf,
    owner: Option<String>,
    origin: RunOrigin,
    /// The binary that keeps a waiting run's sessions.
    keeper_program: Option<PathBuf>,
    releases_sleeping_runs: bool,
    secret_store: secret_store::SecretStore,
    run_cache: run_cache::RunCache,
    /// Opened on first use, so that checking a plan does not require a writable home.
    journal: OnceCell<Arc<Journal>>,
    policy: Policy,
    shapes: Option<shape_store::ShapeStore>,
    on_waiting: Vec<String>,
    plans: Vec<PathBuf>,
    shutdown_token: CancellationToken,
    /// Each [`DriverGuard`] holds a receiver, so a shutdown can wait for the last.
    drivers: watch::Sender<()>,
}

/// Keeps [`Engine::shutdown`] waiting until one run's driver exits.
struct DriverGuard {
    engine: Engine,
    _receiver: watch::Receiver<()>,
}

impl Engine {
    /// Creates a builder with an empty config.
    pub fn builder() -> Builder {
        Builder::default()
    }

    /// Runs a job until it is done, has failed or waits for a user's decision.
    pub async fn run(&self, job: Job) -> Result<Outcome, Error> {
        self.start(job).await?.outcome().await
    }

    /// Starts a job in the background, and returns as soon as the run is in the journal.
    ///
    /// After an error, or if this future is dropped early, no tool was called.
    pub async fn start(&self, job: Job) -> Result<RunHandle, Error> {
        self.spawn_driver(Box::pin(start::start_job(self, job))).await
    }

    /// Applies decisions to a waiting run's questions, by id, and continues it. All are applied, or none.
    pub async fn decide(&self, run: &str, answers: Vec<(String, Decision)>) -> Result<RunHandle, Error> {
        self.decide_as(run, None, answers).await
    }

    /// As [`decide`](Self::decide), and records `by` as the name of the user who decided.
    pub async fn decide_as(
        &self,
        run: &str,
        by: Option<String>,
        decisions: Vec<(String, Decision)>,
    ) -> Result<RunHandle, Error> {
        let mode = ResumeMode::Decide(planrail_core::Decisions { by, items: decisions });
        self.spawn_driver(Box::pin(resume::resume_run(self, run, mode))).await
    }

    /// Continues a run that crashed, was interrupted or failed with a transient error. A finished run returns its
    /// outcome.
    ///
    /// If this version evaluates the stored run differently, the run continues as a new revision of its plan.
    pub async fn resume(&self, run: &str) -> Result<RunHandle, Error> {
        self.spawn_driver(Box::pin(resume::resume_run(self, run, ResumeMode::Resume))).await
    }

    /// Continues a failed run with the ReAct strategy.
    pub async fn resume_react(&self, run: &str) -> Result<RunHandle, Error> {
        self.spawn_driver(Box::pin(resume::resume_run(self, run, ResumeMode::React))).await
    }

    /// Ends a run permanently, whichever process drives it, after its in-flight writes have finished.
    pub async fn cancel(&self, run: &str) -> Result<Outcome, Error> {
        resume::cancel_run(self, run).await
    }

    /// Returns the outcome that was stored when the run last started or stopped.
    pub async fn outcome(&self, run: &str) -> Result<Outcome, Error> {
        let id = self.find_run(run).await?;
        Ok(self.open_journal().await?.get_outcome(&id).await?)
    }

    /// Returns the run's plans and calls so far. It requires no model and no servers.
    pub async fn report(&self, run: &str) -> Result<Report, Error> {
        history::read_report(self, &self.find_run(run).await?, Record::new).await
    }

    /// As [`report`](Self::report), with the request of each model call beside its reply.
    pub async fn report_with_transcript(&self, run: &str) -> Result<Report, Error> {
        history::read_report(self, &self.find_run(run).await?, Record::with_requests).await
    }

    /// As [`report`](Self::report), and fails with [`Error::Diverged`] unless a replay reproduces the stored run.
    pub async fn replay(&self, run: &str) -> Result<Report, Error> {
        history::replay_run(self, &self.find_run(run).await?).await?;
        self.report(run).await
    }

    /// Returns the context that a follow-up of `run` starts from. The run may be unfinished.
    pub async fn export_context(&self, run: &str) -> Result<ConversationContext, Error> {
        let (state, _) = history::load_run(self, &self.find_run(run).await?).await?;
        Ok(state.hosted.run().export_context())
    }

    /// Returns the job that started `run`, as [`Job::from_stored`] rebuilds it.
    pub async fn export_job(&self, run: &str) -> Result<Job, Error> {
        history::read_job(self, &self.find_run(run).await?).await
    }

    /// Outcomes, newest first. A run that crashed or was interrupted is listed as running.
    pub async fn list(&self, mut filter: Filter) -> Result<Vec<Outcome>, Error> {
        if let Some(run) = &mut filter.before {
            *run = self.find_run(run).await?.0;
        }
        Ok(self.open_journal().await?.list_outcomes(&filter).await?)
    }

    /// The runs that are listed as running but have no live process, oldest first. Each can be resumed.
    pub async fn interrupted(&self) -> Result<Vec<RunId>, Error> {
        Ok(self.open_journal().await?.list_orphaned_runs(false).await?)
    }

    /// The interrupted runs that were last driven by an engine with this one's [`Builder::owner`].
    pub async fn abandoned(&self) -> Result<Vec<RunId>, Error> {
        Ok(self.open_journal().await?.list_orphaned_runs(true).await?)
    }

    /// Deletes the done and failed runs that ended at least `age` ago, and returns their count.
    pub async fn prune(&self, age: Duration) -> Result<usize, Error> {
        Ok(self.open_journal().await?.prune_runs(age).await?)
    }

    /// Checks a job's plan, with its parameters and rules. Nothing runs and no run is stored.
    pub async fn check(&self, job: Job) -> Result<Checked, Error> {
        start::check_job(self, job).await
    }

    /// Starts every server and lists its tools.
    pub async fn inventory(&self) -> Result<Inventory, Error> {
        let registry = &self.0.executor.registry;
        let tools = &registry.load_live_catalog().await.tools;
        let mut setup = self.build_run_config(tools, &RunOverrides::default()).await?;
        setup.settings.plans = self.saved_plans()?;
        let catalog = planrail_core::catalog(&setup, tools);
        Ok(Inventory { catalog, servers: registry.list_server_health(tools), changed: setup.changed_tools })
    }

    /// Saves settings for each `server.tool` in this engine and in its config file, and pins the tool's current
    /// definition. Keys that a [`ToolSettings`] omits are unchanged.
    pub async fn confirm(&self, tools: Vec<(String, ToolSettings)>) -> Result<(), Error> {
        self.save_tool_settings(&self.0.executor.registry.load_live_catalog().await.tools, tools).await
    }

    /// Returns the arguments of `Run::start` for this job, for an external driver. Nothing is stored.
    pub async fn prepare(&self, job: Job) -> Result<(Start, Tools), Error> {
        start::prepare_job(self, job).await
    }

    /// One sentence for each server that failed to start or has stopped.
    pub fn list_server_notes(&self) -> Vec<String> {
        self.0.executor.registry.list_server_notes()
    }

    /// The executor of single commands, for an external driver.
    pub fn performer(&self) -> &CommandExecutor {
        &self.0.executor
    }

    /// The MCP servers, for their health and for logging in.
    pub fn servers(&self) -> &Servers {
        &self.0.executor.registry.servers
    }

    /// Returns the model of `role`, and connects to it on first use.
    pub fn model(&self, role: Role) -> Result<Arc<dyn Model>, Error> {
        self.0.executor.models.get(role)
    }

    /// The context windows, prices and grammar support of the three roles, if a model is configured.
    pub fn get_model_capabilities(&self) -> Option<planrail_core::Models> {
        self.0.executor.models.get_capabilities()
    }

    /// Whether the engine has been shut down or interrupted.
    pub fn is_shut_down(&self) -> bool {
        self.0.shutdown_token.is_cancelled()
    }

    /// The directory that contains the journal.
    pub fn home(&self) -> &Path {
        &self.0.home
    }

    /// Interrupts every run in flight, leaving each one resumable, stops the servers and sends the traces.
    pub async fn shutdown(&self) {
        self.0.shutdown_token.cancel();
        self.0.drivers.closed().await;
        tokio::join!(self.0.executor.registry.servers.shutdown(), crate::trace::flush());
    }

    /// Prepares a run and spawns its driver, unless the engine shuts down first. `prepare` is boxed because its copies
    /// in nested callers would overflow a debug build's stack.
    async fn spawn_driver(
        &self,
        prepare: std::pin::Pin<Box<impl Future<Output = Result<PreparedRun, Error>>>>,
    ) -> Result<RunHandle, Error> {
        let receiver = self.0.drivers.subscribe();
        let prepared = self.0.shutdown_token.run_until_cancelled(prepare).await.ok_or(Error::ShutDown)??;
        Ok(Driver::spawn(DriverGuard { engine: prepared.engine.clone(), _receiver: receiver }, prepared))
    }

    async fn open_journal(&self) -> Result<&Arc<Journal>, JournalError> {
        self.0.journal.get_or_try_init(|| Journal::open(self.0.home.clone(), self.0.owner.clone())).await
    }

    async fn find_run(&self, prefix: &str) -> Result<RunId, Error> {
        let journal = self.open_journal().await?;
        let mut matches = match prefix {
            LAST_RUN => Vec::from_iter(journal.find_newest_run_id().await?),
            _ => journal.find_run_ids(prefix).await?,
        };
        if matches.len() > 1 {
            return Err(Error::AmbiguousRun { prefix: prefix.to_owned(), matches });
        }
        matches.pop().ok_or_else(|| Error::NoSuchRun(prefix.to_owned()))
    }
}

fn get_current_time() -> Micros {
    jiff::Timestamp::now().as_microsecond().cast_unsigned()
}
