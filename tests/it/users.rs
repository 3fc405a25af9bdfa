//! One agent for many users: context, bound arguments, per-run secrets, `returns` and per-run limits.

mod command_line;
mod restarts;
pub mod shop;

use std::collections::BTreeSet;
use std::convert::Infallible;
use std::path::Path;

use futures::future::join_all;
use planrail::settings::RunLimits;
use planrail::{
    CallContext, Config, Decision, Engine, ErrorKind, Function, Job, Outcome, RunSecrets, Status,
};
use serde_json::{Map, Value as Json, json};

use self::shop::*;

fn create_builder(config: &Json, home: &Path) -> planrail::Builder {
    Engine::builder().config(Config::parse("planrail.json", &config.to_string()).unwrap()).home(home)
}

#[track_caller]
pub fn parse_value(outcome: &Outcome) -> Json {
    assert_eq!(outcome.status, Status::Done, "{outcome:?}");
    outcome.value.as_ref().unwrap().get().parse().unwrap()
}

/// The server processes of the ledger that are still running.
fn list_live_processes(shop: &Shop) -> BTreeSet<u64> {
    let pids = shop.read_ledger().into_iter().map(|call| call["pid"].as_u64().unwrap());
    pids.filter(|pid| Path::new(&format!("/proc/{pid}")).exists()).collect()
}

#[tokio::test(flavor = "multi_thread")]
async fn concurrent_users_have_their_own_context_secret_and_session() {
    let (shop, home) = (Shop::start_http(), tempfile::tempdir().unwrap());
    let engine = create_builder(&shop.build_config(), home.path()).build().unwrap();
    let plan = REFUND_PLAN.replace("return", "close_account()\nreturn");
    let runs = join_all((0..USER_COUNT).map(|index| engine.run(create_job(&plan, index))));
    let release = async {
        wait_until(|| shop.count_calls("wait_for_shipment") == USER_COUNT).await;
        shop.ship_orders();
    };
    let (outcomes, ()) = tokio::join!(runs, release);
    // Each approval follows other users' writes, which must not count as changes to this user's session.
    for (index, outcome) in outcomes.into_iter().enumerate() {
        let mut outcome = outcome.unwrap();
        let approval = vec![(outcome.waiting.remove(0).id, Decision::Approve)];
        let approver = RunSecrets::from_iter([("token", format_token("approver", "given"))]);
        let approver =
            engine.for_user([("user".to_owned(), json!("approver"))].into(), approver).await.unwrap();
        let outcome = approver.decide(&outcome.run.0, approval).await.unwrap().outcome().await.unwrap();
        assert_eq!(parse_value(&outcome), build_expected_value(index));
    }
    assert_eq!(shop.check_refunds(), [("given".to_owned(), 2 * USER_COUNT)].into());
    assert_eq!(shop.count_calls("close_account"), USER_COUNT);
    engine.shutdown().await;
    assert!(scan_for_secrets(home.path(), "user49") > 0);
}

#[tokio::test(flavor = "multi_thread")]
async fn server_processes_are_capped_reused_and_stopped_when_idle() {
    let (mut shop, home) = (Shop::create_stdio(), tempfile::tempdir().unwrap());
    (shop.entry["max_instances"], shop.entry["instance_idle_seconds"]) = (json!(2), json!(3));
    let engine = create_builder(&shop.build_config(), home.path()).build().unwrap();
    let runs =
        join_all((0..4).map(|index| engine.run(create_job("list_orders()\nreturn refund('a')", index))));
    let (mut runs, mut peak_count) = (std::pin::pin!(runs), 0);
    let sample = wait_until(|| {
        peak_count = peak_count.max(list_live_processes(&shop).len());
        false
    });
    let outcomes = tokio::select! {
        outcomes = &mut runs => outcomes,
        () = sample => Vec::new(),
    };
    let values: Vec<_> = outcomes.iter().map(|outcome| parse_value(outcome.as_ref().unwrap())).collect();
    assert_eq!(values, [const { "refunded with <redacted:token>" }; 4]);
    assert!((1..=2).contains(&peak_count), "{peak_count}");
    for call in shop.read_ledger() {
        assert_eq!(call["token"], format_token(call["customer"].as_str().unwrap(), "given"));
    }

    for _ in 0..2 {
        parse_value(&engine.run(create_job("return list_orders()", 0)).await.unwrap());
    }
    let ledger = shop.read_ledger();
    assert_eq!(ledger[ledger.len() - 1]["pid"], ledger[ledger.len() - 2]["pid"]);
    wait_until(|| list_live_processes(&shop).is_empty()).await;
    engine.shutdown().await;
    // The server puts its token into a tool's description and its instructions.
    assert!(scan_for_secrets(home.path(), "The orders that <redacted:token> can read.") > 0);
}

