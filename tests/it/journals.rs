//! Journal fixtures from previous versions. They are immutable, and every later version must open and resume them.

mod fixture;
mod migration;
mod transcript;
mod upgrades;

use serde_json::json;

use crate::test_env::{TestEnv, get_repo_path};

#[test]
fn format_1_opens_replays_and_resumes() {
    let env = TestEnv::new().with_setting(&["tools", "put"], json!({"allow": "True"}));
    std::fs::create_dir(env.get_path("home")).unwrap();
    std::fs::copy(get_repo_path("tests/it/journals/format-1.db"), env.get_path("home/journal.db")).unwrap();
    let runs = env.run_json(&["runs"], 0);
    assert_eq!([0, 1, 2].map(|index| &runs[index]["status"]), ["running", "waiting", "done"]);

    // A goal run with one replan, one `ask` call and a model-written answer.
    let finished = env.run_json(&["replay", "tnzc6mymty"], 0);
    assert_eq!((&finished["value"], &finished["replans"]), (&json!([4200, 13500, "Pichola"]), &json!(1)));
    assert_eq!(finished["answer"], runs[2]["answer"]);

    // The question id is the one that the recording version printed.
    assert_eq!(env.run_json(&["approve", "zfb8x283by", "4723f2653a"], 0)["value"], 14200);

    // This run was killed during its second write.
    let waiting = env.run_json(&["resume", "bbfm5k6jnb"], 3);
    assert_eq!(waiting["waiting"][0]["kind"], "unknown_outcome");
    assert_eq!(env.decide_all("resolve", &waiting, &["--value", "null"], 0)["value"], 1.1);
    let email = r#"send_email {"body":"Rs 14,200","to":"family@example.com"}"#;
    assert_eq!(env.get_calls(), [email, r#"echo {"value":1.1}"#]);
}
