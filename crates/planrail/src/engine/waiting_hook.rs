//! The `on_waiting` program, which notifies the user that a run waits for a decision.

use std::process::Stdio;
use std::time::Duration;

use planrail_core::Outcome;
use tokio::io::AsyncWriteExt;
use tokio::process::Command;

use super::Engine;

/// After this timeout the program keeps running, detached.
const HOOK_TIMEOUT: Duration = Duration::from_secs(10);

impl Engine {
    /// Whether the config has an `on_waiting` program.
    pub fn has_waiting_hook(&self) -> bool {
        !self.0.on_waiting.is_empty()
    }

    /// Runs the `on_waiting` program, if there is one, with `outcome` as JSON on its stdin. Returns a note if that fails.
    pub async fn run_waiting_hook(&self, outcome: &Outcome) -> Option<String> {
        let (program, args) = self.0.on_waiting.split_first()?;
        let run = async {
            // Its standard output must not mix with ours, which may be JSON.
            let mut child =
                Command::new(program).args(args).stdin(Stdio::piped()).stdout(Stdio::null()).spawn()?;
            if let Some(mut stdin) = child.stdin.take() {
                // The program need not read it.
                let _ = stdin.write_all(&serde_json::to_vec(outcome)?).await;
            }
            child.wait().await
        };
        let problem = match tokio::time::timeout(HOOK_TIMEOUT, run).await {
            Ok(Ok(status)) if status.success() => return None,
            Ok(Ok(status)) => format!("failed ({status})"),
            Ok(Err(error)) => format!("could not be run: {error}"),
            Err(_) => format!("was still running after {} s", HOOK_TIMEOUT.as_secs()),
        };
        tracing::warn!(run = %outcome.run, problem, "the `on_waiting` program did not succeed");
        Some(format!("the `on_waiting` program `{program}` {problem}"))
    }
}
