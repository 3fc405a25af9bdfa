//! Continues or cancels a run that is in the journal.

use std::collections::HashMap;
use std::time::Duration;

use planrail_core::history::Record;
use planrail_core::host::{ResumeConfig, ResumeRequest};
use planrail_core::settings::Access;
use planrail_core::{Decisions, Event, Outcome, Rejected, RejectionKind, RunId, Status, Tools};
use planrail_lang::ToolSpec;

use super::driver::PreparedRun;
use super::sessions::attach_sessions;
use super::{Engine, Error, history};
use crate::journal::Log;

/// The interval between checks of whether a run's driver has released it.
const CLAIM_POLL_INTERVAL: Duration = Duration::from_millis(50);
/// How long decisions wait for a run that is being driven, as it is while it sends the call that was approved last.
const DECISION_CLAIM_TIMEOUT: Duration = Duration::from_secs(5);

pub(super) enum ResumeMode {
    Resume,
    React,
    Decide(Decisions),
}

impl Engine {
    /// Starts the servers that run `id` requires, and returns the current config and tool definitions for it.
    pub async fn prepare_resume(&self, id: &RunId, request: &ResumeRequest) -> Result<ResumeConfig, Error> {
        let (registry, tools) = (&self.0.executor.registry, &request.tools);
        let uses_servers = tools.iter().any(|tool| registry.get_function(&tool.server, &tool.name).is_none());
        if request.may_call_any_server && uses_servers {
            registry.servers.start_all().await;
        } else {
            registry.servers.start(&request.required_servers).await;
        }
        // Without one of these, the run would consume an approval for a call that cannot be sent.
        // A call that lacks a secret suspends the run instead, and keeps its approval.
        for server in request
            .required_servers
            .iter()
            .filter(|name| self.servers().describe_missing_secret(name).is_none())
        {
            if let Some(reason) = registry.get_server_error(server) {
                return Err(Error::Server(format!(
                    "run `{id}` needs the server `{server}` to continue, and {reason}"
                )));
            }
        }
        let current = registry.get_catalog();
        let current: HashMap<_, _> =
            current.tools.iter().map(|tool| ((&tool.server, &tool.name), tool)).collect();
        let get_current = |recorded: &ToolSpec| {
            current.get(&(&recorded.server, &recorded.name)).copied().unwrap_or(recorded).clone()
        };
        let current_tools: Tools = tools.iter().map(get_current).collect();
        let mut setup = self.build_run_config(&current_tools, &request.overrides).await?;
        setup.servers = self.servers().list_identities().map_err(|error| Error::Server(error.to_string()))?;
        for (recorded, current) in
            tools.iter().zip(current_tools.iter()).filter(|(recorded, current)| recorded != current)
        {
            // The run's models read the recorded instructions, and version 0.1.0 recorded none.
            let current =
                ToolSpec { server_instructions: recorded.server_instructions.clone(), ..current.clone() };
            // The stateless revision can add an output schema to a tool that is otherwise the same.
            if *recorded == current
                || *recorded == (ToolSpec { output_schema: None, ..current.clone() })
                    && registry.servers.is_stateless(&current.server)
            {
                continue;
            }
            setup.changed_tools.push(current.full_name());
            // The core uses the recorded hint, and would retry this tool as a read.
            if recorded.read_only == Some(true) && current.read_only != Some(true) {
                setup.settings.tools.entry(current.full_name()).or_default().effect = Some(Access::Write);
            }
        }
        setup.servers_written_by_other_runs = self.list_servers_written_by_other_runs(id);
        setup.changed_tools.sort();
        setup.changed_tools.dedup();
        Ok(ResumeConfig::new(request, setup, current_tools))
    }
}

