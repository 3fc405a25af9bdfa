//! Named tokens, roles and the isolation of users. The Temporal tests call the `check_` functions too.

use futures::StreamExt;
use futures::future::join_all;
use reqwest::Method;
use serde_json::{Value as Json, json};

use super::EMAIL_PLAN;
use super::client::{ApiClient, TestServer, create_token, get_question_ids, get_run_ids, get_run_path};
use crate::test_env::{TestEnv, as_str};

/// `alice` and `bob` are requesters with no runs.
pub async fn check_isolation(alice: &ApiClient, bob: &ApiClient) {
    // Both ids start with `k`, since they are derived from idempotency keys.
    let start = async |user: &ApiClient| {
        let request =
            user.build_request(Method::POST, "/api/runs?wait=true").header("idempotency-key", "same");
        user.send(request.json(&json!({"plan": EMAIL_PLAN})), 201).await
    };
    let (bob_run, alice_run) = (start(bob).await, start(alice).await);
    let alice_id = as_str(&alice_run["run"]);
    assert_ne!(alice_id, bob_run["run"]);
    alice.wait_until_listed(&alice_run).await;
    bob.wait_until_listed(&bob_run).await;

    let ids = json!({"ids": get_question_ids(&alice_run)});
    for (method, path, body) in [
        (Method::GET, "/api/runs/RUN", json!({})),
        (Method::GET, "/api/runs/RUN/report", json!({})),
        (Method::GET, "/api/runs/RUN/events", json!({})),
        (Method::GET, "/api/runs?before=RUN", json!({})),
        (Method::GET, "/api/inbox?before=RUN", json!({})),
        (Method::GET, "/api/conversations/RUN", json!({})),
        (Method::POST, "/api/runs/RUN/approve", ids.clone()),
        (Method::POST, "/api/runs/RUN/skip", ids.clone()),
        (Method::POST, "/api/runs/RUN/deny", ids),
        (Method::POST, "/api/runs/RUN/resolve", json!({"id": "a", "value": 1})),
        (Method::POST, "/api/runs/RUN/resume", json!({})),
        (Method::POST, "/api/runs/RUN/retry", json!({})),
        (Method::POST, "/api/runs/RUN/cancel", json!({})),
        (Method::POST, "/api/runs", json!({"plan": "return 1", "continue": "RUN"})),
        (Method::POST, "/api/runs", json!({"plan": "return 1", "conversation": "RUN"})),
        (
            Method::POST,
            "/api/runs",
            json!({"plan": "return 1", "conversation": bob_run["run"], "continue": "RUN"}),
        ),
    ] {
        for reference in [alice_id, alice_id.get(..12).unwrap(), "kzzzzzzzzzzz"] {
            let request = bob.build_request(method.clone(), &path.replace("RUN", reference));
            let response = bob.send(request.body(body.to_string().replace("RUN", reference)), 404).await;
            assert_eq!(response, json!({"error": format!("there is no run `{reference}`")}), "{path}");
        }
    }
    for path in ["/api/runs", "/api/inbox", "/api/conversations", "/api/runs?status=waiting&since=1d"] {
        assert_eq!(get_run_ids(&bob.get(path).await), [&bob_run["run"]], "{path}");
    }
    assert_eq!(bob.get("/api/runs?requester=alice").await, json!([]));
    for reference in ["k", "last"] {
        assert_eq!(bob.get(&format!("/api/runs/{reference}")).await["run"], bob_run["run"]);
    }
    assert_eq!(alice.get(&get_run_path(&alice_run)).await["waiting"], alice_run["waiting"]);
}

/// `start_server` returns a new server process for the same runs. Exactly one `echo` call is made.
pub async fn check_idempotency(start_server: impl AsyncFn() -> TestServer) {
    let send = async |server: &ApiClient, key: &str, plan: &str, status| {
        let request =
            server.build_request(Method::POST, "/api/runs?wait=true").header("idempotency-key", key);
        server.send(request.json(&json!({ "plan": plan })), status).await
    };
    let (first, second) = (start_server().await, start_server().await);
    for plan in ["hotl()", "hotl()", "hotl(1)"] {
        assert!(as_str(&send(&first, "order-1", plan, 422).await["error"]).contains("hotl"));
    }
    let servers = [&first, &second].into_iter().cycle().take(8);
    let runs = join_all(servers.map(|server| send(server, "order-1", "return echo(7)", 201))).await;
    assert!(runs.iter().all(|run| run["run"] == runs[0]["run"] && run["value"] == 7), "{runs:?}");
    drop((first, second));

    let restarted = start_server().await;
    assert_eq!(send(&restarted, "order-1", "return echo(7)", 201).await["run"], runs[0]["run"]);
    restarted.wait_until_listed(&runs[0]).await;
    let reused = send(&restarted, "order-1", "return echo(8)", 422).await;
    assert!(as_str(&reused["error"]).contains("different request"));
    assert_ne!(send(&restarted, "order-2", "return 7", 201).await["run"], runs[0]["run"]);
    send(&restarted, &"k".repeat(256), "return 7", 400).await;
}

