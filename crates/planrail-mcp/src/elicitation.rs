//! Assigns each `elicitation/create` request of a legacy server to the tool call that caused it.
//!
//! Only a request on a call's own HTTP stream identifies that call. Any other is held until one of the calls that were
//! in flight at its arrival remains. It is rejected if that cannot happen, since a guess could show one user's question
//! to another. From then on, the calls to the tools that may elicit run one at a time.

use std::collections::{HashMap, HashSet};

use planrail_core::InputForm;
use serde_json::Value as Json;
use tokio::sync::oneshot;

/// The maximum size of a form as JSON. It is stored with the run and shown to a user.
const MAX_FORM_BYTES: usize = 64 << 10;

pub struct Elicitation {
    /// The id of the server's request.
    pub id: Json,
    pub form: InputForm,
}

/// What a call in flight receives, other than its response.
pub enum CallSignal {
    Elicitation(Elicitation),
    /// An elicitation that may have been for this call was rejected.
    Ambiguous,
}

/// The methods that return request ids return those of the elicitations that must be rejected.
#[derive(Default)]
pub struct ElicitationRouter {
    /// The calls that are in flight and do not wait for a user, by request id.
    active_calls: HashMap<u64, ActiveCall>,
    /// Each with the calls that may have caused it.
    unassigned: Vec<(Elicitation, HashSet<u64>)>,
    serialized_tools: HashSet<String>,
}

struct ActiveCall {
    tool: String,
    signal: oneshot::Sender<CallSignal>,
}

impl ElicitationRouter {
    pub fn is_serialized(&self, tool: &str) -> bool {
        self.serialized_tools.contains(tool)
    }

    pub fn add_call(&mut self, id: u64, tool: &str) -> oneshot::Receiver<CallSignal> {
        let (signal, receiver) = oneshot::channel();
        self.active_calls.insert(id, ActiveCall { tool: tool.to_owned(), signal });
        receiver
    }

    /// A call that ends without `has_response` may still be the cause of an unassigned elicitation.
    pub fn remove_call(&mut self, id: u64, has_response: bool) -> Vec<Json> {
        let is_candidate = self.unassigned.iter().any(|(_, candidates)| candidates.contains(&id));
        let rejected = if is_candidate && !has_response { self.reject_unassigned() } else { Vec::new() };
        self.active_calls.remove(&id);
        [rejected, self.assign_elicitations()].concat()
    }

    /// `origin` is the call on whose HTTP stream `elicitation` arrived.
    pub fn add_elicitation(&mut self, elicitation: Elicitation, origin: Option<u64>) -> Vec<Json> {
        let Some(origin) = origin else {
            self.unassigned.push((elicitation, self.active_calls.keys().copied().collect()));
            return self.assign_elicitations();
        };
        let Some(call) = self.active_calls.remove(&origin) else { return vec![elicitation.id] };
        let _ = call.signal.send(CallSignal::Elicitation(elicitation));
        self.assign_elicitations()
    }

    /// Drops an unassigned elicitation that the server has cancelled.
    pub fn cancel_elicitation(&mut self, id: &Json) {
        self.unassigned.retain(|(elicitation, _)| elicitation.id != *id);
    }

    fn assign_elicitations(&mut self) -> Vec<Json> {
        let mut rejected = Vec::new();
        loop {
            for (_, candidates) in &mut self.unassigned {
                candidates.retain(|id| self.active_calls.contains_key(id));
            }
            let Some(index) = self.unassigned.iter().position(|(_, candidates)| candidates.len() <= 1) else {
                break;
            };
            let (elicitation, candidates) = self.unassigned.remove(index);
            match candidates.iter().find_map(|id| self.active_calls.remove(id)) {
                Some(call) => {
                    self.serialized_tools.insert(call.tool);
                    let _ = call.signal.send(CallSignal::Elicitation(elicitation));
                }
                None => rejected.push(elicitation.id),
            }
        }
        let candidates: HashSet<_> = self.unassigned.iter().flat_map(|(_, candidates)| candidates).collect();
        // Every candidate then waits for an answer, so none will finish.
        if candidates.len() <= self.unassigned.len() {
            rejected.extend(self.reject_unassigned());
        }
        rejected
    }

    fn reject_unassigned(&mut self) -> Vec<Json> {
        let (elicitations, candidates): (Vec<_>, Vec<_>) = self.unassigned.drain(..).unzip();
        for call in candidates.iter().flatten().filter_map(|id| self.active_calls.remove(id)) {
            self.serialized_tools.insert(call.tool);
            let _ = call.signal.send(CallSignal::Ambiguous);
        }
        elicitations.into_iter().map(|elicitation| elicitation.id).collect()
    }
}

/// Parses the `params` of an `elicitation/create` request. Returns `None` unless they are a form within the size limit.
pub fn parse_form(params: &Json) -> Option<InputForm> {
    let is_form = params.get("mode").is_none_or(|mode| mode == "form" || mode.is_null());
    let schema = params.get("requestedSchema").filter(|schema| is_form && schema.is_object())?;
    let message = params.get("message")?.as_str()?;
    (message.len() + schema.to_string().len() <= MAX_FORM_BYTES)
        .then(|| InputForm { message: message.to_owned(), schema: schema.clone() })
}
