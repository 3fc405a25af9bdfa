//! The HTTP API and the run page. `docs/http.md` is the user documentation.
//!
//! Handlers access runs only through [`Backend`], and contain no run logic.

mod access;
mod backend;
mod caller;
mod chat;
mod error;
mod events;
mod feed;
mod idempotency;
mod keyed_lock;
mod openapi;
mod requests;
mod routes;
mod summary;
mod tokens;

use std::io;
use std::net::SocketAddr;
use std::sync::Arc;

use axum::Router;
use axum::serve::ListenerExt;
use tokio::net::{TcpListener, TcpSocket};

pub use self::access::{Origin, ParseOriginError};
pub use self::backend::Backend;
use self::backend::RunState;
use self::caller::Caller;
use self::error::ApiError;
pub use self::tokens::{ParseTokenError, Role, Token, TokenError, TokenStore, User};

/// The length of the accept queue, sized for a burst of simultaneous connections.
const LISTEN_BACKLOG: u32 = 4096;

/// The settings of a [`Server`].
pub struct ServerOptions {
    /// The address to listen on. Port 0 selects any free port.
    pub address: SocketAddr,
    /// The shared admin token.
    pub token: Token,
    /// The tokens of all other users.
    pub named_tokens: TokenStore,
    /// Whether a user with an approving role may approve the runs that they started.
    pub allows_self_approval: bool,
    /// The public origins of reverse proxies in front of the server.
    pub origins: Vec<Origin>,
    /// The maximum size of a request body, in bytes.
    pub max_body_bytes: usize,
}

/// An HTTP server that is bound to its address.
pub struct Server {
    listener: TcpListener,
    router: Router,
}

impl Server {
    /// Binds `options.address`. Connections are queued until [`run`](Self::run) is called.
    pub fn bind(backend: Arc<Backend>, options: ServerOptions) -> io::Result<Self> {
        let socket = if options.address.is_ipv4() { TcpSocket::new_v4() } else { TcpSocket::new_v6() }?;
        // On Windows the same option would let another process bind the same port.
        socket.set_reuseaddr(cfg!(unix))?;
        socket.bind(options.address)?;
        Ok(Self { listener: socket.listen(LISTEN_BACKLOG)?, router: routes::build_router(backend, options) })
    }

    pub fn local_addr(&self) -> io::Result<SocketAddr> {
        self.listener.local_addr()
    }

    /// Serves requests until the future is dropped.
    pub async fn run(self) -> io::Result<()> {
        // Disables Nagle's algorithm, which would delay small server-sent events.
        axum::serve(self.listener.tap_io(|stream| drop(stream.set_nodelay(true))), self.router).await
    }
}

/// Runs `mutation` as a task, so that a client disconnect cannot cancel it partway.
async fn spawn_mutation<T: Send + 'static>(
    mutation: impl Future<Output = Result<T, ApiError>> + Send + 'static,
) -> Result<T, ApiError> {
    tokio::spawn(mutation).await.map_err(|error| planrail::Error::Internal(error.to_string()))?
}
