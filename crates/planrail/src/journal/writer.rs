//! One thread writes the logs of all runs in this process, in order and with group commit, so a driver blocks on the
//! disk only when it flushes.

use std::collections::HashMap;
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicI64, Ordering};
use std::sync::{Arc, Condvar, Mutex, OnceLock, PoisonError};
use std::thread::{self, JoinHandle};
use std::time::{Duration, Instant};

use planrail_core::{EVALUATOR_VERSION, RunId, Status};
use rusqlite::{Connection, TransactionBehavior, params};
use tokio::sync::oneshot;
use tokio_util::sync::CancellationToken;

use super::error::StorageError;
use super::payload::Payload;
use super::process_lock::ProcessLock;
use super::search::SearchColumns;
use super::{CatalogSnapshot, Durability, Entry, JournalError, database, get_status_name};
use planrail_util::lock;

/// How long changes accumulate after a commit, unless one of them is a flush.
const BATCH_DELAY: Duration = Duration::from_millis(1);
/// The interval for polling cancellation requests from other processes.
const CANCEL_POLL_INTERVAL: Duration = Duration::from_millis(100);

pub(super) struct Writer {
    shared: Arc<Shared>,
    thread: Option<JoinHandle<()>>,
}

/// A run that this process drives.
pub(super) struct Claim {
    id: RunId,
    /// The primary key of the run's row. For a new run, the writer thread sets it.
    pub key: AtomicI64,
    /// The first storage error. No later change is stored, so a log never has a gap.
    pub failure: OnceLock<JournalError>,
    pub failed: CancellationToken,
    pub cancel: CancellationToken,
}

pub(super) enum Change {
    Create(Arc<CatalogSnapshot>),
    Append(u64, Entry),
    SetOutcome { position: u64, status: Status, outcome: Payload, search_columns: SearchColumns },
    Release,
    Flush(Durability, oneshot::Sender<()>),
}

type Batch = Vec<(Arc<Claim>, Change)>;

struct Shared {
    home: PathBuf,
    process_lock: ProcessLock,
    owner: Option<String>,
    queue: Mutex<Queue>,
    changes_queued: Condvar,
    claims: Mutex<HashMap<RunId, Arc<Claim>>>,
}

#[derive(Default)]
struct Queue {
    changes: Batch,
    /// Whether `changes` contains a flush.
    has_flush: bool,
    /// Whether the thread's batch delay has elapsed, so that any change must wake it.
    is_idle: bool,
    closed: bool,
}

impl Writer {
    pub fn start(home: &Path, owner: Option<String>) -> Result<Self, StorageError> {
        let shared = Arc::new(Shared {
            home: home.to_owned(),
            process_lock: ProcessLock::acquire(home)?,
            owner,
            queue: Mutex::default(),
            changes_queued: Condvar::new(),
            claims: Mutex::default(),
        });
        let (connection, thread_shared) = (database::open_connection(home)?, shared.clone());
        let thread = thread::Builder::new()
            .name("planrail-journal".into())
            .spawn(move || thread_shared.run_commit_loop(connection))?;
        Ok(Self { shared, thread: Some(thread) })
    }

    /// The value of the `driver` column for the runs that this process drives.
    pub fn name(&self) -> &str {
        &self.shared.process_lock.name
    }

    pub fn home(&self) -> &Path {
        &self.shared.home
    }

    pub fn add_claim(&self, id: RunId, key: i64) -> Arc<Claim> {
        let (failed, cancel) = Default::default();
        let claim =
            Arc::new(Claim { id: id.clone(), key: key.into(), failure: OnceLock::new(), failed, cancel });
        lock(&self.shared.claims).insert(id, claim.clone());
        claim
    }

    pub fn is_driving(&self, id: &RunId) -> bool {
        lock(&self.shared.claims).contains_key(id)
    }

    /// Requests cancellation, and returns whether this process drives the run.
    pub fn cancel_run(&self, id: &RunId) -> bool {
        self.shared.cancel_run(id)
    }

    /// Enqueues `changes`, which are committed in one transaction.
    pub fn push(&self, claim: &Arc<Claim>, changes: impl IntoIterator<Item = Change>) {
        let mut queue = lock(&self.shared.queue);
        let had_flush = queue.has_flush;
        for change in changes {
            queue.has_flush |= matches!(change, Change::Flush(..));
            queue.changes.push((claim.clone(), change));
        }
        if std::mem::take(&mut queue.is_idle) || queue.has_flush != had_flush {
            drop(queue);
            self.shared.changes_queued.notify_one();
        }
    }
}

impl Drop for Writer {
    fn drop(&mut self) {
        lock(&self.shared.queue).closed = true;
        self.shared.changes_queued.notify_one();
        let _ = self.thread.take().map(JoinHandle::join);
    }
}

impl Shared {
    fn run_commit_loop(&self, mut connection: Connection) {
        let mut last_poll = Instant::now();
        while let Some(batch) = self.wait_for_batch() {
            self.store_batch(&mut connection, batch);
            if last_poll.elapsed() >= CANCEL_POLL_INTERVAL {
                // A failed poll is retried at the next interval.
                let _ = self.forward_cancel_requests(&connection);
                last_poll = Instant::now();
            }
        }
    }

