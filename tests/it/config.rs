//! Config loading: Planrail's keys, other MCP clients' formats, and error messages.

mod restrictions;

use std::path::Path;

use planrail::config::{Config, ConfigError, ServerConfig, Transport, set_tool_settings};
use planrail::settings::{Access, Allow, ToolSettings};
use serde_json::json;

use crate::test_env::{TestEnv, get_repo_path};

fn load_config_at(directory: &Path, name: &str, text: &str) -> Result<Config, ConfigError> {
    let path = directory.join(name);
    std::fs::create_dir_all(path.parent().unwrap()).unwrap();
    std::fs::write(&path, text).unwrap();
    let environment = [("TOKEN", "dummy-${EMPTY}"), ("EMPTY", ""), ("PLANRAIL_INPUT_API_KEY", "typed")];
    Config::load_with(path, |name| environment.iter().find(|(key, _)| *key == name).map(|(_, v)| (*v).into()))
}

fn load_config(text: &str) -> Result<Config, ConfigError> {
    load_config_at(tempfile::tempdir().unwrap().path(), "planrail.json", text)
}

#[track_caller]
fn check_error(text: &str, expected: &str) {
    let Err(ConfigError::Invalid { problems, .. }) = load_config(text) else {
        panic!("expected an error for {text}")
    };
    assert_eq!(problems.iter().map(ToString::to_string).collect::<Vec<_>>().join("\n"), expected);
}

#[test]
fn planrail_specific_keys_are_loaded() {
    let config = load_config(
        r#"{"mcpServers": {"rig": {"command": "rig", "trusted": true, "concurrency": 4}, "web": {"command": "web"}},
            "model": "openai:small",
            "models": {"planner": {"provider": "openai", "name": "large", "api_key": "${TOKEN}"}},
            "tools": {"rig.send": {"allow": true, "content": ["body"]}},
            "rules": ["len(calls('send')) < 2"], "limits": {"replans": 1}, "on_waiting": ["notify", "${RUN}"]}"#,
    )
    .unwrap();
    let settings = config.settings();
    assert_eq!(settings.trusted, ["rig"]);
    assert_eq!(settings.tools["rig.send"].allow, Some(Allow::Flag(true)));
    assert_eq!((settings.rules.len(), settings.limits.replans, settings.limits.tool_calls), (1, 1, 1000));
    let servers = [&config.servers["rig"], &config.servers["web"]];
    assert_eq!(servers.map(|server| server.concurrency.get()), [4, 32]);
    assert!(!format!("{config:?}").contains("dummy"));
    assert_eq!(config.model.unwrap().name, "small");
    assert_eq!(config.models.planner.unwrap().api_key.unwrap(), "dummy-${EMPTY}");
    assert_eq!(config.on_waiting, ["notify", "${RUN}"]);
}

#[test]
fn claude_desktop_config_is_loaded() {
    let text = r#"{"globalShortcut": "", "preferences": {"menuBarEnabled": false}, "mcpServers": {
        "files": {"command": "npx", "args": ["-y", "C:\\Users", 8080], "env": {"DEBUG": true, "PORT": 1}},
        "off": {"command": "${UNSET}", "disabled": true, "autoApprove": [], "timeout": 60},
        "also off": {"url": "", "enabled": false}}}"#;
    let config = load_config(&format!("\u{feff}{}", text.replace('\n', "\r\n"))).unwrap();
    assert_eq!(config.servers.keys().collect::<Vec<_>>(), ["files"]);
    assert_eq!(config.servers["files"].args, ["-y", "C:\\Users", "8080"]);
    assert_eq!(json!(config.servers["files"].env), json!({"DEBUG": "true", "PORT": "1"}));
}

