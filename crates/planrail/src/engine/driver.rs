//! The local driver: it executes the core's commands, and applies and stores the resulting events.
//!
//! Only this loop accesses the run and its log. Each call is a separate task that reports over one channel, so the
//! journal has events in exactly the order in which the core applied them.

use std::collections::{HashMap, HashSet, VecDeque};
use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

use futures::{FutureExt, StreamExt};
use planrail_core::host::{TaskKey, TaskTable};
use planrail_core::model::ModelRequest;
use planrail_core::{Command, Event, Micros, Notice, Outcome, Status, TaskId, ToolCommand};
use tokio::sync::{mpsc, oneshot};
use tokio::task::AbortHandle;
use tokio::time::{Instant, sleep, timeout_at};
use tokio_util::sync::CancellationToken;

use super::handle::{DecisionBatch, RunChannel};
use super::sessions::attach_sessions;
use super::sleep::sleep_until;
use super::start::SpeculativeModelCall;
use super::state::RunState;
use super::{DriverGuard, Engine, Error, RunHandle, Update, get_current_time};
use crate::journal::{Durability, Flush, Log, LogVersion};
use crate::trace::{self, Span};

/// How long an interrupted run waits for the writes that it has sent.
const WRITE_DRAIN_TIMEOUT: Duration = Duration::from_secs(3);
/// The maximum number of a run's calls that are spawned at once. A task uses ten times the memory of its command.
const MAX_SPAWNED_TASKS: usize = 4096;

/// A run that is claimed and stored, with the commands that it is waiting on.
pub(super) struct PreparedRun {
    /// Scoped to the run.
    pub engine: Engine,
    pub state: RunState,
    pub log: Log,
    pub commands: Vec<Command>,
    pub speculative_call: Option<SpeculativeModelCall>,
}

pub(super) struct Driver {
    guard: DriverGuard,
    state: RunState,
    /// Each tool's index in `HostedRun::tools`, by server and name.
    tool_indexes: HashMap<(String, String), usize>,
    tasks: TaskTable<Task>,
    /// The tool calls that have not been spawned yet.
    backlog: HashMap<TaskId, ToolCommand>,
    backlog_order: VecDeque<TaskId>,
    sender: mpsc::UnboundedSender<TaskMessage>,
    receiver: mpsc::UnboundedReceiver<TaskMessage>,
    speculative_call: Option<SpeculativeModelCall>,
    updates: mpsc::UnboundedSender<Update>,
    interrupt: CancellationToken,
    /// Cancelled by an interrupt, a cancel or the time limit, after which no rate-limited write is sent again.
    stop_retries: CancellationToken,
    /// When the run reaches `limits.seconds`.
    deadline: Option<Instant>,
    /// The `wake_time` of the stored outcome.
    stored_wake_time: Option<Micros>,
    /// The parent of the calls' spans.
    span: Span,
}

struct Task {
    /// Its intent is stored, so the write may have happened.
    is_sent: bool,
    handle: AbortHandle,
}

struct TaskMessage {
    key: TaskKey,
    event: Event,
    /// For a write's intent: receives the flush that stores it, once the core has accepted it.
    flush_sender: Option<oneshot::Sender<Flush>>,
}

impl Driver {
    pub fn spawn(guard: DriverGuard, prepared: PreparedRun) -> RunHandle {
        let PreparedRun { state, log, commands, speculative_call, .. } = prepared;
        let (sender, receiver) = mpsc::unbounded_channel();
        let (id, interrupt) = (state.id.clone(), guard.engine.0.shutdown_token.child_token());
        RunHandle::spawn(id, interrupt.clone(), |RunChannel { updates, decisions }| {
            let driver = Self {
                guard,
                state,
                tool_indexes: HashMap::new(),
                tasks: TaskTable::default(),
                backlog: HashMap::new(),
                backlog_order: VecDeque::new(),
                sender,
                receiver,
                speculative_call,
                updates,
                interrupt: interrupt.clone(),
                stop_retries: interrupt.child_token(),
                deadline: None,
                stored_wake_time: None,
                span: Span::from_caller(),
            };
            driver.run(log, commands, decisions)
        })
    }

    fn engine(&self) -> &Engine {
        &self.guard.engine
    }

