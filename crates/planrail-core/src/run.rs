//! The state machine. This file routes events, `state` has the parts of a [`Run`], and each other module
//! coordinates those parts for one job.

mod answer;
mod ask;
mod batch;
mod calls;
mod decisions;
mod dispatch;
mod elicitation;
mod estimate;
mod explore;
mod follow_up;
mod inheritance;
mod inputs;
mod limits;
mod models;
mod planning;
mod queries;
mod questions;
mod recording;
mod recovery;
mod replan;
mod replan_summary;
mod rules;
mod saving;
mod sleep;
mod state;
mod url_check;

use std::collections::{BTreeMap, BTreeSet};
use std::sync::{Arc, OnceLock};

use planrail_lang::Diagnostic;

use self::recovery::Recovery;
pub(crate) use self::recovery::create_unknown_label;
pub use self::rules::build_rule_item;
pub use self::saving::Saved;
use self::state::{
    Budget, CallIndex, CallTable, Continuation, EntryState, Lifecycle, LimitError, Markers, Phase,
    PlannerConversation, Recorder, Resumable, Revisions, RunContext, RunFailure, Sessions, WorkQueue,
};
pub(crate) use self::state::{DecisionKey, DecisionSearch};
use crate::policy::{self, Bindings, Policy};
use crate::protocol::{
    Attachment, Checked, Command, ErrorKind, Event, Micros, Notice, Rejected, RejectionKind, Request,
    RunConfig, RunId, Start, Status, Strategy, TaskId, Tools,
};
use crate::{summary, text};

/// One run. [`step`](Self::step) applies an event and returns the commands that the host must execute.
pub struct Run {
    context: RunContext,
    policy: Policy,
    lifecycle: Lifecycle,
    planner: PlannerConversation,
    revisions: Revisions,
    calls: CallTable,
    budget: Budget,
    work: WorkQueue,
    sessions: Sessions,
    elicitations: BTreeMap<CallIndex, elicitation::Elicitation>,
    recovery: Recovery,
    recorder: Recorder,
    /// The output of the current event.
    commands: Vec<Command>,
}

/// Why a run could not start. Nothing has run.
#[derive(Debug, thiserror::Error)]
pub enum StartError {
    /// The checker rejected the given plan.
    #[error("the plan was refused")]
    Plan(Vec<Diagnostic>),
    /// The request or the settings are invalid.
    #[error("{0}")]
    Setup(String),
    /// The request needs a model.
    #[error("this needs a model, and none is configured")]
    NoModel,
}

/// Checks a plan as a run would, with the rules and the `params`, `context` and `attachments` of `request`, and runs nothing.
pub fn check(
    source: &str,
    request: &Request,
    now: &str,
    setup: &RunConfig,
    tools: &Tools,
) -> Result<Checked, StartError> {
    let request = Request {
        plan: Some(source.to_owned()),
        params: request.params.clone(),
        context: request.context.clone(),
        attachments: request.attachments.clone(),
        plan_only: true,
        ..Request::default()
    };
    let start = Start { id: RunId(String::new()), at: 0, now: now.to_owned(), request, setup: setup.clone() };
    let (run, _) = Run::start(start, tools.clone())?;
    run.describe_plan().ok_or_else(|| StartError::Setup("the plan is empty".to_owned()))
}

impl Run {
    /// Starts a run, and returns it with its first commands.
    pub fn start(start: Start, tools: Tools) -> Result<(Self, Vec<Command>), StartError> {
        Self::start_with_markers(start, tools, Markers::default())
    }

    /// Applies `event`, which happened at the host's time `at`. A rejected event changes nothing.
    pub fn step(&mut self, at: Micros, event: Event) -> Result<Vec<Command>, Rejected> {
        self.apply_event(at, &event)
    }

    fn start_with_markers(
        start: Start,
        tools: Tools,
        markers: Markers,
    ) -> Result<(Self, Vec<Command>), StartError> {
        let (mut run, source) = Self::new(start, tools, markers)?;
        match source {
            Some(source) => run.load_given_plan(&source)?,
            None if run.context.goal().trim().is_empty() => {
                return Err(StartError::Setup("a run needs a goal or a plan".to_owned()));
            }
            None if run.context.models.is_none() => return Err(StartError::NoModel),
            None if run.context.request.strategy == Strategy::React => run.start_react(None),
            None => run.start_planning(None),
        }
        let commands = run.advance();
        Ok((run, commands))
    }

