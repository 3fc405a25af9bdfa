//! The API's error response, and the HTTP status of each engine error.

use axum::http::{HeaderValue, StatusCode, header};
use axum::response::{IntoResponse, Response};
use axum::{Extension, Json};
use planrail::{Error, Rejected, RejectionKind};
use schemars::JsonSchema;
use serde::Serialize;
use serde_json::{Value, json};

/// The body of every error response.
#[derive(Clone, Debug, Serialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct ApiError {
    #[serde(skip)]
    status: StatusCode,
    error: String,
    /// The cause of a conflict.
    #[serde(skip_serializing_if = "Option::is_none")]
    code: Option<ConflictCode>,
    /// The diagnostics of a rejected plan.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    errors: Vec<PlanDiagnostic>,
}

#[derive(Clone, Copy, Debug, Serialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
enum ConflictCode {
    /// The run is being driven. The same request may succeed later.
    Busy,
    /// The question was already decided or withdrawn, or the run has ended.
    Stale,
}

#[derive(Clone, Debug, Serialize, JsonSchema)]
#[serde(deny_unknown_fields)]
struct PlanDiagnostic {
    message: String,
    help: Option<String>,
    line: usize,
    column: usize,
}

impl ApiError {
    pub(super) fn new(status: StatusCode, error: impl Into<String>) -> Self {
        Self { status, error: error.into(), code: None, errors: Vec::new() }
    }

    pub(super) fn bad_request(error: impl Into<String>) -> Self {
        Self::new(StatusCode::BAD_REQUEST, error)
    }

    pub(super) fn from_run_limit(max_runs: u16) -> Self {
        let error = format!("the server is at its limit of runs in flight (`--max-runs {max_runs}`)");
        Self::new(StatusCode::TOO_MANY_REQUESTS, error)
    }

    pub(super) fn from_stale_question(message: String) -> Self {
        Error::Refused(Rejected::new(RejectionKind::StaleQuestion, message)).into()
    }

    pub(super) fn to_openai_json(&self) -> Value {
        let kind = if self.status.is_server_error() { "server_error" } else { "invalid_request_error" };
        json!({"error": {"message": self.error, "type": kind, "param": null, "code": self.code}})
    }
}

impl From<Error> for ApiError {
    fn from(error: Error) -> Self {
        let status = match &error {
            Error::Plan { .. } | Error::Setup(_) | Error::NoModel => StatusCode::UNPROCESSABLE_ENTITY,
            Error::NoSuchRun(_) | Error::AmbiguousRun { .. } => StatusCode::NOT_FOUND,
            Error::Server(_) | Error::ShutDown | Error::Interrupted(_) => StatusCode::SERVICE_UNAVAILABLE,
            error if error.is_usage() => StatusCode::CONFLICT,
            _ => StatusCode::INTERNAL_SERVER_ERROR,
        };
        let mut api_error = Self::new(status, error.to_string());
        api_error.code = match &error {
            Error::Busy(_) => Some(ConflictCode::Busy),
            Error::Refused(rejected) => {
                matches!(rejected.kind, RejectionKind::StaleQuestion | RejectionKind::RunEnded)
                    .then_some(ConflictCode::Stale)
            }
            _ => None,
        };
        if let Error::Plan { plan, diagnostics, .. } = error {
            api_error.errors.extend(diagnostics.into_iter().map(|diagnostic| {
                let (line, column) = diagnostic.position(&plan);
                PlanDiagnostic { message: diagnostic.message, help: diagnostic.help, line, column }
            }));
        }
        api_error
    }
}

impl IntoResponse for ApiError {
    fn into_response(self) -> Response {
        if self.status.is_server_error() {
            tracing::error!(status = self.status.as_u16(), error = self.error, "request failed");
        }
        let headers = match self.status {
            StatusCode::UNAUTHORIZED => {
                Some([(header::WWW_AUTHENTICATE, HeaderValue::from_static("Bearer"))])
            }
            StatusCode::TOO_MANY_REQUESTS => Some([(header::RETRY_AFTER, HeaderValue::from_static("1"))]),
            _ => None,
        };
        // The chat routes read the extension, and replace the body.
        (self.status, headers, Extension(self.clone()), Json(self)).into_response()
    }
}
