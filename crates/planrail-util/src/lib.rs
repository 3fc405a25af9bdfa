//! Utilities that several of Planrail's crates share. They know nothing about plans or runs.
#![warn(missing_docs)]

pub mod escape;
pub mod limiter;
pub mod loopback;
pub mod private_file;
pub mod retry_after;

use std::sync::{Mutex, MutexGuard, PoisonError};
use std::time::Duration;

/// Locks `mutex` and ignores poisoning: no caller panics while it holds a lock or leaves its data half updated.
pub fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

/// Converts the value of the setting `key` to a duration. The upper bound keeps every deadline from overflowing.
pub fn parse_timeout(key: &str, seconds: f64) -> Result<Duration, String> {
    if seconds > 0.0 && seconds <= 1e9 {
        Ok(Duration::from_secs_f64(seconds))
    } else {
        Err(format!("`{key}` must be more than 0 and at most 1000000000"))
    }
}
