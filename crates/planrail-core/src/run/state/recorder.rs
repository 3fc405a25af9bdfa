//! Collects the changes of a run since its last log entry.

use std::collections::{BTreeSet, HashMap};

use super::{CallEntry, CallTable, Markers, Revision};
use crate::history::{CallRecord, CallStatus, Change, DecisionLog, Input, StoredResult};
use crate::protocol::{DecisionRecord, Event, Usage};
use crate::text;
use crate::tool::ToolReply;

const MAX_NOTE_COUNT: usize = 50;

#[derive(Default)]
pub struct Recorder {
    pub markers: Markers,
    pub decisions: DecisionLog,
    notes: Vec<String>,
    /// The changes that cannot be found by comparison with `recorded`.
    changes: Vec<Change>,
    recorded: RecordedState,
}

/// What the log already contains.
#[derive(Default)]
struct RecordedState {
    usage: Usage,
    note_count: usize,
    tainted_servers: BTreeSet<String>,
    revisions: HashMap<u32, RevisionFingerprint>,
}

/// The parts of a revision that change after it is opened: the lengths of its source and its failure, and whether
/// it is checked and executed.
type RevisionFingerprint = (usize, Option<usize>, bool, bool);

impl Recorder {
    pub fn with_markers(markers: Markers) -> Self {
        Self { markers, ..Self::default() }
    }

    pub fn notes(&self) -> &[String] {
        &self.notes
    }

    pub fn add_note(&mut self, note: String) {
        if self.notes.len() < MAX_NOTE_COUNT && !self.notes.contains(&note) {
            self.notes.push(note);
        }
    }

    /// Truncates `content` to `max_bytes` for a model. If that removes any, a note names `subject` and `reader`.
    pub fn truncate_with_note(
        &mut self,
        content: &str,
        max_bytes: usize,
        subject: &str,
        reader: &str,
    ) -> String {
        if content.len() > max_bytes {
            self.add_note(format!(
                "{subject} was cut from {} to {max_bytes} bytes for {reader}.",
                content.len()
            ));
        }
        text::truncate(content, max_bytes).into_owned()
    }

    pub fn add_change(&mut self, change: Change) {
        self.changes.push(change);
    }

    pub fn add_decision(&mut self, record: DecisionRecord) {
        self.changes.push(Change::Decision(Box::new(record.clone())));
        self.decisions.add(record);
    }

    pub fn has_changed(&self, revision: &Revision) -> bool {
        revision.number > 0
            && self.recorded.revisions.get(&revision.number) != Some(&compute_fingerprint(revision))
    }

    /// Returns all changes since [`mark_recorded`](Self::mark_recorded). `plans` are those of the changed revisions.
    pub fn collect_changes(
        &mut self,
        input: &Input,
        plans: Vec<Change>,
        calls: &CallTable,
        usage: Usage,
        tainted_servers: &BTreeSet<String>,
    ) -> Vec<Change> {
        let mut changes = std::mem::take(&mut self.changes);
        changes.extend(plans);
        changes.extend(calls.list_modified().map(
            |(index, call, needs_full_record)| match needs_full_record {
                true => {
                    Change::Call(index, Box::new(build_call_record(call)), build_call_status(call, input))
                }
                false => Change::CallStatus(index, build_call_status(call, input)),
            },
        ));
        let recorded = &self.recorded;
        changes.extend((usage != recorded.usage).then_some(Change::Usage(usage)));
        changes.extend(self.notes.iter().skip(recorded.note_count).cloned().map(Change::Note));
        changes.extend(
            tainted_servers.difference(&recorded.tainted_servers).cloned().map(Change::ServerTainted),
        );
        changes
    }

    pub fn mark_recorded<'a>(
        &mut self,
        revisions: impl Iterator<Item = &'a Revision>,
        usage: Usage,
        tainted_servers: &BTreeSet<String>,
    ) {
        self.markers.take_produced();
        self.changes.clear();
        let recorded = &mut self.recorded;
        recorded.revisions.extend(revisions.map(|revision| (revision.number, compute_fingerprint(revision))));
        (recorded.usage, recorded.note_count) = (usage, self.notes.len());
        recorded.tainted_servers.clone_from(tainted_servers);
    }
}

fn compute_fingerprint(revision: &Revision) -> RevisionFingerprint {
    let Revision { source, failure, checked, is_executed, .. } = revision;
    (source.len(), failure.as_ref().map(String::len), checked.is_some(), *is_executed)
}

fn build_call_record(call: &CallEntry) -> CallRecord {
    CallRecord {
        id: call.task.clone(),
        original_id: call.original_task.clone(),
        revision: call.revision,
        span: (call.site.span.start, call.site.span.end),
        line: call.site.line,
        tool: call.name.clone(),
        args: call.args_json.clone(),
        nested: call.parent.is_some(),
    }
}

fn build_call_status(call: &CallEntry, input: &Input) -> CallStatus {
    let reply = match input {
        Input::Event(Event::ToolReplied { task, reply }) if *task == call.task => Some(reply),
        _ => None,
    };
    let result = call.result().map(|value| match reply {
        Some(ToolReply::Text(text)) if value.as_str() == Some(text) => StoredResult::ReplyText,
        Some(_) => StoredResult::Reply,
        None => StoredResult::Value(Box::new(ToolReply::from_value(value))),
    });
    CallStatus {
        state: call.state.to_call_state(),
        write: call.is_write,
        sent: call.send_count > 0,
        approved: call.has_unused_approval(),
        superseded: call.is_superseded,
        started: call.started,
        ended: call.ended,
        result,
        error: call.format_error(),
        wake_time: call.wake_time,
    }
}
