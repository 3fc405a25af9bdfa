//! Work that waits for a cell. Each piece is tried at once, and becomes a node only if it must wait.

use std::collections::VecDeque;
use std::sync::Arc;

use super::frame::{Check, Env, Frame};
use super::partial::{get_error_label, get_remainder_label};
use super::refresh::{Refresher, publish};
use super::region::Region;
use super::resolve::{DeepResolver, resolve_top_level};
use super::{Abort, CallId, Evaluator, Failure, Raised};
use crate::cell::CellState;
use crate::check::{is_mutation, returns_operand};
use crate::ops::Op;
use crate::program::{Operation, Raise, Span};
use crate::value::ObjectIdentity;
use crate::{Cell, Data, ErrorClass, Fuel, Label, RuntimeError, Value};

/// The fuel that a node costs.
pub(super) const NODE_STEPS: u64 = 16;

/// The most nodes that a plan may hold at once, which bounds its memory.
pub const MAX_PENDING: usize = 450_000;

pub(super) enum Node {
    Work {
        work: Work,
        context: Context,
        out: Cell,
    },
    /// Passes on a value that was pending when it was assigned.
    Forward {
        value: Value,
        out: Cell,
    },
    /// Passes on `value` once `first` has succeeded.
    ForwardAfter {
        first: Value,
        value: Value,
        out: Cell,
    },
    /// Succeeds when all of the checks have, or fails as the first of them to fail in order.
    Join {
        checks: VecDeque<Check>,
        label: Label,
        out: Cell,
    },
    /// Succeeds when each of the values has succeeded or failed.
    JoinSettled {
        values: Vec<Value>,
        out: Cell,
    },
    Call {
        id: CallId,
        args: Option<DeepResolver>,
        gate: Value,
    },
    Region(Box<Region>),
}

pub(super) enum Work {
    Op {
        operation: Arc<Operation>,
        args: Vec<Value>,
        resolved_count: usize,
        resolver: Option<Box<DeepResolver>>,
    },
    Raise(Arc<Raise>, DeepResolver),
    Result(DeepResolver),
    Publish {
        log: Value,
        object: Value,
    },
    Refresh(Box<Refresher>),
    Print {
        gate: Value,
        text: Value,
    },
}

/// The walker's state that a failure of the work needs.
#[derive(Default)]
pub(super) struct Context {
    pub control: Label,
    pub statement: u32,
    pub env: Option<Box<Env>>,
}

pub(super) enum Pause {
    Wait(Cell),
    Blocked,
    Error(RuntimeError, Option<Box<Value>>),
    Reraise(Box<Failure>),
}

impl From<RuntimeError> for Pause {
    fn from(error: RuntimeError) -> Self {
        Self::Error(error, None)
    }
}

impl Context {
    pub fn from_frame(frame: &Frame) -> Self {
        let env = frame.scope.in_try.then(|| Box::new(frame.env.clone()));
        let statement = frame.path.first().copied().unwrap_or(0);
        Self { control: frame.control.clone(), statement, env }
    }

    pub fn build_abort(&self, error: RuntimeError, span: Span, reason: Option<Value>) -> Abort {
        let failure =
            Failure { error: error.with_label(&self.control), span, statement: self.statement, reason };
        Abort::Raised(Arc::new(Raised { failure, env: self.env.as_deref().cloned() }))
    }
}

impl Work {
    fn span(&self) -> Span {
        match self {
            Self::Op { operation, .. } => operation.span,
            Self::Raise(raise, _) => raise.span,
            _ => Span::default(),
        }
    }
}

impl Evaluator {
    /// Returns the work's value, or a cell for it, and records in the frame that it could fail.
    pub(super) fn start_work(&mut self, frame: &mut Frame, mut work: Work) -> Value {
        let pause = match self.poll_work(&mut work) {
            Ok(value) if !frame.scope.in_try => return value,
            // Whether a handler runs can tell something of every value that the body has touched.
            Ok(value) if !matches!(value.data, Data::Cell(_)) => {
                frame.scope.add_guard(&value.label);
                return value;
            }
            Ok(value) => {
                let out = Cell::default();
                self.forward_value(value.clone(), &out);
                frame.scope.add_check(out.to_value(), true);
                return value;
            }
            Err(pause) => pause,
        };
        let context = Context::from_frame(frame);
        let pause = self.reserve_nodes(1).map_or_else(Pause::from, |()| pause);
        let out = Cell::default();
        self.handle_pause(pause, work, context, out.clone());
        self.add_pending_check(frame, &out);
        out.to_value()
    }

    /// Charges fuel for `nodes`. Exceeding `MAX_PENDING` ends the plan as exhausted fuel does.
    pub(super) fn reserve_nodes(&mut self, nodes: usize) -> Result<(), RuntimeError> {
        if self.get_load() + nodes <= MAX_PENDING {
            return self.fuel.consume(NODE_STEPS * nodes as u64);
        }
        self.fuel.exhaust();
        Err(RuntimeError::new(
            ErrorClass::Limit,
            format!("the plan has more than {MAX_PENDING} steps waiting at once"),
        ))
    }

