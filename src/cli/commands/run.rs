//! `planrail run`.

use std::path::PathBuf;

use anyhow::Result;
use planrail::{Job, Request, Strategy};

use crate::cli::run_inputs::{RunInputs, parse_assignment};
use crate::cli::{Context, Exit, attachments, classify, drive, errors, input};

/// Plan a goal and run the plan, or run a plan file
#[derive(clap::Args)]
pub struct Args {
    /// The goal, in natural language
    #[arg(required_unless_present = "plan", value_parser = parse_goal)]
    goal: Option<String>,
    /// Run this plan (`-` for stdin). With a goal too, the model replans and writes the answer
    #[arg(long, value_name = "FILE")]
    plan: Option<PathBuf>,
    #[command(flatten)]
    inputs: PlanInputs,
    /// Give the goal this file, such as an image or a PDF; plans read the list `attachments`
    #[arg(long, value_name = "FILE")]
    attach: Vec<PathBuf>,
    /// Run this tool's writes without approval when their arguments are trusted; `*` matches any text
    #[arg(long, value_name = "TOOL")]
    allow: Vec<String>,
    /// Review, and optionally edit, each plan before it runs
    #[arg(long)]
    review: bool,
    /// The execution strategy
    #[arg(long, default_value = "plan")]
    strategy: StrategyArg,
    /// Follow up an earlier run, with its goals and results
    #[arg(long = "continue", value_name = "RUN")]
    continues: Option<String>,
    /// Follow up the newest run in this run's conversation, even if it is waiting
    #[arg(long, value_name = "RUN")]
    conversation: Option<String>,
    /// Add standing text to the config's `instructions`; it outranks the goal
    #[arg(long, value_name = "TEXT")]
    instructions: Option<String>,
    /// Use this as the current time, such as `2027-03-01T09:00+05:30`
    #[arg(long, value_name = "TIME")]
    now: Option<String>,
}

/// The parameters and rules that a plan is checked against, in addition to the config.
#[derive(clap::Args)]
pub struct PlanInputs {
    /// Set one of the plan's `param`s
    #[arg(long, value_name = "NAME=VALUE", value_parser = parse_assignment)]
    set: Vec<(String, String)>,
    /// Add a rule, such as `sum(c.nights for c in calls("hotel")) == 6`
    #[arg(long, value_name = "EXPR")]
    rule: Vec<String>,
    #[command(flatten)]
    run_inputs: RunInputs,
}

#[derive(Clone, Copy, PartialEq, Eq, clap::ValueEnum)]
pub enum StrategyArg {
    /// Write the whole plan once
    Plan,
    /// Choose each call after seeing the previous result
    React,
}

pub async fn run(args: Args, cx: &Context) -> Result<Exit> {
    let plan = match &args.plan {
        Some(file) => Some(input::read_plan_file(file).await?),
        None => None,
    };
    let plan_file = args.plan.as_ref().filter(|path| path.as_os_str() != "-");
    let plan_name = plan_file.and_then(|path| Some(path.file_stem()?.to_string_lossy().into_owned()));
    let strategy = if args.strategy == StrategyArg::React { Strategy::React } else { Strategy::Plan };
    let instructions = args.instructions.unwrap_or_default();
    let mut request = Request {
        goal: args.goal,
        plan,
        plan_name,
        instructions,
        review: args.review,
        conversation: args.conversation,
        strategy,
        ..Request::default()
    };
    attachments::add_files(&mut request.attachments, args.attach).await?;
    let job =
        Job { allow: args.allow, continues: args.continues, now: args.now, ..args.inputs.into_job(request)? };
    let service = classify::open_service_and_offer(cx).await?;
    let run =
        service.start(job).await.map_err(|error| errors::attach_plan_path(error, args.plan.as_deref()))?;
    Ok(drive::drive_run(cx, run).await?.into())
}

impl PlanInputs {
    pub fn into_job(self, request: Request) -> Result<Job> {
        let request = Request { params: self.set.into_iter().collect(), ..request };
        self.run_inputs.apply_to(Job { rules: self.rule, ..request.into() })
    }
}

pub fn parse_goal(text: &str) -> Result<String, &'static str> {
    if text.trim().is_empty() { Err("the goal is empty") } else { Ok(text.to_owned()) }
}
