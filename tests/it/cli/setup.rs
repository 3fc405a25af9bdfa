//! First use of the CLI: `init`, completions, the config search and a read-only home directory.

use std::fs;
use std::process::Stdio;

use serde_json::{Value as Json, json};

use crate::test_env::{CliOutput, TestEnv, as_str};

const SECRET: &str = "dummy-secret-value";

fn run_command(command: &mut std::process::Command) -> CliOutput {
    CliOutput::wait_for(command.stdout(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap())
}

fn run_in(env: &TestEnv, directory: &str, args: &[&str]) -> CliOutput {
    fs::create_dir_all(env.get_path(directory)).unwrap();
    run_command(env.build_command(args).current_dir(env.get_path(directory)))
}

/// Replaces the environment's config with a Cursor config in `HOME`, and returns the former.
fn move_servers_to_cursor_config(env: &TestEnv) -> Json {
    let config = env.read_config();
    let mut servers = config["mcpServers"].clone();
    servers["rig"]["env"] = json!({"API_KEY": SECRET});
    servers["rig"]["excludeTools"] = json!(["hotel"]);
    servers["rig"].as_object_mut().unwrap().remove("stateful");
    servers["broken"] = json!({"command": "./absent", "args": ["--token", SECRET]});
    servers["off"] = json!({"command": "./absent", "disabled": true});
    servers["gateway"] = json!({"command": "planrail", "args": ["mcp"]});
    fs::create_dir(env.get_path(".cursor")).unwrap();
    let cursor_config = json!({"mcpServers": servers, "model": {"name": "not Planrail's"}});
    fs::write(env.get_path(".cursor/mcp.json"), cursor_config.to_string()).unwrap();
    fs::remove_file(env.get_path("planrail.json")).unwrap();
    config
}

#[test]
fn init_references_servers_and_saves_classification_without_copying_keys() {
    let env =
        TestEnv::new().with_model([r#"{"reads": [], "stateless": ["rig"]}"#]).with_file(".claude.json", "{");
    let config = move_servers_to_cursor_config(&env);
    fs::create_dir(env.get_path("project")).unwrap();
    // The scripted model serves Chat Completions.
    let mut command = env.build_command(&["init", "--yes", "--json", "--model", "openai:scripted"]);
    command.env("OPENAI_API_KEY", SECRET).env("OPENAI_BASE_URL", as_str(&config["model"]["base_url"]));
    let output = run_command(command.current_dir(env.get_path("project"))).assert_exit(0);
    assert!(output.stderr.contains(".claude.json:1:") && !output.stderr.contains(SECRET), "{output}");
    let result = output.parse_json();
    let servers = result["servers"].as_array().unwrap().iter();
    let health: Vec<_> = servers.map(|it| (as_str(&it["name"]), it["error"].is_null())).collect();
    assert_eq!((health, &result["classified"]), (vec![("broken", false), ("rig", true)], &json!(true)));

    let text = env.read_file("project/planrail.json");
    assert!(!text.contains(SECRET) && text.contains(r#""from": "~/.cursor/mcp.json""#), "{text}");
    let loaded = run_in(&env, "project", &["tools", "--json"]).parse_json();
    let has_tool = |name| loaded["tools"].as_array().unwrap().iter().any(|tool| tool["name"] == name);
    assert!(
        has_tool("rig.flight") && !has_tool("rig.hotel") && text.contains(r#""stateful": false"#),
        "{text}"
    );

    assert!(run_in(&env, "project", &["init"]).assert_exit(2).stderr.contains("already exists"));
    assert_eq!(env.read_file("project/planrail.json"), text);
}

#[test]
fn init_without_servers_selects_model_by_api_key() {
    for (variable, expected) in [("ANTHROPIC_API_KEY", Some("anthropic")), ("UNRELATED_KEY", None)] {
        let env = TestEnv::empty();
        run_command(env.build_command(&["init"]).env(variable, SECRET)).assert_exit(0);
        let config = planrail::Config::load(env.get_path("planrail.json")).unwrap();
        assert_eq!(config.model.map(|model| model.provider).as_deref(), expected);
        assert!(config.servers.is_empty() && !env.read_file("planrail.json").contains(SECRET));
    }
}

#[test]
fn imported_server_combines_filters_and_missing_source_fails_only_that_server() {
    let env = TestEnv::new();
    move_servers_to_cursor_config(&env);
    let servers = json!({
        "rig": {"from": ".cursor/mcp.json", "excludeTools": ["flight"], "concurrency": 1},
        "off": {"from": ".cursor/mcp.json"},
        "no_entry": {"from": ".cursor/mcp.json"},
        "no_file": {"from": "absent.json"},
    });
    let env = env.with_setting(&["mcpServers"], servers);
    let config = planrail::Config::load(env.get_path("planrail.json")).unwrap();
    let rig = &config.servers["rig"];
    assert_eq!((rig.env["API_KEY"].as_str(), rig.concurrency.get()), (SECRET, 1));
    assert_eq!(
        ["hotel", "flight", "put"].map(|tool| rig.tool_filter.excludes("rig", tool)),
        [true, true, false]
    );
    assert_eq!(config.disabled_servers, ["off"]);
    for (name, expected) in [("no_entry", "has no such server"), ("no_file", "absent.json")] {
        assert!(config.servers[name].unavailable.as_ref().unwrap().contains(expected), "{name}");
    }
}

#[test]
fn unset_variable_in_model_fails_only_commands_that_use_the_model() {
    let env = TestEnv::new().with_model(["return flight('Delhi', 'Jaipur')", "Rs 4,200"]);
    let base_url = env.read_config()["model"]["base_url"].clone();
    let env = env.with_setting(&["model", "api_key"], json!("${UNSET}"));
    assert_eq!(env.run_json(&["run", "--plan", "trip.json"], 0)["value"], 36700);
    for flags in [&[][..], &["--model", "openai:other"]] {
        let outcome = env.run_json(&[&["run", "Price it"], flags].concat(), 2);
        assert!(as_str(&outcome["error"]).contains("the variable `UNSET` is not set"), "{outcome}");
    }
    assert!(env.get_requests().is_empty());

    let env =
        env.with_setting(&["model"], json!({"provider": "openai", "name": "${UNSET}", "base_url": base_url}));
    env.run_json(&["run", "Price it"], 2);
    env.run_json(&["run", "Price it", "--model", "openai:other"], 0);
}

#[test]
fn config_in_ancestor_directory_applies_with_its_relative_paths() {
    let env = TestEnv::new().with_setting(&["mcpServers", "rig", "args"], {
        json!([crate::test_env::get_repo_path("rig/tool_server.py"), "--ledger", "rig.ledger.jsonl"])
    });
    fs::create_dir_all(env.get_path("a/b")).unwrap();
    let env = env.with_file("a/b/nested.py", super::EMAIL_PLAN);
    let waiting = run_in(&env, "a/b", &["run", "--plan", "nested.py", "--json"]).assert_exit(3).parse_json();
    let approve = ["approve", as_str(&waiting["run"]), as_str(&waiting["waiting"][0]["id"])];
    run_in(&env, "a", &approve).assert_exit(0);
    assert_eq!(env.get_calls_to("send_email").len(), 1);
}

#[cfg(unix)]
#[test]
fn config_of_another_user_is_ignored_unless_named() {
    let env = TestEnv::new();
    if std::os::unix::fs::chown(env.get_path("planrail.json"), Some(65534), None).is_err() {
        return eprintln!("skipped: only root can change a file's owner");
    }
    for directory in ["nested", "."] {
        let output = run_in(&env, directory, &["tools", "--json"]).assert_exit(0);
        assert!(output.stderr.contains("belongs to another user"), "{output}");
        assert_eq!(output.parse_json()["servers"], json!([]));
    }
    assert_eq!(env.run_json(&["tools", "--config", "planrail.json"], 0)["servers"][0]["name"], "rig");

    std::os::unix::fs::chown(env.get_path(""), Some(65534), None).unwrap();
    assert_eq!(env.run_json(&["tools"], 0)["servers"][0]["name"], "rig");
    assert_eq!(run_in(&env, "nested", &["tools", "--json"]).parse_json()["servers"], json!([]));
}

#[cfg(target_os = "linux")]
#[test]
fn runs_and_show_read_a_read_only_home_directory() {
    use std::os::unix::fs::PermissionsExt;

    let env = TestEnv::new();
    let outcome = env.run_json(&["run", "--plan", "trip.json"], 0);
    let calls = env.get_calls();
    fs::create_dir(env.get_path("empty")).unwrap();
    let set_modes = |directory_mode, file_mode| {
        for (name, mode) in
            [("home/journal.db", file_mode), ("home", directory_mode), ("empty", directory_mode)]
        {
            fs::set_permissions(env.get_path(name), fs::Permissions::from_mode(mode)).unwrap();
        }
    };
    // Root bypasses file permissions unless it drops CAP_DAC_OVERRIDE.
    let prefix =
        if rustix::process::geteuid().is_root() { "setpriv --bounding-set=-dac_override" } else { "" };
    let run_unprivileged = |home: &str, args: &[&str]| {
        let mut command = std::process::Command::new("sh");
        command.args(["-c", &format!(r#"exec {prefix} "$@" --json"#), "sh", env!("CARGO_BIN_EXE_planrail")]);
        run_command(command.args(args).current_dir(env.get_path("")).env("PLANRAIL_HOME", env.get_path(home)))
    };
    for file_mode in [0o400, 0o600] {
        set_modes(0o500, file_mode);
        assert_eq!(run_unprivileged("home", &["runs"]).assert_exit(0).parse_json()[0]["run"], outcome["run"]);
        let report = run_unprivileged("home", &["show", as_str(&outcome["run"])]).assert_exit(0).parse_json();
        assert_eq!(report["value"], 36700);
    }
    for home in ["empty", "empty/absent"] {
        assert_eq!(run_unprivileged(home, &["runs"]).assert_exit(0).parse_json(), json!([]));
    }
    for home in ["home", "empty"] {
        let output = run_unprivileged(home, &["run", "--plan", "trip.json"]).assert_exit(1);
        assert!(output.stderr.contains("PLANRAIL_HOME"), "{output}");
    }
    assert_eq!(env.get_calls(), calls);
    set_modes(0o700, 0o600);
}

#[test]
fn goal_without_command_suggests_run() {
    let env = TestEnv::empty();
    let stderr = env.run(&["list my \x1b[2J files"]).assert_exit(2).stderr;
    assert!(
        stderr.contains("planrail run ") && stderr.contains("list my") && !stderr.contains('\x1b'),
        "{stderr}"
    );
    assert!(env.run(&["summarize", "this"]).assert_exit(2).stderr.contains("planrail run \"GOAL\""));
    assert!(env.run(&["aprove"]).assert_exit(2).stderr.contains("'approve'"));
}

#[cfg(unix)]
#[test]
fn bash_completion_script_completes_commands() {
    let script = TestEnv::empty().run(&["completions", "bash"]).assert_exit(0).stdout;
    let complete =
        "COMP_WORDS=(planrail appr); COMP_CWORD=1; _planrail planrail appr planrail; echo ${COMPREPLY[@]}";
    let env = TestEnv::empty().with_file("complete.sh", &(script + complete));
    let output = run_command(std::process::Command::new("bash").arg(env.get_path("complete.sh")));
    assert_eq!(output.assert_exit(0).stdout, "approve\n");
}

#[test]
fn server_from_user_level_file_gets_project_workspace() {
    let env = TestEnv::new();
    let mut entry = env.read_file("planrail.json").parse::<Json>().unwrap()["mcpServers"]["rig"].clone();
    entry["args"] = json!([entry["args"][0], "--ledger", "${workspaceFolder}/calls.jsonl"]);
    [".cursor", "project"].iter().for_each(|name| fs::create_dir(env.get_path(name)).unwrap());
    fs::write(env.get_path(".cursor/mcp.json"), json!({"mcpServers": {"rig": entry}}).to_string()).unwrap();
    let config = json!({"mcpServers": {"rig": {"from": "~/.cursor/mcp.json"}}});
    fs::write(env.get_path("project/planrail.json"), config.to_string()).unwrap();
    run_in(&env, "project", &["tools"]).assert_exit(0);
    assert!(env.get_path("project/calls.jsonl").exists() && !env.get_path("calls.jsonl").exists());
}
