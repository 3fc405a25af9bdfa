//! Planrail's runs as Temporal workflows.
//!
//! A workflow holds one `planrail_core::Run`, applies events to it, and turns its commands into activities. It makes no
//! decision about the run. A [`Worker`] executes the calls with a `planrail::Engine`, and a [`TemporalClient`] starts
//! runs.
#![cfg(feature = "sdk")]

mod activities;
mod archive;
mod client;
mod connection;
mod deployment;
mod error;
mod messages;
#[cfg(test)]
mod replay_tests;
mod sealed_secrets;
mod service;
mod store;
mod worker;
mod workflow;

pub use self::client::TemporalClient;
pub use self::connection::Settings;
pub use self::worker::{Worker, WorkerSettings};
