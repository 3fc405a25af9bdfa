//! `planrail login`.

use std::process::{Command, Stdio};

use anyhow::Result;
use planrail::mcp::Servers;
use serde_json::json;

use crate::cli::errors::UsageError;
use crate::cli::{Context, Exit, input, output, text};

/// Log in to an MCP server with OAuth. Its tokens are stored in `PLANRAIL_HOME` and refreshed automatically
#[derive(clap::Args)]
pub struct Args {
    /// The server's name in the config
    server: String,
}

pub async fn run(Args { server }: Args, cx: &Context) -> Result<Exit> {
    let entry = cx.load_config()?.servers.remove_entry(&server);
    let entry = entry.ok_or_else(|| UsageError(format!("the config has no server `{server}`")))?;
    let servers = Servers::new([entry], &cx.get_home()?);
    let login = servers.login(&server, open_browser).await;
    servers.shutdown().await;
    login?;
    if cx.is_json() {
        output::print_json(&json!({"server": server, "logged_in": true}))?;
    }
    output::eprint_line(format!("{} to `{}`.", output::green("Logged in"), text::escape_line(&server)));
    Ok(Exit::Done)
}

fn open_browser(url: &str) {
    output::eprint_line(format!(
        "Log in at this address, in a browser on this computer:\n  {}",
        text::escape_line(url)
    ));
    // The server controls `url`, and the opener would start an arbitrary program for another scheme.
    if input::is_interactive() && (url.starts_with("https://") || url.starts_with("http://")) {
        let opener = if cfg!(target_os = "macos") { "open" } else { "xdg-open" };
        // If there is no browser, the user can open the printed URL.
        let _ = Command::new(opener)
            .arg(url)
            .stdin(Stdio::null())
            .stdout(Stdio::null())
            .stderr(Stdio::null())
            .spawn();
    }
}
