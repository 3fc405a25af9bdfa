//! A [`Report`] from a [`Record`].

use std::collections::HashMap;

use super::ByteSpan;
use super::record::{CallWithResult, Record};
use crate::protocol::{CallReport, CallState, Outcome, PlanReport, Report, Status, StepState, to_seconds};
use crate::{reply, text};

/// A step in a loop shows the state of its calls that comes last here.
const STEP_STATE_PRIORITY: [StepState; 6] = [
    StepState::Reused,
    StepState::Done,
    StepState::Kept,
    StepState::Running,
    StepState::Waiting,
    StepState::Failed,
];

impl Record {
    pub fn build_report(&self, outcome: Outcome) -> Report {
        let steps = self.plans.iter().flat_map(|(revision, plan)| {
            plan.step_spans.iter().enumerate().map(|(index, span)| ((*revision, *span), index))
        });
        let step_indexes: HashMap<_, _> = steps.collect();
        let calls = self.calls.iter().filter(|it| !it.status.superseded);
        let calls = calls
            .map(|it| build_call_report(it, step_indexes.get(&(it.call.revision, it.call.span)).copied()));
        Report {
            plans: self.build_plan_reports(outcome.status),
            outcome: Outcome { started: self.started, ..outcome },
            started: self.started,
            updated: self.at,
            decisions: self.decisions.records().to_vec(),
            calls: calls.collect(),
            model_calls: self.model_calls.clone(),
        }
    }

    fn build_plan_reports(&self, status: Status) -> Vec<PlanReport> {
        let last_revision = self.plans.keys().next_back().copied().unwrap_or_default();
        let states = self.collect_step_states(last_revision);
        let reports = self.plans.values().map(|plan| {
            let mut report = plan.report.clone();
            let unreached = match status {
                _ if report.revision < last_revision => StepState::Replaced,
                Status::Done | Status::Failed if !self.plan_only => StepState::Skipped,
                _ => StepState::Planned,
            };
            for (span, step) in plan.step_spans.iter().zip(&mut report.steps) {
                step.state = states.get(&(report.revision, *span)).copied().unwrap_or(unreached);
            }
            // A plan that is still streaming has its source in the planner's partial reply.
            if report.revision == last_revision
                && report.source.is_empty()
                && let Some(call) = self.model_calls.last()
            {
                let range = reply::find_code(&call.partial_reply).range;
                report.source = call.partial_reply.get(range).unwrap_or_default().into();
            }
            report
        });
        reports.collect()
    }

    /// By revision and span.
    fn collect_step_states(&self, last_revision: u32) -> HashMap<(u32, ByteSpan), StepState> {
        let get_priority = |state: &StepState| STEP_STATE_PRIORITY.iter().position(|known| known == state);
        let mut states = HashMap::new();
        for CallWithResult { call, status, .. } in &self.calls {
            let state = match status.state {
                CallState::Waiting | CallState::Unknown => StepState::Waiting,
                _ if call.nested => continue,
                CallState::Skipped => continue,
                CallState::Running => StepState::Running,
                CallState::Failed | CallState::Denied => StepState::Failed,
                CallState::Reused => StepState::Reused,
                CallState::Done if call.revision < last_revision => StepState::Kept,
                CallState::Done => StepState::Done,
            };
            let current = states.entry((call.revision, call.span)).or_insert(state);
            *current = std::cmp::max_by_key(*current, state, get_priority);
        }
        states
    }
}

fn build_call_report(recorded: &CallWithResult, step: Option<usize>) -> CallReport {
    let CallWithResult { call, status, .. } = recorded;
    let is_unsent = status.approved && status.state == CallState::Skipped;
    CallReport {
        id: call.id.clone(),
        revision: call.revision,
        step,
        line: call.line,
        tool: call.tool.clone(),
        args: text::to_raw_json(&*call.args),
        write: status.write,
        state: status.state,
        queued: status.approved && status.state == CallState::Waiting,
        result: recorded
            .decode_result()
            .and_then(Result::ok)
            .map(|value| text::to_raw_json(text::format_json(&value))),
        error: status.error.clone().or_else(|| {
            is_unsent.then(|| "it was approved, but its plan stopped before it was sent".to_owned())
        }),
        started: status.started.map(to_seconds),
        ended: status.ended.map(to_seconds),
        wake_time: status.wake_time,
    }
}