#[test]
fn claude_code_config_is_loaded() {
    let config = load_config(
        r#"{"mcpServers": {
            "api": {"type": "http", "url": "${BASE:-https://example.com}/mcp", "headers": {"X-Key": "${TOKEN}"},
                    "oauth": {"clientId": "id", "callbackPort": 8080}},
            "old": {"type": "sse", "url": "https://example.com/sse"},
            "sh": {"type": "stdio", "command": "sh", "args": ["${EMPTY}", "${EMPTY:-x}", "$${TOKEN} $A ${1} ${f%.c}"]}}}"#,
    )
    .unwrap();
    let api = &config.servers["api"];
    let expected = (Some("https://example.com/mcp"), "dummy-${EMPTY}");
    assert_eq!((api.url.as_deref(), &*api.headers["X-Key"]), expected);
    assert_eq!((api.oauth.client_id.as_deref(), api.oauth.callback_port), (Some("id"), Some(8080)));
    assert_eq!(config.servers["old"].transport, Some(Transport::Sse));
    assert_eq!(config.servers["sh"].args, ["", "x", "${TOKEN} $A ${1} ${f%.c}"]);
}

#[test]
fn cursor_config_is_loaded() {
    let directory = tempfile::tempdir().unwrap();
    let text = r#"{"mcpServers": {
        "local": {"command": "python", "args": ["${workspaceFolder}${/}s.py"], "cwd": "tools", "env": {"K": "${env:TOKEN}"}},
        "remote": {"url": "https://example.com/mcp", "auth": {"CLIENT_ID": "id", "scopes": ["read"]}}}}"#;
    let config = load_config_at(directory.path(), ".cursor/mcp.json", text).unwrap();
    let local = &config.servers["local"];
    assert_eq!(Path::new(&local.args[0]), directory.path().join("s.py"));
    let expected = (Some(directory.path().join("tools")), "dummy-${EMPTY}");
    assert_eq!((local.cwd.clone(), &*local.env["K"]), expected);
    assert_eq!(config.servers["remote"].oauth.scopes, ["read"]);
}

#[test]
fn vs_code_config_is_loaded() {
    let directory = tempfile::tempdir().unwrap();
    std::fs::write(directory.path().join(".env"), "\u{feff}# keys\nexport A=\"from file\"\r\nB=file\n")
        .unwrap();
    let text = r#"{
        // VS Code prompts for these.
        "inputs": [{"type": "promptString", "id": "api-key"}, {"id": "region", "default": "eu"}, {"id": "pin"}],
        "servers": {
            "a": {"command": "a", "args": ["${input:api-key}", "${input:region}", "${A}"], "dev": {"watch": "*"},
                  "envFile": "${workspaceFolder}/.env", "env": {"B": "own", "C": null},},
            "b": {"type": "http", "url": "${input:pin}", "gallery": true, "version": "1"},
        },
    }"#;
    let config = load_config_at(directory.path(), ".vscode/mcp.json", text).unwrap();
    let a = &config.servers["a"];
    assert_eq!(a.args, ["typed", "eu", "from file"]);
    let expected = (json!({"A": "from file", "B": "own"}), Some(directory.path()));
    assert_eq!((json!(a.env), a.cwd.as_deref()), expected);
    let reason = "`${input:pin}` has no value; set the variable `PLANRAIL_INPUT_PIN`";
    assert_eq!(config.servers["b"].unavailable.as_deref(), Some(reason));
}

