//! The loopback listener that receives the browser's redirect at the end of a login.

use std::time::Duration;

use tokio::io::{AsyncBufReadExt, AsyncReadExt, AsyncWriteExt, BufReader};
use tokio::net::{TcpListener, TcpStream};
use tokio::task::JoinSet;
use url::Url;

const LOGIN_TIMEOUT: Duration = Duration::from_secs(300);

pub struct Callback {
    pub url: String,
    listener: TcpListener,
}

impl Callback {
    pub async fn listen(port: Option<u16>) -> Result<Self, String> {
        let describe_error = |error| format!("cannot listen for the browser: {error}");
        let listener = TcpListener::bind(("127.0.0.1", port.unwrap_or(0))).await.map_err(describe_error)?;
        // A fixed port belongs to a manually registered redirect URL, in the form that Claude Code uses.
        let host = if port.is_some() { "localhost" } else { "127.0.0.1" };
        let url = format!("http://{host}:{}/callback", listener.local_addr().map_err(describe_error)?.port());
        Ok(Self { url, listener })
    }

    /// Passes `authorization_url` to `open_url`, and returns the URL to which the browser was redirected.
    pub async fn wait_for_redirect(
        self,
        authorization_url: &str,
        open_url: impl FnOnce(&str),
    ) -> Result<Url, String> {
        // The server controls this URL, and opening another scheme would run that scheme's handler.
        let authorization_url = (Url::parse(authorization_url)
            .ok()
            .filter(|authorization_url| matches!(authorization_url.scheme(), "http" | "https")))
        .ok_or("the provider's authorization URL is not an HTTP URL")?;
        let state = get_query_parameter(&authorization_url, "state");
        open_url(authorization_url.as_str());

        // Browsers open speculative connections that stay idle, so each connection has its own task.
        let mut connections = JoinSet::new();
        let redirect = async {
            loop {
                tokio::select! {
                    accepted = self.listener.accept() => if let Ok((stream, _)) = accepted {
                        connections.spawn(handle_connection(stream, state.clone()));
                    },
                    Some(result) = connections.join_next() => if let Ok(Some(url)) = result {
                        return url;
                    },
                }
            }
        };
        let url = tokio::time::timeout(LOGIN_TIMEOUT, redirect)
            .await
            .map_err(|_| format!("no redirect from the browser within {} s", LOGIN_TIMEOUT.as_secs()))?;
        match get_query_parameter(&url, "error_description").or_else(|| get_query_parameter(&url, "error")) {
            Some(error) => Err(format!("the provider answered {error:?}")),
            None => Ok(url),
        }
    }
}

/// Responds to one request. Returns its URL if its `state` parameter equals `state`.
async fn handle_connection(mut stream: TcpStream, state: Option<String>) -> Option<Url> {
    let mut lines = BufReader::new((&mut stream).take(64 << 10)).lines();
    let request = lines.next_line().await.ok()??;
    while !lines.next_line().await.ok()??.is_empty() {}
    let url = Url::parse(&format!("http://localhost{}", request.split(' ').nth(1)?)).ok();
    let url = url.filter(|url| get_query_parameter(url, "state") == state);
    let (status, text) = match url {
        Some(_) => ("200 OK", "You can close this page and go back to Planrail."),
        None => ("404 Not Found", "This is not the login that Planrail is waiting for."),
    };
    let head = format!("HTTP/1.1 {status}\r\nContent-Type: text/plain\r\nContent-Length: {}", text.len());
    let _ = stream.write_all(format!("{head}\r\nConnection: close\r\n\r\n{text}").as_bytes()).await;
    url
}

fn get_query_parameter(url: &Url, name: &str) -> Option<String> {
    url.query_pairs().find(|(key, _)| key == name).map(|(_, value)| value.into_owned())
}
