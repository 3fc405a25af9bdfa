//! Exposes each saved plan as a gateway tool.

use std::sync::Arc;

use planrail::Engine;
use planrail::plan::Catalog;
use rmcp::model::Tool;
use serde_json::Value as Json;

use super::tools::BUILT_IN_NAMES;
use super::{Result, ToolError};

pub struct SavedPlanTool {
    pub tool: Tool,
    plan: Arc<planrail::plan::Tool>,
}

/// Reads the saved plans from their files. A name that collides with a built-in tool gets the prefix `plans_`.
pub fn list_tools(engine: &Engine) -> Result<Vec<SavedPlanTool>> {
    let to_tool = |plan: &Arc<planrail::plan::Tool>| {
        let spec = &plan.spec;
        let prefix = if BUILT_IN_NAMES.contains(&spec.name.as_str()) { "plans_" } else { "" };
        let schema = spec.input_schema.as_object().cloned().unwrap_or_default();
        let tool = Tool::new(format!("{prefix}{}", spec.name), spec.description.clone(), schema);
        SavedPlanTool { tool, plan: plan.clone() }
    };
    Ok(Catalog::default().with_plans(&engine.saved_plans()?).plans().map(to_tool).collect())
}

impl SavedPlanTool {
    /// Builds a plan that calls the saved plan. JSON is a literal in the plan language, so `args` cannot inject code.
    pub fn build_plan(&self, args: &Json) -> Result<String> {
        let format_argument = |(name, value): (&String, &Json)| {
            let parameter = self.plan.parameters().iter().find(|parameter| parameter.name == *name);
            let unknown =
                || ToolError::UnknownParameter { tool: self.tool.name.to_string(), parameter: name.clone() };
            let keyword = &parameter.ok_or_else(unknown)?.keyword;
            if has_out_of_range_number(value) {
                return Err(ToolError::NumberOutOfRange(name.clone()));
            }
            Ok(format!("{keyword}={value}"))
        };
        let arguments: Vec<_> =
            args.as_object().into_iter().flatten().map(format_argument).collect::<Result<_>>()?;
        Ok(format!("return {}({})", self.plan.spec.full_name(), arguments.join(", ")))
    }
}

/// The MCP library parses an integer that does not fit 64 bits as a double, so its digits are already lost.
fn has_out_of_range_number(json: &Json) -> bool {
    match json {
        Json::Array(items) => items.iter().any(has_out_of_range_number),
        Json::Object(fields) => fields.values().any(has_out_of_range_number),
        _ => json.is_f64() && json.as_f64().is_some_and(|double| double.abs() >= i64::MAX as f64),
    }
}
