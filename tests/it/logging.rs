//! The log on stderr: its levels, its formats, and what it omits.

use std::process::Stdio;

use serde_json::{Value as Json, json};

use crate::test_env::{CliOutput, RUN_PLAN, TestEnv, as_str};

fn run_with_filter(env: &TestEnv, flags: &[&str], filter: &str) -> CliOutput {
    let mut command = env.build_command(&[RUN_PLAN, &["--json"], flags].concat());
    command.env("RUST_LOG", filter).stdout(Stdio::piped()).stderr(Stdio::piped());
    CliOutput::wait_for(command.spawn().unwrap())
}

fn parse_entries(output: &CliOutput) -> Vec<Json> {
    output.stderr.lines().filter(|line| line.starts_with('{')).map(|line| line.parse().unwrap()).collect()
}

#[test]
fn flags_and_variable_select_the_level() {
    let env = TestEnv::new().with_plan("return hotel('Jaipur', 2)");
    for (flags, filter, expected) in [
        (&[][..], "", &[][..]),
        (&["-v"], "", &["a run is running", "a run is done"]),
        (&["-vv"], "", &["a server is ready", "a run is running", "a tool call ended", "a run is done"]),
        (&["-v"], "planrail_mcp=debug", &["a server is ready"]),
    ] {
        let output =
            run_with_filter(&env, &[flags, &["--log-format", "json"]].concat(), filter).assert_exit(0);
        let entries = parse_entries(&output);
        assert_eq!(entries.iter().map(|entry| as_str(&entry["message"])).collect::<Vec<_>>(), expected);
        assert!(
            entries.iter().filter_map(|entry| entry.get("run")).all(|run| *run == output.parse_json()["run"])
        );
    }
}

#[test]
fn log_has_no_secret_content_or_control_character() {
    let rejection = json!({"status": 400, "message": "bad key sk-dummy-0123456789 \u{202e}"});
    let script = r"printf 'first\033[2J\nforged %s\n' $API_TOKEN >&2; exit 1";
    let broken =
        json!({"command": "sh", "args": ["-c", script], "env": {"API_TOKEN": "tok-dummy-0123456789"}});
    let env = TestEnv::new()
        .with_model([rejection.clone(), rejection])
        .with_setting(&["model", "api_key"], json!("sk-dummy-0123456789"))
        .with_setting(&["mcpServers", "broken"], broken)
        .with_plan("return ask('PRIVATE', hotel('Jaipur', 2))");
    for format in ["text", "json"] {
        let output = run_with_filter(&env, &["--log-format", format], "trace").assert_exit(1);
        let is_entry = |line: &&str| line.starts_with("{\"timestamp") || line.starts_with("20");
        let log = output.stderr.lines().filter(is_entry).collect::<Vec<_>>().join("\n");
        for expected in
            ["a model call failed", "a server did not start", "forged <API_TOKEN>", "model_unavailable"]
        {
            assert!(log.contains(expected), "{expected}: {log}");
        }
        for omitted in ["dummy", "PRIVATE", "Jaipur", "\u{1b}", "\u{202e}", "hyper"] {
            assert!(!log.contains(omitted), "{omitted}: {log}");
        }
        assert_eq!(parse_entries(&output).is_empty(), format == "text");
    }
}
