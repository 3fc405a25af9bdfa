//! The requests of one tool call, up to its result or to a form that needs a user's answer.
//!
//! A stateless server asks in an `input_required` result, and gets the answer in another `tools/call` request. A legacy
//! server sends its own request and keeps the call open, so the call is suspended in its channel until the answer.

use std::sync::atomic::Ordering;
use std::time::Duration;

use planrail_core::{CallInput, InputAnswer, InputForm, InputRequest};
use serde::{Deserialize, Serialize};
use serde_json::value::RawValue;
use serde_json::{Map, Value as Json, json};
use tokio::sync::oneshot;
use tokio::time::sleep;

use super::{Params, RequestGuard, Session};
use crate::elicitation::{CallSignal, parse_form};
use crate::error::RequestError;
use crate::lock;
use crate::parameter_headers::collect_headers;
use crate::tool::Tool;

/// The limit on requests that echo a `requestState`, which is also the official SDKs' default.
const MAX_CONTINUATIONS: u32 = 10;
const INITIAL_CONTINUATION_DELAY: Duration = Duration::from_millis(25);
const MAX_CONTINUATION_DELAY: Duration = Duration::from_secs(1);

pub struct ToolCall<'a> {
    pub session: &'a Session,
    /// The id of the session's connection.
    pub session_id: &'a str,
    pub tool: &'a Tool,
    pub args: &'a RawValue,
    /// It applies to each request, and so never to the time that a user takes.
    pub timeout: Duration,
    pub is_read: bool,
    /// Entries for each request's `_meta`.
    pub meta: &'a [(String, String)],
}

pub enum CallOutcome {
    Finished {
        json: Box<RawValue>,
        /// Whether the server accepted an earlier request of this call, so that the tool may have partly run.
        is_continued: bool,
    },
    InputRequired(InputRequest),
}

/// Runs store it, so its serialized form is stable.
#[derive(Serialize, Deserialize)]
#[serde(rename_all = "snake_case", deny_unknown_fields)]
enum Continuation {
    Stateless(InputRound),
    Legacy { session: String, request_id: u64, elicitation_id: Json },
}

/// One `input_required` result, and the answers to it so far.
#[derive(Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
struct InputRound {
    state: Option<Json>,
    /// The forms without an answer, each with its key.
    forms: Vec<(String, InputForm)>,
    responses: Map<String, Json>,
}

/// The fields that mark a result as not final.
#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct InterimResult {
    result_type: Option<String>,
    request_state: Option<Json>,
    input_requests: Option<Map<String, Json>>,
}

