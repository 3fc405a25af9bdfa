//! Which calls of an earlier plan a new plan reuses.

use serde_json::json;

use crate::host::{Host, create_goal_case};

const REPEAT: &str = "an earlier plan of this run already made this same call, and approving repeats it";

fn run_plans(plans: &[&str]) -> Host {
    create_goal_case(plans).with_settings(json!({"tools": {"*": {"allow": "True"}}})).run()
}

#[test]
fn no_call_is_reused_after_replan() {
    let poll = "replan('Check again', get('job'))";
    assert_eq!(run_plans(&[poll, "return f'{get(\"job\")}'"]).calls, ["get job", "get job"]);
    // Nor after a repair or a failure that follows it.
    for between in ["return unknown_name", "fail('no')"] {
        let host = run_plans(&[poll, between, "return f'{get(\"job\")}'"]);
        assert_eq!(host.calls.iter().filter(|call| *call == "get job").count(), 2, "{between}");
    }
    let host = run_plans(&["put('a', 1)\nreplan('Again')", "put('a', 1)"]);
    assert_eq!(host.list_question_reasons(), [REPEAT]);
}

#[test]
fn equal_write_asks_if_another_write_to_its_server_followed_it() {
    let first = "put('branch', 'scratch')\nput('branch', 'main')\nfail('no')";
    let mut host = run_plans(&[first, "put('branch', 'scratch')\nreturn f'{get(\"branch\")}'"]);
    assert_eq!(host.list_question_reasons(), [REPEAT]);
    host.recover(Vec::new());
    assert_eq!(host.list_question_reasons(), [REPEAT]);
    assert_eq!(host.approve_all().value(), r#""scratch""#);
}

#[test]
fn write_of_new_plan_also_ends_reuse() {
    let host = run_plans(&["put('a', 1)\nfail('no')", "pay(1)\nput('a', 1)"]);
    assert_eq!(host.list_question_reasons(), [REPEAT]);
}

#[test]
fn last_write_to_server_is_skipped() {
    for writes in ["put('a', 1)", "put('a', 1)\nput('a', 1)", "put('a', 1)\nsearch('other server')"] {
        let host = run_plans(&[&format!("{writes}\nfail('no')"), &format!("{writes}\nreturn f'Done'")]);
        assert_eq!((host.value(), host.calls.len()), (r#""Done""#.into(), writes.lines().count() + 1));
    }
}
