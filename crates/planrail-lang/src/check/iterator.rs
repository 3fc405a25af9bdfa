//! Iterators that are assigned to a variable.
//!
//! Their items are computed eagerly. `next` and `islice` remove items from the variable, and any other read consumes
//! it. A loop can stop anywhere, so the checker rejects a read after that one.

use super::Shape;
use super::lower::{Lower, Statements, Typed, build_function_call};
use crate::Diagnostic;
use crate::ops::Mutator;
use crate::program::{Name, Span};
use crate::syntax::ast::{self, Call};

impl Lower {
    /// Lowers `target = call`, where `target` is a variable and `call` returns an iterator.
    pub fn assign_iterator(&mut self, target: &ast::Expr, call: &Call, span: Span, out: &mut Statements) {
        let (items, _) = self.lower_call(call, span, true);
        self.bind_target(target, build_function_call("$iterator", vec![items], span), Shape::Unknown, out);
        let name = target.name().and_then(|text| self.find_variable(text));
        self.iterators.extend(name.map(|name| (name, self.loop_lengths.len())));
    }

    pub fn is_iterator_variable(&self, expr: &ast::Expr) -> bool {
        expr.name()
            .and_then(|text| self.find_variable(text))
            .is_some_and(|it| self.iterators.contains_key(&it))
    }

    /// Records that the iterator in `name`, which was created inside `loop_depth` loops, is consumed.
    pub fn record_consumption(&mut self, name: Name, loop_depth: usize, span: Span) {
        if self.flow.get(name.0).is_consumed || self.loop_lengths.len() > loop_depth {
            self.errors.push(describe_consumed_iterator(span));
        }
        self.flow.update(name.0, |facts| facts.is_consumed = true);
    }

    /// Lowers `next(variable, ...)` or `islice(variable, stop)`, if the variable is an iterator, to a call of `mutator`.
    pub fn lower_iterator_step(&mut self, mutator: &str, call: &Call, span: Span) -> Option<Typed> {
        let (variable, args) = call.args.split_first().filter(|(_, rest)| rest.len() <= 1)?;
        let (mutator, call) = (Mutator::from_name(mutator)?, Call { args: args.to_vec(), ..call.clone() });
        let name = self.find_variable(variable.name()?)?;
        let loop_depth = self.iterators.remove(&name)?;
        if self.flow.get(name.0).is_consumed {
            self.errors.push(describe_consumed_iterator(variable.span));
        }
        let lowered = self.lower_mutation(variable, mutator, &call, span);
        self.iterators.insert(name, loop_depth);
        Some(lowered)
    }

    /// Lowers `base` in `base.name`. Reading an attribute, such as `fieldnames`, does not consume an iterator.
    pub fn lower_attribute_base(&mut self, base: &ast::Expr) -> Typed {
        let name = base.name().and_then(|text| self.find_variable(text));
        let entry = name.and_then(|name| self.iterators.remove_entry(&name));
        let lowered = self.lower_typed(base);
        self.iterators.extend(entry);
        lowered
    }
}

fn describe_consumed_iterator(span: Span) -> Diagnostic {
    Diagnostic::new(span, "this iterator may already have been consumed")
        .help("assign `list(...)` of it, which can be read many times")
}
