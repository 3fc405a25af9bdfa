//! Tests with a real model, SmolLM2-135M. Their first run downloads it (270 MB).
#![cfg(feature = "engine")]
#![expect(clippy::unwrap_used, clippy::indexing_slicing, reason = "tests")]

mod loading;
mod replies;

use std::path::Path;
use std::sync::{LazyLock, Mutex, MutexGuard, PoisonError};

use planrail_core::model::{Message, ModelReply, ModelRequest, Role};
use planrail_local::{Engine, LoadOptions};

const MODEL: &str = "HuggingFaceTB/SmolLM2-135M-Instruct";

fn create_options() -> LoadOptions {
    LoadOptions {
        cache_directory: Path::new(env!("CARGO_TARGET_TMPDIR")).join("models"),
        context: None,
        hub_url: None,
    }
}

/// The model, loaded once for all tests.
fn lock_engine() -> MutexGuard<'static, Engine> {
    static ENGINE: LazyLock<Mutex<Engine>> =
        LazyLock::new(|| Mutex::new(Engine::load(MODEL, &create_options()).unwrap()));
    ENGINE.lock().unwrap_or_else(PoisonError::into_inner)
}

fn create_request(text: &str) -> ModelRequest {
    ModelRequest {
        role: Role::Ask,
        system: "You are a helpful assistant.".into(),
        messages: vec![Message::User(text.into())],
        tools: Vec::new(),
        max_tokens: 24,
        form: None,
    }
}

/// The reply, after checking that the streamed text adds up to it.
fn generate_reply(engine: &mut Engine, request: &ModelRequest) -> ModelReply {
    let mut streamed = String::new();
    let reply = engine.complete(request, &mut streamed).unwrap();
    assert_eq!(streamed, reply.turn.text);
    reply
}
