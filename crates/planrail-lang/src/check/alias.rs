//! Gives persistent values Python's reference semantics.
//!
//! A mutation rebinds only the variable that it names. This pass finds the other variables that may contain the
//! same object, and marks those parts of them as stale. If there are any, the mutation also publishes the new
//! version to a log, and each read of a stale part refreshes it from that log. At the end of a top-level statement
//! all variables are refreshed, so no log outlives it.
//!
//! Objects are matched by identity at run time, so an imprecise analysis costs only time, parallelism and label
//! precision. A plan that shares nothing is unchanged.

mod expression;
mod facts;
mod lifetimes;
mod path;
mod transfer;
mod variables;

use std::collections::{BTreeSet, HashMap, HashSet};
use std::sync::Arc;

use self::facts::{AliasFacts, Annotation, LoopKey, ValueKind};
use self::lifetimes::Lifetimes;
use self::path::{Path, PathSegment};
use self::transfer::{ReadDepth, get_builtin_name};
pub(crate) use self::transfer::{is_mutation, returns_operand};
use super::ensure_sufficient_stack;
use super::flow::{Flow, Join, State};
use super::lower::{Statements, build_assign};
use crate::Diagnostic;
use crate::ops::Op;
use crate::program::{Block, Exit, Expr, Handler, Name, Operation, Stmt, StmtKind};

/// A loop that has not converged after this many passes has its links widened to escapes.
const MAX_PRECISE_PASSES: usize = 4;

#[derive(Default)]
pub struct AliasAnalysis {
    /// The names that outlive the top-level statement that assigns them.
    pub persistent_names: HashSet<Name>,
    flow: Flow<AliasFacts>,
    keys: Vec<Arc<str>>,
    key_indices: HashMap<Arc<str>, usize>,
    /// Includes every variable that has an escaped part.
    escaped_names: BTreeSet<Name>,
    has_default_dicts: bool,

    // The remaining fields describe the current top-level statement.
    last_name: u32,
    lifetimes: Lifetimes,
    /// Includes every variable that has a stale part.
    stale_names: BTreeSet<Name>,
    synthetic_variable_count: u32,
    /// Innermost last. `None` is a loop, and `Some` the state at the exits that end a block.
    exit_targets: Vec<Option<State<AliasFacts>>>,
    mutation_logs: Vec<Name>,
    /// The index in `mutation_logs` for each mutation, by address.
    log_indices: HashMap<usize, usize>,
    /// The fixed point of each loop, by address. An inner loop resumes from it, which avoids exponential time.
    loop_facts: HashMap<usize, Vec<(u32, AliasFacts)>>,
    errors: Vec<Diagnostic>,
}

impl AliasAnalysis {
    /// Declares the result of an earlier plan, which may share objects with any other.
    pub fn add_input(&mut self, name: Name) {
        self.assign_variable(name, AliasFacts { escaped: vec![Path::EMPTY], ..AliasFacts::fresh() });
    }

    /// Declares that no later statement reads `name`.
    pub fn remove_name(&mut self, name: Name) {
        self.persistent_names.remove(&name);
        self.release_variable(name);
    }

    /// Whether `name` is, or contains, a view of a container that has since been mutated.
    pub fn has_invalid_view(&self, name: Name) -> bool {
        self.flow.get(name.0).annotations.iter().any(Annotation::is_stale)
    }

    /// Rewrites the lowered form of one top-level statement. New names are allocated after `last_name`.
    pub fn rewrite(
        &mut self,
        statements: &[Arc<Stmt>],
        last_name: &mut u32,
    ) -> (Statements, Vec<Diagnostic>) {
        (self.last_name, self.lifetimes) = (*last_name, Lifetimes::new(statements));
        self.persistent_names.insert(Name::RESULT);
        let body = self.visit_block_catching_exits(statements);
        let epilogue = self.refresh_variables();
        self.release_variable(Name::RESULT);
        self.flow.clear_log();
        self.mutation_logs.clear();
        (self.log_indices, self.loop_facts) = Default::default();
        *last_name = self.last_name;
        let body = match epilogue.is_empty() {
            true => body,
            false => vec![Stmt::new(StmtKind::WithEpilogue { body: body.into(), epilogue: epilogue.into() })],
        };
        (body, std::mem::take(&mut self.errors))
    }

