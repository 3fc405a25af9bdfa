//! Logs that another version wrote: replay reads its decisions, and a run that diverges is recovered.

use planrail_core::history::{Change, Input, LogEntry, MarkerKind, replay_log};
use planrail_core::{Decision, Event, QuestionKind, Run, Status};
use serde_json::json;

use crate::host::{Host, create_call_reply, create_goal_case, create_plan_case, create_text_reply};

/// Replays the host's log, and returns the divergence's reason if there is one.
fn replay_host_log(host: &Host) -> Result<Run, String> {
    let read_log = || host.entries.iter().map(|entry| Ok::<_, ()>((0, entry.clone())));
    let outcome = (&host.outcome(), host.entries.len() as u64);
    let replayed = replay_log(&host.start, &host.case.tools, outcome, read_log).unwrap();
    replayed.map(|replayed| replayed.run).map_err(|divergence| divergence.reason)
}

/// Simulates a version that computes `new` where the recording one computed `old`.
fn change_evaluation(host: &mut Host, old: &str, new: &str) {
    host.start.request.plan = host.start.request.plan.take().map(|plan| plan.replace(old, new));
    for change in host.entries.iter_mut().flat_map(|entry| &mut entry.changes) {
        if let Change::Plan(plan) = change {
            plan.report.source = plan.report.source.replace(old, new).into();
        }
    }
}

fn list_question_ids(host: &Host) -> Vec<String> {
    host.outcome().waiting.into_iter().map(|question| question.id).collect()
}

fn allow_put() -> serde_json::Value {
    json!({"tools": {"put": {"allow": true}}})
}

#[test]
fn replay_keeps_rejection_that_this_version_would_not_make() {
    let mut host = create_goal_case(&[
        "x = flight('a', 'b')\ny = hotel('a', one)\nreturn 'A'\n",
        "pay(1)\nreturn 'B'\n",
    ])
    .run();
    // The first plan now passes the checker, and its second line would start while it streams.
    let json = serde_json::to_string(&host.entries).unwrap().replace("'a', one)", "'a', 111)");
    host.entries = serde_json::from_str(&json).unwrap();
    assert_eq!(replay_host_log(&host).unwrap().status(), Status::Waiting);

    host.entries.iter_mut().for_each(|entry| entry.markers.retain(|it| it.kind != MarkerKind::PlanRejected));
    assert!(replay_host_log(&host).is_err());
}

#[test]
fn replay_reads_writer_and_limit_decisions() {
    let mut host = create_goal_case(&["return [flight('a', 'b')]\n", "It costs 4200."]).run();
    // A plan that returns its own answer text needs no writer now.
    let json = serde_json::to_string(&host.entries).unwrap();
    let worded = json.replace("return [flight('a', 'b')]", "x=0; y= flight('a', 'b'); return '4200'");
    host.entries = serde_json::from_str(&worded).unwrap();
    let read_log = || host.entries.iter().map(|entry| Ok::<_, ()>((0, entry.clone())));
    let replayed =
        replay_log(&host.start, &host.case.tools, (&host.outcome(), 0), read_log).unwrap().unwrap();
    assert_eq!(replayed.run.outcome().answer.unwrap(), "It costs 4200.");

    // A larger prompt would exceed the limit now, and a smaller one would not.
    for (recorded_limit, replayed_limit) in [(100_000, 10), (10, 100_000)] {
        let mut host = create_goal_case(&["pay(1)\n"])
            .with_settings(json!({"limits": {"tokens": recorded_limit}}))
            .run();
        host.start.setup.settings.limits.tokens = Some(replayed_limit);
        assert_eq!(replay_host_log(&host).unwrap().status(), host.run.status());
    }
}

#[test]
fn replay_keeps_tool_selection_decision() {
    let mut host = create_goal_case(&["pay(1)\n"]).run();
    // The catalog no longer fits the window.
    host.start.setup.models.as_mut().unwrap().planner.context_tokens = Some(10);
    assert_eq!(replay_host_log(&host).unwrap().status(), Status::Waiting);
}

