//! The journal: every run as an append-only log of the core's inputs and their effects, in one SQLite file.
//!
//! Any number of processes may share it. Each run has at most one driver, which holds its [`Log`].

mod database;
mod error;
mod log;
mod migration;
mod payload;
mod process_lock;
mod reader;
mod search;
mod writer;

use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex, OnceLock};
use std::time::Duration;

use planrail_core::{Outcome, RunId, Status, Tools, sha256};
use rusqlite::{Connection, OptionalExtension, TransactionBehavior, params};
use serde::Serialize;

pub use self::error::JournalError;
use self::error::StorageError;
pub use self::log::{Durability, Entry, Flush, Log, LogVersion};
pub use self::reader::StoredRun;
use self::writer::Writer;
use planrail_util::lock;

/// Held while a run with a chosen id is created.
const RUN_ID_LOCK_FILE: &str = "run-ids.lock";

/// A handle to the journal in one home directory.
pub struct Journal {
    home: PathBuf,
    /// Stored with each run that this process drives, until another process drives it.
    owner: Option<String>,
    /// Used for everything except log appends, which use the writer's connection.
    connection: Mutex<Connection>,
    /// The reason that the journal could not be opened for writing, if it is open read-only.
    write_error: Option<JournalError>,
    /// Started by the first run, so that reading requires no thread and no lock file.
    writer: Mutex<Option<Arc<Writer>>>,
    /// Acquired before `RUN_ID_LOCK_FILE`, so that at most one thread blocks on that file.
    run_id_lock: tokio::sync::Mutex<()>,
    /// The most recently read catalog and its hash. Runs that resume together usually share one.
    catalog_cache: Mutex<Option<(String, Tools)>>,
}

/// A snapshot of the tool catalog. The journal stores it once for all runs that share it.
pub struct CatalogSnapshot {
    pub tools: Tools,
    serialized: OnceLock<(String, String)>,
}

impl CatalogSnapshot {
    pub fn new(tools: Tools) -> Self {
        Self { tools, serialized: OnceLock::new() }
    }

    /// Returns the hash and the JSON.
    fn get_serialized(&self) -> &(String, String) {
        self.serialized.get_or_init(|| {
            let json = serde_json::json!(self.tools).to_string();
            (sha256(&json), json)
        })
    }
}

impl Journal {
    /// Opens the journal in `home`, and creates or migrates it if necessary. An unwritable one is opened read-only.
    pub async fn open(home: PathBuf, owner: Option<String>) -> Result<Arc<Self>, JournalError> {
        let open_with = |open: fn(&Path) -> Result<Connection, StorageError>| {
            let directory = home.clone();
            run_blocking(&home, move || open(&directory))
        };
        let (connection, write_error) = match open_with(database::open_connection).await {
            Err(error @ JournalError::Unwritable { .. }) => {
                (open_with(database::open_read_only).await.map_err(|_| error.clone())?, Some(error))
            }
            result => (result?, None),
        };
        let (connection, writer, catalog_cache) =
            (Mutex::new(connection), Mutex::default(), Mutex::default());
        Ok(Arc::new(Self {
            home,
            owner,
            connection,
            write_error,
            writer,
            run_id_lock: Default::default(),
            catalog_cache,
        }))
    }

    /// Fails if the journal is open read-only.
    pub fn require_writable(&self) -> Result<(), JournalError> {
        self.write_error.clone().map_or(Ok(()), Err)
    }

    /// Returns a guard that excludes every other reservation in any process, or `None` if a run has `id`. The caller
    /// holds it until the new run's log has been flushed.
    pub async fn reserve_run_id(self: &Arc<Self>, id: &RunId) -> Result<Option<impl Send>, JournalError> {
        let (guard, path) = (self.run_id_lock.lock().await, self.home.join(RUN_ID_LOCK_FILE));
        let file = run_blocking(&self.home, move || Ok(database::acquire_file_lock(&path)?)).await?;
        Ok((!self.find_run_ids(&id.0).await?.contains(id)).then_some((file, guard)))
    }

    /// Adds a run that this process drives. It is stored once the returned log has been flushed.
    pub fn create_run(
        &self,
        header: &impl Serialize,
        first_entry: Entry,
        catalog: Arc<CatalogSnapshot>,
        outcome: &Outcome,
    ) -> Result<Log, JournalError> {
        let create = || Log::create(self.get_or_start_writer()?, header, first_entry, catalog, outcome);
        create().map_err(|error| error.to_journal_error(&self.home))
    }

