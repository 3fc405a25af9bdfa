//! Tool policy and limits, as the config sets them and the journal records them.

use std::collections::BTreeMap;

use planrail_lang::{SavedPlan, ToolSpec};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::Value as Json;

pub use super::run_inputs::RunLimits;
pub use super::trust::Trust;
use crate::model::Tokens;

/// Everything that decides what a run may do. It contains no secret.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Settings {
    /// By `server.tool`, a bare tool name, or a pattern with `*`. The most specific entry wins, key by key.
    pub tools: BTreeMap<String, ToolSettings>,
    /// The servers whose results are trusted, unless a tool has a `trusted` setting of its own.
    pub trusted: Vec<String>,
    /// Expressions over `calls(TOOL)` that the run must satisfy.
    pub rules: Vec<String>,
    /// The run's resource limits.
    pub limits: Limits,
    /// The saved plans that plans may call. A run keeps those that it started with.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub plans: Vec<SavedPlan>,
    /// Standing text for the planner, `explore` and the writer. A run keeps the text that it started with.
    #[serde(skip_serializing_if = "String::is_empty")]
    pub instructions: String,
}

/// The policy for one tool, or for each tool that a pattern matches.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct ToolSettings {
    /// Whether the tool only reads. By default, a tool is a write unless its server says `readOnlyHint`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub effect: Option<Access>,
    /// Runs a write without approval: `true` for trusted arguments, or an expression over the arguments.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub allow: Option<Allow>,
    /// The arguments that may be untrusted under `"allow": true`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub content: Option<Vec<String>>,
    /// `true` if no outsider can put text into the tool's results, or the names of the fields for which that holds.
    /// It overrides the server's `trusted`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub trusted: Option<Trust>,
    /// Sending the same write twice is harmless, so one with an unknown outcome is sent again.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub idempotent: Option<bool>,
    /// The writes of one loop may run together, in any order.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub parallel: Option<bool>,
    /// Keeps the tool out of every plan and prompt.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub hidden: Option<bool>,
    /// Whether `success: false` or a lone `error` field in a result is a failure. By default it is.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub soft_errors: Option<bool>,
    /// A JSON Schema for the tool's value, shown to the planner and used by the checker.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub returns: Option<Json>,
    /// By argument name, the context value that the runtime fills it with. No model sees it, and no plan can set it.
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub bind: BTreeMap<String, String>,
}

/// Whether a tool can change anything.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum Access {
    /// The tool changes nothing.
    Read,
    /// The tool may change something.
    Write,
}

/// When a write runs without approval.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(untagged, expecting = "expected `true`, `false` or an expression in a string")]
pub enum Allow {
    /// If `true`, whenever its arguments are trusted.
    Flag(bool),
    /// Whenever its arguments satisfy this expression.
    When(String),
}

/// The resource limits of one run.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct Limits {
    /// The number of tool calls.
    pub tool_calls: u64,
    /// The number of model requests.
    pub model_calls: u64,
    /// New plans after a failure.
    pub replans: u32,
    /// New plans that a plan asks for with `replan()`.
    pub stages: u32,
    /// Rounds of `--strategy react`.
    pub rounds: u32,
    /// The timeout of one tool call.
    pub call_seconds: f64,
    /// The number of `time.sleep` calls with no tool call between them.
    pub sleeps: u64,
    /// A longer `time.sleep` needs no process: the run is listed as sleeping, and a command without a terminal exits.
    pub long_sleep_seconds: f64,
    /// Input and output tokens together.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub tokens: Option<u64>,
    /// The total cost, in the unit of the configured prices.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub cost: Option<f64>,
    /// Running time, without the time spent waiting for a user.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub seconds: Option<f64>,
}

impl Default for Limits {
    fn default() -> Self {
        Self {
            tool_calls: 1000,
            model_calls: 500,
            replans: 2,
            stages: 8,
            rounds: 30,
            call_seconds: 120.0,
            sleeps: 1000,
            long_sleep_seconds: 600.0,
            tokens: None,
            cost: None,
            seconds: None,
        }
    }
}

/// The cost of a million tokens.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Prices {
    /// For prompt tokens.
    pub input: f64,
    /// For reply tokens.
    pub output: f64,
    /// For input read from the provider's cache. By default, the same as `input`.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub cached: Option<f64>,
    /// For input written to the provider's cache. By default, 1.25 times `input`, as Anthropic and OpenAI charge.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub cache_write: Option<f64>,
}

