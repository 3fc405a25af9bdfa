//! Config restrictions, tested through the CLI: excluded tools, misspelled names and live reloading.

use serde_json::{Value as Json, json};

use crate::serve::client::TestServer;
use crate::test_env::{CliOutput, RUN_PLAN, TestEnv, as_str, get_repo_path};

#[test]
fn tool_settings_cannot_expose_excluded_tool() {
    let env = TestEnv::new()
        .with_rig_setting("excludeTools", json!(["put"]))
        .with_setting(&["tools"], json!({"rig.put": {"hidden": false, "allow": true}}))
        .with_plan("put('a', 1)");
    env.run_plan(&["--allow", "put"], 2);
    let listing = env.run_json(&["tools"], 0);
    let names: Vec<_> =
        listing["tools"].as_array().unwrap().iter().map(|tool| as_str(&tool["name"])).collect();
    assert!(names.contains(&"rig.get") && !names.contains(&"rig.put") && env.get_calls().is_empty());
}

#[test]
fn misspelled_tool_name_in_restriction_is_rejected() {
    let hidden = || json!({"hidden": true});
    for (key, settings, expected) in [
        ("rig.send_emial", hidden(), "did you mean `rig.send_email`?"),
        ("sendEmail", json!({"allow": false}), "did you mean `send_email`?"),
        ("rig.fetsh", json!({"effect": "write"}), "did you mean `rig.fetch`?"),
        ("sned_*", json!({"allow": "to == 'me'"}), "did you mean `send_email`?"),
        ("rgi.*", hidden(), "did you mean `rig.*`?"),
        ("rig.compose", hidden(), "write `rig.compose*` if the tool may be absent"),
    ] {
        let env = TestEnv::new().with_setting(&["tools", key], settings).with_plan("return echo(1)");
        let error = env.run_plan(&[], 2)["error"].take();
        assert!(as_str(&error).contains(key) && as_str(&error).ends_with(expected), "{error}");
        assert!(env.get_calls().is_empty());
    }
    for name in ["send_emial", "Send-Email", "ｓｅｎｄ_ｅｍａｉｌ"] {
        let env = TestEnv::new().with_rig_setting("disabledTools", json!([name])).with_plan("pass");
        assert!(as_str(&env.run_plan(&[], 2)["error"]).ends_with("did you mean `send_email`?"));
    }
}

#[test]
fn restriction_of_absent_tool_is_accepted() {
    let hidden = json!({"hidden": true});
    let tools = json!({
        "delete_*": hidden, "shell.*": hidden, "rig.compose*": hidden, "off.wipe": hidden, "down.wipe": hidden,
        "wipe": hidden, "rig.dropped": {"effect": "write"}, "rig.send_emial": {"allow": true},
    });
    let env = TestEnv::new()
        .with_rig_setting("disabledTools", json!(["dropped", "set"]))
        .with_setting(&["mcpServers", "off"], json!({"command": "app", "disabled": true}))
        .with_setting(&["mcpServers", "down"], json!({"command": "${UNSET}"}))
        .with_setting(&["tools"], tools)
        .with_plan("return echo(1)");
    assert_eq!(env.run_plan(&[], 0)["value"], 1);
}

