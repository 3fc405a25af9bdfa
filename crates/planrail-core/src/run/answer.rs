//! From a plan's value to the answer. The writer checks a value with anomalies before the run reports success.

use std::collections::HashSet;

use planrail_lang::{
    Data, ErrorClass, Failure, Label, RuntimeError, Source, Suspect, Suspicion, Value, is_page_parameter,
};

use super::Run;
use super::state::{
    AnswerWriter, CallEntry, EntryState, Job, JobReply, Phase, PlanFailure, ReplyError, find_unmet_reason,
};
use crate::history::{MarkerKind, PlanKind};
use crate::model::{Message, ModelRequest, Role};
use crate::policy::create_untrusted_label;
use crate::prompts::writer::{self as prompts, ResultAnomaly};
use crate::protocol::{ErrorKind, Rejected, TaskId};
use crate::{reply, results, text};

/// The maximum size of the value in the writer's prompt, for any context window.
const MAX_VALUE_BYTES: usize = 48_000;
/// After an overflow, the value is not truncated further once its limit is this low.
const MIN_VALUE_BYTES: usize = 2000;
/// How deep in a plan's value an unchanged result is recognized.
const MAX_RESULT_DEPTH: u32 = 3;
const MAX_LISTED_CALLS: usize = 40;

impl Run {
    pub(super) fn handle_plan_outcome(&mut self, outcome: Result<Value, Failure>) {
        let value = match outcome {
            Ok(value) => value,
            Err(Failure { error: fault, span, reason, .. }) => {
                return self.handle_plan_failure(PlanFailure {
                    error: fault,
                    span: Some(span),
                    replan_args: reason,
                });
            }
        };
        if let Some(violation) = self.find_rule_violation(None) {
            return self.handle_plan_failure(violation.into());
        }
        if let Some(mismatch) = self.find_result_mismatch(&value) {
            return self.handle_plan_failure(mismatch.into());
        }
        // The reads of a discarded reply may still be in flight.
        self.discard_unsent_work();
        let label = value.get_deep_label().joined(self.revisions.current.evaluator.write_conditions());
        self.revisions.current.suspects =
            self.describe_suspects(&label).into_iter().map(|suspect| suspect + ".").collect();
        let plan = &self.revisions.current;
        let returns_text =
            plan.checked.as_ref().is_some_and(|plan| plan.returns_text) && value.as_str().is_some();
        let has_writer =
            self.context.request.goal.is_some() && self.context.models.is_some() && !self.is_react();
        let is_answer = returns_text
            && plan.edits.is_empty()
            && (self.is_direct_reply(&value) || self.list_anomalies().is_empty());
        let needs_writer = has_writer && !is_answer;
        if self.recorder.markers.decide_flag(MarkerKind::WriterNeeded, plan.number, needs_writer) {
            let max_bytes =
                (self.context.get_window_tokens(Role::Writer) * 3 / 2).min(MAX_VALUE_BYTES as u64);
            self.request_answer(value, max_bytes as usize);
        } else if let Some(message) = self.reject_suspect_value(&value, &label) {
            self.revisions.current.failure = Some(message.clone());
            self.fail(ErrorKind::SuspectResult, message);
        } else {
            let content =
                if matches!(value.data, Data::None) { String::new() } else { text::format_for_user(&value) };
            self.finish_run(AnswerWriter::new(value, 0, self.describe_replan()), &content);
        }
    }

    pub(super) fn handle_answer_text(&mut self, task: &TaskId, text: &str) -> Result<(), Rejected> {
        self.update_model_task(task, |run, task| {
            if let Job::Answer(writer) = &mut task.job {
                run.notify(writer.append(text));
            }
        })
    }

    pub(super) fn handle_writer_reply(&mut self, mut writer: AnswerWriter, reply: JobReply) {
        let turn = match reply {
            Ok(turn) => turn,
            Err(ReplyError::Overflow(_)) if writer.max_value_bytes() > MIN_VALUE_BYTES => {
                return self.request_answer(writer.value().clone(), writer.max_value_bytes() / 4);
            }
            Err(error) => {
                let message = format!("the plan finished, but there is no answer: {}", error.describe());
                return self.fail(ErrorKind::ModelReply, message);
            }
        };
        let content = reply::strip_reasoning(&turn.text);
        if let Some(reason) = find_unmet_reason(content) {
            self.notify(writer.restart());
            let sentences =
                ["the results do not meet the goal.".to_owned()].into_iter().chain(self.list_anomalies());
            let summary = sentences.collect::<Vec<_>>().join(" ").trim_end_matches('.').to_owned();
            let label = self.format_calls(0, None).1.joined(&writer.value().get_deep_label());
            self.handle_plan_failure(
                RuntimeError::new(ErrorClass::Tool, summary).with_detail(reason).with_label(&label).into(),
            );
        } else if content.is_empty() {
            self.fail(
                ErrorKind::ModelReply,
                "the plan finished, but the writer's reply was empty".to_owned(),
            );
        } else {
            self.finish_run(writer, content);
        }
    }

