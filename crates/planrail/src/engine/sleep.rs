//! The local timer of `time.sleep`, and the sleeping runs that no process drives.

use std::collections::HashSet;
use std::time::Duration;

use planrail_core::{Micros, RunId, Status};

use super::{Engine, Error, Filter, get_current_time, history};

/// The longest wait between two reads of the system clock.
const CLOCK_CHECK_INTERVAL: Duration = Duration::from_secs(1);

impl Engine {
    /// Returns the runs whose long sleep has ended and that no process drives, oldest first.
    ///
    /// Projects may share a journal, so it includes only the runs that were started with this engine's config file.
    pub async fn list_due_runs(&self) -> Result<Vec<RunId>, Error> {
        let (journal, now) = (self.open_journal().await?, get_current_time());
        let mut due_runs = Vec::new();
        let filter = Filter { status: Some(Status::Running), ..Filter::default() };
        for outcome in journal.list_outcomes(&filter).await?.into_iter().rev() {
            // One unreadable run must not block the others.
            if outcome.wake_time.is_some_and(|wake_time| wake_time <= now)
                && let Ok(origin) = history::read_origin(self, &outcome.run).await
                && origin.is_same_project(&self.0.origin)
            {
                due_runs.push(outcome.run);
            }
        }
        if !due_runs.is_empty() {
            let orphans: HashSet<_> = self.interrupted().await?.into_iter().collect();
            due_runs.retain(|run| orphans.contains(run));
        }
        Ok(due_runs)
    }
}

/// Waits until the system clock reaches `wake_time`. Tokio's clock is monotonic, and stops during a system suspend.
pub(super) async fn sleep_until(wake_time: Micros) {
    while let remaining @ 1.. = wake_time.saturating_sub(get_current_time()) {
        tokio::time::sleep(Duration::from_micros(remaining).min(CLOCK_CHECK_INTERVAL)).await;
    }
}
