//! Tool calls against each reference MCP server. `scripts/install-test-servers` installs the servers.

mod failures;

use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::OnceLock;

use planrail::ToolReply;
use planrail::config::ServerConfig;
use planrail::mcp::Servers;
use serde_json::{Value as Json, json};
use tempfile::TempDir;

use crate::mcp_mock::{Listener, TIMEOUT};

/// Returns the `mcpServers` entry of server `name`, with its data (for `git`, the repository) in `directory`.
pub fn create_server_entry(name: &str, directory: &Path) -> Json {
    let node = install_servers().join(format!("node/node_modules/.bin/mcp-server-{name}"));
    let python = |venv| install_servers().join(format!("{venv}/bin/mcp-server-{name}"));
    match name {
        "everything" => json!({"command": node}),
        "filesystem" => json!({"command": node, "args": [directory]}),
        "memory" => json!({"command": node, "env": {"MEMORY_FILE_PATH": directory.join("memory.jsonl")}}),
        "fetch" => json!({"command": python("python"), "args": ["--allow-private-ips"]}),
        "git" => json!({"command": python("python"), "args": ["--repository", directory]}),
        "time" => json!({"command": python("python"), "args": ["--local-timezone", "UTC"]}),
        "sqlite" => {
            json!({"command": python("python-mcp1"), "args": ["--db-path", directory.join("test.db")]})
        }
        _ => panic!("no real server `{name}`"),
    }
}

/// Installs the servers on first use, so that no test is skipped, and returns their directory.
pub fn install_servers() -> &'static Path {
    static DIRECTORY: OnceLock<PathBuf> = OnceLock::new();
    DIRECTORY.get_or_init(|| {
        let root = Path::new(env!("CARGO_MANIFEST_DIR"));
        let directory =
            root.join(std::env::var_os("PLANRAIL_TEST_SERVERS").unwrap_or(".test-servers".into()));
        std::fs::create_dir_all(&directory).unwrap();
        let lock = std::fs::File::create(directory.join("lock")).unwrap();
        lock.lock().unwrap();
        let status =
            Command::new(root.join("scripts/install-test-servers")).current_dir(root).status().unwrap();
        assert!(status.success(), "the real servers could not be installed; they need npm and python3");
        directory
    })
}

struct RealServer {
    directory: TempDir,
    servers: Servers,
}

impl RealServer {
    fn new(name: &str) -> Self {
        Self::from_config(|directory| serde_json::from_value(create_server_entry(name, directory)).unwrap())
    }

    fn from_config(config: impl FnOnce(&Path) -> ServerConfig) -> Self {
        let directory = tempfile::tempdir().unwrap();
        let config = ServerConfig { startup_seconds: 120.0, ..config(directory.path()) };
        Self { servers: Servers::new([("real".into(), config)], &directory.path().join("home")), directory }
    }

    async fn call_tool(&self, tool: &str, args: Json) -> ToolReply {
        self.servers.call("real", tool, &args.to_string(), TIMEOUT).await
    }

    async fn call_for_text(&self, tool: &str, args: Json) -> String {
        match self.call_tool(tool, args).await {
            ToolReply::Text(text)
            | ToolReply::Json(text)
            | ToolReply::JsonWithText { json: text, .. }
            | ToolReply::JsonWithTextPath { json: text, .. } => text,
            reply => panic!("{tool}: {reply:?}"),
        }
    }

    async fn call_for_json(&self, tool: &str, args: Json) -> Json {
        serde_json::from_str(&self.call_for_text(tool, args).await).unwrap()
    }
}

#[tokio::test]
async fn filesystem_server_writes_and_reads_file() {
    let server = RealServer::new("filesystem");
    let path = server.directory.path().join("price.txt");
    server.call_for_text("write_file", json!({"path": path, "content": "1.10"})).await;
    assert_eq!(std::fs::read_to_string(&path).unwrap(), "1.10");
    let content = server.call_for_json("read_text_file", json!({"path": path})).await;
    assert_eq!(content, json!({"content": "1.10"}));
    let read =
        server.servers.load_catalog().await.into_iter().find(|tool| tool.name == "read_text_file").unwrap();
    assert_eq!(read.read_only, Some(true));
    assert_eq!(read.output_schema.unwrap()["properties"]["content"]["type"], "string");
    let missing = server.call_tool("read_text_file", json!({"path": path.with_extension("absent")})).await;
    assert!(matches!(missing, ToolReply::Error(message) if message.contains("ENOENT")));
}

