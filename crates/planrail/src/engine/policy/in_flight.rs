//! Applies a config edit to a run that is in flight, whose own settings are those of its last start or resume.

use std::time::Duration;

use planrail_core::ToolCommand;
use planrail_core::settings::{Settings, matches_tool};
use planrail_core::tool::ToolReply;
use planrail_lang::ToolSpec;
use tokio::time::{Instant, sleep};

use crate::engine::Engine;
use planrail_core::host::RunOverrides;

/// The interval at which a write checks whether an invalid config has been repaired.
const POLL_INTERVAL: Duration = Duration::from_millis(100);

impl Engine {
    /// Returns the reply for a call that must not be sent, because the config's file has withdrawn its permission.
    ///
    /// While the file is invalid, a write waits for up to its `call_seconds`, and a read goes by the last valid version.
    pub(in crate::engine) async fn check_permission(
        &self,
        command: &ToolCommand,
        tool: &ToolSpec,
        overrides: &RunOverrides,
    ) -> Result<(), ToolReply> {
        if !command.permitted_by_config || !self.0.policy.is_reloaded() {
            return Ok(());
        }
        let started = Instant::now();
        let policy = loop {
            match self.0.policy.load_snapshot() {
                Ok(policy) => break policy,
                Err(_) if !command.write => break self.0.policy.get_last_snapshot(),
                Err(error) if started.elapsed().as_secs_f64() >= command.seconds => {
                    return Err(ToolReply::NotSent(error.to_string()));
                }
                Err(_) => sleep(POLL_INTERVAL).await,
            }
        };
        let entries = policy.settings.tools.iter().filter(|(key, _)| matches_tool(key, tool));
        let tools = entries.map(|(key, entry)| (key.clone(), entry.clone())).collect();
        let mut settings = Settings { tools, ..Settings::default() };
        overrides.apply_to(&mut settings);
        let settings = settings.resolve_tool_settings(tool);
        let message = format!("the config no longer permits this call to `{}`", tool.full_name());
        if policy.excludes(tool) || settings.hidden == Some(true) {
            Err(ToolReply::NotSent(message))
        } else if settings.permits_call(tool, &command.args) {
            Ok(())
        } else {
            Err(ToolReply::NotPermitted(message))
        }
    }
}