    async fn run(
        mut self,
        mut log: Log,
        mut commands: Vec<Command>,
        mut decision_receiver: mpsc::UnboundedReceiver<DecisionBatch>,
    ) -> Result<Outcome, Error> {
        let caller = self.span.to_parent();
        loop {
            trace::log_start(&self.state.id);
            let start_usage = self.state.hosted.run().get_usage();
            let span = caller.start_run(
                &self.state.id,
                self.speculative_call.as_ref().map(|speculative| speculative.times).unwrap_or_default(),
            );
            self.span = span.to_parent();
            let stopped = self.run_until_stopped(&mut log, commands).await;
            let is_released = stopped.is_ok() && !self.interrupt.is_cancelled();
            self.drain_writes(&mut log).await;
            // This precedes storing the outcome, so that any process that sees the run waiting finds its sessions.
            self.state.update_kept_sessions(&self.guard.engine).await;
            let (outcome, version) = (self.state.hosted.build_outcome(), log.get_version());
            span.end_run(start_usage, &outcome);
            trace::log_stop(&outcome);
            log.release(Some(&outcome)).await?;
            match outcome.status {
                Status::Done | Status::Failed => {
                    if outcome.is_final() {
                        self.engine().0.secret_store.remove_run(&outcome.run);
                    }
                    // Freeing a large run's values takes tens of milliseconds, which the caller need not wait for.
                    tokio::task::spawn_blocking(move || drop(self.state));
                    return Ok(outcome);
                }
                Status::Running if is_released && outcome.wake_time.is_some() => return Ok(outcome),
                Status::Running => return stopped.and(Err(Error::Interrupted(outcome.run))),
                Status::Waiting => {}
            }
            let _ = self.updates.send(Update::Waiting(outcome.waiting.clone()));
            match self.wait_for_decisions(&mut decision_receiver, version.position).await? {
                Some(resumed) => (log, commands) = resumed,
                None => return self.finish_waiting(outcome, version).await,
            }
        }
    }

    /// Processes events until the run stops, is interrupted or is released during a long sleep.
    async fn run_until_stopped(&mut self, log: &mut Log, commands: Vec<Command>) -> Result<(), Error> {
        let time_left = (self.state.hosted.compute_deadline())
            .map(|deadline| Duration::from_micros(deadline.saturating_sub(get_current_time())));
        self.deadline = time_left.map(|remaining| Instant::now() + remaining);
        self.execute_commands(log, commands)?;
        self.speculative_call = None;
        let mut interrupted = pin!(self.interrupt.clone().cancelled_owned());
        let mut broken = pin!(log.wait_for_failure());
        let mut cancelled = pin!(log.wait_for_cancel_request().fuse());
        let mut timed_out = pin!(sleep(time_left.unwrap_or_default()).fuse());
        while self.state.hosted.run().status() == Status::Running {
            if self.tasks.is_empty() {
                return Err(Error::Internal(format!(
                    "run `{}` is running with nothing in flight",
                    self.state.id
                )));
            }
            if self.engine().0.releases_sleeping_runs
                && self.state.hosted.can_sleep_without_driver(get_current_time())
            {
                break;
            }
            self.store_wake_time(log)?;
            let commands = tokio::select! {
                biased;
                () = &mut interrupted => break,
                () = &mut broken => break,
                () = &mut cancelled => self.apply_stop_event(log, Event::Cancelled),
                () = &mut timed_out, if time_left.is_some() => self.apply_stop_event(log, Event::TimedOut),
                Some(message) = self.receiver.recv() => match message.event {
                    // The timer may not have fired yet, if a computation kept the runtime busy.
                    Event::WriteIntent { .. } | Event::TimerFired { .. } if has_passed(self.deadline) => {
                        self.apply_stop_event(log, Event::TimedOut)
                    }
                    _ => self.handle_message(log, message),
                },
            };
            self.execute_commands(log, commands)?;
        }
        Ok(())
    }

    /// Stores the outcome when a long sleep starts or ends, so that listings show its wake time.
    fn store_wake_time(&mut self, log: &Log) -> Result<(), Error> {
        let wake_time = self.state.hosted.run().get_long_sleep_wake_time();
        if std::mem::replace(&mut self.stored_wake_time, wake_time) != wake_time {
            log.set_outcome(&self.state.hosted.build_outcome())?;
            drop(log.flush(Durability::Synced));
        }
        Ok(())
    }

    /// The core rejects a second stop event, which is expected.
    fn apply_stop_event(&mut self, log: &mut Log, event: Event) -> Vec<Command> {
        self.stop_retries.cancel();
        self.state.apply_event(event).map(|step| step.append_to(log)).unwrap_or_default()
    }

    fn handle_message(&mut self, log: &mut Log, message: TaskMessage) -> Vec<Command> {
        let TaskMessage { key, event, flush_sender } = message;
        let is_reply = matches!(
            event,
            Event::ModelReplied { .. } | Event::ToolReplied { .. } | Event::TimerFired { .. }
        );
        let Some(task) = self.tasks.get_mut(&key) else { return Vec::new() };
        if let Event::AnswerText { .. } = event {
            return self.state.hosted.apply_transient_event(event);
        }
        trace::log_event(&self.state.id, &event);
        let Ok(step) = self.state.apply_event(event) else {
            // The run no longer waits for this task.
            self.tasks.remove(&key.id);
            return Vec::new();
        };
        let commands = step.append_to(log);
        if let Some(flush_sender) = flush_sender {
            task.is_sent = true;
            let _ = flush_sender.send(log.flush(Durability::Synced));
        } else if is_reply && self.tasks.remove(&key.id).is_some_and(|task| task.is_sent) {
            drop(log.flush(Durability::Synced));
        }
        commands
    }

