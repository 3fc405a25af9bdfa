//! The questions that a run asks a user.

use std::collections::{BTreeSet, HashMap, HashSet};

use planrail_lang::program::Callee;
use planrail_lang::{CallId, Label, Source, Stage};
use serde_json::value::RawValue;

use super::Run;
use super::state::{CallEntry, CallIndex, EntryState, Phase};
use crate::protocol::{Question, QuestionKind, Status};
use crate::text;

/// What a question is about.
#[derive(Clone, Copy)]
pub(super) enum Subject {
    Plan,
    Call(CallIndex),
}

impl Run {
    pub(super) fn request_decision(&mut self, id: CallIndex, reason: String) {
        let plan = &self.revisions.current;
        // An approved call that is sent despite a denial may still have a question about its server.
        let is_draining = plan.draining_calls.is_some() && self.calls[id].is_approved;
        if let Some(denial) = plan.denial.clone().filter(|denial| !is_draining || denial.detail().is_none()) {
            self.end_call(id, EntryState::Skipped);
            self.deliver_result(id, Err(denial));
        } else if self.lifecycle.is_executing() {
            self.calls.transition(id, EntryState::AwaitingDecision(reason));
            self.index_question(id);
        } else {
            // The rest of the plan may have this read's URL as a literal, which would make the question unnecessary.
            self.calls.transition(id, EntryState::Pending);
            self.revisions.current.deferred_calls.push(self.calls[id].call);
        }
    }

    /// When nothing can run, adds the later writes whose arguments are known, so that one prompt covers them all.
    pub(super) fn offer_writes(&mut self) {
        if !self.can_offer_writes() {
            return;
        }
        let plan = &mut self.revisions.current;
        let mut candidates = std::mem::take(&mut plan.unoffered_calls);
        let call_count = plan.evaluator.calls().len();
        candidates
            .extend((std::mem::replace(&mut plan.offer_scan_count, call_count)..call_count).map(CallId));
        for call in candidates {
            if self.is_held_write(call) {
                let id = self.get_or_add_entry(call);
                self.index_question(id);
            } else if let plan = &mut self.revisions.current
                && let candidate = plan.evaluator.call(call)
                && matches!(candidate.stage, Stage::Walked | Stage::Held)
                && candidate.site.callee.effect().is_write()
            {
                plan.unoffered_calls.push(call);
            }
        }
    }

    /// The id and subject of each open question, in the plan's order.
    pub(super) fn list_open_questions(&self) -> Vec<(String, Subject)> {
        let plan = &self.revisions.current;
        let mut open = match self.lifecycle.phase() {
            _ if self.status() != Status::Waiting => Vec::new(),
            Phase::Review => {
                vec![(self.compute_question_id("review", &plan.source, plan.number), Subject::Plan)]
            }
            _ => {
                let writes = plan.evaluator.unsent_writes().filter_map(|call| plan.entries.get(&call));
                let offered = writes.filter(|id| self.get_offer_reason(**id).is_some());
                let mut ids: Vec<CallIndex> = self.calls.blocked().iter().chain(offered).copied().collect();
                ids.sort_by_key(|id| (&plan.evaluator.call(self.calls[*id].call).path, *id));
                // One decision resolves a conflict for all calls to its server.
                let mut conflicts = HashSet::new();
                ids.retain(|id| match (self.get_conflict_kind(*id), &self.calls[*id].tool) {
                    (Some(kind), Some(tool)) => conflicts.insert((kind, &tool.spec.server)),
                    _ => true,
                });
                ids.into_iter().map(|id| (self.compute_call_question_id(id), Subject::Call(id))).collect()
            }
        };
        self.restore_question_ids(&mut open);
        open
    }

    /// Returns a function from the id of an open question to its subject. An approval takes constant time, and any
    /// other id lists the open questions once.
    pub(super) fn create_question_lookup(&self) -> impl FnMut(&str) -> Option<Subject> {
        let mut open: Option<HashMap<String, Subject>> = None;
        let is_waiting = self.status() == Status::Waiting;
        move |question_id| {
            let is_open_approval = |id: &CallIndex| {
                (self.calls[*id].state.is_awaiting_decision() || self.get_offer_reason(*id).is_some())
                    && self.get_conflict_kind(*id).is_none()
                    && self.compute_call_question_id(*id) == question_id
            };
            let indexed = self.revisions.current.question_index.get(question_id).copied();
            indexed.filter(|id| is_waiting && is_open_approval(id)).map(Subject::Call).or_else(|| {
                open.get_or_insert_with(|| self.list_open_questions().into_iter().collect())
                    .get(question_id)
                    .copied()
            })
        }
    }

    pub(super) fn build_question(&self, id: String, subject: Subject) -> Question {
        let (plan, args) = (&self.revisions.current, self.format_question_arguments(subject));
        let Subject::Call(call) = subject else {
            let reason =
                plan.failure.as_deref().unwrap_or("the plan is to be reviewed before any of it runs");
            return Question {
                id,
                kind: QuestionKind::Review,
                tool: None,
                args,
                line: None,
                reason: reason.to_owned(),
                origins: Vec::new(),
                allow_expression: None,
                is_tool_changed: false,
                call: None,
                revision: Some(plan.number),
                asked_at: Some(self.lifecycle.last_event_time()),
                earlier_decision: None,
            };
        };
        let entry = &self.calls[call];
        let reason = match &entry.state {
            EntryState::Unknown { reason, .. } => {
                format!("the call was sent, and it is not known whether it took effect: {reason}")
            }
            EntryState::AwaitingDecision(reason) => reason.clone(),
            _ => self.get_offer_reason(call).unwrap_or_default(),
        };
        Question {
            id,
            kind: self.get_question_kind(call),
            tool: entry.tool.as_ref().map(|_| entry.name.to_string()),
            args,
            line: Some(entry.site.line),
            reason,
            origins: if self.get_open_form(call).is_some() {
                Vec::new()
            } else {
                self.describe_origins(entry)
            },
            allow_expression: entry
                .tool
                .as_ref()
                .and_then(|tool| self.policy.find_allow_expression(tool))
                .map(str::to_owned),
            is_tool_changed: entry.tool.as_ref().is_some_and(|tool| self.policy.has_unaccepted_change(tool)),
            call: Some(entry.task.clone()),
            revision: Some(entry.revision),
            asked_at: Some(entry.asked_at),
            earlier_decision: self.find_earlier_verdict(call),
        }
    }

