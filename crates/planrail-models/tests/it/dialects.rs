//! Requests and replies without errors.

use std::io::{BufRead, BufReader};
use std::process::{Command, Stdio};

use planrail_models::{self as model, Delta, Form, ModelConfig, ModelRequest, Tokens};
use serde_json::{Value as Json, json};

use super::mock::*;
use super::wire::*;

#[tokio::test]
async fn text_streams_without_reasoning_and_with_usage() {
    for dialect in DIALECTS {
        let mock = Mock::new(
            dialect,
            [create_greeting(dialect), create_greeting(dialect).with_single_byte_chunks()],
        )
        .await;
        for _ in 0..2 {
            let (reply, deltas) = mock.stream_reply(&create_request()).await;
            let reply = reply.unwrap();
            assert_eq!(deltas, [Delta::Text("Nama".into()), Delta::Text("sté 🙏".into())], "{dialect}");
            assert_eq!((reply.turn.text.as_str(), reply.cut, reply.turn.opaque), (GREETING, false, None));
            let cache_write = if matches!(dialect, "ollama" | "gemini") { 0 } else { 30 };
            assert_eq!(reply.tokens, Tokens { input: 100, cached: 60, cache_write, output: 7 }, "{dialect}");
        }
    }
}

#[tokio::test]
async fn reply_at_the_limit_is_truncated() {
    for dialect in DIALECTS {
        let mock = Mock::new(dialect, [create_stream(dialect, build_ending(dialect, true))]).await;
        assert!(mock.expect_reply(&create_request()).await.cut, "{dialect}");
    }
}

#[tokio::test]
async fn completed_response_at_the_limit_is_truncated() {
    let usage = json!({"input_tokens": 5, "output_tokens": 4000});
    let completed = format_event("response.completed", json!({"response": {"usage": usage}}));
    let mock = Mock::new("openai-responses", [create_stream("openai-responses", [completed])]).await;
    assert!(mock.expect_reply(&create_request()).await.cut);
}

#[tokio::test]
async fn one_connection_serves_every_request() {
    for dialect in DIALECTS {
        let mock = Mock::new(dialect, vec![create_greeting(dialect); 3]).await;
        for _ in 0..3 {
            mock.expect_reply(&create_request()).await;
        }
        assert_eq!(
            mock.get_requests().iter().map(|request| request.connection).collect::<Vec<_>>(),
            [0; 3],
            "{dialect}"
        );
    }
}

#[tokio::test]
async fn each_provider_gets_its_own_path_key_and_body() {
    let messages = json!([{"role": "system", "content": "Be brief."}, {"role": "user", "content": "Hello"}]);
    let chat = |limit: &str| {
        json!({
            "model": "m", "messages": messages, limit: 4000, "temperature": 0.5,
            "stream": true, "stream_options": {"include_usage": true},
        })
    };
    let responses = json!({
        "model": "m", "input": messages, "max_output_tokens": 4000, "temperature": 0.5, "store": false, "stream": true,
    });
    let bearer = ("authorization", "Bearer secret");
    for (provider, path, (header, key), body) in [
        ("openai", "/chat/completions", bearer, chat("max_tokens")),
        ("openrouter", "/chat/completions", bearer, chat("max_tokens")),
        ("vllm", "/v1/chat/completions", bearer, chat("max_tokens")),
        ("llamacpp", "/v1/chat/completions", bearer, chat("max_tokens")),
        ("azure", "/openai/v1/responses", ("api-key", "secret"), responses.clone()),
        ("openai-responses", "/responses", bearer, responses.clone()),
        (
            "anthropic",
            "/v1/messages",
            ("x-api-key", "secret"),
            json!({
                "model": "m",
                "system": [{"type": "text", "text": "Be brief.", "cache_control": {"type": "ephemeral"}}],
                "messages": [{"role": "user", "content": [{"type": "text", "text": "Hello"}]}],
                "max_tokens": 4000, "temperature": 0.5, "stream": true,
            }),
        ),
        (
            "gemini",
            "/v1beta/models/m:streamGenerateContent?alt=sse",
            ("x-goog-api-key", "secret"),
            json!({
                "systemInstruction": {"parts": [{"text": "Be brief."}]},
                "contents": [{"role": "user", "parts": [{"text": "Hello"}]}],
                "generationConfig": {"maxOutputTokens": 4000, "temperature": 0.5},
            }),
        ),
        (
            "ollama",
            "/api/chat",
            bearer,
            json!({
                "model": "m", "messages": messages,
                "options": {"num_ctx": 16384, "num_predict": 4000, "temperature": 0.5},
                "truncate": false, "shift": false, "stream": true,
            }),
        ),
    ] {
        let mock = Mock::with_settings(
            provider,
            json!({"api_key": "secret", "temperature": 0.5}),
            [create_greeting(provider)],
        )
        .await;
        assert_eq!(mock.expect_reply(&create_request()).await.turn.text, GREETING);
        let request = &mock.get_requests()[0];
        assert_eq!(
            (request.path.as_str(), request.headers[header].as_str(), &request.body),
            (path, key, &body)
        );
        assert_eq!(request.headers.contains_key("anthropic-version"), provider == "anthropic");
    }
}

