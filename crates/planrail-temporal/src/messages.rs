//! The messages between clients, workflows and activities. Histories contain them, so their serialized form is stable.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Duration;

use planrail::Job;
use planrail::trace::RunTrace;
use planrail_core::host::{ResumeConfig, RunOverrides};
use planrail_core::model::ModelRequest;
use planrail_core::{
    ContextValues, Event, Micros, Notice, Outcome, Rejected, RunId, Start, TaskId, ToolCommand, Tools, Usage,
};
use planrail_lang::{Diagnostic, ToolSpec};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use serde_json::Value as Json;
use temporalio_common::data_converters::{
    PayloadConversionError, SerializationContext, TemporalDeserializable, TemporalSerializable,
};
use temporalio_common::protos::temporal::api::common::v1::Payload;

use crate::archive::Archive;
use crate::sealed_secrets::SealedSecrets;

/// A run's workflow id is this and the run's id.
pub const ID_PREFIX: &str = "planrail-";

/// The memo that holds a run's [`Summary`].
pub const SUMMARY_MEMO_KEY: &str = "planrail";

/// Precedes the task id in the summary of a sleep's timer. The timer of `limits.seconds` has no summary.
pub const SLEEP_SUMMARY_PREFIX: &str = "sleep ";

/// The timeout of a workflow task in a continued history, which may have to replay the whole log.
pub const REPLAY_TASK_TIMEOUT: Duration = Duration::from_secs(120);

#[derive(Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub enum Input {
    /// A [`Submission`]. An activity parses it, so that a job from a later version fails and does not stall the workflow.
    Job(Json),
    Continued(Box<ContinuationState>),
    /// Resumes a run whose previous execution ended with a limit or a transient error.
    Resumed(Box<ContinuationState>),
    /// Ends such a run permanently.
    Cancelled(Box<ContinuationState>),
    /// Recovers the run from the history of an earlier version's execution. With `cancel`, it then ends.
    Upgraded {
        execution_id: String,
        cancel: bool,
    },
}

/// A job as a client submits it.
#[derive(Serialize, Deserialize)]
pub struct Submission {
    pub job: Job,
    /// The client's time, since a plan's "today" is its user's and not a worker's.
    pub now: String,
    /// The client's span.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub traceparent: Option<String>,
    #[serde(default, skip_serializing_if = "SealedSecrets::is_empty")]
    pub sealed_secrets: SealedSecrets,
}

/// Why a worker did not start a job.
#[derive(Serialize, Deserialize)]
pub enum JobError {
    Plan {
        plan: String,
        diagnostics: Vec<Diagnostic>,
        notes: Vec<String>,
    },
    Setup(String),
    #[serde(rename = "Fault")]
    Worker(String),
    /// The job's secrets were not encrypted for the worker with this public key.
    UnknownWorkerKey(String),
}

/// A job that a worker has validated.
#[derive(Clone, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct PreparedJob {
    /// The workflow replaces its id and time.
    pub start: Start,
    pub tools: Tools,
    #[serde(rename = "extras")]
    pub overrides: RunOverrides,
    /// What a reader of the outcome should know, such as which servers did not start.
    pub notes: Vec<String>,
    /// Whether the worker's config has an `on_waiting` program.
    #[serde(rename = "announces")]
    pub has_waiting_hook: bool,
    /// `None` unless the worker exports spans and has sampled the run.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub trace: Option<RunTrace>,
}

impl PreparedJob {
    pub fn to_job(&self) -> Job {
        Job::from_stored(self.start.request.clone(), self.overrides.clone())
    }
}

/// The driver state that a run passes to its next history.
#[derive(Clone, Default, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct ContinuationState {
    /// The log up to this history, in the store, oldest first.
    pub segments: Vec<String>,
    #[serde(rename = "seat")]
    pub assignment: WorkerAssignment,
    /// The servers that have been called on that worker.
    #[serde(rename = "used")]
    pub used_servers: BTreeSet<String>,
    /// The servers that had been called on a worker that is gone.
    #[serde(rename = "left")]
    pub servers_on_lost_worker: BTreeSet<String>,
    #[serde(rename = "notes")]
    pub warnings: Vec<String>,
    /// The ids of the questions that the `on_waiting` program was notified of.
    #[serde(rename = "announced")]
    pub notified_questions: BTreeSet<String>,
    /// The number of notices that the run has produced.
    #[serde(rename = "notices")]
    pub notice_count: u64,
    /// While the run is running: the time and the usage at the start of its span.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub span_start: Option<(Micros, Usage)>,
    #[serde(default, skip_serializing_if = "SealedSecrets::is_empty")]
    pub sealed_secrets: SealedSecrets,
}