    pub(super) fn format_question_arguments(&self, subject: Subject) -> Box<RawValue> {
        match subject {
            Subject::Plan => Self::format_review_arguments(&self.revisions.current.source),
            Subject::Call(id) if let Some(form) = self.get_open_form(id) => text::to_raw_json(
                serde_json::json!({ "question": form.message, "schema": form.schema }).to_string(),
            ),
            Subject::Call(id) => text::to_raw_json(&*self.calls[id].args_json),
        }
    }

    pub(super) fn format_review_arguments(source: &str) -> Box<RawValue> {
        text::to_raw_json(serde_json::json!({ "plan": source }).to_string())
    }

    pub(super) fn get_question_kind(&self, id: CallIndex) -> QuestionKind {
        self.get_conflict_kind(id).unwrap_or(match &self.calls[id] {
            CallEntry { state: EntryState::Unknown { .. }, .. } => QuestionKind::UnknownOutcome,
            CallEntry { tool: None, .. } => QuestionKind::Question,
            _ if self.get_open_form(id).is_some() => QuestionKind::Question,
            _ => QuestionKind::Approval,
        })
    }

    fn get_conflict_kind(&self, id: CallIndex) -> Option<QuestionKind> {
        self.sessions.get_conflict_kind(id).filter(|_| self.calls[id].state.is_awaiting_decision())
    }

    fn can_offer_writes(&self) -> bool {
        // The writes after an unknown outcome depend on how it is resolved.
        self.revisions.current.denial.is_none()
            && self.lifecycle.is_executing()
            && self.status() == Status::Waiting
            && !self.calls.has_unresolved_outcome()
    }

    /// Whether `call` is a write that has its arguments, and waits for earlier steps.
    fn is_held_write(&self, call: CallId) -> bool {
        let evaluator = &self.revisions.current.evaluator;
        let callee = &evaluator.call(call).site.callee;
        evaluator.call(call).stage == Stage::Held
            && matches!(callee, Callee::Tool(_))
            && callee.effect().is_write()
            && !evaluator.is_after_halt(call)
    }

    /// Why the current plan's call `id` needs approval, if a user is asked about it before it is released.
    fn get_offer_reason(&self, id: CallIndex) -> Option<String> {
        let is_offered = matches!(self.calls[id].state, EntryState::Pending)
            && self.can_offer_writes()
            && self.is_held_write(self.calls[id].call)
            && self.find_repeated_write(id).is_none()
            && !self.calls.has_reusable_call(id)
            && !self.has_recorded_call(id);
        is_offered.then(|| self.get_approval_reason(id))?
    }

    fn index_question(&mut self, id: CallIndex) {
        let question_id = self.compute_call_question_id(id);
        self.revisions.current.question_index.insert(question_id, id);
    }

    fn compute_call_question_id(&self, id: CallIndex) -> String {
        let CallEntry { task, args_json, decision_count, .. } = &self.calls[id];
        self.compute_question_id(&task.0, args_json, *decision_count)
    }

    fn compute_question_id(&self, subject: &str, content: &str, serial: u32) -> String {
        text::compute_digest(&[&self.context.id.0, subject, content, &serial.to_string()], 10)
    }

    fn describe_origins(&self, entry: &CallEntry) -> Vec<String> {
        let list_sources = |label: &Label| {
            let sources = label.sources().iter().map(|source| match &*source.server {
                "" => source.tool.to_string(),
                _ => format!(
                    "`{}` on line {}{}{}",
                    source.tool,
                    source.line,
                    self.describe_source_plan(source),
                    if self.policy.is_trusted_source(source) { " (trusted)" } else { "" }
                ),
            });
            text::join_first(sources, 4)
        };
        let arguments = entry.args.entries().filter_map(|(name, value)| {
            let label = value.get_deep_label();
            (!label.is_empty()).then(|| format!("`{}` came from {}", name.to_str(), list_sources(&label)))
        });
        let condition = (!entry.control.is_empty())
            .then(|| format!("whether it is made depends on {}", list_sources(&entry.control)));
        arguments.chain(condition).collect()
    }

    /// Names the plans that called the tool of `source` on its line. It is empty for a run's only plan.
    fn describe_source_plan(&self, source: &Source) -> String {
        let tool = self.context.catalog.find(&format!("{}.{}", source.server, source.tool));
        let key = tool.map(|tool| (tool.index, source.line));
        let plans =
            self.revisions.iter().filter(|it| key.is_some_and(|key| it.result_labels.contains_key(&key)));
        match plans.map(|plan| plan.number).collect::<BTreeSet<_>>() {
            numbers if numbers.is_empty() => " of an earlier plan".to_owned(),
            _ if self.revisions.current.number == 1 => String::new(),
            numbers => {
                format!(" of plan {}", numbers.iter().map(u32::to_string).collect::<Vec<_>>().join(" or "))
            }
        }
    }
}
