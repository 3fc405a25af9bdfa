//! A tool call between the plan and the host: limits, rules, approval, the write intent and the reply.

use std::sync::Arc;

use planrail_lang::{ErrorClass, Label, RuntimeError, Source, Tool, Value};

use super::Run;
use super::state::{CallIndex, EntryState};
use crate::history::{MarkerKind, PlanKind};
use crate::protocol::{Command, Rejected, RejectionKind, ServerIdentity, TaskId, ToolCommand};
use crate::tool::ToolReply;
use crate::{prompts, results, summary};

/// How many times an `idempotent` write is sent before a user is asked.
const MAX_IDEMPOTENT_SENDS: u32 = 3;
const REPEATED_WRITE: &str =
    "an earlier plan of this run already made this same call, and approving repeats it";

impl Run {
    pub(super) fn dispatch_tool_call(&mut self, id: CallIndex, tool: &Tool) {
        if self.lifecycle.has_failed() {
            return self.suspend_call(id);
        }
        self.sessions.reset_check(id);
        if self.request_input(id) {
            return;
        }
        if self.policy.is_hidden(tool) {
            let error = RuntimeError::new(ErrorClass::Tool, "the config now hides this tool");
            return self.complete_call(id, EntryState::Failed(error));
        }
        if self.policy.has_new_binding(tool) {
            let error = RuntimeError::new(
                ErrorClass::Tool,
                "the config's `bind` for this tool has changed since the run started",
            );
            return self.complete_call(id, EntryState::Failed(error));
        }
        if self.policy.is_write(tool) {
            self.calls.mark_as_write(id);
        }
        let (is_write, is_first_attempt) = (self.calls[id].is_write, self.calls[id].started.is_none());
        if is_first_attempt {
            let error = self.check_tool_call_limit(id);
            if self.decide_limit(&self.calls[id].task.clone(), error) {
                return self.suspend_call(id);
            }
            if is_write
                && let Some(error) =
                    self.find_rule_violation(Some(id)).or_else(|| self.reject_suspect_write(id))
            {
                return self.complete_call(id, EntryState::Failed(error));
            }
        }
        if let Some(reason) = self.get_approval_reason(id) {
            return self.request_decision(id, reason);
        }
        let is_effect_call = self.is_effect_call(id);
        let changes_session = is_effect_call || is_write && !self.policy.was_declared_read(tool);
        let identity = match self.sessions.require_identity(id, &tool.spec.server, changes_session) {
            Ok(identity) => identity,
            Err(reason) => return self.request_decision(id, reason),
        };
        if is_first_attempt {
            self.budget.count_tool_call();
        }
        if is_effect_call {
            self.calls.expire_reads();
            self.record_session_change(id);
        }
        self.mark_started(id);
        let entry = &self.calls[id];
        self.commands.push(Command::CallTool(ToolCommand {
            task: entry.task.clone(),
            server: tool.spec.server.clone(),
            tool: tool.spec.name.clone(),
            args: entry.args_json.clone(),
            write: is_write,
            seconds: self.policy.get_limits().call_seconds,
            permitted_by_config: !entry.is_approved && !self.policy.has_prompt_grant(tool),
            ignore_soft_errors: !self.policy.has_soft_errors(tool),
            identity,
            input: self.get_call_input(id),
        }));
    }

    /// Whether the plan never uses the result of the read `id`, which it therefore makes for its effect.
    pub(super) fn is_effect_call(&self, id: CallIndex) -> bool {
        self.revisions.current.evaluator.is_effect_call(&self.calls[id].site)
    }

    /// Binds the run's later calls to the session that the call `id` was commanded for.
    pub(super) fn record_session_change(&mut self, id: CallIndex) {
        if let Some(tool) = &self.calls[id].tool {
            self.sessions.record_change(id, &tool.spec.server, &mut self.recorder);
        }
    }

