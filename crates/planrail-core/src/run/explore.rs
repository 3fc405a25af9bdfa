//! Runs `explore` under the same policy and call table as any other call. A ReAct run is one `explore`.

use planrail_lang::{ErrorClass, Label, RuntimeError, Tool, Value};
use serde_json::{Value as Json, json};

use super::Run;
use super::planning::format_diagnostics;
use super::state::{
    CallEntry, CallIndex, EntryState, ExploreAction, ExploreLoop, Job, JobReply, LAST_ANSWER,
    MAX_RESULT_BYTES, Phase,
};
use crate::history::PlanKind;
use crate::media::MediaCollector;
use crate::policy::create_untrusted_label;
use crate::protocol::ErrorKind;
use crate::{prompts, text};

impl Run {
    /// Replaces planning with one `explore` over the whole goal.
    pub(super) fn start_react(&mut self, reason: Option<String>) {
        self.open_revision(PlanKind::React, reason);
        let source = self.build_react_plan();
        self.lifecycle.set_phase(Phase::Executing);
        match self.check_source(&source).and_then(|plan| self.load_plan(plan, 0)) {
            Ok(()) => self.accept_plan(),
            Err(errors) => self.fail(ErrorKind::PlanRejected, format_diagnostics(&errors, &source)),
        }
    }

    pub(super) fn build_react_plan(&self) -> String {
        let names: Vec<&str> = self.context.catalog.tools().iter().map(|tool| tool.name.as_str()).collect();
        let (goal, rounds) = (json!(self.context.goal()), self.policy.get_limits().rounds);
        format!("return explore({goal}, {}, rounds={rounds})\n", json!(names))
    }

    pub(super) fn start_explore(&mut self, id: CallIndex, max_rounds: u32, returns: &Json) {
        self.mark_started(id);
        let (history, label) = if self.is_react() { self.format_react_history() } else { Default::default() };
        let (attachments, media, attachments_label) = self.format_attachments();
        let CallEntry { args, site, .. } = &self.calls[id];
        let goal = text::format_for_prompt(&args.get_field("goal").cloned().unwrap_or_default());
        let request = self.is_react().then_some(&self.context.request);
        let returns = request.and_then(|request| request.returns.as_ref()).unwrap_or(returns);
        let goal = request.map(prompts::inputs::format_react_inputs).unwrap_or_default()
            + &prompts::explore::format_goal(&self.context.now, &goal, returns);
        let observed = args.get_deep_label().joined(&label).joined(&attachments_label);
        let mut explore =
            ExploreLoop::new(id, site.callee.tools(), returns.clone(), max_rounds, history, &goal, observed);
        explore.add_attachments(&attachments, media);
        self.work.insert_loop(Box::new(explore));
    }

    pub(super) fn handle_explore_reply(&mut self, mut explore: Box<ExploreLoop>, reply: JobReply) {
        match explore.handle_reply(reply, self.is_react().then(|| self.policy.get_limits().rounds)) {
            ExploreAction::Finish(result) => self.finish_explore(&explore, result),
            ExploreAction::Continue(limit) => {
                limit.into_iter().for_each(|limit| self.suspend_at_limit(limit));
                self.work.insert_loop(explore);
            }
        }
    }

    /// Starts the loop's next calls, or calls the model if there are none.
    /// Reads start together, and each write or call to a sequential server starts alone.
    pub(super) fn advance_explore(&mut self, mut explore: Box<ExploreLoop>) {
        if let Some(denial) = explore.take_denial() {
            return self.finish_explore(&explore, Err(denial));
        }
        let is_exclusive = |tool: &Tool| {
            self.policy.is_write(tool) || self.context.sequential_servers.contains(&tool.spec.server)
        };
        let batch = explore.dequeue_calls(is_exclusive);
        if batch.is_empty() {
            return self.request_explore_turn(explore);
        }
        let CallEntry { task, call, control, .. } = &self.calls[explore.entry()];
        let control = control.joined(&create_untrusted_label("a model that chooses its calls step by step"));
        let (task, call, control) = (task.clone(), *call, control.joined(explore.observed()));
        let mut ids = Vec::new();
        for (nested, message_index) in batch {
            let position = format!("{task}:{}", nested.sequence);
            let entry = self.build_entry(call, Some(nested.tool), nested.args, &position, control.clone());
            let id = self.calls.add(CallEntry { parent: Some(explore.entry()), ..entry });
            explore.add_pending_call(id, message_index);
            ids.push(id);
        }
        self.work.insert_loop(explore);
        ids.into_iter().for_each(|id| self.start_call(id));
    }

