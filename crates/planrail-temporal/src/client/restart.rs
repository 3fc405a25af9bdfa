//! Starts a new execution for an existing run: one that an earlier version started, or one that failed and can be resumed.

use std::time::Duration;

use planrail_core::{EVALUATOR_VERSION, Outcome, Rejected, RejectionKind, RunId, Status};
use temporalio_client::NamespacedClient;
use temporalio_client::grpc::WorkflowService;
use temporalio_client::tonic::IntoRequest;
use temporalio_common::protos::temporal::api::common::v1::{Payloads, WorkflowType};
use temporalio_common::protos::temporal::api::enums::v1::WorkflowIdConflictPolicy as ConflictPolicy;
use temporalio_common::protos::temporal::api::taskqueue::v1::TaskQueue;
use temporalio_common::protos::temporal::api::workflowservice::v1::StartWorkflowExecutionRequest;

use super::TemporalClient;
use super::list::WorkflowDescription;
use crate::archive::Archive;
use crate::deployment::Deployment;
use crate::error::Error;
use crate::messages::{
    ContinuationState, ExactJson, ID_PREFIX, Input, Progress, REPLAY_TASK_TIMEOUT, create_payload,
};
use crate::workflow::Workflow;

/// The time in which a worker must answer a query on a run of an earlier version.
const QUERY_TIMEOUT: Duration = Duration::from_secs(15);

impl TemporalClient {
    /// The run's archive, if an earlier version started it.
    pub(super) async fn read_older_run(&self, id: &RunId) -> Result<Option<Archive>, Error> {
        if !self.describe_run(id).await?.is_older() {
            return Ok(None);
        }
        let history = self.get_handle(id).fetch_history(Default::default()).into_events().await;
        Archive::read(id, history.map_err(|error| self.convert_interaction_error(id, error))?, &self.store)
            .await
            .map(Some)
    }

    /// If no worker can continue a run of an earlier version, replaces its workflow with one that recovers it from the
    /// old history. With `cancel`, the new workflow only ends the run. Returns whether it was replaced.
    pub(crate) async fn upgrade_if_no_compatible_worker(
        &self,
        id: &RunId,
        cancel: bool,
    ) -> Result<bool, Error> {
        let description = self.describe_run(id).await?;
        if !description.is_open || !description.is_older() {
            return Ok(false);
        }
        self.require_worker().await?;
        let deployment = Deployment::for_queue(&self.settings.task_queue);
        let version = deployment
            .fetch_current_version(&self.temporal)
            .await
            .map_err(|status| self.settings.convert_status(&status))?;
        if version < EVALUATOR_VERSION || self.has_worker_for(id, &description).await {
            return Ok(false);
        }
        // Another client may have replaced it during the query.
        if self.describe_run(id).await?.execution_id != description.execution_id {
            return Ok(true);
        }
        let input = Input::Upgraded { execution_id: description.execution_id.clone(), cancel };
        self.start_next_execution(id, description, &input, ConflictPolicy::TerminateExisting)
            .await
            .map(|()| true)
    }

    /// If the run has failed and can be resumed, starts a new execution with the input that `create_input`
    /// returns, and returns the cursor of its next notice.
    pub(crate) async fn restart_if_resumable(
        &self,
        id: &RunId,
        create_input: impl FnOnce(Box<ContinuationState>) -> Input,
    ) -> Result<Option<u64>, Error> {
        let description = self.describe_run(id).await?;
        if description.is_open || description.get_outcome().is_some_and(Outcome::is_final) {
            return Ok(None);
        }
        let Ok(Progress { continuation: Some(continuation), cursor, .. }) = self.wait_for_result(id).await?
        else {
            return Ok(None);
        };
        if description.is_older() {
            let message = format!(
                "run `{id}` failed under an earlier version, so only `run --continue {id}` can follow it"
            );
            return Err(Error::Refused(Rejected::new(RejectionKind::NotResumable, message)));
        }
        self.require_worker().await?;
        self.start_next_execution(id, description, &create_input(continuation), ConflictPolicy::Fail).await?;
        Ok(Some(cursor))
    }

    async fn start_next_execution(
        &self,
        id: &RunId,
        description: WorkflowDescription,
        input: &Input,
        conflict_policy: ConflictPolicy,
    ) -> Result<(), Error> {
        let input = serde_json::to_vec(input).map_err(|error| Error::Failed(error.to_string()))?;
        let request = StartWorkflowExecutionRequest {
            namespace: self.temporal.namespace(),
            identity: self.temporal.identity(),
            workflow_id: format!("{ID_PREFIX}{id}"),
            workflow_type: Some(WorkflowType { name: "planrail".to_owned() }),
            task_queue: Some(TaskQueue { name: self.settings.task_queue.clone(), ..Default::default() }),
            input: Some(Payloads { payloads: vec![create_payload("json/plain", input)] }),
            workflow_task_timeout: REPLAY_TASK_TIMEOUT.try_into().ok(),
            workflow_id_conflict_policy: conflict_policy.into(),
            // Temporal starts one execution for each request id, so concurrent clients cannot start two.
            request_id: description.execution_id,
            ..Default::default()
        };
        let started = self.temporal.clone().start_workflow_execution(request.into_request()).await;
        started.map(drop).map_err(|status| self.settings.convert_status(&status))
    }

    /// Whether a worker replays the run to the questions that it last recorded.
    async fn has_worker_for(&self, id: &RunId, description: &WorkflowDescription) -> bool {
        let handle = self.get_handle(id);
        let query = handle.query(Workflow::get_progress, u64::MAX, Default::default());
        let Ok(Ok(ExactJson(Some(progress)))) = tokio::time::timeout(QUERY_TIMEOUT, query).await else {
            return false;
        };
        let list_ids = |outcome: &Outcome| outcome.waiting.iter().map(|it| it.id.clone()).collect::<Vec<_>>();
        let recorded = description.get_outcome().filter(|outcome| outcome.status == Status::Waiting);
        recorded.is_none_or(|recorded| list_ids(recorded) == list_ids(&progress.outcome))
    }
}
