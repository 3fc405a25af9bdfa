//! Retries, adapted requests and permanent errors.

use std::time::Duration;

use planrail_models::{Delta, ModelError};
use serde_json::json;

use super::mock::*;
use super::wire::*;

/// The error that `reply` causes, with no second attempt.
async fn expect_failure(provider: &str, reply: Reply) -> ModelError {
    let mock = Mock::new(provider, [reply, create_greeting(provider)]).await;
    let error = mock.expect_error(&create_request()).await;
    assert_eq!(mock.get_requests().len(), 1, "{error}");
    error
}

async fn assert_fails_without_retry(provider: &str, reply: Reply, expected: &str) {
    let error = expect_failure(provider, reply).await;
    assert!(matches!(&error, ModelError::Failed(message) if message.contains(expected)), "{error:?}");
}

async fn assert_restarts(provider: &str, broken: Reply) {
    let mock =
        Mock::with_settings(provider, json!({"idle_seconds": 5}), [broken, create_greeting(provider)]).await;
    let (reply, deltas) = mock.stream_reply(&create_request()).await;
    assert_eq!(reply.unwrap().turn.text, GREETING);
    let text = [Delta::Text("Nama".into()), Delta::Text("sté 🙏".into())];
    let failure = deltas.iter().find(|delta| matches!(delta, Delta::AttemptFailed(_))).unwrap().clone();
    assert_eq!(deltas, [&text[..], &[failure, Delta::Restart], &text].concat(), "{provider}");
}

fn assert_overflow(error: &ModelError) {
    assert!(matches!(error, ModelError::Overflow(message) if message.contains("`context`")), "{error:?}");
}

fn create_gemini_quota_error(id: &str) -> Reply {
    let details = json!([{"violations": [{"quotaId": id}]}, {"retryDelay": "7s"}]);
    let message = "You exceeded your current quota, please check your plan and billing details.";
    Reply::error(
        429,
        json!({"code": 429, "message": message, "status": "RESOURCE_EXHAUSTED", "details": details}),
    )
}

#[tokio::test]
async fn bad_request_fails_with_the_server_message() {
    for dialect in DIALECTS {
        let expected = format!("model `{dialect}:m` answered HTTP 400: no such thing");
        assert_eq!(
            expect_failure(dialect, Reply::bad_request("no such thing")).await,
            ModelError::Failed(expected)
        );
    }
}

#[tokio::test]
async fn permanent_errors_are_not_retried() {
    let bad_key = json!({"message": "API key not valid.", "details": [{"reason": "API_KEY_INVALID"}]});
    let upstream = json!({"message": "Provider returned error", "metadata": {"raw": "bad image"}});
    for (provider, reply, expected) in [
        ("openai", Reply::error(401, json!({"message": "Who?"})), "No key was sent"),
        ("openai", Reply::error(429, json!({"message": "Pay.", "code": "insufficient_quota"})), "Pay."),
        ("openai", Reply::error(429, json!({"message": "You exceeded your current quota"})), "quota"),
        ("openai", Reply::raw(429, "").with_header("retry-after", "3600"), "a wait of 3600 s"),
        (
            "openai",
            Reply::raw(429, "").with_header("retry-after", "Fri, 31 Dec 2100 23:59:59 GMT"),
            "a wait of",
        ),
        ("openai", Reply::raw(200, "<html>\n<p>Sign in</p>\n</html>"), "Sign in"),
        ("openai", Reply::raw(404, ""), "Not Found. Check the model's `name` and `base_url`"),
        ("openrouter", Reply::error(402, json!({"message": "Insufficient credits"})), "credits"),
        ("openrouter", Reply::error(400, upstream), "bad image"),
        ("anthropic", Reply::raw(500, "").with_header("x-should-retry", "false"), "HTTP 500"),
        ("gemini", Reply::error(400, bad_key), "`api_key_env`"),
        ("gemini", create_gemini_quota_error("GenerateRequestsPerDayPerProjectPerModel"), "quota"),
        ("ollama", Reply::error(404, json!("model 'm' not found")), "model 'm' not found"),
    ] {
        assert_fails_without_retry(provider, reply, expected).await;
    }
}

