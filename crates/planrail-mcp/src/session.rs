//! JSON-RPC requests on one connection, in the revision that the handshake selected.

mod tool_call;

use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

use serde::Serialize;
use serde_json::value::RawValue;
use serde_json::{Map, Value as Json, json};
use tokio::time::sleep;

pub use self::tool_call::{CallOutcome, ToolCall};
use super::channel::{Channel, OpenRequest, OutgoingMessage, RpcResponse};
use super::error::RequestError;
use super::handshake::Era;
use super::lock;
use super::tool_list::subscribe_to_changes;

pub const STATELESS_REVISION: &str = "2026-07-28";

/// The delays before a rate-limited handshake or list request is repeated, unless the server states one.
const METADATA_BACKOFF: [Duration; 3] =
    [Duration::from_millis(500), Duration::from_secs(1), Duration::from_secs(2)];
/// Progress notifications extend a request to at most this multiple of its timeout.
const MAX_TIMEOUT_FACTOR: u32 = 10;
const MAX_INSTRUCTIONS_BYTES: usize = 4000;
const MAX_METADATA_DELAY: Duration = Duration::from_secs(10);

#[derive(Clone)]
pub struct Session {
    pub channel: Arc<Channel>,
    pub era: Era,
    pub capabilities: Json,
    /// The server's `instructions`, cut to [`MAX_INSTRUCTIONS_BYTES`].
    pub instructions: Option<Arc<str>>,
}

/// A request's parameters. Arguments stay as the caller wrote them.
#[derive(Clone, Default, Serialize)]
pub struct Params<'a> {
    #[serde(flatten)]
    fields: Map<String, Json>,
    #[serde(skip_serializing_if = "Option::is_none")]
    arguments: Option<&'a RawValue>,
    #[serde(rename = "_meta", skip_serializing_if = "Map::is_empty")]
    meta: Map<String, Json>,
    #[serde(skip)]
    pub headers: Vec<(String, String)>,
    /// Each progress notification restarts it.
    #[serde(skip)]
    timeout: Option<Duration>,
}

impl Params<'_> {
    pub fn from_fields(fields: impl IntoIterator<Item = (&'static str, Json)>) -> Self {
        Self {
            fields: fields.into_iter().map(|(key, value)| (key.into(), value)).collect(),
            ..Self::default()
        }
    }
}

impl Session {
    /// A session for the handshake's own requests.
    pub fn new(channel: Arc<Channel>, era: Era) -> Self {
        Self { channel, era, capabilities: Json::Null, instructions: None }
    }

    /// Starts the session that `handshake_result` describes.
    pub fn start(channel: Arc<Channel>, revision: &str, handshake_result: &Json) -> Self {
        *lock(&channel.version) = Some(revision.into());
        let instructions = handshake_result.get("instructions").and_then(Json::as_str).map(str::trim);
        let instructions =
            instructions.and_then(|text| text.get(..text.floor_char_boundary(MAX_INSTRUCTIONS_BYTES)));
        let session = Self {
            channel,
            instructions: instructions.filter(|text| !text.is_empty()).map(Arc::from),
            era: if revision == STATELESS_REVISION { Era::Stateless } else { Era::Legacy },
            capabilities: handshake_result.get("capabilities").cloned().unwrap_or_default(),
        };
        if session.is_stateless() && session.capabilities.pointer("/tools/listChanged") == Some(&json!(true))
        {
            let subscription = subscribe_to_changes(session.clone());
            tokio::spawn(session.channel.closed.clone().run_until_cancelled_owned(subscription));
        }
        session
    }

    pub fn is_stateless(&self) -> bool {
        self.era == Era::Stateless
    }

    pub fn has_capability(&self, pointer: &str) -> bool {
        self.capabilities.pointer(pointer).is_some()
    }

    /// Sends a request that has no side effect, and repeats it after HTTP 429.
    pub async fn request_metadata(&self, method: &'static str, params: Params<'_>) -> RpcResponse {
        for backoff in METADATA_BACKOFF {
            match self.request(method, params.clone()).await {
                Err(RequestError::RateLimited { delay, .. })
                    if delay.is_none_or(|delay| delay <= MAX_METADATA_DELAY) =>
                {
                    sleep(delay.unwrap_or(backoff)).await;
                }
                response => return response,
            }
        }
        self.request(method, params).await
    }

    pub async fn request(&self, method: &'static str, params: Params<'_>) -> RpcResponse {
        let (mut request, timeout) = (self.open_request(method)?, params.timeout);
        request.send(params)?;
        request.wait_for_response(timeout.unwrap_or(Duration::MAX)).await
    }

