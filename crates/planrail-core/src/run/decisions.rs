//! Validates a user's decisions, applies them and records them.

use std::collections::{BTreeSet, HashMap, HashSet};

use planrail_lang::{ErrorClass, Plan, RuntimeError, Value};

use super::Run;
use super::elicitation::parse_answer;
use super::planning::format_diagnostics;
use super::questions::Subject;
use super::state::{CallIndex, EntryState, Phase};
use crate::history::PlanKind;
use crate::policy::Grant;
use crate::protocol::{Decision, DecisionRecord, QuestionKind, Rejected, RejectionKind, Verdict};
use crate::{prompts, text};

/// A decision that has been validated against its question, so that applying it cannot fail.
enum Action {
    ExecutePlan,
    ReplacePlan(Box<Plan>),
    DenyPlan(Option<String>),
    Call(CallIndex, CallAction),
}

enum CallAction {
    Approve(Option<Grant>),
    Edit {
        args: Value,
        args_json: String,
    },
    AcceptConflict {
        declares_stateless: bool,
    },
    Skip,
    Deny(Option<String>),
    Resolve(Value),
    /// The content for a server's form, or `None` to decline it.
    AnswerForm(Option<String>),
    Retry,
}

impl Run {
    /// Every decision so far, oldest first.
    pub fn list_decisions(&self) -> &[DecisionRecord] {
        self.recorder.decisions.records()
    }

