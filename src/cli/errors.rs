//! Reports errors: as text on stderr, as JSON on stdout, and as an exit status.

use std::io::{self, IsTerminal};
use std::path::Path;

use planrail::config::ConfigError;
use planrail::plan::Diagnostic;
use serde::Serialize;
use serde_json::json;

use super::output::{self, cyan, red, yellow};
use super::{Exit, text};

const NO_MODEL_MESSAGE: &str = r#"this needs a model, and none is set
pass one: `--model anthropic:NAME` with ANTHROPIC_API_KEY set (or openai, gemini), or `--model ollama:NAME`
or keep one in planrail.json: "model": "PROVIDER:NAME"; `planrail demo` needs neither"#;

/// An invalid command-line argument.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub struct UsageError(pub String);

/// A plan file that the checker rejected.
#[derive(Debug, thiserror::Error)]
#[error("the plan was rejected")]
struct RejectedPlan {
    file: String,
    source_text: String,
    diagnostics: Vec<Diagnostic>,
    notes: Vec<String>,
}

/// One entry of `errors` in JSON output.
#[derive(Serialize)]
pub struct ErrorEntry {
    message: String,
    help: Option<String>,
    line: Option<usize>,
    column: Option<usize>,
}

impl ErrorEntry {
    fn from_message(message: String) -> Self {
        Self { message, help: None, line: None, column: None }
    }
}

/// Adds the path `file` to a checker error, so that its diagnostics can cite it.
pub fn attach_plan_path(error: planrail::Error, file: Option<&Path>) -> anyhow::Error {
    match (error, file) {
        (planrail::Error::Plan { plan, diagnostics, notes }, Some(file)) => {
            RejectedPlan { file: file.display().to_string(), source_text: plan, diagnostics, notes }.into()
        }
        (error, _) => error.into(),
    }
}

pub fn report_error(error: &anyhow::Error, json: bool) -> Exit {
    match error.downcast_ref::<RejectedPlan>() {
        Some(rejected) => rejected.print_diagnostics(),
        None => print_error(&format_error(error)),
    }
    if json {
        print_json_error(&format_error(error), &list_error_entries(error));
    }
    let is_usage_error = error.is::<UsageError>()
        || error.is::<RejectedPlan>()
        || matches!(error.downcast_ref(), Some(crate::eval::EvalError::Invalid(_)))
        || error.downcast_ref().is_some_and(|error| !matches!(error, &ConfigError::Write { .. }))
        || error.downcast_ref().is_some_and(planrail::Error::is_usage);
    if is_usage_error { Exit::Usage } else { Exit::Failed }
}

/// Prints a clap parse error, or the help or version that was requested.
pub fn report_usage_error(error: &clap::Error) -> Exit {
    if !error.use_stderr() {
        return output::print_styled(&error.render().ansi().to_string())
            .map_or(Exit::Failed, |()| Exit::Done);
    }
    let message = error.to_string();
    let message = message.trim_start_matches("error: ").trim_end();
    output::eprint_line(format!("{} {}", red("error:"), text::escape_invisible(message)));
    if std::env::args_os().take_while(|arg| arg != "--").any(|arg| arg == "--json") {
        print_json_error(message, &[ErrorEntry::from_message(message.to_owned())]);
    }
    Exit::Usage
}

pub fn list_error_entries(error: &anyhow::Error) -> Vec<ErrorEntry> {
    let Some(rejected) = error.downcast_ref::<RejectedPlan>() else {
        return vec![ErrorEntry::from_message(format_error(error))];
    };
    let locate = |diagnostic: &Diagnostic| {
        let (line, column) = diagnostic.position(&rejected.source_text);
        let (message, help) = (diagnostic.message.clone(), diagnostic.help.clone());
        ErrorEntry { message, help, line: Some(line), column: Some(column) }
    };
    rejected.diagnostics.iter().map(locate).collect()
}

/// Prints an error in the format of a failed run's outcome, so that callers parse one format.
pub fn print_json_error(message: &str, entries: &[ErrorEntry]) {
    // A write error is ignored, since the exit status already reports a failure.
    let _ = output::print_json(&json!({
        "run": null, "status": "failed", "answer": null, "value": null, "error": message, "errors": entries,
        "waiting": [], "notes": [], "usage": planrail::Usage::default(), "replans": 0, "seconds": 0.0,
    }));
}

pub fn print_error(message: &str) {
    print_with_label(&red("error:"), message);
}

pub fn print_note(message: &str) {
    print_with_label(&yellow("note:"), message);
}

/// Indents continuation lines. Lines are wrapped only on a terminal, so that logs stay searchable.
fn print_with_label(label: &str, message: &str) {
    let width = if io::stderr().is_terminal() { output::get_width() - "error: ".len() } else { usize::MAX };
    output::eprint_line(format!("{label} {}", text::wrap_lines(message.trim_end(), width).join("\n  ")));
}

fn format_error(error: &anyhow::Error) -> String {
    if let Some(rejected) = error.downcast_ref::<RejectedPlan>() {
        let lines = rejected.diagnostics.iter().map(|diagnostic| {
            let (line, column) = diagnostic.position(&rejected.source_text);
            format!("{}:{line}:{column}: {}", rejected.file, diagnostic.message)
        });
        return lines.chain(rejected.notes.iter().cloned()).collect::<Vec<_>>().join("\n");
    }
    match error.downcast_ref() {
        Some(planrail::Error::NoModel) => NO_MODEL_MESSAGE.to_owned(),
        _ => format!("{error:#}"),
    }
}

impl RejectedPlan {
    fn print_diagnostics(&self) {
        let escape_diagnostic = |diagnostic: &Diagnostic| Diagnostic {
            message: text::escape_line(&diagnostic.message),
            help: diagnostic.help.as_deref().map(text::escape_line),
            span: diagnostic.span,
        };
        let diagnostics: Vec<_> = self.diagnostics.iter().map(escape_diagnostic).collect();
        // The excerpt quotes the plan, so it must be escaped before color codes are added.
        let rendered =
            planrail::plan::render(&diagnostics, &self.source_text, &text::escape_line(&self.file), false);
        for line in text::escape_invisible(rendered.trim_end()).lines() {
            match (line.strip_prefix("error:"), line.split_once('|')) {
                (Some(message), _) => output::eprint_line(red("error:") + &output::bold(message)),
                (_, Some((margin, marks))) if margin.trim().is_empty() => {
                    output::eprint_line(cyan(format!("{margin}|")) + &red(marks));
                }
                (_, Some((number, code))) if number.trim().parse::<u32>().is_ok() => {
                    output::eprint_line(cyan(format!("{number}|")) + code);
                }
                _ => output::eprint_line(line),
            }
        }
        self.notes.iter().for_each(|text| print_note(text));
    }
}
