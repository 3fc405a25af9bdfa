//! The operations on runs that every backend offers, so that an interface works with any of them.

use async_trait::async_trait;
use planrail_core::{ConversationContext, Decision, Outcome, Report, RunId};

use crate::engine::Filter;
use crate::{Engine, Error, Job, RunHandle, RunSecrets};

/// Starts, continues and reads runs. [`Engine`] does so in this process, and `planrail_temporal::TemporalClient` on
/// Temporal's workers. Each `run` parameter is a run id, a unique prefix of one, or `last` for the newest run.
#[async_trait]
pub trait RunService: Send + Sync {
    /// Starts a job in the background, and returns as soon as the run is stored.
    async fn start(&self, job: Job) -> Result<RunHandle, Error>;

    /// Applies decisions to a waiting run's questions, by id, and continues it. All are applied, or none.
    async fn decide(&self, run: &str, decisions: Vec<(String, Decision)>) -> Result<RunHandle, Error> {
        self.decide_as(run, None, decisions).await
    }

    /// As [`decide`](Self::decide), and records `by` as the name of the user who decided.
    async fn decide_as(
        &self,
        run: &str,
        by: Option<String>,
        decisions: Vec<(String, Decision)>,
    ) -> Result<RunHandle, Error>;

    /// Replaces the secrets of an unfinished run, before a resume or a decision. Only the run's own user may do so.
    async fn supply_secrets(&self, run: &str, _secrets: RunSecrets) -> Result<(), Error> {
        Err(Error::Setup(format!("this service cannot pass secrets to run `{run}`")))
    }

    /// Continues a run that crashed, was interrupted or failed with a transient error.
    async fn resume(&self, run: &str) -> Result<RunHandle, Error>;

    /// Continues a failed run with the ReAct strategy.
    async fn resume_react(&self, run: &str) -> Result<RunHandle, Error>;

    /// Ends a run permanently, after its in-flight writes have finished.
    async fn cancel(&self, run: &str) -> Result<Outcome, Error>;

    /// Returns the outcome that was stored when the run last started or stopped.
    async fn get_outcome(&self, run: &str) -> Result<Outcome, Error>;

    /// Returns the run's plans and calls, and each model request if `with_transcript` is set.
    async fn get_report(&self, run: &str, with_transcript: bool) -> Result<Report, Error>;

    /// Returns the outcomes that match `filter`, newest first.
    async fn list_runs(&self, filter: Filter) -> Result<Vec<Outcome>, Error>;

    /// Returns the context that a follow-up of `run` starts from. The run may be unfinished.
    async fn export_context(&self, run: &str) -> Result<ConversationContext, Error>;

    /// Returns the job that started `run`, as [`Job::from_stored`] rebuilds it.
    async fn export_job(&self, run: &str) -> Result<Job, Error>;

    /// Whether runs execute in other processes, so that a [`RunHandle`] only polls its run, and
    /// [`RunHandle::interrupt`] only stops that polling.
    fn is_remote(&self) -> bool {
        false
    }

    /// Returns a handle that follows `run`, if it is running and the service [is remote](Self::is_remote).
    async fn watch(&self, _run: &str) -> Result<Option<RunHandle>, Error> {
        Ok(None)
    }

    /// Returns the runs that are listed as running and that no process drives, oldest first.
    async fn list_interrupted_runs(&self) -> Result<Vec<RunId>, Error> {
        Ok(Vec::new())
    }

    /// Returns the interrupted runs that this service should resume when it starts.
    async fn list_abandoned_runs(&self) -> Result<Vec<RunId>, Error> {
        Ok(Vec::new())
    }

    /// Returns the runs whose long sleep has ended, and that this service should resume.
    async fn list_due_runs(&self) -> Result<Vec<RunId>, Error> {
        Ok(Vec::new())
    }
}

/// The name of the user that this process runs as, for [`RunService::decide_as`].
pub fn get_os_user_name() -> Option<String> {
    whoami::username().ok()
}

#[async_trait]
impl RunService for Engine {
    async fn start(&self, job: Job) -> Result<RunHandle, Error> {
        self.start(job).await
    }

    async fn decide_as(
        &self,
        run: &str,
        by: Option<String>,
        decisions: Vec<(String, Decision)>,
    ) -> Result<RunHandle, Error> {
        self.decide_as(run, by, decisions).await
    }

    async fn supply_secrets(&self, run: &str, secrets: RunSecrets) -> Result<(), Error> {
        self.supply_secrets(run, secrets).await
    }

    async fn resume(&self, run: &str) -> Result<RunHandle, Error> {
        self.resume(run).await
    }

    async fn resume_react(&self, run: &str) -> Result<RunHandle, Error> {
        self.resume_react(run).await
    }

    async fn cancel(&self, run: &str) -> Result<Outcome, Error> {
        self.cancel(run).await
    }

    async fn get_outcome(&self, run: &str) -> Result<Outcome, Error> {
        self.outcome(run).await
    }

    async fn get_report(&self, run: &str, with_transcript: bool) -> Result<Report, Error> {
        if with_transcript { self.report_with_transcript(run).await } else { self.report(run).await }
    }

    async fn list_runs(&self, filter: Filter) -> Result<Vec<Outcome>, Error> {
        self.list(filter).await
    }

    async fn export_context(&self, run: &str) -> Result<ConversationContext, Error> {
        self.export_context(run).await
    }

    async fn export_job(&self, run: &str) -> Result<Job, Error> {
        self.export_job(run).await
    }

    async fn list_interrupted_runs(&self) -> Result<Vec<RunId>, Error> {
        self.interrupted().await
    }

    async fn list_abandoned_runs(&self) -> Result<Vec<RunId>, Error> {
        self.abandoned().await
    }

    async fn list_due_runs(&self) -> Result<Vec<RunId>, Error> {
        self.list_due_runs().await
    }
}