#[tokio::test]
async fn refusals_and_filters_are_errors() {
    let filtered = json!({"response": {"incomplete_details": {"reason": "content_filter"}}});
    for (provider, event) in [
        ("openai", format_chunk(json!({"refusal": "No."})) + &format_finish("stop") + &format_done()),
        ("openai", format_finish("content_filter") + &format_done()),
        ("openai-responses", format_event("response.refusal.done", json!({"refusal": "No."}))),
        ("openai-responses", format_event("response.incomplete", filtered)),
        ("anthropic", format_event("message_delta", json!({"delta": {"stop_reason": "refusal"}}))),
        ("gemini", format_data(json!({"candidates": [{"finishReason": "RECITATION"}]}))),
        ("gemini", format_data(json!({"promptFeedback": {"blockReason": "SAFETY"}}))),
    ] {
        assert_fails_without_retry(provider, create_stream(provider, [event]), "refused to answer").await;
    }
}

#[tokio::test]
async fn stream_without_a_terminal_event_is_retried() {
    start_fake_clock();
    for dialect in DIALECTS {
        for end in [BodyEnd::Clean, BodyEnd::Disconnect, BodyEnd::Hang] {
            assert_restarts(dialect, Reply::stream(build_opening(dialect)).with_end(end)).await;
        }
        let half = if dialect == "ollama" { "{\"done\":tr" } else { "data: {\"type\":\"mess" };
        assert_restarts(dialect, create_stream(dialect, [half.into()])).await;
    }
}

#[tokio::test]
async fn error_event_discards_the_streamed_text() {
    start_fake_clock();
    let failed = json!({"response": {"error": {"code": "server_error", "message": "Oops"}}});
    for (provider, event) in [
        (
            "anthropic",
            format_event("error", json!({"error": {"type": "overloaded_error", "message": "Overloaded"}})),
        ),
        (
            "openai",
            format_data(json!({"error": {"type": "overloaded_error", "message": "Overloaded"}}))
                + &format_done(),
        ),
        ("openai", format_finish("stop") + &format_data(json!({"error": {"message": "Oops"}}))),
        ("openrouter", format_data(json!({"error": {"code": 502}, "choices": [{"finish_reason": "error"}]}))),
        ("vllm", format_finish("abort") + &format_done()),
        ("llamacpp", "error: {\"code\":500,\"message\":\"Oops\"}\n\n".to_owned() + &format_done()),
        ("openai-responses", format_event("response.failed", failed)),
        (
            "openai-responses",
            format_event("error", json!({"code": "rate_limit_exceeded", "message": "Slow down"})),
        ),
        ("gemini", format_data(json!({"error": {"code": 503, "status": "UNAVAILABLE"}}))),
        ("gemini", format_data(json!({"candidates": [{"finishReason": "MALFORMED_FUNCTION_CALL"}]}))),
        ("ollama", "{\"error\":\"the runner stopped\"}\n".into()),
    ] {
        assert_restarts(provider, create_stream(provider, [event])).await;
    }
}

#[tokio::test]
async fn stated_retry_delay_is_used() {
    start_fake_clock();
    for (provider, reply, seconds) in [
        ("anthropic", Reply::raw(529, "").with_header("retry-after", "5"), 5),
        (
            "azure",
            Reply::raw(429, "").with_header("retry-after-ms", "3000").with_header("retry-after", "60"),
            3,
        ),
        ("gemini", create_gemini_quota_error("GenerateRequestsPerMinutePerProjectPerModel"), 7),
        ("openai", Reply::raw(503, "").with_header("retry-after", "Sun, 06 Nov 1994 08:49:37 GMT"), 0),
        ("openai", Reply::raw(503, "").with_header("retry-after", "-1e999"), 0),
    ] {
        let mock = Mock::new(provider, [reply, create_greeting(provider)]).await;
        let (reply, deltas) = mock.stream_reply(&create_request()).await;
        assert!(reply.is_ok() && !deltas.contains(&Delta::Restart));
        assert_eq!(
            (mock.get_requests()[1].received_at - mock.get_requests()[0].received_at).as_secs(),
            seconds,
            "{provider}"
        );
    }
}

#[tokio::test]
async fn parallel_requests_adapt_to_the_concurrency_that_the_server_accepts() {
    start_fake_clock();
    let slow_reply = create_greeting("openai").with_interval(Duration::from_millis(500));
    for (settings, max_request_count) in [(json!({}), 100), (json!({"concurrency": 4}), 40)] {
        let mock = Mock::with_settings("openai", settings, vec![slow_reply.clone(); 40]).await;
        mock.set_capacity(4);
        let request = create_request();
        let replies = futures::future::join_all((0..40).map(|_| mock.expect_reply(&request))).await;
        assert!(replies.iter().all(|reply| reply.turn == replies[0].turn));
        assert!(mock.get_requests().len() <= max_request_count, "{}", mock.get_requests().len());
    }
}

