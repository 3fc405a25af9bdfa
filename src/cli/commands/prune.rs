//! `planrail prune`.

use std::time::Duration;

use anyhow::Result;
use jiff::{Span, ZonedDateTime};
use serde_json::json;

use crate::cli::{Context, Exit, output, text};

/// Delete old runs that are done or have failed. Waiting and interrupted runs are retained
#[derive(clap::Args)]
pub struct Args {
    /// How long ago a run must have ended, such as `12h` or `2w`
    #[arg(long, value_name = "AGE", default_value = "30d", value_parser = parse_age)]
    older_than: Duration,
}

pub async fn run(args: Args, cx: &Context) -> Result<Exit> {
    let pruned_count = cx.open_journal()?.prune(args.older_than).await?;
    if cx.is_json() {
        output::print_json(&json!({"pruned": pruned_count}))?;
    }
    output::eprint_line(format!("Deleted {}.", text::format_count(pruned_count, "run")));
    Ok(Exit::Done)
}

fn parse_age(text: &str) -> Result<Duration, &'static str> {
    let age = text.parse().and_then(|span: Span| span.to_duration(&ZonedDateTime::now()));
    age.ok()
        .and_then(|age| age.try_into().ok())
        .ok_or("expected a duration such as `12h`, in `s`, `m`, `h`, `d` or `w`")
}
