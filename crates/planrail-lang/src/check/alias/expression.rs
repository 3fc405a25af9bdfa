//! Rewrites expressions and mutations: adds the refreshes, the publications and each block's outputs.

use std::sync::Arc;

use super::AliasAnalysis;
use super::facts::{Alias, AliasFacts, Annotation, AnnotationKind, ValueKind};
use super::path::PathSegment;
use super::transfer::{ReadDepth, get_literal_kind, may_mutate_in_place};
use crate::check::assign::build_mutator_call;
use crate::check::ensure_sufficient_stack;
use crate::check::lower::{
    Statements, build_assign, build_eval, build_function_call, build_guard, build_literal, build_op,
};
use crate::ops::{Op, get_constant};
use crate::program::{
    CallSite, EffectSummary, Expr, Name, Operation, Raise, Refresh, RefreshTarget, Span, Stmt, StmtKind,
};
use crate::{Diagnostic, ErrorClass};

/// The mutations of one top-level statement share at most this many logs, which bounds the annotations of a variable.
const MAX_MUTATION_LOGS: usize = 8;

const DEEP: ReadDepth = ReadDepth::Deep { is_shallow_for_dict: false };

/// The rewritten operands of an operation.
struct Operands {
    /// The statements to run first.
    prelude: Statements,
    exprs: Vec<Expr>,
    facts: Vec<AliasFacts>,
}

impl AliasAnalysis {
    pub(super) fn visit_expr(&mut self, expr: &Expr) -> (Expr, AliasFacts) {
        ensure_sufficient_stack(|| match expr {
            Expr::Literal(value) => (expr.clone(), AliasFacts::new(get_literal_kind(value))),
            Expr::Name(name) => {
                let facts = self.read_variable(*name);
                let mut view_annotations =
                    facts.annotations.iter().filter(|annotation| !annotation.path.is_empty());
                if let Some(span) = view_annotations.find_map(Annotation::get_invalidating_span) {
                    let error = Diagnostic::new(
                        span,
                        "this mutates a container whose view or iterator is read afterwards",
                    );
                    self.errors.push(error.help("copy the view first, with `list(...)`"));
                }
                (expr.clone(), facts)
            }
            Expr::Op(operation) => self.visit_operation(operation),
            Expr::Call(site) => {
                let args = self.visit_read(&site.args, DEEP).0;
                (
                    Expr::Call(Arc::new(CallSite { args, callee: site.callee.clone(), ..**site })),
                    AliasFacts::fresh(),
                )
            }
            Expr::Raise(raise) => {
                let reason = self.visit_read(&raise.reason, DEEP).0;
                (Expr::Raise(Arc::new(Raise { reason, ..**raise })), AliasFacts::new(ValueKind::Scalar))
            }
            Expr::Block(block, result) => {
                let rewritten = self.visit_block_catching_exits(block);
                let is_output =
                    |name| self.persistent_names.contains(&name) || !self.lifetimes.is_local(name, block);
                (self.build_block(rewritten, *result, is_output), self.read_variable(*result))
            }
            // Only this pass creates these.
            Expr::Publish { .. } | Expr::Refresh(_) => (expr.clone(), AliasFacts::fresh()),
        })
    }

    pub(super) fn visit_read(&mut self, expr: &Expr, depth: ReadDepth) -> (Expr, AliasFacts) {
        let (expr, mut facts) = self.visit_expr(expr);
        (self.refresh_operand(expr, &mut facts, depth), facts)
    }

    /// Wraps `expr` in a refresh of the stale parts that a read to `depth` reaches, if it has any.
    pub(super) fn refresh_operand(&self, expr: Expr, facts: &mut AliasFacts, depth: ReadDepth) -> Expr {
        let mut targets = Vec::new();
        for annotation in
            facts.annotations.iter().filter(|annotation| !annotation.path.contains(PathSegment::VIEW))
        {
            let AnnotationKind::Stale { log, key, .. } = annotation.kind else { continue };
            let is_recursive = match depth {
                ReadDepth::Deep { .. } => annotation.is_recursive,
                ReadDepth::TopLevel(segment) if annotation.path.is_empty() && segment.may_equal(key) => false,
                ReadDepth::TopLevel(_) | ReadDepth::None => continue,
            };
            let get_key = |segment: PathSegment| self.keys.get(segment.get_key_index()?).cloned();
            targets.push(RefreshTarget {
                path: annotation.path.iter().map(get_key).collect(),
                is_recursive,
                log,
            });
        }
        if matches!(depth, ReadDepth::TopLevel(PathSegment::ANY) | ReadDepth::Deep { .. }) {
            facts.clear_top_level_staleness();
        }
        if targets.is_empty() {
            return expr;
        }
        let is_shallow_for_dict = matches!(depth, ReadDepth::Deep { is_shallow_for_dict: true });
        Expr::Refresh(Arc::new(Refresh { value: expr, targets, is_shallow_for_dict }))
    }

