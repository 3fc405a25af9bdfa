//! A real MCP server whose ledger records the token and the customer of every call.

use std::collections::BTreeMap;
use std::path::Path;
use std::process::Command;
use std::time::{Duration, Instant};

use planrail::Job;
use serde_json::{Value as Json, json};
use tempfile::TempDir;

use crate::real_servers::install_servers;
use crate::test_env::{ChildGuard, TIMEOUT, as_str, get_repo_path};

pub const USER_COUNT: usize = 50;
/// The start of every secret.
pub const TOKEN_PREFIX: &str = "s3cr3t-";

/// One refund on each side of a read that blocks until [`Shop::ship_orders`].
pub const REFUND_PLAN: &str = "orders = list_orders()
first = refund(orders[0])
second = refund(wait_for_shipment(orders[1]))
return [context.user, first, second]";

/// Prints a new token for a user with an even number, and fails for the others.
const SECRET_COMMAND: &str = r#"read -r input; user=${input##*\"user\":\"}; user=${user%%\"*}
case $user in *[02468]) echo "s3cr3t-$user-fetched";; *) echo "s3cr3t-on-stderr" >&2; exit 1;; esac"#;

pub struct Shop {
    /// The server's entry in `mcpServers`.
    pub entry: Json,
    directory: TempDir,
    _server: Option<ChildGuard>,
}

impl Shop {
    pub fn start_http() -> Self {
        let shop = Self::create_stdio();
        let mut command = Command::new(as_str(&shop.entry["command"]));
        command.args(shop.entry["args"].as_array().unwrap()[..2].iter().map(as_str)).arg("http");
        let (server, url) = ChildGuard::spawn_server(&mut command);
        let headers = json!({"Authorization": "Bearer ${secret:token}"});
        Self {
            entry: json!({"url": url, "headers": headers, "trusted": true}),
            _server: Some(server),
            ..shop
        }
    }

    pub fn create_stdio() -> Self {
        let directory = TempDir::new().unwrap();
        let entry = json!({
            "command": install_servers().join("python/bin/python"),
            "args": [get_repo_path("tests/it/users/shop_server.py"), directory.path().join("ledger"), "stdio"],
            "env": {"SHOP_TOKEN": "${secret:token}"},
            "startup_seconds": 120,
            "trusted": true,
        });
        Self { entry, directory, _server: None }
    }

    pub fn build_config(&self) -> Json {
        let tools = json!({"shop.*": {"bind": {"customer": "user"}}, "refund": {"allow": true}});
        json!({"mcpServers": {"shop": self.entry}, "tools": tools})
    }

    /// A config for runs that lose their process: it declares the server stateless, and has a `secret_command`.
    pub fn build_restart_config(&self) -> Json {
        let mut config = self.build_config();
        config["mcpServers"]["shop"]["stateful"] = json!(false);
        config["secret_command"] = json!(["sh", "-c", SECRET_COMMAND]);
        config
    }

    pub fn ship_orders(&self) {
        std::fs::write(self.directory.path().join("shipped"), "").unwrap();
    }

    pub fn read_ledger(&self) -> Vec<Json> {
        let text = std::fs::read_to_string(self.directory.path().join("ledger")).unwrap_or_default();
        text.split_inclusive('\n').filter_map(|line| line.parse().ok()).collect()
    }

    pub fn count_calls(&self, tool: &str) -> usize {
        self.read_ledger().iter().filter(|call| call["tool"] == tool).count()
    }

    /// Asserts that each call had its own customer's token and order, and that each user got two distinct refunds.
    /// Returns the number of refunds by the token's suffix.
    pub fn check_refunds(&self) -> BTreeMap<String, usize> {
        let (mut orders, mut counts) = (Vec::new(), BTreeMap::new());
        for call in self.read_ledger() {
            let customer = as_str(&call["customer"]);
            let suffix = as_str(&call["token"]).strip_prefix(&format_token(customer, ""));
            assert!(suffix.is_some(), "{call}");
            assert!(
                call["order"].as_str().is_none_or(|order| order.starts_with(&format!("{customer}/"))),
                "{call}"
            );
            if call["tool"] == "refund" {
                orders.push(as_str(&call["order"]).to_owned());
                *counts.entry(suffix.unwrap().to_owned()).or_default() += 1;
            }
        }
        let mut expected: Vec<_> = (0..USER_COUNT)
            .flat_map(|index| [0, 1].map(|order| format!("{}/{order}", format_user(index))))
            .collect();
        orders.sort();
        expected.sort();
        assert_eq!(orders, expected);
        counts
    }
}

pub fn format_user(index: usize) -> String {
    format!("user{index}")
}

pub fn format_token(user: &str, suffix: &str) -> String {
    format!("{TOKEN_PREFIX}{user}-{suffix}")
}

pub fn create_job(plan: &str, index: usize) -> Job {
    let user = format_user(index);
    Job::plan(plan).secret("token", format_token(&user, "given")).context("user", user)
}

/// The value of [`REFUND_PLAN`].
pub fn build_expected_value(index: usize) -> Json {
    json!([format_user(index), "refunded with <redacted:token>", "refunded with <redacted:token>"])
}

/// Asserts that no file under `directory` contains a secret, other than the config, which has `secret_command`'s text.
/// Returns the number of files that contain `expected`, which shows that the search can find stored text.
pub fn scan_for_secrets(directory: &Path, expected: &str) -> usize {
    let scan = |path: std::path::PathBuf| {
        if path.is_dir() {
            return scan_for_secrets(&path, expected);
        }
        let text = String::from_utf8_lossy(&std::fs::read(&path).unwrap_or_default()).into_owned();
        assert!(
            !text.contains(TOKEN_PREFIX) || path.ends_with("planrail.json"),
            "{} has a secret",
            path.display()
        );
        usize::from(text.contains(expected))
    };
    std::fs::read_dir(directory).unwrap().map(|entry| scan(entry.unwrap().path())).sum()
}

pub async fn wait_until(mut condition: impl FnMut() -> bool) {
    let started = Instant::now();
    while !condition() {
        assert!(started.elapsed() < TIMEOUT, "the condition was not met within {TIMEOUT:?}");
        tokio::time::sleep(Duration::from_millis(50)).await;
    }
}
