//! Who decided what, and when.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::value::RawValue;

use crate::protocol::{Decision, Event, Micros, Rejected, RejectionKind, TaskId};

/// Decisions by question id, with the name of the user who made them.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(from = "SerializedDecisions", into = "SerializedDecisions")]
pub struct Decisions {
    /// The user's name, if the interface knows it.
    pub by: Option<String>,
    /// Each question id with its decision.
    pub items: Vec<(String, Decision)>,
}

/// Version 0.1.0 reads and writes only the bare list.
#[derive(Serialize, Deserialize)]
#[serde(untagged, deny_unknown_fields)]
enum SerializedDecisions {
    Anonymous(Vec<(String, Decision)>),
    Named { by: String, items: Vec<(String, Decision)> },
}

/// One decision that a run has applied.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct DecisionRecord {
    /// The question's id.
    pub id: String,
    /// What was decided.
    pub verdict: Verdict,
    /// The name of the user who decided, if the interface knew it.
    pub by: Option<String>,
    /// The time of the decision, in microseconds since the Unix epoch.
    pub at: Micros,
    /// The plan's revision number, starting at 1.
    pub revision: u32,
    /// The call's id. A review has none.
    pub call: Option<TaskId>,
    /// The tool's full name. A review or a plan's own question has none.
    pub tool: Option<String>,
    /// The line in the plan, starting at 1.
    pub line: Option<u32>,
    /// The arguments that the decision applies to, including any edit.
    #[schemars(with = "serde_json::Value")]
    pub args: Box<RawValue>,
    /// The plan's arguments, if a user has edited them.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(with = "Option<serde_json::Value>")]
    pub original_args: Option<Box<RawValue>>,
    /// The note of a denial.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub note: Option<String>,
}

/// The kind of an applied [`Decision`].
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum Verdict {
    /// Approved as it was shown.
    Approved,
    /// Approved with other arguments or another plan.
    Edited,
    /// Omitted, while the plan continued.
    Skipped,
    /// Denied, which stopped the plan.
    Denied,
    /// Answered with a value.
    Resolved,
    /// Sent again after an unknown outcome.
    Retried,
}

impl Decisions {
    /// Converts the decisions to the event that applies them.
    pub fn into_event(self) -> Event {
        match self.by {
            Some(by) => Event::DecidedBy { by, decisions: self.items },
            None => Event::Decided(self.items),
        }
    }

    /// The rejection of these decisions, if one of them is for a question that `records` has decided.
    pub fn find_conflict(&self, records: &[DecisionRecord], kind: RejectionKind) -> Option<Rejected> {
        let ids: std::collections::HashSet<_> = self.items.iter().map(|(id, _)| id).collect();
        records.iter().find(|record| ids.contains(&record.id)).map(|record| record.to_rejection(kind))
    }
}

impl DecisionRecord {
    /// The rejection of a second decision on the same question.
    pub(crate) fn to_rejection(&self, kind: RejectionKind) -> Rejected {
        let Self { id, verdict, by, tool, note, .. } = self;
        let subject = tool.as_ref().map(|tool| format!(" (a call to `{tool}`)")).unwrap_or_default();
        let by = by.as_ref().map(|by| format!(" by {by}")).unwrap_or_default();
        let time = jiff::Timestamp::from_microsecond(self.at.cast_signed()).unwrap_or_default();
        let time = time.strftime("%Y-%m-%d %H:%M:%S UTC");
        let note = note.as_ref().map(|note| format!(", with the note {note:?}")).unwrap_or_default();
        let state =
            if kind == RejectionKind::RunEnded { "has already ended" } else { "is not waiting on it" };
        let message = format!(
            "`{id}`{subject} was already {verdict}{by} at {time}{note}; the run {state}, so none of your decisions was applied"
        );
        Rejected::new(kind, message)
    }
}

impl Verdict {
    /// Whether it permits a first attempt at its call.
    pub fn is_approval(self) -> bool {
        matches!(self, Self::Approved | Self::Edited)
    }
}

impl std::fmt::Display for Verdict {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str(match self {
            Self::Approved => "approved",
            Self::Edited => "edited and approved",
            Self::Skipped => "skipped",
            Self::Denied => "denied",
            Self::Resolved => "resolved",
            Self::Retried => "retried",
        })
    }
}

impl From<&Decision> for Verdict {
    fn from(decision: &Decision) -> Self {
        match decision {
            Decision::Approve
            | Decision::AllowForRun
            | Decision::AlwaysAllow
            | Decision::OnlyReads
            | Decision::Stateless => Self::Approved,
            Decision::Edit(_) => Self::Edited,
            Decision::Skip => Self::Skipped,
            Decision::Deny { .. } => Self::Denied,
            Decision::Resolve(_) => Self::Resolved,
            Decision::Retry => Self::Retried,
        }
    }
}

impl From<SerializedDecisions> for Decisions {
    fn from(serialized: SerializedDecisions) -> Self {
        match serialized {
            SerializedDecisions::Anonymous(items) => Self { by: None, items },
            SerializedDecisions::Named { by, items } => Self { by: Some(by), items },
        }
    }
}

impl From<Decisions> for SerializedDecisions {
    fn from(Decisions { by, items }: Decisions) -> Self {
        match by {
            Some(by) => Self::Named { by, items },
            None => Self::Anonymous(items),
        }
    }
}