    /// Returns a run that has no revision yet, and the request's plan.
    fn new(start: Start, tools: Tools, markers: Markers) -> Result<(Self, Option<String>), StartError> {
        let Start { id, at, now, mut request, setup } = start;
        let attachments = std::mem::take(&mut request.attachments);
        Attachment::validate_all(&attachments).map_err(|error| StartError::Setup(error.to_string()))?;
        let catalog = Arc::new(policy::catalog(&setup, &tools));
        request.inherit_context();
        let (earlier, source) = (request.earlier_turns.take().unwrap_or_default(), request.plan.take());
        let bindings =
            Bindings::new(&setup, &tools, &catalog, &request.context).map_err(StartError::Setup)?;
        bindings.check_follow_up(&earlier.context, &request.context).map_err(StartError::Setup)?;
        let instructions = [setup.settings.instructions.trim(), request.instructions.trim()].join("\n");
        let has_unconfirmed_shapes = setup.has_unconfirmed_shapes;
        let mut run = Self {
            policy: Policy::new(&setup, &earlier, bindings.complete_catalog()).map_err(StartError::Setup)?,
            lifecycle: Lifecycle::new(at),
            sessions: Sessions::new(&setup, &earlier),
            planner: PlannerConversation::new(earlier, request.untrusted_author.as_deref())
                .with_attachments(&attachments),
            revisions: Revisions::new(),
            calls: CallTable::default(),
            budget: Budget::default(),
            work: WorkQueue::default(),
            elicitations: BTreeMap::new(),
            recovery: Recovery::default(),
            recorder: Recorder::with_markers(markers),
            commands: Vec::new(),
            context: RunContext {
                id,
                now,
                request,
                instructions,
                catalog,
                bindings,
                sequential_servers: setup.sequential_servers,
                models: setup.models,
                goal_urls: OnceLock::new(),
            },
        };
        if has_unconfirmed_shapes {
            run.planner.observe(&policy::create_untrusted_label("the field names of earlier results"));
        }
        Ok((run, source))
    }

    fn apply_event(&mut self, at: Micros, event: &Event) -> Result<Vec<Command>, Rejected> {
        let (last_time, elapsed) = (self.lifecycle.last_event_time(), self.lifecycle.elapsed());
        // `AnswerText` is not stored, so it must not advance the clock that a replay rebuilds.
        if !matches!(event, Event::AnswerText { .. }) {
            let running_until = match event {
                _ if self.status() != Status::Running => None,
                // Only a sleep continues while the run has no driver.
                Event::Resumed { .. } => {
                    self.calls.find_running_sleep().and_then(|id| self.calls[id].wake_time)
                }
                _ => Some(at),
            };
            let running_time = running_until.map_or(0, |until| until.min(at).saturating_sub(last_time));
            self.lifecycle.set_clock(at, elapsed + running_time);
        }
        self.handle_event(event).inspect_err(|_| self.lifecycle.set_clock(last_time, elapsed))?;
        Ok(self.advance())
    }

    fn handle_event(&mut self, event: &Event) -> Result<(), Rejected> {
        match event {
            Event::PlanText { task, text } => self.handle_plan_text(task, text),
            Event::AnswerText { task, text } => self.handle_answer_text(task, text),
            Event::ModelRestarted { task } => {
                self.update_model_task(task, |run, task| run.restart_job(&mut task.job))
            }
            Event::ModelAttemptFailed { task, text, .. } => self.update_model_task(task, |run, task| {
                run.budget.record_failed_attempt(task, text, &run.context)
            }),
            Event::ModelReplied { task, reply } => self.handle_model_reply(task, reply.clone()),
            Event::WriteIntent { task, args, .. } => self.handle_intent(task, args),
            Event::ToolReplied { task, reply } => self.handle_tool_reply(task, reply),
            Event::TimerFired { task } => self.handle_timer_fired(task),
            Event::Decided(decisions) => self.handle_decisions(None, decisions),
            Event::DecidedBy { by, decisions } => self.handle_decisions(Some(by), decisions),
            Event::Resumed { setup, react } => self.resume(setup, *react),
            Event::TimedOut if self.status() == Status::Running => {
                let seconds = self.policy.get_limits().seconds.unwrap_or_default();
                self.suspend_at_limit(LimitError::from_reached("seconds", &format!("{seconds} seconds")));
                Ok(())
            }
            Event::Cancelled | Event::CancelledWithoutDriver if self.is_resumable() => {
                self.fail(ErrorKind::Cancelled, summary::CANCELLED.to_owned());
                if matches!(event, Event::CancelledWithoutDriver) {
                    self.skip_calls(EntryState::is_sent);
                }
                Ok(())
            }
            Event::TimedOut | Event::Cancelled | Event::CancelledWithoutDriver => {
                Err(Rejected::new(RejectionKind::RunEnded, "the run has already ended"))
            }
        }
    }

    /// Does all the work that the last event has made possible, and returns the resulting commands.
    fn advance(&mut self) -> Vec<Command> {
        loop {
            self.run_continuations();
            self.execute_plan();
            self.send_queued_model_calls();
            self.offer_writes();
            if !self.apply_deferred_decisions() {
                return std::mem::take(&mut self.commands);
            }
        }
    }

    /// Drains the work queue. A loop over calls does this after each one, since the log fixes the order of new calls.
    fn run_continuations(&mut self) {
        while let Some(continuation) = self.work.pop_ready() {
            match continuation {
                Continuation::Explore(explore) => self.advance_explore(explore),
                Continuation::RecordedReply(reply) => {
                    let (job, request, turn) = *reply;
                    self.finish_job(job, &request, Ok(turn));
                }
            }
        }
    }

