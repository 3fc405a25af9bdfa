//! Escapes, truncates and wraps text from tools, models and plans for a terminal.
//!
//! Untrusted text is either limited to one line or indented, so it never starts in the first column, where it could
//! imitate a prompt.

use console::truncate_str;
use jiff::Timestamp;
use jiff::tz::TimeZone;
pub use planrail::escape::{escape_invisible, escape_line};
use unicode_width::UnicodeWidthChar;

/// Escapes `text`, and truncates it to one line of at most `width` columns.
pub fn truncate_line(text: &str, width: usize) -> String {
    // Only a prefix is read, so the cost is independent of the length of `text`.
    let prefix =
        text.get(..text.floor_char_boundary(width.saturating_add(1).saturating_mul(4))).unwrap_or(text);
    let ellipsis = if prefix.len() < text.len() { "…" } else { "" };
    truncate_str(&(escape_line(prefix) + ellipsis), width, "…").into_owned()
}

/// Escapes `text`, and wraps it into rows of at most `width` columns, at spaces where possible.
///
/// A row that the terminal wrapped would start outside the margin.
pub fn wrap_lines(text: &str, width: usize) -> Vec<String> {
    // Terminals differ on whether a variation selector widens an emoji, so this assumes that it does.
    let get_width =
        |character: char| if character == '\u{fe0f}' { 1 } else { character.width().unwrap_or(0) };
    let mut rows = Vec::new();
    for line in text.split('\n').map(escape_line) {
        let (mut row, mut row_width) = (String::new(), 0);
        for word in line.split_inclusive(' ') {
            let mut remaining_width: usize = word.chars().map(get_width).sum();
            let fits_in_row = remaining_width <= width;
            for character in word.chars() {
                let columns = get_width(character);
                if row_width > 0 && row_width + if fits_in_row { remaining_width } else { columns } > width {
                    rows.push(std::mem::take(&mut row));
                    row_width = 0;
                }
                row.push(character);
                row_width += columns;
                remaining_width -= columns;
            }
        }
        rows.push(row);
    }
    rows
}

/// Wraps `text` to `width`, with `prefix` before the first row and the other rows aligned with it.
pub fn wrap_with_prefix(text: &str, prefix: &str, width: usize) -> Vec<String> {
    let margin = " ".repeat(console::measure_text_width(prefix));
    let prefixes = std::iter::once(prefix).chain(std::iter::repeat(margin.as_str()));
    let rows = wrap_lines(text.trim_end(), width.saturating_sub(margin.len()));
    prefixes.zip(rows).map(|(prefix, row)| format!("{prefix}{}", row.trim_end())).collect()
}

/// Formats a count with a pluralized `noun`: "1 call", "1,200 calls".
pub fn format_count(number: impl TryInto<u64>, noun: &str) -> String {
    let number = number.try_into().unwrap_or(u64::MAX);
    format!("{} {noun}{}", indicatif::HumanCount(number), if number == 1 { "" } else { "s" })
}

/// Formats `micros` since the Unix epoch as a date and time in the local zone.
pub fn format_local_time(micros: u64) -> String {
    let timestamp = Timestamp::from_microsecond(micros.cast_signed()).unwrap_or(Timestamp::MAX);
    timestamp.to_zoned_datetime(TimeZone::system()).strftime("%F %T").to_string()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn wrapped_rows_fit_width_and_preserve_text() {
        let mut random = fastrand::Rng::with_seed(1);
        for _ in 0..500 {
            let fragments = ["a", "word", " ", "東", "\x1b", "\t", "e\u{301}"];
            let text: String = (0..random.usize(..60)).map(|_| random.choice(fragments).unwrap()).collect();
            let width = random.usize(2..30);
            let rows = wrap_lines(&text, width);
            assert!(rows.iter().all(|row| console::measure_text_width(row) <= width), "{rows:?}");
            assert_eq!(rows.concat(), escape_line(&text));
        }
    }

    #[test]
    fn truncated_line_ends_with_ellipsis() {
        assert_eq!(truncate_line("one\ntwo", 20), r"one\ntwo");
        assert_eq!(truncate_line("one two three", 8), "one two…");
        assert!(truncate_line(&"\u{301}".repeat(100), 8).ends_with('…'));
    }
}
