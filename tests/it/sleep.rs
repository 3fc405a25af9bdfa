//! `time.sleep` in local runs. The tests assert on recorded wake times and on the order of calls.

use std::time::{Duration, Instant};

use serde_json::{Value as Json, json};

use crate::test_env::{ChildGuard, CliOutput, RUN_PLAN, TIMEOUT, TestEnv, as_str};

pub fn build_sleep_plan(seconds: u32) -> String {
    format!("import time\na = flight('DEL', 'JAI')\ntime.sleep({seconds})\nreturn a == flight('DEL', 'JAI')")
}

/// Returns the wake time of the only sleep in `report`, once that sleep has started.
pub fn find_wake_time(report: &Json) -> Option<i64> {
    report["calls"].as_array()?.iter().find(|call| call["tool"] == "sleep")?["wake_time"].as_i64()
}

pub fn get_current_micros() -> i64 {
    jiff::Timestamp::now().as_microsecond()
}

/// Polls the report of the only run until `predicate` accepts it.
fn wait_for_report(env: &TestEnv, predicate: impl Fn(&Json) -> bool) -> Json {
    let deadline = Instant::now() + TIMEOUT;
    loop {
        let runs = env.run_json(&["runs"], 0);
        let report = runs[0]["run"].as_str().map(|run| env.run_json(&["show", run], 0));
        if let Some(report) = report.filter(&predicate) {
            return report;
        }
        assert!(Instant::now() < deadline, "{runs}");
        std::thread::sleep(Duration::from_millis(100));
    }
}

#[test]
fn killed_run_wakes_at_recorded_time() {
    let env = TestEnv::new().with_plan(&build_sleep_plan(8));
    let process = ChildGuard(env.spawn(RUN_PLAN));
    let report = wait_for_report(&env, |report| find_wake_time(report).is_some());
    drop(process);
    let (run, wake_time) = (as_str(&report["run"]), find_wake_time(&report).unwrap());

    assert_eq!(env.run_json(&["resume", run], 0)["value"], true);
    assert!(get_current_micros() >= wake_time);
    assert_eq!(find_wake_time(&env.run_json(&["show", run], 0)), Some(wake_time));
    assert_eq!(env.get_calls_to("flight").len(), 2);
    env.run(&["replay", run]).assert_exit(0);
}

#[test]
fn long_sleep_exits_and_is_listed_until_cancelled() {
    let env = TestEnv::new().with_plan(&build_sleep_plan(86_400));
    let outcome = env.run_plan(&[], 3);
    let (run, wake_time) = (as_str(&outcome["run"]), outcome["wake_time"].as_i64().unwrap());
    let wake_text = jiff::Timestamp::from_microsecond(wake_time).unwrap().strftime("%F %T").to_string();
    let resumed = env.run(&["resume", run]).assert_exit(3);
    assert!(resumed.stderr.contains(&format!("Sleeping until {wake_text}")), "{resumed}");
    for output in [env.run(&["runs"]), env.run(&["show", run])] {
        assert!(output.stdout.contains("sleeping") && output.stdout.contains(&wake_text), "{output}");
    }
    env.run(&["cancel", run]);
    let report = env.run_json(&["show", run], 0);
    assert_eq!((&report["error_kind"], &report["wake_time"]), (&json!("cancelled"), &Json::Null));
    assert_eq!(env.get_calls().len(), 1);
}

#[test]
fn serve_continues_due_run_of_its_own_project_only() {
    let env = TestEnv::new().with_setting(&["limits"], json!({"long_sleep_seconds": 1}));
    let other_config = env.read_file("planrail.json");
    let env = env.with_plan(&build_sleep_plan(3)).with_file("other.json", &other_config);
    let other_outcome = env.run_plan(&["--config", "other.json"], 3);
    let outcome = env.run_plan(&[], 3);

    let _server = ChildGuard::spawn_server(&mut env.build_command(&["serve", "--port", "0"]));
    let report = wait_for_report(&env, |report| report["status"] == "done");
    assert_eq!((&report["run"], &report["value"]), (&outcome["run"], &json!(true)));
    assert!(get_current_micros() >= outcome["wake_time"].as_i64().unwrap());
    let other_report = env.run_json(&["show", as_str(&other_outcome["run"])], 0);
    assert_eq!((&other_report["wake_time"], env.get_calls().len()), (&other_outcome["wake_time"], 3));
}

#[test]
fn time_limit_ends_long_sleep() {
    let env = TestEnv::new().with_plan("import time\ntime.sleep(86400)");
    assert_eq!(env.with_setting(&["limits"], json!({"seconds": 1})).run_plan(&[], 1)["limit"], "seconds");
}

#[cfg(unix)]
#[test]
fn sigterm_and_cancel_end_sleep_in_progress() {
    let env = TestEnv::new().with_plan(&build_sleep_plan(86_400));
    let env = env.with_setting(&["limits"], json!({"long_sleep_seconds": 1e6}));
    let process = env.spawn(RUN_PLAN);
    let report = wait_for_report(&env, |report| find_wake_time(report).is_some());
    assert!(std::process::Command::new("kill").arg(process.id().to_string()).status().unwrap().success());
    CliOutput::wait_for(process).assert_exit(143);

    let (run, process) = (as_str(&report["run"]), env.spawn(&["resume", as_str(&report["run"]), "--json"]));
    wait_for_report(&env, |resumed| resumed["seconds"] != report["seconds"]);
    env.run(&["cancel", run]);
    assert_eq!(CliOutput::wait_for(process).assert_exit(1).parse_json()["error_kind"], "cancelled");
    assert_eq!(env.get_calls().len(), 1);
}
