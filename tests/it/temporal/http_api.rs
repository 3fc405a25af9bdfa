//! The HTTP API's users, idempotency keys and conversations, with runs on workers.

use futures::StreamExt;
use serde_json::json;

use super::{DevServer, TemporalEnv, wait_until};
use crate::serve::client::{TestServer, read_created_token};
use crate::serve::conversations::{MODEL_REPLIES, check_conversation};
use crate::serve::users::{check_idempotency, check_isolation};
use crate::test_env::read_model_requests;

#[tokio::test]
async fn http_api_isolates_users_and_continues_conversations() {
    let temporal = DevServer::start(&[]);
    let env = TemporalEnv::new(Some(&temporal), json!({}));
    let (_model, model) = env.start_model(&MODEL_REPLIES);
    env.write_config(json!({ "model": model }));
    let _worker = env.start_worker(&[]);
    let start_server = async || TestServer::from_command(env.build_command(&["serve", "--port", "0"])).await;
    check_idempotency(start_server).await;
    assert_eq!(env.get_calls("echo").len(), 1);

    let server = start_server().await;
    let [alice, bob, carol] =
        [&["alice"][..], &["bob"], &["carol", "--role", "self_approver"]].map(|arguments| {
            server.with_token(&read_created_token(
                env.build_command(&[&["token", "create"], arguments].concat()),
            ))
        });
    check_isolation(&alice, &bob).await;
    check_conversation(&carol, || read_model_requests(env.directory.path())).await;
}

#[tokio::test]
async fn unwatched_run_is_not_followed_until_a_client_subscribes() {
    let temporal = DevServer::start(&[]);
    let env = TemporalEnv::new(Some(&temporal), json!({}));
    let _worker = env.start_worker(&[]);
    let server =
        TestServer::from_command(env.build_command(&["serve", "--port", "0", "--max-runs", "1"])).await;
    let job = json!({"plan": "return echo(1, 600000)"});
    let run = server.post("/api/runs", job.clone(), 201).await;
    wait_until(|| env.get_calls("echo").len() == 1);

    // The only permit is released when the server stops following the run.
    let start_next = || server.build_request(reqwest::Method::POST, "/api/runs").json(&job).send();
    let poll = async {
        while start_next().await.unwrap().status() == 429 {
            tokio::time::sleep(std::time::Duration::from_millis(100)).await;
        }
    };
    tokio::time::timeout(crate::test_env::TIMEOUT, poll).await.unwrap();
    let mut events = server.stream_events(&run).await;
    while events.next().await.unwrap() != "notice call_started" {}
    server.post_action(&run, "cancel", json!({}), 200).await;
    assert_eq!(events.collect::<Vec<_>>().await.last().unwrap(), "outcome failed");
}
