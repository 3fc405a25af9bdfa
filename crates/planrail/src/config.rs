//! The config file: the standard `mcpServers` file, plus Planrail's own keys.
//!
//! Other MCP clients share that file. Their keys are ignored unless they exclude tools or servers, and a misspelled
//! Planrail key is an error.

mod edit;
mod env_file;
mod import;
mod instructions;
mod keys;
mod search;
mod source;
mod tool_filter;
mod variables;

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use planrail_core::settings::{Limits, Settings, ToolSettings};
use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::{Value as Json, json};

pub use self::edit::{set_stateful, set_tool_settings};
pub use self::import::ClientServers;
pub use self::instructions::Instructions;
pub use self::search::find_config_file;
use self::source::Source;
pub use self::source::{ConfigError, Problem};
use self::variables::Variables;
use crate::model::ModelConfig;
pub use planrail_mcp::config::{Grant, OAuthConfig, ServerConfig, ToolFilter, Transport};

/// The default name of the config file.
pub const DEFAULT_PATH: &str = "planrail.json";

/// Planrail's config.
#[derive(Clone, Debug, Default, Deserialize, JsonSchema)]
#[serde(default, expecting = "an object")]
pub struct Config {
    /// The MCP servers, by name.
    #[serde(rename = "mcpServers", alias = "servers")]
    pub servers: BTreeMap<String, ServerConfig>,
    /// The model for every role that `models` does not name.
    pub model: Option<ModelConfig>,
    /// A model for each role.
    pub models: Models,
    /// Settings by `server.tool`, a bare tool name, or a pattern with `*`.
    pub tools: BTreeMap<String, ToolSettings>,
    /// Expressions over `calls(TOOL)` that every plan must keep true.
    pub rules: Vec<String>,
    /// Hard limits for one run.
    pub limits: Limits,
    /// Saved plan files, each of which plans may call as a tool.
    pub plans: Vec<PathBuf>,
    /// A program and its arguments, executed when a run starts to wait for user input.
    pub on_waiting: Vec<String>,
    /// A program and its arguments, which prints the value of a `${secret:NAME}` that a run was not given.
    pub secret_command: Vec<String>,
    /// Standing text for the planner, `explore` and the writer, or `{"file": PATH}`. It outranks the goal.
    pub instructions: Instructions,
    /// The names of the servers that the file defines and disables.
    #[serde(skip)]
    pub disabled_servers: Vec<String>,
    /// The file that this config was loaded from.
    #[serde(skip)]
    pub path: Option<PathBuf>,
}

/// Per-role overrides of `model`.
#[derive(Clone, Debug, Default, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields, expecting = "an object with `planner`, `ask` or `writer`")]
pub struct Models {
    /// Writes and repairs plans.
    pub planner: Option<ModelConfig>,
    /// Answers `ask`.
    pub ask: Option<ModelConfig>,
    /// Writes the answer.
    pub writer: Option<ModelConfig>,
}

impl Config {
    /// Reads a file, and expands variables from this process's environment. Disabled servers are omitted.
    pub fn load(path: impl AsRef<Path>) -> Result<Self, ConfigError> {
        Self::load_with(path, |name| std::env::var(name).ok())
    }

    /// As [`Config::load`], with variables from `environment`.
    pub fn load_with(
        path: impl AsRef<Path>,
        environment: impl Fn(&str) -> Option<String>,
    ) -> Result<Self, ConfigError> {
        let path = path.as_ref();
        let text =
            std::fs::read_to_string(path).map_err(|error| ConfigError::from_read_error(path, error))?;
        Ok(Self { path: Some(path.to_owned()), ..Self::parse_with(path, &text, environment)? })
    }

    /// As [`Config::load`], for `text` in memory. Errors use `name` as its path.
    pub fn parse(name: &str, text: &str) -> Result<Self, ConfigError> {
        Self::parse_with(Path::new(name), text, |name| std::env::var(name).ok())
    }

    fn parse_with(
        path: &Path,
        text: &str,
        environment: impl Fn(&str) -> Option<String>,
    ) -> Result<Self, ConfigError> {
        let mut source = Source::parse(path, text)?;
        keys::check_keys(&mut source, &Self::json_schema());
        source.check_problems()?;

        let mut config: Self = source.deserialize()?;
        let root: Json = source.deserialize()?;
        tool_filter::apply_filters(&root, &mut config.servers, &mut source);
        let variables = Variables::new(&source, &environment);
        let is_disabled = |server: &ServerConfig| server.disabled || !server.enabled;
        for (name, server) in config.servers.iter_mut().filter(|(_, server)| !is_disabled(server)) {
            let entry = import::get_server_entries(&root).and_then(|entries| entries.get(name));
            let result = match entry.and_then(|entry| Some((entry, entry.get("from")?))) {
                Some((entry, Json::String(path))) => {
                    import::import_server(server, name, entry, &variables.resolve_path(path), &variables);
                    Ok(())
                }
                Some(_) => Err("`from` must be the path of a config file".to_owned()),
                None => variables.expand_server(server),
            };
            if let Err(message) = result {
                source.add_problem_at_key(&["mcpServers", name], format!("server `{name}`: {message}"));
            }
        }
        let disabled = config.servers.extract_if(.., |_, server| is_disabled(server));
        config.disabled_servers = disabled.map(|(name, _)| name).collect();
        for plan in &mut config.plans {
            *plan = variables.resolve_path(&plan.to_string_lossy());
        }
        if let Instructions::File { file } = &mut config.instructions {
            *file = variables.resolve_path(&file.to_string_lossy());
        }
        if let Err(message) = config.instructions.read_text() {
            source.add_problem_at_key(&["instructions"], message);
        }
        let Models { planner, ask, writer } = &mut config.models;
        for model in [&mut config.model, planner, ask, writer].into_iter().flatten() {
            variables.expand_model(model);
        }
        check_limits(&config.limits, &mut source);
        source.check_problems()?;
        Ok(config)
    }

