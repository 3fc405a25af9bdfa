//! `planrail completions`.

use anyhow::Result;
use clap::CommandFactory;
use clap_complete::Shell;
use serde_json::json;

use crate::cli::{Cli, Context, Exit, output};

/// Print a shell's completion script
///
/// For example, add `source <(planrail completions bash)` to `~/.bashrc`.
#[derive(clap::Args)]
pub struct Args {
    /// The shell
    shell: Shell,
}

pub async fn run(args: Args, cx: &Context) -> Result<Exit> {
    // `generate` panics on a write error, so it must not write to a pipe directly.
    let mut script = Vec::new();
    clap_complete::generate(args.shell, &mut Cli::command(), "planrail", &mut script);
    let script = String::from_utf8(script)?;
    if cx.is_json() {
        output::print_json(&json!({"script": script}))?;
    } else {
        output::print_data(&script)?;
    }
    Ok(Exit::Done)
}
