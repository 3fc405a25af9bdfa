//! Turns each step of a run into a log entry, and replays such entries.

use super::queries::list_steps;
use super::state::{DecisionSearch, Markers, Revision};
use super::{Run, StartError};
use crate::history::{CallRecord, Change, Input, LogEntry, PlanRecord, Record};
use crate::protocol::{Command, Event, Micros, PlanReport, Rejected, Start, TaskId, Tools};

impl Run {
    /// As [`start`](Self::start), for a driver that keeps a log.
    pub fn start_logged(start: Start, tools: Tools) -> Result<(Self, LogEntry, Vec<Command>), StartError> {
        Self::start_with_decision_search(start, tools, None)
    }

    /// As [`step`](Self::step), for a driver that keeps a log.
    pub fn step_logged(&mut self, at: Micros, event: Event) -> Result<(LogEntry, Vec<Command>), Rejected> {
        let commands = self.apply_event(at, &event)?;
        Ok((self.build_log_entry(Input::Event(event)), commands))
    }

    pub(crate) fn start_with_decision_search(
        start: Start,
        tools: Tools,
        decision_search: Option<DecisionSearch>,
    ) -> Result<(Self, LogEntry, Vec<Command>), StartError> {
        let (mut run, commands) =
            Self::start_with_markers(start, tools, Markers::with_decision_search(decision_search))?;
        let entry = run.build_log_entry(Input::Start);
        Ok((run, entry, commands))
    }

    pub(crate) fn set_decision_search(&mut self, decision_search: Option<DecisionSearch>) {
        self.recorder.markers.decision_search = decision_search;
    }

    pub(crate) fn into_decision_search(self) -> DecisionSearch {
        self.recorder.markers.decision_search.unwrap_or_default()
    }

    /// The event that this run would accept in place of `event`, if its calls differ only in their arguments.
    pub(crate) fn retarget_event(&self, event: &Event) -> Event {
        let find_call = |task: &TaskId| {
            let same_site =
                || self.calls.in_flight().iter().find(|(open, _)| open.strip_digest() == task.strip_digest());
            self.calls
                .in_flight()
                .get_key_value(task)
                .or_else(same_site)
                .map(|(task, id)| (task.clone(), &self.calls[*id]))
        };
        match event {
            Event::WriteIntent { task, tool, .. } if let Some((task, call)) = find_call(task) => {
                Event::WriteIntent { task, tool: tool.clone(), args: call.args_json.clone() }
            }
            Event::ToolReplied { task, reply } if let Some((task, _)) = find_call(task) => {
                Event::ToolReplied { task, reply: reply.clone() }
            }
            event => event.clone(),
        }
    }

    /// Replays a start, or a recovery from `record`.
    pub(crate) fn replay_first_entry(
        start: Start,
        tools: Tools,
        record: &Record,
        entry: &LogEntry,
    ) -> Result<Self, String> {
        let mut markers = Markers::default();
        markers.start_replay(&entry.markers);
        let run = match &entry.input {
            Input::Recovery(outcome) => Self::rebuild_from_record(start, tools, record, outcome),
            _ => Self::start_with_markers(start, tools, markers).map(|(run, _)| run),
        };
        let mut run = run.map_err(|error| error.to_string())?;
        run.verify_entry(entry, record.calls.len())?;
        Ok(run)
    }

    /// Replays an event's entry. An error says how this version's evaluation differs.
    pub(crate) fn replay_entry(&mut self, at: Micros, entry: &LogEntry) -> Result<(), String> {
        let Input::Event(event) = &entry.input else { return Err("the log starts twice".to_owned()) };
        let call_count = self.calls.entries().len();
        self.recorder.markers.start_replay(&entry.markers);
        self.apply_event(at, event).map_err(|error| error.to_string())?;
        self.verify_entry(entry, call_count)
    }

    /// Checks that the run has made the decisions and the calls of `entry`, after `call_count` earlier calls.
    fn verify_entry(&mut self, entry: &LogEntry, mut call_count: usize) -> Result<(), String> {
        self.mark_recorded();
        if let Some(marker) = self.recorder.markers.end_replay() {
            return Err(format!(
                "the replay does not reach the decision {:?} on `{}`",
                marker.kind, marker.subject
            ));
        }
        for change in &entry.changes {
            let Change::Call(index, recorded, _) = change else { continue };
            call_count = call_count.max(index + 1);
            if !self
                .calls
                .entries()
                .get(*index)
                .is_some_and(|call| call.task == recorded.id && call.args_json == recorded.args)
            {
                let CallRecord { tool, line, args, .. } = &**recorded;
                return Err(format!("the replay does not call `{tool}` on line {line} with {args:.200}"));
            }
        }
        match self.calls.entries().get(call_count) {
            Some(call) => {
                Err(format!("the replay adds a call on line {}: {}", call.site.line, call.describe()))
            }
            None => Ok(()),
        }
    }

    /// Collects all that has changed since the last entry.
    pub(super) fn build_log_entry(&mut self, input: Input) -> LogEntry {
        let changed_plans = self.revisions.iter().filter(|plan| self.recorder.has_changed(plan));
        let plans = changed_plans.map(|plan| Change::Plan(Box::new(self.build_plan_record(plan)))).collect();
        let (usage, tainted_servers) = (self.budget.usage(), self.policy.tainted_servers());
        let changes = self.recorder.collect_changes(&input, plans, &self.calls, usage, tainted_servers);
        let markers = self.recorder.markers.take_produced();
        self.mark_recorded();
        LogEntry { input, elapsed: self.lifecycle.elapsed(), markers, changes }
    }

    /// Treats the current state as recorded in the log.
    pub(super) fn mark_recorded(&mut self) {
        self.calls.mark_recorded();
        self.recorder.mark_recorded(
            self.revisions.iter(),
            self.budget.usage(),
            self.policy.tainted_servers(),
        );
    }

    fn build_plan_record(&self, plan: &Revision) -> PlanRecord {
        let steps = plan.checked.iter().flat_map(|checked| &checked.steps);
        PlanRecord {
            report: PlanReport {
                revision: plan.number,
                source: plan.source.clone(),
                why: plan.reason.clone(),
                failure: plan.failure.clone(),
                steps: list_steps(plan),
                estimate: plan.checked.as_ref().map(|checked| self.estimate_plan(checked, plan.kind)),
            },
            step_spans: steps.map(|step| (step.site.span.start, step.site.span.end)).collect(),
            kind: plan.kind,
            author: plan.author.clone(),
            executed: plan.is_executed,
            recovered: plan.is_recovered,
            replans: plan.counts.replans,
            stages: plan.counts.stages,
        }
    }
}
