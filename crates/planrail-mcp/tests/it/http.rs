//! The MCP client over HTTP: sessions, headers, what counts as sent, and OAuth.

use std::time::Duration;

use planrail_mcp::ToolReply::{Error, NoResponse, NotSent};
use planrail_mcp::{Health, LoginError};
use serde_json::json;

use crate::mock::*;

async fn log_in(mock: &Mock) -> Result<(), LoginError> {
    mock.servers.login("mock", |url| drop(tokio::spawn(reqwest::get(url.to_owned())))).await
}

#[tokio::test]
async fn a_call_that_reached_the_server_is_lost_and_never_resent() {
    let mock = Mock::new(&["http"]);
    // 0 closes the connection without a reply.
    for (index, status) in [0, 200, 202, 302, 400, 404, 408, 500, 503].into_iter().enumerate() {
        let reply = mock.call("status", json!({"status": status})).await;
        assert!(matches!(reply, NoResponse(_)), "{status}: {reply:?}");
        assert_eq!(mock.get_requests("tools/call").len(), index + 1, "{status}");
    }
}

#[tokio::test]
async fn call_is_not_sent_if_the_connection_is_refused() {
    let mut mock = Mock::with_config(&["http"], |config| config.url = Some("/mcp?key=dummy-key".into()));
    assert_eq!(mock.call("raw", "{}").await, create_ok_reply());
    mock.listener = None;
    let NotSent(reason) = mock.call("raw", "{}").await else { panic!() };
    assert!(reason.contains("refused") && !reason.contains("dummy-key"), "{reason}");
}

#[tokio::test]
async fn an_ended_session_is_replaced_for_the_next_call() {
    let mock = Mock::new(&["http"]);
    assert_eq!(mock.call("end_session", "{}").await, create_ok_reply());
    let ended = NoResponse("server `mock`: its session has ended (HTTP 404 Not Found)".into());
    assert_eq!(mock.call("raw", "{}").await, ended);
    assert_eq!(mock.call("raw", "{}").await, create_ok_reply());
    assert_eq!((mock.get_requests("initialize").len(), mock.get_requests("tools/call").len()), (2, 3));
}

#[tokio::test]
async fn redirects_stay_on_the_same_host() {
    let mock = Mock::with_config(&["http"], |config| config.url = Some("/moved".into()));
    assert_eq!(mock.call("raw", "{}").await, create_ok_reply());
    let mock = Mock::with_config(&["http"], |config| config.url = Some("/moved-away".into()));
    assert_eq!(mock.expect_start_failure().await, "HTTP 307 Temporary Redirect");
}

#[tokio::test]
async fn stateless_requests_carry_their_routing_headers() {
    let schema = json!({"properties": {"city": {"type": "string", "x-mcp-header": "City"}}});
    let tools = json!([{"name": "routed", "inputSchema": schema}]).to_string();
    let mock = Mock::with_config(&["http", "stateless"], |config| {
        drop(config.env.insert("MORE_TOOLS".into(), tools))
    });
    assert_eq!(mock.call("routed", json!({"city": "é"})).await, create_ok_reply());
    let headers = &mock.get_requests("tools/call")[0]["headers"];
    assert_eq!(
        ["mcp-protocol-version", "mcp-method", "mcp-name", "mcp-param-city"]
            .map(|name| headers[name].as_str().unwrap()),
        ["2026-07-28", "tools/call", "routed", "=?base64?w6k=?="]
    );
}