    /// Rewrites `name = operation(name, ...)`.
    pub(super) fn visit_mutation(&mut self, name: Name, operation: &Arc<Operation>, out: &mut Statements) {
        let synthetic_variable_count = self.synthetic_variable_count;
        let is_spread = matches!(operation.op, Op::Spread(_));
        let Operands { prelude, exprs, mut facts } =
            self.visit_operands(operation, (!is_spread).then_some(name));
        out.extend(prelude);
        let mutation = build_assign(name, build_op(operation.op.clone(), exprs, operation.span));
        if let (Op::InPlace(op), [left, right]) = (&operation.op, facts.as_slice())
            && !may_mutate_in_place(*op, left.kind, right.kind)
        {
            let mut result = self.apply_operation(operation, facts);
            self.truncate_synthetic_variables(synthetic_variable_count, &mut result);
            self.assign_variable(name, result);
            return out.push(mutation);
        }
        facts.drain(..usize::from(!is_spread));
        // Assigning at the key that a loop has reached does not disturb that loop.
        let loop_key = facts.first().and_then(|key| key.loop_key).filter(|key| {
            let is_source = |alias: &Alias| alias.value_path.is_empty() && alias.name == key.source;
            matches!(operation.op, Op::SetItem)
                && !key.is_in_pair
                && self.flow.get(name.0).aliases.iter().any(is_source)
        });
        out.extend(loop_key.and_then(|key| build_type_guard(name, key.required_type?, operation.span)));
        out.push(mutation);
        let (key, mut stored) = self.apply_mutation(operation, facts);
        self.truncate_synthetic_variables(synthetic_variable_count, &mut stored);
        self.update_variable(name, AliasFacts::clear_top_level_staleness);
        let aliases = self.store_in_object(name, stored, loop_key.map(|key| key.source));
        if self.is_shared(name) {
            let log = self.get_or_create_mutation_log(operation, name);
            self.annotate_aliases(
                name,
                aliases,
                AnnotationKind::Stale { log, key, span: Some(operation.span) },
            );
            out.push(build_assign(log, Expr::Publish { log, object: name }));
        }
    }

    fn visit_operation(&mut self, operation: &Arc<Operation>) -> (Expr, AliasFacts) {
        let synthetic_variable_count = self.synthetic_variable_count;
        let mut operands = self.visit_operands(operation, None);
        let is_default_dict = |annotation: &Annotation| {
            annotation.path.is_empty() && annotation.kind == AnnotationKind::DefaultDict
        };
        if matches!(operation.op, Op::Index)
            && operands.facts.first().is_some_and(|it| it.annotations.iter().any(is_default_dict))
        {
            self.insert_missing_key(operation, &mut operands);
        }
        let Operands { mut prelude, exprs, facts } = operands;
        let mut result = self.apply_operation(operation, facts);
        self.truncate_synthetic_variables(synthetic_variable_count, &mut result);
        let value = build_op(operation.op.clone(), exprs, operation.span);
        if prelude.is_empty() {
            return (value, result);
        }
        let name = self.create_temporary();
        prelude.push(build_assign(name, value));
        (self.build_block(prelude, name, |name| self.lifetimes.has_name(name)), result)
    }

    /// Visits and refreshes the operands. `receiver` is the first, which a mutation must read after all others.
    /// The caller truncates the synthetic variables that this adds.
    fn visit_operands(&mut self, operation: &Operation, receiver: Option<Name>) -> Operands {
        let last_mutating_operand_index =
            operation.args.iter().rposition(|arg| self.may_mutate(arg)).unwrap_or(0);
        let (mut exprs, mut facts, mut synthetic_variables) = (Vec::new(), Vec::new(), Vec::new());
        for (position, arg) in operation.args.iter().enumerate() {
            let (expr, value) = self.visit_expr(arg);
            if let Some(name) = receiver.filter(|_| position == 0) {
                synthetic_variables.push((position, name));
            } else if position < last_mutating_operand_index
                && !(value.aliases.is_empty() && value.escaped.is_empty())
            {
                synthetic_variables.push((position, self.push_synthetic_variable(value.clone())));
            }
            exprs.push(expr);
            facts.push(value);
        }
        for (position, name) in synthetic_variables {
            facts.get_mut(position).into_iter().for_each(|value| *value = self.read_variable(name));
        }

        // An operand must be refreshed after the later operands have made their mutations.
        let is_stale = |value: &AliasFacts| value.annotations.iter().any(Annotation::is_stale);
        let assigns_receiver = |expr: &Expr| {
            receiver.is_some_and(|name| build_eval(expr.clone()).effects.assigns.contains(&name))
        };
        let mut prelude = Statements::new();
        if last_mutating_operand_index > 0
            && (facts.iter().take(last_mutating_operand_index).any(is_stale)
                || exprs.iter().any(assigns_receiver))
        {
            for expr in
                exprs.iter_mut().take(last_mutating_operand_index + 1).skip(usize::from(receiver.is_some()))
            {
                self.spill_operand(expr, &mut prelude);
            }
        }
        for (position, (expr, value)) in
            exprs.iter_mut().zip(&mut facts).enumerate().filter(|(_, it)| is_stale(it.1))
        {
            let depth = self.get_read_depth(operation, position);
            *expr = self.refresh_operand(expr.clone(), value, depth);
        }
        Operands { prelude, exprs, facts }
    }

