//! `planrail tools`.

use anyhow::Result;
use planrail::Engine;
use planrail::classify::{Classification, Unclassified, infer_result_schemas};
use planrail::engine::{Inventory, ServerHealth};
use planrail::model::Role;
use planrail::plan::Tool;
use planrail::settings::{Allow, Settings};
use serde_json::json;

use crate::cli::output::{self, bold, dim, green, red, yellow};
use crate::cli::run_inputs::UserOptions;
use crate::cli::{Context, Exit, classify, errors, input, learn, text};

/// List each server's health and tools, and whether each tool reads or writes
///
/// It exits with 1 if a server did not start.
#[derive(clap::Args)]
pub struct Args {
    /// Have the model propose `effect`, `trusted` and `returns` for tools and `stateful` for servers, and save what you confirm
    #[arg(long, group = "proposal")]
    classify: bool,
    /// Infer each tool's `returns` from the results in the journal, and save what you confirm
    #[arg(long, group = "proposal")]
    learn: bool,
    /// Save the proposal without confirmation. Otherwise, without a terminal, it is only printed
    #[arg(long, requires = "proposal")]
    yes: bool,
    #[command(flatten)]
    user: UserOptions,
}

pub async fn run(args: Args, cx: &Context) -> Result<Exit> {
    let user = args.user.read_user()?;
    let config = cx.load_config()?;
    let settings = config.settings();
    let engine = user.scope_engine(cx.open_engine_for(config)?).await?;
    let inventory = engine.inventory().await?;
    if args.classify {
        inventory.servers.iter().filter_map(|server| server.error.as_deref()).for_each(errors::print_note);
        let (proposals, saved) = classify_tools(cx, &engine, &inventory, &settings, args.yes).await?;
        if cx.is_json() {
            output::print_json(
                &json!({"proposal": proposals.tools, "servers": proposals.servers, "results": proposals.results, "saved": saved}),
            )?;
        }
    } else if args.learn {
        learn::learn_schemas(cx, &engine, &inventory, args.yes).await?;
    } else if cx.is_json() {
        let describe_tool = |tool: &Tool| {
            let tool_settings = settings.resolve_tool_settings(&tool.spec);
            json!({
                "name": tool.spec.full_name(), "plan_name": tool.name, "signature": tool.format_signature(),
                "effect": if tool.effect.is_write() { "write" } else { "read" }, "why": describe_effect_source(tool, &inventory, &settings),
                "description": tool.spec.description, "input_schema": tool.spec.input_schema,
                "allow": tool_settings.allow, "trusted": tool_settings.trusted, "free_arguments": tool_settings.list_free_arguments(tool),
            })
        };
        let tools: Vec<_> = inventory.catalog.tools().iter().map(|tool| describe_tool(tool)).collect();
        let describe_plan = |plan: &Tool| {
            json!({
                "name": plan.spec.full_name(), "plan_name": plan.name, "signature": plan.format_signature(),
                "description": plan.spec.description, "input_schema": plan.spec.input_schema,
            })
        };
        let plans: Vec<_> = inventory.catalog.plans().map(|it| describe_plan(it)).collect();
        output::print_json(&json!({"servers": inventory.servers, "tools": tools, "plans": plans}))?;
    } else {
        output::print_lines(&format_inventory(&inventory, &settings))?;
        if inventory.servers.is_empty() {
            errors::print_note(
                "there are no servers; add some under `mcpServers` in planrail.json, or run `planrail init`",
            );
        } else if let unclassified_count @ 1.. = Unclassified::new(&engine, &inventory, &settings).tools.len()
        {
            let command = cx.format_command(["tools", "--classify"]);
            errors::print_note(&format!(
                "`{command}` settles {} that would ask at every call",
                text::format_count(unclassified_count, "tool")
            ));
        }
    }
    Ok(if inventory.servers.iter().any(|server| server.error.is_some()) { Exit::Failed } else { Exit::Done })
}

