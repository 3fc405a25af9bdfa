//! The token, and the checks of `Host` and `Origin`.

use reqwest::Method;
use serde_json::json;

use super::client::TestServer;
use crate::test_env::{CliOutput, TestEnv};

#[tokio::test]
async fn documented_operations_require_token_and_no_others_exist() {
    let env = TestEnv::empty();
    let server = TestServer::start(&env, &[]).await;
    for (path, operations) in server.document["paths"].as_object().unwrap() {
        let path = path.replace("{run}", "absent");
        for method in [Method::GET, Method::POST, Method::PUT, Method::PATCH, Method::DELETE] {
            if operations[method.as_str().to_lowercase()].is_null() {
                assert_eq!(server.build_request(method, &path).send().await.unwrap().status(), 405, "{path}");
                continue;
            }
            let build_anonymous = || server.build_anonymous_request(method.clone(), &path);
            server.send(build_anonymous(), 401).await;
            server.send(build_anonymous().bearer_auth(format!("{}x", server.token)), 401).await;
            let status = server.build_request(method, &path).send().await.unwrap().status();
            assert!([200, 400, 404, 422].contains(&status.as_u16()), "{path}: {status}");
        }
    }
}

#[tokio::test]
async fn unknown_host_or_origin_is_rejected() {
    let env = TestEnv::empty();
    let server = TestServer::start(&env, &["--origin", "https://runs.test"]).await;
    let own_host = server.url.trim_start_matches("http://");
    let mut started_count = 0;
    for (host, origin, status) in [
        (own_host, Some(server.url.as_str()), 201),
        ("LOCALHOST:9000", Some("http://localhost:9000"), 201),
        ("[::1]:9000", None, 201),
        ("runs.test", Some("https://runs.test"), 201),
        (own_host, Some("https://runs.test"), 201),
        ("runs.test", Some("http://runs.test"), 403),
        ("other.test", None, 403),
        ("localhost.other.test:80", Some("http://localhost.other.test:80"), 403),
        (own_host, Some("http://127.0.0.1:1"), 403),
        (own_host, Some("null"), 403),
    ] {
        let request = server.build_request(Method::POST, "/api/runs").header("host", host);
        let request = origin.into_iter().fold(request, |request, origin| request.header("origin", origin));
        server.send(request.json(&json!({"plan": "return 1"})), status).await;
        started_count += usize::from(status == 201);
    }
    assert_eq!(server.get("/api/runs").await.as_array().unwrap().len(), started_count);

    let page = server.build_anonymous_request(Method::GET, "/").send().await.unwrap();
    assert_eq!(page.headers()["content-security-policy"], "frame-ancestors 'none'");
    assert!(!page.text().await.unwrap().contains(&server.token));
    assert_eq!(
        server
            .build_anonymous_request(Method::GET, "/")
            .header("host", "other.test")
            .send()
            .await
            .unwrap()
            .status(),
        403
    );
}

#[tokio::test]
async fn token_file_is_private_and_persists_across_restarts() {
    let (env, other) = (TestEnv::empty(), TestEnv::empty());
    let token = TestServer::start(&env, &[]).await.token.clone();
    assert_eq!(TestServer::start(&env, &[]).await.token, token);
    assert_ne!(TestServer::start(&other, &[]).await.token, token);
    #[cfg(unix)]
    {
        use std::os::unix::fs::PermissionsExt;
        assert_eq!(env.get_path("home/serve-token").metadata().unwrap().permissions().mode() & 0o777, 0o600);
    }
}

#[tokio::test]
async fn startup_fails_for_weak_token_invalid_origin_or_port_in_use() {
    let env = TestEnv::empty();
    let mut weak = env.build_command(&["serve", "--port", "0"]);
    let weak = CliOutput::wait_for(
        weak.env("PLANRAIL_TOKEN", "").stderr(std::process::Stdio::piped()).spawn().unwrap(),
    );
    assert!(weak.assert_exit(2).stderr.contains("at least 16"));
    assert!(
        env.run(&["serve", "--origin", "https://runs.test/path"]).assert_exit(2).stderr.contains("no path")
    );
    let server = TestServer::start(&env, &[]).await;
    let port = server.url.rsplit(':').next().unwrap();
    assert!(env.run(&["serve", "--port", port]).assert_exit(1).stderr.contains("`--port` chooses another"));
}

#[tokio::test]
async fn server_on_all_addresses_accepts_any_host_and_does_not_print_its_token() {
    let env = TestEnv::empty();
    let server = TestServer::start(&env, &["--host", "0.0.0.0"]).await;
    assert_eq!(server.token, "");
    let admin = server.with_token(&env.read_file("home/serve-token"));
    for (client, origin, status) in [
        (&admin, "http://agent.test", 200),
        (&admin, "http://other.test", 403),
        (&server, "http://agent.test", 401),
    ] {
        let request = client.build_request(Method::GET, "/api/me").header("host", "agent.test");
        client.send(request.header("origin", origin), status).await;
    }
}

#[tokio::test]
async fn health_check_requires_no_token_or_known_host() {
    let env = TestEnv::empty();
    let server = TestServer::start(&env, &[]).await;
    let request = server.build_anonymous_request(Method::GET, "/healthz").header("host", "balancer.test");
    assert_eq!(request.send().await.unwrap().text().await.unwrap(), r#"{"status":"ok"}"#);
}
