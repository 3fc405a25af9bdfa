//! Library API tests with the real core, journal and MCP servers. Models are scripted.

mod approvals;
mod catalogs;
mod journal;
mod processes;
mod recovery;
mod runs;

use std::collections::VecDeque;
use std::path::PathBuf;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use futures::future::BoxFuture;
use planrail::ToolReply;
use planrail::model::{Delta, Model, ModelError, ModelReply, ModelRequest, Turn};
use planrail::{Builder, Config, Decision, Engine, Error, Function, Job, Outcome, Status};
use serde_json::{Value as Json, json};

use crate::test_env::{TIMEOUT, read_call_args};

const TOOL_SERVER: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/rig/tool_server.py");

/// A temporary directory with a config file, a data directory and the tool server's call log.
struct EngineEnv(tempfile::TempDir);

impl EngineEnv {
    fn empty() -> Self {
        let env = Self(tempfile::tempdir().unwrap());
        env.write_config(json!({"mcpServers": {}}));
        env
    }

    /// Writes `config` with the test tool server added as `rig`.
    fn with_rig(mut config: Json) -> Self {
        let env = Self::empty();
        config["mcpServers"]["rig"] = env.create_server_entry(&[]);
        env.write_config(config);
        env
    }

    fn create_server_entry(&self, flags: &[&str]) -> Json {
        let log_path = self.get_path("ledger");
        json!({"command": "python3", "args": ([&[TOOL_SERVER, "--ledger", log_path.to_str().unwrap()], flags].concat()), "stateful": false, "cwd": self.0.path()})
    }

    fn get_path(&self, name: &str) -> PathBuf {
        self.0.path().join(name)
    }

    fn write_config(&self, config: Json) {
        std::fs::write(self.get_path("planrail.json"), config.to_string()).unwrap();
    }

    fn new_builder(&self) -> Builder {
        let config = Config::load(self.get_path("planrail.json")).unwrap();
        Engine::builder().home(self.get_path("home")).config(config)
    }

    fn build_engine(&self) -> Engine {
        self.new_builder().build().unwrap()
    }

    fn build_engine_with(&self, functions: impl IntoIterator<Item = Function>) -> Engine {
        functions.into_iter().fold(self.new_builder(), Builder::function).build().unwrap()
    }

    fn build_model_engine(&self, model: Arc<ScriptedModel>) -> Engine {
        self.new_builder().custom_model(model).build().unwrap()
    }

    fn open_database(&self) -> rusqlite::Connection {
        rusqlite::Connection::open(self.get_path("home/journal.db")).unwrap()
    }

    fn get_calls(&self, tool: &str) -> Vec<Json> {
        read_call_args(&self.get_path("ledger"), tool)
    }
}

/// A model that streams `replies` in order, in 7-character chunks, and records its requests.
#[derive(Default)]
struct ScriptedModel {
    replies: Mutex<VecDeque<String>>,
    requests: Mutex<Vec<ModelRequest>>,
}

impl ScriptedModel {
    fn new(replies: &[&str]) -> Arc<Self> {
        let replies = Mutex::new(replies.iter().map(|&reply| reply.into()).collect());
        Arc::new(Self { replies, ..Self::default() })
    }

    fn count_requests(&self) -> usize {
        self.requests.lock().unwrap().len()
    }
}

impl Model for ScriptedModel {
    fn complete<'a>(
        &'a self,
        request: &'a ModelRequest,
        sink: &'a mut (dyn FnMut(Delta) + Send),
    ) -> BoxFuture<'a, Result<ModelReply, ModelError>> {
        Box::pin(async move {
            self.requests.lock().unwrap().push(request.clone());
            let reply = self.replies.lock().unwrap().pop_front();
            let text = reply.ok_or(ModelError::Failed("no more replies".into()))?;
            for chunk in text.chars().collect::<Vec<_>>().chunks(7) {
                sink(Delta::Text(chunk.iter().collect()));
                tokio::task::yield_now().await;
            }
            Ok(ModelReply { turn: Turn { text, ..Turn::default() }, ..ModelReply::default() })
        })
    }
}

/// The arguments of each call to a function from [`create_spy`].
#[derive(Clone, Default)]
struct CallLog(Arc<Mutex<Vec<Json>>>);

impl CallLog {
    fn count(&self) -> usize {
        self.0.lock().unwrap().len()
    }
}

/// Creates a function of `x` that records its calls. `reply` receives the call index and `x`; `None` blocks forever.
fn create_spy(
    name: &str,
    reply: impl Fn(usize, &Json) -> Option<ToolReply> + Send + Sync + 'static,
) -> (Function, CallLog) {
    let calls = CallLog::default();
    let call_log = calls.clone();
    let schema = json!({"type": "object", "properties": {"x": {}}, "required": ["x"]});
    let function = Function::untyped(name, "A probe.", schema, move |args| {
        let x = serde_json::from_str::<Json>(&args).unwrap()["x"].take();
        let mut call_log = call_log.0.lock().unwrap();
        let reply = reply(call_log.len(), &x);
        call_log.push(x);
        async move {
            match reply {
                Some(reply) => reply,
                None => std::future::pending().await,
            }
        }
    });
    (function.closed_world(), calls)
}

fn echo_argument(_: usize, x: &Json) -> Option<ToolReply> {
    Some(ToolReply::Json(x.to_string()))
}

/// Asserts that the status is `Done` and returns the run's value.
#[track_caller]
fn get_value(outcome: &Outcome) -> Json {
    assert_eq!(outcome.status, Status::Done, "{outcome:?}");
    outcome.value.as_ref().map_or(Json::Null, |value| serde_json::from_str(value.get()).unwrap())
}

/// Runs `job` and asserts that the status is `Waiting`.
async fn run_until_waiting(engine: &Engine, job: Job) -> Outcome {
    let outcome = engine.run(job).await.unwrap();
    assert_eq!(outcome.status, Status::Waiting, "{outcome:?}");
    outcome
}

/// Applies `decision` to every pending question of `waiting`.
async fn decide_all(engine: &Engine, waiting: &Outcome, decision: Decision) -> Result<Outcome, Error> {
    let answers = waiting.waiting.iter().map(|question| (question.id.clone(), decision.clone())).collect();
    engine.decide(&waiting.run.0, answers).await?.outcome().await
}

async fn approve_all(engine: &Engine, waiting: &Outcome) -> Result<Outcome, Error> {
    decide_all(engine, waiting, Decision::Approve).await
}

async fn resume_run(engine: &Engine, run: &str) -> Outcome {
    engine.resume(run).await.unwrap().outcome().await.unwrap()
}

async fn wait_until(mut condition: impl FnMut() -> bool) {
    let wait = async {
        while !condition() {
            tokio::time::sleep(Duration::from_millis(5)).await;
        }
    };
    tokio::time::timeout(TIMEOUT, wait).await.unwrap();
}
