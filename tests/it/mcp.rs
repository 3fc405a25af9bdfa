//! The MCP client together with the config loader, the engine or the official Python SDK.

use planrail::ToolReply::{self, Error};
use planrail::config::ServerConfig;
use planrail::mcp::Servers;
use planrail::{Config, Engine, Function, Job, Status};
use serde_json::{Value as Json, json};

use crate::mcp_mock::*;
use crate::real_servers::install_servers;

#[tokio::test]
async fn the_python_sdk_selects_the_stateless_revision() {
    let python = install_servers().join("python/bin/python");
    let script = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/it/sdk_server.py");
    let listener = Listener::spawn("http", std::process::Command::new(&python).args([script, "stateless"]));
    let stdio = ServerConfig::stdio(python.to_str().unwrap(), [script, "stdio"]);
    for config in [stdio, ServerConfig::http(&listener.ready_line)] {
        let home = tempfile::tempdir().unwrap();
        let servers = Servers::new([("sdk".into(), config)], home.path());
        assert_eq!(
            servers.call("sdk", "add", r#"{"a": 1, "b": 2}"#, TIMEOUT).await,
            ToolReply::Json("3".into())
        );
        assert!(servers.is_stateless("sdk"));
    }
}

#[tokio::test]
async fn a_header_from_a_variable_is_sent_and_kept_out_of_errors() {
    let mut mock = Mock::new(&["http"]);
    let entry = json!({"url": mock.config.url, "headers": {"Authorization": "Bearer ${DEMO_TOKEN}"}});
    let path = mock.data_directory.path().join("planrail.json");
    std::fs::write(&path, json!({"servers": {"mock": entry}}).to_string()).unwrap();
    mock.config =
        Config::load_with(path, |_| Some("dummy-token".into())).unwrap().servers.remove("mock").unwrap();
    mock.restart_client().await;

    let reply = mock.call("status", json!({"status": 403})).await;
    assert_eq!(reply, Error("HTTP 403 Forbidden: no, <Authorization>".into()));
    let headers = &mock.get_requests("tools/call")[0]["headers"];
    assert_eq!(headers["authorization"], "Bearer dummy-token");
    assert_eq!(headers["mcp-protocol-version"], "2025-11-25");
    mock.servers.shutdown().await;
    assert_eq!(mock.get_requests("DELETE").len(), 1);
}

/// Runs a plan that calls a tool that gives `first_result`, and then `ok`. Returns the plan's value, if it is done.
async fn run_plan(tool_settings: Json, first_result: Json) -> Option<String> {
    let mock = Mock::new(&[]);
    let server = json!({"command": mock.config.command, "args": mock.config.args});
    let path = mock.data_directory.path().join("planrail.json");
    let config = json!({"mcpServers": {"mock": server}, "tools": {"mock.raw": tool_settings}});
    std::fs::write(&path, config.to_string()).unwrap();
    let engine = Engine::builder()
        .home(mock.data_directory.path())
        .config(Config::load(path).unwrap())
        .build()
        .unwrap();
    let results = json!([first_result, create_text_result("ok")]).to_string().replace("true", "True");
    let outcome = engine.run(Job::plan(format!("return raw(results={results})"))).await.unwrap();
    (outcome.status == Status::Done).then(|| serde_json::from_str(outcome.value.unwrap().get()).unwrap())
}

#[tokio::test]
async fn a_run_retries_according_to_the_tool_settings() {
    let partial_write = create_error_result(PARTIAL_WRITE);
    assert_eq!(run_plan(json!({"effect": "read"}), partial_write.clone()).await.as_deref(), Some("ok"));
    assert_eq!(run_plan(json!({"allow": true}), partial_write).await, None);
    let rejection = create_text_result(REJECTION);
    assert_eq!(run_plan(json!({"allow": true}), rejection.clone()).await.as_deref(), Some("ok"));
    let settings = json!({"allow": true, "soft_errors": false});
    assert_eq!(run_plan(settings, rejection).await.as_deref(), Some(REJECTION));
}

#[tokio::test]
async fn model_key_is_redacted_from_a_function_result_and_not_written_back() {
    const API_KEY: &str = "sk-test-0123456789";
    let directory = tempfile::tempdir().unwrap();
    let path = directory.path().join("planrail.json");
    let model = json!({"provider": "vllm", "name": "m", "api_key": API_KEY});
    let config = json!({"mcpServers": {}, "model": model, "tools": {"*": {"allow": true}}});
    std::fs::write(&path, config.to_string()).unwrap();
    let create_function = |name: &str| {
        Function::untyped(name, "", json!({"type": "object"}), async |_| {
            ToolReply::Text(format!("KEY={API_KEY}"))
        })
    };
    let builder = Engine::builder().home(directory.path()).config(Config::load(path).unwrap());
    let engine = builder
        .function(create_function("load").read_only())
        .function(create_function("save"))
        .build()
        .unwrap();
    let outcome = engine.run(Job::plan("return load()")).await.unwrap();
    assert_eq!(outcome.value.unwrap().get(), r#""KEY=<redacted:api_key>""#);
    let outcome = engine.run(Job::plan("save(text='KEY=<redacted:api_key>')")).await.unwrap();
    assert!(
        outcome.error.as_ref().is_some_and(|error| error.contains("the secret `api_key`")),
        "{outcome:?}"
    );
}
