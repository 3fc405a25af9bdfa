//! The client that the MCP conformance suite drives. `scripts/mcp-conformance` runs it.
//!
//! It connects to the URL in its last argument, logs in when asked to, and calls every tool.

use std::time::Duration;

use anyhow::{Context, bail};
use planrail::config::{Grant, ServerConfig};
use planrail::mcp::{Health, Servers};
use serde_json::Value as Json;

const SERVER_NAME: &str = "suite";

#[tokio::main]
async fn main() -> anyhow::Result<()> {
    let mut config = ServerConfig::http(std::env::args().next_back().context("no URL argument")?);
    let context: Json =
        serde_json::from_str(&std::env::var("MCP_CONFORMANCE_CONTEXT").unwrap_or("{}".into()))?;
    let get_setting = |key| context.get(key).and_then(Json::as_str).map(String::from);
    config.oauth.client_id = get_setting("client_id");
    config.oauth.client_secret = get_setting("client_secret");
    config.oauth.client_metadata_url = Some("https://conformance-test.local/client-metadata.json".into());
    if std::env::var("MCP_CONFORMANCE_SCENARIO")?.contains("client-credentials") {
        config.oauth.grant = Grant::ClientCredentials;
    }

    let data_directory = tempfile::tempdir()?;
    let servers = Servers::new([(SERVER_NAME.into(), config)], data_directory.path());
    // A user would log in once, and once more for further scopes.
    for remaining_login_count in (0..=2).rev() {
        servers.start_all().await;
        for tool in servers.get_tools(SERVER_NAME).unwrap_or_default() {
            println!(
                "{:?}",
                servers.call(SERVER_NAME, &tool.name, r#"{"a": 2, "b": 3}"#, Duration::from_secs(20)).await
            );
        }
        if !servers.needs_login(SERVER_NAME) || remaining_login_count == 0 {
            break;
        }
        // The suite's provider approves at once, so following its redirect is all that a browser would do.
        servers.login(SERVER_NAME, |url| drop(tokio::spawn(reqwest::get(url.to_owned())))).await?;
    }
    let health = servers.get_health(SERVER_NAME);
    servers.shutdown().await;
    if health != Health::Ready {
        bail!("{health:?}");
    }
    Ok(())
}
