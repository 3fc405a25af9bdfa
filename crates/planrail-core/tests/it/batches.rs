//! Decisions on a batch of calls: what a user approved is sent as approved, or they are told that it was not.

use planrail_core::{CallState, Decision, DecisionRecord, Event, Status, Verdict};
use serde_json::json;

use crate::host::{Host, create_goal_case, create_plan_case, fold_log};

const BATCH: &str = "for i in range(1, 6):\n    send_email(f'u{i}', f'hi {i}')\nreturn 'sent'";
const DENY: Decision = Decision::Deny { note: None };

fn deny_with(note: &str) -> Decision {
    Decision::Deny { note: Some(note.into()) }
}

fn edit_email(number: u32) -> Decision {
    Decision::Edit(json!({"to": format!("u{number}"), "body": "edited"}).to_string())
}

fn approve(indexes: impl IntoIterator<Item = usize>) -> Vec<(usize, Decision)> {
    indexes.into_iter().map(|index| (index, Decision::Approve)).collect()
}

fn list_recipients(records: &[DecisionRecord]) -> Vec<String> {
    let parse = |record: &DecisionRecord| record.args.get().parse::<serde_json::Value>().unwrap();
    records.iter().map(|record| parse(record)["to"].as_str().unwrap().to_owned()).collect()
}

fn list_sent_emails(host: &Host) -> Vec<&str> {
    host.calls.iter().filter_map(|call| call.strip_prefix("send_email ")).collect()
}