    fn refresh_variables(&mut self) -> Statements {
        let mut assignments = Statements::new();
        for name in std::mem::take(&mut self.stale_names) {
            let mut facts = self.flow.get(name.0).clone();
            let refreshed = self.refresh_operand(
                Expr::Name(name),
                &mut facts,
                ReadDepth::Deep { is_shallow_for_dict: false },
            );
            if self.persistent_names.contains(&name) && matches!(refreshed, Expr::Refresh(_)) {
                assignments.push(build_assign(name, refreshed));
            }
            let is_permanent = |annotation: &Annotation| {
                !annotation.is_stale() || annotation.path.iter().next_back() == Some(PathSegment::VIEW)
            };
            self.flow.update(name.0, |facts| facts.annotations.retain(is_permanent));
        }
        assignments
    }

    /// Visits a block that any exit from it ends.
    fn visit_block_catching_exits(&mut self, block: &[Arc<Stmt>]) -> Statements {
        self.exit_targets.push(Some(State::default()));
        let rewritten = self.visit_block(block);
        let exits = self.exit_targets.pop().flatten().unwrap_or_default();
        self.flow.merge(exits);
        rewritten
    }

    fn visit_block(&mut self, block: &[Arc<Stmt>]) -> Statements {
        let mut out = Statements::with_capacity(block.len());
        for stmt in block {
            ensure_sufficient_stack(|| self.visit_statement(stmt, &mut out));
            // No handler can read a name that is local to this block.
            if let StmtKind::Assign(name, value) = &stmt.kind
                && (self.persistent_names.contains(name)
                    || !self.lifetimes.is_local(*name, block)
                    || matches!(value, Expr::Op(operation) if is_mutation(&operation.op)))
            {
                self.flow.record_failure_point();
            }
            for name in self.lifetimes.list_dead_after(stmt, block) {
                if !self.persistent_names.contains(&name) {
                    self.release_variable(name);
                }
            }
        }
        out
    }

    fn visit_statement(&mut self, stmt: &Arc<Stmt>, out: &mut Statements) {
        let kind = match &stmt.kind {
            StmtKind::Assign(name, Expr::Op(operation)) if mutates_variable(operation, *name) => {
                return self.visit_mutation(*name, operation, out);
            }
            StmtKind::Assign(name, value) => {
                let (value, facts) = self.visit_expr(value);
                self.assign_variable(*name, facts);
                StmtKind::Assign(*name, value)
            }
            StmtKind::Eval(value) => StmtKind::Eval(self.visit_expr(value).0),
            StmtKind::Print(text) => StmtKind::Print(self.visit_expr(text).0),
            StmtKind::If { condition, then, otherwise, filter } => {
                let condition = self.visit_read(condition, ReadDepth::TopLevel(PathSegment::ANY)).0;
                let before = self.flow.get_state();
                let then = self.visit_block(then).into();
                let after = self.flow.get_state();
                self.flow.restore_state(&before);
                let otherwise = self.visit_block(otherwise).into();
                self.flow.merge(after);
                StmtKind::If { condition, then, otherwise, filter: *filter }
            }
            StmtKind::For { name, items: original, body, span, kind } => {
                let (items, facts) = self.visit_read(original, ReadDepth::TopLevel(PathSegment::ANY));
                let synthetic_variable_count = self.synthetic_variable_count;
                let source = self.push_synthetic_variable(facts);
                let body = self.visit_loop_body(stmt, *name, source, get_loop_key(original, source), body);
                self.truncate_synthetic_variables(synthetic_variable_count, &mut AliasFacts::default());
                StmtKind::For { name: *name, items, body, span: *span, kind: *kind }
            }
            StmtKind::Try { body, handlers, otherwise } => self.visit_try(body, handlers, otherwise),
            StmtKind::Exit(exit) => {
                self.visit_exit(*exit);
                StmtKind::Exit(*exit)
            }
            // Only this pass creates these.
            StmtKind::Outputs(_) | StmtKind::WithEpilogue { .. } => return out.push(stmt.clone()),
        };
        out.push(Stmt::new(kind));
    }

