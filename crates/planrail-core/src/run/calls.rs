//! The start and the end of any call: its table entry, reuse of earlier results, and delivery of its result.

use std::sync::Arc;

use planrail_lang::program::Callee;
use planrail_lang::{CallId, ErrorClass, Label, RuntimeError, Tool, Value};

use super::Run;
use super::state::{CallEntry, CallIndex, EntryState, get_callee_name};
use crate::history::MarkerKind;
use crate::protocol::{ErrorKind, Notice, TaskId};
use crate::{prompts, text};

const PREVIEW_BYTES: usize = 200;

impl Run {
    /// Starts the `calls` that the evaluator has released.
    pub(super) fn start_calls(&mut self, calls: Vec<CallId>) {
        let plan = &mut self.revisions.current;
        plan.pending_calls.set_released(&calls, &plan.evaluator);
        for call in calls {
            let plan = &mut self.revisions.current;
            let released = plan.evaluator.call(call);
            plan.pending_calls.remove_released(&released.site.callee);
            let is_read = matches!(&released.site.callee, Callee::Tool(tool) if !self.policy.is_write(tool));
            // An effect call may change its session, so like a write it waits until the reply is known to be the plan.
            let must_wait = !self.lifecycle.is_executing()
                && (!is_read
                    || self.recorder.markers.decide_flag(
                        MarkerKind::EffectCallDeferred,
                        format_args!("{}:{}", plan.number, released.path),
                        plan.evaluator.is_effect_call(&released.site),
                    ));
            if self.lifecycle.has_failed() || must_wait {
                plan.deferred_calls.push(call);
                continue;
            }
            let control = released.control.clone();
            plan.pending_calls.remove_model_call(call, &plan.evaluator);
            let id = self.get_or_add_entry(call);
            self.calls.set_control(id, control);
            self.start_call(id);
            self.run_continuations();
        }
    }

    /// Returns the entry for a call of the current plan whose arguments are known.
    pub(super) fn get_or_add_entry(&mut self, call: CallId) -> CallIndex {
        let plan = &self.revisions.current;
        if let Some(id) = plan.entries.get(&call) {
            return *id;
        }
        let known = plan.evaluator.call(call);
        let tool = if let Callee::Tool(tool) = &known.site.callee { Some(tool.clone()) } else { None };
        let position = format!("{}:{}", plan.number, known.path);
        let id = self.calls.add(self.build_entry(
            call,
            tool,
            Ok(known.args.clone()),
            &position,
            known.control.clone(),
        ));
        self.revisions.current.entries.insert(call, id);
        self.inherit_decision(id);
        id
    }

    /// `position` starts the task id. Invalid `args` give an entry that has already failed.
    pub(super) fn build_entry(
        &self,
        call: CallId,
        tool: Option<Arc<Tool>>,
        args: Result<Value, RuntimeError>,
        position: &str,
        control: Label,
    ) -> CallEntry {
        let plan = &self.revisions.current;
        let site = plan.evaluator.call(call).site.clone();
        let name = tool.as_ref().map_or_else(|| get_callee_name(&site.callee), |tool| tool.spec.full_name());
        let validated = args.clone().and_then(|args| match &tool {
            Some(tool) => self
                .context
                .bindings
                .prepare_arguments(tool, &args)
                .and_then(|args| Ok((args.to_json()?, args))),
            None => Ok((text::format_json(&args), args)),
        });
        let (state, json, args) = match validated {
            Ok((json, args)) => (EntryState::Pending, json, args),
            Err(error) => {
                let args = args.unwrap_or_default();
                (EntryState::Failed(error.with_label(&args.get_deep_label())), text::format_json(&args), args)
            }
        };
        // Each argument that is not bound gets the label of the dict that contained it, and that of the plan's author.
        let label = args.label.joined(&plan.author);
        let args = if label.is_empty() {
            args
        } else {
            let args = args.map_children(|arg| Ok(arg.clone().with_label(&label))).unwrap_or(args);
            tool.iter().fold(args, |args, tool| self.context.bindings.insert_arguments(tool, args))
        };
        let task = TaskId(format!("{position}:{name}:{}", text::compute_digest(&[&json], 8)).into());
        CallEntry {
            is_write: tool.as_ref().is_some_and(|tool| self.policy.is_write(tool)),
            args_json: json.into(),
            call,
            args,
            control,
            state,
            asked_at: self.lifecycle.last_event_time(),
            ..CallEntry::new(task, plan.number, site, tool, name.into())
        }
    }

    /// Completes the call with an earlier result if there is one, and otherwise dispatches it.
    pub(super) fn start_call(&mut self, id: CallIndex) {
        if self.fail_without_context(id) {
            return;
        }
        if self.complete_if_omitted(id) {
            return;
        }
        let entry = &self.calls[id];
        let is_step = entry.parent.is_none() && !matches!(entry.site.callee, Callee::Judge);
        if let EntryState::Failed(_) = entry.state {
            return self.complete_call(id, entry.state.clone());
        }
        if self.complete_from_record(id) {
            return;
        }
        let repeated_write = self.find_repeated_write(id);
        if repeated_write.is_some() {
            let note =
                "The new plan repeated calls that had been sent before the denial. They were not sent again.";
            self.recorder.add_note(note.to_owned());
        }
        if let Some(earlier) = repeated_write.or_else(|| self.calls.take_reusable_call(id)) {
            self.sessions.copy_target(earlier, id);
            if self.is_effect_call(id) {
                self.record_session_change(id);
            }
            match self.calls[earlier].result() {
                Some(value) => self.complete_call(id, EntryState::Reused(value.clone())),
                None => self.calls.adopt_read(id, earlier),
            }
        } else if is_step && let Some(limit) = self.budget.count_step() {
            let limit = text::format_count(limit, "step");
            self.fail(ErrorKind::Limit, format!("the run reached its limit of {limit} (`max_steps`)"));
        } else {
            self.dispatch_call(id);
        }
    }