    fn execute_commands(&mut self, log: &Log, commands: Vec<Command>) -> Result<(), Error> {
        for command in commands {
            match command {
                Command::CallTool(command) => {
                    self.backlog_order.push_back(command.task.clone());
                    self.backlog.insert(command.task.clone(), command);
                }
                Command::CallModel { task, request } => self.call_model(log, task, request),
                Command::StartTimer { task, wake_time } => self.start_timer(task, wake_time),
                Command::Abort(task) => drop((self.tasks.remove(&task), self.backlog.remove(&task))),
                Command::Notify(notice) => drop(self.updates.send(Update::Notice(notice))),
            }
        }
        while self.tasks.len() < MAX_SPAWNED_TASKS
            && let Some(task) = self.backlog_order.pop_front()
        {
            if let Some(command) = self.backlog.remove(&task) {
                self.call_tool(log, command)?;
            }
        }
        Ok(())
    }

    fn call_tool(&mut self, log: &Log, command: ToolCommand) -> Result<(), Error> {
        let (tool_index, tools) = (self.find_tool_index(&command)?, self.state.hosted.tools.clone());
        let (engine, sender) = (self.engine().clone(), self.sender.clone());
        // The events that led to a call are written before the call is sent. For an in-process function, that wait
        // would cost more than the call.
        let is_remote = engine.0.executor.registry.get_function(&command.server, &command.tool).is_none();
        let write_flush = (is_remote && !command.write).then(|| log.flush(Durability::Written));
        let (parent, overrides) = (self.span.to_parent(), self.state.hosted.overrides.clone());
        let (run, stop_retries) = (self.state.id.clone(), self.stop_retries.clone());
        self.spawn_task(command.task.clone(), |key| async move {
            let Some(expected_spec) = tools.get(tool_index) else { return };
            let before_send = async {
                let flush = if command.write {
                    let (flush_sender, flush_receiver) = oneshot::channel();
                    let (key, event) = (key.clone(), command.to_intent_event());
                    let _ = sender.send(TaskMessage { key, event, flush_sender: Some(flush_sender) });
                    Some(flush_receiver.await.map_err(|_| "the run had stopped")?)
                } else {
                    write_flush
                };
                if let Some(flush) = flush {
                    flush.await.map_err(|_| "the journal could not be written")?;
                }
                Ok(())
            };
            let reply = engine
                .call_tool((&command, expected_spec), (&run, &overrides, &parent), &stop_retries, before_send)
                .await;
            let _ = sender.send(TaskMessage {
                key,
                event: Event::ToolReplied { task: command.task, reply },
                flush_sender: None,
            });
        });
        Ok(())
    }

    fn call_model(&mut self, log: &Log, task: TaskId, request: Arc<ModelRequest>) {
        let speculative = self
            .speculative_call
            .take_if(|speculative| speculative.task == task && speculative.request == request);
        let executor = &self.engine().0.executor;
        let mut events = match speculative {
            Some(call) => executor.trace_model_call((&task, &request), call.events, &self.span, call.times),
            None => executor.call_traced_model(task.clone(), request, &self.span),
        };
        let (sender, write_flush) = (self.sender.clone(), log.flush(Durability::Written));
        self.spawn_task(task, |key| async move {
            if write_flush.await.is_ok() {
                while let Some(event) = events.next().await {
                    let _ = sender.send(TaskMessage { key: key.clone(), event, flush_sender: None });
                }
            }
        });
    }

    fn start_timer(&mut self, task: TaskId, wake_time: Micros) {
        let sender = self.sender.clone();
        self.spawn_task(task.clone(), |key| async move {
            sleep_until(wake_time).await;
            let _ = sender.send(TaskMessage { key, event: Event::TimerFired { task }, flush_sender: None });
        });
    }

