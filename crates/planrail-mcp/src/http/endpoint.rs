//! Builds requests to one server's URL, and reads response bodies up to the size limit.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::{Duration, Instant};

use base64::prelude::{BASE64_STANDARD, Engine};
use futures::stream::BoxStream;
use futures::{StreamExt, TryStreamExt};
use planrail_util::loopback::is_loopback;
use reqwest::header::{CONTENT_TYPE, HeaderMap, HeaderName, HeaderValue, WWW_AUTHENTICATE};
use reqwest::{Client, Method, RequestBuilder, Response, StatusCode, redirect};
use sse_stream::{Sse, SseStream};
use url::Url;

use crate::config::ServerConfig;
use crate::error::ReadError;
use crate::oauth::OAuth;
use crate::secrets::Secrets;
use crate::{MAX_MESSAGE_BYTES, format_error_chain};

pub struct Endpoint {
    pub url: Url,
    pub oauth: Option<Arc<OAuth>>,
    secrets: Arc<Secrets>,
    client: Client,
}

impl Endpoint {
    pub fn new(
        config: &ServerConfig,
        secrets: Arc<Secrets>,
        oauth: Option<Arc<OAuth>>,
    ) -> Result<Self, String> {
        let url = Url::parse(config.url.as_deref().unwrap_or_default()).map_err(format_error_chain)?;
        let mut headers = HeaderMap::new();
        for (name, value) in &config.headers {
            let header = HeaderName::try_from(name).ok().zip(HeaderValue::try_from(value.trim()).ok());
            let (name, mut value) = header
                .ok_or_else(|| format!("its header `{name}` has a character that HTTP does not allow"))?;
            value.set_sensitive(true);
            headers.insert(name, value);
        }
        // Other redirects would turn a POST into a GET, or send the credentials in `headers` to another origin.
        let origin = url.origin();
        let redirects = redirect::Policy::custom(move |attempt| {
            let preserves_method =
                matches!(attempt.status(), StatusCode::TEMPORARY_REDIRECT | StatusCode::PERMANENT_REDIRECT);
            if preserves_method && attempt.url().origin() == origin && attempt.previous().len() < 5 {
                attempt.follow()
            } else {
                attempt.stop()
            }
        });
        let client = Client::builder()
            .user_agent(concat!("planrail/", env!("CARGO_PKG_VERSION")))
            .default_headers(headers)
            .redirect(redirects)
            .retry(reqwest::retry::never())
            .connect_timeout(Duration::from_secs(10));
        let client = if is_loopback(&url) { client.no_proxy() } else { client };
        // Loading the system's certificates is slow, and an `http` URL does not need them.
        let client = if url.scheme() == "http" { client.tls_certs_only([]) } else { client };
        Ok(Self { url, oauth, secrets, client: client.build().map_err(format_error_chain)? })
    }

    pub async fn build_request(&self, method: Method, url: &Url) -> Result<RequestBuilder, String> {
        let mut request = self.client.request(method, url.clone());
        if let Some(oauth) = &self.oauth
            && let Some(token) = oauth.get_access_token().await?
        {
            request = request.bearer_auth(token);
        }
        Ok(request)
    }

    /// Renews the token after a 401 `response` to a request that was sent at `sent_at`.
    pub async fn renew_token(&self, response: &Response, sent_at: Instant) -> Result<(), String> {
        let oauth = self.oauth.as_ref().ok_or("it did not accept its `Authorization` header (HTTP 401)")?;
        oauth.record_challenge(get_challenge(response));
        oauth.renew_token(sent_at).await
    }

    /// Formats `status` with a redacted excerpt of `body`.
    pub fn describe_response(&self, status: StatusCode, body: &str) -> String {
        match self.secrets.format_excerpt(body) {
            format_excerpt if format_excerpt.is_empty() => format!("HTTP {status}"),
            format_excerpt => format!("HTTP {status}: {format_excerpt}"),
        }
    }
}

/// Formats `error` without its URL, which can contain a secret.
pub fn describe_http_error(error: reqwest::Error) -> String {
    format_error_chain(error.without_url())
}

pub fn get_challenge(response: &Response) -> &str {
    response.headers().get(WWW_AUTHENTICATE).and_then(|value| value.to_str().ok()).unwrap_or_default()
}

pub fn is_event_stream(response: &Response) -> bool {
    response.headers().get(CONTENT_TYPE).is_some_and(|kind| kind.as_bytes().starts_with(b"text/event-stream"))
}

pub async fn read_text(mut response: Response) -> Result<String, ReadError> {
    let mut bytes = Vec::new();
    while let Some(chunk) = response.chunk().await? {
        bytes.extend_from_slice(&chunk);
        if bytes.len() > MAX_MESSAGE_BYTES {
            return Err(ReadError::TooLarge);
        }
    }
    Ok(String::from_utf8_lossy(&bytes).into_owned())
}

pub fn read_events(response: Response) -> BoxStream<'static, Result<Sse, ReadError>> {
    let event_size = Arc::new(AtomicUsize::new(0));
    let count = event_size.clone();
    let bytes = response.bytes_stream().map(move |chunk| {
        let chunk = chunk?;
        if count.fetch_add(chunk.len(), Ordering::Relaxed) + chunk.len() > MAX_MESSAGE_BYTES {
            return Err(ReadError::TooLarge);
        }
        Ok(chunk)
    });
    SseStream::from_bytes_stream(bytes)
        .inspect_ok(move |_| event_size.store(0, Ordering::Relaxed))
        .map_err(|error| match error {
            sse_stream::Error::Body(cause) => {
                cause.downcast().map_or_else(|cause| ReadError::Failed(cause.to_string()), |error| *error)
            }
            error => ReadError::Failed(format!("its event stream is malformed: {error}")),
        })
        .boxed()
}

/// Encodes `text` as a header value, in MCP's base64 form if necessary.
pub fn encode_header_value(text: &str) -> String {
    let is_printable = text.bytes().all(|byte| (b' '..=b'~').contains(&byte));
    if is_printable && text.trim() == text && !(text.starts_with("=?base64?") && text.ends_with("?=")) {
        text.into()
    } else {
        format!("=?base64?{}?=", BASE64_STANDARD.encode(text))
    }
}
