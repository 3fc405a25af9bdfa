//! Journal storage: run lookup, pruning, corruption and write failures.

use planrail::JournalError;
use planrail::engine::Filter;

use super::*;

fn measure_size(env: &EngineEnv) -> u64 {
    let files = std::fs::read_dir(env.get_path("home")).unwrap();
    files.map(|file| file.unwrap().metadata().unwrap().len()).sum()
}

/// Returns an environment with one completed run, and that run's id.
async fn create_env_with_run() -> (EngineEnv, String) {
    let env = EngineEnv::empty();
    let engine = env.build_engine_with([create_spy("get", echo_argument).0.read_only()]);
    let id = engine.run(Job::plan("return [get(1234), get(5)]")).await.unwrap().run.0;
    (env, id)
}

#[tokio::test]
async fn runs_are_listed_newest_first_and_found_by_prefix() {
    let env = EngineEnv::empty();
    let engine = env.build_engine();
    let mut ids = Vec::new();
    for n in 0..30 {
        ids.push(engine.run(Job::plan(format!("return 1 / {n}"))).await.unwrap().run);
    }
    let list = async |status, limit| -> Vec<_> {
        engine
            .list(Filter { status, limit, ..Filter::default() })
            .await
            .unwrap()
            .into_iter()
            .map(|outcome| outcome.run)
            .collect()
    };
    assert_eq!(list(None, Some(2)).await, [ids[29].clone(), ids[28].clone()]);
    assert_eq!(list(Some(Status::Failed), None).await, ids[..1]);

    let prefix = |n: usize, length| ids[n].0.chars().take(length).collect::<String>();
    assert_eq!(engine.outcome(&prefix(7, 8).to_uppercase()).await.unwrap().run, ids[7]);
    // 30 ids exceed the 26 possible first letters, so at least two share a one-letter prefix.
    let shared = (0..30).find(|&n| (0..n).any(|m| prefix(m, 1) == prefix(n, 1))).unwrap();
    assert!(matches!(engine.outcome(&prefix(shared, 1)).await, Err(Error::AmbiguousRun { .. })));
    for absent in ["", "%", "0", "' OR 1 --"] {
        assert!(matches!(engine.outcome(absent).await, Err(Error::NoSuchRun(_))));
    }
}

#[tokio::test]
async fn values_are_stored_once_and_deleted_by_prune() {
    let env = EngineEnv::empty();
    let (page, _) = create_spy("page", |index, _| Some(ToolReply::Text(generate_text(index as u64, 10_009))));
    let engine = env.build_engine_with([page.read_only(), create_spy("pay", echo_argument).0]);
    let plan = "text = ''\nfor i in range(200):\n    text = page(len(text))\nreturn len(text)";
    assert_eq!(get_value(&engine.run(Job::plan(plan)).await.unwrap()), 10_009);
    assert!((2_000_000..5_000_000).contains(&measure_size(&env)), "{}", measure_size(&env));

    let waiting = run_until_waiting(&engine, Job::plan("return pay(1)")).await;
    let count = |table| {
        env.open_database()
            .query_row(&format!("SELECT count(*) FROM {table}"), [], |row| row.get::<_, i64>(0))
    };
    assert_eq!(count("catalogues"), Ok(1));
    assert_eq!(engine.prune(Duration::from_secs(3600)).await.unwrap(), 0);
    assert_eq!(engine.prune(Duration::ZERO).await.unwrap(), 1);
    assert!(measure_size(&env) < 200_000, "{}", measure_size(&env));
    assert_eq!(get_value(&approve_all(&engine, &waiting).await.unwrap()), 1);
    assert_eq!(engine.prune(Duration::ZERO).await.unwrap(), 1);
    assert_eq!([count("catalogues"), count("events"), count("outcomes")], [Ok(0), Ok(0), Ok(0)]);
    assert_eq!([count("chunks"), count("run_chunks")], [Ok(0), Ok(0)]);
}

fn generate_text(seed: u64, length: usize) -> String {
    let mut random = fastrand::Rng::with_seed(seed);
    (0..length).map(|index| if index % 70 == 69 { '\n' } else { random.alphanumeric() }).collect()
}

#[derive(serde::Deserialize, schemars::JsonSchema)]
struct Document {
    text: String,
}

/// Runs `plan` with the read `page` and the write `save`, and returns the data directory's size after a checkpoint.
async fn measure_storage(plan: &str) -> u64 {
    let env = EngineEnv::empty();
    let (page, _) = create_spy("page", |n, _| Some(ToolReply::Text(generate_text(n as u64, 10_000))));
    let save =
        Function::new("save", "Saves.", async |document: Document| Ok::<_, String>(document.text.len()));
    let engine = env.new_builder().function(page.read_only()).function(save).trust("app").build().unwrap();
    get_value(&engine.run(Job::plan(plan).allow("save")).await.unwrap());
    assert!(measure_size(&env) < 6_000_000, "{}", measure_size(&env));
    env.open_database().execute_batch("PRAGMA wal_checkpoint(TRUNCATE)").unwrap();
    measure_size(&env)
}

