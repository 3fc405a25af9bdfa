//! Runs the real binary in a temporary directory, against the test tool server and scripted model in `rig/`.
//!
//! The tool server logs each call independently of Planrail, so tests assert on that log and not on timing.

use std::fmt;
use std::fs;
use std::io::{BufRead, BufReader};
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};
use std::time::{Duration, Instant};

use regex::Regex;
use serde_json::{Value as Json, json};
use tempfile::TempDir;

/// The maximum time that a test waits for a condition or for output.
pub const TIMEOUT: Duration = Duration::from_secs(120);
/// The CLI arguments that run the file written by [`TestEnv::with_plan`].
pub const RUN_PLAN: &[&str] = &["run", "--plan", "plan.py"];

/// A working directory with a `planrail.json`, a `PLANRAIL_HOME` and the example plans.
pub struct TestEnv {
    model: Option<ChildGuard>,
    directory: TempDir,
}

/// A command's exit code and output. `Display` masks ids and times, for snapshots.
#[derive(Debug)]
pub struct CliOutput {
    pub code: Option<i32>,
    pub stdout: String,
    pub stderr: String,
}

/// A child process that is killed when dropped.
pub struct ChildGuard(pub Child);

impl TestEnv {
    /// Creates an environment with the tool server as `rig` and no model.
    pub fn new() -> Self {
        Self::empty().with_server("rig", &[])
    }

    /// Creates an environment with no config file.
    pub fn empty() -> Self {
        let env = Self { directory: TempDir::new().unwrap(), model: None };
        for plan in fs::read_dir(get_repo_path("examples/plans")).unwrap().map(Result::unwrap) {
            fs::copy(plan.path(), env.get_path(plan.file_name())).unwrap();
        }
        env
    }

    /// Adds or replaces the tool server `name`, with `flags` and its own call log.
    pub fn with_server(self, name: &str, flags: &[&str]) -> Self {
        let (script, log_path) = (get_repo_path("rig/tool_server.py"), self.get_log_path(name));
        let args = [&[script.to_str().unwrap(), "--ledger", log_path.to_str().unwrap()], flags].concat();
        let entry = json!({"command": "python3", "args": args, "stateful": false});
        self.with_setting(&["mcpServers", name], entry)
    }

    /// Adds a tool server that offers these MCP tools. Each returns its arguments.
    pub fn with_catalog(self, name: &str, tools: &Json) -> Self {
        let file = format!("{name}.tools.json");
        let path = self.get_path(&file);
        self.with_file(&file, &tools.to_string()).with_server(name, &["--catalog", path.to_str().unwrap()])
    }

    /// Starts the scripted model. A reply is its text, or an object as `rig/model_server.py` describes.
    pub fn with_model<R: Into<Json>>(self, replies: impl IntoIterator<Item = R>) -> Self {
        self.with_model_flags(replies, &[])
    }

    /// Like [`Self::with_model`], with `flags` for `rig/model_server.py`.
    pub fn with_model_flags<R: Into<Json>>(
        mut self,
        replies: impl IntoIterator<Item = R>,
        flags: &[&str],
    ) -> Self {
        self.model = None;
        let (server, entry) = start_model_server(self.directory.path(), replies, flags);
        self.model = Some(server);
        self.with_setting(&["model"], entry)
    }

    /// Sets the config entry at the path `keys` to `value`.
    pub fn with_setting(self, keys: &[&str], value: Json) -> Self {
        let has_config = self.get_path("planrail.json").exists();
        let mut config = if has_config { self.read_config() } else { json!({"mcpServers": {}}) };
        *keys.iter().fold(&mut config, |object, key| &mut object[key]) = value;
        self.with_file("planrail.json", &format!("{config:#}"))
    }

    /// Sets `key` in the config entry of the server `rig`.
    pub fn with_rig_setting(self, key: &str, value: Json) -> Self {
        self.with_setting(&["mcpServers", "rig", key], value)
    }

    pub fn with_allowed_tool(self, tool: &str) -> Self {
        self.with_setting(&["tools", tool], json!({"allow": true}))
    }

    pub fn with_file(self, name: &str, text: &str) -> Self {
        fs::write(self.get_path(name), text).unwrap();
        self
    }

    /// Writes `plan.py`.
    pub fn with_plan(self, source: &str) -> Self {
        self.with_file("plan.py", source)
    }

    pub fn get_path(&self, name: impl AsRef<Path>) -> PathBuf {
        self.directory.path().join(name)
    }

