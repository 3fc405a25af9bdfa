//! The conversation of one `explore`: a bounded loop of model replies and tool calls.

use std::collections::{BTreeSet, VecDeque};
use std::sync::Arc;

use planrail_lang::{ErrorClass, Label, RuntimeError, Tool, Value};
use serde_json::Value as Json;

use super::{CallIndex, JobReply, LimitError, MAX_OVERFLOW_RETRIES, ReplyError};
use crate::media::MediaCollector;
use crate::model::{Message, ModelRequest, OfferedTool, RequestedCall, Role};
use crate::reply::{self, ValueError};
use crate::{prompts, text};

pub struct ExploreLoop {
    entry: CallIndex,
    /// Each tool with the name that the model calls it by.
    tools: Vec<(String, Arc<Tool>)>,
    /// The JSON Schema of the answer.
    returns: Json,
    max_rounds: u32,
    messages: Vec<Message>,
    /// The images and PDFs that are not in `messages` yet.
    media: MediaCollector,
    /// Counts the goal, each reply, each correction and each call. It numbers the loop's task ids.
    sequence: usize,
    round: u32,
    /// The length of the history that the first message starts with.
    history_bytes: usize,
    /// The size that `messages` must fit, as derived from overflows, and this round's number of overflows.
    max_bytes: usize,
    overflow_count: u32,
    was_corrected: bool,
    /// The label of all that the model has read.
    observed: Label,
    /// This round's calls that have not started.
    queued_calls: VecDeque<RequestedCall>,
    /// The started calls, each with the index of the message that receives its result.
    pending_calls: Vec<(CallIndex, usize)>,
    /// A denial without a note, which ends the loop once `pending_calls` have finished.
    denial: Option<RuntimeError>,
}

pub enum ExploreAction {
    /// Advance the loop, after suspending the run if it has reached this limit.
    Continue(Option<LimitError>),
    Finish(Result<Value, RuntimeError>),
}

/// A call that the model has requested.
pub struct NestedCall {
    pub tool: Arc<Tool>,
    pub args: Result<Value, RuntimeError>,
    pub sequence: usize,
}

impl ExploreLoop {
    /// `history` and `goal` form the first message, whose label is `observed`.
    pub fn new(
        entry: CallIndex,
        tools: &[Arc<Tool>],
        returns: Json,
        max_rounds: u32,
        history: String,
        goal: &str,
        observed: Label,
    ) -> Self {
        let mut used_names = BTreeSet::new();
        Self {
            entry,
            tools: tools.iter().map(|tool| (choose_name(tool, &mut used_names), tool.clone())).collect(),
            returns,
            max_rounds,
            history_bytes: history.len(),
            messages: vec![Message::User(history + goal)],
            media: MediaCollector::default(),
            sequence: 1,
            round: 0,
            max_bytes: usize::MAX,
            overflow_count: 0,
            was_corrected: false,
            observed,
            queued_calls: VecDeque::new(),
            pending_calls: Vec::new(),
            denial: None,
        }
    }

    /// Appends `text` and the files that it refers to, which `media` has collected, to the first message.
    pub fn add_attachments(&mut self, text: &str, mut media: MediaCollector) {
        if let Some(first) = self.messages.first_mut()
            && let Message::User(goal) = first
        {
            *first = Message::from_user(std::mem::take(goal) + text, media.take_files());
        }
        self.media = media;
    }

    /// Renders a call's result. Its files are sent after the results of its round.
    pub fn format_result(&mut self, result: &Result<Value, RuntimeError>) -> String {
        result.as_ref().map_or_else(prompts::explore::format_error, |value| self.media.format_value(value))
    }

    pub fn entry(&self) -> CallIndex {
        self.entry
    }

    pub fn sequence(&self) -> usize {
        self.sequence
    }

    pub fn observed(&self) -> &Label {
        &self.observed
    }

    pub fn has_pending_calls(&self) -> bool {
        !self.pending_calls.is_empty()
    }

    pub fn take_denial(&mut self) -> Option<RuntimeError> {
        self.denial.take()
    }

    /// Returns the next request, and whether the messages had to be compacted for it.
    /// `get_prompt_bytes` maps the tokens of the fixed part to the bytes that remain for the messages.
    pub fn build_request(
        &mut self,
        system: String,
        get_prompt_bytes: impl FnOnce(u64) -> usize,
    ) -> (ModelRequest, bool) {
        let mut request = ModelRequest::new(Role::Planner, system, Vec::new(), None);
        request.tools.extend(self.tools.iter().map(|(name, tool)| OfferedTool {
            name: name.clone(),
            description: tool.spec.description.clone(),
            input_schema: tool.spec.input_schema.clone(),
        }));
        let max_bytes = get_prompt_bytes(request.estimate_tokens()).min(self.max_bytes);
        let files = self.media.take_files();
        if !files.is_empty() {
            self.messages.push(Message::Files { text: prompts::media::RESULT_FILES.to_owned(), files });
        }
        let max_file_count = max_bytes / 2 / prompts::explore::FILE_EQUIVALENT_BYTES;
        let was_compacted = prompts::media::limit_result_files(&mut self.messages, max_file_count)
            | prompts::explore::compact_messages(&mut self.messages, &mut self.history_bytes, max_bytes);
        request.messages.clone_from(&self.messages);
        (request, was_compacted)
    }

