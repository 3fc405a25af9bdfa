//! A tool, as its server describes it.

use serde::{Deserialize, Serialize};
use serde_json::Value as Json;

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct ToolSpec {
    /// The server's name in the config.
    pub server: String,
    /// The server's own name for the tool.
    pub name: String,
    pub description: String,
    pub input_schema: Json,
    /// The shape of the tool's value, where the server or the config states one.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub output_schema: Option<Json>,
    /// MCP's `readOnlyHint`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub read_only: Option<bool>,
    /// MCP's `openWorldHint`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub open_world: Option<bool>,
    /// The `instructions` that the server gave for all of its tools.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub server_instructions: Option<std::sync::Arc<str>>,
}

impl ToolSpec {
    /// `server.name`: how configs, the journal and JSON output name the tool.
    pub fn full_name(&self) -> String {
        format!("{}.{}", self.server, self.name)
    }
}

/// The side effect of a call, which determines when it may start.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Effect {
    Read,
    Write,
    /// A write that need not keep its order among the writes of one loop.
    ParallelWrite,
}

impl Effect {
    pub fn is_write(self) -> bool {
        self != Self::Read
    }
}
