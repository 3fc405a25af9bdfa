//! The user's tool settings, and the pins that detect a tool whose definition has changed since.

mod field_names;
mod in_flight;
mod source;
mod tool_names;

use planrail_core::settings::{Access, Allow, ToolSettings, Trust, matches_tool};
use planrail_core::{Decision, RunConfig, sha256};
use planrail_lang::{ToolSpec, find_nearest};
use serde_json::json;

use self::field_names::find_misspelt_fields;
use self::source::PolicySnapshot;
pub(super) use self::source::{BuilderSettings, Policy};
use self::tool_names::find_misspelt_names;
use super::{Engine, Error};
use planrail_core::host::{RunOverrides, ToolDecisions};

/// A server's instructions have a pin of their own for each tool, since the pins of version 0.1.0 do not cover them.
const INSTRUCTIONS_PIN_SUFFIX: &str = " instructions";

impl Engine {
    /// Builds the current config for a run on `tools`. An allowed, classified or trusted tool is pinned on first use.
    pub(super) async fn build_run_config(
        &self,
        tools: &[ToolSpec],
        overrides: &RunOverrides,
    ) -> Result<RunConfig, Error> {
        let policy = self.0.policy.load_snapshot()?;
        self.check_tool_names(&policy, tools).await?;
        let mut settings = policy.settings.clone();
        for tool in tools.iter().filter(|tool| policy.excludes(tool)) {
            settings.tools.entry(tool.full_name()).or_default().hidden = Some(true);
        }
        overrides.apply_to(&mut settings);
        let pinned_tools: Vec<_> =
            tools.iter().filter(|tool| skips_approval(&settings.resolve_tool_settings(tool))).collect();
        let changed = self.find_changed_tools(&pinned_tools).await?;
        let sequential_servers = self.0.executor.registry.sequential_servers.clone();
        Ok(RunConfig {
            settings,
            changed_tools: changed,
            models: self.0.executor.models.get_capabilities(),
            sequential_servers,
            ..RunConfig::default()
        })
    }

    /// The names of the tools that differ from their pins.
    ///
    /// A server may declare an output schema only in the stateless revision. A tool that was pinned without one
    /// keeps its pin, and the first output schema that it declares gets a pin of its own.
    async fn find_changed_tools(&self, tools: &[&ToolSpec]) -> Result<Vec<String>, Error> {
        let pins = self.compute_pins(tools.iter().copied());
        if pins.is_empty() {
            return Ok(Vec::new());
        }
        let (journal, servers) = (self.open_journal().await?, &self.0.executor.registry.servers);
        let mut changed = journal.find_changed_pins(pins).await?;
        for &tool in tools {
            let name = tool.full_name();
            if tool.output_schema.is_some() && changed.contains(&name) && servers.is_stateless(&tool.server) {
                let without_schema = ToolSpec { output_schema: None, ..tool.clone() };
                let pins = vec![
                    (name.clone(), compute_fingerprint(&without_schema)),
                    (format!("{name} outputSchema"), compute_fingerprint(tool)),
                ];
                if journal.find_changed_pins(pins).await?.is_empty() {
                    changed.retain(|other| *other != name);
                }
            }
        }
        for name in &mut changed {
            name.truncate(name.strip_suffix(INSTRUCTIONS_PIN_SUFFIX).unwrap_or(name).len());
        }
        changed.dedup();
        Ok(changed)
    }

    /// Rejects a misspelt tool name or trusted field. A cached tool list is refreshed before it causes an error.
    async fn check_tool_names(&self, policy: &PolicySnapshot, run_tools: &[ToolSpec]) -> Result<(), Error> {
        let registry = &self.0.executor.registry;
        let find_errors = |listed_tools: &[ToolSpec]| {
            let tools: Vec<_> = listed_tools.iter().chain(run_tools).collect();
            let servers = policy.tool_filters.keys().map(String::as_str);
            let unlisted: Vec<_> =
                servers.filter(|name| !tools.iter().any(|tool| tool.server == *name)).collect();
            [find_misspelt_names(policy, &tools, &unlisted), find_misspelt_fields(&policy.settings, &tools)]
                .concat()
        };
        if find_errors(&[]).is_empty() {
            return Ok(());
        }
        let errors = find_errors(&registry.load_live_catalog().await.tools);
        if errors.is_empty() { Ok(()) } else { Err(Error::Setup(errors.join("\n"))) }
    }

