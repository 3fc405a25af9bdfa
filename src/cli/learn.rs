//! `planrail tools --learn`: displays inferred result schemas, and saves them as `returns` once the user confirms.

use anyhow::Result;
use planrail::classify::{SchemaProposal, infer_result_schemas};
use planrail::engine::Inventory;
use planrail::settings::ToolSettings;
use planrail::{Engine, config};
use serde_json::json;

use super::input::{self, NO, YES};
use super::{Context, errors, output, text};

pub async fn learn_schemas(
    cx: &Context,
    engine: &Engine,
    inventory: &Inventory,
    skip_confirmation: bool,
) -> Result<()> {
    inventory.servers.iter().filter_map(|server| server.error.as_deref()).for_each(errors::print_note);
    let proposals =
        infer_result_schemas(engine, inventory, |error| errors::print_note(&error.to_string())).await?;
    let mut saved = false;
    if proposals.is_empty() {
        output::eprint_line("The journal has no results of a tool whose shape is still unknown.");
    } else {
        let format_proposal = |it: &SchemaProposal| {
            let count = output::dim(format!("  from {}", text::format_count(it.result_count, "result")));
            [text::wrap_with_prefix(&it.signature, "", output::get_width()), vec![count]].concat()
        };
        let lines: Vec<_> = proposals.iter().flat_map(format_proposal).collect();
        if cx.is_json() {
            output::eprint_line(lines.join("\n"))
        } else {
            output::print_lines(&lines)?
        }
        saved = skip_confirmation
            || input::is_interactive()
                && input::read_choice("The planner will read these. Save them to the config?", &[YES, NO])
                    .await?
                    == Some(YES);
        if saved {
            let path = cx.load_config()?.path.unwrap_or_else(|| config::DEFAULT_PATH.into());
            let to_settings = |it: &SchemaProposal| ToolSettings {
                returns: Some(it.returns.clone()),
                ..Default::default()
            };
            config::set_tool_settings(&path, proposals.iter().map(|it| (it.tool.as_str(), to_settings(it))))?;
            output::eprint_line(format!(
                "{} {} to the config",
                output::green("Saved"),
                text::format_count(proposals.len(), "shape")
            ));
        } else {
            output::eprint_line("Nothing was saved. Confirm it on a terminal, or pass --yes.");
        }
    }
    if cx.is_json() { output::print_json(&json!({"proposal": proposals, "saved": saved})) } else { Ok(()) }
}