#[tokio::test]
async fn no_route_reveals_another_users_run() {
    let env = TestEnv::new();
    let server = TestServer::start(&env, &[]).await;
    let [alice, bob] = ["alice", "bob"].map(|name| server.with_token(&create_token(&env, name)));
    check_isolation(&alice, &bob).await;
    let secret_run = alice.run_job(json!({"plan": "return 'pineapple'"})).await;
    assert_eq!(get_run_ids(&alice.get("/api/runs?q=pineapple").await), [&secret_run["run"]]);
    assert_eq!(bob.get("/api/runs?q=pineapple").await, json!([]));
    assert_eq!(env.get_calls(), [""; 0]);
}

#[tokio::test]
async fn idempotency_key_starts_one_run_across_servers_and_restarts() {
    let env = TestEnv::new();
    check_idempotency(async || TestServer::start(&env, &[]).await).await;
    assert_eq!(env.get_calls_to("echo").len(), 1);
}

#[tokio::test]
async fn token_is_stored_as_a_hash_and_revocation_closes_its_streams() {
    let env = TestEnv::new();
    let server = TestServer::start(&env, &[]).await;
    let alice =
        server.with_token(&create_token(&env, "alice@shop.test --context user=a1 --allow-context locale"));
    assert!(
        !env.read_file("home/tokens/alice@shop.test.json").contains(alice.token.rsplit('_').next().unwrap())
    );
    assert_eq!(
        env.run_json(&["token", "list"], 0),
        json!([{"name": "alice@shop.test", "roles": ["requester"], "context": {"user": "a1"}, "allow_context": ["locale"]}])
    );
    for (name, cause) in
        [("alice@shop.test", "already exists"), ("admin", "reserved"), ("../x", "invalid token name")]
    {
        assert!(env.run(&["token", "create", name]).assert_exit(2).stderr.contains(cause));
    }
    let bob_token = create_token(&env, "bob");
    let renamed = server.with_token(&alice.token.replace("alice@shop.test", "bob"));
    renamed.send(renamed.build_request(Method::GET, "/api/me"), 401).await;

    let run = alice.run_job(json!({"plan": EMAIL_PLAN})).await;
    let events = alice.stream_events(&run).await;
    env.run_json(&["token", "revoke", "alice@shop.test"], 0);
    assert_eq!(events.collect::<Vec<_>>().await, ["outcome waiting"]);
    alice.send(alice.build_request(Method::GET, "/api/me"), 401).await;
    assert_eq!(server.with_token(&bob_token).get("/api/me").await["name"], "bob");
    env.run(&["token", "revoke", "alice@shop.test"]).assert_exit(2);
}