/// Returns the model's proposals, and whether they were saved.
pub async fn classify_tools(
    cx: &Context,
    engine: &Engine,
    inventory: &Inventory,
    settings: &Settings,
    skip_confirmation: bool,
) -> Result<(Classification, bool)> {
    let shapes =
        infer_result_schemas(engine, inventory, |error| errors::print_note(&error.to_string())).await?;
    let unclassified =
        Unclassified::new(engine, inventory, settings).with_results(inventory, settings, &shapes);
    let (mut proposals, mut saved) = (Classification::default(), false);
    if unclassified.tools.is_empty()
        && (unclassified.servers.is_empty() && unclassified.results.is_empty()
            || engine.model(Role::Planner).is_err())
    {
        output::eprint_line("Every tool is already settled as a read or a write.");
    } else {
        proposals = classify::request_classification(engine, &unclassified).await?;
        saved = if input::is_interactive() && !skip_confirmation {
            classify::confirm_proposals(&mut proposals).await?
        } else {
            if !cx.is_json() {
                output::print_lines(&classify::format_proposals(&proposals))?;
            }
            skip_confirmation
        };
        if saved {
            classify::save_proposals(engine, &proposals).await?;
        } else {
            output::eprint_line("Nothing was saved. Confirm it on a terminal, or pass --yes.");
        }
    }
    Ok((proposals, saved))
}

pub fn format_server_health(server: &ServerHealth) -> Vec<String> {
    let name = bold(text::escape_line(&server.name));
    let Some(error) = &server.error else {
        let tool_count = dim(format!("· {}", text::format_count(server.tools, "tool")));
        return vec![format!("{name} {} {tool_count}", green("ready"))];
    };
    [
        vec![format!("{name} {}", red("did not start"))],
        text::wrap_with_prefix(error, "  ", output::get_width()),
    ]
    .concat()
}

fn format_inventory(inventory: &Inventory, settings: &Settings) -> Vec<String> {
    let mut lines = Vec::new();
    for server in &inventory.servers {
        lines.extend((!lines.is_empty()).then(String::new));
        lines.extend(format_server_health(server));
        for tool in inventory.catalog.tools().iter().filter(|tool| tool.spec.server == server.name) {
            let effect = if tool.effect.is_write() { yellow("  write  ") } else { green("  read   ") };
            lines.extend(text::wrap_with_prefix(&tool.format_signature(), &effect, output::get_width()));
            lines.push(dim(format!("         {}", describe_effect_source(tool, inventory, settings))));
            if !inventory.changed.contains(&tool.spec.full_name())
                && let Some(description) = describe_allow_expression(tool, settings)
            {
                lines.extend(text::wrap_with_prefix(&description, "         ", output::get_width()));
            }
        }
    }
    for (index, plan) in inventory.catalog.plans().enumerate() {
        lines.extend((index == 0).then(|| format!("\n{}", bold("Saved plans"))));
        lines.extend(text::wrap_with_prefix(&plan.format_signature(), "  plan   ", output::get_width()));
    }
    lines
}

fn describe_allow_expression(tool: &Tool, settings: &Settings) -> Option<String> {
    let tool_settings = settings.resolve_tool_settings(&tool.spec);
    let free_arguments: Vec<_> =
        tool_settings.list_free_arguments(tool)?.iter().map(|it| format!("`{it}`")).collect();
    let Some(Allow::When(expression)) = tool_settings.allow else { return None };
    Some(if free_arguments.is_empty() {
        format!("runs unasked if `{expression}`")
    } else {
        format!("runs unasked if `{expression}`, which leaves {} free", free_arguments.join(", "))
    })
}

fn describe_effect_source(tool: &Tool, inventory: &Inventory, settings: &Settings) -> &'static str {
    match (settings.resolve_tool_settings(&tool.spec).effect, tool.spec.read_only) {
        _ if inventory.changed.contains(&tool.spec.full_name()) => {
            "it has changed since it was allowed or classified"
        }
        (Some(_), _) => "the config says so",
        (None, Some(_)) => "its server says so",
        (None, None) => "nothing says that it only reads",
    }
}
