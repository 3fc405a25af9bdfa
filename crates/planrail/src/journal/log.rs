//! The interface through which a driver appends to a run's log.

use std::pin::Pin;
use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::task::{Context, Poll};

use planrail_core::history::LogEntry;
use planrail_core::{Micros, Outcome, RunId};
use serde::Serialize;
use tokio::sync::oneshot;
use tokio_util::sync::WaitForCancellationFutureOwned;

use super::error::StorageError;
use super::payload::Payload;
use super::search::SearchColumns;
use super::writer::{Change, Claim, Writer};
use super::{CatalogSnapshot, JournalError, database};

/// Exclusive append access to a run's log. Dropping it releases the run.
pub struct Log {
    writer: Arc<Writer>,
    claim: Arc<Claim>,
    position: u64,
    released: bool,
}

/// Identifies the content of one run's log. Unlike a run id, a key is never reused.
#[derive(Clone, Copy, PartialEq, Eq)]
pub struct LogVersion {
    pub run_key: i64,
    pub position: u64,
}

/// An encoded log entry and its timestamp.
pub struct Entry(pub(super) Micros, pub(super) Payload);

/// The guarantee that a flush waits for.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Durability {
    /// Written to the operating system, so it survives a crash of this process.
    Written,
    /// Synced to disk, so it survives a power failure.
    Synced,
}

/// Resolves when all earlier appends are stored. They are stored even if this future is dropped.
pub struct Flush {
    receiver: oneshot::Receiver<()>,
    claim: Arc<Claim>,
}

impl Entry {
    pub fn new(at: Micros, entry: &LogEntry) -> serde_json::Result<Self> {
        Ok(Self(at, Payload::encode(entry)?))
    }
}

impl Log {
    pub(super) fn create(
        writer: Arc<Writer>,
        header: &impl Serialize,
        first_entry: Entry,
        catalog: Arc<CatalogSnapshot>,
        outcome: &Outcome,
    ) -> Result<Self, StorageError> {
        let header = Entry(0, Payload::encode(header)?);
        let log = Self::from_claim(writer, outcome.run.clone(), 0, 1);
        let changes = [Change::Create(catalog), Change::Append(0, header), Change::Append(1, first_entry)];
        log.push(changes.into_iter().chain([log.encode_outcome(outcome)?]));
        Ok(log)
    }

    pub(super) fn from_claim(writer: Arc<Writer>, id: RunId, key: i64, position: u64) -> Self {
        Self { claim: writer.add_claim(id, key), writer, position, released: false }
    }

    /// The number of entries in the log.
    pub fn position(&self) -> u64 {
        self.position
    }

    /// For a new run, it is valid only after the first flush.
    pub fn get_version(&self) -> LogVersion {
        LogVersion { run_key: self.claim.key.load(Ordering::Relaxed), position: self.position }
    }

    pub fn append(&mut self, entry: Entry) {
        self.position += 1;
        self.push([Change::Append(self.position, entry)]);
    }

    /// Sets the outcome that listings return for the run.
    pub fn set_outcome(&self, outcome: &Outcome) -> Result<(), JournalError> {
        self.push([self
            .encode_outcome(outcome)
            .map_err(|error| error.to_journal_error(self.writer.home()))?]);
        Ok(())
    }

    pub fn flush(&self, durability: Durability) -> Flush {
        self.push_and_flush([], durability)
    }

    /// Releases the run for another driver, after syncing `outcome` if there is one.
    pub async fn release(mut self, outcome: Option<&Outcome>) -> Result<(), JournalError> {
        let change = outcome.map(|outcome| self.encode_outcome(outcome)).transpose();
        let change = change.map_err(|error| error.to_journal_error(self.writer.home()))?;
        let durability = if change.is_some() { Durability::Synced } else { Durability::Written };
        self.released = true;
        self.push_and_flush(change.into_iter().chain([Change::Release]), durability).await
    }

    /// Resolves when an append has failed. The next flush returns the error.
    pub fn wait_for_failure(&self) -> WaitForCancellationFutureOwned {
        self.claim.failed.clone().cancelled_owned()
    }

    /// Resolves when any process has requested the run's cancellation.
    pub fn wait_for_cancel_request(&self) -> WaitForCancellationFutureOwned {
        self.claim.cancel.clone().cancelled_owned()
    }

    fn encode_outcome(&self, outcome: &Outcome) -> Result<Change, StorageError> {
        Ok(Change::SetOutcome {
            position: self.position,
            status: outcome.status,
            outcome: Payload::encode(outcome)?,
            search_columns: SearchColumns::from_outcome(outcome),
        })
    }

    fn push_and_flush(&self, changes: impl IntoIterator<Item = Change>, durability: Durability) -> Flush {
        let (sender, receiver) = oneshot::channel();
        self.push(changes.into_iter().chain([Change::Flush(durability, sender)]));
        Flush { receiver, claim: self.claim.clone() }
    }

    fn push(&self, changes: impl IntoIterator<Item = Change>) {
        self.writer.push(&self.claim, changes);
    }
}

impl Drop for Log {
    fn drop(&mut self) {
        if !self.released {
            self.push([Change::Release]);
        }
    }
}

impl Future for Flush {
    type Output = Result<(), JournalError>;

    fn poll(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<Self::Output> {
        Pin::new(&mut self.receiver).poll(context).map_err(|_| {
            let create_stopped_error = || JournalError::Other {
                path: database::FILE_NAME.into(),
                detail: "its writer has stopped".into(),
            };
            self.claim.failure.get().cloned().unwrap_or_else(create_stopped_error)
        })
    }
}
