//! Native tool calling, and the signatures that must be resent with a turn.

use planrail_models::{Form, Message, ModelRequest, OfferedTool, Turn};
use serde_json::{Value as Json, json};

use super::mock::*;
use super::wire::*;

pub fn create_tool_request() -> ModelRequest {
    let tool = |name: &str| OfferedTool {
        name: name.into(),
        description: "A tool".into(),
        input_schema: json!({"type": "object"}),
    };
    ModelRequest { tools: vec![tool("hotel"), tool("ping")], ..create_request() }
}

fn format_call_chunk(delta: Json) -> String {
    format_chunk(json!({"tool_calls": [delta]}))
}

fn create_reasoning_item() -> Json {
    json!({"type": "reasoning", "id": "rs_1", "summary": [], "encrypted_content": "SIGNED"})
}

fn create_function_item(id: &str, name: &str, arguments: &str) -> Json {
    json!({"type": "function_call", "id": format!("fc_{id}"), "call_id": id, "name": name, "arguments": arguments})
}

fn create_signed_part() -> Json {
    json!({"functionCall": {"name": "hotel", "args": {"city": "Pune"}}, "thoughtSignature": "SIGNED"})
}

/// Events that call `hotel(city="Pune")` and `ping()`.
pub fn build_call_events(dialect: &str) -> Vec<String> {
    match dialect {
        "openai-responses" => [
            create_reasoning_item(),
            create_function_item("a", "hotel", r#"{"city":"Pune"}"#),
            create_function_item("b", "ping", "{}"),
        ]
        .map(|item| format_event("response.output_item.done", json!({"item": item})))
        .into(),
        "anthropic" => {
            let delta = |text| json!({"type": "input_json_delta", "partial_json": text});
            let start = |id, name| json!({"type": "tool_use", "id": id, "name": name, "input": {}});
            vec![
                format_block(2, start("a", "hotel"), &[delta("{\"city\":"), delta("\"Pune\"}")]),
                format_block(3, start("b", "ping"), &[delta("")]),
            ]
        }
        "gemini" => vec![format_parts(json!([create_signed_part(), {"functionCall": {"name": "ping"}}]))],
        "ollama" => vec![
            format_line(
                json!({"tool_calls": [{"id": "a", "function": {"name": "hotel", "arguments": {"city": "Pune"}}}]}),
            ),
            format_line(json!({"tool_calls": [{"id": "b", "function": {"name": "ping", "arguments": {}}}]})),
        ],
        _ => vec![
            format_call_chunk(json!({
                "index": 0, "id": "a", "type": "function", "function": {"name": "hotel", "arguments": ""},
                "extra_content": {"google": {"thought_signature": "SIGNED"}},
            })),
            format_call_chunk(
                json!({"index": 1, "id": "b", "type": "function", "function": {"name": "ping", "arguments": ""}}),
            ),
            format_call_chunk(json!({"index": 0, "function": {"arguments": "{\"city\":"}})),
            format_call_chunk(
                json!({"index": 0, "id": null, "function": {"name": null, "arguments": "\"Pune\"}"}}),
            ),
        ],
    }
}

/// The turn that `events` produce, after a JSON round trip as in a run's journal.
pub async fn parse_turn(dialect: &str, events: Vec<String>) -> Turn {
    let mock =
        Mock::new(dialect, [create_stream(dialect, [events, build_ending(dialect, false)].concat())]).await;
    let turn = mock.expect_reply(&create_tool_request()).await.turn;
    let calls: Vec<_> = turn.calls.iter().map(|call| format!("{}{}", call.tool, call.args)).collect();
    assert_eq!(calls, [r#"hotel{"city":"Pune"}"#, "ping{}"], "{dialect}");
    assert_ne!(turn.calls[0].id, turn.calls[1].id);
    serde_json::from_str(&serde_json::to_string(&turn).unwrap()).unwrap()
}

/// A request with `turn` and the results of its calls.
pub fn create_tool_loop_request(turn: Turn) -> ModelRequest {
    let mut request = create_tool_request();
    let results = turn.calls.clone().into_iter();
    request.messages.push(Message::Assistant(turn));
    request.messages.extend(results.map(|call| Message::ToolResult {
        is_error: call.tool == "ping",
        call_id: call.id,
        tool: call.tool,
        text: "ok".into(),
    }));
    request
}

/// The body with which a new model, as after a resume, sends `turn` and its results.
async fn resend_turn(dialect: &str, turn: Turn) -> Json {
    let request = create_tool_loop_request(turn);
    let mock = Mock::new(dialect, [create_greeting(dialect)]).await;
    mock.expect_reply(&request).await;
    mock.get_requests().remove(0).body
}

async fn run_round_trip(dialect: &str) -> Json {
    resend_turn(dialect, parse_turn(dialect, build_call_events(dialect)).await).await
}

fn create_empty_schema() -> Json {
    json!({"type": "object", "properties": {}})
}

#[tokio::test]
async fn chat_returns_what_the_server_added_to_a_call() {
    let body = run_round_trip("openai").await;
    assert_eq!(
        body["tools"][1],
        json!({"type": "function", "function": {"name": "ping", "description": "A tool", "parameters": create_empty_schema()}})
    );
    assert_eq!(
        body["messages"].as_array().unwrap()[2..],
        [
            json!({"role": "assistant", "content": "Namasté 🙏", "tool_calls": [
                {
                    "id": "a", "type": "function", "function": {"name": "hotel", "arguments": "{\"city\":\"Pune\"}"},
                    "extra_content": {"google": {"thought_signature": "SIGNED"}},
                },
                {"id": "b", "type": "function", "function": {"name": "ping", "arguments": "{}"}},
            ]}),
            json!({"role": "tool", "tool_call_id": "a", "content": "ok"}),
            json!({"role": "tool", "tool_call_id": "b", "content": "ok"}),
        ]
    );
}

#[tokio::test]
async fn chat_resends_accumulated_reasoning() {
    let detail = |detail| format_chunk(json!({"reasoning_details": [detail]}));
    let encrypted = json!({"type": "reasoning.encrypted", "index": 0, "data": "SEALED"});
    let events = vec![
        format_chunk(json!({"reasoning_content": "So"})),
        format_chunk(json!({"reasoning_content": "…"})),
        detail(json!({"type": "reasoning.text", "index": 0, "text": "H", "signature": ""})),
        detail(json!({"type": "reasoning.text", "index": 0, "text": "m"})),
        detail(json!({"type": "reasoning.text", "index": 0, "signature": "SIGNED"})),
        detail(encrypted.clone()),
    ];
    let body = resend_turn(
        "openrouter",
        parse_turn("openrouter", [events, build_call_events("openai")].concat()).await,
    )
    .await;
    let signed = json!({"type": "reasoning.text", "index": 0, "text": "Hm", "signature": "SIGNED"});
    assert_eq!(body["messages"][2]["reasoning_details"], json!([signed, encrypted]));
    assert_eq!(body["messages"][2]["reasoning_content"], "So…");
}

#[tokio::test]
async fn chat_separates_calls_without_indices_or_ids() {
    for (first, second) in [
        (json!({"index": 0, "id": "a"}), json!({"index": 0, "id": "b"})),
        (json!({"id": "a"}), json!({"id": "b"})),
        (json!({"index": 0}), json!({"index": 4_000_000_000_u64})),
        (json!({"id": ""}), json!({"id": ""})),
    ] {
        let format_complete_call = |mut delta: Json, name, arguments| {
            delta["function"] = json!({"name": name, "arguments": arguments});
            format_call_chunk(delta)
        };
        let turn = parse_turn(
            "openai",
            vec![
                format_complete_call(first, "hotel", json!({"city": "Pune"})),
                format_complete_call(second, "ping", json!("")),
            ],
        )
        .await;
        assert_eq!(turn.opaque, None);
    }
}

#[tokio::test]
async fn responses_returns_encrypted_reasoning() {
    let body = run_round_trip("openai-responses").await;
    let tool = json!({"type": "function", "name": "ping", "description": "A tool", "parameters": create_empty_schema(), "strict": false});
    assert_eq!((&body["tools"][1], &body["include"]), (&tool, &json!(["reasoning.encrypted_content"])));
    assert_eq!(
        body["input"].as_array().unwrap()[2..],
        [
            create_reasoning_item(),
            create_function_item("a", "hotel", r#"{"city":"Pune"}"#),
            create_function_item("b", "ping", "{}"),
            json!({"type": "function_call_output", "call_id": "a", "output": "ok"}),
            json!({"type": "function_call_output", "call_id": "b", "output": "ok"}),
        ]
    );
}

#[tokio::test]
async fn responses_omits_a_rejected_include() {
    let rejection = Reply::bad_request("Encrypted content is not supported with this model.");
    let mock = Mock::new("openai-responses", [rejection, create_greeting("openai-responses")]).await;
    mock.expect_reply(&create_tool_request()).await;
    assert_eq!(mock.get_values("/include/0"), json!(["reasoning.encrypted_content", null]));
}

#[tokio::test]
async fn anthropic_returns_thinking_and_caches_the_history() {
    let body = run_round_trip("anthropic").await;
    assert_eq!(
        body["tools"][1],
        json!({"name": "ping", "description": "A tool", "input_schema": create_empty_schema()})
    );
    assert_eq!(
        body["messages"].as_array().unwrap()[1..],
        [
            json!({"role": "assistant", "content": [
                {"type": "thinking", "thinking": "Hmm", "signature": "SIGNED"},
                {"type": "text", "text": "Namasté 🙏"},
                {"type": "tool_use", "id": "a", "name": "hotel", "input": {"city": "Pune"}},
                {"type": "tool_use", "id": "b", "name": "ping", "input": {}},
            ]}),
            json!({"role": "user", "content": [
                {"type": "tool_result", "tool_use_id": "a", "content": "ok", "is_error": false},
                {"type": "tool_result", "tool_use_id": "b", "content": "ok", "is_error": true, "cache_control": {"type": "ephemeral"}},
            ]}),
        ]
    );
}

#[tokio::test]
async fn gemini_returns_a_signature_on_its_own_part() {
    let body = run_round_trip("gemini").await;
    let function =
        json!({"name": "ping", "description": "A tool", "parametersJsonSchema": create_empty_schema()});
    assert_eq!(body["tools"][0]["functionDeclarations"][1], function);
    assert_eq!(
        body["contents"][1]["parts"].as_array().unwrap()[3..],
        [create_signed_part(), json!({"functionCall": {"name": "ping"}})]
    );
    let result = |name, key: &str| json!({"functionResponse": {"name": name, "response": {key: "ok"}}});
    assert_eq!(
        body["contents"][2],
        json!({"role": "user", "parts": [result("hotel", "output"), result("ping", "error")]})
    );
}

#[tokio::test]
async fn ollama_receives_arguments_as_objects() {
    let body = run_round_trip("ollama").await;
    let calls = json!([
        {"id": "a", "function": {"name": "hotel", "arguments": {"city": "Pune"}}},
        {"id": "b", "function": {"name": "ping", "arguments": {}}},
    ]);
    assert_eq!(
        body["messages"][2],
        json!({"role": "assistant", "content": "Namasté 🙏", "thinking": "Hmm", "tool_calls": calls})
    );
    assert_eq!(
        body["messages"][4],
        json!({"role": "tool", "tool_call_id": "b", "tool_name": "ping", "content": "ok"})
    );
}

#[tokio::test]
async fn another_provider_gets_the_calls_without_the_signature() {
    for from in DIALECTS {
        let turn = parse_turn(from, build_call_events(from)).await;
        for to in DIALECTS.into_iter().filter(|to| *to != from) {
            let body = resend_turn(to, turn.clone()).await.to_string();
            assert!(body.contains("Pune") && !body.contains("SIGNED"), "{from} to {to}: {body}");
        }
    }
}

#[tokio::test]
async fn truncated_reply_has_no_calls() {
    for dialect in DIALECTS {
        let mock = Mock::new(
            dialect,
            [create_stream(dialect, [build_call_events(dialect), build_ending(dialect, true)].concat())],
        )
        .await;
        let reply = mock.expect_reply(&create_tool_request()).await;
        assert!(reply.cut && reply.turn.calls.is_empty() && reply.turn.opaque.is_none(), "{dialect}");
    }
}

#[tokio::test]
async fn a_grammar_is_not_sent_beside_tools() {
    let mock = Mock::new("llamacpp", [create_greeting("llamacpp")]).await;
    mock.expect_reply(&ModelRequest {
        form: Some(Form::Grammar("root ::= \"a\"".into())),
        ..create_tool_request()
    })
    .await;
    assert_eq!(mock.get_values("/grammar"), json!([null]));
}
