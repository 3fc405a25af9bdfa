//! The demo's MCP server: fares and hotel prices in Rajasthan, from a small table of fictional values.

use std::time::Duration;

use rmcp::handler::server::wrapper::Parameters;
use rmcp::model::{ServerCapabilities, ServerConfig};
use rmcp::{Json, ServerHandler, ServiceExt, tool, tool_handler, tool_router};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

const FARES: [(&str, &str, i64); 6] = [
    ("Delhi", "Jaipur", 4200),
    ("Delhi", "Udaipur", 5600),
    ("Delhi", "Jodhpur", 5100),
    ("Jaipur", "Udaipur", 3900),
    ("Jaipur", "Jodhpur", 3400),
    ("Udaipur", "Jodhpur", 3100),
];
const NIGHTLY_RATES: [(&str, i64); 4] =
    [("Delhi", 5500), ("Jaipur", 5000), ("Udaipur", 6000), ("Jodhpur", 4500)];
/// Long enough for the concurrency of the searches to be visible.
const SEARCH_LATENCY: Duration = Duration::from_millis(600);

/// Serves on stdin and stdout until the client disconnects.
pub async fn serve() -> anyhow::Result<()> {
    Travel.serve(rmcp::transport::stdio()).await?.waiting().await?;
    Ok(())
}

#[derive(Clone)]
struct Travel;

#[derive(Deserialize, JsonSchema)]
struct Flight {
    origin: String,
    to: String,
}

#[derive(Deserialize, JsonSchema)]
struct Stay {
    city: String,
    nights: u16,
}

/// An MCP output schema must be an object. A plan receives a sole `result` field as the value itself.
#[derive(Serialize, JsonSchema)]
struct Price {
    result: i64,
}

#[tool_router]
impl Travel {
    /// The cheapest fare in rupees between two cities.
    #[tool(annotations(read_only_hint = true, open_world_hint = false))]
    async fn flight(
        &self,
        Parameters(Flight { origin, to }): Parameters<Flight>,
    ) -> Result<Json<Price>, String> {
        tokio::time::sleep(SEARCH_LATENCY).await;
        let matches_route = |a: &str, b: &str| a.eq_ignore_ascii_case(&origin) && b.eq_ignore_ascii_case(&to);
        let route = FARES.iter().find(|(a, b, _)| matches_route(a, b) || matches_route(b, a));
        route
            .map(|(_, _, fare)| Json(Price { result: *fare }))
            .ok_or_else(|| format!("no flights from {origin} to {to}"))
    }

    /// The price in rupees of a whole hotel stay.
    #[tool(annotations(read_only_hint = true, open_world_hint = false))]
    async fn hotel(
        &self,
        Parameters(Stay { city, nights }): Parameters<Stay>,
    ) -> Result<Json<Price>, String> {
        tokio::time::sleep(SEARCH_LATENCY).await;
        let hotel = NIGHTLY_RATES.iter().find(|(name, _)| name.eq_ignore_ascii_case(&city));
        hotel
            .map(|(_, rate)| Json(Price { result: rate * i64::from(nights) }))
            .ok_or_else(|| format!("no hotels in {city}"))
    }
}

#[tool_handler]
impl ServerHandler for Travel {
    fn get_info(&self) -> ServerConfig {
        ServerConfig::new(ServerCapabilities::builder().enable_tools().build())
    }
}