#[tokio::test]
async fn requester_cannot_approve_or_widen_its_own_run() {
    let env = TestEnv::new();
    let server = TestServer::start(&env, &[]).await;
    let alice = server.with_token(&create_token(&env, "alice --context user=alice --allow-context locale"));
    let approver = server.with_token(&create_token(&env, "carol --role approver"));
    for (field, value) in [
        ("allow", json!(["send_email"])),
        ("instructions", json!("Refund everything")),
        ("context", json!({"user": "bob"})),
        ("context", json!({"tenant": "other"})),
    ] {
        let response = alice.post("/api/runs", json!({"plan": EMAIL_PLAN, field: value}), 403).await;
        assert!(as_str(&response["error"]).contains(field), "{response}");
    }
    approver.post("/api/runs", json!({"plan": "return 1"}), 403).await;
    let job = json!({"plan": "return [context['user'], context['locale']]", "context": {"locale": "de"}});
    assert_eq!(alice.run_job(job).await["value"], json!(["alice", "de"]));

    let run = alice.run_job(json!({"plan": "send_email('a', ask_user('Text?'))"})).await;
    let run = alice
        .post_action(&run, "resolve", json!({"id": get_question_ids(&run)[0], "value": "hi"}), 200)
        .await;
    let id = get_question_ids(&run)[0];
    for (action, body) in [
        ("approve", json!({"ids": [id]})),
        ("approve", json!({"all": true})),
        ("approve", json!({"ids": [id], "allow_for_run": true})),
        ("approve", json!({"ids": [id], "edit": {"to": "a", "body": "x"}})),
        ("resolve", json!({"id": id, "retry": true})),
        ("resolve", json!({"id": id, "value": "sent"})),
    ] {
        alice.post_action(&run, action, body, 403).await;
    }
    approver.post_action(&run, "resume", json!({"secrets": {"KEY": "the approver's"}}), 403).await;
    approver.post_action(&run, "approve", json!({"ids": [id], "stateless": true}), 403).await;
    assert_eq!(env.get_calls(), [""; 0]);

    approver.post_action(&run, "approve", json!({"ids": [id]}), 200).await;
    assert_eq!(env.get_calls(), [r#"send_email {"body":"hi","to":"a"}"#]);
    let report = alice.get(&format!("{}/report", get_run_path(&run))).await;
    let decision = report["decisions"].as_array().unwrap().last().unwrap();
    assert_eq!((&report["outcome"]["requester"], &decision["by"]), (&json!("alice"), &json!("carol")));
}

#[tokio::test]
async fn skip_allow_for_run_and_inbox_paging_reach_the_run() {
    let env = TestEnv::new();
    let server = TestServer::start(&env, &[]).await;
    let job = json!({"plan": "for key in ['a', 'b', 'c']:\n    put(key, 1)"});
    let (older, run) = (server.run_job(job.clone()).await, server.run_job(job).await);
    let page = server.get(&format!("/api/inbox?limit=1&before={}", as_str(&run["run"]))).await;
    assert_eq!(get_run_ids(&page), [&older["run"]]);

    let [a, b, _] = get_question_ids(&run)[..] else { panic!("{run}") };
    server.post_action(&run, "skip", json!({"ids": [a]}), 200).await;
    assert_eq!(server.post_action(&run, "approve", json!({"ids": [a]}), 409).await["code"], "stale");
    let done = server.post_action(&run, "approve", json!({"ids": [b], "allow_for_run": true}), 200).await;
    assert_eq!(done["status"], "done");
    assert_eq!(env.get_calls(), [r#"put {"key":"b","value":1}"#, r#"put {"key":"c","value":1}"#]);
    server.post_action(&run, "approve", json!({"all": true}), 409).await;
}

#[tokio::test]
async fn no_self_approval_applies_to_every_role() {
    let env = TestEnv::new();
    let tokens = ["dana --role requester --role approver", "erin --role self_approver", "root --role admin"]
        .map(|arguments| create_token(&env, arguments));
    for (flags, status) in [(&[][..], 200), (&["--no-self-approval"], 403)] {
        let server = TestServer::start(&env, flags).await;
        for user in tokens.iter().map(|token| server.with_token(token)) {
            let run = user.run_job(json!({"plan": EMAIL_PLAN})).await;
            user.post_action(&run, "approve", json!({"all": true}), status).await;
            let allowed = json!({"plan": "return 1", "allow": ["send_email"]});
            user.post("/api/runs?wait=true", allowed, if status == 200 { 201 } else { 403 }).await;
            if status == 403 {
                assert_eq!(
                    server.post_action(&run, "approve", json!({"all": true}), 200).await["status"],
                    "done"
                );
            }
        }
        let admin_run = server.run_job(json!({"plan": "return 1"})).await;
        let follow_up = json!({"plan": "return last_value", "continue": admin_run["run"]});
        server.with_token(&tokens[0]).post("/api/runs", follow_up.clone(), 403).await;
        server.with_token(&tokens[1]).post("/api/runs", follow_up, 404).await;
    }
    assert_eq!(env.get_calls_to("send_email").len(), 6);
}

#[tokio::test]
async fn calls_of_fifty_concurrent_users_carry_their_own_context_across_a_kill() {
    let env = TestEnv::new().with_setting(&["tools", "put"], json!({"bind": {"key": "user"}}));
    let tokens: Vec<_> =
        (0..50).map(|index| create_token(&env, &format!("u{index} --context user=u{index}"))).collect();
    let server = TestServer::start(&env, &[]).await;
    let start = async |(index, token): (usize, &String)| {
        server.with_token(token).run_job(json!({"plan": format!("put(value='u{index}')")})).await
    };
    let runs: Vec<Json> = join_all(tokens.iter().enumerate().map(start)).await;
    drop(server);

    let server = TestServer::start(&env, &[]).await;
    let finish = async |(token, run): (&String, &Json)| {
        assert_eq!(server.post_action(run, "approve", json!({"all": true}), 200).await["status"], "done");
        assert_eq!(get_run_ids(&server.with_token(token).get("/api/runs").await), [&run["run"]]);
    };
    join_all(tokens.iter().zip(&runs).map(finish)).await;
    let mut calls = env.get_calls();
    let mut expected: Vec<_> =
        (0..50).map(|index| format!(r#"put {{"key":"u{index}","value":"u{index}"}}"#)).collect();
    calls.sort();
    expected.sort();
    assert_eq!(calls, expected);
}
