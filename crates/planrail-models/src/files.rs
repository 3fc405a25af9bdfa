//! Handles a model that cannot read the images or PDFs of a request.

use std::borrow::Cow;

use super::dialect::Dialect;
use super::error::{ErrorKind, ProviderError, contains_any};
use super::{ModelConfig, ModelRequest};

/// These show that an error is about a request's files, whatever its status. llama.cpp uses HTTP 500 and OpenRouter 404.
const FILE_ERROR_PHRASES: &[&str] = &["image", "vision", "multimodal", "multi-modal", "mmproj", "pdf"];

/// Applies `config.vision` to `request`, and rejects a file that `dialect` has no format for.
pub(super) fn prepare_files<'a>(
    request: &'a ModelRequest,
    config: &ModelConfig,
    dialect: Dialect,
) -> Result<Cow<'a, ModelRequest>, ProviderError> {
    if config.vision == Some(false) && request.list_files().next().is_some() {
        Ok(Cow::Owned(request.clone().without_files()))
    } else if dialect == Dialect::Ollama && request.list_files().any(|file| file.is_pdf()) {
        Err(ProviderError::new(
            ErrorKind::FilesRejected,
            "cannot read a PDF, since Ollama accepts only images",
        ))
    } else {
        Ok(Cow::Borrowed(request))
    }
}

/// Whether `failure` names the files of `request` as its cause.
pub(super) fn is_file_rejection(failure: &ProviderError, request: &ModelRequest) -> bool {
    let message = failure.message.to_lowercase();
    request.list_files().next().is_some()
        && match failure.kind {
            ErrorKind::InvalidRequest | ErrorKind::Permanent => contains_any(&message, FILE_ERROR_PHRASES),
            // A model's name may contain one of the phrases.
            ErrorKind::NotFound | ErrorKind::Transient(_) => {
                contains_any(&message, FILE_ERROR_PHRASES)
                    && contains_any(&message, &["support", "image input"])
            }
            _ => false,
        }
}