    /// Why the call needs a user's approval, if it does.
    pub(super) fn get_approval_reason(&self, id: CallIndex) -> Option<String> {
        let suspects = self.get_write_label(id).map(|label| self.describe_suspects(&label));
        let suspects = suspects.filter(|suspects| !suspects.is_empty());
        let suspicion =
            suspects.map(|suspects| format!("it depends on a suspect result: {}", suspects.join("; ")));
        let reason = self.get_policy_reason(id);
        let entry = &self.calls[id];
        let earlier_decision = self.describe_earlier_decision(id).filter(|_| !entry.is_approved);
        let is_repeat = || {
            reason.is_some()
                && entry.is_write
                && !self.revisions.current.is_recovered
                && self.calls.has_equal_write(id)
        };
        let history = earlier_decision.or_else(|| is_repeat().then(|| REPEATED_WRITE.to_owned()));
        // A reason that a recovery inherited may already have a later clause.
        [reason, history, suspicion].into_iter().flatten().reduce(|reason, clause| {
            if reason.contains(&clause) { reason } else { format!("{reason}, and {clause}") }
        })
    }

    /// One clause for each suspect result in `label` that the plan has not tested for.
    pub(super) fn describe_suspects(&self, label: &Label) -> Vec<String> {
        let suspects = self.revisions.current.evaluator.get_suspects(label);
        prompts::suspects::describe_suspects(&self.context.catalog, &suspects)
    }

    pub(super) fn handle_intent(&mut self, task: &TaskId, args: &str) -> Result<(), Rejected> {
        let (id, tool) = self.find_tool_call(task, |_| !self.lifecycle.has_failed())?;
        let entry = &self.calls[id];
        if !entry.is_write || entry.state.is_sent() {
            return Err(reject_event(format!("`{task}` is not a write that is ready to be sent")));
        }
        if *entry.args_json != *args {
            return Err(reject_event(format!(
                "`{task}` was sent with {args}, but the run gives it {}",
                entry.args_json
            )));
        }
        self.policy.record_write(&tool, &entry.args);
        if !self.policy.was_declared_read(&tool) {
            self.record_session_change(id);
        }
        self.calls.mark_sent(id, self.policy.is_idempotent(&tool));
        Ok(())
    }

    pub(super) fn handle_tool_reply(&mut self, task: &TaskId, reply: &ToolReply) -> Result<(), Rejected> {
        let (id, tool) =
            self.find_tool_call(task, |state| !self.lifecycle.has_failed() || state.is_sent())?;
        let entry = &self.calls[id];
        let has_intent = entry.state.is_sent();
        let has_earlier_attempt = entry.send_count > u32::from(has_intent);
        let is_unsent = matches!(
            reply,
            ToolReply::NotSent(_)
                | ToolReply::NotPermitted(_)
                | ToolReply::ServerMismatch(_)
                | ToolReply::MissingSecret(_)
        );
        if entry.is_write && !has_intent && !is_unsent {
            return Err(reject_event(format!("`{task}` is a write, and has a reply but no recorded intent")));
        }
        match reply {
            _ if self.finish_denied_call(id, reply) => {}
            ToolReply::InputRequired(request) => self.handle_input_request(id, request),
            ToolReply::ServerMismatch(actual) if self.retry_after_mismatch(id, &tool, actual) => {}
            ToolReply::MissingSecret(message) if self.can_suspend_call(id) => {
                self.suspend_for_secret(id, &tool, message)
            }
            ToolReply::NotPermitted(reason) if !self.is_obsolete(id) => {
                self.revert_attempt(id, &tool);
                self.request_decision(id, reason.clone());
            }
            ToolReply::NoResponse(reason) if has_intent => self.handle_missing_reply(id, reason),
            // This attempt changed nothing, but the previous one may have.
            ToolReply::NotSent(reason)
            | ToolReply::NotPermitted(reason)
            | ToolReply::MissingSecret(reason)
                if has_earlier_attempt =>
            {
                self.mark_outcome_unknown(id, reason)
            }
            ToolReply::ServerMismatch(_) if has_earlier_attempt => {
                self.mark_outcome_unknown(id, summary::NO_REPLY)
            }
            _ => {
                if is_unsent {
                    self.revert_attempt(id, &tool);
                } else if !matches!(reply, ToolReply::Error(_) | ToolReply::NoResponse(_)) {
                    self.sessions.confirm_change(id, &tool.spec.server, &mut self.recorder);
                }
                self.complete_tool_call(id, &tool, reply.decode(), Some(reply));
            }
        }
        Ok(())
    }

