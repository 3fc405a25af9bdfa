//! Describes suspect results. The text names tools, lines and known paging fields, and never quotes a result.

use planrail_lang::{Catalog, Suspect, Suspicion};

const MAX_LISTED_SUSPECTS: usize = 5;

/// One clause for each of the first `suspects`.
pub fn describe_suspects(catalog: &Catalog, suspects: &[Suspect]) -> Vec<String> {
    suspects.iter().take(MAX_LISTED_SUSPECTS).map(|suspect| describe_suspect(catalog, suspect)).collect()
}

/// For the planner: one line for each suspect, then one line of advice for each kind.
pub fn format_with_advice(catalog: &Catalog, suspects: &[Suspect]) -> String {
    let mut advice: Vec<_> = suspects.iter().map(|suspect| get_advice(&suspect.suspicion)).collect();
    advice.dedup();
    let lines =
        describe_suspects(catalog, suspects).into_iter().map(|clause| format!("Suspect: {clause}.\n"));
    lines.chain(advice.iter().map(|line| format!("{line}\n"))).collect()
}

fn describe_suspect(catalog: &Catalog, Suspect { source, suspicion }: &Suspect) -> String {
    let tool = catalog.find(&format!("{}.{}", source.server, source.tool));
    let call = format!("`{}` on line {}", tool.map_or(&*source.tool, |tool| &tool.name), source.line);
    match suspicion {
        Suspicion::Partial { field: Some(field) } => {
            format!("{call} says in `{field}` that there are more rows, and the plan never reads that field")
        }
        Suspicion::Partial { field: None } => {
            format!("{call} has a notice that rows were left out, or has reached its row limit")
        }
        Suspicion::TextAsRows => {
            format!("{call} gave text, and the plan counts or iterates its characters")
        }
        Suspicion::RecordAsRows => {
            format!("{call} gave one record, and the plan counts or iterates its keys")
        }
        Suspicion::WrongType => format!("{call} gave another type than its known shape has"),
        Suspicion::WrongFields => format!("{call} gave fields or items that differ from its known shape"),
    }
}

fn get_advice(suspicion: &Suspicion) -> &'static str {
    match suspicion {
        Suspicion::Partial { field: Some(_) } => {
            "Fetch the other pages, or read that field if one page is enough."
        }
        Suspicion::Partial { field: None } => {
            "Fetch the other rows or narrow the query. If these rows are enough, compare len(result) with the limit."
        }
        Suspicion::TextAsRows => {
            "Parse the text or pass it to ask. If its characters are meant, use str(result)."
        }
        Suspicion::RecordAsRows => {
            "Take the field that holds the rows. If the keys are meant, use result.keys()."
        }
        Suspicion::WrongType | Suspicion::WrongFields => {
            "Look at the result with replan before relying on it."
        }
    }
}
