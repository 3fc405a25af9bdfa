//! The record of a format 1 run past the point where this version's replay diverges.
//!
//! Events hold every plan, every result and each write's arguments. They hold only a digest of a read's arguments,
//! so those come from a replay that ignores mismatches, wherever its digest is the same.

use std::collections::HashSet;
use std::sync::Arc;

use super::{StoredRun, start_run};
use crate::history::{
    ByteSpan, CallRecord, CallStatus, Change, Input, LogEntry, PlanKind, PlanRecord, Record, StoredResult,
};
use crate::model::Role;
use crate::protocol::{CallState, Event, Micros, PlanReport, QuestionKind, Status, Strategy, TaskId};
use crate::reply;
use crate::run::{DecisionKey, create_unknown_label};
use crate::tool::ToolReply;

struct Converter<'a> {
    stored: &'a StoredRun<'a>,
    entries: &'a mut Vec<(Micros, LogEntry)>,
    /// The record of `entries`.
    record: Record,
    /// The record of the replay that ignores mismatches.
    estimate: Record,
}

/// `entries` are those of the replay up to its divergence, with the decisions in `inverted`.
pub fn append_remaining_events(
    stored: &StoredRun,
    entries: &mut Vec<(Micros, LogEntry)>,
    inverted: Vec<DecisionKey>,
) {
    let mut record = stored.create_record();
    entries.iter().for_each(|(at, entry)| record.apply(*at, entry.clone()));
    let mut converter = Converter { stored, entries, record, estimate: replay_leniently(stored, inverted) };
    if converter.entries.is_empty() {
        converter.append_start();
    }
    for (at, event) in stored.events.iter().skip(converter.entries.len() - 1) {
        converter.append_event(*at, event);
    }
    converter.reconcile_with_outcome();
}

fn replay_leniently(stored: &StoredRun, inverted: Vec<DecisionKey>) -> Record {
    let mut record = stored.create_record();
    let Some((mut run, first)) = start_run(stored, inverted) else { return record };
    record.apply(stored.start.at, first);
    for (at, event) in &stored.events {
        if let Ok((entry, _)) = run.step_logged(*at, run.retarget_event(event)) {
            record.apply(*at, entry);
        }
    }
    record
}

