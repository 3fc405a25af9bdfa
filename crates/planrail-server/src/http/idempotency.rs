//! The `Idempotency-Key` header.
//!
//! A keyed run's id is a hash of its requester and key, followed by a hash of its request. The run itself is therefore the
//! only stored state, and the key is valid across restarts and servers for as long as that run is stored.

use axum::extract::FromRequestParts;
use axum::http::StatusCode;
use axum::http::request::Parts;
use planrail::{Error, Outcome, RunId, RunService, sha256};
use serde_json::json;

use super::ApiError;

pub const HEADER_NAME: &str = "Idempotency-Key";
pub const MAX_KEY_LENGTH: usize = 255;

/// Extracts the optional header.
pub struct IdempotencyKey(Option<String>);

/// The id of the run that a keyed request starts.
pub struct KeyedRunId {
    /// Depends on the requester and the key.
    pub prefix: String,
    pub id: RunId,
}

impl IdempotencyKey {
    /// `request` identifies the request's content. It must contain no secret, since its hash is public.
    pub fn derive_run_id(&self, requester: &str, request: impl FnOnce() -> String) -> Option<KeyedRunId> {
        let prefix = format!("k{:.18}", sha256(json!([requester, self.0.as_ref()?]).to_string()));
        Some(KeyedRunId { id: RunId(format!("{prefix}{:.7}", sha256(request()))), prefix })
    }
}

impl KeyedRunId {
    /// Returns the run that an earlier request with this key started. Fails if that request had other content.
    pub async fn find_existing_run(&self, service: &dyn RunService) -> Result<Option<Outcome>, ApiError> {
        let mut candidates = vec![self.prefix.clone(), self.id.0.clone()];
        while let Some(candidate) = candidates.pop() {
            match service.get_outcome(&candidate).await {
                Ok(outcome) if outcome.run == self.id => return Ok(Some(outcome)),
                Ok(Outcome { run, .. }) => {
                    let message =
                        format!("this `{HEADER_NAME}` started run `{run}` with a different request");
                    return Err(ApiError::new(StatusCode::UNPROCESSABLE_ENTITY, message));
                }
                // On Temporal, a rejected job leaves a workflow that matches the prefix and is not a run.
                Err(Error::AmbiguousRun { matches, .. }) => {
                    candidates.extend(matches.into_iter().map(|id| id.0))
                }
                Err(Error::NoSuchRun(_)) => {}
                Err(error) => return Err(error.into()),
            }
        }
        Ok(None)
    }
}

impl<S: Sync> FromRequestParts<S> for IdempotencyKey {
    type Rejection = ApiError;

    async fn from_request_parts(parts: &mut Parts, _: &S) -> Result<Self, ApiError> {
        let Some(value) = parts.headers.get(HEADER_NAME) else { return Ok(Self(None)) };
        match value.to_str() {
            Ok(key) if (1..=MAX_KEY_LENGTH).contains(&key.len()) => Ok(Self(Some(key.to_owned()))),
            _ => Err(ApiError::bad_request(format!(
                "`{HEADER_NAME}` must be 1 to {MAX_KEY_LENGTH} ASCII characters"
            ))),
        }
    }
}
