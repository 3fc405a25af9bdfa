//! Drives a run to its end on tools that echo their arguments and a model that says what the fuzzer says.

use std::collections::VecDeque;
use std::sync::LazyLock;

use planrail_core::model::{ModelError, ModelReply, Role, Turn};
use planrail_core::tool::ToolReply;
use planrail_core::{
    Command, Event, Models, Request, Run, RunConfig, RunId, Start, StartError, Status, Tools,
};
use planrail_lang::{ToolSpec, Value};
use serde_json::json;
use serde_json::value::RawValue;

static TOOLS: LazyLock<Tools> = LazyLock::new(|| {
    let tool = |name: &str, read_only, properties| ToolSpec {
        server: "rig".into(),
        name: name.into(),
        input_schema: json!({ "type": "object", "properties": properties }),
        read_only: Some(read_only),
        ..ToolSpec::default()
    };
    let stay = json!({ "city": { "type": "string" }, "nights": { "type": "integer" } });
    [
        tool("echo", true, json!({ "value": {} })),
        tool("hotel", true, stay),
        tool("put", false, json!({ "key": {}, "value": {} })),
    ]
    .into()
});

/// Panics if decoding `blocks` does, if it loses their text, or if their value is not written as valid JSON.
/// Then it runs a plan in which a read and a write both return them.
pub fn check_result(blocks: Vec<String>) {
    if let Ok(value) = Value::from_blocks(&blocks) {
        let text = value.to_str();
        assert!(blocks.iter().all(|block| text.contains(block)));
        for json in [value.to_display_json(), value.to_prompt_json()].into_iter().flatten() {
            assert!(serde_json::from_str::<&RawValue>(&json).is_ok(), "{json}");
        }
    }
    let plan = "rows = echo(1)\nput('key', rows)\nreturn len(rows)";
    let request = Request { plan: Some(plan.into()), ..Request::default() };
    drive_with_result(request, std::iter::empty(), Some(&ToolReply::Blocks(blocks)));
}

/// Panics if the run does, or if it is left running with nothing to wait for.
pub fn drive<'a>(request: Request, replies: impl Iterator<Item = &'a str>) {
    drive_with_result(request, replies, None);
}

/// With `result`, every tool returns that and not its arguments.
fn drive_with_result<'a>(
    request: Request,
    mut replies: impl Iterator<Item = &'a str>,
    result: Option<&ToolReply>,
) {
    let source = request.plan.clone().unwrap_or_default();
    let settings = serde_json::from_value(
        json!({ "tools": { "put": { "allow": true } }, "limits": { "tool_calls": 50 } }),
    );
    let setup = RunConfig {
        settings: settings.unwrap_or_default(),
        models: Some(Models::default()),
        ..RunConfig::default()
    };
    let start =
        Start { id: RunId("r".into()), at: 0, now: "2027-01-04T10:00:00+00:00".into(), request, setup };
    let (mut run, commands) = match Run::start(start, TOOLS.clone()) {
        Ok(started) => started,
        Err(StartError::Plan(errors)) => return drop(planrail_lang::render(&errors, &source, "plan", false)),
        Err(_) => return,
    };
    let mut queue = VecDeque::from(commands);
    while let Some(command) = queue.pop_front() {
        let events = match command {
            Command::CallTool(call) => {
                let echoed = call.args.strip_prefix("{\"value\":").and_then(|value| value.strip_suffix('}'));
                let reply = result
                    .cloned()
                    .unwrap_or_else(|| ToolReply::Text(echoed.unwrap_or(&call.args).to_owned()));
                call.write
                    .then(|| call.to_intent_event())
                    .into_iter()
                    .chain([Event::ToolReplied { task: call.task, reply }])
                    .collect()
            }
            Command::CallModel { task, request } => {
                let text = replies.next();
                let streamed =
                    text.unwrap_or_default().split_inclusive('\n').filter_map(|line| match request.role {
                        Role::Planner if line.ends_with('\n') => {
                            Some(Event::PlanText { task: task.clone(), text: line.into() })
                        }
                        Role::Writer => Some(Event::AnswerText { task: task.clone(), text: line.into() }),
                        _ => None,
                    });
                let reply = text.map(|text| ModelReply {
                    turn: Turn { text: text.into(), ..Turn::default() },
                    ..ModelReply::default()
                });
                let reply = reply.ok_or(ModelError::Failed(String::new()));
                streamed.chain([Event::ModelReplied { task: task.clone(), reply }]).collect()
            }
            Command::StartTimer { task, .. } => vec![Event::TimerFired { task }],
            Command::Abort(_) | Command::Notify(_) => Vec::new(),
        };
        queue.extend(events.into_iter().flat_map(|event| run.step(0, event).unwrap_or_default()));
    }
    let outcome = run.outcome();
    assert!(
        outcome.status != Status::Running
            && (outcome.status != Status::Waiting || !outcome.waiting.is_empty())
    );
    assert!(!outcome.error.is_some_and(|error| error.contains("a value that never came")));
}
