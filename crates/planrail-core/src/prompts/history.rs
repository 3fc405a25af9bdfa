//! Formats the earlier turns of a conversation, and fits them into a context window.

use std::fmt::Write;

use planrail_lang::Label;

use super::planner::format_goal;
use crate::model::{Message, Turn};
use crate::protocol::TurnSummary;
use crate::{summary, text};

/// The maximum size of the earlier turns in one request, for any context window.
const MAX_HISTORY_BYTES: usize = 32_000;
const COMPACT_GOAL_BYTES: usize = 200;
/// The size that is always available to the last turn's outcome.
const MIN_OUTCOME_BYTES: usize = 600;
pub const UNKNOWN_OUTCOME: &str = "How that run ended was not recorded.";
/// The outcome of a turn that is known only from a client's chat history.
pub const CHAT_OUTCOME: &str = "That goal already had its reply, and any writes for it must not be repeated.";

/// The earlier turns, oldest first. `summaries` belong to the last of `turns`.
#[derive(Clone, Default)]
pub struct History {
    /// Each goal with its plan's source.
    pub turns: Vec<(String, String)>,
    pub summaries: Vec<TurnSummary>,
}

pub enum RunEnding {
    Unfinished,
    OnlyChecked,
    Finished,
    Cancelled,
    Denied,
    ReachedLimit,
    Failed,
}

/// The calls of a run by outcome, described without untrusted text.
pub struct CallOutcomes {
    pub pending: Vec<String>,
    pub denied: Vec<String>,
    pub unknown_writes: Vec<String>,
    pub finished_writes: Vec<String>,
    pub failed: Vec<String>,
}

struct EarlierTurn<'a> {
    goal: &'a str,
    source: &'a str,
    summary: Option<&'a TurnSummary>,
}

pub fn format_outcome(ending: &RunEnding, calls: CallOutcomes) -> String {
    let status = match ending {
        RunEnding::Unfinished => {
            "That run is waiting or in progress, and continues separately: do not repeat it."
        }
        RunEnding::OnlyChecked => "That plan was only checked, and never ran.",
        RunEnding::Finished => "That run finished.",
        RunEnding::Cancelled => "That run was cancelled before it finished.",
        RunEnding::Denied => "That run did not finish: a person denied it.",
        RunEnding::ReachedLimit => "That run reached a limit before it finished.",
        RunEnding::Failed => "That run failed before it finished.",
    };
    let other_writes = match ending {
        RunEnding::Unfinished => None,
        _ if calls.finished_writes.is_empty() && calls.unknown_writes.is_empty() => {
            Some("No write was made.")
        }
        RunEnding::OnlyChecked | RunEnding::Finished => None,
        _ => Some("No other write was made."),
    };
    let sentences = [
        Some(status.to_owned()),
        summary::list_calls("Writes not made yet, which may need a person's approval", calls.pending),
        summary::list_calls("Denied by a person and not made", calls.denied),
        summary::list_calls("Writes that may or may not have taken effect", calls.unknown_writes),
        summary::list_calls("Writes made", calls.finished_writes),
        other_writes.map(str::to_owned),
        summary::list_calls("Calls that failed", calls.failed),
    ];
    sentences.into_iter().flatten().collect::<Vec<_>>().join(" ")
}

pub fn format_calls(calls: String) -> String {
    if calls.is_empty() { calls } else { format!("Its calls:\n{calls}") }
}

pub fn format_answer(answer: &str, max_bytes: usize) -> String {
    format!("Its answer: {}\n", text::truncate(answer, max_bytes))
}

impl EarlierTurn<'_> {
    fn get_outcome(&self) -> &str {
        self.summary.map_or(UNKNOWN_OUTCOME, |summary| &summary.outcome)
    }

    fn format_compact(&self) -> String {
        let outcome = text::truncate(self.get_outcome(), MIN_OUTCOME_BYTES);
        format!("An earlier goal: {}\n{outcome}\n", text::format_preview(self.goal, COMPACT_GOAL_BYTES))
    }
}

impl History {
    /// The goals and outcomes of the turns before the newest `skip_count`, as many as fit in `max_bytes`.
    /// The newest of all turns is never omitted.
    pub fn summarize_turns(&self, skip_count: usize, mut max_bytes: usize) -> String {
        let mut entries = Vec::new();
        for entry in self.list_newest_first().skip(skip_count).map(|turn| turn.format_compact()) {
            if entry.len() > max_bytes && skip_count + entries.len() > 0 {
                break;
            }
            max_bytes = max_bytes.saturating_sub(entry.len());
            entries.push(entry);
        }
        let omitted_count = self.turns.len() - skip_count - entries.len();
        if omitted_count > 0 {
            entries.push(format!(
                "Omitted, with any writes: {}.\n",
                text::format_count(omitted_count, "earlier goal")
            ));
        }
        entries.into_iter().rev().collect()
    }

