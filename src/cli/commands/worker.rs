//! `planrail worker`.

use anyhow::Result;

use crate::cli::errors::UsageError;
use crate::cli::{Context, Exit};

/// Execute runs on Temporal, with this config's servers and models
#[derive(clap::Args)]
pub struct Args {
    /// A server whose in-memory state a run depends on: its calls fail once the run has lost its worker
    #[arg(long, value_name = "SERVER")]
    stateful: Vec<String>,
    /// The heartbeat timeout, after which this worker's runs move to another
    #[arg(long, value_name = "N", default_value_t = 10, value_parser = clap::value_parser!(u16).range(1..))]
    lost_seconds: u16,
    /// How long calls in flight may continue after a termination signal
    #[arg(long, value_name = "N", default_value_t = 25)]
    grace_seconds: u16,
}

#[cfg(not(feature = "temporal"))]
pub async fn run(_: Args, _: &Context) -> Result<Exit> {
    Err(UsageError(crate::cli::context::NO_TEMPORAL.into()).into())
}

#[cfg(feature = "temporal")]
pub async fn run(args: Args, cx: &Context) -> Result<Exit> {
    use std::time::Duration;

    use planrail_temporal::WorkerSettings;
    use tokio_util::sync::CancellationToken;

    use crate::cli::{errors, output};

    let settings =
        cx.get_temporal_settings().ok_or_else(|| UsageError("a worker needs `--temporal ADDRESS`".into()))?;
    let engine = cx.open_worker_engine(cx.load_config()?)?;
    let worker_settings = WorkerSettings {
        heartbeat_timeout: Duration::from_secs(args.lost_seconds.into()),
        grace_period: Duration::from_secs(args.grace_seconds.into()),
        stateful: args.stateful.into_iter().collect(),
    };
    let worker =
        planrail_temporal::Worker::connect(settings.clone(), worker_settings, engine.clone()).await?;
    let servers = engine.inventory().await?.servers.into_iter();
    // A server with `${secret:NAME}` starts only for a run.
    for server in servers.filter(|server| engine.servers().describe_missing_secret(&server.name).is_none()) {
        server.error.inspect(|reason| {
            errors::print_note(&format!("server `{}` is not available: {reason}", server.name))
        });
    }
    output::eprint_line(format!(
        "Working on the task queue `{}` at {}",
        settings.task_queue, settings.address
    ));

    // A signal drops this future. The worker then completes its calls before the servers are stopped.
    let (stop, stopped) = (CancellationToken::new(), CancellationToken::new());
    let (_stop_on_drop, stopped_guard) = (stop.clone().drop_guard(), stopped.clone().drop_guard());
    cx.background_finished.replace(Some(stopped));
    let worker_task = tokio::spawn(async move {
        let _stopped_guard = stopped_guard;
        worker.run(stop.cancelled_owned()).await
    });
    worker_task.await??;
    Ok(Exit::Done)
}
