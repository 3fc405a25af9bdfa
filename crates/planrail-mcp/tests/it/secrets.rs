//! Redaction of configured secrets from tool results.

use base64::prelude::{BASE64_STANDARD, Engine};
use planrail_mcp::ToolReply::{Error, Json, NotSent, Text};
use planrail_mcp::config::ServerConfig;
use planrail_mcp::{CallOptions, Servers};
use serde_json::json;

use crate::mock::*;

const API_KEY: &str = "sk-test-0123456789";

fn create_mock(env: &[(&str, &str)]) -> Mock {
    Mock::with_config(&[], |config| {
        config.env.extend(env.iter().map(|&(name, value)| (name.into(), value.into())))
    })
}

/// The text that the client returns for a result that contains `sent`.
async fn echo_text(mock: &Mock, sent: &str) -> String {
    expect_text(mock.call("raw", json!({"results": [create_text_result(sent)]})).await)
}

#[tokio::test]
async fn a_secret_is_redacted_from_text_structured_content_and_errors() {
    let mock = create_mock(&[("API_KEY", API_KEY), ("ACCOUNT_TOKEN", "12345678901234567890")]);
    assert_eq!(
        echo_text(&mock, &format!(r#"{{"error": "401 for /search?key={API_KEY}"}}"#)).await,
        r#"{"error": "401 for /search?key=<redacted:API_KEY>"}"#
    );
    let result =
        format!(r#"{{"structuredContent": {{"{API_KEY}": ["\n{API_KEY}\"", 1.10, 12345678901234567890]}}}}"#);
    let expected = r#"{"<redacted:API_KEY>": ["\n<redacted:API_KEY>\"", 1.10, "<redacted:ACCOUNT_TOKEN>"]}"#;
    assert_eq!(mock.call("raw", json!({"result": result})).await, Json(expected.into()));
    let result = json!({"content": [{"type": "text", "text": format!("bad {API_KEY}")}], "isError": true});
    assert_eq!(mock.call("raw", json!({"results": [result]})).await, Error("bad <API_KEY>".into()));
}

#[tokio::test]
async fn encoded_forms_are_redacted() {
    let mock = create_mock(&[("DB_PASSWORD", "pä\"s/s w&rd")]);
    for encoded in [
        "pä\"s/s w&rd",
        r#"p\u00e4\"s\/s w\u0026rd"#,
        r#"p\\u00E4\\\"s/s w&rd"#,
        "p%C3%A4%22s%2Fs+w%26rd",
        "p%c3%a4%22s/s%20w%26rd",
        "p%25C3%25A4%2522s%252Fs%2520w%2526rd",
        "pä&quot;s/s w&amp;rd",
    ] {
        assert_eq!(
            echo_text(&mock, &format!("a {encoded} b")).await,
            "a <redacted:DB_PASSWORD> b",
            "{encoded}"
        );
    }
}

#[tokio::test]
async fn secrets_are_detected_in_every_config_field() {
    let mock =
        Mock::with_config(&["--access-token", "from-a-flag", "--api-key=from-an-assignment"], |config| {
            let env = [
                ("DATABASE_URL", "postgres://shop:from%40url@db.example/shop"),
                ("CONNECTION", "Server=db;Password=from-a-string;"),
                ("EXTRA_HEADERS", r#"{"Authorization": "Bearer from-json"}"#),
                ("FORGE", "ghp_0123456789abcdef"),
                ("PRIVATE_KEY", "-----BEGIN KEY-----\nMIIEvQIBADANBgkqhkiG9w0B\n-----END KEY-----"),
            ];
            config.env.extend(env.map(|(name, value)| (name.into(), value.into())));
        });
    for (secret, name) in [
        ("from-a-flag", "access-token"),
        ("from-an-assignment", "api-key"),
        ("from@url", "password"),
        ("from-a-string", "Password"),
        ("from-json", "Authorization"),
        ("ghp_0123456789abcdef", "FORGE"),
        ("MIIEvQIBADANBgkqhkiG9w0B", "PRIVATE_KEY"),
    ] {
        assert_eq!(echo_text(&mock, secret).await, format!("<redacted:{name}>"));
    }
}

#[tokio::test]
async fn ordinary_settings_stay_in_results() {
    let env = [
        ("MEMORY_FILE_PATH", "/var/data/memory.jsonl"),
        ("GOOGLE_APPLICATION_CREDENTIALS", "/etc/keys/service-account.json"),
        ("DATABASE", "warehouse"),
        ("DB_PASSWORD", "warehouse"),
        ("PGPASSWORD", "postgres"),
        ("USE_AUTH", "true"),
        ("AUTH_MODE", "client_credentials"),
        ("MAX_TOKENS", "100000"),
        ("JIRA_PROJECT_KEY", "PLATFORM"),
        ("SPREADSHEET_ID", "1BxiMVs0XRA5nFMdKvBdBZjgmUUqptlbs74OgvE2upms"),
        ("BASE_URL", "https://api.example/v1?format=compact"),
    ];
    let sent = format!("No error in {}", env.map(|(_, value)| value).join(" "));
    assert_eq!(echo_text(&create_mock(&env), &sent).await, sent);
}

#[tokio::test]
async fn a_short_value_that_is_not_a_token_is_redacted_only_from_a_failure() {
    let mock = create_mock(&[("TOKEN", "Hello there")]);
    assert_eq!(echo_text(&mock, "Hello there, Ann").await, "Hello there, Ann");
    assert_eq!(echo_text(&mock, "Error: bad token Hello there").await, "Error: bad token <redacted:TOKEN>");
}

#[tokio::test]
async fn the_secrets_of_other_servers_are_redacted() {
    let mock = Mock::new(&[]);
    let mut other = ServerConfig::stdio("unused", [""]);
    other.env.insert("API_KEY".into(), API_KEY.into());
    let servers = Servers::new(
        [("mock".into(), mock.config.clone()), ("other".into(), other)],
        mock.data_directory.path(),
    );
    let args = json!({"results": [create_text_result(API_KEY)]}).to_string();
    assert_eq!(servers.call("mock", "raw", &args, TIMEOUT).await, Text("<redacted:API_KEY>".into()));
}

#[tokio::test]
async fn a_redacted_result_is_not_written_back() {
    let mock = create_mock(&[("API_KEY", API_KEY)]);
    let args = json!({"content": echo_text(&mock, &format!("API_KEY={API_KEY}")).await}).to_string();
    assert!(
        matches!(mock.call("raw", &args).await, NotSent(reason) if reason.contains("the secret `API_KEY`"))
    );
    assert_eq!(mock.get_requests("tools/call").len(), 1);
    let options = CallOptions { is_read: true, ..CallOptions::default() };
    assert_eq!(
        mock.servers.call_with_options("mock", "raw", &args, TIMEOUT, options).await,
        create_ok_reply()
    );
}

#[tokio::test]
async fn base64_content_is_redacted_and_not_written_back() {
    let mock = create_mock(&[("API_KEY", API_KEY)]);
    for prefix in ["user:", "API_KEY = ", "A = 1\nAPI_KEY ="] {
        let content = echo_text(&mock, &BASE64_STANDARD.encode(format!("{prefix}{API_KEY}\nB = 2"))).await;
        let decoded = BASE64_STANDARD.decode(&content).unwrap();
        assert_eq!(String::from_utf8(decoded).unwrap(), format!("{prefix}<redacted:API_KEY>\nB = 2"));
        assert!(matches!(mock.call("raw", json!({"content": content})).await, NotSent(_)));
    }
    let message = format!("Basic {}", BASE64_STANDARD.encode(format!("me:{API_KEY}")));
    let expected = format!("Basic {}", BASE64_STANDARD.encode("me:<API_KEY>"));
    assert_eq!(mock.call("reject", json!({"message": message})).await, Error(expected));
}

#[tokio::test]
async fn password_of_a_basic_header_is_redacted() {
    let header = format!("Basic {}", BASE64_STANDARD.encode("deploy:correct horse"));
    let mock = create_mock(&[("AUTH_HEADER", &header)]);
    assert_eq!(echo_text(&mock, "deploy: correct horse").await, "deploy: <redacted:password>");
}

#[tokio::test]
async fn secrets_apply_to_replies_from_outside_the_client() {
    let mock = create_mock(&[("API_KEY", API_KEY)]);
    mock.servers.add_secret("MODEL_KEY", "key-of-the-model");
    assert_eq!(echo_text(&mock, "key-of-the-model").await, "<redacted:MODEL_KEY>");
    for (reply, expected) in [
        (Text(format!("a {API_KEY}")), Text("a <redacted:API_KEY>".into())),
        (Json(r#"["key-of-the-model", 1.10]"#.into()), Json(r#"["<redacted:MODEL_KEY>", 1.10]"#.into())),
        (Error(format!("bad {API_KEY}")), Error("bad <API_KEY>".into())),
    ] {
        assert_eq!(mock.servers.redact_reply(reply), expected);
    }
    assert!(matches!(mock.servers.reject_redacted_write(r#"{"a": "<redacted:API_KEY>"}"#), Some(NotSent(_))));
    assert_eq!(mock.servers.reject_redacted_write(r#"{"a": "<redacted:OTHER>"}"#), None);
}
