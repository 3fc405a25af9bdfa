//! Authentication, and the checks of `Host` and `Origin`. `caller.rs` has the permissions.
//!
//! Every local user, and every site in their browsers, can connect to loopback. Tokens exclude both. The `Host` check
//! prevents DNS rebinding, and the `Origin` check rejects cross-origin requests.

use std::str::FromStr;
use std::sync::Arc;

use axum::extract::{Request, State};
use axum::http::{HeaderMap, StatusCode, header};
use axum::middleware::Next;
use axum::response::Response;
use url::{Position, Url};

use super::{ApiError, Caller, ServerOptions};

const LOOPBACK_HOSTS: [&str; 3] = ["127.0.0.1", "localhost", "[::1]"];

/// A web origin, such as `https://runs.example.com`.
#[derive(Clone, Debug)]
pub struct Origin(Url);

/// The text is not an [`Origin`].
#[derive(Debug, thiserror::Error)]
#[error("write a scheme and a host with no path, such as `https://runs.example.com`")]
pub struct ParseOriginError;

impl Origin {
    fn as_str(&self) -> &str {
        &self.0[..Position::AfterPort]
    }
}

impl FromStr for Origin {
    type Err = ParseOriginError;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let is_origin = |url: &Url| url.as_str() == format!("{}/", url.origin().ascii_serialization());
        Url::parse(text).ok().filter(is_origin).map(Self).ok_or(ParseOriginError)
    }
}

/// Middleware for every route except the health check.
pub(super) async fn check_host_and_origin(
    State(options): State<Arc<ServerOptions>>,
    request: Request,
    next: Next,
) -> Result<Response, ApiError> {
    let headers = request.headers();
    let get_header = |name| headers.get(name).map(|value| String::from_utf8_lossy(value.as_bytes()));
    let host = get_header(header::HOST).unwrap_or_default().to_ascii_lowercase();
    // The port is ignored, since a tunnel may change it.
    let hostname = host
        .rsplit_once(':')
        .filter(|(_, port)| port.parse::<u16>().is_ok())
        .map_or(&*host, |(hostname, _)| hostname);
    // On another address, the server's names are unknown, and other machines can connect without DNS rebinding.
    let ip = options.address.ip();
    let is_own_host = !ip.is_loopback() || LOOPBACK_HOSTS.contains(&hostname) || ip.to_string() == hostname;
    if !is_own_host && !options.origins.iter().any(|allowed| allowed.0.host_str() == Some(hostname)) {
        return Err(reject_header("Host", &host));
    }
    if let Some(origin) = get_header(header::ORIGIN)
        && !(is_own_host && origin == format!("http://{host}"))
        && !options.origins.iter().any(|allowed| allowed.as_str() == origin)
    {
        return Err(reject_header("Origin", &origin));
    }
    Ok(next.run(request).await)
}

/// Middleware for every route that reads or changes runs. It adds the [`Caller`] to the request's extensions.
pub(super) async fn authenticate_request(
    State(options): State<Arc<ServerOptions>>,
    mut request: Request,
    next: Next,
) -> Result<Response, ApiError> {
    let authorization = request.headers().get(header::AUTHORIZATION);
    let token = authorization
        .and_then(|value| value.to_str().ok()?.split_once(' '))
        .filter(|(scheme, _)| scheme.eq_ignore_ascii_case("bearer"))
        .map_or("", |(_, token)| token.trim());
    let caller = Caller::authenticate(options, token).await?;
    let (method, uri) = (request.method().clone(), request.uri().clone());
    request.extensions_mut().insert(caller.clone());
    let response = next.run(request).await;
    tracing::debug!(%method, path = uri.path(), status = response.status().as_u16(), user = caller.name(), "request");
    Ok(response)
}

/// Returns the origin for links to the run page: the first `--origin`, or else the request's `Host`.
pub(super) fn get_public_origin(options: &ServerOptions, headers: &HeaderMap) -> String {
    let host = headers.get(header::HOST).and_then(|host| host.to_str().ok());
    let own_origin = host.and_then(|host| format!("http://{host}").parse::<Origin>().ok());
    options.origins.first().or(own_origin.as_ref()).map_or("", Origin::as_str).to_owned()
}

fn reject_header(header: &str, value: &str) -> ApiError {
    let error =
        format!("`{header}: {value}` is not this server; behind a proxy, pass its public URL to `--origin`");
    ApiError::new(StatusCode::FORBIDDEN, error)
}
