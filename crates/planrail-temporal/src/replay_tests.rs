//! The histories that the first release stored.

use planrail_core::{Report, RunId};
use prost::Message;
use serde_json::{Map, Value as Json, json};
use temporalio_common::protos::temporal::api::history::v1::History;
use temporalio_sdk::workflow_replayer::{WorkflowReplayer, WorkflowReplayerOptions};

use crate::archive::Archive;
use crate::store::Store;
use crate::workflow::Workflow;

fn read_fixture(name: &str) -> Vec<u8> {
    std::fs::read(format!("{}/../../tests/it/journals/7a00fd3/{name}", env!("CARGO_MANIFEST_DIR"))).unwrap()
}

/// What that release's `show --json` printed for each run, and its history.
fn load_runs() -> Vec<(Json, History)> {
    let reports: Map<String, Json> = serde_json::from_slice(&read_fixture("temporal.json")).unwrap();
    let load_history = |name| History::decode(&*read_fixture(&format!("history-{name}.pb"))).unwrap();
    reports.into_iter().map(|(name, report)| (report, load_history(name))).collect()
}

/// Those workflows are not pinned, so one that is running during an upgrade moves to this version's workers.
#[tokio::test]
async fn stored_histories_replay() {
    let options = WorkflowReplayerOptions::new().register_workflow::<Workflow>().unwrap().build();
    let replayer = WorkflowReplayer::new(options).unwrap();
    for (report, history) in load_runs() {
        // That release rejected `while`. A worker must fail to replay such a run, which the client then recovers.
        let has_rejected_loop = report["plans"][0]["source"].as_str().unwrap().contains("while ");
        match replayer.replay_workflow(history.into()).await {
            Err(error) if has_rejected_loop => assert!(format!("{error:?}").contains("Nondeterminism")),
            result => assert!(result.is_ok() && !has_rejected_loop, "{}: {result:?}", report["run"]),
        }
    }
}

#[tokio::test]
async fn stored_histories_open_whole_with_no_worker() {
    for (expected, history) in load_runs() {
        let (id, store) = (RunId(expected["run"].as_str().unwrap().to_owned()), Store::new(None, 0).unwrap());
        let archive = Archive::read(&id, history.events, &store).await.unwrap();
        let report: Report = archive.build_record().build_report(archive.outcome);
        assert!(report.model_calls.iter().all(|call| call.request.is_some() && call.reply.is_some()));
        let actual = json!(report);
        assert_eq!(actual["outcome"]["waiting"], expected["waiting"]);
        for (list, keys) in
            [("plans", &["source"][..]), ("calls", &["id", "args", "state", "result", "line"])]
        {
            let select = |report: &Json| -> Vec<Vec<Json>> {
                let items = report[list].as_array().unwrap().iter();
                items.map(|item| keys.iter().map(|key| item[key].clone()).collect()).collect()
            };
            assert_eq!(select(&actual), select(&expected), "{id}");
        }
    }
}
