//! A resumed run uses its original MCP session and server definition, or requires approval.

mod playwright;

use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::path::PathBuf;
use std::process::{Command, Stdio};
use std::time::{Duration, Instant};

use planrail::{Config, Decision, Engine, Job, Question, QuestionKind, Update};
use rustix::process::{Pid, Signal, kill_process};
use serde_json::{Value as Json, json};

use crate::mcp_mock::Listener;
use crate::test_env::{CliOutput, RUN_PLAN, TIMEOUT, TestEnv, as_str, get_question_id, get_repo_path};

const SERVER_SCRIPT: &str = "tests/it/sessions/database_server.py";
const CLEAR_STAGING_PLAN: &str = "use_database('staging')\nclear_table('users')";

/// Creates an environment with the database server as `app` and `use_database` allowed.
fn create_database_env(plan: &str) -> TestEnv {
    let env = TestEnv::empty().with_plan(plan);
    let entry = json!({"command": "python3", "args": [get_repo_path(SERVER_SCRIPT), env.get_path("app.ledger.jsonl")]});
    env.with_setting(&["mcpServers", "app"], entry).with_allowed_tool("app.use_database")
}

fn set_server_key(env: TestEnv, key: &str, value: Json) -> TestEnv {
    env.with_setting(&["mcpServers", "app", key], value)
}

fn list_cleared_databases(env: &TestEnv) -> Vec<String> {
    let rows = env.read_server_log("app");
    let arguments = rows.iter().filter_map(|row| row.strip_prefix("effect clear_table "));
    arguments.map(|json| as_str(&json.parse::<Json>().unwrap()["database"]).to_owned()).collect()
}

fn get_question_kind(outcome: &Json) -> &str {
    as_str(&outcome["waiting"][0]["kind"])
}

fn create_approve_command(env: &TestEnv, outcome: &Json) -> Command {
    env.build_command(&["approve", as_str(&outcome["run"]), get_question_id(outcome)])
}

