//! The workflow's definition: its input, its queries and its updates.

mod call_queue;
mod driver;
mod state;

use std::collections::{BTreeMap, VecDeque};

use planrail_core::{ConversationContext, Decisions, Report};
use temporalio_macros::{workflow, workflow_methods};
use temporalio_sdk::{
    WaitConditionOptions, WorkflowCancellationToken, WorkflowContext, WorkflowContextView, WorkflowResult,
};

use self::driver::Driver;
use self::state::State;
use crate::messages::{DecisionError, ExactJson, Input, Progress, WorkflowOutput};
use crate::sealed_secrets::SealedSecrets;

/// The maximum size of the notices in one query result.
const MAX_QUERY_NOTICE_BYTES: usize = 256 << 10;

#[workflow]
#[derive(Default)]
pub struct Workflow {
    /// `None` until the job has been validated or the log has been loaded.
    state: Option<State>,
    /// The decisions that the driver has not processed yet, each with the id of its entry in `decision_results`.
    decision_queue: VecDeque<(u64, Decisions)>,
    last_request_id: u64,
    decision_results: BTreeMap<u64, Result<u64, DecisionError>>,
}

#[workflow_methods]
impl Workflow {
    #[run(name = "planrail")]
    pub async fn run(
        ctx: &mut WorkflowContext<Self>,
        input: Input,
    ) -> WorkflowResult<ExactJson<WorkflowOutput>> {
        Driver::run(ctx, input).await.map(ExactJson)
    }

    /// Returns the cursor of the first notice that follows the decisions.
    #[update]
    pub async fn decide(
        ctx: &mut WorkflowContext<Self>,
        decisions: Decisions,
    ) -> Option<Result<u64, DecisionError>> {
        let request_id = ctx.state_mut(|this| {
            this.last_request_id += 1;
            this.decision_queue.push_back((this.last_request_id, decisions));
            this.last_request_id
        });
        wait_until(ctx, |this| this.decision_results.contains_key(&request_id)).await;
        ctx.state_mut(|this| this.decision_results.remove(&request_id))
    }

    /// Replaces the run's secrets for its later activities, and returns the public key of its assigned worker.
    #[update]
    pub async fn supply_secrets(
        ctx: &mut WorkflowContext<Self>,
        sealed_secrets: SealedSecrets,
    ) -> Option<String> {
        wait_until(ctx, |this| this.state.is_some()).await;
        ctx.state_mut(|this| {
            let continuation = &mut this.state.as_mut()?.continuation;
            continuation.sealed_secrets = sealed_secrets;
            Some(continuation.assignment.public_key.clone())
        })
    }

    #[query(name = "progress")]
    pub fn get_progress(&self, _ctx: &WorkflowContextView, cursor: u64) -> ExactJson<Option<Progress>> {
        ExactJson(self.state.as_ref().map(|state| state.build_progress(cursor, MAX_QUERY_NOTICE_BYTES)))
    }

    #[query(name = "report")]
    pub fn get_report(&self, _ctx: &WorkflowContextView) -> ExactJson<Option<Report>> {
        ExactJson(self.state.as_ref().map(|state| state.build_report().remove_requests()))
    }

    #[query(name = "transcript")]
    pub fn get_transcript(&self, _ctx: &WorkflowContextView) -> ExactJson<Option<Report>> {
        ExactJson(self.state.as_ref().map(State::build_report))
    }

    #[query(name = "job")]
    pub fn export_job(&self, _ctx: &WorkflowContextView) -> ExactJson<Option<planrail::Job>> {
        ExactJson(self.state.as_ref().map(|state| state.job.clone()))
    }

    #[query(name = "carry")]
    pub fn export_context(&self, _ctx: &WorkflowContextView) -> ExactJson<Option<ConversationContext>> {
        ExactJson(self.state.as_ref().map(|state| state.hosted.run().export_context()))
    }
}

/// Waits for a condition, even in a workflow that has been asked to cancel.
async fn wait_until(ctx: &WorkflowContext<Workflow>, condition: impl FnMut(&Workflow) -> bool) {
    let options = WaitConditionOptions::builder().cancellation_token(WorkflowCancellationToken::new());
    let _ = ctx.wait_condition_with_options(condition, options.build()).await;
}