    /// Makes this process the run's driver. Returns `None` if the run has a live driver.
    pub async fn claim_run(self: &Arc<Self>, id: &RunId) -> Result<Option<Log>, JournalError> {
        let id = id.clone();
        self.with_connection(move |journal, connection| {
            let writer = journal.get_or_start_writer()?;
            let transaction = connection.transaction_with_behavior(TransactionBehavior::Immediate)?;
            let (key, driver, position): (i64, Option<String>, u64) = transaction.query_row(
                "SELECT key, driver, (SELECT max(position) FROM events WHERE run = key) FROM runs WHERE id = ?",
                [&id.0],
                |row| Ok((row.get(0)?, row.get(1)?, row.get::<_, i64>(2)?.cast_unsigned())),
            )?;
            if journal.is_driven(&id, driver.as_deref())? {
                return Ok(None);
            }
            transaction.execute("UPDATE runs SET driver = ?, cancel = 0 WHERE key = ?", params![writer.name(), key])?;
            transaction.commit()?;
            Ok(Some(Log::from_claim(writer, id, key, position)))
        })
        .await
    }

    /// Returns whether the log of the run still ends at `version`.
    pub async fn is_log_unchanged(self: &Arc<Self>, version: LogVersion) -> Result<bool, JournalError> {
        self.with_connection(move |_, connection| {
            let mut query = connection.prepare_cached("SELECT max(position) FROM events WHERE run = ?")?;
            let position: Option<i64> = query.query_row([version.run_key], |row| row.get(0))?;
            Ok(position == Some(version.position.cast_signed()))
        })
        .await
    }

    /// Requests cancellation from the run's current driver, which may be in another process.
    pub async fn request_cancel(self: &Arc<Self>, id: &RunId) -> Result<(), JournalError> {
        if lock(&self.writer).as_ref().is_some_and(|writer| writer.cancel_run(id)) {
            return Ok(());
        }
        let id = id.clone();
        self.with_connection(move |_, connection| {
            connection.execute(
                "UPDATE runs SET cancel = 1 WHERE id = ? AND driver NOT NULL AND NOT cancel",
                [&id.0],
            )?;
            Ok(())
        })
        .await
    }

    /// Returns up to three run ids that start with `prefix`.
    pub async fn find_run_ids(self: &Arc<Self>, prefix: &str) -> Result<Vec<RunId>, JournalError> {
        let prefix = prefix.to_ascii_lowercase();
        self.with_connection(move |_, connection| {
            let mut query = connection.prepare_cached(
                "SELECT id FROM runs WHERE ?1 != '' AND id >= ?1 AND id < ?1 || '~' ORDER BY id LIMIT 3",
            )?;
            Ok(query.query_map([prefix], |row| row.get(0).map(RunId))?.collect::<Result<_, _>>()?)
        })
        .await
    }

    /// Returns the runs with status `running` and no live driver. `only_owned` restricts them to this journal's owner.
    pub async fn list_orphaned_runs(self: &Arc<Self>, only_owned: bool) -> Result<Vec<RunId>, JournalError> {
        self.with_connection(move |journal, connection| {
            let mut query = connection.prepare(
                "SELECT id, driver FROM runs WHERE status = 'running' AND (NOT ? OR owner = ?) ORDER BY key",
            )?;
            let mut orphans = Vec::new();
            for row in query.query_map(params![only_owned, journal.owner], |row| {
                Ok((RunId(row.get(0)?), row.get::<_, Option<String>>(1)?))
            })? {
                let (id, driver) = row?;
                if !journal.is_driven(&id, driver.as_deref())? {
                    orphans.push(id);
                }
            }
            Ok(orphans)
        })
        .await
    }

