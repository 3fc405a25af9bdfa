//! A server's questions, with the official Python SDK in each protocol era and on each transport.

use std::process::Command;

use planrail::{Config, Decision, Engine, Job, Outcome, Status};
use serde_json::{Value as Json, json};

use crate::real_servers::install_servers;
use crate::test_env::{ChildGuard, RUN_PLAN, TestEnv, get_repo_path};

const ERAS: [&str; 2] = ["legacy", "stateless"];
pub const WINDOW: &str = r#"{"side": "window"}"#;

/// Returns the `mcpServers` entry of `interactive_server.py` over stdio.
pub fn create_stdio_entry(era: &str) -> Json {
    let (python, script) =
        (install_servers().join("python/bin/python"), get_repo_path("tests/it/interactive_server.py"));
    json!({"command": python, "args": [script, "stdio", era], "startup_seconds": 120})
}

/// Creates an environment with the server `air`, whose writes are allowed.
fn create_env(transport: &str, era: &str) -> (TestEnv, Option<ChildGuard>) {
    let env = TestEnv::empty().with_allowed_tool("*book").with_file("effects.jsonl", "");
    let (mut entry, mut server) = (create_stdio_entry(era), None);
    entry["cwd"] = json!(env.get_path(""));
    if transport != "stdio" {
        let mut command = Command::new(entry["command"].as_str().unwrap());
        command.args([entry["args"][0].as_str().unwrap(), transport, era]).current_dir(env.get_path(""));
        let (guard, url) = ChildGuard::spawn_server(&mut command);
        (entry, server) = (json!({"type": transport, "url": url, "startup_seconds": 120}), Some(guard));
    }
    (env.with_setting(&["mcpServers", "air"], entry), server)
}

fn list_effects(env: &TestEnv) -> Vec<String> {
    env.read_file("effects.jsonl").lines().map(|line| serde_json::from_str(line).unwrap()).collect()
}

fn build_engine(env: &TestEnv) -> Engine {
    let config = Config::load(env.get_path("planrail.json")).unwrap();
    Engine::builder().home(env.get_path("home")).config(config).build().unwrap()
}

async fn decide(engine: &Engine, outcome: &Outcome, index: usize, decision: Decision) -> Outcome {
    assert_eq!(outcome.status, Status::Waiting, "{outcome:?}");
    let decisions = vec![(outcome.waiting[index].id.clone(), decision)];
    engine.decide(&outcome.run.0, decisions).await.unwrap().outcome().await.unwrap()
}

#[tokio::test]
async fn each_answer_reaches_the_call_that_asked() {
    let servers = [
        ("stdio", "legacy"),
        ("stdio", "stateless"),
        ("http", "legacy"),
        ("http", "stateless"),
        ("sse", "legacy"),
    ];
    for (transport, era) in servers {
        let (env, _server) = create_env(transport, era);
        let engine = build_engine(&env);
        let mut outcome = engine.run(Job::plan("return [quote(f) for f in ['A', 'B', 'C']]")).await.unwrap();
        assert_eq!(engine.servers().is_stateless("air"), era == "stateless");
        for (index, flight, side) in [(1, "B", "window"), (1, "C", "aisle"), (0, "A", "aisle")] {
            let args = outcome.waiting.get(index).map(|question| question.args.get()).unwrap_or_default();
            assert!(args.contains(&format!("Which seat on {flight}?")), "{transport} {era}: {outcome:?}");
            outcome =
                decide(&engine, &outcome, index, Decision::Resolve(json!({"side": side}).to_string())).await;
        }
        assert_eq!(outcome.value.unwrap().get(), r#"["A aisle","B window","C aisle"]"#);

        let mut outcome = engine.run(Job::plan("return rebook('D')")).await.unwrap();
        for answer in ["true", WINDOW] {
            outcome = decide(&engine, &outcome, 0, Decision::Resolve(answer.into())).await;
        }
        assert_eq!(outcome.status, Status::Done, "{transport} {era}: {outcome:?}");

        let outcome = engine.run(Job::plan("return book('E')")).await.unwrap();
        assert_eq!(decide(&engine, &outcome, 0, Decision::Resolve("null".into())).await.status, Status::Done);
        let outcome = engine.run(Job::plan("book('F')\nbook('G')")).await.unwrap();
        let outcome = decide(&engine, &outcome, 0, Decision::Deny { note: None }).await;
        assert_eq!(outcome.error_kind, Some(planrail::ErrorKind::Denied), "{outcome:?}");
        assert_eq!(list_effects(&env), ["D True window", "decline", "decline"]);
        engine.shutdown().await;
    }
}

#[test]
fn another_process_answers_after_the_call_timeout() {
    for era in ERAS {
        let (env, _) = create_env("stdio", era);
        let env = env.with_setting(&["limits", "call_seconds"], json!(3)).with_plan("return book('A')");
        let waiting = env.run_plan(&[], 3);
        let question = &waiting["waiting"][0];
        assert_eq!([&question["kind"], &question["tool"]], ["question", "air.book"]);
        assert_eq!(question["args"]["question"], "Which seat on A?");
        for answer in [r#"{"side": "roof"}"#, r#"{"side": "aisle", "count": 0}"#, r#"{"seat": 1}"#, "1"] {
            env.decide_all("resolve", &waiting, &["--value", answer], 2);
        }
        std::thread::sleep(std::time::Duration::from_secs(3));
        assert_eq!(env.decide_all("resolve", &waiting, &["--value", WINDOW], 0)["value"], "A window 1");
        assert_eq!(list_effects(&env), ["A window 1"]);
    }
}

#[test]
fn after_a_lost_session_a_read_repeats_and_a_write_asks() {
    for era in ERAS {
        let (env, _) = create_env("stdio", era);
        let env = env.with_setting(&["mcpServers", "air", "session_idle_seconds"], json!(0));
        let env = env.with_plan("seat = quote('A')\nreturn [seat, book('B')]");
        let second = env.decide_all("resolve", &env.run_plan(&[], 3), &["--value", WINDOW], 3);
        assert_eq!(second["waiting"][0]["args"]["question"], "Which seat on B?");
        let unknown = env.decide_all("resolve", &second, &["--value", WINDOW], 3);
        assert_eq!(
            (&unknown["waiting"][0]["kind"], list_effects(&env).len()),
            (&json!("unknown_outcome"), 0)
        );
        assert_eq!(
            env.decide_all("resolve", &unknown, &["--retry"], 0)["value"],
            json!(["A window", "B window 1"])
        );
        assert_eq!(list_effects(&env), ["B window 1"]);
    }
}

#[test]
fn terminal_prompts_for_each_field() {
    for transport in ["stdio", "http"] {
        let (env, _server) = create_env(transport, "legacy");
        let env = env.with_plan("return book('A')");
        let mut terminal = env.open_terminal(RUN_PLAN);
        terminal.expect("Which seat on A?").expect("count: an integer; default 1. How many seats");
        terminal.expect("What now? ").enter("a").expect("side: ").enter("roof");
        terminal.expect("one of window, aisle").expect("side: ").enter("aisle").expect("count: ").enter("2");
        terminal.assert_exit(0);
        assert_eq!(list_effects(&env), ["A aisle 2"]);
    }
}
