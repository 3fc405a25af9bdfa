//! The server's runs, local or on Temporal. Handlers reach the [`RunService`] only through this module, which
//! applies the caller's permissions.

use std::collections::HashSet;
use std::convert::Infallible;
use std::sync::Arc;
use std::time::Duration;

use futures::stream::{self, BoxStream};
use futures::{Stream, StreamExt};
use planrail::engine::{Filter, LAST_RUN};
use planrail::{Error, Job, Outcome, Report, RunHandle, RunId, RunService, Status, Strategy, Update};
use schemars::JsonSchema;
use serde::Serialize;
use tokio::sync::{OwnedSemaphorePermit, Semaphore};

use super::feed::{FeedItem, Feeds};
use super::idempotency::KeyedRunId;
use super::keyed_lock::KeyedLock;
use super::requests::{DecisionRequest, ResumeRequest};
use super::{ApiError, Caller};

/// Concurrent resumes share the journal's group commits.
const MAX_CONCURRENT_RESUMES: usize = 32;
/// The interval between searches for runs whose long sleep has ended.
const DUE_RUN_POLL_INTERVAL: Duration = Duration::from_secs(5);
/// The intervals at which a watched run is read while another process may advance it.
const LOCAL_POLL_INTERVAL: Duration = Duration::from_millis(500);
const REMOTE_POLL_INTERVAL: Duration = Duration::from_secs(2);

/// A `run: &str` parameter is a client's text, which is resolved among the runs that the [`Caller`] can read. A
/// [`RunId`] is already authorized. A method that returns an error has changed nothing.
///
/// Methods that start or continue a run return once their effect is stored, and the run continues in the background.
/// They are not cancellation-safe: callers poll them to completion, even if the client disconnects.
pub struct Backend {
    service: Arc<dyn RunService>,
    /// One permit per run in flight. A waiting run holds none.
    permits: Arc<Semaphore>,
    max_runs: u16,
    feeds: Feeds,
    idempotency_locks: KeyedLock,
    conversation_locks: KeyedLock,
    error_handler: Arc<ErrorHandler>,
}

pub(super) struct StartedRun {
    pub run: RunId,
    /// An earlier request with the same idempotency key started the run.
    pub is_replayed: bool,
}

type ErrorHandler = dyn Fn(&RunId, &Error) + Send + Sync;

impl Backend {
    pub fn new(service: Arc<dyn RunService>, max_runs: u16) -> Self {
        Self {
            service,
            permits: Arc::new(Semaphore::new(max_runs.into())),
            max_runs,
            feeds: Feeds::default(),
            idempotency_locks: KeyedLock::default(),
            conversation_locks: KeyedLock::default(),
            error_handler: Arc::new(|_, _| ()),
        }
    }

    /// Calls `handler` when a background run stops on an error that the journal cannot record, such as a full disk.
    #[must_use]
    pub fn with_error_handler(self, handler: impl Fn(&RunId, &Error) + Send + Sync + 'static) -> Self {
        Self { error_handler: Arc::new(handler), ..self }
    }

    /// Resumes the abandoned runs as permits become available, and yields the result of each resume.
    pub async fn resume_abandoned_runs(&self) -> Result<impl Stream<Item = Result<RunId, Error>>, Error> {
        Ok(self.resume_runs(self.service.list_abandoned_runs().await?))
    }

    /// Resumes each run when its long sleep ends. A failed resume is retried, and `on_error` gets each error once.
    pub async fn resume_due_runs(&self, on_error: impl Fn(&Error)) -> Infallible {
        let mut reported_errors = HashSet::new();
        loop {
            let errors: Vec<_> = match self.service.list_due_runs().await {
                Ok(ids) => self.resume_runs(ids).filter_map(async |result| result.err()).collect().await,
                Err(error) => vec![error],
            };
            let previous_errors = std::mem::take(&mut reported_errors);
            for error in errors.iter().filter(|error| !matches!(error, Error::Busy(_) | Error::ShutDown)) {
                if reported_errors.insert(error.to_string()) && !previous_errors.contains(&error.to_string())
                {
                    on_error(error);
                }
            }
            tokio::time::sleep(DUE_RUN_POLL_INTERVAL).await;
        }
    }

