//! Proposes the `returns` setting of tools from their results in the journal.

use std::collections::BTreeMap;

use planrail_lang::Value;
use serde::Serialize;
use serde_json::Value as Json;

use crate::engine::{Filter, Inventory};
use crate::shape::Shape;
use crate::{CallState, Catalog, Engine, Error, Tool, ToolSpec};

const MAX_RUNS: usize = 200;
const MAX_RESULTS: usize = 200;

/// An inferred `returns` setting for one tool.
#[derive(Clone, Debug, Serialize)]
pub struct SchemaProposal {
    /// The tool's full name.
    pub tool: String,
    /// The number of results that it was inferred from.
    #[serde(rename = "results")]
    pub result_count: usize,
    /// The JSON Schema.
    pub returns: Json,
    /// The tool's signature with that schema, as the planner will see it.
    pub signature: String,
}

/// Proposes a schema for each tool in `inventory` that has results in the latest runs, and no schema that any of them fits.
///
/// A run that cannot be read is skipped, and its error is passed to `on_run_error`.
pub async fn infer_result_schemas(
    engine: &Engine,
    inventory: &Inventory,
    mut on_run_error: impl FnMut(&Error),
) -> Result<Vec<SchemaProposal>, Error> {
    let mut calls_by_tool = BTreeMap::<_, Vec<_>>::new();
    for outcome in engine.list(Filter { limit: Some(MAX_RUNS), ..Filter::default() }).await? {
        let report = engine.report(&outcome.run.0).await.inspect_err(&mut on_run_error);
        for call in
            report.into_iter().flat_map(|report| report.calls).filter(|it| it.state == CallState::Done)
        {
            let calls = calls_by_tool.entry(call.tool.to_string()).or_default();
            if let Some(result) = call.result.filter(|_| calls.len() < MAX_RESULTS) {
                calls.extend(call.args.get().parse::<Json>().ok().zip(result.get().parse::<Json>().ok()));
            }
        }
    }
    // As a key of `tools`, a name with `*` would match other tools too.
    let tools = inventory.catalog.tools().iter().filter(|tool| !tool.spec.name.contains('*'));
    Ok(tools.filter_map(|tool| propose_schema(tool, calls_by_tool.get(&tool.spec.full_name())?)).collect())
}

/// `calls` contains the arguments and the result of each call.
fn propose_schema(tool: &Tool, calls: &[(Json, Json)]) -> Option<SchemaProposal> {
    let contradicts_schema = |(_, result): &(Json, Json)| {
        Value::from_json(&result.to_string()).is_ok_and(|result| tool.is_schema_contradicted_by(&result))
    };
    if tool.spec.output_schema.is_some() && !calls.iter().all(contradicts_schema) {
        return None;
    }
    let returns = Shape::default().merge_calls(calls).to_schema()?;
    let spec =
        ToolSpec { output_schema: Some(returns.clone()), description: String::new(), ..tool.spec.clone() };
    let signature = Catalog::new(vec![(spec, tool.effect)]).tools().first()?.format_signature();
    let signature = signature.lines().next()?.to_owned();
    Some(SchemaProposal { tool: tool.spec.full_name(), result_count: calls.len(), returns, signature })
}
