//! A stored run: its log, the record that is folded from it, and replay and recovery of a [`Run`](crate::Run).
//!
//! Each [`LogEntry`] holds an input and its effects. Reading a run folds the effects into a [`Record`], and
//! never evaluates a plan. Continuing a run replays the inputs. If this version evaluates them differently, the
//! run is recovered from its record instead.

mod decision_log;
pub mod format1;
mod record;
mod replay;
mod report;

pub(crate) use self::decision_log::DecisionLog;
pub(crate) use self::record::CallWithResult;
pub use self::record::Record;
pub use self::replay::{Divergence, ReplayResult, replay_log};
pub use crate::protocol::log::{
    ByteSpan, CallRecord, CallStatus, Change, Input, LogEntry, Marker, MarkerKind, PlanKind, PlanRecord,
    StoredResult,
};
