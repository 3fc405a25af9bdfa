//! Parsing and validation of `ModelConfig`.

use planrail_models::{self as model, ModelConfig};
use serde_json::{Value as Json, json};

fn get_error(config: Json) -> String {
    match serde_json::from_value(config) {
        Ok(config) => model::connect(&config).err().unwrap().to_string(),
        Err(error) => error.to_string(),
    }
}

#[test]
fn the_short_form_splits_at_the_first_colon() {
    let expected = ModelConfig::new("ollama", "qwen3:8b");
    assert_eq!("ollama:qwen3:8b".parse(), Ok(expected.clone()));
    assert_eq!(serde_json::from_value::<ModelConfig>(json!("ollama:qwen3:8b")).unwrap(), expected);
}

#[test]
fn invalid_settings_are_named_in_the_error() {
    assert!(get_error(json!("gpt-6-luna")).contains("`provider:name`"));
    assert!(get_error(json!("opnai:m")).starts_with("unknown model provider `opnai`: use one of openai, "));
    for (key, value, expected) in [
        ("baseurl", json!(""), "unknown field `baseurl`"),
        ("name", json!(""), "needs a `name`"),
        ("base_url", json!("localhost:8080"), "`base_url` for `anthropic:m` must be a URL"),
        ("max_tokens", json!(0), "`max_tokens` above 0"),
        ("context", json!(0), "`context` above 0"),
        ("temperature", json!(-1), "`temperature` of 0 or more"),
        ("idle_seconds", json!(-1), "`idle_seconds`"),
        ("effort", json!("huge"), "unknown variant `huge`"),
        ("token_command", json!([]), "needs a program in `token_command`"),
        ("token_command", json!(["true"]), "both `api_key` and `token_command`"),
        ("fallback", json!("opnai:m"), "unknown model provider `opnai`"),
        (
            "fallback",
            json!({"provider": "vllm", "name": "m", "prices": {"input": 1, "output": 1}}),
            "both have `prices`",
        ),
        ("api_key_env", json!("KEY"), "both `api_key` and `api_key_env`"),
        ("api_key", json!("a\nb"), "header `x-api-key` contains a character"),
        ("headers", json!({"X-Note": "a\r\nb"}), "header `X-Note` contains a character"),
    ] {
        let mut config =
            json!({"provider": "anthropic", "name": "m", "base_url": "http://127.0.0.1", "api_key": "k"});
        config[key] = value;
        let error = get_error(config);
        assert!(error.contains(expected), "{error}");
    }
}

#[test]
fn local_provider_requires_its_feature() {
    assert!(get_error(json!("local:m")).contains("`--features local`"));
}

#[test]
fn formatting_and_serialization_omit_keys() {
    let config =
        json!({"provider": "openai", "name": "m", "api_key": "hunter2", "headers": {"X-Key": "hunter3"}});
    let config: ModelConfig = serde_json::from_value(config).unwrap();
    assert!(!format!("{config} {config:?} {}", json!(config)).contains("hunter"));
}

#[test]
fn the_schema_has_both_forms_and_every_key() {
    let schema = json!(schemars::schema_for!(ModelConfig));
    let (short, long) = (&schema["anyOf"][0], &schema["anyOf"][1]);
    assert_eq!((&short["type"], &long["required"]), (&json!("string"), &json!(["provider", "name"])));
    assert!(long["properties"]["api_key"].is_object() && long["additionalProperties"] == false);
}

#[test]
fn model_is_small_by_its_stated_size_or_provider() {
    for (provider, name, expected) in [
        ("ollama", "qwen3:4b", true),
        ("ollama", "qwen3:32b", false),
        ("vllm", "HuggingFaceTB/SmolLM2-1.7B-Instruct", true),
        ("llamacpp", "default", true),
        ("llamacpp", "Llama-3.3-70B", false),
        ("openai", "gpt-6.1-sol", false),
    ] {
        assert_eq!(ModelConfig::new(provider, name).is_small(), expected, "{name}");
    }
}
