//! A run stays on its servers' definitions, and in the sessions that it has changed.

use planrail_core::{Decision, Event, QuestionKind, ServerIdentity, ServerSession, Status};
use serde_json::json;

use crate::host::{Case, Host, create_goal_case, create_plan_case};

fn create_identity(definition: &str, session: &str) -> ServerIdentity {
    ServerIdentity { definition: definition.into(), session: ServerSession::Open(session.into()) }
}

/// Starts `source` on `rig`, whose session is `first`. `put` is allowed, and `pay` asks.
fn start_run(source: &str) -> Host {
    start_case(create_plan_case(source))
}

fn start_case(case: Case) -> Host {
    let case = case.with_settings(json!({"tools": {"put": {"allow": "True"}}}));
    case.modify(|case| drop(case.setup.servers.insert("rig".into(), create_identity("staging", "first"))))
        .run()
}

/// Replaces the server without telling the run.
fn replace_server(host: &mut Host, identity: ServerIdentity) {
    host.case.setup.servers.insert("rig".into(), identity);
}

fn resume_run(host: &mut Host) {
    host.step(Event::Resumed { setup: Box::new(host.case.setup.clone()), react: false }).unwrap();
}

fn list_question_kinds(host: &Host) -> Vec<QuestionKind> {
    host.outcome().waiting.iter().map(|question| question.kind).collect()
}

#[test]
fn lost_session_asks_whether_or_not_resume_reports_it() {
    for is_reported in [true, false] {
        let mut host = start_run("put('database', 'staging')\nreturn pay(1)");
        replace_server(&mut host, create_identity("staging", "second"));
        if is_reported {
            resume_run(&mut host);
        }
        host.decide(&[(0, Decision::Approve)]);
        assert_eq!(list_question_kinds(&host), [QuestionKind::SessionLost]);
        assert_eq!(host.calls, ["put database staging"]);

        host.decide(&[(0, Decision::Approve)]);
        assert_eq!(host.value(), "\"ok\"");
        assert_eq!(host.calls, ["put database staging", "pay 1"]);
        assert_eq!(host.outcome().usage.tool_calls, 2);
    }
}

#[test]
fn parallel_reads_share_one_question_and_denial_sends_none() {
    for (decision, status, call_count) in
        [(Decision::Approve, Status::Done, 4), (Decision::Deny { note: None }, Status::Failed, 1)]
    {
        let mut host =
            start_run("put('k', 1)\nkey = ask_user('Which?')\nreturn [echo([key, i]) for i in range(3)]");
        replace_server(&mut host, create_identity("staging", "second"));
        host.decide(&[(0, Decision::Resolve("\"k\"".into()))]);
        assert_eq!(list_question_kinds(&host), [QuestionKind::SessionLost]);
        host.decide(&[(0, decision)]);
        assert_eq!((host.run.status(), host.calls.len()), (status, call_count));
    }
}

#[test]
fn new_session_needs_no_consent_if_nothing_is_lost() {
    let stateless = ServerIdentity { definition: "staging".into(), session: ServerSession::Stateless };
    for (source, identity) in [
        ("return pay(get('k'))", create_identity("staging", "second")),
        ("put('k', 1)\nreturn pay(1)", stateless),
    ] {
        let mut host = start_run(source);
        replace_server(&mut host, identity);
        host.decide(&[(0, Decision::Approve)]);
        assert_eq!(host.value(), "\"ok\"", "{source}");
    }
}

#[test]
fn retried_write_does_not_depend_on_its_own_first_attempt() {
    let mut host = start_run("pay(13)");
    host.decide(&[(0, Decision::Approve)]);
    replace_server(&mut host, create_identity("staging", "second"));
    host.decide(&[(0, Decision::Retry)]);
    assert_eq!(host.calls, ["pay 13", "pay 13"]);
}

#[test]
fn consent_covers_one_lost_session_and_stateless_covers_all() {
    for (decision, expected_kinds) in
        [(Decision::Approve, vec![QuestionKind::SessionLost]), (Decision::Stateless, Vec::new())]
    {
        let mut host = start_run("put('k', 1)\nreturn pay(pay(1))");
        replace_server(&mut host, create_identity("staging", "second"));
        host.decide(&[(0, Decision::Approve)]).decide(&[(0, decision)]);
        replace_server(&mut host, create_identity("staging", "third"));
        host.decide(&[(0, Decision::Approve)]);
        assert_eq!(list_question_kinds(&host), expected_kinds);
    }
}

