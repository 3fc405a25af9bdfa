//! OpenAI's Chat Completions protocol: each request is one run, whose goal is the last user message.

mod reply;
mod request;
mod turn_cache;

use std::sync::Arc;

use axum::extract::State;
use axum::http::HeaderMap;
use axum::response::sse::{Event, KeepAlive, Sse};
use axum::response::{IntoResponse, Response};
use axum::{Extension, Json};
use futures::{Stream, StreamExt, stream};
use planrail::{Decision, Job, Notice, RunId};
use serde_json::{Value, json};

use self::reply::{Completion, MODEL_NAME, Reply};
use self::request::{ChatRequest, ChatTurn};
use self::turn_cache::CachedTurn;
pub use self::turn_cache::TurnCache;
use super::feed::FeedItem;
use super::idempotency::{IdempotencyKey, KeyedRunId};
use super::requests::Body;
use super::{ApiError, Backend, Caller, RunState, access, spawn_mutation};

/// Precedes the complete reply when text that was already streamed is not its prefix.
const CORRECTION_SEPARATOR: &str = "\n\n(The text above was withdrawn.)\n\n";
/// The official clients count their automatic retries in this header.
const RETRY_COUNT_HEADER: &str = "x-stainless-retry-count";

enum Progress {
    AnswerText(String),
    Stopped(Result<Box<RunState>, ApiError>),
}

/// The state that turns a run's progress into the response to one request.
struct Responder {
    completion: Completion,
    cache: Arc<TurnCache>,
    /// The hash of the request's messages.
    history_hash: String,
    streamed_text: String,
}

pub async fn list_models() -> Json<Value> {
    Json(json!({"object": "list", "data": [describe_model()]}))
}

pub async fn get_model() -> Json<Value> {
    Json(describe_model())
}

pub async fn create_completion(
    State(backend): State<Arc<Backend>>,
    Extension(caller): Extension<Caller>,
    Extension(cache): Extension<Arc<TurnCache>>,
    key: IdempotencyKey,
    headers: HeaderMap,
    Body(request): Body<ChatRequest>,
) -> Result<Response, ApiError> {
    let (is_streamed, includes_usage) = (request.is_streamed(), request.includes_usage());
    let ChatTurn { job, message, previous_hash, history_hash, public_hash } =
        request.into_turn(caller.name())?;
    let is_typed = job.request.returns.is_some();
    let keyed_id = key.derive_run_id(caller.name(), || public_hash);
    let previous = previous_hash.and_then(|hash| cache.replies.get(&hash));
    let start = start_turn(backend.clone(), caller.clone(), job, message, previous, keyed_id);
    let is_retry = headers.get(RETRY_COUNT_HEADER).is_some_and(|count| count != "0");
    let run_cell = cache.unanswered_requests.get(&history_hash).filter(|_| is_retry).unwrap_or_default();
    cache.unanswered_requests.insert(history_hash.clone(), run_cell.clone());
    let run = spawn_mutation(async move { run_cell.get_or_try_init(|| start).await.cloned() }).await?;

    let url = format!("{}/#/runs/{run}", access::get_public_origin(&caller.options, &headers));
    let completion = Completion::new(&run, url, is_typed);
    let mut responder = Responder { completion, cache, history_hash, streamed_text: String::new() };
    let mut progress = stream_progress(backend, run).await.boxed();
    if is_streamed {
        // A client does not retry once it has the response's headers.
        responder.cache.unanswered_requests.remove(&responder.history_hash);
        let first = responder.completion.build_chunk(json!({"role": "assistant", "content": ""}));
        let rest =
            progress.flat_map(move |progress| stream::iter(responder.build_chunks(progress, includes_usage)));
        let events = (stream::iter([first]).chain(rest).map(|chunk| chunk.to_string()))
            .chain(stream::iter(["[DONE]".to_owned()]))
            .map(|data| Ok::<_, axum::Error>(Event::default().data(data)))
            .take_until(caller.wait_for_revocation());
        return Ok(Sse::new(events).keep_alive(KeepAlive::default()).into_response());
    }
    loop {
        match progress.next().await {
            Some(Progress::AnswerText(_)) => {}
            Some(Progress::Stopped(Ok(state))) => {
                responder.cache.unanswered_requests.remove(&responder.history_hash);
                let reply = responder.finish_reply(&state);
                return Ok(Json(responder.completion.build_response(&state.outcome, reply)).into_response());
            }
            Some(Progress::Stopped(Err(error))) => return Err(error),
            None => return Err(planrail::Error::ShutDown.into()),
        }
    }
}

