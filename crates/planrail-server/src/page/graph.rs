//! The dependency graph of a plan's steps, and its rendering in Mermaid.

use std::collections::BTreeSet;

use planrail::{PlanReport, Report, StepReport, StepState};

const MAX_LABEL_CHARS: usize = 60;

const CLASS_STYLES: [(&str, &str); 5] = [
    ("done", "stroke:#1a8a54,stroke-width:2px"),
    ("running", "stroke:#3563e9,stroke-width:2px"),
    ("waiting", "stroke:#c77700,stroke-width:2px"),
    ("failed", "stroke:#d5304a,stroke-width:2px"),
    ("idle", "stroke:#888888,stroke-dasharray:4"),
];

/// Renders each of a run's plans as a flowchart. A solid arrow is data, a dotted one is order, and a hexagon is a write.
pub fn render_mermaid(report: &Report) -> String {
    let mut lines = vec!["flowchart LR".to_owned()];
    lines.extend(report.plans.iter().filter(|plan| !plan.steps.is_empty()).flat_map(render_subgraph));
    lines.extend(CLASS_STYLES.map(|(name, style)| format!("  classDef {name} {style}")));
    lines.join("\n") + "\n"
}

/// Returns the edges that `needs` omits: a write follows every earlier step, and every later step follows the write.
/// Transitively implied edges are left out, so there are at most two per step.
pub(super) fn find_order_edges(steps: &[StepReport]) -> Vec<(usize, usize)> {
    let (mut edges, mut last_write) = (Vec::new(), None);
    // The steps that have no successor yet.
    let mut sinks = BTreeSet::new();
    for (index, step) in steps.iter().enumerate() {
        for dependency in &step.needs {
            sinks.remove(dependency);
        }
        if step.write {
            edges.extend(std::mem::take(&mut sinks).into_iter().map(|sink| (sink, index)));
            last_write = Some(index);
        } else if let Some(write) =
            last_write.filter(|write| step.needs.iter().all(|dependency| dependency < write))
        {
            edges.push((write, index));
            sinks.remove(&write);
        }
        sinks.insert(index);
    }
    edges
}

fn render_subgraph(plan: &PlanReport) -> Vec<String> {
    let format_id = |index: usize| format!("p{}s{index}", plan.revision);
    let mut lines = vec![format!("  subgraph p{0}[\"Plan {0}\"]", plan.revision)];
    for (index, step) in plan.steps.iter().enumerate() {
        let name = step.id.as_deref().map_or_else(|| format!("line {}", step.line), escape_label);
        let (open, close) = if step.write { ("{{", "}}") } else { ("(", ")") };
        let (id, tool, class) = (format_id(index), escape_label(&step.tool), get_class(step.state));
        lines.push(format!("    {id}{open}\"{name}: {tool}\"{close}:::{class}"));
        lines.extend(step.needs.iter().map(|dependency| format!("    {} --> {id}", format_id(*dependency))));
    }
    lines.extend(
        find_order_edges(&plan.steps)
            .into_iter()
            .map(|(from, to)| format!("    {} -.-> {}", format_id(from), format_id(to))),
    );
    lines.push("  end".to_owned());
    lines
}

fn get_class(state: StepState) -> &'static str {
    match state {
        StepState::Done | StepState::Kept | StepState::Reused => "done",
        StepState::Running => "running",
        StepState::Waiting => "waiting",
        StepState::Failed => "failed",
        StepState::Planned | StepState::Skipped | StepState::Replaced => "idle",
    }
}

/// Mermaid interprets HTML, Markdown and directives in a label, so all but a few safe characters are escaped.
fn escape_label(name: &str) -> String {
    let escape_char = |character: char| match character {
        _ if character.is_alphanumeric() || matches!(character, ' ' | '.' | '-' | '_') => {
            character.to_string()
        }
        _ if character.is_ascii_graphic() => format!("#{};", u32::from(character)),
        _ => format!("U+{:04X}", u32::from(character)),
    };
    name.chars().take(MAX_LABEL_CHARS).map(escape_char).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn assert_order_edges(steps: &[(bool, &[usize])], expected: &[(usize, usize)]) {
        let make_step = |&(write, needs): &(bool, &[usize])| StepReport {
            id: None,
            intent: None,
            line: 1,
            text: String::new(),
            tool: String::new(),
            write,
            needs: needs.to_vec(),
            state: StepState::Planned,
        };
        assert_eq!(find_order_edges(&steps.iter().map(make_step).collect::<Vec<_>>()), expected);
    }

    #[test]
    fn write_follows_reads_that_it_does_not_depend_on() {
        assert_order_edges(&[(false, &[]), (false, &[0]), (false, &[]), (true, &[2])], &[(1, 3)]);
    }

    #[test]
    fn steps_after_write_have_no_redundant_edges() {
        assert_order_edges(
            &[(true, &[]), (false, &[]), (false, &[1]), (false, &[0]), (true, &[])],
            &[(0, 1), (2, 4), (3, 4)],
        );
    }

    #[test]
    fn label_escapes_mermaid_syntax() {
        assert_eq!(escape_label("a\"]\n<b>%%`é\u{202e}"), "a#34;#93;U+000A#60;b#62;#37;#37;#96;éU+202E");
    }
}
