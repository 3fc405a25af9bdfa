//! A [`Run`] together with the state that every driver keeps beside it.

use std::collections::BTreeSet;

use super::{ResumeRequest, RunOverrides, ToolDecisions};
use crate::history::{LogEntry, ReplayResult};
use crate::{Command, Decision, Event, Micros, Outcome, Question, Rejected, Run, RunConfig, Tools};

/// Separates a server note's subject from the server's own error.
const NOTE_SEPARATOR: &str = " is not available: ";

/// A run as a driver holds it.
pub struct HostedRun {
    /// The definition that each call is made with: the recorded one, or a changed one that the user is asked about.
    pub tools: Tools,
    /// The job's additions to the config.
    pub overrides: RunOverrides,
    /// Host errors that did not stop the run. They are added to its outcome's notes.
    pub warnings: Vec<String>,
    /// The ids of the questions that the `on_waiting` program was last notified of.
    pub notified_questions: BTreeSet<String>,
    run: Box<Run>,
    /// The time of the last event. It never decreases, even if the system clock does.
    at: Micros,
    /// As of the last start or resume.
    setup: RunConfig,
    /// One for each server that was unavailable when the run started.
    server_notes: Vec<String>,
    /// The stored outcome of a run that has ended. This version's wording must not replace it.
    final_outcome: Option<Box<Outcome>>,
}

impl HostedRun {
    /// Wraps a run that was started, replayed or recovered.
    pub fn new(
        state: ReplayResult,
        tools: Tools,
        overrides: RunOverrides,
        server_notes: Vec<String>,
    ) -> Self {
        let ReplayResult { run, at, setup } = state;
        let (warnings, notified_questions, final_outcome) = Default::default();
        Self {
            tools,
            overrides,
            warnings,
            notified_questions,
            run: Box::new(run),
            at,
            setup,
            server_notes,
            final_outcome,
        }
    }

    /// Restores what the run's last stored `outcome` records.
    pub fn with_stored_outcome(mut self, outcome: &Outcome) -> Self {
        self.take_unnotified_questions(&outcome.waiting);
        self.final_outcome = outcome.is_final().then(|| Box::new(outcome.clone()));
        self
    }

    /// The state machine, for queries.
    pub fn run(&self) -> &Run {
        &self.run
    }

    /// The time of the last event.
    pub fn last_event_time(&self) -> Micros {
        self.at
    }

    /// Applies `event` at time `now`, and returns the entry to store. After an error the run is unchanged.
    pub fn apply_event(&mut self, now: Micros, event: Event) -> Result<(LogEntry, Vec<Command>), Rejected> {
        let setup =
            if let Event::Resumed { setup, .. } = &event { Some(RunConfig::clone(setup)) } else { None };
        self.at = self.at.max(now);
        let step = self.run.step_logged(self.at, event)?;
        self.final_outcome = None;
        setup.into_iter().for_each(|setup| self.setup = setup);
        Ok(step)
    }

    /// Applies an event that only produces notices, and so is not stored.
    pub fn apply_transient_event(&mut self, event: Event) -> Vec<Command> {
        self.run.step(self.at, event).unwrap_or_default()
    }

    /// Creates the event that reissues the pending commands under the unchanged config.
    pub fn create_resume_event(&self, servers_written_by_other_runs: Vec<String>) -> Event {
        // The recorded server identities may be out of date, and no session has been lost.
        let setup =
            RunConfig { servers: Default::default(), servers_written_by_other_runs, ..self.setup.clone() };
        Event::Resumed { setup: Box::new(setup), react: false }
    }

