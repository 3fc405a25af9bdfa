//! Regression tests for bugs reported against other agent frameworks, each with a minimal input.

#[cfg(unix)]
use rustix::process::{Pid, Signal, kill_process};
use serde_json::{Value as Json, json};

use crate::cli::EMAIL_PLAN;
use crate::test_env::{CliOutput, TestEnv, as_str, get_question_id};

fn format_json_plan(steps: &[(&str, &str, Json)]) -> String {
    Json::from_iter(steps.iter().map(|(id, tool, args)| json!({"id": id, "tool": tool, "args": args})))
        .to_string()
}

#[track_caller]
fn assert_order(env: &TestEnv, first: &str, second: &str) {
    let call_log = env.read_call_log();
    let [first, second] = [first, second].map(|line| call_log.iter().position(|it| it.starts_with(line)));
    assert!(first.is_some() && first < second, "{call_log:#?}");
}

mod side_effects {
    use super::*;

    fn kill_during_write() -> (TestEnv, Json) {
        let env = TestEnv::new().with_plan("return put('line', 1, ms=3000)");
        let mut child = env.spawn(&["run", "--plan", "plan.py", "--allow", "put"]);
        env.wait_for_call("put");
        child.kill().unwrap();
        child.wait().unwrap();
        let runs = env.run_json(&["runs"], 0);
        let waiting = env.run_json(&["resume", as_str(&runs[0]["run"])], 3);
        assert_eq!((as_str(&waiting["waiting"][0]["kind"]), env.get_calls().len()), ("unknown_outcome", 1));
        (env, waiting)
    }

    #[test]
    fn interrupted_write_is_not_resent_without_decision() {
        let (env, waiting) = kill_during_write();
        insta::assert_snapshot!(env.run(&["resume", as_str(&waiting["run"])]), @r#"
        exit 3
        --- stdout
        --- stderr
        Waiting · [TIME] · 1 tool call · run [RUN]

        Outcome unknown: sent, but no answer came · asked just now

          [ID] rig.put  line 1
            key = "line"
            value = 1
            ms = 3000
            · the call was sent, and it is not known whether it took effect: Planrail stopped before the answer came

        If it took effect, give its result as JSON:
          planrail resolve [RUN] [ID] --value null
        If it did not, send it again:
          planrail resolve [RUN] [ID] --retry
        "#);
        assert_eq!(env.decide_all("resolve", &waiting, &["--value", "-5"], 0)["value"], -5);
        assert_eq!(env.get_calls().len(), 1);
    }

    #[test]
    fn resolve_with_retry_resends_interrupted_write() {
        let (env, waiting) = kill_during_write();
        assert_eq!(env.decide_all("resolve", &waiting, &["--retry"], 0)["value"], "stored");
        assert_eq!(env.get_calls().len(), 2);
    }

    #[test]
    fn replan_does_not_repeat_completed_write() {
        let plan = |city| format!("put('charge', 70)\nreturn hotel('{city}', 1)");
        let env = TestEnv::new().with_model([plan("Agra"), plan("Jaipur"), "Booked".into()]);
        assert_eq!(env.run_json(&["run", "Book it", "--allow", "put"], 0)["value"], 5000);
        assert_eq!(env.get_calls_to("put").len(), 1);
    }

    #[test]
    fn write_concurrent_with_question_is_sent_once() {
        let env =
            TestEnv::new().with_plan("send_email('a@example.com', 'hi')\nreturn ask_user('Which city?')");
        let waiting = env.run_plan(&["--allow", "send_email"], 3);
        assert_eq!(env.decide_all("resolve", &waiting, &["--value", "\"Jaipur\""], 0)["value"], "Jaipur");
        assert_eq!(env.run_json(&["resume", as_str(&waiting["run"])], 0)["value"], "Jaipur");
        assert_eq!(env.get_calls().len(), 1);
    }
}

mod false_success {
    use super::*;

    #[test]
    fn tool_error_fails_step_and_is_sent_to_replanner() {
        let env = TestEnv::new().with_model(["return echo(flaky('disk', 9))", "give_up('the disk is full')"]);
        assert_eq!(env.run_json(&["run", "Copy it"], 1)["status"], "failed");
        assert_eq!(env.get_calls_to("echo"), [""; 0]);
        let last_message = env.get_requests()[1]["messages"].as_array().unwrap().last().unwrap().to_string();
        assert!(last_message.contains("flaky('disk', 9)") && last_message.contains("fail"), "{last_message}");
    }

