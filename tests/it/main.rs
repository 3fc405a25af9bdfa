//! Integration tests, in one binary because linking is slow.

#[cfg(unix)]
mod attachments;
#[cfg(unix)]
mod chat;
mod cli;
mod config;
mod decisions;
#[cfg(unix)]
mod elicitation;
mod engine;
mod eval;
mod gateway;
mod journals;
#[cfg(unix)]
mod kill_recovery;
mod logging;
mod mcp;
#[path = "../../crates/planrail-mcp/tests/it/mock.rs"]
#[expect(dead_code, reason = "the MCP client's own tests use the other helpers")]
mod mcp_mock;
mod prompts;
mod real_servers;
mod saved;
mod search;
mod serve;
#[cfg(target_os = "linux")]
mod sessions;
mod shapes;
mod sleep;
#[cfg(all(unix, feature = "temporal"))]
mod temporal;
#[cfg(unix)]
mod terminal;
mod test_env;
#[cfg(feature = "traces")]
mod trace;
mod trust;
#[cfg(target_os = "linux")]
mod users;
