//! Checks a plan and lowers it to the program that the evaluator runs.
//!
//! Each top-level statement is checked as soon as it is complete, knowing only what came before. That is what
//! lets reads start while the planner is still writing.

mod alias;
mod assign;
mod builtin;
mod call;
mod clock;
mod comprehension;
mod effect;
mod exception;
mod exit;
mod expression;
mod flow;
mod function;
mod iterator;
mod json;
mod library;
mod loops;
mod lower;
mod module;
mod predicate;
mod prelude;
mod saved;
mod shape;
mod special;
mod statement;
mod stream;
mod synthesis;
mod tool_call;

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

pub(crate) use self::alias::{is_mutation, returns_operand};
pub(crate) use self::call::is_builtin;
use self::lower::Lower;
pub use self::predicate::{Input, Predicate};
pub use self::saved::{Inlined, SavedPlan};
pub(crate) use self::shape::Shape;
pub(crate) use self::special::parse_param_call;
use crate::program::{CallSite, Name, Span, Stmt};
use crate::syntax::Reader;
use crate::{Catalog, Diagnostic, Value};

/// How many bytes a plan may have.
pub const MAX_SOURCE: usize = 32 << 20;

/// The inputs of a check.
#[derive(Clone, Debug, Default)]
pub struct CheckInputs {
    /// Bound before the first line, as `Name(1)` and onwards.
    pub names: Vec<String>,
    /// The values for `param`, as they were typed.
    pub params: BTreeMap<String, String>,
    /// The run's start time, in RFC 3339 with an offset, optionally followed by the IANA name of the local zone:
    /// `2027-01-09T21:30:00+05:30[Asia/Kolkata]`. It is what `datetime.now()` returns.
    pub now: String,
    /// The dict that the name `context` has, unless the plan assigns that name.
    pub context: Option<Value>,
    /// The indexes of the tools whose output schemas are ignored, because a result has contradicted them.
    pub untyped_tools: BTreeSet<usize>,
}

#[derive(Clone, Debug)]
pub struct Plan {
    pub source: Arc<str>,
    /// Every path through it assigns `Name::RESULT` and returns, or fails.
    pub body: Vec<Arc<Stmt>>,
    /// The variables and step ids that a later plan may use.
    pub names: Vec<(String, Name)>,
    pub steps: Vec<Step>,
    pub params: Vec<Param>,
    pub goal: Option<String>,
    pub max_steps: Option<u32>,
    /// A JSON plan orders its reads with `depends_on`, whether or not their results are used.
    pub is_json: bool,
    /// Every `return` has a string that the plan words with literals, or a string `ask`.
    pub returns_text: bool,
    /// Every string literal of the plan, with `{}` for each field of an f-string.
    pub strings: Vec<Arc<str>>,
    /// The saved plans that it calls, directly or not.
    pub inlined: Vec<Inlined>,
}

/// One call site.
#[derive(Clone, Debug)]
pub struct Step {
    /// A JSON step's id, or the name that the result is assigned to.
    pub id: Option<String>,
    pub intent: Option<String>,
    pub site: Arc<CallSite>,
    /// The earlier steps that its arguments or conditions use.
    pub dependencies: Vec<usize>,
    /// The product of its loops' lengths, ignoring conditions: 1 outside a loop, and `None` if unknown.
    pub repeats: Option<u64>,
}

/// An input of a saved plan.
#[derive(Clone, Debug)]
pub struct Param {
    pub name: String,
    pub default: Option<Value>,
    pub value: Value,
}

/// Checks a whole plan, in either form.
pub fn check(source: &str, catalog: Arc<Catalog>, given: CheckInputs) -> Result<Plan, Vec<Diagnostic>> {
    let mut checker = Checker::new(catalog, given);
    checker.feed(source);
    checker.finish()
}

