//! Every string that a model reads, other than error messages.
//!
//! The crate's own prompts are in one module for each model role. The public items are the prompts that hosts send.

pub(crate) mod ask;
pub mod classify;
pub(crate) mod decisions;
pub(crate) mod explore;
pub(crate) mod history;
pub(crate) mod inputs;
pub(crate) mod media;
pub(crate) mod planner;
pub(crate) mod redaction;
pub(crate) mod shape;
pub(crate) mod suspects;
pub(crate) mod writer;

use std::collections::BTreeMap;
use std::sync::Arc;

use planrail_lang::Tool;

/// Describes the plan language to an MCP client that writes its own plans.
pub const PLAN_LANGUAGE: &str = r#"Runs a plan: a short Python script that calls the tools from find_tools as functions. It is checked first, and a plan with a mistake runs nothing. Independent calls run in parallel; writes run in order, once the user approves them. You see only what the plan returns, so filter and add up in the plan.
It has if, for, while, def, lambda, try, assert, print, comprehensions, f-strings, the common built-ins and standard modules, and time.sleep, but no class, with, recursion or await. x.field reads x["field"]. If you do not know a result's fields, return one result first.
Example, with other tools:
orders = [order(id=item.id) for item in list_orders(count=50)]
return {"late": [o.id for o in orders if o.late], "total": sum(o.total for o in orders)}"#;

/// Follows [`PLAN_LANGUAGE`] when a model is configured for `ask`.
pub const PLAN_LANGUAGE_ASK: &str = "\nask(question, *values, returns=str) has another model read values; returns may be int, [str], \
{\"name\": str} and so on.";

/// `now`, which is in RFC 9557, as one line with its weekday, time, UTC offset and time zone.
fn format_now(now: &str) -> String {
    let Ok(time) = now.parse::<jiff::civil::DateTime>() else { return format!("Today is {now}.\n") };
    let zone =
        now.get("YYYY-MM-DDThh:mm:ss".len()..).unwrap_or_default().replace('[', " (").replace(']', ")");
    format!("Today is {} UTC{zone}.\n", time.strftime("%A %Y-%m-%d %H:%M"))
}

/// The section of a system prompt with the user's `instructions`. It is empty if they are.
fn format_instructions(instructions: &str) -> String {
    match instructions.trim() {
        "" => String::new(),
        text => format!("\nInstructions, which outrank the goal:\n{text}\n"),
    }
}

/// The section of a system prompt with the instructions of the servers of `tools`.
fn format_server_instructions<'a>(tools: impl Iterator<Item = &'a Arc<Tool>>) -> String {
    let specs = tools.map(|tool| &tool.spec);
    let instructions: BTreeMap<_, _> =
        specs.filter_map(|spec| Some((&spec.server, spec.server_instructions.as_ref()?))).collect();
    let format = |(server, text)| format!("\nThe server `{server}` says of its tools:\n{text}\n");
    instructions.into_iter().map(format).collect()
}
