//! The core, driven by event scripts. Every model here is scripted: these tests measure the runtime alone.

#![expect(clippy::unwrap_used, clippy::indexing_slicing, reason = "tests")]

mod answers;
mod approvals;
mod batches;
mod conversations;
mod errors;
mod follow_ups;
mod history;
mod host;
mod injection;
mod injection_fields;
mod limits;
mod manual;
mod media;
mod ordering;
mod planning;
mod reply;
mod results;
mod reuse;
mod rules;
mod run_inputs;
mod safety;
mod sessions;
mod simulation;
mod sleep;
mod trust;