#[test]
fn denial_with_note_sends_queued_calls_and_then_replans() {
    let mut host = create_goal_case(&[BATCH, "return 'done'"]).run();
    host.decide(&approve([0, 1, 3, 4]));
    assert_eq!(list_recipients(&host.outcome().queued), ["u4", "u5"]);
    assert_eq!(host.build_report().calls.iter().filter(|call| call.queued).count(), 2);
    host.decide(&[(0, deny_with("not u3"))]);
    assert_eq!(list_sent_emails(&host), ["u1 hi 1", "u2 hi 2", "u4 hi 4", "u5 hi 5"]);
    let feedback = host.get_last_message(1);
    assert!(feedback.contains("they were sent; do not repeat them (call 1-2, 4-5 of line 2)"), "{feedback}");
    assert!(
        feedback.contains(r#"(call 3 of line 2): send_email(to="u3", body="hi 3") with the note "not u3""#)
    );
    let outcome = host.outcome();
    assert_eq!((outcome.status, outcome.queued.len(), outcome.unsent.len()), (Status::Done, 0, 0));
}

#[test]
fn denial_does_not_release_other_tools_or_bypass_assertions() {
    let source = "send_email('a', 'backup')\nput('k', 'deleted')\nsend_email('b', 'done')";
    let mut host = create_goal_case(&[source, "return 'stopped'"]).run();
    host.decide(&approve([1, 2])).decide(&[(0, deny_with("no"))]);
    assert_eq!((host.calls.len(), host.outcome().unsent.len()), (0, 2));

    let source = "send_email('a', 'x')\nassert get('k') == 1\nsend_email('b', 'x')";
    let mut host = create_goal_case(&[source, "return 'stopped'"]).run();
    host.decide(&approve([1])).decide(&[(0, deny_with("no"))]);
    assert_eq!(host.calls, ["get k"]);
    assert_eq!(list_recipients(&host.outcome().unsent), ["b"]);
}

#[test]
fn approved_calls_that_are_not_sent_are_reported_however_the_run_ends() {
    let failing = "pay(1)\nfail('down')\nsend_email('u9', 'x')";
    type EndRun = fn(&mut Host);
    let endings: [(&str, EndRun); 5] = [
        (BATCH, |host| _ = host.decide(&[(0, DENY)])),
        (BATCH, |host| host.step(Event::Cancelled).unwrap()),
        (BATCH, |host| host.step(Event::CancelledWithoutDriver).unwrap()),
        (failing, |host| _ = host.decide(&approve([0]))),
        ("pay(13)\nsend_email('u9', 'x')", |host| _ = host.decide(&approve([0])).decide(&[(0, DENY)])),
    ];
    for (source, end_run) in endings {
        let mut host = create_plan_case(source).run();
        host.decide(&approve([1]));
        let approved = list_recipients(&host.outcome().queued);
        end_run(&mut host);
        let outcome = host.outcome();
        assert_eq!((outcome.status, list_recipients(&outcome.unsent)), (Status::Failed, approved));
        assert!(outcome.notes.iter().any(|note| note.contains("were NOT sent: send_email(")), "{outcome:?}");
        assert!(outcome.queued.is_empty() && list_sent_emails(&host).is_empty());
    }
}

#[test]
fn cancelling_a_stored_run_reports_its_queued_calls() {
    let mut host = create_plan_case(BATCH).run();
    host.decide(&[(3, edit_email(4))]);
    let (_, outcome) = fold_log(&host.start, &host.entries).cancel(host.outcome());
    assert_eq!((outcome.queued.len(), list_recipients(&outcome.unsent)), (0, vec!["u4".to_owned()]));
    assert!(outcome.notes.last().unwrap().ends_with(r#"NOT sent: send_email(to="u4", body="edited")."#));
}

#[test]
fn limit_keeps_approved_calls_queued_for_a_resume() {
    let source = "pay(1)\necho(get('k'))\nsend_email('u9', 'x')";
    let mut host = create_plan_case(source).with_settings(json!({"limits": {"tool_calls": 2}})).run();
    let outcome = host.decide(&approve([0, 1])).outcome();
    assert_eq!((outcome.status, list_recipients(&outcome.queued)), (Status::Failed, vec!["u9".to_owned()]));
    assert!(outcome.notes.iter().any(|note| note.contains("only if the run is resumed")));
}

#[test]
fn unsent_edit_survives_replan() {
    let mut host = create_goal_case(&[BATCH, &format!("{BATCH} + '!'"), "answer"]).run();
    host.decide(&[(3, edit_email(4)), (4, Decision::Skip)]).decide(&[(1, deny_with("reword it"))]);
    assert!(
        host.get_last_message(1).contains(r#"send_email(to="u4", body="edited") as the person edited it"#)
    );
    let outcome = host.outcome();
    assert_eq!(list_recipients(&outcome.unsent), ["u4"]);
    let earlier: Vec<_> = outcome.waiting.iter().map(|question| question.earlier_decision).collect();
    assert_eq!(earlier, [None, Some(Verdict::Denied), None, Some(Verdict::Edited), Some(Verdict::Skipped)]);
    assert!(outcome.waiting[4].reason.ends_with("a person skipped this same call in plan 1"));
    host.decide(&approve(0..4)).decide(&[(0, Decision::Skip)]);
    assert_eq!(list_sent_emails(&host), ["u1 hi 1", "u2 hi 2", "u3 hi 3", "u4 edited"]);
    assert!(host.outcome().unsent.is_empty());
}

#[test]
fn new_plan_does_not_resend_the_denied_batch() {
    let reworded = "for i in range(1, 6):\n    send_email(f'u{i}', 'sorry' if i == 2 else f'hi {i}')";
    let mut host = create_goal_case(&[BATCH, reworded, "answer"]).run();
    host.decide(&[(3, edit_email(4))]).decide(&approve([0, 2, 3])).decide(&[(0, deny_with("say sorry"))]);
    assert_eq!(host.outcome().waiting.len(), 1);
    host.approve_all();
    assert_eq!(list_sent_emails(&host), ["u1 hi 1", "u3 hi 3", "u4 edited", "u5 hi 5", "u2 sorry"]);
}

#[test]
fn write_that_may_undo_a_later_one_asks_again() {
    let mut host =
        create_goal_case(&["put('k', 1)\nput('k', 2)\nput('k', 3)", "put('k', 1)\nreturn 'ok'"]).run();
    host.decide(&approve([0, 1])).decide(&[(0, deny_with("go back to 1"))]);
    assert!(
        host.list_question_reasons()[0].ends_with("already made this same call, and approving repeats it")
    );
    assert_eq!(host.approve_all().calls, ["put k 1", "put k 2", "put k 1"]);
}

#[test]
fn skipped_call_gives_untrusted_none() {
    let source = "sent = [send_email('a', 'x'), send_email('b', 'x')]\nput('log', sent[1])\nreturn sent";
    let settings = json!({"tools": {"put": {"allow": true}}, "trusted": ["rig"]});
    let mut host = create_plan_case(source).with_settings(settings).run();
    host.decide(&[(1, Decision::Skip)]).decide(&approve([0]));
    let origins = host.outcome().waiting.remove(0).origins;
    assert!(origins[0].contains("a call to `send_email` that a person skipped"), "{origins:?}");
    assert_eq!(host.decide(&[(0, Decision::Skip)]).value(), r#"["ok",null]"#);
    assert_eq!(host.calls, ["send_email a x"]);
    assert!(host.outcome().notes[0].starts_with(r#"These calls were skipped: send_email(to="b""#));
    assert_eq!(host.build_report().calls[1].state, CallState::Skipped);
}

#[test]
fn writer_and_follow_up_are_told_of_skipped_calls() {
    let mut host = create_goal_case(&[BATCH, "Four were sent."]).run();
    host.decide(&[(2, Decision::Skip)]).approve_all();
    assert!(host.get_last_message(1).contains(r#"the answer must say so: send_email(to="u3""#));
    assert_eq!(host.outcome().answer.unwrap(), "Four were sent.");
    assert!(host.run.export_context().summaries[0].outcome.contains("skip these calls"));
}

#[test]
fn planner_is_not_shown_untrusted_arguments_of_decided_calls() {
    let source = "for to in [listing('x').contact, 'b']:\n    send_email(to, 'x')";
    let mut host = create_goal_case(&[source, "return 'ok'"]).run();
    host.decide(&[(0, Decision::Skip)]).decide(&[(0, deny_with("stop"))]);
    let feedback = host.get_last_message(1);
    assert!(
        feedback.contains("must stay unsent (call 1 of line 2)") && !feedback.contains("owner@"),
        "{feedback}"
    );
}

#[test]
fn grant_for_run_does_not_cover_untrusted_arguments() {
    let mut host = create_plan_case("put('a', 1)\nput('b', 2)\nput('c', listing('x'))").run();
    assert_eq!(
        host.decide(&[(0, Decision::AllowForRun)]).list_question_reasons(),
        ["`value` holds untrusted data"]
    );
    assert_eq!(host.calls.iter().filter(|call| call.starts_with("put")).count(), 2);
}

#[test]
fn second_decision_is_told_who_decided_what_and_when() {
    let mut host = create_plan_case(BATCH).run();
    let ids: Vec<_> = host.outcome().waiting.into_iter().map(|question| question.id).collect();
    host.now = 86_400_000_000;
    host.step(Event::DecidedBy { by: "ann".into(), decisions: vec![(ids[1].clone(), edit_email(2))] })
        .unwrap();
    let late = Event::Decided(vec![(ids[0].clone(), Decision::Approve), (ids[1].clone(), DENY)]);
    let message = host.step(late).unwrap_err().message;
    assert!(
        message.contains("was already edited and approved by ann at 1970-01-02 00:00:00 UTC"),
        "{message}"
    );
    assert!(host.calls.is_empty());
    let record = host.build_report().decisions.remove(0);
    assert_eq!((record.by.as_deref(), record.at), (Some("ann"), host.now));
    assert_eq!(record.original_args.unwrap().get(), r#"{"to":"u2","body":"hi 2"}"#);
    assert!(host.outcome().waiting.iter().all(|question| question.asked_at == Some(0)));
}

#[test]
fn edit_and_skip_survive_recovery() {
    let mut host = create_plan_case(BATCH).run();
    host.decide(&[(3, edit_email(4)), (4, Decision::Skip)]).recover(Vec::new());
    let waiting = host.outcome().waiting;
    assert_eq!(waiting[3].args.get(), r#"{"to":"u4","body":"edited"}"#);
    assert_eq!(waiting[4].earlier_decision, Some(Verdict::Skipped));
    assert_eq!(list_recipients(&host.outcome().unsent), ["u4"]);
}

#[test]
fn origin_names_its_plan() {
    let plans = ["to = listing('x').contact\nfail('down')", "body = echo('x')\nsend_email(to, body)"];
    let origins = create_goal_case(&plans).run().outcome().waiting.remove(0).origins;
    assert_eq!(
        origins[..2],
        ["`to` came from `listing` on line 1 of plan 1", "`body` came from `echo` on line 1 of plan 2"]
    );
}

#[test]
fn single_decision_logs_only_its_own_call() {
    for parallel in [false, true] {
        let settings = json!({"tools": {"put": {"parallel": parallel}}, "limits": {"tool_calls": 5000}});
        let mut host =
            create_plan_case("for i in range(3000):\n    put(str(i), i)").with_settings(settings).run();
        for question in host.outcome().waiting {
            host.step(Event::Decided(vec![(question.id, Decision::Approve)])).unwrap();
        }
        assert_eq!((host.run.status(), host.calls.len()), (Status::Done, 3000));
        assert!(host.entries[1..].iter().all(|entry| entry.changes.len() <= 5));
    }
}
