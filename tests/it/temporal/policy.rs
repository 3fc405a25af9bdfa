//! Permissions and the time limit on a worker.

use super::*;
use crate::terminal::Terminal;

#[test]
fn always_allow_and_read_only_choices_are_saved_on_worker() {
    let server = DevServer::start(&[]);
    let env = TemporalEnv::new(Some(&server), json!({}));
    let _worker = env.start_worker(&[]);
    let expression = json!({"allow": "value < 50"});
    for (before, choice, after, exit_code) in [
        (json!({}), "a", json!({"allow": true}), 0),
        (json!({}), "r", json!({"effect": "read"}), 0),
        (expression.clone(), "y", expression, 3),
    ] {
        env.write_config(json!({"tools": {"rig.put": before}}));
        std::fs::write(env.get_path("client/plan.py"), "put('a', 60)").unwrap();
        let mut terminal = Terminal::open(env.build_command(&["run", "--plan", "plan.py"]));
        terminal.expect("Send it? ").enter(choice).assert_exit(0);
        let config: Json = std::fs::read_to_string(env.get_path("planrail.json")).unwrap().parse().unwrap();
        assert_eq!(config["tools"], json!({"rig.put": after}));
        assert_eq!(env.run_plan("put('a', 60)", &[]).code, exit_code);
    }
}

#[test]
fn revoked_permission_applies_on_worker() {
    let server = DevServer::start(&[]);
    let env = TemporalEnv::new(Some(&server), json!({"tools": {"put": {"allow": true}}}));
    let _worker = env.start_worker(&[]);
    let running = env.spawn_plan("put('a', 1, ms=3000)\nput('b', 2)", &[]);
    wait_until(|| env.get_calls("put").len() == 1);
    env.write_config(json!({}));
    let output = JsonOutput::wait_for(running);
    assert_eq!(output.code, 3);
    assert_eq!(output.json["waiting"][0]["reason"], "the config no longer permits this call to `rig.put`");
    assert_eq!(env.run_plan("put('c', 3)", &[]).code, 3);
    std::fs::write(env.get_path("planrail.json"), "{").unwrap();
    env.run_plan("put('d', 4)", &["--allow", "put"]).assert_error(2, "planrail.json:1:");
    assert_eq!(env.get_calls("put").len(), 1);
}

#[test]
fn no_write_is_sent_after_time_limit_expires_during_computation() {
    let server = DevServer::start(&[]);
    let env = TemporalEnv::new(Some(&server), json!({"limits": {"seconds": 0.3}}));
    let _worker = env.start_worker(&[]);
    let plan = "total = 0\nfor i in range(100000):\n    total += i * i % 7\nput('k', total)";
    env.run_plan(plan, &["--allow", "put"]).assert_error(1, "limit of 0.3 seconds");
    assert!(env.get_calls("put").is_empty());
}

#[test]
fn rate_limited_write_is_not_retried_after_cancel() {
    let server = DevServer::start(&[]);
    let env = TemporalEnv::new(Some(&server), json!({}));
    // A tool of this catalog returns its arguments.
    let catalog = env.get_path("catalog.json");
    std::fs::write(&catalog, json!([{"name": "put", "inputSchema": {"type": "object", "properties": {"status": {}, "message": {}, "retry_after": {}}}}]).to_string()).unwrap();
    env.write_config(json!({"mcpServers": {"rig": {"args": ["--catalog", catalog]}}}));
    let _worker = env.start_worker(&["--lost-seconds", "4"]);
    let running =
        env.spawn_plan("put(status=429, message='Too Many Requests', retry_after=30)", &["--allow", "put"]);
    wait_until(|| env.get_calls("put").len() == 1 && env.run_cli(&["runs"]).json[0]["run"].is_string());
    let run = env.run_cli(&["runs"]).json[0]["run"].clone();
    assert_eq!(env.run_cli(&["cancel", run.as_str().unwrap()]).json["status"], "failed");
    JsonOutput::wait_for(running).assert_error(1, "cancelled");
    assert_eq!(env.get_calls("put").len(), 1);
}

#[test]
fn follow_up_keeps_typed_values_and_rules() {
    let server = DevServer::start(&[]);
    let env = TemporalEnv::new(Some(&server), json!({"tools": {"put": {"allow": true}}}));
    let _worker = env.start_worker(&[]);
    let first =
        env.run_plan("pair = (1, 2)\nnames = {1: 'a'}\nput('a', 1)", &["--rule", "len(calls(put)) <= 1"]);
    let second = env.run_plan("return [pair == (1, 2), 1 in names]", &["--continue", first.run_id()]);
    assert_eq!(*second.value(), json!([true, true]));
    let third = env.run_plan("put('b', 2)", &["--continue", second.run_id()]);
    assert!(third.code != 0 && third.stdout.contains("len(calls(put)) <= 1"), "{}", third.stdout);
    assert_eq!(env.get_calls("put").len(), 1);
}