    /// Returns the next batch, which is empty if only a poll is due. Returns `None` once the queue is closed and empty.
    fn wait_for_batch(&self) -> Option<Batch> {
        let should_delay = |queue: &mut Queue| !queue.has_flush && !queue.closed;
        let (mut queue, _) = self
            .changes_queued
            .wait_timeout_while(lock(&self.queue), BATCH_DELAY, should_delay)
            .unwrap_or_else(PoisonError::into_inner);
        if queue.changes.is_empty() {
            if queue.closed {
                return None;
            }
            queue.is_idle = true;
            (queue, _) = self
                .changes_queued
                .wait_timeout(queue, CANCEL_POLL_INTERVAL)
                .unwrap_or_else(PoisonError::into_inner);
        }
        (queue.is_idle, queue.has_flush) = (false, false);
        Some(std::mem::take(&mut queue.changes))
    }

    fn store_batch(&self, connection: &mut Connection, batch: Batch) {
        if let Err(error) = self.commit_batch(connection, &batch) {
            let error = error.to_journal_error(&self.home);
            for (claim, _) in &batch {
                claim.failure.get_or_init(|| error.clone());
                claim.failed.cancel();
            }
        }
        for (claim, change) in batch {
            match change {
                Change::Release => drop(lock(&self.claims).remove(&claim.id)),
                Change::Flush(_, sender) if claim.failure.get().is_none() => drop(sender.send(())),
                _ => {}
            }
        }
    }

    fn commit_batch(&self, connection: &mut Connection, batch: &Batch) -> Result<(), StorageError> {
        if batch.iter().all(|(_, change)| matches!(change, Change::Flush(Durability::Written, _))) {
            return Ok(());
        }
        let sync = batch.iter().any(|(_, change)| matches!(change, Change::Flush(Durability::Synced, _)));
        connection.execute_batch(if sync {
            "PRAGMA synchronous = FULL"
        } else {
            "PRAGMA synchronous = NORMAL"
        })?;
        let transaction = connection.transaction_with_behavior(TransactionBehavior::Immediate)?;
        for (claim, change) in batch {
            if claim.failure.get().is_none() || matches!(change, Change::Release) {
                self.apply_change(&transaction, claim, change)?;
            }
        }
        Ok(transaction.commit()?)
    }

    fn apply_change(
        &self,
        connection: &Connection,
        claim: &Claim,
        change: &Change,
    ) -> Result<(), StorageError> {
        let execute = |sql, params: &[&dyn rusqlite::ToSql]| -> Result<(), StorageError> {
            Ok(connection.prepare_cached(sql)?.execute(params).map(drop)?)
        };
        let (key, driver) = (claim.key.load(Ordering::Relaxed), &self.process_lock.name);
        match change {
            Change::Create(catalog) => {
                let (hash, json) = catalog.get_serialized();
                execute("INSERT OR IGNORE INTO catalogues VALUES (?, ?)", params![hash, json])?;
                execute(
                    "INSERT INTO runs (id, evaluator, catalogue, status, updated, driver) VALUES (?, ?, ?, 'running', 0, ?)",
                    params![claim.id.0, EVALUATOR_VERSION, hash, driver],
                )?;
                claim.key.store(connection.last_insert_rowid(), Ordering::Relaxed);
                Ok(())
            }
            Change::Append(position, Entry(at, payload)) => {
                payload.insert_event(connection, key, *position, *at)
            }
            Change::SetOutcome { position, status, outcome, search_columns } => {
                // `owner` is set here and not with the claim, since a rejected decision also claims the run.
                execute(
                    "UPDATE runs SET status = ?, owner = ?, evaluator = ? WHERE key = ?",
                    params![get_status_name(*status), self.owner, EVALUATOR_VERSION, key],
                )?;
                search_columns.store(connection, key)?;
                outcome.replace_outcome(connection, key, *position)
            }
            Change::Release => execute(
                "UPDATE runs SET driver = NULL, cancel = 0 WHERE id = ? AND driver = ?",
                params![claim.id.0, driver],
            ),
            // This must modify the row: the data to sync may be in an earlier commit, and SQLite does not sync an empty
            // transaction.
            Change::Flush(Durability::Synced, _) => execute(
                "UPDATE runs SET updated = max(updated + 1, ?) WHERE key = ?",
                params![jiff::Timestamp::now().as_microsecond(), key],
            ),
            Change::Flush(Durability::Written, _) => Ok(()),
        }
    }

    fn forward_cancel_requests(&self, connection: &Connection) -> rusqlite::Result<()> {
        if !lock(&self.claims).is_empty() {
            let mut query = connection.prepare_cached("SELECT id FROM runs WHERE cancel AND driver = ?")?;
            for id in query.query_map([&self.process_lock.name], |row| row.get(0))? {
                self.cancel_run(&RunId(id?));
            }
        }
        Ok(())
    }

    fn cancel_run(&self, id: &RunId) -> bool {
        lock(&self.claims).get(id).map(|claim| claim.cancel.cancel()).is_some()
    }
}
