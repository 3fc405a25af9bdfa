//! Errors in loading a model.

use std::fmt::Display;
use std::io;
use std::path::{Path, PathBuf};

/// The reason that a model cannot be loaded.
#[derive(Debug, thiserror::Error)]
#[expect(missing_docs, reason = "each variant's message describes it and its fields")]
pub enum LoadError {
    /// The name matches no model, on disk or on the hub.
    #[error("{0}")]
    NotFound(String),
    #[error(
        "`{repo}` is gated: accept its terms on its Hugging Face page, then set `HF_TOKEN` to your access token"
    )]
    Gated { repo: String },
    #[error(
        "cannot reach the hub to download `{repo}`: {cause}. Check the network, or name a GGUF file or a \
         directory instead"
    )]
    Network { repo: String, cause: String },
    #[error("cannot download `{repo}`: {cause}")]
    Download { repo: String, cause: String },
    #[error("`{}` is corrupt or is not a model: {cause}. Delete it to get a fresh copy", path.display())]
    Corrupt { path: PathBuf, cause: String },
    #[error("{0} is not supported: the embedded model runs Llama, Qwen2 and Qwen3 chat models")]
    Unsupported(String),
    #[error("cannot use `{}`: {cause}", path.display())]
    Io { path: PathBuf, cause: io::Error },
}

impl LoadError {
    pub(crate) fn corrupt(path: &Path, cause: impl Display) -> Self {
        Self::Corrupt { path: path.to_owned(), cause: get_first_line(cause) }
    }

    pub(crate) fn io(path: &Path) -> impl FnOnce(io::Error) -> Self {
        move |cause| Self::Io { path: path.to_owned(), cause }
    }
}

/// The cause alone: candle and llguidance follow it with a backtrace or a dump of their state.
pub(crate) fn get_first_line(error: impl Display) -> String {
    error.to_string().lines().next().unwrap_or_default().to_owned()
}