#[tokio::test]
async fn result_used_as_argument_is_deduplicated() {
    let reads = measure_storage("return len([page(i) for i in range(200)])").await;
    assert!((2_000_000..3_000_000).contains(&reads), "{reads}");
    // Each of the 30 writes has the same 100 KB in its arguments and in its intent.
    let plan =
        "text = ''.join([page(i) for i in range(10)])\nreturn len([save(f'{i} {text}') for i in range(30)])";
    let writes = measure_storage(plan).await;
    assert!(writes < 700_000, "{writes}");
}

#[cfg(unix)]
#[tokio::test]
async fn data_directory_has_owner_only_permissions() {
    use std::os::unix::fs::PermissionsExt;
    let env = EngineEnv::with_rig(json!({}));
    let engine = env.build_engine();
    engine.run(Job::plan("bus('a', 'b')")).await.unwrap();
    let mut paths = vec![env.get_path("home")];
    while let Some(path) = paths.pop() {
        assert_eq!(path.metadata().unwrap().permissions().mode() & 0o077, 0, "{path:?}");
        paths.extend(std::fs::read_dir(path).into_iter().flatten().map(|entry| entry.unwrap().path()));
    }
}

#[tokio::test]
async fn newer_journal_version_is_rejected() {
    for change in ["PRAGMA user_version = 999", "UPDATE runs SET evaluator = 999"] {
        let (env, id) = create_env_with_run().await;
        env.open_database().execute_batch(change).unwrap();
        let error = env.build_engine().resume(&id).await.unwrap_err();
        assert!(matches!(error, Error::Journal(JournalError::Newer { .. })) && !error.is_usage(), "{error}");
    }
}

#[tokio::test]
async fn corrupt_record_is_never_replayed() {
    for corruption in [
        "UPDATE events SET json = replace(json, '1234', '1235') WHERE position > 0",
        "DELETE FROM events WHERE position = 0",
        "DELETE FROM events WHERE position = 1",
        "DELETE FROM events WHERE position = 2",
        "UPDATE catalogues SET json = replace(json, 'probe', 'globe')",
        "DELETE FROM outcomes",
    ] {
        let (env, id) = create_env_with_run().await;
        env.open_database().execute_batch(corruption).unwrap();
        let error = env.build_engine().resume(&id).await.unwrap_err();
        assert!(matches!(error, Error::Journal(JournalError::Damaged { .. })), "{corruption}: {error}");
    }
}

#[tokio::test]
async fn corrupt_database_is_reported_and_not_modified() {
    let (env, _) = create_env_with_run().await;
    env.open_database().execute_batch("PRAGMA wal_checkpoint(TRUNCATE)").unwrap();
    let original = std::fs::read(env.get_path("home/journal.db")).unwrap();
    let overwritten = [&original[..4096], &vec![0xAB; original.len() - 4096]].concat();
    for bytes in [
        b"this is a shopping list, not a database".repeat(50),
        original[..original.len() / 2].to_vec(),
        overwritten,
    ] {
        let env = EngineEnv::empty();
        std::fs::create_dir(env.get_path("home")).unwrap();
        std::fs::write(env.get_path("home/journal.db"), &bytes).unwrap();
        let (pay, payments) = create_spy("pay", echo_argument);
        let engine = env.build_engine_with([pay]);
        let error = engine.run(Job::plan("pay(1)").allow("pay")).await.unwrap_err();
        assert!(matches!(error, Error::Journal(JournalError::Damaged { .. })), "{error}");
        assert_eq!(payments.count(), 0);
        assert!(std::fs::read(env.get_path("home/journal.db")).unwrap() == bytes);
    }
}

#[tokio::test]
async fn unwritable_data_directory_fails_run_but_not_check() {
    let env = EngineEnv::empty();
    let engine = env.new_builder().home(env.get_path("planrail.json/home")).build().unwrap();
    let error = engine.run(Job::plan("return 1")).await.unwrap_err();
    assert!(matches!(error, Error::Journal(JournalError::Unwritable { .. })), "{error}");
    engine.check(Job::plan("return 1")).await.unwrap();
}

#[tokio::test]
async fn write_is_not_sent_if_intent_cannot_be_stored() {
    let (env, _) = create_env_with_run().await;
    let create_trigger = "CREATE TRIGGER refuse BEFORE INSERT ON events WHEN new.json LIKE '%{\"sending%'
                  BEGIN SELECT RAISE(ABORT, 'no room'); END";
    env.open_database().execute_batch(create_trigger).unwrap();
    let (pay, payments) = create_spy("pay", echo_argument);
    let engine = env.build_engine_with([pay]);
    let run = engine.start(Job::plan("return pay(2)").allow("pay")).await.unwrap();
    let id = run.id().0.clone();
    assert!(matches!(run.outcome().await, Err(Error::Journal(_))));
    assert_eq!(payments.count(), 0);

    env.open_database().execute_batch("DROP TRIGGER refuse").unwrap();
    assert_eq!(get_value(&resume_run(&engine, &id).await), 2);
    assert_eq!(*payments.0.lock().unwrap(), [2]);
}
