//! A model behind an HTTP API: sends a request, and retries or adapts it after a failure.

use std::num::NonZeroU16;
use std::sync::Mutex;
use std::time::{Duration, Instant};

use futures::FutureExt;
use futures::future::BoxFuture;
use reqwest::{Client, RequestBuilder, redirect};
use serde_json::Value as Json;
use tokio::sync::OnceCell;
use tokio::time::{sleep, timeout};

use super::credentials::Credentials;
use super::dialect::{Dialect, PartialReply, PreparedRequest, StopReason, StreamParser, ollama};
use super::endpoint::Endpoint;
use super::error::{ErrorKind, ProviderError, find_error};
use super::events::{self, EventStream};
use super::files::{is_file_rejection, prepare_files};
use super::json::merge_patch;
use super::quirks::Quirks;
use super::strict_schema::make_strict;
use super::{
    ConnectError, Delta, Form, Model, ModelConfig, ModelError, ModelReply, ModelRequest, Tokens, prompt,
};
use planrail_util::limiter::{self, Limiter};
use planrail_util::lock;

/// Reasoning models, and local ones that read a long prompt, are silent for minutes.
const DEFAULT_IDLE_SECONDS: f64 = 300.0;
const DEFAULT_RETRIES: u32 = 4;
const DEFAULT_CONCURRENCY: NonZeroU16 = NonZeroU16::new(32).unwrap();
const CONNECT_TIMEOUT: Duration = Duration::from_secs(10);
const INITIAL_BACKOFF: Duration = Duration::from_millis(500);
const MAX_RETRY_DELAY: Duration = Duration::from_secs(120);
/// Reasoning counts against `max_tokens`, and current hosted models reason by default.
const HOSTED_MAX_TOKENS: u32 = 32_000;
const MAX_ADAPTATIONS: u32 = 6;
const MAX_QUOTED_CHARS: usize = 600;

pub(super) type Sink<'a> = &'a mut (dyn FnMut(Delta) + Send);

pub(super) struct HttpModel {
    config: ModelConfig,
    endpoint: Endpoint,
    idle_timeout: Duration,
    /// Built on first use, since a run may need no model.
    client: OnceCell<Client>,
    /// As of the last request that succeeded.
    quirks: Mutex<Quirks>,
    limiter: Limiter,
}

impl Model for HttpModel {
    fn complete<'a>(
        &'a self,
        request: &'a ModelRequest,
        sink: Sink<'a>,
    ) -> BoxFuture<'a, Result<ModelReply, ModelError>> {
        let reply = self.send_with_retries(request, sink);
        reply.map(|reply| reply.map_err(|failure| self.convert_error(&failure))).boxed()
    }

    fn supports_grammar(&self) -> bool {
        self.endpoint.sends_grammar
    }

    fn get_default_max_tokens(&self) -> Option<u32> {
        let window_share = self.config.context.map_or(u32::MAX, |context| context / 4);
        self.endpoint.is_hosted.then_some(HOSTED_MAX_TOKENS.min(window_share))
    }
}

impl HttpModel {
    pub fn new(config: &ModelConfig) -> Result<Self, ConnectError> {
        let endpoint = Endpoint::resolve(config, &|name| std::env::var(name).ok())?;
        let idle_timeout = Duration::try_from_secs_f64(config.idle_seconds.unwrap_or(DEFAULT_IDLE_SECONDS))
            .ok()
            .filter(|idle_timeout| !idle_timeout.is_zero())
            .ok_or_else(|| ConnectError(format!("`idle_seconds` for `{config}` must be a number above 0")))?;
        let quirks = Mutex::new(Quirks::new(endpoint.dialect, &endpoint.url));
        let limiter = Limiter::new(config.concurrency.unwrap_or(DEFAULT_CONCURRENCY));
        Ok(Self { config: config.clone(), endpoint, idle_timeout, client: OnceCell::new(), quirks, limiter })
    }

