//! The decisions of a run, and the approved calls that it has not sent. A live run and a stored record share it.

use std::collections::HashMap;

use planrail_lang::Value;

use crate::protocol::{CallState, DecisionRecord, Outcome, Status, TaskId, Verdict};
use crate::summary;

#[derive(Clone, Default)]
pub struct DecisionLog {
    records: Vec<DecisionRecord>,
    indexes_by_question: HashMap<String, usize>,
    /// The index of the last approval, skip or denial of each call.
    indexes_by_call: HashMap<TaskId, usize>,
}

impl DecisionLog {
    pub fn add(&mut self, record: DecisionRecord) {
        let index = self.records.len();
        self.indexes_by_question.insert(record.id.clone(), index);
        if !matches!(record.verdict, Verdict::Resolved | Verdict::Retried) {
            self.indexes_by_call.extend(record.call.clone().map(|call| (call, index)));
        }
        self.records.push(record);
    }

    /// Oldest first.
    pub fn records(&self) -> &[DecisionRecord] {
        &self.records
    }

    pub fn find_by_question(&self, id: &str) -> Option<&DecisionRecord> {
        self.records.get(*self.indexes_by_question.get(id)?)
    }

    pub fn find_by_call(&self, call: &TaskId) -> Option<&DecisionRecord> {
        self.records.get(*self.indexes_by_call.get(call)?)
    }

    /// Sets `outcome.queued` and `outcome.unsent` from `calls`, the approved calls that have not been sent.
    pub fn set_unsent_calls<'a>(
        &self,
        outcome: &mut Outcome,
        calls: impl Iterator<Item = (&'a TaskId, CallState)>,
    ) {
        (outcome.queued, outcome.unsent) = Default::default();
        for (call, state) in calls {
            let list = match state {
                CallState::Waiting | CallState::Running => &mut outcome.queued,
                CallState::Skipped | CallState::Failed => &mut outcome.unsent,
                CallState::Done | CallState::Reused | CallState::Denied | CallState::Unknown => continue,
            };
            list.extend(self.find_by_call(call).cloned());
        }
    }

    /// The notes on the calls of `outcome` that a user has decided on, and that have not been sent.
    pub fn list_notes(&self, outcome: &Outcome) -> Vec<String> {
        let has_ended = matches!(outcome.status, Status::Done | Status::Failed);
        let skipped = self.records.iter().filter(|record| has_ended && record.verdict == Verdict::Skipped);
        let suspended = outcome.queued.iter().filter(|_| has_ended);
        let notes = [
            list_calls("These calls were approved, but were NOT sent", outcome.unsent.iter()),
            list_calls("These approved calls are sent only if the run is resumed", suspended),
            list_calls("These calls were skipped", skipped),
        ];
        notes.into_iter().flatten().collect()
    }
}

fn list_calls<'a>(title: &str, records: impl Iterator<Item = &'a DecisionRecord>) -> Option<String> {
    let describe = |record: &DecisionRecord| {
        let tool = record.tool.as_deref().unwrap_or_default();
        let args = Value::from_json(record.args.get()).unwrap_or_default();
        summary::describe_call(tool.split_once('.').map_or(tool, |(_, name)| name), &args)
    };
    summary::list_calls(title, records.map(describe).collect())
}
