//! Executes one request, and reports its progress to Python. The final message is always an outcome or an error.

use std::sync::Arc;

use planrail::engine::Filter;
use planrail::{
    Decision, Engine, Error, Job, Notice, Outcome, Question, RunHandle, RunId, RunSecrets, Update,
};
use pyo3::prelude::*;
use serde::{Deserialize, Serialize};
use tokio::sync::{mpsc, watch};

pub type Decisions = Vec<(String, Decision)>;

#[derive(Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Request {
    Start(Box<Job>),
    /// With no decisions, it only resumes.
    Resume {
        run: String,
        decisions: Decisions,
        secrets: RunSecrets,
        by: Option<String>,
    },
    Cancel(String),
    Outcome(String),
    List {
        limit: Option<usize>,
        requester: Option<String>,
        conversation: Option<RunId>,
    },
}

pub struct RequestHandler {
    pub callback: Arc<Py<PyAny>>,
    /// Whether `callback` receives progress notices.
    pub emit_progress: bool,
    /// Closing this channel interrupts the run.
    pub decisions: mpsc::UnboundedReceiver<Decisions>,
    pub closing: watch::Receiver<()>,
}

#[derive(Serialize)]
#[serde(rename_all = "snake_case")]
enum Message {
    Started(RunId),
    Notice(Notice),
    Waiting(Vec<Question>),
    Outcome(Box<Outcome>),
    Outcomes(Vec<Outcome>),
    Error { kind: &'static str, text: String },
}

impl RequestHandler {
    pub async fn handle_request(mut self, engine: Engine, request: Request) {
        let final_message = self.execute_request(&engine, request).await.unwrap_or_else(|error| {
            let kind = match error {
                Error::Plan { .. } => "plan",
                _ if error.is_usage() => "usage",
                _ => "fault",
            };
            Message::Error { kind, text: error.to_string() }
        });
        self.send_message(final_message).await;
    }

    async fn execute_request(&mut self, engine: &Engine, request: Request) -> Result<Message, Error> {
        let outcome = match request {
            Request::Start(job) => self.follow_run(engine.start(*job)).await?,
            Request::Resume { run, decisions, secrets, by } => {
                if !secrets.is_empty() {
                    engine.supply_secrets(&run, secrets).await?;
                }
                match decisions.is_empty() {
                    true => self.follow_run(engine.resume(&run)).await?,
                    false => self.follow_run(engine.decide_as(&run, by, decisions)).await?,
                }
            }
            Request::Cancel(run) => engine.cancel(&run).await?,
            Request::Outcome(run) => engine.outcome(&run).await?,
            Request::List { limit, requester, conversation } => {
                return engine
                    .list(Filter { limit, requester, conversation, ..Filter::default() })
                    .await
                    .map(Message::Outcomes);
            }
        };
        Ok(Message::Outcome(outcome.into()))
    }

    async fn follow_run(
        &mut self,
        pending_handle: impl Future<Output = Result<RunHandle, Error>>,
    ) -> Result<Outcome, Error> {
        let mut run = tokio::select! {
            run = pending_handle => run?,
            None = self.decisions.recv() => return Err(Error::ShutDown),
        };
        self.send_message(Message::Started(run.id().clone())).await;
        loop {
            let update = tokio::select! {
                update = run.next() => update,
                None = self.decisions.recv() => {
                    run.interrupt();
                    None
                }
            };
            match update {
                Some(Update::Notice(notice)) if self.emit_progress => {
                    self.send_message(Message::Notice(notice)).await
                }
                Some(Update::Notice(_)) => {}
                Some(Update::Waiting(questions)) => {
                    self.send_message(Message::Waiting(questions)).await;
                    let decisions = tokio::select! {
                        decisions = self.decisions.recv() => decisions,
                        _ = self.closing.changed() => None,
                    };
                    if let Some(decisions) = decisions.filter(|decisions| !decisions.is_empty()) {
                        run.decide(decisions).await?;
                    }
                }
                None => return run.outcome().await,
            }
        }
    }

    /// Invokes the callback on a blocking thread, since acquiring the GIL can take long.
    async fn send_message(&self, message: Message) {
        let callback = self.callback.clone();
        let deliver = move || {
            let json = serde_json::to_string(&message).ok()?;
            Python::try_attach(move |py| {
                if let Err(error) = callback.call1(py, (json,)) {
                    error.write_unraisable(py, None);
                }
            })
        };
        let _ = tokio::task::spawn_blocking(deliver).await;
    }
}
