//! `planrail approve`.

use std::path::PathBuf;

use anyhow::{Result, bail};
use planrail::{Decision, QuestionKind};

use crate::cli::errors::UsageError;
use crate::cli::{Context, Exit, drive, input};

/// Approve waiting calls or a plan under review, and continue the run
#[derive(clap::Args)]
pub struct Args {
    /// The run id, a unique prefix of it, or `last`
    run: String,
    /// The ids that the run printed. Each is valid for one decision on one exact call
    #[arg(required_unless_present = "all", value_name = "ID")]
    ids: Vec<String>,
    /// Approve every call, or the plan, that waits for approval now
    #[arg(long, conflicts_with_all = ["ids", "edit", "stateless"])]
    all: bool,
    /// Also allow the calls' tools for the rest of this run. A call with untrusted arguments still asks
    #[arg(long, conflicts_with_all = ["edit", "stateless"])]
    allow_for_run: bool,
    /// Approve this file's content instead: the call's arguments as JSON, or the plan (`-` for stdin)
    #[arg(long, value_name = "FILE")]
    edit: Option<PathBuf>,
    /// For a lost session: continue, and save `"stateful": false` for its server
    #[arg(long, conflicts_with = "edit")]
    stateless: bool,
}

pub async fn run(args: Args, cx: &Context) -> Result<Exit> {
    let decision = match &args.edit {
        Some(_) if args.ids.len() > 1 => {
            bail!(UsageError("`--edit` takes one id at a time".into()));
        }
        Some(file) => Decision::Edit(input::read_plan_file(file).await?),
        None if args.stateless => Decision::Stateless,
        None if args.allow_for_run => Decision::AllowForRun,
        None => Decision::Approve,
    };
    if !args.all {
        return drive::submit_decision(cx, &args.run, args.ids, decision).await;
    }
    let outcome = cx.open_stored_runs().await?.get_outcome(&args.run).await?;
    let approvals = outcome
        .waiting
        .into_iter()
        .filter(|question| matches!(question.kind, QuestionKind::Approval | QuestionKind::Review));
    let ids: Vec<_> = approvals.map(|question| question.id).collect();
    if ids.is_empty() {
        bail!(UsageError(format!("run `{}` has nothing that waits for approval", outcome.run)));
    }
    drive::submit_decision(cx, &outcome.run.0, ids, decision).await
}
