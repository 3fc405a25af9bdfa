//! Checks a JSON plan and lowers it, in an order that its dependencies allow.

mod document;
mod references;

use std::cmp::Reverse;
use std::collections::{BTreeSet, BinaryHeap};

use serde_json::json;
use serde_json::value::RawValue;

pub use self::document::parse;
use self::document::{Document, Entry, Reader};
use self::references::Ids;
use super::lower::{
    Lower, Statements, build_assign, build_if, build_literal, build_op, build_raise, build_record,
};
use super::{Plan, Shape};
use crate::ops::Op;
use crate::program::{Callee, Expr, Name, Span};
use crate::syntax::ast::{self, Call, Identifier, Kind};
use crate::{Diagnostic, ErrorClass};

/// A `success_check` or a `stop_condition`.
enum Check {
    Expression(ast::Expr),
    Prose(Identifier),
}

/// A step, with its references read.
struct Step {
    entry: Entry,
    check: Option<Check>,
    /// The steps whose results its arguments hold.
    reads: BTreeSet<usize>,
    /// All the steps that it must come after.
    predecessors: BTreeSet<usize>,
}

impl Lower {
    pub fn lower_json_plan(mut self, source: &str, root: &RawValue) -> Result<Plan, Vec<Diagnostic>> {
        self.is_json = true;
        self.line_ends = source.match_indices('\n').map(|(index, _)| index + 1).collect();
        let Document { goal, stop, max_steps, entries } =
            Reader { source, errors: &mut self.errors }.read_document(root);
        let ids = Ids::new(&entries, &self.given.names, &mut self.errors);
        let steps: Vec<_> = entries
            .into_iter()
            .enumerate()
            .map(|(index, entry)| self.link_step(entry, index, &ids))
            .collect();
        let stop = stop.and_then(|text| ids.parse_check(text, None, &self));
        let mut awaited =
            if let Some(Check::Expression(test)) = &stop { ids.find_steps(test) } else { BTreeSet::new() };

        let order = self.sort_steps(&steps, &ids);
        let writes = |step: &Step| {
            step.entry
                .tool
                .as_ref()
                .and_then(|it| self.catalog.find(&it.text))
                .is_some_and(|it| it.effect.is_write())
        };
        let writes: Vec<_> = steps.iter().map(writes).collect();
        let mut body = Statements::new();
        let mut results = Vec::new();
        for (index, step) in order.iter().filter_map(|index| Some((*index, steps.get(*index)?))) {
            // A write waits for all before it, and all after a write wait for it.
            let is_read = |index: &usize| writes.get(*index) == Some(&false);
            let waits = |word: &&Identifier| {
                ids.step(&word.text)
                    .is_some_and(|on| is_read(&index) && is_read(&on) && !step.reads.contains(&on))
            };
            let after: Vec<_> = step
                .entry
                .depends_on
                .iter()
                .filter(waits)
                .filter_map(|it| self.find_variable(&it.text))
                .collect();
            let (inlined_count, mut out) = (self.inlined.len(), Statements::new());
            let name = self.lower_json_step(step, &after, &mut out);
            // Only a saved plan can mutate a value.
            body.extend(if self.inlined.len() > inlined_count { self.resolve_aliases(out) } else { out });
            results.push(name);
            if let Some(Check::Expression(test)) = &stop
                && awaited.remove(&index)
                && awaited.is_empty()
            {
                let (test, mut stop) = (self.lower_condition(test), Statements::new());
                self.emit_return(Expr::Name(name), step.entry.tool.is_none(), &mut stop);
                self.flow.is_reachable = true;
                body.push(build_if(test, stop, Vec::new()));
            }
        }
        if let Some(Check::Prose(claim)) = &stop {
            self.uses = (0..self.steps.len()).collect();
            self.intent = Some(claim.text.clone());
            let met = self.add_judge_call(claim, &results);
            let unmet = build_raise(
                ErrorClass::Tool,
                build_literal(format!("the stop condition is not met: {}", claim.text)),
                claim.span,
            );
            body.push(build_if(met, Vec::new(), vec![super::lower::build_eval(unmet)]));
        }
        if let Some((name, last)) = results.last().zip(order.last().and_then(|index| steps.get(*index))) {
            self.emit_return(Expr::Name(*name), last.entry.tool.is_none(), &mut body);
        }
        self.into_plan(source, body).map(|plan| Plan { goal, max_steps, ..plan })
    }

