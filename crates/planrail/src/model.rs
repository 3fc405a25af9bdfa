//! Models: the [`Model`] trait that a run calls, and the providers that implement it.

use std::sync::Arc;

pub use planrail_core::{ModelCapabilities, Models};
pub use planrail_models::*;

/// Creates the model that `config` names. It reads API keys from the environment, and does no I/O until the first request.
pub fn connect(config: &ModelConfig) -> Result<Arc<dyn Model>, ConnectError> {
    #[cfg(feature = "local")]
    if config.provider == "local" {
        return planrail_local::connect(config);
    }
    connect_with_fallback(config, connect)
}
