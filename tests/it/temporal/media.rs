//! Attachments, a server's questions, traces and logs on Temporal.

use serde_json::{Value as Json, json};

use super::{DevServer, JsonOutput, TemporalEnv, wait_until};
use crate::attachments::{create_png, list_image_urls};
use crate::elicitation::{WINDOW, create_stdio_entry};
use crate::test_env::{ChildGuard, TestEnv, as_str};
use crate::trace::TracedEnv;

#[test]
fn run_with_an_attachment_and_a_question_is_one_trace() {
    let (server, traced) = (DevServer::start(&[]), TracedEnv::new(TestEnv::empty(), 200));
    let env = TemporalEnv::new(Some(&server), json!({}));
    let (_model, model) = env.start_model(&["A"]);
    let servers = json!({"air": create_stdio_entry("legacy")});
    env.write_config(json!({"model": model, "mcpServers": servers, "tools": {"book": {"allow": true}}}));
    let mut worker = env.build_command(&["worker", "-v"]);
    worker.env("OTEL_EXPORTER_OTLP_ENDPOINT", &traced.url).env("OTEL_EXPORTER_OTLP_PROTOCOL", "http/json");
    worker
        .env("OTEL_BSP_SCHEDULE_DELAY", "100")
        .stderr(std::fs::File::create(env.get_path("worker.log")).unwrap());
    let _worker = ChildGuard(worker.spawn().unwrap());
    let read_log = || std::fs::read_to_string(env.get_path("worker.log")).unwrap();
    wait_until(|| read_log().contains("Working on"));

    std::fs::write(env.get_path("client/a.png"), create_png()).unwrap();
    std::fs::write(env.get_path("client/plan.py"), "return [ask('Which?', attachments[0]), book('B')]")
        .unwrap();
    let mut run = env.build_command(&["run", "--plan", "plan.py", "--attach", "a.png"]);
    run.env("TRACEPARENT", "00-0af7651916cd43dd8448eb211c80319c-b7ad6b7169203331-01");
    let waiting = JsonOutput::wait_for(run.spawn().unwrap());
    assert_eq!(env.decide(&waiting, "resolve", &["--value", WINDOW]).value(), &json!(["A", "B window 1"]));
    assert_eq!(std::fs::read_to_string(env.get_path("effects.jsonl")).unwrap().lines().count(), 1);
    let request: Json = std::fs::read_to_string(env.get_path("requests.jsonl")).unwrap().parse().unwrap();
    assert_eq!(list_image_urls(&request["request"]).len(), 1);

    // A query replays the workflow, which must not export or log again.
    env.run_cli(&["show", waiting.run_id()]);
    wait_until(|| traced.read_spans().iter().any(|span| span["planrail.run.status"] == "done"));
    let spans = traced.read_spans();
    let (run_name, tool_name) = ("invoke_agent planrail", "execute_tool air.book");
    let names: Vec<_> = spans.iter().map(|span| as_str(&span["name"])).collect();
    assert_eq!(names, [run_name, "chat scripted", tool_name, run_name, tool_name]);
    let (caller, first, second) = (json!("b7ad6b7169203331"), &spans[0]["spanId"], &spans[3]["spanId"]);
    let parents: Vec<_> = spans.iter().map(|span| &span["parentSpanId"]).collect();
    assert_eq!(parents, [&caller, first, first, &caller, second]);
    assert!(spans.iter().all(|span| span["traceId"] == "0af7651916cd43dd8448eb211c80319c"));
    assert_eq!(["a run is waiting", "a run is done"].map(|text| read_log().matches(text).count()), [1, 1]);
}