    /// `reply` is what `result` was decoded from, unless a user supplied it.
    pub(super) fn complete_tool_call(
        &mut self,
        id: CallIndex,
        tool: &Tool,
        result: Result<Value, RuntimeError>,
        reply: Option<&ToolReply>,
    ) {
        let entry = &self.calls[id];
        let (task, args) = (entry.task.clone(), entry.args.clone());
        let result = self.interpret_result(tool, &task, entry.site.line, &args, result, reply);
        self.complete_call(id, result.map_or_else(EntryState::Failed, EntryState::Done));
    }

    /// Detects a failure in `result` that the server did not flag, applies a known list shape, and labels the result.
    pub(super) fn interpret_result(
        &mut self,
        tool: &Tool,
        task: &TaskId,
        line: u32,
        args: &Value,
        result: Result<Value, RuntimeError>,
        reply: Option<&ToolReply>,
    ) -> Result<Value, RuntimeError> {
        let source_label = self
            .revisions
            .current
            .result_labels
            .entry((tool.index, line))
            .or_insert_with(|| Label::of(Source::new(&tool.spec.server, &tool.spec.name, line)));
        let (source_label, args_label) = (source_label.clone(), self.policy.get_argument_label(tool, args));
        let interpret = |value: Value| {
            let has_failed = self.policy.has_soft_errors(tool)
                && results::is_failure(tool, self.policy.is_write(tool), args, &value);
            match reply {
                _ if self.recorder.markers.decide_flag(MarkerKind::UnflaggedFailure, task, has_failed) => {
                    Err(results::build_failure(&value))
                }
                Some(reply) => reply.collect_rows(tool, value),
                None => Ok(value),
            }
        };
        match result.and_then(interpret) {
            Ok(value) => Ok(self.policy.label_result(tool, value, &source_label).with_label(&args_label)),
            Err(error) => Err(error.with_label(&source_label).with_label(&args.get_deep_label())),
        }
    }

    /// After a resume: a write with a recorded intent has an unknown outcome, and other calls are commanded again.
    pub(super) fn repeat_tool_calls(&mut self) {
        let mut ids: Vec<CallIndex> = self.calls.in_flight().values().copied().collect();
        ids.sort();
        for id in ids {
            match &self.calls[id] {
                entry if entry.state.is_sent() => {
                    self.handle_missing_reply(id, "Planrail stopped before the answer came")
                }
                entry if entry.revision < self.revisions.current.number => {
                    self.end_call(id, EntryState::Skipped)
                }
                _ => self.dispatch_call(id),
            }
            self.run_continuations();
        }
    }

    pub(super) fn mark_outcome_unknown(&mut self, id: CallIndex, reason: &str) {
        self.discard_continuation(id);
        self.calls.set_asked_at(id, self.lifecycle.last_event_time());
        self.end_call(id, EntryState::Unknown { reason: reason.to_owned(), awaits_decision: true });
    }

    /// Finds the tool call that is in flight as `task`, in a state that satisfies `predicate`.
    fn find_tool_call(
        &self,
        task: &TaskId,
        predicate: impl Fn(&EntryState) -> bool,
    ) -> Result<(CallIndex, Arc<Tool>), Rejected> {
        let id = self.calls.in_flight().get(task).filter(|id| predicate(&self.calls[**id].state));
        id.and_then(|id| Some((*id, self.calls[*id].tool.clone()?)))
            .ok_or_else(|| self.reject_unknown_task(task))
    }

