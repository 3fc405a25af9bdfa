//! Questions for a user, and the effects of their decisions.

use planrail_core::{Decision, Event, QuestionKind, Status};
use serde_json::json;

use crate::host::{create_goal_case, create_plan_case};

const DENY: Decision = Decision::Deny { note: None };

#[test]
fn all_known_writes_are_offered_together_and_each_needs_its_own_approval() {
    let mut host = create_plan_case("a = put('a', echo(70))\nput('b', 2)\nput('c', a)").run();
    let waiting = host.outcome().waiting;
    assert_eq!(
        waiting.iter().map(|question| question.args.get()).collect::<Vec<_>>(),
        [r#"{"key":"a","value":70}"#, r#"{"key":"b","value":2}"#]
    );
    assert_eq!(waiting[0].origins, ["`value` came from `echo` on line 1"]);
    assert_eq!(host.decide(&[(1, Decision::Approve)]).calls, ["echo 70"]);
    assert_eq!(host.decide(&[(0, Decision::Approve)]).calls, ["echo 70", "put a 70", "put b 2"]);
    assert_eq!(host.outcome().waiting.len(), 1);
}

#[test]
fn approval_id_is_single_use_and_batch_is_atomic() {
    let mut host = create_plan_case("put('a', 1)\nput('a', 1)").run();
    let ids: Vec<_> =
        host.outcome().waiting.into_iter().map(|question| (question.id, Decision::Approve)).collect();
    assert_ne!(ids[0].0, ids[1].0);
    assert!(
        host.step(Event::Decided(vec![ids[0].clone(), ("0123456789".into(), Decision::Approve)])).is_err()
    );
    assert!(host.step(Event::Decided(vec![ids[0].clone(), ids[0].clone()])).is_err());
    assert!(host.calls.is_empty());
    host.step(Event::Decided(vec![ids[0].clone()])).unwrap();
    assert!(host.step(Event::Decided(vec![ids[0].clone()])).is_err());
    assert_eq!(host.calls, ["put a 1"]);
}

#[test]
fn denial_without_note_ends_run_and_is_uncatchable() {
    let mut host = create_goal_case(&["try:\n    put('a', 1)\nexcept:\n    pass\nput('b', 2)"]).run();
    assert_eq!(host.decide(&[(0, DENY)]).error(), "a person denied the call to `put` on line 2");
    assert!(host.calls.is_empty() && host.model_requests.len() == 1);

    let two = || create_plan_case("put('a', 1)\nput('b', 2)").run();
    assert!(two().decide(&[(1, DENY)]).error().contains("on line 2"));
    assert_eq!(two().decide(&[(0, Decision::Approve), (1, DENY)]).calls, ["put a 1"]);
}

#[test]
fn denial_with_note_triggers_replan() {
    let mut host = create_goal_case(&["put('a', 1)", "put('b', 1)"]).run();
    host.decide(&[(0, Decision::Deny { note: Some("use key b".into()) })]);
    assert!(host.get_last_message(1).contains("a person denied the call to `put` on line 1: use key b"));
    assert_eq!(host.outcome().waiting[0].args.get(), r#"{"key":"b","value":1}"#);
}

#[test]
fn edited_arguments_are_checked_and_then_sent() {
    let mut host = create_plan_case("put('a', 1)").run();
    let id = host.outcome().waiting[0].id.clone();
    let error = host.step(Event::Decided(vec![(id, Decision::Edit(r#"{"key": "b"}"#.into()))])).unwrap_err();
    assert!(error.to_string().contains("value"));
    assert_eq!(host.decide(&[(0, Decision::Edit(r#"{"key": "b", "value": 2}"#.into()))]).calls, ["put b 2"]);
}

#[test]
fn always_allow_covers_later_trusted_calls_and_only_reads_covers_all() {
    let mut host = create_plan_case("put('a', 1)\nput('b', 2)\nput('c', listing('x'))").run();
    assert_eq!(
        host.decide(&[(0, Decision::AlwaysAllow)]).list_question_reasons(),
        ["`value` holds untrusted data"]
    );
    let mut host = create_plan_case("search(search('a'))").run();
    assert_eq!(host.list_question_reasons(), ["`search` does not say that it only reads"]);
    assert_eq!(host.decide(&[(0, Decision::OnlyReads)]).calls, ["search a", "search ok"]);
}

#[test]
fn always_allow_and_only_reads_keep_allow_expression() {
    for key in ["rig.pay", "pa*"] {
        for decision in [Decision::AlwaysAllow, Decision::OnlyReads] {
            let settings = json!({"tools": {key: {"allow": "amount < 50"}}});
            let mut host = create_plan_case("pay(60)\npay(10)\npay(5000)").with_settings(settings).run();
            host.decide(&[(0, decision)]);
            assert_eq!(host.calls, ["pay 60", "pay 10"]);
            assert_eq!(host.list_question_reasons(), ["the arguments do not satisfy `amount < 50`"]);
        }
    }
}

#[test]
fn write_without_reply_needs_decision_despite_except() {
    let source = "try:\n    a = pay(13)\nexcept:\n    a = pay(14)\nreturn a";
    let lost = || create_plan_case(source).with_settings(json!({"tools": {"pay": {"allow": true}}})).run();
    let mut host = lost();
    let first = host.outcome().waiting.remove(0);
    assert_eq!(first.kind, QuestionKind::UnknownOutcome);
    assert!(host.step(Event::Decided(vec![(first.id.clone(), Decision::Approve)])).is_err());
    assert_eq!(host.decide(&[(0, Decision::Retry)]).calls, ["pay 13", "pay 13"]);
    assert_ne!(host.outcome().waiting[0].id, first.id);
    assert_eq!(host.decide(&[(0, Decision::Resolve("\"paid\"".into()))]).value(), "\"paid\"");
    assert_eq!(
        lost().decide(&[(0, DENY)]).outcome().notes,
        ["These writes may or may not have taken effect: pay(amount=13)."]
    );
}

#[test]
fn idempotent_write_has_bounded_retries() {
    let host = create_plan_case("pay(13)")
        .with_settings(json!({"tools": {"pay": {"allow": true, "idempotent": true}}}))
        .run();
    assert_eq!((host.calls.len(), host.outcome().waiting[0].kind), (3, QuestionKind::UnknownOutcome));
}

#[test]
fn new_plan_skips_equal_write_and_asks_about_another_to_same_tool() {
    let replies = ["pay(5)\nfail('no')", "pay(5)\nput('a', 1)\npay(6)"];
    let host = create_goal_case(&replies).with_settings(json!({"tools": {"*": {"allow": true}}})).run();
    assert_eq!(host.calls, ["pay 5", "fail no", "put a 1"]);
    assert_eq!(host.list_question_reasons(), ["an earlier plan of this run already wrote with `pay`"]);
}

#[test]
fn plan_under_review_can_be_edited_and_is_checked_again() {
    let mut host = create_plan_case("return echo(1)").modify(|case| case.request.review = true).run();
    let question = host.outcome().waiting.remove(0);
    assert_eq!(question.kind, QuestionKind::Review);
    assert!(host.step(Event::Decided(vec![(question.id, Decision::Edit("return ecko(2)".into()))])).is_err());
    assert_eq!(host.decide(&[(0, Decision::Edit("return echo(2)".into()))]).calls, ["echo 2"]);
}

#[test]
fn ask_user_waits_for_earlier_steps_and_its_reply_is_trusted() {
    assert_eq!(create_plan_case("fail('no')\nask_user('Who?')").run().outcome().status, Status::Failed);
    let mut host = create_plan_case("send_email(ask_user('Who?'), 'hi')")
        .with_settings(json!({"tools": {"send_email": {"allow": true}}}))
        .run();
    assert_eq!(
        host.decide(&[(0, Decision::Resolve("\"me@example.com\"".into()))]).calls,
        ["send_email me@example.com hi"]
    );
}

#[test]
fn resume_applies_stricter_policy() {
    let (loose, strict) = (json!({"tools": {"pay": {"allow": true}}}), json!({}));
    for (recorded, current) in [(&loose, &strict), (&strict, &loose)] {
        let mut host =
            create_plan_case("pay(len(str(ask_user('How much?'))))").with_settings(recorded.clone()).run();
        let setup = create_plan_case("").with_settings(current.clone()).setup;
        host.step(Event::Resumed { setup: Box::new(setup), react: false }).unwrap();
        assert_eq!(
            host.decide(&[(0, Decision::Resolve("1".into()))]).list_question_reasons(),
            ["`pay` is a write"]
        );
    }
}

#[test]
fn cancelled_run_rejects_approval() {
    let mut host = create_plan_case("put('a', 1)").run();
    let id = host.outcome().waiting[0].id.clone();
    host.step(Event::Cancelled).unwrap();
    assert!(host.step(Event::Decided(vec![(id, Decision::Approve)])).is_err());
    assert_eq!(host.error(), "the run was cancelled");
}

#[test]
fn tool_change_revokes_grants_and_approvals() {
    let mut host = create_plan_case("put('a', 1)\npay(1)\nput('b', 2)\nput('c', 3)").run();
    host.decide(&[(0, Decision::AlwaysAllow), (2, Decision::Approve)]);
    let setup = planrail_core::RunConfig { changed_tools: vec!["rig.put".into()], ..host.case.setup.clone() };
    host.step(Event::Resumed { setup: Box::new(setup), react: false }).unwrap();
    assert_eq!(host.decide(&[(0, Decision::Approve)]).calls, ["put a 1", "pay 1"]);
    assert_eq!(host.list_question_reasons().len(), 2);
}

#[test]
fn revoked_permission_requires_approval() {
    for (decision, expected_calls) in [(Decision::Approve, &["put a 1"][..]), (DENY, &[])] {
        let case = create_plan_case("try:\n    put('a', 1)\nexcept:\n    echo('caught')");
        let case = case.with_settings(json!({"tools": {"put": {"allow": true}}}));
        let mut host = case.modify(|case| case.revoked_tool = Some("put")).run();
        assert_eq!((host.list_question_reasons(), host.calls.len()), (vec!["revoked".to_owned()], 0));
        assert_eq!(host.decide(&[(0, decision)]).calls, expected_calls);
        host.assert_replays();
    }
}

#[test]
fn question_reports_allow_expression() {
    let host = create_plan_case("pay(60)\nput('a', 1)")
        .with_settings(json!({"tools": {"pay": {"allow": "amount < 50"}}}))
        .run();
    let expressions: Vec<_> = host.outcome().waiting.into_iter().map(|it| it.allow_expression).collect();
    assert_eq!(expressions, [Some("amount < 50".to_owned()), None]);
}
