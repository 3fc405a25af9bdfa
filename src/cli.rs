//! The command line: parsing, signals and the exit status. Each command has a file in `commands`.

mod answer_wrapper;
mod attachments;
mod batch_table;
mod call;
mod chat;
mod classify;
mod commands;
mod context;
mod drive;
mod errors;
mod form;
mod input;
mod learn;
mod line_editor;
mod logging;
mod output;
mod plan_format;
mod progress;
mod prompt;
mod question;
#[cfg(test)]
mod reference;
mod run_inputs;
mod signals;
pub mod text;

use std::process::ExitCode;

use anyhow::{Context as _, Result};
use clap::Parser;
use clap::error::{ContextKind, ContextValue};
use planrail::{Outcome, Status};

use self::commands::Command;
use self::context::{Context, GlobalOptions};

const EXIT_STATUS_HELP: &str =
    "Exit status: 0 done, 1 failed, 2 bad usage, bad config or a rejected plan, 3 waiting for user input.";

/// A model writes the whole plan once; code checks it and runs it in parallel on MCP tools
///
/// With no command, on a terminal, it prompts for goals, and each is a follow-up of the previous one.
#[derive(Parser)]
#[command(name = "planrail", bin_name = "planrail", version, after_help = EXIT_STATUS_HELP)]
struct Cli {
    #[command(subcommand)]
    command: Option<Command>,
    #[command(flatten)]
    options: GlobalOptions,
    #[command(flatten)]
    log_options: logging::LogOptions,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Exit {
    Done = 0,
    Failed = 1,
    Usage = 2,
    Waiting = 3,
    #[cfg(unix)]
    Hangup = 129,
    Interrupted = 130,
    #[cfg(unix)]
    Terminated = 143,
}

impl From<Outcome> for Exit {
    fn from(outcome: Outcome) -> Self {
        match outcome.status {
            Status::Done => Self::Done,
            Status::Running if outcome.wake_time.is_some() => Self::Waiting,
            Status::Waiting => Self::Waiting,
            Status::Failed | Status::Running => Self::Failed,
        }
    }
}

pub fn main() -> ExitCode {
    let exit = match Cli::try_parse() {
        Ok(cli) => {
            let json = cli.options.json;
            let is_daemon =
                matches!(cli.command, Some(Command::Serve(_) | Command::Worker(_) | Command::Mcp(_)));
            logging::install_subscriber(&cli.log_options, is_daemon);
            run_on_runtime(cli).unwrap_or_else(|error| errors::report_error(&error, json))
        }
        Err(error) => errors::report_usage_error(&suggest_run_command(error)),
    };
    ExitCode::from(exit as u8)
}

/// Adds a tip to the error for an unknown command, which may be a goal.
fn suggest_run_command(mut error: clap::Error) -> clap::Error {
    if let Some(ContextValue::String(argument)) = error.get(ContextKind::InvalidSubcommand) {
        let goal = if argument.contains(char::is_whitespace) {
            let goal = shlex::try_quote(&text::escape_line(argument)).unwrap_or_default().into_owned();
            error.remove(ContextKind::SuggestedSubcommand);
            goal
        } else {
            "\"GOAL\"".to_owned()
        };
        let tip = format!("to run a goal: planrail run {goal}");
        error.insert(ContextKind::Suggested, ContextValue::StyledStrs(vec![tip.into()]));
    }
    error
}

fn run_on_runtime(cli: Cli) -> Result<Exit> {
    let runtime = tokio::runtime::Runtime::new().context("cannot start the async runtime")?;
    let exit = runtime.block_on(run_until_signal(cli));
    // A pending read of stdin, or a model that is still loading, must not delay the exit.
    runtime.shutdown_background();
    exit
}

/// Runs the command until it ends or a signal arrives, and then stops the servers.
async fn run_until_signal(Cli { command, options, .. }: Cli) -> Result<Exit> {
    let cx = Context::new(options);
    let interrupt = cx.interrupt.clone();
    let mut signals = signals::spawn_listener(move || interrupt.cancel()).context("cannot handle signals")?;
    let execute = async {
        match command {
            Some(command) => command.run(&cx).await,
            None => chat::run(&cx).await,
        }
    };
    let result = tokio::select! {
        biased;
        () = cx.interrupt.cancelled() => None,
        result = execute => Some(result),
    };
    // A command that does not yield observes the interrupt as its own error.
    if let Some(result) = result.filter(|result| result.is_ok() || !cx.interrupt.is_cancelled()) {
        cx.shutdown().await;
        return result;
    }
    let signal = signals.recv().await.unwrap_or(Exit::Interrupted);
    output::eprint_line("");
    tokio::select! {
        biased;
        _ = signals.recv() => {}
        () = cx.shutdown() => {}
    }
    drive::report_interrupted(&cx).await?;
    Ok(signal)
}
