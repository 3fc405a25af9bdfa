//! Lists who decided what, and when.

use planrail::DecisionRecord;

use crate::cli::output::{self, bold, dim};
use crate::cli::{call, text};

/// Formats a heading for each group of equal decisions that were made together, and up to `max_calls` of its calls.
pub fn format_decisions(records: &[DecisionRecord], max_calls: usize) -> Vec<String> {
    let mut lines = if records.is_empty() { Vec::new() } else { vec![String::new(), bold("Decisions")] };
    let width = output::get_width();
    for group in
        records.chunk_by(|a, b| (a.at, a.verdict, &a.by, &a.note) == (b.at, b.verdict, &b.by, &b.note))
    {
        let Some(DecisionRecord { at, verdict, by, note, .. }) = group.first() else { continue };
        let by = by.as_ref().map(|by| format!(" by {by}")).unwrap_or_default();
        let note = note.as_ref().map(|note| format!(": {note}")).unwrap_or_default();
        let prefix = dim(format!("  {}  ", text::format_local_time(*at)));
        lines.extend(text::wrap_with_prefix(&format!("{verdict}{by}{note}"), &prefix, width));
        for DecisionRecord { call, tool, args, revision, .. } in group.iter().take(max_calls) {
            let subject = match call {
                Some(_) => format!(
                    "{}({})",
                    tool.as_deref().unwrap_or("ask_user"),
                    call::format_keyword_arguments(args.get())
                ),
                None => format!("plan {revision}"),
            };
            lines.push(format!("    {}", text::truncate_line(&subject, width - 4)));
        }
        if let omitted_count @ 1.. = group.len().saturating_sub(max_calls) {
            lines.push(dim(format!(
                "    … and {}; --all lists them",
                text::format_count(omitted_count, "more call")
            )));
        }
    }
    lines
}
