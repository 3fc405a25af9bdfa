//! The planner, its one repair, and the replanner.

use planrail_core::model::{ModelError, ModelReply};
use planrail_core::{Event, Status, StepState, Strategy};
use serde_json::json;

use crate::host::{
    Case, create_call_reply, create_goal_case, create_plan_case, create_spec, create_text_reply,
};

const TRIP: &str = "fare = flight('Delhi', 'Jaipur')\na = hotel('Jaipur', 2)\nb = hotel('Udaipur', 3)\nreturn f'{fare + a + b}'";

fn create_truncated_reply(text: &str) -> crate::host::Reply {
    create_text_reply(text).map(|reply| ModelReply { cut: true, ..reply })
}

#[test]
fn reads_start_while_plan_streams_and_writes_do_not() {
    let case = create_goal_case(&["a = echo(1)\nput('k', a)\nreturn f'{a}'"])
        .with_settings(json!({"tools": {"put": {"allow": true}}, "trusted": ["rig"]}));
    assert_eq!(case.run().log, ["echo 1", "reply", "put k 1"]);
}

#[test]
fn rules_and_review_disable_early_reads() {
    let source = "a = echo(1)\nreturn f'{a}'";
    assert_eq!(
        create_goal_case(&[source]).with_settings(json!({"rules": ["len(calls('echo')) == 1"]})).run().log,
        ["reply", "echo 1"]
    );
    assert_eq!(create_goal_case(&[source]).modify(|case| case.request.review = true).run().log, ["reply"]);
}

#[test]
fn rejected_plan_is_repaired_once_and_reads_are_reused() {
    let host =
        create_goal_case(&["a = echo(1)\nb = ecko(2)\n", "a = echo(1)\nb = echo(2)\nreturn f'{a + b}'"])
            .run();
    assert_eq!((host.value(), host.outcome().replans), ("\"3\"".into(), 0));
    assert_eq!(host.calls, ["echo 1", "echo 2"]);
    assert!(host.get_last_message(1).contains("`ecko`") && host.get_last_message(1).contains("`echo`"));

    let host = create_goal_case(&["Ticket 42 now exists.", "It really does.", "return 1"]).run();
    assert!(host.error().starts_with("the model's plan was refused twice"));
    assert_eq!(host.outcome().notes, ["No tool ran."]);
}

#[test]
fn truncated_reply_is_never_executed() {
    let allow = json!({"tools": {"put": {"allow": true}}});
    let host = create_goal_case(&[])
        .with_settings(allow.clone())
        .with_replies([
            create_truncated_reply("put('k', 1)\n"),
            create_text_reply("put('k', 2)\nreturn 'done'"),
        ])
        .run();
    assert_eq!(host.calls, ["put k 2"]);
    assert!(host.model_requests[1].max_tokens > host.model_requests[0].max_tokens);

    let host = create_goal_case(&[])
        .with_settings(allow)
        .with_replies([create_truncated_reply("put('k', 1)\n"), create_truncated_reply("put('k', 1)\n")])
        .run();
    assert!(host.calls.is_empty() && host.error().contains("output limit"));
}

