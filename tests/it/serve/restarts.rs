//! Which runs a server resumes after a restart.

use std::time::{Duration, Instant};

use serde_json::{Value as Json, json};

use super::SLOW_PLAN;
use super::client::{TestServer, get_question_ids, get_run_path};
use crate::test_env::{TIMEOUT, TestEnv, as_str};

async fn wait_for_call_count(env: &TestEnv, count: usize) {
    let deadline = Instant::now() + TIMEOUT;
    while env.get_calls().len() < count {
        assert!(Instant::now() < deadline, "only these calls were made: {:?}", env.get_calls());
        tokio::time::sleep(Duration::from_millis(10)).await;
    }
}

/// Runs a command until it has made the rig's `count`th call, and kills it.
async fn interrupt_in_terminal(env: &TestEnv, args: &[&str], count: usize) -> Json {
    let mut terminal = env.spawn(args);
    wait_for_call_count(env, count).await;
    terminal.kill().unwrap();
    terminal.wait().unwrap();
    env.run_json(&["runs"], 0)[0].take()
}

#[tokio::test]
async fn after_kill_read_is_retried_and_write_has_unknown_outcome() {
    let env = TestEnv::new();
    let server = TestServer::start(&env, &[]).await;
    let read = server.post("/api/runs", json!({"plan": "return echo(echo('once'), 600000)"}), 201).await;
    let write =
        server.post("/api/runs", json!({"plan": "return put('k', 1, 600000)", "allow": ["put"]}), 201).await;
    wait_for_call_count(&env, 3).await;
    drop(server);

    let server = TestServer::start(&env, &[]).await;
    let unknown = server.wait_until_stopped(&write).await;
    assert_eq!(unknown["waiting"][0]["kind"], "unknown_outcome");
    let resolved = server
        .post_action(&write, "resolve", json!({"id": get_question_ids(&unknown)[0], "value": "ok"}), 200)
        .await;
    assert_eq!(resolved["value"], "ok");
    wait_for_call_count(&env, 4).await;
    assert_eq!(env.get_calls()[3..], [r#"echo {"ms":600000,"value":"once"}"#]);
    assert_eq!(server.get(&get_run_path(&read)).await["interrupted"], false);
}

#[cfg(unix)]
#[tokio::test]
async fn runs_resume_after_restart_within_max_runs() {
    let env = TestEnv::new();
    let mut server = TestServer::start(&env, &[]).await;
    let first = server.post("/api/runs", json!({"plan": SLOW_PLAN}), 201).await;
    server.post("/api/runs", json!({"plan": "return echo(2, 600000)"}), 201).await;
    wait_for_call_count(&env, 2).await;
    std::process::Command::new("sh").args(["-c", &format!("kill {}", server.process.id())]).status().unwrap();
    assert_eq!(server.process.wait().unwrap().code(), Some(143));

    let server = TestServer::start(&env, &["--max-runs", "1"]).await;
    wait_for_call_count(&env, 3).await;
    server.post("/api/runs", json!({"plan": "return 1"}), 429).await;
    server.post_action(&first, "cancel", json!({}), 200).await;
    wait_for_call_count(&env, 4).await;
    assert_eq!(env.get_calls()[2..], [1, 2].map(|value| format!(r#"echo {{"ms":600000,"value":{value}}}"#)));
}

#[tokio::test]
async fn runs_last_driven_by_other_processes_are_not_resumed() {
    let env = TestEnv::new().with_plan(SLOW_PLAN);
    std::fs::copy(env.get_path("planrail.json"), env.get_path("other.json")).unwrap();
    let other_project = TestServer::start(&env, &["--config", "other.json"]).await;
    let other_project_run = other_project.post("/api/runs", json!({"plan": SLOW_PLAN}), 201).await;
    let server = TestServer::start(&env, &[]).await;
    let resumed_in_terminal = server.post("/api/runs", json!({"plan": SLOW_PLAN}), 201).await;
    wait_for_call_count(&env, 2).await;
    let terminal_run = interrupt_in_terminal(&env, &["run", "--plan", "plan.py"], 3).await;
    server.post_action(&terminal_run, "approve", json!({"ids": ["mistyped"]}), 409).await;
    server.post("/api/runs", json!({"plan": SLOW_PLAN}), 201).await;
    wait_for_call_count(&env, 4).await;
    drop((server, other_project));
    interrupt_in_terminal(&env, &["resume", as_str(&resumed_in_terminal["run"])], 5).await;

    // Runs are resumed oldest first, and the server's own is the newest.
    let server = TestServer::start(&env, &[]).await;
    wait_for_call_count(&env, 6).await;
    for run in [&other_project_run, &resumed_in_terminal, &terminal_run] {
        assert_eq!(server.wait_until_stopped(run).await["interrupted"], true);
    }
    let resumed = server.post(&format!("{}/resume", get_run_path(&terminal_run)), json!({}), 200).await;
    assert_eq!((&resumed["status"], &resumed["interrupted"]), (&json!("running"), &json!(false)));
    wait_for_call_count(&env, 7).await;
}
