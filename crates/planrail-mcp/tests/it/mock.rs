//! Runs `mock_server.py` and reads its log of the requests that the client sent.

use std::io::{BufRead, BufReader};
use std::process::{Child, Command, Stdio};
use std::time::Duration;

use planrail_mcp::ToolReply;
use planrail_mcp::config::ServerConfig;
use planrail_mcp::{Health, Servers};
use serde_json::{Value as Json, json};
use tempfile::TempDir;

/// Only a test that has already failed waits this long.
pub const TIMEOUT: Duration = Duration::from_secs(60);

pub struct Mock {
    pub data_directory: TempDir,
    pub config: ServerConfig,
    pub servers: Servers,
    pub listener: Option<Listener>,
}

/// A child process that prints a line when it is ready. It is killed on drop.
pub struct Listener {
    child: Child,
    pub ready_line: String,
}

impl Listener {
    pub fn spawn(prefix: &str, command: &mut Command) -> Self {
        let mut child = command.stdout(Stdio::piped()).stderr(Stdio::null()).spawn().unwrap();
        let ready_line = BufReader::new(child.stdout.take().unwrap())
            .lines()
            .map(Result::unwrap)
            .find(|line| line.starts_with(prefix))
            .unwrap();
        Self { child, ready_line }
    }
}

impl Drop for Listener {
    fn drop(&mut self) {
        self.child.kill().unwrap();
        self.child.wait().unwrap();
    }
}

impl Mock {
    pub fn new(flags: &[&str]) -> Self {
        Self::with_config(flags, |_| {})
    }

    pub fn with_config(flags: &[&str], configure: impl FnOnce(&mut ServerConfig)) -> Self {
        let data_directory = tempfile::tempdir().unwrap();
        let request_log = data_directory.path().join("request_log");
        let script = &get_script_path();
        let mut config = ServerConfig::stdio(
            "python3",
            [&[script.as_str(), request_log.to_str().unwrap()], flags].concat(),
        );
        configure(&mut config);
        let listener = flags.contains(&"http").then(|| {
            let listener =
                Listener::spawn("http", Command::new("python3").args(&config.args).envs(&config.env));
            config.command = None;
            config.url = Some(format!("{}{}", listener.ready_line, config.url.as_deref().unwrap_or("/mcp")));
            listener
        });
        let servers = Servers::new([("mock".into(), config.clone())], data_directory.path());
        Self { data_directory, config, servers, listener }
    }

    /// Replaces the client, as a new process would.
    pub async fn restart_client(&mut self) {
        self.servers.shutdown().await;
        self.servers = Servers::new([("mock".into(), self.config.clone())], self.data_directory.path());
    }

    pub async fn call(&self, tool: &str, args: impl ToString) -> ToolReply {
        self.servers.call("mock", tool, &args.to_string(), TIMEOUT).await
    }

    pub async fn expect_start_failure(&self) -> String {
        self.servers.start_all().await;
        match self.servers.get_health("mock") {
            Health::Failed(reason) => reason,
            health => panic!("{health:?}"),
        }
    }

    /// Makes the stdio server run with other flags, under the same definition and so with the same cache.
    pub fn replace_flags(&self, flags: &[&str]) {
        std::fs::write(self.data_directory.path().join("request_log.flags"), flags.join(" ")).unwrap();
    }

    pub fn get_requests(&self, method: &str) -> Vec<Json> {
        let request_log =
            std::fs::read_to_string(self.data_directory.path().join("request_log")).unwrap_or_default();
        let requests = request_log.lines().filter_map(|line| serde_json::from_str::<Json>(line).ok());
        requests.filter(|request| request.get("method").is_some_and(|name| name == method)).collect()
    }
}

/// Other packages include this module with `#[path]`, so the script is located from the workspace root.
pub fn get_script_path() -> String {
    let directories = std::path::Path::new(env!("CARGO_MANIFEST_DIR")).ancestors();
    let mut paths = directories.map(|root| root.join("crates/planrail-mcp/tests/it/mock_server.py"));
    paths.find(|path| path.exists()).unwrap().display().to_string()
}

pub fn create_text_result(text: &str) -> Json {
    json!({"content": [{"type": "text", "text": text}]})
}

pub async fn wait_until(condition: impl Fn() -> bool) {
    let polling = async {
        while !condition() {
            tokio::time::sleep(Duration::from_millis(10)).await;
        }
    };
    tokio::time::timeout(TIMEOUT, polling).await.unwrap();
}

pub fn create_ok_reply() -> ToolReply {
    ToolReply::Text("ok".into())
}

#[track_caller]
pub fn expect_text(reply: ToolReply) -> String {
    match reply {
        ToolReply::Text(text) => text,
        reply => panic!("{reply:?}"),
    }
}

pub const REJECTION: &str = "HTTP 429 Too Many Requests; retry after 10 ms";
pub const PARTIAL_WRITE: &str = "Sent 3 of 5 messages, then hit the rate limit; retry after 10 ms";

pub fn create_error_result(message: &str) -> Json {
    json!({"content": [{"type": "text", "text": message}], "isError": true})
}
