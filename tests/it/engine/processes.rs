//! Multi-process tests: SIGKILL, races and file system errors.
#![cfg(unix)]

use std::fs::Permissions;
use std::os::unix::fs::{MetadataExt, PermissionsExt};
use std::process::{Child, Command, Stdio};

use super::*;
use crate::test_env::CliOutput;

/// Spawns the binary through `sh`, with `prefix` before it on the command line.
fn spawn_cli(env: &EngineEnv, prefix: &str, args: &[&str]) -> Child {
    Command::new("sh")
        .args(["-c", &format!("{prefix} \"$0\" \"$@\" --json"), env!("CARGO_BIN_EXE_planrail")])
        .args(args)
        .current_dir(env.get_path(""))
        .env("PLANRAIL_HOME", env.get_path("home"))
        .stdin(Stdio::null())
        .stdout(Stdio::piped())
        .stderr(Stdio::piped())
        .spawn()
        .unwrap()
}

fn spawn_plan(env: &EngineEnv, prefix: &str, plan: &str) -> Child {
    std::fs::write(env.get_path("plan.py"), plan).unwrap();
    spawn_cli(env, prefix, &["run", "--plan", "plan.py"])
}

/// Waits for `child` and returns its exit code and its concatenated stdout and stderr.
fn wait_for_output(child: Child) -> (i32, String) {
    let output = CliOutput::wait_for(child);
    (output.code.unwrap(), output.stdout + &output.stderr)
}

fn create_put_env() -> EngineEnv {
    let env = EngineEnv::empty();
    let mut server = env.create_server_entry(&[]);
    (server["trusted"], server["concurrency"]) = (json!(true), json!(2));
    env.write_config(
        json!({"mcpServers": {"rig": server}, "tools": {"put": {"allow": true, "parallel": true}}}),
    );
    env
}

#[tokio::test]
async fn kill_records_intents_only_for_in_flight_writes() {
    let env = create_put_env();
    let mut child =
        spawn_plan(&env, "exec", "v = echo(7)\nfor k in ['a', 'b', 'c', 'd']:\n    put(k, v, ms=600000)");
    wait_until(|| env.get_calls("put").len() == 2).await;
    let engine = env.build_engine();
    let id = engine.list(Default::default()).await.unwrap().remove(0).run;
    assert!(matches!(engine.resume(&id.0).await, Err(Error::Busy(_))));
    child.kill().unwrap();
    child.wait().unwrap();

    assert_eq!(engine.interrupted().await.unwrap(), std::slice::from_ref(&id));
    let calls = engine.report(&id.0).await.unwrap().calls;
    assert_eq!(calls.iter().filter(|call| call.result.is_some()).count(), 1);
    let intents = "SELECT count(*) FROM events WHERE json LIKE '%{\"sending\"%'";
    assert_eq!(env.open_database().query_row(intents, [], |row| row.get(0)), Ok(2));
    assert_eq!(engine.cancel(&id.0).await.unwrap().status, Status::Failed);
    assert_eq!([env.get_calls("echo").len(), env.get_calls("put").len()], [1, 2]);
}

#[tokio::test]
async fn killed_run_resumes_without_repeating_calls() {
    let env = create_put_env();
    let mut child =
        spawn_plan(&env, "exec", "v = echo(7)\nput('a', v)\nput('b', v, ms=600000)\nreturn put('c', v)");
    wait_until(|| env.get_calls("put").len() == 2).await;
    child.kill().unwrap();
    child.wait().unwrap();

    let engine = env.build_engine();
    let waiting = resume_run(&engine, &engine.interrupted().await.unwrap()[0].0).await;
    assert_eq!(waiting.waiting.len(), 1);
    let outcome = decide_all(&engine, &waiting, Decision::Resolve("null".into())).await.unwrap();
    assert_eq!(get_value(&outcome), "stored");
    assert_eq!([env.get_calls("echo").len(), env.get_calls("put").len()], [1, 3]);
}

#[tokio::test]
async fn concurrent_approve_commands_send_one_call() {
    let env = EngineEnv::with_rig(json!({}));
    let waiting = run_until_waiting(&env.build_engine(), Job::plan("put('k', 1)")).await;
    let children =
        [(); 4].map(|()| spawn_cli(&env, "exec", &["approve", &waiting.run.0, &waiting.waiting[0].id]));
    let mut statuses = children.map(|child| wait_for_output(child).0);
    statuses.sort_unstable();
    assert_eq!((statuses, env.get_calls("put").len()), ([0, 2, 2, 2], 1));
}

#[tokio::test]
async fn concurrent_processes_initialize_one_data_directory() {
    let env = EngineEnv::empty();
    std::fs::write(env.get_path("plan.py"), "return 1").unwrap();
    for child in [(); 8].map(|()| spawn_cli(&env, "exec", &["run", "--plan", "plan.py"])) {
        let (status, output) = wait_for_output(child);
        assert_eq!(status, 0, "{output}");
    }
    assert_eq!(env.build_engine().list(Default::default()).await.unwrap().len(), 8);
}

#[tokio::test]
async fn full_journal_stops_run_and_no_write_is_repeated() {
    let env = create_put_env();
    let plan: String = (0..40).map(|n| format!("put('k{n}', {n})\n")).collect();
    let (status, output) = wait_for_output(spawn_plan(&env, "trap '' XFSZ; ulimit -f 600; exec", &plan));
    assert!(status == 1 && output.contains("full"), "{output}");
    assert!((1..40).contains(&env.get_calls("put").len()));

    let engine = env.build_engine();
    let mut outcome = resume_run(&engine, &engine.interrupted().await.unwrap()[0].0).await;
    if outcome.status == Status::Waiting {
        outcome = decide_all(&engine, &outcome, Decision::Resolve("null".into())).await.unwrap();
    }
    get_value(&outcome);
    let values: Vec<_> =
        env.get_calls("put").into_iter().map(|args| args["value"].as_u64().unwrap()).collect();
    assert_eq!(values, Vec::from_iter(0..40));
}

#[tokio::test]
async fn read_only_data_directory_sends_no_call_and_preserves_run() {
    let env = EngineEnv::with_rig(json!({}));
    let (_, output) = wait_for_output(spawn_plan(&env, "exec", "return put('k', 1)"));
    let waiting: Outcome = serde_json::Deserializer::from_str(&output).into_iter().next().unwrap().unwrap();
    let set_modes = |directory, file| {
        std::fs::set_permissions(env.get_path("home/journal.db"), Permissions::from_mode(file)).unwrap();
        std::fs::set_permissions(env.get_path("home"), Permissions::from_mode(directory)).unwrap();
    };
    set_modes(0o500, 0o400);
    // Root bypasses file permissions unless it drops CAP_DAC_OVERRIDE.
    let is_root = env.get_path("").metadata().unwrap().uid() == 0;
    let prefix = if is_root { "exec setpriv --bounding-set=-dac_override" } else { "exec" };
    let (status, output) =
        wait_for_output(spawn_cli(&env, prefix, &["approve", &waiting.run.0, &waiting.waiting[0].id]));
    set_modes(0o700, 0o600);
    assert!(status == 1 && output.contains("cannot write to"), "{output}");
    assert_eq!(env.get_calls("put").len(), 0);
    assert_eq!(get_value(&approve_all(&env.build_engine(), &waiting).await.unwrap()), "stored");
}