    fn get_policy_reason(&self, id: CallIndex) -> Option<String> {
        let entry = &self.calls[id];
        let tool = entry.tool.as_ref().filter(|_| !entry.is_approved)?;
        let reason = self.policy.get_approval_reason(tool, &entry.args, &entry.control);
        if let Some(reason) = reason.or_else(|| self.get_inherited_reason(id)) {
            Some(reason)
        } else if !entry.is_write || self.policy.is_declared_read(tool) {
            self.check_urls(entry, tool, true)
        } else if self.calls.was_written_before(tool, entry.revision) && !self.has_matched_all_writes(id) {
            Some(match self.calls.has_equal_write(id) {
                true => REPEATED_WRITE.to_owned(),
                false => format!("an earlier plan of this run already wrote with `{}`", tool.name),
            })
        } else if self.policy.is_allowed_by_expression(tool, &entry.args) {
            None
        } else {
            // Only the arguments in `content` can still be untrusted.
            self.check_urls(entry, tool, false)
        }
    }

    /// The error that returns the write `id` to the planner, if it depends on a suspect result and a replan is
    /// possible. Otherwise the write needs approval.
    fn reject_suspect_write(&mut self, id: CallIndex) -> Option<RuntimeError> {
        let (label, entry, plan) = (self.get_write_label(id)?, &self.calls[id], &self.revisions.current);
        let can_replan = plan.kind == PlanKind::Written
            && self.context.models.is_some()
            && self.planner.counts().replans < self.policy.get_limits().replans;
        let is_rejected =
            can_replan && entry.parent.is_none() && !plan.evaluator.get_suspects(&label).is_empty();
        let message = "the write was not sent, because it depends on a suspect result";
        let is_rejected =
            self.recorder.markers.decide_flag(MarkerKind::SuspectWrite, &entry.task, is_rejected);
        is_rejected.then(|| RuntimeError::new(ErrorClass::Suspect, message).with_label(&label))
    }

    /// The label of the call, if it is a write that no user has approved.
    fn get_write_label(&self, id: CallIndex) -> Option<Label> {
        let entry = &self.calls[id];
        let is_write = entry.is_write && !self.policy.was_declared_read(entry.tool.as_ref()?);
        (is_write && !entry.is_approved).then(|| entry.compute_label())
    }

    /// Handles a call that was not sent because its server is `actual`. Returns whether it was dispatched again.
    fn retry_after_mismatch(&mut self, id: CallIndex, tool: &Tool, actual: &ServerIdentity) -> bool {
        let server = &tool.spec.server;
        if !self.sessions.record_mismatch(id, server, actual, &mut self.recorder) || self.is_obsolete(id) {
            return false;
        }
        self.revert_attempt(id, tool);
        self.dispatch_calls([id], EntryState::is_waiting);
        // Parallel writes that were all rejected have changed nothing, so the conflicts that they caused have ended.
        self.dispatch_calls(
            self.sessions.list_resolved_conflicts(id, server),
            EntryState::is_awaiting_decision,
        );
        true
    }

    /// Whether the run has failed, or a later revision has replaced the call's plan.
    fn is_obsolete(&self, id: CallIndex) -> bool {
        self.lifecycle.has_failed() || self.calls[id].revision < self.revisions.current.number
    }

    /// Records that the last attempt at the call did not reach its server.
    pub(super) fn revert_attempt(&mut self, id: CallIndex, tool: &Tool) {
        self.calls.revert_attempt(id);
        if self.calls[id].send_count == 0 {
            self.sessions.revert_change(id, &tool.spec.server, &mut self.recorder);
        }
    }

    fn handle_missing_reply(&mut self, id: CallIndex, reason: &str) {
        let entry = &self.calls[id];
        let is_idempotent = matches!(entry.state, EntryState::Sent { is_idempotent: true })
            && entry.tool.as_ref().is_some_and(|tool| self.policy.is_idempotent(tool));
        if is_idempotent && entry.send_count < MAX_IDEMPOTENT_SENDS && !self.lifecycle.has_failed() {
            self.dispatch_call(id);
        } else {
            self.mark_outcome_unknown(id, reason);
        }
    }
}

fn reject_event(message: String) -> Rejected {
    Rejected::new(RejectionKind::InvalidEvent, message)
}
