//! The MCP client, against a mock server.

#![expect(clippy::unwrap_used, clippy::indexing_slicing, clippy::panic, reason = "tests")]

mod calls;
mod handshake;
mod http;
mod mock;
mod rate_limits;
mod secrets;
mod tool_list;