    /// Every call passes through here each time that it is sent, asked about or rejected.
    pub(super) fn dispatch_call(&mut self, id: CallIndex) {
        let site = self.calls[id].site.clone();
        match (self.calls[id].tool.clone().as_ref(), &site.callee) {
            (Some(tool), _) | (None, Callee::Tool(tool)) => self.dispatch_tool_call(id, tool),
            (None, Callee::AskUser) => self.request_decision(id, "the plan has a question".to_owned()),
            (None, Callee::Judge) => self.start_judge(id),
            (None, Callee::Sleep) => self.start_sleep(id),
            _ if self.context.models.is_none() => {
                let message = "this step needs a model, and none is configured";
                self.complete_call(
                    id,
                    EntryState::Failed(RuntimeError::new(ErrorClass::Unsupported, message)),
                );
            }
            (None, Callee::Ask { returns }) => self.start_ask(id, returns),
            (None, Callee::Explore { rounds, returns, .. }) => self.start_explore(id, *rounds, returns),
        }
    }

    /// Dispatches each of `ids` whose state still satisfies `predicate`.
    pub(super) fn dispatch_calls(
        &mut self,
        ids: impl IntoIterator<Item = CallIndex>,
        predicate: fn(&EntryState) -> bool,
    ) {
        for id in ids {
            if predicate(&self.calls[id].state) {
                self.dispatch_call(id);
                self.run_continuations();
            }
        }
    }

    pub(super) fn mark_started(&mut self, id: CallIndex) {
        self.calls.start(id, self.lifecycle.elapsed());
        let CallEntry { task, revision, name, args_json, site, .. } = &self.calls[id];
        let (call, name, args) = (task.clone(), name.clone(), args_json.clone());
        self.notify([Notice::CallStarted { call, revision: *revision, line: site.line, name, args }]);
    }

    /// Ends the call in `state`, and delivers any result that this state has.
    pub(super) fn complete_call(&mut self, id: CallIndex, state: EntryState) {
        let result = state.to_result();
        self.end_call(id, state);
        result.into_iter().for_each(|result| self.deliver_result(id, result));
    }

    pub(super) fn end_call(&mut self, id: CallIndex, state: EntryState) {
        self.calls.end(id, state, self.lifecycle.elapsed());
        let entry = &self.calls[id];
        let error = entry.format_error().map(|error| text::format_preview(&error, PREVIEW_BYTES));
        let text = entry.result().map(preview_result).or(error).unwrap_or_default();
        let (call, name, args) = (entry.task.clone(), entry.name.clone(), entry.args_json.clone());
        let (revision, line, state) = (entry.revision, entry.site.line, entry.state.to_call_state());
        self.notify([Notice::CallEnded { call, revision, line, name, args, state, text }]);
    }

    /// Passes `result` to the plan or the `explore` that made the call, unless a later revision has replaced it.
    pub(super) fn deliver_result(&mut self, id: CallIndex, result: Result<Value, RuntimeError>) {
        let entry = &self.calls[id];
        match entry.parent {
            _ if entry.revision < self.revisions.current.number => {}
            Some(parent) if entry.original_args.is_some() => {
                let describe = |value: Value| {
                    let text = prompts::decisions::format_edited_result(
                        &entry.describe(),
                        &text::format_for_prompt(&value),
                    );
                    Value::from(text.as_str()).with_label(&value.get_deep_label())
                };
                let result = result.map(describe);
                self.deliver_nested_result(parent, id, &result);
            }
            Some(parent) => self.deliver_nested_result(parent, id, &result),
            None => {
                let result = result.map(|value| self.label_model_reply(entry.call, value));
                let tool = entry.tool.as_ref().filter(|_| result.is_ok());
                let get_label = |args: &Value| {
                    tool.map_or_else(
                        || args.get_deep_label(),
                        |tool| self.policy.get_argument_label(tool, args),
                    )
                };
                self.revisions.current.evaluator.finish_with(entry.call, result, get_label);
            }
        }
    }

    /// Ends, without a result, every call whose state satisfies `predicate`.
    pub(super) fn skip_calls(&mut self, predicate: fn(&EntryState) -> bool) {
        let ids: Vec<_> =
            self.calls.iter().filter(|(_, entry)| predicate(&entry.state)).map(|(id, _)| id).collect();
        for id in ids {
            // A write that was about to be sent again may have taken effect the first time.
            let was_sent = self.calls[id].send_count > 0;
            self.end_call(id, if was_sent { EntryState::from_missing_reply() } else { EntryState::Skipped });
        }
    }
}

/// The start of `value`, in time that does not grow with its size.
fn preview_result(value: &Value) -> String {
    match value.original_text().or(value.as_str()) {
        Some(text) => text::format_preview(text, PREVIEW_BYTES),
        None if value.get_child(50).is_some() => format!("a long {}", value.type_name()),
        None => text::format_preview(&text::format_json(value), PREVIEW_BYTES),
    }
}
