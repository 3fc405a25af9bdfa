//! Each stored run can be loaded and completed, even if this version's replay diverges from its journal.

use serde_json::{Value as Json, json};

use super::fixture::{create_fixture_env, load_reports, rewrite_rows, select_fields};
use crate::test_env::{TestEnv, as_str};

/// Returns the fixture unchanged, with a different read argument, and with different question ids.
fn create_fixture_variants() -> [TestEnv; 3] {
    let variants = [create_fixture_env(), create_fixture_env(), create_fixture_env()];
    rewrite_rows(&variants[1], "events", |json| json.replace(r#"lake\""#, r#"pond\""#));
    rewrite_rows(&variants[2], "outcomes", |json| json.replace(r#"{"id":""#, r#"{"id":"x"#));
    variants
}

/// Returns the fixture name and current report of each waiting run.
fn list_waiting_runs(env: &TestEnv) -> Vec<(String, Json)> {
    let waiting = load_reports().into_iter().filter(|(_, report)| report["status"] == "waiting");
    waiting.map(|(name, report)| (name, env.run_json(&["show", as_str(&report["run"])], 0))).collect()
}

#[test]
fn every_stored_run_matches_its_recorded_report() {
    let env = create_fixture_env();
    for (name, expected) in load_reports() {
        let actual = env.run_json(&["show", as_str(&expected["run"])], 0);
        for (key, value) in expected.as_object().unwrap() {
            let keys: &[&str] = match key.as_str() {
                "plans" => &["revision", "source"],
                "calls" => &["id", "revision", "line", "tool", "args", "write", "state", "result", "started"],
                "model_calls" => &["role", "tokens", "started", "ended"],
                _ => {
                    assert_eq!(actual[key], *value, "{name}: {key}");
                    continue;
                }
            };
            assert_eq!(select_fields(&actual[key], keys), select_fields(value, keys), "{name}: {key}");
        }
        for (index, plan) in expected["plans"].as_array().unwrap().iter().enumerate() {
            let actual = &actual["plans"][index];
            assert_eq!(actual["failure"].is_null(), plan["failure"].is_null(), "{name}");
            // A plan that was rejected has no steps, and a later checker may find some.
            assert!(plan["steps"] == json!([]) || actual["steps"] == plan["steps"], "{name}: {actual}");
        }
    }
    assert_eq!((env.get_calls().len(), env.get_requests().len()), (0, 0));
}

#[test]
fn diverged_run_shows_writes_results_and_questions() {
    let [_, env, _] = create_fixture_variants();
    let list_tool_calls = |report: &Json| {
        let calls = select_fields(&report["calls"], &["tool", "state", "result"]);
        calls
            .into_iter()
            .filter(|call| as_str(&call[0]).starts_with("rig.") && call[2] != Json::Null)
            .collect::<Vec<_>>()
    };
    let count_plans = |report: &Json| {
        select_fields(&report["plans"], &["source"]).iter().filter(|row| row[0] != "").count()
    };
    for (name, expected) in load_reports() {
        let actual = env.run_json(&["show", as_str(&expected["run"])], 0);
        assert_eq!(list_tool_calls(&actual), list_tool_calls(&expected), "{name}");
        assert_eq!(count_plans(&actual), count_plans(&expected), "{name}");
        for key in ["status", "answer", "value", "error", "waiting", "usage"] {
            assert_eq!(actual[key], expected[key], "{name}: {key}");
        }
        env.run(&["show", as_str(&expected["run"])]).assert_exit(0);
    }
    let error = env.run_json(&["replay", as_str(&load_reports()["waiting_plan"]["run"])], 1);
    assert!(as_str(&error["error"]).contains("diverges from its journal"), "{error}");
}

#[test]
fn every_waiting_run_can_be_approved_and_repeats_no_write() {
    for env in create_fixture_variants() {
        for (name, waiting) in list_waiting_runs(&env) {
            let write_count = env.get_calls_to("put").len();
            let question = &waiting["waiting"][0];
            let done = match as_str(&question["kind"]) {
                "question" | "unknown_outcome" => env.decide_all("resolve", &waiting, &["--value", "1"], 0),
                _ => env.decide_all("approve", &waiting, &[], 0),
            };
            let writes = env.get_calls_to("put").split_off(write_count);
            assert_eq!(writes.len(), usize::from(name != "waiting_unknown"), "{name}: {writes:?} {done}");
            assert!(writes.iter().all(|write| write.contains(r#""key":"contact""#)), "{name}: {writes:?}");
            env.run_json(&["replay", as_str(&done["run"])], 0);
        }
    }
}

#[test]
fn every_waiting_run_retains_questions_on_resume_and_can_be_denied() {
    for env in create_fixture_variants() {
        for (index, (name, waiting)) in list_waiting_runs(&env).into_iter().enumerate() {
            let resumed = env.run_json(&["resume", as_str(&waiting["run"])], 3);
            let keys = ["id", "kind", "tool", "args", "line"];
            let expected = select_fields(&waiting["waiting"], &keys);
            assert_eq!(select_fields(&resumed["waiting"], &keys), expected, "{name}");
            let mentions_label =
                |report: &Json| as_str(&report["waiting"][0]["reason"]).contains("untrusted");
            assert_eq!(mentions_label(&resumed), mentions_label(&waiting), "{index} {name}");
            let denied = env.decide_all("deny", &waiting, &[], 1);
            assert!(as_str(&denied["error"]).contains("denied"), "{name}: {denied}");
        }
        assert_eq!(env.get_calls_to("put"), [""; 0]);
    }
}

#[test]
fn diverged_run_can_be_denied_without_resume() {
    let [_, env, _] = create_fixture_variants();
    for (name, waiting) in list_waiting_runs(&env) {
        let denied = env.decide_all("deny", &waiting, &[], 1);
        assert!(as_str(&denied["error"]).contains("denied"), "{name}: {denied}");
    }
    assert_eq!(env.get_calls_to("put"), [""; 0]);
}

#[test]
fn every_unfinished_run_can_be_cancelled_and_pruned() {
    for env in create_fixture_variants() {
        let reports = load_reports();
        for (name, report) in
            reports.iter().filter(|(_, run)| run["error"].is_null() && run["status"] != "done")
        {
            let cancelled = env.run_json(&["cancel", as_str(&report["run"])], 0);
            assert_eq!(cancelled["error"], "the run was cancelled", "{name}");
            let has_write =
                select_fields(&report["calls"], &["write", "state"]).contains(&json!([true, "done"]));
            let mentions_writes = cancelled["notes"].to_string().contains("writes were made: put(");
            assert_eq!(mentions_writes, has_write, "{name}");
            let resumed = env.run_json(&["resume", as_str(&report["run"])], 1);
            assert_eq!(resumed["error"], cancelled["error"], "{name}");
        }
        assert_eq!(env.get_calls(), [""; 0]);
        env.run(&["prune", "--older-than", "0s"]).assert_exit(0);
        assert_eq!(env.run_json(&["runs"], 0), json!([]));
    }
}

#[test]
fn resuming_finished_run_does_not_modify_outcome() {
    let env = create_fixture_env();
    rewrite_rows(&env, "outcomes", |json| json.replace(r#""notes":[]"#, r#""notes":["Old wording."]"#));
    let run = load_reports()["done_replanned"]["run"].clone();
    let stored = env.run_json(&["show", as_str(&run)], 0);
    assert_eq!(env.run_json(&["resume", as_str(&run)], 0)["notes"], json!(["Old wording."]));
    assert_eq!(env.run_json(&["show", as_str(&run)], 0), stored);
}

#[test]
fn interrupted_write_has_unknown_outcome_after_upgrade() {
    let env = create_fixture_env();
    // The finished write before it now has another position in the plan.
    rewrite_rows(&env, "events", |json| json.replace(r#""plan":"put"#, r#""plan":"pass\nput"#));
    let waiting = env.run_json(&["resume", as_str(&load_reports()["running_killed"]["run"])], 3);
    assert_eq!(select_fields(&waiting["waiting"], &["kind"]), [json!(["unknown_outcome"])]);
    let done = env.decide_all("resolve", &waiting, &["--value", "null"], 0);
    assert!(!done["notes"].to_string().contains("may or may not"), "{done}");
    assert_eq!(env.get_calls(), [""; 0]);
}

#[test]
fn follow_up_to_stored_run_retains_labels() {
    for env in create_fixture_variants() {
        let run = load_reports()["done_plan"]["run"].clone();
        for name in ["page['contact']", "last_value"] {
            std::fs::write(env.get_path("plan.py"), format!("put('to', {name})")).unwrap();
            let waiting = env.run_plan(&["--continue", as_str(&run)], 3);
            assert_eq!(waiting["waiting"][0]["args"]["value"], "owner@example.net");
        }
    }
}
