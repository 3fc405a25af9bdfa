//! `planrail eval`.

use std::num::NonZeroUsize;
use std::path::PathBuf;

use crate::eval::{
    Baseline, Candidate, EvalStrategy, Recording, Score, Suite, Trial, TrialResult, TrialRunner,
};
use anyhow::{Result, bail};
use console::{Alignment, measure_text_width, pad_str};
use futures::{StreamExt, stream};
use planrail::Config;
use planrail::model::ModelConfig;
use serde_json::json;

use crate::cli::errors::UsageError;
use crate::cli::output::{self, bold, dim, green, red, yellow};
use crate::cli::{Context, Exit, text};

/// This many consecutive errors indicate a configuration problem, so the remaining trials are skipped.
const MAX_CONSECUTIVE_ERRORS: usize = 3;

/// Run tasks with known answers, and compare models and strategies
///
/// It fails if a run could not be judged, or if the results fall below `--baseline`.
#[derive(clap::Args)]
pub struct Args {
    /// The task file
    file: PathBuf,
    /// The strategies to compare [default: all that the model supports]
    #[arg(long, value_delimiter = ',')]
    strategy: Vec<EvalStrategy>,
    /// Run another model too
    #[arg(long, value_name = "PROVIDER:NAME", conflicts_with = "replay", value_parser = crate::cli::context::parse_model)]
    against: Vec<ModelConfig>,
    /// Run only these tasks
    #[arg(long, value_name = "ID", value_delimiter = ',')]
    task: Vec<String>,
    /// Run only the tasks that have all of these tags
    #[arg(long, value_delimiter = ',')]
    tag: Vec<String>,
    /// Approve and send every call to this tool. Otherwise a run stops at its first write
    #[arg(long, value_name = "TOOL")]
    approve: Vec<String>,
    /// The number of concurrent runs
    #[arg(long, value_name = "N", default_value = "1")]
    jobs: NonZeroUsize,
    /// Write the models' replies to this file
    #[arg(long, value_name = "FILE", conflicts_with = "replay")]
    record: Option<PathBuf>,
    /// Read the replies from a recording, and call no model
    #[arg(long, value_name = "FILE")]
    replay: Option<PathBuf>,
    /// Fail if fewer tasks are right, or more are wrong but done, than in this file
    #[arg(long, value_name = "FILE")]
    baseline: Option<PathBuf>,
    /// By how many tasks the results may fall below the baseline
    #[arg(long, value_name = "N", default_value = "0", requires = "baseline")]
    slack: usize,
    /// Write the results to this file, unless the eval fails
    #[arg(long, value_name = "FILE")]
    save_baseline: Option<PathBuf>,
}

pub async fn run(mut args: Args, cx: &Context) -> Result<Exit> {
    // Loading the config may change the working directory.
    for path in [&mut args.record, &mut args.replay, &mut args.baseline, &mut args.save_baseline]
        .into_iter()
        .flatten()
    {
        *path = std::path::absolute(&*path)?;
    }
    let mut suite = Suite::load(&args.file)?;
    suite.select_tasks(&args.task, &args.tag)?;
    let config = cx.load_config_or(suite.config.as_deref())?;
    let candidates = select_candidates(&args, &config, cx)?;
    let names: Vec<String> = candidates.iter().map(Candidate::name).collect();
    let baseline = args.baseline.as_deref().map(Baseline::load).transpose()?;
    if let Some(baseline) = &baseline
        && let Some(name) = names
            .iter()
            .find(|name| suite.tasks.iter().all(|task| baseline.get_result(name, &task.id).is_none()))
    {
        bail!(UsageError(format!("the baseline has none of these tasks for `{name}`")));
    }

    let trials =
        run_trials(&args, &TrialRunner::new(config, args.approve.clone()), &suite, &candidates, cx).await?;
    let scores: Vec<Score> = names.iter().map(|name| Score::from_trials(name, &trials)).collect();
    let mut problems = Vec::new();
    let error_count =
        suite.tasks.len() * names.len() - trials.iter().filter(|it| it.result != TrialResult::Error).count();
    if error_count > 0 {
        problems.push(format!("{} could not be judged", text::format_count(error_count, "run")));
    } else if let Some(baseline) = &baseline {
        problems.extend(names.iter().flat_map(|name| baseline.list_regressions(name, &trials, args.slack)));
    }

    if cx.is_json() {
        output::print_json(
            &json!({"ok": problems.is_empty(), "problems": problems, "scores": scores, "trials": trials}),
        )?;
    } else {
        output::print_lines(&format_score_table(&scores))?;
    }
    problems
        .iter()
        .for_each(|problem| output::eprint_line(format!("{} {}", red("error:"), text::escape_line(problem))));
    if !problems.is_empty() {
        return Ok(Exit::Failed);
    }
    if let Some(path) = &args.save_baseline {
        Baseline::from_trials(&trials).save(path)?;
    }
    Ok(Exit::Done)
}

