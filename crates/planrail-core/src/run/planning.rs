//! From a goal to a checked plan: tool selection, the planner's streamed reply, and one repair.

use std::ops::Range;
use std::sync::Arc;

use planrail_lang::program::{Callee, Name};
use planrail_lang::{CheckInputs, Checker, Diagnostic, Plan};

use super::state::{CallEntry, EntryState, Job, JobReply, Phase, PlanStream, ReplyError};
use super::{Run, StartError};
use crate::history::{MarkerKind, PlanKind};
use crate::model::Role;
use crate::protocol::{ErrorKind, Notice, Rejected, TaskId};
use crate::{prompts, reply, text};

/// An overflow with at most this many tools is not caused by the catalog.
const SMALL_CATALOG_SIZE: usize = 8;

impl Run {
    pub(super) fn load_given_plan(&mut self, source: &str) -> Result<(), StartError> {
        self.open_revision(PlanKind::Given, None);
        let plan = self.check_source(source).map_err(StartError::Plan)?;
        let mut callees = plan.steps.iter().map(|step| &step.site.callee);
        let needs_model = callees.any(|callee| matches!(callee, Callee::Ask { .. } | Callee::Explore { .. }));
        let request = &mut self.context.request;
        if needs_model && self.context.models.is_none() && !request.plan_only {
            return Err(StartError::NoModel);
        }
        request.goal = request.goal.take().or_else(|| plan.goal.clone());
        self.load_plan(plan, 0).map_err(StartError::Plan)?;
        self.check_context_values().map_err(StartError::Plan)?;
        self.accept_plan();
        Ok(())
    }

    pub(super) fn check_source(&self, source: &str) -> Result<Plan, Vec<Diagnostic>> {
        planrail_lang::check(source, self.context.catalog.clone(), self.build_check_inputs())
    }

    /// Opens a revision for the planner to write.
    pub(super) fn start_planning(&mut self, reason: Option<String>) {
        self.open_planner_revision(reason);
        self.lifecycle.set_phase(Phase::Planning);
        let is_large = self.planner.needs_tool_selection(&self.context);
        if self.recorder.markers.decide_flag(
            MarkerKind::ToolSelectionNeeded,
            self.revisions.current.number,
            is_large,
        ) {
            self.request_tool_selection();
        } else {
            self.request_plan();
        }
    }

    pub(super) fn handle_tool_selection(&mut self, reply: JobReply) {
        match reply {
            Ok(turn) => {
                self.planner.select_named_tools(reply::strip_reasoning(&turn.text), &self.context);
                self.request_plan();
            }
            Err(error) => self.fail(
                ErrorKind::ModelReply,
                format!("the catalog is too large to plan with; hide some tools. {}", error.describe()),
            ),
        }
    }

    pub(super) fn handle_plan_text(&mut self, task: &TaskId, text: &str) -> Result<(), Rejected> {
        self.update_model_task(task, |run, task| {
            task.count_streamed_text(text);
            // A host also streams the replies of `explore`, which has the planner's role.
            if let Job::Plan(stream) = &mut task.job {
                let range = stream.append(text);
                run.check_streamed_code(stream, range);
            }
        })
    }

    pub(super) fn handle_planner_reply(&mut self, mut stream: PlanStream, reply: JobReply) {
        let reply = match reply {
            Ok(turn) => turn.text,
            Err(error) => return self.handle_planner_error(&stream, &error),
        };
        self.planner.observe_reply(&reply);
        let code = reply::find_code(&reply);
        let source: Arc<str> = reply.get(code.range.clone()).unwrap_or_default().into();
        if let Some(discarded) = stream.complete(reply) {
            self.discard_stream(&discarded);
        }
        self.check_streamed_code(&mut stream, code.range);
        self.revisions.current.source = source.clone();
        if self.planner.has_failed_before(&source) {
            let failure = self.planner.last_failure().unwrap_or_default();
            self.revisions.current.failure = Some("it repeats a plan that failed".to_owned());
            return self.fail(
                ErrorKind::PlanFailed,
                format!("{failure}\nThe planner only repeated the plan that failed."),
            );
        }
        let released_count = stream.released_count();
        let errors =
            stream.finish(code.is_ambiguous).and_then(|plan| self.load_plan(plan, released_count)).err();
        let errors = errors.map(|errors| format_diagnostics(&errors, &source));
        // A plan that was accepted, and that this version cannot load, is handled as a rejected one.
        // The replay then diverges at the log's next entry.
        let plan = &self.revisions.current;
        let rejection = self.recorder.markers.decide(MarkerKind::PlanRejected, plan.number, errors.clone());
        match rejection.or(errors.filter(|_| plan.checked.is_none())) {
            Some(errors) => self.request_repair(&errors),
            None => {
                self.restart_if_misordered();
                self.accept_plan();
            }
        }
    }

