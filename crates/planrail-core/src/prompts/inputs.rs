//! Tells models about a run's context values and its result schema.

use planrail_lang::schema::get_json_type;
use serde_json::json;

use crate::protocol::Request;

/// Returns newline-terminated lines for the planner. They have the names and types of the context values, and not the values.
pub fn format_planner_inputs(request: &Request) -> String {
    let fields: Vec<_> = request
        .context
        .iter()
        .map(|(name, value)| format!("context[{}] ({})", json!(name), get_json_type(value)))
        .collect();
    let context = (!fields.is_empty())
        .then(|| format!("The plan can read these trusted values: {}.\n", fields.join(", ")));
    let returns = (request.returns.as_ref()).map(|schema| {
        format!("The plan must return data that fits this JSON Schema, not a sentence about it: {schema}\n")
    });
    context.into_iter().chain(returns).collect()
}

/// Returns newline-terminated lines for a ReAct run, whose model has no variables and so reads the values.
pub fn format_react_inputs(request: &Request) -> String {
    if request.context.is_empty() {
        String::new()
    } else {
        format!("Trusted context: {}\n", json!(request.context))
    }
}