#[test]
fn recovery_uses_recorded_reads_and_repeats_only_changed_one() {
    let source =
        "old = get('n')\nput('n', 1)\nnew = get('n')\nnote = echo('AAA')\npay([old, new])\nreturn note";
    let mut host = create_plan_case(source).with_settings(allow_put()).run();
    let ids = list_question_ids(&host);
    change_evaluation(&mut host, "AAA", "BBB");
    assert!(replay_host_log(&host).err().unwrap().contains("does not call `rig.echo` on line 4"));

    host.calls.clear();
    host.recover(vec![(ids[0].clone(), Decision::Approve)]);
    assert_eq!(host.value(), r#""BBB""#);
    assert_eq!(host.calls, ["echo BBB", "pay [null,1]"]);
    assert_eq!(replay_host_log(&host).unwrap().status(), Status::Done);
}

#[test]
fn recovery_asks_again_about_changed_call() {
    let mut host = create_plan_case("pay('AAA')").run();
    let ids = list_question_ids(&host);
    change_evaluation(&mut host, "AAA", "BBB");
    host.recover(vec![(ids[0].clone(), Decision::Approve)]);
    let outcome = host.outcome();
    assert_eq!((outcome.waiting[0].args.get(), host.calls.len()), (r#"{"amount":"BBB"}"#, 0));
    assert!(
        outcome.notes.iter().any(|note| note.contains("`rig.pay` on line 1 was not applied")),
        "{outcome:?}"
    );
    assert!(host.step(Event::Decided(vec![(ids[0].clone(), Decision::Approve)])).is_err());
}

#[test]
fn recovery_does_not_resend_finished_write_whose_arguments_changed() {
    let mut host = create_plan_case("put('k', 'AAA')\npay(1)")
        .with_settings(json!({"tools": {"put": {"allow": "True"}}}))
        .run();
    change_evaluation(&mut host, "AAA", "BBB");
    host.recover(Vec::new());
    let question = &host.outcome().waiting[0];
    assert_eq!(question.kind, QuestionKind::UnknownOutcome);
    assert!(
        question.reason.ends_with(r#"it had other arguments: put(key="k", value="AAA")"#),
        "{question:?}"
    );
    host.decide(&[(0, Decision::Resolve("null".into()))]).approve_all();
    assert_eq!(host.calls, ["put k AAA", "pay 1"]);
}

#[test]
fn recovery_counts_equal_writes_and_keeps_edit() {
    let mut host = create_plan_case("for i in range(3):\n    pay(5)\npay(6)").run();
    host.decide(&[(0, Decision::Edit(r#"{"amount": 4}"#.into()))]).decide(&[(0, Decision::Approve)]);
    let ids = list_question_ids(&host);
    for _ in 0..2 {
        host.recover(Vec::new());
        assert_eq!(list_question_ids(&host), ids);
    }
    assert_eq!(replay_host_log(&host).unwrap().status(), Status::Waiting);
    assert_eq!(host.approve_all().calls, ["pay 4", "pay 5", "pay 5", "pay 6"]);
}

#[test]
fn recovery_keeps_labels() {
    let trusted = json!({"tools": {"put": {"allow": true}}, "trusted": ["rig"]});
    let cases = [
        // A name from an earlier plan, a planner that has seen data, and a server that untrusted data was written to.
        create_goal_case(&["page = fetch('a')\nfail('x')\n", "pay(1)\nput('k', page['contact'])\n"]),
        create_goal_case(&["replan('look', fetch('a'))\n", "pay(1)\nput('k', 'literal')\n"]),
        create_goal_case(&[
            "pay(fetch('a')['text'])\nfail('x')\n",
            "send_email('a', 'b')\nput('k', get('k'))\n",
        ]),
    ];
    for case in cases {
        let mut host = case.with_settings(trusted.clone()).run();
        if host.outcome().replans == 0 {
            host.decide(&[(0, Decision::Approve)]);
        }
        // Without its questions, only the labels can make the call ask.
        let outcome = planrail_core::Outcome { waiting: Vec::new(), ..host.outcome() };
        host.recover_from(&outcome, Vec::new());
        host.decide(&[(0, Decision::Approve)]);
        assert!(host.list_question_reasons()[0].contains("untrusted data"), "{:?}", host.outcome());
    }
}

#[test]
fn recovery_still_asks_where_this_version_would_not() {
    let mut host = create_plan_case("put('k', listing('a')['contact'])").with_settings(allow_put()).run();
    let reasons = host.list_question_reasons();
    host.start.setup.settings.trusted.push("rig".into());
    host.case.setup = host.start.setup.clone();
    assert!(replay_host_log(&host).is_err());
    host.recover(Vec::new());
    assert_eq!((host.list_question_reasons(), host.calls.len()), (reasons, 1));
}

#[test]
fn recovery_reuses_explore_replies() {
    let turns = [
        create_call_reply(&[("pay", json!({"amount": 1}))]),
        create_call_reply(&[("pay", json!({"amount": 2}))]),
        create_text_reply("Paid."),
    ];
    let mut host = create_plan_case("return explore('Pay', ['pay'])").with_replies(turns).run();
    host.decide(&[(0, Decision::Approve)]);
    let id = list_question_ids(&host).remove(0);
    host.recover(vec![(id, Decision::Approve)]);
    assert_eq!((host.value().as_str(), host.model_requests.len()), (r#""Paid.""#, 3));
    assert_eq!(host.calls, ["pay 1", "pay 2"]);
}

#[test]
fn denial_ends_recovered_run_whose_call_has_changed() {
    let mut host = create_plan_case("put('k', 1)\npay('AAA')").with_settings(allow_put()).run();
    let id = list_question_ids(&host).remove(0);
    change_evaluation(&mut host, "AAA", "BBB");
    host.recover(vec![(id, Decision::Deny { note: None })]);
    assert_eq!(host.error(), "a person denied the call to `rig.pay` on line 2");
    assert!(host.outcome().notes.contains(&r#"These writes were made: put(key="k", value=1)."#.to_owned()));
}

#[test]
fn newly_rejected_plan_triggers_replan() {
    let mut host = create_goal_case(&["put('k', 1)\npay(111)\n", "put('k', 1)\npay(2)\nreturn 'Paid.'\n"])
        .with_settings(allow_put())
        .run();
    change_evaluation(&mut host, "111", "one");
    host.recover(Vec::new());
    assert!(
        host.get_last_message(1).contains("It had already sent writes to: rig.put."),
        "{}",
        host.get_last_message(1)
    );
    assert_eq!(host.approve_all().calls, ["put k 1", "pay 2"]);
}

#[test]
fn serialized_types_reject_unknown_fields() {
    let mut host = create_goal_case(&["x = listing('a')\npay(x)\n"])
        .modify(|case| {
            case.request.earlier_turns = Some(create_plan_case("x = get('k')").run().run.export_context())
        })
        .run();
    host.approve_all();
    assert!(matches!(host.entries[0].input, Input::Start));
    let stored = json!([host.start, host.entries]);
    let mut paths = vec![String::new()];
    while let Some(path) = paths.pop() {
        let mut changed = stored.clone();
        match changed.pointer_mut(&path).unwrap() {
            serde_json::Value::Array(items) => {
                paths.extend((0..items.len()).map(|index| format!("{path}/{index}")))
            }
            // These hold the user's own keys.
            _ if ["/args", "/params", "/tools"].iter().any(|key| path.ends_with(key)) => {}
            serde_json::Value::Object(fields) => {
                paths.extend(fields.keys().map(|key| format!("{path}/{key}")));
                fields.insert("renamed".into(), json!(1));
                let parsed =
                    serde_json::from_str::<(planrail_core::Start, Vec<LogEntry>)>(&changed.to_string());
                assert!(parsed.is_err(), "an unknown field is accepted at {path}");
            }
            _ => {}
        }
    }
}
