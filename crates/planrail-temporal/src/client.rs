//! The client's requests to workflows. It requires no config and no model API key.

mod list;
mod restart;
mod secrets;

use std::path::Path;
use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

use planrail_core::{
    ConversationContext, Decisions, Outcome, Rejected, RejectionKind, Report, RunId, Status,
};
use serde_json::Value as Json;
use temporalio_client::errors::{
    WorkflowGetResultError, WorkflowInteractionError, WorkflowQueryError, WorkflowStartError,
    WorkflowUpdateError,
};
use temporalio_client::grpc::WorkflowService;
use temporalio_client::tonic::IntoRequest;
use temporalio_client::{NamespacedClient, WorkflowHandle, WorkflowIdReusePolicy, WorkflowStartOptions};
use temporalio_common::protos::temporal::api::enums::v1::TaskQueueType;
use temporalio_common::protos::temporal::api::taskqueue::v1::TaskQueue;
use temporalio_common::protos::temporal::api::workflowservice::v1::DescribeTaskQueueRequest;
use tokio::sync::OnceCell;
use tokio::time::{Instant, sleep};

use crate::connection::{Connection, Settings};
use crate::error::{Error, format_error_chain};
use crate::messages::{DecisionError, ExactJson, ID_PREFIX, Input, Progress, WorkflowOutput};
use crate::store::{MAX_CLIENT_INLINE_BYTES, Store};
use crate::workflow::Workflow;

/// The minimum and the maximum interval between two progress queries. The end of a run is reported immediately.
const POLL_INTERVALS: (Duration, Duration) = (Duration::from_millis(100), Duration::from_secs(5));

/// The time to wait for a first worker to poll the task queue.
const WORKER_STARTUP_TIMEOUT: Duration = Duration::from_secs(8);

/// The timeout of a workflow task. A run is blocked this long if its worker dies during one.
const WORKFLOW_TASK_TIMEOUT: Duration = Duration::from_secs(20);

/// A [`RunService`](planrail::RunService) whose runs execute on Temporal workers. Clones share one connection.
#[derive(Clone)]
pub struct TemporalClient {
    temporal: temporalio_client::Client,
    store: Store,
    settings: Arc<Settings>,
    worker_check: Arc<OnceCell<()>>,
    worker_keys: Arc<secrets::WorkerKeys>,
}

type Handle = WorkflowHandle<temporalio_client::Client, Workflow>;

impl TemporalClient {
    /// Connects to the Temporal server. Large values for a server on this machine are stored under `home`.
    pub async fn connect(settings: Settings, home: &Path) -> Result<Self, planrail::Error> {
        let settings = settings.with_default_store(home);
        let Connection { client: temporal, store } = settings.connect(MAX_CLIENT_INLINE_BYTES).await?;
        Ok(Self {
            temporal,
            store,
            settings: Arc::new(settings),
            worker_check: Arc::default(),
            worker_keys: Arc::default(),
        })
    }

    /// Starts a workflow for `job`, and returns when a worker has validated it.
    pub(crate) async fn start_workflow(&self, id: &RunId, job: Json) -> Result<WorkflowOutput, Error> {
        self.require_worker().await?;
        let start = async |policy| {
            let options = WorkflowStartOptions::new(&self.settings.task_queue, format!("{ID_PREFIX}{id}"))
                .id_reuse_policy(policy)
                .task_timeout(WORKFLOW_TASK_TIMEOUT);
            let result =
                self.temporal.start_workflow(Workflow::run, Input::Job(job.clone()), options.build()).await;
            result.map(drop).map_err(|error| match error {
                WorkflowStartError::AlreadyStarted { .. } => Error::DuplicateRun(id.clone()),
                WorkflowStartError::Rpc(status) => self.settings.convert_status(&status),
                error => Error::Failed(format_error_chain(&error)),
            })
        };
        match start(WorkflowIdReusePolicy::RejectDuplicate).await {
            // A workflow whose job was rejected is not a run, so its id is free.
            Err(Error::DuplicateRun(_))
                if !self.describe_run(id).await?.is_open
                    && matches!(self.wait_for_result(id).await, Ok(Err(_))) =>
            {
                start(WorkflowIdReusePolicy::AllowDuplicate).await?;
            }
            result => result?,
        }
        self.poll_progress(id, 0, |_| true).await
    }

    /// Waits until the run has notices after `cursor`, or is not running.
    pub(crate) async fn wait_for_progress(&self, id: &RunId, cursor: u64) -> Result<Progress, Error> {
        let is_relevant =
            |progress: &Progress| progress.cursor > cursor || progress.outcome.status != Status::Running;
        self.poll_progress(id, cursor, is_relevant).await?.map_err(|_| Error::NoSuchRun(id.0.clone()))
    }