    fn resume_runs(&self, ids: Vec<RunId>) -> impl Stream<Item = Result<RunId, Error>> {
        let resume = async |id: RunId| {
            let permit = self.permits.clone().acquire_owned().await.map_err(|_| Error::ShutDown)?;
            Ok(self.spawn_publisher(self.service.resume(&id.0).await?, Some(permit)))
        };
        stream::iter(ids).map(resume).buffer_unordered(MAX_CONCURRENT_RESUMES)
    }

    /// With `keyed_id`, returns the existing run if there is one.
    pub(super) async fn start_run(
        &self,
        caller: &Caller,
        mut job: Job,
        keyed_id: Option<KeyedRunId>,
    ) -> Result<StartedRun, ApiError> {
        caller.authorize_job(&mut job)?;
        let mut guards = Vec::new();
        if let Some(keyed_id) = keyed_id {
            guards.push(self.idempotency_locks.acquire(&keyed_id.prefix).await);
            if let Some(outcome) = keyed_id.find_existing_run(&*self.service).await? {
                return Ok(StartedRun { run: outcome.run, is_replayed: true });
            }
            job.id = Some(keyed_id.id);
        }
        if let Some(run) = &mut job.continues {
            let previous = self.find_outcome(caller, run).await?;
            caller.authorize_follow_up(&previous)?;
            *run = previous.run.0;
        }
        if let Some(conversation) = &mut job.request.conversation {
            let member = self.find_conversation_member(caller, conversation).await?;
            caller.authorize_follow_up(&member)?;
            // Concurrent turns would both continue the same run, and the conversation would lose one of them.
            guards.push(self.conversation_locks.acquire(&member.get_conversation_id().0).await);
            *conversation = member.run.0;
        }
        let permit = self.acquire_permit()?;
        match self.service.start(job).await {
            // Another server received the same key at the same time.
            Err(Error::DuplicateRun(run)) => Ok(StartedRun { run, is_replayed: true }),
            handle => Ok(StartedRun { run: self.spawn_publisher(handle?, Some(permit)), is_replayed: false }),
        }
    }

    /// Returns the job that started `run`, without its secrets.
    pub(super) async fn export_job(&self, caller: &Caller, run: &str) -> Result<Job, ApiError> {
        let outcome = self.find_outcome(caller, run).await?;
        caller.authorize_follow_up(&outcome)?;
        // As a follow-up, the new run's planner knows the writes that the earlier attempt made.
        Ok(self.service.export_job(&outcome.run.0).await?.continues(outcome.run.0))
    }

    pub(super) async fn apply_decisions(
        &self,
        caller: &Caller,
        run: &str,
        request: impl DecisionRequest,
    ) -> Result<RunId, ApiError> {
        let outcome = self.find_outcome(caller, run).await?;
        let decisions = request.into_decisions(&outcome)?;
        caller.authorize_decisions(&outcome, &decisions)?;
        self.drive_run(self.service.decide_as(&outcome.run.0, Some(caller.name().to_owned()), decisions))
            .await
    }

    pub(super) async fn resume_run(
        &self,
        caller: &Caller,
        run: &str,
        request: ResumeRequest,
    ) -> Result<RunId, ApiError> {
        let outcome = self.find_outcome(caller, run).await?;
        if let Some(secrets) = request.secrets {
            caller.authorize_secrets(&outcome)?;
            self.service.supply_secrets(&outcome.run.0, secrets).await?;
        }
        match request.strategy {
            Strategy::React => self.drive_run(self.service.resume_react(&outcome.run.0)).await,
            Strategy::Plan => self.drive_run(self.service.resume(&outcome.run.0)).await,
        }
    }

    /// Returns when the run has ended.
    pub(super) async fn cancel_run(&self, caller: &Caller, run: &str) -> Result<RunId, ApiError> {
        let outcome = self.find_outcome(caller, run).await?;
        Ok(self.service.cancel(&outcome.run.0).await?.run)
    }