#[tokio::test]
async fn a_permanent_rate_limit_ends_the_retries() {
    start_fake_clock();
    for (settings, attempt_count) in [(json!({}), 6), (json!({"retries": 1}), 2), (json!({"retries": 7}), 8)]
    {
        let mock = Mock::with_settings(
            "openai",
            settings,
            vec![Reply::raw(429, "").with_header("retry-after", "0"); 9],
        )
        .await;
        assert!(
            mock.expect_error(&create_request())
                .await
                .to_string()
                .contains(&format!("tried {attempt_count} times"))
        );
    }
}

#[tokio::test]
async fn backoff_grows_until_the_retry_limit() {
    start_fake_clock();
    let mock = Mock::new("openai", vec![Reply::raw(503, ""); 9]).await;
    let expected = "model `openai:m` was tried 5 times and answered HTTP 503: Service Unavailable";
    assert_eq!(mock.expect_error(&create_request()).await.to_string(), expected);
    let delays: Vec<_> =
        mock.get_requests().windows(2).map(|pair| pair[1].received_at - pair[0].received_at).collect();
    assert!(delays.len() == 4 && delays.is_sorted() && delays[3].as_secs() >= 3, "{delays:?}");
}

#[tokio::test]
async fn idle_timeout_error_names_its_setting() {
    start_fake_clock();
    let settings = json!({"idle_seconds": 2, "retries": 0});
    let mock = Mock::with_settings("openai", settings, [Reply::stream([]).with_end(BodyEnd::Hang)]).await;
    let expected = "model `openai:m` sent no output for 2 s. If it needs longer, raise `idle_seconds`";
    assert_eq!(mock.expect_error(&create_request()).await.to_string(), expected);
}

/// Sends `event` once a second for 20 s on the fake clock, to a model whose `idle_seconds` is 5.
async fn times_out_during(provider: &str, event: &str) -> bool {
    let reply = Reply::stream(vec![event.to_owned(); 20]).with_interval(Duration::from_secs(1));
    let mock = Mock::with_settings(provider, json!({"idle_seconds": 5, "retries": 0}), [reply]).await;
    mock.expect_error(&create_request()).await.to_string().contains("sent no output for 5 s")
}

#[tokio::test]
async fn only_events_with_progress_restart_the_idle_timeout() {
    start_fake_clock();
    let event = |json: serde_json::Value| format!("data: {json}\n\n");
    let chat_delta = |delta| event(json!({"id": "1", "choices": [{"delta": delta}]}));
    let block_delta = |delta| event(json!({"type": "content_block_delta", "index": 0, "delta": delta}));
    let gemini_part = |part| event(json!({"candidates": [{"content": {"role": "model", "parts": [part]}}]}));
    let ollama_line = |text| format!("{}\n", json!({"message": {"role": "assistant", "thinking": text}}));
    for (provider, event, is_keep_alive) in [
        ("openai", ": keep-alive\n\n".to_owned(), true),
        ("openai", "\n".to_owned(), true),
        ("openai", chat_delta(json!({"role": "assistant", "content": ""})), true),
        ("openai", chat_delta(json!({"reasoning": "hm"})), false),
        ("openai", chat_delta(json!({"content": " "})), false),
        ("anthropic", event(json!({"type": "ping"})), true),
        ("anthropic", block_delta(json!({"type": "text_delta", "text": ""})), true),
        ("anthropic", block_delta(json!({"type": "thinking_delta", "thinking": "hm"})), false),
        ("openai-responses", event(json!({"type": "keepalive", "sequence_number": 1})), true),
        ("openai-responses", event(json!({"type": "response.in_progress"})), true),
        ("openai-responses", event(json!({"type": "response.reasoning_text.delta", "delta": "hm"})), false),
        ("gemini", gemini_part(json!({"text": ""})), true),
        ("gemini", gemini_part(json!({"text": "hm", "thought": true})), false),
        ("ollama", ollama_line(""), true),
        ("ollama", ollama_line("hm"), false),
    ] {
        assert_eq!(times_out_during(provider, &event).await, is_keep_alive, "{provider}: {event}");
    }
}

#[tokio::test]
async fn connection_error_names_the_origin() {
    start_fake_clock();
    // Bound, so that nothing else has the port, but not listening.
    let socket = tokio::net::TcpSocket::new_v4().unwrap();
    socket.bind("127.0.0.1:0".parse().unwrap()).unwrap();
    let address = socket.local_addr().unwrap();
    let mock = Mock::with_settings(
        "ollama",
        json!({"base_url": format!("http://me:hunter2@{address}/?key=hunter3")}),
        [],
    )
    .await;
    let error = mock.expect_error(&create_request()).await.to_string();
    assert!(
        error.contains(&format!("could not be reached at http://{address}")) && !error.contains("hunter"),
        "{error}"
    );
}

