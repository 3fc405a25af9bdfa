//! What a follow-up knows of the runs before it.

use planrail_core::model::{ModelError, ModelRequest};
use planrail_core::tool::ToolReply;
use planrail_core::{ConversationContext, Decision, Event, ModelCapabilities, Models, Strategy};
use serde_json::json;

use crate::host::{
    Case, Host, Reply, create_call_reply, create_goal_case, create_plan_case, create_text_reply,
};

fn run_follow_up(earlier: &Host, case: Case) -> Host {
    let stored = serde_json::to_string(&earlier.run.export_context()).unwrap();
    case.modify(|case| case.request.earlier_turns = Some(serde_json::from_str(&stored).unwrap())).run()
}

fn format_messages(request: &ModelRequest) -> String {
    serde_json::to_string(&request.messages).unwrap()
}

fn set_window(case: Case, tokens: u32) -> Case {
    let facts = ModelCapabilities { context_tokens: Some(tokens), ..ModelCapabilities::default() };
    case.modify(|case| case.setup.models = Some(Models { planner: facts, ask: facts, writer: facts }))
}

fn create_react(replies: impl IntoIterator<Item = Reply>) -> Case {
    create_goal_case(&[]).with_replies(replies).modify(|case| case.request.strategy = Strategy::React)
}

