//! Images from `--attach` and from a tool, through the binary.

use serde_json::{Value as Json, json};

use crate::elicitation::create_stdio_entry;
use crate::test_env::{TestEnv, as_str};

/// The size of each image in base64.
const IMAGE_BYTES: usize = 800_000;

pub fn create_png() -> Vec<u8> {
    let mut random = fastrand::Rng::with_seed(1);
    b"\x89PNG\r\n\x1a\n"
        .iter()
        .copied()
        .chain(std::iter::repeat_with(|| random.u8(..)))
        .take(IMAGE_BYTES / 4 * 3)
        .collect()
}

pub fn list_image_urls(request: &Json) -> Vec<&str> {
    let messages = request["messages"].as_array().unwrap().iter();
    let parts = messages.filter_map(|message| message["content"].as_array()).flatten();
    parts.filter_map(|part| part["image_url"]["url"].as_str()).collect()
}

#[test]
fn images_reach_the_model_and_are_stored_once() {
    let plan = "return explore(ask('Same?', attachments[0], screenshot()), [screenshot])";
    let call = json!({"tool_calls": [{"name": "screenshot", "arguments": {}}]});
    let env = TestEnv::empty()
        .with_setting(&["mcpServers", "air"], create_stdio_entry("stateless"))
        .with_model([json!("No. "), call, json!("A form.")])
        .with_plan(plan);
    std::fs::write(env.get_path("a.png"), create_png()).unwrap();
    assert_eq!(env.run_json(&["check", "plan.py", "--attach", "a.png"], 0)["ok"], true);
    let outcome = env.run_plan(&["--attach", "a.png"], 0);
    let requests = env.get_requests();
    assert_eq!(requests.iter().map(|request| list_image_urls(request).len()).collect::<Vec<_>>(), [2, 1, 2]);
    let expected = planrail::Attachment::from_bytes("", &create_png()).data;
    assert!(list_image_urls(&requests[0])[0] == format!("data:image/png;base64,{expected}"));

    let journal = rusqlite::Connection::open(env.get_path("home/journal.db")).unwrap();
    let query = "SELECT (SELECT sum(length(data)) FROM chunks) + (SELECT sum(length(json)) FROM events)";
    let stored_bytes: u32 = journal.query_row(query, [], |row| row.get(0)).unwrap();
    assert!(
        (2 * IMAGE_BYTES..2 * IMAGE_BYTES + 100_000).contains(&(stored_bytes as usize)),
        "{stored_bytes}"
    );
    let transcript = env.run(&["show", as_str(&outcome["run"]), "--transcript"]).assert_exit(0).stdout;
    assert!(transcript.contains("[image 1: image/png, 600000 bytes]") && transcript.len() < 20_000);
}

#[test]
fn run_can_be_resumed_after_the_model_rejects_an_image() {
    let rejection = json!({"status": 400, "message": "this model does not support image input"});
    let env = TestEnv::empty()
        .with_model([rejection, json!("Unseen")])
        .with_plan("return ask('What?', attachments)");
    std::fs::write(env.get_path("a.png"), create_png()).unwrap();
    let failed = env.run_plan(&["--attach", "a.png"], 1);
    assert!(as_str(&failed["error"]).contains("The request has an image or a PDF"), "{failed}");
    let env = env.with_setting(&["model", "vision"], json!(false));
    assert_eq!(env.run_json(&["resume", as_str(&failed["run"])], 0)["value"], "Unseen");
    assert_eq!(list_image_urls(&env.get_requests()[1]).len(), 0);
}

#[test]
fn unreadable_or_oversized_file_is_a_usage_error() {
    let env = TestEnv::empty().with_plan("return 1");
    std::fs::File::create(env.get_path("large.bin")).unwrap().set_len(1 << 32).unwrap();
    for (file, expected) in
        [("missing.png", "cannot attach `missing.png`"), ("large.bin", "limited to 20 MB")]
    {
        let error = env.run_plan(&["--attach", file], 2).to_string();
        assert!(error.contains(expected), "{error}");
    }
}
