//! The URL, the headers and the capabilities of a model's API.

use std::cmp::Reverse;

use reqwest::header::{HeaderMap, HeaderName, HeaderValue};
use serde_json::{Value as Json, json};
use url::Url;

use super::credentials::Credentials;
use super::dialect::{Dialect, chat::Flavor};
use super::json::merge_patch;
use super::provider::{Env, Provider};
use super::{ConnectError, ModelConfig};

pub(super) struct Endpoint {
    pub dialect: Dialect,
    pub url: Url,
    pub headers: HeaderMap,
    pub credentials: Credentials,
    /// Whether this is a hosted service's API: its models may reason, and it enforces a subset of JSON Schema.
    pub is_hosted: bool,
    pub sends_grammar: bool,
    pub sends_schema: bool,
    /// A merge patch for each request body.
    pub body_patch: Json,
    secrets: Vec<String>,
}

impl Endpoint {
    pub fn resolve(config: &ModelConfig, env: Env) -> Result<Self, ConnectError> {
        let env = &|name: &str| env(name).filter(|value| !value.trim().is_empty());
        let provider = Provider::from_name(&config.provider)?;
        let base = provider.resolve_base_url(config, env)?;
        let dialect = provider.select_dialect(&base, &config.name);
        let credentials = Credentials::resolve(provider, config, &base, env)?;
        let is_hosted = match provider {
            Provider::OpenAi => provider.owns_url(&base) || dialect == Dialect::Responses,
            provider => !matches!(provider, Provider::Ollama | Provider::Vllm | Provider::LlamaCpp),
        };
        let is_constrained =
            config.grammar.unwrap_or(is_hosted || matches!(provider, Provider::Vllm | Provider::LlamaCpp));

        let key = if let Credentials::Key { key, .. } = &credentials { Some(key.as_str()) } else { None };
        let tokens = config.headers.values().filter_map(|value| value.split_whitespace().last());
        let mut secrets: Vec<String> = (key.into_iter().chain(base.password()).chain(tokens))
            .map(str::to_owned)
            .chain(base.query_pairs().map(|(_, value)| value.into_owned()))
            .filter(|secret| secret.len() >= 4)
            .collect();
        // One secret may contain another.
        secrets.sort_by_key(|secret| Reverse(secret.len()));

        Ok(Self {
            dialect,
            url: provider.build_request_url(base, dialect, &config.name),
            headers: build_headers(provider, dialect, &credentials, config)?,
            credentials,
            is_hosted,
            sends_grammar: is_constrained
                && !is_hosted
                && matches!(dialect, Dialect::Chat(Flavor::OpenAi | Flavor::Vllm | Flavor::LlamaCpp)),
            sends_schema: is_constrained,
            body_patch: build_body_patch(provider, dialect, config),
            secrets,
        })
    }

    /// Removes credentials from `text`, since servers quote the ones that they reject.
    pub fn redact(&self, text: &str) -> String {
        self.secrets.iter().fold(text.to_owned(), |text, secret| text.replace(secret, "[hidden]"))
    }
}

fn build_headers(
    provider: Provider,
    dialect: Dialect,
    credentials: &Credentials,
    config: &ModelConfig,
) -> Result<HeaderMap, ConnectError> {
    let has_version = dialect == Dialect::Anthropic && provider != Provider::Vertex;
    let version = has_version.then(|| ("anthropic-version", "2023-06-01".to_owned()));
    let authentication = match credentials {
        Credentials::Key { source, key } => Some(match provider {
            Provider::Anthropic | Provider::Foundry
                if source != "ANTHROPIC_AUTH_TOKEN" || config.api_key_env.is_some() =>
            {
                ("x-api-key", key.clone())
            }
            Provider::Azure => ("api-key", key.clone()),
            _ if dialect == Dialect::Gemini => ("x-goog-api-key", key.clone()),
            _ => ("authorization", format!("Bearer {key}")),
        }),
        _ => None,
    };
    let configured = config.headers.iter().map(|(name, value)| (name.as_str(), value.clone()));
    let mut headers = HeaderMap::new();
    for (name, value) in version.into_iter().chain(authentication).chain(configured) {
        let header = HeaderName::try_from(name).ok().zip(HeaderValue::try_from(value).ok());
        let (name, mut value) = header.ok_or_else(|| {
            ConnectError(format!("the model's header `{name}` contains a character that HTTP forbids"))
        })?;
        value.set_sensitive(true);
        headers.insert(name, value);
    }
    Ok(headers)
}

