//! The range of statements in which each name of one top-level statement occurs.
//!
//! Lowering assigns each temporary before it reads it, so one that occurs only inside a block is dead outside it.

use std::collections::HashMap;
use std::ops::RangeInclusive;
use std::sync::Arc;

use crate::check::ensure_sufficient_stack;
use crate::program::{Expr, Name, Stmt, StmtKind};

/// Positions count the starts and ends of statements, in program order.
type Extent = RangeInclusive<u32>;

#[derive(Default)]
pub struct Lifetimes {
    position: u32,
    names: HashMap<Name, Extent>,
    /// By address.
    statements: HashMap<usize, Extent>,
    /// Each name with its last and first position, sorted.
    by_end: Vec<(u32, u32, Name)>,
}

impl Lifetimes {
    pub fn new(block: &[Arc<Stmt>]) -> Self {
        let mut lifetimes = Self::default();
        lifetimes.add_block(block);
        lifetimes.by_end = lifetimes.names.iter().map(|(name, it)| (*it.end(), *it.start(), *name)).collect();
        lifetimes.by_end.sort_unstable();
        lifetimes
    }

    pub fn has_name(&self, name: Name) -> bool {
        self.names.contains_key(&name)
    }

    /// Whether `name` occurs nowhere outside `block`.
    pub fn is_local(&self, name: Name, block: &[Arc<Stmt>]) -> bool {
        let extent = self.get_extent(block);
        self.names.get(&name).is_none_or(|own| extent.contains(own.start()) && extent.contains(own.end()))
    }

    /// The names that are local to `block` and occur for the last time in its statement `stmt`.
    pub fn list_dead_after(&self, stmt: &Arc<Stmt>, block: &[Arc<Stmt>]) -> Vec<Name> {
        let (extent, block_start) =
            (self.get_extent(std::slice::from_ref(stmt)), *self.get_extent(block).start());
        let first = self.by_end.partition_point(|(end, ..)| end < extent.start());
        let ending = self.by_end.iter().skip(first).take_while(|(end, ..)| end <= extent.end());
        ending.filter(|(_, start, _)| *start >= block_start).map(|(.., name)| *name).collect()
    }

    fn get_extent(&self, block: &[Arc<Stmt>]) -> Extent {
        let find = |stmt: Option<&Arc<Stmt>>| self.statements.get(&Arc::as_ptr(stmt?).addr());
        find(block.first()).map_or(0, |first| *first.start())
            ..=find(block.last()).map_or(0, |last| *last.end())
    }

    fn add_block(&mut self, block: &[Arc<Stmt>]) {
        for stmt in block {
            self.position += 1;
            let start = self.position;
            match &stmt.kind {
                StmtKind::Assign(name, _) | StmtKind::For { name, .. } => self.add_name(*name),
                StmtKind::Try { handlers, .. } => handlers
                    .iter()
                    .flat_map(|it| it.name.into_iter().chain(it.error))
                    .for_each(|it| self.add_name(it)),
                _ => {}
            }
            stmt.get_operand().into_iter().for_each(|operand| self.add_expr(operand));
            stmt.list_blocks()
                .into_iter()
                .for_each(|block| ensure_sufficient_stack(|| self.add_block(block)));
            self.statements.insert(Arc::as_ptr(stmt).addr(), start..=self.position);
        }
        self.position += 1;
    }

    fn add_expr(&mut self, expr: &Expr) {
        if let Expr::Block(block, _) = expr {
            ensure_sufficient_stack(|| self.add_block(block));
        }
        expr.get_operands().iter().for_each(|operand| ensure_sufficient_stack(|| self.add_expr(operand)));
        expr.visit_names(|name| self.add_name(name));
    }

    fn add_name(&mut self, name: Name) {
        let extent = self.names.entry(name).or_insert(self.position..=self.position);
        *extent = *extent.start()..=self.position;
    }
}
