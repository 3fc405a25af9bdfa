//! Calls: their identity, and when each may start.

use std::fmt;
use std::sync::Arc;

use super::frame::{Frame, SequenceNumber};
use super::node::{Context, Node, Pause};
use super::resolve::{DeepResolver, resolve_top_level};
use super::{Abort, Evaluator};
use crate::program::{CallSite, Callee};
use crate::{Cell, Effect, Label, RuntimeError, Value};

/// The fuel that a finished call adds, besides an amount proportional to its result's size.
const CALL_STEPS: u64 = 500;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct CallId(pub usize);

pub struct Call {
    pub site: Arc<CallSite>,
    pub path: CallPath,
    /// A dict. From [`Stage::Held`] on, it holds no cell.
    pub args: Value,
    /// The label of the conditions that led to the call.
    pub control: Label,
    pub stage: Stage,
    sequence: SequenceNumber,
    context: Context,
    out: Cell,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Stage {
    /// Waits for its arguments.
    Walked,
    /// Has its arguments, and waits for earlier steps.
    Held,
    Running,
    Done,
    Failed,
    /// Will never start, because something before it failed.
    Skipped,
}

/// A point in a run of a plan: the top-level statement, each loop's offset and index, then an offset.
/// Paths in different statements compare in Python's order.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct CallPath {
    position: Box<[u32]>,
    /// The start of the call site's span, which distinguishes the inlined copies of a function.
    site: u32,
}

impl CallPath {
    fn new(path: &[u32], offset: u32, site: u32) -> Self {
        Self { position: path.iter().copied().chain([offset]).collect(), site }
    }
}

impl fmt::Display for CallPath {
    /// The site, then the loop indices: `41[0][2]`.
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Some((_, path)) = self.position.split_last() else { return Ok(()) };
        write!(f, "{}", self.site)?;
        path.iter().skip(2).step_by(2).try_for_each(|index| write!(f, "[{index}]"))
    }
}