    /// Lists the tool calls with the start of each result, in about `max_bytes`, and returns the label of that text.
    /// A result that `value_json` contains is not repeated.
    pub(super) fn format_calls(&self, max_bytes: usize, value_json: Option<&str>) -> (String, Label) {
        let was_made =
            |entry: &&CallEntry| !matches!(entry.state, EntryState::Skipped | EntryState::Reused(_));
        let mut calls: Vec<_> = self.calls.list_tool_calls().filter(was_made).collect();
        let omitted_count = calls.len().saturating_sub(MAX_LISTED_CALLS);
        if omitted_count > 0 {
            calls.sort_by_key(|entry| {
                (!entry.is_write, entry.result().is_some() && find_anomaly(entry).is_none())
            });
            calls.truncate(MAX_LISTED_CALLS);
        }
        let mut label = Label::NONE;
        let lines = calls.iter().map(|entry| {
            let (result, result_label) = match &entry.state {
                EntryState::Done(value) => (text::format_prompt_json(value), value.get_deep_label()),
                EntryState::Failed(error) | EntryState::Denied(error) => {
                    (prompts::format_call_error(error), error.label().clone())
                }
                _ => (
                    prompts::UNKNOWN_RESULT.to_owned(),
                    create_untrusted_label("a call with an unknown outcome"),
                ),
            };
            label.join(&result_label.joined(&entry.args.get_deep_label()));
            let is_in_value = result.len() > 40 && value_json.is_some_and(|json| json.contains(&result));
            let result = if is_in_value { prompts::RESULT_IN_VALUE } else { &result };
            (entry.describe(), text::truncate(result, (max_bytes / calls.len()).max(80)).into_owned())
        });
        (prompts::format_calls(lines, omitted_count), label)
    }

    /// Whether `value` is a capable planner's own reply to a goal that needs no tool.
    fn is_direct_reply(&self, value: &Value) -> bool {
        let plan = &self.revisions.current;
        self.budget.usage().tool_calls == 0
            && plan.kind == PlanKind::Written
            && plan.suspects.is_empty()
            && plan.evaluator.empty_filters().is_empty()
            && !self.context.has_small_planner()
            && !value.as_str().is_some_and(claims_action)
    }

    /// The run's error, if no model checks `value` and its `label` has a suspect result that no user accepted.
    fn reject_suspect_value(&mut self, value: &Value, label: &Label) -> Option<String> {
        let plan = &self.revisions.current;
        let mut suspects = plan.evaluator.get_suspects(label);
        // The model of a ReAct run has read every result itself.
        suspects.retain(|suspect| !plan.accepted_suspects.contains(suspect) && !self.is_react());
        // Counting or slicing a text is ordinary Python, which a plan file may mean.
        suspects.retain(|suspect| suspect.suspicion != Suspicion::TextAsRows);
        if !suspects.is_empty() {
            let steering_suspects = plan.evaluator.get_suspects(plan.evaluator.write_conditions());
            suspects.retain(|suspect| {
                steering_suspects.contains(suspect) || !self.is_returned_unchanged(suspect, value)
            });
        }
        let message = (!suspects.is_empty()).then(|| {
            let details = crate::prompts::suspects::format_with_advice(&self.context.catalog, &suspects);
            format!(
                "the plan's outcome may be wrong, because it depends on a suspect result\n{}",
                details.trim_end()
            )
        });
        self.recorder.markers.decide(MarkerKind::SuspectValue, plan.number, message)
    }

    /// Whether `value` contains each result of the suspect's call site, so that its reader sees what the plan saw.
    fn is_returned_unchanged(&self, Suspect { source, suspicion }: &Suspect, value: &Value) -> bool {
        if *suspicion == Suspicion::RecordAsRows {
            return false;
        }
        let mut parts = HashSet::new();
        collect_json_parts(value, MAX_RESULT_DEPTH, &mut parts);
        let name = format!("{}.{}", source.server, source.tool);
        let calls = self
            .calls
            .list_tool_calls()
            .filter(|entry| *entry.name == name && entry.site.line == source.line);
        let mut results = calls.filter_map(CallEntry::result).peekable();
        results.peek().is_some() && results.all(|result| parts.contains(&text::format_json(result)))
    }

    fn request_answer(&mut self, value: Value, max_bytes: usize) {
        let plan = &self.revisions.current;
        let anomalies = [self.list_anomalies(), plan.edits.clone()].concat();
        let json = self.recorder.truncate_with_note(
            &text::format_prompt_json(&value),
            max_bytes,
            "The plan's value",
            "the writer",
        );
        // The calls are the writer's only evidence when the value has anomalies or is empty.
        let needs_evidence = !anomalies.is_empty() || !value.is_truthy();
        let (calls, _) = self.format_calls(max_bytes / if needs_evidence { 3 } else { 40 }, Some(&json));
        let history = self.planner.history().summarize_turns(0, max_bytes / 6);
        let mut message = prompts::format_request(&history, self.context.goal(), &calls, &json);
        if !anomalies.is_empty() {
            message += &prompts::format_anomaly_check(
                &text::truncate(plan.source.trim(), max_bytes / 10),
                &anomalies,
            );
        }
        let system = prompts::build_system_prompt(&self.context.instructions);
        let request = ModelRequest::new(Role::Writer, system, vec![Message::User(message)], None);
        let writer = AnswerWriter::new(value, max_bytes, self.describe_replan());
        self.lifecycle.set_phase(Phase::Answering);
        self.call_model(format!("{}:answer", plan.number), Job::Answer(Box::new(writer)), request);
    }

