//! What a name's value depends on, which decides what a new plan may take from an old one.

use std::collections::BTreeSet;
use std::sync::Arc;

use crate::check::ensure_sufficient_stack;
use crate::program::{Expr, Name, Span, Stmt, StmtKind};

/// The names that some code reads and the calls that it makes.
#[derive(Default)]
pub struct Slice {
    pub names: BTreeSet<Name>,
    pub sites: BTreeSet<Span>,
}

impl Slice {
    /// The calls that `outputs` depend on when `body` ends, and the names that they need from before it.
    /// With `None`, everything that `body` does.
    pub fn from_body(body: &[Arc<Stmt>], outputs: Option<BTreeSet<Name>>) -> Self {
        let everything = outputs.is_none();
        let mut slice = Self { names: outputs.unwrap_or_default(), sites: BTreeSet::new() };
        for stmt in body.iter().rev() {
            if everything || !stmt.effects.assigns.is_disjoint(&slice.names) {
                if let StmtKind::Assign(name, _) = &stmt.kind {
                    slice.names.remove(name);
                }
                slice.add_block(std::slice::from_ref(stmt));
            }
        }
        slice
    }

    /// The names whose values may reflect work that was never done, given the first statement that failed.
    ///
    /// The walker continues past a failure, so `send(m)` and then `sent.append(m)` lists a mail that was not sent.
    /// Only a plain assignment from sound names, with no write between the failure and it, is sound.
    pub fn find_unsound_names(body: &[Arc<Stmt>], failed: u32) -> BTreeSet<Name> {
        let (mut unsound, mut wrote) = (BTreeSet::new(), false);
        for stmt in body.iter().skip(failed as usize) {
            wrote |= stmt.effects.has_writes();
            let reads = Self::from_body(std::slice::from_ref(stmt), None).names;
            match stmt.kind {
                StmtKind::Assign(name, _)
                    if !wrote && reads.is_disjoint(&unsound) && stmt.effects.assigns.len() == 1 =>
                {
                    _ = unsound.remove(&name)
                }
                _ => unsound.extend(&stmt.effects.assigns),
            }
        }
        unsound
    }

    fn add_block(&mut self, block: &[Arc<Stmt>]) {
        for stmt in block {
            stmt.get_operand().into_iter().for_each(|operand| self.add_expr(operand));
            stmt.list_blocks()
                .into_iter()
                .for_each(|block| ensure_sufficient_stack(|| self.add_block(block)));
        }
    }

    fn add_expr(&mut self, expr: &Expr) {
        match expr {
            Expr::Call(site) => _ = self.sites.insert(site.span),
            Expr::Block(block, _) => ensure_sufficient_stack(|| self.add_block(block)),
            _ => expr.visit_names(|name| _ = self.names.insert(name)),
        }
        expr.get_operands().iter().for_each(|operand| ensure_sufficient_stack(|| self.add_expr(operand)));
    }
}
