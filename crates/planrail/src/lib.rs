//! Planrail: a model writes the whole plan once; code checks it and runs it in parallel on MCP tools.
//!
//! Build an [`Engine`] from a [`Config`], your own [`Function`]s or both, and give it a [`Job`]:
//!
//! ```no_run
//! # async fn example() -> Result<(), Box<dyn std::error::Error>> {
//! use planrail::{Config, Engine, Job};
//!
//! let engine = Engine::builder().config(Config::load("planrail.json")?).build()?;
//! let outcome = engine.run(Job::goal("What do two nights in Jaipur cost?")).await?;
//! println!("{:?}: {:?}", outcome.status, outcome.answer);
//! engine.shutdown().await;
//! # Ok(())
//! # }
//! ```
#![warn(missing_docs)]

pub mod classify;
pub mod config;
mod conversation;
pub mod engine;
mod journal;
pub mod model;
pub mod plan;
mod service;
mod shape;
#[doc(hidden)]
pub mod trace;

pub use planrail_core::tool::ToolReply;
pub use planrail_core::{
    Attachment, AttachmentError, CallReport, CallState, Checked, ContextValues, ConversationContext,
    Decision, DecisionRecord, Decisions, EVALUATOR_VERSION, ErrorKind, Estimate, FailedAttempt,
    ModelCallReport, Notice, Outcome, PlanReport, Question, QuestionKind, Rejected, RejectionKind, Report,
    Request, RunId, Saved, Status, StepReport, StepState, Strategy, TaskId, Usage, Verdict, settings, sha256,
};
pub use planrail_lang::{Catalog, Diagnostic, Effect, SavedPlan, Tool, ToolSpec};
pub use planrail_mcp as mcp;
pub use planrail_mcp::RunSecrets;
pub use planrail_util::escape;
#[doc(hidden)]
pub use planrail_util::private_file;

pub use self::config::Config;
pub use self::conversation::load_earlier_turns;
pub use self::engine::{Builder, CallContext, Engine, Error, Function, Job, RunHandle, Update};
pub use self::journal::JournalError;
pub use self::service::{RunService, get_os_user_name};
