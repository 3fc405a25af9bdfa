//! Builds an engine from the arguments of `Agent`.

use std::error::Error;
use std::path::PathBuf;
use std::sync::Arc;

use planrail::{CallContext, Config, Engine, Function};
use serde::Deserialize;
use serde_json::{Value as Json, json};

use crate::call_queue::CallQueue;

#[derive(Deserialize)]
pub struct AgentOptions {
    file: Option<PathBuf>,
    /// The arguments that are config keys, in the config's format. They override `file`.
    config: Json,
    home: Option<PathBuf>,
    tools: Vec<ToolOptions>,
}

#[derive(Deserialize)]
struct ToolOptions {
    name: String,
    description: String,
    takes: Json,
    returns: Option<Json>,
    read_only: bool,
    closed_world: bool,
    trusted: bool,
    takes_context: bool,
}

/// Trust is a per-server setting, so trusted functions belong to a separate server.
const TRUSTED_SERVER: &str = "trusted";

pub fn build_engine(options: AgentOptions, calls: &Arc<CallQueue>) -> Result<Engine, Box<dyn Error>> {
    let config = options.file.map(Config::load).transpose()?.unwrap_or_default();
    let mut builder = Engine::builder().config(config.merge_text("Agent", &options.config.to_string())?);
    if let Some(home) = options.home {
        builder = builder.home(home);
    }
    if options.tools.iter().any(|tool| tool.trusted) {
        builder = builder.trust(TRUSTED_SERVER);
    }
    for (tool_index, tool) in options.tools.into_iter().enumerate() {
        builder = builder.function(create_function(tool, tool_index, calls.clone()));
    }
    Ok(builder.build()?)
}

fn create_function(tool: ToolOptions, tool_index: usize, calls: Arc<CallQueue>) -> Function {
    let body = move |args: Arc<str>, call: CallContext| {
        let context = tool.takes_context.then(|| json!({"run": call.run, "values": call.values}).to_string());
        calls.clone().call_tool(tool_index, (args.to_string(), context))
    };
    let mut function = Function::untyped_with_context(tool.name, tool.description, tool.takes, body);
    if let Some(schema) = tool.returns {
        function = function.returns(schema);
    }
    if tool.read_only {
        function = function.read_only();
    }
    if tool.closed_world {
        function = function.closed_world();
    }
    if tool.trusted { function.server(TRUSTED_SERVER) } else { function }
}
