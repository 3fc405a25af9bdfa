//! Model providers, against mock servers that send what each provider's docs and SDKs describe.

#![expect(clippy::unwrap_used, clippy::indexing_slicing, reason = "tests")]

mod availability;
mod config;
mod dialects;
mod errors;
mod files;
mod hosted;
mod mock;
mod schemas;
mod sdks;
mod tools;
mod wire;
