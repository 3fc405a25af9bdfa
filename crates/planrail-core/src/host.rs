//! The logic that the local driver and the Temporal driver share. Each driver adds only its event loop and storage.

mod hosted_run;
mod resume;
mod task_table;

pub use self::hosted_run::{HostedRun, format_server_note};
pub use self::resume::{ResumeConfig, ResumeRequest, RunOverrides, ToolDecisions};
pub use self::task_table::{TaskKey, TaskTable};