/// The worker that makes a run's calls.
#[derive(Clone, Default, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct WorkerAssignment {
    /// The task queue that only this worker polls.
    pub queue: String,
    /// The time without a heartbeat after which the worker counts as lost.
    #[serde(rename = "patience")]
    pub heartbeat_timeout: Duration,
    /// The servers whose calls fail once the run has lost the worker that held their state.
    pub stateful: BTreeSet<String>,
    /// Selects the worker's entry in [`SealedSecrets`].
    #[serde(default)]
    pub public_key: String,
}

/// A run is rebuilt from these, in order.
#[derive(Clone, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
#[expect(clippy::large_enum_variant, reason = "nearly every record holds an event")]
pub enum Record {
    #[serde(rename = "Opened")]
    PreparedJob {
        #[serde(rename = "opened")]
        prepared_job: Box<PreparedJob>,
        evaluator: u32,
    },
    /// In place of `PreparedJob`, for a run that an earlier version started.
    Upgraded(Box<Archive>),
    Event(Micros, Event),
    #[serde(rename = "Terms")]
    ResumeConfig(Box<ResumeConfig>),
}

#[derive(Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct PrepareJobResult {
    #[serde(rename = "opened")]
    pub prepared_job: Result<PreparedJob, JobError>,
    pub evaluator: u32,
    #[serde(rename = "seat")]
    pub assignment: WorkerAssignment,
}

/// One write, or some reads that were ready together.
#[derive(Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Batch {
    pub calls: Vec<ToolCommand>,
    /// The definitions that the calls were checked against.
    pub tools: Vec<ToolSpec>,
    /// [`PreparedJob::overrides`].
    #[serde(default, rename = "extras")]
    pub overrides: RunOverrides,
    /// When the run reaches `limits.seconds`, on the Temporal server's clock.
    #[serde(default)]
    pub deadline: Option<Micros>,
    /// The run's span.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub traceparent: Option<String>,
    #[serde(default)]
    pub user: RunUser,
}

/// What a worker needs in order to act for a run's user.
#[derive(Default, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct RunUser {
    pub context: ContextValues,
    pub sealed_secrets: SealedSecrets,
}

/// A model call, and the `traceparent` of its run's span.
#[derive(Serialize, Deserialize)]
pub struct ModelCall(
    pub TaskId,
    pub Arc<ModelRequest>,
    #[serde(default, skip_serializing_if = "Option::is_none")] pub Option<String>,
);

/// A run's current outcome and its latest notices.
#[derive(Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Progress {
    pub outcome: Outcome,
    /// A client that lags far behind misses some.
    pub notices: Vec<Notice>,
    /// The number of notices that the run has produced, up to the last of `notices`.
    pub cursor: u64,
    /// For [`Input::Resumed`], if the run has failed and can be resumed.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub continuation: Option<Box<ContinuationState>>,
}

/// The workflow's result: the run's final progress, or the reason why the job was rejected.
pub type WorkflowOutput = Result<Progress, JobError>;

/// Why decisions were not applied.
#[derive(Serialize, Deserialize)]
pub enum DecisionError {
    Rejected(Rejected),
    /// A rejection as version 0.1.0 recorded it.
    #[serde(rename = "Refused")]
    Untyped(String),
    Server(String),
}

/// What a list of runs shows, so that listing needs no worker.
#[derive(Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Summary {
    pub started: Micros,
    /// Left out if it is large.
    pub outcome: Option<Outcome>,
    /// The evaluator version that started this execution. The first release left it out.
    #[serde(default)]
    pub evaluator: u32,
}

/// JSON whose numbers keep their digits. The SDK's own converter reads them as floats.
pub struct ExactJson<T>(pub T);

impl<T: Serialize> TemporalSerializable for ExactJson<T> {
    fn to_payload(&self, _: &SerializationContext<'_>) -> Result<Payload, PayloadConversionError> {
        Ok(create_payload("json/plain", serde_json::to_vec(&self.0).map_err(convert_payload_error)?))
    }
}

impl<T: DeserializeOwned> TemporalDeserializable for ExactJson<T> {
    fn from_payload(_: &SerializationContext<'_>, payload: Payload) -> Result<Self, PayloadConversionError> {
        serde_json::from_slice(&payload.data).map(Self).map_err(convert_payload_error)
    }
}

pub fn parse_run_id(workflow_id: &str) -> RunId {
    RunId(workflow_id.strip_prefix(ID_PREFIX).unwrap_or(workflow_id).to_owned())
}

pub fn create_payload(encoding: &str, data: Vec<u8>) -> Payload {
    Payload { metadata: [("encoding".to_owned(), encoding.into())].into(), data, ..Payload::default() }
}

pub fn convert_payload_error(
    error: impl Into<Box<dyn std::error::Error + Send + Sync>>,
) -> PayloadConversionError {
    PayloadConversionError::EncodingError(error.into())
}

/// The size of a value as JSON.
pub fn compute_json_size(value: &impl Serialize) -> usize {
    serde_json::to_vec(value).map_or(0, |json| json.len())
}