#[tokio::test]
async fn openrouter_marks_the_system_prompt_for_anthropics_cache() {
    let mock =
        Mock::with_settings("openrouter", json!({"name": "anthropic/m"}), [create_greeting("openai")]).await;
    mock.expect_reply(&create_request()).await;
    assert_eq!(mock.get_values("/messages/0/content/0/cache_control"), json!([{"type": "ephemeral"}]));
}

#[tokio::test]
async fn settings_are_applied_to_the_request() {
    let settings = json!({
        "max_tokens": 300, "context": 2000, "headers": {"X-Team": "blue"},
        "extra_body": {"think": false, "shift": null, "options": {"seed": 1}},
    });
    let mock = Mock::with_settings("ollama", settings, [create_greeting("ollama")]).await;
    mock.expect_reply(&create_request()).await;
    let request = &mock.get_requests()[0];
    assert_eq!(request.body["options"], json!({"num_ctx": 2000, "num_predict": 300, "seed": 1}));
    assert_eq!((request.body.get("think"), request.body.get("shift")), (Some(&json!(false)), None));
    assert_eq!(request.headers["x-team"], "blue");
    assert!(!request.headers.contains_key("authorization"));
}

#[tokio::test]
async fn ollama_window_grows_and_never_shrinks() {
    let mock = Mock::new("ollama", vec![create_greeting("ollama"); 3]).await;
    for request in [create_request(), create_user_request(&"word ".repeat(16_000)), create_request()] {
        mock.expect_reply(&request).await;
    }
    assert_eq!(mock.get_values("/options/num_ctx"), json!([16384, 65536, 65536]));
}

#[tokio::test]
async fn response_format_is_sent_only_if_supported() {
    let (grammar, schema) =
        ("root ::= \"a\"", json!({"type": "object", "properties": {"a": {"const": null}}}));
    let format = json!({"response_format": {"type": "json_schema", "json_schema": {"name": "reply", "schema": schema}}});
    let (unset, none) = (Json::Null, json!({}));
    for (provider, setting, as_grammar, as_json) in [
        ("llamacpp", &unset, &json!({"grammar": grammar}), &format),
        ("vllm", &unset, &json!({"structured_outputs": {"grammar": grammar}}), &format),
        ("openai", &json!(true), &json!({"grammar": grammar}), &format),
        ("ollama", &json!(true), &none, &json!({"format": schema})),
        ("llamacpp", &json!(false), &none, &none),
        ("openai", &unset, &none, &none),
        ("anthropic", &json!(false), &none, &none),
    ] {
        let mock =
            Mock::with_settings(provider, json!({"grammar": setting}), vec![create_greeting(provider); 3])
                .await;
        assert_eq!(mock.model.supports_grammar(), *as_grammar != none, "{provider}");
        for form in [None, Some(Form::Grammar(grammar.into())), Some(Form::Json(schema.clone()))] {
            mock.expect_reply(&ModelRequest { form, ..create_request() }).await;
        }
        let requests = mock.get_requests();
        let get_added_fields = |index: usize| -> Json {
            let fields = requests[index].body.as_object().unwrap().clone().into_iter();
            fields.filter(|(key, _)| requests[0].body.get(key).is_none()).collect()
        };
        assert_eq!((&get_added_fields(1), &get_added_fields(2)), (as_grammar, as_json), "{provider}");
    }
}

