//! Creates a run from a job, and starts only the servers that it requires.
//!
//! Cached catalogs only select the servers to start and let planning begin early. The run starts after its servers have
//! listed their tools, so nothing is stored, sent or rejected on the basis of a cache.

use std::hash::{BuildHasher, RandomState};
use std::pin::pin;
use std::sync::Arc;
use std::time::SystemTime;

use futures::StreamExt;
use futures::stream::{self, BoxStream};
use planrail_core::history::{LogEntry, ReplayResult};
use planrail_core::model::ModelRequest;
use planrail_core::{
    Checked, Command, Event, Notice, Request, Run, RunConfig, RunId, Start, StartError, Strategy, TaskId,
    Tools,
};
use planrail_lang::SavedPlan;

use super::driver::PreparedRun;
use super::state::{Header, RunState, encode_entry};
use super::{Engine, Error, Job, format_start_time, get_current_time};
use crate::journal::{CatalogSnapshot, Durability};
use crate::load_earlier_turns;
use crate::trace::SpanTimes;
use planrail_core::host::RunOverrides;

/// A model call that started before its run. The run reuses it if it issues an identical request.
pub(super) struct SpeculativeModelCall {
    pub task: TaskId,
    pub request: Arc<ModelRequest>,
    pub events: BoxStream<'static, Event>,
    pub times: SpanTimes,
}

struct RunDraft {
    /// Scoped to the run.
    engine: Engine,
    id: RunId,
    now: String,
    request: Request,
    overrides: RunOverrides,
    plans: Vec<SavedPlan>,
    /// The run that this one follows up.
    previous_id: Option<RunId>,
}

pub(super) async fn start_job(engine: &Engine, job: Job) -> Result<PreparedRun, Error> {
    let has_chosen_id = job.id.is_some();
    let draft = RunDraft::new(engine, job).await?;
    let engine = &draft.engine;
    let registry = &engine.0.executor.registry;
    if draft.request.plan.is_none() {
        engine.0.executor.models.check_all_roles()?;
    }
    let journal = engine.open_journal().await?;
    journal.require_writable()?;
    let (catalog, speculative_call) = match &draft.request.plan {
        // A reviewer may edit any tool into the plan.
        Some(_) if registry.are_all_servers_ready() || draft.request.review => {
            (registry.load_live_catalog().await, None)
        }
        Some(plan) => (draft.start_servers_for(plan).await?, None),
        None => draft.plan_while_servers_start().await?,
    };
    let (start, run, entry, commands) = draft.start_run(&catalog.tools).await?;
    let entry = encode_entry(start.at, &entry)?;
    let header = Header {
        start,
        overrides: draft.overrides,
        notes: registry.list_server_notes(),
        origin: engine.0.origin.clone(),
    };
    let replayed = ReplayResult { run, at: header.start.at, setup: header.start.setup.clone() };
    let state = RunState::new(replayed, &header, catalog.tools.clone());
    let reservation = match has_chosen_id {
        true => Some(journal.reserve_run_id(&state.id).await?.ok_or(Error::DuplicateRun(state.id.clone()))?),
        false => None,
    };
    let log = journal.create_run(&header, entry, catalog, &state.hosted.build_outcome())?;
    log.flush(Durability::Written).await?;
    drop(reservation);
    draft
        .previous_id
        .inspect(|previous_id| drop(engine.transfer_sessions(previous_id, &header.start.request, &state.id)));
    engine.0.secret_store.set_supplied(&state.id, engine.0.supplied_secrets.clone());
    Ok(PreparedRun { engine: draft.engine, state, log, commands, speculative_call })
}

pub(super) async fn prepare_job(engine: &Engine, job: Job) -> Result<(Start, Tools), Error> {
    let draft = RunDraft::new(engine, job).await?;
    let tools = draft.engine.0.executor.registry.load_live_catalog().await.tools.clone();
    Ok((draft.start_run(&tools).await?.0, tools))
}

pub(super) async fn check_job(engine: &Engine, job: Job) -> Result<Checked, Error> {
    let draft = RunDraft::new(engine, job).await?;
    let plan = draft.request.plan.as_ref().ok_or_else(|| Error::Setup("there is no plan to check".into()))?;
    let catalog = draft.start_servers_for(plan).await?;
    draft.check_plan(plan, &catalog.tools).await
}

impl RunDraft {
    async fn new(engine: &Engine, mut job: Job) -> Result<Self, Error> {
        let id = job.take_run_id()?;
        // An external driver has already loaded the earlier turns from its own store.
        if job.request.earlier_turns.is_none() || job.continues.is_some() {
            load_earlier_turns(engine, &mut job).await?;
        }
        let (overrides, mut request) = (job.get_overrides(), job.request);
        if request.goal.is_none() && request.plan.is_none() {
            return Err(Error::Setup("there is nothing to run: give a goal or a plan".into()));
        }
        let previous_id = job.continues.map(RunId);
        let engine = engine.scope_to_job(&id, &mut request, (&job.secrets, &overrides.limits)).await?;
        engine.check_allow_patterns(&overrides.allow).await?;
        let plans = engine.saved_plans()?;
        Ok(Self {
            engine,
            id,
            now: format_start_time(job.now.as_deref())?,
            request,
            overrides,
            plans,
            previous_id,
        })
    }

