//! The checks that prevent a wrong result from ending as done.

use planrail_core::model::{ModelError, Role};
use planrail_core::tool::ToolReply;
use serde_json::json;

use crate::host::{Case, create_goal_case, create_plan_case, create_text_reply};

fn set_page(text: &str) -> impl FnOnce(&mut Case) {
    move |case| case.page = ToolReply::Text(text.into())
}

#[test]
fn writer_is_called_for_data_but_not_for_text_value() {
    assert_eq!(create_goal_case(&["return f'It is {echo(1)}.'"]).run().model_requests.len(), 1);
    let host =
        create_goal_case(&["return [echo(1)]", "<think>hm</think>The list holds one, and nothing else."])
            .run();
    assert_eq!(host.model_requests[1].role, Role::Writer);
    assert_eq!(host.streamed, "The list holds one, and nothing else.");
    assert_eq!(host.outcome().answer.unwrap(), host.streamed);
}

#[test]
fn printed_text_is_the_log_and_the_default_value() {
    let host = create_plan_case("print('a', echo(1))\nprint('b')").run();
    assert_eq!((host.outcome().log.as_str(), host.value().as_str()), ("a 1\nb\n", r#""a 1\nb""#));
    assert_eq!(create_plan_case("print('a')\nassert echo(0)\nprint('b')").run().outcome().log, "a\n");
    let log = create_plan_case("for i in range(100):\n    print('é' * 500, i)\nreturn 1").run().outcome().log;
    assert!(log.starts_with("...é") && log.ends_with(" 99\n") && log.len() <= 3 + (64 << 10));
}

#[test]
fn empty_filter_is_reported_to_writer() {
    let first = "rows = listing('x')\nreturn f'{len([r for r in rows if r.state == \"late\"])} are late'";
    let second = "return f'{len([r for r in rows if r.state.lower() == \"late\"])} is late'";
    let host = create_goal_case(&[first, "NOT MET: the data says LATE", second])
        .modify(set_page(r#"[{"state": "LATE"}, {"state": "OK"}]"#))
        .run();
    assert!(
        host.get_last_message(1).contains("The filter on line 2 kept nothing")
            && host.get_last_message(1).contains("LATE")
    );
    assert!(
        host.get_last_message(2).contains("The filter on line 2 kept nothing")
            && !host.get_last_message(2).contains("LATE")
    );
    assert_eq!(host.value(), "\"1 is late\"");
    assert!(!host.streamed.contains("NOT MET"));
}

#[test]
fn abstaining_ask_fails_before_any_write() {
    let source = "iban = ask('The IBAN?', listing('x'), returns={'iban': str})\nput('iban', iban.iban)";
    for abstention in ["NOT FOUND: no IBAN here", r#"{"answer": null}"#] {
        let host = create_plan_case(source).with_replies([create_text_reply(abstention)]).run();
        assert!(host.error().contains("`ask` found no answer") && host.calls == ["listing x"]);
    }
}

#[test]
fn writer_can_paraphrase_not_met() {
    let replies = ["return [fetch('a')]", "The goal was not met because the page is blank."];
    let host = create_goal_case(&replies).with_settings(json!({"limits": {"replans": 0}})).run();
    assert!(host.error().contains("because the page is blank") && host.streamed.is_empty());
}

#[test]
fn value_built_from_error_text_is_not_done() {
    let replies = ["return f'Report: {fetch(\"a\")}'", "NOT MET: the page is an error"];
    let host = create_goal_case(&replies)
        .with_settings(json!({"limits": {"replans": 0}}))
        .modify(set_page("Sorry, the rate limit was exceeded"))
        .run();
    assert!(host.get_last_message(1).contains("`fetch` on line 1 gave text that reads like an error"));
    assert!(host.error().contains("the page is an error"));
}

#[test]
fn empty_result_or_no_tool_call_requires_writer() {
    for (source, result, anomaly) in [
        ("return f'{listing(\"x\")}'", "[]", "gave an empty result"),
        ("return f'{listing(\"x\")}'", r#"{"items": [], "page": 1}"#, "gave an empty result"),
        ("return 'Ticket 42 was created.'", "", "No tool was called"),
    ] {
        assert!(
            create_goal_case(&[source, "Nothing."])
                .modify(set_page(result))
                .run()
                .get_last_message(1)
                .contains(anomaly)
        );
    }
}

#[test]
fn reply_that_needs_no_tool_costs_one_model_call() {
    let source = "return 'Hello! Which order should be cancelled?'";
    let host = create_goal_case(&[source]).run();
    assert_eq!(
        (host.model_requests.len(), host.streamed.as_str()),
        (1, "Hello! Which order should be cancelled?")
    );

    let set_grammar = |case: &mut Case| case.setup.models.as_mut().unwrap().planner.supports_grammar = true;
    let host = create_goal_case(&[source, "Hello."]).modify(set_grammar).run();
    assert!(host.get_last_message(1).contains("No tool was called"));
}

#[test]
fn schema_mismatch_is_retried_once() {
    let source = "return ask('How many?', returns=[int])";
    assert_eq!(
        create_plan_case(source)
            .with_replies([create_text_reply("two"), create_text_reply("```json\n{\"answer\": [2]}\n```")])
            .run()
            .value(),
        "[2]"
    );
    assert!(
        create_plan_case(source)
            .with_replies([create_text_reply("[\"2\"]"), create_text_reply("2")])
            .run()
            .error()
            .contains("does not fit `returns`")
    );
}

#[test]
fn large_value_is_truncated_for_writer_but_not_for_ask() {
    let long = "word ".repeat(50_000);
    let host = create_goal_case(&["return [listing('x')]", "Words."]).modify(set_page(&long)).run();
    assert!(host.get_last_message(1).len() < 60_000 && host.get_last_message(1).contains("[cut: "));
    assert!(host.value().len() > long.len());

    let host = create_plan_case("return ask('What?', listing('x'))")
        .modify(set_page(&long))
        .with_replies([Err(ModelError::Overflow("8192".into()))])
        .run();
    assert!(
        host.get_last_message(0).contains(&long) && host.error().contains("too large for the model's window")
    );
}

#[test]
fn prose_check_is_judged_or_reported_as_unchecked() {
    let source = json!({"steps": [{"id": "a", "tool": "echo", "args": {"value": 1}, "success_check": "A fare came back"}]}).to_string();
    assert_eq!(create_plan_case(&source).run().outcome().notes, ["Unchecked: A fare came back"]);
    assert!(
        create_plan_case(&source).with_replies([create_text_reply("Yes.")]).run().outcome().notes.is_empty()
    );
    assert!(
        create_plan_case(&source)
            .with_replies([create_text_reply("NO")])
            .run()
            .error()
            .contains("check failed")
    );
}

#[test]
fn empty_result_beside_rows_needs_no_writer_if_its_shape_is_known() {
    let source = "return f'{sum(len(echo(rows)) for rows in [[], [1]])} rows'";
    for (returns, expected_request_count) in [(json!({"type": "array"}), 1), (json!(null), 2)] {
        let case = create_goal_case(&[source, "One row."])
            .with_settings(json!({"tools": {"echo": {"returns": returns}}}));
        assert_eq!(case.run().model_requests.len(), expected_request_count);
    }
}
