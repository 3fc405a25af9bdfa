//! `planrail serve`, over HTTP. The page's own tests are in `tests/page`.

mod access;
mod chat;
pub mod client;
pub mod conversations;
#[cfg(unix)]
mod doc_examples;
mod restarts;
#[cfg(unix)]
mod support_agent;
pub mod users;

use futures::StreamExt;
use reqwest::Method;
use serde_json::{Value as Json, json};

use self::client::{TestServer, get_question_ids, get_run_path};
use crate::test_env::{TestEnv, as_str};

const EMAIL_PLAN: &str = "send_email('a@example.com', 'hi')\nreturn 'mailed'";
const SLOW_PLAN: &str = "return echo(1, 600000)";

#[tokio::test]
async fn json_plan_runs_and_is_listed_and_reported() {
    let env = TestEnv::new();
    let server = TestServer::start(&env, &[]).await;
    let trip = server.run_job(json!({"plan": env.read_file("trip.json").parse::<Json>().unwrap()})).await;
    assert_eq!((&trip["status"], &trip["value"]), (&json!("done"), &json!(36700)));
    let failed =
        server.run_job(json!({"plan": "return hotel('Agra', param('n', 1))", "params": {"n": 2}})).await;
    assert_eq!(env.get_calls().last().unwrap(), r#"hotel {"city":"Agra","nights":2}"#);

    let get_paths = |list: Json| list.as_array().unwrap().iter().map(get_run_path).collect::<Vec<_>>();
    assert_eq!(get_paths(server.get("/api/runs").await), [get_run_path(&failed), get_run_path(&trip)]);
    assert_eq!(get_paths(server.get("/api/runs?limit=1").await), [get_run_path(&failed)]);
    assert_eq!(get_paths(server.get("/api/runs?status=done").await), [get_run_path(&trip)]);
    assert_eq!(server.get(&format!("{}/report", get_run_path(&trip))).await["calls"][4]["result"], 36700);
    assert_eq!(
        server.get(&format!("{}/report?quoted=true", get_run_path(&trip))).await["calls"][4]["result"],
        "36700"
    );
    assert_eq!(env.run_json(&["show", as_str(&trip["run"])], 0)["value"], 36700);
}

#[tokio::test]
async fn only_approved_calls_are_sent_and_only_once() {
    let env = TestEnv::new();
    let server = TestServer::start(&env, &[]).await;
    let run = server.run_job(json!({"plan": "for key in ['a', 'b', 'c']:\n    put(key, 1)"})).await;
    let [a, b, c] = get_question_ids(&run)[..] else { panic!("{run}") };
    assert_eq!(server.get("/api/inbox").await, json!([run]));

    server.post_action(&run, "approve", json!({"ids": [a, "mistyped"]}), 409).await;
    server.post_action(&run, "approve", json!({"ids": [a], "edit": {"key": "a"}}), 409).await;
    assert_eq!((server.get(&get_run_path(&run)).await, env.get_calls()), (run.clone(), vec![]));

    assert_eq!(
        get_question_ids(&server.post_action(&run, "approve", json!({"ids": [a]}), 200).await),
        [b, c]
    );
    server.post_action(&run, "approve", json!({"ids": [a]}), 409).await;
    server.post_action(&run, "approve", json!({"ids": [b], "edit": {"key": "b", "value": 2}}), 200).await;
    assert_eq!(server.post_action(&run, "deny", json!({"ids": [c]}), 200).await["status"], "failed");
    assert_eq!(env.get_calls(), [r#"put {"key":"a","value":1}"#, r#"put {"key":"b","value":2}"#]);
}

#[tokio::test]
async fn exactly_one_concurrent_approval_is_accepted() {
    let env = TestEnv::new();
    let server = TestServer::start(&env, &[]).await;
    let run = server.run_job(json!({"plan": EMAIL_PLAN})).await;
    let approve = || {
        server
            .build_request(Method::POST, &format!("{}/approve", get_run_path(&run)))
            .json(&json!({"ids": get_question_ids(&run)}))
    };
    let replies = futures::future::try_join_all((0..10).map(|_| approve().send())).await.unwrap();
    let count_status = |status: u16| replies.iter().filter(|reply| reply.status() == status).count();
    assert_eq!((count_status(200), count_status(409)), (1, 9));
    assert_eq!(
        (&server.wait_until_stopped(&run).await["value"], env.get_calls().len()),
        (&json!("mailed"), 1)
    );
}

#[tokio::test]
async fn review_question_and_follow_up_complete() {
    let env = TestEnv::new().with_model(["return echo(last_value)", "Nothing again."]);
    let server = TestServer::start(&env, &[]).await;
    let review = server.run_job(json!({"plan": "return 1", "review": true})).await;
    let edit = json!({"ids": get_question_ids(&review), "edit": "return [ask_user('Which?')]"});
    let question = server.post_action(&review, "approve", edit, 200).await;
    let done = server
        .post_action(&review, "resolve", json!({"id": get_question_ids(&question)[0], "value": null}), 200)
        .await;
    assert_eq!(done["value"], json!([null]));
    let next =
        server.run_job(json!({"goal": "Say it again", "continue": done["run"], "strategy": "plan"})).await;
    assert_eq!((&next["value"], &next["answer"]), (&json!([null]), &json!("Nothing again.")));
}

#[tokio::test]
async fn event_stream_stays_open_while_waiting_and_ends_with_run() {
    let env = TestEnv::new().with_model([EMAIL_PLAN, "return flight('Delhi', 'Jaipur')", "Rs 4,200"]);
    let server = TestServer::start(&env, &[]).await;
    let run = server.run_job(json!({"goal": "Mail it"})).await;
    let mut events = server.stream_events(&run).await;
    assert_eq!(events.next().await.unwrap(), "outcome waiting");
    server
        .post_action(&run, "deny", json!({"ids": get_question_ids(&run), "note": "just price it"}), 200)
        .await;

    let mut events: Vec<_> = events.collect().await;
    assert_eq!(events.pop().unwrap(), "outcome done");
    let mut remaining = events.iter();
    for notice in ["planning", "call_started", "call_ended", "answer_text"] {
        assert!(remaining.any(|event| *event == format!("notice {notice}")), "{notice} in {events:?}");
    }
    assert_eq!(server.stream_events(&run).await.collect::<Vec<_>>().await, ["outcome done"]);
    assert_eq!(server.get(&format!("{}/report", get_run_path(&run))).await["plans"][1]["revision"], 2);
}

#[tokio::test]
async fn event_stream_reports_changes_from_another_process() {
    let env = TestEnv::new();
    let server = TestServer::start(&env, &[]).await;
    let run = server.run_job(json!({"plan": EMAIL_PLAN})).await;
    let events = server.stream_events(&run).await;
    env.decide_all("approve", &run, &[], 0);
    assert_eq!(events.collect::<Vec<_>>().await.last().unwrap(), "outcome done");
}

#[tokio::test]
async fn only_runs_in_flight_count_against_the_limit() {
    let env = TestEnv::new();
    let server = TestServer::start(&env, &["--max-runs", "1"]).await;
    let waiting = server.run_job(json!({"plan": EMAIL_PLAN})).await;
    let running = server.post("/api/runs", json!({"plan": SLOW_PLAN}), 201).await;
    server.post("/api/runs", json!({"plan": "return 1"}), 429).await;
    server.post_action(&waiting, "approve", json!({"ids": get_question_ids(&waiting)}), 429).await;
    assert_eq!(server.get("/api/runs").await.as_array().unwrap().len(), 2);

    assert_eq!(server.post_action(&running, "cancel", json!({}), 200).await["status"], "failed");
    server.post_action(&running, "cancel", json!({}), 409).await;
    assert_eq!(
        server.post_action(&waiting, "approve", json!({"ids": get_question_ids(&waiting)}), 200).await["status"],
        "done"
    );
}

#[tokio::test]
async fn invalid_request_reports_cause_and_changes_nothing() {
    let env = TestEnv::new();
    let server = TestServer::start(&env, &["--max-body", "5000"]).await;
    let run = server.run_job(json!({"plan": EMAIL_PLAN})).await;
    let (large, deep) =
        (json!({"plan": "#".repeat(5000)}).to_string(), format!("{{\"rules\":{}", "[".repeat(4000)));
    for (route, body, status, cause) in [
        ("runs", "{\"plan\": ", 400, "EOF"),
        ("runs", "[\"a goal\"]", 400, "JSON object"),
        ("runs", r#"{"plan": "return 1", "reveiw": true}"#, 400, "unknown field `reveiw`"),
        ("runs", r#"{"plan": "return 1", "review": "yes"}"#, 400, "review"),
        ("runs", r#"{"plan": "\ud800"}"#, 400, "plan"),
        ("runs", r#"{"goal": " "}"#, 400, "`goal` is empty"),
        ("runs", &deep, 400, "rules"),
        ("runs", &large, 413, "--max-body"),
        ("runs", "", 422, "nothing to run"),
        ("runs", r#"{"goal": "Price it"}"#, 422, "needs a model"),
        ("runs", r#"{"plan": "echo(1)\nhotl('Jaipur', 2)"}"#, 422, "`hotl`"),
        ("runs", r#"{"plan": "echo(1)", "rules": ["sum("]}"#, 422, "sum("),
        ("runs?wiat=true", r#"{"plan": "return 1"}"#, 400, "`wiat`"),
        ("runs/absent/cancel", "", 404, "no run `absent`"),
        ("runs/%ff/cancel", "", 400, "UTF-8"),
        ("runs/RUN/cancel", r#"{"force": true}"#, 400, "`force`"),
        ("runs/RUN/approve", "", 400, "`ids`"),
        ("runs/RUN/approve", r#"{"ids": []}"#, 400, "`ids` is empty"),
        ("runs/RUN/approve", r#"{"ids": ["a", "b"], "edit": {}}"#, 400, "one id"),
        ("runs/RUN/deny", r#"{"ids": ["a"]}"#, 409, "not waiting on `a`"),
        ("runs/RUN/resolve", r#"{"id": "a"}"#, 400, "either"),
        ("runs/RUN/resolve", r#"{"id": "a", "value": 1, "retry": true}"#, 400, "either"),
        ("runs/RUN/resume", r#"{"strategy": "guess"}"#, 400, "`guess`"),
    ] {
        let route = format!("/api/{}", route.replace("RUN", as_str(&run["run"])));
        let response =
            server.send(server.build_request(Method::POST, &route).body(body.to_owned()), status).await;
        assert!(as_str(&response["error"]).contains(cause), "{route} {body}: {response}");
    }
    let rejected = server.post("/api/runs", json!({"plan": "echo(1)\nx = hotl()"}), 422).await;
    assert_eq!((&rejected["errors"][0]["line"], &rejected["errors"][0]["column"]), (&json!(2), &json!(5)));
    assert_eq!(server.get("/api/runs").await.as_array().unwrap().len(), 1);
    assert_eq!((server.get(&get_run_path(&run)).await, env.read_call_log()), (run, vec![]));
}