#[track_caller]
fn run_json(command: &mut Command, exit_code: i32) -> Json {
    let child = command.arg("--json").stdout(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap();
    CliOutput::wait_for(child).assert_exit(exit_code).parse_json()
}

/// Lists the pid and command line of each process whose cwd or command line contains the test directory.
fn list_processes(env: &TestEnv) -> Vec<(Pid, String)> {
    let directory: PathBuf = env.get_path("").components().collect();
    let describe = |entry: std::io::Result<fs::DirEntry>| {
        let entry = entry.ok()?;
        let pid = Pid::from_raw(entry.file_name().to_str()?.parse().ok()?)?;
        let command_line =
            String::from_utf8_lossy(&fs::read(entry.path().join("cmdline")).ok()?).into_owned();
        let is_in_directory =
            fs::read_link(entry.path().join("cwd")).is_ok_and(|cwd| cwd.starts_with(&directory));
        (is_in_directory || command_line.contains(directory.to_str()?)).then_some((pid, command_line))
    };
    fs::read_dir("/proc").unwrap().filter_map(describe).collect()
}

#[track_caller]
fn wait_until_no_process(env: &TestEnv) {
    let deadline = Instant::now() + TIMEOUT;
    while let processes = list_processes(env)
        && !processes.is_empty()
    {
        assert!(Instant::now() < deadline, "still running: {processes:?}");
        std::thread::sleep(Duration::from_millis(20));
    }
}

fn list_session_files(env: &TestEnv) -> Vec<PathBuf> {
    fs::read_dir(env.get_path("home/sessions")).unwrap().map(|entry| entry.unwrap().path()).collect()
}

#[test]
fn approvals_from_other_processes_reuse_session() {
    let plan =
        "use_database('staging')\nclear_table(f'users_{count_rows()}')\nclear_table(f'{count_rows()}')";
    let env = create_database_env(plan);
    let waiting = env.run_plan(&[], 3);
    let get_mode = |path: &PathBuf| path.metadata().unwrap().permissions().mode() & 0o777;
    let modes: Vec<_> = list_session_files(&env).iter().map(get_mode).collect();
    assert_eq!(modes, [0o600, 0o600]);
    let waiting = env.decide_all("approve", &waiting, &[], 3);
    env.decide_all("approve", &waiting, &[], 0);
    assert_eq!(list_cleared_databases(&env), ["staging", "staging"]);
    wait_until_no_process(&env);
    assert_eq!(list_session_files(&env), Vec::<PathBuf>::new());
}

#[test]
fn interactive_approval_reuses_session() {
    let env = create_database_env(CLEAR_STAGING_PLAN);
    env.open_terminal(RUN_PLAN).expect("Send it?").enter("y").assert_exit(0);
    assert_eq!(list_cleared_databases(&env), ["staging"]);
    wait_until_no_process(&env);
}

#[test]
fn denial_or_cancellation_closes_retained_session() {
    let env = create_database_env(CLEAR_STAGING_PLAN);
    let waiting = env.run_plan(&[], 3);
    assert!(!list_processes(&env).is_empty());
    env.decide_all("deny", &waiting, &[], 1);
    wait_until_no_process(&env);

    let waiting = env.run_plan(&[], 3);
    env.run_json(&["cancel", as_str(&waiting["run"])], 0);
    wait_until_no_process(&env);
    assert!(list_cleared_databases(&env).is_empty() && list_session_files(&env).is_empty());
}

#[test]
fn idle_timeout_requires_approval_and_stateless_flag_is_saved() {
    let env = set_server_key(create_database_env(CLEAR_STAGING_PLAN), "session_idle_seconds", json!(0.2));
    let waiting = env.run_plan(&[], 3);
    wait_until_no_process(&env);
    let blocked = env.decide_all("approve", &waiting, &[], 3);
    assert_eq!((get_question_kind(&blocked), list_cleared_databases(&env).len()), ("session_lost", 0));

    env.decide_all("approve", &blocked, &["--stateless"], 0);
    assert_eq!(env.read_config()["mcpServers"]["app"]["stateful"], false);
    let waiting = env.run_plan(&[], 3);
    assert_eq!(list_session_files(&env), Vec::<PathBuf>::new());
    env.decide_all("approve", &waiting, &[], 0);
}

#[test]
fn killed_session_keeper_terminates_server_and_run_requires_approval() {
    let env = create_database_env(CLEAR_STAGING_PLAN);
    let waiting = env.run_plan(&[], 3);
    let keeper =
        list_processes(&env).into_iter().find(|(_, command_line)| command_line.contains("keep-session"));
    kill_process(keeper.unwrap().0, Signal::KILL).unwrap();
    wait_until_no_process(&env);
    let blocked = env.decide_all("approve", &waiting, &[], 3);
    assert_eq!(get_question_kind(&blocked), "session_lost");
    env.decide_all("deny", &blocked, &[], 1);
    assert!(list_cleared_databases(&env).is_empty() && list_session_files(&env).is_empty());
}

#[test]
fn read_retry_on_restarted_server_requires_approval() {
    let env = create_database_env("use_database('staging')\nreturn count_rows_after_crash()");
    let blocked = env.run_plan(&[], 3);
    assert_eq!(get_question_kind(&blocked), "session_lost");
    assert_eq!(env.decide_all("approve", &blocked, &[], 0)["value"], 900);

    assert_eq!(create_database_env("return count_rows_after_crash()").run_plan(&[], 0)["value"], 900);
}

#[test]
fn http_session_is_retained_until_run_ends() {
    let env = create_database_env(CLEAR_STAGING_PLAN);
    let mut command = Command::new("python3");
    let log_path = env.get_path("app.ledger.jsonl");
    let server =
        Listener::spawn("http", command.arg(get_repo_path(SERVER_SCRIPT)).arg(log_path).arg("--http"));
    let env = env.with_setting(&["mcpServers", "app"], json!({"url": server.ready_line}));
    env.decide_all("approve", &env.run_plan(&[], 3), &[], 0);
    let expected =
        ["clear_table", "end_session"].map(|tool| format!(r#"effect {tool} {{"database":"staging"}}"#));
    assert_eq!(env.read_server_log("app"), expected);

    let env = set_server_key(env, "session_idle_seconds", json!(1e-6));
    assert_eq!(get_question_kind(&env.decide_all("approve", &env.run_plan(&[], 3), &[], 3)), "session_lost");
}

#[test]
fn approval_from_other_directory_uses_original_directory_and_config() {
    let env = create_database_env("write_file('notes.txt')");
    let [first, second] = ["first", "second"].map(|name| env.get_path(name));
    [&first, &second].into_iter().for_each(|directory| fs::create_dir(directory).unwrap());
    fs::write(second.join("planrail.json"), "another project's config").unwrap();
    let start_run = || {
        let args = ["run", "--plan", "../plan.py", "--config", "../planrail.json"];
        run_json(env.build_command(&args).current_dir(&first), 3)
    };
    run_json(create_approve_command(&env, &start_run()).current_dir(&second), 0);
    assert!(first.join("notes.txt").exists());

    let waiting = start_run();
    fs::remove_dir_all(&first).unwrap();
    let mut approve = create_approve_command(&env, &waiting);
    let blocked = run_json(approve.args(["--config", "../planrail.json"]).current_dir(&second), 3);
    assert_eq!(get_question_kind(&blocked), "server_changed");
    assert!(!second.join("notes.txt").exists());
}

#[test]
fn changed_server_definition_requires_approval() {
    let env =
        set_server_key(create_database_env("clear_table('users')"), "env", json!({"DATABASE": "${TARGET}"}));
    for target in ["staging-7f3a9c", "production"] {
        let waiting = run_json(env.build_command(RUN_PLAN).env("TARGET", "staging-7f3a9c"), 3);
        let cleared_count = list_cleared_databases(&env).len();
        let blocked = run_json(create_approve_command(&env, &waiting).env("TARGET", "production"), 3);
        let actual = (get_question_kind(&blocked), list_cleared_databases(&env).len());
        assert_eq!(actual, ("server_changed", cleared_count));
        run_json(create_approve_command(&env, &blocked).env("TARGET", target), 0);
        assert_eq!(list_cleared_databases(&env).last().unwrap(), target);
    }
    let journal = fs::read(env.get_path("home/journal.db")).unwrap();
    assert!(!String::from_utf8_lossy(&journal).contains("7f3a9c"));
}

#[test]
fn retained_session_survives_approval_with_other_server_definition() {
    let env =
        set_server_key(create_database_env(CLEAR_STAGING_PLAN), "env", json!({"TOKEN": "${USER_TOKEN}"}));
    let waiting = run_json(env.build_command(RUN_PLAN).env("USER_TOKEN", "requester"), 3);
    let blocked = run_json(create_approve_command(&env, &waiting).env("USER_TOKEN", "approver"), 3);
    assert_eq!(get_question_kind(&blocked), "server_changed");
    run_json(create_approve_command(&env, &blocked).env("USER_TOKEN", "requester"), 0);
    assert_eq!(list_cleared_databases(&env), ["staging"]);
}

#[test]
fn classify_proposes_and_saves_stateful() {
    let env = create_database_env("").with_server("rig", &[]).with_rig_setting("stateful", Json::Null);
    let env = env.with_model([r#"{"reads": [], "stateless": ["rig"]}"#]);
    let classified = env.run_json(&["tools", "--classify", "--yes"], 0);
    let expected = json!([{"server": "app", "stateful": true}, {"server": "rig", "stateful": false}]);
    assert_eq!(classified["servers"], expected);
    let servers = &env.read_config()["mcpServers"];
    assert_eq!([&servers["app"]["stateful"], &servers["rig"]["stateful"]], [true, false]);
    assert_eq!(env.run_json(&["tools", "--classify", "--yes"], 0)["servers"], json!([]));
}

#[tokio::test]
async fn write_by_another_run_during_a_wait_requires_approval() {
    let env = create_database_env(CLEAR_STAGING_PLAN);
    let config = Config::load(env.get_path("planrail.json")).unwrap();
    let engine = Engine::builder().config(config).home(env.get_path("home")).build().unwrap();
    let select_live_database = async || engine.run(Job::plan("use_database('live')")).await.unwrap();
    let approve = |question: &Question| vec![(question.id.clone(), Decision::Approve)];
    let assert_conflict = |questions: &[Question]| {
        assert_eq!(questions[0].kind, QuestionKind::SessionLost);
        assert!(json!(questions).to_string().contains("another run has written to server `app`"));
    };

    let waiting = engine.run(Job::plan(CLEAR_STAGING_PLAN)).await.unwrap();
    select_live_database().await;
    let run = engine.decide(&waiting.run.0, approve(&waiting.waiting[0])).await.unwrap();
    assert_conflict(&run.outcome().await.unwrap().waiting);

    let first_turn = engine.run(Job::plan("use_database('staging')")).await.unwrap();
    select_live_database().await;
    let job = Job::plan("clear_table('users')").allow("clear_table").continues(first_turn.run.0);
    assert_conflict(&engine.run(job).await.unwrap().waiting);

    let mut run = engine.start(Job::plan(CLEAR_STAGING_PLAN)).await.unwrap();
    let mut kinds = Vec::new();
    while let Some(update) = run.next().await {
        let Update::Waiting(questions) = update else { continue };
        assert!(list_cleared_databases(&env).is_empty());
        kinds.push(questions[0].kind);
        select_live_database().await;
        run.decide(approve(&questions[0])).await.unwrap();
    }
    assert_eq!(kinds, [QuestionKind::Approval, QuestionKind::SessionLost]);

    let first_turn = engine.run(Job::plan("use_database('staging')")).await.unwrap();
    engine.run(Job::plan("no_such_tool(").continues(&first_turn.run.0)).await.unwrap_err();
    engine
        .run(Job::plan("clear_table('users')").allow("clear_table").continues(first_turn.run.0))
        .await
        .unwrap();
    assert_eq!(list_cleared_databases(&env), ["live", "staging"]);
    engine.shutdown().await;
}
