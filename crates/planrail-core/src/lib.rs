//! A run as a state machine: events in, commands out.
//!
//! This crate does no I/O, reads no clock and is not async. The same events always produce the same
//! commands, so a journal is sufficient to rebuild a run.

#![warn(missing_docs)]

#[expect(missing_docs, reason = "only hosts use the log's types, and the library exports none of them")]
pub mod history;
pub mod host;
mod media;
mod policy;
pub mod prompts;
mod protocol;
pub mod reply;
mod results;
mod run;
mod summary;
mod text;

pub use policy::{catalog, collect_property_names, evaluate_predicate};
pub use protocol::*;
pub use results::decode_successful_reply;
pub use run::{Run, Saved, StartError, build_rule_item, check};
pub use text::{elide_base64, sha256};