fn select_candidates(args: &Args, config: &Config, cx: &Context) -> Result<Vec<Candidate>> {
    let mut candidates = Vec::new();
    if let Some(path) = &args.replay {
        candidates = Recording::load(path)?.into_candidates();
        candidates
            .retain(|candidate| cx.model_flag().is_none_or(|model| model.to_string() == candidate.model));
    } else {
        for model in [cx.model_flag()].into_iter().chain(args.against.iter().map(Some)) {
            let new_candidates =
                Candidate::list_for_config(config, model.map(|model| config.resolve_model(model)))?;
            if new_candidates
                .iter()
                .all(|new| candidates.iter().all(|known: &Candidate| known.model != new.model))
            {
                candidates.extend(new_candidates);
            }
        }
    }
    candidates.retain(|candidate| args.strategy.is_empty() || args.strategy.contains(&candidate.strategy));
    let missing = args.strategy.iter().find(|strategy| candidates.iter().all(|it| it.strategy != **strategy));
    match (missing, &args.replay) {
        (Some(strategy), Some(_)) => {
            Err(UsageError(format!("the recording has no `{strategy}` runs")).into())
        }
        (Some(_), None) => Err(UsageError("the model cannot be held to a grammar".to_owned()).into()),
        _ if candidates.is_empty() => {
            Err(UsageError("the recording has no runs of this model".to_owned()).into())
        }
        _ => Ok(candidates),
    }
}

async fn run_trials(
    args: &Args,
    runner: &TrialRunner,
    suite: &Suite,
    candidates: &[Candidate],
    cx: &Context,
) -> Result<Vec<Trial>> {
    let save_recording = || args.record.iter().try_for_each(|path| runner.save_recording(path));
    // Ordered by candidate, so that a provider's prompt cache behaves as it would in production.
    let pairs = candidates.iter().flat_map(|candidate| suite.tasks.iter().map(move |task| (task, candidate)));
    let runs = pairs.enumerate().map(|(index, (task, candidate))| async move {
        (index, runner.run_trial(task, candidate, |engine| drop(cx.register_engine(engine.clone()))).await)
    });
    let mut runs = stream::iter(runs).buffer_unordered(args.jobs.get());
    let (mut trials, mut consecutive_errors) = (Vec::new(), 0);
    while consecutive_errors < MAX_CONSECUTIVE_ERRORS
        && let Some((index, trial)) = runs.next().await
    {
        print_trial(&trial);
        consecutive_errors = if trial.result == TrialResult::Error { consecutive_errors + 1 } else { 0 };
        trials.push((index, trial));
        // Replies cost money, so they are saved after each trial. A trial that ends in an error overwrites no
        // recording.
        if consecutive_errors == 0 {
            save_recording()?;
        }
    }
    trials.sort_by_key(|(index, _)| *index);
    Ok(trials.into_iter().map(|(_, trial)| trial).collect())
}

fn print_trial(trial: &Trial) {
    let label = match trial.result {
        TrialResult::Correct => green("right "),
        TrialResult::Incorrect => red("wrong "),
        TrialResult::Failed => yellow("failed"),
        TrialResult::Error => red("error "),
    };
    let run = trial.run.as_ref().map(|run| format!(" · run {run}")).unwrap_or_default();
    output::eprint_line(format!(
        "{label} {} {}",
        text::escape_line(&trial.task),
        dim(text::escape_line(&format!("· {}{run}", trial.candidate)))
    ));
    let max_width = if trial.result == TrialResult::Error { 1000 } else { output::get_width() - 7 };
    for detail in trial.approved.iter().map(|call| format!("approved {call}")).chain(trial.reason.clone()) {
        output::eprint_line(format!("       {}", text::truncate_line(&detail, max_width)));
    }
}

fn format_score_table(scores: &[Score]) -> Vec<String> {
    let has_cost = scores.iter().any(|score| score.usage.cost.is_some());
    let titles = ["", "right", "wrong but done", "failed", "model calls", "tokens", "seconds", "cost"];
    let mut rows = vec![titles.map(bold)];
    rows.extend(scores.iter().map(
        |Score { candidate, tasks, correct, incorrect, failed, usage, seconds, .. }| {
            let mean = |total: f64| total / (*tasks).max(1) as f64;
            [
                text::escape_line(candidate),
                format!("{correct}/{tasks}"),
                incorrect.to_string(),
                failed.to_string(),
                format!("{:.1}", mean(usage.model_calls as f64)),
                format!("{:.0}", mean(usage.tokens_in as f64 + usage.tokens_out as f64)),
                format!("{:.1}", mean(*seconds)),
                usage.cost.map(|cost| format!("{:.4}", mean(cost))).unwrap_or_default(),
            ]
        },
    ));
    let get_column_width = |column| {
        rows.iter().filter_map(|row| row.get(column)).map(|cell: &String| measure_text_width(cell)).max()
    };
    let format_row = |row: &[String; 8]| {
        let cells = row.iter().take(if has_cost { 8 } else { 7 }).enumerate().map(|(column, cell)| {
            let alignment = if column == 0 { Alignment::Left } else { Alignment::Right };
            pad_str(cell, get_column_width(column).unwrap_or(0), alignment, None).into_owned()
        });
        cells.collect::<Vec<_>>().join("  ")
    };
    rows.iter()
        .map(format_row)
        .chain([dim("From model calls on, each figure is the mean for one task.")])
        .collect()
}