    /// Describes what the run requires before it continues with `decisions`, which may be empty.
    pub fn create_resume_request(&self, decisions: &[(String, Decision)], react: bool) -> ResumeRequest {
        let decided_tools = self.run.list_decided_tools(decisions).into_iter();
        let mut approved_tools: BTreeSet<_> =
            decided_tools.filter(|(_, decision)| decision.sends_call()).map(|(tool, _)| tool).collect();
        let ends_run = decisions.iter().any(|(_, decision)| decision.ends_run());
        let remaining_tools = self.run.list_remaining_tools().filter(|_| !react);
        let may_call_any_server = !ends_run && remaining_tools.is_none();
        let required_tools = (self.tools.iter().filter(|tool| approved_tools.contains(&tool.full_name())))
            .chain(remaining_tools.into_iter().flatten());
        let required_servers = required_tools.filter(|_| !ends_run).map(|tool| tool.server.clone()).collect();
        approved_tools.retain(|tool| !self.setup.changed_tools.contains(tool));
        let (tools, overrides) = (self.tools.clone(), self.overrides.clone());
        ResumeRequest { tools, overrides, required_servers, may_call_any_server, approved_tools }
    }

    /// Selects the `decisions` that also apply to later runs. Call it before they are applied.
    pub fn list_persistent_decisions(&self, decisions: &[(String, Decision)]) -> ToolDecisions {
        let decisions: Vec<_> = (self.run.list_decided_tools(decisions).into_iter())
            .filter(|(_, decision)| {
                matches!(decision, Decision::AlwaysAllow | Decision::OnlyReads | Decision::Stateless)
            })
            .map(|(tool, decision)| (tool, decision.clone()))
            .collect();
        let names: BTreeSet<_> = decisions.iter().map(|(name, _)| name).collect();
        let tools = self.tools.iter().filter(|tool| !names.is_empty() && names.contains(&tool.full_name()));
        ToolDecisions { tools: tools.cloned().collect(), decisions }
    }

    /// Marks `questions` as notified, and returns whether any of them was not.
    pub fn take_unnotified_questions(&mut self, questions: &[Question]) -> bool {
        let ids = questions.iter().map(|question| question.id.clone()).collect();
        let previous_ids = std::mem::replace(&mut self.notified_questions, ids);
        !self.notified_questions.is_subset(&previous_ids)
    }

    /// Adds `warning`, if there is one, unless it is a duplicate.
    pub fn add_warning(&mut self, warning: Option<String>) {
        self.warnings.extend(warning.filter(|warning| !self.warnings.contains(warning)));
    }

    /// When the run reaches `limits.seconds`, if it keeps running.
    pub fn compute_deadline(&self) -> Option<Micros> {
        Some(self.at.saturating_add(self.run.get_remaining_time()?.as_micros().try_into().ok()?))
    }

    /// Whether the run is in a long sleep that ends after `now`, and that `limits.seconds` does not end first.
    pub fn can_sleep_without_driver(&self, now: Micros) -> bool {
        self.run.get_long_sleep_wake_time().is_some_and(|wake_time| {
            now < wake_time && self.compute_deadline().is_none_or(|deadline| wake_time < deadline)
        })
    }

    /// The core's outcome with the host's notes.
    pub fn build_outcome(&self) -> Outcome {
        if let Some(outcome) = &self.final_outcome {
            return Outcome::clone(outcome);
        }
        let mut outcome = Self::add_server_notes(self.run.outcome(), &self.server_notes);
        outcome.notes.extend(self.warnings.iter().cloned());
        outcome
    }

    /// Adds `notes` to the error of a failed run, since an unavailable server may be its cause, and otherwise to the notes.
    pub fn add_server_notes(mut outcome: Outcome, notes: &[String]) -> Outcome {
        let Some(error) = &mut outcome.error else {
            outcome.notes.extend(notes.iter().cloned());
            return outcome;
        };
        for note in notes {
            if note.split_once(NOTE_SEPARATOR).is_none_or(|(_, server_error)| !error.contains(server_error)) {
                *error = format!("{error}\n{note}");
            }
        }
        outcome
    }
}

/// Formats the note that `server` is unavailable because of `error`.
pub fn format_server_note(server: &str, error: &str) -> String {
    format!("server `{server}`{NOTE_SEPARATOR}{error}")
}
