//! A long value reaches the calling model in bounded parts.

use serde_json::{Value as Json, json};

use super::client::{Client, Sdk};
use crate::test_env::{TestEnv, as_str};

#[test]
fn long_value_is_returned_in_parts_that_add_up() {
    let env = TestEnv::new();
    let mut client = Client::new(Sdk::TypeScript, &env, false, &[]);
    let mut result = client.run_plan("return [f'東京 \"{i}\"' for i in range(5000)]", &[]);
    let (run, mut json, mut part_count) = (result["structuredContent"]["run"].clone(), String::new(), 0);
    loop {
        let response = &result["structuredContent"];
        assert!(response["value"].is_null() && as_str(&response["value_part"]).len() <= 24_000, "{response}");
        json += as_str(&response["value_part"]);
        part_count += 1;
        let Some(offset) = response["next_offset"].as_u64() else { break };
        assert!(as_str(&response["next"]).contains(&format!("run_status with offset={offset}")));
        result = client.call_tool("run_status", json!({"run": run, "offset": offset}), &[]);
    }
    let expected: Json = (0..5000).map(|index| format!("東京 \"{index}\"")).collect();
    assert_eq!((json.parse::<Json>().unwrap(), part_count), (expected, 4));

    let past_end = client.call_tool("run_status", json!({"run": run, "offset": u64::from(u32::MAX)}), &[]);
    assert!(past_end["isError"] == true && super::get_text(&past_end).contains("`offset` is 4294967295"));
    assert_eq!(client.call_tool("run_status", json!({"run": "last"}), &[])["isError"], true);
}
