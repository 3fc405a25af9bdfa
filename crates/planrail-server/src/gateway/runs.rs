//! Follows a run for the duration of one request: progress notifications, forms and the response.
//!
//! Before the protocol's 2026-07-28 revision a server sends a form as a request of its own. Since then it
//! returns the form as the result, and the client retries its request with the user's response.

use std::time::Duration;

use planrail::{
    Decision, Error, Notice, Outcome, Rejected, RejectionKind, RunHandle, Status, Update, escape,
    get_os_user_name,
};
use rmcp::model::{
    CallToolResponse, ElicitRequest, InputRequest, InputRequiredResult, InputResponses,
    ProgressNotificationParam, ProtocolVersion,
};
use tokio::time::{Instant, sleep, sleep_until};

use super::response::Responder;
use super::{Context, Gateway, Result, ToolError, elicitation};

/// The official clients abort a request after ten forms, and the caller would then never receive the run id.
const MAX_FORMS_PER_REQUEST: u8 = 8;
const PROGRESS_INTERVAL: Duration = Duration::from_millis(200);
const STATUS_POLL_INTERVAL: Duration = Duration::from_millis(200);

enum DecisionResult {
    Applied(RunHandle),
    /// The user dismissed the form, or else this note says why the run rejected their answer.
    NotApplied(Option<String>),
}

impl Gateway {
    /// `form_count` is the number of forms that were already returned for this request.
    pub(super) async fn follow_run(
        &self,
        mut run: RunHandle,
        form_count: u8,
        context: &Context,
    ) -> Result<CallToolResponse> {
        let supports_forms = context
            .client_capabilities()
            .and_then(|client| client.elicitation)
            .is_some_and(|modes| modes.supports_form());
        let uses_retry = context
            .protocol_version()
            .is_some_and(|version| version.as_str() >= ProtocolVersion::V_2026_07_28.as_str());
        let mut call_count = 0;
        loop {
            let id = run.id().clone();
            let Some(outcome) = self.wait_until_stopped(run, &mut call_count, context).await? else {
                return Responder::respond_running(&id, &[]);
            };
            let Some(form) = elicitation::build_next_form(&outcome.waiting)?
                .filter(|_| supports_forms && form_count < MAX_FORMS_PER_REQUEST)
            else {
                return self.responder.respond_with_outcome(&outcome, 0);
            };
            if uses_retry {
                let requests = [(form.key, InputRequest::Elicitation(ElicitRequest::new(form.request)))];
                let state = serde_json::to_string(&(id, form_count + 1))?;
                return Ok(InputRequiredResult::new(Some(requests.into()), Some(state)).into());
            }
            let response =
                context.ct.run_until_cancelled(context.peer.create_elicitation(form.request)).await;
            let decisions = response
                .and_then(Result::ok)
                .map(|response| elicitation::parse_decisions(&form.key, &response));
            match self.apply_decisions(&id.0, decisions.unwrap_or_default()).await? {
                DecisionResult::Applied(next) => run = next,
                DecisionResult::NotApplied(note) => return self.poll_status(&id.0, 0, note, context).await,
            }
        }
    }

    pub(super) async fn handle_form_responses(
        &self,
        state: &str,
        responses: InputResponses,
        context: &Context,
    ) -> Result<CallToolResponse> {
        let (run, form_count): (String, u8) =
            serde_json::from_str(state).map_err(ToolError::InvalidRequestState)?;
        let run = self.resolve_run_id(run).await?;
        let responses =
            responses.into_iter().filter_map(|(key, json)| Some((key, serde_json::from_value(json).ok()?)));
        let decisions =
            responses.flat_map(|(key, response)| elicitation::parse_decisions(&key, &response)).collect();
        match self.apply_decisions(&run, decisions).await? {
            DecisionResult::Applied(next) => self.follow_run(next, form_count, context).await,
            DecisionResult::NotApplied(note) => self.poll_status(&run, 0, note, context).await,
        }
    }

    /// Another process may be driving the run, so this polls the journal. `note` is added to the response.
    pub(super) async fn poll_status(
        &self,
        run: &str,
        offset: usize,
        note: Option<String>,
        context: &Context,
    ) -> Result<CallToolResponse> {
        let deadline = Instant::now() + self.wait_timeout;
        loop {
            let mut outcome = self.engine.outcome(run).await?;
            outcome.notes.extend(note.clone());
            if outcome.status == Status::Running && self.engine.interrupted().await?.contains(&outcome.run) {
                return Responder::respond_interrupted(&outcome);
            }
            if outcome.status != Status::Running || Instant::now() >= deadline || context.ct.is_cancelled() {
                return self.responder.respond_with_outcome(&outcome, offset);
            }
            sleep(STATUS_POLL_INTERVAL).await;
        }
    }

    async fn apply_decisions(&self, run: &str, decisions: Vec<(String, Decision)>) -> Result<DecisionResult> {
        if decisions.is_empty() {
            return Ok(DecisionResult::NotApplied(None));
        }
        let ids: Vec<_> = decisions.iter().map(|(id, _)| format!("`{id}`")).collect();
        match self.engine.decide_as(run, get_os_user_name(), decisions).await {
            Ok(run) => Ok(DecisionResult::Applied(run)),
            Err(
                error @ (Error::Refused(Rejected {
                    kind: RejectionKind::StaleQuestion | RejectionKind::RunEnded | RejectionKind::ToolChanged,
                    ..
                })
                | Error::Busy(_)),
            ) => {
                let reason =
                    ids.iter().fold(error.to_string(), |reason, id| reason.replace(id, "the question"));
                Ok(DecisionResult::NotApplied(Some(format!(
                    "Tell the user that their answer to the form was not applied: {reason}."
                ))))
            }
            Err(error) => Err(error.into()),
        }
    }

    /// Returns `None` if the run is still running after `wait_timeout`. A cancelled request interrupts its run.
    async fn wait_until_stopped(
        &self,
        mut run: RunHandle,
        call_count: &mut u32,
        context: &Context,
    ) -> Result<Option<Outcome>> {
        let (token, mut next_progress_at) = (context.meta.get_progress_token(), Instant::now());
        let mut deadline = std::pin::pin!(sleep_until(next_progress_at + self.wait_timeout));
        loop {
            let update = tokio::select! {
                update = run.next() => update,
                () = &mut deadline => return Ok(None),
                () = context.ct.cancelled() => {
                    run.interrupt();
                    None
                }
            };
            let name = match update {
                Some(Update::Notice(Notice::CallEnded { name, .. })) => name,
                Some(Update::Notice(_)) => continue,
                Some(Update::Waiting(_)) | None => return Ok(Some(run.outcome().await?)),
            };
            *call_count += 1;
            if let Some(token) = token.as_ref().filter(|_| Instant::now() >= next_progress_at) {
                next_progress_at = Instant::now() + PROGRESS_INTERVAL;
                let progress = ProgressNotificationParam::new(token.clone(), (*call_count).into());
                let message = format!("run {}: {}", run.id(), escape::escape_line(&name));
                let _ = context.peer.notify_progress(progress.with_message(message)).await;
            }
        }
    }
}