    /// Rejects a job's `allow` pattern that matches no tool, since the run would wait for an approval unexpectedly.
    pub(super) async fn check_allow_patterns(&self, patterns: &[String]) -> Result<(), Error> {
        let registry = &self.0.executor.registry;
        for pattern in patterns {
            let is_known = |tools: &[ToolSpec]| tools.iter().any(|tool| matches_tool(pattern, tool));
            if is_known(&registry.load_cached_catalog().await.tools) {
                continue;
            }
            let tools = &registry.load_live_catalog().await.tools;
            if !is_known(tools) {
                let format_name = |tool: &ToolSpec| {
                    if pattern.contains('.') { tool.full_name() } else { tool.name.clone() }
                };
                let known: Vec<_> = tools.iter().map(format_name).collect();
                let suggestion = find_nearest(pattern, &known.iter().map(String::as_str).collect::<Vec<_>>());
                let hint = suggestion.map(|name| format!("; did you mean `{name}`?")).unwrap_or_default();
                let message = format!("there is no tool `{pattern}` to allow{hint}");
                return Err(Error::Setup([vec![message], registry.list_server_notes()].concat().join("\n")));
            }
        }
        Ok(())
    }

    /// Saves each "always allow", "only reads" and "stateless" for later runs, and returns a warning if that fails.
    ///
    /// A tool with an `allow` expression keeps it, and is only pinned again.
    pub async fn save_decisions(&self, decisions: ToolDecisions) -> Option<String> {
        let (tools, mut decisions) = (&decisions.tools, decisions.decisions);
        let stateless_servers = super::sessions::list_stateless_servers(tools, &decisions);
        decisions.retain(|(_, decision)| matches!(decision, Decision::AlwaysAllow | Decision::OnlyReads));
        let save = async {
            self.save_stateful(&stateless_servers)?;
            if decisions.is_empty() {
                return Ok(());
            }
            let policy = self.0.policy.load_snapshot()?;
            let changes = decisions.into_iter().map(|(name, decision)| {
                let tool = tools.iter().find(|tool| tool.full_name() == name);
                let change =
                    match (tool.and_then(|tool| policy.settings.resolve_tool_settings(tool).allow), decision)
                    {
                        (Some(Allow::When(_)), _) => ToolSettings::default(),
                        (_, Decision::OnlyReads) => {
                            ToolSettings { effect: Some(Access::Read), ..Default::default() }
                        }
                        _ => ToolSettings { allow: Some(Allow::Flag(true)), ..Default::default() },
                    };
                (name, change)
            });
            self.save_tool_settings(tools, changes.collect()).await
        };
        save.await.err().map(|error| format!("the choice was not saved for later runs: {error}"))
    }

    /// Saves `tool_settings`, and pins the corresponding definitions in `tools`.
    pub(super) async fn save_tool_settings(
        &self,
        tools: &[ToolSpec],
        tool_settings: Vec<(String, ToolSettings)>,
    ) -> Result<(), Error> {
        let find_spec = |name: &str| {
            let spec = tools.iter().find(|tool| tool.full_name() == name);
            spec.ok_or_else(|| Error::Setup(format!("there is no tool `{name}`")))
        };
        let specs = tool_settings.iter().map(|(name, _)| find_spec(name)).collect::<Result<Vec<_>, _>>()?;
        self.open_journal().await?.add_pins(self.compute_pins(specs)).await?;

        let changes = tool_settings.into_iter().filter(|(_, change)| *change != ToolSettings::default());
        self.0.policy.save_tool_settings(changes.collect())
    }

    /// Functions are excluded: they are the user's own code, which no third party can change.
    fn compute_pins<'a>(&self, tools: impl IntoIterator<Item = &'a ToolSpec>) -> Vec<(String, String)> {
        let registry = &self.0.executor.registry;
        let remote =
            tools.into_iter().filter(|tool| registry.get_function(&tool.server, &tool.name).is_none());
        let compute_tool_pins = |tool: &ToolSpec| {
            let instructions = sha256(tool.server_instructions.as_deref().unwrap_or_default());
            [
                (tool.full_name(), compute_fingerprint(tool)),
                (tool.full_name() + INSTRUCTIONS_PIN_SUFFIX, instructions),
            ]
        };
        remote.flat_map(compute_tool_pins).collect()
    }
}

fn skips_approval(settings: &ToolSettings) -> bool {
    settings.effect == Some(Access::Read)
        || settings.allow.as_ref().is_some_and(|allow| *allow != Allow::Flag(false))
        || settings
            .trusted
            .as_ref()
            .is_some_and(|trust| *trust == Trust::Flag(true) || !trust.fields().is_empty())
}

pub(super) fn compute_fingerprint(tool: &ToolSpec) -> String {
    let mut definition = json!([tool.description, tool.input_schema, tool.output_schema]);
    definition.sort_all_objects();
    sha256(definition.to_string())
}