    pub fn read_file(&self, name: &str) -> String {
        fs::read_to_string(self.get_path(name)).unwrap()
    }

    pub fn read_config(&self) -> Json {
        serde_json::from_str(&self.read_file("planrail.json")).unwrap()
    }

    /// Builds a command for the binary, with the caller's API keys and settings removed from its environment.
    pub fn build_command(&self, args: &[&str]) -> Command {
        let mut command = Command::new(env!("CARGO_BIN_EXE_planrail"));
        command.args(args).current_dir(&self.directory).stdin(Stdio::null()).env_clear();
        command.envs(std::env::vars_os().filter(|(name, _)| name == "PATH" || name == "SYSTEMROOT"));
        command.env("HOME", self.directory.path()).env("PLANRAIL_HOME", self.get_path("home"));
        command.env("TZ", "UTC");
        command
    }

    pub fn spawn(&self, args: &[&str]) -> Child {
        self.build_command(args).stdout(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap()
    }

    pub fn run(&self, args: &[&str]) -> CliOutput {
        CliOutput::wait_for(self.spawn(args))
    }

    #[cfg(unix)]
    pub fn open_terminal(&self, args: &[&str]) -> crate::terminal::Terminal {
        crate::terminal::Terminal::open(self.build_command(args))
    }

    /// Runs with `--json`, asserts that the exit code is `code` and parses stdout.
    #[track_caller]
    pub fn run_json(&self, args: &[&str], code: i32) -> Json {
        self.run(&[args, &["--json"]].concat()).assert_exit(code).parse_json()
    }

    /// Runs `plan.py` with `flags`, like [`Self::run_json`].
    #[track_caller]
    pub fn run_plan(&self, flags: &[&str], code: i32) -> Json {
        self.run_json(&[RUN_PLAN, flags].concat(), code)
    }

    /// Runs `command` (`approve`, `deny` or `resolve`) on all pending questions of `outcome`, like [`Self::run_json`].
    #[track_caller]
    pub fn decide_all(&self, command: &str, outcome: &Json, flags: &[&str], code: i32) -> Json {
        let ids: Vec<_> =
            outcome["waiting"].as_array().unwrap().iter().map(|question| as_str(&question["id"])).collect();
        self.run_json(&[&[command, as_str(&outcome["run"])], &ids[..], flags].concat(), code)
    }

    /// Reads the call log of `server` as lines such as `start hotel {"city":"Jaipur","nights":2}`, with sorted keys.
    pub fn read_server_log(&self, server: &str) -> Vec<String> {
        let format_entry = |mut entry: Json| {
            entry.sort_all_objects();
            format!("{} {} {}", as_str(&entry["event"]), as_str(&entry["tool"]), entry["args"])
        };
        read_json_lines(&self.get_log_path(server)).into_iter().map(format_entry).collect()
    }

    pub fn read_call_log(&self) -> Vec<String> {
        self.read_server_log("rig")
    }

    /// Returns the calls that `rig` started, in order, such as `hotel {"city":"Jaipur","nights":2}`.
    pub fn get_calls(&self) -> Vec<String> {
        self.read_call_log().iter().filter_map(|line| Some(line.strip_prefix("start ")?.to_owned())).collect()
    }

    pub fn get_calls_to(&self, tool: &str) -> Vec<String> {
        self.get_calls().into_iter().filter(|call| call.starts_with(&format!("{tool} "))).collect()
    }

    /// Blocks until `rig` has started a call to `tool`.
    pub fn wait_for_call(&self, tool: &str) {
        let deadline = Instant::now() + TIMEOUT;
        while self.get_calls_to(tool).is_empty() {
            assert!(Instant::now() < deadline, "`{tool}` was never called");
            std::thread::sleep(Duration::from_millis(10));
        }
    }

    /// Returns the request bodies that the model server received.
    pub fn get_requests(&self) -> Vec<Json> {
        read_model_requests(self.directory.path())
    }

    fn get_log_path(&self, server: &str) -> PathBuf {
        self.get_path(format!("{server}.ledger.jsonl"))
    }
}

impl ChildGuard {
    /// Spawns a server and returns it with its first line of stdout, which contains its URL.
    pub fn spawn_server(command: &mut Command) -> (Self, String) {
        let mut server = Self(command.stdout(Stdio::piped()).spawn().unwrap());
        let line = BufReader::new(server.0.stdout.take().unwrap()).lines().next().unwrap().unwrap();
        (server, line)
    }
}

impl Drop for ChildGuard {
    fn drop(&mut self) {
        let _ = self.0.kill();
        let _ = self.0.wait();
    }
}

impl CliOutput {
    pub fn wait_for(child: Child) -> Self {
        let output = child.wait_with_output().unwrap();
        let [stdout, stderr] = [output.stdout, output.stderr].map(|bytes| String::from_utf8(bytes).unwrap());
        Self { code: output.status.code(), stdout, stderr }
    }