    #[test]
    fn provider_error_fails_run() {
        let env = TestEnv::new().with_model([json!({"status": 400, "message": "no such model"})]);
        let output = env.run(&["run", "Price it", "--json"]).assert_exit(1);
        assert_eq!(output.parse_json()["status"], "failed");
        assert!(output.stderr.contains("no such model"), "{output}");
    }

    #[test]
    fn answer_without_tool_calls_has_warning_note() {
        let env = TestEnv::new().with_model(["return 'Ticket 42 now exists'", "Ticket 42 now exists"]);
        let output = env.run(&["run", "Create a ticket", "--json"]);
        assert!(output.stderr.to_lowercase().contains("no tool ran"), "{output}");
        assert!(output.parse_json()["notes"].to_string().to_lowercase().contains("no tool ran"), "{output}");
    }
}

mod approvals {
    use super::*;

    #[test]
    fn approval_sends_displayed_arguments() {
        let env = TestEnv::new().with_plan("put('pay', echo(70))");
        let waiting = env.run_plan(&[], 3);
        assert_eq!(waiting["waiting"][0]["args"], json!({"key": "pay", "value": 70}));

        let env = env.with_plan("put('pay', echo(71))");
        let other = env.run_plan(&[], 3);
        env.run_json(&["approve", as_str(&other["run"]), get_question_id(&waiting)], 2);
        env.decide_all("approve", &waiting, &[], 0);
        assert_eq!(env.get_calls_to("put"), [r#"put {"key":"pay","value":70}"#]);
    }

    #[test]
    fn duplicate_step_id_is_rejected_before_approval() {
        let put = |key| ("s1", "put", json!({"key": key, "value": 1}));
        let rejected =
            TestEnv::new().with_plan(&format_json_plan(&[put("archive"), put("purge")])).run_plan(&[], 2);
        let names_id = as_str(&rejected["error"]).contains("`s1`");
        assert!(names_id && rejected["waiting"] == json!([]), "{rejected}");
    }

    #[test]
    fn partial_approval_sends_only_approved_call() {
        let env = TestEnv::new().with_plan("put('archive', 1)\nput('purge', 2)");
        let both = env.run_plan(&[], 3);
        let remaining = env.run_json(&["approve", as_str(&both["run"]), get_question_id(&both)], 3);
        assert_eq!(remaining["waiting"], json!([both["waiting"][1]]));
        assert_eq!(env.get_calls(), [r#"put {"key":"archive","value":1}"#]);
    }

    #[test]
    fn concurrent_approvals_send_one_call() {
        let env = TestEnv::new().with_plan(EMAIL_PLAN);
        let waiting = env.run_plan(&[], 3);
        let children =
            [(); 4].map(|()| env.spawn(&["approve", as_str(&waiting["run"]), get_question_id(&waiting)]));
        let mut codes = children.map(|child| CliOutput::wait_for(child).code.unwrap());
        codes.sort_unstable();
        assert_eq!((codes, env.get_calls().len()), ([0, 2, 2, 2], 1));
    }
}

mod malformed_replies {
    use super::*;

    fn assert_no_write(reply: Json) -> Json {
        let env = TestEnv::new().with_model_flags([reply], &["--repeat"]);
        let outcome = env.run_json(&["run", "Tidy up", "--allow", "put"], 1);
        assert_eq!(env.get_calls_to("put"), [""; 0]);
        outcome
    }

    #[test]
    fn truncated_reply_is_not_executed() {
        let outcome = assert_no_write(json!({"text": "put('logs', 1)\n", "finish_reason": "length"}));
        assert!(as_str(&outcome["error"]).contains("limit"), "{outcome}");
    }

    #[test]
    fn reply_with_unclosed_brackets_is_not_executed() {
        assert_no_write(json!(r#"[{"id":"s1","tool":"put","args":{"value":1,"key":"logs""#));
    }

    #[test]
    fn think_tags_are_stripped_only_outside_plan() {
        let plan = format_json_plan(&[
            ("a", "echo", json!({"value": "x <think> y"})),
            ("b", "echo", json!({"value": "#a!"})),
        ]);
        let env = TestEnv::new()
            .with_model([format!("<think>perhaps {{\"steps\":[]}}</think>{plan}"), "Done".into()]);
        assert_eq!(env.run_json(&["run", "Echo it"], 0)["value"], "x <think> y!");
    }
}

mod references {
    use super::*;

    fn run_echo_plan(values: &[(&str, Json)]) -> Json {
        let steps: Vec<_> = values.iter().map(|(id, value)| (*id, "echo", json!({"value": value}))).collect();
        TestEnv::new().with_plan(&format_json_plan(&steps)).run_plan(&[], 0)["value"].take()
    }

    #[test]
    fn substituted_text_is_not_expanded_again() {
        let steps = [("s1", json!("red")), ("s10", json!("blue ##s1")), ("s11", json!("#s1/#s10"))];
        assert_eq!(run_echo_plan(&steps), "red/blue #s1");
    }

    #[test]
    fn interpolated_string_depends_on_all_references() {
        assert_eq!(run_echo_plan(&[("a", json!(6)), ("b", json!(7)), ("c", json!("#a x #b"))]), "6 x 7");
    }

    #[test]
    fn arguments_retain_object_and_string_types() {
        let properties = json!({"object": {"type": "object"}, "string": {"type": "string"}});
        let tool = json!({"name": "take", "inputSchema": {"type": "object", "properties": properties}});
        let plan = [
            ("s1", "echo", json!({"value": {"tags": ["a"]}})),
            ("s2", "take", json!({"object": "#s1", "string": "[1]"})),
        ];
        let env = TestEnv::new()
            .with_catalog("other", &json!([tool]))
            .with_setting(&["tools", "take", "effect"], json!("read"))
            .with_plan(&format_json_plan(&plan));
        env.run_plan(&[], 0);
        assert_eq!(env.read_server_log("other")[0], r#"start take {"object":{"tags":["a"]},"string":"[1]"}"#);
    }
}

mod infeasible_plans {
    use super::*;

    #[test]
    fn give_up_reason_is_reported() {
        let env = TestEnv::empty()
            .with_server("rig", &["--only", "get"])
            .with_model(["give_up('no tool can send mail')"]);
        let outcome = env.run_json(&["run", "Mail this report"], 1);
        assert!(as_str(&outcome["error"]).contains("no tool can send mail"));
        assert_eq!(env.get_requests().len(), 1);
    }

    #[test]
    fn unknown_tool_has_bounded_repairs_and_sends_no_write() {
        let env =
            TestEnv::new().with_model_flags(["put('cases', list_orders(2))\npick_names()"], &["--repeat"]);
        env.run_json(&["run", "Pick names", "--allow", "put"], 1);
        let requests = env.get_requests();
        assert!((2..=4).contains(&requests.len()), "{}", requests.len());
        assert!(["`pick_names`", "list_orders"].iter().all(|name| requests[1].to_string().contains(name)));
        assert_eq!(env.get_calls_to("put"), [""; 0]);
    }

    #[test]
    fn every_step_of_failed_plan_has_terminal_state() {
        let env = TestEnv::new().with_plan("a = echo(1)\nb = hotel('Agra', 1)\nc = echo(b)");
        let report = env.run_json(&["show", as_str(&env.run_plan(&[], 1)["run"])], 0);
        let states = [0, 1, 2].map(|step| as_str(&report["plans"][0]["steps"][step]["state"]));
        assert_eq!(states, ["done", "failed", "skipped"]);
    }
}

mod catalogs {
    use super::*;

    fn create_read_tool(name: &str, schema: Json) -> Json {
        json!({"name": name, "inputSchema": schema, "annotations": {"readOnlyHint": true}})
    }

    #[test]
    fn recursive_schema_loads_and_validates_arguments() {
        let children = json!({"type": "array", "items": {"$ref": "#/properties/tree"}});
        let tree =
            json!({"type": "object", "properties": {"name": {"type": "string"}, "children": children}});
        let tools = json!([
            create_read_tool("plant", json!({"type": "object", "properties": {"tree": tree}})),
            create_read_tool("ping", json!({"type": "object"}))
        ]);
        let plan = |leaf| {
            format!(
                "ping()\nreturn plant(tree={{'name': 'a', 'children': [{{'children': [{{'name': {leaf}}}]}}]}})"
            )
        };
        let env = TestEnv::empty().with_catalog("rig", &tools).with_plan(&plan("'c'"));
        assert_eq!(env.run_plan(&[], 0)["value"]["tree"]["children"][0]["children"][0]["name"], "c");
        env.with_plan(&plan("[3]")).run_plan(&[], 2);
    }

    #[test]
    fn tool_without_properties_is_offered_and_called() {
        let replies = [json!({"tool_calls": [{"name": "ping", "arguments": {}}]}), json!("It is up")];
        let env = TestEnv::empty()
            .with_catalog("rig", &json!([create_read_tool("ping", json!({"type": "object"}))]))
            .with_model(replies);
        assert_eq!(env.run_json(&["run", "Is it up?", "--strategy", "react"], 0)["answer"], "It is up");
        assert_eq!(env.get_requests()[0]["tools"][0]["function"]["parameters"]["properties"], json!({}));
        assert_eq!(env.get_calls(), ["ping {}"]);
    }

    #[test]
    fn duplicate_tool_name_requires_server_prefix() {
        let env = TestEnv::empty().with_server("work", &[]).with_server("home", &[]).with_plan(EMAIL_PLAN);
        assert!(env.run_plan(&[], 2)["errors"].to_string().contains("work.send_email"));
        let env = env.with_plan(&format!("work.{EMAIL_PLAN}"));
        env.decide_all("approve", &env.run_plan(&[], 3), &[], 0);
        assert_eq!((env.read_server_log("work").len(), env.read_server_log("home").len()), (2, 0));
    }
}

mod scheduling {
    use super::*;

    #[test]
    fn dependency_chain_does_not_wait_for_independent_slow_step() {
        let env = TestEnv::new()
            .with_plan("a = echo(1, ms=100)\nb = get('slow', ms=4000)\nc = budget([echo(a)])\nreturn [b, c]");
        assert_eq!(env.run_plan(&[], 0)["value"], json!([null, 1]));
        assert_order(&env, "start get", "start budget");
        assert_order(&env, "end budget", "end get");
    }

    #[test]
    fn prompt_size_grows_at_most_linearly_with_chain_length() {
        let [short, long] = [10, 40].map(|length| {
            let chain =
                (1..=length).map(|step| format!("s{step} = echo(s{} + '.')\n", step - 1)).collect::<String>();
            let env = TestEnv::new()
                .with_model([format!("s0 = 'x' * 2048\n{chain}return len(s{length})"), "Done".into()]);
            env.run_json(&["run", "Pass it on"], 0);
            assert_eq!((env.get_calls().len(), env.get_requests().len()), (length, 2));
            env.get_requests().iter().map(|request| request.to_string().len()).sum::<usize>()
        });
        assert!(long <= 4 * short, "{short} bytes, then {long}");
    }
}

/// A plan whose write follows at least one second of computation in a debug build. Replace `COUNT` before use.
const COMPUTE_THEN_WRITE: &str = "total = 0\nfor i in range(COUNT):\n    total += i * i % 7\nput('k', total)";

#[test]
fn no_write_is_sent_after_time_limit_expires_during_computation() {
    for count in ["300000", "echo(300000)"] {
        let env = TestEnv::new()
            .with_rig_setting("trusted", json!(true))
            .with_setting(&["limits", "seconds"], json!(0.2))
            .with_plan(&COMPUTE_THEN_WRITE.replace("COUNT", count));
        let outcome = env.run_plan(&["--allow", "put"], 1);
        assert!(outcome["error"].as_str().unwrap().contains("`limits.seconds`"), "{outcome}");
        assert!(env.get_calls_to("put").is_empty(), "{count}");
    }
}

#[cfg(unix)]
#[test]
fn no_write_is_sent_after_signal_during_computation() {
    for (signal, exit_code) in [(Signal::TERM, 143), (Signal::HUP, 129)] {
        let env = TestEnv::new()
            .with_rig_setting("trusted", json!(true))
            .with_plan(&COMPUTE_THEN_WRITE.replace("COUNT", "echo(300000)"));
        let child = env.spawn(&["run", "--plan", "plan.py", "--allow", "put", "--json"]);
        env.wait_for_call("echo");
        std::thread::sleep(std::time::Duration::from_millis(100));
        kill_process(Pid::from_child(&child), signal).unwrap();
        let outcome = CliOutput::wait_for(child).assert_exit(exit_code).parse_json();
        assert!(env.get_calls_to("put").is_empty());
        env.run_json(&["resume", outcome["run"].as_str().unwrap()], 0);
        assert_eq!(env.get_calls_to("put").len(), 1);
    }
}

#[cfg(unix)]
#[test]
fn sighup_is_ignored_under_nohup() {
    let env = TestEnv::new().with_plan("return echo(7, ms=1000)");
    let mut command = std::process::Command::new("nohup");
    command.args([env!("CARGO_BIN_EXE_planrail"), "run", "--plan", "plan.py"]);
    command.current_dir(env.get_path("")).env("PLANRAIL_HOME", env.get_path("home"));
    let child =
        command.stdout(std::process::Stdio::piped()).stderr(std::process::Stdio::piped()).spawn().unwrap();
    env.wait_for_call("echo");
    kill_process(Pid::from_child(&child), Signal::HUP).unwrap();
    assert_eq!(CliOutput::wait_for(child).assert_exit(0).stdout, "7\n");
}
