//! Migrates a journal from format 1, whose logs contain only events, and from format 2, which has no search columns.
//!
//! It is one transaction, so a kill or a full disk leaves the journal unchanged.

use std::path::Path;

use planrail_core::history::format1::{StoredRun, convert_log};
use planrail_core::{EVALUATOR_VERSION, Outcome, Start, Tools};
use rusqlite::{Connection, params};
use serde::Deserialize;

use super::error::StorageError;
use super::payload::Payload;
use super::process_lock;
use super::reader::{load_catalog, load_header, load_outcome, load_page};
use super::search::{FORMAT_3_TABLES, SearchColumns};

/// The tables of format 2, as changes to those of format 1. An older process that still has the journal open can no
/// longer insert into `events`, so it starts no run and sends no write.
pub const FORMAT_2_TABLES: &str = "
    ALTER TABLE events ADD COLUMN chunks TEXT;
    ALTER TABLE outcomes ADD COLUMN chunks TEXT;
    CREATE TABLE chunks (id INTEGER PRIMARY KEY, hash BLOB NOT NULL UNIQUE, data BLOB NOT NULL);
    CREATE TABLE run_chunks (run INTEGER, chunk INTEGER, PRIMARY KEY (run, chunk)) WITHOUT ROWID;
    CREATE TRIGGER prune_chunks AFTER DELETE ON runs BEGIN DELETE FROM run_chunks WHERE run = old.key; END;
    PRAGMA user_version = 2;
";

/// The part of a run's header that the conversion reads. The header itself is unchanged.
#[derive(Deserialize)]
struct HeaderStart {
    start: Start,
}

/// `connection` must be in a write transaction.
pub fn migrate_format_1(connection: &Connection, home: &Path) -> Result<(), StorageError> {
    let mut query = connection.prepare("SELECT key, catalogue, id, driver FROM runs ORDER BY key")?;
    let runs: Vec<(i64, String, String, Option<String>)> =
        query.query_map([], |row| row.try_into())?.collect::<Result<_, _>>()?;
    for (_, _, id, driver) in &runs {
        if driver.as_ref().map_or(Ok(false), |driver| process_lock::is_alive(home, driver))? {
            return Err(StorageError::InUse(format!(
                "it must be upgraded, and an older Planrail is driving run `{id}`; let that run stop, or stop that process"
            )));
        }
    }
    connection.execute_batch(FORMAT_2_TABLES)?;
    let mut catalog_cache = None;
    for (key, catalog_hash, ..) in runs {
        match migrate_run(connection, key, catalog_hash, &mut catalog_cache) {
            // A corrupt run's rows are unchanged, and reading it returns the error. The other runs are still migrated.
            Err(StorageError::Damaged(_) | StorageError::Json(_)) => {}
            result => result?,
        }
    }
    Ok(())
}

/// `connection` must be in a write transaction.
pub fn migrate_format_2(connection: &Connection) -> Result<(), StorageError> {
    connection.execute_batch(FORMAT_3_TABLES)?;
    let mut query = connection.prepare("SELECT key FROM runs")?;
    for key in query.query_map([], |row| row.get(0))?.collect::<Result<Vec<i64>, _>>()? {
        let index_run = || {
            let started = load_header(connection, key)?.decode::<HeaderStart>()?.start.at;
            let outcome = Outcome { started, ..load_outcome(connection, key)?.0.decode()? };
            SearchColumns::from_outcome(&outcome).store(connection, key)
        };
        match index_run() {
            Err(StorageError::Damaged(_) | StorageError::Json(_)) => {}
            result => result?,
        }
    }
    Ok(())
}

/// Reads the whole run before it writes anything.
fn migrate_run(
    connection: &Connection,
    key: i64,
    catalog_hash: String,
    catalog_cache: &mut Option<(String, Tools)>,
) -> Result<(), StorageError> {
    let header = load_header(connection, key)?;
    let (outcome, outcome_event_count) = load_outcome(connection, key)?;
    let mut events = Vec::new();
    while let page = load_page(connection, key, events.len() as u64, outcome_event_count)?
        && !page.is_empty()
    {
        for (at, payload) in page {
            events.push((at, payload.decode()?));
        }
    }
    let entries = convert_log(StoredRun {
        start: &header.decode::<HeaderStart>()?.start,
        tools: &load_catalog(connection, catalog_hash, catalog_cache)?,
        base: None,
        events,
        outcome: &outcome.decode()?,
        outcome_event_count: outcome_event_count as usize,
    });
    let payloads = entries.into_iter().map(|(at, entry)| Ok((at, Payload::encode(&entry)?)));
    let payloads: Vec<_> = payloads.collect::<Result<_, StorageError>>()?;

    connection.execute("DELETE FROM events WHERE run = ?", [key])?;
    header.insert_event(connection, key, 0, 0)?;
    for (position, (at, payload)) in (1..).zip(payloads) {
        payload.insert_event(connection, key, position, at)?;
    }
    // The converted log has one more entry, for the start.
    outcome.replace_outcome(connection, key, outcome_event_count + 1)?;
    connection.execute(
        "UPDATE runs SET evaluator = max(evaluator, ?) WHERE key = ?",
        params![EVALUATOR_VERSION, key],
    )?;
    Ok(())
}