#[tokio::test]
async fn limit_field_name_is_switched_and_remembered() {
    for (provider, rejected, accepted, message) in [
        (
            "openai",
            "/max_tokens",
            "/max_completion_tokens",
            "Unsupported parameter: 'max_tokens' is not supported with this model. Use 'max_completion_tokens' instead.",
        ),
        (
            "azure",
            "/max_completion_tokens",
            "/max_tokens",
            "Unrecognized request argument supplied: max_completion_tokens",
        ),
    ] {
        let script = [Reply::bad_request(message), create_greeting("openai"), create_greeting("openai")];
        let mock = Mock::with_path(provider, "/openai/deployments/d", json!({}), script).await;
        mock.expect_reply(&create_request()).await;
        mock.expect_reply(&create_request()).await;
        assert_eq!(
            (mock.get_values(rejected), mock.get_values(accepted)),
            (json!([4000, null, null]), json!([null, 4000, 4000]))
        );
    }
}

#[tokio::test]
async fn rejected_stream_options_are_omitted() {
    let detail = json!({"detail": [{"type": "extra_forbidden", "loc": ["body", "stream_options"]}]});
    let mock = Mock::new("openai", [Reply::raw(422, detail.to_string()), create_greeting("openai")]).await;
    mock.expect_reply(&create_request()).await;
    assert_eq!(mock.get_values("/stream_options/include_usage"), json!([true, null]));
}

#[tokio::test]
async fn limit_above_the_model_maximum_is_lowered_permanently() {
    for message in [
        "max_tokens is too large: 4000. This model supports at most 2048 completion tokens, whereas you provided 4000.",
        "max_tokens: 4000 > 2048, which is the maximum allowed number of output tokens for m-3",
        "Invalid max_tokens value, the valid range of max_tokens is [1, 2048]",
        "`max_tokens` must be less than or equal to `2048`, the maximum value for `max_tokens` is less than the `context_window`",
        "It has a maxOutputTokens value of 4000 but the supported range is from 1 (inclusive) to 2049 (exclusive).",
        "max_tokens=4000 cannot be greater than max_model_len=max_total_tokens=2048.",
    ] {
        let mock = Mock::new(
            "openai",
            [Reply::bad_request(message), create_greeting("openai"), create_greeting("openai")],
        )
        .await;
        mock.expect_reply(&create_request()).await;
        mock.expect_reply(&create_request()).await;
        assert_eq!(mock.get_values("/max_tokens"), json!([4000, 2048, 2048]), "{message}");
    }
}

#[tokio::test]
async fn limit_that_overflows_the_window_is_lowered_for_one_request() {
    let window = "This model's maximum context length is 4096 tokens";
    for (message, expected_limit) in [
        (
            format!(
                "{window}. However, you requested 5000 tokens (1000 in the messages, 4000 in the completion)."
            ),
            3096,
        ),
        (format!("'max_tokens' is too large: 4000. {window} and your request has 1000 input tokens."), 3096),
        (
            format!(
                "{window}. However, you requested 4000 output tokens and your prompt contains at least 97 input tokens"
            ),
            2000,
        ),
        (
            format!(
                "{window}. However, you requested about 5000 tokens (900 of text input, 100 of tool input, 4000 in the output)."
            ),
            3096,
        ),
        ("input length and `max_tokens` exceed context limit: 1000 + 4000 > 4096".into(), 3096),
    ] {
        let mock = Mock::new(
            "openai",
            [Reply::bad_request(&message), create_greeting("openai"), create_greeting("openai")],
        )
        .await;
        mock.expect_reply(&create_request()).await;
        mock.expect_reply(&create_request()).await;
        assert_eq!(mock.get_values("/max_tokens"), json!([4000, expected_limit, 4000]), "{message}");
    }
}

