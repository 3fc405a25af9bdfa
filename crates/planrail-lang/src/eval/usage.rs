//! Finds the reads whose results a program never uses.
//!
//! The analysis ignores statement order: a name is used if any used expression reads it.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use crate::Tool;
use crate::check::ensure_sufficient_stack;
use crate::program::{Callee, Expr, Name, Span, Stmt, StmtKind};

#[derive(Default)]
pub(super) struct ReadSites {
    pub all: BTreeSet<Span>,
    /// Each with its tool's index.
    pub unused: Vec<(Span, usize)>,
    /// The tools of all call sites, writes included.
    pub tools: Vec<Arc<Tool>>,
}

/// What receives an expression's value.
#[derive(Clone, Copy)]
enum Consumer {
    /// A condition, a loop, a call, a `raise` or a `print`.
    Program,
    Name(Name),
    Nothing,
}

#[derive(Default)]
struct Graph {
    used_names: Vec<Name>,
    /// For each name, the names that its assignments read.
    inputs: BTreeMap<Name, Vec<Name>>,
    reads: Vec<(Span, usize, Consumer)>,
    tools: Vec<Arc<Tool>>,
}

/// `outputs` are the names that are used after `body`.
pub(super) fn find_read_sites(body: &[Arc<Stmt>], outputs: impl IntoIterator<Item = Name>) -> ReadSites {
    let mut graph = Graph { used_names: outputs.into_iter().collect(), ..Graph::default() };
    graph.add_block(body);
    let mut used = BTreeSet::new();
    while let Some(name) = graph.used_names.pop() {
        used.insert(name);
        graph.used_names.extend(graph.inputs.remove(&name).into_iter().flatten());
    }
    let unused = graph.reads.iter().filter(|(.., consumer)| match consumer {
        Consumer::Program => false,
        Consumer::Name(name) => !used.contains(name),
        Consumer::Nothing => true,
    });
    ReadSites {
        all: graph.reads.iter().map(|(span, ..)| *span).collect(),
        unused: unused.map(|(span, tool, _)| (*span, *tool)).collect(),
        tools: graph.tools,
    }
}

impl Graph {
    fn add_block(&mut self, block: &[Arc<Stmt>]) {
        for stmt in block {
            let consumer = match stmt.kind {
                StmtKind::Assign(name, _) => Consumer::Name(name),
                StmtKind::Eval(_) => Consumer::Nothing,
                _ => Consumer::Program,
            };
            stmt.get_operand().into_iter().for_each(|operand| self.add_expr(operand, consumer));
            stmt.list_blocks()
                .into_iter()
                .for_each(|block| ensure_sufficient_stack(|| self.add_block(block)));
        }
    }

    fn add_expr(&mut self, expr: &Expr, consumer: Consumer) {
        expr.visit_names(|name| self.add_name(name, consumer));
        let operand_consumer = match expr {
            Expr::Call(site) => {
                if let Callee::Tool(tool) = &site.callee
                    && !tool.effect.is_write()
                {
                    self.reads.push((site.span, tool.index, consumer));
                }
                self.tools.extend_from_slice(site.callee.tools());
                Consumer::Program
            }
            Expr::Raise(_) => Consumer::Program,
            Expr::Block(block, _) => return ensure_sufficient_stack(|| self.add_block(block)),
            _ => consumer,
        };
        expr.get_operands()
            .iter()
            .for_each(|operand| ensure_sufficient_stack(|| self.add_expr(operand, operand_consumer)));
    }

    fn add_name(&mut self, name: Name, consumer: Consumer) {
        match consumer {
            Consumer::Program => self.used_names.push(name),
            Consumer::Name(target) => self.inputs.entry(target).or_default().push(name),
            Consumer::Nothing => {}
        }
    }
}