/// Middleware that converts an [`ApiError`] to OpenAI's format.
pub async fn convert_error_response(response: Response) -> Response {
    let (mut parts, body) = response.into_parts();
    let Some(error) = parts.extensions.remove::<ApiError>() else { return Response::from_parts(parts, body) };
    parts.headers.remove(axum::http::header::CONTENT_LENGTH);
    (parts, Json(error.to_openai_json())).into_response()
}

fn describe_model() -> Value {
    json!({"id": MODEL_NAME, "object": "model", "created": 0, "owned_by": MODEL_NAME})
}

/// Starts `job`, as a follow-up of `previous` if this server produced the client's history. If `previous` waits for the
/// answer to an `ask_user` question, `message` answers it instead. No other decision is ever made here.
async fn start_turn(
    backend: Arc<Backend>,
    caller: Caller,
    mut job: Job,
    message: String,
    previous: Option<CachedTurn>,
    keyed_id: Option<KeyedRunId>,
) -> Result<RunId, ApiError> {
    if let Some(CachedTurn { run, question_id }) = previous
        && let Ok(RunState { outcome, .. }) = backend.find_run(&caller, &run.0).await
    {
        if let Some(id) = question_id.filter(|id| outcome.waiting.iter().any(|question| question.id == *id)) {
            let answer = Decision::Resolve(Value::from(message).to_string());
            return backend.apply_decisions(&caller, &run.0, (id, answer)).await;
        }
        job.request.conversation = Some(outcome.get_conversation_id().0.clone());
        (job.request.earlier_turns, job.continues) = (None, Some(run.0));
    }
    Ok(backend.start_run(&caller, job, keyed_id).await?.run)
}

/// Yields the answer as it is written, and then the state in which the run stopped. The text ends early if the writer
/// restarts or a notice is lost.
async fn stream_progress(backend: Arc<Backend>, run: RunId) -> impl Stream<Item = Progress> {
    let feed = backend.subscribe(&run).await;
    stream::unfold(Some((feed, backend, run, false)), async |state| {
        let (mut feed, backend, run, mut is_text_invalid) = state?;
        loop {
            match feed.next().await? {
                FeedItem::Missed(_) => is_text_invalid = true,
                FeedItem::Notice(notice) if !matches!(*notice, Notice::Sleeping { .. }) => match &*notice {
                    Notice::AnswerText { text } if !is_text_invalid && !text.is_empty() => {
                        return Some((Progress::AnswerText(text.clone()), Some((feed, backend, run, false))));
                    }
                    Notice::AnswerRestarted => is_text_invalid = true,
                    _ => {}
                },
                FeedItem::Idle | FeedItem::Notice(_) => match backend.get_state(&run).await {
                    Ok(state) if state.is_in_flight() && state.outcome.wake_time.is_none() => {}
                    result => return Some((Progress::Stopped(result.map(Box::new)), None)),
                },
            }
        }
    })
}

impl Responder {
    fn build_chunks(&mut self, progress: Progress, includes_usage: bool) -> Vec<Value> {
        match progress {
            // The content of a typed reply is the run's value, and not its answer.
            Progress::AnswerText(_) if self.completion.is_typed => Vec::new(),
            Progress::AnswerText(text) => {
                self.streamed_text.push_str(&text);
                vec![self.completion.build_chunk(json!({ "content": text }))]
            }
            Progress::Stopped(Ok(state)) => {
                let remainder = self.finish_reply(&state);
                self.completion.build_final_chunks(&state.outcome, remainder, includes_usage)
            }
            Progress::Stopped(Err(error)) => vec![error.to_openai_json()],
        }
    }

    /// Returns the part of the reply that has not been streamed, and caches the turn under the history that the client
    /// will send next.
    fn finish_reply(&mut self, RunState { outcome, .. }: &RunState) -> Reply {
        let mut reply = self.completion.build_reply(outcome);
        reply.text = match reply.text.strip_prefix(&self.streamed_text) {
            Some(remainder) => remainder.to_owned(),
            None => format!("{CORRECTION_SEPARATOR}{}", reply.text),
        };
        let hash = request::hash_reply(&self.history_hash, &format!("{}{}", self.streamed_text, reply.text));
        let question_id = reply::find_user_question(outcome).map(|(id, _)| id.to_owned());
        self.cache.replies.insert(hash, CachedTurn { run: outcome.run.clone(), question_id });
        reply
    }
}
