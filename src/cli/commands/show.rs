//! `planrail show`.

mod decisions;
mod transcript;

use std::collections::BTreeMap;

use anyhow::{Result, bail};
use console::{Alignment, pad_str};
use jiff::Timestamp;
use jiff::tz::TimeZone;
use planrail::{CallReport, ModelCallReport, PlanReport, StepReport, StepState};
use planrail::{CallState, Outcome, Report, Status};
use planrail_server::page::{RunReport, render_mermaid};
use serde::Serialize;

use self::decisions::format_decisions;
use self::transcript::render_transcript;
use crate::cli::errors::UsageError;
use crate::cli::output::{self, bold, cyan, dim, green, red, yellow};
use crate::cli::question::{self, ValueDisplay};
use crate::cli::{Context, Exit, call, drive, plan_format, text};

const MAX_CALLS_PER_STEP: usize = 6;
const STATE_COLUMNS: usize = 10;

/// Show a run's plans, the calls that ran, and its pending questions
#[derive(clap::Args)]
pub struct Args {
    /// The run id, a unique prefix of it, or `last`
    run: String,
    /// List every call of a loop
    #[arg(long)]
    all: bool,
    /// Print the run page as one HTML file
    #[arg(long, conflicts_with_all = ["all", "mermaid"])]
    html: bool,
    /// Print the plans' dependency graphs in Mermaid
    #[arg(long, conflicts_with = "all")]
    mermaid: bool,
    /// Print the request and reply of each model call, including failed attempts
    #[arg(long, conflicts_with_all = ["all", "html", "mermaid"])]
    transcript: bool,
}

#[derive(Serialize)]
struct ReportOutput<'a> {
    #[serde(flatten)]
    outcome: &'a Outcome,
    plans: &'a [PlanReport],
    calls: &'a [CallReport],
    model_calls: &'a [ModelCallReport],
    decisions: &'a [planrail::DecisionRecord],
}

pub async fn run(args: Args, cx: &Context) -> Result<Exit> {
    let service = cx.open_stored_runs().await?;
    let report = service.get_report(&args.run, args.transcript || args.html || cx.is_json()).await?;
    let Report { outcome, plans, calls, model_calls, decisions, .. } = &report;
    let interrupted = service.list_interrupted_runs().await?.contains(&outcome.run);
    if cx.is_json() && (args.html || args.mermaid) {
        bail!(UsageError("`--json` cannot be used with `--html` or `--mermaid`".into()));
    } else if args.html {
        output::print_data(&RunReport::new(report, interrupted).render_html()?)?;
    } else if args.mermaid {
        output::print_data(&render_mermaid(&report))?;
    } else if cx.is_json() {
        output::print_json(&ReportOutput { outcome, plans, calls, model_calls, decisions })?;
    } else if args.transcript {
        output::print_lines(&render_transcript(model_calls))?;
    } else {
        output::print_lines(&format_report(
            cx,
            &report,
            interrupted,
            if args.all { usize::MAX } else { MAX_CALLS_PER_STEP },
        )?)?;
    }
    Ok(Exit::Done)
}

pub fn format_status(outcome: &Outcome, interrupted: bool) -> String {
    match outcome.status {
        Status::Running if outcome.wake_time.is_some() => cyan("sleeping"),
        Status::Running if interrupted => yellow("interrupted"),
        Status::Running => cyan("running"),
        Status::Waiting => yellow("waiting"),
        Status::Done => green("done"),
        Status::Failed => red("failed"),
    }
}

