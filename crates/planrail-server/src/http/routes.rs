//! The routes and their handlers. `openapi.rs` describes each route.

use std::sync::Arc;

use axum::extract::{DefaultBodyLimit, State};
use axum::http::{Method, StatusCode, Uri, header};
use axum::middleware::{from_fn_with_state, map_response};
use axum::response::sse::{KeepAlive, Sse};
use axum::response::{Html, IntoResponse, Response};
use axum::routing::{MethodRouter, get, post};
use axum::{Extension, Json, Router};
use futures::StreamExt;
use planrail::engine::Filter;
use planrail::{Job, RunId, Status};
use serde_json::json;

use super::backend::StartedRun;
use super::idempotency::IdempotencyKey;
use super::requests::{
    ApproveRequest, Body, DecisionRequest, DenyRequest, ListQuery, NoFields, PageQuery, Query, ReportQuery,
    ResolveRequest, ResumeRequest, RetryRequest, RunParam, SkipRequest, StartRequest, WaitQuery,
};
use super::summary::RunSummary;
use super::{
    ApiError, Backend, Caller, RunState, ServerOptions, access, chat, events, openapi, spawn_mutation,
};
use crate::page::{self, MarkdownRequest, MarkdownToken, RunReport};

type CallerExtension = Extension<Caller>;
type BackendState = State<Arc<Backend>>;
type ApiResult<T> = Result<Json<T>, ApiError>;

pub fn build_router(backend: Arc<Backend>, options: ServerOptions) -> Router {
    let options = Arc::new(options);
    let authentication = from_fn_with_state(options.clone(), access::authenticate_request);
    let chat = Router::new()
        .route("/v1/chat/completions", post(chat::create_completion))
        .route("/v1/models", get(chat::list_models))
        .route("/v1/models/planrail", get(chat::get_model))
        .route_layer(authentication.clone())
        .route_layer(map_response(chat::convert_error_response))
        .route_layer(Extension(Arc::new(chat::TurnCache::default())));
    let api = list_api_routes()
        .into_iter()
        .fold(Router::new(), |router, (path, methods)| router.route(path, methods));
    api.route_layer(authentication)
        .merge(chat)
        .route("/", get(Html(page::get_live_page())))
        .route("/openapi.json", get(async || Json(openapi::build_document())))
        .fallback(async |method, uri| reject_route(StatusCode::NOT_FOUND, &method, &uri))
        .method_not_allowed_fallback(async |method, uri| {
            reject_route(StatusCode::METHOD_NOT_ALLOWED, &method, &uri)
        })
        .layer(DefaultBodyLimit::max(options.max_body_bytes))
        .layer(from_fn_with_state(options, access::check_host_and_origin))
        // A load balancer sends no token, and any `Host`.
        .route("/healthz", get(async || Json(json!({"status": "ok"}))))
        .layer(map_response(add_security_headers))
        .with_state(backend)
}

fn list_api_routes() -> Vec<(&'static str, MethodRouter<Arc<Backend>>)> {
    vec![
        ("/api/me", get(async |Extension(caller): CallerExtension| Json(caller.to_identity()))),
        ("/api/runs", get(list_runs).post(start_run)),
        ("/api/inbox", get(list_waiting_runs)),
        ("/api/conversations", get(list_conversations)),
        ("/api/conversations/{run}", get(list_turns)),
        ("/api/runs/{run}", get(get_outcome)),
        ("/api/runs/{run}/report", get(get_report)),
        ("/api/runs/{run}/events", get(stream_events)),
        ("/api/runs/{run}/approve", post(apply_decisions::<ApproveRequest>)),
        ("/api/runs/{run}/skip", post(apply_decisions::<SkipRequest>)),
        ("/api/runs/{run}/deny", post(apply_decisions::<DenyRequest>)),
        ("/api/runs/{run}/resolve", post(apply_decisions::<ResolveRequest>)),
        ("/api/runs/{run}/resume", post(resume_run)),
        ("/api/runs/{run}/retry", post(retry_run)),
        ("/api/runs/{run}/cancel", post(cancel_run)),
        ("/api/markdown", post(parse_markdown)),
    ]
}