    /// Parses `text` as [`Config::parse`] does, and merges it over this config.
    ///
    /// Its servers, tool settings, models and limits replace those with the same key, and its `model` applies to every
    /// role that its `models` omits. Its rules and plans are appended.
    pub fn merge_text(mut self, name: &str, text: &str) -> Result<Self, ConfigError> {
        let overrides = Self::parse(name, text)?;
        self.servers.extend(overrides.servers);
        self.tools.extend(overrides.tools);
        self.rules.extend(overrides.rules);
        self.plans.extend(overrides.plans);
        if overrides.instructions != Instructions::default() {
            self.instructions = overrides.instructions;
        }
        if !overrides.secret_command.is_empty() {
            self.secret_command = overrides.secret_command;
        }
        if !overrides.on_waiting.is_empty() {
            self.on_waiting = overrides.on_waiting;
        }
        if overrides.model.is_some() {
            (self.model, self.models) = (overrides.model, Models::default());
        }
        self.models.planner = overrides.models.planner.or(self.models.planner);
        self.models.ask = overrides.models.ask.or(self.models.ask);
        self.models.writer = overrides.models.writer.or(self.models.writer);
        // `overrides.limits` cannot distinguish an omitted key from one that is set to its default.
        if let (Json::Object(mut limits), Some(Json::Object(changes))) =
            (json!(self.limits), parse_file::<Json>(name.as_ref(), text)?.get("limits"))
        {
            limits.extend(changes.clone());
            self.limits = parse_file(name.as_ref(), &Json::Object(limits).to_string())?;
        }
        Ok(self)
    }

    /// Returns the configured model with the provider and name of `requested`, if there is one. Otherwise returns
    /// `requested` with the connection settings of a configured model of the same provider.
    pub fn resolve_model(&self, requested: &ModelConfig) -> ModelConfig {
        let configured = [&self.model, &self.models.planner, &self.models.ask, &self.models.writer];
        let mut same_provider =
            configured.into_iter().flatten().filter(|it| it.provider == requested.provider);
        if let Some(model) = same_provider.clone().find(|model| model.name == requested.name) {
            return model.clone();
        }
        let Some(base) = same_provider.next().cloned() else { return requested.clone() };
        // An unset variable remains in its setting, and one in the other model's `name` does not affect this model.
        let has_unset_variable = base
            .base_url
            .iter()
            .chain(&base.api_key)
            .chain(base.headers.values())
            .any(|it| it.contains("${"));
        ModelConfig {
            base_url: base.base_url,
            api_key: base.api_key,
            api_key_env: base.api_key_env,
            token_command: base.token_command,
            headers: base.headers,
            grammar: base.grammar,
            idle_seconds: base.idle_seconds,
            retries: base.retries,
            unavailable: base.unavailable.filter(|_| has_unset_variable),
            ..requested.clone()
        }
    }

    /// Returns the policy for a run, which contains no secret. `plans` and `instructions` are empty, since
    /// their files are read when a run starts.
    pub fn settings(&self) -> Settings {
        let trusted = self.servers.iter().filter(|(_, server)| server.trusted);
        Settings {
            tools: self.tools.clone(),
            trusted: trusted.map(|(name, _)| name.clone()).collect(),
            rules: self.rules.clone(),
            limits: self.limits,
            ..Settings::default()
        }
    }

    /// Returns the JSON Schema of the config file.
    pub fn json_schema() -> Json {
        let mut schema = schemars::schema_for!(Self).to_value();
        if let Some(Json::Object(properties)) = schema.get_mut("properties") {
            properties.insert("servers".into(), json!({"$ref": "#/properties/mcpServers"}));
        }
        if let Some(Json::Object(properties)) = schema.pointer_mut("/$defs/ServerConfig/properties") {
            let description = "Another client's config file, which defines a server with this name.";
            properties.insert("from".into(), json!({"description": description, "type": "string"}));
            let lists = [
                (tool_filter::ALLOWLIST_KEYS, "Hides every tool that this list does not name."),
                (tool_filter::DENYLIST_KEYS, "Hides the tools that this list names."),
            ];
            for (keys, description) in lists {
                let list = json!({"description": description, "type": "array", "items": {"type": "string"}});
                properties.extend(keys.iter().map(|&key| (key.to_owned(), list.clone())));
            }
        }
        schema
    }
}

/// Parses `text`, the content of the file at `path`, with the config's syntax and error format.
pub fn parse_file<T: serde::de::DeserializeOwned>(path: &Path, text: &str) -> Result<T, ConfigError> {
    jsonc_parser::parse_to_serde_value(
        text.trim_start_matches(source::BYTE_ORDER_MARK),
        &source::PARSE_OPTIONS,
    )
    .map_err(|error| ConfigError::from_parse_error(path, &error))
}

fn check_limits(limits: &Limits, source: &mut Source) {
    for (key, seconds) in [
        ("call_seconds", Some(limits.call_seconds)),
        ("long_sleep_seconds", Some(limits.long_sleep_seconds)),
        ("seconds", limits.seconds),
    ] {
        if let Some(Err(message)) = seconds.map(|seconds| planrail_util::parse_timeout(key, seconds)) {
            source.add_problem_at_key(&["limits", key], message);
        }
    }
    if limits.cost.is_some_and(|cost| cost < 0.0) {
        source.add_problem_at_key(&["limits", "cost"], "`cost` cannot be negative".into());
    }
}
