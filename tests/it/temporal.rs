//! Runs on a real Temporal development server, one per test. Models are scripted.
//!
//! With `PLANRAIL_TEST_FULL=1`, the load tests run at full size.

mod commands;
mod decisions;
mod http_api;
mod limits;
#[cfg(feature = "traces")]
mod media;
mod parity;
mod policy;
mod sleep;
mod upgrades;
#[cfg(target_os = "linux")]
mod users;
mod workers;

use std::fs::File;
use std::net::TcpListener;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Mutex, OnceLock};
use std::time::{Duration, Instant};

use serde_json::{Value as Json, json};

use crate::test_env::{ChildGuard, CliOutput, read_call_args, start_model_server};

const REPO_ROOT: &str = env!("CARGO_MANIFEST_DIR");

struct DevServer {
    address: String,
    _process: ChildGuard,
}

impl DevServer {
    /// `limits` are keys of the server's dynamic config, as `KEY=VALUE`.
    fn start(limits: &[&str]) -> Self {
        let flags: Vec<_> = limits.iter().flat_map(|limit| ["--dynamic-config-value", limit]).collect();
        Self::start_with_flags(&flags)
    }

    fn start_with_flags(flags: &[&str]) -> Self {
        let port = find_free_port();
        let mut command = Command::new(install_temporal());
        command.args(["server", "start-dev", "--headless", "--ip", "127.0.0.1", "--log-level", "never"]);
        command.args(["--port", &port.to_string()]);
        command.args(flags);
        let process = ChildGuard(command.stdout(Stdio::null()).spawn().unwrap());
        let server = Self { address: format!("127.0.0.1:{port}"), _process: process };
        let env = TemporalEnv::new(Some(&server), json!({}));
        wait_until(|| env.run_cli(&["runs"]).code == 0);
        server
    }

    /// Runs the `temporal` CLI against this server and returns its stdout.
    fn run_cli(&self, args: &[&str]) -> String {
        let output =
            Command::new(install_temporal()).args(args).args(["--address", &self.address]).output().unwrap();
        assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
        String::from_utf8(output.stdout).unwrap()
    }

    /// Counts the workflow executions of `run`; each continue-as-new adds one.
    fn count_executions(&self, run: &str) -> usize {
        let query = format!("WorkflowId = 'planrail-{run}'");
        let listing = self.run_cli(&["workflow", "list", "--query", &query, "--output", "json"]);
        serde_json::from_str::<Vec<Json>>(&listing).unwrap().len()
    }
}

/// A config with the test tool server as `rig`, a call log and a task queue. If `address` is `None`, runs are local.
struct TemporalEnv {
    directory: tempfile::TempDir,
    address: Option<String>,
    task_queue: Mutex<String>,
    /// Whether a worker or a stored run already depends on `task_queue`.
    is_queue_in_use: AtomicBool,
}

struct JsonOutput {
    code: i32,
    json: Json,
    stdout: String,
    stderr: String,
}

impl TemporalEnv {
    fn new(server: Option<&DevServer>, config: Json) -> Self {
        let directory = tempfile::tempdir().unwrap();
        let (task_queue, is_queue_in_use) = (Mutex::new(create_queue_name()), AtomicBool::new(false));
        let env = Self {
            directory,
            address: server.map(|server| server.address.clone()),
            task_queue,
            is_queue_in_use,
        };
        std::fs::create_dir(env.get_path("client")).unwrap();
        env.write_config(config);
        env
    }

    fn write_config(&self, mut config: Json) {
        let entry = &mut config["mcpServers"]["rig"];
        let script = format!("{REPO_ROOT}/rig/tool_server.py");
        let mut args = vec![json!(script), json!("--ledger"), json!(self.get_path("ledger"))];
        args.extend(entry["args"].as_array().cloned().unwrap_or_default());
        let trusted = entry["trusted"].as_bool().unwrap_or(true);
        (entry["command"], entry["args"], entry["trusted"]) = (json!("python3"), json!(args), json!(trusted));
        std::fs::write(self.get_path("planrail.json"), config.to_string()).unwrap();
    }

    fn get_path(&self, name: &str) -> PathBuf {
        self.directory.path().join(name)
    }

    /// Client commands run in a subdirectory, without the workers' config and data directory.
    fn build_command(&self, args: &[&str]) -> Command {
        let is_client = self.address.is_some() && args[0] != "worker";
        let directory = self.get_path(if is_client { "client" } else { "" });
        let mut command = Command::new(env!("CARGO_BIN_EXE_planrail"));
        command.env_clear().env("PATH", std::env::var_os("PATH").unwrap());
        command
            .env("PLANRAIL_HOME", directory.join("home"))
            .env("TEMPORAL_TASK_QUEUE", self.get_task_queue());
        command.env("TEMPORAL_CONFIG_FILE", directory.join("temporal.toml")).current_dir(directory);
        command.args(args).arg("--json");
        command.args(self.address.iter().flat_map(|address| ["--temporal", address]));
        command.stdin(Stdio::null()).stdout(Stdio::piped()).stderr(Stdio::piped());
        command
    }

