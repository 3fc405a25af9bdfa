//! Result shapes that are learned with no command. The models are scripted.

use serde_json::json;

use crate::test_env::{TestEnv, as_str};

const ORDER_SIGNATURE: &str = "order(id: int) -> {id: int, late: bool, notes: str, total: int}";

/// Creates an environment in which an earlier run has called `order`.
fn create_env_with_shape(plan: &str) -> TestEnv {
    let env = TestEnv::new().with_plan("return order(1)").with_model_flags([plan], &["--repeat"]);
    env.run_plan(&[], 0);
    env
}

fn get_last_prompt(env: &TestEnv) -> String {
    as_str(&env.get_requests().last().unwrap()["messages"][0]["content"]).to_owned()
}

#[test]
fn shape_is_stored_without_values_and_shown_to_the_next_planner() {
    let env = create_env_with_shape("return f'{order(2).total}'");
    env.run_json(&["run", "What is order 2's total?"], 0);
    assert!(get_last_prompt(&env).contains(ORDER_SIGNATURE));

    let files: Vec<_> = std::fs::read_dir(env.get_path("home/shapes")).unwrap().collect();
    assert_eq!(files.len(), 1);
    let stored = std::fs::read_to_string(files[0].as_ref().unwrap().path()).unwrap();
    assert!(!stored.contains(as_str(&env.run_plan(&[], 0)["value"]["notes"])), "{stored}");
}

#[test]
fn unconfirmed_names_are_withheld_if_a_write_is_allowed() {
    let env = create_env_with_shape("put('k', 1)\nreturn 'Stored.'").with_allowed_tool("put");
    env.run_json(&["run", "Store 1"], 0);
    assert!(get_last_prompt(&env).contains("order(id: int) -> dict"));

    let env = env.with_setting(&["tools", "rig.order"], json!({"trusted": ["id"]}));
    env.run_json(&["run", "Store 1"], 0);
    assert!(get_last_prompt(&env).contains("order(id: int) -> {id: int, str: any}"));

    let env = env.with_setting(&["tools", "rig.order"], json!({"trusted": true}));
    env.run_json(&["run", "Store 1"], 0);
    assert!(get_last_prompt(&env).contains(ORDER_SIGNATURE));
}

#[test]
fn unconfirmed_names_make_the_plan_untrusted() {
    let env = create_env_with_shape("put('k', 1)\nreturn 'Stored.'");
    let outcome = env.run_json(&["run", "Store 1"], 3);
    assert!(outcome["waiting"][0].to_string().contains("the field names of earlier results"), "{outcome}");
}

#[test]
fn result_that_differs_from_its_learned_shape_stops_a_write_but_not_a_plan_file() {
    let source = "put('a', 'text')\nput('b', get('a'))\nreturn 'Copied.'";
    let env = TestEnv::new().with_rig_setting("trusted", json!(true)).with_allowed_tool("put");
    let env = env.with_plan("put('n', [1])\nreturn get('n')").with_model([source, "give_up('It is text.')"]);
    env.run_plan(&[], 0);
    env.run_json(&["run", "Copy a to b"], 1);
    assert!(env.get_requests()[1].to_string().contains("gave another type than its known shape"));
    assert_eq!(env.get_calls_to("put").len(), 2);

    env.with_plan("put('a', 1.5)\nput('b', get('a'))").run_plan(&[], 0);
}