impl ToolCall<'_> {
    /// Continues the call if `input` has a continuation, and otherwise starts it. Only a read starts again by itself.
    pub async fn run(&self, input: Option<&CallInput>) -> Result<CallOutcome, RequestError> {
        let mut answers: Vec<&InputAnswer> =
            input.map(|input| input.answers.iter().collect()).unwrap_or_default();
        if let Some(continuation) = input.and_then(|input| input.continuation.as_ref())
            && let Some(answer) = answers.last()
        {
            match self.send_answer(continuation, answer).await {
                Err(_) if self.is_read => {}
                outcome => return outcome,
            }
        }
        let mut outcome = match self.session.is_stateless() {
            true => self.run_stateless(None).await?,
            false => self.start_legacy().await?,
        };
        // An interim result is never a value, even from a server whose revision does not define it.
        if !self.session.is_stateless()
            && let CallOutcome::Finished { json, .. } = &outcome
            && let Some(round) = parse_input_round(json)?
        {
            outcome = Box::pin(self.run_stateless(Some(round))).await?;
        }
        while let CallOutcome::InputRequired(request) = &outcome
            && let Some(index) = answers.iter().position(|answer| answer.form == request.form)
        {
            // Boxed, so that the future of a call without a form stays small.
            let continued = Box::pin(self.send_answer(&request.continuation, answers.remove(index))).await;
            outcome = continued.map_err(convert_to_no_response)?;
        }
        Ok(outcome)
    }

    async fn send_answer(
        &self,
        continuation: &Json,
        answer: &InputAnswer,
    ) -> Result<CallOutcome, RequestError> {
        let response = match answer.content.as_deref().map(serde_json::from_str::<Json>) {
            Some(content) => {
                let content = content.map_err(|error| RequestError::NotSent(error.to_string()))?;
                json!({"action": "accept", "content": content})
            }
            None => json!({"action": "decline"}),
        };
        match Continuation::deserialize(continuation) {
            Ok(Continuation::Stateless(mut round))
                if self.session.is_stateless() && !round.forms.is_empty() =>
            {
                round.responses.insert(round.forms.remove(0).0, response);
                self.run_stateless(Some(round)).await
            }
            Ok(Continuation::Legacy { session, request_id, elicitation_id })
                if session == self.session_id =>
            {
                self.continue_legacy(request_id, &elicitation_id, response).await
            }
            _ => Err(create_lost_call_error()),
        }
    }

    /// Sends requests until the result is final or has a form. `round` is the call's previous result.
    async fn run_stateless(&self, mut round: Option<InputRound>) -> Result<CallOutcome, RequestError> {
        for request_index in 0..=MAX_CONTINUATIONS {
            let (mut params, is_continued) = (self.build_params(), round.is_some());
            if let Some(round) = round {
                if let Some((_, form)) = round.forms.first() {
                    return Ok(self.build_input_request(form.clone(), &Continuation::Stateless(round)));
                }
                params.fields.extend(round.state.map(|state| ("requestState".into(), state)));
                if round.responses.is_empty() {
                    sleep(
                        (INITIAL_CONTINUATION_DELAY * (1 << request_index) / 2).min(MAX_CONTINUATION_DELAY),
                    )
                    .await;
                } else {
                    params.fields.insert("inputResponses".into(), round.responses.into());
                }
            }
            // The first request was accepted, so no later error shows that the tool did not run.
            let response = self.session.request("tools/call", params).await;
            let json =
                response.map_err(|error| if is_continued { convert_to_no_response(error) } else { error })?;
            round = parse_input_round(&json)?;
            if round.is_none() {
                return Ok(CallOutcome::Finished { json, is_continued });
            }
        }
        let reason = format!("the call was still incomplete after {MAX_CONTINUATIONS} continuations");
        Err(RequestError::NoResponse(reason))
    }

    async fn start_legacy(&self) -> Result<CallOutcome, RequestError> {
        loop {
            let _permit = self.acquire_permit().await;
            let request = self.session.open_request("tools/call")?;
            let signal = self.register_call(request.id);
            request.send(self.build_params())?;
            if let Some(outcome) = self.wait_for_outcome(request, signal, false).await? {
                return Ok(outcome);
            }
        }
    }

    async fn continue_legacy(
        &self,
        request_id: u64,
        elicitation_id: &Json,
        response: Json,
    ) -> Result<CallOutcome, RequestError> {
        let (_permit, channel) = (self.acquire_permit().await, &self.session.channel);
        let request = channel.resume_request(request_id).ok_or_else(create_lost_call_error)?;
        let request = RequestGuard::new(self.session, "tools/call", request_id, request);
        let signal = self.register_call(request_id);
        if channel.is_pending(request_id) {
            channel.send_response(elicitation_id, "result", response);
        } else if self.is_read {
            // The server has stopped waiting for the answer. A write gets the result that the server sent then.
            return Err(create_lost_call_error());
        }
        // The server accepted the call, so a JSON-RPC error does not show that the tool did not run.
        let outcome = self.wait_for_outcome(request, signal, true).await.map_err(convert_to_no_response)?;
        outcome.ok_or_else(create_lost_call_error)
    }

    /// Returns `None` for a read that must start again, because its elicitation may have been rejected.
    async fn wait_for_outcome(
        &self,
        mut request: RequestGuard<'_>,
        mut signal: oneshot::Receiver<CallSignal>,
        is_continued: bool,
    ) -> Result<Option<CallOutcome>, RequestError> {
        loop {
            let received = tokio::select! {
                biased;
                Ok(received) = &mut signal => received,
                response = request.wait_for_response(self.timeout) => {
                    return Ok(Some(CallOutcome::Finished { json: response?, is_continued }));
                }
            };
            match received {
                CallSignal::Ambiguous if self.is_read => return Ok(None),
                CallSignal::Ambiguous => signal = self.register_call(request.id),
                CallSignal::Elicitation(elicitation) => {
                    let continuation = Continuation::Legacy {
                        session: self.session_id.to_owned(),
                        request_id: request.id,
                        elicitation_id: elicitation.id,
                    };
                    request.suspend();
                    return Ok(Some(self.build_input_request(elicitation.form, &continuation)));
                }
            }
        }
    }

    /// Waits for the other calls that may elicit, if this call's tool has done so without identifying its call.
    async fn acquire_permit(&self) -> Option<tokio::sync::MutexGuard<'_, ()>> {
        let channel = &self.session.channel;
        let is_serialized = lock(&channel.elicitations).is_serialized(&self.tool.spec.name);
        if is_serialized { Some(channel.eliciting_call.lock().await) } else { None }
    }

    fn register_call(&self, request_id: u64) -> oneshot::Receiver<CallSignal> {
        lock(&self.session.channel.elicitations).add_call(request_id, &self.tool.spec.name)
    }

    fn build_params(&self) -> Params<'_> {
        let spec = &self.tool.spec;
        let mut params = Params::from_fields([("name", json!(spec.name))]);
        (params.arguments, params.timeout) = (Some(self.args), Some(self.timeout));
        params.meta.extend(self.meta.iter().map(|(key, value)| (key.clone(), json!(value))));
        if self.session.is_stateless() {
            params.headers.push(("Mcp-Name".into(), spec.name.clone()));
            collect_headers(&spec.input_schema, self.args, &mut params.headers);
        }
        params
    }

    fn build_input_request(&self, form: InputForm, continuation: &Continuation) -> CallOutcome {
        self.session.channel.has_requested_input.store(true, Ordering::Relaxed);
        let (continuation, session) = (json!(continuation), self.session_id.to_owned());
        CallOutcome::InputRequired(InputRequest { form, continuation, session })
    }
}

