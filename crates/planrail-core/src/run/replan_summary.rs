//! Tells the user that a run replanned: one line of the answer for an end user, and the details in a note.

use std::collections::BTreeSet;

use planrail_lang::{ErrorClass, RuntimeError};

use super::Run;
use super::state::{CallEntry, EntryState};
use crate::text;

const MAX_LISTED_CALLS: usize = 3;
const MAX_REASON_BYTES: usize = 160;

impl Run {
    /// The answer's first line after a replan, and otherwise an empty string. It has no code and no arguments.
    pub(super) fn describe_replan(&self) -> String {
        if self.planner.last_failure().is_none() {
            return String::new();
        }
        let failed_call = self.find_failed_call();
        let cause = match failed_call {
            Some((entry, error)) => {
                let outcome = if error.class() == ErrorClass::Denied { "was declined" } else { "failed" };
                let reason = error.detail().filter(|detail| is_prose(detail));
                let reason = reason.map(|reason| format!(" ({})", reason.trim().trim_end_matches('.')));
                format!("the {} step {outcome}{}", format_tool_name(entry), reason.unwrap_or_default())
            }
            None => "the first attempt did not give a usable result".to_owned(),
        };
        let mut names = BTreeSet::new();
        let new_calls: Vec<_> = self.list_new_calls().filter(|entry| names.insert(&entry.name)).collect();
        let change = match failed_call {
            _ if new_calls.is_empty() => "the answer uses only what was already known".to_owned(),
            Some((entry, _)) if names.contains(&entry.name) => "it was tried another way".to_owned(),
            _ => {
                let names = text::join_first(new_calls.into_iter().map(format_tool_name), MAX_LISTED_CALLS);
                format!("a second approach used {names}")
            }
        };
        format!("Replanned: {cause}, so {change}.\n")
    }

    /// The note with the failure and the new calls, after a replan.
    pub(super) fn describe_replan_details(&self) -> Option<String> {
        let failure = self.planner.last_failure()?;
        let cause = match self.find_failed_call() {
            Some((entry, error)) => {
                let reason =
                    text::format_preview(error.detail().unwrap_or(error.summary()), MAX_REASON_BYTES);
                format!("{} failed ({reason})", entry.describe())
            }
            None => text::format_preview(failure, 240),
        };
        Some(match text::join_first(self.list_new_calls().map(CallEntry::describe), MAX_LISTED_CALLS) {
            calls if calls.is_empty() => format!("Replanned after {cause}; the new plan made no new call."),
            calls => format!("Replanned after {cause}; the new plan used {calls}."),
        })
    }

    /// The tool call whose error was the planner's last failure, if one was.
    fn find_failed_call(&self) -> Option<(&CallEntry, &RuntimeError)> {
        let failure = self.planner.last_failure()?;
        let earlier_calls =
            self.calls.list_tool_calls().filter(|entry| entry.revision < self.revisions.current.number);
        earlier_calls.rev().find_map(|entry| match &entry.state {
            EntryState::Failed(error) | EntryState::Denied(error)
                if failure.ends_with(&error.to_string()) =>
            {
                Some((entry, error))
            }
            _ => None,
        })
    }

    fn list_new_calls(&self) -> impl Iterator<Item = &CallEntry> {
        let revision = self.revisions.current.number;
        self.calls
            .list_tool_calls()
            .filter(move |entry| entry.revision == revision && matches!(entry.state, EntryState::Done(_)))
    }
}

/// For example "send email", for `mail.send_email`.
fn format_tool_name(entry: &CallEntry) -> String {
    let name = entry.tool.as_ref().map_or(&*entry.name, |tool| &tool.spec.name);
    planrail_lang::split_identifier(name).join(" ")
}

/// Whether an error's `detail` is a short sentence, and not a traceback, markup or JSON.
fn is_prose(detail: &str) -> bool {
    detail.len() <= MAX_REASON_BYTES && !detail.trim().contains(['\n', '{', '<', '`', '='])
}
