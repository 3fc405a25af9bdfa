//! The caller's interface to a running run.

use planrail_core::{Decision, Decisions, Notice, Outcome, Question, Rejected, RejectionKind, RunId};
use tokio::sync::{mpsc, oneshot};
use tokio::task::JoinHandle;
use tokio_util::sync::CancellationToken;

use super::Error;

/// A running run. It continues if the handle is dropped.
///
/// ```no_run
/// # use planrail::{Decision, Engine, Error, Job, Update};
/// # async fn example(engine: Engine, job: Job) -> Result<(), Error> {
/// let mut run = engine.start(job).await?;
/// while let Some(update) = run.next().await {
///     match update {
///         Update::Notice(notice) => println!("{notice:?}"),
///         Update::Waiting(questions) => {
///             run.decide(questions.into_iter().map(|q| (q.id, Decision::Approve)).collect()).await?
///         }
///     }
/// }
/// let outcome = run.outcome().await?;
/// # Ok(())
/// # }
/// ```
#[derive(Debug)]
pub struct RunHandle {
    id: RunId,
    updates: mpsc::UnboundedReceiver<Update>,
    /// Dropped to signal to the driver that no decisions will be sent.
    decision_sender: Option<mpsc::UnboundedSender<DecisionBatch>>,
    /// The last update was `Waiting`, and no decision on it has been accepted.
    is_waiting: bool,
    interrupt: CancellationToken,
    driver: JoinHandle<Result<Outcome, Error>>,
}

/// An item of [`RunHandle::next`].
#[derive(Clone, Debug)]
pub enum Update {
    /// A progress event.
    Notice(Notice),
    /// The run cannot proceed without a decision. Call [`RunHandle::decide`], or call `next` again to leave the run
    /// waiting. The run is stored and unclaimed meanwhile, so another process may also decide.
    Waiting(Vec<Question>),
}

/// The driver's end of a [`RunHandle`].
#[derive(Debug)]
pub struct RunChannel {
    /// Feeds [`RunHandle::next`].
    pub updates: mpsc::UnboundedSender<Update>,
    /// Closes when the handle will send no more decisions.
    pub decisions: mpsc::UnboundedReceiver<DecisionBatch>,
}

/// The argument of one [`RunHandle::decide`], and the channel for its result.
#[derive(Debug)]
pub struct DecisionBatch {
    /// The decisions, and who made them.
    pub decisions: Decisions,
    /// Receives whether the decisions were accepted.
    pub result_sender: oneshot::Sender<Result<(), Error>>,
}

impl RunHandle {
    /// Spawns the future that `drive` returns as the driver of run `id`. It must stop once `interrupt` is cancelled.
    pub fn spawn<F>(id: RunId, interrupt: CancellationToken, drive: impl FnOnce(RunChannel) -> F) -> Self
    where
        F: Future<Output = Result<Outcome, Error>> + Send + 'static,
    {
        let (update_sender, updates) = mpsc::unbounded_channel();
        let (decision_sender, decisions) = mpsc::unbounded_channel();
        let driver = tokio::spawn(drive(RunChannel { updates: update_sender, decisions }));
        Self { id, updates, decision_sender: Some(decision_sender), is_waiting: false, interrupt, driver }
    }

    /// The run's id.
    pub fn id(&self) -> &RunId {
        &self.id
    }

    /// The next update, or `None` once the run has stopped. It is cancel-safe.
    pub async fn next(&mut self) -> Option<Update> {
        if self.is_waiting {
            self.decision_sender = None;
        }
        let update = self.updates.recv().await?;
        self.is_waiting = matches!(update, Update::Waiting(_));
        Some(update)
    }

    /// Answers some or all of the questions in the last [`Update::Waiting`], by id. The rest are asked again.
    ///
    /// After [`Error::Refused`], as for an invalid edit, the questions are still pending and this may be called again.
    pub async fn decide(&mut self, decisions: Vec<(String, Decision)>) -> Result<(), Error> {
        self.decide_as(None, decisions).await
    }

    /// As [`decide`](Self::decide), and records `by` as the name of the user who decided.
    pub async fn decide_as(
        &mut self,
        by: Option<String>,
        decisions: Vec<(String, Decision)>,
    ) -> Result<(), Error> {
        let decisions = Decisions { by, items: decisions };
        let create_not_waiting_error = || {
            let message = format!("run `{}` is not waiting for an answer here", self.id);
            Error::Refused(Rejected::new(RejectionKind::StaleQuestion, message))
        };
        let decision_sender =
            self.decision_sender.as_ref().filter(|_| self.is_waiting).ok_or_else(create_not_waiting_error)?;
        let (result_sender, result_receiver) = oneshot::channel();
        decision_sender
            .send(DecisionBatch { decisions, result_sender })
            .map_err(|_| create_not_waiting_error())?;
        result_receiver.await.map_err(|_| create_not_waiting_error())??;
        self.is_waiting = false;
        Ok(())
    }

    /// Stops the run and leaves it resumable: its outcome is then [`Error::Interrupted`].
    /// A write in flight gets a few seconds to answer, so that its result is known.
    pub fn interrupt(&self) {
        self.interrupt.cancel();
    }

    /// Waits until the run is done, has failed or waits for a decision. The outcome is on disk when this returns.
    pub async fn outcome(self) -> Result<Outcome, Error> {
        drop((self.updates, self.decision_sender));
        self.driver.await.map_err(|error| Error::Internal(error.to_string()))?
    }
}
