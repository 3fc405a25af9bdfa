//! Validates our requests and our mocks' events against the types of the providers' official SDKs.

use std::io::Write;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use planrail_models::{Message, ModelRequest, Turn};
use serde_json::{Value as Json, json};

use super::files::create_files_message;
use super::hosted::create_schema_request;
use super::mock::*;
use super::tools::{build_call_events, create_tool_loop_request, parse_turn};
use super::wire::*;

const SDK_DIALECTS: [&str; 4] = ["openai", "openai-responses", "anthropic", "gemini"];

fn install_sdks() -> PathBuf {
    let root = Path::new(env!("CARGO_MANIFEST_DIR")).join("../..");
    let directory =
        std::env::var_os("PLANRAIL_TEST_SERVERS").map_or(root.join(".test-servers"), PathBuf::from);
    std::fs::create_dir_all(&directory).unwrap();
    let lock_file = std::fs::File::create(directory.join("lock")).unwrap();
    lock_file.lock().unwrap();
    assert!(Command::new(root.join("scripts/install-test-servers")).status().unwrap().success());
    directory.join("provider-sdks/bin/python")
}

fn find_errors(values: &[(String, Json)]) -> Vec<String> {
    let script = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/it/validate_with_sdks.py");
    let mut child = Command::new(install_sdks())
        .arg(script)
        .stdin(Stdio::piped())
        .stdout(Stdio::piped())
        .spawn()
        .unwrap();
    child.stdin.take().unwrap().write_all(json!(values).to_string().as_bytes()).unwrap();
    let errors: Vec<Option<String>> =
        serde_json::from_slice(&child.wait_with_output().unwrap().stdout).unwrap();
    assert_eq!(errors.len(), values.len());
    errors.into_iter().flatten().collect()
}

async fn collect_request_bodies(dialect: &str) -> Vec<Json> {
    let turn = parse_turn(dialect, build_call_events(dialect)).await;
    let foreign_turn = Turn { opaque: None, ..turn.clone() };
    let text_turn = Message::Assistant(Turn { text: "Hi".into(), ..Turn::default() });
    let messages = vec![Message::User("Hello".into()), text_turn, Message::User("Again".into())];
    let mut screenshot_request = create_tool_loop_request(foreign_turn.clone());
    screenshot_request.messages.push(create_files_message(&["image/jpeg"]));
    let mut requests = vec![
        ModelRequest {
            messages: vec![create_files_message(&["image/png", "application/pdf"])],
            ..create_request()
        },
        screenshot_request,
        ModelRequest { messages, ..create_request() },
        create_schema_request(json!({"type": "integer"})),
        create_tool_loop_request(foreign_turn),
    ];
    // The signed turn of the Chat mock has another provider's extension fields.
    requests.extend((dialect != "openai").then(|| create_tool_loop_request(turn)));
    let mut bodies = Vec::new();
    for effort in ["none", "minimal", "low", "medium", "high", "xhigh", "max"] {
        // Anthropic's SDK no longer has `temperature`.
        let temperature = (dialect != "anthropic").then_some(0.5);
        let settings =
            json!({"name": "gpt-6.1-sol", "effort": effort, "temperature": temperature, "grammar": true});
        let mock =
            Mock::with_settings(dialect, settings, vec![create_greeting(dialect); requests.len()]).await;
        for request in &requests {
            mock.expect_reply(request).await;
        }
        bodies.extend(mock.get_requests().into_iter().map(|request| request.body));
    }
    bodies
}

fn collect_events(dialect: &str) -> Vec<Json> {
    let (complete, truncated) = (build_ending(dialect, false), build_ending(dialect, true));
    let stream = [build_opening(dialect), build_call_events(dialect), complete, truncated].concat().concat();
    let events =
        stream.lines().filter_map(|line| serde_json::from_str::<Json>(line.strip_prefix("data: ")?).ok());
    // The SDK drops pings before it parses events.
    events.filter(|event| event["type"] != "ping").collect()
}

#[tokio::test]
async fn requests_and_mock_events_match_the_sdk_types() {
    let mut values = Vec::new();
    for dialect in SDK_DIALECTS {
        values.extend(
            collect_request_bodies(dialect)
                .await
                .into_iter()
                .map(|body| (format!("{dialect} request"), body)),
        );
        // The Chat mock imitates several servers, which add their own fields.
        if dialect != "openai" {
            values
                .extend(collect_events(dialect).into_iter().map(|event| (format!("{dialect} event"), event)));
        }
    }
    // Two invalid values show that the validator rejects something.
    let mut misspelled = values[0].clone();
    misspelled.1["stream_options"]["include_usages"] = json!(true);
    values.extend([
        misspelled,
        ("anthropic request".into(), json!({"model": "m", "messages": [], "stream": true})),
    ]);
    let expected = [
        "openai request.stream_options.include_usages: unknown field",
        "anthropic request: ['max_tokens'] are missing",
    ];
    assert_eq!(find_errors(&values), expected);
}
