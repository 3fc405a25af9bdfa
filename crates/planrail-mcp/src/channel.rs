//! The JSON-RPC channel between a session and its transport: the outgoing queue and the pending requests.
//!
//! A transport receives each [`OutgoingMessage`] from the queue, calls [`Channel::mark_sent`] just before it writes a
//! request, and passes its input to [`Channel::receive`]. That flag distinguishes `NotSent` from `NoResponse`.

use std::collections::{BTreeMap, HashMap};
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};
use std::sync::{Arc, LazyLock, Mutex, OnceLock};

use regex::Regex;
use serde::Deserialize;
use serde_json::value::RawValue;
use serde_json::{Value as Json, json};
use tokio::sync::{Notify, mpsc, oneshot};
use tokio_util::sync::CancellationToken;

use super::{compile_pattern, lock};
use crate::elicitation::{Elicitation, ElicitationRouter, parse_form};
use crate::error::RequestError;

/// A run that is cancelled while it waits leaves its call suspended, so the oldest calls are eventually cancelled.
const MAX_SUSPENDED_REQUESTS: usize = 1000;

static RESPONSE_PREFIX: LazyLock<Regex> = LazyLock::new(|| {
    compile_pattern(
        r#"^\s*\{\s*(?:"jsonrpc"\s*:\s*"2\.0"\s*,\s*)?"id"\s*:\s*"?([0-9]+)"?\s*,\s*"(?:result|error)""#,
    )
});

pub type RpcResponse = Result<Box<RawValue>, RequestError>;

pub struct OutgoingMessage {
    /// JSON text on one line.
    pub body: String,
    /// Empty for a response to a request from the server.
    pub method: &'static str,
    /// For a request: its id, and a token that is cancelled when the request is no longer pending.
    pub request: Option<(u64, CancellationToken)>,
    /// HTTP headers that repeat parts of the body for gateways, since revision 2026-07-28.
    pub headers: Vec<(String, String)>,
}

pub struct Channel {
    queue: mpsc::UnboundedSender<OutgoingMessage>,
    /// Lower ids are those of the session's earlier clients.
    first_id: u64,
    next_id: AtomicU64,
    pending_requests: Mutex<HashMap<u64, PendingRequest>>,
    /// The calls that wait for a user's answer to an elicitation.
    suspended_requests: Mutex<BTreeMap<u64, OpenRequest>>,
    pub elicitations: Mutex<ElicitationRouter>,
    /// Held by the one call in flight whose tool may send an elicitation that does not identify its call.
    pub eliciting_call: tokio::sync::Mutex<()>,
    /// Set when the connection stops accepting requests.
    close_reason: OnceLock<String>,
    /// Cancelled when the transport should end.
    pub closed: CancellationToken,
    /// The negotiated protocol revision.
    pub version: Mutex<Option<String>>,
    pub tools_changed: AtomicBool,
    /// Whether a call has asked for a user's input. Even a stateless server may accept the answer only in this process.
    pub has_requested_input: AtomicBool,
    /// Whether the notification stream has been down since the tools were last listed.
    pub notifications_interrupted: AtomicBool,
    /// Cancelled when a stdio server has read its first message, which shows that it has finished starting.
    pub input_read: CancellationToken,
    /// The `Mcp-Session-Id` that an HTTP server has assigned.
    pub http_session_id: OnceLock<String>,
    is_detached: AtomicBool,
}

/// The caller's end of a [`PendingRequest`].
pub struct OpenRequest {
    pub response: oneshot::Receiver<RpcResponse>,
    /// Notified at each of the request's progress notifications.
    pub progress: Arc<Notify>,
    /// Cancelled when the request is no longer pending.
    pub cancellation: CancellationToken,
}

struct PendingRequest {
    response: oneshot::Sender<RpcResponse>,
    is_sent: bool,
    progress: Arc<Notify>,
}

#[derive(Deserialize)]
struct IncomingMessage<'a> {
    id: Option<Json>,
    method: Option<String>,
    #[serde(borrow)]
    params: Option<&'a RawValue>,
    #[serde(borrow)]
    result: Option<&'a RawValue>,
    error: Option<Json>,
}

impl Channel {
    pub fn new() -> (Self, mpsc::UnboundedReceiver<OutgoingMessage>) {
        Self::with_first_request_id(1)
    }

    pub fn with_first_request_id(first_request_id: u64) -> (Self, mpsc::UnboundedReceiver<OutgoingMessage>) {
        let (queue, outgoing) = mpsc::unbounded_channel();
        let channel = Self {
            queue,
            first_id: first_request_id,
            next_id: AtomicU64::new(first_request_id),
            pending_requests: Mutex::default(),
            suspended_requests: Mutex::default(),
            elicitations: Mutex::default(),
            eliciting_call: tokio::sync::Mutex::default(),
            close_reason: OnceLock::new(),
            closed: CancellationToken::new(),
            version: Mutex::default(),
            tools_changed: AtomicBool::new(false),
            has_requested_input: AtomicBool::new(false),
            notifications_interrupted: AtomicBool::new(false),
            input_read: CancellationToken::new(),
            http_session_id: OnceLock::new(),
            is_detached: AtomicBool::new(false),
        };
        (channel, outgoing)
    }