impl Converter<'_> {
    fn append_start(&mut self) {
        let (start, request) = (self.stored.start, &self.stored.start.request);
        self.append_entry(start.at, Input::Start);
        match &request.plan {
            Some(source) => self.add_plan(1, PlanKind::Given, source),
            None if request.strategy == Strategy::React => self.add_plan(1, PlanKind::React, ""),
            None => {}
        }
    }

    fn append_event(&mut self, at: Micros, event: &Event) {
        // A reply belongs to a call that an earlier entry has opened.
        let index = match event {
            Event::WriteIntent { task, args, .. } => Some(self.find_or_add_call(task, Some(args))),
            Event::ToolReplied { task, .. } => Some(self.find_or_add_call(task, None)),
            Event::ModelReplied { task, .. } | Event::PlanText { task, .. } => {
                self.open_model_call(task);
                None
            }
            _ => None,
        };
        self.append_entry(at, Input::Event(event.clone()));
        let call = index.and_then(|index| Some((index, self.record.calls.get(index)?.status.clone())));
        match (event, call) {
            (Event::WriteIntent { tool, .. }, Some((index, status))) => {
                let status = CallStatus { state: CallState::Running, write: true, sent: true, ..status };
                self.add_change(Change::CallStatus(index, status));
                // The labels of its arguments are unknown.
                let server = self.stored.tools.iter().find(|spec| spec.full_name() == *tool);
                server
                    .into_iter()
                    .for_each(|spec| self.add_change(Change::ServerTainted(spec.server.clone())));
            }
            (Event::ToolReplied { reply, .. }, Some((index, status))) => {
                let error = reply.decode().err().map(|error| error.to_string());
                let state = match reply {
                    ToolReply::NoResponse(_) if status.sent => CallState::Unknown,
                    _ if error.is_some() => CallState::Failed,
                    _ => CallState::Done,
                };
                let (result, ended) =
                    (error.is_none().then_some(StoredResult::Reply), Some(self.record.elapsed));
                self.add_change(Change::CallStatus(
                    index,
                    CallStatus { state, result, error, ended, ..status },
                ));
            }
            (Event::ModelReplied { task, reply: Ok(reply) }, _)
                if task.strip_revision().starts_with("plan") && !reply.cut =>
            {
                let source =
                    reply.turn.text.get(reply::find_code(&reply.turn.text).range).unwrap_or_default();
                self.add_plan(task.revision(), PlanKind::Written, source);
            }
            (Event::Resumed { react: true, .. }, _) => {
                let revision = self.record.plans.keys().next_back().map_or(1, |last| last + 1);
                self.add_plan(revision, PlanKind::React, "");
            }
            _ => {}
        }
    }

    /// Replaces the unsent calls, which may be this version's own, with those that the outcome asks about.
    fn reconcile_with_outcome(&mut self) {
        let outcome = self.stored.outcome;
        let asked: HashSet<_> =
            outcome.waiting.iter().map(|it| (it.tool.as_deref(), it.args.get())).collect();
        let mut changes = Vec::new();
        let mut listed = HashSet::new();
        for (index, recorded) in self.record.calls.iter().enumerate() {
            let (call, mut status) = (&recorded.call, recorded.status.clone());
            if !matches!(status.state, CallState::Waiting | CallState::Running) {
                continue;
            }
            if status.sent && outcome.status != Status::Running {
                (status.state, status.error) =
                    (CallState::Unknown, Some(crate::summary::NO_REPLY.to_owned()));
            } else if let Some(key) = asked.get(&(Some(&*call.tool), &*call.args)).filter(|_| !status.sent) {
                status.state = CallState::Waiting;
                listed.insert(*key);
            } else if !status.sent {
                (status.state, status.superseded) = (CallState::Skipped, call.tool.contains('.'));
            }
            changes.push(Change::CallStatus(index, status));
        }
        let revision = self.record.plans.keys().next_back().copied().unwrap_or(1);
        let approvals = outcome.waiting.iter().filter(|question| question.kind == QuestionKind::Approval);
        let unlisted =
            approvals.filter(|question| !listed.contains(&(question.tool.as_deref(), question.args.get())));
        for (index, question) in (self.record.calls.len()..).zip(unlisted) {
            let (id, line) =
                (TaskId(format!("{revision}:{}", question.id).into()), question.line.unwrap_or_default());
            let call = CallRecord {
                span: self.find_span(revision, |step_line, _| step_line == line),
                tool: question.tool.as_deref().unwrap_or_default().into(),
                args: question.args.get().into(),
                original_id: None,
                nested: false,
                id,
                revision,
                line,
            };
            let status = CallStatus { write: true, ..CallStatus::new(CallState::Waiting) };
            changes.push(Change::Call(index, Box::new(call), status));
        }
        changes.push(Change::Usage(outcome.usage));
        changes.into_iter().for_each(|change| self.add_change(change));
    }

    fn append_entry(&mut self, at: Micros, input: Input) {
        // A resume or a decision follows time that the run spent waiting.
        let was_waiting = matches!(
            input,
            Input::Event(Event::Resumed { .. } | Event::Decided(_) | Event::DecidedBy { .. })
        );
        let elapsed = self.record.elapsed + if was_waiting { 0 } else { at.saturating_sub(self.record.at) };
        let entry = LogEntry { input, elapsed, markers: Vec::new(), changes: Vec::new() };
        self.record.apply(at, entry.clone());
        self.entries.push((at, entry));
    }

    /// Adds a change to the last entry.
    fn add_change(&mut self, change: Change) {
        self.record.apply_change(change.clone());
        if let Some((_, entry)) = self.entries.last_mut() {
            entry.changes.push(change);
        }
    }

    fn add_plan(&mut self, revision: u32, kind: PlanKind, source: &str) {
        let estimated = self.estimate.plans.get(&revision).filter(|plan| *plan.report.source == *source);
        let report = estimated.map_or_else(
            || PlanReport {
                revision,
                source: source.into(),
                why: None,
                failure: None,
                steps: Vec::new(),
                estimate: None,
            },
            |plan| plan.report.clone(),
        );
        let step_spans = estimated.map(|plan| plan.step_spans.clone()).unwrap_or_default();
        // The first plan's label is in the run's request. What the planner saw later was not stored.
        let author = if revision == 1 { Default::default() } else { create_unknown_label() };
        let (executed, replans) = (!self.stored.start.request.review, self.stored.outcome.replans);
        let plan =
            PlanRecord { report, step_spans, kind, author, executed, recovered: false, replans, stages: 0 };
        self.add_change(Change::Plan(Box::new(plan)));
    }

    fn open_model_call(&mut self, task: &TaskId) {
        if !self.record.open_model_calls.contains_key(task) {
            let role = match task.strip_revision().trim_end_matches('+') {
                "answer" => Role::Writer,
                job if job == "plan" || job.contains(":explore:") => Role::Planner,
                _ => Role::Ask,
            };
            self.add_change(Change::ModelCall { id: task.clone(), role, request: None });
        }
    }

    /// Returns the call's index. `sent_args` are a write's arguments, which a user may have edited.
    fn find_or_add_call(&mut self, task: &TaskId, sent_args: Option<&Arc<str>>) -> usize {
        // Under review, a call shows that its plan was approved.
        if let Some(plan) = self
            .record
            .plans
            .get(&task.revision())
            .filter(|plan| !plan.executed && self.stored.start.request.review)
        {
            self.add_change(Change::Plan(Box::new(PlanRecord { executed: true, ..plan.clone() })));
        }
        let find_call =
            |record: &Record| Some(record.calls.get(*record.call_indexes.get(task)?)?.call.clone());
        let index = self.record.call_indexes.get(task).copied();
        if let (Some(index), None) = (index, sent_args) {
            return index;
        }
        let mut call = find_call(&self.record)
            .or_else(|| find_call(&self.estimate))
            .unwrap_or_else(|| self.parse_call(task));
        call.args = sent_args.cloned().unwrap_or(call.args);
        let status = CallStatus { started: Some(self.record.elapsed), ..CallStatus::new(CallState::Running) };
        let index = index.unwrap_or(self.record.calls.len());
        self.add_change(Change::Call(index, Box::new(call), status));
        index
    }

    /// Parses a call's id: `REVISION:POSITION:TOOL:DIGEST`.
    fn parse_call(&self, task: &TaskId) -> CallRecord {
        let (revision, site) = (task.revision(), task.strip_digest());
        let names = self.stored.tools.iter().map(|spec| spec.full_name());
        let tool = names
            .filter(|name| site.ends_with(&format!(":{name}")))
            .max_by_key(String::len)
            .unwrap_or_default();
        let same_site =
            self.estimate.calls.iter().find(|it| it.call.id.strip_digest() == site).map(|it| &it.call);
        CallRecord {
            id: task.clone(),
            original_id: None,
            revision,
            span: same_site
                .map_or_else(|| self.find_span(revision, |_, name| name == tool), |call| call.span),
            line: same_site.map_or(0, |call| call.line),
            tool: tool.into(),
            args: "null".into(),
            nested: site.contains(":explore:"),
        }
    }

    /// The span of a plan's first step whose line and tool satisfy `predicate`.
    fn find_span(&self, revision: u32, predicate: impl Fn(u32, &str) -> bool) -> ByteSpan {
        let plan = self.record.plans.get(&revision).into_iter();
        let mut steps = plan.flat_map(|plan| plan.report.steps.iter().zip(&plan.step_spans));
        steps.find(|(step, _)| predicate(step.line, &step.tool)).map(|(_, span)| *span).unwrap_or_default()
    }
}
