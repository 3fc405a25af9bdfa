//! Merges the plans of a run into the source of one saved plan.
//!
//! Nothing here proves that the result does what the run did. The caller must test that.

mod goal;
mod params;
mod uses;

use std::collections::HashSet;

pub use self::params::{Parameterized, parameterize};
use crate::program::Span;
use crate::syntax::ast::{Stmt, StmtKind};
use crate::syntax::parse_statements;

/// One of a run's plans.
pub struct Part<'a> {
    pub source: &'a str,
    /// The names that it started with.
    pub given: &'a [String],
    /// Where it failed, if a step did.
    pub failed: Option<Span>,
}

/// One plan out of several: of each earlier one, all that came before its end and whatever else a later one uses.
pub fn join(parts: &[Part]) -> Option<String> {
    let (mut texts, mut needed) = (Vec::new(), HashSet::<String>::new());
    for (later, part) in parts.iter().rev().enumerate() {
        let stmts = parse_statements(part.source).ok()?;
        let started =
            |index: Span| stmts.partition_point(|stmt| stmt.span.start <= index.start).saturating_sub(1);
        let returned = stmts.iter().position(|stmt| matches!(stmt.kind, StmtKind::Return(_)));
        let ended = part.failed.map(started).into_iter().chain(returned).min().unwrap_or(stmts.len());
        let mut rest = part.source;
        for (index, stmt) in stmts.iter().enumerate().rev() {
            let (before, text) = rest.split_at_checked(find_comment_start(rest, stmt))?;
            rest = before;
            let mut binds_needed = false;
            stmt.visit_bound_names(&mut |name| binds_needed |= needed.contains(name));
            if later == 0 || index < ended || binds_needed || matches!(stmt.kind, StmtKind::Import(_)) {
                if let StmtKind::Assign { targets, .. } = &stmt.kind {
                    targets
                        .iter()
                        .for_each(|target| target.visit_bound_names(&mut |name| _ = needed.remove(name)));
                }
                needed.extend(list_free_names(stmt));
                texts.push(text.trim_end());
            }
        }
        needed.retain(|name| part.given.contains(name));
    }
    texts.reverse();
    Some(texts.join("\n"))
}

fn find_comment_start(source: &str, stmt: &Stmt) -> usize {
    let before = source.get(..stmt.span.range().start).unwrap_or_default();
    let comments = before.split_inclusive('\n').rev().take_while(|line| line.starts_with('#'));
    before.len() - comments.map(str::len).sum::<usize>()
}

fn list_free_names(stmt: &Stmt) -> Vec<String> {
    let mut names = Vec::new();
    stmt.walk_exprs(&mut |_, expr| names.extend(expr.name().map(str::to_owned)));
    if let StmtKind::Assign { targets, .. } = &stmt.kind {
        let mut take = |bound: &str| {
            drop(names.iter().position(|name| name == bound).map(|index| names.swap_remove(index)))
        };
        targets.iter().for_each(|target| target.visit_bound_names(&mut take));
    }
    names
}
