//! The definitions of the gateway's tools, and the search of the tool catalog behind it.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use planrail::Engine;
use planrail::engine::Inventory;
use planrail::model::Role;
use planrail::plan::Effect;
use planrail::plan::{PLAN_LANGUAGE, PLAN_LANGUAGE_ASK};
use rmcp::model::{JsonObject, Tool, ToolAnnotations};
use schemars::JsonSchema;
use serde::Deserialize;

pub const RUN_PLAN: &str = "run_plan";
pub const FIND_TOOLS: &str = "find_tools";
pub const RUN_STATUS: &str = "run_status";
pub const RESUME_RUN: &str = "resume_run";
pub const CANCEL_RUN: &str = "cancel_run";
pub const BUILT_IN_NAMES: [&str; 5] = [RUN_PLAN, FIND_TOOLS, RUN_STATUS, RESUME_RUN, CANCEL_RUN];

/// The size limit of the signatures in one response: about 4,000 tokens.
const MAX_SIGNATURE_BYTES: usize = 16_000;

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct RunPlanArgs {
    /// The plan's source.
    pub plan: String,
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct FindToolsArgs {
    /// Names of tools or servers, or keywords. Leave it out to list all tools.
    #[serde(default)]
    pub query: Option<String>,
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct RunArgs {
    /// The run's id.
    pub run: String,
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct RunStatusArgs {
    /// The run's id.
    pub run: String,
    /// For a long value, the `next_offset` of the previous part.
    #[serde(default)]
    pub offset: usize,
}

pub fn list_built_in(engine: &Engine) -> Vec<Tool> {
    let ask = if engine.model(Role::Ask).is_ok() { PLAN_LANGUAGE_ASK } else { "" };
    let servers = engine.servers().list_names().collect::<Vec<_>>().join(", ");
    let find =
        format!("Gives the signatures of the tools that a plan can call, from these servers: {servers}.");
    let status = "Gives a run's status, and its value once it is done. Waits a while if it is still running.";
    let resume = "Continues an interrupted run, or asks the user again about a waiting one. Repeats no call that \
                  has finished, and approves nothing.";
    vec![
        define_tool::<RunPlanArgs>(RUN_PLAN, format!("{PLAN_LANGUAGE}{ask}"), false),
        define_tool::<FindToolsArgs>(FIND_TOOLS, find, true),
        define_tool::<RunStatusArgs>(RUN_STATUS, status.into(), true),
        define_tool::<RunArgs>(RESUME_RUN, resume.into(), false),
        define_tool::<RunArgs>(CANCEL_RUN, "Ends a run for good. What it has written stays.".into(), false),
    ]
}

/// Returns the signatures of the best matches that fit in one response, and the names of the other matches.
pub fn find_tools(inventory: &Inventory, query: &str) -> String {
    let query = query.to_lowercase();
    let terms = query.split(|c: char| c.is_whitespace() || c == ',').filter(|term| !term.is_empty());
    let terms: Vec<_> = terms.take(64).collect();
    let compute_score = |tool: &planrail::plan::Tool| -> u32 {
        let [name, full_name, description] =
            [&tool.name, &tool.spec.full_name(), &tool.spec.description].map(|text| text.to_lowercase());
        let weigh_term = |term: &&str| match *term {
            term if term == name || term == full_name => 100,
            term if name.contains(term) || full_name.contains(term) => 5,
            term => u32::from(description.contains(term)),
        };
        terms.iter().map(weigh_term).sum()
    };
    let tools = inventory.catalog.tools();
    let mut matches: Vec<_> =
        tools.iter().map(|tool| (compute_score(tool), tool)).filter(|(score, _)| *score > 0).collect();
    matches.sort_by_key(|(score, _)| Reverse(*score));

    let mut lines = Vec::new();
    if matches.is_empty() {
        matches.extend(tools.iter().map(|tool| (0, tool)));
        if tools.is_empty() || !terms.is_empty() {
            lines.push(
                if tools.is_empty() { "There are no tools." } else { "Nothing matches. All tools:" }.into(),
            );
        }
    }
    let (mut used_bytes, mut overflow_names) = (0, BTreeMap::<_, Vec<_>>::new());
    for (_, tool) in matches {
        if used_bytes < MAX_SIGNATURE_BYTES {
            let signature = tool.format_signature();
            used_bytes += signature.len();
            lines.push(if tool.effect == Effect::Read { signature } else { format!("[write] {signature}") });
        } else {
            overflow_names.entry(&tool.spec.server).or_default().push(tool.name.as_str());
        }
    }
    lines.extend(
        overflow_names
            .iter()
            .map(|(server, names)| format!("Also in {server}, by name: {}", names.join(" "))),
    );
    lines.extend(inventory.servers.iter().filter_map(|server| {
        Some(format!("The server `{}` is not available: {}", server.name, server.error.as_ref()?))
    }));
    lines.join("\n")
}

fn define_tool<Args: JsonSchema + 'static>(name: &'static str, description: String, read_only: bool) -> Tool {
    let annotations = ToolAnnotations::new().read_only(read_only);
    Tool::new(name, description, JsonObject::new()).with_input_schema::<Args>().with_annotations(annotations)
}
