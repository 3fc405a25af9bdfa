//! `planrail save`.

use std::fs::File;
use std::io::{ErrorKind, Write};
use std::path::{Path, PathBuf};

use anyhow::{Context as _, Result};

use crate::cli::errors::UsageError;
use crate::cli::{Context, Exit, errors, output};

/// Write a run's plan as a file that reruns with no planner
///
/// Literals from the goal become parameters for `run --plan FILE --set NAME=VALUE`.
#[derive(clap::Args)]
pub struct Args {
    /// The run id, a unique prefix of it, or `last`
    run: String,
    /// Write to this new file instead of stdout
    #[arg(long, short, value_name = "FILE")]
    output: Option<PathBuf>,
}

pub async fn run(args: Args, cx: &Context) -> Result<Exit> {
    let saved = cx.open_journal()?.save(&args.run).await?;
    if let Some(path) = &args.output {
        create_plan_file(path, &saved.plan)?;
    }
    if cx.is_json() {
        output::print_json(&saved)?;
    } else if args.output.is_none() {
        output::print_data(&saved.plan)?;
    }
    saved.notes.iter().for_each(|note| errors::print_note(note));
    if let Some(path) = &args.output {
        let command = cx.format_command(["run", "--plan", &path.to_string_lossy()]);
        output::eprint_line(format!("{}\n  {}", output::dim("To run it:"), output::cyan(command)));
    }
    Ok(Exit::Done)
}

/// Fails if `path` exists, since a saved plan may contain manual edits.
fn create_plan_file(path: &Path, plan: &str) -> Result<()> {
    match File::create_new(path).and_then(|mut file| file.write_all(plan.as_bytes())) {
        Err(error) if error.kind() == ErrorKind::AlreadyExists => {
            Err(UsageError(format!("`{}` already exists; remove it or name another file", path.display()))
                .into())
        }
        written => written.with_context(|| format!("cannot write `{}`", path.display())),
    }
}
