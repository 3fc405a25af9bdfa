//! The core's inputs. A run is its [`Start`] and its events, in order.

use std::collections::BTreeMap;
use std::fmt;
use std::sync::Arc;

use planrail_lang::ToolSpec;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::model::{ModelError, ModelReply};
use crate::protocol::{Attachment, ConversationContext, ServerIdentity};
use crate::settings::{Prices, Settings};
use crate::tool::ToolReply;

/// Raise this in a release where the same events can lead to other commands. An older version then rejects the
/// runs of this one, and Temporal keeps each run on workers of the version that started it.
pub const EVALUATOR_VERSION: u32 = 2;

/// Microseconds since the Unix epoch, by the host's clock.
pub type Micros = u64;

pub(crate) fn to_seconds(micros: Micros) -> f64 {
    micros as f64 / 1e6
}

/// Identifies a run.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize, JsonSchema)]
#[serde(transparent)]
pub struct RunId(pub String);

/// Identifies one call to a tool or a model by its position in the run, and never by completion order.
///
/// A tool call is `REVISION:POSITION:TOOL:DIGEST`, where the digest of its arguments keeps a stored result from
/// reaching another call. A model call is `REVISION:JOB`, or its step's id with a sequence number.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize, JsonSchema)]
#[serde(transparent)]
pub struct TaskId(pub Arc<str>);

/// A user's request for a run.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Request {
    /// The task in natural language.
    pub goal: Option<String>,
    /// A plan's source, which replaces the planner's first plan.
    pub plan: Option<String>,
    /// The author of `plan`, if that author may have read untrusted data. Every value of such a plan is untrusted.
    pub untrusted_author: Option<String>,
    /// The name of the saved plan or the file that `plan` came from, for lists of runs.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub plan_name: Option<String>,
    /// Values for the plan's `param`s, as the user typed them.
    pub params: BTreeMap<String, String>,
    /// The files that accompany the goal. A plan reads them as the untrusted list `attachments`.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub attachments: Vec<Attachment>,
    /// How the calls for `goal` are chosen.
    pub strategy: Strategy,
    /// Shows each plan to a user before any of it runs.
    pub review: bool,
    /// Stops once the plan has passed the checker.
    pub plan_only: bool,
    /// Instructions for the planner, `explore` and the writer, after the config's. They take precedence over `goal`.
    #[serde(skip_serializing_if = "String::is_empty")]
    pub instructions: String,
    /// The user that starts the run.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub requester: Option<String>,
    /// The conversation that the run continues, by its id or the id of any run in it.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub conversation: Option<String>,
    /// Trusted values that plans read as `context`, and that a tool's `bind` uses. A follow-up inherits those that it omits.
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub context: crate::ContextValues,
    /// A JSON Schema for the run's value. A plan whose value does not fit has failed.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub returns: Option<serde_json::Value>,
    /// For a follow-up, the context of the earlier run.
    #[serde(rename = "earlier")]
    pub earlier_turns: Option<ConversationContext>,
}

/// How a run chooses its calls.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum Strategy {
    /// A model writes one plan, and the runtime executes it.
    #[default]
    Plan,
    /// A model chooses each round of calls after reading the last results.
    React,
}

/// The config and the server identities, as of a start or a resume. It contains no secret.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct RunConfig {
    /// The policy and the limits.
    pub settings: Settings,
    /// Tools, by full name, whose description or schema has changed since they were allowed or classified.
    #[serde(rename = "changed")]
    pub changed_tools: Vec<String>,
    /// `None` when no model is configured.
    pub models: Option<Models>,
    /// The MCP servers, by name. A run tracks those that its start reports.
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub servers: BTreeMap<String, ServerIdentity>,
    /// The servers that get one call at a time, in plan order.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub sequential_servers: Vec<String>,
    /// The servers whose last write, in the host's process, came from another run.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    #[serde(rename = "overwritten_servers")]
    pub servers_written_by_other_runs: Vec<String>,
    /// By full tool name, the result schemas that were learned from earlier runs and that this run may show.
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub learned_shapes: BTreeMap<String, serde_json::Value>,
    /// Whether an untrusted source may have chosen a field name in `learned_shapes`, so that every plan is untrusted.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub has_unconfirmed_shapes: bool,
}

/// The capabilities of the model for each role.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Models {
    /// For plans and `explore`.
    pub planner: ModelCapabilities,
    /// For `ask`, prose checks and tool selection.
    pub ask: ModelCapabilities,
    /// For the answer.
    pub writer: ModelCapabilities,
}

/// What a run must know about a model.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct ModelCapabilities {
    /// Whether decoding can be constrained to the plan's grammar.
    #[serde(rename = "grammar")]
    pub supports_grammar: bool,
    /// Whether the model needs the planner's prompt for small models, which has an example.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub is_small: bool,
    /// The context window in tokens, if it is known.
    #[serde(rename = "context")]
    pub context_tokens: Option<u32>,
    /// The maximum length of one reply, if the config sets it.
    pub max_tokens: Option<u32>,
    /// Without `max_tokens`, the lowest limit to request. A model that reasons needs a large one.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub default_max_tokens: Option<u32>,
    /// Required for `limits.cost`.
    pub prices: Option<Prices>,
}

