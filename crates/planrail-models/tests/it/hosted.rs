//! What current hosted models require: reasoning settings, structured outputs, caching and stop reasons.

use planrail_models::{Delta, Form, ModelRequest};
use serde_json::{Value as Json, json};

use super::mock::*;
use super::tools::{build_call_events, create_tool_loop_request, create_tool_request, parse_turn};
use super::wire::*;

/// The request of `ask(..., returns=returns)`.
pub fn create_schema_request(returns: Json) -> ModelRequest {
    ModelRequest { form: Some(Form::Json(wrap_answer(returns))), ..create_request() }
}

fn wrap_answer(schema: Json) -> Json {
    let properties = json!({"answer": {"anyOf": [schema, {"type": "null"}]}});
    json!({"type": "object", "properties": properties, "required": ["answer"], "additionalProperties": false})
}

/// Sends `request`, and returns the value at `pointer` in its body.
async fn get_sent_value(provider: &str, settings: Json, request: &ModelRequest, pointer: &str) -> Json {
    let mock = Mock::with_settings(provider, settings, [create_greeting(provider)]).await;
    mock.expect_reply(request).await;
    mock.get_values(pointer)[0].take()
}

#[tokio::test]
async fn hosted_models_get_output_tokens_for_reasoning() {
    for (provider, settings, expected) in [
        ("anthropic", json!({}), Some(32_000)),
        ("azure", json!({}), Some(32_000)),
        ("gemini", json!({"context": 40_000}), Some(10_000)),
        ("openai", json!({}), None),
        ("ollama", json!({}), None),
    ] {
        let mock = Mock::with_settings(provider, settings, []).await;
        assert_eq!(mock.model.get_default_max_tokens(), expected, "{provider}");
    }
}

#[tokio::test]
async fn limit_is_lowered_to_what_the_account_allows() {
    for (status, message, expected_limit) in [
        (
            402,
            "This request requires more credits. You requested up to 4000 tokens, but can only afford 900.",
            900,
        ),
        (429, "Request too large for m on tokens per min (TPM): Limit 3000, Requested 5000.", 1000),
    ] {
        let mock = Mock::new(
            "openai",
            [Reply::error(status, json!({"message": message})), create_greeting("openai")],
        )
        .await;
        mock.expect_reply(&create_request()).await;
        assert_eq!(mock.get_values("/max_tokens"), json!([4000, expected_limit]));
    }
}

#[tokio::test]
async fn effort_maps_to_each_provider_field() {
    for (provider, pointer, expected) in [
        ("openai", "/reasoning_effort", json!(["none", "medium", "max"])),
        ("openrouter", "/reasoning/effort", json!(["none", "medium", "max"])),
        ("openai-responses", "/reasoning/effort", json!(["none", "medium", "max"])),
        ("anthropic", "/output_config/effort", json!(["low", "medium", "max"])),
        ("gemini", "/generationConfig/thinkingConfig/thinkingLevel", json!(["MINIMAL", "MEDIUM", "XHIGH"])),
        ("ollama", "/think", json!([false, "medium", "high"])),
    ] {
        for (index, effort) in ["none", "medium", "max"].into_iter().enumerate() {
            let actual =
                get_sent_value(provider, json!({"effort": effort}), &create_request(), pointer).await;
            assert_eq!(actual, expected[index], "{provider}");
        }
    }
}

#[tokio::test]
async fn chat_reasoning_effort_in_extra_body_works_on_responses() {
    let settings = json!({"extra_body": {"reasoning_effort": "low"}});
    let body = get_sent_value("azure", settings, &create_request(), "").await;
    assert_eq!((&body["reasoning"], body.get("reasoning_effort")), (&json!({"effort": "low"}), None));
}

