//! The goal, rules and config of `planrail demo`. A model writes the plan and the answer.

mod travel;

use anyhow::{Context as _, Result};
use planrail::Config;
use planrail::config::ServerConfig;

pub use self::travel::serve;

/// Without the letters, the embedded model does not assign the results to variables. Its prompt contains the date, so
/// test any change to the goal, the rules or the tools on many dates.
pub const GOAL: &str = "What is the total of (a) a flight from Delhi to Jaipur, (b) a hotel in Jaipur for 2 nights, \
                        (c) a hotel in Udaipur for 3 nights and (d) a hotel in Jodhpur for 1 night?";

pub const RULES: [&str; 2] = [
    r#"sum(stay.nights for stay in calls("hotel")) == 6"#,
    r#"sum(call["result"] for call in calls("flight") + calls("hotel")) <= 50000"#,
];

pub const EMBEDDED_MODEL: &str = "local:HuggingFaceTB/SmolLM2-1.7B-Instruct";

/// Combines the user's models with the demo's server and rules. The user's servers are omitted.
pub fn build_config(Config { model, models, .. }: Config) -> Result<Config> {
    let program = std::env::current_exe().context("cannot find this program, to start the demo's server")?;
    let server = ServerConfig::stdio(program.display().to_string(), ["demo-server"]);
    let (servers, rules) = ([("travel".to_owned(), server)].into(), RULES.map(str::to_owned).into());
    Ok(Config { servers, rules, model, models, ..Config::default() })
}
