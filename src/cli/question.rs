//! Formats a question for the user: the exact arguments, the reason and the origins of the values.

use std::time::Duration;

use console::measure_text_width;
use jiff::Timestamp;
use planrail::{CallState, DecisionRecord, Question, QuestionKind};

use super::batch_table::{self, Row};
use super::form::Form;
use super::output::{self, bold, cyan, dim, yellow};
use super::{Context, call, plan_format, text};

const HEAD_ROWS: usize = 10;
const TAIL_ROWS: usize = 3;
const MAX_LISTED_QUEUED_CALLS: usize = 5;
/// A command for more questions has `--all` in place of their ids.
const MAX_COMMAND_IDS: usize = 40;

/// How much of a long value to show.
#[derive(Clone, Copy)]
pub enum ValueDisplay<'a> {
    Full,
    /// The first and last rows, and this hint on how to view the rest.
    Folded(&'a str),
}

pub fn format_heading(questions: &[Question]) -> String {
    let are_all = |kind| questions.iter().all(|question| question.kind == kind);
    let title = yellow(bold(match questions.len() {
        1 if are_all(QuestionKind::Approval) => "This call needs your approval".to_owned(),
        calls if are_all(QuestionKind::Approval) => format!("{calls} calls need your approval"),
        _ if are_all(QuestionKind::UnknownOutcome) => "Outcome unknown: sent, but no answer came".to_owned(),
        _ if are_all(QuestionKind::SessionLost) => {
            "A server session that this run changed is lost".to_owned()
        }
        _ if are_all(QuestionKind::ServerChanged) => "A server has changed since this run started".to_owned(),
        _ if are_all(QuestionKind::Review) => "This plan needs your review".to_owned(),
        _ if questions.iter().all(|question| Form::from_question(question).is_some()) => {
            "A server has a question for you".to_owned()
        }
        _ if are_all(QuestionKind::Question) => "The plan has a question for you".to_owned(),
        questions => format!("{questions} things need your decision"),
    }));
    let asked_at = questions.iter().filter_map(|question| question.asked_at).min();
    title + &asked_at.map(|time| dim(format!(" · asked {}", format_age(time)))).unwrap_or_default()
}

/// `time` is in microseconds since the Unix epoch.
fn format_age(time: u64) -> String {
    match Duration::from_micros(Timestamp::now().as_microsecond().cast_unsigned().saturating_sub(time)) {
        age if age < Duration::from_mins(1) => "just now".to_owned(),
        age => format!("{} ago", indicatif::HumanDuration(age)),
    }
}

/// Formats all `questions`, and similar calls as a table. Reasons that equal the previous ones are omitted.
pub fn format_batch(questions: &[Question], display: ValueDisplay<'_>, with_ids: bool) -> Vec<String> {
    let get_label = |index: usize, question: &Question| match questions.len() {
        _ if with_ids => text::escape_line(&question.id),
        1 => String::new(),
        _ => format!("{}.", index + 1),
    };
    let mut lines = vec![format_heading(questions)];
    let mut previous_reasons = Vec::new();
    for rows in batch_table::group_questions(questions, get_label) {
        let mut table = batch_table::format_table(&rows, display);
        let card_count = if table.is_some() { 1 } else { rows.len() };
        for Row { question, label, .. } in rows.iter().take(card_count) {
            let label = if label.is_empty() { String::new() } else { dim(label) + " " };
            let format_card = || format_question(question, &label, &get_editable_text(question), display);
            lines.extend(table.take().unwrap_or_else(format_card));
            let reasons = format_reasons(question);
            if reasons != previous_reasons {
                lines.extend_from_slice(&reasons);
                previous_reasons = reasons;
            }
        }
    }
    lines
}