    /// Deletes the done and failed runs that ended at least `age` ago, and returns their count.
    pub async fn prune_runs(self: &Arc<Self>, age: Duration) -> Result<usize, JournalError> {
        let age = i64::try_from(age.as_micros()).unwrap_or(i64::MAX);
        let cutoff = jiff::Timestamp::now().as_microsecond().saturating_sub(age);
        let mut pruned_count = 0;
        // Uses small transactions with a delay between them, so that concurrent runs can still write.
        loop {
            let deleted_count = self.with_connection(move |_, connection| {
                let deleted_count = connection.execute(
                    "DELETE FROM runs WHERE key IN (SELECT key FROM runs
                     WHERE status IN ('done', 'failed') AND updated <= ? AND driver IS NULL LIMIT 500)",
                    [cutoff],
                )?;
                if deleted_count == 0 {
                    connection.execute_batch(
                        "DELETE FROM catalogues WHERE hash NOT IN (SELECT catalogue FROM runs);
                         DELETE FROM chunks WHERE id NOT IN (SELECT chunk FROM run_chunks);",
                    )?;
                }
                database::reclaim_space(connection, deleted_count == 0)?;
                Ok(deleted_count)
            });
            match deleted_count.await? {
                0 => return Ok(pruned_count),
                deleted_count => pruned_count += deleted_count,
            }
            tokio::time::sleep(Duration::from_millis(5)).await;
        }
    }

    /// Of the `(name, fingerprint)` pairs in `tools`, returns the names that are pinned only to other fingerprints. A
    /// tool without a pin is pinned to its fingerprint.
    pub async fn find_changed_pins(
        self: &Arc<Self>,
        tools: Vec<(String, String)>,
    ) -> Result<Vec<String>, JournalError> {
        self.with_connection(move |_, connection| {
            let (mut changed, mut new_pins) = (Vec::new(), Vec::new());
            for (tool, fingerprint) in tools {
                let pinned = connection
                    .prepare_cached("SELECT fingerprint = ?2 FROM pins WHERE tool = ?1 ORDER BY 1 DESC")?
                    .query_row([&tool, &fingerprint], |row| row.get(0))
                    .optional()?;
                match pinned {
                    Some(true) => {}
                    Some(false) => changed.push(tool),
                    None => new_pins.push((tool, fingerprint)),
                }
            }
            insert_pins(connection, &new_pins)?;
            Ok(changed)
        })
        .await
    }

    /// Adds fingerprints and retains the existing ones: two projects may have different tools with one name.
    pub async fn add_pins(self: &Arc<Self>, tools: Vec<(String, String)>) -> Result<(), JournalError> {
        self.with_connection(move |_, connection| insert_pins(connection, &tools)).await
    }

    fn is_driven(&self, id: &RunId, driver: Option<&str>) -> Result<bool, StorageError> {
        let writer = lock(&self.writer).clone();
        Ok(match (writer, driver) {
            (Some(writer), _) if writer.is_driving(id) => true,
            // This process released the run, and failed to store the release.
            (Some(writer), Some(driver)) if driver == writer.name() => false,
            (_, Some(driver)) => process_lock::is_alive(&self.home, driver)?,
            (_, None) => false,
        })
    }

    fn get_or_start_writer(&self) -> Result<Arc<Writer>, StorageError> {
        // A read-only connection would not see what a writer stores.
        self.require_writable().map_err(StorageError::ReadOnly)?;
        let mut writer = lock(&self.writer);
        match &*writer {
            Some(writer) => Ok(writer.clone()),
            None => Ok(writer.insert(Arc::new(Writer::start(&self.home, self.owner.clone())?)).clone()),
        }
    }

    async fn with_connection<T: Send + 'static>(
        self: &Arc<Self>,
        operation: impl FnOnce(&Self, &mut Connection) -> Result<T, StorageError> + Send + 'static,
    ) -> Result<T, JournalError> {
        let journal = self.clone();
        run_blocking(&self.home, move || operation(&journal, &mut lock(&journal.connection))).await
    }
}

async fn run_blocking<T: Send + 'static>(
    home: &Path,
    operation: impl FnOnce() -> Result<T, StorageError> + Send + 'static,
) -> Result<T, JournalError> {
    let result = tokio::task::spawn_blocking(operation).await;
    result
        .unwrap_or_else(|error| Err(std::io::Error::from(error).into()))
        .map_err(|error| error.to_journal_error(home))
}

fn insert_pins(connection: &mut Connection, pins: &[(String, String)]) -> Result<(), StorageError> {
    if !pins.is_empty() {
        let transaction = connection.transaction_with_behavior(TransactionBehavior::Immediate)?;
        for (tool, fingerprint) in pins {
            transaction
                .prepare_cached("INSERT OR IGNORE INTO pins VALUES (?, ?)")?
                .execute([tool, fingerprint])?;
        }
        transaction.commit()?;
    }
    Ok(())
}

fn get_status_name(status: Status) -> &'static str {
    match status {
        Status::Running => "running",
        Status::Waiting => "waiting",
        Status::Done => "done",
        Status::Failed => "failed",
    }
}