#[tokio::test]
async fn overflow_messages_are_recognized() {
    let llama = json!({"code": 400, "type": "exceed_context_size_error", "message": "request (9000 tokens) exceeds the available context size (4096 tokens), try increasing it"});
    let sglang = json!({"object": "error", "code": 400, "message": "The input (9000 tokens) is longer than the model's context length (4096 tokens)."});
    let streamed = json!({"error": {"code": "context_length_exceeded", "message": "Your input exceeds the context window of this model."}});
    for (provider, reply) in [
        (
            "openai",
            Reply::bad_request(
                "This model's maximum context length is 4096 tokens. However, your messages resulted in 9000 tokens.",
            ),
        ),
        (
            "openai",
            Reply::error(
                429,
                json!({"message": "Request too large for m on tokens per min (TPM): Limit 30000, Requested 50000."}),
            ),
        ),
        ("openai", Reply::raw(400, sglang.to_string())),
        (
            "openai",
            Reply::bad_request(
                "Requested token count exceeds the model's maximum context length of 4096 tokens. You requested a total of 13000 tokens: 9000 tokens from the input messages and 4000 tokens for the completion.",
            ),
        ),
        ("openai", Reply::raw(413, "<h1>Request Entity Too Large</h1>")),
        ("openai-responses", Reply::stream([format_event("error", streamed)])),
        (
            "vllm",
            Reply::bad_request(
                "This model's maximum context length is 4096 tokens. However, you requested 8000 tokens (4000 in the messages, 4000 in the completion).",
            ),
        ),
        (
            "vllm",
            Reply::bad_request(
                "The decoder prompt (length 9000) is longer than the maximum model length of 4096.",
            ),
        ),
        ("llamacpp", Reply::error(400, llama)),
        ("llamacpp", Reply::error(500, json!({"message": "Context size has been exceeded."}))),
        ("anthropic", Reply::bad_request("prompt is too long: 210000 tokens > 200000 maximum")),
        (
            "gemini",
            Reply::bad_request(
                "The input token count (1200000) exceeds the maximum number of tokens allowed (1048576).",
            ),
        ),
        (
            "ollama",
            Reply::error(
                400,
                json!("the prompt is longer than the context length currently available to the model"),
            ),
        ),
    ] {
        assert_overflow(&expect_failure(provider, reply).await);
    }
}

#[tokio::test]
async fn a_prompt_beyond_the_configured_window_is_not_sent() {
    let mock = Mock::with_settings("openai", json!({"context": 4000}), []).await;
    assert_overflow(&mock.expect_error(&create_user_request(&"word ".repeat(12_000))).await);
    assert!(mock.get_requests().is_empty());
}

fn create_reply_with_usage(prompt_tokens: u64) -> Reply {
    create_stream(
        "openai",
        [
            format_finish("stop"),
            format_usage(json!({"prompt_tokens": prompt_tokens, "completion_tokens": 3})),
            format_done(),
        ],
    )
}

#[tokio::test]
async fn silent_prompt_truncation_is_detected() {
    for text in [
        "word ".repeat(12_000),
        "x".repeat(48_000),
        r#"{"id": 12, "city": "Pune"}, "#.repeat(1700),
        "旅行の計画".repeat(7000),
    ] {
        let error = Mock::new("openai", [create_reply_with_usage(2048)])
            .await
            .expect_error(&create_user_request(&text))
            .await;
        assert_overflow(&error);
        assert!(error.to_string().contains("read only 2048 tokens"), "{error}");
    }
}

#[tokio::test]
async fn compressible_prompt_is_not_reported_as_truncated() {
    let padded = format!("name{}|{}\n", " ".repeat(80), "-".repeat(80)).repeat(300);
    for (text, tokens) in [(padded, 1500), ("x".repeat(48_000), 6000), ("word ".repeat(12_000), 1)] {
        assert_eq!(
            Mock::new("openai", [create_reply_with_usage(tokens)])
                .await
                .expect_reply(&create_user_request(&text))
                .await
                .tokens
                .input,
            tokens
        );
    }
}

#[tokio::test]
async fn error_is_redacted_sanitized_and_truncated() {
    let settings = json!({"api_key": "sk-hunter2", "headers": {"Proxy-Token": "Bearer hunter3"}});
    let message = format!("\u{1b}[2J bad sk-hunter2\n and hunter3 {}", "é".repeat(100_000));
    let mock =
        Mock::with_settings("openai", settings, [Reply::error(401, json!({"message": message}))]).await;
    let error = mock.expect_error(&create_request()).await.to_string();
    assert!(
        error.starts_with("model `openai:m` answered HTTP 401: [2J bad [hidden] and [hidden] éé"),
        "{error}"
    );
    assert!(error.ends_with("…. Check the key in `api_key`") && error.len() < 2000, "{error}");
}

#[tokio::test]
async fn redirect_is_not_followed() {
    let other_server = Mock::new("anthropic", [create_greeting("anthropic")]).await;
    let redirect = Reply::raw(307, "").with_header("location", &other_server.url);
    let mock = Mock::with_settings("anthropic", json!({"api_key": "secret"}), [redirect]).await;
    assert!(mock.expect_error(&create_request()).await.to_string().contains("`base_url`"));
    assert!(other_server.get_requests().is_empty());
}
