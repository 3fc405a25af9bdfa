//! The gateway's errors.

use rmcp::service::ServerInitializeError;

pub(super) type Result<T, E = ToolError> = std::result::Result<T, E>;

/// Why [`Gateway::serve_stdio`](super::Gateway::serve_stdio) failed.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum ServeError {
    #[error("no MCP client completed the handshake on standard input")]
    Initialize(#[source] Box<ServerInitializeError>),
    #[error("the gateway's service task failed")]
    Task(#[from] tokio::task::JoinError),
}

/// Why a call to a gateway tool failed. The calling model reads the message.
#[derive(Debug, thiserror::Error)]
pub(super) enum ToolError {
    #[error("bad arguments: {0}")]
    InvalidArguments(serde_json::Error),
    #[error("bad arguments: `{tool}` has no parameter `{parameter:.80}`")]
    UnknownParameter { tool: String, parameter: String },
    #[error(
        "bad arguments: `{0}` has a number past 64 bits, which would be rounded; call this tool from run_plan"
    )]
    NumberOutOfRange(String),
    #[error("bad `requestState`: {0}")]
    InvalidRequestState(serde_json::Error),
    #[error("there is no run `{0:.40}`: give the whole id that started it")]
    NoSuchRun(String),
    #[error("`offset` is {offset}, but the value's JSON has only {size} bytes")]
    OffsetOutOfRange { offset: usize, size: usize },
    #[error("the request was cancelled")]
    Cancelled,
    #[error(transparent)]
    Engine(#[from] planrail::Error),
    #[error(transparent)]
    Json(#[from] serde_json::Error),
}
