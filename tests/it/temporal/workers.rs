//! Worker crashes, graceful shutdown and run reassignment.

use std::collections::HashMap;
use std::sync::atomic::{AtomicUsize, Ordering};

use futures::{StreamExt, stream};
use planrail::{Decision, Job, Outcome, QuestionKind, RunService, Status};
use planrail_temporal::{Settings, TemporalClient};
use rustix::process::{Pid, Signal, kill_process};

use super::*;

const SHORT_HEARTBEAT: &[&str] = &["--lost-seconds", "4"];

fn create_put_env(server: &DevServer) -> TemporalEnv {
    let config = json!({"mcpServers": {"rig": {"stateful": false}}, "tools": {"put": {"allow": true}}});
    TemporalEnv::new(Some(server), config)
}

fn create_stateful_config(database: &str) -> Json {
    let entry = json!({"env": {"DATABASE": database}});
    json!({"mcpServers": {"rig": entry}, "tools": {"put": {"allow": true}}})
}

fn was_reassigned(output: &JsonOutput) -> bool {
    output.json["notes"].to_string().contains("Anything that `rig` kept in memory there did not move")
}

/// Runs a plan with two writes to completion. Unknown outcomes are resolved from the call log.
async fn run_to_completion(
    engine: &TemporalClient,
    env: &TemporalEnv,
    number: usize,
    unknown_count: &AtomicUsize,
) -> Outcome {
    let plan = format!(
        "n = echo({number}, ms=100)\nput(f'a{{n}}', n, ms=300)\nput(f'b{{n}}', echo(n), ms=300)\nreturn echo(n + 1)"
    );
    let mut outcome = engine.start(Job::plan(plan)).await.unwrap().outcome().await.unwrap();
    while let Some(question) = outcome.waiting.pop() {
        assert_eq!(question.kind, QuestionKind::UnknownOutcome);
        unknown_count.fetch_add(1, Ordering::Relaxed);
        let was_sent = env.get_calls("put").contains(&serde_json::from_str(question.args.get()).unwrap());
        let decision = if was_sent { Decision::Resolve("\"stored\"".into()) } else { Decision::Retry };
        let run = engine.decide(&outcome.run.0, vec![(question.id, decision)]).await.unwrap();
        outcome = run.outcome().await.unwrap();
    }
    outcome
}

#[test]
fn random_worker_kills_lose_no_run_and_repeat_no_write() {
    let (run_count, concurrency) = if is_full_size() { (500, 40) } else { (40, 20) };
    let server = DevServer::start(&[]);
    let env = create_put_env(&server);
    let mut workers = [(); 3].map(|()| env.start_worker(SHORT_HEARTBEAT));
    let settings = Settings {
        address: server.address.clone(),
        task_queue: env.get_task_queue(),
        store: None,
        local_store: None,
    };
    let runtime = tokio::runtime::Runtime::new().unwrap();
    let engine = runtime.block_on(TemporalClient::connect(settings, &env.get_path("client"))).unwrap();

    let (unknown_count, mut kill_count, mut random) = (AtomicUsize::new(0), 0, fastrand::Rng::with_seed(9));
    let outcomes: Vec<_> = std::thread::scope(|scope| {
        let runs =
            stream::iter(0..run_count).map(|number| run_to_completion(&engine, &env, number, &unknown_count));
        let client = scope.spawn(|| runtime.block_on(runs.buffer_unordered(concurrency).collect()));
        // Kills are triggered by the write count, so that their number does not depend on machine speed.
        let mut next_kill = 5;
        while !client.is_finished() {
            if env.get_calls("put").len() >= next_kill {
                let worker = &mut workers[random.usize(..3)];
                worker.0.kill().unwrap();
                *worker = env.start_worker(SHORT_HEARTBEAT);
                (kill_count, next_kill) = (kill_count + 1, next_kill + random.usize(10..concurrency * 2));
            }
            std::thread::sleep(Duration::from_millis(100));
        }
        client.join().unwrap()
    });

    let reassigned_count = outcomes.iter().filter(|outcome| !outcome.notes.is_empty()).count();
    println!(
        "{run_count} runs, {kill_count} kills, {reassigned_count} runs reassigned, {unknown_count:?} unknown outcomes"
    );
    assert!(kill_count >= 2 && reassigned_count > 0);
    assert!(outcomes.iter().all(|outcome| outcome.status == Status::Done), "{outcomes:?}");
    let mut values: Vec<usize> =
        outcomes.iter().map(|outcome| outcome.value.as_ref().unwrap().get().parse().unwrap()).collect();
    values.sort();
    assert_eq!(values, Vec::from_iter(1..=run_count));
    let mut writes = HashMap::<_, usize>::new();
    env.get_calls("put").iter().for_each(|args| *writes.entry(args["key"].to_string()).or_default() += 1);
    assert_eq!(writes.len(), run_count * 2);
    assert_eq!(writes.iter().find(|(_, count)| **count > 1), None);
    wait_until(|| env.run_cli(&["runs", "--status", "done"]).json.as_array().unwrap().len() == run_count);
}