    fn finish_run(&mut self, mut writer: AnswerWriter, content: &str) {
        for suspect in &self.revisions.current.suspects {
            self.recorder.add_note(format!("The result may be wrong: {suspect}"));
        }
        if let Some(details) = self.describe_replan_details() {
            self.recorder.add_note(details);
        }
        let (answer, notices) = writer.finish(content);
        if self.context.request.goal.is_some() {
            self.notify(notices);
        }
        self.lifecycle.set_phase(Phase::Done { answer, value: Some(writer.value().clone()) });
    }

    /// The anomalies that can be described without any tool's text, so that the planner may read them.
    fn list_anomalies(&self) -> Vec<String> {
        let plan = &self.revisions.current;
        let (mut anomalies, mut tools_with_rows) = (Vec::new(), HashSet::new());
        let entries = || self.calls.entries().iter().filter(|entry| entry.parent.is_none());
        let has_rows = |entry: &&CallEntry| entry.result().is_some() && find_anomaly(entry).is_none();
        let sites_with_rows: HashSet<_> =
            entries().filter(has_rows).map(|entry| (entry.revision, entry.site.span)).collect();
        for entry in entries() {
            let Some((result, tool)) = entry.result().zip(entry.tool.as_ref()) else { continue };
            let Some(anomaly) = find_anomaly(entry) else {
                tools_with_rows.insert(tool.index);
                continue;
            };
            let is_last_page = || tools_with_rows.contains(&tool.index) && is_later_page(entry);
            // Another call of the same loop shows that the query works, and the shape that the plan reads it correctly.
            let is_part_of_loop = || {
                tool.spec.output_schema.is_some()
                    && sites_with_rows.contains(&(entry.revision, entry.site.span))
            };
            if anomaly == ResultAnomaly::Empty
                && (plan.evaluator.has_tested_empty(&result.label) || is_last_page() || is_part_of_loop())
            {
                continue;
            }
            let sentence = prompts::format_result_anomaly(&tool.name, entry.site.line, anomaly);
            if anomalies.len() < 10 && !anomalies.contains(&sentence) {
                anomalies.push(sentence);
            }
        }
        let filters = plan.evaluator.empty_filters().into_iter().take(10);
        anomalies.extend(filters.map(|span| prompts::format_empty_filter(plan.get_line_number(span))));
        anomalies.extend(plan.suspects.iter().cloned());
        anomalies.extend((self.budget.usage().tool_calls == 0).then(|| prompts::NO_TOOL_CALLS.to_owned()));
        anomalies
    }
}

/// Whether `text` has a statement that an action was completed, which no plan without a call can have done.
fn claims_action(text: &str) -> bool {
    const PARTICIPLES: &str = "added booked canceled cancelled created deleted done emailed filed moved paid posted \
        refunded removed saved scheduled sent stored updated";
    let statements = text.split_inclusive(['.', '!', '?']).filter(|sentence| !sentence.ends_with('?'));
    let mut words = statements.flat_map(|sentence| sentence.split(|c: char| !c.is_alphabetic()));
    words.any(|word| PARTICIPLES.split(' ').any(|participle| participle.eq_ignore_ascii_case(word)))
}

/// Inserts the JSON of `value`, and of its descendants down to `depth`.
fn collect_json_parts(value: &Value, depth: u32, parts: &mut HashSet<String>) {
    parts.insert(text::format_json(value));
    if depth > 0 && value.as_str().is_none() {
        (0..)
            .map_while(|index| value.get_child(index))
            .for_each(|child| collect_json_parts(&child, depth - 1, parts));
    }
}

/// Whether the call selects a page, or depends on an earlier result of its own tool.
fn is_later_page(entry: &CallEntry) -> bool {
    let is_own_tool = |source: &Source| {
        entry
            .tool
            .as_ref()
            .is_some_and(|tool| *source.server == tool.spec.server && *source.tool == tool.spec.name)
    };
    entry.compute_label().sources().iter().any(is_own_tool)
        || entry
            .args
            .entries()
            .any(|(name, arg)| name.as_str().is_some_and(is_page_parameter) && arg.is_truthy())
}

fn find_anomaly(entry: &CallEntry) -> Option<ResultAnomaly> {
    match entry.result()? {
        result if !entry.is_write && results::is_empty(result) => Some(ResultAnomaly::Empty),
        result => results::is_error_like(result).then_some(ResultAnomaly::ErrorText),
    }
}
