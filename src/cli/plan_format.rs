//! Formats a plan's source, its steps and its cost estimate.

use planrail::{Estimate, StepReport};
use serde::Deserialize;
use serde_json::value::RawValue;

use super::output::{self, bold, dim, yellow};
use super::{call, text};

/// Wraps `line` to `width`, with its line number in the margin.
pub fn format_numbered_line(number: usize, line: &str, width: usize) -> Vec<String> {
    let numbers = std::iter::once(number.to_string()).chain(std::iter::repeat(String::new()));
    let rows = text::wrap_lines(line, width.saturating_sub(7));
    numbers.zip(rows).map(|(number, row)| format!("{} {row}", dim(format!("{number:>4} │")))).collect()
}

/// Formats a step as `id: call` on one line. A JSON step is converted to call syntax.
pub fn format_step(step: &StepReport) -> String {
    #[derive(Deserialize)]
    struct JsonStep {
        tool: String,
        args: Box<RawValue>,
    }
    let call = match serde_json::from_str(&step.text) {
        Ok(JsonStep { tool, args }) => format!("{tool}({})", call::format_keyword_arguments(args.get())),
        Err(_) if step.text.starts_with(['{', '"']) => {
            format!("{}  {}", step.tool, step.intent.as_deref().unwrap_or_default())
        }
        Err(_) => step.text.lines().map(str::trim).collect::<Vec<_>>().join(" "),
    };
    step.id.iter().fold(call, |call, id| format!("{id}: {call}"))
}

/// Formats the steps, each with its dependencies.
pub fn format_step_table(steps: &[StepReport]) -> Vec<String> {
    let format_row = |(step, number): (&StepReport, usize)| {
        let effect = if step.write { yellow("write") } else { dim("read ") };
        let dependencies = if step.needs.is_empty() {
            String::new()
        } else {
            format!("  after {}", join_step_numbers(&step.needs, ", "))
        };
        let (source, dependencies) = (
            text::truncate_line(&format_step(step), output::get_width() * 2 / 3),
            text::truncate_line(&dependencies, output::get_width() / 5),
        );
        format!("{} {effect} {source}{}", dim(format!("{number:>4}")), dim(dependencies))
    };
    steps.iter().zip(1..).map(format_row).collect()
}

pub fn format_estimate(estimate: &Estimate) -> Vec<String> {
    let Estimate {
        model_calls,
        tool_calls,
        at_least,
        tokens_in,
        critical_path,
        react_rounds,
        react_tokens_in,
    } = estimate;
    let (tools, models) =
        (text::format_count(*tool_calls, "tool call"), text::format_count(*model_calls, "model call"));
    let at_least = if *at_least { "at least " } else { "" };
    let mut lines = vec![format!(
        "{} {at_least}{tools} and {models}, about {} in",
        bold("Estimate"),
        text::format_count(*tokens_in, "token")
    )];
    if critical_path.len() > 1 {
        let path = text::truncate_line(&join_step_numbers(critical_path, " → "), 60);
        lines.push(dim(format!(
            "         the longest chain is {}: {path}",
            text::format_count(critical_path.len(), "step")
        )));
    }
    let (rounds, tokens) =
        (text::format_count(*react_rounds, "model call"), text::format_count(*react_tokens_in, "token"));
    lines.push(dim(format!("         one call at a time (ReAct): {at_least}{rounds}, about {tokens} in")));
    lines
}

fn join_step_numbers(steps: &[usize], separator: &str) -> String {
    steps.iter().map(|step| (step + 1).to_string()).collect::<Vec<_>>().join(separator)
}