#[test]
fn replan_reuses_reads_and_is_reported_in_answer() {
    let host = create_goal_case(&[
        TRIP,
        "c = hotel('Udaipur', 2)\nagain = hotel('Jaipur', 2)\nreturn f'{fare + again + c}'",
    ])
    .run();
    assert_eq!(host.calls, ["flight Delhi Jaipur", "hotel Jaipur 2", "hotel Udaipur 3", "hotel Udaipur 2"]);
    insta::assert_snapshot!(host.outcome().answer.unwrap(), @r#"
    Replanned: the hotel step failed (SERVER-TEXT: no rooms), so it was tried another way.
    24200
    "#);
    insta::assert_snapshot!(host.outcome().notes[0], @r#"Replanned after hotel(city="Udaipur", nights=3) failed (SERVER-TEXT: no rooms); the new plan used hotel(city="Udaipur", nights=2)."#);
    insta::assert_snapshot!(host.get_last_message(1), @r"
    That plan failed at line 3, `hotel('Udaipur', 3)`: the tool reported an error. The details are in `error`, which a plan can pass to ask or replan.
    Finished: `flight('Delhi', 'Jaipur')` -> int, `hotel('Jaipur', 2)` -> int.
    Names you can use: a (int), fare (int), error (str).
    Write a new plan for what is left of the goal.
    ");
    let states: Vec<Vec<_>> = host
        .build_report()
        .plans
        .iter()
        .map(|plan| plan.steps.iter().map(|step| step.state).collect())
        .collect();
    use StepState::{Done, Failed, Kept, Reused};
    assert_eq!(states, [vec![Kept, Kept, Failed], vec![Done, Reused]]);
}

#[test]
fn replan_omits_variables_that_imply_unexecuted_calls() {
    let first = "cities, good = ['Jaipur', 'Udaipur'], []\nfor c in cities:\n    hotel(c, 3)\n    good.append(c)\n\
                 count = len(good)\npage = fetch('a')\nput('k', 1)\nstored = True";
    assert!(
        create_goal_case(&[first])
            .run()
            .get_last_message(1)
            .contains("Names you can use: cities (list), page (dict), error (str).")
    );
}

#[test]
fn trusted_servers_error_reaches_replanner() {
    let host = create_goal_case(&[TRIP, "return f'{fare}'"]).with_settings(json!({"trusted": ["rig"]})).run();
    assert!(host.get_last_message(1).contains("SERVER-TEXT: no rooms"));
}

#[test]
fn read_is_repeated_after_write() {
    let first = "a = get('k')\nput('k', 1)\nfail('no')";
    let mut host = create_goal_case(&[first, "b = get('k')\nput('k', 1)\nreturn b", "One."]).run();
    assert_eq!(host.approve_all().value(), "1");
    assert_eq!(host.calls, ["get k", "put k 1", "fail no", "get k"]);
}

#[test]
fn replanner_is_stopped_after_two_replans_or_repeat() {
    let host = create_goal_case(&["fail('a')", "fail('b')", "fail('c')", "fail('d')"]).run();
    assert_eq!((host.model_requests.len(), host.outcome().replans), (3, 2));
    assert_eq!(
        host.error(),
        "line 1, `fail('c')`: the tool reported an error: c\nThe run stopped after 2 replans (`limits.replans`)."
    );

    let host = create_goal_case(&["fail('a')", "# again\nfail('a')"]).run();
    assert_eq!(
        host.error(),
        "line 1, `fail('a')`: the tool reported an error: a\nThe planner only repeated the plan that failed."
    );
}

#[test]
fn failed_run_resumes_with_react() {
    let mut host = create_goal_case(&["a = echo(7)\nreturn [a, fail('a')]"])
        .with_settings(json!({"limits": {"replans": 0}}))
        .run();
    host.case.replies.extend([
        create_call_reply(&[("echo", json!({"value": 7})), ("echo", json!({"value": 8}))]),
        create_text_reply("15"),
    ]);
    host.step(Event::Resumed { setup: Box::new(host.case.setup.clone()), react: true }).unwrap();
    assert_eq!(host.outcome().answer.unwrap(), "15");
    assert_eq!(host.calls, ["echo 7", "fail a", "echo 8"]);
    assert!(host.get_last_message(1).contains("echo(value=7) -> 7"));
}

#[test]
fn react_stops_at_round_limit() {
    let react = |case: &mut Case| case.request.strategy = Strategy::React;
    let replies = (0..9).map(|n| create_call_reply(&[("echo", json!({"value": n})), ("nothing", json!({}))]));
    let host = create_goal_case(&[])
        .modify(react)
        .with_settings(json!({"limits": {"rounds": 2}}))
        .with_replies(replies)
        .run();
    assert!(host.error().ends_with("`explore` had no answer after 2 rounds (`limits.rounds`)"));
    assert_eq!(host.calls, ["echo 0", "echo 1"]);
    assert_eq!(host.get_last_message(1), "Error: there is no tool `nothing`");
}

#[test]
fn replan_shows_values_and_has_its_own_limit() {
    let host =
        create_goal_case(&["l = listing('x')\nreplan('who owns it', l.text)", "return f'{l.contact}'"]).run();
    assert!(host.get_last_message(1).contains("OWNER-TEXT: lake view"));
    assert_eq!(host.outcome().answer.unwrap(), "owner@example.net");
    let host =
        create_goal_case(&["replan('again')"; 5]).with_settings(json!({"limits": {"stages": 3}})).run();
    assert!(host.error().contains("limit of 3 new plans"));
}

#[test]
fn give_up_ends_run() {
    assert_eq!(
        create_goal_case(&["give_up('no tool sends mail')"]).run().error(),
        "it cannot be done: no tool sends mail"
    );
}

#[test]
fn run_is_resumable_after_model_outage() {
    let mut host = create_goal_case(&[])
        .with_replies([Err(ModelError::Failed("HTTP 503".into())), create_text_reply("return f'{echo(1)}'")])
        .run();
    assert_eq!((host.error(), host.run.is_resumable()), ("HTTP 503".into(), true));
    host.step(Event::Resumed { setup: Box::new(host.case.setup.clone()), react: false }).unwrap();
    assert_eq!(host.outcome().status, Status::Done);
}

#[test]
fn large_catalog_uses_tool_selection_and_keeps_all_tools_callable() {
    let tools = (0..600).map(|n| {
        let description =
            "Looks one thing up in a large store of records and gives back all that is known of it. "
                .repeat(3);
        planrail_lang::ToolSpec {
            description,
            ..create_spec("big", &format!("look_up_{n}"), "key", Some(true), None)
        }
    });
    let host = create_goal_case(&["look_up_7, look_up_9", "return f'{look_up_599(1)}'"])
        .modify(|case| case.tools = tools.collect())
        .run();
    assert_eq!((host.value(), host.model_requests.len()), ("\"ok\"".into(), 2));
    let system = &host.model_requests[1].system;
    assert!(
        system.contains("look_up_9(key")
            && system.contains(" look_up_599")
            && !system.contains("look_up_599(")
    );
    assert!(host.model_requests.iter().all(|prompt| prompt.system.len() < 32_000));
}

#[test]
fn overflow_shrinks_prompt_or_fails_run() {
    let overflow = || Err(ModelError::Overflow("raise `context`".into()));
    let host = create_goal_case(&[])
        .with_replies([overflow(), create_text_reply("echo"), create_text_reply("return f'{echo(1)}'")])
        .run();
    assert!(
        host.value() == "\"1\"" && host.model_requests[2].system.len() < host.model_requests[0].system.len()
    );
    let host = create_goal_case(&[]).with_replies([overflow(), overflow()]).run();
    assert!(host.error().contains("the catalog is too large") && host.error().contains("raise `context`"));
}

#[test]
fn follow_up_gets_names_and_labels_but_no_values() {
    let first = create_goal_case(&["l = listing('x')\nreturn f'{l.text}'"]).run();
    let follow = |case: &mut Case| case.request.earlier_turns = Some(first.run.export_context());
    let allow = json!({"tools": {"send_email": {"allow": true}}});
    let host = create_goal_case(&["send_email(l.contact, 'hi')"]).with_settings(allow).modify(follow).run();
    assert_eq!(host.list_question_reasons(), ["`to` holds untrusted data"]);
    let prompt = format!("{:?}", host.model_requests[0]);
    assert!(prompt.contains("l = listing") && !prompt.contains("OWNER-TEXT"));
}

#[test]
fn plan_that_needs_model_is_rejected_without_one() {
    assert!(matches!(
        create_plan_case("put('k', 1)\nreturn ask('why')").try_start(),
        Err(planrail_core::StartError::NoModel)
    ));
}

#[test]
fn sentence_that_starts_every_description_is_shown_once() {
    const PREFIX: &str = "This tool is part of the inventory service of the shop. ";
    let create_tool = |name: &str| planrail_lang::ToolSpec {
        description: format!("{PREFIX}It {name}s an item."),
        ..crate::host::create_spec("shop", name, "", Some(true), None)
    };
    let tools = ["find", "count", "weigh"].map(create_tool).into();
    let host = create_goal_case(&["return 'Hello.'"]).modify(|case| case.tools = tools).run();
    let prompt = &host.model_requests[0].system;
    assert_eq!(prompt.matches(PREFIX).count(), 1);
    assert!(prompt.contains("weigh()  # It weighs an item."), "{prompt}");
}