    pub(super) async fn find_run(&self, caller: &Caller, run: &str) -> Result<RunState, ApiError> {
        self.build_state(self.find_outcome(caller, run).await?).await
    }

    pub(super) async fn get_state(&self, run: &RunId) -> Result<RunState, ApiError> {
        self.build_state(self.service.get_outcome(&run.0).await?).await
    }

    /// Returns the runs that match `filter` and that `caller` can read.
    pub(super) async fn list_states(
        &self,
        caller: &Caller,
        mut filter: Filter,
    ) -> Result<Vec<RunState>, ApiError> {
        if let Some(name) = caller.get_requester_filter()
            && *filter.requester.get_or_insert_with(|| name.clone()) != name
        {
            return Ok(Vec::new());
        }
        if let Some(run) = &mut filter.before {
            *run = self.find_outcome(caller, run).await?.run.0;
        }
        let outcomes = self.service.list_runs(filter).await?;
        let interrupted = self.find_interrupted(&outcomes).await?;
        let to_state =
            |outcome: Outcome| RunState { interrupted: interrupted.contains(&outcome.run), outcome };
        Ok(outcomes.into_iter().map(to_state).collect())
    }

    /// Returns a run of `conversation`, which is a conversation's id or the id of any run in it.
    pub(super) async fn find_conversation_member(
        &self,
        caller: &Caller,
        conversation: &str,
    ) -> Result<Outcome, Error> {
        match self.find_outcome(caller, conversation).await {
            // The conversation's first run may have been pruned.
            Err(error @ Error::NoSuchRun(_)) => {
                let filter = Filter {
                    conversation: Some(RunId(conversation.to_owned())),
                    requester: caller.get_requester_filter(),
                    limit: Some(1),
                    ..Filter::default()
                };
                self.service.list_runs(filter).await?.pop().ok_or(error)
            }
            result => result,
        }
    }

    pub(super) async fn get_report(&self, run: &RunId, with_transcript: bool) -> Result<Report, ApiError> {
        Ok(self.service.get_report(&run.0, with_transcript).await?)
    }