impl Evaluator {
    #[expect(
        clippy::indexing_slicing,
        reason = "only this evaluator creates its ids, and calls are never removed"
    )]
    pub fn call(&self, id: CallId) -> &Call {
        &self.calls[id.0]
    }

    /// Every call walked so far. A call's position is its id.
    pub fn calls(&self) -> &[Call] {
        &self.calls
    }

    /// The writes that the walker has reached and that have not started.
    pub fn unsent_writes(&self) -> impl ExactSizeIterator<Item = CallId> {
        self.unsent_writes.iter().copied()
    }

    /// Whether a failed `assert` or a `give_up` comes before this call.
    pub fn is_after_halt(&self, id: CallId) -> bool {
        self.halt.as_ref().is_some_and(|halt| halt.is_before(&self.call(id).sequence))
    }

    /// Reports a running call's end. Its arguments' labels pass to the result.
    pub fn finish(&mut self, id: CallId, result: Result<Value, RuntimeError>) {
        self.finish_with(id, result, Value::get_deep_label);
    }

    /// As [`finish`](Self::finish). `get_label` selects the part of the arguments' labels that passes to the result.
    pub fn finish_with(
        &mut self,
        id: CallId,
        result: Result<Value, RuntimeError>,
        get_label: impl FnOnce(&Value) -> Label,
    ) {
        let Some(call) = self.calls.get(id.0).filter(|call| call.stage == Stage::Running) else { return };
        let label = get_label(&call.args);
        // A host may return one stored result for several calls, each of which must get its own objects.
        let result = result.and_then(|value| match value.get_object_identity() {
            Some(identity) if !self.result_ids.insert(identity.id) => value.clone_deeply(),
            _ => Ok(value),
        });
        let (stage, content) = match result {
            Ok(value) => {
                let value =
                    if matches!(call.site.callee, Callee::Tool(_)) { value.with_identity() } else { value };
                let suspects = self.audit.inspect_result(&call.site, &call.args, &value);
                (Stage::Done, Ok(value.with_label(&label).with_label(&suspects)))
            }
            Err(error) => {
                (Stage::Failed, Err(call.context.build_abort(error.with_label(&label), call.site.span, None)))
            }
        };
        self.ordering.record_end(&call.site);
        self.running_count -= 1;
        self.fuel.add_steps(CALL_STEPS + content.as_ref().map_or(0, |value| value.weight() as u64 / 2));
        self.end_call(id, stage, content);
    }

    /// Ends a running call that was not made. Its result is `None` with `label`, and is not audited.
    pub fn omit_call(&mut self, id: CallId, label: &Label) {
        let Some(call) = self.calls.get(id.0).filter(|call| call.stage == Stage::Running) else { return };
        self.ordering.record_end(&call.site);
        self.running_count -= 1;
        self.fuel.add_steps(CALL_STEPS);
        self.end_call(id, Stage::Done, Ok(Value::NONE.with_label(label)));
    }

    pub(super) fn walk_call(&mut self, frame: &mut Frame, site: &Arc<CallSite>, args: Value) -> Value {
        let (out, context) = (Cell::default(), Context::from_frame(frame));
        if let Err(error) = self.reserve_nodes(2) {
            self.fill(&out, Err(context.build_abort(error, site.span, None)));
        } else {
            let gate = if site.callee.is_gated() { self.build_gate(frame) } else { frame.written.clone() };
            let gate = self.order_call(frame, site, gate, &out);
            self.add_call(site.clone(), frame, args, gate, context, &out);
        }
        if site.callee.effect().is_write() || matches!(site.callee, Callee::Sleep) {
            frame.written = out.to_value();
        }
        self.add_pending_check(frame, &out);
        out.to_value()
    }

    pub(super) fn resume_call(&mut self, id: CallId, mut args: Option<DeepResolver>, gate: Value) {
        match self.prepare_call(id, &mut args, &gate) {
            Ok(()) if self.call(id).site.callee.effect() == Effect::Write && self.next_write.is_none() => {
                self.next_write = Some(id);
            }
            Ok(()) => self.ready.push(id),
            Err(Pause::Wait(cell)) => self.park_node(Node::Call { id, args, gate }, &cell),
            Err(Pause::Blocked | Pause::Reraise(_)) => self.end_call(id, Stage::Skipped, Err(Abort::Blocked)),
            Err(Pause::Error(error, _)) => {
                let call = self.call(id);
                self.end_call(id, Stage::Failed, Err(call.context.build_abort(error, call.site.span, None)));
            }
        }
    }

    pub(super) fn release_call(&mut self, id: CallId) -> Option<CallId> {
        if self.is_after_halt(id) {
            self.end_call(id, Stage::Skipped, Err(Abort::Blocked));
            return None;
        }
        let call = self.calls.get_mut(id.0)?;
        call.stage = Stage::Running;
        self.ordering.record_start(&call.site);
        self.unsent_writes.remove(&id);
        self.running_count += 1;
        Some(id)
    }

    fn add_call(
        &mut self,
        site: Arc<CallSite>,
        frame: &mut Frame,
        args: Value,
        gate: Value,
        context: Context,
        out: &Cell,
    ) {
        let id = CallId(self.calls.len());
        if site.callee.effect().is_write() {
            self.unsent_writes.insert(id);
        }
        let (path, control) =
            (CallPath::new(&frame.path, site.offset, site.span.start), context.control.clone());
        let resolver = DeepResolver::new(args.clone());
        self.calls.push(Call {
            site,
            path,
            args,
            control,
            stage: Stage::Walked,
            sequence: frame.sequence.advance(),
            context,
            out: out.clone(),
        });
        self.resume_call(id, Some(resolver), gate);
    }

    fn prepare_call(
        &mut self,
        id: CallId,
        args: &mut Option<DeepResolver>,
        gate: &Value,
    ) -> Result<(), Pause> {
        let call = self.calls.get_mut(id.0).ok_or(Pause::Blocked)?;
        if let Some(resolver) = args {
            call.args = resolver.poll(&mut self.fuel)?;
            call.stage = Stage::Held;
            *args = None;
        }
        let passed = resolve_top_level(gate.clone())?;
        if call.site.callee.is_gated() {
            call.control.join(&passed.label);
        }
        Ok(())
    }

    fn end_call(&mut self, id: CallId, stage: Stage, content: Result<Value, Abort>) {
        let Some(call) = self.calls.get_mut(id.0) else { return };
        call.stage = stage;
        call.context = Context::default();
        self.unsent_writes.remove(&id);
        self.woken.extend(call.out.fill(content));
    }
}