    fn link_step(&mut self, mut entry: Entry, index: usize, ids: &Ids) -> Step {
        let mut reads = BTreeSet::new();
        for (_, value) in &mut entry.args {
            ids.substitute(value, &mut self.errors);
            reads.extend(ids.find_steps(value));
        }
        let mut predecessors = reads.clone();
        for word in &entry.depends_on {
            predecessors.extend(ids.step(&word.text));
            if !ids.has(&word.text) {
                let message =
                    format!("step `{}` depends on `{}`, which is not a step", entry.id.text, word.text);
                self.errors.push(ids.suggest(Diagnostic::new(word.span, message), &word.text));
            }
        }
        // A step that reuses an earlier plan's id can still read the earlier result.
        if ids.is_given(&entry.id.text) {
            predecessors.remove(&index);
        }
        let check = entry.check.take().and_then(|text| ids.parse_check(text, Some(&entry.id.text), self));
        if let Some(Check::Expression(test)) = &check {
            predecessors.extend(ids.find_steps(test).into_iter().filter(|other| *other != index));
        }
        Step { entry, check, reads, predecessors }
    }

    /// The order of the file, except that a step comes after all that it needs.
    fn sort_steps(&mut self, steps: &[Step], ids: &Ids) -> Vec<usize> {
        let mut waiting: Vec<_> = steps.iter().map(|step| step.predecessors.len()).collect();
        let mut successors = vec![Vec::new(); steps.len()];
        for (index, step) in steps.iter().enumerate() {
            step.predecessors
                .iter()
                .for_each(|on| successors.get_mut(*on).into_iter().for_each(|list| list.push(index)));
        }
        let mut ready: BinaryHeap<_> =
            waiting.iter().enumerate().filter(|it| *it.1 == 0).map(|it| Reverse(it.0)).collect();
        let mut order = Vec::new();
        while let Some(Reverse(index)) = ready.pop() {
            order.push(index);
            for successor in successors.get(index).into_iter().flatten() {
                if let Some(count) = waiting.get_mut(*successor) {
                    *count -= 1;
                    ready.extend((*count == 0).then_some(Reverse(*successor)));
                }
            }
        }
        let cyclic: BTreeSet<_> = waiting.iter().enumerate().filter(|it| *it.1 > 0).map(|it| it.0).collect();
        if !cyclic.is_empty() {
            self.errors.push(describe_cycle(steps, &cyclic));
            self.suppressed_names.extend(ids.all().map(str::to_owned));
            order.extend(cyclic);
        }
        order
    }

