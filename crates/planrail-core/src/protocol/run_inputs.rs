//! The inputs that differ between the runs of one agent: context values, the result schema and lower limits.

use std::collections::BTreeMap;

use planrail_lang::{RuntimeError, Value};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::{Value as Json, json};

use crate::protocol::Request;
use crate::settings::Limits;

/// Trusted values of one run, by name, such as the signed-in user. They are stored with the run.
pub type ContextValues = BTreeMap<String, Json>;

const MAX_CONTEXT_BYTES: usize = 64 << 10;
const MAX_SCHEMA_BYTES: usize = 1 << 20;

/// The limits of one run. For each key, the lower of this value and the config's applies.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
#[expect(missing_docs, reason = "`Limits` documents each key")]
pub struct RunLimits {
    pub tool_calls: Option<u64>,
    pub model_calls: Option<u64>,
    pub replans: Option<u32>,
    pub stages: Option<u32>,
    pub rounds: Option<u32>,
    pub call_seconds: Option<f64>,
    pub sleeps: Option<u64>,
    pub long_sleep_seconds: Option<f64>,
    pub tokens: Option<u64>,
    pub cost: Option<f64>,
    pub seconds: Option<f64>,
}

impl RunLimits {
    /// Whether no key is set.
    pub fn is_empty(&self) -> bool {
        *self == Self::default()
    }

    /// Returns `limits`, with each key lowered to this one's value.
    pub fn lower_limits(&self, limits: Limits) -> Limits {
        limits.min(Limits {
            tool_calls: self.tool_calls.unwrap_or(u64::MAX),
            model_calls: self.model_calls.unwrap_or(u64::MAX),
            replans: self.replans.unwrap_or(u32::MAX),
            stages: self.stages.unwrap_or(u32::MAX),
            rounds: self.rounds.unwrap_or(u32::MAX),
            call_seconds: self.call_seconds.unwrap_or(f64::INFINITY),
            sleeps: self.sleeps.unwrap_or(u64::MAX),
            long_sleep_seconds: self.long_sleep_seconds.unwrap_or(f64::INFINITY),
            tokens: self.tokens,
            cost: self.cost,
            seconds: self.seconds,
        })
    }
}

impl Request {
    /// For a follow-up, adds the earlier run's context values that this request does not set.
    pub fn inherit_context(&mut self) {
        for (name, value) in self.earlier_turns.iter().flat_map(|earlier| &earlier.context) {
            self.context.entry(name.clone()).or_insert_with(|| value.clone());
        }
    }

    /// Checks `context` and `returns`.
    pub fn validate_inputs(&self) -> Result<(), String> {
        if let Some(name) =
            self.context.keys().find(|name| name.is_empty() || name.contains(char::is_control))
        {
            return Err(format!("the context name {name:?} is empty or contains a control character"));
        }
        check_size("`context`", &json!(self.context), MAX_CONTEXT_BYTES)?;
        self.decode_context().map_err(|error| format!("`context` is not valid: {error}"))?;
        let Some(schema) = &self.returns else { return Ok(()) };
        check_size("`returns`", schema, MAX_SCHEMA_BYTES)?;
        planrail_lang::schema::check_schema(schema)
            .map_err(|reason| format!("`returns` is not a valid JSON Schema: {reason}"))
    }

    /// Returns `context` as the dict that plans read.
    pub(crate) fn decode_context(&self) -> Result<Value, RuntimeError> {
        Value::from_json(&json!(self.context).to_string())
    }
}

fn check_size(subject: &str, json: &Json, max_bytes: usize) -> Result<(), String> {
    match json.to_string().len() {
        size if size > max_bytes => {
            Err(format!("{subject} is {size} bytes of JSON, and the maximum is {max_bytes}"))
        }
        _ => Ok(()),
    }
}