    /// Precedes an index operation on a possible `defaultdict` with the insertion of its key.
    fn insert_missing_key(&mut self, operation: &Arc<Operation>, operands: &mut Operands) {
        let Operands { prelude, exprs, facts } = operands;
        let ([dict_expr, key_expr], [dict_facts, _]) = (exprs.as_mut_slice(), facts.as_mut_slice()) else {
            return;
        };
        let dict = self.spill_operand(dict_expr, prelude);
        self.spill_operand(key_expr, prelude);
        let latest =
            self.refresh_operand(dict_expr.clone(), dict_facts, ReadDepth::TopLevel(PathSegment::ANY));
        prelude.push(build_assign(
            dict,
            build_mutator_call("__missing__", vec![latest, key_expr.clone()], operation.span),
        ));
        let synthetic_variable = self.push_synthetic_variable(dict_facts.clone());
        let aliases = self.store_in_object(synthetic_variable, AliasFacts::fresh(), None);
        let (log, key) =
            (self.get_or_create_mutation_log(operation, synthetic_variable), self.get_key_segment(operation));
        self.annotate_aliases(synthetic_variable, aliases, AnnotationKind::Stale { log, key, span: None });
        prelude.push(build_assign(log, Expr::Publish { log, object: dict }));
        self.flow.record_failure_point();
    }

    fn spill_operand(&mut self, expr: &mut Expr, prelude: &mut Statements) -> Name {
        let name = self.create_temporary();
        prelude.push(build_assign(name, std::mem::replace(expr, Expr::Name(name))));
        name
    }

    fn may_mutate(&self, expr: &Expr) -> bool {
        match expr {
            Expr::Block(..) => true,
            Expr::Op(operation) if self.has_default_dicts && matches!(operation.op, Op::Index) => true,
            _ => expr.get_operands().iter().any(|operand| self.may_mutate(operand)),
        }
    }

    /// The log for a mutation of `receiver`. Escaped objects may be anywhere, so they all share one.
    fn get_or_create_mutation_log(&mut self, mutation: &Arc<Operation>, receiver: Name) -> Name {
        let address = if self.is_escaped(receiver) { 0 } else { Arc::as_ptr(mutation).addr() };
        let next_index = self.log_indices.len() % MAX_MUTATION_LOGS;
        let index = *self.log_indices.entry(address).or_insert(next_index);
        self.mutation_logs.get(index).copied().unwrap_or_else(|| {
            let log = self.create_temporary();
            self.mutation_logs.push(log);
            log
        })
    }

    /// A block whose outputs are its logs, and the other names that it assigns and that satisfy `is_output`.
    fn build_block(
        &self,
        mut statements: Statements,
        result: Name,
        is_output: impl Fn(Name) -> bool,
    ) -> Expr {
        let assigned = EffectSummary::from_block(&statements).assigns.into_iter();
        let outputs: Vec<_> = assigned
            .filter(|name| *name != result && (self.mutation_logs.contains(name) || is_output(*name)))
            .collect();
        if !outputs.is_empty() {
            statements.insert(0, Stmt::new(StmtKind::Outputs(outputs)));
        }
        Expr::Block(statements.into(), result)
    }
}

/// Fails unless `container` has the type for which a loop's variable is its key.
fn build_type_guard(container: Name, type_name: &str, span: Span) -> Option<Arc<Stmt>> {
    let condition = build_function_call(
        "isinstance",
        vec![Expr::Name(container), build_literal(get_constant(type_name)?)],
        span,
    );
    let summary =
        "assigning to a container while a loop iterates over it is supported only at the loop's own key";
    Some(build_guard(condition, ErrorClass::Unsupported, summary, span))
}