    pub(super) fn deliver_nested_result(
        &mut self,
        parent: CallIndex,
        id: CallIndex,
        result: &Result<Value, RuntimeError>,
    ) {
        // A write in flight outlives its loop when the run fails.
        let Some(mut explore) = self.work.remove_loop(parent) else {
            return debug_assert!(self.lifecycle.has_failed(), "`{}` has no loop", self.calls[id].task);
        };
        if result.as_ref().is_err_and(|error| error.class() == ErrorClass::Denied && error.detail().is_some())
        {
            // The model reads the denial's note, so it may propose another call.
            self.revisions.current.denial.take_if(|denial| denial.detail().is_some());
        }
        let text = explore.format_result(result);
        let subject = format!("The result of {}", self.calls[id].describe());
        let text = self.recorder.truncate_with_note(
            &text,
            self.context.get_max_result_bytes(),
            &subject,
            "`explore`",
        );
        explore.record_result(id, result, &text);
        self.work.insert_loop(explore);
    }

    pub(super) fn is_react(&self) -> bool {
        self.revisions.current.kind == PlanKind::React
    }

    fn request_explore_turn(&mut self, mut explore: Box<ExploreLoop>) {
        let system = prompts::explore::build_system_prompt(
            self.is_react(),
            self.calls[explore.entry()].site.callee.tools(),
            &self.policy.list_rules(),
            &self.context.instructions,
        );
        let (request, was_compacted) =
            explore.build_request(system, |tokens| self.context.get_prompt_bytes(tokens));
        if was_compacted {
            self.recorder.add_note(
                "Results were shortened for `explore`, to fit the model's context window.".to_owned(),
            );
        }
        let task = format!("{}:{}", self.calls[explore.entry()].task, explore.sequence());
        self.call_model(task, Job::Explore(explore), request);
    }

    fn finish_explore(&mut self, explore: &ExploreLoop, result: Result<Value, RuntimeError>) {
        let label = explore.observed().joined(&create_untrusted_label("`explore`"));
        let state = match result {
            Ok(value) => EntryState::Done(value.with_label(&label)),
            Err(error) => EntryState::Failed(error.with_label(&label)),
        };
        self.complete_call(explore.entry(), state);
    }

    /// Renders the conversation's attachments, and returns that text with their files and their label.
    fn format_attachments(&mut self) -> (String, MediaCollector, Label) {
        let (mut text, mut media, mut label) = (String::new(), MediaCollector::default(), Label::NONE);
        for (name, list) in self.planner.attachments() {
            label.join(&list.get_deep_label());
            for (index, item) in (0..).map_while(|index| Some((index, list.get_child(index)?))) {
                let item = media.format_value(&item.with_label(&label));
                let (subject, max_bytes) =
                    (format!("`{name}[{index}]`"), self.context.get_max_result_bytes());
                let item = self.recorder.truncate_with_note(&item, max_bytes, &subject, "`explore`");
                text += &prompts::media::format_attachment(name, &item);
            }
        }
        (text, media, label)
    }

    /// The earlier turns and this run's calls so far, and the label of that text.
    fn format_react_history(&self) -> (String, Label) {
        let history = self.planner.history();
        let (mut text, mut label) = history.format_transcripts(self.context.get_prompt_bytes(0) / 3);
        // A turn that version 0.1.0 stored has no transcript.
        let last_answer = self.planner.variables().iter().find(|(name, _)| name == LAST_ANSWER);
        if let Some((_, answer)) = last_answer.filter(|_| history.summaries.is_empty()) {
            label.join(&answer.get_deep_label());
            text += &prompts::history::format_answer(&text::format_for_prompt(answer), MAX_RESULT_BYTES);
        }
        if self.budget.usage().tool_calls > 0 {
            let (calls, calls_label) = self.format_calls(MAX_RESULT_BYTES, None);
            label.join(&calls_label);
            text += &prompts::explore::format_failed_plan(&calls);
        }
        (text, label)
    }
}
