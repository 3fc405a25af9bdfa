//! A model that passes its requests to another while it is unavailable.

use std::sync::{Arc, Mutex};
use std::time::Duration;

use futures::FutureExt;
use futures::future::BoxFuture;
use planrail_util::lock;
use tokio::time::Instant;

use super::http_model::{HttpModel, Sink};
use super::{Delta, Model, ModelConfig, ModelError, ModelReply, ModelRequest};

/// After a failure, requests skip the primary model for this time, so that each does not wait for its retries.
const COOLDOWN: Duration = Duration::from_secs(60);

pub(super) struct FallbackModel {
    primary: HttpModel,
    fallback: Arc<dyn Model>,
    fallback_config: ModelConfig,
    /// The primary model's last failure, and its time.
    last_failure: Mutex<Option<(String, Instant)>>,
}

impl FallbackModel {
    pub fn new(primary: HttpModel, fallback: Arc<dyn Model>, fallback_config: ModelConfig) -> Self {
        Self { primary, fallback, fallback_config, last_failure: Mutex::default() }
    }

    async fn send_request(&self, request: &ModelRequest, sink: Sink<'_>) -> Result<ModelReply, ModelError> {
        let recent_failure = lock(&self.last_failure).clone().filter(|(_, time)| time.elapsed() < COOLDOWN);
        let mut has_text = false;
        let reason = match recent_failure {
            Some((reason, _)) => reason,
            None => {
                let mut forward = |delta| {
                    has_text = matches!(delta, Delta::Text(_)) || has_text && delta != Delta::Restart;
                    sink(delta);
                };
                let failure = match self.primary.send_with_retries(request, &mut forward).await {
                    Ok(reply) => return Ok(reply),
                    Err(failure) if failure.kind.is_unavailable() => failure,
                    Err(failure) => return Err(self.primary.convert_error(&failure)),
                };
                let reason = self.primary.convert_error(&failure).to_string();
                *lock(&self.last_failure) = Some((reason.clone(), Instant::now()));
                reason
            }
        };
        let reason = reason.trim_end_matches('.');
        sink(Delta::AttemptFailed(format!(
            "{reason}. The fallback `{}` gets the request",
            self.fallback_config
        )));
        if has_text {
            sink(Delta::Restart);
        }
        match self.fallback.complete(request, sink).await {
            Ok(reply) => Ok(ModelReply { prices: reply.prices.or(self.fallback_config.prices), ..reply }),
            Err(ModelError::Failed(error)) => {
                *lock(&self.last_failure) = None;
                Err(ModelError::Failed(format!("{reason}. Its fallback also failed: {error}")))
            }
            Err(overflow) => Err(overflow),
        }
    }
}

impl Model for FallbackModel {
    fn complete<'a>(
        &'a self,
        request: &'a ModelRequest,
        sink: Sink<'a>,
    ) -> BoxFuture<'a, Result<ModelReply, ModelError>> {
        self.send_request(request, sink).boxed()
    }

    fn supports_grammar(&self) -> bool {
        self.primary.supports_grammar()
    }

    fn get_default_max_tokens(&self) -> Option<u32> {
        self.primary.get_default_max_tokens()
    }
}
