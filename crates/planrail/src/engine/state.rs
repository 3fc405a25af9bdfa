//! A run's in-memory state, and the steps that have been applied to it but not yet stored.

use std::collections::BTreeSet;

use planrail_core::history::{LogEntry, ReplayResult};
use planrail_core::host::{HostedRun, RunOverrides, ToolDecisions};
use planrail_core::{Command, Decisions, Event, Micros, Outcome, RunId, Start, Status, Tools};
use serde::{Deserialize, Serialize};

use super::{Engine, Error, RunOrigin, get_current_time};
use crate::journal::{Durability, Entry, Log};

/// A run's first journal record.
#[derive(Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct Header {
    pub start: Start,
    #[serde(rename = "extras")]
    pub overrides: RunOverrides,
    /// One for each server that did not start.
    pub notes: Vec<String>,
    #[serde(default)]
    pub origin: RunOrigin,
}

pub(super) struct RunState {
    pub id: RunId,
    pub hosted: HostedRun,
    /// The catalog that the run started with.
    pub recorded_tools: Tools,
    /// The sessions that may be kept for the run, as `(server, session id)`.
    pub kept_sessions: BTreeSet<(String, String)>,
}

/// An input that the core has applied and the journal does not contain yet.
pub(super) struct PendingStep {
    entry: Entry,
    commands: Vec<Command>,
}

impl PendingStep {
    pub fn new(at: Micros, entry: &LogEntry, commands: Vec<Command>) -> Result<Self, Error> {
        Ok(Self { entry: encode_entry(at, entry)?, commands })
    }

    pub fn append_to(self, log: &mut Log) -> Vec<Command> {
        log.append(self.entry);
        self.commands
    }
}

impl RunState {
    pub fn new(replayed: ReplayResult, header: &Header, tools: Tools) -> Self {
        Self {
            id: header.start.id.clone(),
            kept_sessions: replayed.run.list_changed_sessions(),
            recorded_tools: tools.clone(),
            hosted: HostedRun::new(replayed, tools, header.overrides.clone(), header.notes.clone()),
        }
    }

    /// After an error the run is unchanged.
    pub fn apply_event(&mut self, event: Event) -> Result<PendingStep, Error> {
        let (entry, commands) = self.hosted.apply_event(get_current_time(), event).map_err(Error::Refused)?;
        PendingStep::new(self.hosted.last_event_time(), &entry, commands)
    }

    /// Applies `decisions` after `steps`, and returns the commands of both once they are on disk.
    pub async fn commit_decisions(
        &mut self,
        engine: &Engine,
        log: &mut Log,
        mut steps: Vec<PendingStep>,
        decisions: Option<Decisions>,
    ) -> Result<Vec<Command>, Error> {
        let mut persistent_decisions = ToolDecisions::default();
        if let Some(decisions) = decisions {
            persistent_decisions = self.hosted.list_persistent_decisions(&decisions.items);
            steps.push(self.apply_event(decisions.into_event())?);
        }
        // The status is stored first, so that a crash cannot leave a run that has advanced listed as waiting.
        log.set_outcome(&Outcome {
            status: Status::Running,
            waiting: Vec::new(),
            queued: Vec::new(),
            ..self.hosted.build_outcome()
        })?;
        let commands = steps.into_iter().flat_map(|step| step.append_to(log)).collect();
        log.flush(Durability::Synced).await?;
        self.hosted.add_warning(engine.save_decisions(persistent_decisions).await);
        Ok(commands)
    }
}

pub(super) fn encode_entry(at: Micros, entry: &LogEntry) -> Result<Entry, Error> {
    Entry::new(at, entry).map_err(|error| Error::Internal(error.to_string()))
}
