//! What a driver and an engine exchange when a stored run continues. Temporal histories contain these types.

use std::collections::BTreeSet;

use planrail_lang::ToolSpec;
use serde::{Deserialize, Serialize};

use crate::settings::{Allow, RunLimits, Settings};
use crate::{Decision, Rejected, RejectionKind, RunConfig, RunId, Tools};

/// What a job adds to the config. It is stored with the run, so that it still applies after a resume.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct RunOverrides {
    /// Rules in addition to the config's.
    pub rules: Vec<String>,
    /// Names or patterns of tools that get `"allow": true`.
    pub allow: Vec<String>,
    /// Limits below the config's.
    #[serde(skip_serializing_if = "RunLimits::is_empty")]
    pub limits: RunLimits,
}

/// What a run requires in order to continue.
#[derive(Clone, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct ResumeRequest {
    /// The tool definitions that the run uses.
    pub tools: Tools,
    /// The job's additions to the config.
    pub overrides: RunOverrides,
    /// The servers that must be running.
    pub required_servers: BTreeSet<String>,
    /// Whether a model has yet to choose tools, so that any other server may be needed too.
    pub may_call_any_server: bool,
    /// The full names of the approved tools, except those that the questions already reported as changed.
    pub approved_tools: BTreeSet<String>,
}

/// The config under which a run continues.
#[derive(Clone, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct ResumeConfig {
    /// For [`Event::Resumed`](crate::Event::Resumed).
    pub setup: RunConfig,
    /// The run's tools as the servers now describe them, if that differs.
    pub tools: Option<Tools>,
    /// Why the decisions must be rejected once. The resume is stored, so the same decisions then succeed.
    #[serde(rename = "objection")]
    pub rejection_reason: Option<String>,
}

/// Decisions that also apply to later runs.
#[derive(Clone, Default, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct ToolDecisions {
    /// The definitions that the user was asked about.
    pub tools: Vec<ToolSpec>,
    /// Each decision, with its tool's full name.
    pub decisions: Vec<(String, Decision)>,
}

impl RunOverrides {
    /// Adds the overrides to `settings`.
    pub fn apply_to(&self, settings: &mut Settings) {
        settings.rules.extend(self.rules.iter().cloned());
        settings.limits = self.limits.lower_limits(settings.limits);
        for pattern in &self.allow {
            settings.tools.entry(pattern.clone()).or_default().allow = Some(Allow::Flag(true));
        }
    }
}

impl Rejected {
    /// The rejection of an operation that requires run `id` to be unfinished.
    pub fn run_ended(id: &RunId) -> Self {
        Self::new(RejectionKind::RunEnded, format!("run `{id}` has already ended"))
    }

    /// The rejection of a follow-up to the unfinished run `id`.
    pub fn run_not_ended(id: &RunId) -> Self {
        Self::new(RejectionKind::RunNotEnded, format!("run `{id}` has not ended, so it cannot be continued"))
    }
}

impl ResumeConfig {
    /// Rejects the decisions of `request` if an approved tool has changed since the user was asked.
    pub fn new(request: &ResumeRequest, setup: RunConfig, tools: Tools) -> Self {
        let changed_tool = request.approved_tools.iter().find(|tool| setup.changed_tools.contains(tool));
        let rejection_reason = changed_tool.map(|tool| {
            format!("`{tool}` has changed its description or schema since this was asked; review it, and decide again")
        });
        Self { setup, tools: Some(tools).filter(|tools| *tools != request.tools), rejection_reason }
    }
}