    /// Returns an endless stream. While this process does not follow `run`, it yields [`FeedItem::Idle`] periodically.
    pub(super) async fn subscribe(&self, run: &RunId) -> BoxStream<'static, FeedItem> {
        let is_first_subscriber = !self.feeds.has_feed(run);
        let interval = if self.service.is_remote() { REMOTE_POLL_INTERVAL } else { LOCAL_POLL_INTERVAL };
        let feed = self.feeds.subscribe(run, interval).boxed();
        // After an error, the feed yields `Idle`, and the subscriber's next read of the run reports it.
        if is_first_subscriber && let Ok(Some(handle)) = self.service.watch(&run.0).await {
            self.spawn_publisher(handle, None);
        }
        feed
    }

    /// Resolves an id, an id prefix or `last` among the runs that `caller` can read. Another user's run gives the same
    /// error as one that does not exist.
    async fn find_outcome(&self, caller: &Caller, run: &str) -> Result<Outcome, Error> {
        let no_such_run = || Error::NoSuchRun(run.to_owned());
        let Some(requester) = caller.get_requester_filter() else {
            return self.service.get_outcome(run).await;
        };
        let mut filter = Filter { requester: Some(requester), limit: Some(1), ..Filter::default() };
        if !run.eq_ignore_ascii_case(LAST_RUN) {
            // A lookup by id is consistent, while Temporal's index may not contain a new run yet.
            match self.service.get_outcome(run).await {
                Ok(outcome) => return caller.can_read(&outcome).then_some(outcome).ok_or_else(no_such_run),
                Err(Error::AmbiguousRun { .. }) => {}
                Err(Error::NoSuchRun(_)) => return Err(no_such_run()),
                Err(error) => return Err(error),
            }
            (filter.id_prefix, filter.limit) = (Some(run.to_ascii_lowercase()), Some(3));
        }
        let mut matches = self.service.list_runs(filter).await?;
        if matches.len() > 1 {
            let matches = matches.into_iter().map(|outcome| outcome.run).collect();
            return Err(Error::AmbiguousRun { prefix: run.to_owned(), matches });
        }
        matches.pop().ok_or_else(no_such_run)
    }

    async fn build_state(&self, outcome: Outcome) -> Result<RunState, ApiError> {
        let interrupted = self.find_interrupted(std::slice::from_ref(&outcome)).await?.contains(&outcome.run);
        Ok(RunState { outcome, interrupted })
    }

    async fn drive_run(
        &self,
        operation: impl Future<Output = Result<RunHandle, Error>>,
    ) -> Result<RunId, ApiError> {
        let permit = self.acquire_permit()?;
        Ok(self.spawn_publisher(operation.await?, Some(permit)))
    }

    fn acquire_permit(&self) -> Result<OwnedSemaphorePermit, ApiError> {
        self.permits.clone().try_acquire_owned().map_err(|_| ApiError::from_run_limit(self.max_runs))
    }

    fn spawn_publisher(&self, mut run: RunHandle, permit: Option<OwnedSemaphorePermit>) -> RunId {
        let (id, publisher) = (run.id().clone(), self.feeds.add_publisher(run.id()));
        let (run_id, error_handler) = (id.clone(), self.error_handler.clone());
        let is_remote = self.service.is_remote();
        tokio::spawn(async move {
            let publish_notices = async {
                while let Some(Update::Notice(notice)) = run.next().await {
                    publisher.publish(notice);
                }
            };
            tokio::select! {
                () = publish_notices => {}
                // This only stops the handle's queries. A remote run continues on its worker.
                () = publisher.wait_until_unwatched(), if is_remote => run.interrupt(),
            }
            // Releases the permit first, so that a client that sees this run stop can start the next one.
            drop((permit, publisher));
            match run.outcome().await {
                Ok(_) | Err(Error::Interrupted(_)) => {}
                Err(error) => error_handler(&run_id, &error),
            }
        });
        id
    }

    /// Returns the interrupted runs. Queries the service only if one of `outcomes` is running outside this process.
    async fn find_interrupted(&self, outcomes: &[Outcome]) -> Result<HashSet<RunId>, Error> {
        let is_external =
            |outcome: &Outcome| outcome.status == Status::Running && !self.feeds.has_publisher(&outcome.run);
        let runs = if outcomes.iter().any(is_external) {
            self.service.list_interrupted_runs().await?
        } else {
            Vec::new()
        };
        Ok(runs.into_iter().collect())
    }
}

/// A run's outcome as of its last start or stop.
#[derive(Clone, Debug, Serialize, JsonSchema)]
#[schemars(deny_unknown_fields)]
pub struct RunState {
    #[serde(flatten)]
    pub outcome: Outcome,
    /// The run is listed as running, and no process drives it. It can be resumed.
    pub interrupted: bool,
}

impl RunState {
    pub(super) fn is_in_flight(&self) -> bool {
        self.outcome.status == Status::Running && !self.interrupted
    }

    pub(super) fn has_ended(&self) -> bool {
        matches!(self.outcome.status, Status::Done | Status::Failed)
    }
}

#[cfg(test)]
mod tests {
    use planrail::Engine;

    use super::*;

    #[tokio::test]
    async fn driver_error_reaches_error_handler() {
        let (sender, mut receiver) = tokio::sync::mpsc::unbounded_channel();
        let backend = Backend::new(Arc::new(Engine::builder().build().unwrap()), 2)
            .with_error_handler(move |run, error| sender.send(format!("{run}: {error}")).unwrap());
        for error in [Error::Interrupted(RunId("a".into())), Error::Internal("disk full".into())] {
            let run = RunHandle::spawn(RunId("a".into()), Default::default(), async |_| Err(error));
            backend.drive_run(async { Ok(run) }).await.unwrap();
        }
        drop(backend);
        assert_eq!(receiver.recv().await.unwrap(), "a: internal error: disk full");
        assert_eq!(receiver.recv().await, None);
    }
}
