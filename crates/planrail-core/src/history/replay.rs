//! Rebuilds a run by replaying its log, and checks that it does what the log recorded.

use super::record::Record;
use crate::protocol::log::{Input, LogEntry};
use crate::protocol::{Event, Micros, Outcome, RunConfig, Start, Status, Tools};
use crate::run::Run;

pub struct ReplayResult {
    pub run: Run,
    /// The host's time at the last entry.
    pub at: Micros,
    /// As of the last start or resume.
    pub setup: RunConfig,
}

/// This version does not evaluate the log as the version that wrote it did.
#[derive(Clone, Debug)]
pub struct Divergence {
    /// The first entry is at position 1.
    pub position: u64,
    pub reason: String,
}

/// Replays the entries that `read_log` yields, from the last recovery on. It is called again for each recovery.
///
/// After `outcome_entry_count` entries, the run must agree with `outcome`.
pub fn replay_log<E, Entries: Iterator<Item = Result<(Micros, LogEntry), E>>>(
    start: &Start,
    tools: &Tools,
    (outcome, outcome_entry_count): (&Outcome, u64),
    read_log: impl Fn() -> Entries,
) -> Result<Result<ReplayResult, Divergence>, E> {
    let mut first_position = 1;
    'restart: loop {
        let mut record = Record::new(start);
        let mut state = Err(Divergence { position: 1, reason: "the log is empty".to_owned() });
        for (position, item) in (1..).zip(read_log()) {
            let (at, entry) = item?;
            let diverged = |reason| Divergence { position, reason };
            if position < first_position {
                record.apply(at, entry);
                continue;
            } else if position == first_position {
                state = begin_replay(start, tools, &record, at, &entry).map_err(diverged);
                record = Record::new(start);
            } else if let Input::Recovery(_) = entry.input {
                first_position = position;
                continue 'restart;
            } else if let Ok(replayed) = &mut state
                && let Err(reason) = replayed.apply(at, &entry)
            {
                state = Err(diverged(reason));
            }
            if position == outcome_entry_count
                && let Ok(replayed) = &state
                && let Some(reason) = find_outcome_difference(outcome, &replayed.run.outcome())
            {
                state = Err(diverged(reason));
            }
        }
        return Ok(state);
    }
}

fn begin_replay(
    start: &Start,
    tools: &Tools,
    record: &Record,
    at: Micros,
    entry: &LogEntry,
) -> Result<ReplayResult, String> {
    let run = Run::replay_first_entry(start.clone(), tools.clone(), record, entry)?;
    Ok(ReplayResult { run, at, setup: record.setup.clone() })
}

impl ReplayResult {
    fn apply(&mut self, at: Micros, entry: &LogEntry) -> Result<(), String> {
        if let Input::Event(Event::Resumed { setup, .. }) = &entry.input {
            self.setup.clone_from(setup);
        }
        self.at = at;
        self.run.replay_entry(at, entry)
    }
}

/// Describes the first difference. Errors, notes and the line that reports a replan may be reworded between versions,
/// so they are not compared.
pub(super) fn find_outcome_difference(recorded: &Outcome, replayed: &Outcome) -> Option<String> {
    let list_fields = |outcome: &Outcome| {
        let question_ids: Vec<_> = outcome.waiting.iter().map(|question| question.id.as_str()).collect();
        let answer_lines = outcome.answer.iter().flat_map(|answer| answer.split_inclusive('\n'));
        [
            ("status", format!("{:?}", outcome.status).to_lowercase()),
            ("value", outcome.value.as_ref().map_or("null", |value| value.get()).to_owned()),
            ("answer", answer_lines.skip(usize::from(outcome.replans > 0)).collect()),
            ("questions", question_ids.join(" ")),
            ("replan count", outcome.replans.to_string()),
        ]
    };
    let mut pairs = list_fields(recorded).into_iter().zip(list_fields(replayed));
    let ((field, expected), (_, actual)) =
        pairs.find(|(expected, actual)| expected != actual).filter(|_| recorded.status != Status::Running)?;
    Some(format!("the journal has the {field} `{expected:.200}`, and the replay gives `{actual:.200}`"))
}
