//! The parser, the checker and the lowered program, on a small catalog.

mod aliasing;
mod catalog;
mod control_flow;
mod diagnostics;
mod exceptions;
mod functions;
mod generators;
mod grammar;
mod json;
mod limits;
mod plan;
mod predicates;
mod public_data;
mod semantics;
mod stream;

use std::sync::Arc;

use planrail_lang::program::Callee;
use planrail_lang::{
    Catalog, CheckInputs, Diagnostic, Effect, Evaluator, Label, Plan, ToolSpec, Value, check,
};
use serde_json::{Value as Json, json};

fn spec(server: &str, name: &str, input_schema: Json) -> ToolSpec {
    ToolSpec { server: server.into(), name: name.into(), input_schema, ..ToolSpec::default() }
}

fn build_read_catalog(specs: impl IntoIterator<Item = ToolSpec>) -> Arc<Catalog> {
    Arc::new(Catalog::new(specs.into_iter().map(|spec| (spec, Effect::Read)).collect()))
}

fn catalog() -> Arc<Catalog> {
    let tool = |server, name, properties: Json, required: &[&str]| {
        spec(server, name, json!({"type": "object", "properties": properties, "required": required}))
    };
    let (text, whole) = (json!({"type": "string"}), json!({"type": "integer", "minimum": 1}));
    let order = json!({"type": "object", "properties": {"id": whole, "total": {"type": "number"}}, "required": ["id"]});
    let train = json!({"seat-class": {"enum": ["first", "second"]}, "from": text, "party": {"type": "array", "items": order}});
    build_read_catalog([
        tool("travel", "flight", json!({"origin": text, "to": text}), &["origin", "to"]),
        tool("travel", "bus", json!({"origin": text, "to": text}), &["origin", "to"]),
        tool("travel", "hotel", json!({"city": text, "nights": whole}), &["city", "nights"]),
        tool("travel", "budget", json!({"items": {"type": "array"}}), &["items"]),
        tool("travel", "train", train, &["from"]),
        tool("rig", "echo", json!({"value": {}}), &["value"]),
        ToolSpec {
            output_schema: Some(json!({"type": "array", "items": order})),
            ..tool("shop", "orders", json!({}), &[])
        },
        tool("work", "send", json!({"to": text}), &["to"]),
        tool("home", "send", json!({"to": text}), &["to"]),
        tool("notes", "append", json!({"text": text}), &["text"]),
    ])
}

fn check_source(source: &str) -> Result<Plan, Vec<Diagnostic>> {
    check(source, catalog(), CheckInputs::default())
}

#[track_caller]
fn check_valid(source: &str) -> Plan {
    check_source(source)
        .unwrap_or_else(|errors| panic!("{}", planrail_lang::render(&errors, source, "plan", false)))
}

/// The source, then the position, underlined text, message and help of each diagnostic.
fn format_diagnostics(source: &str, errors: &[Diagnostic]) -> String {
    let line = |error: &Diagnostic| {
        let ((line, column), help) = (error.position(source), error.help.as_deref().unwrap_or("-"));
        format!("  {line}:{column} «{}» {}\n    help: {help}\n", error.span.get_text(source), error.message)
    };
    format!("{source}\n{}\n", errors.iter().map(line).collect::<String>())
}

fn format_rejections(sources: &[&str]) -> String {
    let refusal = |source: &&str| {
        format_diagnostics(
            source,
            &check_source(source).err().unwrap_or_else(|| panic!("accepted: {source}")),
        )
    };
    sources.iter().map(refusal).collect()
}

struct RunResult {
    /// The value's `repr`, or the class of the failure.
    outcome: String,
    /// The calls that could start together, each group once the one before had finished.
    waves: Vec<Vec<String>>,
}

/// `echo` returns its argument, `hotel` 1000 a night, a judge whether the claim lacks "not", and all else 7.
fn run_with(mut evaluator: Evaluator, plan: &Plan) -> RunResult {
    evaluator.push(plan.body.iter().cloned());
    evaluator.close();
    let mut waves = Vec::new();
    loop {
        let started = evaluator.run();
        if started.is_empty() {
            let outcome = evaluator
                .outcome()
                .unwrap()
                .map_or_else(|it| format!("{:?}", it.error.class()), |it| it.repr());
            return RunResult { outcome, waves };
        }
        let finish = |id| {
            let call = evaluator.call(id);
            let args: Json = serde_json::from_str(&call.args.to_json().unwrap()).unwrap();
            let name = match &call.site.callee {
                Callee::Tool(tool) => tool.name.as_str(),
                Callee::Judge => "judge",
                Callee::Sleep => "sleep",
                _ => "ask",
            };
            let result = match name {
                "echo" => args["value"].clone(),
                "hotel" => json!(args["nights"].as_i64().unwrap() * 1000),
                "judge" => json!(!args["claim"].as_str().unwrap().contains("not")),
                _ => json!(7),
            };
            let shown = format!("{name}{args}");
            evaluator.finish(id, Value::from_json(&result.to_string()));
            shown
        };
        waves.push(started.into_iter().map(finish).collect());
    }
}

#[track_caller]
fn run(source: &str) -> RunResult {
    run_with(Evaluator::new(Label::NONE), &check_valid(source))
}

/// Each case is a plan and its expected outcome.
#[track_caller]
fn assert_outcomes(cases: &[(&str, &str)]) {
    for (source, expected) in cases {
        assert_eq!(run(source).outcome, *expected, "{source}");
    }
}
