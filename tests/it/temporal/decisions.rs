//! Decisions on a batch, and searches, on Temporal.

use planrail_temporal::{Settings, TemporalClient};

use super::*;
use crate::test_env::as_str;

#[test]
fn decisions_are_recorded_and_unsent_calls_are_reported() {
    let server = DevServer::start(&[]);
    let env = TemporalEnv::new(Some(&server), json!({}));
    let _worker = env.start_worker(&[]);
    let waiting = env.run_plan("for i in range(5):\n    send_email(f'u{i}', 'hi')", &[]);
    let (run, get_id) = (waiting.run_id(), |index: usize| as_str(&waiting.json["waiting"][index]["id"]));
    let approved = env.run_cli(&["approve", run, get_id(1), get_id(3)]);
    assert_eq!(approved.json["queued"].as_array().unwrap().len(), 2);
    env.run_cli(&["skip", run, get_id(0)]);
    let user = planrail::get_os_user_name().unwrap();
    env.run_cli(&["deny", run, get_id(0)]).assert_error(2, &format!("already skipped by {user}"));

    let cancelled = env.run_cli(&["cancel", run]);
    assert_eq!(cancelled.json["unsent"][0]["args"]["to"], "u3");
    assert_eq!(env.get_calls("send_email"), [json!({"to": "u1", "body": "hi"})]);
    env.run_cli(&["deny", run, get_id(1)]).assert_error(2, &format!("already approved by {user}"));
    assert_eq!(env.run_cli(&["show", run]).json["decisions"][2]["verdict"], "skipped");
}

#[tokio::test]
async fn runs_are_filtered_as_in_the_journal() {
    let server = DevServer::start(&[]);
    let env = TemporalEnv::new(Some(&server), json!({}));
    let _worker = env.start_worker(&[]);
    let settings = Settings { task_queue: env.get_task_queue(), ..Settings::from_env(&server.address) };
    let client = TemporalClient::connect(settings, &env.get_path("client")).await.unwrap();
    crate::search::assert_filters(&client).await;
}