fn build_body_patch(provider: Provider, dialect: Dialect, config: &ModelConfig) -> Json {
    let mut patch = config.extra_body.clone();
    if provider == Provider::Vertex && dialect == Dialect::Anthropic {
        patch.insert("model".into(), Json::Null);
        patch.entry("anthropic_version").or_insert("2026-10-21".into());
    }
    // A config that was written for Chat Completions has this name for the field.
    if dialect == Dialect::Responses
        && let Some(effort) = patch.shift_remove("reasoning_effort")
    {
        let reasoning = patch.entry("reasoning").or_insert(Json::Null);
        *reasoning = merge_patch(reasoning.take(), json!({"effort": effort}));
    }
    patch.into()
}

#[cfg(test)]
mod tests {
    use serde_json::{Value as Json, json};

    use super::*;

    /// The URL and the key that a config resolves to, or the error. Nothing is sent.
    fn resolve(config: Json, env: &[(&str, &str)]) -> String {
        let config = serde_json::from_value(config).unwrap();
        let env = |name: &str| env.iter().find(|(key, _)| *key == name).map(|(_, value)| (*value).to_owned());
        match Endpoint::resolve(&config, &env) {
            Ok(Endpoint { url, headers, .. }) => {
                let keys = headers.iter().filter(|(name, _)| *name != "anthropic-version");
                keys.fold(url.to_string(), |all, (name, key)| {
                    format!("{all} {name}={}", key.to_str().unwrap())
                })
            }
            Err(error) => error.0,
        }
    }

    fn create_config(provider: &str, base_url: &str) -> Json {
        json!({"provider": provider, "name": "m", "base_url": base_url})
    }

    #[test]
    fn default_key_variable_and_model_name_are_sufficient() {
        for (model, variable, expected) in [
            ("openai:m", "OPENAI_API_KEY", "https://api.openai.com/v1/responses authorization=Bearer k"),
            (
                "openai-responses:m",
                "OPENAI_API_KEY",
                "https://api.openai.com/v1/responses authorization=Bearer k",
            ),
            ("anthropic:m", "ANTHROPIC_API_KEY", "https://api.anthropic.com/v1/messages x-api-key=k"),
            (
                "gemini:models/m",
                "GEMINI_API_KEY",
                "https://generativelanguage.googleapis.com/v1beta/models/m:streamGenerateContent?alt=sse x-goog-api-key=k",
            ),
            (
                "openrouter:a/m",
                "OPENROUTER_API_KEY",
                "https://openrouter.ai/api/v1/chat/completions authorization=Bearer k",
            ),
        ] {
            assert_eq!(resolve(json!(model), &[(variable, "k\n")]), expected);
            assert_eq!(
                resolve(json!(model), &[(variable, "")]),
                format!("`{model}` needs a key: set `{variable}`")
            );
        }
    }

    #[test]
    fn cloud_urls_are_built_from_the_environment() {
        let env = [
            ("AWS_REGION", "us-east-1"),
            ("AWS_BEARER_TOKEN_BEDROCK", "k"),
            ("ANTHROPIC_FOUNDRY_RESOURCE", "r"),
            ("ANTHROPIC_FOUNDRY_API_KEY", "k"),
            ("GOOGLE_CLOUD_PROJECT", "p"),
            ("CLOUD_ML_REGION", "us-east5"),
            ("GOOGLE_CLOUD_LOCATION", "global"),
        ];
        let bedrock = |path| format!("https://bedrock-mantle.us-east-1.api.aws{path} authorization=Bearer k");
        for (model, expected) in [
            ("bedrock:anthropic.claude-m", bedrock("/anthropic/v1/messages")),
            ("bedrock:openai.gpt-6-luna", bedrock("/openai/v1/responses")),
            ("bedrock:openai.gpt-oss-120b", bedrock("/v1/chat/completions")),
            ("foundry:m", "https://r.services.ai.azure.com/anthropic/v1/messages x-api-key=k".into()),
            (
                "vertex:claude-m",
                "https://us-east5-aiplatform.googleapis.com/v1/projects/p/locations/us-east5\
                 /publishers/anthropic/models/claude-m:streamRawPredict"
                    .into(),
            ),
            (
                "vertex:m",
                "https://aiplatform.googleapis.com/v1beta1/projects/p/locations/global\
                 /publishers/google/models/m:streamGenerateContent?alt=sse"
                    .into(),
            ),
        ] {
            assert_eq!(resolve(json!(model), &env), expected);
        }
        assert!(resolve(json!("bedrock:m"), &[]).ends_with("set `base_url` or `AWS_REGION`"));
        assert!(resolve(json!("bedrock:m"), &[("AWS_REGION", "example.com/")]).contains("only letters"));
    }

