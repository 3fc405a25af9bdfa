//! Builds an [`Engine`].

use std::collections::HashMap;
use std::path::PathBuf;
use std::sync::Arc;

use planrail_core::model::Role;
use planrail_core::settings::{Limits, ToolSettings};
use tokio::sync::{OnceCell, watch};
use tokio_util::sync::CancellationToken;

use super::models::{ModelSource, Models, ROLES};
use super::policy::{BuilderSettings, Policy};
use super::scope::Scope;
use super::secret_store::SecretStore;
use super::shape_store::ShapeStore;
use super::tool_registry::ToolRegistry;
use super::{CommandExecutor, Engine, Error, Function, RunOrigin, Shared};
use crate::config::Config;
use crate::model::{Model, ModelConfig};

/// Configures an [`Engine`].
#[derive(Default)]
pub struct Builder {
    config: Config,
    home: Option<PathBuf>,
    owner: Option<String>,
    models: HashMap<Role, Arc<ModelSource>>,
    functions: Vec<Function>,
    overrides: BuilderSettings,
    reloads_config: bool,
    keeper_program: Option<PathBuf>,
    releases_sleeping_runs: bool,
    ignores_learned_shapes: bool,
    interrupt: CancellationToken,
    model_capabilities: Option<planrail_core::Models>,
}

impl Builder {
    /// Sets servers, models, tool settings, rules and limits. The builder's other methods take precedence.
    pub fn config(mut self, config: Config) -> Self {
        self.config = config;
        self
    }

    /// Reads the config's file again whenever a run starts or resumes, so that a long-lived engine follows edits to
    /// its tool settings, trust, rules and limits. Those parts of the [`Config`] value itself are then ignored.
    pub fn reload_config(mut self) -> Self {
        self.reloads_config = true;
        self
    }

    /// Hands the server sessions that a waiting run has changed to a detached `program`, which is a `planrail` binary,
    /// so that another process can continue them. Use it only for an engine that drives one run at a time.
    pub fn keep_sessions_with(mut self, program: impl Into<PathBuf>) -> Self {
        self.keeper_program = Some(program.into());
        self
    }

    /// Stops driving a run at a sleep longer than `limits.long_sleep_seconds`. Its outcome is then `Running` with a
    /// `wake_time`, and [`Engine::resume`] continues it. By default, the engine waits for the wake time.
    pub fn release_sleeping_runs(mut self) -> Self {
        self.releases_sleeping_runs = true;
        self
    }

    /// Neither learns result shapes nor shows learned ones to the planner, so that no run depends on an earlier one.
    pub fn ignore_learned_shapes(mut self) -> Self {
        self.ignores_learned_shapes = true;
        self
    }

    /// Interrupts every run as soon as `token` is cancelled, from any thread. Call [`Engine::shutdown`] afterwards.
    pub fn interrupt_on(mut self, token: CancellationToken) -> Self {
        self.interrupt = token;
        self
    }

    /// Sets the journal's directory. The default is `PLANRAIL_HOME`, or else the platform's data directory.
    pub fn home(mut self, home: impl Into<PathBuf>) -> Self {
        self.home = Some(home.into());
        self
    }

    /// Names a service that outlives its process, so that it finds its runs again with [`Engine::abandoned`].
    pub fn owner(mut self, owner: impl Into<String>) -> Self {
        self.owner = Some(owner.into());
        self
    }

    /// Sets a provider's model for every role, as `--model` does.
    pub fn model(self, model: ModelConfig) -> Self {
        self.assign_model(&ROLES, ModelSource::from_config(model))
    }

    /// Sets a provider's model for one role.
    pub fn model_for(self, role: Role, model: ModelConfig) -> Self {
        self.assign_model(&[role], ModelSource::from_config(model))
    }

    /// Your own model, for every role.
    pub fn custom_model(self, model: Arc<dyn Model>) -> Self {
        self.assign_model(&ROLES, Arc::new(ModelSource::Custom(model)))
    }

    /// Sets your own model for one role.
    pub fn custom_model_for(self, role: Role, model: Arc<dyn Model>) -> Self {
        self.assign_model(&[role], Arc::new(ModelSource::Custom(model)))
    }

    /// Overrides the context windows, prices and grammar support that runs assume, for a custom model that wraps
    /// others.
    pub fn model_capabilities(mut self, capabilities: planrail_core::Models) -> Self {
        self.model_capabilities = Some(capabilities);
        self
    }

    /// Adds an in-process tool.
    pub fn function(mut self, function: Function) -> Self {
        self.functions.push(function);
        self
    }

    /// As an entry in the config's `tools`, which it replaces.
    pub fn tool_settings(mut self, pattern: impl Into<String>, settings: ToolSettings) -> Self {
        self.overrides.tools.push((pattern.into(), settings));
        self
    }

    /// Lets this server's results steer an allowed write. For functions, see [`Function::SERVER`].
    pub fn trust(mut self, server: impl Into<String>) -> Self {
        self.overrides.trusted.push(server.into());
        self
    }

    /// Replaces the config's limits.
    pub fn limits(mut self, limits: Limits) -> Self {
        self.overrides.limits = Some(limits);
        self
    }

    /// Builds the engine without I/O: servers, models and the journal are opened on first use.
    pub fn build(self) -> Result<Engine, Error> {
        let home = resolve_home(self.home)?;
        let policy = Policy::new(&self.config, self.overrides, self.reloads_config)?;
        let mut models = Models::new(self.models, &self.config);
        models.capabilities_override = self.model_capabilities;
        let registry = ToolRegistry::new(self.config.servers, self.functions, &home)?;
        for config in ROLES.into_iter().filter_map(|role| models.get_config(role)) {
            config.list_api_keys().iter().for_each(|(name, key)| registry.servers.add_secret(name, key));
        }
        let shutdown_token = self.interrupt.child_token();
        let shared = Shared {
            shapes: (!self.ignores_learned_shapes).then(|| ShapeStore::new(&home)),
            home,
            owner: self.owner,
            origin: RunOrigin::capture(self.config.path.as_deref()),
            keeper_program: self.keeper_program,
            releases_sleeping_runs: self.releases_sleeping_runs,
            secret_store: SecretStore::new(self.config.secret_command),
            run_cache: Default::default(),
            journal: OnceCell::new(),
            policy,
            on_waiting: self.config.on_waiting,
            plans: self.config.plans,
            shutdown_token,
            drivers: watch::Sender::new(()),
        };
        Ok(Engine(Arc::new(Scope::new_root(CommandExecutor::new(registry, models), shared))))
    }

    fn assign_model(mut self, roles: &[Role], source: Arc<ModelSource>) -> Self {
        self.models.extend(roles.iter().map(|&role| (role, source.clone())));
        self
    }
}

/// Returns the absolute journal directory: `explicit_home`, else `PLANRAIL_HOME`, else the platform's data directory.
pub fn resolve_home(explicit_home: Option<PathBuf>) -> Result<PathBuf, Error> {
    let home = explicit_home
        .or_else(|| std::env::var_os("PLANRAIL_HOME").filter(|home| !home.is_empty()).map(PathBuf::from))
        .or_else(|| Some(dirs::data_local_dir()?.join("planrail")))
        .ok_or_else(|| {
            Error::Setup("there is no data directory for the journal: set `PLANRAIL_HOME`".into())
        })?;
    std::path::absolute(&home)
        .map_err(|error| Error::Setup(format!("`{}` cannot be Planrail's home: {error}", home.display())))
}