fn format_report(cx: &Context, report: &Report, interrupted: bool, max_calls: usize) -> Result<Vec<String>> {
    let outcome = &report.outcome;
    let started =
        Timestamp::from_microsecond(report.started.try_into()?)?.to_zoned_datetime(TimeZone::system());
    let mut lines = vec![
        format!("{} {}", bold(format!("Run {}", outcome.run)), format_status(outcome, interrupted)),
        dim(format!("{} · {}", started.strftime("%F %R"), drive::format_totals(outcome))),
    ];
    lines.extend(format_field("Name", outcome.plan_name.as_deref()));
    lines.extend(format_field("Goal", outcome.goal.as_deref()));
    let sleep = report.calls.iter().find(|call| call.state == CallState::Running && call.wake_time.is_some());
    let wake_time = sleep.and_then(|call| call.wake_time).filter(|_| outcome.status == Status::Running);
    lines.extend(format_field("Wakes", wake_time.map(text::format_local_time).as_deref()));

    let mut calls: BTreeMap<_, Vec<_>> = BTreeMap::new();
    for call in &report.calls {
        calls.entry((call.revision, call.step)).or_default().push(call);
    }
    let mut last_failure = None;
    for (plan, number) in report.plans.iter().zip(1..) {
        lines.extend([String::new(), bold(format!("Plan {number}"))]);
        lines.extend(format_field("  Why", plan.why.as_deref().filter(|why| Some(*why) != last_failure)));
        last_failure = plan.failure.as_deref();
        for row in build_rows(plan) {
            let state = row
                .steps
                .iter()
                .filter_map(|step| Some(plan.steps.get(*step)?.state))
                .max_by_key(get_state_priority);
            let mut state = state.map(format_step_state).unwrap_or_default();
            for source in plan_format::format_numbered_line(
                row.number,
                &row.source,
                output::get_width() - STATE_COLUMNS,
            ) {
                lines.push(format!(
                    "  {}{source}",
                    pad_str(&std::mem::take(&mut state), STATE_COLUMNS - 2, Alignment::Left, None)
                ));
            }
            for step in row.steps {
                lines.extend(format_calls(
                    &calls.remove(&(plan.revision, Some(step))).unwrap_or_default(),
                    max_calls,
                ));
            }
        }
        lines.extend(format_field("  Failed", plan.failure.as_deref()));
    }
    if !calls.is_empty() {
        lines.extend([String::new(), bold("Calls outside a plan's steps")]);
        lines.extend(calls.values().flat_map(|calls| format_calls(calls, usize::MAX)));
    }

    lines.extend(format_decisions(&report.decisions, max_calls));

    lines.push(String::new());
    lines.extend(format_field("Log", Some(outcome.log.trim_end()).filter(|log| !log.is_empty())));
    lines.extend(format_field(
        "Value",
        outcome.value.as_ref().map(|value| text::truncate_line(value.get(), 1000)).as_deref(),
    ));
    lines.extend(format_field("Answer", outcome.answer.as_deref()));
    lines.extend(format_field("Error", outcome.error.as_deref()));
    lines.extend(outcome.notes.iter().flat_map(|note| format_field("Note", Some(note))));
    lines.extend(question::format_queued_calls(&outcome.queued));
    if !outcome.waiting.is_empty() {
        lines.extend(question::format_batch(&outcome.waiting, ValueDisplay::Full, true));
        lines.push(String::new());
        lines.extend(question::format_commands(cx, &outcome.run.0, &outcome.waiting));
    }
    Ok(lines)
}

struct PlanRow {
    number: usize,
    source: String,
    steps: Vec<usize>,
}

/// Returns a plan's lines, each with its steps. A JSON plan is shown as its steps, in execution order.
fn build_rows(plan: &PlanReport) -> Vec<PlanRow> {
    if plan.source.trim_start().starts_with(['{', '[']) && !plan.steps.is_empty() {
        let build_row = |(index, step): (usize, &StepReport)| PlanRow {
            number: step.line as usize,
            source: plan_format::format_step(step),
            steps: vec![index],
        };
        return plan.steps.iter().enumerate().map(build_row).collect();
    }
    let build_row =
        |(source, number): (&str, _)| PlanRow { number, source: source.to_owned(), steps: Vec::new() };
    let mut rows: Vec<_> = plan.source.lines().zip(1..).map(build_row).collect();
    for (index, step) in plan.steps.iter().enumerate() {
        if let Some(row) = rows.get_mut((step.line as usize).saturating_sub(1)) {
            row.steps.push(index);
        }
    }
    rows
}

/// Formats up to `max_calls` successful calls, and up to `max_calls` others.
fn format_calls(calls: &[&CallReport], max_calls: usize) -> Vec<String> {
    let margin = " ".repeat(STATE_COLUMNS + 9);
    let (mut succeeded, mut failed) = (0, 0);
    let shown = calls.iter().filter(|call| {
        let count = if matches!(call.state, CallState::Done | CallState::Reused) {
            &mut succeeded
        } else {
            &mut failed
        };
        *count += 1;
        *count <= max_calls
    });
    let format_line = |call: &&CallReport| {
        let result = call.error.as_deref().or(call.result.as_ref().map(|result| result.get()));
        let result = result.unwrap_or(if call.queued { "queued" } else { "" });
        margin.clone()
            + &call::format_call(
                &call.tool,
                call.args.get(),
                call.state,
                result,
                output::get_width() - margin.len(),
            )
    };
    let mut lines: Vec<_> = shown.map(format_line).collect();
    if let omitted_count @ 1.. = calls.len() - lines.len() {
        lines.push(dim(format!(
            "{margin}… and {}; --all lists them",
            text::format_count(omitted_count, "more call")
        )));
    }
    lines
}

fn format_field(name: &str, text: Option<&str>) -> Vec<String> {
    let prefix = dim(format!("{name:<width$}", width = STATE_COLUMNS));
    text.map(|text| text::wrap_with_prefix(text, &prefix, output::get_width())).unwrap_or_default()
}

/// A line with several steps shows the state with the highest priority.
fn get_state_priority(state: &StepState) -> u8 {
    match state {
        StepState::Skipped | StepState::Replaced | StepState::Planned => 0,
        StepState::Done | StepState::Kept | StepState::Reused => 1,
        StepState::Running | StepState::Waiting => 2,
        StepState::Failed => 3,
    }
}

fn format_step_state(state: StepState) -> String {
    match state {
        StepState::Planned => dim("planned"),
        StepState::Running => cyan("running"),
        StepState::Waiting => yellow("waiting"),
        StepState::Done => green("done"),
        StepState::Kept => green("kept"),
        StepState::Reused => green("reused"),
        StepState::Skipped => dim("skipped"),
        StepState::Failed => red("failed"),
        StepState::Replaced => dim("replaced"),
    }
}