#[tokio::test]
async fn unsupported_temperature_is_dropped_and_an_invalid_one_is_an_error() {
    for (provider, message) in [
        ("anthropic", "`temperature` is deprecated for this model."),
        ("openai-responses", "Unsupported parameter: 'temperature' is not supported with this model."),
        (
            "openai",
            "'temperature' does not support 0 with this model. Only the default (1) value is supported.",
        ),
    ] {
        let script = [Reply::bad_request(message), create_greeting(provider), create_greeting(provider)];
        let mock = Mock::with_settings(provider, json!({"temperature": 0}), script).await;
        mock.expect_reply(&create_request()).await;
        mock.expect_reply(&create_request()).await;
        assert_eq!(mock.get_values("/temperature"), json!([0.0, null, null]), "{provider}");
    }
    let script = [Reply::bad_request("temperature: range: 0..1"), create_greeting("anthropic")];
    let mock = Mock::with_settings("anthropic", json!({"temperature": 7}), script).await;
    assert!(mock.expect_error(&create_request()).await.to_string().ends_with("range: 0..1"));
}

#[tokio::test]
async fn commentary_is_not_part_of_the_reply() {
    let format_message = |phase: &str, text: &str| {
        format_event("response.output_item.added", json!({"item": {"type": "message", "phase": phase}}))
            + &format_event("response.output_text.delta", json!({"delta": text}))
    };
    let messages =
        vec![format_message("commentary", "Checking."), format_message("final_answer", "NOT FOUND")];
    let script = [Reply::stream([messages, build_ending("openai-responses", false)].concat())];
    let (reply, deltas) = Mock::new("openai-responses", script).await.stream_reply(&create_request()).await;
    assert_eq!(
        (reply.unwrap().turn.text.as_str(), deltas),
        ("NOT FOUND", vec![Delta::Text("NOT FOUND".into())])
    );
}

#[tokio::test]
async fn recent_gpt_caches_only_the_system_prompt_outside_a_tool_loop() {
    for (name, request, has_breakpoint) in [
        ("gpt-6.2-sol", create_request(), true),
        ("openai.gpt-5.6-luna", create_request(), true),
        ("gpt-6-luna", create_tool_request(), false),
        ("gpt-5.5", create_request(), false),
        ("gpt-35-turbo", create_request(), false),
    ] {
        let body = get_sent_value("openai-responses", json!({"name": name}), &request, "").await;
        let modes = ["/prompt_cache_options/mode", "/input/0/content/0/prompt_cache_breakpoint/mode"];
        assert_eq!(modes.map(|pointer| body.pointer(pointer).is_some()), [has_breakpoint; 2], "{name}");
    }
    let script = [Reply::bad_request("Unknown parameter: 'prompt_cache_options'."), create_greeting("azure")];
    let mock = Mock::with_settings("azure", json!({"name": "gpt-6-luna"}), script).await;
    mock.expect_reply(&create_request()).await;
    assert_eq!(mock.get_values("/prompt_cache_options/mode"), json!(["explicit", null]));
}

#[tokio::test]
async fn openrouter_caches_the_history_of_a_claude_tool_loop() {
    let request = create_tool_loop_request(parse_turn("openai", build_call_events("openai")).await);
    let content =
        get_sent_value("openrouter", json!({"name": "anthropic/m"}), &request, "/messages/4/content").await;
    assert_eq!(content, json!([{"type": "text", "text": "ok", "cache_control": {"type": "ephemeral"}}]));
}

#[tokio::test]
async fn reply_schema_is_sent_in_the_strict_subset() {
    let fields = json!({"size": {"type": "integer", "minimum": 1}, "tags": {"type": "array", "items": {"enum": ["a"]}}});
    let request =
        create_schema_request(json!({"type": "object", "properties": fields, "required": ["size", "tags"]}));
    let fields = json!({"size": {"type": "integer"}, "tags": {"type": "array", "items": {"type": "string", "enum": ["a"]}}});
    let expected = wrap_answer(
        json!({"type": "object", "properties": fields, "required": ["size", "tags"], "additionalProperties": false}),
    );
    for (provider, pointer) in [
        ("openai-responses", "/text/format/schema"),
        ("openrouter", "/response_format/json_schema/schema"),
        ("anthropic", "/output_config/format/schema"),
        ("gemini", "/generationConfig/responseJsonSchema"),
    ] {
        assert_eq!(get_sent_value(provider, json!({}), &request, pointer).await, expected, "{provider}");
        assert_eq!(get_sent_value(provider, json!({"grammar": false}), &request, pointer).await, Json::Null);
    }
}

