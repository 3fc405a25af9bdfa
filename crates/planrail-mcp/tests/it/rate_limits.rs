//! The MCP client's handling of rate limits.

use futures::future::join_all;
use planrail_mcp::CallOptions;
use planrail_mcp::ToolReply::{self, Error, NoResponse, Text};
use serde_json::{Value as Json, json};

use crate::mock::*;

/// Calls a tool that returns `results` in order. Returns the reply and the number of requests.
async fn call_scripted_tool(results: &[Json], options: CallOptions<'_>) -> (ToolReply, usize) {
    let (mock, args) = (Mock::new(&[]), json!({"results": results}).to_string());
    (
        mock.servers.call_with_options("mock", "raw", &args, TIMEOUT, options).await,
        mock.get_requests("tools/call").len(),
    )
}

fn create_read_options() -> CallOptions<'static> {
    CallOptions { is_read: true, ..CallOptions::default() }
}

#[tokio::test]
async fn a_rejected_write_is_not_sent_again_once_its_run_has_stopped() {
    let stop_retries = tokio_util::sync::CancellationToken::new();
    stop_retries.cancel();
    let options = CallOptions { stop_retries: Some(&stop_retries), ..CallOptions::default() };
    let results = [create_error_result(REJECTION), create_text_result("sent")];
    assert_eq!(call_scripted_tool(&results, options).await, (Error(REJECTION.into()), 1));
}

#[tokio::test]
async fn a_rejected_write_is_sent_again() {
    let structured = json!({"structuredContent": {"error": "rate_limited", "retry_after_ms": 10}});
    for rejection in [create_error_result(REJECTION), create_text_result(REJECTION), structured] {
        let results = [rejection, create_text_result("ok")];
        assert_eq!(call_scripted_tool(&results, CallOptions::default()).await, (create_ok_reply(), 2));
    }
}

#[tokio::test]
async fn only_a_read_is_sent_again_after_a_possible_effect() {
    let results = [create_error_result(PARTIAL_WRITE), create_text_result("ok")];
    assert_eq!(call_scripted_tool(&results, CallOptions::default()).await, (Error(PARTIAL_WRITE.into()), 1));
    assert_eq!(call_scripted_tool(&results, create_read_options()).await, (create_ok_reply(), 2));

    let interim = json!({"resultType": "input_required", "requestState": "half done"});
    let results = [interim, create_error_result(REJECTION), create_text_result("ok")];
    assert_eq!(call_scripted_tool(&results, CallOptions::default()).await, (Error(REJECTION.into()), 2));
}

#[tokio::test]
async fn a_write_whose_retry_gets_no_answer_is_lost() {
    let results = [create_error_result(REJECTION), json!("exit")];
    assert!(matches!(call_scripted_tool(&results, CallOptions::default()).await, (NoResponse(_), 2)));
}

#[tokio::test]
async fn a_permanent_rate_limit_is_an_error_after_six_attempts() {
    let results = [create_text_result(REJECTION)];
    assert_eq!(call_scripted_tool(&results, create_read_options()).await, (Error(REJECTION.into()), 6));
    let options = CallOptions { ignore_soft_errors: true, ..create_read_options() };
    assert_eq!(call_scripted_tool(&results, options).await, (Text(REJECTION.into()), 1));
}

#[tokio::test]
async fn http_429_is_retried_unless_its_delay_is_too_long() {
    let mock = Mock::new(&["http", "throttled"]);
    assert_eq!(mock.call("raw", "{}").await, create_ok_reply());
    assert_eq!((mock.get_requests("initialize").len(), mock.get_requests("tools/call").len()), (2, 2));
    assert_eq!(mock.call("status", json!({"status": 429})).await, Error("HTTP 429 Too Many Requests".into()));
    assert_eq!(mock.get_requests("tools/call").len(), 3);
}

#[tokio::test]
async fn concurrent_reads_adapt_to_a_server_capacity_of_four() {
    let mock = Mock::new(&[]);
    let replies = join_all((0..200).map(async |index| {
        let args = json!({"limited": index}).to_string();
        mock.servers.call_with_options("mock", "raw", &args, TIMEOUT, create_read_options()).await
    }))
    .await;
    assert_eq!(replies, (0..200).map(|index| Text(index.to_string())).collect::<Vec<_>>());
    let request_count = mock.get_requests("tools/call").len();
    assert!((201..300).contains(&request_count), "{request_count}");
}
