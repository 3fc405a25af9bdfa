//! The client's error types. A message that starts with "it" or "its" follows the server's name.

use std::io;
use std::path::PathBuf;
use std::time::Duration;

use thiserror::Error;

use crate::MAX_MESSAGE_BYTES;
use crate::http::describe_http_error;

/// The reason that a [`ServerConfig`](crate::config::ServerConfig) is invalid.
#[derive(Clone, Debug, PartialEq, Eq, Error)]
#[non_exhaustive]
pub enum ConfigError {
    /// The config's `unavailable` field is set.
    #[error("{0}")]
    Unavailable(String),
    /// A timeout is out of range.
    #[error("{0}")]
    InvalidTimeout(String),
    /// The `client_credentials` grant lacks a credential.
    #[error("the grant `client_credentials` needs a `client_id` and a `client_secret`")]
    MissingClientCredentials,
    /// Neither `command` nor `url` is set.
    #[error("it needs a `command` or a `url`")]
    MissingCommandOrUrl,
    /// Both `command` and `url` are set.
    #[error("it has both a `command` and a `url`; keep one")]
    CommandAndUrl,
    /// The transport requires this field.
    #[error("its `type` needs a `{0}`")]
    TransportMismatch(&'static str),
    /// `command` is blank.
    #[error("its `command` is empty")]
    EmptyCommand,
    /// `url` is not an HTTP URL.
    #[error("its `url` is not a URL that starts with `http://` or `https://`")]
    InvalidUrl,
    /// `${secret:NAME}` is outside `headers` and `env`.
    #[error(
        "`${{secret:NAME}}` works only in `headers` and `env`, since arguments and URLs are visible to others"
    )]
    MisplacedSecret,
    /// The header or variable with this name has a malformed `${secret:NAME}`.
    #[error("in `{0}`, the name in `${{secret:NAME}}` may have only letters, digits, `_`, `.` and `-`")]
    InvalidSecretName(String),
}

/// An error of a [`Servers`](crate::Servers) method.
#[derive(Debug, Error)]
#[non_exhaustive]
pub enum ServerError {
    /// No server has this name.
    #[error("the config has no server `{0}`")]
    Unknown(String),
    /// The key for definition hashes is not available.
    #[error("cannot read or create the key `{}`: {cause}", path.display())]
    DefinitionKey {
        /// The key file.
        path: PathBuf,
        /// The I/O error.
        cause: io::Error,
    },
    /// A session could not be stored or passed to a keeper process.
    #[error("{0}")]
    SessionHandoffFailed(io::Error),
}

/// An OAuth login has failed.
#[derive(Clone, Debug, PartialEq, Eq, Error)]
#[error("cannot log in to `{server}`: {reason}")]
pub struct LoginError {
    /// The server's name.
    pub server: String,
    /// The cause, with secrets redacted.
    pub reason: String,
}

/// The failure of one JSON-RPC request.
#[derive(Debug, Error)]
pub(crate) enum RequestError {
    #[error("{0}")]
    NotSent(String),
    /// The server may have handled the request.
    #[error("{0}")]
    NoResponse(String),
    /// The server responded with an error.
    #[error("{0}")]
    Rejected(String),
    /// HTTP 429, with the delay from its headers.
    #[error("{message}")]
    RateLimited { message: String, delay: Option<Duration> },
}

/// The failure to read a message from a transport.
#[derive(Debug, Error)]
pub(crate) enum ReadError {
    #[error("it sent a message over the limit of {} MiB", MAX_MESSAGE_BYTES >> 20)]
    TooLarge,
    #[error("{0}")]
    Failed(String),
}

impl From<reqwest::Error> for ReadError {
    fn from(error: reqwest::Error) -> Self {
        Self::Failed(describe_http_error(error))
    }
}

impl From<ConfigError> for String {
    fn from(error: ConfigError) -> Self {
        error.to_string()
    }
}

impl From<ServerError> for String {
    fn from(error: ServerError) -> Self {
        error.to_string()
    }
}
