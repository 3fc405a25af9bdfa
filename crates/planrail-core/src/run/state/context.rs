//! The inputs of a run.

use std::sync::{Arc, OnceLock};

use planrail_lang::{Catalog, CheckInputs};

use crate::model::Role;
use crate::policy::Bindings;
use crate::policy::url::LiteralUrls;
use crate::protocol::{ModelCapabilities, Models, Request, RunId};

pub struct RunContext {
    pub id: RunId,
    /// The start time in RFC 3339.
    pub now: String,
    pub request: Request,
    /// The config's instructions, then the request's.
    pub instructions: String,
    pub catalog: Arc<Catalog>,
    pub bindings: Bindings,
    pub sequential_servers: Vec<String>,
    /// As of the last start or resume.
    pub models: Option<Models>,
    /// A cache of the URLs in the goal.
    pub goal_urls: OnceLock<LiteralUrls>,
}

impl RunContext {
    pub fn goal(&self) -> &str {
        self.request.goal.as_deref().unwrap_or_default()
    }

    /// The inputs of a check that every plan of the run has.
    pub fn create_check_inputs(&self) -> CheckInputs {
        CheckInputs {
            now: self.now.clone(),
            context: self.request.decode_context().ok(),
            ..CheckInputs::default()
        }
    }

    pub fn get_capabilities(&self, role: Role) -> ModelCapabilities {
        self.models.map_or_else(ModelCapabilities::default, |models| match role {
            Role::Planner => models.planner,
            Role::Ask => models.ask,
            Role::Writer => models.writer,
        })
    }

    /// Whether the planner gets the prompt for small models. The grammar covers only that prompt's language.
    pub fn has_small_planner(&self) -> bool {
        let planner = self.get_capabilities(Role::Planner);
        planner.is_small || planner.supports_grammar
    }

    /// The context window for `role` in tokens, or `u32::MAX` if it is unknown.
    pub fn get_window_tokens(&self, role: Role) -> u64 {
        self.get_capabilities(role).context_tokens.unwrap_or(u32::MAX).into()
    }

    /// The bytes that the planner's prompt may take beside `fixed_tokens`.
    /// A quarter of the window is reserved for the reply and for the error of the estimate.
    pub fn get_prompt_bytes(&self, fixed_tokens: u64) -> usize {
        let tokens = (self.get_window_tokens(Role::Planner) * 3 / 4).saturating_sub(fixed_tokens);
        usize::try_from(tokens * 4).unwrap_or(usize::MAX)
    }

    /// The maximum size of the results in one message to the planner or to `explore`.
    pub fn get_max_result_bytes(&self) -> usize {
        MAX_RESULT_BYTES.min(self.get_window_tokens(Role::Planner) as usize)
    }
}

pub const MAX_RESULT_BYTES: usize = 24_000;
