//! The activities: all I/O that a workflow delegates to a worker.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant, UNIX_EPOCH};

use futures::future::join_all;
use futures::{FutureExt, StreamExt};
use planrail::trace::Span;
use planrail::{Engine, Error, RunSecrets};
use planrail_core::host::{ResumeConfig, ResumeRequest, ToolDecisions};
use planrail_core::tool::ToolReply;
use planrail_core::{EVALUATOR_VERSION, Event, Outcome, RunId, ToolCommand};
use serde_json::Value as Json;
use temporalio_client::{Client, NamespacedClient, WorkflowExecutionInfo};
use temporalio_macros::activities;
use temporalio_sdk::ApplicationFailure;
use temporalio_sdk::activities::{ActivityContext, ActivityError};
use tokio_util::sync::CancellationToken;

use crate::archive::Archive;
use crate::messages::{
    Batch, ExactJson, ID_PREFIX, JobError, ModelCall, PrepareJobResult, PreparedJob, Record, RunUser,
    Submission, WorkerAssignment, parse_run_id,
};
use crate::sealed_secrets::WorkerKey;
use crate::store::Store;

#[derive(Clone)]
pub struct Activities {
    pub engine: Engine,
    pub client: Client,
    pub store: Store,
    pub assignment: WorkerAssignment,
    pub key: Arc<WorkerKey>,
    /// Cancelled when the grace period after the stop signal has passed.
    pub grace_expired: CancellationToken,
}

#[activities]
impl Activities {
    #[activity(name = "open")]
    pub async fn prepare_job(
        self: Arc<Self>,
        ctx: ActivityContext,
        job: Json,
    ) -> Result<PrepareJobResult, ActivityError> {
        let (run, submission) = (get_run_id(&ctx), serde_json::from_value::<Submission>(job));
        let secrets = submission.as_ref().ok().and_then(|submission| match &submission.sealed_secrets {
            sealed if sealed.is_empty() => Some(RunSecrets::default()),
            sealed => self.key.open_secrets(&run, sealed),
        });
        let prepared_job = match (submission, secrets) {
            (Err(error), _) => Err(JobError::Setup(format!("the worker cannot read the job: {error}"))),
            (_, None) => Err(JobError::UnknownWorkerKey(self.key.public_key.clone())),
            (Ok(submission), Some(secrets)) => {
                let prepare = prepare_job(&self.engine, &run, submission, secrets);
                run_with_heartbeat(&ctx, Box::pin(prepare)).await?.map_err(JobError::from)
            }
        };
        Ok(PrepareJobResult {
            prepared_job,
            evaluator: EVALUATOR_VERSION,
            assignment: self.assignment.clone(),
        })
    }

    /// The worker that executes this activity is assigned the run's calls.
    #[activity(name = "find_worker")]
    pub async fn find_worker(
        self: Arc<Self>,
        _ctx: ActivityContext,
    ) -> Result<WorkerAssignment, ActivityError> {
        Ok(self.assignment.clone())
    }

    #[activity(name = "resume")]
    pub async fn resume(
        self: Arc<Self>,
        ctx: ActivityContext,
        input: (RunId, ResumeRequest, RunUser),
    ) -> Result<Result<ResumeConfig, String>, ActivityError> {
        let (run, request, user) = input;
        let secrets = self.key.open_secrets(&run, &user.sealed_secrets).unwrap_or_default();
        let engine = run_with_heartbeat(&ctx, self.engine.scope_to_run(&run, &user.context, secrets)).await?;
        let config = run_with_heartbeat(&ctx, engine.prepare_resume(&run, &request)).await?;
        let mut config = config.map_err(|error| error.to_string());
        // After a reassignment, a call to one of these servers fails, so the run must not ask about it first.
        if let Ok(config) = &mut config {
            config.setup.servers.retain(|name, _| !self.assignment.stateful.contains(name));
        }
        Ok(config)
    }

    #[activity(name = "save_decisions")]
    pub async fn save_decisions(
        self: Arc<Self>,
        ctx: ActivityContext,
        decisions: ToolDecisions,
    ) -> Result<Option<String>, ActivityError> {
        run_with_heartbeat(&ctx, self.engine.save_decisions(decisions)).await
    }

