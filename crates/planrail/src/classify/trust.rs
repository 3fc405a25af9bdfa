//! Proposes the `trusted` setting of tools whose results have a known shape.

use std::collections::BTreeSet;
use std::sync::Arc;

use planrail_core::collect_property_names;
use serde::{Deserialize, Serialize};
use serde_json::{Value as Json, json};

use super::{MAX_DESCRIPTION_CHARS, SchemaProposal, truncate_description};
use crate::Tool;
use crate::engine::Inventory;
use crate::settings::{Settings, ToolSettings, Trust};

const MAX_FIELDS_PER_TOOL: usize = 100;
/// In a reply, stands for the whole of a result that has no fields.
const WHOLE_RESULT: &str = "*";

/// A tool whose results have a known shape, and no `trusted` setting for its current definition.
pub struct UnclassifiedResult {
    tool: Arc<Tool>,
    fields: Vec<String>,
    shape: Option<SchemaProposal>,
}

/// The proposed `trusted` and `returns` settings of one tool.
#[derive(Clone, Debug, Serialize)]
pub struct ResultProposal {
    /// The tool's full name.
    pub tool: String,
    /// The parts of its results that no outsider can write.
    pub trusted: Trust,
    /// The names of all known fields of its results.
    pub fields: Vec<String>,
    /// The shape of its earlier results, if it declares none that fits them.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub shape: Option<SchemaProposal>,
}

/// The model's choice for one tool.
#[derive(Deserialize)]
pub(super) struct TrustReply {
    results_of: String,
    fields: Vec<String>,
}

impl UnclassifiedResult {
    pub(super) fn list_all(
        inventory: &Inventory,
        settings: &Settings,
        shapes: &[SchemaProposal],
    ) -> Vec<Self> {
        let select_tool = |tool: &Arc<Tool>| {
            let (name, current) = (tool.spec.full_name(), settings.resolve_tool_settings(&tool.spec));
            let is_settled = match inventory.changed.contains(&name) {
                // Saving a proposal pins the new definition, which would also confirm `allow` for it.
                true => current.allow.is_some(),
                false => current.trusted.is_some(),
            };
            // As a key of `tools`, a name with `*` would match other tools too.
            if is_settled
                || name.contains('*')
                || current.trusted.is_none() && settings.is_tool_trusted(&tool.spec)
            {
                return None;
            }
            let shape = shapes.iter().find(|shape| shape.tool == name);
            let schema = shape.map(|shape| &shape.returns).or(tool.spec.output_schema.as_ref());
            if schema.is_none() && current.trusted.is_none() {
                return None;
            }
            let mut fields: BTreeSet<&str> =
                current.trusted.iter().flat_map(Trust::fields).map(|field| &**field).collect();
            schema.inspect(|schema| collect_property_names(schema, &mut fields));
            let fields = fields.into_iter().take(MAX_FIELDS_PER_TOOL).map(str::to_owned).collect();
            Some(Self { tool: tool.clone(), fields, shape: shape.cloned() })
        };
        inventory.catalog.tools().iter().filter_map(select_tool).collect()
    }

    /// The line that describes it in a request.
    pub(super) fn format_line(&self) -> String {
        let description = truncate_description(&self.tool, MAX_DESCRIPTION_CHARS);
        let fields = if self.fields.is_empty() { json!([WHOLE_RESULT]) } else { json!(self.fields) };
        json!({"results_of": self.tool.spec.full_name(), "description": description, "fields": fields})
            .to_string()
    }

    /// Only known fields are proposed. A result with fields is never trusted whole, since it may have unknown ones.
    pub(super) fn build_proposal(&self, replies: &[TrustReply]) -> ResultProposal {
        let tool = self.tool.spec.full_name();
        let chosen = replies.iter().filter(|reply| reply.results_of == tool).flat_map(|reply| &reply.fields);
        let chosen: BTreeSet<&str> = chosen.map(String::as_str).collect();
        let trusted = if self.fields.is_empty() && chosen.contains(WHOLE_RESULT) {
            Trust::Flag(true)
        } else {
            let fields = self.fields.iter().map(String::as_str);
            Trust::Fields(
                fields
                    .filter(|name| chosen.contains(name) && Trust::is_field_name(name))
                    .map(Arc::from)
                    .collect(),
            )
        };
        ResultProposal { tool, trusted, fields: self.fields.clone(), shape: self.shape.clone() }
    }
}

impl ResultProposal {
    pub(super) fn to_settings(&self) -> (String, ToolSettings) {
        let returns = self.shape.as_ref().map(|shape| shape.returns.clone());
        (
            self.tool.clone(),
            ToolSettings { trusted: Some(self.trusted.clone()), returns, ..Default::default() },
        )
    }
}

/// The JSON Schema of a list of [`TrustReply`].
pub(super) fn build_reply_schema(results: &[UnclassifiedResult]) -> Json {
    let names: Vec<_> = results.iter().map(|result| result.tool.spec.full_name()).collect();
    json!({"type": "array", "items": {
        "type": "object",
        "properties": {
            "results_of": {"type": "string", "enum": names},
            "fields": {"type": "array", "items": {"type": "string"}},
        },
        "required": ["results_of", "fields"],
        "additionalProperties": false,
    }})
}
