//! A model with a strategy: one row of the comparison.

use std::sync::Arc;

use planrail::model::Models;
use planrail::model::Role;
use serde::{Deserialize, Serialize};

use planrail::Config;
use planrail::model::{Model, ModelConfig};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, clap::ValueEnum)]
#[serde(rename_all = "snake_case")]
pub enum EvalStrategy {
    /// One plan, with unconstrained decoding
    Plan,
    /// One plan, with decoding constrained to the plan grammar
    Grammar,
    /// One call at a time, through the provider's tool calling
    React,
}

#[derive(Clone)]
pub struct Candidate {
    pub model: String,
    pub strategy: EvalStrategy,
    pub(super) capabilities: Models,
    pub(super) source: Source,
}

#[derive(Clone)]
pub(super) enum Source {
    /// The planner, `ask` and the writer.
    Live([Arc<dyn Model>; 3]),
    Recorded(super::recording::ExchangesByTask),
}

impl Candidate {
    /// Returns a candidate for each strategy that the config's models support. `model` replaces them in every role.
    pub fn list_for_config(
        config: &Config,
        model: Option<ModelConfig>,
    ) -> Result<Vec<Self>, planrail::Error> {
        let roles = [&config.models.planner, &config.model, &config.models.ask, &config.models.writer];
        let name = model
            .iter()
            .chain(roles.into_iter().flatten())
            .next()
            .ok_or(planrail::Error::NoModel)?
            .to_string();
        let builder = planrail::Engine::builder().config(config.clone());
        let engine = model.into_iter().fold(builder, planrail::Builder::model).build()?;
        let models = [engine.model(Role::Planner)?, engine.model(Role::Ask)?, engine.model(Role::Writer)?];
        let capabilities = engine.get_model_capabilities().ok_or(planrail::Error::NoModel)?;
        let strategies = [EvalStrategy::Plan, EvalStrategy::Grammar, EvalStrategy::React].into_iter();
        let candidates = strategies
            .filter(|strategy| *strategy != EvalStrategy::Grammar || capabilities.planner.supports_grammar)
            .map(|strategy| {
                let mut capabilities = capabilities;
                capabilities.planner.supports_grammar &= strategy != EvalStrategy::Plan;
                Self { model: name.clone(), strategy, capabilities, source: Source::Live(models.clone()) }
            });
        Ok(candidates.collect())
    }

    /// A name such as `ollama:qwen3:8b react`.
    pub fn name(&self) -> String {
        format!("{} {}", self.model, self.strategy)
    }
}

impl std::fmt::Display for EvalStrategy {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str(match self {
            Self::Plan => "plan",
            Self::Grammar => "grammar",
            Self::React => "react",
        })
    }
}