#[tokio::test]
async fn a_function_reads_its_run_and_only_that_runs_secrets_are_redacted() {
    let home = tempfile::tempdir().unwrap();
    let describe = async |_: Map<String, Json>, call: CallContext| {
        Ok::<_, Infallible>(json!([call.run, call.values["user"], format_token("user0", "given")]))
    };
    let function = Function::with_context("describe", "", describe).read_only();
    let engine = create_builder(&json!({"mcpServers": {}}), home.path()).function(function).build().unwrap();
    for (index, token) in ["<redacted:token>".to_owned(), format_token("user0", "given")].iter().enumerate() {
        let outcome = engine.run(create_job("return describe()", index)).await.unwrap();
        assert_eq!(parse_value(&outcome), json!([outcome.run, format_user(index), token]));
    }
}

#[tokio::test]
async fn a_run_can_lower_a_limit_and_cannot_raise_it() {
    let home = tempfile::tempdir().unwrap();
    let echo =
        Function::new("echo", "", async |args: Map<String, Json>| Ok::<_, Infallible>(args)).read_only();
    let engine = create_builder(&json!({"mcpServers": {}, "limits": {"tool_calls": 3}}), home.path())
        .function(echo)
        .build()
        .unwrap();
    for (call_count, limit, expected_error) in
        [(3, 100, None), (4, 100, Some("limit of 3")), (3, 2, Some("limit of 2"))]
    {
        let job = Job::plan(format!("return [echo(n=n) for n in range({call_count})]"));
        let outcome = engine
            .run(job.limits(RunLimits { tool_calls: Some(limit), ..RunLimits::default() }))
            .await
            .unwrap();
        // A resume applies the config again, which must not lift the run's own limit.
        let outcome = engine.resume(&outcome.run.0).await.unwrap().outcome().await.unwrap();
        assert_eq!(outcome.error_kind, expected_error.map(|_| ErrorKind::Limit));
        assert!(outcome.error.unwrap_or_default().contains(expected_error.unwrap_or_default()));
    }
    let job = Job::plan("return 1").limits(RunLimits { seconds: Some(-1.0), ..RunLimits::default() });
    assert!(engine.run(job).await.unwrap_err().to_string().contains("`limits.seconds` must be more than 0"));
}

#[test]
fn a_job_never_prints_or_serializes_a_secret() {
    let job = create_job("return 1", 0);
    assert!(!format!("{job:?}{}", json!(job)).contains(TOKEN_PREFIX));
}

#[test]
fn a_secret_reference_is_valid_only_in_headers_and_env() {
    for (entry, expected) in [
        (json!({"command": "x", "args": ["--token=${secret:a}"]}), "works only in `headers` and `env`"),
        (
            json!({"command": "x", "args": ["${A}"], "env": {"A": "${secret:a}"}}),
            "works only in `headers` and `env`",
        ),
        (json!({"url": "http://localhost/${secret:a}"}), "works only in `headers` and `env`"),
        (json!({"command": "x", "env": {"A": "${secret:a b}"}}), "in `A`, the name in `${secret:NAME}`"),
    ] {
        let error =
            Config::parse("planrail.json", &json!({"mcpServers": {"shop": entry}}).to_string()).unwrap_err();
        assert!(error.to_string().contains(expected), "{error}");
    }
}