#[test]
fn consent_covers_only_definition_that_was_asked_about() {
    let mut host = start_run("return pay(1)");
    replace_server(&mut host, create_identity("production", "second"));
    host.decide(&[(0, Decision::Approve)]);
    assert_eq!(list_question_kinds(&host), [QuestionKind::ServerChanged]);

    replace_server(&mut host, create_identity("archive", "third"));
    resume_run(&mut host);
    host.decide(&[(0, Decision::Approve)]);
    assert_eq!((list_question_kinds(&host), host.calls.len()), (vec![QuestionKind::ServerChanged], 0));

    host.decide(&[(0, Decision::Approve)]);
    assert_eq!(host.calls, ["pay 1"]);
}

#[test]
fn recovered_run_knows_session_that_it_changed() {
    let mut host = start_run("put('k', 1)\nreturn pay(1)");
    replace_server(&mut host, create_identity("staging", "second"));
    host.recover(vec![(host.outcome().waiting[0].id.clone(), Decision::Approve)]);
    assert_eq!(list_question_kinds(&host), [QuestionKind::SessionLost]);
    assert_eq!(host.calls, ["put k 1"]);
}

#[test]
fn effect_call_binds_run_to_its_session() {
    let cases = [
        create_plan_case("get('database')\nreturn pay(1)"),
        create_goal_case(&["get('database')\nreturn pay(1)\n"]),
        // The read starts while the plan streams, before its result is known to be unused.
        create_goal_case(&["unused = get('database')\nreturn pay(1)\n"]),
        // The second plan reuses the first plan's read as an effect call.
        create_goal_case(&["return get('database').missing", "get('database')\nreturn pay(1)"]),
        create_goal_case(&[
            "return get('database').missing",
            "unused = get('database')\nb = 0\nreturn pay(1)",
        ]),
    ];
    for case in cases {
        let mut host = start_case(case);
        assert_eq!(host.run.list_changed_sessions(), [("rig".to_owned(), "first".to_owned())].into());
        replace_server(&mut host, create_identity("staging", "second"));
        host.decide(&[(0, Decision::Approve)]);
        assert_eq!(list_question_kinds(&host), [QuestionKind::SessionLost]);
        assert_eq!(host.calls, ["get database"]);
        host.assert_replays();
    }
}

#[test]
fn follow_up_asks_before_leaving_changed_session() {
    let start_follow_up = |earlier: &Host, source: &str, session: &str| {
        let mut case = create_plan_case(source);
        case.request.earlier_turns = Some(earlier.run.export_context());
        case.setup.servers.insert("rig".into(), create_identity("staging", session));
        case.run()
    };
    let first = start_run("put('database', 'staging')");
    assert_eq!(start_follow_up(&first, "return echo(1)", "first").value(), "1");

    // A turn that does not use the server passes the requirement on.
    let second = start_follow_up(&first, "return 2", "second");
    let mut third = start_follow_up(&second, "return echo(3)", "third");
    assert_eq!((list_question_kinds(&third), third.calls.len()), (vec![QuestionKind::SessionLost], 0));
    third.recover(Vec::new());
    assert_eq!(third.decide(&[(0, Decision::Approve)]).value(), "3");
    assert_eq!(start_follow_up(&third, "return echo(4)", "fourth").value(), "4");
}

#[test]
fn approved_calls_behind_a_denial_ask_about_a_session_that_another_run_changed() {
    let mut host = start_case(create_goal_case(&["for i in [1, 2, 3, 4]:\n    pay(i)", "return 'Paid.'"]));
    host.decide(&[0, 2, 3].map(|index| (index, Decision::Approve)));
    host.case.setup.servers_written_by_other_runs.push("rig".into());
    resume_run(&mut host);
    host.decide(&[(0, Decision::Deny { note: Some("not 2".into()) })]);
    assert_eq!(list_question_kinds(&host), [QuestionKind::SessionLost]);
    host.decide(&[(0, Decision::Approve)]);
    assert_eq!(host.calls, ["pay 1", "pay 3", "pay 4"]);
    assert_eq!(host.run.status(), Status::Done);
}
