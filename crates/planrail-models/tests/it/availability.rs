//! Expiring tokens and fallback models.

use std::time::Duration;

use planrail_models::{Delta, ModelConfig};
use serde_json::{Value as Json, json};
use tempfile::TempDir;

use super::mock::*;
use super::wire::*;

/// Settings with a command that prints `token-1`, then `token-2`, and so on.
fn create_token_settings(directory: &TempDir) -> Json {
    let script = r#"echo >> "$0/runs"; echo "token-$(grep -c '' "$0/runs")""#;
    json!({"name": "claude-m", "token_command": ["sh", "-c", script, directory.path()]})
}

fn list_authorizations(mock: &Mock) -> Vec<String> {
    mock.get_requests().iter().map(|request| request.headers["authorization"].clone()).collect()
}

#[tokio::test]
async fn token_is_shared_and_renewed_when_it_is_rejected() {
    for provider in ["bedrock", "vertex", "foundry"] {
        let (directory, greeting, request) =
            (TempDir::new().unwrap(), create_greeting("anthropic"), create_request());
        let script =
            [greeting.clone(), greeting.clone(), Reply::raw(401, "expired"), greeting.clone(), greeting];
        let mock = Mock::with_settings(provider, create_token_settings(&directory), script).await;
        tokio::join!(mock.expect_reply(&request), mock.expect_reply(&request));
        mock.expect_reply(&request).await;
        mock.expect_reply(&request).await;
        assert_eq!(
            list_authorizations(&mock),
            [1, 1, 1, 2, 2].map(|number| format!("Bearer token-{number}"))
        );
        let body = &mock.get_requests()[0].body;
        let is_vertex = provider == "vertex";
        assert_eq!(
            (body.get("model").is_none(), body.get("anthropic_version").is_some()),
            (is_vertex, is_vertex)
        );
    }
}

#[tokio::test]
async fn second_rejection_is_an_error_without_the_token() {
    let directory = TempDir::new().unwrap();
    let script = [Reply::raw(403, "bad token-1"), Reply::raw(403, "bad token-2")];
    let mock = Mock::with_settings("vertex", create_token_settings(&directory), script).await;
    let (reply, deltas) = mock.stream_reply(&create_request()).await;
    let error = reply.unwrap_err().to_string();
    assert!(
        error.ends_with("HTTP 403: bad [hidden]. Check the account of `sh` (`token_command`)"),
        "{error}"
    );
    assert!(!format!("{deltas:?}").contains("token-1"));
}

#[tokio::test]
async fn token_command_failure_names_its_cause() {
    for (command, expected) in [
        (
            json!(["planrail-absent"]),
            "`planrail-absent` (`token_command`) was not found or is not executable",
        ),
        (json!(["sh", "-c", "echo secret; echo log in first >&2; exit 3"]), "exit status: 3: log in first"),
        (json!(["echo", "two secret"]), "must print one token and nothing else"),
    ] {
        let mock = Mock::with_settings("azure", json!({"token_command": command}), []).await;
        let error = mock.expect_error(&create_request()).await.to_string();
        assert!(
            error.ends_with(expected) && !error.contains("secret") && mock.get_requests().is_empty(),
            "{error}"
        );
    }
}

/// Returns the primary mock, whose model has the fallback, and the fallback's mock.
async fn create_mocks(primary_script: Vec<Reply>, fallback_script: Vec<Reply>) -> (Mock, Mock) {
    let fallback = Mock::new("anthropic", fallback_script).await;
    let config = json!({"provider": "anthropic", "name": "b", "base_url": fallback.url, "prices": {"input": 3, "output": 4}});
    let settings = json!({"api_key": "primary-key", "retries": 0, "prices": {"input": 1, "output": 2}, "fallback": config});
    (Mock::with_settings("openai", settings, primary_script).await, fallback)
}

#[tokio::test]
async fn fallback_serves_requests_until_the_cooldown_ends() {
    start_fake_clock();
    let interrupted = Reply::stream(build_opening("openai"));
    let (primary, fallback) =
        create_mocks(vec![interrupted, create_greeting("openai")], vec![create_greeting("anthropic"); 2])
            .await;
    let (reply, deltas) = primary.stream_reply(&create_request()).await;
    assert_eq!(reply.unwrap().prices.map(|prices| prices.input), Some(3.0));
    assert!(
        matches!(&deltas[2], Delta::AttemptFailed(error) if error.contains("The fallback `anthropic:b`"))
    );
    assert_eq!((&deltas[3], &deltas[4..]), (&Delta::Restart, &deltas[..2]));
    assert!(!format!("{:?}", fallback.get_requests()[0].headers).contains("primary-key"));

    primary.expect_reply(&create_request()).await;
    assert_eq!((primary.get_requests().len(), fallback.get_requests().len()), (1, 2));
    tokio::time::advance(Duration::from_secs(61)).await;
    assert_eq!(primary.expect_reply(&create_request()).await.prices, None);
}

#[tokio::test]
async fn fallback_is_used_only_if_the_model_is_unavailable() {
    for (failure, is_used) in [
        (Reply::raw(503, ""), true),
        (Reply::raw(429, ""), true),
        (Reply::raw(404, "retired"), true),
        (Reply::error(429, json!({"code": "insufficient_quota"})), true),
        (Reply::raw(401, ""), false),
        (Reply::bad_request("no such field"), false),
        (Reply::bad_request("prompt is too long"), false),
        (create_stream("openai", [format_finish("content_filter")]), false),
    ] {
        let (primary, fallback) = create_mocks(vec![failure], vec![Reply::raw(401, "no")]).await;
        let error = primary.expect_error(&create_request()).await.to_string();
        assert_eq!(fallback.get_requests().len(), usize::from(is_used), "{error}");
        assert!(
            error.starts_with("model `openai:m`") && error.contains("model `anthropic:b`") == is_used,
            "{error}"
        );
    }
}

#[test]
fn api_keys_are_listed_without_placeholders() {
    let fallback = json!({"provider": "vllm", "name": "b", "api_key": "0123456789abcdef"});
    let config = json!({"provider": "vllm", "name": "a", "api_key": "ollama", "fallback": fallback});
    let keys = serde_json::from_value::<ModelConfig>(config).unwrap().list_api_keys();
    assert_eq!(keys, [("api_key".to_owned(), "0123456789abcdef".to_owned())]);
}
