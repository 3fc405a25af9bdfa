//! Follows a run until it stops, and prints its outcome and the commands that continue it.

use anyhow::Result;
use planrail::{
    Decision, Decisions, Outcome, RejectionKind, RunHandle, Status, Update, Usage, get_os_user_name,
};

use super::output::{self, cyan, dim, green, red, yellow};
use super::progress::Progress;
use super::prompt::Prompt;
use super::question::{self, ValueDisplay};
use super::{Context, Exit, errors, input, text};

/// Displays a run, and then prints the commands that continue it.
pub async fn drive_run(cx: &Context, run: RunHandle) -> Result<Outcome> {
    cx.active_run.replace(Some(run.id().clone()));
    let outcome = display_run(cx, run).await;
    if !cx.interrupt.is_cancelled() {
        cx.active_run.take();
    }
    let outcome = outcome?;
    print_next_commands(cx, &outcome);
    Ok(outcome)
}

/// Applies `decision` to each of the questions in `ids`, and continues the stored run.
pub async fn submit_decision(cx: &Context, run: &str, ids: Vec<String>, decision: Decision) -> Result<Exit> {
    let decisions = ids.into_iter().map(|id| (id, decision.clone())).collect();
    let run = cx.open_service_for_run(run).await?.decide_as(run, get_os_user_name(), decisions).await?;
    Ok(drive_run(cx, run).await?.into())
}

/// Follows a run, and prints its outcome.
pub async fn display_run(cx: &Context, run: RunHandle) -> Result<Outcome> {
    let mut progress = Progress::new(cx.is_json());
    let outcome = follow_run(cx, run, &mut progress).await?;
    let streamed = progress.flush()?;
    match get_answer(&outcome) {
        _ if cx.is_json() => output::print_json(&outcome)?,
        Some(answer) if !progress.streams_answer() => output::print_data(answer)?,
        Some(answer) if answer.trim() != streamed.trim() => {
            progress.print_answer_text(answer.trim_end())?;
            progress.flush()?;
        }
        _ => {}
    }
    print_summary(&outcome);
    Ok(outcome)
}

/// Shows a run's progress, and prompts for its questions if the terminal is interactive.
pub async fn follow_run(cx: &Context, mut run: RunHandle, progress: &mut Progress) -> Result<Outcome> {
    let mut prompt = Prompt::default();
    while let Some(update) = run.next().await {
        let questions = match update {
            Update::Notice(notice) => {
                progress.show_notice(notice)?;
                continue;
            }
            Update::Waiting(questions) => questions,
        };
        progress.flush()?;
        while input::is_interactive() && !prompt.is_deferred {
            let decisions = prompt.read_decisions(&questions).await?;
            let edited =
                decisions.iter().any(|(_, it)| matches!(it, Decision::Edit(_) | Decision::Resolve(_)));
            if decisions.is_empty() {
                break;
            }
            let decisions = Decisions { by: get_os_user_name(), items: decisions };
            match run.decide_as(decisions.by.clone(), decisions.items.clone()).await {
                Ok(()) => break,
                Err(error @ (planrail::Error::Moved(_) | planrail::Error::Busy(_))) => {
                    let records =
                        cx.open_stored_runs().await?.get_report(&run.id().0, false).await?.decisions;
                    let conflict = decisions.find_conflict(&records, RejectionKind::StaleQuestion);
                    return Err(conflict.map_or(error, planrail::Error::Refused).into());
                }
                Err(planrail::Error::Refused(rejected))
                    if !matches!(rejected.kind, RejectionKind::StaleQuestion | RejectionKind::RunEnded)
                        && edited =>
                {
                    errors::print_error(&rejected.message)
                }
                Err(error) => return Err(error.into()),
            }
        }
    }
    Ok(run.outcome().await?)
}

/// Prints the stored state of the active run, after a signal has shut down the engine.
pub async fn report_interrupted(cx: &Context) -> Result<()> {
    let Some(run) = cx.active_run.take() else {
        if cx.is_json() {
            errors::print_json_error("interrupted", &[]);
        }
        return Ok(());
    };
    let outcome = cx.open_stored_runs().await?.get_report(&run.0, false).await?.outcome;
    if cx.is_json() {
        output::print_json(&outcome)?;
    }
    print_summary(&outcome);
    print_next_commands(cx, &outcome);
    cx.shutdown().await;
    Ok(())
}