    /// The planner's messages up to `preamble` and `goal`. Recent turns are complete, and older ones are summaries.
    /// They take at most `max_bytes`, and a quarter of that after each of `overflow_count` overflows.
    pub fn build_goal_messages(
        &self,
        preamble: &str,
        goal: &str,
        variables: &[String],
        max_bytes: usize,
        overflow_count: u32,
    ) -> Vec<Message> {
        let goal = preamble.to_owned() + &format_goal(goal);
        if self.turns.is_empty() {
            return vec![Message::User(goal)];
        }
        let max_bytes = max_bytes.saturating_sub(goal.len()).min(MAX_HISTORY_BYTES) >> (2 * overflow_count);
        let names = self.list_variables(variables.to_vec(), (max_bytes / 4).max(COMPACT_GOAL_BYTES));
        let mut remaining_bytes = max_bytes.saturating_sub(names.len());

        let mut complete_turns = Vec::new();
        for turn in self.list_newest_first() {
            let size = turn.goal.len() + turn.source.len() + turn.get_outcome().len() + 32;
            if size + max_bytes / 4 > remaining_bytes {
                break;
            }
            remaining_bytes -= size;
            complete_turns.push(turn);
        }
        let mut prefix = self.summarize_turns(complete_turns.len(), remaining_bytes);
        let mut messages = Vec::new();
        for turn in complete_turns.into_iter().rev() {
            // A placeholder plan would be an example for the planner to copy.
            if turn.source.is_empty() {
                let _ = writeln!(prefix, "An earlier goal: {}\n{}", turn.goal, turn.get_outcome());
                continue;
            }
            messages.push(Message::User(prefix + &format_goal(turn.goal)));
            messages.push(Message::Assistant(Turn { text: turn.source.to_owned(), ..Turn::default() }));
            prefix = format!("{}\n", turn.get_outcome());
        }
        if !names.is_empty() {
            let _ = writeln!(prefix, "You can use these names: {names}.");
        }
        messages.push(Message::User(prefix + &goal));
        messages
    }

    /// The turns with their calls and answers, for a ReAct run, and the label of that text.
    pub fn format_transcripts(&self, max_bytes: usize) -> (String, Label) {
        let max_bytes = max_bytes.min(2 * MAX_HISTORY_BYTES);
        let (mut entries, mut remaining_bytes, mut label) = (Vec::new(), max_bytes, Label::NONE);
        for turn in self.list_newest_first() {
            let Some(summary) = turn.summary else { break };
            let entry =
                format!("An earlier goal: {}\n{}\n{}", turn.goal, summary.outcome, summary.transcript);
            if entry.len() + max_bytes / 4 > remaining_bytes && !entries.is_empty() {
                break;
            }
            let entry = text::truncate(&entry, max_bytes.max(MIN_OUTCOME_BYTES)).into_owned();
            remaining_bytes = remaining_bytes.saturating_sub(entry.len());
            label.join(&summary.label);
            entries.push(entry);
        }
        entries.push(self.summarize_turns(entries.len(), remaining_bytes));
        (entries.into_iter().rev().collect(), label)
    }

    fn list_newest_first(&self) -> impl Iterator<Item = EarlierTurn<'_>> {
        let mut summaries = self.summaries.iter().rev();
        self.turns.iter().rev().map(move |(goal, source)| EarlierTurn {
            goal,
            source,
            summary: summaries.next(),
        })
    }

    /// Joins `names`. If they exceed `max_bytes`, only those of the latest turns are listed.
    fn list_variables(&self, mut names: Vec<String>, max_bytes: usize) -> String {
        if names.iter().map(|name| name.len() + 2).sum::<usize>() > max_bytes {
            names.sort_by_cached_key(|name| match name.starts_with("last_") {
                true => 0,
                false => {
                    self.list_newest_first().position(|turn| turn.source.contains(name)).unwrap_or(usize::MAX)
                }
            });
        }
        let sizes = names.iter().scan(0, |total, name| {
            *total += name.len() + 2;
            Some(*total)
        });
        let count = sizes.take_while(|total| *total <= max_bytes).count();
        text::join_first(names, count)
    }
}