#[tokio::test]
async fn usage_is_estimated_when_the_server_reports_none() {
    let mock = Mock::new(
        "openai",
        [Reply::stream([format_chunk(json!({"content": "12345678"})), format_finish("stop"), format_done()])],
    )
    .await;
    assert_eq!(
        mock.expect_reply(&create_user_request(&"a".repeat(40))).await.tokens,
        Tokens { input: 13, cached: 0, cache_write: 0, output: 2 }
    );
}

#[tokio::test]
async fn non_streaming_response_is_parsed() {
    let body = json!({"choices": [{"message": {"content": "<think>a</think>b"}, "finish_reason": "stop"}]});
    let mock = Mock::new("openai", [Reply::raw(200, format!("{body:#}"))]).await;
    assert_eq!(mock.expect_reply(&create_request()).await.turn.text, "<think>a</think>b");
}

#[tokio::test]
async fn connection_error_after_the_stop_reason_is_ignored() {
    start_fake_clock();
    for reply in [
        create_greeting("openai").with_end(BodyEnd::Hang),
        create_greeting("openai").with_end(BodyEnd::Disconnect),
        create_stream("openai", [format_finish("stop")]),
        create_stream("openai", [format_finish("stop")]).with_end(BodyEnd::Disconnect),
    ] {
        let mock = Mock::new("openai", [reply]).await;
        assert_eq!(mock.expect_reply(&create_request()).await.turn.text, GREETING);
    }
}

#[tokio::test]
async fn text_is_streamed_and_dropping_the_future_disconnects() {
    let mock = Mock::new("openai", [Reply::stream(build_opening("openai")).with_end(BodyEnd::Hang)]).await;
    let (request, arrived) = (create_request(), tokio::sync::Notify::new());
    let mut sink = |_| arrived.notify_one();
    tokio::select! {
        reply = mock.model.complete(&request, &mut sink) => panic!("{reply:?}"),
        () = arrived.notified() => {}
    }
    mock.wait_for_disconnect().await;
}

#[tokio::test]
async fn the_scripted_server_works_with_no_key() {
    let script = tempfile::NamedTempFile::new().unwrap();
    let replies = json!([
        {"status": 429, "headers": {"Retry-After": "0"}},
        {"text": "On it", "tool_calls": [{"name": "a", "arguments": {"n": 1}}, {"name": "b", "arguments": {}}]},
    ]);
    std::fs::write(&script, replies.to_string()).unwrap();
    let program = concat!(env!("CARGO_MANIFEST_DIR"), "/../../rig/model_server.py");
    let mut server =
        Command::new("python3").arg(program).arg(script.path()).stdout(Stdio::piped()).spawn().unwrap();
    let base_url = BufReader::new(server.stdout.take().unwrap()).lines().next().map(Result::unwrap);
    let model = model::connect(&ModelConfig { base_url, ..ModelConfig::new("openai", "scripted") }).unwrap();
    let (first, second) = (
        model.complete(&create_request(), &mut drop).await,
        model.complete(&create_request(), &mut drop).await,
    );
    server.kill().unwrap();
    server.wait().unwrap();

    let turn = first.unwrap().turn;
    let calls: Vec<_> = turn.calls.iter().map(|call| format!("{}{}", call.tool, call.args)).collect();
    assert_eq!(
        (turn.text.as_str(), calls.join(" ").as_str(), turn.opaque),
        ("On it", r#"a{"n":1} b{}"#, None)
    );
    assert_eq!(
        second.unwrap_err().to_string(),
        "model `openai:scripted` answered HTTP 400: no scripted reply"
    );
}
