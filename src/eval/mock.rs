//! Mock tools that a task file defines. They reply from a table and have no side effects.

use planrail::ToolReply;
use serde::Deserialize;
use serde_json::{Value as Json, json};

use super::pattern::Pattern;
use planrail::Function;

/// The server that mocks belong to.
pub(super) const SERVER: &str = "mock";

#[derive(Clone, Debug, Deserialize)]
#[serde(deny_unknown_fields, expecting = "an object with `name` and `replies`")]
pub(super) struct Mock {
    pub name: String,
    #[serde(default)]
    description: String,
    /// JSON Schemas for the arguments and the result.
    parameters: Option<Json>,
    returns: Option<Json>,
    #[serde(default)]
    write: bool,
    replies: Vec<Reply>,
}

#[derive(Clone, Debug, Deserialize)]
#[serde(deny_unknown_fields, expecting = "an object with `result` or `error`")]
struct Reply {
    args: Option<Pattern>,
    #[serde(default)]
    result: Json,
    error: Option<String>,
}

impl Mock {
    pub fn to_function(&self) -> Function {
        let parameters = self.parameters.clone().unwrap_or_else(|| json!({"type": "object"}));
        let mock = self.clone();
        let body = move |args: std::sync::Arc<str>| std::future::ready(mock.find_reply(&args));
        let mut function =
            Function::untyped(&self.name, &self.description, parameters, body).server(SERVER).closed_world();
        if let Some(returns) = &self.returns {
            function = function.returns(returns.clone());
        }
        if self.write { function } else { function.read_only() }
    }

    fn find_reply(&self, args: &str) -> ToolReply {
        let json = serde_json::from_str(args).unwrap_or_default();
        match self.replies.iter().find(|reply| reply.args.as_ref().is_none_or(|args| args.matches(&json))) {
            Some(Reply { error: Some(error), .. }) => ToolReply::Error(error.clone()),
            Some(Reply { result, .. }) => ToolReply::Json(result.to_string()),
            None => ToolReply::Error(format!("nothing was found for {args}")),
        }
    }
}
