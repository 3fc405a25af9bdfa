//! `planrail replay`.

use anyhow::Result;

use crate::cli::{Context, Exit, drive, output};

/// Rebuild a run from its journal, with no model and no servers
///
/// It prints the run's outcome and exits with its status, or reports where the journal and this version diverge.
#[derive(clap::Args)]
pub struct Args {
    /// The run id, a unique prefix of it, or `last`
    run: String,
}

pub async fn run(args: Args, cx: &Context) -> Result<Exit> {
    let outcome = cx.open_journal()?.replay(&args.run).await?.outcome;
    if cx.is_json() {
        output::print_json(&outcome)?;
    } else if let Some(result) = drive::get_answer(&outcome) {
        output::print_data(result)?;
    }
    output::eprint_line("The replay agrees with the journal.");
    drive::print_summary(&outcome);
    Ok(outcome.into())
}
