//! The user's rules.

use planrail_core::{Decision, Event, StartError};
use serde_json::json;

use crate::host::{Case, create_goal_case, create_plan_case};

const NIGHTS: &str = "sum(c.nights for c in calls('hotel')) == 4";
const UPPER_BOUND: &str = "sum(c.amount for c in calls('pay')) <= 10";

fn add_rule(rule: &str, case: Case) -> Case {
    case.with_settings(json!({"rules": [rule], "tools": {"pay": {"allow": "True"}}}))
}

#[test]
fn rule_violated_by_literals_rejects_plan() {
    for (rule, source) in [
        (NIGHTS, "[hotel(c, n) for c, n in [('Jaipur', 2), ('Jodhpur', 1)]]"),
        (NIGHTS, "hotel(echo('Jaipur'), 5)"),
        (NIGHTS, "echo(1)"),
        (UPPER_BOUND, "pay(11)\nif echo(1):\n    pay(1)"),
    ] {
        let Err(StartError::Plan(errors)) = add_rule(rule, create_plan_case(source)).try_start() else {
            panic!("{source} ran")
        };
        assert_eq!(errors[0].message, format!("the plan breaks the rule `{rule}`"));
    }
}

#[test]
fn plan_edit_that_violates_rule_stays_under_review() {
    let mut host = add_rule(NIGHTS, create_plan_case("hotel('Jaipur', 4)"))
        .modify(|case| case.request.review = true)
        .run();
    assert!(host.decide(&[(0, Decision::Edit("hotel('Jaipur', 5)".into()))]).calls.is_empty());
    let question = host.outcome().waiting.remove(0);
    assert!(question.reason.contains("breaks the rule"), "{question:?}");
    assert!(host.step(Event::Decided(vec![(question.id, Decision::Approve)])).is_err());
    assert_eq!(host.decide(&[(0, Decision::Edit("hotel('Jodhpur', 4)".into()))]).calls, ["hotel Jodhpur 4"]);
}

#[test]
fn decidable_rule_is_checked_before_write() {
    let host = add_rule(NIGHTS, create_plan_case("hotel('Jaipur', echo(5))\npay(1)")).run();
    assert!(host.error().contains("breaks the rule") && !host.calls.contains(&"pay 1".into()));
    // Later calls may still make an equality true.
    add_rule(NIGHTS, create_plan_case("hotel('Jaipur', 2)\nif pay(1):\n    hotel('Jodhpur', 2)"))
        .run()
        .value();
}

#[test]
fn upper_bound_rule_stops_exceeding_write() {
    let host = add_rule(
        UPPER_BOUND,
        create_plan_case("for n in [4, 5, 6, 7]:\n    if pay(n) != 'ok':\n        break"),
    )
    .run();
    assert_eq!(host.calls, ["pay 4", "pay 5"]);
    assert!(host.error().contains("breaks the rule"));
}

#[test]
fn rule_on_results_is_checked_at_plan_end() {
    let rule = "sum(c.result for c in calls('hotel')) < 12000";
    add_rule(rule, create_plan_case("hotel('Jaipur', 2)")).run().value();
    assert!(add_rule(rule, create_plan_case("hotel('Jaipur', 3)")).run().error().contains("breaks the rule"));
}

#[test]
fn new_plan_counts_earlier_reads_that_it_uses_once() {
    let first = "a = hotel('Jaipur', 1)\nb = hotel('Udaipur', 3)\nsofar = a + 1\nreturn a + b";
    for second in [
        "return f'{sofar + hotel(\"Jodhpur\", 3)}'",
        "return f'{hotel(\"Jodhpur\", 4)}'",
        "return f'{a + hotel(\"Jaipur\", 1) + hotel(\"Goa\", 3)}'",
    ] {
        add_rule(NIGHTS, create_goal_case(&[first, second])).run().value();
    }
}

#[test]
fn every_write_sent_counts_across_plans() {
    let host = add_rule(UPPER_BOUND, create_goal_case(&["pay(6)\nfail('no')", "pay(7)", "pay(8)"])).run();
    assert!(host.error().contains("breaks the rule") && host.calls == ["pay 6", "fail no"]);
}

#[test]
fn edit_cannot_violate_rule() {
    let mut host = create_plan_case("pay(5)").with_settings(json!({"rules": [UPPER_BOUND]})).run();
    assert!(
        host.decide(&[(0, Decision::Edit(r#"{"amount": 50}"#.into()))]).error().contains("breaks the rule")
    );
    assert!(host.calls.is_empty());
}

#[test]
fn invalid_rule_is_named_in_error() {
    let Err(StartError::Setup(error)) =
        add_rule("len(calls('hotle')) == 1", create_plan_case("pass")).try_start()
    else {
        panic!()
    };
    assert!(error.contains("`hotle`") && error.contains("`hotel`"));
}