    fn spawn_task<F: Future<Output = ()> + Send + 'static>(
        &mut self,
        id: TaskId,
        call: impl FnOnce(TaskKey) -> F,
    ) {
        self.tasks.insert(id, |key| Task {
            is_sent: false,
            handle: tokio::spawn(call(key.clone())).abort_handle(),
        });
    }

    fn find_tool_index(&mut self, command: &ToolCommand) -> Result<usize, Error> {
        let key = (command.server.clone(), command.tool.clone());
        if let Some(&tool_index) = self.tool_indexes.get(&key) {
            return Ok(tool_index);
        }
        let tool_index =
            self.state.hosted.tools.iter().position(|tool| (&tool.server, &tool.name) == (&key.0, &key.1));
        let tool_index =
            tool_index.ok_or_else(|| Error::Internal(format!("the run has no tool `{}`", command.tool)))?;
        self.tool_indexes.insert(key, tool_index);
        Ok(tool_index)
    }

    /// Aborts every task, but first waits briefly for sent writes, whose outcome would otherwise be unknown. The core
    /// reissues any commands from this period on resume.
    async fn drain_writes(&mut self, log: &mut Log) {
        self.tasks.retain(|task| task.is_sent);
        let deadline = Instant::now() + WRITE_DRAIN_TIMEOUT;
        while !self.tasks.is_empty()
            && let Ok(Some(message)) = timeout_at(deadline, self.receiver.recv()).await
        {
            for command in self.handle_message(log, message) {
                if let Command::Notify(notice @ Notice::CallEnded { .. }) = command {
                    let _ = self.updates.send(Update::Notice(notice));
                }
            }
        }
        self.tasks.retain(|_| false);
    }

    /// Waits, without a claim on the run, for decisions that the core accepts. `position` is the end of the run's log.
    async fn wait_for_decisions(
        &mut self,
        decision_receiver: &mut mpsc::UnboundedReceiver<DecisionBatch>,
        mut position: u64,
    ) -> Result<Option<(Log, Vec<Command>)>, Error> {
        let (engine, id) = (self.engine().clone(), self.state.id.clone());
        while let Some(Some(DecisionBatch { decisions, result_sender })) =
            self.interrupt.run_until_cancelled(decision_receiver.recv()).await
        {
            let resumed = async {
                let mut log = engine
                    .open_journal()
                    .await?
                    .claim_run(&id)
                    .await?
                    .ok_or_else(|| Error::Busy(id.clone()))?;
                let commands = if log.position() == position {
                    let servers_written_by_other_runs = engine.list_servers_written_by_other_runs(&id);
                    if self
                        .state
                        .kept_sessions
                        .iter()
                        .any(|(server, _)| servers_written_by_other_runs.contains(server))
                    {
                        // A waiting run has no command to reissue. The event is stored even if the decisions are rejected.
                        let event = self.state.hosted.create_resume_event(servers_written_by_other_runs);
                        self.state.apply_event(event)?.append_to(&mut log);
                        position = log.position();
                    }
                    self.state.commit_decisions(&engine, &mut log, Vec::new(), Some(decisions)).await
                } else {
                    Err(Error::Moved(id.clone()))
                };
                match commands {
                    Ok(commands) => Ok((log, commands)),
                    Err(error) => log.release(None).await.map_err(Error::from).and(Err(error)),
                }
            };
            let resumed = resumed.await;
            let _ = result_sender.send(resumed.as_ref().map(drop).map_err(Error::clone));
            match resumed {
                Ok(resumed) => {
                    attach_sessions(&engine, &self.state.kept_sessions).await;
                    return Ok(Some(resumed));
                }
                Err(Error::Refused(_) | Error::Busy(_)) => {}
                Err(Error::Moved(_)) => break,
                Err(error) => return Err(error),
            }
        }
        Ok(None)
    }

    async fn finish_waiting(mut self, outcome: Outcome, version: LogVersion) -> Result<Outcome, Error> {
        let (engine, hosted) = (self.engine().clone(), &mut self.state.hosted);
        let notified_ids = std::mem::take(&mut hosted.notified_questions);
        hosted.take_unnotified_questions(&outcome.waiting);
        engine.0.run_cache.insert(version, self.state, outcome.waiting.len());
        let ids = outcome.waiting.iter().map(|it| &it.id);
        let new_ids: HashSet<_> = ids.filter(|id| !notified_ids.contains(*id)).cloned().collect();
        // Another process may have answered some questions meanwhile.
        let journal = engine.open_journal().await?;
        let mut stored = if journal.is_log_unchanged(version).await? {
            outcome
        } else {
            journal.get_outcome(&outcome.run).await?
        };
        if !self.interrupt.is_cancelled() && stored.waiting.iter().any(|it| new_ids.contains(&it.id)) {
            let note = engine.run_waiting_hook(&stored).await;
            stored.notes.extend(note);
        }
        Ok(stored)
    }
}

fn has_passed(deadline: Option<Instant>) -> bool {
    deadline.is_some_and(|deadline| Instant::now() >= deadline)
}

impl Drop for Task {
    fn drop(&mut self) {
        self.handle.abort();
    }
}