/// Returns the answer, unless it is empty. Without a goal, that is the plan's value as text.
pub fn get_answer(outcome: &Outcome) -> Option<&str> {
    outcome.answer.as_deref().filter(|answer| !answer.is_empty())
}

/// Prints the notes, the error and one line of totals.
pub fn print_summary(outcome: &Outcome) {
    let log = outcome.log.trim_end();
    // Without a `return`, the answer is the printed text, which is already on stdout.
    let is_answer = |answer: &String| answer.trim_end().ends_with(log.trim_start_matches("..."));
    if !log.is_empty() && !outcome.answer.as_ref().is_some_and(is_answer) {
        output::eprint_line(text::wrap_lines(log, usize::MAX).join("\n"));
    }
    outcome.notes.iter().for_each(|note| errors::print_note(note));
    if let Some(error) = &outcome.error {
        errors::print_error(error);
    }
    if outcome.status == Status::Running {
        question::format_queued_calls(&outcome.queued).iter().for_each(output::eprint_line);
    }
    let status = match outcome.status {
        Status::Done => green("Done"),
        Status::Failed => red("Failed"),
        Status::Waiting => yellow("Waiting"),
        Status::Running if let Some(wake_time) = outcome.wake_time => {
            yellow(format!("Sleeping until {}", text::format_local_time(wake_time)))
        }
        Status::Running => yellow("Interrupted"),
    };
    output::eprint_line(format!(
        "{status} {}",
        dim(format!("· {} · run {}", format_totals(outcome), outcome.run))
    ));
}

pub fn format_totals(outcome: &Outcome) -> String {
    let Usage { model_calls, tool_calls, tokens_in, tokens_out, cost } = outcome.usage;
    let mut parts = vec![format!("{:.1} s", outcome.seconds), text::format_count(tool_calls, "tool call")];
    let counts =
        [(model_calls, "model call"), (tokens_in + tokens_out, "token"), (outcome.replans.into(), "replan")];
    parts.extend(
        counts.iter().filter(|(count, _)| *count > 0).map(|(count, noun)| text::format_count(*count, noun)),
    );
    parts.extend(cost.map(|cost| format!("cost {cost:.4}")));
    parts.join(" · ")
}

fn print_next_commands(cx: &Context, outcome: &Outcome) {
    let run = outcome.run.0.as_str();
    let print_command = |purpose: &str, arguments: &[&str]| {
        output::eprint_line(format!(
            "{}\n  {}",
            dim(purpose),
            cyan(cx.format_command(arguments.iter().copied()))
        ));
    };
    match outcome.status {
        Status::Waiting => {
            // These questions may be newer than those that the last prompt showed, so they are always printed.
            let hint = format!("see `planrail show {run}`");
            output::eprint_line(format!(
                "\n{}\n",
                [
                    question::format_queued_calls(&outcome.queued),
                    question::format_batch(&outcome.waiting, ValueDisplay::Folded(&hint), true)
                ]
                .concat()
                .join("\n")
            ));
            output::eprint_line(question::format_commands(cx, run, &outcome.waiting).join("\n"));
        }
        Status::Running if cx.is_remote() => {
            print_command("The run continues. To follow it:", &["resume", run])
        }
        Status::Running if outcome.wake_time.is_some() => {
            print_command(
                "`planrail serve` continues it at that time. Without a server, run this then:",
                &["resume", run],
            );
            print_command("To end it:", &["cancel", run]);
        }
        Status::Running => print_command("To continue:", &["resume", run]),
        Status::Failed if outcome.error_kind == Some(planrail::ErrorKind::MissingSecret) => {
            print_command("To continue with the requester's secret:", &["resume", run, "--secret", "NAME"])
        }
        Status::Failed if outcome.lost_model => {
            print_command("To continue once the model answers:", &["resume", run])
        }
        Status::Failed if let Some(limit) = outcome.limit.as_ref().filter(|limit| *limit != "replans") => {
            print_command(
                &format!("To continue after raising `limits.{limit}`, unless `--limit` set it:"),
                &["resume", run],
            )
        }
        Status::Failed if outcome.replans > 0 && !cx.is_remote() => {
            print_command("To continue with ReAct:", &["resume", run, "--strategy", "react"])
        }
        Status::Failed | Status::Done => {}
    }
}
