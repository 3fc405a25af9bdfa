//! Continues a run whose log this version cannot replay, as a new revision of its plan.
//!
//! The call table is filled from the record. Earlier plans are evaluated on their recorded results, to restore their
//! variables and labels. The current plan then runs again from its first line, and [`Recovery`] gives each call
//! the result that it had, so only what never finished, or has changed, reaches a tool or a user.

mod calls;
mod questions;

use std::collections::HashMap;
use std::ops::Range;
use std::sync::Arc;

use planrail_lang::program::{CallSite, Callee, Expr, Span};
use planrail_lang::{ErrorClass, Label, RuntimeError, Value};

use self::calls::{RecordedCalls, get_call_site};
use self::questions::InheritedQuestion;
use super::planning::format_diagnostics;
use super::state::{
    Budget, CallEntry, EntryState, LimitError, Markers, Phase, ReplanCounts, Resumable, RunFailure,
    get_callee_name,
};
use super::{Run, StartError};
use crate::history::{CallWithResult, Input, LogEntry, PlanKind, PlanRecord, Record, format1};
use crate::protocol::{CallState, Outcome, Start, Status, Strategy, Tools};
use crate::{policy, prompts, summary};

const REASON: &str = "this version of Planrail evaluates the stored run differently";

#[derive(Default)]
pub(super) struct Recovery {
    calls: RecordedCalls,
    /// The questions that were open at the divergence, and have no decision applied yet.
    questions: Vec<InheritedQuestion>,
    /// Why a user was asked, by tool name. Those tools still ask in the recovered revision.
    approval_reasons: HashMap<String, String>,
    /// What the first resume must do in place of executing a plan.
    first_action: Option<FirstAction>,
}

enum FirstAction {
    /// No plan had passed the checker.
    Plan,
    /// The checker now rejects the current plan.
    Fail(RuntimeError),
}

impl Run {
    /// Rebuilds a run from its record and its last stored outcome, and returns the entry to append to its log.
    ///
    /// An unfinished run does nothing until it gets [`Event::Resumed`](crate::Event::Resumed).
    pub fn recover(
        start: Start,
        tools: Tools,
        record: &Record,
        outcome: &Outcome,
    ) -> Result<(Self, LogEntry), StartError> {
        let mut run = Self::rebuild_from_record(start, tools, record, outcome)?;
        let entry = run.build_log_entry(Input::Recovery(Box::new(outcome.clone())));
        Ok((run, entry))
    }

    pub(super) fn rebuild_from_record(
        start: Start,
        tools: Tools,
        record: &Record,
        outcome: &Outcome,
    ) -> Result<Self, StartError> {
        let (mut run, _) = Self::new(start, tools, Markers::default())?;
        run.context.request.goal.clone_from(&outcome.goal);
        record.tainted_servers.iter().for_each(|server| run.policy.taint_server(server));
        run.lifecycle.set_clock(record.at, record.elapsed);
        run.budget = Budget::with_usage(record.usage);
        run.sessions.restore(&record.servers);
        record.notes.iter().for_each(|note| run.recorder.add_note(note.clone()));
        run.recorder.decisions.clone_from(&record.decisions);
        for call in &record.calls {
            let entry = run.restore_call(call);
            run.calls.restore(entry);
        }

        let has_ended = outcome.is_final();
        let mut plans = list_effective_plans(record, run.context.request.review && !has_ended);
        let current = plans.pop();
        for (plan, revisions) in plans {
            run.evaluate_recorded_plan(plan, revisions.clone());
            run.prepare_next_plan(plan, revisions.end - 1);
        }
        if let Some((plan, revisions)) = current.clone().filter(|_| has_ended) {
            run.evaluate_recorded_plan(plan, revisions);
        }
        run.mark_recorded();
        run.skip_calls(|state| matches!(state, EntryState::Pending));

        let last_revision = record.plans.keys().next_back().copied().unwrap_or_default();
        run.revisions.set_last_number(
            run.calls.entries().iter().map(|call| call.revision).fold(last_revision, u32::max),
        );
        record.plans.values().for_each(|plan| run.planner.observe(&plan.author));
        match current {
            _ if has_ended => run.restore_ending(outcome),
            Some((plan, revisions)) => run.repeat_plan(plan, revisions.start, record),
            None => run.recovery.first_action = Some(FirstAction::Plan),
        }
        if let Some((key, message)) = outcome.limit.clone().zip(outcome.error.clone()) {
            run.suspend_at_limit(LimitError { key, message });
        }
        run.inherit_questions(outcome);
        run.commands.clear();
        Ok(run)
    }

