//! Generates the OpenAPI document from the request and response types. `openapi.json` is a snapshot of it.

use planrail::Notice;
use schemars::generate::SchemaSettings;
use schemars::{JsonSchema, SchemaGenerator};
use serde_json::{Map, Value as Json, json};

use super::caller::Identity;
use super::idempotency::{HEADER_NAME, MAX_KEY_LENGTH};
use super::requests::{
    ApproveRequest, DenyRequest, ListQuery, NoFields, PageQuery, ReportQuery, ResolveRequest, ResumeRequest,
    RetryRequest, SkipRequest, StartRequest, WaitQuery,
};
use super::summary::RunSummary;
use super::{ApiError, RunState};
use crate::page::{MarkdownRequest, MarkdownToken, RunReport};

/// The status, component name and description of each error response.
const ERRORS: [(u16, &str, &str); 10] = [
    (400, "BadRequest", "The body or the query is malformed."),
    (401, "Unauthorized", "The token is missing or wrong."),
    (403, "Forbidden", "The token lacks the permission, or the `Host` or `Origin` is not this server's."),
    (404, "NotFound", "No run that the token can read has this id, or several have it as a prefix."),
    (409, "Conflict", "A used or stale question id, an invalid edit, or a run that has ended or is running."),
    (413, "ContentTooLarge", "The body is larger than `--max-body`."),
    (
        422,
        "UnprocessableContent",
        "The job or the config was rejected, or the idempotency key was reused. Nothing ran.",
    ),
    (429, "TooManyRequests", "`--max-runs` runs are in flight."),
    (500, "InternalServerError", "The journal cannot be read or written."),
    (503, "ServiceUnavailable", "A tool server that the run needs is down, or this server is stopping."),
];
const READ_ERRORS: &[u16] = &[400, 401, 403, 404, 500];
const CANCEL_ERRORS: &[u16] = &[400, 401, 403, 404, 409, 413, 500];
const DRIVE_ERRORS: &[u16] = &[400, 401, 403, 404, 409, 413, 422, 429, 500, 503];

const EVENTS_DESCRIPTION: &str = "Server-sent events. `outcome` has a RunState and is sent first, after each stop \
and last. `notice` has a Notice. `missed` has the `count` of evicted notices. `problem` has an ApiError and ends the \
stream.";

/// Requests and responses have separate generators, because an optional field is required in a response.
struct DocumentBuilder {
    requests: SchemaGenerator,
    responses: SchemaGenerator,
    paths: Map<String, Json>,
}

pub fn build_document() -> Json {
    let settings = SchemaSettings::draft2020_12()
        .with(|settings| settings.definitions_path = "/components/schemas".into());
    let requests = settings.clone().for_deserialize().into_generator();
    let mut api =
        DocumentBuilder { requests, responses: settings.for_serialize().into_generator(), paths: Map::new() };

    api.add_get::<NoFields, Identity>("/api/me", "me", "Get the token's user and permissions");
    api.add_get::<ListQuery, Vec<RunSummary>>("/api/runs", "list", "List runs, newest first");
    api.add_post::<StartRequest>("/api/runs", "start", "Start a run");
    api.add_get::<PageQuery, Vec<RunState>>("/api/inbox", "inbox", "List the waiting runs, newest first");
    api.add_get::<ListQuery, Vec<RunSummary>>(
        "/api/conversations",
        "conversations",
        "List the newest run of each conversation",
    );
    api.add_get::<PageQuery, Vec<RunState>>(
        "/api/conversations/{run}",
        "turns",
        "List a conversation's runs, newest first",
    );
    api.add_get::<WaitQuery, RunState>("/api/runs/{run}", "outcome", "Get a run's outcome");
    api.add_get::<ReportQuery, RunReport>("/api/runs/{run}/report", "report", "Get a run's plans and calls");
    let content = json!({"text/event-stream": {"schema": {"type": "string"}}});
    let events = json!({"summary": "Follow a run until it ends", "responses": {"200": {"description": EVENTS_DESCRIPTION, "content": content}}});
    api.add_operation::<NoFields>("get", "/api/runs/{run}/events", "events", events, READ_ERRORS);
    api.responses.subschema_for::<Notice>();
    api.add_post::<ApproveRequest>(
        "/api/runs/{run}/approve",
        "approve",
        "Approve calls or a plan under review",
    );
    api.add_post::<SkipRequest>(
        "/api/runs/{run}/skip",
        "skip",
        "Leave calls out, and continue with the rest",
    );
    api.add_post::<DenyRequest>(
        "/api/runs/{run}/deny",
        "deny",
        "Deny calls, a plan under review or a question",
    );
    api.add_post::<ResolveRequest>(
        "/api/runs/{run}/resolve",
        "resolve",
        "Answer a question or an unknown outcome",
    );
    api.add_post::<ResumeRequest>("/api/runs/{run}/resume", "resume", "Resume an interrupted or failed run");
    api.add_post::<RetryRequest>(
        "/api/runs/{run}/retry",
        "retry",
        "Start an ended run's job again, as its follow-up",
    );
    api.add_post::<NoFields>("/api/runs/{run}/cancel", "cancel", "End a run after its in-flight writes");
    let content = json!({"application/json": {"schema": api.requests.subschema_for::<MarkdownRequest>()}});
    let markdown = json!({
        "summary": "Parse a streaming answer, for the run page",
        "requestBody": {"required": true, "content": content},
        "responses": {"200": api.describe_response::<Vec<MarkdownToken>>("Success.")},
    });
    api.add_operation::<NoFields>("post", "/api/markdown", "markdown", markdown, &[400, 401, 403, 413]);

    let errors = ERRORS
        .map(|(_, name, description)| (name.to_owned(), api.describe_response::<ApiError>(description)));
    let mut schemas = api.requests.take_definitions(true);
    schemas.extend(api.responses.take_definitions(true));
    let description =
        "Start runs, follow them and answer their questions. A request that gets a 4xx has changed nothing.";
    json!({
        "openapi": "3.1.0",
        "info": {"title": "Planrail", "version": env!("CARGO_PKG_VERSION"), "description": description},
        "servers": [{"url": "/"}],
        "security": [{"token": []}],
        "paths": api.paths,
        "components": {
            "securitySchemes": {"token": {"type": "http", "scheme": "bearer"}},
            "responses": Map::from_iter(errors),
            "schemas": schemas,
        },
    })
}

