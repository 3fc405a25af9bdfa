//! Proposes config settings: which tools are reads, which servers are stateful, and the schemas and trusted
//! fields of results.
//!
//! Nothing is saved until the caller confirms a proposal.

mod schema;
mod trust;

use std::sync::Arc;

use planrail_core::prompts;
use serde::{Deserialize, Serialize};
use serde_json::{Value as Json, json};

pub use self::schema::{SchemaProposal, infer_result_schemas};
use self::trust::TrustReply;
pub use self::trust::{ResultProposal, UnclassifiedResult};
use crate::engine::Inventory;
use crate::model::{Form, Message, ModelError, ModelRequest, Role};
use crate::settings::{Access, Settings, ToolSettings};
use crate::{Engine, Error, Tool, escape};

const MAX_TOOLS_PER_REQUEST: usize = 25;
const MAX_TOOLS_PER_SERVER: usize = 40;
const MAX_DESCRIPTION_CHARS: usize = 400;
const MAX_SUMMARY_CHARS: usize = 100;

/// The tools and servers that the config does not classify.
pub struct Unclassified {
    /// The tools with no `readOnlyHint`, `effect` or `allow`, and those that changed after their `effect` was set.
    pub tools: Vec<Arc<Tool>>,
    /// The servers that have a write and no `stateful` setting, each with its tools.
    pub servers: Vec<(String, Vec<Arc<Tool>>)>,
    /// The tools whose results have a known shape and no `trusted` setting. See [`Self::with_results`].
    pub results: Vec<UnclassifiedResult>,
}

/// The settings that a model proposes. A user should review them before they are saved.
#[derive(Clone, Debug, Default)]
pub struct Classification {
    /// One proposal for each unclassified tool.
    pub tools: Vec<ToolProposal>,
    /// One proposal for each unclassified server.
    pub servers: Vec<ServerProposal>,
    /// One proposal for each unclassified result.
    pub results: Vec<ResultProposal>,
}

/// A proposed `effect` setting.
#[derive(Clone, Debug, Serialize)]
pub struct ToolProposal {
    /// The tool's full name.
    pub tool: String,
    /// Whether it reads or writes.
    pub effect: Access,
    /// The server's description of it, which is untrusted text.
    pub description: String,
}

/// A proposed `stateful` setting.
#[derive(Clone, Debug, Serialize)]
pub struct ServerProposal {
    /// The server's name.
    pub server: String,
    /// Whether a restart loses state.
    pub stateful: bool,
}

