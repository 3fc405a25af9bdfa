//! Conversations, retries and paging. The Temporal tests call `check_conversation` too.

use serde_json::{Value as Json, json};

use super::client::{ApiClient, TestServer, get_question_ids, get_run_ids};
use crate::test_env::{TestEnv, as_str};

/// The model's replies for [`check_conversation`].
pub const MODEL_REPLIES: [&str; 2] = ["return f'Second: {echo(2)}'", "return f'Third: {echo(3)}'"];

/// `get_requests` returns the requests that the model has received. The client has no other runs.
pub async fn check_conversation(client: &ApiClient, get_requests: impl Fn() -> Vec<Json>) {
    let run_job = async |job| {
        let run = client.run_job(job).await;
        client.wait_until_listed(&run).await;
        run
    };
    let first = run_job(json!({"plan": "send_email('a@example.com', 'hi')"})).await;
    let unrelated = run_job(json!({"plan": "return param('n', 1)", "params": {"n": 5}})).await;
    client.post("/api/runs", json!({"goal": "Next", "continue": first["run"]}), 409).await;
    let second = run_job(json!({"goal": "Goal two", "conversation": first["run"]})).await;
    assert_eq!((&second["answer"], &second["conversation"]), (&json!("Second: 2"), &first["run"]));
    let get_last_prompt = || get_requests().last().unwrap()["messages"].to_string();
    assert!(get_last_prompt().contains("may need a person's approval: send_email("), "{}", get_last_prompt());

    let approval = json!({"ids": get_question_ids(&first)});
    assert_eq!(client.post_action(&first, "approve", approval, 200).await["status"], "done");
    let third = run_job(json!({"goal": "Goal three", "conversation": first["run"]})).await;
    let prompt = get_last_prompt();
    assert!(prompt.contains("Writes made: send_email(") && prompt.contains("Goal two"), "{prompt}");
    assert!(!prompt.contains("Writes not made yet"), "{prompt}");

    assert_eq!(get_run_ids(&client.get("/api/conversations").await), [&third["run"], &unrelated["run"]]);
    let turns_path = format!("/api/conversations/{}", as_str(&second["run"]));
    assert_eq!(get_run_ids(&client.get(&turns_path).await), [&third["run"], &second["run"], &first["run"]]);
    let page = client.get(&format!("{turns_path}?limit=1&before={}", as_str(&third["run"]))).await;
    assert_eq!(get_run_ids(&page), [&second["run"]]);

    let retried = client.post_action(&unrelated, "retry", json!({}), 201).await;
    assert_eq!((&retried["value"], &retried["conversation"]), (&json!(5), &unrelated["run"]));
}

#[tokio::test]
async fn conversation_continues_while_a_run_waits_and_learns_its_outcome() {
    let env = TestEnv::new().with_model(MODEL_REPLIES);
    let server = TestServer::start(&env, &[]).await;
    check_conversation(&server, || env.get_requests()).await;
    assert_eq!(env.get_calls_to("send_email").len(), 1);
}

#[test]
fn command_line_continues_and_lists_conversations() {
    let env = TestEnv::new()
        .with_plan("x = 41\nsend_email('a@example.com', 'hi')")
        .with_file("next.py", "return 1");
    let first = env.run_plan(&[], 3);
    let id = as_str(&first["run"]);
    let second = env.run_json(&["run", "--plan", "next.py", "--conversation", id], 0);
    let unrelated = env.run_json(&["run", "--plan", "next.py"], 0);
    assert_eq!(
        get_run_ids(&env.run_json(&["runs", "--conversations"], 0)),
        [&unrelated["run"], &second["run"]]
    );
    for member in [id, as_str(&second["run"])] {
        let turns = env.run_json(&["runs", "--conversation", member], 0);
        assert_eq!(get_run_ids(&turns), [&second["run"], &first["run"]]);
    }
    env.run_json(&["run", "--plan", "next.py", "--conversation", "absent"], 2);
}

#[tokio::test]
async fn concurrent_turns_are_all_in_the_history() {
    let env = TestEnv::new().with_model(["return f'{echo(1)}'"]);
    let server = TestServer::start(&env, &[]).await;
    let first = server.run_job(json!({"plan": "return 0"})).await;
    let jobs =
        (0..5).map(|index| json!({"plan": format!("return {}", 7000 + index), "conversation": first["run"]}));
    futures::future::join_all(jobs.map(|job| server.run_job(job))).await;
    server.run_job(json!({"goal": "Summarize", "conversation": first["run"]})).await;
    let prompt = env.get_requests()[0].to_string();
    assert!((7000..7005).all(|value| prompt.contains(&format!("return {value}"))), "{prompt}");
}
