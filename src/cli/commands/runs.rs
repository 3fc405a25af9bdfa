//! `planrail runs`.

use anyhow::Result;
use planrail::engine::{Filter, parse_time};
use planrail::{Outcome, Status};

use super::show::format_status;
use crate::cli::output::{self, dim};
use crate::cli::{Context, Exit, text};

/// List or search runs, newest first
#[derive(clap::Args)]
pub struct Args {
    /// List only the runs with all of these words in their goal, plan name, answer, error or waiting calls
    #[arg(value_name = "WORD")]
    words: Vec<String>,
    /// List only the runs that are running, waiting, done or failed
    #[arg(long, value_parser = parse_status)]
    status: Option<Status>,
    /// List only the runs that started at or after this: a date, a date and time, or an age such as `3d`
    #[arg(long, value_name = "TIME", value_parser = parse_time)]
    since: Option<u64>,
    /// List only the runs that started before this
    #[arg(long, value_name = "TIME", value_parser = parse_time)]
    until: Option<u64>,
    /// List at most this many
    #[arg(long, value_name = "N")]
    limit: Option<usize>,
    /// List only the runs that are older than this one. The last run of a page gives the next page
    #[arg(long, value_name = "RUN")]
    before: Option<String>,
    /// List only the runs that this user started through `serve`
    #[arg(long, value_name = "NAME")]
    requester: Option<String>,
    /// List only the runs in this run's conversation
    #[arg(long, value_name = "RUN")]
    conversation: Option<String>,
    /// List only the newest run of each conversation
    #[arg(long)]
    conversations: bool,
}

pub async fn run(args: Args, cx: &Context) -> Result<Exit> {
    let Args { words, status, since, until, limit, before, requester, .. } = args;
    let service = cx.open_stored_runs().await?;
    let conversation = match args.conversation {
        Some(run) => Some(service.get_outcome(&run).await?.get_conversation_id().clone()),
        None => None,
    };
    let filter = Filter {
        words: Some(words.join(" ")),
        status,
        since,
        until,
        limit,
        before,
        requester,
        conversation,
        latest_in_conversation: args.conversations,
        ..Filter::default()
    };
    let outcomes = service.list_runs(filter).await?;
    if cx.is_json() {
        output::print_json(&outcomes)?;
    } else if outcomes.is_empty() {
        output::eprint_line("There are no runs to list.");
    } else {
        let interrupted = service.list_interrupted_runs().await?;
        let rows = outcomes.iter().map(|outcome| format_row(outcome, interrupted.contains(&outcome.run)));
        output::print_lines(&rows.collect::<Vec<_>>())?;
    }
    Ok(Exit::Done)
}

fn format_row(outcome: &Outcome, is_interrupted: bool) -> String {
    let status = format_status(outcome, is_interrupted);
    let status = console::pad_str(&status, 11, console::Alignment::Left, None);
    let started = dim(format!("{:.16}", text::format_local_time(outcome.started)));
    let until = outcome
        .wake_time
        .map(|time| format!("until {}  ", text::format_local_time(time)))
        .unwrap_or_default();
    let prefix =
        format!("{}  {status} {started} {:>8}  {until}", outcome.run, format!("{:.1} s", outcome.seconds));
    let max_width = output::get_width().saturating_sub(console::measure_text_width(&prefix));
    let title = match (&outcome.plan_name, &outcome.goal) {
        (Some(name), Some(goal)) => text::truncate_line(&format!("{name}: {goal}"), max_width),
        (Some(title), None) | (None, Some(title)) => text::truncate_line(title, max_width),
        (None, None) => dim("(a plan file)"),
    };
    prefix + &title
}

fn parse_status(text: &str) -> Result<Status, &'static str> {
    serde_json::from_value(text.into()).map_err(
        |_| "use `running`, `waiting`, `done` or `failed`; a sleeping or interrupted run is `running`",
    )
}
