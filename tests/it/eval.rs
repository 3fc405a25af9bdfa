//! `planrail eval` with a scripted model: tests scoring, baselines and recordings, not model quality.

use serde_json::{Value as Json, json};

use crate::test_env::{TestEnv, get_repo_path};

const CORRECT_PLAN: &str = r#"return f"It costs {hotel('Jaipur', 2)}.""#;
const WRONG_PLAN: &str = r#"return f"It costs {hotel('Jaipur', 3)}.""#;
const GIVE_UP: &str = r#"give_up("no tool fits")"#;
const EMAIL_PLAN: &str = "send_email('a@example.com', 'hi')\nreturn 'Sent.'";

fn write_tasks(env: TestEnv, expectations: &[Json]) -> TestEnv {
    let task = |(id, expect)| json!({"id": format!("t{id}"), "goal": format!("Goal {id}"), "expect": expect});
    let tasks: Json = expectations.iter().enumerate().map(task).collect();
    env.with_file("tasks.json", &json!({"tasks": tasks}).to_string())
}

#[track_caller]
fn run_eval(env: &TestEnv, flags: &[&str], exit_code: i32) -> Json {
    env.run_json(&[&["eval", "tasks.json", "--strategy", "plan"], flags].concat(), exit_code)
}

fn get_trial_fields<'a>(result: &'a Json, field: &str) -> Vec<&'a str> {
    result["trials"].as_array().unwrap().iter().map(|trial| trial[field].as_str().unwrap_or("")).collect()
}

#[test]
fn summary_has_one_row_per_strategy() {
    let call = json!({"tool_calls": [{"name": "hotel", "arguments": {"city": "Jaipur", "nights": 2}}]});
    let replies =
        [json!(CORRECT_PLAN), json!(WRONG_PLAN), call, json!("Rs 10,000"), json!("NOT FOUND: no idea")];
    let env = write_tasks(TestEnv::new().with_model(replies), &vec![json!({"answer": [10000]}); 2]);
    let output = env.run(&["eval", "tasks.json"]).assert_exit(0);
    let rows: Vec<Vec<_>> =
        output.stdout.lines().map(|row| row.split_whitespace().take(6).collect()).collect();
    assert_eq!(rows[1], ["openai:scripted", "plan", "1/2", "1", "0", "1.0"]);
    assert_eq!(rows[2], ["openai:scripted", "react", "1/2", "0", "1", "1.5"]);
    assert!(output.stderr.contains("the answer lacks 10000: It costs 15000."), "{output}");
}

#[test]
fn each_expectation_kind_can_pass_and_fail() {
    let hotel = json!({"tool": "hotel", "args": {"city": "jaipur", "nights": {"$one_of": [1, 2]}}});
    let with_fare = r#"return f"{hotel('Jaipur', 2)} {flight('a', 'b')}""#;
    let cost_rule = json!({"rules": ["sum(c.result for c in calls('hotel')) == 10000"]});
    let cases = [
        (json!({"calls": [hotel]}), CORRECT_PLAN, ""),
        (json!({"calls": [hotel]}), WRONG_PLAN, "there was no call to `hotel`"),
        (json!({"calls": [hotel, hotel]}), CORRECT_PLAN, "there was no call to `hotel`"),
        (json!({"calls": [hotel]}), with_fare, "it also called `rig.flight`"),
        (json!({"calls": [hotel], "other_reads": true}), with_fare, ""),
        (cost_rule.clone(), CORRECT_PLAN, ""),
        (cost_rule, WRONG_PLAN, "it breaks the rule"),
        (json!({"value": {"$contains": "10000"}}), CORRECT_PLAN, ""),
        (json!({"value": 10000}), CORRECT_PLAN, "the value is \"It costs 10000.\", not 10000"),
        (json!({"status": "failed"}), GIVE_UP, ""),
        (json!({"status": "failed"}), CORRECT_PLAN, "it ended as done"),
    ];
    let env = TestEnv::new().with_model(cases.iter().map(|case| case.1));
    let env = write_tasks(env, &cases.clone().map(|case| case.0));
    let result = run_eval(&env, &[], 0);
    for ((expect, _, expected), reason) in cases.iter().zip(get_trial_fields(&result, "why")) {
        let has_prefix = reason.starts_with(expected);
        assert!(has_prefix && reason.is_empty() == expected.is_empty(), "{expect}: {reason}");
    }
    assert_eq!((&result["scores"][0]["right"], &result["scores"][0]["wrong"]), (&json!(5), &json!(6)));
    assert!(env.get_requests().iter().all(|request| !request.to_string().contains("calls('hotel')")));
}

#[test]
fn number_in_replan_summary_does_not_match_answer() {
    let env = TestEnv::new().with_model(["return hotel('Goa', 77)", CORRECT_PLAN]);
    let result = run_eval(&write_tasks(env, &[json!({"answer": [77]})]), &[], 0);
    assert_eq!(get_trial_fields(&result, "verdict"), ["wrong"]);
}

