//! A model as the config file or `--model` names it.

use std::collections::BTreeMap;
use std::fmt;
use std::num::NonZeroU16;
use std::str::FromStr;

use planrail_core::settings::Prices;
use schemars::{JsonSchema, Schema, json_schema};
use serde::de::value::MapAccessDeserializer;
use serde::{Deserialize, Deserializer, Serialize, Serializer, de};
use serde_json::{Map, Value as Json};

/// A model: `"provider:name"`, or an object with more settings.
// `remote` makes the derived code inherent functions, which the trait impls below build on.
#[derive(Clone, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(remote = "Self", deny_unknown_fields)]
#[schemars(transform = add_string_alternative)]
pub struct ModelConfig {
    /// `openai`, `openai-responses`, `anthropic`, `gemini`, `ollama`, `azure`, `openrouter`, `bedrock`, `vertex`,
    /// `foundry`, `vllm`, `llamacpp` or `local`.
    pub provider: String,
    /// The provider's name for the model.
    pub name: String,
    /// The API's base URL. By default, the provider's own.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub base_url: Option<String>,
    /// The API key. It is omitted when the config is serialized.
    #[serde(default, skip_serializing)]
    pub api_key: Option<String>,
    /// The environment variable that contains the API key.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub api_key_env: Option<String>,
    /// A program and its arguments. It prints a bearer token, and runs again when the server rejects that token.
    #[serde(default, skip_serializing)]
    pub token_command: Option<Vec<String>>,
    /// More HTTP headers. They are omitted when the config is serialized.
    #[serde(default, skip_serializing)]
    pub headers: BTreeMap<String, String>,
    /// The maximum number of output tokens in a reply.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub max_tokens: Option<u32>,
    /// The model's context window, in tokens.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub context: Option<u32>,
    /// By default, the provider's own.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub temperature: Option<f64>,
    /// How much the model reasons. By default, the provider's own level.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub effort: Option<Effort>,
    /// Prices per million tokens, for cost reports and the `cost` limit.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub prices: Option<Prices>,
    /// Whether the server constrains decoding to a grammar or a JSON Schema. It is on by default, except for `ollama`
    /// and for `openai` with another server's URL.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub grammar: Option<bool>,
    /// Whether the model gets images and PDFs, which is the default. With `false`, it is told that they are not shown.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub vision: Option<bool>,
    /// Whether the planner gets the prompt for small models. By default it does if `name` states fewer than 7 billion
    /// parameters, as `qwen3:4b` does, or states none with `local` or `llamacpp`.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub small: Option<bool>,
    /// The timeout in seconds while the server sends no output.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub idle_seconds: Option<f64>,
    /// The maximum number of retries after a transient error.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub retries: Option<u32>,
    /// The maximum number of requests in flight, 32 by default. HTTP 429 lowers it temporarily.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub concurrency: Option<NonZeroU16>,
    /// Fields merged into every request's body. `null` removes a field.
    #[serde(default, skip_serializing_if = "Map::is_empty")]
    pub extra_body: Map<String, Json>,
    /// The reason that the model cannot be used, such as an unset variable, if that does not invalidate the config.
    #[serde(skip)]
    pub unavailable: Option<String>,
    /// The model that gets the requests while this one is unavailable.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub fallback: Option<Box<ModelConfig>>,
}

/// A level of reasoning effort. A provider that lacks the level gets its nearest one.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
#[expect(missing_docs, reason = "the levels have the providers' names, in increasing order")]
pub enum Effort {
    None,
    Minimal,
    Low,
    Medium,
    High,
    XHigh,
    Max,
}

/// The reason that a [`ModelConfig`] is invalid.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{0}")]
pub struct ConnectError(pub String);

impl ModelConfig {
    /// A model with default settings.
    pub fn new(provider: impl Into<String>, name: impl Into<String>) -> Self {
        Self { provider: provider.into(), name: name.into(), ..Self::default() }
    }

    /// The value of `small`, or its default.
    pub fn is_small(&self) -> bool {
        let name = self.name.to_ascii_lowercase();
        let mut words = name.split(|c: char| !c.is_ascii_alphanumeric() && c != '.');
        let billions = words.find_map(|word| word.strip_suffix('b')?.parse::<f64>().ok());
        let is_local = matches!(self.provider.as_str(), "local" | "llamacpp");
        self.small.unwrap_or(billions.map_or(is_local, |billions| billions < 7.0))
    }

    /// Checks the ranges of the settings.
    pub fn validate(&self) -> Result<(), ConnectError> {
        if let Some(reason) = &self.unavailable {
            return Err(ConnectError(format!("model `{self}`: {reason}")));
        }
        let problem = if self.name.trim().is_empty() {
            "needs a `name`"
        } else if self.max_tokens == Some(0) {
            "needs a `max_tokens` above 0"
        } else if self.context == Some(0) {
            "needs a `context` above 0"
        } else if self.temperature.is_some_and(|temperature| !(0.0..f64::INFINITY).contains(&temperature)) {
            "needs a `temperature` of 0 or more"
        } else if self.token_command.as_ref().is_some_and(Vec::is_empty) {
            "needs a program in `token_command`"
        } else if self.fallback.is_some() && self.provider == "local" {
            "cannot have a `fallback`"
        } else if self
            .fallback
            .as_ref()
            .is_some_and(|fallback| fallback.prices.is_some() != self.prices.is_some())
        {
            "and its `fallback` must both have `prices`, or neither"
        } else {
            return Ok(());
        };
        Err(ConnectError(format!("model `{self}` {problem}")))
    }
}

impl FromStr for ModelConfig {
    type Err = ConnectError;

    fn from_str(text: &str) -> Result<Self, ConnectError> {
        match text.split_once(':') {
            Some((provider, name)) if !provider.is_empty() && !name.is_empty() => {
                Ok(Self::new(provider, name))
            }
            _ => Err(ConnectError(format!(
                "`{text}` is not a model: write `provider:name`, such as `ollama:qwen3:8b`"
            ))),
        }
    }
}

impl fmt::Display for ModelConfig {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}:{}", self.provider, self.name)
    }
}

/// Omits the settings, since `base_url`, `headers` and `extra_body` can contain a key.
impl fmt::Debug for ModelConfig {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("ModelConfig")
            .field("provider", &self.provider)
            .field("name", &self.name)
            .finish_non_exhaustive()
    }
}

impl Serialize for ModelConfig {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        Self::serialize(self, serializer)
    }
}

// An untagged enum would hide which key was misspelt.
impl<'de> Deserialize<'de> for ModelConfig {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        struct ConfigVisitor;

        impl<'de> de::Visitor<'de> for ConfigVisitor {
            type Value = ModelConfig;

            fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                f.write_str("\"provider:name\" or an object with `provider` and `name`")
            }

            fn visit_str<E: de::Error>(self, text: &str) -> Result<ModelConfig, E> {
                text.parse().map_err(E::custom)
            }

            fn visit_map<A: de::MapAccess<'de>>(self, map: A) -> Result<ModelConfig, A::Error> {
                ModelConfig::deserialize(MapAccessDeserializer::new(map))
            }
        }

        deserializer.deserialize_any(ConfigVisitor)
    }
}

fn add_string_alternative(schema: &mut Schema) {
    let description = schema.remove("description");
    *schema = json_schema!({
        "description": description,
        "anyOf": [{"type": "string", "pattern": "^[^:]+:.+$"}, schema],
    });
}
