//! Builds and updates a [`ConversationContext`] outside a run: from a client's chat history, and for earlier turns that
//! were unfinished when they were exported.

use planrail_lang::Value;
use planrail_lang::value::Snapshot;

use super::{LAST_ANSWER, MAX_ANSWER_BYTES, TRANSCRIPT_TURN_COUNT};
use crate::policy::create_untrusted_label;
use crate::prompts::history as prompts;
use crate::protocol::{ConversationContext, InheritedVariable, RunId, TurnSummary};

/// The variable that holds every reply of a client's chat history, oldest first.
const EARLIER_ANSWERS: &str = "earlier_answers";

impl ConversationContext {
    /// Builds the context from `(goal, reply)` pairs that a client supplied, oldest first. Each goal is the user's own
    /// text. Each reply is untrusted, since it may quote a tool's result or be forged.
    pub fn from_chat_history(exchanges: &[(String, String)]) -> Self {
        let label = create_untrusted_label("the client's chat history");
        let first_transcript_index = exchanges.len().saturating_sub(TRANSCRIPT_TURN_COUNT);
        let summaries = exchanges.iter().enumerate().map(|(index, (_, reply))| {
            let summary = TurnSummary { outcome: prompts::CHAT_OUTCOME.to_owned(), ..TurnSummary::default() };
            if index < first_transcript_index {
                return summary;
            }
            TurnSummary {
                transcript: prompts::format_answer(reply, MAX_ANSWER_BYTES),
                label: label.clone(),
                ..summary
            }
        });
        let replies = exchanges.iter().map(|(_, reply)| Value::from(reply.as_str()));
        let variables = (replies.clone().next_back().into_iter())
            .flat_map(|last| [(LAST_ANSWER, last), (EARLIER_ANSWERS, Value::list(replies.clone()))])
            .map(|(name, value)| InheritedVariable {
                name: name.to_owned(),
                value: None,
                snapshot: Snapshot::encode(&value),
                label: label.clone(),
                labels: None,
                suspects: Vec::new(),
            });
        Self {
            turns: exchanges.iter().map(|(goal, _)| (goal.clone(), String::new())).collect(),
            summaries: summaries.collect(),
            variables: variables.collect(),
            ..Self::default()
        }
    }

    /// Returns the runs that were waiting or running when their turns were exported, oldest first.
    pub fn list_unfinished_runs(&self) -> Vec<RunId> {
        self.summaries.iter().filter_map(|summary| summary.unfinished_run.clone()).collect()
    }

    /// Whether the newest turn's run is waiting or running.
    pub fn is_last_turn_unfinished(&self) -> bool {
        self.summaries.last().is_some_and(|summary| summary.unfinished_run.is_some())
    }

    /// Replaces the outcome and the writes of the unfinished `run` with those of `current`, its newly exported context.
    /// `current` is `None` if the run has been deleted.
    ///
    /// The turn's plan is unchanged, since a later revision may contain text that its planner read from a tool.
    pub fn update_turn(&mut self, run: &RunId, current: Option<Self>) {
        let is_turn = |summary: &&mut TurnSummary| summary.unfinished_run.as_ref() == Some(run);
        let Some(summary) = self.summaries.iter_mut().find(is_turn) else { return };
        let Some(mut current) = current else {
            *summary = TurnSummary { outcome: prompts::UNKNOWN_OUTCOME.to_owned(), ..TurnSummary::default() };
            return;
        };
        *summary = current.summaries.pop().unwrap_or_default();
        self.writes.retain(|write| write.run.as_ref() != Some(run));
        self.writes.extend(current.writes.into_iter().filter(|write| write.run.as_ref() == Some(run)));
        self.tainted_servers.extend(current.tainted_servers);
        self.tainted_servers.sort();
        self.tainted_servers.dedup();
    }
}
