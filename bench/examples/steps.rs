//! Measures durable read steps with an in-process tool, on the journal in `PLANRAIL_HOME`.
//!
//!     steps chain|fan-out|appends STEPS RUNS BYTES [wait]
//!     steps resume
//!
//! With `wait`, each run waits at a question after its last step, and `resume` then completes it.

use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Instant;

use anyhow::{Result, bail, ensure};
use planrail::engine::Filter;
use planrail::settings::Limits;
use planrail::{Decision, Engine, Function, Job, Outcome, Status};

#[derive(serde::Deserialize, schemars::JsonSchema)]
struct StepArguments {
    after: usize,
    bytes: usize,
}

async fn run_step(StepArguments { after, bytes }: StepArguments) -> Result<String, String> {
    // The journal deduplicates repeated text, so every part of every result is unique.
    static SEQUENCE: AtomicU64 = AtomicU64::new(0);
    let length = bytes.max(after % 2);
    let counters = std::iter::repeat_with(|| format!("{:010}", SEQUENCE.fetch_add(1, Ordering::Relaxed)));
    let mut text: String = counters.take(length.div_ceil(10)).collect();
    text.truncate(length);
    Ok(text)
}

fn build_plan(shape: &str, steps: &str, bytes: &str) -> Result<String> {
    Ok(match shape {
        "chain" => {
            format!("out = ['']\nfor i in range({steps}):\n    out.append(step(len(out[-1]), {bytes}))\n")
        }
        "fan-out" => format!("out = [step(i, {bytes}) for i in range({steps})]\n"),
        "appends" => {
            format!("out = []\nfor i in range({steps}):\n    if step(i, 0):\n        out.append(i)\n")
        }
        _ => bail!("there is no shape `{shape}`"),
    })
}

async fn resume_waiting_runs(engine: &Engine) -> Result<Vec<Outcome>> {
    let mut outcomes = Vec::new();
    for waiting in engine.list(Filter { status: Some(Status::Waiting), ..Filter::default() }).await? {
        let answers =
            waiting.waiting.into_iter().map(|question| (question.id, Decision::Resolve("1".into())));
        outcomes.push(engine.decide(&waiting.run.0, answers.collect()).await?.outcome().await?);
    }
    Ok(outcomes)
}

#[tokio::main]
async fn main() -> Result<()> {
    let limits = Limits { tool_calls: u64::MAX, ..Limits::default() };
    let engine = Engine::builder()
        .function(Function::new("step", "Does nothing.", run_step).read_only())
        .limits(limits)
        .build()?;
    // Opens the journal before the timer starts, as the LangGraph benchmark does with its database.
    engine.list(Filter { limit: Some(0), ..Filter::default() }).await?;
    let args: Vec<String> = std::env::args().skip(1).collect();
    let started = Instant::now();
    let (outcomes, expected) = match args.as_slice() {
        [shape, steps, runs, bytes, wait @ ..] => {
            let (suffix, expected) =
                if wait.is_empty() { ("", Status::Done) } else { ("ask_user('Go on?')\n", Status::Waiting) };
            let source = build_plan(shape, steps, bytes)? + suffix + "return len(out)";
            let jobs = (0..runs.parse()?).map(|_: usize| engine.run(Job::plan(source.clone())));
            let outcomes = futures::future::try_join_all(jobs).await?;
            ensure!(
                outcomes.iter().all(|outcome| outcome.usage.tool_calls.to_string() == *steps),
                "{outcomes:?}"
            );
            (outcomes, expected)
        }
        _ => (resume_waiting_runs(&engine).await?, Status::Done),
    };
    let seconds = started.elapsed().as_secs_f64();
    ensure!(
        !outcomes.is_empty() && outcomes.iter().all(|outcome| outcome.status == expected),
        "{outcomes:?}"
    );
    engine.shutdown().await;
    println!("{}", serde_json::json!({ "seconds": seconds }));
    Ok(())
}