    /// Applies all of `decisions` or none. Returns the cursor of the first notice that follows them.
    pub(crate) async fn send_decisions(&self, id: &RunId, decisions: Decisions) -> Result<u64, Error> {
        self.require_worker().await?;
        if self.upgrade_if_no_compatible_worker(id, false).await? {
            // The recovered plan must reach its questions first.
            drop(self.poll_progress(id, 0, |progress| progress.outcome.status != Status::Running).await?);
        }
        match self
            .get_handle(id)
            .execute_update(Workflow::decide, decisions.clone(), Default::default())
            .await
        {
            Ok(Some(Err(DecisionError::Rejected(Rejected { kind: RejectionKind::RunEnded, .. }))) | None)
            | Err(WorkflowUpdateError::NotFound(_)) => {
                let records = self.fetch_report(id, false).await?.decisions;
                let conflict = decisions.find_conflict(&records, RejectionKind::RunEnded);
                Err(Error::Refused(conflict.unwrap_or_else(|| Rejected::run_ended(id))))
            }
            Ok(Some(result)) => Ok(result?),
            Err(WorkflowUpdateError::Rpc(status)) => Err(self.settings.convert_status(&status)),
            Err(WorkflowUpdateError::Failed(failure)) => Err(Error::Failed(failure.message)),
            Err(error) => Err(Error::Failed(format_error_chain(&error))),
        }
    }

    /// Ends a run permanently, after its in-flight writes have finished.
    pub(crate) async fn cancel_workflow(&self, id: &RunId) -> Result<Outcome, Error> {
        let is_open = self.describe_run(id).await?.is_open;
        if !is_open && self.restart_if_resumable(id, Input::Cancelled).await?.is_none() {
            return Err(Error::Refused(Rejected::run_ended(id)));
        }
        self.require_worker().await?;
        if is_open && !self.upgrade_if_no_compatible_worker(id, true).await? {
            self.get_handle(id)
                .cancel(Default::default())
                .await
                .map_err(|error| self.convert_interaction_error(id, error))?;
        }
        self.wait_for_result(id)
            .await?
            .map(|progress| progress.outcome)
            .map_err(|_| Error::NoSuchRun(id.0.clone()))
    }

    /// A worker builds the report, by replay if the run is not in its memory. An earlier version's run requires no
    /// worker.
    pub(crate) async fn fetch_report(&self, id: &RunId, transcript: bool) -> Result<Report, Error> {
        if let Some(archive) = self.read_older_run(id).await? {
            let record = archive.build_record();
            let report = record.build_report(record.update_outcome(archive.outcome));
            return Ok(if transcript { report } else { report.remove_requests() });
        }
        let handle = self.get_handle(id);
        match transcript {
            true => {
                self.query_workflow(id, || handle.query(Workflow::get_transcript, (), Default::default()))
                    .await
            }
            false => {
                self.query_workflow(id, || handle.query(Workflow::get_report, (), Default::default())).await
            }
        }
    }

    /// Returns the context that a follow-up starts from.
    pub(crate) async fn fetch_context(&self, id: &RunId) -> Result<ConversationContext, Error> {
        if let Some(archive) = self.read_older_run(id).await? {
            return archive
                .recover_run()
                .map(|(run, _)| run.export_context())
                .map_err(|error| Error::Failed(error.to_string()));
        }
        let handle = self.get_handle(id);
        self.query_workflow(id, || handle.query(Workflow::export_context, (), Default::default())).await
    }

    pub(crate) async fn fetch_job(&self, id: &RunId) -> Result<planrail::Job, Error> {
        if let Some(archive) = self.read_older_run(id).await? {
            return Ok(archive.prepared_job.to_job());
        }
        let handle = self.get_handle(id);
        self.query_workflow(id, || handle.query(Workflow::export_job, (), Default::default())).await
    }

    async fn poll_progress(
        &self,
        id: &RunId,
        cursor: u64,
        is_relevant: impl Fn(&Progress) -> bool,
    ) -> Result<WorkflowOutput, Error> {
        let handle = self.get_handle(id);
        let poll = async {
            let started = Instant::now();
            loop {
                // Temporal Cloud bills each query, so the interval grows with the time since the last progress.
                sleep((started.elapsed() / 4).clamp(POLL_INTERVALS.0, POLL_INTERVALS.1)).await;
                // A query may fail while workers restart. If the server is unreachable, the other branch reports it.
                match handle.query(Workflow::get_progress, cursor, Default::default()).await {
                    Ok(ExactJson(Some(progress))) if is_relevant(&progress) => return Ok(Ok(progress)),
                    Err(error @ WorkflowQueryError::PayloadConversion(_)) => {
                        return Err(Error::Failed(format_error_chain(&error)));
                    }
                    _ => {}
                }
            }
        };
        tokio::select! {
            poll = pin!(poll) => poll,
            output = self.wait_for_result(id) => output.map(|output| output.map(|progress| drop_seen_notices(progress, cursor))),
        }
    }

