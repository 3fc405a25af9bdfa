//! The plan language, tested through its public interface.

#![expect(
    clippy::unwrap_used,
    clippy::expect_used,
    clippy::indexing_slicing,
    clippy::panic,
    reason = "tests"
)]

mod audit;
mod check;
mod decoder;
mod differential;
mod library;
mod schedule;
mod values;