    pub async fn send_with_retries(
        &self,
        request: &ModelRequest,
        sink: Sink<'_>,
    ) -> Result<ModelReply, ProviderError> {
        let (mut prepared, start_time) = (self.prepare_request(request)?, Instant::now());
        let mut permit = self.limiter.acquire().await;
        let (mut retry_count, mut adaptation_count) = (0, 0);
        let (mut rejected_token, mut has_renewed_token) = (None::<String>, false);
        loop {
            let token = match &self.endpoint.credentials {
                Credentials::Command(command) => {
                    Some(command.get_token(rejected_token.take().as_deref()).await?)
                }
                _ => None,
            };
            let mut reply = PartialReply::default();
            let mut failure = match self.run_attempt(&prepared, token.as_deref(), &mut reply, sink).await {
                Ok(()) => {
                    permit.record_success();
                    *lock(&self.quirks) = prepared.quirks;
                    reply.details.time_to_first_chunk = reply.first_event_time.map(|time| time - start_time);
                    return build_reply(&prepared, reply);
                }
                Err(failure) => failure,
            };
            if let Some(token) = &token {
                failure.message = failure.message.replace(token, "[hidden]");
            }
            if is_file_rejection(&failure, &prepared.request) {
                failure.kind = ErrorKind::FilesRejected;
            }
            let delay = if failure.kind == ErrorKind::Unauthorized && token.is_some() && !has_renewed_token {
                (rejected_token, has_renewed_token) = (token, true);
                None
            } else if adaptation_count < MAX_ADAPTATIONS && prepared.adapt_to(&failure, self.endpoint.dialect)
            {
                adaptation_count += 1;
                None
            } else if let ErrorKind::RateLimited(delay) = failure.kind
                && permit.record_rate_limit(delay)
                && self.config.retries.is_none_or(|max_retries| retry_count < max_retries)
            {
                retry_count += 1;
                None
            } else if let Some(delay) = self.get_retry_delay(&mut failure, retry_count) {
                retry_count += 1;
                Some(delay)
            } else {
                // A server without image support may only report that `content` is not a string.
                if failure.kind == ErrorKind::InvalidRequest && prepared.request.list_files().next().is_some()
                {
                    failure.kind = ErrorKind::FilesRejected;
                }
                return Err(failure);
            };
            sink(Delta::AttemptFailed(self.convert_error(&failure).to_string()));
            if !reply.turn.text.is_empty() {
                sink(Delta::Restart);
            }
            if let Some(delay) = delay {
                sleep(delay).await;
            }
            permit.reacquire().await;
        }
    }

