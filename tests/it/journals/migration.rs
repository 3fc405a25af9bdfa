//! A failed migration leaves the journal unchanged.

use std::process::Command;
use std::time::{Duration, Instant};

use super::fixture::{create_fixture_env, load_reports, open_database};
use crate::test_env::{CliOutput, TIMEOUT, TestEnv, as_str};

fn create_large_env(copy_count: usize) -> TestEnv {
    let env = create_fixture_env();
    let copy_runs = |copy| {
        format!(
            "INSERT INTO runs SELECT key + {copy}000, '{copy}-' || id, evaluator, catalogue, status, updated, NULL, NULL, 0
                 FROM runs WHERE key < 1000;
             INSERT INTO events SELECT run + {copy}000, position, at, checksum, json FROM events WHERE run < 1000;
             INSERT INTO outcomes SELECT run + {copy}000, position, checksum, json FROM outcomes WHERE run < 1000;"
        )
    };
    open_database(&env).execute_batch(&(1..copy_count).map(copy_runs).collect::<String>()).unwrap();
    env
}

/// Returns the format version and the concatenated JSON of all rows.
fn dump_journal(env: &TestEnv) -> (i64, String) {
    let query = "SELECT user_version, (SELECT group_concat(run || position || json) FROM events)
        || (SELECT group_concat(run || position || json) FROM outcomes) FROM pragma_user_version";
    open_database(env).query_row(query, [], |row| row.try_into()).unwrap()
}

fn assert_migrates(env: &TestEnv, copy_count: usize) {
    let reports = load_reports();
    assert_eq!(env.run_json(&["runs"], 0).as_array().unwrap().len(), reports.len() * copy_count);
    assert_eq!(dump_journal(env).0, 3);
    let found = env.run_json(&["runs", as_str(&reports["waiting_plan"]["run"]), "--since", "2020-01-01"], 0);
    assert_eq!(found[0]["started"], reports["waiting_plan"]["started"]);
    assert_eq!(env.decide_all("approve", &reports["waiting_plan"], &[], 0)["value"], "Stored.");
}

#[test]
fn killed_migration_preserves_journal() {
    // With 25 copies, the migration spills into the write-ahead log before it commits.
    let env = create_large_env(25);
    let before = dump_journal(&env);
    let (mut process, deadline) = (env.spawn(&["runs"]), Instant::now() + TIMEOUT);
    while std::fs::metadata(env.get_path("home/journal.db-wal")).map_or(0, |file| file.len()) < 100_000 {
        assert!(Instant::now() < deadline, "the migration wrote nothing");
        std::thread::sleep(Duration::from_millis(1));
    }
    process.kill().unwrap();
    process.wait().unwrap();
    assert!(dump_journal(&env) == before);
    assert_migrates(&env, 25);
}

#[cfg(unix)]
#[test]
fn migration_write_failure_preserves_journal() {
    let env = create_large_env(2);
    let before = dump_journal(&env);
    // A file size limit simulates a full disk and requires no privileges.
    let mut command = Command::new("sh");
    command.args(["-c", r#"trap '' XFSZ; ulimit -f 128; exec "$0" runs"#, env!("CARGO_BIN_EXE_planrail")]);
    command.env("PLANRAIL_HOME", env.get_path("home")).stderr(std::process::Stdio::piped());
    let output = CliOutput::wait_for(command.spawn().unwrap()).assert_exit(1);
    assert!(output.stderr.contains("full"), "{output}");
    assert!(dump_journal(&env) == before);
    assert_migrates(&env, 2);
}

#[test]
fn corrupt_run_does_not_block_migration() {
    let (env, reports) = (create_fixture_env(), load_reports());
    let run = as_str(&reports["waiting_replanned"]["run"]);
    let corruption = "UPDATE events SET json = json || ' ' WHERE position = 2 AND run = (SELECT key FROM runs WHERE id = ?)";
    open_database(&env).execute(corruption, [run]).unwrap();
    assert!(as_str(&env.run_json(&["resume", run], 1)["error"]).contains("is damaged"));
    env.decide_all("approve", &reports["waiting_plan"], &[], 0);
}

#[test]
fn migration_is_rejected_while_older_driver_is_active() {
    let env = create_fixture_env();
    std::fs::create_dir(env.get_path("home/drivers")).unwrap();
    let lock = std::fs::File::create(env.get_path("home/drivers/older")).unwrap();
    lock.lock().unwrap();
    open_database(&env).execute("UPDATE runs SET driver = 'older' WHERE status = 'running'", []).unwrap();
    assert!(as_str(&env.run_json(&["runs"], 1)["error"]).contains("an older Planrail is driving run"));
    lock.unlock().unwrap();
    env.run_json(&["runs"], 0);
}
