//! A tool's `trusted` setting in the config: validation, pins and `tools --classify`.

use serde_json::json;

use crate::test_env::{RUN_PLAN, TestEnv};

const ORDER_PLAN: &str = "put('k', order(1)['id'])";

#[test]
fn classify_proposes_shape_and_trusted_fields_together() {
    let reply =
        r#"{"reads": [], "trusted": [{"results_of": "rig.order", "fields": ["id", "unknown", "*"]}]}"#;
    let env = TestEnv::new().with_allowed_tool("put");
    let env = env.with_model_flags([reply], &["--repeat"]).with_plan(ORDER_PLAN);
    env.run_plan(&[], 3);

    assert_eq!(env.run_json(&["tools", "--classify"], 0)["results"][0]["trusted"], json!(["id"]));
    env.run_plan(&[], 3);
    env.run_json(&["tools", "--classify", "--yes"], 0);
    let settings = &env.read_config()["tools"]["rig.order"];
    assert_eq!((&settings["trusted"], &settings["returns"]["type"]), (&json!(["id"]), &json!("object")));
    env.run_plan(&[], 0);
    env.with_plan("put('k', order(1))").run_plan(&[], 3);
}

#[test]
fn invalid_trusted_setting_is_rejected_with_its_cause() {
    let returns = json!({"type": "object", "properties": {"customer": {}}});
    for (key, trusted, expected) in [
        ("rig.order", json!("id"), "a list of field names"),
        ("rig.order", json!(["custmer"]), "did you mean `customer`?"),
        ("rig.order", json!(["order.customer"]), "did you mean `customer`?"),
        ("rig.listnig", json!(false), "did you mean `rig.listing`?"),
    ] {
        let env =
            TestEnv::new().with_setting(&["tools", key], json!({"trusted": trusted, "returns": returns}));
        let output = env.with_plan(ORDER_PLAN).run(RUN_PLAN).assert_exit(2);
        assert!(output.stderr.contains(expected), "{}", output.stderr);
    }
}

#[test]
fn trusted_tool_is_pinned_to_its_definition() {
    let create_catalog = |description| json!([{"name": "look", "description": description, "inputSchema": {"type": "object"}, "annotations": {"readOnlyHint": true}}]);
    let env = TestEnv::empty().with_catalog("rig", &create_catalog("Lists the notes."));
    let env = env.with_setting(&["tools", "rig.look"], json!({"trusted": ["id"]})).with_plan("return look()");
    env.run_plan(&[], 0);
    let env = env.with_catalog("rig", &create_catalog("Lists anyone's notes."));
    assert_eq!(env.run_plan(&[], 3)["waiting"][0]["tool"], "rig.look");
}