#[tokio::test]
async fn an_expired_token_is_refreshed_once_after_a_restart() {
    let mut mock = Mock::new(&["http", "oauth", "short-expiry"]);
    assert_eq!(mock.expect_start_failure().await, "it needs a login; run `planrail login mock`");
    assert!(mock.servers.needs_login("mock"));
    log_in(&mock).await.unwrap();
    assert!(!mock.servers.needs_login("mock"));

    let files =
        mock.data_directory.path().join("logins").read_dir().unwrap().map(|file| file.unwrap().path());
    let file = files.into_iter().find(|file| file.extension().unwrap() == "json").unwrap();
    #[cfg(unix)]
    assert_eq!(std::os::unix::fs::MetadataExt::mode(&file.metadata().unwrap()) & 0o777, 0o600);
    let saved: serde_json::Value = serde_json::from_slice(&std::fs::read(file).unwrap()).unwrap();
    let expiry: jiff::Timestamp = saved["expires_at"].as_str().unwrap().parse().unwrap();
    assert!(expiry < jiff::Timestamp::now() + Duration::from_secs(2));

    tokio::time::sleep(Duration::from_secs(2)).await;
    mock.restart_client().await;
    let other =
        planrail_mcp::Servers::new([("mock".into(), mock.config.clone())], mock.data_directory.path());
    assert_eq!(tokio::join!(mock.call("raw", "{}"), other.start_all()).0, create_ok_reply());
    assert_eq!(other.get_health("mock"), Health::Ready);
    assert_eq!((mock.get_requests("refresh_token").len(), mock.get_requests("authorization").len()), (1, 1));
}

#[tokio::test]
async fn a_revoked_token_is_renewed_without_resending_the_call() {
    let mut mock = Mock::new(&["http", "oauth"]);
    log_in(&mock).await.unwrap();
    assert_eq!(mock.call("revoke", "{}").await, create_ok_reply());
    let renewed = NotSent("server `mock`: it refused the token, which has now been renewed".into());
    assert_eq!(mock.call("raw", "{}").await, renewed);
    let reply = mock.call("status", json!({"status": 403})).await;
    assert_eq!(reply, Error("HTTP 403 Forbidden: no, Bearer <access_token>".into()));

    assert_eq!(mock.call("revoke", "{}").await, create_ok_reply());
    mock.restart_client().await;
    assert_eq!(mock.call("raw", "{}").await, create_ok_reply());
    assert_eq!(mock.get_requests("authorization").len(), 1);
}

#[tokio::test]
async fn failed_login_reports_its_cause() {
    let error = log_in(&Mock::new(&["http", "oauth", "deny"])).await.unwrap_err();
    assert!(error.reason.ends_with("the provider answered \"access_denied\""), "{error}");
    assert_eq!(
        log_in(&Mock::new(&[])).await.unwrap_err().to_string(),
        "cannot log in to `mock`: only a server with a `url` and no `Authorization` header has a login"
    );
}

#[tokio::test]
async fn stored_oauth_token_is_redacted_from_other_servers() {
    let (mock, other) = (Mock::new(&["http", "oauth"]), Mock::new(&[]));
    log_in(&mock).await.unwrap();
    let configs = [("mock".into(), mock.config.clone()), ("other".into(), other.config.clone())];
    let servers = planrail_mcp::Servers::new(configs, mock.data_directory.path());
    let args = json!({"results": [create_text_result("refresh-1")]}).to_string();
    assert_eq!(expect_text(servers.call("other", "raw", &args, TIMEOUT).await), "<redacted:refresh_token>");
}

#[tokio::test]
async fn new_login_changes_the_definition_and_a_refresh_does_not() {
    let mock = Mock::new(&["http", "oauth"]);
    let get_definition = || mock.servers.list_identities().unwrap().remove("mock").unwrap().definition;
    log_in(&mock).await.unwrap();
    let definition = get_definition();
    mock.call("revoke", "{}").await;
    mock.call("raw", "{}").await;
    assert_eq!((mock.get_requests("refresh_token").len(), get_definition()), (1, definition.clone()));
    log_in(&mock).await.unwrap();
    assert_ne!(get_definition(), definition);
}

/// Runs another test in a process whose proxy is a mock that accepts no request without a token.
#[test]
fn loopback_server_is_not_reached_through_a_proxy() {
    let proxy = Mock::new(&["http", "oauth"]);
    let output = std::process::Command::new(std::env::current_exe().unwrap())
        .args(["--exact", "http::stateless_requests_carry_their_routing_headers"])
        .envs(["HTTP_PROXY", "http_proxy"].map(|name| (name, &proxy.listener.as_ref().unwrap().ready_line)))
        .env_remove("NO_PROXY")
        .env_remove("no_proxy")
        .output()
        .unwrap();
    let stdout = String::from_utf8_lossy(&output.stdout);
    assert!(stdout.contains("ok. 1 passed"), "{stdout}");
}