#[test]
fn stateful_is_optional() {
    let config =
        load_config(r#"{"servers": {"a": {"command": "a", "stateful": false}, "b": {"command": "b"}}}"#)
            .unwrap();
    assert_eq!([config.servers["a"].stateful, config.servers["b"].stateful], [Some(false), None]);
}

/// Loads a server entry, with `env_file` as the content of `vars.env`.
fn load_server(entry: serde_json::Value, env_file: &str) -> ServerConfig {
    let directory = tempfile::tempdir().unwrap();
    std::fs::write(directory.path().join("vars.env"), env_file).unwrap();
    let text = json!({"mcpServers": {"app": entry}}).to_string();
    load_config_at(directory.path(), "planrail.json", &text).unwrap().servers.remove("app").unwrap()
}

#[test]
fn env_file_values_are_literal() {
    for (text, expected) in [
        ("pa$sword1", "pa$sword1"),
        ("$2b$12$abcdefgh", "$2b$12$abcdefgh"),
        ("${TOKEN} $TOKEN", "${TOKEN} $TOKEN"),
        (r#"{"a":1}"#, r#"{"a":1}"#),
        (r"C:\Users\nancy", r"C:\Users\nancy"),
        (r#""C:\Users\nancy\""#, r"C:\Users\nancy\"),
        (" Hello there ", "Hello there"),
        ("it's #1", "it's"),
        ("a#b=c", "a#b=c"),
        ("#fff", "#fff"),
        (r"'a\n # $b' # comment", r"a\n # $b"),
        (r#""a\n\"$b\"""#, "a\n\"$b\""),
        ("\"line 1\nline 2\"", "line 1\nline 2"),
        (r#""a" "b""#, r#""a" "b""#),
        ("", ""),
    ] {
        for newline in ["\n", "\r\n"] {
            let env_file = format!("# comment\n\nVALUE={text}\nexport NEXT = \"1\"").replace('\n', newline);
            let server = load_server(json!({"command": "app", "envFile": "vars.env"}), &env_file);
            assert_eq!(json!(server.env), json!({"NEXT": "1", "VALUE": expected}), "{text}");
        }
    }
}

#[test]
fn unset_variable_or_invalid_env_file_fails_only_its_server() {
    let unset = "the variable `UNSET` is not set; set it, or give a default with `${UNSET:-default}`";
    for (entry, env_file, expected) in [
        (json!({"url": "${UNSET}/mcp"}), "", unset),
        (json!({"url": "https://example.com", "headers": {"Authorization": "Bearer $UNSET"}}), "", unset),
        (json!({"command": "app", "env": {"A": "${UNSET}", "B": "$UNSET"}}), "", unset),
        (json!({"command": "app", "envFile": "vars.env"}), "A=1\n\nsecret\n", "line 3 is not `NAME=value`"),
        (
            json!({"command": "app", "envFile": "vars.env"}),
            "A=\"secret\nB=\"2\"",
            "line 1 has no closing quote",
        ),
        (json!({"command": "app", "envFile": "absent.env"}), "", "(os error 2)"),
    ] {
        let reason = load_server(entry, env_file).unavailable.unwrap();
        assert!(reason.ends_with(expected) && !reason.contains("secret"), "{reason}");
    }
    let env = TestEnv::new()
        .with_setting(&["mcpServers", "other"], json!({"command": "app", "env": {"A": "${UNSET}"}}));
    let outcome = env.with_plan("return flight('Pune', 'Goa')").run_plan(&[], 0);
    assert_eq!(outcome["value"], 4200);
    assert!(outcome["notes"][0].as_str().unwrap().ends_with(unset), "{outcome}");
}

#[test]
fn unbraced_variables_and_entry_env_references_are_expanded() {
    let env =
        json!({"A": "$TOKEN", "B": "Bearer $TOKEN", "C": "pa$TOKEN", "D": "$SYS/#", "E": "$2b$12$TOKEN"});
    let args = ["Authorization:${B}", "$TOKEN", "echo $TOKEN"];
    let server = load_server(json!({"command": "app", "args": args, "env": env}), "");
    let values: Vec<_> = server.env.values().collect();
    assert_eq!(values, ["dummy-${EMPTY}", "Bearer dummy-${EMPTY}", "pa$TOKEN", "$SYS/#", "$2b$12$TOKEN"]);
    assert_eq!(server.args, ["Authorization:Bearer dummy-${EMPTY}", "dummy-${EMPTY}", "echo $TOKEN"]);
}

#[cfg(unix)]
#[test]
fn servers_inherit_proxy_variables_without_credentials() {
    let script = r#"echo "$NO_PROXY,$http_proxy,$HTTPS_PROXY" > proxies; exec python3 "$0""#;
    let server = json!({"command": "sh", "args": ["-c", script, get_repo_path("rig/tool_server.py")]});
    let env = TestEnv::empty().with_setting(&["mcpServers", "rig"], server);
    let variables = [
        ("NO_PROXY", "a.example"),
        ("http_proxy", "http://b.example"),
        ("HTTPS_PROXY", "http://u:p@b.example"),
    ];
    assert!(env.build_command(&["tools"]).envs(variables).output().unwrap().status.success());
    assert_eq!(env.read_file("proxies"), "a.example,http://b.example,\n");
}

#[test]
fn other_clients_keys_exclude_tools() {
    for (mut entry, mut root) in [
        (json!({"excludeTools": ["read_payroll"]}), json!({})),
        (json!({"includeTools": ["list_rooms"]}), json!({})),
        (json!({"includeTools": ["*"], "disabledTools": ["read_*"]}), json!({})),
        (json!({"enabled_tools": ["list_*"]}), json!({})),
        (json!({"disabled_tools": "app_read_payroll, other"}), json!({})),
        (json!({"tools": ["list_rooms"]}), json!({})),
        (json!({"tools": {"include": [], "exclude": ["read_payroll"]}}), json!({})),
        (json!({"tools": {"read_payroll": {"enabled": false}}}), json!({})),
        (json!({"tools": ["*"]}), json!({"excludeTools": ["run_shell_command", "app__read_payroll"]})),
        (json!({}), json!({"permissions": {"deny": ["Bash(rm *)", "mcp__app__read_payroll", "mcp__other"]}})),
    ] {
        entry["command"] = json!("app");
        root["mcpServers"] = json!({"app": entry});
        let filter = &load_config(&root.to_string()).unwrap().servers["app"].tool_filter;
        let excluded = ["list_rooms", "read_payroll"].map(|tool| filter.excludes("app", tool));
        assert_eq!(excluded, [false, true], "{root}");
    }
    assert!(load_server(json!({"command": "app", "includeTools": []}), "").tool_filter.excludes("app", "a"));
}

#[test]
fn other_clients_keys_exclude_servers() {
    for mut root in [
        json!({"mcp": {"excluded": ["b"]}}),
        json!({"mcp": {"allowed": ["a"]}}),
        json!({"disabledMcpServers": ["b"]}),
    ] {
        root["mcpServers"] = json!({"a": {"command": "a"}, "b": {"command": "b"}});
        let config = load_config(&root.to_string()).unwrap();
        assert_eq!(config.servers.keys().collect::<Vec<_>>(), ["a"], "{root}");
    }
}

#[test]
fn config_requires_exactly_one_servers_key() {
    let neither =
        "1:1: the config has neither `mcpServers` nor `servers`; for no servers, write `\"mcpServers\": {}`";
    check_error("{}", neither);
    let expected = format!("{neither}\n1:2: unknown key `mcp_servers`; did you mean `mcpServers`?");
    check_error(r#"{"mcp_servers": {}}"#, &expected);
    let expected = "1:20: the config has both `mcpServers` and `servers`; keep one";
    check_error(r#"{"mcpServers": {}, "servers": {}}"#, expected);
    for text in ["", "[]", "// nothing"] {
        check_error(text, "1:1: a config is an object with the key `mcpServers` or `servers`");
    }
    assert!(matches!(Config::load("absent.json"), Err(ConfigError::Read { .. })));
}

#[test]
fn every_unknown_key_is_reported() {
    check_error(
        r#"{"servers": {"a": {"comand": "a", "trustd": true}, "a": {}},
"limit": {},
"limits": {"toolCalls": 1},
"tools": {"a.b": {"alow": true, "returns": {"tpye": 1}}},
"model": {"provider": "openai", "name": "x", "baseUrl": ""},
"models": {"critic": "openai:x"}}"#,
        "1:20: unknown key `comand`; did you mean `command`?
1:35: unknown key `trustd`; did you mean `trusted`?
1:52: the key `a` is repeated
2:1: unknown key `limit`; did you mean `limits`?
3:12: unknown key `toolCalls`; did you mean `tool_calls`?
4:19: unknown key `alow`; did you mean `allow`?
5:46: unknown key `baseUrl`; did you mean `base_url`?
6:12: unknown key `critic`; the keys here are `planner`, `ask`, `writer`",
    );
}

#[test]
fn invalid_value_is_reported_with_position() {
    let check_entry =
        |entry: &str, expected| check_error(&format!("{{\"servers\": {{\n\"a\": {entry}}}}}"), expected);
    let expected = "2:23: unknown key `exludeTools`; did you mean `excludeTools`?";
    check_entry(r#"{"command": "a", "exludeTools": []}"#, expected);
    let expected = "2:1: server `a`: `excludeTools` must be a list of names";
    check_entry(r#"{"command": "a", "excludeTools": {"b": 1}}"#, expected);
    check_entry("{}", "2:1: server `a`: it needs a `command` or a `url`");
    check_entry(r#"{"command": "a", "type": "http"}"#, "2:1: server `a`: its `type` needs a `url`");
    let expected = "2:1: server `a`: its `url` is not a URL that starts with `http://` or `https://`";
    check_entry(r#"{"url": "example.com"}"#, expected);
    let expected = "2:38: invalid value: integer `0`, expected a whole number from 1 to 65535";
    check_entry(r#"{"command": "a", "concurrency": 0}"#, expected);
    check_entry(r#"{"command": "a", "args": [1.10]}"#, "2:32: expected a string; put this value in quotes");
    check_entry(r#"{"command": "a" "args": []}"#, "2:21: Expected comma");
    let expected = "1:28: `call_seconds` must be more than 0 and at most 1000000000";
    check_error(r#"{"servers": {}, "limits": {"call_seconds": -1}}"#, expected);
    assert!(load_config(&"{\"a\":".repeat(100_000)).is_err());
}

#[test]
fn set_tool_settings_preserves_other_content() {
    let directory = tempfile::tempdir().unwrap();
    let path = directory.path().join("planrail.json");
    let before = "\u{feff}{\n    // mine\n    \"servers\": {},\n    \"tools\": {\n        \"a.b\": {\n            \"allow\": false, // for now\n            \"parallel\": true\n        }\n    }\n}\n";
    std::fs::write(&path, before).unwrap();
    let allow = ToolSettings { allow: Some(Allow::Flag(true)), ..ToolSettings::default() };
    set_tool_settings(&path, [("a.b", allow)]).unwrap();
    assert_eq!(std::fs::read_to_string(&path).unwrap(), before.replace("false", "true"));

    let special_key = "a.\"b\\\n";
    let read = ToolSettings {
        effect: Some(Access::Read),
        returns: Some(json!({special_key: [special_key, 1]})),
        ..Default::default()
    };
    for path in [path, directory.path().join("new.json")] {
        set_tool_settings(&path, [(special_key, read.clone())]).unwrap();
        assert_eq!(Config::load(&path).unwrap().tools[special_key], read);
    }
}

#[cfg(unix)]
#[test]
fn set_tool_settings_preserves_symlinks_and_permissions() {
    use std::os::unix::fs::{PermissionsExt, symlink};
    let directory = tempfile::tempdir().unwrap();
    let (target, link) = (directory.path().join("real.json"), directory.path().join("link.json"));
    std::fs::write(&target, r#"{"servers": {}}"#).unwrap();
    std::fs::set_permissions(&target, PermissionsExt::from_mode(0o640)).unwrap();
    symlink(&target, &link).unwrap();
    set_tool_settings(&link, [("a.b", ToolSettings::default())]).unwrap();
    assert!(link.is_symlink() && Config::load(&target).unwrap().tools.contains_key("a.b"));
    assert_eq!(target.metadata().unwrap().permissions().mode() & 0o777, 0o640);
}

#[test]
fn schema_file_is_up_to_date() {
    let path = concat!(env!("CARGO_MANIFEST_DIR"), "/planrail.schema.json");
    let schema = format!("{:#}\n", Config::json_schema());
    if std::env::var_os("UPDATE_SCHEMA").is_some() {
        std::fs::write(path, &schema).unwrap();
    }
    assert!(std::fs::read_to_string(path).unwrap() == schema, "run this test with UPDATE_SCHEMA=1");
}
