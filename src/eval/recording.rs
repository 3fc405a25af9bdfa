//! Records a model's replies, so that the same tasks can run again without the model.
//!
//! Only the model is replaced. The plan is checked again, with the current tools, rules and policy.

use std::collections::BTreeMap;
use std::path::Path;
use std::sync::{Arc, Mutex};

use futures::future::BoxFuture;
use planrail::model::Models;
use planrail::sha256;
use serde::{Deserialize, Serialize};

use super::candidate::Source;
use super::lock;
use super::{Candidate, EvalError, EvalStrategy};
use planrail::model::{Delta, Message, Model, ModelError, ModelReply, ModelRequest, Role};

/// The exchanges of each task, by task id.
pub(super) type ExchangesByTask = BTreeMap<String, Vec<Exchange>>;

#[derive(Default, Serialize, Deserialize)]
#[serde(deny_unknown_fields, expecting = "a file written by `--record`")]
pub struct Recording {
    #[serde(rename = "contenders")]
    candidates: Vec<CandidateRecording>,
}

#[derive(Serialize, Deserialize)]
struct CandidateRecording {
    model: String,
    strategy: EvalStrategy,
    #[serde(rename = "facts")]
    capabilities: Models,
    tasks: ExchangesByTask,
}

#[derive(Clone, Serialize, Deserialize)]
pub(super) struct Exchange {
    #[serde(rename = "asked")]
    request_digest: String,
    reply: Result<ModelReply, ModelError>,
}

/// The model of one trial. It records a live model's replies, or replays recorded ones.
pub(super) struct RecordReplayModel {
    live_models: Option<[Arc<dyn Model>; 3]>,
    exchanges: Mutex<Vec<Exchange>>,
    /// The last model error, other than a context overflow.
    error: Mutex<Option<String>>,
}

impl Recording {
    pub fn load(path: &Path) -> Result<Self, EvalError> {
        super::read_json_file(path)
    }

    pub fn save(&self, path: &Path) -> Result<(), EvalError> {
        super::write_json_file(path, self)
    }

    pub fn into_candidates(self) -> Vec<Candidate> {
        let build_candidate = |CandidateRecording { model, strategy, capabilities, tasks }| Candidate {
            model,
            strategy,
            capabilities,
            source: Source::Recorded(tasks),
        };
        self.candidates.into_iter().map(build_candidate).collect()
    }

    pub(super) fn add_trial(&mut self, candidate: &Candidate, task_id: &str, recorder: &RecordReplayModel) {
        let Candidate { model, strategy, capabilities, .. } = candidate;
        let exchanges = (task_id.to_owned(), lock(&recorder.exchanges).clone());
        match self
            .candidates
            .iter_mut()
            .find(|recording| recording.model == *model && recording.strategy == *strategy)
        {
            Some(recording) => recording.tasks.extend([exchanges]),
            None => self.candidates.push(CandidateRecording {
                model: model.clone(),
                strategy: *strategy,
                capabilities: *capabilities,
                tasks: [exchanges].into(),
            }),
        }
    }
}

impl RecordReplayModel {
    pub fn new(candidate: &Candidate, task_id: &str) -> Self {
        let (live_models, exchanges) = match &candidate.source {
            Source::Live(models) => (Some(models.clone()), Vec::new()),
            Source::Recorded(recordings) => (None, recordings.get(task_id).cloned().unwrap_or_default()),
        };
        Self { live_models, exchanges: Mutex::new(exchanges), error: Mutex::default() }
    }

    pub fn get_error(&self) -> Option<String> {
        lock(&self.error).clone()
    }

    fn replay_reply(&self, request_digest: &str, role: Role) -> Result<ModelReply, ModelError> {
        let mut exchanges = lock(&self.exchanges);
        match exchanges.iter().position(|exchange| exchange.request_digest == request_digest) {
            Some(index) => exchanges.remove(index).reply,
            None => Err(ModelError::Failed(format!(
                "the recording has no reply to this request to the {} model: the task is new, or its goal or \
                 a tool's result or error has changed; record it again with `--record`",
                format!("{role:?}").to_lowercase()
            ))),
        }
    }
}

impl Model for RecordReplayModel {
    fn complete<'a>(
        &'a self,
        request: &'a ModelRequest,
        sink: &'a mut (dyn FnMut(Delta) + Send),
    ) -> BoxFuture<'a, Result<ModelReply, ModelError>> {
        Box::pin(async move {
            let request_digest = compute_digest(request);
            let reply = match &self.live_models {
                Some([planner, ask, writer]) => {
                    let model = match request.role {
                        Role::Planner => planner,
                        Role::Ask => ask,
                        Role::Writer => writer,
                    };
                    let reply = model.complete(request, sink).await;
                    lock(&self.exchanges).push(Exchange { request_digest, reply: reply.clone() });
                    reply
                }
                None => self
                    .replay_reply(&request_digest, request.role)
                    .inspect(|reply| sink(Delta::Text(reply.turn.text.clone()))),
            };
            if let Err(ModelError::Failed(reason)) = &reply {
                *lock(&self.error) = Some(reason.clone());
            }
            reply
        })
    }
}

/// Hashes the request's messages. It excludes the date and the order of lines, which vary between runs, and the system
/// prompt, so that a recording stays valid when a tool description or prompt is reworded.
fn compute_digest(request: &ModelRequest) -> String {
    let texts = request.messages.iter().filter_map(|message| match message {
        Message::User(text) | Message::ToolResult { text, .. } | Message::Files { text, .. } => Some(text),
        Message::Assistant(_) => None,
    });
    let mut lines: Vec<_> =
        texts.flat_map(|text| text.lines()).filter(|line| !line.starts_with("Today is ")).collect();
    lines.extend(request.list_files().map(|file| &*file.data));
    lines.sort_unstable();
    format!("{:.16}", sha256(format!("{:?}\n{}", request.role, lines.join("\n"))))
}
