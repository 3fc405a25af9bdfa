//! Converts a run's questions to an elicitation form, and the user's response to decisions.

use planrail::plan::Value;
use planrail::{Decision, Question, QuestionKind, escape};
use rmcp::model::{ElicitRequestParams, ElicitResult, ElicitationAction};
use serde_json::{Value as Json, json};

use super::Result;

/// A client may truncate a longer message, and the user must see all that they approve.
const MAX_MESSAGE_BYTES: usize = 8000;
/// In a key, it replaces the field name of a server's own form, whose whole content is the answer.
const SERVER_FORM: &str = "server";

pub struct ElicitationForm {
    /// The form's field name and the question ids, separated by spaces. The response has the same key.
    pub key: String,
    pub request: ElicitRequestParams,
}

/// Builds a form with as many approvals as fit, or else with one question of a plan or a server. An unknown outcome has no
/// form, since the user must investigate it first.
pub fn build_next_form(questions: &[Question]) -> Result<Option<ElicitationForm>> {
    let (mut ids, mut message) = (Vec::new(), "Planrail asks before it makes these calls:".to_owned());
    for question in questions.iter().filter(|question| is_approvable(question)) {
        let call = describe_call(question);
        if message.len() + call.len() > MAX_MESSAGE_BYTES {
            break;
        }
        message += &call;
        ids.push(question.id.as_str());
    }
    if !ids.is_empty() {
        // Some clients automatically accept a form that has no fields.
        let title =
            if ids.len() == 1 { "Make this call".into() } else { format!("Make all {} calls", ids.len()) };
        return build_form(
            "approve",
            &ids,
            message,
            json!({"type": "boolean", "title": title, "default": false}),
        );
    }
    let Some(question) = questions.iter().find(|question| question.kind == QuestionKind::Question) else {
        return Ok(None);
    };
    let args: Json = serde_json::from_str(question.args.get())?;
    let prompt =
        escape::escape_line(args.get("question").and_then(Json::as_str).unwrap_or(question.args.get()));
    if let Some((tool, schema)) = question.tool.as_ref().zip(args.get("schema")) {
        let message = format!("The tool `{}` asks: {prompt}", escape::escape_line(tool));
        // With a schema that MCP does not allow in a form, the run stays waiting.
        return Ok(serde_json::from_value(schema.clone()).ok().map(|requested_schema| ElicitationForm {
            key: format!("{SERVER_FORM} {}", question.id),
            request: ElicitRequestParams::FormElicitationParams { meta: None, message, requested_schema },
        }));
    }
    build_form(
        "answer",
        &[&question.id],
        format!("The plan asks: {prompt}"),
        json!({"type": "string", "title": "Answer"}),
    )
}

fn is_approvable(question: &Question) -> bool {
    matches!(question.kind, QuestionKind::Approval | QuestionKind::SessionLost | QuestionKind::ServerChanged)
}

/// Returns no decisions if the user dismissed the form, or if `result` does not match its schema.
pub fn parse_decisions(key: &str, result: &ElicitResult) -> Vec<(String, Decision)> {
    let (field, ids) = key.split_once(' ').unwrap_or_default();
    let value = result.content.as_ref().and_then(|content| content.get(field));
    let decision = match (&result.action, field, value) {
        (ElicitationAction::Accept, SERVER_FORM, _) => {
            Decision::Resolve(result.content.clone().unwrap_or_else(|| json!({})).to_string())
        }
        (ElicitationAction::Decline, SERVER_FORM, _) => Decision::Resolve("null".to_owned()),
        (ElicitationAction::Accept, "approve", Some(Json::Bool(true))) => Decision::Approve,
        (ElicitationAction::Accept, "answer", Some(text @ Json::String(_))) => {
            Decision::Resolve(text.to_string())
        }
        (ElicitationAction::Accept, "approve", Some(Json::Bool(false)))
        | (ElicitationAction::Decline, ..) => Decision::Deny { note: None },
        _ => return Vec::new(),
    };
    ids.split(' ').map(|id| (id.to_owned(), decision.clone())).collect()
}

fn build_form(field: &str, ids: &[&str], message: String, schema: Json) -> Result<Option<ElicitationForm>> {
    let schema = json!({"type": "object", "properties": {field: schema}, "required": [field]});
    let requested_schema = serde_json::from_value(schema)?;
    let request = ElicitRequestParams::FormElicitationParams { meta: None, message, requested_schema };
    Ok(Some(ElicitationForm { key: format!("{field} {}", ids.join(" ")), request }))
}

/// Escapes each untrusted string to one line, so that it cannot imitate another call or argument.
fn describe_call(question: &Question) -> String {
    let format_argument = |(name, value): (&Value, &Value)| {
        format!("{} = {}", name.to_str(), value.to_json().unwrap_or_else(|_| value.repr()))
    };
    let arguments = match Value::from_json(question.args.get()) {
        Ok(args) => args.entries().map(format_argument).collect(),
        Err(_) => vec![question.args.get().to_owned()],
    };
    let reasons =
        std::iter::once(&question.reason).chain(&question.origins).map(|reason| format!("· {reason}"));
    let lines: String = arguments
        .into_iter()
        .chain(reasons)
        .map(|line| format!("\n  {}", escape::escape_line(&line)))
        .collect();
    format!("\n\n{}{lines}", escape::escape_line(question.tool.as_deref().unwrap_or_default()))
}