#[tokio::test]
async fn schema_that_the_strict_subset_would_narrow_is_not_sent() {
    let fields = json!({"a": {"type": "string"}});
    for returns in [
        json!({}),
        json!({"type": "object"}),
        json!({"type": "array"}),
        json!({"type": "object", "properties": fields}),
        json!({"type": "object", "properties": fields, "required": ["a"], "additionalProperties": true}),
    ] {
        let request = create_schema_request(returns.clone());
        assert_eq!(
            get_sent_value("anthropic", json!({}), &request, "/output_config").await,
            Json::Null,
            "{returns}"
        );
    }
}

#[tokio::test]
async fn request_is_repeated_without_a_schema_that_failed() {
    let stop = format_event("message_delta", json!({"delta": {"stop_reason": "schema_enforcement_failed"}}));
    for failure in
        [Reply::bad_request("This model does not support output format."), create_stream("anthropic", [stop])]
    {
        let mock = Mock::new("anthropic", [failure, create_greeting("anthropic")]).await;
        assert_eq!(
            mock.expect_reply(&create_schema_request(json!({"type": "integer"}))).await.turn.text,
            GREETING
        );
        assert_eq!(mock.get_values("/output_config/format/type"), json!(["json_schema", null]));
    }
}

#[tokio::test]
async fn rejected_signature_is_removed_from_the_history() {
    for (provider, message) in [
        ("anthropic", "messages.1.content.0: The block is bound to a different conversation"),
        ("openai-responses", "The encrypted content for item rs_1 could not be verified."),
        ("gemini", "Thought signature is not valid."),
    ] {
        let request = create_tool_loop_request(parse_turn(provider, build_call_events(provider)).await);
        let mock = Mock::new(provider, [Reply::bad_request(message), create_greeting(provider)]).await;
        mock.expect_reply(&request).await;
        let [first, second] = [0, 1].map(|index| mock.get_requests()[index].body.to_string());
        assert!(
            first.contains("SIGNED") && !second.contains("SIGNED") && second.contains("Pune"),
            "{second}"
        );
        assert_eq!(second.matches("thoughtSignature").count(), usize::from(provider == "gemini"));
    }
}

#[tokio::test]
async fn vllm_gets_its_reasoning_field_back() {
    let request = create_tool_loop_request(parse_turn("vllm", build_call_events("vllm")).await);
    assert_eq!(get_sent_value("vllm", json!({}), &request, "/messages/2/reasoning").await, "Hmm");
}

#[tokio::test]
async fn stop_reasons_are_classified() {
    for (provider, reason, expected) in [
        ("gemini", "CONTINUATION", "truncated"),
        ("gemini", "MALFORMED_RESPONSE", "retried"),
        ("gemini", "TOO_MANY_TOOL_CALLS", "with the reason `TOO_MANY_TOOL_CALLS`"),
        ("openai-responses", "reasoning_deadline_exceeded", "with the reason `reasoning_deadline_exceeded`"),
        ("openai-responses", "max_messages", "with the reason `max_messages`"),
        ("anthropic", "schema_enforcement_failed", "does not match its schema"),
        ("anthropic", "future_reason", "with the reason `future_reason`"),
    ] {
        let event = match provider {
            "gemini" => format_data(json!({"candidates": [{"finishReason": reason}]})),
            "anthropic" => format_event("message_delta", json!({"delta": {"stop_reason": reason}})),
            _ => format_event(
                "response.incomplete",
                json!({"response": {"incomplete_details": {"reason": reason}}}),
            ),
        };
        let mock = Mock::new(provider, [create_stream(provider, [event]), create_greeting(provider)]).await;
        let actual = match mock.stream_reply(&create_request()).await.0 {
            Ok(reply) if reply.cut => "truncated".into(),
            Ok(_) if mock.get_requests().len() == 2 => "retried".into(),
            result => format!("{result:?}"),
        };
        assert!(actual.contains(expected), "{reason}: {actual}");
    }
}