    /// In a ReAct run, `react_rounds` is `limits.rounds`, which replaces `max_rounds` and can be raised.
    pub fn handle_reply(&mut self, reply: JobReply, react_rounds: Option<u32>) -> ExploreAction {
        let can_compact =
            (self.round > 0 || self.history_bytes > 0) && self.overflow_count < MAX_OVERFLOW_RETRIES;
        let turn = match reply {
            Ok(turn) => turn,
            Err(ReplyError::Overflow(_)) if can_compact => {
                self.overflow_count += 1;
                self.max_bytes = prompts::explore::count_message_bytes(&self.messages) / 2;
                return ExploreAction::Continue(None);
            }
            Err(error) => return ExploreAction::Finish(Err(error.to_runtime_error())),
        };
        self.overflow_count = 0;
        if turn.calls.is_empty() {
            return match reply::parse_value(&turn.text, &self.returns) {
                Err(ValueError::SchemaMismatch(error))
                    if !std::mem::replace(&mut self.was_corrected, true) =>
                {
                    self.messages.extend(prompts::ask::build_correction(turn, &error));
                    self.sequence += 2;
                    ExploreAction::Continue(None)
                }
                result => ExploreAction::Finish(result.map_err(|error| error.into_runtime_error("explore"))),
            };
        }
        let max_rounds = react_rounds.unwrap_or(self.max_rounds);
        let message = (self.round >= max_rounds)
            .then(|| format!("`explore` had no answer after {}", text::format_count(max_rounds, "round")));
        if let (Some(message), None) = (&message, react_rounds) {
            return ExploreAction::Finish(Err(RuntimeError::new(ErrorClass::Tool, message.clone())));
        }
        self.round += 1;
        self.sequence += 1;
        self.queued_calls = turn.calls.iter().cloned().collect();
        self.messages.push(Message::Assistant(turn));
        ExploreAction::Continue(
            message.map(|message| LimitError::new("rounds", message + " (`limits.rounds`)")),
        )
    }

    /// Dequeues the next calls, in the model's order: several together, or one for which `is_exclusive` is true.
    /// Each comes with the message index for [`add_pending_call`](Self::add_pending_call).
    pub fn dequeue_calls(&mut self, is_exclusive: impl Fn(&Tool) -> bool) -> Vec<(NestedCall, usize)> {
        let mut batch = Vec::new();
        while let Some(call) = self.queued_calls.pop_front() {
            let mut tools = self.tools.iter();
            let tool =
                tools.find(|(name, tool)| *name == call.tool || tool.name == call.tool).map(|(_, tool)| tool);
            let runs_alone = tool.is_some_and(|tool| is_exclusive(tool));
            if runs_alone && !batch.is_empty() {
                self.queued_calls.push_front(call);
                break;
            }
            let json = if call.args.trim().is_empty() { "{}" } else { &call.args };
            batch.extend(tool.map(|tool| {
                let args = Value::from_json(json).map(|args| args.with_label(&self.observed));
                (NestedCall { tool: tool.clone(), args, sequence: self.sequence }, self.messages.len())
            }));
            self.sequence += 1;
            // A known tool's result replaces this text.
            let text = prompts::explore::format_unknown_tool(&call.tool);
            self.messages.push(Message::ToolResult {
                call_id: call.id,
                tool: call.tool,
                text,
                is_error: true,
            });
            if runs_alone {
                break;
            }
        }
        batch
    }

    pub fn add_pending_call(&mut self, id: CallIndex, message_index: usize) {
        self.pending_calls.push((id, message_index));
    }

    /// Stores `text`, which renders the `result` of the pending call `id`.
    pub fn record_result(&mut self, id: CallIndex, result: &Result<Value, RuntimeError>, text: &str) {
        match result {
            Ok(value) => self.observed.join(&value.get_deep_label()),
            Err(error) => {
                self.observed.join(error.label());
                if error.class() == ErrorClass::Denied && error.detail().is_none() {
                    self.denial = Some(error.clone());
                }
            }
        }
        for (_, message_index) in self.pending_calls.extract_if(.., |(pending, _)| *pending == id) {
            if let Some(Message::ToolResult { text: slot, is_error, .. }) =
                self.messages.get_mut(message_index)
            {
                text.clone_into(slot);
                *is_error = result.is_err();
            }
        }
    }
}

/// Returns a name for `tool` that every provider accepts and that is not in `used_names`.
fn choose_name(tool: &Tool, used_names: &mut BTreeSet<String>) -> String {
    let mut name: String =
        tool.name.chars().map(|c| if c.is_ascii_alphanumeric() { c } else { '_' }).take(56).collect();
    if used_names.contains(&name) {
        name = format!("{name}_{}", tool.index);
    }
    used_names.insert(name.clone());
    name
}