    /// Records a step that has not succeeded yet.
    pub(super) fn add_pending_check(&mut self, frame: &mut Frame, cell: &Cell) {
        frame.scope.add_check(cell.to_value(), frame.scope.in_try);
        if let CellState::Failed(abort) = CellState::from_value(cell.to_value()) {
            frame.scope.has_failed = true;
            // Other failures do not stop the walker: with later inputs, it would have continued.
            let is_unconditional =
                matches!(&abort, Abort::Raised(raised) if raised.failure.error.label().is_empty());
            frame.is_stopped |= is_unconditional || self.fuel.is_exhausted();
        }
    }

    /// Has a value once every step of the frame's scope has succeeded.
    pub(super) fn join_checks(&mut self, frame: &mut Frame) -> Value {
        let ok = self.join_all(std::mem::take(&mut frame.scope.checks));
        frame.scope.checks.push(Check { value: ok.clone(), is_guard: true });
        ok
    }

    /// Has a value once everything before this point of the plan has succeeded.
    pub(super) fn build_gate(&mut self, frame: &mut Frame) -> Value {
        if matches!(frame.scope.before.data, Data::None) {
            return self.join_checks(frame);
        }
        let checks = [frame.scope.before.clone(), self.join_checks(frame)]
            .map(|value| Check { value, is_guard: true });
        self.join_all(checks.into())
    }

    pub(super) fn join_all(&mut self, checks: Vec<Check>) -> Value {
        let out = Cell::default();
        self.resume_node(Node::Join { checks: checks.into(), label: Label::NONE, out: out.clone() });
        out.to_value()
    }

    pub(super) fn forward_value(&mut self, value: Value, out: &Cell) {
        self.resume_node(Node::Forward { value, out: out.clone() });
    }

    pub(super) fn wake_node(&mut self, node: usize) {
        if let Some(node) = self.nodes.try_remove(node) {
            self.resume_node(node);
        }
    }

    pub(super) fn park_node(&mut self, node: Node, on: &Cell) {
        on.add_waiter(self.nodes.insert(node));
    }

    pub(super) fn resume_node(&mut self, node: Node) {
        match node {
            Node::Work { mut work, context, out } => match self.poll_work(&mut work) {
                Ok(value) => self.forward_value(value, &out),
                Err(pause) => self.handle_pause(pause, work, context, out),
            },
            Node::Forward { value, out } => match CellState::from_value(value.clone()) {
                CellState::Ready(value) => self.fill(&out, Ok(value)),
                CellState::Failed(_) => self.fill(&out, Err(Abort::Blocked)),
                CellState::Pending(cell) => self.park_node(Node::Forward { value, out }, &cell),
            },
            Node::ForwardAfter { first, value, out } => match CellState::from_value(first.clone()) {
                CellState::Ready(_) => self.forward_value(value, &out),
                CellState::Failed(_) => self.fill(&out, Err(Abort::Blocked)),
                CellState::Pending(cell) => self.park_node(Node::ForwardAfter { first, value, out }, &cell),
            },
            Node::Join { checks, label, out } => self.resume_join(checks, label, out),
            Node::JoinSettled { values, out } => self.resume_settled(values, out),
            Node::Call { id, args, gate } => self.resume_call(id, args, gate),
            Node::Region(region) => self.resume_region(region),
        }
    }

    fn resume_join(&mut self, mut checks: VecDeque<Check>, mut label: Label, out: Cell) {
        while let Some(check) = checks.front() {
            match CellState::from_value(check.value.clone()) {
                CellState::Ready(value) if check.is_guard => label.join(&value.label),
                CellState::Ready(_) => {}
                CellState::Failed(mut abort) => {
                    if let Abort::Raised(raised) = &mut abort
                        && raised.env.is_some()
                    {
                        // That the body got as far as this failure depends on the steps before it.
                        let failure = &mut Arc::make_mut(raised).failure;
                        failure.error = failure.error.clone().with_label(&label);
                    }
                    return self.fill(&out, Err(abort));
                }
                CellState::Pending(cell) => return self.park_node(Node::Join { checks, label, out }, &cell),
            }
            checks.pop_front();
        }
        self.fill(&out, Ok(Value::default().with_label(&label)));
    }

    fn handle_pause(&mut self, pause: Pause, work: Work, context: Context, out: Cell) {
        match pause {
            Pause::Wait(cell) => self.park_node(Node::Work { work, context, out }, &cell),
            Pause::Blocked => self.fill(&out, Err(Abort::Blocked)),
            Pause::Reraise(failure) => {
                self.fill(&out, Err(context.build_abort(failure.error, failure.span, failure.reason)));
            }
            Pause::Error(error, reason) => {
                self.fill(&out, Err(context.build_abort(error, work.span(), reason.map(|reason| *reason))));
            }
        }
    }