/// Formats the approved calls that have not been sent yet. It is empty if there are none.
pub fn format_queued_calls(queued: &[DecisionRecord]) -> Vec<String> {
    if queued.is_empty() {
        return Vec::new();
    }
    let title = format!("Approved and queued, not sent yet: {}", text::format_count(queued.len(), "call"));
    let mut lines = vec![yellow(title)];
    lines.extend(queued.iter().take(MAX_LISTED_QUEUED_CALLS).map(|record| {
        let (tool, width) = (record.tool.as_deref().unwrap_or_default(), output::get_width() - 2);
        format!("  {}", call::format_call(tool, record.args.get(), CallState::Waiting, "queued", width))
    }));
    if let omitted_count @ 1.. = queued.len().saturating_sub(MAX_LISTED_QUEUED_CALLS) {
        lines.push(dim(format!("  … and {}", text::format_count(omitted_count, "more call"))));
    }
    lines.push(String::new());
    lines
}

/// Returns the call's arguments as JSON, the plan under review, or the text of `ask_user`.
pub fn get_editable_text(question: &Question) -> String {
    let json = question.args.get();
    let arguments = call::parse_arguments(json);
    match (question.kind, arguments.as_deref()) {
        (QuestionKind::Question | QuestionKind::Review, Some([(_, value)])) => value.to_str(),
        (_, Some(arguments)) => {
            let line = |(name, value): &(String, _)| {
                format!("  {}: {}", serde_json::Value::from(name.as_str()), call::to_json(value))
            };
            format!("{{\n{}\n}}\n", arguments.iter().map(line).collect::<Vec<_>>().join(",\n"))
        }
        (_, None) => json.to_owned(),
    }
}

/// Formats `question` with `editable_text`, which is the original or an edited version.
pub fn format_question(
    question: &Question,
    label: &str,
    editable_text: &str,
    display: ValueDisplay<'_>,
) -> Vec<String> {
    let width = output::get_width();
    let location = question.line.map(|line| dim(format!("  line {line}"))).unwrap_or_default();
    let format_title = |name: &str| {
        let max_width = width.saturating_sub(measure_text_width(label) + 14).max(8);
        format!("  {label}{}{location}", bold(text::wrap_lines(name, max_width).join("\n    ")))
    };
    let mut lines = vec![String::new()];
    match question.kind {
        QuestionKind::Review => {
            lines.push(format_title("plan"));
            lines.extend(
                editable_text
                    .lines()
                    .zip(1..)
                    .flat_map(|(line, number)| plan_format::format_numbered_line(number, line, width)),
            );
        }
        QuestionKind::Question if let Some(form) = Form::from_question(question) => {
            lines.push(format_title(question.tool.as_deref().unwrap_or_default()));
            lines.extend(format_block(&form.question, ValueDisplay::Full, width));
            lines.extend(form.format_fields(width));
        }
        QuestionKind::Question => {
            lines.push(format_title("ask_user"));
            lines.extend(format_block(editable_text, ValueDisplay::Full, width));
        }
        QuestionKind::Approval
        | QuestionKind::UnknownOutcome
        | QuestionKind::SessionLost
        | QuestionKind::ServerChanged => {
            lines.push(format_title(question.tool.as_deref().unwrap_or_default()));
            match call::parse_arguments(editable_text) {
                Some(arguments) if arguments.is_empty() => lines.push(dim("    no arguments")),
                Some(arguments) => {
                    lines.extend(
                        arguments
                            .iter()
                            .flat_map(|(name, value)| format_argument(name, value, display, width)),
                    );
                }
                None => lines.extend(format_block(editable_text, display, width)),
            }
        }
    }
    lines
}

pub fn format_reasons(question: &Question) -> Vec<String> {
    let sentences = std::iter::once(&question.reason).chain(&question.origins);
    sentences.flat_map(|sentence| text::wrap_with_prefix(sentence, "    · ", output::get_width())).collect()
}