    fn open_request(&self, method: &'static str) -> Result<RequestGuard<'_>, RequestError> {
        let (id, request) = self.channel.register_request()?;
        Ok(RequestGuard::new(self, method, id, request))
    }

    /// Returns whether the request had been sent, or `None` if it was not pending.
    fn cancel_request(&self, id: u64, method: &str, request: &OpenRequest) -> Option<bool> {
        let is_sent = self.channel.remove_request(id);
        if is_sent == Some(true) && !matches!(method, "initialize" | "server/discover") {
            self.notify("notifications/cancelled", json!({"requestId": id}));
        }
        request.cancellation.cancel();
        is_sent
    }

    pub fn notify(&self, method: &'static str, params: Json) {
        let body = json!({"jsonrpc": "2.0", "method": method, "params": params}).to_string();
        let headers = self.is_stateless().then(|| ("Mcp-Method".into(), method.into())).into_iter().collect();
        self.channel.send(OutgoingMessage { body, method, request: None, headers });
    }
}

/// Cancels its request if it is dropped before the response.
struct RequestGuard<'a> {
    session: &'a Session,
    id: u64,
    method: &'static str,
    /// `None` once the request is suspended.
    request: Option<OpenRequest>,
}

impl<'a> RequestGuard<'a> {
    fn new(session: &'a Session, method: &'static str, id: u64, request: OpenRequest) -> Self {
        Self { session, id, method, request: Some(request) }
    }

    fn send(&self, mut params: Params<'_>) -> Result<(), RequestError> {
        let Self { session, id, method, .. } = *self;
        if params.timeout.is_some() {
            params.meta.insert("progressToken".into(), id.into());
        }
        if session.is_stateless() {
            let meta = [
                ("protocolVersion", json!(STATELESS_REVISION)),
                ("clientInfo", get_client_info()),
                ("clientCapabilities", json!({"elicitation": {"form": {}}})),
            ];
            params.meta.extend(meta.map(|(key, value)| (format!("io.modelcontextprotocol/{key}"), value)));
            params.headers.push(("Mcp-Method".into(), method.into()));
        }
        let text =
            serde_json::to_string(&params).map_err(|error| RequestError::NotSent(error.to_string()))?;
        let body = format!(r#"{{"jsonrpc":"2.0","id":{id},"method":"{method}","params":{text}}}"#);
        let request = self.request.as_ref().map(|request| (id, request.cancellation.clone()));
        session.channel.send(OutgoingMessage { body, method, request, headers: params.headers });
        Ok(())
    }

    async fn wait_for_response(&mut self, timeout: Duration) -> RpcResponse {
        let create_ended_error = || RequestError::NoResponse("the connection has ended".into());
        let request = self.request.as_mut().ok_or_else(create_ended_error)?;
        let seconds = timeout.as_secs_f64();
        let max_duration = timeout.saturating_mul(MAX_TIMEOUT_FACTOR);
        let mut deadline = pin!(sleep(max_duration));
        let response = loop {
            let message = tokio::select! {
                biased;
                response = &mut request.response => break response,
                () = &mut deadline => {
                    format!("timed out: still in progress after {} s", max_duration.as_secs_f64())
                }
                () = request.progress.notified() => continue,
                () = sleep(timeout) => format!("timed out: no answer within {seconds} s"),
            };
            return Err(match self.session.cancel_request(self.id, self.method, request) {
                Some(true) => RequestError::NoResponse(message),
                Some(false) => RequestError::NotSent(format!("timed out: not sent within {seconds} s")),
                None => break (&mut request.response).await,
            });
        };
        response.unwrap_or_else(|_| Err(create_ended_error()))
    }

    /// Leaves the request pending, with no timeout, until `Channel::resume_request`.
    fn suspend(mut self) {
        let evicted =
            self.request.take().and_then(|request| self.session.channel.suspend_request(self.id, request));
        if let Some((id, request)) = evicted {
            self.session.cancel_request(id, self.method, &request);
        }
    }
}

impl Drop for RequestGuard<'_> {
    fn drop(&mut self) {
        if let Some(request) = &self.request {
            self.session.cancel_request(self.id, self.method, request);
        }
    }
}

pub fn get_client_info() -> Json {
    json!({"name": "planrail", "version": env!("CARGO_PKG_VERSION")})
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test(start_paused = true)]
    async fn endless_progress_ends_at_ten_times_the_timeout() {
        let (channel, mut outgoing) = Channel::new();
        let session = Session::new(Arc::new(channel), Era::Legacy);
        let channel = session.channel.clone();
        tokio::spawn(async move {
            loop {
                channel.mark_sent(1, true);
                channel.receive(r#"{"method": "notifications/progress", "params": {"progressToken": 1}}"#);
                sleep(Duration::from_secs(100)).await;
            }
        });
        let params = Params { timeout: Some(Duration::from_secs(120)), ..Params::default() };
        let error = session.request("tools/call", params).await.unwrap_err();
        assert!(matches!(error, RequestError::NoResponse(_)));
        assert_eq!(error.to_string(), "timed out: still in progress after 1200 s");
        let methods = [(); 2].map(|()| outgoing.try_recv().unwrap().method);
        assert_eq!(methods, ["tools/call", "notifications/cancelled"]);
    }
}
