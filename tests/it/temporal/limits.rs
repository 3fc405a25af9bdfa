//! Runs that exceed Temporal's payload and history limits.

use super::*;

#[test]
fn wide_plan_and_10_mb_result_complete() {
    let call_count: u64 = if is_full_size() { 20_000 } else { 2_500 };
    let server = DevServer::start(&[]);
    let env = TemporalEnv::new(Some(&server), json!({"limits": {"tool_calls": call_count}}));
    let _worker = env.start_worker(&[]);

    let wide = env.run_plan(&format!("return sum([echo(i) for i in range({call_count})])"), &[]);
    assert_eq!(wide.value(), call_count * (call_count - 1) / 2);
    assert_eq!(env.get_calls("echo").len() as u64, call_count);
    let report = env.run_cli(&["show", wide.run_id()]).json;
    assert_eq!(report["calls"].as_array().unwrap().len() as u64, call_count);
    println!(
        "{call_count} calls in {} s and {} histories",
        wide.json["seconds"],
        server.count_executions(wide.run_id())
    );

    let large = env.run_plan("return echo('0123456789' * 1000000)", &[]);
    assert!(*large.value() == "0123456789".repeat(1_000_000));
    wait_until(|| env.run_cli(&["runs", "--limit", "1"]).json[0]["value"] == *large.value());

    // Each result is below the payload limit, but their total exceeds the gRPC message limit.
    let many =
        env.run_plan("return sum([len(echo(str(i % 10) * 400000 + str(i))) for i in range(10, 30)])", &[]);
    assert_eq!(many.value(), 20 * 400_002);
}

#[test]
fn long_run_continues_as_new() {
    let server =
        DevServer::start(&["limit.historyCount.suggestContinueAsNew=60", "limit.historyCount.error=700"]);
    let env = TemporalEnv::new(Some(&server), json!({"tools": {"put": {"allow": true}}}));
    let _worker = env.start_worker(&[]);
    let plan = "for i in range(40):\n    put(f'k{i}', echo(i))\nsend_email('a@example.com', 'half')\n\
                for i in range(40, 50):\n    put(f'k{i}', i)\nreturn sum([get(f'k{i}') for i in range(50)])";
    let done = env.decide(&env.run_plan(plan, &[]), "approve", &[]);
    assert_eq!(done.value(), 1225);
    assert_eq!(["put", "echo", "get", "send_email"].map(|tool| env.get_calls(tool).len()), [50, 40, 50, 1]);
    assert_eq!(done.json["usage"]["tool_calls"], 141);
    wait_until(|| server.count_executions(done.run_id()) > 5);
    wait_until(|| env.run_cli(&["runs"]).json.as_array().unwrap().len() == 1);
    assert_eq!(env.run_cli(&["show", done.run_id()]).json["value"], 1225);
}

#[test]
fn run_that_reached_a_limit_resumes_once_it_is_raised() {
    let server = DevServer::start(&[]);
    let create_config =
        |tool_calls: u32| json!({"tools": {"put": {"allow": true}}, "limits": {"tool_calls": tool_calls}});
    let env = TemporalEnv::new(Some(&server), create_config(3));
    let _worker = env.start_worker(&[]);
    let plan = "total = 0\nfor i in range(6):\n    if put(f'k{i}', i) == 'never':\n        break\n    total += i\nreturn total";
    let failed = env.run_plan(plan, &[]);
    failed.assert_error(1, "limit of 3");
    let resume = || env.run_cli(&["resume", failed.run_id()]);
    resume().assert_error(1, "limit of 3");

    env.write_config(create_config(10));
    assert_eq!(resume().value(), 15);
    assert_eq!(resume().value(), 15);
    assert_eq!(env.get_calls("put").len(), 6);
    assert_eq!(env.run_cli(&["show", failed.run_id()]).json["calls"].as_array().unwrap().len(), 6);
    wait_until(|| {
        env.run_cli(&["runs"]).json.as_array().unwrap().iter().map(|run| &run["status"]).eq([&json!("done")])
    });

    env.write_config(create_config(3));
    let failed = env.run_plan(plan, &[]);
    assert_eq!(env.run_cli(&["cancel", failed.run_id()]).json["error_kind"], "cancelled");
    env.write_config(create_config(10));
    env.run_cli(&["resume", failed.run_id()]).assert_error(1, "cancelled");
    assert_eq!(env.get_calls("put").len(), 9);
}
