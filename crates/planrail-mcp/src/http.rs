//! The HTTP transports: streamable HTTP, and the deprecated HTTP+SSE, which responds on one shared event stream.
//!
//! A call is posted once. An interrupted stream is resumed with GET, which does not repeat the call.

mod endpoint;

use std::sync::{Arc, OnceLock};
use std::time::{Duration, Instant};

use futures::StreamExt;
use reqwest::header::{ACCEPT, CONTENT_TYPE};
use reqwest::{Method, RequestBuilder, Response, StatusCode};
use tokio::sync::{mpsc, watch};
use tokio::task::JoinSet;
use tokio::time::{sleep, timeout};
use url::Url;

pub use self::endpoint::{Endpoint, describe_http_error, read_text};
use self::endpoint::{encode_header_value, get_challenge, is_event_stream, read_events};
use super::channel::{Channel, OutgoingMessage};
use super::error::ReadError;
use super::error::RequestError;
use super::{MAX_RECONNECT_DELAY, lock};
use planrail_util::retry_after::parse_retry_after;

const SESSION_ID: &str = "Mcp-Session-Id";
/// The timeout for messages whose response is not awaited: cancellations and the session's DELETE.
const CLOSE_TIMEOUT: Duration = Duration::from_secs(1);
/// The timeout for posting a response to the server's own request, such as a user's answer.
const RESPONSE_TIMEOUT: Duration = Duration::from_secs(60);

struct HttpTransport {
    endpoint: Endpoint,
    channel: Arc<Channel>,
    /// The URL to which the HTTP+SSE transport posts requests.
    post_url: OnceLock<Url>,
}

/// The state that is needed to resume an event stream.
struct StreamPosition {
    last_event_id: Option<String>,
    retry_delay: Duration,
}

impl Default for StreamPosition {
    fn default() -> Self {
        Self { last_event_id: None, retry_delay: Duration::from_secs(1) }
    }
}

/// Sends and receives messages until either side closes the connection.
pub async fn run_transport(
    endpoint: Endpoint,
    is_sse: bool,
    channel: Arc<Channel>,
    mut outgoing: mpsc::UnboundedReceiver<OutgoingMessage>,
    mut stop: watch::Receiver<bool>,
) {
    let transport = Arc::new(HttpTransport { endpoint, channel, post_url: OnceLock::new() });
    let mut tasks = JoinSet::new();
    let reason = tokio::select! {
        biased;
        reason = transport.dispatch_messages(is_sse, &mut outgoing, &mut tasks) => reason,
        _ = stop.wait_for(|stop| *stop) => "Planrail is shutting down".into(),
        () = transport.channel.closed.cancelled() => "Planrail has closed the connection".into(),
    };
    transport.channel.close(&reason);
    let _ = timeout(CLOSE_TIMEOUT, async {
        while tasks.join_next().await.is_some() {}
        if transport.channel.http_session_id.get().is_some()
            && !transport.channel.is_detached()
            && let Ok(request) = transport.build_request(Method::DELETE).await
        {
            let _ = request.send().await;
        }
    })
    .await;
}

impl HttpTransport {
    async fn dispatch_messages(
        self: &Arc<Self>,
        is_sse: bool,
        outgoing: &mut mpsc::UnboundedReceiver<OutgoingMessage>,
        tasks: &mut JoinSet<Option<()>>,
    ) -> String {
        if is_sse {
            match self.open_shared_stream().await {
                Ok(reader) => {
                    drop(tasks.spawn(self.channel.closed.clone().run_until_cancelled_owned(reader)))
                }
                Err(reason) => return reason,
            }
        } else if self.channel.http_session_id.get().is_some() {
            self.spawn_listener(tasks);
        }
        while let Some(message) = outgoing.recv().await {
            while tasks.try_join_next().is_some() {}
            let transport = self.clone();
            if let Some((id, cancellation)) = message.request.clone() {
                let closed = self.channel.closed.clone();
                tasks.spawn(closed.run_until_cancelled_owned(async move {
                    // Draining the stream lets the next call reuse the connection.
                    let drain_deadline = async {
                        cancellation.cancelled().await;
                        sleep(Duration::from_millis(100)).await;
                    };
                    tokio::select! {
                        Err(error) = transport.exchange_request(id, &message) => transport.channel.complete_request(id, Err(error)),
                        () = drain_deadline => {}
                    }
                }));
            } else if message.method == "notifications/initialized" {
                // Servers reject a request that arrives before this notification.
                let _ = self.post_message(&message).await;
                if !is_sse {
                    self.spawn_listener(tasks);
                }
            } else {
                tasks.spawn(async move {
                    let duration = if message.method.is_empty() { RESPONSE_TIMEOUT } else { CLOSE_TIMEOUT };
                    timeout(duration, transport.post_message(&message)).await.ok().map(drop)
                });
            }
        }
        "the connection has ended".into()
    }

