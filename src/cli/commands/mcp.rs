//! `planrail mcp`.

use std::time::Duration;

use anyhow::Result;

use crate::cli::run_inputs::UserOptions;
use crate::cli::{Context, Exit};
use planrail_server::gateway::Gateway;

/// Serve the config's tools to an MCP client, on stdin and stdout, as a few tools that run plans
///
/// The client's model writes the plans, which are untrusted. Only a user can approve a write.
#[derive(clap::Args)]
pub struct Args {
    /// The timeout after which a request returns `running`; the run continues
    #[arg(long, value_name = "SECONDS", default_value_t = 50)]
    wait: u32,
    #[command(flatten)]
    user: UserOptions,
}

pub async fn run(args: Args, cx: &Context) -> Result<Exit> {
    let user = args.user.read_user()?;
    let config = cx.load_config()?;
    let engine = user.scope_engine(cx.open_engine_for(config.clone())?).await?;
    Gateway::new(engine, &config, Duration::from_secs(args.wait.into()))?.serve_stdio().await?;
    Ok(Exit::Done)
}
