//! A row's JSON, stored with a checksum and deduplicated.
//!
//! SQLite has no checksums of its own, and a flipped bit in a result must not become a write's argument.
//!
//! A long payload is split into content-defined chunks, and each distinct chunk is stored once. That deduplicates a
//! result that becomes an argument, a shared prompt prefix and a value that a follow-up inherits, at any offset.

use fastcdc::v2020::FastCDC;
use rusqlite::{Connection, OptionalExtension, Row, params};
use serde::Serialize;
use serde::de::DeserializeOwned;
use sha2::{Digest, Sha256};

use super::error::StorageError;

/// The maximum size of a payload that is stored inline.
const MAX_INLINE_BYTES: usize = 1024;
/// The minimum, average and maximum size of a chunk. Each repetition of a value costs about two chunks.
const CHUNK_BYTES: (usize, usize, usize) = (256, 1024, 4096);

pub(super) struct Payload(pub Vec<u8>);

/// The columns of a row that store a payload.
struct Columns<'a> {
    checksum: u32,
    /// Empty if the payload is in chunks.
    json: &'a str,
    /// The chunk ids, in order, as a JSON array.
    chunks: Option<String>,
}

impl Payload {
    pub fn encode(value: &impl Serialize) -> serde_json::Result<Self> {
        serde_json::to_vec(value).map(Self)
    }

    pub fn decode<T: DeserializeOwned>(&self) -> Result<T, StorageError> {
        Ok(serde_json::from_slice(&self.0)?)
    }

    /// Reads a row that starts with `json, checksum, chunks`.
    pub fn load(connection: &Connection, row: &Row) -> Result<Self, StorageError> {
        let mut bytes = row.get_ref(0)?.as_bytes().unwrap_or_default().to_vec();
        if let Some(chunks) = row.get::<_, Option<String>>(2)? {
            let mut query = connection.prepare_cached("SELECT data FROM chunks WHERE id = ?")?;
            for id in serde_json::from_str::<Vec<i64>>(&chunks)? {
                if let Some(chunk) = query.query([id])?.next()? {
                    bytes.extend_from_slice(chunk.get_ref(0)?.as_bytes().unwrap_or_default());
                }
            }
        }
        if crc32fast::hash(&bytes) != row.get::<_, u32>(1)? {
            return Err(StorageError::Damaged("a record does not match its checksum".into()));
        }
        Ok(Self(bytes))
    }

    /// Stores the chunks of a long payload, links them to `run_key`, and returns the row's columns.
    fn store_chunks(&self, connection: &Connection, run_key: i64) -> Result<Columns<'_>, StorageError> {
        let checksum = crc32fast::hash(&self.0);
        if self.0.len() <= MAX_INLINE_BYTES {
            return Ok(Columns { checksum, json: str::from_utf8(&self.0).unwrap_or_default(), chunks: None });
        }
        let mut find = connection.prepare_cached("SELECT id FROM chunks WHERE hash = ?")?;
        let mut insert = connection.prepare_cached("INSERT INTO chunks (hash, data) VALUES (?, ?)")?;
        let mut link = connection.prepare_cached("INSERT OR IGNORE INTO run_chunks VALUES (?, ?)")?;
        let (min, average, max) = CHUNK_BYTES;
        let mut ids = Vec::new();
        for chunk in FastCDC::new(&self.0, min, average, max) {
            let data = self.0.get(chunk.offset..chunk.offset + chunk.length).unwrap_or_default();
            let digest = Sha256::digest(data);
            let (hash, _) = digest.split_at(20);
            let id = match find.query_row([hash], |row| row.get(0)).optional()? {
                Some(id) => id,
                None => insert.insert(params![hash, data])?,
            };
            link.execute([run_key, id])?;
            ids.push(id);
        }
        Ok(Columns { checksum, json: "", chunks: Some(serde_json::to_string(&ids)?) })
    }

    /// Adds a row to a run's log. The header is at `position` 0.
    pub fn insert_event(
        &self,
        connection: &Connection,
        run_key: i64,
        position: u64,
        at: u64,
    ) -> Result<(), StorageError> {
        let Columns { checksum, json, chunks } = self.store_chunks(connection, run_key)?;
        let mut insert = connection.prepare_cached("INSERT INTO events VALUES (?, ?, ?, ?, ?, ?)")?;
        insert.execute(params![run_key, position.cast_signed(), at.cast_signed(), checksum, json, chunks])?;
        Ok(())
    }

    /// Sets the outcome that a run had after `position` log entries.
    pub fn replace_outcome(
        &self,
        connection: &Connection,
        run_key: i64,
        position: u64,
    ) -> Result<(), StorageError> {
        let Columns { checksum, json, chunks } = self.store_chunks(connection, run_key)?;
        let mut insert =
            connection.prepare_cached("INSERT OR REPLACE INTO outcomes VALUES (?, ?, ?, ?, ?)")?;
        insert.execute(params![run_key, position.cast_signed(), checksum, json, chunks])?;
        Ok(())
    }
}