    /// Part of a resume: performs the `first_action` of a recovery.
    pub(super) fn continue_recovery(&mut self) {
        match self.recovery.first_action.take_if(|_| !self.lifecycle.has_failed()) {
            Some(FirstAction::Plan) if self.context.request.strategy == Strategy::React => {
                self.start_react(None)
            }
            Some(FirstAction::Plan) => self.start_planning(Some(REASON.to_owned())),
            Some(FirstAction::Fail(error)) => self.handle_plan_failure(error.into()),
            None => {}
        }
    }

    fn restore_call(&mut self, recorded: &CallWithResult) -> CallEntry {
        let CallWithResult { call, status, reply } = recorded;
        let tool =
            self.context.catalog.find(&call.tool).filter(|tool| tool.spec.full_name() == *call.tool).cloned();
        let (message, args) = (status.error.clone().unwrap_or_default(), recorded.decode_args());
        let failure = RuntimeError::new(ErrorClass::Tool, "the call failed")
            .with_detail(&message)
            .with_label(&create_unknown_label());
        let result = match (status.state, reply) {
            (CallState::Failed, Some(reply)) => Some(reply.decode().and(Err(failure.clone()))),
            _ => recorded.decode_result(),
        };
        let result = result.map(|result| match &tool {
            Some(tool) => self.interpret_result(tool, &call.id, call.line, &args, result, reply.as_ref()),
            None if &*call.tool == "explore" => result.map(|value| value.with_label(&create_unknown_label())),
            None => result,
        });
        let state = match (status.state, result) {
            (CallState::Reused, Some(Ok(value))) => EntryState::Reused(value),
            (_, Some(Ok(value))) => EntryState::Done(value),
            (_, Some(Err(error))) => EntryState::Failed(error),
            (CallState::Failed, _) => EntryState::Failed(failure),
            (CallState::Denied, _) => EntryState::Denied(RuntimeError::new(ErrorClass::Denied, message)),
            (CallState::Unknown, _) => EntryState::Unknown { reason: message, awaits_decision: false },
            (CallState::Waiting | CallState::Running, _) => EntryState::Pending,
            (CallState::Done | CallState::Reused | CallState::Skipped, _) => EntryState::Skipped,
        };
        // The call's own site is in a plan that may no longer pass the checker.
        let callee = tool.clone().map_or(Callee::Ask { returns: serde_json::Value::Null }, Callee::Tool);
        let site = CallSite {
            offset: 0,
            callee,
            args: Expr::Literal(Value::NONE),
            span: Span::default(),
            line: call.line,
        };
        CallEntry {
            original_task: call.original_id.clone(),
            args: args.with_label(&create_unknown_label()),
            args_json: call.args.clone(),
            state,
            original_args: self
                .recorder
                .decisions
                .find_by_call(&call.id)
                .and_then(|it| Some(it.original_args.as_ref()?.get().into())),
            is_write: status.write,
            is_approved: status.approved,
            is_superseded: status.superseded,
            send_count: status.sent.into(),
            // No later plan reuses a restored read.
            write_epoch: u64::MAX,
            started: status.started,
            ended: status.ended,
            wake_time: status.wake_time,
            ..CallEntry::new(call.id.clone(), call.revision, Arc::new(site), tool, call.tool.clone())
        }
    }

    fn open_recorded_revision(&mut self, plan: &PlanRecord, reason: Option<String>) -> Result<(), String> {
        self.planner.observe(&plan.author);
        self.planner.restore_counts(ReplanCounts { replans: plan.replans, stages: plan.stages });
        self.replace_revision(plan.kind, reason);
        let source = match plan.kind {
            PlanKind::React => self.build_react_plan().into(),
            PlanKind::Given | PlanKind::Written => plan.report.source.clone(),
        };
        self.revisions.current.source = source.clone();
        let checked = self.check_source(&source).and_then(|checked| self.load_plan(checked, 0));
        checked.map_err(|errors| format_diagnostics(&errors, &source))
    }