/// An error from [`Unclassified::propose_classification`].
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum ClassifyError {
    /// The planner model is missing or misconfigured.
    #[error(transparent)]
    Engine(#[from] Error),
    /// The model request failed.
    #[error(transparent)]
    Model(#[from] ModelError),
    /// The reply was truncated, or contained no JSON object with `reads`.
    #[error("the model did not reply with a list of the tools that only read")]
    InvalidReply,
}

#[derive(Deserialize)]
struct Reply {
    reads: Vec<String>,
    #[serde(default)]
    stateless: Vec<String>,
    #[serde(default)]
    trusted: Vec<TrustReply>,
}

impl Unclassified {
    /// Selects the tools and servers of `inventory` that `settings` and the engine's config do not classify.
    pub fn new(engine: &Engine, inventory: &Inventory, settings: &Settings) -> Self {
        let all_tools = || inventory.catalog.tools().iter().cloned();
        let tools = all_tools().filter(|tool| match settings.resolve_tool_settings(&tool.spec) {
            ToolSettings { allow: Some(_), .. } => false,
            ToolSettings { effect: Some(_), .. } => inventory.changed.contains(&tool.spec.full_name()),
            _ => tool.spec.read_only.is_none(),
        });
        let servers = inventory.servers.iter().filter_map(|server| {
            let tools: Vec<_> = all_tools().filter(|tool| tool.spec.server == server.name).collect();
            let has_write = tools.iter().any(|tool| tool.effect.is_write());
            (has_write && engine.servers().needs_stateful_setting(&server.name))
                .then(|| (server.name.clone(), tools))
        });
        Self { tools: tools.collect(), servers: servers.collect(), results: Vec::new() }
    }

    /// Adds the tools that have no `trusted` setting, and an output schema or one of the inferred `shapes`.
    #[must_use]
    pub fn with_results(self, inventory: &Inventory, settings: &Settings, shapes: &[SchemaProposal]) -> Self {
        Self { results: UnclassifiedResult::list_all(inventory, settings, shapes), ..self }
    }

    /// Requests a classification from the engine's planner model.
    pub async fn propose_classification(&self, engine: &Engine) -> Result<Classification, ClassifyError> {
        let model = engine.model(Role::Planner)?;
        let (mut classification, mut servers) = (Classification::default(), self.servers.as_slice());
        let mut tool_chunks = self.tools.chunks(MAX_TOOLS_PER_REQUEST);
        let mut result_chunks = self.results.chunks(MAX_TOOLS_PER_REQUEST);
        for _ in 0..tool_chunks.len().max(result_chunks.len()).max(1) {
            let (tools, results) =
                (tool_chunks.next().unwrap_or_default(), result_chunks.next().unwrap_or_default());
            // The first request covers every server.
            let servers = std::mem::take(&mut servers);
            let reply = model.complete(&build_request(tools, servers, results), &mut |_| {}).await?;
            let Reply { reads, stateless, trusted } =
                parse_reply(&reply.turn.text).filter(|_| !reply.cut).ok_or(ClassifyError::InvalidReply)?;
            classification.servers.extend(servers.iter().map(|(name, _)| ServerProposal {
                server: name.clone(),
                stateful: !stateless.contains(name),
            }));
            classification.results.extend(results.iter().map(|result| result.build_proposal(&trusted)));
            classification.tools.extend(tools.iter().map(|tool| {
                let (tool, description) = (tool.spec.full_name(), tool.spec.description.clone());
                let effect = if reads.contains(&tool) { Access::Read } else { Access::Write };
                ToolProposal { tool, effect, description }
            }));
        }
        Ok(classification)
    }
}

impl Classification {
    /// Applies the settings to `engine` and its config file, and pins the tools' current definitions.
    pub async fn save_to_config(&self, engine: &Engine) -> Result<(), Error> {
        let to_settings = |proposal: &ToolProposal| {
            (proposal.tool.clone(), ToolSettings { effect: Some(proposal.effect), ..Default::default() })
        };
        let results = self.results.iter().map(ResultProposal::to_settings);
        engine.confirm(self.tools.iter().map(to_settings).chain(results).collect()).await?;
        let servers: Vec<_> = self.servers.iter().map(|it| (it.server.clone(), it.stateful)).collect();
        engine.save_stateful(&servers)
    }
}

fn build_request(
    tools: &[Arc<Tool>],
    servers: &[(String, Vec<Arc<Tool>>)],
    results: &[UnclassifiedResult],
) -> ModelRequest {
    let describe_tool = |tool: &Arc<Tool>| {
        let properties = tool.spec.input_schema.get("properties").and_then(Json::as_object);
        let arguments: Vec<_> = properties.into_iter().flat_map(|properties| properties.keys()).collect();
        let description = truncate_description(tool, MAX_DESCRIPTION_CHARS);
        json!({"name": tool.spec.full_name(), "arguments": arguments, "description": description}).to_string()
    };
    let describe_server = |(name, tools): &(String, Vec<Arc<Tool>>)| {
        let summarize_tool = |tool: &Arc<Tool>| {
            format!("{}: {}", tool.spec.name, truncate_description(tool, MAX_SUMMARY_CHARS))
        };
        let tools: Vec<_> = tools.iter().take(MAX_TOOLS_PER_SERVER).map(summarize_tool).collect();
        json!({"server": name, "tools": tools}).to_string()
    };
    // An empty `enum` is not a valid schema.
    let create_list_schema = |names: Vec<String>| match names.is_empty() {
        true => json!({"type": "array", "items": {"type": "string"}}),
        false => json!({"type": "array", "items": {"type": "string", "enum": names}}),
    };
    let mut properties = serde_json::Map::new();
    properties
        .insert("reads".into(), create_list_schema(tools.iter().map(|tool| tool.spec.full_name()).collect()));
    let mut system = prompts::classify::TOOLS.to_owned();
    if !servers.is_empty() {
        let names = servers.iter().map(|(name, _)| name.clone()).collect();
        properties.insert("stateless".into(), create_list_schema(names));
        system += prompts::classify::SERVERS;
    }
    if !results.is_empty() {
        properties.insert("trusted".into(), trust::build_reply_schema(results));
        system += prompts::classify::RESULTS;
    }
    let required: Vec<_> = properties.keys().collect();
    let schema = json!({"type": "object", "properties": properties, "required": required, "additionalProperties": false});
    let lines = tools.iter().map(describe_tool).chain(servers.iter().map(describe_server));
    let lines: Vec<_> = lines.chain(results.iter().map(UnclassifiedResult::format_line)).collect();
    ModelRequest {
        role: Role::Planner,
        system,
        messages: vec![Message::User(lines.join("\n"))],
        tools: Vec::new(),
        max_tokens: 4096,
        form: Some(Form::Json(schema)),
    }
}

fn truncate_description(tool: &Tool, max_chars: usize) -> String {
    let mut characters = tool.spec.description.chars();
    let prefix: String = characters.by_ref().take(max_chars).collect();
    escape::escape_line(&prefix) + characters.next().map_or("", |_| "…")
}

/// Parses the last JSON object in `reply`, which may follow reasoning or be inside a code fence.
fn parse_reply(reply: &str) -> Option<Reply> {
    reply.rmatch_indices('{').find_map(|(start, _)| {
        Reply::deserialize(&mut serde_json::Deserializer::from_str(reply.get(start..)?)).ok()
    })
}