fn create_lost_call_error() -> RequestError {
    RequestError::NotSent(
        "the connection on which it asked its question has ended, so it got no answer".into(),
    )
}

fn convert_to_no_response(error: RequestError) -> RequestError {
    RequestError::NoResponse(error.to_string())
}

/// Returns `None` if `result` is final.
fn parse_input_round(result: &RawValue) -> Result<Option<InputRound>, RequestError> {
    // The substring search is much faster than parsing a large result.
    if !result.get().contains("\"resultType\"") {
        return Ok(None);
    }
    let InterimResult { result_type, request_state, input_requests } = serde_json::from_str(result.get())
        .map_err(|error| RequestError::NoResponse(format!("its answer is malformed: {error}")))?;
    match result_type.as_deref() {
        None | Some("complete") => return Ok(None),
        Some("input_required") => {}
        Some(other) => {
            return Err(RequestError::NoResponse(format!(
                "its answer has the unsupported `resultType` {other:?}"
            )));
        }
    }
    let forms = input_requests.into_iter().flatten().map(|(key, request)| {
        let params =
            request.get("params").filter(|_| request.get("method") == Some(&json!("elicitation/create")));
        Some((key, parse_form(params?)?))
    });
    match forms.collect::<Option<Vec<_>>>() {
        Some(forms) if request_state.is_some() || !forms.is_empty() => {
            Ok(Some(InputRound { state: request_state, forms, responses: Map::new() }))
        }
        _ => Err(RequestError::Rejected(
            "the tool asked for input that is not a form of at most 64 KiB, which Planrail does not support"
                .into(),
        )),
    }
}