    fn prepare_request<'a>(
        &'a self,
        request: &'a ModelRequest,
    ) -> Result<PreparedRequest<'a>, ProviderError> {
        let request = prepare_files(request, &self.config, self.endpoint.dialect)?;
        let estimate = request.estimate_tokens();
        if let Some(context) = self.config.context.filter(|&context| estimate > context.into()) {
            let message = format!("has a window of {context} tokens, and the prompt takes about {estimate}");
            return Err(ProviderError::overflow(message));
        }
        let mut quirks = *lock(&self.quirks);
        let max_tokens = u64::from(request.max_tokens.min(self.config.max_tokens.unwrap_or(u32::MAX)));
        let max_tokens = max_tokens.min(quirks.max_output_tokens);
        quirks.window = quirks.window.max(ollama::compute_window(estimate, max_tokens));
        // llama.cpp rejects a grammar beside tools, and elsewhere it would rule out every call.
        let is_strict = self.endpoint.is_hosted;
        let form = match request.form.as_ref().filter(|_| request.tools.is_empty()) {
            Some(Form::Json(_)) if !self.endpoint.sends_schema => None,
            Some(Form::Json(schema)) if is_strict => make_strict(schema).map(Form::Json),
            Some(Form::Grammar(_)) if !self.endpoint.sends_grammar => None,
            form => form.cloned(),
        };
        Ok(PreparedRequest { request, config: &self.config, form, is_strict, estimate, max_tokens, quirks })
    }

    /// Returns the delay before the next attempt, or `None` for no retry, whose reason it adds to `failure`.
    fn get_retry_delay(&self, failure: &mut ProviderError, retry_count: u32) -> Option<Duration> {
        // A retry rarely fixes an unreachable host or an idle timeout.
        let (max_retries, stated_delay) = match failure.kind {
            ErrorKind::Transient(stated_delay) => (DEFAULT_RETRIES, stated_delay),
            // The limiter has declined to retry. It does not pause all requests for a long delay.
            ErrorKind::RateLimited(delay) => {
                (if delay > Some(limiter::MAX_DELAY) { DEFAULT_RETRIES } else { 0 }, delay)
            }
            ErrorKind::Unreachable => (2, None),
            ErrorKind::IdleTimeout => (1, None),
            _ => return None,
        };
        match stated_delay {
            Some(delay) if delay > MAX_RETRY_DELAY => {
                failure.message =
                    format!("asked for a wait of {} s and {}", delay.as_secs(), failure.message);
                None
            }
            _ if retry_count >= self.config.retries.unwrap_or(max_retries) => {
                if retry_count > 0 {
                    failure.message = format!("was tried {} times and {}", retry_count + 1, failure.message);
                }
                None
            }
            _ => stated_delay.or_else(|| {
                Some((INITIAL_BACKOFF * (1 << retry_count.min(6))).mul_f64(1.0 - fastrand::f64() / 4.0))
            }),
        }
    }

    async fn run_attempt(
        &self,
        prepared: &PreparedRequest<'_>,
        token: Option<&str>,
        reply: &mut PartialReply,
        sink: Sink<'_>,
    ) -> Result<(), ProviderError> {
        let dialect = self.endpoint.dialect;
        let mut events = self.send_request(prepared, token).await?;
        let mut parser = dialect.create_parser(prepared);
        match read_events(dialect, &mut events, &mut *parser, reply, sink).await {
            Ok(()) if reply.stop.is_none() => {
                return Err(ProviderError::transient("broke off its reply before the end"));
            }
            Ok(()) => events.drain().await,
            // Only the token counts can have been lost.
            Err(_) if reply.stop.is_some() => {}
            Err(failure) => return Err(failure),
        }
        parser.finish(&mut reply.turn)
    }

    async fn send_request(
        &self,
        prepared: &PreparedRequest<'_>,
        token: Option<&str>,
    ) -> Result<EventStream, ProviderError> {
        let Endpoint { dialect, url, headers, body_patch, .. } = &self.endpoint;
        let body = merge_patch(dialect.build_body(prepared), body_patch.clone());
        let client = self.client.get_or_try_init(|| self.build_client()).await?;
        let request = token.into_iter().fold(client.post(url.clone()), RequestBuilder::bearer_auth);
        let response = request.headers(headers.clone()).json(&body).send();
        let response = timeout(self.idle_timeout, response)
            .await
            .map_err(|_| events::create_idle_error(self.idle_timeout))?
            .map_err(|error| {
                let kind =
                    if error.is_connect() { ErrorKind::Unreachable } else { ErrorKind::Transient(None) };
                let origin = url.origin().ascii_serialization();
                ProviderError::new(
                    kind,
                    format!("could not be reached at {origin}: {}", events::describe_cause(error)),
                )
            })?;
        let status = response.status();
        if status.is_success() {
            return Ok(EventStream::new(response, self.idle_timeout));
        }
        let headers = response.headers().clone();
        Err(ProviderError::from_response(
            status,
            &headers,
            &EventStream::new(response, self.idle_timeout).read_text().await,
        ))
    }

    async fn build_client(&self) -> Result<Client, ProviderError> {
        // A redirect would carry a key in any header but `Authorization` to another host.
        let mut builder = Client::builder()
            .user_agent(concat!("planrail/", env!("CARGO_PKG_VERSION")))
            .redirect(redirect::Policy::none())
            .connect_timeout(CONNECT_TIMEOUT);
        if planrail_util::loopback::is_loopback(&self.endpoint.url) {
            builder = builder.no_proxy();
        }
        let create_error =
            |cause| ProviderError::new(ErrorKind::Permanent, format!("has no HTTP client: {cause}"));
        let client = if self.endpoint.url.scheme() == "http" {
            builder.tls_certs_only([]).build()
        } else {
            // This reads the system's root certificates from disk.
            tokio::task::spawn_blocking(|| builder.build())
                .await
                .map_err(|error| create_error(error.to_string()))?
        };
        client.map_err(|error| create_error(events::describe_cause(error)))
    }

    pub fn convert_error(&self, failure: &ProviderError) -> ModelError {
        let message = self.endpoint.redact(&failure.message);
        let words: Vec<_> = message
            .split(|c: char| c.is_whitespace() || c.is_control())
            .filter(|word| !word.is_empty())
            .collect();
        let mut message = words.join(" ");
        if let Some((end, _)) = message.char_indices().nth(MAX_QUOTED_CHARS) {
            message.replace_range(end.., "…");
        }
        let description = format!("model `{}` {message}", self.config);
        let add_hint = |hint: &str| format!("{}. {hint}", description.trim_end_matches('.'));
        ModelError::Failed(match failure.kind {
            ErrorKind::Overflow => {
                return ModelError::Overflow(add_hint(
                    "The prompt does not fit: give the model a larger window, and set its `context` to that size",
                ));
            }
            ErrorKind::Unauthorized => add_hint(&self.endpoint.credentials.format_hint()),
            ErrorKind::FilesRejected => add_hint(
                "The request has an image or a PDF. If the model cannot see such files, use one that can, or set its \
                 `vision` to false to leave them out",
            ),
            ErrorKind::NotFound => add_hint("Check the model's `name` and `base_url`"),
            ErrorKind::Unreachable => add_hint("Check `base_url`, and that the server is running"),
            ErrorKind::IdleTimeout => add_hint("If it needs longer, raise `idle_seconds`"),
            _ => description,
        })
    }
}

