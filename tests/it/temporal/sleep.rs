//! `time.sleep` as a workflow timer.

use super::*;
use crate::sleep::{build_sleep_plan, find_wake_time, get_current_micros};

/// Waits until the newest unfinished run has started its sleep, and returns its id and wake time.
fn wait_for_sleep(env: &TemporalEnv) -> (String, i64) {
    let mut sleep = None;
    wait_until(|| {
        let runs = env.run_cli(&["runs", "--status", "running"]).json;
        sleep = (runs[0]["run"].as_str())
            .and_then(|run| Some((run.to_owned(), find_wake_time(&env.run_cli(&["show", run]).json)?)));
        sleep.is_some()
    });
    sleep.unwrap()
}

#[test]
fn sleep_survives_worker_kill_and_wakes_at_recorded_time() {
    let server = DevServer::start(&[]);
    let env = TemporalEnv::new(Some(&server), json!({"mcpServers": {"rig": {"stateful": false}}}));
    let worker = env.start_worker(&["--lost-seconds", "2"]);
    let client = ChildGuard(env.spawn_plan(&build_sleep_plan(15), &[]));
    let (run, wake_time) = wait_for_sleep(&env);
    drop((client, worker));

    let _worker = env.start_worker(&[]);
    assert_eq!(env.run_cli(&["resume", &run]).value(), true);
    assert!(get_current_micros() >= wake_time);
    assert_eq!(find_wake_time(&env.run_cli(&["show", &run]).json), Some(wake_time));
    assert_eq!(env.get_calls("flight").len(), 2);
    let history = server.run_cli(&["workflow", "show", "-w", &format!("planrail-{run}"), "--output", "json"]);
    let history: Json = serde_json::from_str(&history).unwrap();
    let events = history["events"].as_array().unwrap().iter();
    let timers: Vec<_> = events.filter(|event| event["eventType"] == "EVENT_TYPE_TIMER_STARTED").collect();
    let [timer] = timers[..] else { panic!("expected one timer: {timers:?}") };
    assert_eq!(timer["timerStartedEventAttributes"]["startToFireTimeout"], "15s");
    assert!(timer["userMetadata"]["summary"].is_object(), "{timer}");
}

#[test]
fn long_sleep_is_listed_and_ends_on_cancel_or_time_limit() {
    let server = DevServer::start(&[]);
    let env = TemporalEnv::new(Some(&server), json!({}));
    let _worker = env.start_worker(&[]);
    let client = env.spawn_plan(&build_sleep_plan(86_400), &[]);
    let (run, wake_time) = wait_for_sleep(&env);
    wait_until(|| env.run_cli(&["runs"]).json[0]["wake_time"] == wake_time);
    env.run_cli(&["cancel", &run]);
    JsonOutput::wait_for(client).assert_error(1, "cancelled");

    env.write_config(json!({"limits": {"seconds": 2}}));
    env.run_plan("import time\ntime.sleep(86400)", &[]).assert_error(1, "limits.seconds");
    assert_eq!(env.get_calls("flight").len(), 1);
}
