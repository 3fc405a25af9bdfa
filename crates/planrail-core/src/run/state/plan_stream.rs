//! A planner's reply, checked incrementally as it streams.

use std::ops::Range;
use std::sync::Arc;

use planrail_lang::program::{Expr, Span, Stmt, StmtKind};
use planrail_lang::{Checker, Diagnostic, Plan};

use crate::reply;

#[derive(Default)]
pub struct PlanStream {
    reply: String,
    /// The range of `reply` that the checker has received.
    checked_range: Range<usize>,
    checker: Option<Checker>,
    /// The number of statements that the evaluator has received.
    released_count: usize,
    /// The checked statements that the evaluator has not received.
    unreleased: Vec<Arc<Stmt>>,
    /// Whether the code at `checked_range` may be part of the model's reasoning.
    may_be_reasoning: bool,
    /// Whether a closing reasoning tag precedes that code.
    follows_reasoning: bool,
}

impl PlanStream {
    /// The code that the checker has received.
    pub fn source(&self) -> &str {
        self.reply.get(self.checked_range.clone()).unwrap_or_default()
    }

    pub fn released_count(&self) -> usize {
        self.released_count
    }

    /// Appends complete lines, and returns the range of the code in the reply so far.
    pub fn append(&mut self, text: &str) -> Range<usize> {
        let is_in_code = !self.checked_range.is_empty() && self.checked_range.end == self.reply.len();
        self.reply.push_str(text);
        // Only a fence or a reasoning tag can move the code, so other lines need no scan of the whole reply.
        if is_in_code && !text.contains("```") && !text.contains("</think") {
            return self.checked_range.start..self.reply.len();
        }
        reply::find_code(&self.reply).range
    }

    /// Stores the complete `reply`. Returns the previous stream if its text is not a prefix of `reply`.
    pub fn complete(&mut self, reply: String) -> Option<Self> {
        let discarded = (!reply.starts_with(&self.reply)).then(|| std::mem::take(self));
        self.reply = reply;
        discarded
    }

    /// Restarts the check and returns the previous stream, if `range` shows that the checked text was not the plan.
    pub fn restart_if_moved(&mut self, range: &Range<usize>) -> Option<Self> {
        let checked = &self.checked_range;
        let has_moved = !checked.is_empty() && (checked.start != range.start || checked.end > range.end);
        has_moved.then(|| std::mem::replace(self, Self { reply: self.reply.clone(), ..Self::default() }))
    }

    /// Checks the part of `range` that is new, and returns it unless it is empty.
    pub fn check(&mut self, range: Range<usize>, create_checker: impl FnOnce() -> Checker) -> Option<String> {
        let start = if self.checked_range.is_empty() { range.start } else { self.checked_range.end };
        let text = self.reply.get(start..range.end).filter(|text| !text.is_empty())?;
        if self.checker.is_none() {
            self.may_be_reasoning = reply::may_be_reasoning(&self.reply, range.start);
            self.follows_reasoning = reply::find_reasoning_end(&self.reply) > 0;
        }
        self.unreleased.extend(self.checker.get_or_insert_with(create_checker).feed(text));
        self.checked_range = range;
        Some(text.to_owned())
    }

    /// The number of checked statements that may start before the reply is complete.
    /// With `starts_in_reasoning`, all text before a closing tag is reasoning.
    pub fn count_releasable(&self, starts_in_reasoning: bool, allows_bare_reads: bool) -> usize {
        if self.may_be_reasoning || starts_in_reasoning && !self.follows_reasoning {
            return 0;
        }
        self.unreleased
            .iter()
            .take_while(|statement| allows_bare_reads || !self.is_bare_read(statement))
            .count()
    }

    pub fn release(&mut self, count: usize) -> impl Iterator<Item = Arc<Stmt>> {
        let count = count.min(self.unreleased.len());
        self.released_count += count;
        self.unreleased.drain(..count)
    }

    /// Finishes the check. `is_ambiguous` means that the reply has several blocks of code.
    pub fn finish(self, is_ambiguous: bool) -> Result<Plan, Vec<Diagnostic>> {
        let is_blank = self.source().trim().is_empty();
        let message = match self.checker {
            _ if is_ambiguous => "the reply has more than one block of code",
            Some(checker) if !is_blank => return checker.finish(),
            _ => "the reply holds no plan",
        };
        Err(vec![Diagnostic { message: message.to_owned(), help: None, span: Span::default() }])
    }

    /// Whether `statement` is a top-level read with no assignment. It is an effect call unless it is the plan's last
    /// statement, so the evaluator can classify it only once the plan is complete.
    fn is_bare_read(&self, statement: &Stmt) -> bool {
        let StmtKind::Assign(_, Expr::Call(site)) = &statement.kind else { return false };
        let preceding = self.source().get(..site.span.start as usize);
        !site.callee.effect().is_write()
            && preceding.is_some_and(|text| text.is_empty() || text.ends_with('\n'))
    }
}
