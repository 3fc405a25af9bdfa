//! Summarizes similar calls: their common arguments once, and those that differ in a table.

use std::collections::HashMap;

use console::{Alignment, measure_text_width, pad_str};
use planrail::plan::Value;
use planrail::{Question, QuestionKind};

use super::output::{self, bold, cyan, dim, yellow};
use super::question::{self, ValueDisplay};
use super::{call, text};

/// A batch of fewer calls shows each one in full.
const MIN_BATCH_SIZE: usize = 6;
const MIN_TABLE_ROWS: usize = 3;
const MAX_FOLDED_ROWS: usize = 40;
const MIN_COLUMN_WIDTH: usize = 8;
const COLUMN_GAP: &str = "  ";
const MARGIN: &str = "    ";

/// A question, the text that identifies it to the user, and its parsed arguments.
pub struct Row<'a> {
    pub question: &'a Question,
    pub label: String,
    arguments: Vec<(String, Value)>,
}

/// Groups the approvals of a large batch that differ only in their arguments' values, in order of first occurrence.
pub fn group_questions(
    questions: &[Question],
    get_label: impl Fn(usize, &Question) -> String,
) -> Vec<Vec<Row<'_>>> {
    let (mut groups, mut group_indexes) = (Vec::<Vec<Row>>::new(), HashMap::new());
    for (index, question) in questions.iter().enumerate() {
        let Question { kind, tool, args, reason, origins, .. } = question;
        let arguments = call::parse_arguments(args.get()).unwrap_or_default();
        let names: Vec<_> = arguments.iter().map(|(name, _)| name.clone()).collect();
        let group_index = match kind {
            QuestionKind::Approval if questions.len() >= MIN_BATCH_SIZE => {
                *group_indexes.entry((tool, names, reason, origins)).or_insert(groups.len())
            }
            _ => groups.len(),
        };
        let row = Row { question, label: get_label(index, question), arguments };
        match groups.get_mut(group_index) {
            Some(group) => group.push(row),
            None => groups.push(vec![row]),
        }
    }
    groups
}

/// Returns `None` if there are too few `rows`, or if the table cannot show as much as `display` requires.
pub fn format_table(rows: &[Row], display: ValueDisplay<'_>) -> Option<Vec<String>> {
    let first = rows.first().filter(|_| rows.len() >= MIN_TABLE_ROWS)?;
    let width = output::get_width();
    let title = bold(text::truncate_line(first.question.tool.as_deref().unwrap_or_default(), width / 2));
    let mut lines =
        vec![String::new(), format!("  {title}  {}", dim(text::format_count(rows.len(), "call")))];

    // Each column starts with its header.
    let labels = std::iter::once(String::new()).chain(rows.iter().map(|row| row.label.clone()));
    let mut columns: Vec<Vec<String>> = vec![labels.collect()];
    for (index, (name, value)) in first.arguments.iter().enumerate() {
        let cells = rows.iter().filter_map(|row| Some(call::to_json(&row.arguments.get(index)?.1)));
        let cells: Vec<_> = cells.collect();
        if cells.iter().all(|cell| Some(cell) == cells.first()) {
            lines.extend(question::format_argument(name, value, display, width));
        } else {
            columns.push(std::iter::once(name.clone()).chain(cells).collect());
        }
    }
    let row_count =
        if let ValueDisplay::Folded(_) = display { rows.len().min(MAX_FOLDED_ROWS) } else { rows.len() };
    for column in &mut columns {
        column.truncate(row_count + 1);
        column.iter_mut().for_each(|cell| *cell = text::truncate_line(cell, width));
    }
    let measure =
        |column: &Vec<String>| column.iter().map(|cell| measure_text_width(cell)).max().unwrap_or(0);
    let full_widths: Vec<_> = columns.iter().map(measure).collect();
    let widths =
        fit_columns(&full_widths, width.saturating_sub(MARGIN.len() + COLUMN_GAP.len() * columns.len()))?;
    let mut omissions = Vec::from_iter((widths != full_widths).then(|| "the ends of long values".to_owned()));
    omissions
        .extend((row_count < rows.len()).then(|| text::format_count(rows.len() - row_count, "more call")));

    for row_index in 0..=row_count {
        let cells = columns.iter().zip(&widths).enumerate().map(|(column_index, (column, width))| {
            let cell = column.get(row_index).map_or("", String::as_str);
            let cell = pad_str(cell, *width, Alignment::Left, Some("…"));
            let cell = if column_index + 1 == columns.len() { cell.trim_end() } else { &cell }.to_owned();
            match (row_index, column_index) {
                (_, 0) => dim(cell),
                (0, _) => cyan(cell),
                _ => cell,
            }
        });
        lines.push(format!("{MARGIN}{}", cells.collect::<Vec<_>>().join(COLUMN_GAP)));
    }
    match display {
        _ if omissions.is_empty() => {}
        ValueDisplay::Folded(hint) => {
            lines.push(yellow(format!("{MARGIN}… not shown, {}: {hint}", omissions.join(" and "))))
        }
        ValueDisplay::Full => return None,
    }
    Some(lines)
}

/// Narrows the widest columns until all fit in `total_width`. The first column, of labels, keeps its width.
fn fit_columns(full_widths: &[usize], total_width: usize) -> Option<Vec<usize>> {
    (MIN_COLUMN_WIDTH..=total_width).rev().find_map(|max_width| {
        let limit = |(index, width): (usize, &usize)| if index == 0 { *width } else { max_width.min(*width) };
        let widths: Vec<_> = full_widths.iter().enumerate().map(limit).collect();
        (widths.iter().sum::<usize>() <= total_width).then_some(widths)
    })
}