    fn poll_work(&mut self, work: &mut Work) -> Result<Value, Pause> {
        match work {
            Work::Op { operation, args, resolved_count, resolver } => {
                self.apply_operation(operation, args, resolved_count, resolver)
            }
            Work::Result(resolver) => resolver.poll(&mut self.fuel),
            Work::Publish { log, object } => publish(log, object, &mut self.fuel),
            Work::Refresh(refresher) => refresher.poll(&mut self.fuel),
            Work::Print { gate, text } => {
                let (_, text) = (resolve_top_level(gate.clone())?, resolve_top_level(text.clone())?);
                self.printed.push(text);
                Ok(Value::NONE)
            }
            Work::Raise(raise, resolver) => {
                let reason = resolver.poll(&mut self.fuel)?;
                if raise.is_reraise {
                    let index = reason.as_integer().and_then(|index| usize::try_from(index).ok());
                    let caught =
                        index.and_then(|index| self.caught.get(index)).ok_or(Pause::Blocked)?.clone();
                    let fault = caught.error.with_label(&reason.label);
                    return Err(Pause::Reraise(Box::new(Failure { error: fault, ..caught })));
                }
                let own_class = reason.get_exception_class().filter(|_| raise.class == ErrorClass::Exception);
                Err(Pause::Error(
                    build_raised_error(own_class.unwrap_or(raise.class), &reason),
                    Some(Box::new(reason)),
                ))
            }
        }
    }

    /// `resolved_count` runs over the arguments twice: for their top level, then for those that are read deeply.
    fn apply_operation(
        &mut self,
        operation: &Operation,
        args: &mut [Value],
        resolved_count: &mut usize,
        resolver: &mut Option<Box<DeepResolver>>,
    ) -> Result<Value, Pause> {
        let (op, count) = (&operation.op, args.len());
        while let Some(arg) = args.get_mut(*resolved_count) {
            if matches!(arg.data, Data::Cell(_)) && !op.stores_argument(*resolved_count) {
                *arg = resolve_top_level(arg.clone())?;
            }
            *resolved_count += 1;
        }
        while *resolved_count < 2 * count {
            let position = *resolved_count - count;
            let open = args.get(position).is_some_and(Value::has_cells);
            if open
                && !op.stores_argument(position)
                && op.reads_deeply(position, args)
                && let Some(arg) = args.get_mut(position)
            {
                *arg = resolver
                    .get_or_insert_with(|| Box::new(DeepResolver::new(arg.clone())))
                    .poll(&mut self.fuel)?;
                *resolver = None;
            }
            *resolved_count += 1;
        }
        let mut label = get_remainder_label(op, args);
        for (position, arg) in args.iter().enumerate().filter(|(position, _)| !op.stores_argument(*position))
        {
            if op.reads_deeply(position, args) {
                label.join(&arg.get_deep_label())
            } else {
                label.join(&arg.label)
            }
        }
        match self.fuel.consume(1).and_then(|()| apply_with_identity(op, args, &mut self.fuel)) {
            Ok(value) => {
                self.empty_checks.inspect_operation(operation, args);
                Ok(value.with_label(&label).with_label(&self.audit.inspect_operation(operation, args)))
            }
            Err(error) => Err(error.with_label(&label).with_label(&get_error_label(args)).into()),
        }
    }
}

/// Applies `op`. A mutation's result is the next version of its receiver, and a copy is a new object.
fn apply_with_identity(op: &Op, args: &[Value], fuel: &mut Fuel) -> Result<Value, RuntimeError> {
    let mut result = op.apply(args, fuel)?;
    let Some(identity) = result.get_object_identity() else { return Ok(result) };
    let is_spread = matches!(op, Op::Spread(_));
    let receiver =
        args.first().and_then(|first| if is_spread { first.get_child(0) } else { Some(first.clone()) });
    let identity = match receiver.filter(|_| is_mutation(op)) {
        Some(receiver) if receiver.shares_storage(&result) => return Ok(result),
        Some(receiver) if let Some(previous) = receiver.get_object_identity() => previous.next_version(),
        _ if returns_operand(op) => return Ok(result),
        // An operation may reuse an argument's storage, and with it that argument's identity.
        _ if is_spread || args.iter().any(|arg| arg.has_storage_id(identity.id)) => ObjectIdentity::new(),
        _ => return Ok(result),
    };
    fuel.consume(result.set_object_identity(identity) as u64)?;
    Ok(result)
}

fn build_raised_error(class: ErrorClass, reason: &Value) -> RuntimeError {
    let (summary, message) = match class {
        ErrorClass::Assertion => ("an `assert` failed", Some(reason.clone())),
        ErrorClass::GaveUp => ("the plan gave up", Some(reason.clone())),
        ErrorClass::Replan => ("the plan asked for a new plan", reason.get_child(0)),
        ErrorClass::Tool => ("a step's check failed", Some(reason.clone())),
        _ => ("the plan raised an error", Some(reason.clone())),
    };
    let label = match (class, &message) {
        // The host decides which parts of the other arguments it shows, and adds their labels.
        (ErrorClass::Replan, Some(message)) => {
            reason.get_deep_label().to_references().joined(&reason.label).joined(&message.get_deep_label())
        }
        _ => reason.get_deep_label(),
    };
    let error = RuntimeError::new(class, summary).with_label(&label);
    match message.filter(|message| !matches!(message.data, Data::None)) {
        Some(message) => error.with_detail(message.to_str()),
        None => error,
    }
}