    fn lower_json_step(&mut self, step: &Step, after: &[Name], out: &mut Statements) -> Name {
        let Entry { id, intent, tool, args, depends_on, span, .. } = &step.entry;
        self.uses.clear();
        self.intent = intent.clone();
        let (call, shape) = match tool
            .as_ref()
            .map(|word| (word, self.catalog.find_callee(&word.text).cloned()))
        {
            Some((word, found)) => {
                let keywords = args.iter().map(|(name, value)| (Some(name.clone()), value.clone())).collect();
                let callee = ast::Expr::new(Kind::Name(word.text.clone()), word.span);
                let call = Call { callee, args: Vec::new(), keywords };
                match found {
                    Some(tool) => self.lower_tool_call(&tool, &call, *span, after),
                    None if self.errors.is_full() => self.check_arguments(&call),
                    None => self.report_error(self.describe_unknown_tool(&word.text, word.span)),
                }
            }
            None => {
                let mut values: Vec<_> =
                    depends_on.iter().filter_map(|it| self.find_variable(&it.text)).map(Expr::Name).collect();
                if !args.is_empty() {
                    values.push(build_record(
                        args.iter()
                            .map(|(name, value)| (name.text.as_str(), self.lower_expr(value)))
                            .collect(),
                        *span,
                    ));
                }
                let question = build_literal(intent.as_deref().unwrap_or_default());
                let args = build_record(
                    vec![("question", question), ("values", build_op(Op::List, values, *span))],
                    *span,
                );
                (
                    self.add_call_site(Callee::Ask { returns: json!({"type": "string"}) }, args, *span, 0),
                    Shape::Unknown,
                )
            }
        };
        let names = depends_on.iter().filter_map(|word| self.find_variable(&word.text));
        let listed: Vec<_> = names.flat_map(|name| self.flow.get(name.0).needs.last().copied()).collect();
        if let (Expr::Call(_), Some(made)) = (&call, self.steps.last_mut()) {
            made.id = Some(id.text.clone());
            made.dependencies = made
                .dependencies
                .iter()
                .copied()
                .chain(listed)
                .collect::<BTreeSet<_>>()
                .into_iter()
                .collect();
        }
        let value = match &step.check {
            Some(check) => self.lower_success_check(call, shape.clone(), check, id, out),
            None => call,
        };
        // An earlier plan's result keeps its own name, whose value never changes.
        let (name, needs) = (self.create_temporary(), self.uses.clone());
        self.variables.insert(id.text.clone(), name);
        self.record_assignment(name, shape, &needs);
        out.push(build_assign(name, value));
        name
    }

    /// The call's result if it passes the check. A result that fails is never bound.
    fn lower_success_check(
        &mut self,
        call: Expr,
        shape: Shape,
        check: &Check,
        id: &Identifier,
        out: &mut Statements,
    ) -> Expr {
        let (result, needs) = (self.store_temporary(call, out), self.uses.clone());
        self.record_assignment(result, shape, &needs);
        let (passes, span) = match check {
            Check::Expression(test) => {
                self.locals.push((id.text.clone(), result));
                let passes = self.lower_expr(test);
                self.locals.pop();
                (passes, test.span)
            }
            Check::Prose(claim) => {
                self.intent = Some(claim.text.clone());
                (self.add_judge_call(claim, &[result]), claim.span)
            }
        };
        let failed = build_raise(
            ErrorClass::Tool,
            build_literal(format!("step `{}` failed its success check", id.text)),
            span,
        );
        let kept = self.create_temporary();
        Expr::Block(
            [build_if(
                passes,
                vec![build_assign(kept, Expr::Name(result))],
                vec![build_assign(kept, failed)],
            )]
            .into(),
            kept,
        )
    }

    fn add_judge_call(&mut self, claim: &Identifier, results: &[Name]) -> Expr {
        let values = build_op(Op::List, results.iter().copied().map(Expr::Name).collect(), claim.span);
        let args =
            build_record(vec![("claim", build_literal(claim.text.as_str())), ("values", values)], claim.span);
        self.add_call_site(Callee::Judge, args, claim.span, 0)
    }
}

/// Every step in `cyclic` has a predecessor in `cyclic`, so following them finds a cycle.
fn describe_cycle(steps: &[Step], cyclic: &BTreeSet<usize>) -> Diagnostic {
    let next = |index: &usize| steps.get(*index)?.predecessors.iter().copied().find(|on| cyclic.contains(on));
    let mut seen = BTreeSet::new();
    let start = std::iter::successors(cyclic.first().copied(), next).find(|index| !seen.insert(*index));
    let cycle = std::iter::successors(start, |index| next(index).filter(|on| Some(*on) != start));
    let cycle: Vec<_> = cycle.filter_map(|index| steps.get(index)).map(|step| &step.entry.id).collect();
    let names: Vec<_> = cycle.iter().map(|id| id.text.as_str()).collect();
    let (span, names) =
        (cycle.first().map_or(Span::default(), |id| id.span), crate::diagnostic::format_names(&names));
    match cycle.len() {
        1 => Diagnostic::new(span, format!("a cycle: step {names} waits for itself")),
        _ => Diagnostic::new(span, format!("a cycle: steps {names} wait for each other")),
    }
}
