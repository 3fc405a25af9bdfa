//! What one tool's `allow` setting covers, for hosts that ask outside a run.

use std::collections::BTreeSet;
use std::sync::Arc;

use planrail_lang::program::{Expr, Name, Stmt, StmtKind};
use planrail_lang::{Catalog, Effect, Input, Predicate, Tool, ToolSpec, Value};

use super::{is_satisfied, is_write};
use crate::settings::{Allow, ToolSettings};

impl ToolSettings {
    /// Whether these settings can let a call run without approval. Labels are the run's to check.
    pub fn permits_call(&self, spec: &ToolSpec, args_json: &str) -> bool {
        match &self.allow {
            _ if !is_write(spec, self) => true,
            Some(Allow::When(expression)) => {
                let catalog = Catalog::new(vec![(spec.clone(), Effect::Write)]);
                let evaluate = |tool: &Tool| {
                    Some(is_satisfied(
                        &Predicate::from_allow_condition(expression, tool).ok()?,
                        tool,
                        &Value::from_json(args_json).ok()?,
                    ))
                };
                catalog.tools().first().and_then(|tool| evaluate(tool)) == Some(true)
            }
            allow => *allow == Some(Allow::Flag(true)),
        }
    }

    /// The arguments that the `allow` expression never reads. `None` unless a valid expression applies to the tool.
    pub fn list_free_arguments(&self, tool: &Tool) -> Option<Vec<String>> {
        let Some(Allow::When(expression)) = self.allow.as_ref().filter(|_| tool.effect.is_write()) else {
            return None;
        };
        let predicate = Predicate::from_allow_condition(expression, tool).ok()?;
        let read_arguments = list_read_arguments(&predicate);
        let free_arguments = predicate.inputs.iter().filter_map(|(input, _)| match input {
            Input::Argument(argument) if !read_arguments.contains(&&**argument) => Some(argument.clone()),
            _ => None,
        });
        Some(free_arguments.collect())
    }
}

/// The arguments that the `allow` expression `predicate` reads.
pub(super) fn list_read_arguments(predicate: &Predicate) -> Vec<&str> {
    let mut read_names = BTreeSet::new();
    collect_block_reads(&predicate.body, &mut read_names);
    let arguments = predicate.inputs.iter().filter_map(|(input, name)| match input {
        Input::Argument(argument) if read_names.contains(name) => Some(argument.as_str()),
        _ => None,
    });
    arguments.collect()
}

fn collect_block_reads(block: &[Arc<Stmt>], names: &mut BTreeSet<Name>) {
    for statement in block {
        match &statement.kind {
            StmtKind::Assign(_, value) | StmtKind::Eval(value) => collect_reads(value, names),
            StmtKind::If { condition, then, otherwise, .. } => {
                collect_reads(condition, names);
                collect_block_reads(then, names);
                collect_block_reads(otherwise, names);
            }
            StmtKind::For { items, body, .. } => {
                collect_reads(items, names);
                collect_block_reads(body, names);
            }
            // No expression lowers to the other statements with a read in them.
            _ => {}
        }
    }
}

fn collect_reads(expression: &Expr, names: &mut BTreeSet<Name>) {
    match expression {
        Expr::Name(name) => _ = names.insert(*name),
        Expr::Op(operation) => operation.args.iter().for_each(|argument| collect_reads(argument, names)),
        Expr::Block(block, result) => {
            collect_block_reads(block, names);
            names.insert(*result);
        }
        _ => {}
    }
}