    fn spawn_listener(self: &Arc<Self>, tasks: &mut JoinSet<Option<()>>) {
        let transport = self.clone();
        tasks.spawn(
            self.channel
                .closed
                .clone()
                .run_until_cancelled_owned(async move { transport.listen_for_notifications().await }),
        );
    }

    async fn build_request(&self, method: Method) -> Result<RequestBuilder, String> {
        let url = self.post_url.get().unwrap_or(&self.endpoint.url);
        let mut request = self.endpoint.build_request(method, url).await?;
        if let Some(id) = self.channel.http_session_id.get() {
            request = request.header(SESSION_ID, id);
        }
        if let Some(version) = &*lock(&self.channel.version) {
            request = request.header("MCP-Protocol-Version", version);
        }
        Ok(request)
    }

    async fn post_message(&self, message: &OutgoingMessage) -> Result<Response, RequestError> {
        let request = self.build_request(Method::POST).await.map_err(RequestError::NotSent)?;
        let request = (message.headers.iter())
            .fold(request, |request, (name, value)| request.header(name, encode_header_value(value)))
            .header(ACCEPT, "application/json, text/event-stream")
            .header(CONTENT_TYPE, "application/json")
            .body(message.body.clone());
        if message.request.as_ref().is_some_and(|(id, _)| !self.channel.mark_sent(*id, true)) {
            return Err(RequestError::NotSent("the call was cancelled".into()));
        }
        request.send().await.map_err(|error| {
            let variant = if error.is_connect() || error.is_builder() {
                RequestError::NotSent
            } else {
                RequestError::NoResponse
            };
            variant(describe_http_error(error))
        })
    }

    /// Posts a request and passes its response to the channel. An error is ignored if the request has completed.
    async fn exchange_request(&self, id: u64, message: &OutgoingMessage) -> Result<(), RequestError> {
        let sent_at = Instant::now();
        let mut response = self.post_message(message).await?;
        if response.status() == StatusCode::UNAUTHORIZED {
            self.channel.mark_sent(id, false);
            self.endpoint.renew_token(&response, sent_at).await.map_err(RequestError::NotSent)?;
            if message.method == "tools/call" {
                return Err(RequestError::NotSent("it refused the token, which has now been renewed".into()));
            }
            response = self.post_message(message).await?;
        }
        let status = response.status();
        if !status.is_success() {
            return Err(self.convert_error_response(response).await);
        }
        if let Some(session_id) =
            response.headers().get(SESSION_ID).filter(|_| message.method == "initialize")
        {
            self.channel
                .http_session_id
                .get_or_init(|| String::from_utf8_lossy(session_id.as_bytes()).into());
        }
        if is_event_stream(&response) {
            return self.read_response_stream(id, response).await.map_err(RequestError::NoResponse);
        }
        let body = read_text(response).await.map_err(|error| RequestError::NoResponse(error.to_string()))?;
        if self.post_url.get().is_some() {
            return Ok(());
        }
        self.channel.receive(&body);
        Err(RequestError::NoResponse(format!(
            "its reply is not an MCP answer ({})",
            self.endpoint.describe_response(status, &body)
        )))
    }

    async fn convert_error_response(&self, response: Response) -> RequestError {
        let status = response.status();
        if let Some(oauth) = &self.endpoint.oauth {
            if status == StatusCode::UNAUTHORIZED {
                return RequestError::NotSent(oauth.record_challenge(get_challenge(&response)));
            }
            if let Some(reason) = oauth.record_missing_scopes(get_challenge(&response)).await {
                return RequestError::NotSent(reason);
            }
        }
        let delay = parse_retry_after(response.headers());
        let body = read_text(response).await.unwrap_or_default();
        let reason = self.endpoint.describe_response(status, &body);
        let error = match status {
            // Many servers return 400 where the protocol specifies 404. The call may have run in either case.
            StatusCode::NOT_FOUND | StatusCode::BAD_REQUEST
                if self.channel.http_session_id.get().is_some() =>
            {
                self.channel.stop_accepting_requests(&format!("its session has ended ({reason})"));
                RequestError::NoResponse(format!("its session has ended ({reason})"))
            }
            StatusCode::REQUEST_TIMEOUT => return RequestError::NoResponse(reason),
            StatusCode::TOO_MANY_REQUESTS => return RequestError::RateLimited { message: reason, delay },
            _ if status.is_client_error() => RequestError::Rejected(reason),
            _ => RequestError::NoResponse(reason),
        };
        // A JSON-RPC error in the body completes the request, and so takes precedence over `error`.
        self.channel.receive(&body);
        error
    }