/// The first input of a run.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Start {
    /// The run's id.
    pub id: RunId,
    /// The start time.
    pub at: Micros,
    /// The same moment in RFC 3339, with the user's offset.
    pub now: String,
    /// What to run.
    pub request: Request,
    /// The config at the start.
    pub setup: RunConfig,
}

/// The catalog that a run starts with. It is separate from [`Start`], so that many runs can share one copy.
pub type Tools = Arc<[ToolSpec]>;

/// An input to a run.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case", deny_unknown_fields)]
pub enum Event {
    /// More complete lines of a planner's reply.
    PlanText {
        /// The call's id.
        task: TaskId,
        /// The streamed text.
        text: String,
    },
    /// More of the writer's reply. It changes no state, so it need not be stored.
    AnswerText {
        /// The call's id.
        task: TaskId,
        /// The streamed text.
        text: String,
    },
    /// The text so far is discarded, because the host is sending the request again.
    ModelRestarted {
        /// The call's id.
        task: TaskId,
    },
    /// One attempt at a request failed, after it had streamed `text`. Only the transcript changes.
    ModelAttemptFailed {
        /// The call's id.
        task: TaskId,
        /// The provider's error.
        error: String,
        /// The streamed text.
        text: String,
    },
    /// A model call has ended.
    ModelReplied {
        /// The call's id.
        task: TaskId,
        /// The call's result.
        reply: Result<ModelReply, ModelError>,
    },
    /// A write's intent. The host must store it durably before it sends the call.
    #[serde(rename = "sending")]
    WriteIntent {
        /// The call's id.
        task: TaskId,
        /// The tool's full name.
        tool: String,
        /// The arguments, as a JSON object.
        #[serde(with = "crate::protocol::embedded_json")]
        args: Arc<str>,
    },
    /// A tool call has ended.
    ToolReplied {
        /// The call's id.
        task: TaskId,
        /// The call's result.
        reply: ToolReply,
    },
    /// A sleep has reached its wake time.
    TimerFired {
        /// The sleep's id.
        task: TaskId,
    },
    /// A user's decisions, by question id. They are applied atomically.
    Decided(Vec<(String, Decision)>),
    /// As `Decided`, with the name of the user.
    DecidedBy {
        /// The user's name.
        by: String,
        /// Each question id with its decision.
        decisions: Vec<(String, Decision)>,
    },
    /// A new driver owns the run. The previous driver's tasks are lost: reads, model calls and timers are
    /// reissued, and a write that was being sent has an unknown outcome.
    Resumed {
        /// The current config.
        setup: Box<RunConfig>,
        /// Continues a failed run with [`Strategy::React`].
        react: bool,
    },
    /// The duration from [`Run::get_remaining_time`](crate::Run::get_remaining_time) has elapsed.
    TimedOut,
    /// A user cancelled the run.
    Cancelled,
    /// The run was cancelled while it had no driver, so no call in flight will reply.
    #[serde(rename = "cancelled_offline")]
    CancelledWithoutDriver,
}

/// A user's response to a [`Question`](super::Question).
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case", deny_unknown_fields)]
pub enum Decision {
    /// Approves the call, the plan or the change of server.
    Approve,
    /// Approves, and treats the tool as `"allow": true` for the rest of the run. A call with untrusted arguments
    /// still needs approval.
    AllowForRun,
    /// As `AllowForRun`, and the host saves the setting for later runs.
    AlwaysAllow,
    /// Approves, and treats the tool as a read for the rest of the run.
    OnlyReads,
    /// Continues after a lost session, and treats its server as `"stateful": false` for the rest of the run.
    Stateless,
    /// Approves this replacement: a call's arguments as JSON, or the source of a plan under review.
    Edit(String),
    /// Omits the call, and continues the plan with `None` as its result.
    Skip,
    /// Denies the call or the plan.
    Deny {
        /// With a note, the approved calls to the same tool that are queued behind this one are sent, and the planner
        /// then writes a new plan. Without one, the run ends.
        note: Option<String>,
    },
    /// JSON text: the reply to `ask_user`, or the result of a write whose outcome was unknown.
    Resolve(String),
    /// Sends a write with an unknown outcome again.
    Retry,
}

impl Decision {
    /// Whether it allows its call to be sent.
    pub fn sends_call(&self) -> bool {
        !matches!(self, Self::Skip | Self::Deny { .. } | Self::Resolve(_))
    }

    /// Whether it is a denial with no note, after which nothing more runs.
    pub fn ends_run(&self) -> bool {
        matches!(self, Self::Deny { note } if note.as_ref().is_none_or(|note| note.trim().is_empty()))
    }
}

impl TaskId {
    pub(crate) fn revision(&self) -> u32 {
        self.0.split(':').next().and_then(|number| number.parse().ok()).unwrap_or_default()
    }

    pub(crate) fn strip_revision(&self) -> &str {
        self.0.split_once(':').map_or("", |(_, rest)| rest)
    }

    pub(crate) fn strip_digest(&self) -> &str {
        self.0.rsplit_once(':').map_or("", |(rest, _)| rest)
    }
}

impl fmt::Display for RunId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0)
    }
}

impl fmt::Display for TaskId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0)
    }
}
