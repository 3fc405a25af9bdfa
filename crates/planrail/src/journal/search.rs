//! Lists the runs that match a [`Filter`], from columns that are derived from each run's outcome.

use std::sync::Arc;

use planrail_core::{Outcome, RunId};
use rusqlite::types::Value;
use rusqlite::{Connection, Row, params, params_from_iter};

use super::error::StorageError;
use super::payload::Payload;
use super::{Journal, JournalError, get_status_name};
use crate::engine::{Filter, build_search_text};

/// The tables of format 3, as changes to those of format 2.
///
/// A search scans `search_texts`, which is separate so that a filter without words reads only narrow rows.
pub const FORMAT_3_TABLES: &str = "
    ALTER TABLE runs ADD COLUMN started INTEGER NOT NULL DEFAULT 0;
    ALTER TABLE runs ADD COLUMN requester TEXT;
    ALTER TABLE runs ADD COLUMN conversation TEXT;
    CREATE INDEX runs_by_status ON runs (status);
    CREATE INDEX runs_by_requester ON runs (requester) WHERE requester NOT NULL;
    CREATE INDEX runs_by_conversation ON runs (conversation) WHERE conversation NOT NULL;
    CREATE TABLE search_texts (run INTEGER PRIMARY KEY, text TEXT NOT NULL);
    CREATE TRIGGER prune_search_texts AFTER DELETE ON runs BEGIN DELETE FROM search_texts WHERE run = old.key; END;
    PRAGMA user_version = 3;
";

const SELECT_OUTCOMES: &str =
    "SELECT json, checksum, chunks, started FROM runs CROSS JOIN outcomes ON run = key";

/// The values that a run is searched by.
pub(super) struct SearchColumns {
    started: i64,
    requester: Option<String>,
    conversation: Option<RunId>,
    text: String,
}

impl SearchColumns {
    pub fn from_outcome(outcome: &Outcome) -> Self {
        Self {
            started: outcome.started.cast_signed(),
            requester: outcome.requester.clone(),
            conversation: outcome.conversation.clone(),
            text: build_search_text(outcome),
        }
    }

    pub fn store(&self, connection: &Connection, key: i64) -> Result<(), StorageError> {
        // Only the first outcome sets these, since they never change.
        connection
            .prepare_cached(
                "UPDATE runs SET started = ?, requester = ?, conversation = ? WHERE key = ? AND started = 0",
            )?
            .execute(params![
                self.started,
                self.requester,
                self.conversation.as_ref().map(|id| &id.0),
                key
            ])?;
        connection
            .prepare_cached("INSERT OR REPLACE INTO search_texts VALUES (?, ?)")?
            .execute(params![key, self.text])?;
        Ok(())
    }
}

impl Journal {
    /// Returns the run's last stored outcome.
    pub async fn get_outcome(self: &Arc<Self>, id: &RunId) -> Result<Outcome, JournalError> {
        let id = id.clone();
        self.with_connection(move |_, connection| {
            let mut query = connection.prepare_cached(&format!("{SELECT_OUTCOMES} WHERE id = ?"))?;
            let mut rows = query.query([&id.0])?;
            decode_outcome(connection, rows.next()?.ok_or(rusqlite::Error::QueryReturnedNoRows)?)
        })
        .await
    }

    /// Returns the outcomes that match `filter`, newest first. Its `before` must be a full run id.
    pub async fn list_outcomes(self: &Arc<Self>, filter: &Filter) -> Result<Vec<Outcome>, JournalError> {
        let (sql, values) = build_query(filter);
        self.with_connection(move |_, connection| {
            let mut query = connection.prepare_cached(&sql)?;
            query.query_and_then(params_from_iter(values), |row| decode_outcome(connection, row))?.collect()
        })
        .await
    }

    pub async fn find_newest_run_id(self: &Arc<Self>) -> Result<Option<RunId>, JournalError> {
        self.with_connection(|_, connection| {
            let mut query = connection.prepare_cached("SELECT id FROM runs ORDER BY key DESC LIMIT 1")?;
            Ok(query.query_map([], |row| row.get(0).map(RunId))?.next().transpose()?)
        })
        .await
    }
}

fn decode_outcome(connection: &Connection, row: &Row) -> Result<Outcome, StorageError> {
    // An outcome from before format 3 has no start time.
    Ok(Outcome {
        started: row.get::<_, i64>(3)?.cast_unsigned(),
        ..Payload::load(connection, row)?.decode()?
    })
}

/// Returns the SQL and its parameters. In a condition, each `?` stands for that condition's value.
fn build_query(filter: &Filter) -> (String, Vec<Value>) {
    let to_integer = |number: u64| Value::Integer(number.try_into().unwrap_or(i64::MAX));
    let words = Some(filter.list_words()).filter(|words| !words.is_empty());
    let conditions = [
        ("status = ?", filter.status.map(|status| get_status_name(status).to_owned().into())),
        ("started >= ?", filter.since.map(to_integer)),
        ("started < ?", filter.until.map(to_integer)),
        ("key < (SELECT key FROM runs WHERE id = ?)", filter.before.clone().map(Value::from)),
        ("id >= ? AND id < ? || '~'", filter.id_prefix.as_ref().map(|it| it.to_ascii_lowercase().into())),
        ("requester = ?", filter.requester.clone().map(Value::from)),
        (
            "key IN (SELECT key FROM runs WHERE conversation = ?
             UNION SELECT key FROM runs WHERE id = ? AND conversation IS NULL)",
            filter.conversation.as_ref().map(|id| id.0.clone().into()),
        ),
        (
            "NOT EXISTS (SELECT 1 FROM runs AS later
             WHERE later.conversation = coalesce(runs.conversation, runs.id) AND later.key > runs.key
             AND (? OR +later.requester = runs.requester))",
            filter.latest_in_conversation.then_some(filter.requester.is_none().into()),
        ),
        (
            "(SELECT NOT EXISTS (SELECT 1 FROM words WHERE NOT instr(text, word)) FROM search_texts WHERE run = key)",
            words.as_ref().map(|_| Value::Null),
        ),
    ];
    let mut sql = format!(
        "WITH words (word) AS MATERIALIZED (SELECT value FROM json_each(?1)) {SELECT_OUTCOMES} WHERE true"
    );
    let limit = to_integer(filter.limit.map_or(u64::MAX, |limit| limit as u64));
    let mut values = vec![serde_json::json!(words).to_string().into(), limit];
    for (condition, value) in
        conditions.into_iter().filter_map(|(condition, value)| Some((condition, value?)))
    {
        values.extend(condition.contains('?').then_some(value));
        sql += &format!(" AND {}", condition.replace('?', &format!("?{}", values.len())));
    }
    (sql + " ORDER BY key DESC LIMIT ?2", values)
}
