//! The current tool settings, rules and limits: the config's, optionally reloaded from its file, and the builder's.

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::sync::{Arc, Mutex};

use planrail_core::settings::{Limits, Settings, ToolSettings};
use planrail_lang::ToolSpec;

use crate::config::{self, Config, Instructions, ToolFilter};
use crate::engine::Error;
use planrail_util::lock;

pub struct Policy {
    path: Option<PathBuf>,
    /// The MCP servers that the engine was built with. A reload never adds one.
    server_names: Vec<String>,
    overrides: BuilderSettings,
    reloads: bool,
    state: Mutex<State>,
}

/// The builder's settings, which take precedence over the config's.
#[derive(Default)]
pub struct BuilderSettings {
    pub tools: Vec<(String, ToolSettings)>,
    pub trusted: Vec<String>,
    pub limits: Option<Limits>,
}

#[derive(Clone)]
pub struct PolicySnapshot {
    pub settings: Settings,
    pub tool_filters: BTreeMap<String, ToolFilter>,
    pub disabled_servers: Vec<String>,
    pub instructions: Instructions,
    /// The servers that the config has disabled or dropped since the engine was built.
    removed_servers: Vec<String>,
}

struct State {
    snapshot: Arc<PolicySnapshot>,
    /// The file's content at the last successful reload.
    file_content: Option<Vec<u8>>,
}

impl Policy {
    pub fn new(config: &Config, overrides: BuilderSettings, reloads: bool) -> Result<Self, Error> {
        let server_names: Vec<_> = config.servers.keys().cloned().collect();
        let snapshot = Arc::new(PolicySnapshot::new(config, &overrides, &server_names));
        let limits = snapshot.settings.limits;
        planrail_util::parse_timeout("call_seconds", limits.call_seconds).map_err(Error::Setup)?;
        planrail_util::parse_timeout("long_sleep_seconds", limits.long_sleep_seconds)
            .map_err(Error::Setup)?;
        if let Some(seconds) = limits.seconds {
            planrail_util::parse_timeout("seconds", seconds).map_err(Error::Setup)?;
        }
        let state = Mutex::new(State { snapshot, file_content: None });
        Ok(Self { path: config.path.clone(), server_names, overrides, reloads, state })
    }

    pub fn is_reloaded(&self) -> bool {
        self.reloads && self.path.is_some()
    }

    pub fn get_last_snapshot(&self) -> Arc<PolicySnapshot> {
        lock(&self.state).snapshot.clone()
    }

    /// Fails while the file is missing or invalid, since the last valid version may grant what the edit withdraws.
    pub fn load_snapshot(&self) -> Result<Arc<PolicySnapshot>, Error> {
        let mut state = lock(&self.state);
        if let Some(path) = self.path.as_ref().filter(|_| self.reloads) {
            let file_content = std::fs::read(path).ok();
            if file_content.is_none() || file_content != state.file_content {
                let config = Config::load(path).map_err(|error| Error::Setup(error.to_string()))?;
                let snapshot = Arc::new(PolicySnapshot::new(&config, &self.overrides, &self.server_names));
                *state = State { snapshot, file_content };
            }
        }
        Ok(state.snapshot.clone())
    }

    /// Sets each server's `stateful` in the config file.
    pub fn save_stateful(&self, servers: &[(String, bool)]) -> Result<(), Error> {
        let Some(path) = self.path.as_ref().filter(|_| !servers.is_empty()) else { return Ok(()) };
        // The lock keeps two runs from rewriting the file at once.
        let _state = lock(&self.state);
        config::set_stateful(path, servers).map_err(|error| Error::Setup(error.to_string()))
    }

    /// Merges `changes` into the settings of this engine and into the config file.
    pub fn save_tool_settings(&self, changes: Vec<(String, ToolSettings)>) -> Result<(), Error> {
        // The lock also keeps two runs from rewriting the file at once.
        let mut state = lock(&self.state);
        for (name, change) in &changes {
            let settings = Arc::make_mut(&mut state.snapshot).settings.tools.entry(name.clone()).or_default();
            *settings = change.clone().merge_over(std::mem::take(settings));
        }
        let Some(path) = self.path.as_ref().filter(|_| !changes.is_empty()) else { return Ok(()) };
        config::set_tool_settings(path, changes.iter().map(|(name, change)| (name.as_str(), change.clone())))
            .map_err(|error| Error::Setup(error.to_string()))?;
        // Otherwise an edit that restores the previous content would not be detected.
        state.file_content = None;
        Ok(())
    }
}

impl PolicySnapshot {
    fn new(config: &Config, overrides: &BuilderSettings, server_names: &[String]) -> Self {
        let mut settings = config.settings();
        settings.tools.extend(overrides.tools.iter().cloned());
        settings.trusted.extend(overrides.trusted.iter().cloned());
        settings.limits = overrides.limits.unwrap_or(settings.limits);
        let filters = config.servers.iter().map(|(name, server)| (name.clone(), server.tool_filter.clone()));
        let removed_servers = server_names.iter().filter(|name| !config.servers.contains_key(*name)).cloned();
        Self {
            settings,
            tool_filters: filters.collect(),
            disabled_servers: config.disabled_servers.clone(),
            instructions: config.instructions.clone(),
            removed_servers: removed_servers.collect(),
        }
    }

    /// Whether the server's entry excludes the tool, whatever `tools` says of it.
    pub fn excludes(&self, tool: &ToolSpec) -> bool {
        self.removed_servers.contains(&tool.server)
            || self.tool_filters.get(&tool.server).is_some_and(|it| it.excludes(&tool.server, &tool.name))
    }
}
