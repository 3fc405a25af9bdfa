//! Exports a run's outcome, variables and rules for its follow-up.

mod earlier_turns;

use planrail_lang::value::{LabelMap, Snapshot};
use planrail_lang::{ErrorClass, Value};

use super::Run;
use super::rules::list_rule_tools;
use super::state::{CallEntry, EntryState, LAST_ANSWER, LAST_VALUE, MAX_RESULT_BYTES, Phase, Resumable};
use crate::history::PlanKind;
use crate::prompts::history::{self as prompts, CallOutcomes, History, RunEnding};
use crate::prompts::planner::EMPTY_PLAN;
use crate::protocol::{
    ConversationContext, ErrorKind, InheritedVariable, InheritedWrite, Status, TurnSummary,
};
use crate::text;

/// The number of recent turns that keep their transcripts.
const TRANSCRIPT_TURN_COUNT: usize = 8;
const MAX_ANSWER_BYTES: usize = 8000;
const MAX_CALL_BYTES: usize = 200;

impl Run {
    /// The context of a follow-up to this run. Its planner reads the names of the variables, and never their values.
    pub fn export_context(&self) -> ConversationContext {
        let (calls, mut label) = self.format_calls(MAX_RESULT_BYTES, None);
        let mut transcript = prompts::format_calls(calls);
        let mut variables = self.list_finished_variables();
        variables.retain(|(name, _)| name != LAST_VALUE && name != LAST_ANSWER);
        if let Phase::Done { answer, value: Some(value) } = self.lifecycle.phase() {
            label.join(&value.get_deep_label());
            transcript += &prompts::format_answer(&text::elide_base64(answer), MAX_ANSWER_BYTES);
            variables.push((LAST_VALUE.to_owned(), value.clone()));
            variables.push((LAST_ANSWER.to_owned(), Value::from(answer.as_str()).with_label(&label)));
        }
        let names = variables.into_iter().filter_map(|(name, value)| {
            let (snapshot, label) = (Some(Snapshot::encode(&value)?), value.get_deep_label());
            let suspects = self.revisions.current.evaluator.get_suspects(&label);
            let (label, labels) = (label.without_suspects(), LabelMap::encode(&value));
            Some(InheritedVariable { name, value: None, snapshot, label, labels, suspects })
        });

        let plans = self.revisions.iter().filter(|plan| plan.is_executed && plan.kind != PlanKind::React);
        let source = plans.map(|plan| plan.source.trim()).collect::<Vec<_>>().join("\n");
        let History { mut turns, mut summaries } = self.planner.history().clone();
        turns.push((
            self.context.goal().to_owned(),
            if source.is_empty() { EMPTY_PLAN.to_owned() } else { source },
        ));
        summaries.push(TurnSummary {
            outcome: self.describe_outcome(),
            transcript,
            label: label.without_suspects(),
            unfinished_run: self.is_unfinished().then(|| self.context.id.clone()),
        });
        for summary in summaries.iter_mut().rev().skip(TRANSCRIPT_TURN_COUNT) {
            (summary.transcript, summary.label) = Default::default();
        }
        ConversationContext {
            turns,
            summaries,
            variables: names.collect(),
            observed_label: self.planner.observed().clone(),
            tainted_servers: self.policy.tainted_servers().iter().cloned().collect(),
            rules: self.policy.list_rules().iter().map(|rule| rule.text.clone()).collect(),
            writes: self.list_rule_writes(),
            omits_reasoning_tag: self.planner.omits_reasoning_tag(),
            changed_sessions: self.sessions.export_changes(),
            context: self.context.request.context.clone(),
        }
    }

    fn is_unfinished(&self) -> bool {
        matches!(self.status(), Status::Running | Status::Waiting)
    }

    /// Whether `entry` is a write that this run has not sent yet, and may still send.
    fn is_pending_write(&self, entry: &CallEntry) -> bool {
        let is_unsent = matches!(
            entry.state,
            EntryState::Pending | EntryState::AwaitingDecision(_) | EntryState::Running
        );
        entry.is_write && is_unsent && entry.revision == self.revisions.current.number && self.is_unfinished()
    }

    /// How the run ended and the outcome of its writes, without untrusted text.
    fn describe_outcome(&self) -> String {
        let has_suspended_denial =
            self.work.suspended_failure().is_some_and(|it| it.error.class() == ErrorClass::Denied);
        let ending = match self.lifecycle.failure() {
            _ if self.is_unfinished() => RunEnding::Unfinished,
            None if self.context.request.plan_only => RunEnding::OnlyChecked,
            None => RunEnding::Finished,
            Some(failure) if failure.kind == Some(ErrorKind::Cancelled) => RunEnding::Cancelled,
            Some(failure) if failure.kind == Some(ErrorKind::Denied) || has_suspended_denial => {
                RunEnding::Denied
            }
            Some(failure) if matches!(failure.resumable, Resumable::AboveLimit { .. }) => {
                RunEnding::ReachedLimit
            }
            Some(_) => RunEnding::Failed,
        };
        let list_calls = |predicate: &dyn Fn(&&CallEntry) -> bool| {
            self.calls
                .list_tool_calls()
                .filter(predicate)
                .map(|entry| self.describe_trusted_parts(entry))
                .collect()
        };
        let calls = CallOutcomes {
            pending: list_calls(&|entry| self.is_pending_write(entry)),
            denied: list_calls(&|entry| matches!(entry.state, EntryState::Denied(_))),
            unknown_writes: list_calls(&|entry| {
                matches!(entry.state, EntryState::Unknown { .. } | EntryState::Sent { .. })
            }),
            finished_writes: list_calls(&|entry| {
                entry.is_write && matches!(entry.state, EntryState::Done(_))
            }),
            failed: list_calls(&|entry| matches!(entry.state, EntryState::Failed(_))),
        };
        let outcome =
            format!("{} {}", prompts::format_outcome(&ending, calls), self.describe_omitted_calls());
        outcome.trim_end().replace('\n', " ")
    }

    /// The call, with `…` for each untrusted argument.
    pub(super) fn describe_trusted_parts(&self, entry: &CallEntry) -> String {
        if !self.policy.is_trusted(&entry.args.label) {
            return format!("{}(…)", entry.short_name());
        }
        let is_trusted = |value: &Value| self.policy.is_trusted(&value.get_deep_label());
        let args = entry.args.entries().map(|(key, value)| match (is_trusted(key), is_trusted(value)) {
            (true, true) => {
                format!("{}={}", key.to_str(), text::format_preview(&text::format_prompt_json(value), 80))
            }
            (true, false) => format!("{}=…", key.to_str()),
            (false, _) => "…".to_owned(),
        });
        format!(
            "{}({})",
            entry.short_name(),
            text::format_preview(&text::join_first(args, 8), MAX_CALL_BYTES)
        )
    }

    /// The writes of this run and of earlier turns that a rule counts.
    fn list_rule_writes(&self) -> Vec<InheritedWrite> {
        let rules = self.policy.list_rules();
        let is_counted = |entry: &&CallEntry| {
            let mut tools = rules.iter().flat_map(|rule| list_rule_tools(rule));
            (entry.send_count > 0 || self.is_pending_write(entry))
                && entry.tool.as_ref().is_some_and(|tool| tools.any(|index| index == tool.index))
        };
        let writes = self.calls.entries().iter().filter(is_counted).map(|entry| InheritedWrite {
            tool: entry.name.clone(),
            args: entry.args_json.clone(),
            result: entry.result().and_then(Snapshot::encode),
            run: Some(self.context.id.clone()),
        });
        self.planner.inherited_writes().iter().cloned().chain(writes).collect()
    }
}
