//! The plans of a run. Each attempt at a plan is one revision, with its own evaluator.

use std::collections::{BTreeSet, HashMap, VecDeque};
use std::sync::{Arc, OnceLock};

use planrail_lang::program::{Callee, Span};
use planrail_lang::{CallId, Evaluator, Label, Plan, RuntimeError, Stage, Suspect};

use super::{CallIndex, ReplanCounts};
use crate::history::PlanKind;
use crate::policy::url::LiteralUrls;
use crate::text;

pub struct Revisions {
    /// Number 0 until the first revision is opened.
    pub current: Revision,
    earlier: Vec<Revision>,
    last_number: u32,
}

pub struct Revision {
    pub number: u32,
    pub kind: PlanKind,
    /// Why it replaced the previous revision.
    pub reason: Option<String>,
    pub source: Arc<str>,
    pub checked: Option<Plan>,
    pub failure: Option<String>,
    /// The names of the variables that it started with.
    pub predefined_names: Vec<String>,
    /// The label of all that its author had read.
    pub author: Label,
    pub evaluator: Evaluator,
    pub entries: HashMap<CallId, CallIndex>,
    /// By tool index and line, the label that the results share.
    pub result_labels: HashMap<(usize, u32), Label>,
    /// The calls that are ready, and wait for the whole plan to pass the checker or for a resume.
    pub deferred_calls: Vec<CallId>,
    pub pending_calls: PendingCalls,
    /// The rules that no later call of this plan can violate.
    pub satisfied_rules: BTreeSet<String>,
    /// The sentences that tell the writer of the calls that a user edited or skipped.
    pub edits: Vec<String>,
    /// One sentence for each suspect result that the plan's value depends on.
    pub suspects: Vec<String>,
    /// The suspect results that a user accepted by approving a write that depends on them.
    pub accepted_suspects: BTreeSet<Suspect>,
    /// After a denial, the plan asks no further questions.
    pub denial: Option<RuntimeError>,
    /// Once the plan has continued past a denied call, the approved calls that it has yet to start.
    pub draining_calls: Option<BTreeSet<CallIndex>>,
    pub inheritance: Inheritance,
    /// The number of the evaluator's calls that have been scanned for writes to offer.
    pub offer_scan_count: usize,
    /// The scanned writes that could not be offered yet.
    pub unoffered_calls: Vec<CallId>,
    /// A cache from a question's id to its call. The question may have closed since.
    pub question_index: HashMap<String, CallIndex>,
    /// It passed the checker and any review.
    pub is_executed: bool,
    /// It repeats an earlier revision after a divergence, and uses that one's recorded results.
    pub is_recovered: bool,
    /// Its reads have the order of version 0.1.0, which had no effect calls.
    pub has_unordered_reads: bool,
    /// As of when it was opened.
    pub counts: ReplanCounts,
    /// A cache of the URLs in its string literals.
    pub literal_urls: OnceLock<LiteralUrls>,
}

/// The calls of earlier revisions that a revision's calls inherit from. Each index is built on first use.
#[derive(Default)]
pub struct Inheritance {
    /// The calls that were edited, or decided and not sent, by the key of the arguments that their plan gave.
    pub decided_calls: Option<HashMap<String, VecDeque<CallIndex>>>,
    /// For each call that repeats a finished write of a denied batch, that write.
    pub repeated_writes: Option<HashMap<CallId, CallIndex>>,
}

/// The calls that a plan is known to make and that are not in the run's usage yet.
#[derive(Default)]
pub struct PendingCalls {
    /// The tool calls that the evaluator has released and the run has not started, and the writes among them.
    tool_count: u64,
    write_count: u64,
    model_calls: BTreeSet<CallId>,
    /// The number of the evaluator's calls that have been scanned for `model_calls`.
    scanned_count: usize,
}

impl Revisions {
    pub fn new() -> Self {
        Self { current: Revision::new(0, PlanKind::Given, Label::NONE), earlier: Vec::new(), last_number: 0 }
    }

    /// Oldest first, the current one included.
    pub fn iter(&self) -> impl DoubleEndedIterator<Item = &Revision> {
        self.earlier.iter().chain([&self.current])
    }

    pub fn earlier(&self) -> &[Revision] {
        &self.earlier
    }

    /// Makes the next revision's number follow `number`.
    pub fn set_last_number(&mut self, number: u32) {
        self.last_number = number;
    }