    fn run_cli(&self, args: &[&str]) -> JsonOutput {
        JsonOutput::wait_for(self.build_command(args).spawn().unwrap())
    }

    fn spawn_plan(&self, plan: &str, flags: &[&str]) -> Child {
        let file = self.get_path(&format!("{}.py", fastrand::u64(..)));
        std::fs::write(&file, plan).unwrap();
        self.build_command(&[&["run", "--plan", file.to_str().unwrap()], flags].concat()).spawn().unwrap()
    }

    fn run_plan(&self, plan: &str, flags: &[&str]) -> JsonOutput {
        JsonOutput::wait_for(self.spawn_plan(plan, flags))
    }

    /// Runs `command` (`approve`, `deny` or `resolve`) on the first pending question of `waiting`.
    fn decide(&self, waiting: &JsonOutput, command: &str, flags: &[&str]) -> JsonOutput {
        let question =
            waiting.json["waiting"][0]["id"].as_str().unwrap_or_else(|| panic!("{}", waiting.stderr));
        self.run_cli(&[&[command, waiting.run_id(), question], flags].concat())
    }

    fn get_task_queue(&self) -> String {
        self.task_queue.lock().unwrap().clone()
    }

    /// Starts a worker. A loaded development server sometimes never lists the pollers of a new deployment, so the
    /// first worker is then restarted on a new task queue.
    fn start_worker(&self, flags: &[&str]) -> ChildGuard {
        if !self.is_queue_in_use.swap(true, Ordering::Relaxed) {
            let worker = self.spawn_worker(flags);
            // The plan is invalid, so the worker rejects it and no run is listed.
            if !self.run_plan("(", &[]).stderr.contains("no worker is polling") {
                return worker;
            }
            *self.task_queue.lock().unwrap() = create_queue_name();
        }
        self.spawn_worker(flags)
    }

    /// Starts a worker and waits until it has started its MCP servers.
    fn spawn_worker(&self, flags: &[&str]) -> ChildGuard {
        let log = self.get_path(&format!("{}.log", fastrand::u64(..)));
        let mut command = self.build_command(&[&["worker"], flags].concat());
        let file = File::create(&log).unwrap();
        let mut worker = ChildGuard(command.stdout(file.try_clone().unwrap()).stderr(file).spawn().unwrap());
        wait_until(|| {
            let log_text = std::fs::read_to_string(&log).unwrap();
            assert!(worker.0.try_wait().unwrap().is_none(), "{log_text}");
            log_text.contains("Working on")
        });
        worker
    }

    fn get_calls(&self, tool: &str) -> Vec<Json> {
        read_call_args(&self.get_path("ledger"), tool)
    }

    /// Starts a model server that returns `replies` in order, and returns it with its `model` config entry.
    fn start_model(&self, replies: &[&str]) -> (ChildGuard, Json) {
        start_model_server(self.directory.path(), replies.iter().copied(), &[])
    }
}

impl JsonOutput {
    fn wait_for(child: Child) -> Self {
        let CliOutput { code, stdout, stderr } = CliOutput::wait_for(child);
        Self { code: code.unwrap(), json: serde_json::from_str(&stdout).unwrap(), stdout, stderr }
    }

    fn run_id(&self) -> &str {
        self.json["run"].as_str().unwrap_or_else(|| panic!("{}", self.stderr))
    }

    #[track_caller]
    fn value(&self) -> &Json {
        assert_eq!(self.code, 0, "{:.2000}", self.stderr);
        &self.json["value"]
    }

    #[track_caller]
    fn assert_error(&self, code: i32, expected_text: &str) {
        let error = self.json["error"].as_str().unwrap_or_default();
        assert!(self.code == code && error.contains(expected_text), "exit {}: {}", self.code, self.stderr);
    }
}

/// Installs the `temporal` CLI on first use, so that no test is skipped, and returns its path.
fn install_temporal() -> &'static str {
    static PROGRAM: OnceLock<String> = OnceLock::new();
    PROGRAM.get_or_init(|| {
        let mut install = Command::new(Path::new(REPO_ROOT).join("scripts/install-temporal"));
        let output = install.current_dir(REPO_ROOT).stderr(Stdio::inherit()).output().unwrap();
        assert!(output.status.success(), "these tests need `temporal` on PATH, or micromamba to install it");
        String::from_utf8(output.stdout).unwrap().trim().to_owned()
    })
}

fn create_queue_name() -> String {
    format!("queue.{}", fastrand::u64(..))
}

fn find_free_port() -> u16 {
    TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap().port()
}

fn is_full_size() -> bool {
    std::env::var_os("PLANRAIL_TEST_FULL").is_some()
}

#[track_caller]
fn wait_until(mut condition: impl FnMut() -> bool) {
    let started = Instant::now();
    while !condition() {
        assert!(started.elapsed() < Duration::from_secs(180), "the condition was not met within 180 s");
        std::thread::sleep(Duration::from_millis(100));
    }
}
