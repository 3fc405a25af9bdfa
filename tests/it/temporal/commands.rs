//! CLI and HTTP commands on Temporal runs, and their errors.

use futures::StreamExt;

use super::*;
use crate::serve::client::{TestServer, get_question_ids, get_run_path};

const EMAIL_PLAN: &str = "return send_email('a@example.com', 'hello')";

#[test]
fn waiting_run_is_listed_shown_passed_to_hook_and_approved_once() {
    let server = DevServer::start(&[]);
    let env = TemporalEnv::new(Some(&server), json!({"on_waiting": ["sh", "-c", "cat >> announced"]}));
    let worker = env.start_worker(&[]);
    let waiting = env.run_plan(EMAIL_PLAN, &[]);
    let (run, prefix) = (waiting.run_id(), waiting.run_id().get(..5).unwrap());
    assert!(waiting.stderr.contains(&format!("--temporal {}", server.address)), "{}", waiting.stderr);
    wait_until(|| {
        env.run_cli(&["runs", "--status", "waiting"]).json[0]["waiting"] == waiting.json["waiting"]
    });
    assert_eq!(env.run_cli(&["show", prefix]).json["waiting"], waiting.json["waiting"]);

    env.run_cli(&["approve", run, "0123456789"]).assert_error(2, "not waiting on `0123456789`");
    env.run_cli(&["show", "x' OR WorkflowId != '"]).assert_error(2, "there is no run");
    assert_eq!(env.decide(&waiting, "approve", &[]).value(), "sent");
    env.decide(&waiting, "approve", &[]).assert_error(2, "has already ended");
    assert_eq!(env.get_calls("send_email").len(), 1);
    let hook_input: Json =
        serde_json::from_slice(&std::fs::read(env.get_path("announced")).unwrap()).unwrap();
    assert_eq!(hook_input["waiting"], waiting.json["waiting"]);

    let digits = env.run_plan("return json.loads(echo('[1.10, 123456789012345678901234567890]') + '')", &[]);
    assert!(digits.stdout.contains("123456789012345678901234567890]"), "{}", digits.stderr);
    drop(worker);
    wait_until(|| env.run_cli(&["runs", "--status", "done"]).json[1]["run"] == run);
}

#[test]
fn cancel_awaits_in_flight_write_and_sends_no_other() {
    let server = DevServer::start(&[]);
    let env = TemporalEnv::new(Some(&server), json!({}));
    let _worker = env.start_worker(&[]);
    let waiting = env.run_plan(EMAIL_PLAN, &[]);
    env.run_cli(&["cancel", waiting.run_id()]).assert_error(0, "cancelled");
    env.run_cli(&["cancel", waiting.run_id()]).assert_error(2, "has already ended");

    let running = env.spawn_plan("put('a', 1, ms=8000)\nput('b', 2)", &["--allow", "put"]);
    let find_running_id =
        || env.run_cli(&["runs", "--status", "running"]).json[0]["run"].as_str().map(str::to_owned);
    wait_until(|| env.get_calls("put").len() == 1 && find_running_id().is_some());
    let cancelled = env.run_cli(&["cancel", &find_running_id().unwrap()]);
    assert!(cancelled.json["notes"].to_string().contains("These writes were made"), "{}", cancelled.stderr);
    JsonOutput::wait_for(running).assert_error(1, "cancelled");
    assert_eq!([env.get_calls("put").len(), env.get_calls("send_email").len()], [1, 0]);
}

#[tokio::test]
async fn http_api_starts_streams_and_approves_runs_on_workers() {
    let server = DevServer::start(&[]);
    let env = TemporalEnv::new(Some(&server), json!({}));
    let _worker = env.start_worker(&[]);
    let start_server = || TestServer::from_command(env.build_command(&["serve", "--port", "0"]));
    let server = start_server().await;
    server.post("/api/runs", json!({"plan": "hotl()"}), 422).await;
    let waiting = server.run_job(json!({ "plan": EMAIL_PLAN })).await;
    assert_eq!(waiting["status"], "waiting");

    drop(server);
    let server = start_server().await;
    let events = server.stream_events(&waiting).await;
    server.post_action(&waiting, "approve", json!({"ids": ["0123456789"]}), 409).await;
    assert_eq!(
        server.post_action(&waiting, "approve", json!({"ids": get_question_ids(&waiting)}), 200).await["value"],
        "sent"
    );
    assert_eq!(events.collect::<Vec<_>>().await.last().unwrap(), "outcome done");
    assert_eq!(server.get(&format!("{}/report", get_run_path(&waiting))).await["calls"][0]["state"], "done");
    assert_eq!(env.get_calls("send_email").len(), 1);
}

#[test]
fn secrets_are_absent_from_workflow_history() {
    let server = DevServer::start(&[]);
    let env = TemporalEnv::new(Some(&server), json!({}));
    let (_model, mut entry) = env.start_model(&["return f'{echo(7)}'"]);
    entry["api_key"] = json!("model-secret");
    env.write_config(json!({"model": entry, "mcpServers": {"rig": {"env": {"TOKEN": "server-secret"}}}}));
    let _worker = env.start_worker(&[]);
    let done = env.run_cli(&["run", "Say seven"]);
    assert_eq!(done.json["answer"], "7");
    let workflow_id = format!("planrail-{}", done.run_id());
    let history = server.run_cli(&["workflow", "show", "--workflow-id", &workflow_id, "--detailed"]);
    assert!(history.contains("Say seven") && history.contains("call_model") && !history.contains("-secret"));
}

#[test]
fn invalid_settings_report_their_cause() {
    let server = DevServer::start(&[]);
    let mut env = TemporalEnv::new(Some(&server), json!({}));
    let run_with_variable = |env: &TemporalEnv, args: &[&str], name, value| {
        JsonOutput::wait_for(env.build_command(args).env(name, value).spawn().unwrap())
    };
    env.run_plan("return 1", &[]).assert_error(1, "no worker is polling the task queue");
    env.run_plan("return 1", &["--model", "ollama:any"]).assert_error(2, "the workers choose the model");
    env.run_cli(&["worker", "--stateful", "rog"]).assert_error(2, "no server `rog`");
    run_with_variable(&env, &["runs"], "TEMPORAL_NAMESPACE", "absent")
        .assert_error(2, "no namespace `absent`");
    run_with_variable(&env, &["runs"], "TEMPORAL_TLS", "true").assert_error(1, "cannot reach Temporal");
    run_with_variable(&env, &["worker"], "PLANRAIL_STORE", "planrail.json/store")
        .assert_error(2, "cannot write to the store");
    run_with_variable(&env, &["worker"], "PLANRAIL_STORE", "ftp://localhost/store")
        .assert_error(2, "cannot be the store");

    let unresponsive = TcpListener::bind("127.0.0.1:0").unwrap();
    env.address = Some(unresponsive.local_addr().unwrap().to_string());
    env.run_cli(&["runs"]).assert_error(1, "no answer within 5 s");
    drop(unresponsive);
    env.run_plan("return 1", &[]).assert_error(1, "cannot reach Temporal");
    env.run_cli(&["worker"]).assert_error(1, "refused");
}
