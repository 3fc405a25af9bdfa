//! Planrail's servers: the HTTP API, the run page and the MCP gateway. They access runs only through the library.

pub mod gateway;
pub mod http;
pub mod page;
