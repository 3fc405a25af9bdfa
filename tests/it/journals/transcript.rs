//! `show --transcript`, compared with the requests that the model server received.

use serde_json::{Value as Json, json};

use crate::test_env::{TestEnv, as_str};

#[test]
fn transcript_contains_each_request_reply_and_failed_attempt() {
    let env = TestEnv::new().with_model([
        json!({"status": 429, "message": "slow down", "headers": {"Retry-After": "0"}}),
        json!({"text": "x = 1\nreturn hot", "cut": true}),
        json!({"text": "return hotel(", "finish_reason": "length"}),
        json!("return nothing\n"),
        json!("return hotel('Jaipur', 2)\n"),
        json!("It costs \u{1b}[31m10000."),
    ]);
    let run = env.run_json(&["run", "Price two nights"], 0)["run"].clone();
    let report = env.run_json(&["show", as_str(&run)], 0);
    let calls = report["model_calls"].as_array().unwrap();

    // The first call required three HTTP requests.
    assert_eq!(calls.len() + 2, env.get_requests().len());
    for (call, received) in calls.iter().zip(&env.get_requests()[2..]) {
        let stored = call["request"]["messages"].as_array().unwrap().iter();
        let stored = stored.map(|message| message.get("user").unwrap_or(&message["assistant"]["text"]));
        let stored: Vec<&Json> = [&call["request"]["system"]].into_iter().chain(stored).collect();
        let messages = received["messages"].as_array().unwrap();
        assert_eq!(stored, messages.iter().map(|message| &message["content"]).collect::<Vec<_>>());
    }
    let attempts = &calls[0]["failed_attempts"];
    assert!(as_str(&attempts[0]["error"]).contains("slow down"), "{attempts}");
    assert_eq!(attempts[1]["text"], "x = 1\nreturn hot");
    let expected = (&json!(true), &json!("return nothing\n"));
    assert_eq!((&calls[0]["reply"]["cut"], &calls[1]["reply"]["turn"]["text"]), expected);

    let printed = env.run(&["show", as_str(&run), "--transcript"]).assert_exit(0).stdout;
    for expected in [
        "attempt 1 failed: ",
        "\n  return hot\n",
        "truncated at `max_tokens`\n  return hotel(\n",
        "  Goal: Price two nights\n",
        r"\u001b[31m10000",
    ] {
        assert!(printed.contains(expected), "{expected:?} is not in {printed}");
    }
}

#[test]
fn transcript_contains_error_of_failed_model_call() {
    let env = TestEnv::new().with_model([json!({"status": 401, "message": "bad key"})]);
    let run = env.run_json(&["run", "Price two nights"], 1)["run"].clone();
    assert!(env.run(&["show", as_str(&run), "--transcript"]).assert_exit(0).stdout.contains("bad key"));
}