    /// Opens a revision that inherits the suspect results of the current one.
    pub fn open(&mut self, kind: PlanKind, author: Label) -> &mut Revision {
        self.last_number += 1;
        let mut previous =
            std::mem::replace(&mut self.current, Revision::new(self.last_number, kind, author));
        self.current.evaluator.inherit_audit(&mut previous.evaluator);
        if previous.number > 0 {
            self.earlier.push(previous);
        }
        &mut self.current
    }
}

impl Revision {
    fn new(number: u32, kind: PlanKind, author: Label) -> Self {
        Self {
            number,
            kind,
            evaluator: Evaluator::new(author.clone()),
            author,
            reason: None,
            source: "".into(),
            checked: None,
            failure: None,
            predefined_names: Vec::new(),
            entries: HashMap::new(),
            result_labels: HashMap::new(),
            deferred_calls: Vec::new(),
            pending_calls: PendingCalls::default(),
            satisfied_rules: BTreeSet::new(),
            edits: Vec::new(),
            suspects: Vec::new(),
            accepted_suspects: BTreeSet::new(),
            denial: None,
            draining_calls: None,
            inheritance: Inheritance::default(),
            offer_scan_count: 0,
            unoffered_calls: Vec::new(),
            question_index: HashMap::new(),
            is_executed: false,
            is_recovered: false,
            has_unordered_reads: false,
            counts: ReplanCounts::default(),
            literal_urls: OnceLock::new(),
        }
    }

    /// Maps a span inside an inlined saved plan to the span of the call to that plan.
    pub fn resolve_span(&self, span: Span) -> Span {
        self.checked.as_ref().and_then(|plan| plan.inlined_at(span)).map_or(span, |(copy, _)| copy.call)
    }

    pub fn get_line_number(&self, span: Span) -> u32 {
        text::get_line_number(&self.source, self.resolve_span(span))
    }

    /// The start of the code at `span`, after the name of the saved plan that contains it.
    pub fn preview_code(&self, span: Span, max_bytes: usize) -> String {
        match self.checked.as_ref().and_then(|plan| plan.inlined_at(span)) {
            Some((copy, code)) => format!("{}: {}", copy.plan.name, text::format_preview(code, max_bytes)),
            None => {
                let code = self.source.get(span.start as usize..span.end as usize);
                text::format_preview(code.unwrap_or_default(), max_bytes)
            }
        }
    }
}

impl PendingCalls {
    pub fn tool_count(&self) -> u64 {
        self.tool_count
    }

    pub fn write_count(&self) -> u64 {
        self.write_count
    }

    /// Replaces the released calls with `calls`.
    pub fn set_released(&mut self, calls: &[CallId], evaluator: &Evaluator) {
        let callees = || calls.iter().map(|call| &evaluator.call(*call).site.callee);
        self.tool_count = callees().filter(|callee| matches!(callee, Callee::Tool(_))).count() as u64;
        self.write_count = callees().filter(|callee| callee.effect().is_write()).count() as u64;
    }

    pub fn remove_released(&mut self, callee: &Callee) {
        self.tool_count -= u64::from(matches!(callee, Callee::Tool(_)));
        self.write_count -= u64::from(callee.effect().is_write());
    }

    pub fn remove_model_call(&mut self, call: CallId, evaluator: &Evaluator) {
        self.count_model_calls(evaluator);
        self.model_calls.remove(&call);
    }

    /// An upper bound on the model calls that have not started, in amortized constant time.
    pub fn count_model_calls(&mut self, evaluator: &Evaluator) -> u64 {
        let first_index = std::mem::replace(&mut self.scanned_count, evaluator.calls().len());
        for (index, call) in (first_index..).zip(evaluator.calls().get(first_index..).unwrap_or_default()) {
            if matches!(call.site.callee, Callee::Ask { .. } | Callee::Judge | Callee::Explore { .. }) {
                self.model_calls.insert(CallId(index));
            }
        }
        self.model_calls.len() as u64
    }

    /// Removes the model calls that can no longer start, and returns the number that remain.
    pub fn prune_model_calls(&mut self, evaluator: &Evaluator) -> u64 {
        self.model_calls.retain(|call| {
            matches!(evaluator.call(*call).stage, Stage::Walked | Stage::Held | Stage::Running)
                && !evaluator.is_after_halt(*call)
        });
        self.model_calls.len() as u64
    }
}