    fn execute_plan(&mut self) {
        while !self.lifecycle.has_failed()
            && matches!(self.lifecycle.phase(), Phase::Planning | Phase::Executing)
        {
            let (is_executing, plan) = (self.lifecycle.is_executing(), &mut self.revisions.current);
            let mut ready = if is_executing { std::mem::take(&mut plan.deferred_calls) } else { Vec::new() };
            ready.extend(plan.evaluator.run());
            plan.is_executed |= is_executing;
            if !ready.is_empty() {
                self.start_calls(ready);
            } else if let Some(outcome) = plan.evaluator.outcome().filter(|_| is_executing) {
                self.abort_sleep();
                self.finish_plan(outcome);
            } else {
                break;
            }
        }
    }

    fn resume(&mut self, setup: &RunConfig, switches_to_react: bool) -> Result<(), Rejected> {
        if switches_to_react {
            self.check_react_resume(setup)?;
        } else if !self.is_resumable() {
            return Ok(());
        }
        let changed_tools = self.policy.resume(setup, self.context.bindings.complete_catalog());
        let changed_tools =
            changed_tools.map_err(|message| Rejected::new(RejectionKind::InvalidConfig, message))?;
        self.calls.withdraw_approvals(&changed_tools);
        self.sessions.update_identities(setup, &mut self.recorder);
        self.context.models = setup.models;
        let can_retry = self.lifecycle.failure().is_some_and(|failure| match &failure.resumable {
            Resumable::Never => false,
            Resumable::Always => true,
            Resumable::AboveLimit { key, limits } => self.policy.adopt_raised_limits(key, *limits),
        });
        if switches_to_react {
            self.discard_unsent_work();
            let reason = self.lifecycle.take_failure().map(|failure| failure.message);
            self.start_react(reason);
            return Ok(());
        }
        if can_retry {
            self.lifecycle.take_failure();
        }
        self.repeat_model_calls();
        self.repeat_tool_calls();
        self.resume_suspended_work();
        self.continue_recovery();
        Ok(())
    }

    fn check_react_resume(&self, setup: &RunConfig) -> Result<(), Rejected> {
        let message = if self.status() != Status::Failed
            || self.context.request.goal.is_none()
            || setup.models.is_none()
        {
            "only a failed run with a goal and a model can continue with ReAct"
        } else if self.lifecycle.failure().is_some_and(|failure| failure.kind == Some(ErrorKind::Cancelled)) {
            "the run was cancelled, so it cannot be resumed"
        } else {
            return Ok(());
        };
        Err(Rejected::new(RejectionKind::NotResumable, message))
    }

    /// Fails the run permanently. It still waits for the writes in flight, so that the log has their results.
    fn fail(&mut self, kind: ErrorKind, message: String) {
        if !self.lifecycle.has_failed_permanently() {
            self.discard_unsent_work();
            self.lifecycle.set_failure(RunFailure { kind: Some(kind), message, resumable: Resumable::Never });
        }
    }

    /// Fails the run, and keeps every task for a resume to command again.
    fn suspend(&mut self, kind: ErrorKind, message: String, resumable: Resumable) {
        if !self.lifecycle.has_failed() {
            self.abort_unsent_tasks();
            self.lifecycle.set_failure(RunFailure { kind: Some(kind), message, resumable });
        }
    }

    /// Aborts every task except the writes whose intent is recorded.
    fn abort_unsent_tasks(&mut self) {
        self.budget.record_discarded_calls(&self.context);
        let unsent = self.calls.in_flight().iter().filter(|(_, id)| !self.calls[**id].state.is_sent());
        let tasks: BTreeSet<_> =
            unsent.map(|(task, _)| task).chain(self.budget.list_in_flight()).cloned().collect();
        self.commands.extend(tasks.into_iter().map(Command::Abort));
    }

    fn discard_unsent_work(&mut self) {
        self.abort_unsent_tasks();
        self.budget.drain_tasks();
        self.work = WorkQueue::default();
        self.skip_calls(|state| state.is_waiting() || matches!(state, EntryState::Running));
        self.calls.blocked().clone().into_iter().for_each(|id| self.calls.dismiss_unknown_outcome(id));
    }

    fn notify(&mut self, notices: impl IntoIterator<Item = Notice>) {
        self.commands.extend(notices.into_iter().map(Command::Notify));
    }

    fn reject_unknown_task(&self, task: &TaskId) -> Rejected {
        let open = self.calls.in_flight().keys().chain(self.budget.list_in_flight());
        let open: BTreeSet<_> = open.map(|task| format!("`{task}`")).collect();
        let open = if open.is_empty() { "none".to_owned() } else { text::join_first(open, 5) };
        let message = format!("the event is for `{task}`, but the calls that the run has open are: {open}");
        Rejected::new(RejectionKind::UnknownTask, message)
    }
}
