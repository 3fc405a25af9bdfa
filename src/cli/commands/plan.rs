//! `planrail plan`.

use std::io::{self, IsTerminal};

use anyhow::Result;
use planrail::{Estimate, StepReport};
use planrail::{Outcome, Request, Status};
use serde::Serialize;

use super::run::{PlanInputs, parse_goal};
use crate::cli::progress::Progress;
use crate::cli::{Context, Exit, attachments, drive, output, plan_format};

/// Write and check a plan for a goal, without running it
///
/// The plan goes to stdout, so `planrail plan GOAL > plan.py` saves it for `run --plan`.
#[derive(clap::Args)]
pub struct Args {
    /// The goal, in natural language
    #[arg(value_parser = parse_goal)]
    goal: String,
    /// Give the goal this file, as `run --attach` does
    #[arg(long, value_name = "FILE")]
    attach: Vec<std::path::PathBuf>,
    #[command(flatten)]
    inputs: PlanInputs,
}

#[derive(Serialize)]
struct PlanOutput<'a> {
    #[serde(flatten)]
    outcome: &'a Outcome,
    plan: Option<&'a str>,
    steps: &'a [StepReport],
    estimate: Option<&'a Estimate>,
}

pub async fn run(args: Args, cx: &Context) -> Result<Exit> {
    let mut request = Request { goal: Some(args.goal), plan_only: true, ..Request::default() };
    attachments::add_files(&mut request.attachments, args.attach).await?;
    let (job, engine) = (args.inputs.into_job(request)?, cx.open_service().await?);
    // Progress shows the plan as it streams, and stdout receives it below, so answer streaming is disabled.
    let mut progress = Progress::new(true);
    let outcome = drive::follow_run(cx, engine.start(job).await?, &mut progress).await?;
    progress.flush()?;
    let report = engine.get_report(&outcome.run.0, false).await?;
    let plan = report.plans.last().filter(|_| outcome.status == Status::Done);
    let plan_output = PlanOutput {
        outcome: &outcome,
        plan: plan.map(|plan| &*plan.source),
        steps: plan.map_or(&[], |plan| &plan.steps),
        estimate: plan.and_then(|plan| plan.estimate.as_ref()),
    };
    let is_shown = |source: &str| {
        io::stdout().is_terminal() && io::stderr().is_terminal() && Progress::shows_in_full(source)
    };
    if cx.is_json() {
        output::print_json(&plan_output)?;
    } else if let Some(source) = plan_output.plan.filter(|source| !is_shown(source)) {
        output::print_data(source)?;
    }
    if let Some(estimate) = plan_output.estimate {
        output::eprint_line(
            [
                vec![output::bold("Steps")],
                plan_format::format_step_table(plan_output.steps),
                plan_format::format_estimate(estimate),
            ]
            .concat()
            .join("\n"),
        );
    }
    drive::print_summary(&outcome);
    Ok(outcome.into())
}