#[tokio::test]
async fn memory_server_creates_and_finds_entity() {
    let server = RealServer::new("memory");
    let city = json!({"name": "Udaipur", "entityType": "city", "observations": ["has lakes"]});
    server.call_for_text("create_entities", json!({"entities": [city]})).await;
    let matches = server.call_for_json("search_nodes", json!({"query": "lakes"})).await;
    assert_eq!(matches["entities"], json!([city]));
}

#[tokio::test]
async fn everything_server_returns_text_json_and_image() {
    let server = RealServer::new("everything");
    assert!(server.call_for_text("get-sum", json!({"a": 40, "b": 2})).await.contains("42"));
    let weather = server.call_for_json("get-structured-content", json!({"location": "Chicago"})).await;
    assert!(weather["temperature"].is_number());
    assert_eq!(server.call_for_json("get-tiny-image", json!({})).await[1]["mimeType"], "image/png");
}

#[tokio::test]
async fn git_server_commits_file() {
    let server = RealServer::new("git");
    let repo = server.directory.path();
    let git = |args: &[&str]| Command::new("git").current_dir(repo).args(args).output().unwrap().stdout;
    git(&["init"]);
    std::fs::write(repo.join("notes.txt"), "notes").unwrap();
    server.call_for_text("git_add", json!({"repo_path": repo, "files": ["notes.txt"]})).await;
    server.call_for_text("git_commit", json!({"repo_path": repo, "message": "Add notes"})).await;
    assert_eq!(git(&["log", "--format=%s"]), b"Add notes\n");
}

#[tokio::test]
async fn time_server_converts_time_zone() {
    let args = json!({"source_timezone": "UTC", "time": "12:00", "target_timezone": "Asia/Kolkata"});
    let converted = RealServer::new("time").call_for_json("convert_time", args).await;
    assert!(converted["target"]["datetime"].as_str().unwrap().ends_with("T17:30:00+05:30"));
}

#[tokio::test]
async fn sqlite_server_inserts_and_queries_rows() {
    let server = RealServer::new("sqlite");
    server.call_for_text("create_table", json!({"query": "CREATE TABLE fares (rupees INTEGER)"})).await;
    server.call_for_text("write_query", json!({"query": "INSERT INTO fares VALUES (4200), (900)"})).await;
    let total =
        server.call_for_text("read_query", json!({"query": "SELECT sum(rupees) AS total FROM fares"})).await;
    assert_eq!(total, "[{'total': 5100}]");
}

#[tokio::test]
async fn fetch_server_downloads_local_page() {
    let server = RealServer::new("fetch");
    std::fs::write(server.directory.path().join("page.txt"), "The fort opens at nine.").unwrap();
    let serve = ["-u", "-m", "http.server", "--bind", "127.0.0.1", "0"];
    let http_server =
        Listener::spawn("Serving", Command::new("python3").args(serve).current_dir(server.directory.path()));
    let url = format!("{}page.txt", http_server.ready_line.split(['(', ')']).nth(1).unwrap());
    assert!(server.call_for_text("fetch", json!({"url": url})).await.ends_with("The fort opens at nine."));
}

#[tokio::test]
async fn python_sdk_server_works_over_each_http_transport() {
    for mode in ["stream", "json", "sse", "stateless"] {
        let script = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/it/sdk_server.py");
        let python = install_servers().join("python/bin/python");
        let sdk = Listener::spawn("http", Command::new(python).args([script, mode]));
        let server = RealServer::from_config(|_| ServerConfig::http(&sdk.ready_line));
        let sum =
            server.servers.call("real", "add", r#"{"a": 1234567890123456789012345, "b": 1}"#, TIMEOUT).await;
        assert_eq!(sum, ToolReply::Json("1234567890123456789012346".into()), "{mode}");
        // The `tools/list_changed` notification uses a separate stream, which may not be open yet.
        let wait_for_new_tool = async {
            while !matches!(server.call_tool("grown", json!({"a": 1, "b": 2})).await, ToolReply::Json(_)) {
                server.call_for_text("grow", json!({})).await;
            }
        };
        tokio::time::timeout(TIMEOUT, wait_for_new_tool).await.unwrap();
    }
}
