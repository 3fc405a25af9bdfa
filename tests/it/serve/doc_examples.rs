//! Runs the examples in `docs/http.md`, with `sh` and `curl`.

use std::process::Command;

use serde_json::Value as Json;

use super::client::TestServer;
use crate::test_env::{TestEnv, as_str, get_repo_path};

/// Whether `actual` has every field of `expected`, in which `…` matches any string.
fn matches_expected(expected: &Json, actual: &Json) -> bool {
    match (expected, actual) {
        (Json::Object(fields), _) => {
            fields.iter().all(|(name, field)| matches_expected(field, &actual[name]))
        }
        (Json::Array(expected), Json::Array(actual)) => {
            expected.len() == actual.len()
                && expected.iter().zip(actual).all(|(expected, actual)| matches_expected(expected, actual))
        }
        _ => expected == actual || (expected == "…" && actual.is_string()),
    }
}

#[tokio::test]
async fn examples_return_documented_responses() {
    let env = TestEnv::new();
    let server = TestServer::start(&env, &[]).await;
    let markdown = std::fs::read_to_string(get_repo_path("docs/http.md")).unwrap();
    let examples = regex::Regex::new(r"(?m)^\$ ((?:.*\\\n)*.*)\n([^$`]+)").unwrap();
    let (mut last, mut example_count) = (Json::Null, 0);
    for (_, [command, expected]) in examples.captures_iter(&markdown).map(|captures| captures.extract()) {
        let mut shell = Command::new("sh");
        shell.args(["-c", command]).env("no_proxy", "*").env("API", format!("{}/api", server.url));
        shell.env("AUTH", format!("Authorization: Bearer {}", server.token));
        shell.env("RUN", last["run"].as_str().unwrap_or_default());
        shell.env("ID", last["waiting"][0]["id"].as_str().unwrap_or_default());
        let output = String::from_utf8(shell.output().unwrap().stdout).unwrap();
        let [expected, actual] = [expected, &output].map(|actual| {
            let json = actual.trim_start_matches("event: outcome\ndata: ");
            json.parse::<Json>().unwrap_or_else(|error| panic!("{command}\n{actual}\n{error}"))
        });
        assert!(matches_expected(&expected, &actual), "{command}\n{actual}");
        (last, example_count) = (actual, example_count + 1);
    }
    assert_eq!(example_count, markdown.matches("\n$ ").count());
    assert!(as_str(&last["error"]).contains("hotl") && env.get_calls_to("send_email").len() == 1);
}