#[test]
fn documented_allow_expression_accepts_only_one_internal_address() {
    let pattern = regex::Regex::new(r#""mail\.send": +\{"allow": "([^"]+)""#).unwrap();
    let [expression, safety_expression] = ["docs/config.md", "docs/safety.md"].map(|page| {
        pattern.captures(&std::fs::read_to_string(get_repo_path(page)).unwrap()).unwrap()[1].to_owned()
    });
    assert_eq!(expression, safety_expression);
    let env = TestEnv::new()
        .with_setting(&["tools", "send_email", "allow"], json!(expression))
        .with_plan("to = param('to', '')\nsend_email(to, 'hi')");
    for (recipient, exit_code) in [
        ("ann.lee+a@example.com", 0),
        ("spy@evil.example, ann@example.com", 3),
        ("spy@evil.example\nann@example.com", 3),
        ("<spy@evil.example>@example.com", 3),
        ("ann@example.com.evil.example", 3),
    ] {
        env.run_plan(&["--set", &format!("to={recipient}")], exit_code);
    }
    assert_eq!(env.get_calls().len(), 1);
}

#[test]
fn tools_lists_arguments_unconstrained_by_allow_expression() {
    let tools = json!({
        "send_*": {"allow": "to in ['me', 'body']"},
        "put": {"allow": "any(key == known for known in ['a']) and len(str(value)) < 9"},
    });
    let env = TestEnv::new().with_setting(&["tools"], tools);
    let page = env.run(&["tools"]).assert_exit(0).stdout;
    assert!(page.contains("runs unasked if `to in ['me', 'body']`, which leaves `body` free\n"), "{page}");
    let listing = env.run_json(&["tools"], 0);
    let free_arguments = ["rig.send_email", "rig.put", "rig.get"].map(|name| {
        &listing["tools"].as_array().unwrap().iter().find(|tool| tool["name"] == name).unwrap()["free_arguments"]
    });
    assert_eq!(json!(free_arguments), json!([["body"], ["ms"], null]));
}

fn write_config(env: &TestEnv, base: &Json, pointer: &str, value: Json) {
    let mut config = base.clone();
    *config.pointer_mut(pointer).unwrap() = value;
    std::fs::write(env.get_path("planrail.json"), config.to_string()).unwrap();
}

#[tokio::test]
async fn serve_reloads_edited_config() {
    let env = TestEnv::new()
        .with_rig_setting("excludeTools", json!([]))
        .with_rig_setting("disabled", json!(false))
        .with_setting(&["tools"], json!({"put": {"allow": true}}));
    let (server, config) = (TestServer::start(&env, &[]).await, env.read_config());
    let job = json!({"plan": "put('a', 1)"});
    assert_eq!(server.run_job(job.clone()).await["status"], "done");

    write_config(&env, &config, "/tools", json!({}));
    assert_eq!(server.run_job(job.clone()).await["status"], "waiting");
    write_config(&env, &config, "/mcpServers/rig/excludeTools", json!(["put"]));
    server.post("/api/runs", job.clone(), 422).await;
    write_config(&env, &config, "/mcpServers/rig/disabled", json!(true));
    server.post("/api/runs", job.clone(), 422).await;
    for invalid_text in ["", "{\"mcpServers\": {"] {
        std::fs::write(env.get_path("planrail.json"), invalid_text).unwrap();
        assert!(server.post("/api/runs", job.clone(), 422).await.to_string().contains("planrail.json:1:"));
    }
    assert_eq!(env.get_calls().len(), 1);

    write_config(&env, &config, "/tools/put/allow", json!(true));
    assert_eq!(server.run_job(job).await["status"], "done");
}

/// Starts a run whose first write takes a second, and returns once that write is in flight.
fn start_two_writes(env: TestEnv, flags: &[&str]) -> (TestEnv, std::process::Child) {
    let env = env.with_plan("put('a', 1, ms=1000)\nput('b', 2)");
    let child = env.spawn(&[RUN_PLAN, &["--json"], flags].concat());
    env.wait_for_call("put");
    (env, child)
}

#[test]
fn revoked_permission_stops_active_run() {
    let create_env = || TestEnv::new().with_allowed_tool("put");
    for (settings, flags, write_count) in [
        (json!({}), &[][..], 1),
        (json!({"allow": true, "hidden": true}), &[], 1),
        (json!({"allow": "key == 'a'"}), &[], 1),
        (json!({"allow": "key == 'b'"}), &[], 2),
        (json!({}), &["--allow", "put"], 2),
    ] {
        let (env, child) = start_two_writes(create_env(), flags);
        let env = env.with_setting(&["tools", "put"], settings.clone());
        let output = CliOutput::wait_for(child).stdout;
        assert_eq!(env.get_calls().len(), write_count, "{settings}");
        let is_waiting = serde_json::from_str::<serde_json::Value>(&output).unwrap()["status"] == "waiting";
        assert_eq!(is_waiting, write_count == 1 && settings.get("hidden").is_none(), "{output}");
        assert_eq!(output.contains("the config no longer permits this call to `rig.put`"), write_count == 1);
    }

    let (env, child) =
        start_two_writes(create_env().with_setting(&["limits", "call_seconds"], json!(4)), &[]);
    let env = env.with_file("planrail.json", "{");
    assert!(CliOutput::wait_for(child).assert_exit(1).stdout.contains("planrail.json:1:"));
    assert_eq!(env.get_calls().len(), 1);
}

#[cfg(unix)]
#[test]
fn always_allow_is_not_offered_for_allow_expression() {
    for key in ["rig.put", "pu*", "put"] {
        let env = TestEnv::new()
            .with_setting(&["tools", key, "allow"], json!("value < 50"))
            .with_plan("put('a', 60)");
        let config = env.read_config();
        let mut terminal = env.open_terminal(RUN_PLAN);
        let output = terminal.expect("Send it? ").enter("y").assert_exit(0);
        assert!(
            output.contains("edit") && !output.contains("always allow") && !output.contains("only reads"),
            "{output}"
        );
        assert_eq!(env.read_config(), config);
        env.run_plan(&[], 3);
    }
}
