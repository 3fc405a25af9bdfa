//! Many users' context and secrets on Temporal, across the loss of every worker.

use futures::future::join_all;
use planrail::{Decision, ErrorKind, Outcome, QuestionKind, RunHandle, RunSecrets, RunService};
use planrail_temporal::{Settings, TemporalClient};
use tokio::task::JoinHandle;

use super::*;
use crate::users::parse_value;
use crate::users::shop::{
    self, REFUND_PLAN, Shop, TOKEN_PREFIX, USER_COUNT, create_job, format_token, format_user,
};

const WORKER_FLAGS: &[&str] = &["--lost-seconds", "40"];

fn create_renewed_secrets(index: usize) -> RunSecrets {
    RunSecrets::from_iter([("token", format_token(&format_user(index), "renewed"))])
}

/// Waits for `run` to stop, and retries each write that an overloaded Temporal server did not deliver.
/// [`Shop::check_refunds`] fails if such a write had arrived.
async fn finish_run(client: TemporalClient, run: RunHandle) -> Outcome {
    let mut outcome = run.outcome().await.unwrap();
    while let Some(question) =
        outcome.waiting.iter().find(|question| question.kind == QuestionKind::UnknownOutcome)
    {
        let retry = vec![(question.id.clone(), Decision::Retry)];
        outcome = client.decide(&outcome.run.0, retry).await.unwrap().outcome().await.unwrap();
    }
    outcome
}

#[tokio::test(flavor = "multi_thread")]
async fn each_call_has_its_own_users_secret_and_no_history_has_any() {
    let database_directory = tempfile::tempdir().unwrap();
    let database = database_directory.path().join("temporal.db");
    let flags = ["--db-filename", database.to_str().unwrap(), "--sqlite-pragma", "synchronous=OFF"];
    let (server, shop) = (DevServer::start_with_flags(&flags), Shop::start_http());
    let mut config = shop.build_restart_config();
    // The default server has a tool with the same name as one of the shop's.
    config["mcpServers"]["rig"]["disabled"] = json!(true);
    let env = TemporalEnv::new(Some(&server), config);
    let workers = [(); 2].map(|()| env.start_worker(WORKER_FLAGS));
    let settings = Settings {
        address: server.address.clone(),
        task_queue: env.get_task_queue(),
        store: None,
        local_store: None,
    };
    let client = TemporalClient::connect(settings, &env.get_path("client")).await.unwrap();

    let mut waiting =
        client.start(create_job("return close_account()", 1)).await.unwrap().outcome().await.unwrap();
    let runs = join_all((0..USER_COUNT).map(|index| client.start(create_job(REFUND_PLAN, index)))).await;
    let mut runs: Vec<_> =
        runs.into_iter().map(|run| tokio::spawn(finish_run(client.clone(), run.unwrap()))).collect();
    // A read may be sent more than once, so the calls cannot be counted.
    let count_waiting_users = || {
        let calls = shop.read_ledger().into_iter().filter(|call| call["tool"] == "wait_for_shipment");
        calls.map(|call| call["customer"].to_string()).collect::<std::collections::HashSet<_>>().len()
    };
    shop::wait_until(|| count_waiting_users() == USER_COUNT || runs.iter().any(JoinHandle::is_finished))
        .await;
    if let Some(run) = runs.iter_mut().find(|run| run.is_finished()) {
        panic!("a run stopped before its order was shipped: {:#?}", run.await);
    }
    drop(workers);
    shop.ship_orders();
    let _worker = env.start_worker(WORKER_FLAGS);

    let check_run = async |(index, run): (usize, JoinHandle<Outcome>)| {
        let mut outcome = run.await.unwrap();
        if index % 2 == 1 {
            assert_eq!(outcome.error_kind, Some(ErrorKind::MissingSecret), "{outcome:?}");
            client.supply_secrets(&outcome.run.0, create_renewed_secrets(index)).await.unwrap();
            outcome = finish_run(client.clone(), client.resume(&outcome.run.0).await.unwrap()).await;
        }
        assert_eq!(parse_value(&outcome), shop::build_expected_value(index));
    };
    join_all(runs.into_iter().enumerate().map(check_run)).await;

    client.supply_secrets(&waiting.run.0, create_renewed_secrets(1)).await.unwrap();
    let approval = vec![(waiting.waiting.remove(0).id, Decision::Approve)];
    let outcome = finish_run(client.clone(), client.decide(&waiting.run.0, approval).await.unwrap()).await;
    assert_eq!(parse_value(&outcome), "closed with <redacted:token>");

    let expected = [("fetched", USER_COUNT / 2), ("given", USER_COUNT), ("renewed", USER_COUNT / 2)];
    assert_eq!(shop.check_refunds(), expected.map(|(suffix, count)| (suffix.to_owned(), count)).into());
    assert!(shop::scan_for_secrets(database_directory.path(), "closed with <redacted:token>") > 0);
    shop::scan_for_secrets(&env.get_path(""), TOKEN_PREFIX);
}
