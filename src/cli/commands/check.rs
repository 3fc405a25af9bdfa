//! `planrail check`.

use std::path::PathBuf;

use anyhow::Result;
use planrail::{Checked, Request};
use serde_json::json;

use super::run::PlanInputs;
use crate::cli::{Context, Exit, attachments, errors, input, output, plan_format, text};

/// Check a plan file and estimate its cost, without running it
#[derive(clap::Args)]
pub struct Args {
    /// The plan (`-` for stdin)
    file: PathBuf,
    #[command(flatten)]
    inputs: PlanInputs,
    /// Check the plan with this file among its `attachments`
    #[arg(long, value_name = "FILE")]
    attach: Vec<PathBuf>,
}

pub async fn run(args: Args, cx: &Context) -> Result<Exit> {
    match check_file(args, cx).await {
        Ok(Checked { steps, estimate, .. }) if cx.is_json() => {
            output::print_json(&json!({"ok": true, "errors": [], "steps": steps, "estimate": estimate}))?;
        }
        Ok(checked) => {
            let heading = format!(
                "{} {}",
                output::green("The plan passes:"),
                text::format_count(checked.steps.len(), "step")
            );
            output::print_lines(
                &[
                    vec![heading],
                    plan_format::format_step_table(&checked.steps),
                    plan_format::format_estimate(&checked.estimate),
                ]
                .concat(),
            )?;
        }
        Err(error) => {
            if cx.is_json() {
                output::print_json(
                    &json!({"ok": false, "errors": errors::list_error_entries(&error), "steps": [], "estimate": null}),
                )?;
            }
            return Ok(errors::report_error(&error, false));
        }
    }
    Ok(Exit::Done)
}

async fn check_file(args: Args, cx: &Context) -> Result<Checked> {
    let mut request = Request { plan: Some(input::read_plan_file(&args.file).await?), ..Request::default() };
    attachments::add_files(&mut request.attachments, args.attach).await?;
    let job = args.inputs.into_job(request)?;
    cx.open_engine()?.check(job).await.map_err(|error| errors::attach_plan_path(error, Some(&args.file)))
}