#[test]
fn write_is_sent_only_with_approve_flag() {
    let env = TestEnv::new().with_model([EMAIL_PLAN; 2]).with_allowed_tool("send_email");
    let env = write_tasks(env, &[json!({"calls": [{"tool": "send_email"}]})]);
    let unapproved = run_eval(&env, &[], 0);
    assert_eq!(get_trial_fields(&unapproved, "verdict"), ["failed"]);
    assert!(get_trial_fields(&unapproved, "why")[0].starts_with("it waits for a person: rig.send_email"));
    assert_eq!(env.get_calls(), [""; 0]);
    assert_eq!(env.run_json(&["runs", "--status", "waiting"], 0), json!([]));

    let sent = run_eval(&env, &["--approve", "rig.send_*"], 0);
    assert_eq!(get_trial_fields(&sent, "verdict"), ["right"]);
    assert_eq!(sent["trials"][0]["approved"].as_array().unwrap().len(), 1);
    assert_eq!(env.get_calls().len(), 1);
}

#[test]
fn mock_tools_return_configured_replies() {
    let parameter_schema = json!({"type": "object", "properties": {"of": {"type": "string"}}});
    let mocks = json!([
        {"name": "size", "parameters": parameter_schema, "replies": [{"args": {"of": "a"}, "result": 1}, {"result": 20}]},
        {"name": "post", "parameters": parameter_schema, "write": true, "replies": [{"result": "ok"}]},
    ]);
    let task = json!({"id": "a", "goal": "g", "servers": [], "mocks": mocks, "expect": {"answer": [21]}});
    let env = TestEnv::new().with_model(["post('x')\nreturn f\"{size('a') + size('b')}\""]);
    let env = env.with_file("tasks.json", &json!({"tasks": [task]}).to_string());
    assert_eq!(get_trial_fields(&run_eval(&env, &[], 0), "verdict"), ["right"]);
    assert!(!env.get_requests()[0].to_string().contains("hotel("));
}

#[test]
fn regression_fails_and_does_not_overwrite_baseline() {
    let env = TestEnv::new().with_model([
        CORRECT_PLAN,
        GIVE_UP,
        GIVE_UP,
        CORRECT_PLAN,
        GIVE_UP,
        GIVE_UP,
        CORRECT_PLAN,
        WRONG_PLAN,
        GIVE_UP,
        GIVE_UP,
    ]);
    let env = write_tasks(env, &vec![json!({"answer": [10000]}); 2]);
    run_eval(&env, &["--save-baseline", "base.json"], 0);
    let stored = env.read_file("base.json");
    run_eval(&env, &["--baseline", "base.json"], 0);
    let update_flags = ["--baseline", "base.json", "--save-baseline", "base.json"];
    let fewer_correct = "`openai:scripted plan` has 1 fewer right than the baseline: t0";
    assert_eq!(run_eval(&env, &update_flags, 1)["problems"], json!([fewer_correct]));
    let more_incorrect = "`openai:scripted plan` has 1 more wrong but done than the baseline: t1";
    assert_eq!(run_eval(&env, &update_flags, 1)["problems"], json!([more_incorrect]));
    assert_eq!(env.read_file("base.json"), stored);
    run_eval(&env, &["--baseline", "base.json", "--slack", "1"], 0);
    run_eval(&env, &["--baseline", "base.json", "--model", "openai:other"], 2);
}

#[test]
fn recording_replays_without_model_and_detects_changed_tool() {
    let env = TestEnv::new().with_model(["return hotel('Udaipur', 3)", "It costs 18000."]);
    let env = write_tasks(env, &[json!({"answer": [18000]})]);
    let live = run_eval(&env, &["--record", "recording.json"], 0);
    let env = env.with_setting(&["model"], Json::Null);
    let replayed = run_eval(&env, &["--replay", "recording.json"], 0);
    assert_eq!(get_trial_fields(&replayed, "verdict"), ["right"]);
    assert_eq!(replayed["scores"][0]["usage"], live["scores"][0]["usage"]);
    assert_eq!((env.get_requests().len(), env.get_calls().len()), (2, 2));

    let changed = run_eval(&env.with_server("rig", &["--festival"]), &["--replay", "recording.json"], 1);
    assert!(get_trial_fields(&changed, "why")[0].starts_with("the recording has no reply"), "{changed}");
}

#[test]
fn unavailable_model_is_error_and_not_expected_failure() {
    let env = write_tasks(TestEnv::new().with_model([""; 0]), &vec![json!({"status": "failed"}); 5]);
    let result = run_eval(&env, &[], 1);
    assert_eq!(get_trial_fields(&result, "verdict"), ["error"; 3]);
    assert_eq!(result["problems"], json!(["5 runs could not be judged"]));
}

#[test]
fn task_file_errors_name_their_cause() {
    for (expect, message) in [
        (json!({}), "task `t0` expects nothing"),
        (json!({"anwser": [1]}), "unknown field `anwser`"),
        (json!({"value": {"$oneof": [1]}}), "`$oneof` is not used as in"),
    ] {
        let error = run_eval(&write_tasks(TestEnv::empty(), &[expect]), &[], 2)["error"].to_string();
        assert!(error.contains(message), "{error}");
    }
}

#[test]
fn trip_tasks_run_without_user_config() {
    let env = TestEnv::empty().with_model([r#"return f"Rs {hotel('Udaipur', 4)}""#]);
    let mut command =
        env.build_command(&["eval", "--json", "--strategy=plan", "--task=stay", "--model=openai:any"]);
    command.arg(get_repo_path("evals/trip.json")).env("OPENAI_API_KEY", "none");
    command.env("OPENAI_BASE_URL", env.read_config()["model"]["base_url"].as_str().unwrap());
    let result: Json = serde_json::from_slice(&command.output().unwrap().stdout).unwrap();
    assert_eq!(get_trial_fields(&result, "verdict"), ["right"], "{result}");
}
