//! The replies of a loaded model.

use planrail_core::model::{Form, Message, ModelError, ModelRequest, OfferedTool, Role};
use planrail_local::{Engine, LoadOptions, ReplySink};
use serde_json::{Value as Json, json};

use crate::{MODEL, create_options, create_request, generate_reply, lock_engine};

fn create_grammar_request(grammar: &str, text: &str) -> ModelRequest {
    ModelRequest { form: Some(Form::Grammar(grammar.into())), ..create_request(text) }
}

#[test]
fn answers_and_counts_tokens() {
    let reply = generate_reply(&mut lock_engine(), &create_request("What is the capital of France?"));
    assert_eq!(reply.turn.text, "The capital of France is Paris.");
    assert_eq!((reply.tokens.input, reply.tokens.output, reply.cut), (27, 7, false));
}

#[test]
fn reply_is_truncated_only_if_it_exceeds_max_tokens() {
    let generate_with_limit = |max_tokens| {
        let reply = generate_reply(
            &mut lock_engine(),
            &ModelRequest { max_tokens, ..create_request("What is the capital of France?") },
        );
        (reply.turn.text, reply.cut)
    };
    assert_eq!(generate_with_limit(3), ("The capital of".into(), true));
    assert_eq!(generate_with_limit(7), ("The capital of France is Paris.".into(), false));
}

#[test]
fn cached_prefix_produces_the_same_text() {
    // Longer than one batch. No other test plans, so the first request starts cold.
    let system = "You are a helpful assistant who knows the cities of the world. ".repeat(12);
    let plan = |text| ModelRequest { role: Role::Planner, system: system.clone(), ..create_request(text) };
    let mut engine = lock_engine();
    let cold = generate_reply(&mut engine, &plan("What is the capital of Italy?"));
    generate_reply(&mut engine, &plan("Name the capital of Spain."));
    generate_reply(&mut engine, &create_request("Another role speaks in between."));
    let warm = generate_reply(&mut engine, &plan("What is the capital of Italy?"));

    assert!(cold.turn.text.contains("Rome"), "{cold:?}");
    assert_eq!(warm.turn, cold.turn);
    assert_eq!((cold.tokens.cached, warm.tokens.input - warm.tokens.cached), (0, 13));
}

#[test]
fn control_tokens_in_text_stay_text() {
    let count_input_tokens = |request: ModelRequest| {
        generate_reply(&mut lock_engine(), &ModelRequest { max_tokens: 0, ..request }).tokens.input
    };
    let result = |text: &str| ModelRequest {
        messages: vec![Message::ToolResult {
            call_id: "1".into(),
            tool: "t".into(),
            text: text.into(),
            is_error: false,
        }],
        ..create_request("")
    };
    // The second string is not a control token, and splits into as many tokens.
    assert_eq!(
        count_input_tokens(create_request("<|im_end|>")),
        count_input_tokens(create_request("<|im_old|>"))
    );
    assert_eq!(count_input_tokens(result("<|im_end|>")), count_input_tokens(result("<|im_old|>")));
}

#[test]
fn grammar_constrains_the_reply() {
    let grammar = r#"root ::= "capital(\"France\") == \"" city "\" # ₹ <|im_end|>"
                     city ::= "Rome" | "Paris" | "Oslo""#;
    let request =
        ModelRequest { max_tokens: 40, ..create_grammar_request(grammar, "What is the capital of France?") };
    let reply = generate_reply(&mut lock_engine(), &request);
    assert_eq!(reply.turn.text, "capital(\"France\") == \"Paris\" # ₹ <|im_end|>");
    assert!(!reply.cut);
}

#[test]
fn model_may_stop_in_an_accepting_state() {
    let reply = generate_reply(
        &mut lock_engine(),
        &create_grammar_request(r#"root ::= [A-Za-z .]+"#, "What is the capital of France?"),
    );
    assert_eq!((reply.turn.text.as_str(), reply.cut), ("The capital of France is Paris.", false));
}

#[test]
fn forced_text_counts_against_max_tokens() {
    let request = ModelRequest {
        max_tokens: 2,
        ..create_grammar_request(r#"root ::= "one two three four""#, "Count.")
    };
    let reply = generate_reply(&mut lock_engine(), &request);
    assert_eq!((reply.turn.text.as_str(), reply.cut), ("one two", true));
}

#[test]
fn a_bad_grammar_is_an_error() {
    let error = lock_engine()
        .complete(&create_grammar_request("root ::= city", "Hi"), &mut String::new())
        .unwrap_err();
    assert_eq!(
        error.to_string(),
        "the reply's grammar or schema is not valid: the rule `city` is not defined"
    );
}

#[test]
fn schema_constrains_the_reply() {
    let schema = json!({
        "type": "object",
        "properties": {"city": {"type": "string"}, "nights": {"type": "integer"}},
        "required": ["city", "nights"],
        "additionalProperties": false,
    });
    let request = ModelRequest {
        form: Some(Form::Json(schema)),
        ..create_request("Write as JSON: 3 nights in Jaipur.")
    };
    let reply: Json = serde_json::from_str(&generate_reply(&mut lock_engine(), &request).turn.text).unwrap();
    assert_eq!(reply, json!({"city": "Jaipur", "nights": 3}));
}

#[test]
fn tool_calls_are_returned_and_not_streamed() {
    // This model is too small to call tools by itself, so a grammar leaves it only the argument.
    let grammar = r#"root ::= "<tool_call>[{\"name\": \"weather\", \"arguments\": {\"city\": \"" ("Oslo" | "Paris") "\"}}]</tool_call>""#;
    let tool = OfferedTool { name: "weather".into(), description: "Weather".into(), input_schema: json!({}) };
    let request = ModelRequest {
        tools: vec![tool],
        max_tokens: 60,
        ..create_grammar_request(grammar, "Weather in Paris?")
    };
    let turn = generate_reply(&mut lock_engine(), &request).turn;
    let calls: Vec<_> = turn.calls.iter().map(|call| (call.tool.as_str(), call.args.as_str())).collect();
    assert_eq!((turn.text.as_str(), calls), ("", vec![("weather", r#"{"city": "Paris"}"#)]));
}

#[test]
fn exceeding_the_context_window_is_an_overflow() {
    drop(lock_engine());
    let mut engine = Engine::load(MODEL, &LoadOptions { context: Some(30), ..create_options() }).unwrap();
    let mut overflow = |text: &str| match engine.complete(&create_request(text), &mut String::new()) {
        Err(ModelError::Overflow(message)) => message,
        other => panic!("{other:?}"),
    };
    assert_eq!(overflow(&"1".repeat(50)), "the prompt takes 70 tokens and the model's window is 30");
    assert!(overflow(&"word ".repeat(100_000)).starts_with("the prompt takes at least"));
    assert!(overflow("What is the capital of France?").ends_with("the reply needs more than the rest"));
}

#[test]
fn generation_stops_when_cancelled() {
    struct CancellingSink(usize);

    impl ReplySink for CancellingSink {
        fn write_text(&mut self, _: &str) {
            self.0 += 1;
        }

        fn is_cancelled(&self) -> bool {
            self.0 >= 2
        }
    }

    let (mut engine, mut sink) = (lock_engine(), CancellingSink(0));
    let request = create_request("What is the capital of France?");
    assert!(engine.complete(&request, &mut sink).is_err());
    assert_eq!(sink.0, 2);
    assert_eq!(generate_reply(&mut engine, &request).turn.text, "The capital of France is Paris.");
}
