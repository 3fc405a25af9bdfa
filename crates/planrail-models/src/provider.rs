//! The provider table. Resolves a config and the environment to a dialect and a request URL.

use url::Url;

use super::dialect::{Dialect, chat::Flavor};
use super::{ConnectError, ModelConfig};

/// Reads an environment variable that is not blank.
pub(super) type Env<'a> = &'a dyn Fn(&str) -> Option<String>;

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Provider {
    OpenAi,
    OpenAiResponses,
    Anthropic,
    Gemini,
    Ollama,
    Azure,
    OpenRouter,
    Bedrock,
    Vertex,
    Foundry,
    Vllm,
    LlamaCpp,
}

const PROVIDERS: &[(&str, Provider)] = &[
    ("openai", Provider::OpenAi),
    ("openai-responses", Provider::OpenAiResponses),
    ("anthropic", Provider::Anthropic),
    ("gemini", Provider::Gemini),
    ("ollama", Provider::Ollama),
    ("azure", Provider::Azure),
    ("openrouter", Provider::OpenRouter),
    ("bedrock", Provider::Bedrock),
    ("vertex", Provider::Vertex),
    ("foundry", Provider::Foundry),
    ("vllm", Provider::Vllm),
    ("llamacpp", Provider::LlamaCpp),
];

const CHAT_PATH: &str = "/chat/completions";
const RESPONSES_PATH: &str = "/responses";

impl Provider {
    pub fn from_name(name: &str) -> Result<Self, ConnectError> {
        PROVIDERS.iter().find(|(known, _)| *known == name).map(|(_, provider)| *provider).ok_or_else(|| {
            let known: Vec<_> = PROVIDERS.iter().map(|(name, _)| *name).collect();
            ConnectError(format!(
                "unknown model provider `{name}`: use one of {}, local. \
                 For another OpenAI-compatible server, use `openai` with a `base_url`",
                known.join(", ")
            ))
        })
    }

