//! What models are told about a user's decisions on calls.

use std::collections::BTreeMap;
use std::ops::RangeInclusive;

use crate::text;

const MAX_LISTED_CALLS: usize = 25;
const MAX_LISTED_RANGES: usize = 40;

pub const APPROVED_AND_SENT: &str = "A person approved these calls, and they were sent; do not repeat them";
pub const APPROVED_NOT_SENT: &str = "A person approved these calls, and they were not sent";
pub const SKIPPED: &str = "A person chose to skip these calls, so they must stay unsent";
pub const DENIED: &str = "A person denied these calls";
/// The result of a call of `explore` that a user skipped.
pub const SKIPPED_RESULT: &str = "A person skipped this call, so it was not made. Do not repeat it.";

/// A call in a list of decisions.
pub struct ListedCall {
    pub description: String,
    pub line: u32,
    /// Its position among the calls of its line, starting at 1.
    pub ordinal: usize,
}

/// One line that lists `calls`, or an empty string. The ordinals identify calls whose arguments are not shown.
pub fn format_calls(title: &str, calls: Vec<ListedCall>) -> String {
    if calls.is_empty() {
        return String::new();
    }
    let mut ranges_by_line: BTreeMap<u32, Vec<RangeInclusive<usize>>> = BTreeMap::new();
    for ListedCall { line, ordinal, .. } in &calls {
        let ranges = ranges_by_line.entry(*line).or_default();
        let start = ranges.pop_if(|last| last.end() + 1 == *ordinal).map_or(*ordinal, |last| *last.start());
        ranges.push(start..=*ordinal);
    }
    let positions = ranges_by_line.into_iter().map(|(line, ranges)| {
        let ranges = ranges.into_iter().map(|range| match range.into_inner() {
            (start, end) if start == end => start.to_string(),
            (start, end) => format!("{start}-{end}"),
        });
        format!("call {} of line {line}", text::join_first(ranges, MAX_LISTED_RANGES))
    });
    let positions = text::join_first(positions, MAX_LISTED_RANGES);
    let descriptions = text::join_first(calls.into_iter().map(|call| call.description), MAX_LISTED_CALLS);
    format!("{title} ({positions}): {descriptions}.\n")
}

pub fn format_edit(call: &str) -> String {
    format!("{call} as the person edited it")
}

pub fn format_denial(call: &str, note: &str) -> String {
    format!("{call} with the note {:?}", text::truncate(note, 500))
}

/// Tells the writer of the skipped `calls`.
pub fn format_skipped_calls(calls: Vec<String>) -> Option<String> {
    let title = "A person chose to skip these calls, which is no failure, and the answer must say so";
    crate::summary::list_calls(title, calls)
}

/// The result of a call of `explore` that a user edited.
pub fn format_edited_result(call: &str, result: &str) -> String {
    format!("A person changed this call to {call}, which gave: {result}")
}