    /// Ends the revision of an unfinished reply, if it had any code. The next revision can reuse its reads.
    pub(super) fn discard_stream(&mut self, stream: &PlanStream) {
        if !stream.source().is_empty() {
            let plan = &mut self.revisions.current;
            (plan.source, plan.failure) =
                (stream.source().into(), Some("the reply was not finished".to_owned()));
            self.open_planner_revision(self.revisions.current.reason.clone());
        }
    }

    pub(super) fn open_revision(&mut self, kind: PlanKind, reason: Option<String>) {
        self.skip_calls(EntryState::is_waiting);
        self.calls.index_reusable_calls();
        self.replace_revision(kind, reason);
    }

    /// Makes a new revision the current one, with the planner's variables and label.
    pub(super) fn replace_revision(&mut self, kind: PlanKind, reason: Option<String>) {
        let plan = self.revisions.open(kind, self.planner.observed().clone());
        (plan.reason, plan.counts) = (reason, self.planner.counts());
        plan.predefined_names = self.planner.list_variable_names();
        plan.evaluator.set_sequential_servers(self.context.sequential_servers.clone());
        for (number, (_, value)) in (1..).zip(self.planner.variables()) {
            plan.evaluator.bind(Name(number), value.clone());
        }
        // A log without markers is most likely of format 1, whose version ordered no reads.
        let is_inferred = self.recorder.markers.decision_search.is_some();
        if self.recorder.markers.decide_flag(MarkerKind::ReadsUnordered, plan.number, is_inferred) {
            plan.evaluator.disable_read_ordering();
            plan.has_unordered_reads = true;
        } else if kind == PlanKind::Written {
            // The author of a plan file has seen its results, and a planner has not.
            plan.evaluator.enforce_stated_row_limits();
        }
    }

    /// Passes the statements after the first `released_count` to the evaluator, and checks the rules that literals decide.
    pub(super) fn load_plan(&mut self, checked: Plan, released_count: usize) -> Result<(), Vec<Diagnostic>> {
        let plan = &mut self.revisions.current;
        plan.source = checked.source.clone();
        plan.evaluator.push(checked.body.iter().skip(released_count).cloned());
        plan.evaluator.close();
        if !checked.is_json {
            plan.evaluator.order_unused_reads(&checked.body);
        }
        self.budget.set_max_steps(checked.max_steps);
        plan.checked = Some(checked);
        self.check_rules_statically()
    }

    /// Enters the phase that follows a successful check.
    pub(super) fn accept_plan(&mut self) {
        self.planner.end_repair();
        let source = self.revisions.current.source.clone();
        if let Err(errors) = self.check_context_values() {
            let message = format_diagnostics(&errors, &source);
            self.revisions.current.failure = Some(message.clone());
            return self.fail(ErrorKind::PlanRejected, message);
        }
        self.lifecycle.set_phase(match &self.context.request {
            request if request.plan_only => Phase::Done { answer: source.to_string(), value: None },
            request if request.review => Phase::Review,
            _ => Phase::Executing,
        });
        self.notify([Notice::Planned { revision: self.revisions.current.number, source }]);
    }

    /// Adds the current plan and the `feedback` on it to the planner's conversation.
    pub(super) fn add_planner_feedback(&mut self, feedback: String) {
        self.planner.add_exchange(&self.revisions.current.source, feedback, &self.context);
    }

    fn open_planner_revision(&mut self, reason: Option<String>) {
        self.open_revision(PlanKind::Written, reason.clone());
        self.notify([Notice::Planning { revision: self.revisions.current.number, why: reason }]);
    }

    fn handle_planner_error(&mut self, stream: &PlanStream, error: &ReplyError) {
        let is_overflow = matches!(error, ReplyError::Overflow(_));
        if is_overflow && self.planner.try_shrink_history() {
            self.discard_stream(stream);
            self.request_plan();
        } else if is_overflow
            && !self.planner.has_tool_selection()
            && self.context.catalog.tools().len() > SMALL_CATALOG_SIZE
        {
            self.discard_stream(stream);
            self.request_tool_selection();
        } else {
            self.fail(ErrorKind::ModelReply, format!("there is no plan: {}", error.describe()));
        }
    }