    /// The decisions that are about a tool, each with that tool's full name.
    pub fn list_decided_tools<'a>(&self, decisions: &'a [(String, Decision)]) -> Vec<(String, &'a Decision)> {
        let (mut subjects, inherited) = (self.create_question_lookup(), self.list_inherited_questions());
        let inherited: HashMap<_, _> = inherited.map(|question| (&question.id, &question.tool)).collect();
        let mut find_tool = |id: &String| match subjects(id) {
            Some(Subject::Call(call)) => self.calls[call].tool.as_ref().map(|tool| tool.spec.full_name()),
            _ => (*inherited.get(id)?).clone(),
        };
        decisions.iter().filter_map(|(id, decision)| Some((find_tool(id)?, decision))).collect()
    }

    /// Applies all of `decisions` or none. `by` is the name of the user who made them.
    pub(super) fn handle_decisions(
        &mut self,
        by: Option<&str>,
        decisions: &[(String, Decision)],
    ) -> Result<(), Rejected> {
        let mut inherited: HashSet<&str> = self.list_inherited_questions().map(|it| it.id.as_str()).collect();
        let (mut actions, mut answered, mut deferred) = (Vec::new(), HashSet::new(), HashMap::new());
        let mut subjects = self.create_question_lookup();
        for (id, decision) in decisions {
            let is_inherited = inherited.remove(id.as_str()) && self.is_resumable();
            if let Some(subject) = subjects(id).filter(|_| answered.insert(id.as_str())) {
                let action = self.validate_decision(subject, decision);
                let action = action.map_err(|it| Rejected::new(it.kind, format!("`{id}` {it}")))?;
                actions.push((self.build_decision_record(id, subject, by, decision, &action), action));
            } else if is_inherited {
                deferred.insert(id.as_str(), decision);
            } else {
                return Err(self.reject_stale_question(id));
            }
        }
        drop(subjects);
        // A denial depends on the approvals that are queued behind its call.
        actions.sort_by_key(|(record, _)| record.verdict == Verdict::Denied);
        let blocked = self.list_affected_calls(actions.iter().map(|(_, action)| action));
        for (record, action) in actions {
            self.recorder.add_decision(record);
            self.apply_action(action);
            self.run_continuations();
        }
        self.dispatch_calls(blocked, EntryState::is_awaiting_decision);
        self.update_inherited_questions(&answered, by, deferred);
        Ok(())
    }

    /// The question about a write lists the suspect results that it depends on, so its approval also accepts those.
    pub(super) fn accept_suspects(&mut self, id: CallIndex) {
        let plan = &mut self.revisions.current;
        if self.calls[id].is_write {
            plan.accepted_suspects.extend(plan.evaluator.get_suspects(&self.calls[id].compute_label()));
        }
    }

    fn reject_stale_question(&self, id: &str) -> Rejected {
        let kind = if self.is_resumable() { RejectionKind::StaleQuestion } else { RejectionKind::RunEnded };
        match self.recorder.decisions.find_by_question(id) {
            Some(record) => record.to_rejection(kind),
            None => Rejected::new(
                kind,
                format!("the run is not waiting on `{id}`: that id is mistyped, repeated or out of date"),
            ),
        }
    }

    /// The blocked calls whose questions `actions` may close. A grant covers other calls, and a denial withdraws them.
    fn list_affected_calls<'a>(&self, actions: impl Iterator<Item = &'a Action>) -> BTreeSet<CallIndex> {
        let mut decided = BTreeSet::new();
        for action in actions {
            match action {
                Action::Call(id, CallAction::Approve(None) | CallAction::Edit { .. } | CallAction::Skip) => {
                    decided.extend(self.calls.blocked().get(id));
                }
                _ => return self.calls.blocked().clone(),
            }
        }
        decided
    }

    fn build_decision_record(
        &self,
        id: &str,
        subject: Subject,
        by: Option<&str>,
        decision: &Decision,
        action: &Action,
    ) -> DecisionRecord {
        let entry = if let Subject::Call(call) = subject { Some(&self.calls[call]) } else { None };
        let shown_args = self.format_question_arguments(subject);
        let earlier_args = entry.and_then(|entry| entry.original_args.as_deref()).map(text::to_raw_json);
        let (args, original_args) = match (action, decision) {
            (Action::Call(_, CallAction::Edit { args_json, .. }), _) => {
                (text::to_raw_json(args_json), earlier_args.or(Some(shown_args)))
            }
            (_, Decision::Edit(source)) => (Self::format_review_arguments(source), Some(shown_args)),
            _ => (shown_args, earlier_args),
        };
        DecisionRecord {
            id: id.to_owned(),
            verdict: decision.into(),
            by: by.map(str::to_owned),
            at: self.lifecycle.last_event_time(),
            revision: entry.map_or(self.revisions.current.number, |entry| entry.revision),
            call: entry.map(|entry| entry.task.clone()),
            tool: entry.and_then(|entry| Some(entry.tool.as_ref()?.spec.full_name())),
            line: entry.map(|entry| entry.site.line),
            args,
            original_args,
            note: if let Decision::Deny { note } = decision { filter_note(note) } else { None },
        }
    }

    /// An error's message continues a sentence that starts with the question's id.
    fn validate_decision(&self, subject: Subject, decision: &Decision) -> Result<Action, Rejected> {
        use QuestionKind::{Approval, Question, Review, ServerChanged, SessionLost, UnknownOutcome};
        let reject = |message: &str| Err(Rejected::new(RejectionKind::InvalidDecision, message));
        let reject_edit = |message: String| Rejected::new(RejectionKind::InvalidEdit, message);
        let Subject::Call(id) = subject else {
            return match (decision, &self.revisions.current.failure) {
                (Decision::Deny { note }, _) => Ok(Action::DenyPlan(filter_note(note))),
                (Decision::Approve, None) => Ok(Action::ExecutePlan),
                (Decision::Approve, Some(failure)) => {
                    reject(&format!("can only be edited or denied: {failure}"))
                }
                (Decision::Edit(source), _) => self
                    .check_source(source)
                    .map(|plan| Action::ReplacePlan(Box::new(plan)))
                    .map_err(|errors| {
                        reject_edit(format!(
                            "cannot take this plan:\n{}",
                            format_diagnostics(&errors, source)
                        ))
                    }),
                (Decision::Stateless, _) => reject("is not about a lost session"),
                _ => reject("is an approval: approve it or deny it"),
            };
        };
        let action = match (self.get_question_kind(id), decision) {
            (_, Decision::Deny { note }) => CallAction::Deny(filter_note(note)),
            (Approval, Decision::Approve) => CallAction::Approve(None),
            (Approval, Decision::AlwaysAllow | Decision::AllowForRun) => {
                CallAction::Approve(Some(Grant::AlwaysAllow))
            }
            (Approval, Decision::OnlyReads) => CallAction::Approve(Some(Grant::OnlyReads)),
            (Approval, Decision::Edit(json)) if let Some(tool) = &self.calls[id].tool => {
                let args = Value::from_json(json)
                    .and_then(|args| self.context.bindings.prepare_edited_arguments(tool, &args));
                let edit = args.and_then(|args| Ok(CallAction::Edit { args_json: args.to_json()?, args }));
                edit.map_err(|error| reject_edit(format!("cannot take these arguments: {error}")))?
            }
            (Approval, Decision::Skip) if self.calls[id].send_count > 0 => {
                return reject("may have taken effect on an earlier attempt: approve it or deny it");
            }
            (Approval, Decision::Skip) => CallAction::Skip,
            (SessionLost | ServerChanged, Decision::Approve) => {
                CallAction::AcceptConflict { declares_stateless: false }
            }
            (SessionLost, Decision::Stateless) => CallAction::AcceptConflict { declares_stateless: true },
            (Question, Decision::Resolve(json)) if let Some(form) = self.get_open_form(id) => {
                CallAction::AnswerForm(
                    parse_answer(form, json)
                        .map_err(|error| reject_edit(format!("cannot take this answer: {error}")))?,
                )
            }
            (UnknownOutcome | Question, Decision::Resolve(json)) => CallAction::Resolve(
                Value::from_json(json)
                    .map_err(|error| reject_edit(format!("needs a value in JSON: {error}")))?,
            ),
            (UnknownOutcome, Decision::Retry) => CallAction::Retry,
            (_, Decision::Stateless) => return reject("is not about a lost session"),
            (SessionLost | ServerChanged, _) => return reject("is about a server: approve it or deny it"),
            (UnknownOutcome, _) => {
                return reject("is an unknown outcome: resolve it with a value, retry it or deny it");
            }
            (Question, _) => return reject("is a question: resolve it with a value, or deny it"),
            (Approval | Review, _) => return reject("is an approval: approve it or deny it"),
        };
        Ok(Action::Call(id, action))
    }

    fn apply_action(&mut self, action: Action) {
        match action {
            Action::Call(id, action) => self.apply_call_action(id, action),
            Action::ExecutePlan => self.lifecycle.set_phase(Phase::Executing),
            Action::DenyPlan(note) => self.handle_plan_failure(create_denial("the plan", note).into()),
            Action::ReplacePlan(checked) => {
                let reason = Some("a person edited it".to_owned());
                self.revisions.current.failure.clone_from(&reason);
                self.open_revision(PlanKind::Given, reason);
                // Rules can be checked only on a loaded plan, so an edit that violates one stays under review.
                if let Err(errors) = self.load_plan(*checked, 0) {
                    self.revisions.current.failure =
                        Some(format_diagnostics(&errors, &self.revisions.current.source));
                } else {
                    self.accept_plan();
                    self.lifecycle.set_phase(Phase::Executing);
                }
            }
        }
    }

    fn apply_call_action(&mut self, id: CallIndex, action: CallAction) {
        self.calls.count_decision(id, self.lifecycle.last_event_time());
        let tool = self.calls[id].tool.clone();
        match action {
            CallAction::Approve(grant) => {
                self.approve_call(id);
                if let Some((tool, grant)) = tool.zip(grant) {
                    self.policy.add_grant(&tool, grant);
                    if let Some(expression) = self.policy.find_allow_expression(&tool) {
                        self.recorder.add_note(format!(
                            "`{}` keeps its `allow` expression, `{expression}`; edit the config to allow more",
                            tool.name
                        ));
                    }
                }
            }
            CallAction::Edit { args, args_json } => {
                self.approve_call(id);
                self.calls.edit_arguments(id, args, args_json.into());
                self.revisions.current.satisfied_rules.clear();
                self.recorder.add_note(prompts::writer::format_edited_call(&self.calls[id].describe()));
            }
            CallAction::AcceptConflict { declares_stateless } => {
                self.sessions.accept_conflict(id, declares_stateless, &mut self.recorder);
            }
            CallAction::Retry => {
                self.calls.approve(id);
                self.calls.transition(id, EntryState::AwaitingDecision(String::new()));
            }
            CallAction::Resolve(value) if let Some(tool) = tool => {
                self.complete_tool_call(id, &tool, Ok(value), None)
            }
            CallAction::Resolve(value) => self.complete_call(id, EntryState::Done(value)),
            CallAction::AnswerForm(content) => self.answer_form(id, content, None),
            CallAction::Skip => {
                let is_released = self.calls[id].state.is_awaiting_decision();
                self.end_call(id, EntryState::Skipped);
                self.revisions.current.satisfied_rules.clear();
                // An offered write gets its result once the evaluator releases it.
                if is_released {
                    self.deliver_omitted_result(id);
                }
            }
            CallAction::Deny(note) => self.deny_call(id, note),
        }
    }

    fn approve_call(&mut self, id: CallIndex) {
        self.calls.approve(id);
        self.accept_suspects(id);
    }

    fn deny_call(&mut self, id: CallIndex, note: Option<String>) {
        let entry = &self.calls[id];
        let subject = entry
            .tool
            .as_ref()
            .map_or("the question".to_owned(), |tool| format!("the call to `{}`", tool.name));
        let error = create_denial(&format!("{subject} on line {}", entry.site.line), note);
        // A denial without a note ends the run, whatever the other decisions are.
        let denial = &mut self.revisions.current.denial;
        if denial.as_ref().is_none_or(|earlier| earlier.detail().is_some()) {
            *denial = Some(error.clone());
        }
        match entry.state {
            _ if self.get_open_form(id).is_some() => return self.answer_form(id, None, Some(error)),
            // An offered write gets its result once the evaluator releases it.
            EntryState::Pending => return self.calls.transition(id, EntryState::Denied(error)),
            EntryState::Unknown { .. } => self.calls.dismiss_unknown_outcome(id),
            // An earlier attempt may have taken effect.
            _ if entry.send_count > 0 => self.end_call(id, EntryState::from_missing_reply()),
            _ => return self.complete_denied_call(id, error),
        }
        self.deliver_result(id, Err(error));
    }
}

fn filter_note(note: &Option<String>) -> Option<String> {
    note.clone().filter(|note| !note.trim().is_empty())
}

/// The user wrote `note`, so it has no label and the planner may read it.
fn create_denial(subject: &str, note: Option<String>) -> RuntimeError {
    let error = RuntimeError::new(ErrorClass::Denied, format!("a person denied {subject}"));
    note.into_iter().fold(error, RuntimeError::with_detail)
}