    /// Reads the event stream of request `id`, and resumes it while the request is pending.
    async fn read_response_stream(&self, id: u64, mut response: Response) -> Result<(), String> {
        let mut position = StreamPosition::default();
        loop {
            let result = self.receive_events(response, &mut position, Some(id)).await;
            let is_too_large = matches!(result, Err(ReadError::TooLarge));
            let reason = result
                .map_or_else(|error| error.to_string(), |()| "it ended the stream without an answer".into());
            if !self.channel.is_pending(id) || position.last_event_id.is_none() || is_too_large {
                return Err(reason);
            }
            sleep(position.retry_delay).await;
            response = self.open_event_stream(&position).await.map_err(|_| reason)?;
        }
    }

    /// Reads the stream on which a server announces changes, if it offers one, and reopens it when it ends.
    async fn listen_for_notifications(&self) {
        let (mut position, mut has_opened) = (StreamPosition::default(), false);
        let mut delay = position.retry_delay;
        loop {
            match self.open_event_stream(&position).await {
                Ok(response) => {
                    if std::mem::replace(&mut has_opened, true) {
                        self.channel.record_notification_gap();
                    }
                    let _ = self.receive_events(response, &mut position, None).await;
                    delay = position.retry_delay;
                }
                Err(RequestError::Rejected(_)) if !has_opened => return,
                Err(error) => {
                    // The server may no longer have the event to resume from.
                    position.last_event_id.take_if(|_| matches!(error, RequestError::Rejected(_)));
                    delay = delay.saturating_mul(2).min(MAX_RECONNECT_DELAY);
                }
            }
            self.channel.record_notification_gap();
            sleep(delay).await;
        }
    }

    /// Opens an event stream. The error is `Rejected` if the server has none, and `NoResponse` if a retry may succeed.
    async fn open_event_stream(&self, position: &StreamPosition) -> Result<Response, RequestError> {
        let send = async || {
            let mut request = self.build_request(Method::GET).await?.header(ACCEPT, "text/event-stream");
            if let Some(id) = &position.last_event_id {
                request = request.header("Last-Event-ID", id);
            }
            request.send().await.map_err(describe_http_error)
        };
        let sent_at = Instant::now();
        let mut response = send().await.map_err(RequestError::NoResponse)?;
        if response.status() == StatusCode::UNAUTHORIZED {
            self.endpoint.renew_token(&response, sent_at).await.map_err(RequestError::Rejected)?;
            response = send().await.map_err(RequestError::NoResponse)?;
        }
        // Servers without this stream also return 404 and 400, so neither ends the session here.
        let status = response.status();
        let reason = format!("it did not open an event stream (HTTP {status})");
        match status.as_u16() {
            200..300 if is_event_stream(&response) => Ok(response),
            408 | 409 | 429 | 500 | 502.. => Err(RequestError::NoResponse(reason)),
            _ => Err(RequestError::Rejected(reason)),
        }
    }

    async fn receive_events(
        &self,
        response: Response,
        position: &mut StreamPosition,
        origin: Option<u64>,
    ) -> Result<(), ReadError> {
        let mut events = read_events(response);
        while let Some(event) = events.next().await.transpose()? {
            position.last_event_id = event.id.or(position.last_event_id.take());
            position.retry_delay =
                event.retry.map_or(position.retry_delay, |ms| Duration::from_millis(ms.max(10)));
            self.channel.receive_from_stream(event.data.as_deref().unwrap_or_default(), origin);
        }
        Ok(())
    }

    /// Opens the HTTP+SSE stream, whose first event contains `post_url`. The returned future reads the other events.
    async fn open_shared_stream(&self) -> Result<impl Future<Output = ()> + use<>, String> {
        let mut events = read_events(
            self.open_event_stream(&StreamPosition::default()).await.map_err(|error| error.to_string())?,
        );
        let first = events
            .next()
            .await
            .transpose()
            .map_err(|error| error.to_string())?
            .filter(|event| event.event.as_deref() == Some("endpoint"));
        let url = (first.and_then(|event| self.endpoint.url.join(event.data?.trim()).ok()))
            .filter(|url| url.origin() == self.endpoint.url.origin())
            .ok_or("its event stream does not start with an `endpoint` on the same host")?;
        self.post_url.get_or_init(|| url);
        let channel = self.channel.clone();
        Ok(async move {
            let reason = loop {
                match events.next().await {
                    Some(Ok(event)) => drop(channel.receive(event.data.as_deref().unwrap_or_default())),
                    Some(Err(error)) => break error.to_string(),
                    None => break "it ended its event stream".into(),
                }
            };
            channel.close(&reason);
        })
    }
}
