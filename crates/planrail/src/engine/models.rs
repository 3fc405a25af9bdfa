//! Assigns a model to each role.

use std::collections::HashMap;
use std::sync::{Arc, LazyLock};

use planrail_core::ModelCapabilities;
use planrail_core::model::Role;

use super::Error;
use crate::config::Config;
use crate::model::{ConnectError, Model, ModelConfig, connect};

pub(super) const ROLES: [Role; 3] = [Role::Planner, Role::Ask, Role::Writer];

type ConnectResult = Result<Arc<dyn Model>, ConnectError>;

pub(super) enum ModelSource {
    /// Connected on first use, so that a missing key stops only what needs the model.
    Provider(Box<ModelConfig>, LazyLock<ConnectResult, Box<dyn FnOnce() -> ConnectResult + Send>>),
    Custom(Arc<dyn Model>),
}

pub(super) struct Models {
    sources: HashMap<Role, Arc<ModelSource>>,
    /// If set, replaces the capabilities that the sources report.
    pub capabilities_override: Option<planrail_core::Models>,
}

impl ModelSource {
    pub fn from_config(config: ModelConfig) -> Arc<Self> {
        Arc::new(Self::Provider(Box::new(config.clone()), LazyLock::new(Box::new(move || connect(&config)))))
    }
}

impl Models {
    pub fn new(mut sources: HashMap<Role, Arc<ModelSource>>, config: &Config) -> Self {
        let default_source = config.model.clone().map(ModelSource::from_config);
        for (role, role_config) in
            ROLES.into_iter().zip([&config.models.planner, &config.models.ask, &config.models.writer])
        {
            if let Some(source) =
                role_config.clone().map(ModelSource::from_config).or_else(|| default_source.clone())
            {
                sources.entry(role).or_insert(source);
            }
        }
        Self { sources, capabilities_override: None }
    }

    pub fn get(&self, role: Role) -> Result<Arc<dyn Model>, Error> {
        match self.get_source(role).ok_or(Error::NoModel)? {
            ModelSource::Provider(_, model) => (**model).clone().map_err(|error| Error::Setup(error.0)),
            ModelSource::Custom(model) => Ok(model.clone()),
        }
    }

    pub fn get_config(&self, role: Role) -> Option<&ModelConfig> {
        match self.get_source(role)? {
            ModelSource::Provider(config, _) => Some(config),
            ModelSource::Custom(_) => None,
        }
    }

    /// Fails unless every role has a usable model.
    pub fn check_all_roles(&self) -> Result<(), Error> {
        ROLES.into_iter().try_for_each(|role| self.get(role).map(drop))
    }

    pub fn get_capabilities(&self) -> Option<planrail_core::Models> {
        let [planner, ask, writer] = ROLES.map(|role| {
            let model = self.get(role).ok();
            self.get_source(role)?;
            let config = self.get_config(role);
            Some(ModelCapabilities {
                supports_grammar: model.as_ref().is_some_and(|model| model.supports_grammar()),
                is_small: config.is_some_and(ModelConfig::is_small),
                context_tokens: config.and_then(|config| config.context),
                max_tokens: config.and_then(|config| config.max_tokens),
                default_max_tokens: model.and_then(|model| model.get_default_max_tokens()),
                prices: config.and_then(|config| config.prices),
            })
        });
        self.capabilities_override
            .or_else(|| Some(planrail_core::Models { planner: planner?, ask: ask?, writer: writer? }))
    }

    /// A role without its own model uses another role's.
    fn get_source(&self, role: Role) -> Option<&ModelSource> {
        [role].iter().chain(&ROLES).find_map(|role| self.sources.get(role)).map(Arc::as_ref)
    }
}