    /// Loads the plan again as a new revision, if a read that started early has turned out to be an effect call
    /// and may have overlapped another call to its server.
    fn restart_if_misordered(&mut self) {
        if self.revisions.current.evaluator.has_late_effect_calls() {
            self.calls.expire_reads();
            let mut ids: Vec<_> = self
                .revisions
                .current
                .entries
                .values()
                .copied()
                .filter(|id| self.is_effect_call(*id))
                .collect();
            ids.sort();
            ids.into_iter().for_each(|id| self.record_session_change(id));
        }
        let plan = &mut self.revisions.current;
        if self.recorder.markers.decide_flag(
            MarkerKind::PlanRestarted,
            plan.number,
            plan.evaluator.has_misordered_calls(),
        ) && let Some(checked) = plan.checked.clone()
        {
            plan.failure = Some("a call whose result is unused started out of order".to_owned());
            self.discard_unsent_work();
            self.open_revision(PlanKind::Written, self.revisions.current.reason.clone());
            if let Err(errors) = self.load_plan(checked, 0) {
                self.fail(
                    ErrorKind::PlanRejected,
                    format_diagnostics(&errors, &self.revisions.current.source),
                );
            }
        }
    }

    fn build_check_inputs(&self) -> CheckInputs {
        // `--set` applies only to the user's own plan.
        let is_given = self.revisions.current.kind == PlanKind::Given;
        let params = if is_given { self.context.request.params.clone() } else { Default::default() };
        let find_contradicted_tool = |entry: &CallEntry| {
            let (tool, result) = entry.tool.as_ref().zip(entry.result())?;
            (entry.revision < self.revisions.current.number && tool.is_schema_contradicted_by(result))
                .then_some(tool.index)
        };
        CheckInputs {
            names: self.planner.list_variable_names(),
            params,
            untyped_tools: self.calls.entries().iter().filter_map(find_contradicted_tool).collect(),
            ..self.context.create_check_inputs()
        }
    }

    fn request_tool_selection(&mut self) {
        let request = self.planner.start_tool_selection(&self.context);
        self.call_model(format!("{}:tools", self.revisions.current.number), Job::SelectTools, request);
    }

    fn request_plan(&mut self) {
        let uses_grammar = self.context.get_capabilities(Role::Planner).supports_grammar;
        let request = self.planner.build_request(uses_grammar, &self.policy, &self.context);
        self.call_model(
            format!("{}:plan", self.revisions.current.number),
            Job::Plan(Box::default()),
            request,
        );
    }

    /// Checks the new part of `range`, and releases the statements that may start early.
    fn check_streamed_code(&mut self, stream: &mut PlanStream, range: Range<usize>) {
        if let Some(discarded) = stream.restart_if_moved(&range).filter(|it| it.released_count() > 0) {
            self.discard_stream(&discarded);
        }
        let create_checker = || Checker::new(self.context.catalog.clone(), self.build_check_inputs());
        let Some(text) = stream.check(range, create_checker) else { return };
        let (request, plan) = (&self.context.request, &mut self.revisions.current);
        if self.policy.list_rules().is_empty() && !request.review && !request.plan_only {
            let computed =
                Some(stream.count_releasable(self.planner.omits_reasoning_tag(), plan.has_unordered_reads))
                    .filter(|count| *count > 0)
                    .map(|count| count.to_string());
            let decided = self.recorder.markers.decide(MarkerKind::StatementsReleased, plan.number, computed);
            plan.evaluator.push(stream.release(decided.and_then(|count| count.parse().ok()).unwrap_or(0)));
        }
        self.notify([Notice::PlanText { revision: self.revisions.current.number, text }]);
    }

    fn request_repair(&mut self, errors: &str) {
        let failure = format!("the checker refused it:\n{errors}");
        self.revisions.current.failure = Some(failure.clone());
        if self.planner.try_start_repair() {
            self.add_planner_feedback(prompts::planner::format_repair_request(errors));
            self.start_planning(Some(failure));
        } else {
            let earlier =
                self.planner.last_failure().map(|failure| format!("{failure}\n")).unwrap_or_default();
            self.fail(
                ErrorKind::PlanRejected,
                format!("{earlier}the model's plan was refused twice:\n{errors}"),
            );
        }
    }
}

pub(super) fn format_diagnostics(errors: &[Diagnostic], source: &str) -> String {
    let lines = errors.iter().take(12).map(|error| {
        let help = error.help.as_ref().map(|help| format!(" ({help})")).unwrap_or_default();
        format!("line {}: {}{help}", text::get_line_number(source, error.span), error.message)
    });
    lines.collect::<Vec<_>>().join("\n")
}
