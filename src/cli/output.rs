//! Writes to stdout and stderr. Text is always styled, and is stripped here if color is disabled.
//!
//! Only [`print_data`] and [`print_json`] accept untrusted text. For the others, escape it with the `text` module.

use std::fmt::Display;
use std::io::{self, ErrorKind, IsTerminal, Write};

use anyhow::{Context as _, Result};
use console::{Style, Term, strip_ansi_codes};

use super::text;

/// Prints a result: unchanged if stdout is a pipe or a file, and escaped on a terminal.
pub fn print_data(data: &str) -> Result<()> {
    let end = if data.ends_with('\n') { "" } else { "\n" };
    let data = if io::stdout().is_terminal() { text::escape_invisible(data) } else { data.into() };
    write_stdout(&format!("{data}{end}"))
}

pub fn print_json(value: &impl serde::Serialize) -> Result<()> {
    print_data(&serde_json::to_string(value)?)
}

/// Prints styled lines on stdout.
pub fn print_lines(lines: &[String]) -> Result<()> {
    print_styled(&lines.iter().flat_map(|line| [line, "\n"]).collect::<String>())
}

pub fn print_styled(styled: &str) -> Result<()> {
    write_stdout(&if console::colors_enabled() { styled.into() } else { strip_ansi_codes(styled) })
}

/// Prints a line on stderr.
pub fn eprint_line(line: impl Display) {
    eprint_styled(&format!("{line}\n"));
}

pub fn eprint_styled(styled: &str) {
    // A write error cannot be reported, and a closed stderr must not stop a run.
    let _ = io::stderr().write_all(format_for_stderr(styled).as_bytes());
}

pub fn format_for_stderr(styled: &str) -> String {
    if console::colors_enabled_stderr() { styled.into() } else { strip_ansi_codes(styled).into() }
}

/// Returns the terminal's width in columns.
pub fn get_width() -> usize {
    let size = Term::stderr().size_checked().or_else(|| Term::stdout().size_checked());
    size.map_or(120, |(_, columns)| usize::from(columns).max(20))
}

pub fn bold(text: impl Display) -> String {
    apply_style(Style::new().bold(), text)
}

pub fn dim(text: impl Display) -> String {
    apply_style(Style::new().dim(), text)
}

pub fn green(text: impl Display) -> String {
    apply_style(Style::new().green(), text)
}

pub fn red(text: impl Display) -> String {
    apply_style(Style::new().red().bold(), text)
}

pub fn yellow(text: impl Display) -> String {
    apply_style(Style::new().yellow(), text)
}

pub fn cyan(text: impl Display) -> String {
    apply_style(Style::new().cyan(), text)
}

fn apply_style(style: Style, text: impl Display) -> String {
    style.force_styling(true).apply_to(text).to_string()
}

fn write_stdout(text: &str) -> Result<()> {
    let mut stdout = io::stdout().lock();
    match stdout.write_all(text.as_bytes()).and_then(|()| stdout.flush()) {
        // The reader has closed the pipe, as `head` does.
        Err(error) if error.kind() == ErrorKind::BrokenPipe => Ok(()),
        written => written.context("cannot write to stdout"),
    }
}
