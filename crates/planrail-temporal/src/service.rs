//! [`RunService`] on Temporal: each operation is a request to a run's workflow.

use async_trait::async_trait;
use planrail::engine::{DecisionBatch, Filter, RunChannel, format_start_time};
use planrail::{
    ConversationContext, Decision, Error, Job, Outcome, Report, RunHandle, RunId, RunSecrets, RunService,
    Status, Update, load_earlier_turns,
};
use tokio_util::sync::CancellationToken;

use crate::TemporalClient;
use crate::messages::{Input, Progress, Submission};

#[async_trait]
impl RunService for TemporalClient {
    async fn start(&self, mut job: Job) -> Result<RunHandle, Error> {
        let id = job.take_run_id()?;
        load_earlier_turns(self, &mut job).await?;
        let now = format_start_time(job.now.as_deref())?;
        let traceparent = planrail::trace::get_caller_traceparent();
        let submission = Submission { job, now, traceparent, sealed_secrets: Default::default() };
        let progress = self.submit_job(&id, submission).await??;
        Ok(self.spawn_follower(id, 0, Some(progress)))
    }

    async fn decide_as(
        &self,
        run: &str,
        by: Option<String>,
        decisions: Vec<(String, Decision)>,
    ) -> Result<RunHandle, Error> {
        let id = self.find_run(run).await?;
        let cursor = self.send_decisions(&id, planrail::Decisions { by, items: decisions }).await?;
        Ok(self.spawn_follower(id, cursor, None))
    }

    async fn supply_secrets(&self, run: &str, secrets: RunSecrets) -> Result<(), Error> {
        Ok(self.send_secrets(&self.find_run(run).await?, &secrets).await?)
    }

    async fn resume(&self, run: &str) -> Result<RunHandle, Error> {
        let id = self.find_run(run).await?;
        self.upgrade_if_no_compatible_worker(&id, false).await?;
        let cursor = self.restart_if_resumable(&id, Input::Resumed).await?.unwrap_or_default();
        Ok(self.spawn_follower(id, cursor, None))
    }

    async fn resume_react(&self, _run: &str) -> Result<RunHandle, Error> {
        Err(Error::Setup("continuing with ReAct is not available on Temporal".to_owned()))
    }

    async fn cancel(&self, run: &str) -> Result<Outcome, Error> {
        Ok(self.cancel_workflow(&self.find_run(run).await?).await?)
    }

    async fn get_outcome(&self, run: &str) -> Result<Outcome, Error> {
        Ok(self.fetch_outcome(&self.find_run(run).await?).await?)
    }

    async fn get_report(&self, run: &str, with_transcript: bool) -> Result<Report, Error> {
        Ok(self.fetch_report(&self.find_run(run).await?, with_transcript).await?)
    }

    async fn list_runs(&self, filter: Filter) -> Result<Vec<Outcome>, Error> {
        Ok(self.list_outcomes(&filter).await?)
    }

    async fn export_context(&self, run: &str) -> Result<ConversationContext, Error> {
        Ok(self.fetch_context(&self.find_run(run).await?).await?)
    }

    async fn export_job(&self, run: &str) -> Result<Job, Error> {
        Ok(self.fetch_job(&self.find_run(run).await?).await?)
    }

    fn is_remote(&self) -> bool {
        true
    }

    async fn watch(&self, run: &str) -> Result<Option<RunHandle>, Error> {
        let outcome = self.get_outcome(run).await?;
        Ok((outcome.status == Status::Running).then(|| self.spawn_follower(outcome.run, 0, None)))
    }
}

impl TemporalClient {
    /// Feeds a [`RunHandle`] from the workflow. The run continues if the handle is interrupted or dropped.
    fn spawn_follower(&self, id: RunId, cursor: u64, progress: Option<Progress>) -> RunHandle {
        let (client, interrupt) = (self.clone(), CancellationToken::new());
        RunHandle::spawn(id.clone(), interrupt.clone(), |channel| async move {
            let outcome =
                interrupt.run_until_cancelled(client.forward_updates(&id, cursor, progress, channel));
            outcome.await.unwrap_or(Err(Error::Interrupted(id.clone())))
        })
    }

    async fn forward_updates(
        &self,
        id: &RunId,
        mut cursor: u64,
        mut initial_progress: Option<Progress>,
        mut channel: RunChannel,
    ) -> Result<Outcome, Error> {
        loop {
            let progress = match initial_progress.take() {
                Some(progress) => progress,
                None => self.wait_for_progress(id, cursor).await?,
            };
            cursor = progress.cursor;
            for notice in progress.notices {
                let _ = channel.updates.send(Update::Notice(notice));
            }
            match progress.outcome.status {
                Status::Running => {}
                Status::Waiting if self.forward_decisions(&progress.outcome, &mut channel).await => {}
                Status::Waiting | Status::Done | Status::Failed => return Ok(progress.outcome),
            }
        }
    }

    /// Returns whether the workflow accepted a batch of decisions before the handle stopped sending.
    async fn forward_decisions(&self, outcome: &Outcome, channel: &mut RunChannel) -> bool {
        let _ = channel.updates.send(Update::Waiting(outcome.waiting.clone()));
        while let Some(DecisionBatch { decisions, result_sender }) = channel.decisions.recv().await {
            let result = self.send_decisions(&outcome.run, decisions).await.map(drop).map_err(Error::from);
            let is_accepted = result.is_ok();
            let _ = result_sender.send(result);
            if is_accepted {
                return true;
            }
        }
        false
    }
}