async fn start_run(
    State(backend): BackendState,
    Extension(caller): CallerExtension,
    key: IdempotencyKey,
    Query(wait): Query<WaitQuery>,
    Body(body): Body<StartRequest>,
) -> Result<Response, ApiError> {
    start_job(backend, caller, key, wait, body.into_job()?).await
}

async fn retry_run(
    State(backend): BackendState,
    Extension(caller): CallerExtension,
    RunParam(run): RunParam,
    key: IdempotencyKey,
    Query(wait): Query<WaitQuery>,
    Body(RetryRequest { secrets }): Body<RetryRequest>,
) -> Result<Response, ApiError> {
    let job = Job { secrets, ..backend.export_job(&caller, &run).await? };
    start_job(backend, caller, key, wait, job).await
}

async fn start_job(
    backend: Arc<Backend>,
    caller: Caller,
    key: IdempotencyKey,
    wait: WaitQuery,
    job: Job,
) -> Result<Response, ApiError> {
    // A serialized job omits its secrets, so a retry may have refreshed ones.
    let keyed_id = key.derive_run_id(caller.name(), || json!(job).to_string());
    let task_backend = backend.clone();
    let start = async move { task_backend.start_run(&caller, job, keyed_id).await };
    let StartedRun { run, is_replayed } = spawn_mutation(start).await?;
    let location = [(header::LOCATION, format!("/api/runs/{run}"))];
    let replay_header = is_replayed.then_some([("idempotent-replayed", "true")]);
    Ok((StatusCode::CREATED, location, replay_header, read_state(&backend, &run, wait).await?)
        .into_response())
}

async fn apply_decisions<B: DecisionRequest>(
    State(backend): BackendState,
    Extension(caller): CallerExtension,
    RunParam(run): RunParam,
    Query(wait): Query<WaitQuery>,
    Body(body): Body<B>,
) -> ApiResult<RunState> {
    mutate_run(backend.clone(), wait, async move { backend.apply_decisions(&caller, &run, body).await }).await
}

async fn resume_run(
    State(backend): BackendState,
    Extension(caller): CallerExtension,
    RunParam(run): RunParam,
    Query(wait): Query<WaitQuery>,
    Body(body): Body<ResumeRequest>,
) -> ApiResult<RunState> {
    mutate_run(backend.clone(), wait, async move { backend.resume_run(&caller, &run, body).await }).await
}

async fn cancel_run(
    State(backend): BackendState,
    Extension(caller): CallerExtension,
    RunParam(run): RunParam,
    Query(wait): Query<WaitQuery>,
    _: Body<NoFields>,
) -> ApiResult<RunState> {
    mutate_run(backend.clone(), wait, async move { backend.cancel_run(&caller, &run).await }).await
}

async fn mutate_run(
    backend: Arc<Backend>,
    wait: WaitQuery,
    mutation: impl Future<Output = Result<RunId, ApiError>> + Send + 'static,
) -> ApiResult<RunState> {
    read_state(&backend, &spawn_mutation(mutation).await?, wait).await
}

async fn read_state(backend: &Backend, run: &RunId, WaitQuery { wait }: WaitQuery) -> ApiResult<RunState> {
    Ok(Json(if wait {
        events::wait_until_stopped(backend, run).await?
    } else {
        backend.get_state(run).await?
    }))
}

async fn get_outcome(
    State(backend): BackendState,
    Extension(caller): CallerExtension,
    RunParam(run): RunParam,
    Query(WaitQuery { wait }): Query<WaitQuery>,
) -> ApiResult<RunState> {
    let state = backend.find_run(&caller, &run).await?;
    Ok(Json(if wait && state.is_in_flight() {
        events::wait_until_stopped(&backend, &state.outcome.run).await?
    } else {
        state
    }))
}

