//! The kinds of a failed run and of a rejected event.

use planrail_core::{Decision, ErrorKind, Event, RejectionKind};
use serde_json::json;

use crate::host::{create_goal_case, create_plan_case};

#[test]
fn failed_run_reports_error_kind() {
    let rule = json!({"rules": ["all(c.result == 2 for c in calls('echo'))"]});
    for (case, expected) in [
        (create_plan_case("return 1"), None),
        (create_plan_case("fail('no')"), Some(ErrorKind::PlanFailed)),
        (create_plan_case("give_up('no')"), Some(ErrorKind::GaveUp)),
        (create_plan_case("return echo(1)").with_settings(rule), Some(ErrorKind::RuleViolated)),
        (
            create_plan_case("return echo(1)").with_settings(json!({"limits": {"tool_calls": 0}})),
            Some(ErrorKind::Limit),
        ),
        (create_goal_case(&[]), Some(ErrorKind::ModelUnavailable)),
        (create_goal_case(&["return [1]", ""]), Some(ErrorKind::ModelReply)),
        (create_goal_case(&["missing()", "missing()"]), Some(ErrorKind::PlanRejected)),
    ] {
        assert_eq!(case.run().outcome().error_kind, expected);
    }
    let mut cancelled = create_plan_case("pay(1)").run();
    cancelled.step(Event::Cancelled).unwrap();
    assert_eq!(cancelled.outcome().error_kind, Some(ErrorKind::Cancelled));
}

#[test]
fn rejected_decision_reports_kind() {
    let mut host = create_plan_case("pay(1)").run();
    let id = host.outcome().waiting[0].id.clone();
    let mut decide = |id: &str, decision| {
        host.step(Event::Decided(vec![(id.to_owned(), decision)])).err().map(|it| it.kind)
    };
    assert_eq!(decide("unknown", Decision::Approve), Some(RejectionKind::StaleQuestion));
    assert_eq!(decide(&id, Decision::Edit("{".into())), Some(RejectionKind::InvalidEdit));
    assert_eq!(decide(&id, Decision::Retry), Some(RejectionKind::InvalidDecision));
    assert_eq!(decide(&id, Decision::Deny { note: None }), None);
    assert_eq!(decide(&id, Decision::Approve), Some(RejectionKind::RunEnded));
    assert_eq!(host.outcome().error_kind, Some(ErrorKind::Denied));
}