    /// Evaluates a plan that has stopped, on the results recorded for `revisions`. It makes no call.
    fn evaluate_recorded_plan(&mut self, plan: &PlanRecord, revisions: Range<u32>) {
        self.revisions.set_last_number(revisions.start.saturating_sub(1));
        // A plan that is rejected now defines no variables, and the next plan is then rejected if it uses them.
        let _ = self.open_recorded_revision(plan, None);
        self.revisions.current.is_executed = true;
        let calls =
            self.calls.iter().filter(|(_, call)| revisions.contains(&call.revision) && !call.is_superseded);
        let by_site: HashMap<_, _> = calls.map(|(id, call)| (get_call_site(call).to_owned(), id)).collect();
        let mut ready = std::mem::take(&mut self.revisions.current.deferred_calls);
        ready.extend(self.revisions.current.evaluator.run());
        while !ready.is_empty() {
            for id in ready {
                let call = self.revisions.current.evaluator.call(id);
                let recorded = by_site.get(&format!("{}:{}", call.path, get_callee_name(&call.site.callee)));
                let result = recorded.and_then(|recorded| {
                    self.calls.set_site(*recorded, call.site.clone());
                    self.calls[*recorded].state.to_result()
                });
                let result = result
                    .unwrap_or_else(|| Err(RuntimeError::new(ErrorClass::Tool, "the call did not finish")));
                let result = result.map(|value| self.label_model_reply(id, value));
                self.revisions.current.evaluator.finish(id, result);
            }
            ready = self.revisions.current.evaluator.run();
        }
    }

    /// Passes the variables of an evaluated plan to the next one, as the replan did.
    fn prepare_next_plan(&mut self, plan: &PlanRecord, last_revision: u32) {
        let message = plan.report.failure.clone().unwrap_or_default();
        let error = match self.revisions.current.evaluator.outcome() {
            Some(Err(failure)) => failure.error,
            _ => RuntimeError::new(ErrorClass::Tool, "the plan failed")
                .with_detail(&message)
                .with_label(&create_unknown_label()),
        };
        self.export_variables(&error);
        if error.class() == ErrorClass::Replan {
            self.calls.expire_revisions(last_revision);
        } else {
            self.planner.restore_failure(message);
        }
        let (report, progress) = (prompts::planner::PLAN_STOPPED, self.describe_progress());
        self.add_planner_feedback(prompts::planner::format_replan_request(report, "", &progress));
    }

    /// Opens the revision that repeats `plan`, whose calls are recorded from `first_revision` on.
    fn repeat_plan(&mut self, plan: &PlanRecord, first_revision: u32, record: &Record) {
        self.calls.index_reusable_calls();
        let loaded = self.open_recorded_revision(plan, Some(REASON.to_owned()));
        self.revisions.current.is_recovered = plan.executed;
        self.recorder.add_note(format!(
            "The run continued as plan {}, because {REASON}.",
            self.revisions.current.number
        ));
        if let Err(errors) = loaded {
            let writes = self
                .calls
                .iter()
                .filter(|(_, call)| call.send_count > 0)
                .map(|(_, call)| call.name.to_string());
            let writes = summary::list_calls("\nIt had already sent writes to", writes.collect());
            let message =
                format!("the checker now rejects the plan:\n{errors}{}", writes.unwrap_or_default());
            self.revisions.current.is_recovered = false;
            self.recovery.first_action =
                Some(FirstAction::Fail(RuntimeError::new(ErrorClass::Unsupported, message)));
        } else if plan.executed {
            self.calls.clear_reusable_calls();
            self.recovery.calls = RecordedCalls::new(&self.calls, &record.model_calls, first_revision);
        } else {
            self.lifecycle.set_phase(Phase::Review);
        }
    }

    fn restore_ending(&mut self, outcome: &Outcome) {
        if outcome.status == Status::Failed {
            let message = outcome.error.clone().unwrap_or_default();
            let kind = outcome.error_kind.or_else(|| format1::infer_error_kind(&message));
            return self.lifecycle.set_failure(RunFailure { kind, message, resumable: Resumable::Never });
        }
        let value = outcome.value.as_ref().and_then(|json| Value::from_json(json.get()).ok());
        let value = Some(value.unwrap_or_default().with_label(&create_unknown_label()));
        self.lifecycle.set_phase(Phase::Done { answer: outcome.answer.clone().unwrap_or_default(), value });
    }
}

/// The label of a value whose own label was not stored. It is never trusted.
pub(crate) fn create_unknown_label() -> Label {
    policy::create_untrusted_label("data from before an upgrade")
}

/// The executed plans, and with `includes_review` a last one under review, each with the revisions that hold its calls.
fn list_effective_plans(record: &Record, includes_review: bool) -> Vec<(&PlanRecord, Range<u32>)> {
    let under_review = record.plans.values().next_back().filter(|plan| {
        includes_review && !plan.executed && plan.report.failure.is_none() && !plan.report.source.is_empty()
    });
    let executed = record.plans.values().filter(|plan| plan.executed && !plan.recovered);
    let mut plans: Vec<(&PlanRecord, Range<u32>)> = Vec::new();
    for plan in executed.chain(under_review) {
        if let Some((_, revisions)) = plans.last_mut() {
            revisions.end = plan.report.revision;
        }
        plans.push((plan, plan.report.revision..u32::MAX));
    }
    plans
}