/// Formats the shell commands that decide `questions`, each with a description.
pub fn format_commands(cx: &Context, run: &str, questions: &[Question]) -> Vec<String> {
    let mut lines = Vec::new();
    let mut add_command = |purpose: &str, arguments: &[&[&str]]| {
        lines.extend([dim(purpose), format!("  {}", cyan(cx.format_command(arguments.concat())))]);
    };
    let approvable =
        |question: &&Question| matches!(question.kind, QuestionKind::Approval | QuestionKind::Review);
    let ids: Vec<_> = questions.iter().filter(approvable).map(|question| question.id.as_str()).collect();
    if !ids.is_empty() {
        let purpose = if questions.iter().any(|question| question.kind == QuestionKind::Approval) {
            "To continue (`skip` leaves a call out; `deny` refuses, with an optional --note):"
        } else {
            "To continue (`deny` refuses, with an optional --note):"
        };
        add_command(
            purpose,
            &[&["approve", run], if ids.len() > MAX_COMMAND_IDS { &["--all"] } else { &ids }],
        );
    }
    for question in questions {
        let resolve = ["resolve", run, &question.id];
        match question.kind {
            QuestionKind::Question if let Some(form) = Form::from_question(question) => {
                add_command(
                    "To answer (`null` declines):",
                    &[&resolve, &["--value", &form.format_template()]],
                );
            }
            QuestionKind::Question => add_command("To answer:", &[&resolve, &["--value", "\"YOUR ANSWER\""]]),
            QuestionKind::UnknownOutcome => {
                add_command("If it took effect, give its result as JSON:", &[&resolve, &["--value", "null"]]);
                add_command("If it did not, send it again:", &[&resolve, &["--retry"]]);
            }
            QuestionKind::SessionLost => {
                let approve = ["approve", run, &question.id];
                add_command("To continue in a new session (`deny` refuses):", &[&approve]);
                add_command(
                    "To continue, and save that this server keeps no state:",
                    &[&approve, &["--stateless"]],
                );
            }
            QuestionKind::ServerChanged => {
                add_command(
                    "To continue with the changed server (`deny` refuses):",
                    &[&["approve", run, &question.id]],
                );
            }
            QuestionKind::Approval | QuestionKind::Review => {}
        }
    }
    lines
}

/// Formats a short value inline as JSON, and a long one as a block. A long string is shown without quotes.
pub fn format_argument(
    name: &str,
    value: &planrail::plan::Value,
    display: ValueDisplay<'_>,
    width: usize,
) -> Vec<String> {
    let json = call::to_json(value);
    let multiline_text = value.as_str().filter(|text| text.contains('\n'));
    if multiline_text.is_none() && json.len() <= 4 * width {
        let line = format!("    {} = {}", cyan(text::escape_line(name)), text::escape_line(&json));
        if measure_text_width(&line) <= width {
            return vec![line];
        }
    }
    let name = cyan(text::wrap_lines(name, width.saturating_sub(8)).join("\n    "));
    [vec![format!("    {name} =")], format_block(value.as_str().unwrap_or(&json), display, width)].concat()
}

fn format_block(text: &str, display: ValueDisplay<'_>, width: usize) -> Vec<String> {
    let mut rows = Vec::new();
    for line in text.split('\n') {
        // The margin distinguishes a new line of the value from a wrapped row.
        let margins = std::iter::once("│").chain(std::iter::repeat("┆"));
        let wrapped = margins.zip(text::wrap_lines(line, width.saturating_sub(8)));
        rows.extend(wrapped.map(|(margin, row)| format!("      {} {row}", dim(margin))));
    }
    if let ValueDisplay::Folded(hint) = display
        && let hidden_count @ 2.. = rows.len().saturating_sub(HEAD_ROWS + TAIL_ROWS)
    {
        let fold = yellow(format!("      … {} not shown: {hint}", text::format_count(hidden_count, "line")));
        rows.splice(HEAD_ROWS..HEAD_ROWS + hidden_count, [fold]);
    }
    rows
}
