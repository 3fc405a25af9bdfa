//! Follow-ups of unfinished runs, and of a client's chat history.

use planrail_core::{ConversationContext, Decision, RunId, Status, Strategy};
use serde_json::json;

use crate::host::{Case, create_call_reply, create_goal_case, create_plan_case};

fn add_earlier_turns(case: Case, earlier: &ConversationContext) -> Case {
    let stored = serde_json::to_string(earlier).unwrap();
    case.modify(|case| {
        case.request.earlier_turns = Some(serde_json::from_str(&stored).unwrap());
    })
}

#[test]
fn pending_write_counts_against_rules_until_it_is_denied() {
    let settings = json!({"rules": ["len(calls('put')) <= 1"]});
    let mut waiting = create_plan_case("put('a', 1)").with_settings(settings).run();
    let mut earlier = waiting.run.export_context();
    let id: RunId = waiting.outcome().run;
    assert_eq!(earlier.list_unfinished_runs(), std::slice::from_ref(&id));
    assert!(earlier.summaries[0].outcome.contains(r#"approval: put(key="a", value=1)"#), "{earlier:?}");
    let run_second_write = |earlier: &ConversationContext| {
        let plan = "put('b', 2)";
        add_earlier_turns(create_goal_case(&[plan, plan]), earlier).run().outcome().status
    };
    assert_eq!(run_second_write(&earlier), Status::Failed);

    waiting.decide(&[(0, Decision::Deny { note: None })]);
    earlier.update_turn(&id, Some(waiting.run.export_context()));
    assert_eq!(earlier.list_unfinished_runs(), []);
    assert!(earlier.summaries[0].outcome.contains("a person denied it"), "{earlier:?}");
    assert_eq!(run_second_write(&earlier), Status::Waiting);
}

#[test]
fn chat_replies_are_untrusted_and_hidden_from_the_planner() {
    let exchanges = [("First goal", "Reply one"), ("Second goal", "Reply two")];
    let earlier =
        ConversationContext::from_chat_history(&exchanges.map(|(goal, reply)| (goal.into(), reply.into())));
    let run = |case: Case| {
        add_earlier_turns(case, &earlier).with_settings(json!({"tools": {"put": {"allow": true}}})).run()
    };
    for plan in ["put('a', last_answer)", "put('a', earlier_answers[0])", "if last_answer:\n    put('a', 1)"]
    {
        let host = run(create_goal_case(&[plan]));
        assert_eq!(host.outcome().status, Status::Waiting, "{plan}");
        let prompt = serde_json::to_string(&host.model_requests[0].messages).unwrap();
        assert!(
            prompt.contains("First goal") && prompt.contains("Second goal") && !prompt.contains("Reply ")
        );
    }
    assert_eq!(run(create_goal_case(&["put('a', 1)\nreturn 'Saved'"])).outcome().status, Status::Done);

    let react =
        create_goal_case(&[]).with_replies([create_call_reply(&[("put", json!({"key": "a", "value": 1}))])]);
    let react = run(react.modify(|case| case.request.strategy = Strategy::React));
    assert_eq!(react.outcome().status, Status::Waiting);
}
