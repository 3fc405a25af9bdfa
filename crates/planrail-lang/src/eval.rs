//! The dataflow evaluator.
//!
//! A walker goes through the program once, in order, and never waits. An operation whose inputs are
//! missing becomes a node that waits on a cell. A branch or loop that cannot be decided becomes a
//! suspended region, and leaves placeholders for the names that it may assign. Filled cells wake nodes
//! through one queue. So every read starts as soon as its arguments exist, and the work stays linear.

mod audit;
mod call;
mod frame;
mod loops;
mod node;
mod order;
mod partial;
mod refresh;
mod region;
mod resolve;
mod usage;
mod walk;

use std::collections::{BTreeSet, HashSet, VecDeque};
use std::sync::Arc;

use slab::Slab;

use self::audit::{Audit, EmptyChecks};
pub use self::call::{Call, CallId, CallPath, Stage};
use self::frame::{Env, Frame, SequenceNumber};
pub use self::node::MAX_PENDING;
use self::node::{Node, Work};
use self::order::Ordering;
use self::resolve::DeepResolver;
use crate::cell::CellState;
use crate::program::{Name, Span, Stmt};
use crate::{Cell, Data, ErrorClass, Fuel, Label, RuntimeError, Suspect, Value};

/// The maximum number of pending nodes and calls before a walker pauses. More would only use memory.
const LOOKAHEAD_WINDOW: usize = 20_000;

/// One run of one program. The host starts the calls that [`run`](Self::run) returns and reports their results.
pub struct Evaluator {
    top: Frame,
    /// The statements that the top walker has not reached.
    unwalked: VecDeque<Arc<Stmt>>,
    walked_count: u32,
    closed: bool,
    /// Set when the top walker finishes: the join of all checks, and the plan's value.
    end: Option<(Value, Value)>,
    nodes: Slab<Node>,
    woken: VecDeque<usize>,
    calls: Vec<Call>,
    ready: Vec<CallId>,
    /// An ordered write that waits only for the reads which a failed `try` body left running, so that they
    /// cannot see it in one finishing order and miss it in another.
    next_write: Option<CallId>,
    /// The writes that have been walked and not yet released.
    unsent_writes: BTreeSet<CallId>,
    running_count: usize,
    /// The first `assert` or `give_up` that is known to end the plan. No call after it starts.
    halt: Option<SequenceNumber>,
    ordering: Ordering,
    audit: Audit,
    empty_checks: EmptyChecks,
    /// The suspect conditions that decided whether writes were made.
    write_conditions: Label,
    /// The load at which walkers pause, and a cell for each paused loop.
    max_load: usize,
    paused: VecDeque<Cell>,
    fuel: Fuel,
    printed: Vec<Value>,
    /// The failures that a handler may raise again, by handle.
    caught: Vec<Failure>,
    /// The object ids of the calls' results.
    result_ids: HashSet<u64>,
}

/// The error that Python would have hit first.
#[derive(Clone, Debug)]
pub struct Failure {
    pub error: RuntimeError,
    pub span: Span,
    /// The number of the top-level statement.
    pub statement: u32,
    /// The argument of an `assert`, `give_up` or `replan`.
    pub reason: Option<Value>,
}

/// Why a cell has no value.
#[derive(Clone)]
pub(crate) enum Abort {
    Raised(Arc<Raised>),
    /// A dependency failed, and that failure is the one to report.
    Blocked,
}

#[derive(Clone)]
pub(crate) struct Raised {
    failure: Failure,
    /// Inside `try`: the names as they were at the failure, which is what a handler sees.
    env: Option<Env>,
}

