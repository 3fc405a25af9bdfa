//! The registry of all tools, from MCP servers and in-process functions.

use std::collections::BTreeMap;
use std::path::Path;
use std::sync::{Arc, Mutex};

use planrail_core::Tools;
use planrail_core::host::format_server_note;
use planrail_lang::ToolSpec;

use super::{Error, Function, ServerHealth};
use crate::config::ServerConfig;
use crate::journal::CatalogSnapshot;
use crate::mcp::{Health, Servers};
use planrail_util::lock;

#[derive(Clone)]
pub(super) struct ToolRegistry {
    pub servers: Servers,
    /// The servers whose `concurrency` is 1.
    pub sequential_servers: Vec<String>,
    functions: Arc<BTreeMap<String, BTreeMap<String, Function>>>,
    /// Runs share one copy of the catalog while it is unchanged.
    latest_catalog: Arc<Mutex<Arc<CatalogSnapshot>>>,
}

impl ToolRegistry {
    pub fn new(
        configs: BTreeMap<String, ServerConfig>,
        function_list: Vec<Function>,
        home: &Path,
    ) -> Result<Self, Error> {
        let mut functions = BTreeMap::<_, BTreeMap<_, _>>::new();
        for function in function_list {
            let ToolSpec { server, name, .. } = function.spec.clone();
            let problem = if configs.contains_key(&server) {
                "its server's name is an MCP server's; give it another with `Function::server`"
            } else if function.spec.input_schema.get("type").is_some_and(|kind| kind != "object") {
                "its arguments must be a struct with named fields, or a schema of type `object`"
            } else if functions.entry(server.clone()).or_default().insert(name.clone(), function).is_some() {
                "it is given twice"
            } else {
                continue;
            };
            return Err(Error::Setup(format!("the function `{server}.{name}`: {problem}")));
        }
        let latest_catalog = Arc::new(Mutex::new(Arc::new(CatalogSnapshot::new(Tools::default()))));
        let sequential = configs.iter().filter(|(_, config)| config.concurrency.get() == 1);
        let sequential_servers = sequential.map(|(name, _)| name.clone()).collect();
        Ok(Self {
            servers: Servers::new(configs, home),
            sequential_servers,
            functions: Arc::new(functions),
            latest_catalog,
        })
    }

    pub fn with_servers(&self, servers: Servers) -> Self {
        Self { servers, ..self.clone() }
    }

    pub fn get_function(&self, server: &str, name: &str) -> Option<&Function> {
        self.functions.get(server)?.get(name)
    }

    /// Each server's tools as it last listed them, which may have been to an earlier process.
    pub fn get_catalog(&self) -> Arc<CatalogSnapshot> {
        let listed: Vec<_> =
            self.servers.list_names().filter_map(|name| self.servers.get_tools(name)).flatten().collect();
        let list_function_specs =
            || self.functions.values().flat_map(BTreeMap::values).map(|function| &function.spec);
        let mut latest_catalog = lock(&self.latest_catalog);
        if !latest_catalog.tools.iter().eq(listed.iter().chain(list_function_specs())) {
            *latest_catalog =
                Arc::new(CatalogSnapshot::new(listed.iter().chain(list_function_specs()).cloned().collect()));
        }
        latest_catalog.clone()
    }

    /// Returns the catalog, after starting only the servers that have never listed their tools.
    pub async fn load_cached_catalog(&self) -> Arc<CatalogSnapshot> {
        let unknown: Vec<_> =
            self.servers.list_names().filter(|name| self.servers.get_tools(name).is_none()).collect();
        self.servers.start(unknown).await;
        self.get_catalog()
    }

    /// Returns the catalog, after starting every server.
    pub async fn load_live_catalog(&self) -> Arc<CatalogSnapshot> {
        self.servers.start_all().await;
        self.get_catalog()
    }

    pub fn are_all_servers_ready(&self) -> bool {
        self.servers.list_names().all(|name| self.servers.get_health(name) == Health::Ready)
    }

    /// Why the tools of this server cannot be called, if that is known.
    pub fn get_server_error(&self, server: &str) -> Option<String> {
        match self.servers.get_health(server) {
            Health::Failed(reason) if !self.functions.contains_key(server) => Some(reason),
            _ => None,
        }
    }

    /// A sentence for each server that failed to start or has stopped.
    pub fn list_server_notes(&self) -> Vec<String> {
        let note = |name| Some(format_server_note(name, &self.get_server_error(name)?));
        self.servers.list_names().filter_map(note).collect()
    }

    pub fn list_server_health(&self, tools: &Tools) -> Vec<ServerHealth> {
        let health = |name: &str| ServerHealth {
            name: name.to_owned(),
            tools: tools.iter().filter(|tool| tool.server == name).count(),
            error: self.get_server_error(name),
        };
        self.servers.list_names().chain(self.functions.keys().map(String::as_str)).map(health).collect()
    }
}