    async fn build_run_config(&self, tools: &Tools) -> Result<RunConfig, Error> {
        let mut setup = self.engine.build_run_config(tools, &self.overrides).await?;
        setup.settings.plans.clone_from(&self.plans);
        setup.settings.instructions =
            self.engine.0.policy.get_last_snapshot().instructions.read_text().map_err(Error::Setup)?;
        // A plan file must not behave differently because of earlier runs, and ReAct reads each result itself.
        if self.request.plan.is_none() && self.request.strategy == Strategy::Plan {
            setup.add_learned_shapes(tools, |tool| self.engine.0.shapes.as_ref()?.get_schema(tool));
        }
        setup.servers_written_by_other_runs.extend(
            self.previous_id.iter().flat_map(|id| self.engine.list_servers_written_by_other_runs(id)),
        );
        Ok(setup)
    }

    async fn start_run(&self, tools: &Tools) -> Result<(Start, Run, LogEntry, Vec<Command>), Error> {
        let mut setup = self.build_run_config(tools).await?;
        setup.servers =
            self.engine.servers().list_identities().map_err(|error| Error::Server(error.to_string()))?;
        let start = Start {
            id: self.id.clone(),
            at: get_current_time(),
            now: self.now.clone(),
            request: self.request.clone(),
            setup,
        };
        let (run, entry, commands) = Run::start_logged(start.clone(), tools.clone())
            .map_err(|error| self.convert_start_error(error))?;
        Ok((start, run, entry, commands))
    }

    async fn check_plan(&self, plan: &str, tools: &Tools) -> Result<Checked, Error> {
        let setup = self.build_run_config(tools).await?;
        planrail_core::check(plan, &self.request, &self.now, &setup, tools)
            .map_err(|error| self.convert_start_error(error))
    }

    fn convert_start_error(&self, error: StartError) -> Error {
        Error::from_start(
            error,
            self.request.plan.as_deref(),
            self.engine.0.executor.registry.list_server_notes(),
        )
    }

    /// Starts the servers that the plan calls, or all servers if the plan is invalid for the cached catalog or that is
    /// stale.
    async fn start_servers_for(&self, plan: &str) -> Result<Arc<CatalogSnapshot>, Error> {
        let registry = &self.engine.0.executor.registry;
        let cached = registry.load_cached_catalog().await;
        let mut attempted_servers: Vec<_> = registry
            .servers
            .list_names()
            .filter(|name| registry.servers.get_tools(name).is_none())
            .map(String::from)
            .collect();
        if !registry.are_all_servers_ready()
            && let Ok(checked) = self.check_plan(plan, &cached.tools).await
            && let Some(required_servers) = checked.servers
        {
            registry.servers.start(&required_servers).await;
            if Arc::ptr_eq(&cached, &registry.get_catalog()) {
                return Ok(cached);
            }
            attempted_servers.extend(required_servers);
        }
        // A server that has just failed is not waited for twice.
        let other_servers: Vec<_> = registry
            .servers
            .list_names()
            .filter(|name| !attempted_servers.iter().any(|attempted_servers| attempted_servers == name))
            .collect();
        registry.servers.start(other_servers).await;
        Ok(registry.get_catalog())
    }

    /// Requests the first plan with the cached catalog. Returns when every server has started, or earlier if that plan
    /// is valid and the servers that it calls are running.
    async fn plan_while_servers_start(
        &self,
    ) -> Result<(Arc<CatalogSnapshot>, Option<SpeculativeModelCall>), Error> {
        let executor = &self.engine.0.executor;
        let registry = &executor.registry;
        let mut live = pin!(registry.load_live_catalog());
        let cached = tokio::select! {
            biased;
            live = &mut live => return Ok((live, None)),
            cached = registry.load_cached_catalog() => cached,
        };
        let Ok((_, mut trial_run, _, commands)) = self.start_run(&cached.tools).await else {
            return Ok((live.await, None));
        };
        let Some(Command::CallModel { task, request }) =
            commands.into_iter().find(|command| matches!(command, Command::CallModel { .. }))
        else {
            return Ok((live.await, None));
        };

        let mut events = executor.call_model(task.clone(), request.clone()).fuse();
        let mut buffered_events = Vec::new();
        let mut times = SpanTimes { start: Some(SystemTime::now()), end: None };
        let required_servers_ready = async {
            let mut is_valid = false;
            while let Some(event) = events.next().await {
                buffered_events.push(event.clone());
                let commands = trial_run.step(get_current_time(), event).unwrap_or_default();
                is_valid |=
                    commands.iter().any(|command| matches!(command, Command::Notify(Notice::Planned { .. })));
            }
            times.end = Some(SystemTime::now());
            let plan = trial_run.describe_plan().filter(|_| is_valid)?;
            // A plan without calls may be giving up because the cache lacks a tool.
            let required_servers = plan.servers.filter(|required_servers| !required_servers.is_empty())?;
            registry.servers.start(required_servers).await;
            Arc::ptr_eq(&cached, &registry.get_catalog()).then_some(())
        };
        let catalog = tokio::select! {
            live = live => live,
            Some(()) = required_servers_ready => cached.clone(),
        };
        let events = stream::iter(buffered_events).chain(events).boxed();
        Ok((catalog, Some(SpeculativeModelCall { task, request, events, times })))
    }
}

/// Creates a random id of ten characters. The first is a letter, and none is easily misread.
pub fn create_run_id() -> RunId {
    const LETTERS: &str = "abcdefghjkmnpqrstuvwxyz";
    const ALL: &str = "abcdefghjkmnpqrstuvwxyz23456789";
    // `RandomState` is seeded by the system, so processes that start simultaneously get different ids.
    let mut random = fastrand::Rng::with_seed(RandomState::new().hash_one(()));
    let alphabets = std::iter::once(LETTERS).chain([ALL; 9]);
    RunId(alphabets.filter_map(|alphabet| random.choice(alphabet.bytes())).map(char::from).collect())
}
