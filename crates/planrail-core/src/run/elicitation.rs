//! Turns a server's form into a question, and continues the call with the user's answer.
//!
//! The call is not in flight while it waits, so it has no timeout and needs no driver. A write's continuation has its
//! own intent. If it cannot reach the call that asked, the write's outcome is unknown, and only a user may repeat it.

use planrail_lang::{Data, ErrorClass, RuntimeError, Value, schema};
use serde_json::Value as Json;

use super::Run;
use super::state::{CallIndex, EntryState};
use crate::protocol::{CallInput, InputAnswer, InputForm, InputRequest};
use crate::text;
use crate::tool::ToolReply;

const MAX_REPLY_BYTES: usize = 200;

/// The forms of one call.
#[derive(Default)]
pub(super) struct Elicitation {
    /// The form that has no answer yet.
    open_form: Option<InputForm>,
    input: CallInput,
    /// The id of the session that asked.
    session: String,
    /// The result that the plan gets once the server has been told that the user declined.
    denial: Option<RuntimeError>,
}

impl Run {
    pub(super) fn handle_input_request(&mut self, id: CallIndex, request: &InputRequest) {
        let is_replaced = self.calls[id].revision < self.revisions.current.number;
        if is_replaced || self.lifecycle.has_failed_permanently() || self.revisions.current.denial.is_some() {
            return self.abandon_call(id, self.revisions.current.denial.clone());
        }
        let elicitation = self.elicitations.entry(id).or_default();
        elicitation.open_form = Some(request.form.clone());
        elicitation.input.continuation = Some(request.continuation.clone());
        elicitation.session.clone_from(&request.session);
        self.calls.set_asked_at(id, self.lifecycle.last_event_time());
        self.calls.transition(id, EntryState::Pending);
        self.dispatch_call(id);
    }

    /// Asks the user if the call has an open form. Returns whether it has.
    pub(super) fn request_input(&mut self, id: CallIndex) -> bool {
        let Some(tool) = self.get_open_form(id).and(self.calls[id].tool.as_ref()) else { return false };
        let reason = format!("server `{}` wrote this question, and gets your answer", tool.spec.server);
        match self.revisions.current.denial.clone() {
            Some(denial) => self.abandon_call(id, Some(denial)),
            None => self.request_decision(id, reason),
        }
        true
    }

    pub(super) fn get_open_form(&self, id: CallIndex) -> Option<&InputForm> {
        self.elicitations.get(&id)?.open_form.as_ref()
    }

    /// Answers the call's open form with the JSON object `content`, or declines it.
    pub(super) fn answer_form(
        &mut self,
        id: CallIndex,
        content: Option<String>,
        denial: Option<RuntimeError>,
    ) {
        if let Some(elicitation) = self.elicitations.get_mut(&id)
            && let Some(form) = elicitation.open_form.take()
        {
            elicitation.input.answers.push(InputAnswer { form, content });
            elicitation.denial = denial;
            self.calls.transition(id, EntryState::Pending);
            self.dispatch_call(id);
        }
    }

    pub(super) fn get_call_input(&self, id: CallIndex) -> Option<Box<CallInput>> {
        self.elicitations.get(&id).map(|elicitation| Box::new(elicitation.input.clone()))
    }

    /// Makes the call's next attempt start from the beginning.
    pub(super) fn discard_continuation(&mut self, id: CallIndex) {
        if let Some(elicitation) = self.elicitations.get_mut(&id) {
            elicitation.input.continuation = None;
        }
    }

    /// Ends a call whose form a user has denied, after the server's `reply` to that. Returns whether it is one.
    pub(super) fn finish_denied_call(&mut self, id: CallIndex, reply: &ToolReply) -> bool {
        let Some(denial) = self.elicitations.get_mut(&id).and_then(|it| it.denial.take()) else {
            return false;
        };
        let reply_text = match (reply, reply.decode()) {
            (ToolReply::Error(message), _) => message.clone(),
            (_, Ok(value)) => text::format_for_user(&value),
            (_, Err(_)) => {
                self.abandon_call(id, Some(denial));
                return true;
            }
        };
        if self.calls[id].is_write {
            self.recorder.add_note(format!(
                "{} had been sent when its question was denied. The server then replied: {}",
                self.calls[id].describe(),
                text::format_preview(&reply_text, MAX_REPLY_BYTES)
            ));
        }
        // It is not `Done`, since a later plan must not reuse the reply as the call's result.
        self.end_call(id, EntryState::Failed(RuntimeError::new(ErrorClass::Denied, denial.summary())));
        self.deliver_result(id, Err(denial));
        true
    }

    /// Lists the sessions that wait for an answer, as `(server, session id)`.
    pub(super) fn list_asking_sessions(&self) -> impl Iterator<Item = (String, String)> {
        self.elicitations.iter().filter_map(|(id, elicitation)| {
            let entry = &self.calls[*id];
            let is_open = entry.state.is_waiting() || entry.state.is_in_flight();
            let tool = entry.tool.as_ref().filter(|_| is_open && elicitation.input.continuation.is_some())?;
            Some((tool.spec.server.clone(), elicitation.session.clone()))
        })
    }

    /// Ends a call that its server has started and that gets no answer.
    fn abandon_call(&mut self, id: CallIndex, denial: Option<RuntimeError>) {
        let is_sent = self.calls[id].send_count > 0;
        self.end_call(id, if is_sent { EntryState::from_missing_reply() } else { EntryState::Skipped });
        denial.into_iter().for_each(|denial| self.deliver_result(id, Err(denial)));
    }
}

/// Validates the JSON text `answer` against `form`, and returns the object to send. `null` declines, and gives `None`.
/// A form with one field also accepts that field's value alone. An omitted field gets its default.
pub(super) fn parse_answer(form: &InputForm, answer: &str) -> Result<Option<String>, RuntimeError> {
    let properties = form.schema.get("properties").and_then(Json::as_object).cloned().unwrap_or_default();
    let answer = Value::from_json(answer)?;
    let answer = match (&answer.data, properties.keys().next()) {
        (Data::None, _) => return Ok(None),
        (Data::Dict(_), _) => answer,
        (_, Some(name)) if properties.len() == 1 => Value::record([(name.as_str(), answer)]),
        _ => return Err(RuntimeError::new(ErrorClass::Type, "it must be an object, or `null` to decline")),
    };
    let mut fields: Vec<_> = answer.entries().map(|(name, value)| (name.clone(), value.clone())).collect();
    if let Some((name, _)) = fields.iter().find(|(name, _)| !properties.contains_key(&name.to_str())) {
        return Err(RuntimeError::new(
            ErrorClass::Type,
            format!("the form has no field `{}`", name.to_str()),
        ));
    }
    for (name, property) in properties.iter().filter(|(name, _)| answer.get_field(name).is_none()) {
        if let Some(default) = property.get("default").filter(|default| !default.is_null()) {
            fields.push((name.as_str().into(), Value::from_json(&default.to_string())?));
        }
    }
    let content = Value::dict(fields)?;
    schema::validate_value(&form.schema, &content).map_err(|error| {
        RuntimeError::new(ErrorClass::Value, "it does not fit the form")
            .with_detail(error.detail().unwrap_or_default())
    })?;
    content.to_json().map(Some)
}
