//! JSON plans.

use insta::assert_snapshot;
use planrail_lang::program::Name;
use planrail_lang::{CheckInputs, Evaluator, Label, check};
use serde_json::{Value as Json, json};

use super::{catalog, check_valid, format_rejections, run, run_with};

fn echo(id: &str, value: Json) -> Json {
    json!({"id": id, "tool": "echo", "args": {"value": value}})
}

fn with(mut step: Json, field: &str, value: Json) -> Json {
    step[field] = value;
    step
}

fn outcome(plan: Json) -> String {
    run(&plan.to_string()).outcome
}

#[test]
fn the_trip_searches_together_and_then_adds_up() {
    let ran = run(include_str!("../../../../../examples/plans/trip.json"));
    assert_eq!(ran.waves[0].len(), 4);
    assert_eq!(ran.waves[1], [r#"budget{"items":[7,2000,3000,1000]}"#]);
}

#[test]
fn the_object_form_asks_and_judges() {
    let source = include_str!("../../../../../examples/plans/fares.json");
    let plan = check_valid(source);
    assert_eq!(
        (plan.goal.as_deref(), plan.max_steps),
        (Some("Pick the cheaper way from Jaipur to Udaipur"), Some(12))
    );
    let ran = run(source);
    let names = |wave: &Vec<String>| {
        wave.iter().map(|call| call.split('{').next().unwrap()).collect::<Vec<_>>().join(" ")
    };
    assert_eq!(
        ran.waves.iter().map(names).collect::<Vec<_>>(),
        ["flight bus", "judge", "ask", "judge", "judge"]
    );
    assert_eq!(ran.waves[2], [r#"ask{"question":"Say which of the two is cheaper","values":[7,7]}"#]);
}

#[test]
fn references_are_whole_ids_read_in_one_pass() {
    let steps = |last| {
        json!([
            echo("s1", json!("red")),
            echo("s10", json!("blue ##s1")),
            echo("a-b", json!({"n": [6]})),
            echo("z", last)
        ])
    };
    assert_eq!(outcome(steps(json!("#s1/#s10"))), "'red/blue #s1'");
    assert_eq!(outcome(steps(json!({"k": ["#a-b"]}))), "{'k': [{'n': [6]}]}");
    assert_eq!(outcome(steps(json!("Order #123, #s1x #"))), "'Order #123, #s1x #'");
    assert_eq!(outcome(steps(json!("{\"a\": 1}"))), "'{\"a\": 1}'");
}

#[test]
fn steps_may_come_in_any_order() {
    assert_eq!(
        outcome(json!([echo("c", json!("#a x #b")), echo("b", json!(7)), echo("a", json!(6))])),
        "'6 x 7'"
    );
}

#[test]
fn depends_on_orders_a_call_that_uses_no_data() {
    let plan = json!([
        echo("a", json!(1)),
        with(echo("b", json!(2)), "depends_on", json!(["a"])),
        echo("c", json!(3))
    ]);
    assert_eq!(run(&plan.to_string()).waves.iter().map(Vec::len).collect::<Vec<_>>(), [2, 1]);
    assert_eq!(check_valid(&plan.to_string()).steps[1].dependencies, [0]);
}

#[test]
fn a_failed_check_discards_the_result_and_spares_other_reads() {
    for check in ["s-1 is not there", "#s-1 > 5", "result > 5"] {
        let plan = json!([
            with(echo("s-1", json!(1)), "success_check", json!(check)),
            echo("b", json!("#s-1")),
            echo("c", json!(3))
        ]);
        let ran = run(&plan.to_string());
        let calls = ran.waves.concat();
        assert_eq!(ran.outcome, "Tool", "{check}");
        assert_eq!(calls.iter().filter(|call| call.starts_with("echo")).count(), 2, "{check}");
        assert_eq!(calls.iter().any(|call| call.starts_with("judge")), check.contains("there"), "{check}");
    }
    assert_eq!(
        outcome(json!([with(echo("a", json!([1])), "success_check", json!("all(x > 0 for x in a)"))])),
        "[1]"
    );
}

#[test]
fn a_met_stop_condition_ends_the_run_early() {
    let plan = |stop| {
        json!({"stop_condition": stop, "steps": [echo("a", json!(1)), echo("b", json!(2))]}).to_string()
    };
    let ran = run(&plan("a == 1"));
    assert_eq!((ran.outcome.as_str(), ran.waves.concat().len()), ("1", 1));
    assert_eq!(run(&plan("a == 5")).outcome, "2");
    assert_eq!(run(&plan("it is not met")).outcome, "Tool");
}

#[test]
fn a_step_may_use_and_take_over_a_given_name() {
    let source = json!([echo("c", json!(["#a", "#b"])), echo("a", json!(["#a"]))]).to_string();
    let plan = check(
        &source,
        catalog(),
        CheckInputs { names: vec!["a".into(), "b".into()], ..CheckInputs::default() },
    )
    .unwrap();
    let mut evaluator = Evaluator::new(Label::NONE);
    evaluator.bind(Name(1), "old".into());
    evaluator.bind(Name(2), "kept".into());
    assert_eq!(run_with(evaluator, &plan).outcome, "[['old'], 'kept']");
}

#[test]
fn diagnostics() {
    assert_snapshot!(format_rejections(&[
        r#"[{"id": "a", "tool": "echo", "args": {"value": "logs""#,
        r#"[{"id": "a", "tool": "orders"},]"#,
        "{'steps': []}",
        r#"{"steps": []}"#,
        r#"{"step": [], "goal": 1, "max_steps": -1}"#,
        r#"{"steps": {}}"#,
        r#"{"max_steps": 1, "steps": [{"id": "a", "tool": "orders"}, {"id": "b", "tool": "orders"}]}"#,
        r#"[{"tool": "orders"}, 5, {"id": "", "tool": "orders"}, {"id": "b"}, {"id": "c", "tool": null}]"#,
        r#"[{"id": "a", "tool": "orders", "arguments": {}, "depends_on": "b", "args": [], "id": "b"}]"#,
        r#"[{"id": "s1", "tool": "orders"}, {"id": "s1", "tool": "orders"}]"#,
        r#"[{"id": "a", "tool": "orders"}, {"id": "b", "tool": "pick_names"}]"#,
        r#"[{"id": "a", "tool": "hotel", "args": {"town": "x", "nights": "2"}}]"#,
        r#"[{"id": "b", "tool": "orders", "depends_on": ["z"]}]"#,
        r##"[{"id": "h1", "tool": "orders"}, {"id": "b", "tool": "hotel", "args": {"city": "x", "nights": "#h2"}}]"##,
        r##"[{"id": "c", "tool": "echo", "args": {"value": "#a"}}, {"id": "a", "tool": "echo", "args": {"value": "#b"}}, {"id": "b", "tool": "orders", "depends_on": ["a"]}]"##,
        r##"[{"id": "a", "tool": "echo", "args": {"value": "#a"}}]"##,
        r#"[{"id": "a", "tool": "orders", "success_check": "a[0].totl > 0"}]"#,
    ]));
}