impl Evaluator {
    /// `author` labels the program itself: it conditions every call, and the value.
    pub fn new(author: Label) -> Self {
        Self {
            top: Frame::new(author),
            unwalked: VecDeque::new(),
            walked_count: 0,
            closed: false,
            end: None,
            nodes: Slab::new(),
            woken: VecDeque::new(),
            calls: Vec::new(),
            ready: Vec::new(),
            next_write: None,
            unsent_writes: BTreeSet::new(),
            running_count: 0,
            halt: None,
            ordering: Ordering::default(),
            audit: Audit::default(),
            empty_checks: EmptyChecks::default(),
            write_conditions: Label::NONE,
            max_load: LOOKAHEAD_WINDOW,
            paused: VecDeque::new(),
            fuel: Fuel::default(),
            printed: Vec::new(),
            caught: Vec::new(),
            result_ids: HashSet::new(),
        }
    }

    pub fn bind(&mut self, name: Name, value: Value) {
        self.top.env.set(name, value);
    }

    /// Adds top-level statements.
    pub fn push(&mut self, stmts: impl IntoIterator<Item = Arc<Stmt>>) {
        for stmt in stmts {
            self.ordering.add_statement(&stmt);
            self.unwalked.extend(self.end.is_none().then_some(stmt));
        }
    }

    /// Marks the end of the statements.
    pub fn close(&mut self) {
        self.closed = true;
    }

    /// Evaluates until all work is blocked, and returns the calls that may start now.
    pub fn run(&mut self) -> Vec<CallId> {
        let mut started = Vec::new();
        loop {
            while let Some(node) = self.woken.pop_front() {
                self.wake_node(node);
            }
            if self.walk_top() {
                continue;
            }
            if self.ready.is_empty() {
                if let Some(id) = self.next_write.take_if(|_| self.running_count == 0) {
                    started.extend(self.release_call(id));
                    continue;
                }
                if self.resume_paused_walker() {
                    continue;
                }
                return started;
            }
            // Calls are released last, so that an `assert` which fails on the same result cancels them.
            for id in std::mem::take(&mut self.ready) {
                started.extend(self.release_call(id));
            }
        }
    }

    /// `None` until every call that could start has finished.
    pub fn outcome(&self) -> Option<Result<Value, Failure>> {
        let (ok, value) =
            self.end.clone().filter(|_| self.closed && self.running_count == 0 && self.nodes.is_empty())?;
        Some(match (CellState::from_value(ok), CellState::from_value(value)) {
            (CellState::Ready(_), CellState::Ready(value)) => Ok(value),
            (CellState::Failed(Abort::Raised(raised)), _) | (_, CellState::Failed(Abort::Raised(raised))) => {
                Err(raised.failure.clone())
            }
            _ => Err(Failure {
                error: RuntimeError::new(
                    ErrorClass::Unsupported,
                    "the plan depends on a value that never came",
                ),
                span: Span::default(),
                statement: 0,
                reason: None,
            }),
        })
    }

    /// The name's last value, if it is fully resolved.
    pub fn get_resolved_value(&self, name: Name) -> Option<Value> {
        let value = DeepResolver::new(self.top.env.get(name)).poll(&mut Fuel::default()).ok()?;
        (!matches!(value.data, Data::Unbound)).then_some(value)
    }

    /// The text of each `print` so far, in Python's order.
    pub fn get_printed(&self) -> &[Value] {
        &self.printed
    }

    /// The tools, by index, that parts of the program not yet walked may still call.
    pub fn list_remaining_tools(&self) -> BTreeSet<usize> {
        let mut tools: BTreeSet<usize> =
            self.unwalked.iter().flat_map(|stmt| &stmt.effects.tools).copied().collect();
        for (_, node) in &self.nodes {
            if let Node::Region(region) = node {
                tools.extend(&region.get_effects().tools);
            }
        }
        tools
    }

    /// The comprehension conditions over tool data that kept no item, unless the plan tested for that.
    pub fn empty_filters(&self) -> BTreeSet<Span> {
        self.empty_checks.get_empty_filters()
    }