impl DocumentBuilder {
    fn add_get<Query: JsonSchema, Response: JsonSchema>(&mut self, path: &str, id: &str, summary: &str) {
        let operation =
            json!({"summary": summary, "responses": {"200": self.describe_response::<Response>("Success.")}});
        self.add_operation::<Query>("get", path, id, operation, READ_ERRORS);
    }

    fn add_post<Body: JsonSchema>(&mut self, path: &str, id: &str, summary: &str) {
        let content = json!({"application/json": {"schema": self.requests.subschema_for::<Body>()}});
        let status = if is_start(id) { "201" } else { "200" };
        let operation = json!({
            "summary": summary,
            "requestBody": {"required": !matches!(id, "resume" | "retry" | "cancel"), "content": content},
            "responses": {status: self.describe_response::<RunState>("The run's state.")},
        });
        let errors = if id == "cancel" { CANCEL_ERRORS } else { DRIVE_ERRORS };
        self.add_operation::<WaitQuery>("post", path, id, operation, errors);
    }

    /// Adds `operation` with its id, its error responses, and a parameter for each field of `Query`.
    #[expect(clippy::indexing_slicing, reason = "indexing a JSON object inserts a missing key")]
    fn add_operation<Query: JsonSchema>(
        &mut self,
        method: &str,
        path: &str,
        id: &str,
        mut operation: Json,
        errors: &[u16],
    ) {
        let description = "A run id, a unique prefix of one, or `last`.";
        let run = json!({"name": "run", "in": "path", "required": true, "description": description, "schema": {"type": "string"}});
        let query = Query::json_schema(&mut self.requests);
        let fields = query.get("properties").and_then(Json::as_object).into_iter().flatten();
        let fields = fields.map(|(name, schema)| json!({"name": name, "in": "query", "description": schema["description"], "schema": schema}));
        operation["operationId"] = id.into();
        let description = "Repeating a request with the same key returns the run that it started.";
        let schema = json!({"type": "string", "minLength": 1, "maxLength": MAX_KEY_LENGTH});
        let key = json!({"name": HEADER_NAME, "in": "header", "description": description, "schema": schema});
        let parameters = [path.contains("{run}").then_some(run), is_start(id).then_some(key)];
        operation["parameters"] = parameters.into_iter().flatten().chain(fields).collect();
        for (status, name, _) in ERRORS.iter().filter(|(status, ..)| errors.contains(status)) {
            operation["responses"][status.to_string()] =
                json!({"$ref": format!("#/components/responses/{name}")});
        }
        self.paths.entry(path).or_insert(json!({}))[method] = operation;
    }

    fn describe_response<T: JsonSchema>(&mut self, description: &str) -> Json {
        let schema = self.responses.subschema_for::<T>();
        json!({"description": description, "content": {"application/json": {"schema": schema}}})
    }
}

/// Whether the operation `id` creates a run.
fn is_start(id: &str) -> bool {
    matches!(id, "start" | "retry")
}

#[cfg(test)]
mod tests {
    #[test]
    fn snapshot_is_current() {
        let path = concat!(env!("CARGO_MANIFEST_DIR"), "/src/http/openapi.json");
        let document = format!("{:#}\n", super::build_document());
        if std::env::var_os("UPDATE_SCHEMA").is_some() {
            std::fs::write(path, &document).unwrap();
        }
        assert!(std::fs::read_to_string(path).unwrap() == document, "run this test with UPDATE_SCHEMA=1");
    }
}
