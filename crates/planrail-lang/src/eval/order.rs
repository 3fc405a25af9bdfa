//! Orders reads that data flow alone would run in parallel.
//!
//! - An *effect call* is a read whose result the plan never uses. It is a barrier on its server: it waits for
//!   the earlier calls to that server, and the later ones wait for it.
//! - Every call to a *sequential* server is such a barrier.
//! - An open-world read waits until the plan is past every earlier `assert` and `raise`.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use super::Evaluator;
use super::frame::{Check, Frame};
use super::node::Node;
use super::usage::find_read_sites;
use crate::cell::CellState;
use crate::program::{CallSite, EffectSummary, Name, Span, Stmt};
use crate::{Cell, Tool, Value};

#[derive(Default)]
pub(super) struct Ordering {
    is_disabled: bool,
    sequential_names: Vec<String>,
    servers: Vec<Server>,
    /// The index in `servers`, by tool index, for each tool that the plan names.
    tool_servers: BTreeMap<usize, usize>,
    effect_sites: BTreeSet<Span>,
    /// The tools that have a site in `effect_sites`.
    effect_tools: BTreeSet<usize>,
    has_late_effects: bool,
    is_misordered: bool,
}

struct Server {
    name: String,
    is_sequential: bool,
    running_count: usize,
    /// Two of its calls have been in flight together.
    has_overlapped: bool,
}

/// What a call to one server must wait for, at one point of the plan.
#[derive(Clone, Default)]
pub(super) struct ServerQueue {
    /// Has a value once the last barrier has finished.
    barrier: Value,
    /// The calls and suspended regions since that barrier.
    calls: rpds::ListSync<Value>,
}

/// A placeholder for a server's barrier at the end of a suspended region.
pub(super) struct RegionBarrier {
    server: usize,
    out: Cell,
}

impl Ordering {
    /// Registers a top-level statement. Later statements may still use any name that it assigns.
    pub fn add_statement(&mut self, stmt: &Arc<Stmt>) {
        if self.is_disabled || stmt.effects.tools.is_empty() {
            return;
        }
        let sites = find_read_sites(std::slice::from_ref(stmt), stmt.effects.assigns.iter().copied());
        sites.tools.iter().for_each(|tool| self.add_tool(tool));
        for (span, tool) in sites.unused {
            self.effect_sites.insert(span);
            self.effect_tools.insert(tool);
        }
    }

    pub fn record_start(&mut self, site: &CallSite) {
        for index in self.list_servers(site) {
            if let Some(server) = self.servers.get_mut(index) {
                server.has_overlapped |= server.running_count > 0;
                server.running_count += 1;
            }
        }
    }

    pub fn record_end(&mut self, site: &CallSite) {
        for index in self.list_servers(site) {
            self.servers.get_mut(index).into_iter().for_each(|server| server.running_count -= 1);
        }
    }

    fn add_tool(&mut self, tool: &Tool) {
        let name = &tool.spec.server;
        let index = self.servers.iter().position(|server| server.name == *name).unwrap_or_else(|| {
            let is_sequential = self.sequential_names.contains(name);
            self.servers.push(Server {
                name: name.clone(),
                is_sequential,
                running_count: 0,
                has_overlapped: false,
            });
            self.servers.len() - 1
        });
        self.tool_servers.insert(tool.index, index);
    }

    fn list_servers(&self, site: &CallSite) -> BTreeSet<usize> {
        site.callee.tools().iter().filter_map(|tool| self.tool_servers.get(&tool.index).copied()).collect()
    }

    fn is_sequential(&self, index: usize) -> bool {
        self.servers.get(index).is_some_and(|server| server.is_sequential)
    }
}

impl Frame {
    fn get_queue(&mut self, server: usize) -> &mut ServerQueue {
        if self.queues.len() <= server {
            self.queues.resize_with(server + 1, ServerQueue::default);
        }
        #[expect(clippy::indexing_slicing, reason = "the vector was just extended to this index")]
        &mut self.queues[server]
    }
}

impl Evaluator {
    /// Makes the calls to each of these servers run one at a time, in plan order. Call it before `push`.
    pub fn set_sequential_servers(&mut self, names: Vec<String>) {
        self.ordering.sequential_names = names;
    }

    /// Orders reads by data flow and writes alone, as version 0.1.0 did. Call it before `push`.
    pub fn disable_read_ordering(&mut self) {
        self.ordering.is_disabled = true;
    }

    pub fn is_effect_call(&self, site: &CallSite) -> bool {
        self.ordering.effect_sites.contains(&site.span)
    }

    /// Whether `order_unused_reads` found an effect call that had been walked as an ordinary read.
    pub fn has_late_effect_calls(&self) -> bool {
        self.ordering.has_late_effects
    }

    /// Whether such a call may overlap another call to its server, so that the plan must run again from its start.
    pub fn has_misordered_calls(&self) -> bool {
        self.ordering.is_misordered
    }

