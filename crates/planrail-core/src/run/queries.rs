//! The read-only queries of a run: its status, outcome, steps and servers.

use std::collections::BTreeSet;
use std::time::Duration;

use planrail_lang::program::Callee;
use planrail_lang::{Call, Plan, Stage, ToolSpec};

use super::Run;
use super::estimate::PromptTokens;
use super::state::{CallEntry, EntryState, Phase, Resumable, Revision, get_callee_name};
use crate::history::PlanKind;
use crate::model::estimate_tokens;
use crate::protocol::{Checked, Estimate, Outcome, RunId, Status, StepReport, StepState, to_seconds};
use crate::{prompts, summary, text};

const MAX_LOG_BYTES: usize = 64 << 10;

impl Run {
    /// A run that has failed stays `Running` until its writes in flight have replied.
    pub fn status(&self) -> Status {
        let is_sending = || self.calls.in_flight().values().any(|id| self.calls[*id].state.is_sent());
        match self.lifecycle.phase() {
            _ if self.lifecycle.has_failed() && !is_sending() => Status::Failed,
            Phase::Done { .. } => Status::Done,
            _ if self.calls.in_flight().len() + self.budget.list_in_flight().len() > 0 => Status::Running,
            _ => Status::Waiting,
        }
    }

    /// Whether [`Event::Resumed`](crate::Event::Resumed) may continue the run.
    pub fn is_resumable(&self) -> bool {
        match self.status() {
            Status::Running | Status::Waiting => true,
            Status::Done | Status::Failed => {
                self.lifecycle.has_failed() && !self.lifecycle.has_failed_permanently()
            }
        }
    }

    /// How long after the last event the host should send [`Event::TimedOut`](crate::Event::TimedOut).
    pub fn get_remaining_time(&self) -> Option<Duration> {
        let limit = Duration::try_from_secs_f64(self.policy.get_limits().seconds?.max(0.0)).ok()?;
        (!self.lifecycle.has_failed())
            .then(|| limit.saturating_sub(Duration::from_micros(self.lifecycle.elapsed())))
    }

    /// Builds the run's current outcome.
    pub fn outcome(&self) -> Outcome {
        let (status, counts) = (self.status(), self.planner.counts());
        let failure = self.lifecycle.failure().filter(|_| status == Status::Failed);
        let (answer, value) = match self.lifecycle.phase() {
            Phase::Done { answer, value } if failure.is_none() => (Some(answer.clone()), value.as_ref()),
            _ => (None, None),
        };
        self.add_unsent_calls(Outcome {
            run: self.context.id.clone(),
            status,
            goal: self.context.request.goal.clone(),
            plan_name: self.context.request.plan_name.clone(),
            started: self.lifecycle.start_time(),
            queued: Vec::new(),
            unsent: Vec::new(),
            requester: self.context.request.requester.clone(),
            conversation: self.context.request.conversation.clone().map(RunId),
            answer,
            value: value.map(|value| text::to_raw_json(text::format_json(value))),
            log: self.build_log(),
            error: failure.map(|failure| failure.message.clone()),
            error_kind: failure.and_then(|failure| failure.kind),
            waiting: self
                .list_open_questions()
                .into_iter()
                .map(|(id, subject)| self.build_question(id, subject))
                .collect(),
            notes: self.recorder.notes().iter().cloned().chain(self.list_final_notes(status)).collect(),
            usage: self.budget.usage(),
            replans: counts.replans + counts.stages,
            seconds: to_seconds(self.lifecycle.elapsed()),
            lost_model: failure.is_some_and(|failure| {
                failure.resumable == Resumable::Always
                    && failure.kind != Some(crate::ErrorKind::MissingSecret)
            }),
            limit: failure.and_then(|failure| match &failure.resumable {
                Resumable::AboveLimit { key, .. } => Some(key.clone()),
                Resumable::Never | Resumable::Always => None,
            }),
            wake_time: self.get_long_sleep_wake_time(),
        })
    }

    /// Concatenates the output of `print` in all plans, truncated to the last `MAX_LOG_BYTES`.
    fn build_log(&self) -> String {
        let revisions: Vec<&Revision> = self.revisions.iter().collect();
        let entries = revisions.into_iter().flat_map(|revision| revision.evaluator.get_printed());
        let (mut parts, mut remaining_bytes) = (Vec::new(), MAX_LOG_BYTES);
        for entry in entries.rev().filter_map(|entry| entry.as_str()) {
            if entry.len() > remaining_bytes {
                parts.extend([
                    entry.split_at(entry.ceil_char_boundary(entry.len() - remaining_bytes)).1,
                    "...",
                ]);
                break;
            }
            remaining_bytes -= entry.len();
            parts.push(entry);
        }
        parts.into_iter().rev().collect()
    }

