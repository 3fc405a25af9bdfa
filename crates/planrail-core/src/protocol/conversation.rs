//! The context that a run exports to its follow-up. A follow-up stores it in its header, so names here must not change.

use std::collections::BTreeMap;
use std::sync::Arc;

use planrail_lang::value::{LabelMap, Snapshot};
use planrail_lang::{Label, Suspect, Value};
use serde::{Deserialize, Serialize};

use crate::protocol::{RunId, ServerSession};
use crate::tool::ToolReply;

/// The goals, outcomes, names and rules of the runs that a follow-up continues.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct ConversationContext {
    /// Each goal with its last plan, oldest first. A turn from a client's chat history has an empty plan.
    pub turns: Vec<(String, String)>,
    /// One for each of the last turns. Version 0.1.0 stored none.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub summaries: Vec<TurnSummary>,
    /// The variables that the next plan starts with.
    #[serde(rename = "names")]
    pub variables: Vec<InheritedVariable>,
    /// The label of all that the planner has read.
    #[serde(rename = "seen")]
    pub observed_label: Label,
    /// Trusted servers that untrusted data was written to.
    #[serde(rename = "lapsed")]
    pub tainted_servers: Vec<String>,
    /// The rules that the earlier runs had.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub rules: Vec<String>,
    /// The writes to the tools that `rules` name, which were sent or which an unfinished run may still send.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub writes: Vec<InheritedWrite>,
    /// The planner's reasoning has no opening tag, so no call starts before the closing one.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub omits_reasoning_tag: bool,
    /// By server, the sessions that the earlier runs changed. A call that would reach another session asks first.
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub changed_sessions: BTreeMap<String, Vec<ServerSession>>,
    /// The last run's context values.
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub context: crate::ContextValues,
}

/// The result of one earlier turn.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct TurnSummary {
    /// How the run ended and which writes it made. It contains no untrusted text.
    pub outcome: String,
    /// The run's calls, results and answer, for a step-by-step follow-up. Old turns have none.
    #[serde(skip_serializing_if = "String::is_empty")]
    pub transcript: String,
    /// The label of `transcript`.
    pub label: Label,
    /// The turn's run, if it was waiting or running when the summary was written.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub unfinished_run: Option<RunId>,
}

/// A variable that a follow-up inherits.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct InheritedVariable {
    /// The variable's name.
    pub name: String,
    /// The value as version 0.1.0 stored it, in place of `snapshot`.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub value: Option<ToolReply>,
    /// The value, with its exact types.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub snapshot: Option<Snapshot>,
    /// The union of the labels in the value.
    pub label: Label,
    /// The label of each part, if the value holds fields that are trusted separately.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub labels: Option<LabelMap>,
    /// The suspect results that the value depends on, which a serialized label omits.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub suspects: Vec<Suspect>,
}

/// A write of an earlier turn, which inherited rules count.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct InheritedWrite {
    /// The tool's full name.
    pub tool: Arc<str>,
    /// A JSON object.
    pub args: Arc<str>,
    /// Its result, if it finished.
    pub result: Option<Snapshot>,
    /// The run that made it. Version 0.1.0 stored none.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub run: Option<RunId>,
}

impl InheritedVariable {
    /// The name and its labelled value.
    pub(crate) fn decode(self) -> Option<(String, Value)> {
        let value = self.snapshot.and_then(Snapshot::decode).or_else(|| self.value?.decode().ok())?;
        let with_label = self.labels.and_then(|labels| labels.apply(&value));
        let value = with_label.unwrap_or_else(|| value.with_label(&self.label));
        let suspects = self.suspects.into_iter().map(Label::from_suspect);
        Some((self.name, suspects.fold(value, |value, suspect| value.with_label(&suspect))))
    }
}