async fn list_runs(
    State(backend): BackendState,
    Extension(caller): CallerExtension,
    Query(query): Query<ListQuery>,
) -> ApiResult<Vec<RunSummary>> {
    list_summaries(&backend, &caller, query.into_filter()?).await
}

async fn list_conversations(
    State(backend): BackendState,
    Extension(caller): CallerExtension,
    Query(query): Query<ListQuery>,
) -> ApiResult<Vec<RunSummary>> {
    list_summaries(&backend, &caller, Filter { latest_in_conversation: true, ..query.into_filter()? }).await
}

async fn list_summaries(backend: &Backend, caller: &Caller, filter: Filter) -> ApiResult<Vec<RunSummary>> {
    Ok(Json(backend.list_states(caller, filter).await?.into_iter().map(RunSummary::from).collect()))
}

async fn list_waiting_runs(
    State(backend): BackendState,
    Extension(caller): CallerExtension,
    Query(page): Query<PageQuery>,
) -> ApiResult<Vec<RunState>> {
    list_page(&backend, &caller, Filter { status: Some(Status::Waiting), ..Filter::default() }, page).await
}

async fn list_turns(
    State(backend): BackendState,
    Extension(caller): CallerExtension,
    RunParam(conversation): RunParam,
    Query(page): Query<PageQuery>,
) -> ApiResult<Vec<RunState>> {
    let member = backend.find_conversation_member(&caller, &conversation).await?;
    let filter = Filter { conversation: Some(member.get_conversation_id().clone()), ..Filter::default() };
    list_page(&backend, &caller, filter, page).await
}

async fn list_page(
    backend: &Backend,
    caller: &Caller,
    filter: Filter,
    PageQuery { before, limit, quoted }: PageQuery,
) -> ApiResult<Vec<RunState>> {
    let mut states = backend.list_states(caller, Filter { before, limit: Some(limit), ..filter }).await?;
    if quoted {
        states.iter_mut().for_each(|state| page::quote_outcome(&mut state.outcome));
    }
    Ok(Json(states))
}

async fn get_report(
    State(backend): BackendState,
    Extension(caller): CallerExtension,
    RunParam(run): RunParam,
    Query(ReportQuery { quoted, transcript }): Query<ReportQuery>,
) -> ApiResult<RunReport> {
    let RunState { outcome, interrupted } = backend.find_run(&caller, &run).await?;
    let view = RunReport::new(backend.get_report(&outcome.run, transcript).await?, interrupted);
    Ok(Json(if quoted { view.quote_values() } else { view }))
}

async fn stream_events(
    State(backend): BackendState,
    Extension(caller): CallerExtension,
    RunParam(run): RunParam,
    _: Query<NoFields>,
) -> Result<Response, ApiError> {
    let state = backend.find_run(&caller, &run).await?;
    let events = events::stream_events(backend, state).await.take_until(caller.wait_for_revocation());
    Ok(Sse::new(events).keep_alive(KeepAlive::default()).into_response())
}

async fn parse_markdown(_: Query<NoFields>, Body(body): Body<MarkdownRequest>) -> Json<Vec<MarkdownToken>> {
    Json(page::parse_markdown(&body.text))
}

fn reject_route(status: StatusCode, method: &Method, uri: &Uri) -> ApiError {
    ApiError::new(status, format!("there is no `{method} {}`; `/openapi.json` lists the routes", uri.path()))
}

/// The rest of the content security policy is in the page's `<meta>` element, so that an exported file has it too.
async fn add_security_headers(response: Response) -> impl IntoResponse {
    let headers = [
        (header::CACHE_CONTROL, "no-store"),
        (header::CONTENT_SECURITY_POLICY, "frame-ancestors 'none'"),
        (header::X_CONTENT_TYPE_OPTIONS, "nosniff"),
    ];
    (headers, response)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn openapi_document_has_every_path() {
        let document = openapi::build_document();
        let described: Vec<_> = document["paths"].as_object().unwrap().keys().collect();
        assert_eq!(described, list_api_routes().into_iter().map(|(path, _)| path).collect::<Vec<_>>());
    }
}
