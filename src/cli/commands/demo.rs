//! `planrail demo`.

use anyhow::Result;
use planrail::Job;

use crate::cli::output::{self, bold, dim};
use crate::cli::{Context, Exit, drive, text};
use crate::demo;

/// Price a trip with a real model and built-in tools; it requires no API key and no config
///
/// It uses the configured model if there is one. Otherwise it downloads a small one and runs it on this computer.
#[derive(clap::Args)]
pub struct Args {}

pub async fn run(_: Args, cx: &Context) -> Result<Exit> {
    let mut config = demo::build_config(cx.load_config()?)?;
    let model = match cx.model_flag().or(config.models.planner.as_ref()).or(config.model.as_ref()) {
        Some(model) => model.to_string(),
        None => {
            let model = config.model.insert(demo::EMBEDDED_MODEL.parse()?);
            format!("{model}\nNo model is configured, so this small one runs here. It is downloaded once.")
        }
    };
    let print_field = |name: &str, value: &str| {
        output::eprint_line(
            text::wrap_with_prefix(value, &bold(format!("{name:<7}")), output::get_width()).join("\n"),
        );
    };
    print_field("Goal", demo::GOAL);
    print_field("Rules", &demo::RULES.join("\n"));
    print_field("Tools", "flight and hotel, from a built-in MCP server with made-up prices");
    print_field("Model", &model);
    output::eprint_line("");

    let run = cx.open_engine_for(config)?.start(Job::goal(demo::GOAL)).await?;
    // `drive_run` would print resume commands, which cannot work: no config file defines the demo's server.
    let outcome = drive::display_run(cx, run).await?;
    output::eprint_line(dim(format!("`planrail show {}` puts the plan beside what ran.", outcome.run)));
    Ok(outcome.into())
}
