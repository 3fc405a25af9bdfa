//! The built-ins that make one model call: `ask` and a prose check.

use planrail_lang::Value;
use serde_json::{Value as Json, json};

use super::Run;
use super::state::{CallIndex, EntryState, Job, JobReply};
use crate::model::{Form, ModelRequest, Role};
use crate::prompts::ask as prompts;
use crate::reply::{self, ValueError};
use crate::text;

impl Run {
    pub(super) fn start_ask(&mut self, id: CallIndex, returns: &Json) {
        self.mark_started(id);
        let question = prompts::build_question(&self.context.now, &self.calls[id].args, returns);
        let answer = json!({ "anyOf": [returns, { "type": "null" }] });
        let schema = json!({ "type": "object", "properties": { "answer": answer }, "required": ["answer"], "additionalProperties": false });
        let form = (!prompts::is_string_schema(returns)).then_some(Form::Json(schema));
        let request = ModelRequest::new(Role::Ask, prompts::SYSTEM, vec![question], form);
        let job = Job::Ask { call_index: id, result_schema: returns.clone(), is_retry: false };
        self.call_model(self.calls[id].task.to_string(), job, request);
    }

    pub(super) fn handle_ask_reply(
        &mut self,
        id: CallIndex,
        returns: Json,
        is_retry: bool,
        request: &ModelRequest,
        reply: JobReply,
    ) {
        let state = match reply.map(|turn| (reply::parse_value(&turn.text, &returns), turn)) {
            Ok((Ok(value), _)) => EntryState::Done(value),
            Ok((Err(ValueError::SchemaMismatch(error)), turn)) if !is_retry => {
                let mut request = request.clone();
                request.messages.extend(prompts::build_correction(turn, &error));
                let job = Job::Ask { call_index: id, result_schema: returns, is_retry: true };
                return self.call_model(format!("{}:2", self.calls[id].task), job, request);
            }
            Ok((Err(error), _)) => EntryState::Failed(error.into_runtime_error("ask")),
            Err(error) => EntryState::Failed(error.to_runtime_error()),
        };
        self.complete_call(id, state);
    }

    pub(super) fn start_judge(&mut self, id: CallIndex) {
        if self.context.models.is_none() {
            return self.skip_judge(id);
        }
        self.mark_started(id);
        let claim = prompts::build_claim(&self.context.now, &self.calls[id].args);
        let request = ModelRequest::new(Role::Ask, prompts::JUDGE_SYSTEM, vec![claim], None);
        self.call_model(self.calls[id].task.to_string(), Job::Judge(id), request);
    }

    pub(super) fn handle_judge_reply(&mut self, id: CallIndex, reply: JobReply) {
        match reply.ok().and_then(|turn| reply::parse_verdict(&turn.text)) {
            Some(verdict) => self.complete_call(id, EntryState::Done(verdict.into())),
            None => self.skip_judge(id),
        }
    }

    /// Completes a prose check that has no verdict, and reports it in a note.
    pub(super) fn skip_judge(&mut self, id: CallIndex) {
        let claim = self.calls[id].args.get_field("claim").cloned().unwrap_or_default();
        self.recorder.add_note(format!("Unchecked: {}", text::format_preview(&claim.to_str(), 200)));
        self.complete_call(id, EntryState::Done(Value::from("unchecked")));
    }
}
