//! Many users' runs across a kill of `planrail serve`.

use std::fs::File;

use futures::future::join_all;
use reqwest::Method;
use serde_json::{Value as Json, json};

use super::shop::*;
use crate::serve::client::{TestServer, get_run_path};
use crate::test_env::{TestEnv, as_str};

async fn start_server(env: &TestEnv, log_name: &str) -> TestServer {
    let mut command = env.build_command(&["serve", "--json", "--port", "0"]);
    command.env("RUST_LOG", "trace").stderr(File::create(env.get_path(log_name)).unwrap());
    TestServer::from_command(command).await
}

async fn send_request(server: &TestServer, method: Method, path: &str, body: Option<Json>) -> Json {
    let request = body.iter().fold(server.build_request(method, path), reqwest::RequestBuilder::json);
    let text = request.send().await.unwrap().text().await.unwrap();
    assert!(!text.contains(TOKEN_PREFIX), "{text}");
    text.parse().unwrap()
}

#[tokio::test(flavor = "multi_thread")]
async fn after_a_kill_each_run_gets_its_own_secret_again() {
    let shop = Shop::start_http();
    let env = TestEnv::empty().with_file("planrail.json", &shop.build_restart_config().to_string());
    let server = start_server(&env, "first.log").await;
    let start_run = async |index| {
        let user = format_user(index);
        let secrets = json!({"token": format_token(&user, "given")});
        let job = json!({"plan": REFUND_PLAN, "context": {"user": user}, "secrets": secrets});
        send_request(&server, Method::POST, "/api/runs", Some(job)).await
    };
    let runs = join_all((0..USER_COUNT).map(start_run)).await;
    wait_until(|| shop.count_calls("wait_for_shipment") == USER_COUNT).await;
    drop(server);
    shop.ship_orders();

    let server = start_server(&env, "second.log").await;
    let finish_run = async |(index, run): (usize, &Json)| {
        let path = get_run_path(run);
        let mut outcome = json!({"status": "running"});
        // A run is listed as interrupted until the server has resumed it.
        while outcome["status"] == "running" {
            tokio::time::sleep(std::time::Duration::from_millis(200)).await;
            outcome = send_request(&server, Method::GET, &format!("{path}?wait=true"), None).await;
        }
        if index % 2 == 1 {
            assert_eq!(outcome["error_kind"], "missing_secret", "{outcome}");
            assert!(
                as_str(&outcome["error"]).contains("the `secret_command` program `sh` failed"),
                "{outcome}"
            );
            let body = json!({"secrets": {"token": format_token(&format_user(index), "renewed")}});
            outcome =
                send_request(&server, Method::POST, &format!("{path}/resume?wait=true"), Some(body)).await;
        }
        assert_eq!(outcome["value"], build_expected_value(index), "{outcome}");
        send_request(&server, Method::GET, &format!("{path}/report"), None).await;
    };
    join_all(runs.iter().enumerate().map(finish_run)).await;

    let expected = [("fetched", USER_COUNT / 2), ("given", USER_COUNT), ("renewed", USER_COUNT / 2)];
    assert_eq!(shop.check_refunds(), expected.map(|(suffix, count)| (suffix.to_owned(), count)).into());
    drop(server);
    assert!(scan_for_secrets(&env.get_path(""), "user49") > 0);
}
