//! The tools that generated plans call, and the two ways to run a plan on them.

use std::collections::{BTreeSet, HashMap};
use std::io::Write;
use std::process::{Command, Stdio};
use std::sync::{Arc, LazyLock};

use planrail_lang::ops::Op;
use planrail_lang::program::Callee;
use planrail_lang::{
    Call, CallId, Catalog, Data, Effect, ErrorClass, Evaluator, Label, Plan, RuntimeError, Source, Stage,
    ToolSpec, Value,
};
use serde::Deserialize;
use serde_json::json;

/// What each tool may answer. The bytes of a call choose, and `"fail"` is a failure. `echo` gives its argument,
/// and `get` what was last `put` under its key.
const ANSWERS: &[(&str, &str)] = &[
    ("num", "[0, 1, 2, 3, 5, 8, -4]"),
    ("word", r#"["a", "b", "", "a b", "Zoë", "12"]"#),
    ("nums", "[[3, 1, 2], [0, 4], [7, 7, -1, 2], [5], [2, 9, 4], [1, 6], []]"),
    (
        "table",
        r#"[[{"id": 2, "name": "b", "tags": [1]}, {"id": 1, "name": "a", "tags": []}],
            [{"id": 3, "name": "a", "tags": [2, 3]}, {"id": 0, "name": "c", "tags": [4]}, {"id": 3, "name": "b", "tags": [0]}],
            [{"id": 4, "name": "a", "tags": [5], "extra": 1}]]"#,
    ),
    ("flaky", r#"[1, "fail", 4]"#),
    ("put", r#"[0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15, "fail"]"#),
    ("get", "[0]"),
    ("echo", "[0]"),
];

static PARSED: LazyLock<HashMap<&str, Value>> =
    LazyLock::new(|| ANSWERS.iter().map(|(tool, text)| (*tool, Value::from_json(text).unwrap())).collect());

#[derive(Debug, PartialEq, Deserialize)]
pub enum Outcome {
    Value(String),
    /// The class and the line.
    Error(String, usize),
    Unsupported(String),
}

#[derive(Deserialize)]
pub struct Expected {
    pub outcome: Outcome,
    pub calls: Vec<String>,
    pub printed: String,
    /// Whether anything was raised, even if it was caught.
    pub raised: bool,
}

pub struct Run {
    pub outcome: Outcome,
    /// In the order that they took effect.
    pub calls: Vec<String>,
    pub printed: String,
    /// The ending and the calls with all their labels, except reads that may be speculative.
    pub with_label: BTreeSet<String>,
}

pub fn catalog() -> Arc<Catalog> {
    let tool = |&(name, _): &(&str, &str)| {
        let (properties, effect) = match name {
            "put" => (json!({"x": {}, "value": {}}), Effect::Write),
            _ => (json!({"x": {}}), Effect::Read),
        };
        let input_schema = json!({"type": "object", "properties": properties});
        (ToolSpec { server: "world".into(), name: name.into(), input_schema, ..ToolSpec::default() }, effect)
    };
    Arc::new(Catalog::new(ANSWERS.iter().map(tool).collect()))
}

pub fn run_cpython(plans: &[String]) -> Vec<Expected> {
    let mut python = Command::new(std::env::var("PLANRAIL_PYTHON").unwrap_or("python3".into()))
        .args(["-X", "utf8", "-W", "ignore", "-c", include_str!("oracle.py")])
        .stdin(Stdio::piped())
        .stdout(Stdio::piped())
        .spawn()
        .expect("these tests need Python");
    python.stdin.take().unwrap().write_all(json!([ANSWERS, plans]).to_string().as_bytes()).unwrap();
    let expected: Vec<Expected> = serde_json::from_slice(&python.wait_with_output().unwrap().stdout).unwrap();
    assert_eq!(expected.len(), plans.len());
    expected
}

/// Order 0 finishes the oldest call first and order 1 the newest. The rest finish any, and feed the plan in pieces.
pub fn run(plan: &Plan, order: u64, seed: u64) -> Run {
    let mut rng = fastrand::Rng::with_seed(seed ^ order << 32);
    let (mut evaluator, mut ahead) = (Evaluator::new(Label::NONE), plan.body.iter().cloned());
    let (mut running, mut calls, mut store) = (Vec::new(), Vec::new(), HashMap::new());
    let outcome = loop {
        evaluator.push(
            ahead.by_ref().take(if order < 3 { usize::MAX } else { rng.usize(..4) }).collect::<Vec<_>>(),
        );
        if ahead.len() == 0 {
            evaluator.close();
        }
        running.extend(evaluator.run());
        if running.is_empty() && ahead.len() == 0 {
            break evaluator.outcome().unwrap_or_else(|| panic!("seed {seed} stalls:\n{}", plan.source));
        }
        for _ in 0..running.len().min(if order < 2 { 1 } else { rng.usize(1..3) }) {
            let id = running.remove(
                [0, running.len() - 1].get(order as usize).copied().unwrap_or(rng.usize(..running.len())),
            );
            let text = format_call(&evaluator, id);
            let result = answer_call(evaluator.call(id), &text, &mut store);
            calls.push(text);
            evaluator.finish(id, result);
        }
    };
    // The walker stops at a failure that depends on no result, unless a `while` loop has delayed that failure. So the
    // reads that start after it depend on the finishing order.
    let is_unconditional_failure = outcome.as_ref().is_err_and(|failure| failure.error.label().is_empty())
        && plan.source.contains("while ");
    let made = (0..evaluator.calls().len()).map(CallId).filter(|id| {
        let call = evaluator.call(*id);
        let started = matches!(call.stage, Stage::Done | Stage::Failed);
        started
            && (call.site.callee.effect().is_write()
                || !is_unconditional_failure && !evaluator.is_after_halt(*id))
    });
    let mut with_label: BTreeSet<String> = made
        .map(|id| {
            let call = evaluator.call(id);
            let (text, args) = (format_call(&evaluator, id), format_labels(&call.args));
            format!(
                "{text} on line {} at {:?} with {args} under {}",
                call.site.line,
                call.path,
                format_sources(&call.control)
            )
        })
        .collect();
    let outcome = match outcome {
        Ok(value) => {
            with_label.insert(format_labels(&value));
            Outcome::Value(canonical(&value))
        }
        Err(failure) => {
            with_label.insert(format!("{} {}", failure.error, format_sources(failure.error.label())));
            let span = plan.inlined_at(failure.span).map_or(failure.span, |(copy, _)| copy.call);
            let line = 1 + plan.source.get(..span.start as usize).unwrap().matches('\n').count();
            match failure.error.class() {
                ErrorClass::Unsupported | ErrorClass::Limit => {
                    Outcome::Unsupported(failure.error.summary().into())
                }
                class => Outcome::Error(format!("{class:?}"), line),
            }
        }
    };
    let printed = evaluator.get_printed().iter().map(Value::to_str).collect();
    Run { outcome, calls, printed, with_label }
}

fn format_call(evaluator: &Evaluator, id: CallId) -> String {
    let call = evaluator.call(id);
    let args: Vec<_> =
        ["x", "value"].iter().filter_map(|name| call.args.get_field(name)).map(canonical).collect();
    format!(
        "{}({})",
        call.site.callee.tools().first().map_or("sleep", |tool| &tool.spec.name),
        args.join(", ")
    )
}

fn answer_call(call: &Call, text: &str, store: &mut HashMap<String, Value>) -> Result<Value, RuntimeError> {
    if let Callee::Sleep = call.site.callee {
        return Ok(Value::NONE);
    }
    let (tool, x) = (call.site.callee.tools()[0].spec.name.as_str(), call.args.get_field("x").unwrap());
    let label = Label::of(Source::new("world", tool, call.site.line));
    let answers = &PARSED[tool];
    let choice = text.bytes().map(usize::from).sum::<usize>();
    let chosen = answers.get_child(choice % answers.count().unwrap()).unwrap();
    let value = match tool {
        _ if chosen.as_str() == Some("fail") => {
            return Err(RuntimeError::new(ErrorClass::Tool, "the tool failed")
                .with_detail("boom")
                .with_label(&label));
        }
        "echo" => detach(x),
        "get" => store.get(&canonical(x)).map(detach).unwrap_or(chosen),
        "put" => {
            store.insert(canonical(x), call.args.get_field("value").unwrap().clone());
            chosen
        }
        _ => chosen,
    };
    Ok(value.with_label(&label))
}

/// A result shares no object with an argument, as if it had been serialized.
fn detach(value: &Value) -> Value {
    let (op, parts): (_, Vec<_>) = match value.type_name() {
        "list" => (Op::List, children(value).collect()),
        "tuple" => (Op::Tuple, children(value).collect()),
        "set" => (Op::Set, children(value).collect()),
        "dict" => (Op::Dict, value.entries().flat_map(|(key, item)| [key.clone(), item.clone()]).collect()),
        _ => return value.clone(),
    };
    op.apply(&parts.iter().map(detach).collect::<Vec<_>>(), &mut Default::default()).unwrap()
}

fn children(value: &Value) -> impl Iterator<Item = Value> {
    (0..).map_while(|at| value.get_child(at))
}

/// Its `repr()`, but with each set sorted.
fn canonical(value: &Value) -> String {
    let items = || match value.data {
        Data::Dict(_) => {
            value.entries().map(|(key, value)| format!("{}: {}", canonical(key), canonical(value))).collect()
        }
        Data::Set(_) => {
            children(value).map(|item| canonical(&item)).collect::<BTreeSet<_>>().into_iter().collect()
        }
        _ => children(value).map(|item| canonical(&item)).collect::<Vec<_>>(),
    };
    match value.data {
        Data::List(_) | Data::Tuple(_) | Data::Set(_) | Data::Dict(_) => {
            format!("{}<{}>", value.type_name(), items().join(", "))
        }
        _ => value.repr(),
    }
}

fn format_labels(value: &Value) -> String {
    let inner = children(value).take(100).map(|item| format_labels(&item)).collect::<Vec<_>>().join(" ");
    format!("({}{inner})", format_sources(&value.label))
}

fn format_sources(label: &Label) -> String {
    label.sources().iter().map(|source| format!("{}:{} ", source.tool, source.line)).collect()
}