    async fn wait_for_result(&self, id: &RunId) -> Result<WorkflowOutput, Error> {
        match self.get_handle(id).get_result(Default::default()).await {
            Ok(ExactJson(output)) => Ok(output),
            Err(WorkflowGetResultError::NotFound(_)) => Err(Error::NoSuchRun(id.0.clone())),
            Err(WorkflowGetResultError::Rpc(status)) => Err(self.settings.convert_status(&status)),
            Err(error) => Err(Error::Failed(format!("run `{id}`: {}", format_error_chain(&error)))),
        }
    }

    /// Queries a run, and retries while its job is being validated or its log is being loaded.
    async fn query_workflow<T, F>(&self, id: &RunId, query: impl Fn() -> F) -> Result<T, Error>
    where
        F: Future<Output = Result<ExactJson<Option<T>>, WorkflowQueryError>>,
    {
        self.require_worker().await?;
        let mut was_open = true;
        loop {
            match query().await {
                Ok(ExactJson(Some(answer))) => return Ok(answer),
                Ok(ExactJson(None)) if was_open => was_open = self.describe_run(id).await?.is_open,
                Ok(ExactJson(None)) | Err(WorkflowQueryError::NotFound(_)) => {
                    return Err(Error::NoSuchRun(id.0.clone()));
                }
                Err(WorkflowQueryError::Rpc(status)) => return Err(self.settings.convert_status(&status)),
                Err(error) => return Err(Error::Failed(format_error_chain(&error))),
            }
            sleep(POLL_INTERVALS.0).await;
        }
    }

    /// Temporal would queue a job indefinitely, so a mistyped task queue would look like a hang.
    async fn require_worker(&self) -> Result<(), Error> {
        let Settings { address, task_queue, .. } = &*self.settings;
        let check = async {
            let deadline = Instant::now() + WORKER_STARTUP_TIMEOUT;
            while Instant::now() < deadline {
                if !self.list_worker_identities().await?.is_empty() {
                    return Ok(());
                }
                sleep(POLL_INTERVALS.0).await;
            }
            Err(Error::NoWorker { address: address.clone(), queue: task_queue.clone() })
        };
        self.worker_check.get_or_try_init(|| check).await.copied()
    }

    /// The identities of the workers that have polled the task queue in the last few minutes. Temporal's list for one
    /// task type can omit a live worker, so both types are read.
    async fn list_worker_identities(&self) -> Result<Vec<String>, Error> {
        let mut identities = std::collections::BTreeSet::new();
        for task_type in [TaskQueueType::Activity, TaskQueueType::Workflow] {
            let request = DescribeTaskQueueRequest {
                namespace: self.temporal.namespace(),
                task_queue: Some(TaskQueue { name: self.settings.task_queue.clone(), ..Default::default() }),
                task_queue_type: task_type.into(),
                ..Default::default()
            };
            let queue = self.temporal.clone().describe_task_queue(request.into_request()).await;
            let pollers = queue.map_err(|status| self.settings.convert_status(&status))?.into_inner().pollers;
            identities.extend(pollers.into_iter().map(|poller| poller.identity));
        }
        Ok(identities.into_iter().collect())
    }

    fn get_handle(&self, id: &RunId) -> Handle {
        self.temporal.get_workflow_handle(format!("{ID_PREFIX}{id}"))
    }

    fn convert_interaction_error(&self, id: &RunId, error: WorkflowInteractionError) -> Error {
        match error {
            WorkflowInteractionError::NotFound(_) => Error::NoSuchRun(id.0.clone()),
            WorkflowInteractionError::Rpc(status) => self.settings.convert_status(&status),
            error => Error::Failed(format_error_chain(&error)),
        }
    }
}

/// Drops the notices up to `cursor`.
fn drop_seen_notices(mut progress: Progress, cursor: u64) -> Progress {
    let unread = usize::try_from(progress.cursor.saturating_sub(cursor)).unwrap_or(usize::MAX);
    progress.notices.drain(..progress.notices.len().saturating_sub(unread));
    progress
}