/// Claims a run, loads it and applies `mode`.
pub(super) async fn resume_run(engine: &Engine, run: &str, mode: ResumeMode) -> Result<PreparedRun, Error> {
    let id = engine.find_run(run).await?;
    let mut log = match (engine.open_journal().await?.claim_run(&id).await?, &mode) {
        (Some(log), _) => log,
        (None, ResumeMode::Decide(decisions)) => wait_for_claim(engine, &id, decisions).await?,
        (None, _) => return Err(Error::Busy(id)),
    };
    let resumed = async {
        let (mut state, recovery) = match engine.0.run_cache.take(log.get_version()) {
            Some(state) => (state, None),
            None => history::load_run(engine, &id).await?,
        };
        let (react, decisions) = match mode {
            ResumeMode::Resume if !state.hosted.run().is_resumable() => {
                return Ok((engine.clone(), state, Vec::new()));
            }
            ResumeMode::Decide(decisions)
                if matches!(state.hosted.run().status(), Status::Done | Status::Failed) =>
            {
                let conflict =
                    decisions.find_conflict(state.hosted.run().list_decisions(), RejectionKind::RunEnded);
                return Err(Error::Refused(conflict.unwrap_or_else(|| Rejected::run_ended(&id))));
            }
            ResumeMode::Resume => (false, None),
            ResumeMode::React => (true, None),
            ResumeMode::Decide(decisions) => (false, Some(decisions)),
        };
        let items = decisions.as_ref().map(|decisions| decisions.items.as_slice()).unwrap_or_default();
        let request = state.hosted.create_resume_request(items, react);
        let secrets = engine.0.secret_store.get_supplied(&id);
        let engine = &engine.scope_to_run(&id, state.hosted.run().get_context_values(), secrets).await;
        attach_sessions(engine, &state.kept_sessions).await;
        let ResumeConfig { setup, tools, rejection_reason } = engine.prepare_resume(&id, &request).await?;
        state.hosted.tools = tools.unwrap_or(request.tools);
        let resume_step = state.apply_event(Event::Resumed { setup: Box::new(setup), react })?;
        let steps: Vec<_> = recovery.into_iter().chain([resume_step]).collect();
        if let Some(reason) = rejection_reason {
            steps.into_iter().for_each(|step| drop(step.append_to(&mut log)));
            log.set_outcome(&state.hosted.build_outcome())?;
            return Err(Error::Refused(Rejected::new(RejectionKind::ToolChanged, reason)));
        }
        // A recovered plan may have failed immediately, and that outcome is then the reply to the decisions.
        let decisions = decisions.filter(|_| state.hosted.run().is_resumable());
        let commands = state.commit_decisions(engine, &mut log, steps, decisions).await?;
        Ok((engine.clone(), state, commands))
    };
    match resumed.await {
        Ok((engine, state, commands)) => {
            Ok(PreparedRun { engine, state, log, commands, speculative_call: None })
        }
        Err(error) => {
            // The caller may retry immediately, so the claim must be released first.
            let _ = log.release(None).await;
            Err(error)
        }
    }
}

/// Claims the run once its driver has released it. Fails early if one of `decisions` has lost a race.
async fn wait_for_claim(engine: &Engine, id: &RunId, decisions: &Decisions) -> Result<Log, Error> {
    let check_conflicts = async || {
        let records = history::read_report(engine, id, Record::new).await?.decisions;
        decisions
            .find_conflict(&records, RejectionKind::StaleQuestion)
            .map_or(Ok(()), |it| Err(Error::Refused(it)))
    };
    check_conflicts().await?;
    let deadline = tokio::time::Instant::now() + DECISION_CLAIM_TIMEOUT;
    while tokio::time::Instant::now() < deadline {
        tokio::time::sleep(CLAIM_POLL_INTERVAL).await;
        if let Some(log) = engine.open_journal().await?.claim_run(id).await? {
            return Ok(log);
        }
    }
    check_conflicts().await.and(Err(Error::Busy(id.clone())))
}

pub(super) async fn cancel_run(engine: &Engine, run: &str) -> Result<Outcome, Error> {
    let (id, journal) = (engine.find_run(run).await?, engine.open_journal().await?);
    let mut has_requested_cancel = false;
    let mut log = loop {
        match journal.claim_run(&id).await? {
            Some(log) => break log,
            None => journal.request_cancel(&id).await?,
        }
        has_requested_cancel = true;
        tokio::time::sleep(CLAIM_POLL_INTERVAL).await;
    };
    let cancelled = async {
        let stored = journal.get_outcome(&id).await?;
        if stored.is_final() {
            return if has_requested_cancel {
                Ok(stored)
            } else {
                Err(Error::Refused(Rejected::run_ended(&id)))
            };
        }
        let (step, outcome, session_ids) = history::prepare_cancel(engine, &id).await?;
        engine.servers().release_sessions(session_ids).await;
        engine.0.secret_store.remove_run(&id);
        step.append_to(&mut log);
        Ok(outcome)
    };
    let cancelled = cancelled.await;
    log.release(cancelled.as_ref().ok()).await?;
    cancelled
}