    /// Returns one reply for each call, after [`Event::TimedOut`] if a write arrived past the deadline.
    #[activity(name = "call_tools")]
    pub async fn call_tools(
        self: Arc<Self>,
        ctx: ActivityContext,
        batch: Batch,
    ) -> Result<Vec<Event>, ActivityError> {
        // A workflow's clock does not advance while it computes, so only an activity can detect an overdue write.
        let deadline = batch.deadline.zip(ctx.info().started_time).and_then(|(deadline, started)| {
            let time_left = (UNIX_EPOCH + Duration::from_micros(deadline)).duration_since(started);
            Instant::now().checked_add(time_left.unwrap_or_default())
        });
        let (has_timed_out, stop_retries) = (AtomicBool::new(false), CancellationToken::new());
        let run = get_run_id(&ctx);
        let secrets = self.key.open_secrets(&run, &batch.user.sealed_secrets).unwrap_or_default();
        // The calls await it, so that heartbeats are sent while `secret_command` runs.
        let engine = self.engine.scope_to_call(&run, &batch.user.context, secrets).boxed().shared();
        let run_span = Span::from_traceparent(batch.traceparent.as_deref(), &run);
        let call_tool = async |command: &ToolCommand| {
            let before_send = async {
                if command.write && deadline.is_some_and(|deadline| Instant::now() >= deadline) {
                    has_timed_out.store(true, Ordering::Relaxed);
                    return Err("the run reached its time limit (`limits.seconds`)");
                }
                if ctx.is_cancelled() { Err("the run had stopped") } else { Ok(()) }
            };
            let reply = match batch
                .tools
                .iter()
                .find(|tool| tool.server == command.server && tool.name == command.tool)
            {
                Some(spec) => {
                    engine
                        .clone()
                        .await
                        .call_tool(
                            (command, spec),
                            (&run, &batch.overrides, &run_span),
                            &stop_retries,
                            before_send,
                        )
                        .await
                }
                None => ToolReply::NotSent(format!("the run has no tool `{}`", command.tool)),
            };
            Event::ToolReplied { task: command.task.clone(), reply }
        };
        let calls = join_all(batch.calls.iter().map(call_tool).collect::<Vec<_>>());
        let replies = if batch.calls.iter().any(|command| command.write) {
            // A cancelled write is only not retried, because the run needs its result.
            let shutdown = async {
                ctx.cancelled().await;
                stop_retries.cancel();
                self.grace_expired.cancelled().await;
                convert_to_failure("the worker shut down")
            };
            run_with_heartbeat_until(&ctx, calls, shutdown).await?
        } else {
            run_with_heartbeat(&ctx, calls).await?
        };
        let timeout = has_timed_out.load(Ordering::Relaxed).then_some(Event::TimedOut);
        Ok(timeout.into_iter().chain(replies).collect())
    }

    #[activity(name = "call_model")]
    pub async fn call_model(
        self: Arc<Self>,
        ctx: ActivityContext,
        call: ModelCall,
    ) -> Result<Vec<Event>, ActivityError> {
        let is_stored =
            |event: &Event| matches!(event, Event::ModelAttemptFailed { .. } | Event::ModelReplied { .. });
        let ModelCall(task, request, traceparent) = call;
        let run_span = Span::from_traceparent(traceparent.as_deref(), &get_run_id(&ctx));
        let events = self.engine.performer().call_traced_model(task, request, &run_span);
        run_with_heartbeat(&ctx, events.filter(|event| std::future::ready(is_stored(event))).collect()).await
    }

    #[activity(name = "announce")]
    pub async fn run_waiting_hook(
        self: Arc<Self>,
        ctx: ActivityContext,
        outcome: ExactJson<Outcome>,
    ) -> Result<Option<String>, ActivityError> {
        run_with_heartbeat(&ctx, self.engine.run_waiting_hook(&outcome.0)).await
    }

