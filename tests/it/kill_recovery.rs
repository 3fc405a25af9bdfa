//! Sends SIGKILL at random times and checks the tool server's call log. `PLANRAIL_KILLS` sets the kill count.

use std::collections::BTreeSet;
use std::os::unix::process::ExitStatusExt;
use std::process::Command;
use std::time::{Duration, Instant};

use serde_json::{Value as Json, json};

use crate::test_env::{TIMEOUT, TestEnv};

/// `put` is allowed and `send_email` requires approval. Every write has unique arguments.
const PLAN: &str = r#"
total = sum([echo(i, ms=5) for i in range(4)])
for i in range(4):
    put(f"before {i}", total, ms=10)
send_email("a@example.com", str(total))
for i in range(4):
    total += echo(len(put(f"after {i}", i, ms=10)), ms=5)
return total
"#;
const WRITE_COUNT: usize = 9;

/// Returns the CLI arguments that advance `run`. Unknown outcomes are resolved from the call log.
fn choose_next_command(env: &TestEnv, run: Option<&Json>) -> Vec<String> {
    let Some(run) = run else { return ["run", "--plan", "plan.py"].map(str::to_owned).into() };
    let (id, question) = (run["run"].as_str().unwrap(), &run["waiting"][0]);
    let arguments = match (question["id"].as_str(), question["kind"].as_str()) {
        (Some(question_id), Some("approval")) => vec!["approve", id, question_id],
        (Some(question_id), _)
            if env.get_calls().iter().any(|call| call.ends_with(&format_sorted(&question["args"]))) =>
        {
            vec!["resolve", id, question_id, "--value", "\"stored\""]
        }
        (Some(question_id), _) => vec!["resolve", id, question_id, "--retry"],
        (None, _) => vec!["resume", id],
    };
    arguments.into_iter().map(str::to_owned).collect()
}

fn format_sorted(args: &Json) -> String {
    let mut args = args.clone();
    args.sort_all_objects();
    args.to_string()
}

/// Waits for orphaned tool servers to exit, because they can still read a buffered call from stdin.
fn wait_for_server_exit(env: &TestEnv) {
    let deadline = Instant::now() + TIMEOUT;
    while Command::new("pgrep").arg("-f").arg(env.get_path("rig.ledger")).output().unwrap().status.success() {
        assert!(Instant::now() < deadline, "a tool server is still running after its parent exited");
        std::thread::sleep(Duration::from_millis(5));
    }
}

#[test]
fn no_kill_duplicates_a_write_or_prevents_completion() {
    let target_kills = std::env::var("PLANRAIL_KILLS").map_or(15, |count| count.parse().unwrap());
    let (mut rng, mut kill_count, mut run_count, mut resolve_count) = (fastrand::Rng::with_seed(1), 0, 0, 0);
    // The estimated duration of one command, over which kill times are distributed.
    let mut duration = Duration::from_millis(300);
    while kill_count < target_kills {
        let env = TestEnv::new().with_plan(PLAN).with_setting(&["tools", "put"], json!({"allow": "True"}));
        let value = loop {
            let runs = env.run_json(&["runs"], 0);
            let run = runs.get(0);
            assert!(runs.get(1).is_none() && (run.is_some() || env.get_calls().is_empty()), "{runs}");
            if let Some(run) = run.filter(|run| run["status"] == "done") {
                break run["value"].clone();
            }
            let arguments = choose_next_command(&env, run);
            resolve_count += usize::from(arguments[0] == "resolve");
            // Server startup dominates the duration, so two thirds of the kills are timed from the first call.
            let (started, call_count) = (Instant::now(), env.get_calls().len());
            let mut kill_time = (rng.u8(..3) == 0).then(|| started + duration.mul_f64(rng.f64() * 1.2));
            let mut child = env.spawn(&arguments.iter().map(String::as_str).collect::<Vec<_>>());
            while child.try_wait().unwrap().is_none()
                && (kill_time.is_none_or(|at| Instant::now() < at) || kill_count >= target_kills)
            {
                if kill_time.is_none() && env.get_calls().len() > call_count {
                    kill_time = Some(Instant::now() + Duration::from_micros(rng.u64(..60_000)));
                }
                std::thread::sleep(Duration::from_micros(500));
            }
            child.kill().unwrap();
            let output = child.wait_with_output().unwrap();
            if output.status.signal().is_some() {
                kill_count += 1;
                duration = duration.mul_f64(1.02);
            } else {
                let stderr = String::from_utf8_lossy(&output.stderr);
                assert!(matches!(output.status.code(), Some(0 | 3)), "{arguments:?}: {stderr}");
                duration = (duration + started.elapsed()) / 2;
            }
            wait_for_server_exit(&env);
        };
        let writes = [env.get_calls_to("put"), env.get_calls_to("send_email")].concat();
        let unique_count = writes.iter().collect::<BTreeSet<_>>().len();
        assert_eq!((writes.len(), unique_count), (WRITE_COUNT, WRITE_COUNT), "{writes:#?}");
        assert_eq!(value, 30);
        run_count += 1;
    }
    println!(
        "{kill_count} kills in {run_count} runs, with {resolve_count} commands to resolve unknown outcomes"
    );
}
