//! The purpose of a model call, with the state that handles its reply.

use planrail_lang::{ErrorClass, RuntimeError};
use serde_json::Value as Json;

use super::{AnswerWriter, CallIndex, ExploreLoop, PlanStream};
use crate::model::Turn;

/// How many times a request that overflowed the context window is compacted further and sent again.
pub const MAX_OVERFLOW_RETRIES: u32 = 3;

/// A job owns its state, so a reply cannot arrive for state that no longer exists.
pub enum Job {
    SelectTools,
    Plan(Box<PlanStream>),
    /// `is_retry` after a reply that did not fit the schema `result_schema`.
    Ask {
        call_index: CallIndex,
        result_schema: Json,
        is_retry: bool,
    },
    /// A model's verdict on a JSON plan's `success_check`, which is in natural language.
    Judge(CallIndex),
    Explore(Box<ExploreLoop>),
    Answer(Box<AnswerWriter>),
}

pub type JobReply = Result<Turn, ReplyError>;

/// Why a job has no usable reply.
pub enum ReplyError {
    Overflow(String),
    Truncated { max_tokens: u32 },
}

impl ReplyError {
    pub fn to_runtime_error(&self) -> RuntimeError {
        let error = RuntimeError::new(ErrorClass::Tool, self.summarize());
        if let Self::Overflow(detail) = self { error.with_detail(detail) } else { error }
    }

    pub fn describe(&self) -> String {
        match self {
            Self::Overflow(detail) => format!("{}: {detail}", self.summarize()),
            Self::Truncated { .. } => self.summarize(),
        }
    }

    fn summarize(&self) -> String {
        match self {
            Self::Overflow(_) => "the prompt is too large for the model's window".to_owned(),
            Self::Truncated { max_tokens } => format!(
                "the model's reply was cut off at its output limit of {max_tokens} tokens (`max_tokens`)"
            ),
        }
    }
}
