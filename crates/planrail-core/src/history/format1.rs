//! Converts a log that holds only events, as format 1 and a Temporal history do, into entries.
//!
//! A replay supplies the calls and plans. Where this version would decide otherwise than the events show, the
//! decision is inverted. If no replay agrees with the events, the rest is derived from the events alone.

mod fallback;

use super::record::Record;
use super::replay::find_outcome_difference;
use crate::protocol::log::{Change, LogEntry};
use crate::protocol::{ErrorKind, Event, Micros, Outcome, Start, TaskId, Tools};
use crate::run::{DecisionKey, DecisionSearch, Run};

/// How many of the decisions before a divergence are tried inverted, latest first.
const MAX_CANDIDATES: usize = 16;

/// A run as format 1 stored it.
pub struct StoredRun<'a> {
    pub start: &'a Start,
    pub tools: &'a Tools,
    /// The record and the outcome that the run was recovered from, if `events` follow a recovery and not its start.
    pub base: Option<(&'a Record, &'a Outcome)>,
    pub events: Vec<(Micros, Event)>,
    pub outcome: &'a Outcome,
    /// The number of events that the run had applied when `outcome` was stored.
    pub outcome_event_count: usize,
}

/// One replay, up to its end or its divergence.
struct Attempt {
    entries: Vec<(Micros, LogEntry)>,
    is_consistent: bool,
    decision_search: DecisionSearch,
}

/// Returns the start's or the recovery's entry, and then one for each event. No input is lost, however this version evaluates it.
pub fn convert_log(mut stored: StoredRun) -> Vec<(Micros, LogEntry)> {
    stored.events.iter_mut().for_each(|(_, event)| translate_event(event));
    let mut best = attempt_replay(&stored, Vec::new());
    while !best.is_consistent {
        let DecisionSearch { inverted, candidates } = &best.decision_search;
        let candidates = candidates.iter().rev().filter(|key| !inverted.contains(key)).take(MAX_CANDIDATES);
        let mut attempts =
            candidates.map(|key| attempt_replay(&stored, inverted.iter().chain([key]).cloned().collect()));
        match attempts.find(|attempt| attempt.is_consistent || attempt.entries.len() > best.entries.len()) {
            Some(attempt) => best = attempt,
            None => {
                fallback::append_remaining_events(&stored, &mut best.entries, best.decision_search.inverted);
                break;
            }
        }
    }
    // This version's prompts are not the ones that were sent.
    for change in best.entries.iter_mut().flat_map(|(_, entry)| &mut entry.changes) {
        if let Change::ModelCall { request, .. } = change {
            *request = None;
        }
    }
    best.entries
}

pub fn translate_event(event: &mut Event) {
    if let Event::ModelReplied { task, .. } | Event::ModelRestarted { task } = event {
        *task = translate_task_id(task.clone());
    }
}

/// Format 1 put the writer's byte budget in its task id, as in `1:answer:48000`.
pub fn translate_task_id(task: TaskId) -> TaskId {
    if !task.strip_revision().starts_with("answer:") {
        return task;
    }
    let retry = if task.0.ends_with('+') { "+" } else { "" };
    TaskId(format!("{}:answer{retry}", task.revision()).into())
}

/// Format 1 stored no error kind. Its messages can no longer change, so they identify these two.
pub(crate) fn infer_error_kind(message: &str) -> Option<ErrorKind> {
    let denied = message.starts_with("a person denied").then_some(ErrorKind::Denied);
    denied.or((message == "the run was cancelled").then_some(ErrorKind::Cancelled))
}

impl StoredRun<'_> {
    /// The record before the first entry.
    fn create_record(&self) -> Record {
        self.base.map_or_else(|| Record::new(self.start), |(record, _)| record.clone())
    }
}

fn start_run(stored: &StoredRun, inverted: Vec<DecisionKey>) -> Option<(Run, LogEntry)> {
    let decision_search = Some(DecisionSearch { inverted, candidates: Vec::new() });
    let (start, tools) = (stored.start.clone(), stored.tools.clone());
    let Some((record, outcome)) = stored.base else {
        return Run::start_with_decision_search(start, tools, decision_search)
            .ok()
            .map(|(run, entry, _)| (run, entry));
    };
    let (mut run, entry) = Run::recover(start, tools, record, outcome).ok()?;
    run.set_decision_search(decision_search);
    Some((run, entry))
}

fn attempt_replay(stored: &StoredRun, inverted: Vec<DecisionKey>) -> Attempt {
    let Some((mut run, first)) = start_run(stored, inverted) else {
        return Attempt {
            entries: Vec::new(),
            is_consistent: false,
            decision_search: DecisionSearch::default(),
        };
    };
    let (mut entries, mut events) =
        (vec![(stored.base.map_or(stored.start.at, |(record, _)| record.at), first)], stored.events.iter());
    let is_consistent = loop {
        if entries.len() == stored.outcome_event_count + 1
            && find_outcome_difference(stored.outcome, &run.outcome()).is_some()
        {
            break false;
        }
        let Some((at, event)) = events.next() else { break true };
        let Ok((entry, _)) = run.step_logged(*at, event.clone()) else { break false };
        entries.push((*at, entry));
    };
    Attempt { entries, is_consistent, decision_search: run.into_decision_search() }
}
