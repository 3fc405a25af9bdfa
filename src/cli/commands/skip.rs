//! `planrail skip`.

use anyhow::Result;
use planrail::Decision;

use crate::cli::{Context, Exit, drive};

/// Leave waiting calls out, and continue the run without them
#[derive(clap::Args)]
pub struct Args {
    /// The run id, a unique prefix of it, or `last`
    run: String,
    /// The ids that the run printed. The plan gets `None` as the result of each call
    #[arg(required = true, value_name = "ID")]
    ids: Vec<String>,
}

pub async fn run(args: Args, cx: &Context) -> Result<Exit> {
    drive::submit_decision(cx, &args.run, args.ids, Decision::Skip).await
}
