//! The MCP client's tool list: pagination, omitted tools and freshness.

use std::time::Duration;

use serde_json::{Value as Json, json};

use crate::mock::*;

const BUILT_IN_TOOL_COUNT: usize = 15;

/// The names of those `tools` that the client lists.
async fn list_extra_tools(flags: &[&str], tools: &Json) -> Vec<String> {
    let mock =
        Mock::with_config(flags, |config| drop(config.env.insert("MORE_TOOLS".into(), tools.to_string())));
    mock.servers.load_catalog().await.into_iter().skip(BUILT_IN_TOOL_COUNT).map(|tool| tool.name).collect()
}

async fn wait_until_listed(mock: &Mock, description: &str) {
    let polling = async {
        while mock.servers.get_tools("mock").unwrap()[1].description != description {
            tokio::time::sleep(Duration::from_millis(20)).await;
            mock.servers.start_all().await;
        }
    };
    tokio::time::timeout(TIMEOUT, polling).await.unwrap();
}

#[tokio::test]
async fn an_empty_cursor_is_followed_while_it_gives_new_tools() {
    for flags in
        [&["empty-cursor-first"][..], &["empty-cursor-last"], &["empty-cursor-last", "empty-cursor-rejected"]]
    {
        assert_eq!(Mock::new(flags).servers.load_catalog().await.len(), BUILT_IN_TOOL_COUNT, "{flags:?}");
    }
}

#[tokio::test]
async fn a_tool_that_requires_a_task_is_omitted() {
    let tools = json!([
        {"name": "required", "execution": {"taskSupport": "required"}},
        {"name": "optional", "execution": {"taskSupport": "optional"}},
    ]);
    assert_eq!(list_extra_tools(&["tasks"], &tools).await, ["optional"]);
    assert_eq!(list_extra_tools(&[], &tools).await, ["required", "optional"]);
}

#[tokio::test]
async fn a_tool_with_an_invalid_header_annotation_is_omitted_over_http() {
    let annotate = |type_name, header| json!({"type": type_name, "x-mcp-header": header});
    let schemas = [
        ("nested", json!({"a": {"properties": {"b": annotate("integer", "B")}}})),
        ("not_an_annotation", json!({"x-mcp-header": {"default": {"x-mcp-header": ""}}})),
        ("empty", json!({"a": annotate("string", "")})),
        ("line_break", json!({"a": annotate("string", "A\r\nB")})),
        ("duplicate", json!({"a": annotate("string", "Region"), "b": annotate("string", "REGION")})),
        ("number", json!({"a": annotate("number", "A")})),
        ("in_items", json!({"a": {"items": annotate("string", "A")}})),
        ("in_any_of", json!({"a": {"anyOf": [{"properties": {"b": annotate("string", "B")}}]}})),
    ];
    let tools =
        json!(schemas.map(|(name, fields)| json!({"name": name, "inputSchema": {"properties": fields}})));
    assert_eq!(list_extra_tools(&["http", "stateless"], &tools).await, ["nested", "not_an_annotation"]);
    assert_eq!(list_extra_tools(&["stateless"], &tools).await.len(), 8);
}

#[tokio::test]
async fn an_expired_list_is_fetched_again() {
    let mock = Mock::new(&["http", "stateless"]);
    assert_eq!(mock.call("raw", json!({"description": "changed"})).await, create_ok_reply());
    wait_until_listed(&mock, "changed").await;
}

#[tokio::test]
async fn a_failed_refresh_keeps_the_list_and_the_process() {
    let mock = Mock::new(&["stateless", "list-fails-later"]);
    mock.servers.start_all().await;
    let request_count = mock.get_requests("tools/list").len();
    tokio::time::sleep(Duration::from_millis(1100)).await;
    assert_eq!(mock.call("raw", "{}").await, create_ok_reply());
    assert_eq!(
        (mock.get_requests("tools/list").len(), mock.get_requests("server/discover").len()),
        (request_count + 1, 1)
    );
}

#[tokio::test]
async fn a_notification_stream_is_reopened() {
    for flags in [&["subscriptions", "http"][..], &["subscriptions", "http", "stream", "stateless"]] {
        let mock = Mock::new(flags);
        mock.servers.start_all().await;
        wait_until(|| !mock.get_requests("subscribed").is_empty()).await;
        // The disconnection can cause one refresh, so only the second change proves that notifications arrive.
        for description in ["first", "second"] {
            assert_eq!(mock.call("raw", json!({"description": description})).await, create_ok_reply());
            wait_until_listed(&mock, description).await;
        }
    }
}