    /// Allocates a request id.
    pub fn register_request(&self) -> Result<(u64, OpenRequest), RequestError> {
        let mut pending_requests = lock(&self.pending_requests);
        if let Some(reason) = self.get_close_reason() {
            return Err(RequestError::NotSent(reason.into()));
        }
        let (id, (pending, request)) = (self.next_id.fetch_add(1, Ordering::Relaxed), create_request(false));
        pending_requests.insert(id, pending);
        Ok((id, request))
    }

    /// Keeps a call that waits for a user. Returns the oldest such call if there are too many, for cancellation.
    pub fn suspend_request(&self, id: u64, request: OpenRequest) -> Option<(u64, OpenRequest)> {
        let mut requests = lock(&self.suspended_requests);
        requests.insert(id, request);
        if requests.len() > MAX_SUSPENDED_REQUESTS { requests.pop_first() } else { None }
    }

    /// Returns a call that this channel has suspended, or that an earlier client of the same keeper has.
    pub fn resume_request(&self, id: u64) -> Option<OpenRequest> {
        if let Some(request) = lock(&self.suspended_requests).remove(&id) {
            return Some(request);
        }
        let mut pending_requests = lock(&self.pending_requests);
        // An HTTP response would arrive on the earlier client's stream.
        if id >= self.first_id || self.http_session_id.get().is_some() || self.get_close_reason().is_some() {
            return None;
        }
        let (pending, request) = create_request(true);
        pending_requests.insert(id, pending);
        Some(request)
    }

    pub fn has_suspended_requests(&self) -> bool {
        lock(&self.suspended_requests).keys().any(|id| self.is_pending(*id))
    }

    /// Responds to the server's request `id`. `field` is `result` or `error`.
    pub fn send_response(&self, id: &Json, field: &str, value: Json) {
        let body = json!({"jsonrpc": "2.0", "id": id, field: value}).to_string();
        self.send(OutgoingMessage { body, method: "", request: None, headers: Vec::new() });
    }

    pub fn send(&self, message: OutgoingMessage) {
        // A transport closes the channel when it ends, which fails every pending request.
        let _ = self.queue.send(message);
    }

    /// Returns false if the request is no longer pending, in which case it must not be written.
    pub fn mark_sent(&self, id: u64, is_sent: bool) -> bool {
        lock(&self.pending_requests).get_mut(&id).map(|request| request.is_sent = is_sent).is_some()
    }

    pub fn is_pending(&self, id: u64) -> bool {
        lock(&self.pending_requests).contains_key(&id)
    }

    /// Returns whether the request had been sent, or `None` if it was not pending.
    pub fn remove_request(&self, id: u64) -> Option<bool> {
        self.update_elicitations(|router| router.remove_call(id, false));
        lock(&self.pending_requests).remove(&id).map(|request| request.is_sent)
    }

    pub fn complete_request(&self, id: u64, response: RpcResponse) {
        self.update_elicitations(|router| router.remove_call(id, true));
        let pending = lock(&self.pending_requests).remove(&id);
        // A keeper delivers the responses that arrived while it had no client, before any call is resumed.
        let pending = pending.or_else(|| {
            let (pending, request) = (id < self.first_id).then(|| create_request(true))?;
            self.suspend_request(id, request);
            Some(pending)
        });
        if let Some(pending) = pending {
            let _ = pending.response.send(response);
        }
    }

    pub fn record_notification_gap(&self) {
        self.notifications_interrupted.store(true, Ordering::Relaxed);
    }

    /// Rejects new requests with `reason`. Pending requests can still complete.
    pub fn stop_accepting_requests(&self, reason: &str) {
        self.close_reason.get_or_init(|| reason.into());
    }

    pub fn get_close_reason(&self) -> Option<&str> {
        self.close_reason.get().map(String::as_str)
    }

    /// Fails every pending request and ends the transport.
    pub fn close(&self, reason: &str) {
        self.stop_accepting_requests(reason);
        for (_, request) in lock(&self.pending_requests).drain() {
            let variant = if request.is_sent { RequestError::NoResponse } else { RequestError::NotSent };
            let _ = request.response.send(Err(variant(reason.into())));
        }
        self.closed.cancel();
    }

    /// Ends the transport and leaves the server's session open.
    pub fn detach(&self) {
        self.is_detached.store(true, Ordering::SeqCst);
        self.close("its session is kept for a run that waits");
    }

    pub fn is_detached(&self) -> bool {
        self.is_detached.load(Ordering::SeqCst)
    }