    /// Finds the reads whose results were assigned and never used, which only the whole plan shows.
    /// `body` is all that has been pushed.
    pub fn order_unused_reads(&mut self, body: &[Arc<Stmt>]) {
        if self.ordering.servers.is_empty() {
            return;
        }
        let walked_count = body.get(..self.walked_count as usize).unwrap_or_default();
        let walked_sites = find_read_sites(walked_count, []).all;
        let mut late_servers = BTreeSet::new();
        for (span, tool) in find_read_sites(body, [Name::RESULT]).unused {
            self.ordering.effect_tools.insert(tool);
            if self.ordering.effect_sites.insert(span) && walked_sites.contains(&span) {
                late_servers.extend(self.ordering.tool_servers.get(&tool).copied());
            }
        }
        let mut top = std::mem::take(&mut self.top);
        for index in late_servers {
            let queue = top.get_queue(index);
            let unfinished_count = queue.calls.iter().filter(|call| is_pending(call)).count();
            let has_overlapped = self.ordering.servers.get(index).is_some_and(|server| server.has_overlapped);
            self.ordering.has_late_effects = true;
            self.ordering.is_misordered |= has_overlapped || unfinished_count > 1;
            self.add_barrier(queue);
        }
        self.top = top;
    }

    /// Adds the call whose result goes to `out` to its servers' queues. Returns `gate` with all else that it waits for.
    pub(super) fn order_call(
        &mut self,
        frame: &mut Frame,
        site: &CallSite,
        gate: Value,
        out: &Cell,
    ) -> Value {
        let mut waits = Vec::new();
        let is_open_world = site.callee.tools().iter().any(|tool| tool.spec.open_world != Some(false));
        if is_open_world && !self.ordering.is_disabled {
            waits.push(frame.asserted.clone());
        }
        let (is_effect, in_try) = (self.is_effect_call(site), frame.scope.in_try);
        for server in self.ordering.list_servers(site) {
            let queue = frame.get_queue(server);
            waits.push(queue.barrier.clone());
            if !is_effect && !self.ordering.is_sequential(server) {
                queue.calls.push_front_mut(out.to_value());
                continue;
            }
            let earlier = self.join_settled(std::mem::take(&mut queue.calls).iter().cloned().collect());
            waits.push(earlier.clone());
            // After an effect call's uncaught failure, the server is not in the state that later calls expect.
            queue.barrier = match is_effect && !in_try {
                true => out.to_value(),
                false => self.join_settled(vec![queue.barrier.clone(), earlier, out.to_value()]),
            };
        }
        waits.retain(|value| !matches!(CellState::from_value(value.clone()), CellState::Ready(_)));
        if waits.is_empty() {
            return gate;
        }
        let waits = waits.into_iter().map(|value| Check { value, is_guard: false });
        self.join_all(waits.chain([Check { value: gate, is_guard: true }]).collect())
    }

    /// Adds a suspended region, which fills `done` when its calls have finished, to the queues of its servers.
    pub(super) fn order_region(
        &mut self,
        frame: &mut Frame,
        effects: &EffectSummary,
        done: &Cell,
    ) -> Vec<RegionBarrier> {
        let mut barriers = BTreeMap::new();
        for tool in &effects.tools {
            let Some(server) = self.ordering.tool_servers.get(tool).copied() else { continue };
            *barriers.entry(server).or_insert(false) |=
                self.ordering.effect_tools.contains(tool) || self.ordering.is_sequential(server);
        }
        let mut outputs = Vec::new();
        for (server, is_barrier) in barriers {
            let queue = frame.get_queue(server);
            queue.calls.push_front_mut(done.to_value());
            if is_barrier {
                let out = Cell::default();
                queue.barrier = out.to_value();
                self.add_barrier(queue);
                outputs.push(RegionBarrier { server, out });
            }
        }
        outputs
    }

    /// Passes on the barriers of a region that has been walked, so that a failed effect call in it blocks later calls.
    pub(super) fn forward_barriers(&mut self, frame: &mut Frame, barriers: Vec<RegionBarrier>) {
        for RegionBarrier { server, out } in barriers {
            self.forward_value(frame.get_queue(server).barrier.clone(), &out);
        }
    }

    /// Fills `out` once each of `values` has succeeded or failed.
    pub(super) fn resume_settled(&mut self, mut values: Vec<Value>, out: Cell) {
        while let Some(value) = values.last() {
            if let CellState::Pending(cell) = CellState::from_value(value.clone()) {
                return self.park_node(Node::JoinSettled { values, out }, &cell);
            }
            values.pop();
        }
        self.fill(&out, Ok(Value::NONE));
    }

    fn join_settled(&mut self, values: Vec<Value>) -> Value {
        let out = Cell::default();
        self.resume_settled(values, out.clone());
        out.to_value()
    }

    /// Makes later calls wait for all that is in `queue`.
    fn add_barrier(&mut self, queue: &mut ServerQueue) {
        let ServerQueue { barrier, calls } = std::mem::take(queue);
        let settled = self.join_settled(calls.iter().cloned().collect());
        queue.barrier =
            self.join_all([barrier, settled].map(|value| Check { value, is_guard: false }).into());
    }
}

fn is_pending(value: &Value) -> bool {
    matches!(CellState::from_value(value.clone()), CellState::Pending(_))
}