/// Reads events into `reply` until the last one, or the body's end.
async fn read_events(
    dialect: Dialect,
    events: &mut EventStream,
    parser: &mut dyn StreamParser,
    reply: &mut PartialReply,
    sink: Sink<'_>,
) -> Result<(), ProviderError> {
    while !reply.is_closed {
        let data =
            if dialect == Dialect::Ollama { events.read_line().await? } else { events.read_data().await? };
        let Some(data) = data else { break };
        if data == "[DONE]" && matches!(dialect, Dialect::Chat(_)) {
            reply.stop.get_or_insert(StopReason::Complete);
            break;
        }
        let event: Json = match serde_json::from_str(&data) {
            Ok(event) => event,
            Err(_) if data.is_empty() || data == "[DONE]" => continue,
            Err(_) if events.is_sse() || data.starts_with('{') => {
                return Err(ProviderError::transient("broke off its reply inside an event"));
            }
            Err(_) => {
                return Err(ProviderError::new(
                    ErrorKind::NotFound,
                    format!("answered with no stream of events: {data}"),
                ));
            }
        };
        reply.record_details(&event);
        if dialect.has_progress(&event) {
            events.record_progress();
        }
        let previous_length = reply.turn.text.len();
        let outcome = match find_error(&event) {
            Some(error) => Err(ProviderError::from_event(error)),
            None => parser.handle_event(&event, reply),
        };
        // An error event overrides an earlier stop reason.
        outcome.inspect_err(|_| reply.stop = None)?;
        if let Some(text) = reply.turn.text.get(previous_length..).filter(|text| !text.is_empty()) {
            sink(Delta::Text(text.to_owned()));
        }
    }
    Ok(())
}

fn build_reply(prepared: &PreparedRequest, reply: PartialReply) -> Result<ModelReply, ProviderError> {
    let PartialReply { mut turn, stop, tokens, details, .. } = reply;
    if prompt::was_truncated(&prepared.request, tokens.input) {
        let message = format!("read only {} tokens of a prompt of about {}", tokens.input, prepared.estimate);
        return Err(ProviderError::overflow(message));
    }
    let input = if tokens.input == 0 { prepared.estimate } else { tokens.input };
    let output = if tokens.output == 0 { turn.estimate_tokens() } else { tokens.output };

    let cut = stop == Some(StopReason::Truncated);
    if cut {
        // The last call may be incomplete, and the others may depend on it.
        turn.calls.clear();
    }
    if turn.calls.is_empty() {
        turn.opaque = None;
    }
    prepared.fill_call_defaults(&mut turn);
    let cached = tokens.cached.min(input);
    let tokens = Tokens { input, cached, cache_write: tokens.cache_write.min(input - cached), output };
    Ok(ModelReply { turn, cut, tokens, prices: None, details })
}
