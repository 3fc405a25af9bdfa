//! Runs stored by the first release, restored from a Temporal database fixture.

use super::*;

const FIXTURES: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/it/journals/7a00fd3");

/// If `diverge` is true, changes a read's argument in the stored plans to simulate an evaluator change.
fn restore_server(diverge: bool) -> (DevServer, TemporalEnv) {
    let config = json!({"tools": {"rig.put": {"allow": true}}, "mcpServers": {"rig": {"trusted": false}}});
    let mut env = TemporalEnv::new(None, config);
    let database = env.get_path("temporal.db");
    let archive = File::open(format!("{FIXTURES}/temporal.db.gz")).unwrap();
    let mut gunzip = Command::new("gzip");
    gunzip.arg("-d").stdin(archive).stdout(File::create(&database).unwrap());
    assert!(gunzip.status().unwrap().success());
    if diverge {
        // The replacement has the same length, so the protobuf around it stays valid.
        let update = r#"UPDATE history_node SET data = CAST(replace(data, 'listing(\"lake', 'listing(\"pond') AS BLOB)"#;
        rusqlite::Connection::open(&database).unwrap().execute(update, []).unwrap();
    }
    let server = DevServer::start_with_flags(&["--db-filename", database.to_str().unwrap()]);
    env.address = Some(server.address.clone());
    (env.task_queue, env.is_queue_in_use) = (Mutex::new("planrail".to_owned()), AtomicBool::new(true));
    (server, env)
}

fn check_stored_runs(diverge: bool) {
    let (server, env) = restore_server(diverge);
    let reports: Json =
        serde_json::from_slice(&std::fs::read(format!("{FIXTURES}/temporal.json")).unwrap()).unwrap();
    let get_ids = |name: &str| {
        let report = &reports[name];
        (report["run"].as_str().unwrap(), report["waiting"][0]["id"].as_str().unwrap_or_default())
    };
    for (name, expected) in reports.as_object().unwrap() {
        let report = env.run_cli(&["show", get_ids(name).0]).json;
        let actual = (&report["answer"], &report["waiting"]);
        assert_eq!(actual, (&expected["answer"], &expected["waiting"]), "{name}");
    }

    let _worker = env.start_worker(&["--lost-seconds", "2"]);
    let (run, question) = get_ids("waiting_caught_error");
    let approvals = [(); 2].map(|()| env.build_command(&["approve", run, question]).spawn().unwrap());
    let mut codes = approvals.map(|process| JsonOutput::wait_for(process).code);
    codes.sort_unstable();
    assert_eq!(codes, [0, 2]);
    assert_eq!(env.run_cli(&["show", run]).json["plans"].as_array().unwrap().len(), 1 + usize::from(diverge));
    assert_eq!(server.count_executions(run), 1 + usize::from(diverge));

    let (run, question) = get_ids("waiting_repaired");
    let resumed = env.run_cli(&["resume", run]).json;
    assert!(resumed["waiting"][0]["reason"].as_str().unwrap().contains("untrusted"));
    env.run_cli(&["deny", run, question]).assert_error(1, "denied");
    assert_eq!(env.run_cli(&["cancel", get_ids("waiting_plan").0]).json["error"], "the run was cancelled");
    assert_eq!(env.get_calls("put"), [json!({"key": "contact", "value": "owner@example.net"})]);

    let follow_up = env.run_plan("return last_value", &["--continue", get_ids("done_repaired").0]);
    assert_eq!(follow_up.value(), 10000);
    wait_until(|| env.run_cli(&["runs"]).json.as_array().unwrap().len() == 5);
    let deployment =
        server.run_cli(&["worker", "deployment", "describe", "--name", "planrail", "--output", "json"]);
    assert!(deployment.contains(&format!("evaluator-{}", planrail::EVALUATOR_VERSION)), "{deployment}");
}

#[test]
fn stored_runs_can_be_approved_denied_and_cancelled() {
    check_stored_runs(false);
}

#[test]
fn diverged_runs_can_be_approved_denied_and_cancelled() {
    check_stored_runs(true);
}
