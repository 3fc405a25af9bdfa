//! Encrypts a run's secrets for the current workers, and passes them to its workflow.
//!
//! Temporal's list of pollers can omit a live worker. A workflow then reports that worker's key, and the client
//! encrypts the secrets again.

use std::collections::{BTreeSet, VecDeque};

use planrail::RunSecrets;
use planrail_core::{Rejected, RunId};
use temporalio_client::errors::WorkflowUpdateError;
use tokio::sync::Mutex;

use super::TemporalClient;
use crate::error::{Error, format_error_chain};
use crate::messages::{ContinuationState, Input, JobError, Submission, WorkflowOutput};
use crate::sealed_secrets::{SealedSecrets, parse_public_key};
use crate::workflow::Workflow;

/// The number of reported keys that a client keeps, and so the number of attempts to start a run.
const MAX_REPORTED_KEYS: usize = 32;

/// The public keys that workflows have reported, oldest first.
#[derive(Default)]
pub(super) struct WorkerKeys(Mutex<VecDeque<String>>);

impl WorkerKeys {
    async fn insert(&self, public_key: String) {
        let mut keys = self.0.lock().await;
        keys.retain(|key| *key != public_key);
        if keys.len() == MAX_REPORTED_KEYS {
            keys.pop_front();
        }
        keys.push_back(public_key);
    }
}

impl TemporalClient {
    /// Starts the workflow of `submission` with the secrets of its job, and returns when a worker has validated it.
    pub(crate) async fn submit_job(
        &self,
        id: &RunId,
        mut submission: Submission,
    ) -> Result<WorkflowOutput, Error> {
        let mut attempt_count = 0;
        loop {
            submission.sealed_secrets = self.seal_secrets(id, &submission.job.secrets).await?;
            let json = serde_json::to_value(&submission).map_err(|error| Error::Failed(error.to_string()))?;
            attempt_count += 1;
            match self.start_workflow(id, json).await? {
                Err(JobError::UnknownWorkerKey(key)) if attempt_count < MAX_REPORTED_KEYS => {
                    self.worker_keys.insert(key).await
                }
                output => return Ok(output),
            }
        }
    }

    /// Replaces the secrets of an unfinished run. A failed run has no open workflow to hold them, so it is resumed.
    pub(crate) async fn send_secrets(&self, id: &RunId, secrets: &RunSecrets) -> Result<(), Error> {
        if secrets.is_empty() {
            return Ok(());
        }
        if !self.describe_run(id).await?.is_open {
            let continuation =
                self.wait_for_result(id).await?.ok().and_then(|progress| progress.continuation);
            let continuation = continuation.ok_or_else(|| Error::Refused(Rejected::run_ended(id)))?;
            self.worker_keys.insert(continuation.assignment.public_key).await;
            let sealed_secrets = self.seal_secrets(id, secrets).await?;
            let create_input = |continuation: Box<ContinuationState>| {
                Input::Resumed(Box::new(ContinuationState { sealed_secrets, ..*continuation }))
            };
            if self.restart_if_resumable(id, create_input).await?.is_some() {
                return Ok(());
            }
        }
        if let Some(key) = self.update_secrets(id, secrets).await? {
            self.worker_keys.insert(key).await;
            self.update_secrets(id, secrets).await?;
        }
        Ok(())
    }

    /// Sends `secrets` to an open workflow. Returns the key of its assigned worker, if that cannot decrypt them.
    async fn update_secrets(&self, id: &RunId, secrets: &RunSecrets) -> Result<Option<String>, Error> {
        let (sealed, handle) = (self.seal_secrets(id, secrets).await?, self.get_handle(id));
        match handle.execute_update(Workflow::supply_secrets, sealed.clone(), Default::default()).await {
            Ok(key) => Ok(key.filter(|key| !sealed.has_worker(key))),
            Err(WorkflowUpdateError::NotFound(_)) => Err(Error::Refused(Rejected::run_ended(id))),
            Err(WorkflowUpdateError::Rpc(status)) => Err(self.settings.convert_status(&status)),
            Err(error) => Err(Error::Failed(format_error_chain(&error))),
        }
    }

    async fn seal_secrets(&self, id: &RunId, secrets: &RunSecrets) -> Result<SealedSecrets, Error> {
        if secrets.is_empty() {
            return Ok(SealedSecrets::default());
        }
        secrets.validate().map_err(Error::Settings)?;
        self.require_worker().await?;
        let identities = self.list_worker_identities().await?;
        let mut keys: BTreeSet<_> =
            identities.iter().filter_map(|identity| parse_public_key(identity)).collect();
        // The assignment of an upgraded run may have no key.
        keys.extend(self.worker_keys.0.lock().await.iter().filter(|key| !key.is_empty()).cloned());
        SealedSecrets::seal(id, secrets, &keys)
    }
}
