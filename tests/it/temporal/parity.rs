//! Checks that each case has the same outcome with the local driver and with Temporal.

use super::*;

const TRIP_PLAN: &str = include_str!("../../../examples/plans/trip.json");
const TRIP_REPLAN: &str = include_str!("../../../examples/plans/trip-replan.json");
const EMAIL_PLAN: &str =
    "fare = flight('Delhi', 'Jaipur')\nsend_email('a@example.com', f'Rs {fare}')\nreturn fare";
const SLOW_WRITE: &str = "return put('k', 1, ms=600000)";

struct Case {
    name: &'static str,
    config: Json,
    replies: &'static [&'static str],
    run_commands: fn(&TemporalEnv) -> Vec<JsonOutput>,
    /// Each command's exit code, the last command's value, and the number of writes in the call log.
    expected: (&'static [i32], Json, usize),
}

fn run_and_decide(env: &TemporalEnv, plan: &str, command: &str, flags: &[&str]) -> Vec<JsonOutput> {
    let waiting = env.run_plan(plan, &[]);
    let decision_output = env.decide(&waiting, command, flags);
    vec![waiting, decision_output]
}

fn list_cases() -> Vec<Case> {
    let case =
        |name, run_commands, expected| Case { name, config: json!({}), replies: &[], run_commands, expected };
    let run_goal = |env: &TemporalEnv| vec![env.run_cli(&["run", "Price the trip"])];
    vec![
        Case {
            replies: &[TRIP_PLAN, "It costs Rs 36,700."],
            ..case("trip", run_goal, (&[0], json!(36700), 0))
        },
        Case {
            config: json!({"mcpServers": {"rig": {"args": ["--festival"]}}}),
            replies: &[TRIP_PLAN, TRIP_REPLAN, "It costs Rs 35,200."],
            ..case("replan", run_goal, (&[0], json!(35200), 0))
        },
        case("approval", |env| run_and_decide(env, EMAIL_PLAN, "approve", &[]), (&[3, 0], json!(4200), 1)),
        case("denial", |env| run_and_decide(env, EMAIL_PLAN, "deny", &[]), (&[3, 1], Json::Null, 0)),
        Case {
            config: json!({"tools": {"put": {"allow": true}}, "limits": {"call_seconds": 2}}),
            ..case(
                "unknown outcome",
                |env| run_and_decide(env, SLOW_WRITE, "resolve", &["--value", "\"stored\""]),
                (&[3, 0], json!("stored"), 1),
            )
        },
        case(
            "question",
            |env| run_and_decide(env, "return ask_user('How many?') * 2", "resolve", &["--value", "21"]),
            (&[3, 0], json!(42), 0),
        ),
        case("refused plan", |env| vec![env.run_plan("hotl('Jaipur')", &[])], (&[2], Json::Null, 0)),
        case(
            "rule",
            |env| {
                vec![env.run_plan(
                    "put('k', echo(9))",
                    &["--allow", "put", "--rule", "all(c.value < 5 for c in calls('put'))"],
                )]
            },
            (&[1], Json::Null, 0),
        ),
        case(
            "follow-up",
            |env| {
                let first = env.run_plan("return flight('Delhi', 'Jaipur')", &[]);
                let second = env.run_plan("return last_value + 1", &["--continue", first.run_id()]);
                vec![first, second]
            },
            (&[0, 0], json!(4201), 0),
        ),
        Case {
            config: json!({"limits": {"seconds": 5}}),
            ..case("time limit", |env| vec![env.run_plan("echo(1, ms=600000)", &[])], (&[1], Json::Null, 0))
        },
    ]
}

/// Runs `case` and returns each command's output, without ids and durations, and the logged calls.
fn run_case(case: &Case, server: Option<&DevServer>) -> Json {
    let env = TemporalEnv::new(server, case.config.clone());
    let _model = (!case.replies.is_empty()).then(|| {
        let ((model, model_config), mut config) = (env.start_model(case.replies), case.config.clone());
        config["model"] = model_config;
        env.write_config(config);
        model
    });
    let _worker = server.map(|_| env.start_worker(&[]));
    let outputs = (case.run_commands)(&env);

    let exit_codes: Vec<_> = outputs.iter().map(|output| output.code).collect();
    let (last, write_count) =
        (outputs.last().unwrap(), env.get_calls("put").len() + env.get_calls("send_email").len());
    let actual = (exit_codes.as_slice(), last.json["value"].clone(), write_count);
    assert_eq!(actual, case.expected, "{}: {}", case.name, last.stderr);

    let outcomes = outputs.into_iter().map(|JsonOutput { mut json, .. }| {
        for field in ["run", "conversation", "plan_name", "started", "seconds"] {
            json[field] = Json::Null;
        }
        for question in json["waiting"].as_array_mut().unwrap() {
            (question["id"], question["asked_at"]) = Default::default();
        }
        if json.get("errors").is_some() {
            // `error` contains the plan's random file name; `errors` has the same diagnostics.
            json["error"] = Json::Null;
        }
        json
    });
    let calls = ["flight", "hotel", "budget", "put", "send_email"].map(|tool| {
        let mut calls = env.get_calls(tool);
        calls.sort_by_key(Json::to_string);
        calls
    });
    json!({"outcomes": outcomes.collect::<Vec<_>>(), "calls": calls})
}

#[test]
fn local_and_temporal_runs_have_equal_outcomes() {
    let server = DevServer::start(&[]);
    for case in list_cases() {
        assert_eq!(run_case(&case, Some(&server)), run_case(&case, None), "{}", case.name);
    }
}