    #[test]
    fn gcloud_token_is_sent_only_to_google() {
        for (base_url, expected) in
            [("https://aiplatform.eu.rep.googleapis.com/v1", true), ("https://example.com/v1", false)]
        {
            let config = serde_json::from_value(create_config("vertex", base_url)).unwrap();
            let credentials = Endpoint::resolve(&config, &|_| None).unwrap().credentials;
            assert_eq!(matches!(credentials, Credentials::Command(_)), expected);
        }
    }

    #[test]
    fn key_variables_follow_the_sdks() {
        assert!(
            resolve(json!("anthropic:m"), &[("ANTHROPIC_AUTH_TOKEN", "k")])
                .ends_with(" authorization=Bearer k")
        );
        assert!(
            resolve(json!("gemini:m"), &[("GEMINI_API_KEY", "a"), ("GOOGLE_API_KEY", "b")])
                .ends_with("key=b")
        );
        assert!(
            resolve(create_config("ollama", "https://ollama.com"), &[("OLLAMA_API_KEY", "k")])
                .ends_with("Bearer k")
        );
    }

    #[test]
    fn default_key_is_sent_only_to_its_provider() {
        let env = [("OPENAI_API_KEY", "k"), ("AZURE_OPENAI_API_KEY", "k")];
        for (provider, base_url, sent) in [
            ("openai", "https://api.openai.com/v1/", true),
            ("openai", "http://api.openai.com/v1", false),
            ("openai", "https://api.openai.com.example.com/v1", false),
            ("vllm", "https://example.com", false),
            ("azure", "https://mine.openai.azure.com", true),
            ("azure", "https://example.com/.openai.azure.com", false),
        ] {
            assert_eq!(resolve(create_config(provider, base_url), &env).ends_with('k'), sent, "{base_url}");
        }
    }

    #[test]
    fn api_key_env_is_sent_to_any_url() {
        let config = |variable| json!({"provider": "openai", "name": "m", "base_url": "http://example.com", "api_key_env": variable});
        assert_eq!(
            resolve(config("OPENAI_API_KEY"), &[("OPENAI_API_KEY", "k")]),
            "http://example.com/chat/completions authorization=Bearer k"
        );
        assert!(resolve(config("MY_KEY"), &[]).contains("`MY_KEY`"));
        assert!(!resolve(config("sk-pasted"), &[]).contains("sk-pasted"));
    }

    #[test]
    fn base_url_is_read_from_the_environment() {
        assert_eq!(
            resolve(
                json!("openai:m"),
                &[("OPENAI_BASE_URL", "https://example.com/v1"), ("OPENAI_API_KEY", "k")]
            ),
            "https://example.com/v1/chat/completions authorization=Bearer k"
        );
        assert_eq!(resolve(json!("ollama:m"), &[]), "http://127.0.0.1:11434/api/chat");
        assert_eq!(resolve(json!("ollama:m"), &[("OLLAMA_HOST", "box")]), "http://box:11434/api/chat");
        assert_eq!(resolve(json!("ollama:m"), &[("OLLAMA_HOST", "box:1")]), "http://box:1/api/chat");
        assert!(resolve(json!("azure:m"), &[]).contains("`AZURE_OPENAI_ENDPOINT`"));
    }

    #[test]
    fn version_in_base_url_is_optional() {
        for (provider, base, expected) in [
            ("openai", "/v1/chat/completions", "/v1/chat/completions"),
            ("vllm", "", "/v1/chat/completions"),
            ("llamacpp", "/v1/", "/v1/chat/completions"),
            ("anthropic", "/gateway", "/gateway/v1/messages"),
            ("anthropic", "/v1", "/v1/messages"),
            ("gemini", "/v1", "/v1/models/m:streamGenerateContent?alt=sse"),
            ("ollama", "/v1", "/api/chat"),
            ("azure", "/", "/openai/v1/responses"),
            ("azure", "/openai/v1/chat/completions", "/openai/v1/chat/completions"),
            ("azure", "/openai/responses?api-version=1", "/openai/responses?api-version=1"),
            ("openai", "/v1/responses", "/v1/responses"),
            ("foundry", "/anthropic/", "/anthropic/v1/messages"),
            (
                "azure",
                "/openai/deployments/d?api-version=1",
                "/openai/deployments/d/chat/completions?api-version=1",
            ),
        ] {
            assert_eq!(
                resolve(create_config(provider, &format!("http://box{base}")), &[]),
                format!("http://box{expected}")
            );
        }
    }
}
