//! `planrail deny`.

use anyhow::Result;
use planrail::Decision;

use crate::cli::{Context, Exit, drive};

/// Deny waiting calls or a plan under review
#[derive(clap::Args)]
pub struct Args {
    /// The run id, a unique prefix of it, or `last`
    run: String,
    /// The ids that the run printed
    #[arg(required = true, value_name = "ID")]
    ids: Vec<String>,
    /// Send the queued calls to the same tool, and then replan with this instruction. Without a note the run ends
    #[arg(long, value_name = "TEXT")]
    note: Option<String>,
}

pub async fn run(args: Args, cx: &Context) -> Result<Exit> {
    drive::submit_decision(cx, &args.run, args.ids, Decision::Deny { note: args.note }).await
}