    /// Whether the plan tested an empty collection that came from all the sources of `label`.
    pub fn has_tested_empty(&self, label: &Label) -> bool {
        self.empty_checks.is_tested(label)
    }

    /// The suspects in `label` that the plan has not tested for.
    pub fn get_suspects(&self, label: &Label) -> Vec<Suspect> {
        label.suspects().iter().filter(|suspect| self.audit.is_open(suspect)).cloned().collect()
    }

    /// The label of the suspect conditions that decided whether writes were made, also where none was.
    pub fn write_conditions(&self) -> &Label {
        &self.write_conditions
    }

    /// Makes a list suspect if it reaches the row limit that its tool's description states.
    pub fn enforce_stated_row_limits(&mut self) {
        self.audit.enforces_stated_limits = true;
    }

    /// Moves the audit state of `previous` here, since this evaluator's plan can use the same results by name.
    pub fn inherit_audit(&mut self, previous: &mut Self) {
        previous.audit.enforces_stated_limits = self.audit.enforces_stated_limits;
        self.audit = std::mem::take(&mut previous.audit);
        if let Some(Err(Failure { error, reason: Some(shown), .. })) = previous.outcome()
            && error.class() == ErrorClass::Replan
        {
            self.audit.record_inspection(&shown.get_deep_label());
        }
    }

    /// Walks top-level statements until one may have exited and that is not yet known.
    fn walk_top(&mut self) -> bool {
        if self.end.is_some() {
            return false;
        }
        let (mut frame, before) = (std::mem::take(&mut self.top), self.walked_count);
        let is_finished = loop {
            match CellState::from_value(frame.flow.clone()) {
                CellState::Pending(_) => break false,
                CellState::Ready(flow) if !frame.is_stopped => {
                    frame.control.join(&flow.label);
                    if frame::decode_exit(&flow).is_some() {
                        break true;
                    }
                    // An exit replaces the data of `flow`, which would drop a label that is inside a cell.
                    frame.flow = flow;
                }
                _ => break true,
            }
            if self.unwalked.front().is_some_and(|stmt| self.is_backpressured(stmt)) {
                break false;
            }
            let Some(stmt) = self.unwalked.pop_front() else { break self.closed };
            frame.path = vec![self.walked_count];
            self.walked_count += 1;
            self.walk_statement(&mut frame, &stmt);
            // A name assigned after an exit that tool data controls says that the exit was not taken.
            frame.env.label_names(&stmt.effects.assigns, &frame.control);
        };
        if is_finished {
            self.unwalked.clear();
            let result = frame.env.get(Name::RESULT).with_label(&frame.control);
            let value = self.start_work(&mut frame, Work::Result(DeepResolver::new(result)));
            self.end = Some((self.join_checks(&mut frame), value));
        }
        self.top = frame;
        is_finished || self.walked_count > before
    }

    fn get_load(&self) -> usize {
        self.nodes.len() + self.running_count + self.ready.len()
    }

    /// Writes are always walked, so that a batch is known whole before its first is sent.
    fn is_backpressured(&self, stmt: &Stmt) -> bool {
        self.get_load() >= self.max_load && !stmt.effects.has_writes()
    }

    /// Resumes a paused walker once the load has dropped, or no running call is left that could lower it.
    fn resume_paused_walker(&mut self) -> bool {
        let is_stalled =
            self.running_count == 0 && (!self.paused.is_empty() || self.get_load() >= self.max_load);
        if is_stalled {
            self.max_load = self.get_load() + LOOKAHEAD_WINDOW;
        }
        let has_capacity = self.get_load() + LOOKAHEAD_WINDOW / 2 < self.max_load;
        let next = self.paused.pop_front_if(|_| has_capacity);
        next.inspect(|cell| self.fill(cell, Ok(Value::default()))).is_some() || is_stalled
    }

    fn fill(&mut self, cell: &Cell, content: Result<Value, Abort>) {
        self.woken.extend(cell.fill(content));
    }
}
