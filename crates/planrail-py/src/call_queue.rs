//! The queue of calls to Python tools. Python threads consume it, so no engine thread executes a tool.

use std::collections::{HashMap, VecDeque};
use std::sync::{Arc, Condvar, Mutex, PoisonError};

use planrail::ToolReply;
use tokio::sync::oneshot;

use crate::lock;

/// The call id, the tool's index in `AgentOptions::tools`, and the input. A `None` input cancels that call.
pub type QueuedCall = (u64, usize, Option<CallInput>);

/// The arguments as JSON, and the calling run as JSON if the tool takes it.
pub type CallInput = (String, Option<String>);

#[derive(Default)]
pub struct CallQueue {
    state: Mutex<State>,
    ready: Condvar,
}

#[derive(Default)]
struct State {
    queue: VecDeque<QueuedCall>,
    pending: HashMap<u64, oneshot::Sender<ToolReply>>,
    last_call_id: u64,
    closed: bool,
}

/// Cancels a call when the engine drops its future.
struct CancelOnDrop<'a>(&'a CallQueue, u64, usize);

impl CallQueue {
    pub async fn call_tool(self: Arc<Self>, tool_index: usize, input: CallInput) -> ToolReply {
        let (sender, receiver) = oneshot::channel();
        let call_id = {
            let mut state = lock(&self.state);
            state.last_call_id += 1;
            let call_id = state.last_call_id;
            state.pending.insert(call_id, sender);
            state.queue.push_back((call_id, tool_index, Some(input)));
            call_id
        };
        self.ready.notify_one();
        let _cancel_guard = CancelOnDrop(&self, call_id, tool_index);
        receiver.await.unwrap_or_else(|_| ToolReply::NoResponse("the agent was closed".into()))
    }

    /// Blocks until a call is queued. Returns `None` once the queue is closed.
    pub fn wait_for_call(&self) -> Option<QueuedCall> {
        let mut state = lock(&self.state);
        loop {
            match state.queue.pop_front() {
                Some((call_id, _, Some(_))) if !state.pending.contains_key(&call_id) => {}
                Some(call) => return Some(call),
                None if state.closed => return None,
                None => state = self.ready.wait(state).unwrap_or_else(PoisonError::into_inner),
            }
        }
    }

    pub fn send_reply(&self, call_id: u64, kind: &str, text: String) {
        let reply = match kind {
            "json" => ToolReply::Json(text),
            "error" => ToolReply::Error(text),
            _ => ToolReply::NoResponse(text),
        };
        let sender = lock(&self.state).pending.remove(&call_id);
        if let Some(sender) = sender {
            let _ = sender.send(reply);
        }
    }

    pub fn close(&self) {
        lock(&self.state).closed = true;
        self.ready.notify_all();
    }
}

impl Drop for CancelOnDrop<'_> {
    fn drop(&mut self) {
        let Self(calls, call_id, tool_index) = *self;
        let mut state = lock(&calls.state);
        if state.pending.remove(&call_id).is_some() {
            state.queue.push_back((call_id, tool_index, None));
            calls.ready.notify_one();
        }
    }
}
