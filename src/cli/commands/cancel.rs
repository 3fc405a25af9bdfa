//! `planrail cancel`.

use anyhow::Result;

use crate::cli::{Context, Exit, errors, output};

/// End a run permanently, whichever process drives it
#[derive(clap::Args)]
pub struct Args {
    /// The run id, a unique prefix of it, or `last`
    run: String,
}

pub async fn run(args: Args, cx: &Context) -> Result<Exit> {
    let outcome = cx.open_stored_runs().await?.cancel(&args.run).await?;
    if cx.is_json() {
        output::print_json(&outcome)?;
    }
    outcome.notes.iter().for_each(|note| errors::print_note(note));
    output::eprint_line(format!("Run {} has ended.", outcome.run));
    Ok(Exit::Done)
}
