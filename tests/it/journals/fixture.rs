//! The runs that `record.py` stored with commit 7a00fd3.

use rusqlite::Connection;
use serde_json::{Map, Value as Json};

use crate::test_env::{TestEnv, get_repo_path};

/// Creates an environment whose data directory contains the format 1 fixture journal.
pub fn create_fixture_env() -> TestEnv {
    let env = TestEnv::new().with_allowed_tool("rig.put").with_model_flags(["Stored."], &["--repeat"]);
    std::fs::create_dir(env.get_path("home")).unwrap();
    std::fs::copy(get_repo_path("tests/it/journals/7a00fd3/journal.db"), env.get_path("home/journal.db"))
        .unwrap();
    env
}

pub fn open_database(env: &TestEnv) -> Connection {
    Connection::open(env.get_path("home/journal.db")).unwrap()
}

/// Loads that build's `show --json` output, keyed by fixture name.
pub fn load_reports() -> Map<String, Json> {
    serde_json::from_slice(&std::fs::read(get_repo_path("tests/it/journals/7a00fd3/runs.json")).unwrap())
        .unwrap()
}

/// Rewrites each row of `table`, with a valid checksum.
pub fn rewrite_rows(env: &TestEnv, table: &str, rewrite: impl Fn(&str) -> String) {
    let database = open_database(env);
    let mut query = database.prepare(&format!("SELECT rowid, json FROM {table}")).unwrap();
    let rows: Vec<(i64, String)> =
        query.query_map([], |row| row.try_into()).unwrap().map(Result::unwrap).collect();
    for (row_id, json) in rows {
        let (json, update) =
            (rewrite(&json), format!("UPDATE {table} SET json = ?, checksum = ? WHERE rowid = ?"));
        database.execute(&update, (&json, crc32fast::hash(json.as_bytes()), row_id)).unwrap();
    }
}

/// Returns the values of `keys` for each item of `list`.
pub fn select_fields(list: &Json, keys: &[&str]) -> Vec<Json> {
    list.as_array().unwrap().iter().map(|item| keys.iter().map(|key| item[key].clone()).collect()).collect()
}