    #[activity(name = "save_log")]
    pub async fn save_log(
        self: Arc<Self>,
        ctx: ActivityContext,
        log: ExactJson<Vec<Record>>,
    ) -> Result<String, ActivityError> {
        let bytes = serde_json::to_vec(&log.0).map_err(convert_to_failure)?;
        run_with_heartbeat(&ctx, self.store.put(bytes)).await?.map_err(convert_to_failure)
    }

    /// `execution` is a run's id, and the id of a closed execution of its workflow.
    #[activity(name = "read_archive")]
    pub async fn read_archive(
        self: Arc<Self>,
        ctx: ActivityContext,
        execution: (RunId, String),
    ) -> Result<ExactJson<Archive>, ActivityError> {
        let (id, execution_id) = execution;
        let info = WorkflowExecutionInfo::builder()
            .namespace(self.client.namespace())
            .workflow_id(format!("{ID_PREFIX}{id}"))
            .run_id(execution_id)
            .build();
        let history = info.bind_untyped(self.client.clone()).fetch_history(Default::default());
        let events = run_with_heartbeat(&ctx, history.into_events()).await?.map_err(convert_to_failure)?;
        run_with_heartbeat(&ctx, Archive::read(&id, events, &self.store))
            .await?
            .map(ExactJson)
            .map_err(convert_to_failure)
    }

    #[activity(name = "load_log")]
    pub async fn load_log(
        self: Arc<Self>,
        ctx: ActivityContext,
        segment: String,
    ) -> Result<ExactJson<Vec<Record>>, ActivityError> {
        let bytes = run_with_heartbeat(&ctx, self.store.get(&segment)).await?.map_err(convert_to_failure)?;
        serde_json::from_slice(&bytes).map(ExactJson).map_err(convert_to_failure)
    }
}

async fn prepare_job(
    engine: &Engine,
    id: &RunId,
    submission: Submission,
    secrets: RunSecrets,
) -> Result<PreparedJob, Error> {
    let Submission { mut job, now, traceparent, .. } = submission;
    (job.id, job.secrets) = (Some(id.clone()), secrets.clone());
    let overrides = job.get_overrides();
    let previous_run = job.continues.take().map(RunId);
    let (mut start, tools) = engine.prepare(job).await?;
    let engine = engine.scope_to_call(id, &start.request.context, secrets).await;
    start
        .setup
        .servers_written_by_other_runs
        .extend(previous_run.iter().flat_map(|run| engine.transfer_sessions(run, &start.request, id)));
    start.now = now;
    Ok(PreparedJob {
        start,
        tools,
        overrides,
        notes: engine.list_server_notes(),
        has_waiting_hook: engine.has_waiting_hook(),
        trace: Span::sample_run(traceparent.as_deref()),
    })
}

fn get_run_id(ctx: &ActivityContext) -> RunId {
    parse_run_id(ctx.info().workflow_id.as_deref().unwrap_or_default())
}

/// Awaits `work` while sending heartbeats, and drops it if the activity is cancelled.
async fn run_with_heartbeat<T>(
    ctx: &ActivityContext,
    work: impl Future<Output = T>,
) -> Result<T, ActivityError> {
    run_with_heartbeat_until(ctx, work, ctx.cancelled().map(|()| ActivityError::cancelled())).await
}

async fn run_with_heartbeat_until<T>(
    ctx: &ActivityContext,
    work: impl Future<Output = T>,
    abort: impl Future<Output = ActivityError>,
) -> Result<T, ActivityError> {
    let heartbeat_loop = async {
        let Some(heartbeat_timeout) = ctx.info().heartbeat_timeout else {
            return std::future::pending().await;
        };
        loop {
            tokio::time::sleep(heartbeat_timeout / 5).await;
            let _ = ctx.record_heartbeat(()).await;
        }
    };
    tokio::select! {
        biased;
        done = work => Ok(done),
        error = abort => Err(error),
        () = heartbeat_loop => Err(ActivityError::cancelled()),
    }
}

fn convert_to_failure(reason: impl ToString) -> ActivityError {
    ApplicationFailure::new(std::io::Error::other(reason.to_string())).into()
}