/// Checks a plan that arrives in chunks.
pub struct Checker {
    source: String,
    /// How much of the source has been searched for line ends.
    scanned: usize,
    form: PlanSyntax,
    reader: Reader,
    lower: Lower,
    body: Vec<Arc<Stmt>>,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum PlanSyntax {
    Undecided,
    /// In a comment before any token. JSON after one must not be accepted as code that calls nothing.
    Comment,
    /// The only token so far is an opening bracket.
    Bracket,
    Json,
    Code,
    TooLarge,
}

impl Checker {
    pub fn new(catalog: Arc<Catalog>, given: CheckInputs) -> Self {
        let (source, reader, body) = Default::default();
        Self {
            source,
            scanned: 0,
            form: PlanSyntax::Undecided,
            reader,
            lower: Lower::new(catalog, given),
            body,
        }
    }

    /// Returns the top-level statements that `text` completes. There are none after the first error, and none
    /// for a JSON plan.
    pub fn feed(&mut self, text: &str) -> Vec<Arc<Stmt>> {
        if self.form == PlanSyntax::TooLarge || self.source.len() + text.len() > MAX_SOURCE {
            self.form = PlanSyntax::TooLarge;
            return Vec::new();
        }
        self.source.push_str(text);
        let mut characters = text.chars();
        while matches!(self.form, PlanSyntax::Undecided | PlanSyntax::Comment | PlanSyntax::Bracket)
            && let Some(character) = characters.next()
        {
            self.form = match (self.form, character) {
                (PlanSyntax::Comment, '\n') => PlanSyntax::Undecided,
                (PlanSyntax::Comment, _) | (PlanSyntax::Undecided, '#') => PlanSyntax::Comment,
                (form, _) if character.is_whitespace() || character == '\u{feff}' => form,
                (PlanSyntax::Undecided, '[') => PlanSyntax::Bracket,
                (_, '{') | (PlanSyntax::Bracket, ']') => PlanSyntax::Json,
                _ => PlanSyntax::Code,
            };
        }
        let before = self.body.len();
        if self.form == PlanSyntax::Code {
            self.read_lines();
        }
        self.body.get(before..).unwrap_or_default().to_vec()
    }

    /// The plan's body starts with the statements that `feed` returned.
    pub fn finish(mut self) -> Result<Plan, Vec<Diagnostic>> {
        if self.form == PlanSyntax::TooLarge {
            let message = format!("the plan is larger than {} MiB", MAX_SOURCE >> 20);
            return Err(vec![Diagnostic::new(Span::default(), message).help("have a tool read large data")]);
        }
        let mut not_json = None;
        if self.form == PlanSyntax::Json {
            match json::parse(&self.source) {
                Ok(root) => return self.lower.lower_json_plan(&self.source, root),
                Err(error) => not_json = Some(error),
            }
        }
        self.read_lines();
        for statement in self.reader.finish(&self.source, &mut self.lower.errors) {
            self.lower.lower_top_level(&statement, &mut self.body);
        }
        // Code may start like JSON, but JSON with a stray comma must not pass as code that calls nothing.
        if let Some(error) = not_json.filter(|_| self.lower.steps.is_empty()) {
            return Err(vec![error]);
        }
        self.lower.finish_code(&mut self.body);
        self.lower.into_plan(&self.source, self.body)
    }

    fn read_lines(&mut self) {
        let start = std::mem::replace(&mut self.scanned, self.source.len());
        for (offset, _) in self.source.get(start..).unwrap_or_default().match_indices('\n') {
            if self.lower.errors.is_full() {
                return;
            }
            let end = start + offset + 1;
            self.lower.line_ends.push(end);
            for statement in self.reader.feed_line(&self.source, end, &mut self.lower.errors) {
                self.lower.lower_top_level(&statement, &mut self.body);
            }
        }
    }
}

/// Nesting is limited, but an unoptimised build at the limit needs more stack than a small thread has.
pub(crate) fn ensure_sufficient_stack<T>(work: impl FnOnce() -> T) -> T {
    stacker::maybe_grow(256 << 10, 2 << 20, work)
}
