//! Models: the trait that a run calls, and the providers behind it.
#![warn(missing_docs)]
#![expect(clippy::indexing_slicing, reason = "indexing a JSON value returns null for a missing field")]

mod config;
mod credentials;
mod dialect;
mod endpoint;
mod error;
mod events;
mod fallback;
mod files;
mod http_model;
mod json;
mod prompt;
mod provider;
mod quirks;
mod schema;
mod strict_schema;

use std::sync::Arc;

use futures::future::BoxFuture;
pub use planrail_core::Attachment;
pub use planrail_core::model::{
    Form, Message, ModelError, ModelReply, ModelRequest, OfferedTool, ReplyDetails, RequestedCall, Role,
    Tokens, Turn,
};

pub use self::config::{ConnectError, Effort, ModelConfig};

/// Creates the model that `config` names. It reads API keys from the environment, and does no I/O until the first
/// request.
pub fn connect(config: &ModelConfig) -> Result<Arc<dyn Model>, ConnectError> {
    connect_with_fallback(config, connect)
}

/// As [`connect`], with the function that creates the model of `config.fallback`.
pub fn connect_with_fallback(
    config: &ModelConfig,
    connect_fallback: fn(&ModelConfig) -> Result<Arc<dyn Model>, ConnectError>,
) -> Result<Arc<dyn Model>, ConnectError> {
    config.validate()?;
    if config.provider == "local" {
        return Err(ConnectError(format!(
            "`{config}` needs the embedded model, which this build lacks: build with `--features local`"
        )));
    }
    let model = http_model::HttpModel::new(config)?;
    Ok(match config.fallback.as_deref() {
        Some(fallback) => {
            Arc::new(fallback::FallbackModel::new(model, connect_fallback(fallback)?, fallback.clone()))
        }
        None => Arc::new(model),
    })
}

/// A language model. Implement it to add a provider.
pub trait Model: Send + Sync {
    /// Answers one request, passing the reply's text to `sink` as it arrives.
    ///
    /// The deltas since the last [`Delta::Restart`] concatenate to the reply's text. An error is final: transient
    /// errors have already been retried. Dropping the future cancels the request.
    fn complete<'a>(
        &'a self,
        request: &'a ModelRequest,
        sink: &'a mut (dyn FnMut(Delta) + Send),
    ) -> BoxFuture<'a, Result<ModelReply, ModelError>>;

    /// Whether the model constrains decoding to a [`Form::Grammar`]. Otherwise no grammar is built.
    fn supports_grammar(&self) -> bool {
        false
    }

    /// The `max_tokens` that a run should request if the config sets none. A model that reasons needs a large one.
    fn get_default_max_tokens(&self) -> Option<u32> {
        None
    }
}

/// An update to a reply that is being streamed.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Delta {
    /// The next part of the reply's text.
    Text(String),
    /// An attempt failed with this error, and another follows. It goes into the run's transcript.
    AttemptFailed(String),
    /// The request is being retried, so the text so far must be discarded.
    Restart,
}