    fn visit_exit(&mut self, exit: Exit) {
        match self.exit_targets.iter_mut().rfind(|target| target.is_some() || exit != Exit::Return) {
            Some(Some(end)) => {
                self.flow.merge_into(end);
                self.flow.is_reachable = false;
            }
            _ => self.flow.leave_loop(exit == Exit::Break),
        }
    }

    /// Iterates to a fixed point. `source` has the items that the loop has not reached.
    fn visit_loop_body(
        &mut self,
        stmt: &Arc<Stmt>,
        name: Name,
        source: Name,
        loop_key: Option<LoopKey>,
        body: &Block,
    ) -> Block {
        let (address, entry) = (Arc::as_ptr(body).addr(), self.flow.get_state());
        for (name, facts) in self.loop_facts.remove(&address).unwrap_or_default() {
            self.flow.update(name, |current| current.join(&facts));
        }
        let mut head = self.flow.get_state();
        let is_variable_local = !self.persistent_names.contains(&name)
            && self.lifetimes.is_local(name, std::slice::from_ref(stmt));
        let mut pass_count = 0;
        loop {
            pass_count += 1;
            let remaining = self.flow.get(source.0);
            if let Some(span) = remaining.annotations.iter().find_map(Annotation::get_invalidating_span) {
                let error = Diagnostic::new(span, "this mutates the container that a loop is iterating over");
                self.errors.push(error.help("loop over a copy, `list(...)`, or write a `while` loop"));
            }
            // Without duplicates no object occurs twice, so an item is no alias of the remaining ones.
            let items =
                if remaining.duplicates.is_empty() { remaining.clone() } else { self.read_variable(source) };
            self.assign_variable(name, AliasFacts { loop_key, ..items.select_one_item() });
            if !is_variable_local {
                self.flow.record_failure_point();
            }
            self.exit_targets.push(None);
            self.flow.open_loop();
            let rewritten = self.visit_block(body);
            let breaks = self.flow.close_loop();
            self.exit_targets.pop();
            if is_variable_local {
                self.release_variable(name);
            }
            let has_changed = self.flow.merge_into(&mut head);
            self.flow.restore_state(&head);
            if !has_changed {
                self.loop_facts.insert(address, self.flow.list_changes(&entry));
                self.flow.merge(breaks);
                return rewritten.into();
            }
            if pass_count >= MAX_PRECISE_PASSES {
                self.flow
                    .list_changes(&entry)
                    .into_iter()
                    .for_each(|(name, _)| self.widen_variable(Name(name)));
                head = self.flow.get_state();
            }
        }
    }

    fn visit_try(&mut self, body: &Block, handlers: &[Handler], otherwise: &Block) -> StmtKind {
        self.flow.open_try();
        let body = self.visit_block(body).into();
        let failed = self.flow.close_try();
        let otherwise = self.visit_block(otherwise).into();
        let mut after = self.flow.get_state();
        let visit_handler = |handler: &Handler| {
            self.flow.restore_state(&failed);
            handler.name.inspect(|name| self.assign_variable(*name, AliasFacts::new(ValueKind::Scalar)));
            let body = self.visit_block(&handler.body).into();
            self.flow.merge_into(&mut after);
            Handler { classes: handler.classes.clone(), body, ..*handler }
        };
        let handlers = handlers.iter().map(visit_handler).collect();
        self.flow.restore_state(&after);
        StmtKind::Try { body, handlers, otherwise }
    }

    fn create_temporary(&mut self) -> Name {
        self.last_name += 1;
        Name(self.last_name)
    }
}

fn mutates_variable(operation: &Operation, name: Name) -> bool {
    let is_receiver = matches!(operation.args.first(), Some(Expr::Name(receiver)) if *receiver == name);
    is_mutation(&operation.op) && (is_receiver || matches!(operation.op, Op::Spread(_)))
}

/// How the variable of a loop over `items` identifies the current position, if it may.
fn get_loop_key(items: &Expr, source: Name) -> Option<LoopKey> {
    let (is_in_pair, required_type) = match items.get_operands() {
        [Expr::Op(iterator)] => match get_builtin_name(&iterator.op) {
            "items" => (true, None),
            "keys" => (false, None),
            "enumerate" if iterator.args.len() == 1 => (true, Some("list")),
            "" | "get" => (false, Some("dict")),
            _ => return None,
        },
        _ => (false, Some("dict")),
    };
    Some(LoopKey { source, is_in_pair, required_type })
}