#[test]
fn worker_failure_marks_write_unknown_and_retries_read() {
    let server = DevServer::start(&[]);
    let env = create_put_env(&server);
    let worker = env.start_worker(SHORT_HEARTBEAT);
    let write = env.spawn_plan("put('k', 1, ms=600000)\nreturn echo('after')", &[]);
    wait_until(|| env.get_calls("put").len() == 1);
    let read = env.spawn_plan("return echo('read', ms=3000)", &[]);
    wait_until(|| env.get_calls("echo").len() == 1);
    drop(worker);
    let _next = env.start_worker(&[]);

    let (read, waiting) = (JsonOutput::wait_for(read), JsonOutput::wait_for(write));
    assert_eq!(read.value(), "read");
    assert_eq!(waiting.json["waiting"][0]["kind"], "unknown_outcome");
    let done = env.decide(&waiting, "resolve", &["--value", "null"]);
    assert_eq!(done.value(), "after");
    assert!(was_reassigned(&read) && was_reassigned(&done));
    assert_eq!([env.get_calls("put").len(), env.get_calls("echo").len()], [1, 3]);
}

#[test]
fn run_is_pinned_to_one_worker_and_reports_state_loss() {
    let server = DevServer::start(&[]);
    let env = TemporalEnv::new(Some(&server), create_stateful_config("staging"));
    let workers = [(); 3].map(|()| env.start_worker(&[]));
    let plan = "for i in range(6):\n    put(f'k{i}', i)\nask_user('Go on?')\nput('end', 0)\nreturn [get(f'k{i}') for i in range(6)]";
    let continue_run = |waiting: &JsonOutput| env.decide(waiting, "resolve", &["--value", "true"]);
    let same_worker = continue_run(&env.run_plan(plan, &[]));
    assert_eq!((same_worker.value(), was_reassigned(&same_worker)), (&json!([0, 1, 2, 3, 4, 5]), false));

    let waiting = env.run_plan(plan, &[]);
    drop(workers);
    let _stateful_worker = env.start_worker(&["--stateful", "rig"]);
    let writes = env.get_calls("put").len();
    let failed = continue_run(&waiting);
    assert!(failed.code == 1 && was_reassigned(&failed), "{}", failed.stderr);
    failed.assert_error(1, "server `rig` keeps state");
    assert_eq!(env.get_calls("put").len(), writes);
}

#[test]
fn reassigned_run_requires_approval_for_lost_session_and_changed_server() {
    let server = DevServer::start(&[]);
    let env = TemporalEnv::new(Some(&server), create_stateful_config("staging"));
    let worker = env.start_worker(SHORT_HEARTBEAT);
    let changed_session = env.run_plan("put('k', 1)\nreturn [get(ask_user('Which key?'))]", &[]);
    let unchanged_session = env.run_plan("return put(ask_user('Which key?'), 2)", &[]);
    drop(worker);

    let worker = env.start_worker(SHORT_HEARTBEAT);
    let waiting = env.decide(&changed_session, "resolve", &["--value", "\"k\""]);
    let kind = &waiting.json["waiting"][0]["kind"];
    assert_eq!((kind, env.get_calls("get").len()), (&json!("session_lost"), 0));
    assert_eq!(env.decide(&waiting, "approve", &[]).value(), &json!([null]));
    drop(worker);

    env.write_config(create_stateful_config("production"));
    let _worker = env.start_worker(SHORT_HEARTBEAT);
    let waiting = env.decide(&unchanged_session, "resolve", &["--value", "\"k\""]);
    let kind = &waiting.json["waiting"][0]["kind"];
    assert_eq!((kind, env.get_calls("put").len()), (&json!("server_changed"), 1));
    assert_eq!(env.decide(&waiting, "approve", &[]).value(), "stored");
    assert!(!env.get_path("home/definitions.key").exists(), "workers must use the store's key");
}

#[test]
fn terminated_worker_completes_write_and_other_worker_sends_next_once() {
    let server = DevServer::start(&[]);
    let env = create_put_env(&server);
    let mut worker = env.start_worker(SHORT_HEARTBEAT);
    let run = env.spawn_plan("put('a', 1, ms=5000)\nreturn put('b', 2)", &[]);
    wait_until(|| env.get_calls("put").len() == 1);
    kill_process(Pid::from_child(&worker.0), Signal::TERM).unwrap();
    let _next = env.start_worker(&[]);
    assert_eq!(JsonOutput::wait_for(run).value(), "stored");
    assert_eq!(env.get_calls("put").len(), 2);
    assert_eq!(worker.0.wait().unwrap().code(), Some(143));
}
