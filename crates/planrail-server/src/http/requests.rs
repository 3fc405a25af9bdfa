//! Request bodies, query parameters and their extractors. An unknown field is an error, so that a misspelled `review`
//! or `rules` is not silently ignored.

use std::collections::BTreeMap;

use axum::body::Bytes;
use axum::extract::{FromRequest, FromRequestParts, Request};
use axum::http::StatusCode;
use axum::http::request::Parts;
use planrail::engine::{Filter, parse_time};
use planrail::settings::RunLimits;
use planrail::{
    Attachment, ContextValues, Decision, Job, Outcome, QuestionKind, RunSecrets, Status, Strategy,
};
use schemars::JsonSchema;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Deserializer};
use serde_json::value::RawValue;

use super::ApiError;

/// Extracts a JSON object, regardless of `Content-Type`. An empty body is read as `{}`.
pub struct Body<T>(pub T);

pub struct Query<T>(pub T);

/// Extracts the `{run}` path parameter.
pub struct RunParam(pub String);

/// Requires `goal`, `plan` or both.
#[derive(Default, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct StartRequest {
    /// What the model is to plan. If `plan` is set too, the model only replans and writes the answer.
    goal: Option<String>,
    /// A plan's source, or a JSON plan.
    plan: Option<RawText>,
    /// Values for the plan's `param`s.
    params: BTreeMap<String, RawText>,
    /// Rules in addition to the config's.
    rules: Vec<String>,
    /// Tools, by name or pattern, whose writes need no approval when their arguments are trusted.
    allow: Vec<String>,
    /// Waits for approval of each plan before any of it runs.
    review: bool,
    strategy: Strategy,
    /// The id of an ended run that this one follows up.
    #[serde(rename = "continue")]
    continues: Option<String>,
    /// The id of a conversation, or of any run in it. The run follows up that conversation's newest run, which may be
    /// waiting.
    conversation: Option<String>,
    /// Standing text after the config's. Only an admin may set it.
    instructions: String,
    /// Trusted values, such as the signed-in user. The token determines which names may be set.
    context: ContextValues,
    /// Values for `${secret:NAME}`. They are never stored.
    secrets: RunSecrets,
    /// A JSON Schema for the run's value.
    returns: Option<serde_json::Value>,
    /// Limits that apply where they are lower than the config's.
    limits: RunLimits,
    /// Images and files, which are untrusted.
    attachments: Vec<Attachment>,
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct ApproveRequest {
    /// Question ids from the run's `waiting`. All are applied, or none.
    #[serde(default)]
    ids: Vec<String>,
    /// In place of `ids`: every call that waits for approval when the request arrives.
    #[serde(default)]
    all: bool,
    /// Also allows the tool for the rest of this run, where its arguments are trusted.
    #[serde(default)]
    allow_for_run: bool,
    /// For one id: the arguments, or the plan under review, to approve instead of the original.
    edit: Option<RawText>,
    /// For `session_lost`: also saves `"stateful": false` for the server.
    #[serde(default)]
    stateless: bool,
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct SkipRequest {
    /// The question ids of the calls to leave out. All are applied, or none.
    #[schemars(length(min = 1))]
    ids: Vec<String>,
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct DenyRequest {
    /// Question ids from the run's `waiting`. All are applied, or none.
    #[schemars(length(min = 1))]
    ids: Vec<String>,
    /// Sent to the replanner. Without a note, the run ends.
    note: Option<String>,
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct ResolveRequest {
    id: String,
    /// The answer to `ask_user`, or the result of a write that took effect.
    #[serde(default, deserialize_with = "deserialize_present_value")]
    #[schemars(with = "serde_json::Value", skip_serializing_if = "Option::is_none")]
    value: Option<Box<RawValue>>,
    /// Sends the write again. Exactly one of `value` and `retry` is required.
    #[serde(default)]
    retry: bool,
}

#[derive(Default, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct ResumeRequest {
    /// With `react`, a failed run continues with the ReAct strategy.
    pub strategy: Strategy,
    /// The run's secrets, after a restart. Only its requester may supply them.
    pub secrets: Option<RunSecrets>,
}

#[derive(Default, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct RetryRequest {
    /// Values for `${secret:NAME}`, since the earlier run's are not stored.
    pub secrets: RunSecrets,
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct NoFields {}

#[derive(Default, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct WaitQuery {
    /// Responds only when the run has ended, waits for user input or is interrupted.
    pub wait: bool,
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct ListQuery {
    /// Returns only the runs with this status.
    status: Option<Status>,
    /// Words that must all occur in the goal, the plan's name, the answer or the error.
    q: Option<String>,
    /// The earliest start time: a date, an RFC 3339 time, or an age such as `3d`.
    since: Option<String>,
    /// The exclusive latest start time, in the same formats.
    until: Option<String>,
    /// Returns only the runs that this user started.
    requester: Option<String>,
    /// Returns only the runs that are older than this run: the last one of the previous page.
    before: Option<String>,
    /// The maximum number of runs to return.
    #[serde(default = "default_limit")]
    limit: usize,
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct PageQuery {
    /// Returns only the runs that are older than this run: the last one of the previous page.
    pub before: Option<String>,
    /// The maximum number of runs to return.
    #[serde(default = "default_limit")]
    pub limit: usize,
    /// Returns each `args`, `result` and `value` as a string of JSON, for clients that would round its numbers.
    #[serde(default)]
    pub quoted: bool,
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct ReportQuery {
    /// Returns each `args`, `result` and `value` as a string of JSON, for clients that would round its numbers.
    #[serde(default)]
    pub quoted: bool,
    /// Includes each model call's request.
    #[serde(default = "default_transcript")]
    pub transcript: bool,
}

/// A request body with decisions on a run's questions.
pub trait DecisionRequest: DeserializeOwned + Send + 'static {
    /// `outcome` is the run's current one.
    fn into_decisions(self, outcome: &Outcome) -> Result<Vec<(String, Decision)>, ApiError>;
}

/// A string's content, or any other value's JSON with its digits as they were sent.
#[derive(Deserialize, JsonSchema)]
#[serde(try_from = "Box<RawValue>")]
#[schemars(with = "serde_json::Value", !try_from, inline)]
struct RawText(String);

impl StartRequest {
    pub fn into_job(self) -> Result<Job, ApiError> {
        if self.goal.as_ref().is_some_and(|goal| goal.trim().is_empty()) {
            return Err(ApiError::bad_request("`goal` is empty"));
        }
        let request = planrail::Request {
            goal: self.goal,
            plan: self.plan.map(|plan| plan.0),
            params: self.params.into_iter().map(|(name, value)| (name, value.0)).collect(),
            review: self.review,
            strategy: self.strategy,
            conversation: self.conversation,
            instructions: self.instructions,
            context: self.context,
            returns: self.returns,
            attachments: self.attachments,
            ..Default::default()
        };
        let Self { rules, allow, continues, secrets, limits, .. } = self;
        Ok(Job { rules, allow, continues, secrets, limits, ..request.into() })
    }
}

impl ListQuery {
    pub fn into_filter(self) -> Result<Filter, ApiError> {
        let Self { status, q, since, until, requester, before, limit } = self;
        let parse = |name: &str, time: Option<String>| {
            let time = time.as_deref().map(parse_time).transpose();
            time.map_err(|error| ApiError::bad_request(format!("`{name}`: {error}")))
        };
        let (since, until) = (parse("since", since)?, parse("until", until)?);
        Ok(Filter {
            status,
            words: q,
            since,
            until,
            requester,
            before,
            limit: Some(limit),
            ..Filter::default()
        })
    }
}

impl DecisionRequest for ApproveRequest {
    fn into_decisions(mut self, outcome: &Outcome) -> Result<Vec<(String, Decision)>, ApiError> {
        let decision = match (self.edit, self.stateless, self.allow_for_run) {
            (Some(_), ..) if self.all || self.ids.len() > 1 => {
                return Err(ApiError::bad_request("`edit` takes one id at a time"));
            }
            (Some(edit), false, false) => Decision::Edit(edit.0),
            (None, true, false) => Decision::Stateless,
            (None, false, true) => Decision::AllowForRun,
            (None, false, false) => Decision::Approve,
            _ => {
                return Err(ApiError::bad_request(
                    "give at most one of `edit`, `stateless` and `allow_for_run`",
                ));
            }
        };
        if self.all {
            if !self.ids.is_empty() {
                return Err(ApiError::bad_request("give either `ids` or `all`"));
            }
            let approvals = outcome.waiting.iter().filter(|question| question.kind == QuestionKind::Approval);
            self.ids = approvals.map(|question| question.id.clone()).collect();
            if self.ids.is_empty() {
                return Err(ApiError::from_stale_question(
                    "no call of this run waits for approval".to_owned(),
                ));
            }
        }
        pair_ids_with(self.ids, decision)
    }
}

impl DecisionRequest for (String, Decision) {
    fn into_decisions(self, _: &Outcome) -> Result<Vec<(String, Decision)>, ApiError> {
        Ok(vec![self])
    }
}

impl DecisionRequest for SkipRequest {
    fn into_decisions(self, _: &Outcome) -> Result<Vec<(String, Decision)>, ApiError> {
        pair_ids_with(self.ids, Decision::Skip)
    }
}

impl DecisionRequest for DenyRequest {
    fn into_decisions(self, _: &Outcome) -> Result<Vec<(String, Decision)>, ApiError> {
        pair_ids_with(self.ids, Decision::Deny { note: self.note })
    }
}

impl DecisionRequest for ResolveRequest {
    fn into_decisions(self, _: &Outcome) -> Result<Vec<(String, Decision)>, ApiError> {
        match (self.value, self.retry) {
            (Some(value), false) => Ok(vec![(self.id, Decision::Resolve(value.get().to_owned()))]),
            (None, true) => Ok(vec![(self.id, Decision::Retry)]),
            _ => Err(ApiError::bad_request("give either `value` or `\"retry\": true`")),
        }
    }
}

impl TryFrom<Box<RawValue>> for RawText {
    type Error = serde_json::Error;

    fn try_from(raw: Box<RawValue>) -> Result<Self, Self::Error> {
        Ok(Self(if raw.get().starts_with('"') { serde_json::from_str(raw.get())? } else { raw.get().into() }))
    }
}

impl<T: DeserializeOwned, S: Sync + Send> FromRequest<S> for Body<T> {
    type Rejection = ApiError;

    async fn from_request(request: Request, state: &S) -> Result<Self, ApiError> {
        let bytes =
            Bytes::from_request(request, state).await.map_err(|rejection| match rejection.status() {
                status @ StatusCode::PAYLOAD_TOO_LARGE => {
                    ApiError::new(status, "the body is larger than the server's `--max-body`")
                }
                status => ApiError::new(status, rejection.body_text()),
            })?;
        let json: &[u8] = match bytes.trim_ascii_start().first() {
            None => b"{}",
            Some(b'{') => &bytes,
            // Serde would deserialize an array as the struct's fields, by position.
            Some(_) => return Err(ApiError::bad_request("the body must be a JSON object")),
        };
        let body =
            axum::Json::from_bytes(json).map_err(|rejection| ApiError::bad_request(rejection.body_text()))?;
        Ok(Self(body.0))
    }
}

impl<T: DeserializeOwned, S: Sync> FromRequestParts<S> for Query<T> {
    type Rejection = ApiError;

    async fn from_request_parts(parts: &mut Parts, _: &S) -> Result<Self, ApiError> {
        let query = axum::extract::Query::try_from_uri(&parts.uri);
        Ok(Self(query.map_err(|rejection| ApiError::bad_request(rejection.body_text()))?.0))
    }
}

impl<S: Sync + Send> FromRequestParts<S> for RunParam {
    type Rejection = ApiError;

    async fn from_request_parts(parts: &mut Parts, state: &S) -> Result<Self, ApiError> {
        let path = axum::extract::Path::from_request_parts(parts, state).await;
        Ok(Self(path.map_err(|rejection| ApiError::bad_request(rejection.body_text()))?.0))
    }
}

fn pair_ids_with(ids: Vec<String>, decision: Decision) -> Result<Vec<(String, Decision)>, ApiError> {
    if ids.is_empty() {
        return Err(ApiError::bad_request("`ids` is empty"));
    }
    Ok(ids.into_iter().map(|id| (id, decision.clone())).collect())
}

/// Deserializes `null` as `Some`, since it is a valid result and differs from an absent field.
fn deserialize_present_value<'de, D: Deserializer<'de>>(
    deserializer: D,
) -> Result<Option<Box<RawValue>>, D::Error> {
    Deserialize::deserialize(deserializer).map(Some)
}

fn default_limit() -> usize {
    100
}

fn default_transcript() -> bool {
    true
}