#[test]
fn planner_and_writer_receive_previous_outcome() {
    let allowed = json!({"tools": {"put": {"allow": "True"}, "pay": {"allow": true}}});
    let run = |source: &str| create_plan_case(source).with_settings(allowed.clone()).run();
    let mut denied = run("put('a', 1)\nsend_email('ann', 'Refund')");
    denied.decide(&[(0, Decision::Deny { note: None })]);
    let mut cancelled = run("pay(13)");
    cancelled.step(Event::Cancelled).unwrap();
    for (earlier, expected) in [
        (run("put('a', 1)"), r#"That run finished. Writes made: put(key="a", value=1)."#),
        (
            denied,
            r#"That run did not finish: a person denied it. Denied by a person and not made: send_email(to="ann", body="Refund"). Writes made: put(key="a", value=1). No other write was made."#,
        ),
        (
            cancelled,
            "That run was cancelled before it finished. Writes that may or may not have taken effect: pay(amount=13). No other write was made.",
        ),
        (
            run("put('a', hotel('Udaipur', 3))"),
            r#"That run failed before it finished. No write was made. Calls that failed: hotel(city="Udaipur", nights=3)."#,
        ),
        (run("put('a', listing('x').text)"), r#"That run finished. Writes made: put(key="a", value=…)."#),
    ] {
        let host = run_follow_up(&earlier, create_goal_case(&["return [1]", "One."]));
        for index in 0..2 {
            assert!(host.get_last_message(index).contains(expected), "{}", host.get_last_message(index));
            assert!(!format_messages(&host.model_requests[index]).contains("-TEXT"));
        }
    }
}

#[test]
fn planner_receives_no_argument_of_react_write() {
    let replies = [
        create_call_reply(&[("listing", json!({"name": "x"}))]),
        create_call_reply(&[("put", json!({"key": "OWNER-TEXT", "value": 1}))]),
        create_text_reply("OWNER-TEXT"),
    ];
    let mut earlier = create_react(replies).run();
    let host = run_follow_up(earlier.approve_all(), create_goal_case(&["return [1]", "One."]));
    let prompt = format_messages(&host.model_requests[0]);
    assert!(prompt.contains("Writes made: put(…)") && !prompt.contains("OWNER-TEXT"), "{prompt}");
}

#[test]
fn values_keep_their_types() {
    let imports = "import re\nfrom datetime import date, datetime, timedelta, timezone\n";
    for expression in [
        "{1: 'a', (2, 3): None, None: True, 0.5: []}",
        "[(1, 2), {3}, range(1, 9, 2), 2**100, -0.0, 0.1 + 0.2]",
        "[float('inf'), float('nan')]",
        "[date(2027, 3, 1), datetime(2027, 3, 1, 8, 5, tzinfo=timezone.utc), timedelta(days=-1, seconds=3)]",
        "{'a': 1}.items()",
        "[listing('x'), echo('1.50')]",
    ] {
        let check = "return [repr(value), [str(item) for item in value]]";
        let earlier = create_plan_case(&format!("{imports}value = {expression}\n{check}")).run();
        let second = run_follow_up(&earlier, create_plan_case(check));
        assert_eq!(
            [second.value(), run_follow_up(&second, create_plan_case(check)).value()],
            [earlier.value(), earlier.value()]
        );
    }
    let earlier =
        create_plan_case("import re\npattern = re.compile('(b+)')\nfound = pattern.search('abc')\nreturn 1")
            .run();
    assert_eq!(
        run_follow_up(&earlier, create_plan_case("return pattern.findall('bb') + [found.group(1)]")).value(),
        r#"["bb","b"]"#
    );
    let earlier = create_plan_case("deep = []\nfor _ in range(95):\n    deep = [deep]\nreturn 1").run();
    assert_eq!(run_follow_up(&earlier, create_plan_case("return len(str(deep))")).value(), "192");
}

#[test]
fn values_keep_labels_in_current_and_legacy_format() {
    let label = json!([{"server": "rig", "tool": "listing", "line": 1}]);
    let stored = json!({
        "turns": [["Look", "pair = [listing('x')]"]],
        "names": [{"name": "pair", "value": {"json": "[\"a\"]"}, "label": label}],
        "seen": null,
        "lapsed": [],
    });
    let released: ConversationContext = serde_json::from_value(stored).unwrap();
    for earlier in
        [released, create_plan_case("pair = (listing('x').text, 1)\nreturn 1").run().run.export_context()]
    {
        let case =
            create_plan_case("put('k', pair[0])").with_settings(json!({"tools": {"put": {"allow": true}}}));
        assert_eq!(
            case.modify(|case| case.request.earlier_turns = Some(earlier)).run().list_question_reasons(),
            ["`value` holds untrusted data"]
        );
    }
}

#[test]
fn failed_run_exports_no_last_answer() {
    let failed = run_follow_up(&create_plan_case("return 'Paid'").run(), create_plan_case("fail('no')"));
    assert!(failed.run.export_context().variables.iter().all(|name| name.name != "last_answer"));
}

#[test]
fn inherited_rule_counts_writes_of_all_turns() {
    let tools = json!({"pay": {"allow": "True"}});
    let rules = json!(["sum(c.amount for c in calls('pay')) <= 100", "len(calls('hotel')) == 1"]);
    let pay = |amount: u32| {
        create_plan_case(&format!("pay(echo({amount}))")).with_settings(json!({"tools": tools}))
    };
    let first = create_plan_case("pay(40)\nreturn hotel('Agra', 1)")
        .with_settings(json!({"tools": tools, "rules": rules}))
        .run();
    let second = run_follow_up(&first, pay(50));
    assert_eq!(second.value(), r#""ok""#);
    let third = run_follow_up(&second, pay(20));
    assert!(third.error().contains("breaks the rule") && third.calls == ["echo 20"]);
    // A rule that the follow-up has in its own settings counts that run alone.
    let own_rule = pay(90).with_settings(json!({"tools": tools, "rules": [rules[0]]}));
    assert_eq!(run_follow_up(&second, own_rule).calls, ["echo 90", "pay 90"]);
}

#[test]
fn long_conversation_fits_small_window() {
    let mut host = create_plan_case("return 0").run();
    for turn in 0..60 {
        let source =
            format!("value_{turn} = echo({turn})  # {}\nreturn [value_{turn}]", "padding ".repeat(20));
        host = run_follow_up(&host, set_window(create_goal_case(&[&source, "Done."]), 1200));
        for request in &host.model_requests {
            assert!(request.system.len() + format_messages(request).len() < 1200 * 4, "turn {turn}");
        }
    }
    let prompt = format_messages(&host.model_requests[0]);
    assert!(prompt.contains("value_58 = echo(58)") && prompt.contains("Omitted"), "{prompt}");
    assert_eq!(run_follow_up(&host, create_plan_case("return value_0 + value_59")).value(), "59");
}

#[test]
fn overflow_of_unknown_window_compacts_earlier_turns() {
    let earlier = create_plan_case(&format!("# {}\nreturn 1", "padding ".repeat(1500))).run();
    let case = create_goal_case(&[]).with_replies([
        Err(ModelError::Overflow("too long".into())),
        create_text_reply("return [2]"),
        create_text_reply("Two."),
    ]);
    let host = run_follow_up(&earlier, case);
    let [first, second] = [0, 1].map(|index| format_messages(&host.model_requests[index]));
    assert!(first.len() > 12_000 && second.len() < 1000 && second.contains("That run finished."));
    assert_eq!(host.value(), "[2]");
}

#[test]
fn old_react_results_are_compacted() {
    let create_case = |ending: Vec<Reply>| {
        let rounds = (0..8).map(|index| create_call_reply(&[("listing", json!({"name": index}))]));
        create_react(rounds.chain(ending)).modify(|case| case.page = ToolReply::Text("word ".repeat(700)))
    };
    let host = set_window(create_case(vec![create_text_reply("Done")]), 4000).run();
    assert!(host.model_requests.iter().all(|request| format_messages(request).len() < 4000 * 3));
    assert_eq!((host.value(), host.get_last_message(8).len()), (r#""Done""#.into(), 3500));

    let host =
        create_case(vec![Err(ModelError::Overflow("too long".into())), create_text_reply("Done")]).run();
    let [before, after] = [8, 9].map(|index| format_messages(&host.model_requests[index]).len());
    assert!(after < before / 2 && host.value() == r#""Done""#, "{before} {after}");
    host.assert_replays();
}

#[test]
fn react_follow_up_receives_earlier_calls_with_label() {
    let first = create_react([
        create_call_reply(&[("listing", json!({"name": "lake"}))]),
        create_text_reply("Found it"),
    ])
    .run();
    let second = run_follow_up(&first, create_react([create_text_reply("Yes")]));
    let third = run_follow_up(
        &second,
        create_react([create_call_reply(&[("put", json!({"key": "k", "value": 1}))])]),
    );
    for expected in
        [r#"listing(name="lake") -> "#, "owner@example.net", "Its answer: Found it", "Its answer: Yes"]
    {
        assert!(third.get_last_message(0).contains(expected), "{}", third.get_last_message(0));
    }
    assert!(third.outcome().waiting[0].origins[0].contains("`listing`"));
}
