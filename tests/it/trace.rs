//! Trace export, checked with a local OTLP receiver.

use std::process::{Command, Stdio};

use serde_json::{Value as Json, json};

use crate::cli::{EMAIL_PLAN, TRIP_PLAN};
use crate::test_env::{ChildGuard, CliOutput, TestEnv, as_str, get_question_id, get_repo_path};

const CAPTURE_CONTENT: (&str, &str) = ("OTEL_INSTRUMENTATION_GENAI_CAPTURE_MESSAGE_CONTENT", "true");
const RUN_PLAN_JSON: &[&str] = &["run", "--plan", "plan.py", "--json"];

pub struct TracedEnv {
    _receiver: ChildGuard,
    env: TestEnv,
    pub url: String,
}

impl TracedEnv {
    pub fn new(env: TestEnv, status: u16) -> Self {
        let env = env.with_file("otlp.jsonl", "");
        let mut command = Command::new("python3");
        command.arg(get_repo_path("rig/otlp_receiver.py")).arg(env.get_path("otlp.jsonl"));
        let (_receiver, url) = ChildGuard::spawn_server(command.arg(status.to_string()));
        Self { env, _receiver, url }
    }

    fn run(&self, args: &[&str], variables: &[(&str, &str)]) -> CliOutput {
        let mut command = self.env.build_command(args);
        command.env("OTEL_EXPORTER_OTLP_PROTOCOL", "http/json").envs(variables.iter().copied());
        command.env("OTEL_EXPORTER_OTLP_ENDPOINT", &self.url);
        CliOutput::wait_for(command.stdout(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap())
    }

    fn get_requests(&self) -> Vec<Json> {
        self.env.read_file("otlp.jsonl").lines().map(|line| line.parse().unwrap()).collect()
    }

    /// Returns the exported spans sorted by start time, with attributes flattened into keys.
    pub fn read_spans(&self) -> Vec<Json> {
        let get_spans = |request: &Json| {
            request["body"]["resourceSpans"][0]["scopeSpans"][0]["spans"].as_array().cloned()
        };
        let mut spans: Vec<Json> =
            self.get_requests().iter().flat_map(|request| get_spans(request).unwrap()).collect();
        for span in &mut spans {
            for attribute in span["attributes"].take().as_array().unwrap() {
                span[as_str(&attribute["key"])] =
                    attribute["value"].as_object().unwrap().values().next().cloned().into();
            }
        }
        // A parent may start at the same time as its first child.
        let get_depth =
            |span: &Json| ["invoke_agent", "plan"].iter().position(|it| span["gen_ai.operation.name"] == *it);
        spans.sort_by_key(|span| (get_timestamp(span, "start"), get_depth(span).unwrap_or(usize::MAX)));
        spans
    }
}

fn get_timestamp(span: &Json, boundary: &str) -> u64 {
    as_str(&span[format!("{boundary}TimeUnixNano")]).parse().unwrap()
}

fn create_replan_env() -> TracedEnv {
    let replies = ["return hotel('Zanzibar', 1)", "return hotel('Jaipur', 2)", "Jaipur costs Rs 10,000."];
    TracedEnv::new(TestEnv::new().with_model(replies), 200)
}

#[test]
fn run_exports_one_trace_without_content() {
    let traced = create_replan_env();
    let outcome = traced.run(&["run", "Price Zanzibar", "--json"], &[]).assert_exit(0).parse_json();
    let spans = traced.read_spans();
    let [run, calls @ ..] = &spans[..] else { panic!() };
    assert_eq!(run["name"], "invoke_agent planrail");
    let expected = (&outcome["run"], &json!("done"));
    assert_eq!((&run["gen_ai.conversation.id"], &run["planrail.run.status"]), expected);
    for (previous, span) in spans.iter().zip(calls) {
        let parent = if previous["name"] == "plan planrail" { previous } else { run };
        assert_eq!([&span["parentSpanId"], &span["traceId"]], [&parent["spanId"], &run["traceId"]]);
        assert_eq!(span["gen_ai.conversation.id"], outcome["run"]);
    }
    let (plans, calls): (Vec<_>, Vec<_>) = calls.iter().partition(|span| span["name"] == "plan planrail");
    assert_eq!((plans.len(), &plans[0]["error.type"]), (2, &Json::Null));
    assert_eq!(
        [&calls[0]["gen_ai.response.id"], &calls[0]["gen_ai.response.model"]],
        ["chatcmpl-0", "scripted"]
    );
    assert!(
        calls[0]["gen_ai.response.time_to_first_chunk"].is_f64() && calls[0]["gen_ai.request.stream"] == true
    );
    assert_eq!(run["gen_ai.usage.input_tokens"], outcome["usage"]["tokens_in"].to_string());
    let (chat, tool) = ("chat scripted", "execute_tool rig.hotel");
    let expected = [chat, tool, chat, tool, chat];
    assert_eq!(calls.iter().map(|span| as_str(&span["name"])).collect::<Vec<_>>(), expected);
    assert_eq!((&calls[0]["gen_ai.provider.name"], &calls[0]["kind"]), (&json!("openai"), &json!(3)));
    assert_eq!((&calls[1]["error.type"], &calls[1]["status"]["code"]), (&json!("tool_error"), &json!(2)));
    assert_eq!(calls[3]["error.type"], Json::Null);
    let tokens =
        calls.iter().filter_map(|span| span["gen_ai.usage.input_tokens"].as_str()?.parse::<u64>().ok());
    assert_eq!(outcome["usage"]["tokens_in"], tokens.sum::<u64>());

    let sent = traced.env.read_file("otlp.jsonl");
    assert!(sent.contains(r#"{"key": "service.name", "value": {"stringValue": "planrail"}}"#));
    assert!(["Zanzibar", "Jaipur", "10,000"].iter().all(|content| !sent.contains(content)));
}

#[test]
fn content_is_exported_when_capture_is_enabled() {
    let traced = create_replan_env();
    traced.run(&["run", "Price Zanzibar"], &[CAPTURE_CONTENT]).assert_exit(0);
    let spans = traced.read_spans();
    let message =
        |span: &Json, key: &str| as_str(&span[key]).parse::<Json>().unwrap()[0]["parts"][0]["content"].take();
    assert_eq!(message(&spans[0], "gen_ai.input.messages"), "Price Zanzibar");
    assert_eq!(message(&spans[2], "gen_ai.output.messages"), "return hotel('Zanzibar', 1)");
    assert_eq!(spans[3]["status"]["message"], "no hotels in Zanzibar");
    assert_eq!(spans[6]["gen_ai.tool.call.arguments"], r#"{"city":"Jaipur","nights":2}"#);
    assert_eq!(spans[6]["gen_ai.tool.call.result"], "10000");
}

#[test]
fn speculative_model_call_span_has_full_duration() {
    let env =
        TestEnv::new().with_model_flags(["return f\"{flight('a', 'b')}\""], &["--first-token-ms", "300"]);
    env.run(&["tools"]).assert_exit(0);
    let traced = TracedEnv::new(env, 200);
    traced.run(&["run", "Price a flight"], &[]).assert_exit(0);
    let chat = traced.read_spans().into_iter().find(|span| span["name"] == "chat scripted").unwrap();
    assert!(get_timestamp(&chat, "end") - get_timestamp(&chat, "start") >= 300_000_000);
}

#[test]
fn resumed_run_retains_conversation_id() {
    let traced = TracedEnv::new(TestEnv::new().with_plan(EMAIL_PLAN), 200);
    let waiting = traced.run(RUN_PLAN_JSON, &[]).assert_exit(3).parse_json();
    traced.run(&["approve", as_str(&waiting["run"]), get_question_id(&waiting)], &[]).assert_exit(0);
    let [first, second, mail] = &traced.read_spans()[..] else { panic!() };
    assert_eq!([&first["planrail.run.status"], &second["planrail.run.status"]], ["waiting", "done"]);
    assert_eq!([&first["gen_ai.conversation.id"], &second["gen_ai.conversation.id"]], [&waiting["run"]; 2]);
    assert_eq!((&mail["parentSpanId"], &mail["planrail.tool.effect"]), (&second["spanId"], &json!("write")));
}

#[test]
fn documented_environment_variables_are_applied() {
    let page = std::fs::read_to_string(get_repo_path("docs/traces.md")).unwrap();
    let mut variables: Vec<_> =
        page.lines().filter_map(|line| line.strip_prefix("export ")?.split_once('=')).collect();
    variables.extend([
        CAPTURE_CONTENT,
        ("OTEL_ATTRIBUTE_VALUE_LENGTH_LIMIT", "5"),
        ("OTEL_EXPORTER_OTLP_COMPRESSION", "gzip"),
        ("TRACEPARENT", "00-0af7651916cd43dd8448eb211c80319c-b7ad6b7169203331-01"),
    ]);
    let traced = TracedEnv::new(TestEnv::new().with_plan(TRIP_PLAN), 200);
    traced.run(RUN_PLAN_JSON, &variables).assert_exit(0);
    let (request, spans) = (&traced.get_requests()[0], traced.read_spans());
    assert_eq!([&request["path"], &request["headers"]["x-team"]], ["/v1/traces", "travel"]);
    assert!(request["body"]["resourceSpans"][0]["resource"].to_string().contains("trip-agent"));
    let expected = ["0af7651916cd43dd8448eb211c80319c", "b7ad6b7169203331"];
    assert_eq!([&spans[0]["traceId"], &spans[0]["parentSpanId"]], expected);
    assert_eq!((spans.len(), as_str(&spans[1]["gen_ai.tool.call.arguments"])), (5, "{}"));
}

#[test]
fn truncated_content_is_valid_json() {
    let env = TestEnv::empty().with_model(["ok"]).with_plan("return ask('What?', 'word \"é\" ' * 9000)");
    let traced = TracedEnv::new(env, 200);
    traced.run(RUN_PLAN_JSON, &[CAPTURE_CONTENT]).assert_exit(0);
    let spans = traced.read_spans();
    let messages = as_str(&spans[1]["gen_ai.input.messages"]);
    assert!((32_760..=32_768).contains(&messages.chars().count()));
    assert_eq!(messages.parse::<Json>().unwrap()[0]["parts"][0]["type"], "text");
}

#[cfg(unix)]
#[test]
fn server_gets_the_traceparent_of_its_call() {
    let env = TestEnv::empty()
        .with_setting(&["mcpServers", "air"], crate::elicitation::create_stdio_entry("stateless"));
    let traced = TracedEnv::new(env.with_plan("return get_traceparent()"), 200);
    let outcome = traced.run(RUN_PLAN_JSON, &[]).assert_exit(0).parse_json();
    let call = &traced.read_spans()[1];
    assert_eq!(outcome["value"], format!("00-{}-{}-01", as_str(&call["traceId"]), as_str(&call["spanId"])));
}

#[test]
fn disabled_tracing_exports_nothing() {
    let traced = TracedEnv::new(TestEnv::empty().with_plan("return 1"), 200);
    for off in [
        ("OTEL_SDK_DISABLED", "true"),
        ("OTEL_TRACES_EXPORTER", "none"),
        ("OTEL_TRACES_SAMPLER", "always_off"),
    ] {
        traced.run(RUN_PLAN_JSON, &[off]).assert_exit(0);
    }
    assert_eq!(traced.get_requests().len(), 0);
}

#[test]
fn export_failure_does_not_fail_run() {
    let traced = TracedEnv::new(TestEnv::empty().with_plan("return 1"), 401);
    let cases = [("http/protobuf", "status code: 401"), ("grpc", "must be `http/protobuf` or `http/json`")];
    for (protocol, cause) in cases {
        let output = traced.run(RUN_PLAN_JSON, &[("OTEL_EXPORTER_OTLP_PROTOCOL", protocol)]).assert_exit(0);
        let has_cause = output.stderr.contains(cause);
        assert!(output.stderr.contains("traces could not be sent") && has_cause, "{output}");
        assert_eq!(output.parse_json()["value"], 1);
    }
}