    pub fn get_next_request_id(&self) -> u64 {
        self.next_id.load(Ordering::Relaxed)
    }

    /// Handles a message or a batch from the server. Returns false if `text` is neither.
    pub fn receive(&self, text: &str) -> bool {
        self.receive_from_stream(text, None)
    }

    /// As [`receive`](Self::receive). `origin` is the request on whose HTTP stream `text` arrived.
    pub fn receive_from_stream(&self, text: &str, origin: Option<u64>) -> bool {
        if text.trim_start().starts_with('[') {
            let batch: Vec<&RawValue> = serde_json::from_str(text).unwrap_or_default();
            return batch.into_iter().filter(|message| self.receive_message(message.get(), origin)).count()
                > 0;
        }
        self.receive_message(text, origin)
    }

    fn receive_message(&self, text: &str, origin: Option<u64>) -> bool {
        if !text.trim_start().starts_with('{') {
            return false;
        }
        let IncomingMessage { id, method, params, result, error } = match serde_json::from_str(text) {
            Ok(message) => message,
            Err(error) => return self.fail_malformed_response(text, &error).is_some(),
        };
        let parse_params =
            || params.and_then(|params| serde_json::from_str::<Json>(params.get()).ok()).unwrap_or_default();
        match (method.as_deref(), id) {
            (Some(method), Some(id)) => self.respond_to_request(method, id, &parse_params(), origin),
            (Some("notifications/cancelled"), None) => parse_params()
                .get("requestId")
                .into_iter()
                .for_each(|id| lock(&self.elicitations).cancel_elicitation(id)),
            (Some("notifications/tools/list_changed"), None) => {
                self.tools_changed.store(true, Ordering::Relaxed)
            }
            (Some("notifications/progress"), None) => _ = self.record_progress(&parse_params()),
            (Some(_), None) => {}
            (None, id) => {
                let Some(id) = id.as_ref().and_then(parse_request_id) else { return false };
                match (result, error) {
                    (_, Some(error)) => {
                        self.complete_request(id, Err(RequestError::Rejected(format_rpc_error(&error))))
                    }
                    (Some(result), None) => self.complete_request(id, Ok(result.to_owned())),
                    (None, None) => return false,
                }
            }
        }
        true
    }

    /// Fails the request whose id starts the malformed response `text`. Python, for example, writes `NaN`.
    fn fail_malformed_response(&self, text: &str, error: &serde_json::Error) -> Option<()> {
        let id = RESPONSE_PREFIX.captures(text)?.get(1)?.as_str().parse().ok()?;
        self.complete_request(
            id,
            Err(RequestError::NoResponse(format!("its reply is not valid JSON: {error}"))),
        );
        Some(())
    }

    fn respond_to_request(&self, method: &str, id: Json, params: &Json, origin: Option<u64>) {
        match method {
            "ping" => self.send_response(&id, "result", json!({})),
            "elicitation/create" if let Some(form) = parse_form(params) => {
                self.update_elicitations(|router| router.add_elicitation(Elicitation { id, form }, origin))
            }
            "elicitation/create" => {
                let message = "Planrail supports only a form of at most 64 KiB";
                self.send_response(&id, "error", json!({"code": -32602, "message": message}));
            }
            _ => self.send_response(&id, "error", json!({"code": -32601, "message": "Method not found"})),
        }
    }

    /// Applies `update`, and rejects the elicitations whose ids it returns.
    fn update_elicitations(&self, update: impl FnOnce(&mut ElicitationRouter) -> Vec<Json>) {
        let rejected_ids = update(&mut lock(&self.elicitations));
        for id in rejected_ids {
            let message = "Planrail cannot tell which tool call this question belongs to";
            self.send_response(&id, "error", json!({"code": -32603, "message": message}));
        }
    }

    fn record_progress(&self, params: &Json) -> Option<()> {
        let id = parse_request_id(params.get("progressToken")?)?;
        lock(&self.pending_requests).get(&id)?.progress.notify_one();
        Some(())
    }
}

fn create_request(is_sent: bool) -> (PendingRequest, OpenRequest) {
    let ((sender, response), progress) = (oneshot::channel(), Arc::new(Notify::new()));
    let pending = PendingRequest { response: sender, is_sent, progress: progress.clone() };
    (pending, OpenRequest { response, progress, cancellation: CancellationToken::new() })
}

/// Some servers return a numeric id as a string.
fn parse_request_id(id: &Json) -> Option<u64> {
    id.as_u64().or_else(|| id.as_str()?.parse().ok())
}

fn format_rpc_error(error: &Json) -> String {
    let Some(message) = error.get("message").and_then(Json::as_str) else { return error.to_string() };
    match error.get("data") {
        Some(data) if !data.is_null() && data != "" => format!("{message}: {data}"),
        _ => message.into(),
    }
}