    #[track_caller]
    pub fn assert_exit(self, code: i32) -> Self {
        assert_eq!(self.code, Some(code), "{self}");
        self
    }

    /// Parses stdout, which must be exactly one JSON value.
    #[track_caller]
    pub fn parse_json(&self) -> Json {
        let parsed = serde_json::from_str(&self.stdout);
        assert!(parsed.is_ok(), "stdout is not JSON\n{self}");
        parsed.unwrap()
    }
}

impl fmt::Display for CliOutput {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let code = self.code.map_or("by a signal".to_owned(), |code| code.to_string());
        let [stdout, stderr] = [&self.stdout, &self.stderr].map(|text| mask_output(text));
        write!(f, "exit {code}\n--- stdout\n{stdout}--- stderr\n{stderr}")
    }
}

/// Starts `rig/model_server.py` in `directory` and returns it with its `model` config entry.
pub fn start_model_server<R: Into<Json>>(
    directory: &Path,
    replies: impl IntoIterator<Item = R>,
    flags: &[&str],
) -> (ChildGuard, Json) {
    let to_object = |reply: Json| if reply.is_string() { json!({"text": reply}) } else { reply };
    let replies: Json = replies.into_iter().map(|reply| to_object(reply.into())).collect();
    fs::write(directory.join("replies.json"), replies.to_string()).unwrap();
    let mut command = Command::new("python3");
    command.arg(get_repo_path("rig/model_server.py")).args(["replies.json", "--log", "requests.jsonl"]);
    let (server, url) = ChildGuard::spawn_server(command.args(flags).current_dir(directory));
    (server, json!({"provider": "openai", "name": "scripted", "base_url": url}))
}

/// Returns the request bodies that the model server in `directory` received.
pub fn read_model_requests(directory: &Path) -> Vec<Json> {
    let rows = read_json_lines(&directory.join("requests.jsonl"));
    rows.into_iter().map(|mut row| row["request"].take()).collect()
}

/// Replaces run ids, question ids, dates, durations and token counts with placeholders.
pub fn mask_output(text: &str) -> String {
    let pattern = r#"(?m)(?:· run |^Run |"run":"|^)([a-z][a-z2-9]{9})(?:$|"|  ?(?:done|failed|waiting|has))"#;
    let run_id_pattern = Regex::new(pattern).unwrap();
    let run_ids = run_id_pattern.captures_iter(text).map(|groups| groups[1].to_owned()).collect::<Vec<_>>();
    let masks = [
        (r"\d{4}-\d\d-\d\d \d\d:\d\d", "[DATE]"),
        (r"\b\d+\.\d+ s\b", "[TIME]"),
        (r"[\d,]+ tokens?\b", "[N] tokens"),
        (r"\b[0-9a-f]{10}\b", "[ID]"),
    ];
    let text = run_ids.iter().fold(text.to_owned(), |text, run| text.replace(run, "[RUN]"));
    masks
        .into_iter()
        .fold(text, |text, (pattern, mask)| Regex::new(pattern).unwrap().replace_all(&text, mask).into())
}

#[track_caller]
pub fn as_str(value: &Json) -> &str {
    assert!(value.is_string(), "not a string: {value}");
    value.as_str().unwrap()
}

#[track_caller]
pub fn get_question_id(outcome: &Json) -> &str {
    as_str(&outcome["waiting"][0]["id"])
}

/// Returns the arguments of each call to `tool` in the call log at `log_path`.
pub fn read_call_args(log_path: &Path, tool: &str) -> Vec<Json> {
    let rows = read_json_lines(log_path).into_iter();
    rows.filter(|row| row["event"] == "start" && row["tool"] == tool)
        .map(|mut row| row["args"].take())
        .collect()
}

/// Resolves `path` against the repository root.
pub fn get_repo_path(path: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join(path)
}

/// Parses the complete lines of a log that may be missing or partially written.
fn read_json_lines(path: &Path) -> Vec<Json> {
    let log = fs::read_to_string(path).unwrap_or_default();
    log.split_inclusive('\n').filter(|line| line.ends_with('\n')).map(|line| line.parse().unwrap()).collect()
}
