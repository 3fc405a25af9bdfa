//! Loads a run from the journal: its record for reading, or its state for resuming. Both block, so they use
//! `spawn_blocking`.

use std::sync::Arc;

use planrail_core::history::{Divergence, Record, ReplayResult, replay_log};
use planrail_core::host::HostedRun;
use planrail_core::{Outcome, Report, Run, RunId, Start};

use super::state::{Header, PendingStep, RunState};
use super::{Engine, Error, Job, RunOrigin};
use crate::journal::StoredRun;

/// `new_record` decides whether the report has the model requests.
pub(super) async fn read_report(
    engine: &Engine,
    id: &RunId,
    new_record: fn(&Start) -> Record,
) -> Result<Report, Error> {
    with_stored_run(engine, id, move |stored| {
        let record = fold_log(&stored, new_record)?;
        Ok(record.build_report(record.update_outcome(stored.outcome)))
    })
    .await
}

pub(super) async fn read_origin(engine: &Engine, id: &RunId) -> Result<RunOrigin, Error> {
    with_stored_run(engine, id, |stored| Ok(stored.header.origin)).await
}

pub(super) async fn read_job(engine: &Engine, id: &RunId) -> Result<Job, Error> {
    with_stored_run(engine, id, |stored| {
        Ok(Job::from_stored(stored.header.start.request, stored.header.overrides))
    })
    .await
}

/// The entry that cancels a run with no driver, its final outcome, and the ids of the sessions that it has changed.
pub(super) async fn prepare_cancel(
    engine: &Engine,
    id: &RunId,
) -> Result<(PendingStep, Outcome, Vec<String>), Error> {
    with_stored_run(engine, id, |stored| {
        let record = fold_log(&stored, Record::new)?;
        let at = record.at.max(super::get_current_time());
        let session_ids = record.list_changed_session_ids();
        let (entry, outcome) = record.cancel(stored.outcome);
        Ok((
            PendingStep::new(at, &entry, Vec::new())?,
            HostedRun::add_server_notes(outcome, &stored.header.notes),
            session_ids,
        ))
    })
    .await
}

/// Replays a run, and fails with [`Error::Diverged`] if this version evaluates it differently.
pub(super) async fn replay_run(engine: &Engine, id: &RunId) -> Result<(), Error> {
    with_stored_run(engine, id, |stored| {
        replay_stored(&stored)?.map(drop).map_err(|divergence| to_error(&stored.outcome.run, divergence))
    })
    .await
}

/// Replays a run or, if it diverges, recovers it from its record. The step of a recovery must be stored before any
/// later one.
pub(super) async fn load_run(engine: &Engine, id: &RunId) -> Result<(RunState, Option<PendingStep>), Error> {
    with_stored_run(engine, id, |stored| {
        let divergence = match replay_stored(&stored)? {
            Ok(state) => return Ok((state, None)),
            Err(divergence) => divergence,
        };
        let record = fold_log(&stored, Record::new)?;
        let recovered =
            Run::recover(stored.header.start.clone(), stored.tools.clone(), &record, &stored.outcome);
        let (run, entry) = recovered.map_err(|error| {
            to_error(&stored.outcome.run, Divergence { reason: error.to_string(), ..divergence })
        })?;
        let step = PendingStep::new(record.at, &entry, Vec::new())?;
        Ok((restore_state(ReplayResult { run, at: record.at, setup: record.setup }, &stored), Some(step)))
    })
    .await
}

fn replay_stored(stored: &StoredRun<Header>) -> Result<Result<RunState, Divergence>, Error> {
    let outcome = (&stored.outcome, stored.outcome_entry_count);
    let replayed = replay_log(&stored.header.start, &stored.tools, outcome, || stored.read_log())?;
    Ok(replayed.map(|replayed| restore_state(replayed, stored)))
}

fn restore_state(replayed: ReplayResult, stored: &StoredRun<Header>) -> RunState {
    let state = RunState::new(replayed, &stored.header, stored.tools.clone());
    RunState { hosted: state.hosted.with_stored_outcome(&stored.outcome), ..state }
}

fn fold_log(stored: &StoredRun<Header>, new_record: fn(&Start) -> Record) -> Result<Record, Error> {
    let mut record = new_record(&stored.header.start);
    for item in stored.read_log() {
        let (at, entry) = item?;
        record.apply(at, entry);
    }
    Ok(record)
}

fn to_error(run: &RunId, Divergence { position, reason }: Divergence) -> Error {
    Error::Diverged { run: run.clone(), position, reason }
}

async fn with_stored_run<T: Send + 'static>(
    engine: &Engine,
    id: &RunId,
    read: impl FnOnce(StoredRun<Header>) -> Result<T, Error> + Send + 'static,
) -> Result<T, Error> {
    let (journal, id) = (Arc::clone(engine.open_journal().await?), id.clone());
    let task = tokio::task::spawn_blocking(move || read(journal.read_run(&id)?));
    task.await.map_err(|error| Error::Internal(error.to_string()))?
}
