//! Reads a stored run: its header, its catalog, its last outcome and its log.

use std::collections::VecDeque;

use planrail_core::history::LogEntry;
use planrail_core::{EVALUATOR_VERSION, Micros, Outcome, RunId, Tools, sha256};
use rusqlite::Connection;
use serde::de::DeserializeOwned;

use super::error::StorageError;
use super::payload::Payload;
use super::{Journal, JournalError};
use planrail_util::lock;

/// Entries are read in pages, which bounds memory and the time for which other readers are blocked.
const PAGE_ROWS: i64 = 256;

/// A run that is open for reading, with a header of type `H`.
pub struct StoredRun<'a, H> {
    pub header: H,
    pub tools: Tools,
    pub outcome: Outcome,
    /// The number of log entries when `outcome` was stored.
    pub outcome_entry_count: u64,
    journal: &'a Journal,
    key: i64,
}

impl Journal {
    /// Opens a run for reading. This and [`StoredRun::read_log`] block.
    pub fn read_run<H: DeserializeOwned>(&self, id: &RunId) -> Result<StoredRun<'_, H>, JournalError> {
        self.load_run(&lock(&self.connection), id).map_err(|error| error.to_journal_error(&self.home))
    }

    fn load_run<H: DeserializeOwned>(
        &self,
        connection: &Connection,
        id: &RunId,
    ) -> Result<StoredRun<'_, H>, StorageError> {
        let (key, evaluator, catalog_hash, started): (i64, u32, String, i64) = connection
            .prepare_cached("SELECT key, evaluator, catalogue, started FROM runs WHERE id = ?")?
            .query_row([&id.0], |row| row.try_into())?;
        if evaluator > EVALUATOR_VERSION {
            let versions =
                format!("run `{id}` needs evaluator {evaluator}, and this version has {EVALUATOR_VERSION}");
            return Err(StorageError::Newer(versions));
        }
        let header = load_header(connection, key)?.decode()?;
        let (outcome, outcome_entry_count) = load_outcome(connection, key)?;
        let tools = load_catalog(connection, catalog_hash, &mut lock(&self.catalog_cache))?;
        // An outcome from before format 3 has no start time.
        let outcome = Outcome { started: started.cast_unsigned(), ..outcome.decode()? };
        Ok(StoredRun { header, tools, outcome, outcome_entry_count, journal: self, key })
    }
}

impl<H> StoredRun<'_, H> {
    /// Returns every entry with its timestamp. The caller must stop at the first error.
    pub fn read_log(&self) -> impl Iterator<Item = Result<(Micros, LogEntry), JournalError>> {
        let (mut page, mut position) = (VecDeque::new(), 0);
        std::iter::from_fn(move || {
            if page.is_empty() {
                match load_page(&lock(&self.journal.connection), self.key, position, self.outcome_entry_count)
                {
                    Ok(rows) => page = rows.into(),
                    Err(error) => return Some(Err(error)),
                }
            }
            position += 1;
            let (at, payload) = page.pop_front()?;
            Some(payload.decode().map(|entry| (at, entry)))
        })
        .map(|entry| entry.map_err(|error| error.to_journal_error(&self.journal.home)))
    }
}

pub(super) fn load_header(connection: &Connection, key: i64) -> Result<Payload, StorageError> {
    let mut query = connection
        .prepare_cached("SELECT json, checksum, chunks FROM events WHERE run = ? AND position = 0")?;
    Payload::load(connection, query.query([key])?.next()?.ok_or_else(|| create_missing_part_error("start"))?)
}

/// Returns the outcome, and the number of log rows when it was stored.
pub(super) fn load_outcome(connection: &Connection, key: i64) -> Result<(Payload, u64), StorageError> {
    let mut query =
        connection.prepare_cached("SELECT json, checksum, chunks, position FROM outcomes WHERE run = ?")?;
    let mut rows = query.query([key])?;
    let row = rows.next()?.ok_or_else(|| create_missing_part_error("outcome"))?;
    Ok((Payload::load(connection, row)?, row.get::<_, i64>(3)?.cast_unsigned()))
}

/// `cache` contains the most recently read catalog and its hash.
pub(super) fn load_catalog(
    connection: &Connection,
    hash: String,
    cache: &mut Option<(String, Tools)>,
) -> Result<Tools, StorageError> {
    if let Some((_, tools)) = cache.as_ref().filter(|(cached_hash, _)| *cached_hash == hash) {
        return Ok(tools.clone());
    }
    let mut query = connection.prepare_cached("SELECT json FROM catalogues WHERE hash = ?")?;
    let json: Option<String> = query.query_map([&hash], |row| row.get(0))?.next().transpose()?;
    let json =
        json.filter(|json| sha256(json) == hash).ok_or_else(|| create_missing_part_error("catalogue"))?;
    Ok(cache.insert((hash, serde_json::from_str(&json)?)).1.clone())
}

/// Returns the next page of rows after `position`. Fails if the log has a gap or fewer than `min_length` rows.
pub(super) fn load_page(
    connection: &Connection,
    key: i64,
    position: u64,
    min_length: u64,
) -> Result<Vec<(Micros, Payload)>, StorageError> {
    let mut query = connection.prepare_cached(
        "SELECT json, checksum, chunks, position, at FROM events WHERE run = ? AND position > ? ORDER BY position LIMIT ?",
    )?;
    let (mut rows, mut page) = (query.query([key, position.cast_signed(), PAGE_ROWS])?, Vec::new());
    while let Some(row) = rows.next()? {
        let expected = position + page.len() as u64 + 1;
        if row.get::<_, i64>(3)?.cast_unsigned() != expected {
            return Err(create_missing_part_error(&format!("event {expected}")));
        }
        page.push((row.get::<_, i64>(4)?.cast_unsigned(), Payload::load(connection, row)?));
    }
    if page.is_empty() && position < min_length {
        return Err(create_missing_part_error(&format!("event {}", position + 1)));
    }
    Ok(page)
}

fn create_missing_part_error(part: &str) -> StorageError {
    StorageError::Damaged(format!("a run has lost its {part}"))
}
