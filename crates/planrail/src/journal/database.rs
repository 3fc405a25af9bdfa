//! Creates and opens the SQLite file, and defines its tables.

use std::fs::{self, File};
use std::io;
use std::path::Path;
use std::time::Duration;

use rusqlite::{Connection, OpenFlags, TransactionBehavior};

use super::error::StorageError;
use super::migration::{FORMAT_2_TABLES, migrate_format_1, migrate_format_2};
use super::search::FORMAT_3_TABLES;
use planrail_util::private_file;

pub const FILE_NAME: &str = "journal.db";
/// Held while the journal is created or migrated.
const LOCK_FILE: &str = "journal.lock";

/// The version of the tables and of the JSON in them.
const FORMAT: i32 = 3;
const APPLICATION_ID: i32 = i32::from_be_bytes(*b"PLRL");

/// The tables of format 1. A new journal creates them, and then applies the changes of later formats.
///
/// Outcomes have their own table because they can be large, and a run's row changes with every claim.
const TABLES: &str = "
    CREATE TABLE runs (
        key INTEGER PRIMARY KEY AUTOINCREMENT,
        id TEXT NOT NULL UNIQUE,
        evaluator INTEGER NOT NULL,
        catalogue TEXT NOT NULL,
        status TEXT NOT NULL,
        updated INTEGER NOT NULL,
        driver TEXT,
        owner TEXT,
        cancel INTEGER NOT NULL DEFAULT 0
    );
    CREATE INDEX cancels ON runs (driver) WHERE cancel;
    CREATE TABLE events (
        run INTEGER NOT NULL,
        position INTEGER NOT NULL,
        at INTEGER NOT NULL,
        checksum INTEGER NOT NULL,
        json TEXT NOT NULL,
        UNIQUE (run, position)
    );
    CREATE TABLE outcomes (
        run INTEGER PRIMARY KEY,
        position INTEGER NOT NULL,
        checksum INTEGER NOT NULL,
        json TEXT NOT NULL
    );
    CREATE TRIGGER prune AFTER DELETE ON runs BEGIN
        DELETE FROM events WHERE run = old.key;
        DELETE FROM outcomes WHERE run = old.key;
    END;
    CREATE TABLE catalogues (hash TEXT PRIMARY KEY, json TEXT NOT NULL);
    CREATE TABLE pins (tool TEXT, fingerprint TEXT, PRIMARY KEY (tool, fingerprint)) WITHOUT ROWID;
";

pub fn open_connection(home: &Path) -> Result<Connection, StorageError> {
    private_file::create_directory(home)?;
    let mut connection = Connection::open(home.join(FILE_NAME))?;
    connection.busy_timeout(Duration::from_secs(30))?;
    if read_version(&connection)? == (0, 0) {
        create_schema(&connection, home)?;
    }
    if let (APPLICATION_ID, 1..FORMAT) = read_version(&connection)? {
        migrate_schema(&mut connection, home)?;
    }
    match read_version(&connection)? {
        (APPLICATION_ID, FORMAT) => {}
        (APPLICATION_ID, format) if format > FORMAT => {
            return Err(StorageError::Newer(format!(
                "its format is {format}, and this version reads {FORMAT}"
            )));
        }
        _ => return Err(StorageError::Damaged("it is not a Planrail journal".into())),
    }
    // On macOS, a sync reaches the disk only with `fullfsync`.
    connection.execute_batch(
        "PRAGMA synchronous = NORMAL; PRAGMA fullfsync = ON;
         PRAGMA wal_autocheckpoint = 500; PRAGMA journal_size_limit = 2100000;",
    )?;
    Ok(connection)
}

/// Opens the journal without creating any file in `home`. A missing journal is read as an empty one.
pub fn open_read_only(home: &Path) -> Result<Connection, StorageError> {
    let path = home.join(FILE_NAME);
    if !path.try_exists()? {
        let connection = Connection::open_in_memory()?;
        connection.execute_batch(&format!(
            "{TABLES} {FORMAT_2_TABLES} {FORMAT_3_TABLES} PRAGMA query_only = ON;"
        ))?;
        return Ok(connection);
    }
    let mut url =
        url::Url::from_file_path(&path).map_err(|()| io::Error::from(io::ErrorKind::InvalidInput))?;
    // Only `immutable` stops SQLite from creating the write-ahead log, but it would also ignore an existing one.
    if !home.join(format!("{FILE_NAME}-wal")).try_exists()? {
        url.set_query(Some("immutable=1"));
    }
    let flags = OpenFlags::SQLITE_OPEN_READ_ONLY | OpenFlags::SQLITE_OPEN_URI;
    let connection = Connection::open_with_flags(url.as_str(), flags)?;
    if read_version(&connection)? != (APPLICATION_ID, FORMAT) {
        return Err(io::Error::from(io::ErrorKind::Unsupported).into());
    }
    Ok(connection)
}

/// Returns the pages of deleted rows to the file system. `truncate_wal` also truncates the write-ahead log.
pub fn reclaim_space(connection: &Connection, truncate_wal: bool) -> Result<(), StorageError> {
    connection.pragma_query(None, "incremental_vacuum", |_| Ok(()))?;
    if truncate_wal {
        connection.execute_batch("PRAGMA wal_checkpoint(TRUNCATE)")?;
    }
    Ok(())
}

/// Opens or creates a lock file, and blocks until it holds the exclusive lock.
pub fn acquire_file_lock(path: &Path) -> io::Result<File> {
    let mut options = File::options();
    #[cfg(unix)]
    std::os::unix::fs::OpenOptionsExt::mode(&mut options, 0o600);
    let file = options.write(true).create(true).truncate(false).open(path)?;
    file.lock()?;
    Ok(file)
}

fn read_version(connection: &Connection) -> rusqlite::Result<(i32, i32)> {
    connection.query_row("SELECT * FROM pragma_application_id, pragma_user_version", [], |row| row.try_into())
}

fn migrate_schema(connection: &mut Connection, home: &Path) -> Result<(), StorageError> {
    // A migration can exceed SQLite's busy timeout, so other processes block on this lock.
    let _lock = acquire_file_lock(&home.join(LOCK_FILE))?;
    let transaction = connection.transaction_with_behavior(TransactionBehavior::Immediate)?;
    if read_version(&transaction)? == (APPLICATION_ID, 1) {
        migrate_format_1(&transaction, home)?;
    }
    if read_version(&transaction)? == (APPLICATION_ID, 2) {
        migrate_format_2(&transaction)?;
    }
    Ok(transaction.commit()?)
}

fn create_schema(connection: &Connection, home: &Path) -> Result<(), StorageError> {
    // SQLite ignores the busy timeout when it changes the journal mode, so concurrent processes block on this lock.
    let _lock = acquire_file_lock(&home.join(LOCK_FILE))?;
    if connection.query_row("SELECT count(*) FROM sqlite_schema", [], |row| row.get::<_, i64>(0))? > 0 {
        return Ok(());
    }
    // Uses the path, since closing a second descriptor would release SQLite's locks. The WAL files inherit this mode.
    #[cfg(unix)]
    fs::set_permissions(home.join(FILE_NAME), std::os::unix::fs::PermissionsExt::from_mode(0o600))?;
    connection.execute_batch(&format!(
        "PRAGMA auto_vacuum = INCREMENTAL; PRAGMA journal_mode = WAL;
         BEGIN IMMEDIATE; {TABLES} {FORMAT_2_TABLES} {FORMAT_3_TABLES} PRAGMA application_id = {APPLICATION_ID}; COMMIT;"
    ))?;
    Ok(())
}
