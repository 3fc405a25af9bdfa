//! `planrail resolve`.

use anyhow::Result;
use planrail::Decision;

use crate::cli::{Context, Exit, drive};

/// Resolve a write whose outcome is unknown, or answer a question, and continue the run
#[derive(clap::Args)]
#[command(group = clap::ArgGroup::new("resolution").required(true))]
pub struct Args {
    /// The run id, a unique prefix of it, or `last`
    run: String,
    /// The id that the run printed
    id: String,
    /// The write's result if it took effect, or the answer
    #[arg(long, group = "resolution", value_name = "JSON", allow_negative_numbers = true, value_parser = validate_json)]
    value: Option<String>,
    /// Send the write again
    #[arg(long, group = "resolution")]
    retry: bool,
}

pub async fn run(args: Args, cx: &Context) -> Result<Exit> {
    drive::submit_decision(
        cx,
        &args.run,
        vec![args.id],
        args.value.map_or(Decision::Retry, Decision::Resolve),
    )
    .await
}

fn validate_json(text: &str) -> Result<String, String> {
    match serde_json::from_str::<serde::de::IgnoredAny>(text) {
        Ok(_) => Ok(text.to_owned()),
        Err(error) => Err(format!("it is not JSON ({error}); a string needs its quotes, as in '\"yes\"'")),
    }
}