impl Settings {
    /// Every entry that names the tool, merged: its full name over its bare name over patterns, longest first.
    pub fn resolve_tool_settings(&self, spec: &ToolSpec) -> ToolSettings {
        let mut entries: Vec<_> = self.tools.iter().filter(|(key, _)| matches_tool(key, spec)).collect();
        entries.sort_by_key(|(key, _)| (!key.contains('*'), key.len()));
        entries.into_iter().fold(ToolSettings::default(), |base, (_, entry)| entry.clone().merge_over(base))
    }
}

impl ToolSettings {
    /// Whether `trusted` is `false` or a list, and so withdraws trust that the server or a pattern gives.
    pub fn restricts_trust(&self) -> bool {
        self.trusted.as_ref().is_some_and(|trust| *trust != Trust::Flag(true))
    }

    /// These settings, with each unset key taken from `base`.
    #[must_use]
    pub fn merge_over(self, base: Self) -> Self {
        Self {
            effect: self.effect.or(base.effect),
            allow: self.allow.or(base.allow),
            content: self.content.or(base.content),
            trusted: self.trusted.or(base.trusted),
            idempotent: self.idempotent.or(base.idempotent),
            parallel: self.parallel.or(base.parallel),
            hidden: self.hidden.or(base.hidden),
            soft_errors: self.soft_errors.or(base.soft_errors),
            returns: self.returns.or(base.returns),
            bind: base.bind.into_iter().chain(self.bind).collect(),
        }
    }
}

/// Whether a key of `tools` names this tool. A key with a dot starts with the server, so that one
/// server cannot match another's settings through its tool names.
pub fn matches_tool(key: &str, spec: &ToolSpec) -> bool {
    matches_key(key, &spec.server, &spec.name)
}

pub(crate) fn matches_key(key: &str, server: &str, tool: &str) -> bool {
    if key.contains('.') {
        matches_pattern(key, &format!("{server}.{tool}"))
    } else {
        matches_pattern(key, tool)
    }
}

/// Whether `name` matches `pattern`, in which `*` matches any text.
pub fn matches_pattern(pattern: &str, name: &str) -> bool {
    let mut pieces = pattern.split('*');
    let Some(mut rest) = pieces.next().and_then(|first| name.strip_prefix(first)) else { return false };
    let Some(last) = pieces.next_back() else { return rest.is_empty() };
    pieces.all(|piece| rest.split_once(piece).map(|(_, after)| rest = after).is_some())
        && rest.ends_with(last)
}

impl Limits {
    /// The limit with the key `name`, which is infinite if it is not set.
    pub(crate) fn get_value(&self, name: &str) -> f64 {
        serde_json::json!(self).get(name).and_then(Json::as_f64).unwrap_or(f64::INFINITY)
    }

    /// The stricter of each.
    pub(crate) fn min(self, other: Self) -> Self {
        fn min_option<T: PartialOrd>(a: Option<T>, b: Option<T>) -> Option<T> {
            a.into_iter().chain(b).reduce(|a, b| if b < a { b } else { a })
        }
        Self {
            tool_calls: self.tool_calls.min(other.tool_calls),
            model_calls: self.model_calls.min(other.model_calls),
            replans: self.replans.min(other.replans),
            stages: self.stages.min(other.stages),
            rounds: self.rounds.min(other.rounds),
            call_seconds: self.call_seconds.min(other.call_seconds),
            sleeps: self.sleeps.min(other.sleeps),
            long_sleep_seconds: self.long_sleep_seconds.min(other.long_sleep_seconds),
            tokens: min_option(self.tokens, other.tokens),
            cost: min_option(self.cost, other.cost),
            seconds: min_option(self.seconds, other.seconds),
        }
    }
}

impl Prices {
    pub(crate) fn compute_cost(self, tokens: Tokens) -> f64 {
        let uncached =
            tokens.input.saturating_sub(tokens.cached).saturating_sub(tokens.cache_write) as f64 * self.input;
        (uncached
            + tokens.cached as f64 * self.cached.unwrap_or(self.input)
            + tokens.cache_write as f64 * self.cache_write.unwrap_or(1.25 * self.input)
            + tokens.output as f64 * self.output)
            / 1e6
    }
}
