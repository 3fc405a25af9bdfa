//! `planrail resume`.

use anyhow::Result;

use super::run::StrategyArg;
use crate::cli::run_inputs::SecretOptions;
use crate::cli::{Context, Exit, drive};

/// Continue a run that was interrupted, crashed or is waiting
///
/// A run that this version evaluates differently continues as a new revision of its plan.
#[derive(clap::Args)]
pub struct Args {
    /// The run id, a unique prefix of it, or `last`
    run: String,
    /// With `react`, a failed run continues one call at a time
    #[arg(long, default_value = "plan")]
    strategy: StrategyArg,
    #[command(flatten)]
    secrets: SecretOptions,
}

pub async fn run(args: Args, cx: &Context) -> Result<Exit> {
    // A relative path is read before the run's working directory is entered.
    let secrets = args.secrets.read_secrets()?;
    let service = cx.open_service_for_run(&args.run).await?;
    if !secrets.is_empty() {
        service.supply_secrets(&args.run, secrets).await?;
    }
    let run = match args.strategy {
        StrategyArg::Plan => service.resume(&args.run).await?,
        StrategyArg::React => service.resume_react(&args.run).await?,
    };
    Ok(drive::drive_run(cx, run).await?.into())
}
