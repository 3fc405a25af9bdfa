//! The embedded language model: a Llama or Qwen chat model, run on the CPU in this process.
//!
//! [`Engine::load`] finds or downloads a model and [`Engine::complete`] answers a request. Both block, so an
//! async caller runs the engine on its own thread.
#![cfg(feature = "engine")]
#![warn(missing_docs)]

mod chat;
mod constraint;
mod engine;
mod error;
mod gbnf;
mod gguf;
mod hub;
mod progress;
mod provider;
mod quantize;
mod source;
mod tool_calls;
mod transformer;
mod vocabulary;

pub use self::engine::{Engine, LoadOptions, ReplySink};
pub use self::error::LoadError;
pub use self::provider::connect;