    /// The tools that the rest of the current plan may call, or `None` if a model has yet to choose them.
    pub fn list_remaining_tools(&self) -> Option<Vec<&ToolSpec>> {
        let plan = &self.revisions.current;
        plan.checked.as_ref().filter(|checked| plan.failure.is_none() && !has_explore(checked))?;
        let mut indexes = plan.evaluator.list_remaining_tools();
        let is_unfinished = |call: &&Call| matches!(call.stage, Stage::Walked | Stage::Held | Stage::Running);
        for call in plan.evaluator.calls().iter().filter(is_unfinished) {
            indexes.extend(call.site.callee.tools().iter().map(|tool| tool.index));
        }
        Some(
            indexes
                .into_iter()
                .filter_map(|index| Some(&self.context.catalog.tools().get(index)?.spec))
                .collect(),
        )
    }

    /// The open sessions that the run has changed or that wait for its answer, as `(server, session id)`. A host keeps them while the run waits.
    pub fn list_changed_sessions(&self) -> BTreeSet<(String, String)> {
        self.sessions.list_changed().into_iter().chain(self.list_asking_sessions()).collect()
    }

    /// The calls and tokens so far.
    pub fn get_usage(&self) -> crate::Usage {
        self.budget.usage()
    }

    /// The current plan's steps and estimate, once it has passed the checker.
    pub fn describe_plan(&self) -> Option<Checked> {
        let plan = self.revisions.current.checked.as_ref()?;
        let tools = plan.steps.iter().flat_map(|step| step.site.callee.tools());
        Some(Checked {
            steps: list_steps(&self.revisions.current),
            estimate: self.estimate_plan(plan, PlanKind::Given),
            servers: (!has_explore(plan)).then(|| tools.map(|tool| tool.spec.server.clone()).collect()),
        })
    }

    pub(super) fn estimate_plan(&self, plan: &Plan, kind: PlanKind) -> Estimate {
        let needs_writer =
            self.context.request.goal.is_some() && !plan.returns_text && kind != PlanKind::React;
        let tokens = PromptTokens {
            planner: self.planner.build_request(false, &self.policy, &self.context).estimate_tokens(),
            calls_planner: kind == PlanKind::Written,
            writer: needs_writer.then(|| {
                estimate_tokens(&prompts::writer::build_system_prompt(&self.context.instructions))
                    + estimate_tokens(self.context.goal())
            }),
            ask: estimate_tokens(prompts::ask::SYSTEM),
        };
        Estimate::from_steps(&plan.steps, &tokens)
    }

    /// The notes of an ended run. They come from the call table, so they do not depend on a model's answer.
    fn list_final_notes(&self, status: Status) -> Vec<String> {
        if matches!(status, Status::Running | Status::Waiting) || self.context.request.plan_only {
            return Vec::new();
        }
        let has_failed = status == Status::Failed;
        let describe_calls = |predicate: &dyn Fn(&CallEntry) -> bool| {
            self.calls.list_tool_calls().filter(|entry| predicate(entry)).map(CallEntry::describe).collect()
        };
        let has_no_calls = self.budget.usage().tool_calls == 0 && self.context.request.goal.is_some();
        let writes = summary::list_writes(
            describe_calls(&|entry| {
                has_failed && entry.is_write && matches!(entry.state, EntryState::Done(_))
            }),
            describe_calls(&|entry| matches!(entry.state, EntryState::Unknown { .. })),
        );
        let caught = describe_calls(&|entry| {
            !has_failed
                && entry.revision == self.revisions.current.number
                && matches!(entry.state, EntryState::Failed(_))
        });
        let caught = summary::list_calls("These calls failed, and the run went on without them", caught);
        has_no_calls.then(|| summary::NO_CALLS.to_owned()).into_iter().chain(writes).chain(caught).collect()
    }
}

pub(super) fn list_steps(revision: &Revision) -> Vec<StepReport> {
    let steps = revision.checked.iter().flat_map(|plan| &plan.steps).map(|step| StepReport {
        id: step.id.clone(),
        intent: step.intent.clone(),
        line: step.site.line,
        text: revision.preview_code(step.site.span, 400),
        tool: get_callee_name(&step.site.callee),
        write: step.site.callee.effect().is_write(),
        needs: step.dependencies.clone(),
        state: StepState::Planned,
    });
    steps.collect()
}

fn has_explore(plan: &Plan) -> bool {
    plan.steps.iter().any(|step| matches!(step.site.callee, Callee::Explore { .. }))
}