    /// The variables from which the provider's SDK reads a key, in its order of precedence.
    pub fn get_key_variables(self) -> &'static [&'static str] {
        match self {
            Self::OpenAi | Self::OpenAiResponses => &["OPENAI_API_KEY"],
            Self::Anthropic => &["ANTHROPIC_API_KEY", "ANTHROPIC_AUTH_TOKEN"],
            Self::Gemini => &["GOOGLE_API_KEY", "GEMINI_API_KEY"],
            Self::Ollama => &["OLLAMA_API_KEY"],
            Self::Azure => &["AZURE_OPENAI_API_KEY"],
            Self::OpenRouter => &["OPENROUTER_API_KEY"],
            Self::Bedrock => &["AWS_BEARER_TOKEN_BEDROCK"],
            Self::Foundry => &["ANTHROPIC_FOUNDRY_API_KEY"],
            Self::Vertex | Self::Vllm | Self::LlamaCpp => &[],
        }
    }

    /// Whether `url` belongs to the provider's hosted service.
    pub fn owns_url(self, url: &Url) -> bool {
        let host = url.host_str().unwrap_or_default();
        let is_in =
            |domain| host.strip_suffix(domain).is_some_and(|rest| rest.is_empty() || rest.ends_with('.'));
        url.scheme() == "https"
            && match self {
                Self::OpenAi | Self::OpenAiResponses => is_in("api.openai.com"),
                Self::Anthropic => host == "api.anthropic.com",
                Self::Gemini => host == "generativelanguage.googleapis.com",
                Self::Ollama => host == "ollama.com",
                Self::OpenRouter => host == "openrouter.ai",
                Self::Azure | Self::Foundry => {
                    ["openai.azure.com", "cognitiveservices.azure.com", "services.ai.azure.com"]
                        .into_iter()
                        .any(is_in)
                }
                Self::Bedrock => {
                    matches!(host.split('.').collect::<Vec<_>>()[..], ["bedrock-mantle", _, "api", "aws"])
                }
                Self::Vertex => {
                    let labels: Vec<_> = host.split('.').collect();
                    matches!(labels[..], ["aiplatform", _, "rep", "googleapis", "com"])
                        || matches!(labels[..], [service, "googleapis", "com"] if service.ends_with("aiplatform"))
                }
                Self::Vllm | Self::LlamaCpp => false,
            }
    }

    pub fn resolve_base_url(self, config: &ModelConfig, env: Env) -> Result<Url, ConnectError> {
        let variable = match self {
            Self::OpenAi | Self::OpenAiResponses => Some("OPENAI_BASE_URL"),
            Self::Anthropic => Some("ANTHROPIC_BASE_URL"),
            Self::Gemini => Some("GOOGLE_GEMINI_BASE_URL"),
            Self::Ollama => Some("OLLAMA_HOST"),
            Self::Azure => Some("AZURE_OPENAI_ENDPOINT"),
            Self::Foundry => Some("ANTHROPIC_FOUNDRY_BASE_URL"),
            _ => None,
        };
        let (text, source) = match (&config.base_url, variable.and_then(|name| Some((env(name)?, name)))) {
            (Some(text), _) => (text.clone(), "base_url"),
            // Ollama's variable is usually a bare host, with or without a port.
            (_, Some((host, name))) if self == Self::Ollama && !host.contains("://") => {
                let has_port = host.rsplit_once(':').is_some_and(|(_, port)| port.parse::<u16>().is_ok());
                (format!("http://{host}{}", if has_port { "" } else { ":11434" }), name)
            }
            (_, Some(from_variable)) => from_variable,
            _ => (self.build_default_url(config, env)?, "base_url"),
        };
        Url::parse(&text).ok().filter(|url| matches!(url.scheme(), "http" | "https")).ok_or_else(|| {
            ConnectError(format!(
                "`{source}` for `{config}` must be a URL that starts with `http://` or `https://`"
            ))
        })
    }

    fn build_default_url(self, config: &ModelConfig, env: Env) -> Result<String, ConnectError> {
        let describe_missing =
            |name| ConnectError(format!("`{config}` needs a URL: set `base_url` or `{name}`"));
        // The value becomes part of the URL, so other characters could change the host that gets the key.
        let read_identifier = |names: &[&'static str]| {
            let Some((value, name)) = names.iter().find_map(|name| Some((env(name)?, name))) else {
                return Ok(None);
            };
            if value.trim().chars().all(|c| c.is_ascii_alphanumeric() || c == '-') {
                Ok(Some(value.trim().to_owned()))
            } else {
                Err(ConnectError(format!("`{name}` for `{config}` must have only letters, digits and `-`")))
            }
        };
        let require_identifier =
            |names: &[&'static str]| read_identifier(names)?.ok_or_else(|| describe_missing(names[0]));
        Ok(match self {
            Self::OpenAi | Self::OpenAiResponses => "https://api.openai.com/v1".into(),
            Self::Anthropic => "https://api.anthropic.com".into(),
            Self::Gemini => "https://generativelanguage.googleapis.com".into(),
            Self::OpenRouter => "https://openrouter.ai/api/v1".into(),
            Self::Ollama => "http://127.0.0.1:11434".into(),
            Self::Vllm => "http://127.0.0.1:8000".into(),
            Self::LlamaCpp => "http://127.0.0.1:8080".into(),
            Self::Azure => return Err(describe_missing("AZURE_OPENAI_ENDPOINT")),
            Self::Foundry => {
                format!(
                    "https://{}.services.ai.azure.com",
                    require_identifier(&["ANTHROPIC_FOUNDRY_RESOURCE"])?
                )
            }
            Self::Bedrock => {
                format!(
                    "https://bedrock-mantle.{}.api.aws",
                    require_identifier(&["AWS_REGION", "AWS_DEFAULT_REGION"])?
                )
            }
            Self::Vertex => {
                let mut project_names = ["GOOGLE_CLOUD_PROJECT", "ANTHROPIC_VERTEX_PROJECT_ID"];
                let mut location_names = ["GOOGLE_CLOUD_LOCATION", "CLOUD_ML_REGION"];
                // Each SDK's own variable takes precedence for its models.
                if is_claude(&config.name) {
                    project_names.reverse();
                    location_names.reverse();
                }
                let project = require_identifier(&project_names)?;
                let location = read_identifier(&location_names)?.unwrap_or("global".into());
                let service = match location.as_str() {
                    "global" => "aiplatform".into(),
                    "us" | "eu" => format!("aiplatform.{location}.rep"),
                    _ => format!("{location}-aiplatform"),
                };
                let version = if is_claude(&config.name) { "v1" } else { "v1beta1" };
                format!("https://{service}.googleapis.com/{version}/projects/{project}/locations/{location}")
            }
        })
    }

    pub fn select_dialect(self, base: &Url, model: &str) -> Dialect {
        let path = base.path().trim_end_matches('/');
        // OpenAI's reasoning models reject tools on Chat Completions, which is all that most other servers have.
        let is_chat_url = path.ends_with(CHAT_PATH) || path.contains("/openai/deployments/");
        match self {
            Self::OpenAi if path.ends_with(RESPONSES_PATH) || self.owns_url(base) && !is_chat_url => {
                Dialect::Responses
            }
            Self::OpenAi => Dialect::Chat(Flavor::OpenAi),
            Self::Azure if is_chat_url => Dialect::Chat(Flavor::Azure),
            Self::Azure | Self::OpenAiResponses => Dialect::Responses,
            Self::Bedrock | Self::Vertex if is_claude(model) => Dialect::Anthropic,
            Self::Bedrock if model.contains("openai.") && !model.contains("gpt-oss") => Dialect::Responses,
            Self::Bedrock => Dialect::Chat(Flavor::OpenAi),
            Self::Anthropic | Self::Foundry => Dialect::Anthropic,
            Self::Gemini | Self::Vertex => Dialect::Gemini,
            Self::Ollama => Dialect::Ollama,
            Self::OpenRouter => Dialect::Chat(Flavor::OpenRouter),
            Self::Vllm => Dialect::Chat(Flavor::Vllm),
            Self::LlamaCpp => Dialect::Chat(Flavor::LlamaCpp),
        }
    }

    /// Accepts a base URL with or without the API's prefix and version, since the providers' docs and SDKs differ.
    pub fn build_request_url(self, mut url: Url, dialect: Dialect, model: &str) -> Url {
        let suffix = match dialect {
            Dialect::Chat(_) => CHAT_PATH.into(),
            Dialect::Responses => RESPONSES_PATH.into(),
            Dialect::Anthropic if self == Self::Vertex => format!("/models/{model}:streamRawPredict"),
            Dialect::Anthropic => "/messages".into(),
            Dialect::Gemini => {
                format!("/models/{}:streamGenerateContent", model.trim_start_matches("models/"))
            }
            Dialect::Ollama => "/api/chat".into(),
        };
        let prefixes: &[&str] = match (self, dialect) {
            (Self::Azure | Self::Bedrock, Dialect::Responses) => &["/openai", "/v1"],
            (Self::Bedrock | Self::Foundry, Dialect::Anthropic) => &["/anthropic", "/v1"],
            (Self::Vertex, Dialect::Anthropic) => &["/v1", "/publishers/anthropic"],
            (Self::Vertex, _) => &["/v1", "/publishers/google"],
            (Self::Gemini, _) if !url.path().contains("/v1") => &["/v1beta"],
            (Self::Anthropic | Self::Bedrock | Self::Vllm | Self::LlamaCpp, _) => &["/v1"],
            _ => &[],
        };
        let mut path = url.path().trim_end_matches('/').to_owned();
        if !path.ends_with(&suffix) {
            if self == Self::Ollama {
                path.truncate(path.trim_end_matches("/v1").trim_end_matches("/api").len());
            }
            path.extend(prefixes.iter().copied().filter(|prefix| !url.path().contains(prefix)));
            path += &suffix;
        }
        url.set_path(&path);
        if dialect == Dialect::Gemini {
            url.query_pairs_mut().append_pair("alt", "sse");
        }
        url
    }
}

fn is_claude(model: &str) -> bool {
    model.contains("claude")
}
