//! The MCP client over stdio: results, catalogs, and servers that misbehave.

use std::num::NonZeroU16;
use std::process::Command;
use std::time::Duration;

use planrail_mcp::ToolReply::{
    self, Blocks, Error, Json, JsonWithText, JsonWithTextPath, NoResponse, NotSent, Text,
};
use planrail_mcp::config::ServerConfig;
use planrail_mcp::{CallOptions, Health, MAX_MESSAGE_BYTES, Servers};
use serde_json::json;

use crate::mock::*;

const SHORT_TIMEOUT: Duration = Duration::from_millis(300);

fn create_mock_with_tools(tools: &serde_json::Value) -> Mock {
    Mock::with_config(&[], |config| drop(config.env.insert("MORE_TOOLS".into(), tools.to_string())))
}

#[tokio::test]
async fn results_become_values() {
    let mock = Mock::new(&[]);
    let image = r#"{"type": "image", "data": "AA==", "mimeType": "image/png"}"#;
    let format_text_block = |text| json!({"type": "text", "text": text}).to_string();
    let content = |blocks: &[&str]| format!(r#"{{"content": [{}]}}"#, blocks.join(","));
    let structured =
        |value| format!(r#"{{"content": [{}], "structuredContent": {value}}}"#, format_text_block("words"));
    let resource = r#"{"type": "resource", "resource": {"uri": "a", "text": "body"}}"#;
    let document = |json: &str, text: &str| JsonWithText { json: json.into(), text: text.into() };
    let embedded = |json: &str, path: &str| JsonWithTextPath {
        json: json.into(),
        path: path.split('/').map(String::from).collect(),
    };
    let repeated = |text| {
        format!(r#"{{"content": [{}], "structuredContent": {{"a":"é","b":2}}}}"#, format_text_block(text))
    };
    let cases: Vec<(String, ToolReply)> = vec![
        (content(&[&format_text_block("1.10")]), Text("1.10".into())),
        (content(&[]), Text(String::new())),
        (
            content(&[&format_text_block("1.10"), &format_text_block("{}")]),
            Blocks(vec!["1.10".into(), "{}".into()]),
        ),
        (
            content(&[&format_text_block("1"), &format_text_block("two")]),
            Blocks(vec!["1".into(), "two".into()]),
        ),
        (content(&[image]), Json(image.into())),
        (
            content(&[&format_text_block("see"), image]),
            document(&format!("[{},{image}]", format_text_block("see")), "see"),
        ),
        (content(&[resource]), embedded(resource, "resource/text")),
        (
            content(&[&format_text_block("see"), resource]),
            embedded(&format!("[{},{resource}]", format_text_block("see")), "1/resource/text"),
        ),
        (structured(r#"{"content": "words"}"#), embedded(r#"{"content": "words"}"#, "content")),
        (repeated(r#"{"a": "é", "b": 2}"#), Json(r#"{"a":"é","b":2}"#.into())),
        (repeated(r#"{"b": 2, "a": "\u00e9"}"#), Json(r#"{"a":"é","b":2}"#.into())),
        (repeated(r#"{"c": 3}"#), document(r#"{"a":"é","b":2}"#, r#"{"c": 3}"#)),
        (
            structured(r#"{"id": 1234567890123456789012345}"#),
            document(r#"{"id": 1234567890123456789012345}"#, "words"),
        ),
        (structured(r#"{"result": [1.10, 1e400]}"#), Json("[1.10, 1e400]".into())),
        (structured(r#"{"result": null}"#), Json("null".into())),
        (structured(r#"{"result": "a\nb"}"#), Text("a\nb".into())),
        (structured(r#"{"result": 1, "more": 2}"#), document(r#"{"result": 1, "more": 2}"#, "words")),
        (structured("null"), Text("words".into())),
        (
            format!(r#"{{"content": [{}], "isError": true}}"#, format_text_block("disk full")),
            Error("disk full".into()),
        ),
        (
            r#"{"content": [{"type": "image", "data": "QUJD"}], "structuredContent": {"width": 1.0}}"#.into(),
            Json(r#"{"width": 1.0,"content":[{"type":"image","data":"QUJD"}]}"#.into()),
        ),
        (r#"{"isError": true}"#.into(), Error("the tool failed and gave no reason".into())),
        (
            r#"{"resultType": "input_required"}"#.into(),
            Error("the tool asked for input that is not a form of at most 64 KiB, which Planrail does not support".into()),
        ),
    ];
    let rows = json!({"rows": vec![json!({"id": 12345, "city": "Jaipur"}); 400]});
    let log = "Read 400 rows. ".repeat(400);
    let large_cases =
        [(format!("{rows:#}"), Json(rows.to_string())), (log.clone(), document(&rows.to_string(), &log))];
    let large_cases = large_cases.map(|(text, reply)| {
        (json!({"content": [{"type": "text", "text": text}], "structuredContent": rows}).to_string(), reply)
    });
    for (result, reply) in cases.into_iter().chain(large_cases) {
        assert_eq!(mock.call("raw", json!({"result": result})).await, reply, "{result}");
    }
    assert_eq!(mock.call("reject", json!({"message": "no"})).await, Error("no".into()));
    assert!(matches!(mock.call("raw", json!({"result": r#"{"content": 1}"#})).await, NoResponse(_)));
}

#[tokio::test]
async fn an_output_schema_describes_the_value_that_plans_get() {
    let wrapper = |inner| json!({"type": "object", "properties": {"result": inner}, "$defs": {"n": {}}});
    let record = json!({"type": "object", "properties": {"result": {}, "note": {}}});
    let mock = create_mock_with_tools(&json!([
        {"name": "tree", "outputSchema": wrapper(json!({"type": "array", "items": {"$ref": "#/properties/result"}}))},
        {"name": "string", "outputSchema": wrapper(json!({"type": "string"}))},
        {"name": "record", "outputSchema": record},
    ]));
    let tools = mock.servers.load_catalog().await;
    let schema = |name| tools.iter().find(|tool| tool.name == name).unwrap().output_schema.clone();
    assert_eq!(schema("tree"), Some(json!({"type": "array", "items": {"$ref": "#"}, "$defs": {"n": {}}})));
    assert_eq!(schema("string"), None);
    assert_eq!(schema("record"), Some(record));

    let single_field_result = json!({"result": r#"{"structuredContent": {"result": []}}"#});
    assert_eq!(mock.call("tree", &single_field_result).await, Json("[]".into()));
    assert_eq!(mock.call("record", &single_field_result).await, Json(r#"{"result": []}"#.into()));
}

#[tokio::test]
async fn arguments_keep_their_precision() {
    for flags in [&[][..], &["stateless"], &["http"], &["http", "stream"]] {
        let echoed = expect_text(
            Mock::new(flags).call("echo", "{\"a\": 1.10,\n\"b\": 1234567890123456789012345}").await,
        );
        assert!(echoed.contains(r#""arguments":{"a": 1.10, "b": 1234567890123456789012345}"#), "{echoed}");
    }
}

#[tokio::test]
async fn a_call_that_cannot_be_made_is_not_sent() {
    let mock = Mock::new(&[]);
    let not_sent = |reason| NotSent(format!("server `mock`: {reason}"));
    assert_eq!(mock.call("echo", "[]").await, not_sent("the arguments are not a JSON object"));
    assert!(matches!(mock.call("echo", "{}, \"name\": \"die\"").await, NotSent(_)));
    assert_eq!(mock.call("absent", "{}").await, not_sent("it has no tool `absent`"));
    let reply = mock.servers.call("other", "echo", "{}", TIMEOUT).await;
    assert_eq!(reply, NotSent("the config has no server `other`".into()));
    mock.servers.shutdown().await;
    assert_eq!(mock.call("echo", "{}").await, not_sent("Planrail is shutting down"));
    assert!(mock.get_requests("tools/call").is_empty());
}

#[tokio::test]
async fn malformed_tools_do_not_affect_valid_ones() {
    let tree = json!({"type": "object", "properties": {"tree": {"items": {"$ref": "#/properties/tree"}}}});
    let mock = create_mock_with_tools(&json!([
        {"name": "tree", "inputSchema": tree, "annotations": {"readOnlyHint": true, "openWorldHint": false}},
        {"description": "no name"},
        {"name": "bare", "description": null, "annotations": {"readOnlyHint": "true"}},
        {"name": "tree"},
    ]));
    let tools = mock.servers.load_catalog().await;
    let [.., first, second] = &tools[..] else { panic!() };
    assert_eq!(tools.len(), 17, "four pages");
    assert_eq!((&first.input_schema, first.read_only, first.open_world), (&tree, Some(true), Some(false)));
    assert_eq!((&second.input_schema, second.read_only), (&json!({"type": "object"}), None));
    assert_eq!(mock.call("bare", "{}").await, create_ok_reply());
}

#[tokio::test]
async fn only_the_named_server_is_started_and_called() {
    let (work, home) = (Mock::new(&[]), Mock::new(&[]));
    let configs = [("work".into(), work.config.clone()), ("home".into(), home.config.clone())];
    let servers = Servers::new(configs, work.data_directory.path());
    assert_eq!(servers.call("work", "raw", "{}", TIMEOUT).await, create_ok_reply());
    assert_eq!(servers.get_health("home"), Health::NotStarted);
    let names: Vec<_> = servers.load_catalog().await.iter().map(|tool| tool.full_name()).collect();
    assert!(names.contains(&"work.raw".into()) && names.contains(&"home.raw".into()));
    assert_eq!((work.get_requests("tools/call").len(), home.get_requests("tools/call").len()), (1, 0));
}

#[tokio::test]
async fn catalog_is_cached_by_definition_without_secrets() {
    let mut mock =
        Mock::with_config(&[], |config| drop(config.env.insert("API_KEY".into(), "dummy-key".into())));
    assert_eq!(mock.servers.get_tools("mock"), None);
    let tools = mock.servers.load_catalog().await;
    mock.restart_client().await;
    assert_eq!(mock.servers.load_catalog().await, tools);
    assert_eq!(mock.servers.get_health("mock"), Health::NotStarted);
    for file in mock.data_directory.path().join("catalogues").read_dir().unwrap() {
        assert!(!std::fs::read_to_string(file.unwrap().path()).unwrap().contains("dummy-key"));
    }

    mock.config.args.push("noisy".into());
    mock.restart_client().await;
    assert_eq!(mock.servers.get_tools("mock"), None);
}

#[tokio::test]
async fn a_changed_tool_list_is_fetched_and_a_changed_tool_is_not_called() {
    for flags in [&[][..], &["http", "stream"]] {
        let mock = Mock::new(flags);
        let echoed = mock.servers.load_catalog().await.remove(1);
        let expect = || CallOptions { expected_spec: Some(&echoed), ..CallOptions::default() };
        expect_text(mock.servers.call_with_options("mock", "echo", "{}", TIMEOUT, expect()).await);
        assert_eq!(mock.call("grow", "{}").await, create_ok_reply());
        assert_eq!(mock.call("grown", "{}").await, create_ok_reply());
        assert_eq!(
            mock.servers.call_with_options("mock", "echo", "{}", TIMEOUT, expect()).await,
            NotSent("server `mock`: the tool `echo` has changed since the plan was checked".into())
        );
        assert_eq!(mock.get_requests("initialize").len(), 1);
    }
}

#[tokio::test]
async fn pings_are_answered() {
    for flags in [&[][..], &["http", "stream"]] {
        assert_eq!(Mock::new(flags).call("ping_back", "{}").await, create_ok_reply());
    }
}

#[tokio::test]
async fn progress_restarts_the_timeout() {
    for flags in [&[][..], &["http", "stream"]] {
        let (mock, timeout) = (Mock::new(flags), Duration::from_secs(1));
        assert_eq!(mock.servers.call("mock", "raw", r#"{"steps": 15}"#, timeout).await, create_ok_reply());
        let reply = mock.servers.call("mock", "hang", r#"{"steps": 2}"#, timeout).await;
        assert_eq!(reply, NoResponse("server `mock`: timed out: no answer within 1 s".into()));
    }
}

#[tokio::test]
async fn a_call_is_continued_with_its_request_state() {
    let mock = Mock::new(&["stateless"]);
    let create_interim = |state| json!({"resultType": "input_required", "requestState": state});
    let results = json!([create_interim("first"), create_interim("second"), create_text_result("ok")]);
    assert_eq!(mock.call("raw", json!({"results": results})).await, create_ok_reply());
    let requests = mock.get_requests("tools/call");
    let states: Vec<_> = requests.iter().map(|request| request["params"]["requestState"].as_str()).collect();
    assert_eq!(states, [None, Some("first"), Some("second")]);

    let mut elicitation = create_interim("state");
    elicitation["inputRequests"] = json!({"confirm": {"method": "elicitation/create"}});
    assert!(matches!(mock.call("raw", json!({"results": [elicitation]})).await, Error(_)));
    assert_eq!(mock.get_requests("tools/call").len(), 4);

    let reply = mock.call("raw", json!({"results": [create_interim("again")]})).await;
    assert_eq!(
        reply,
        NoResponse("server `mock`: the call was still incomplete after 10 continuations".into())
    );
}

#[tokio::test]
async fn crashed_server_is_reported_and_restarted() {
    let mock = Mock::with_config(&[], |config| drop(config.env.insert("API_KEY".into(), "dummy-key".into())));
    let reason = "it exited with status 1; its last output:\n  fatal error <API_KEY>";
    assert_eq!(mock.call("crash", "{}").await, NoResponse(format!("server `mock`: {reason}")));
    assert_eq!(mock.servers.get_health("mock"), Health::Failed(reason.into()));
    assert_eq!(mock.call("reject", json!({"message": "bad dummy-key"})).await, Error("bad <API_KEY>".into()));
    assert_eq!((mock.get_requests("initialize").len(), mock.get_requests("tools/call").len()), (2, 2));
}

#[tokio::test]
async fn a_call_that_times_out_or_is_dropped_is_cancelled() {
    for flags in [&[][..], &["http"]] {
        let mock = Mock::new(flags);
        let reply = mock.servers.call("mock", "hang", "{}", SHORT_TIMEOUT).await;
        assert_eq!(reply, NoResponse("server `mock`: timed out: no answer within 0.3 s".into()));
        tokio::select! {
            reply = mock.call("hang", "{}") => panic!("{reply:?}"),
            () = wait_until(|| mock.get_requests("tools/call").len() == 2) => {}
        }
        mock.servers.shutdown().await;
        let ids = |method, pointer| {
            let entries = mock.get_requests(method);
            let mut ids: Vec<_> =
                entries.iter().map(|entry| entry.pointer(pointer).unwrap().as_u64()).collect();
            ids.sort();
            ids
        };
        wait_until(|| ids("notifications/cancelled", "/params/requestId") == ids("tools/call", "/id")).await;
    }
}

#[tokio::test]
async fn calls_are_concurrent_up_to_the_limit_and_queueing_has_no_timeout() {
    let mock = Mock::new(&[]);
    assert_eq!(
        tokio::join!(mock.call("barrier", "{}"), mock.call("barrier", "{}")),
        (create_ok_reply(), create_ok_reply())
    );

    let mock = Mock::with_config(&[], |config| config.concurrency = NonZeroU16::MIN);
    let hang = || mock.servers.call("mock", "hang", "{}", SHORT_TIMEOUT);
    assert!(matches!(tokio::join!(hang(), hang(), hang()), (NoResponse(_), NoResponse(_), NoResponse(_))));
    wait_until(|| mock.get_requests("notifications/cancelled").len() == 3).await;
    let request_log = std::fs::read_to_string(mock.data_directory.path().join("request_log")).unwrap();
    let calls: Vec<_> = request_log.lines().rev().take(6).map(|line| line.contains("tools/call")).collect();
    assert_eq!(calls, [false, true, false, true, false, true]);
}

#[tokio::test]
async fn non_protocol_output_is_skipped_and_its_tail_is_logged() {
    let mock = Mock::new(&["noisy"]);
    for _ in 0..3 {
        assert_eq!(mock.call("flood", "{}").await, create_ok_reply());
    }
    let NoResponse(reason) = mock.call("crash", "{}").await else { panic!() };
    assert!(reason.ends_with("a line of noise\n  fatal error") && reason.len() < 400, "{reason}");
}

#[tokio::test]
async fn a_reply_that_is_not_json_ends_its_call_and_no_other() {
    for flags in [&[][..], &["http"], &["http", "stream"]] {
        let mock = Mock::new(flags);
        let reply = mock.call("raw", json!({"result": r#"{"structuredContent": {"mean": NaN}}"#})).await;
        assert!(
            matches!(&reply, NoResponse(reason) if reason.contains("not valid JSON")),
            "{flags:?}: {reply:?}"
        );
        assert_eq!(mock.call("raw", "{}").await, create_ok_reply());
    }
}

#[tokio::test]
async fn oversized_message_is_rejected() {
    for flags in [&[][..], &["http"], &["http", "stream"]] {
        let mock = Mock::new(flags);
        let reply = mock.call("huge", json!({"bytes": MAX_MESSAGE_BYTES})).await;
        assert!(
            reply == NoResponse("server `mock`: it sent a message over the limit of 64 MiB".into()),
            "{flags:?}"
        );
        assert_eq!(expect_text(mock.call("huge", json!({"bytes": 1 << 20})).await).len(), 1 << 20);
    }
}

#[tokio::test]
async fn start_failure_reports_its_cause() {
    let run = |command: &str, args: &[&str]| {
        Mock::with_config(&[], |c| *c = ServerConfig::stdio(command, args.to_vec()))
    };
    let cases = [
        (
            run("npx -y server", &[]),
            "the program `npx -y server` was not found or is not executable; its arguments belong in `args`",
        ),
        (run("sh", &["-c", "echo no key; exit 3"]), "it exited with status 3; its last output:\n  no key"),
        (
            Mock::with_config(&[], |config| config.cwd = Some("absent".into())),
            "its `cwd`, `absent`, is not a directory",
        ),
        (
            Mock::with_config(&["unresponsive"], |config| config.startup_seconds = 0.2),
            "it was not ready within 0.2 s (`startup_seconds`)",
        ),
        (Mock::new(&["endless"]), "its tool list never ends: a page's cursor repeats"),
        (
            Mock::new(&["unknown-revision"]),
            "it speaks MCP revision \"1999-01-01\"; Planrail speaks 2026-07-28, 2025-11-25, 2025-06-18, 2025-03-26, 2024-11-05",
        ),
    ];
    for (mock, reason) in cases {
        assert_eq!(mock.expect_start_failure().await, reason);
        assert_eq!(mock.call("echo", "{}").await, NotSent(format!("server `mock`: {reason}")));
    }
}

#[tokio::test]
async fn a_server_gets_a_clean_environment() {
    assert!(std::env::var_os("CARGO_MANIFEST_DIR").is_some());
    let directory = std::env::temp_dir().canonicalize().unwrap();
    let mock = Mock::with_config(&[], |config| {
        config.env.insert("OWN".into(), "yes".into());
        config.cwd = Some(directory.clone());
    });
    let env: serde_json::Value = serde_json::from_str(&expect_text(mock.call("env", "{}").await)).unwrap();
    assert_eq!(
        (&env["OWN"], &env["cwd"], env.get("CARGO_MANIFEST_DIR")),
        (&json!("yes"), &json!(directory), None)
    );
}

/// A zombie process does not count.
#[cfg(unix)]
fn count_running_processes(pids: &str) -> usize {
    let states =
        Command::new("ps").args(["-o", "stat=", "-p", &pids.replace(' ', ",")]).output().unwrap().stdout;
    String::from_utf8(states).unwrap().lines().filter(|state| !state.trim().starts_with('Z')).count()
}

#[cfg(unix)]
#[tokio::test]
async fn shutdown_leaves_no_process_even_if_sigterm_is_ignored() {
    let mock = Mock::new(&["ignore-sigterm"]);
    let pids = expect_text(mock.call("pids", "{}").await);
    assert_eq!(count_running_processes(&pids), 2);
    let shut_down = async {
        wait_until(|| mock.get_requests("tools/call").len() == 2).await;
        mock.servers.shutdown().await;
    };
    let (reply, ()) = tokio::join!(mock.call("hang", "{}"), shut_down);
    assert_eq!(reply, NoResponse("server `mock`: Planrail is shutting down".into()));
    wait_until(|| count_running_processes(&pids) == 0).await;
}

/// Runs itself again as the process to kill.
#[cfg(unix)]
#[tokio::test]
async fn sigkill_of_the_client_leaves_no_process() {
    if std::env::var_os("PLANRAIL_TEST_CHILD").is_some() {
        let mock = Mock::new(&["ignore-sigterm"]);
        println!("\npids {}", expect_text(mock.call("pids", "{}").await));
        return tokio::time::sleep(TIMEOUT).await;
    }
    let directory = tempfile::tempdir().unwrap();
    let mut command = Command::new(std::env::current_exe().unwrap());
    command.args(["--exact", "calls::sigkill_of_the_client_leaves_no_process", "--nocapture"]);
    let child =
        Listener::spawn("pids ", command.env("PLANRAIL_TEST_CHILD", "1").env("TMPDIR", directory.path()));
    let pids = child.ready_line.replace("pids ", "");
    assert_eq!(count_running_processes(&pids), 2);
    drop(child);
    wait_until(|| count_running_processes(&pids) == 0).await;
}
