//! The plan's clock: the run's start, plus the durations of the sleeps so far. A replay therefore reads the same times.

use super::Shape;
use super::lower::{Lower, Statements, Typed, build_assign, build_function_call, build_literal};
use crate::Diagnostic;
use crate::program::{Expr, Name, Span};

#[derive(Default)]
pub struct Clock {
    /// The hidden variable with the current time. It is unassigned until the first sleep.
    name: Option<Name>,
    /// The calls of `time.time()` and its siblings so far.
    pub timer_reads: Vec<Span>,
}

impl Lower {
    /// The argument `now` of the built-in `name`.
    pub fn build_now_argument(&mut self, name: &str, span: Span) -> Typed {
        let is_timer = name.starts_with("time.");
        self.clock.timer_reads.extend(is_timer.then_some(span));
        let reads_clock =
            is_timer || [".now", ".today", ".utcnow"].iter().any(|suffix| name.ends_with(suffix));
        if reads_clock && self.is_predicate {
            self.errors.push(
                Diagnostic::new(span, "a condition cannot read the clock").help("write the date itself"),
            );
        }
        // In a loop, a sleep that comes later in the source can run earlier.
        let may_have_slept = self.clock.name.is_some() || !self.loop_lengths.is_empty();
        let now = match reads_clock && may_have_slept && !self.is_json {
            true => self.build_time_after(build_literal(0.0), span).1,
            false => build_literal(self.given.now.as_str()),
        };
        (now, Shape::Unknown)
    }

    pub fn advance_clock(&mut self, seconds: Expr, span: Span, out: &mut Statements) {
        let (name, time) = self.build_time_after(seconds, span);
        out.push(build_assign(name, time));
    }

    /// Reports the timer reads from `first_index` on, which are in a `while` loop that never sleeps.
    pub fn reject_busy_wait(&mut self, first_index: usize) {
        if let Some(span) = self.clock.timer_reads.get(first_index) {
            let error = Diagnostic::new(
                *span,
                "the clock advances only in `time.sleep`, which this loop does not call",
            );
            self.errors
                .push(error.help("sleep between attempts, or count them: `for attempt in range(30):`"));
        }
    }

    /// The clock's variable, and the time `seconds` after its current value.
    fn build_time_after(&mut self, seconds: Expr, span: Span) -> (Name, Expr) {
        let name = self.clock.name.unwrap_or_else(|| self.create_persistent());
        self.clock.name = Some(name);
        let start = build_literal(self.given.now.as_str());
        (name, build_function_call("$advance_clock", vec![start, Expr::Name(name), seconds], span))
    }
}
