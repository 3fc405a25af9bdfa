//! Formats a stopped run as a chat completion, or as the chunks of one.

use std::collections::BTreeSet;
use std::time::SystemTime;

use planrail::{Outcome, QuestionKind, RunId, Status, Usage};
use serde_json::{Value, json};

pub const MODEL_NAME: &str = "planrail";
/// The maximum number of tools that the reply of a waiting run names.
const MAX_LISTED_TOOLS: usize = 5;

/// The fields that all chunks of one response share.
pub struct Completion {
    id: String,
    created: u64,
    /// The run's page.
    url: String,
    /// Whether the request has a JSON `response_format`.
    pub is_typed: bool,
}

pub struct Reply {
    pub text: String,
    /// `content`, or `refusal` for a typed request whose run has no value. Clients parse `content` as JSON.
    field: &'static str,
}

impl Completion {
    pub fn new(run: &RunId, url: String, is_typed: bool) -> Self {
        let created = SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default().as_secs();
        Self { id: format!("chatcmpl-{run}"), created, url, is_typed }
    }

    /// The reply of a waiting run omits the arguments, which a front end would render as Markdown.
    pub fn build_reply(&self, outcome: &Outcome) -> Reply {
        let url = &self.url;
        let text = match outcome.status {
            Status::Done if self.is_typed => {
                outcome.value.as_ref().map_or("null", |value| value.get()).to_owned()
            }
            Status::Done => outcome.answer.clone().unwrap_or_default(),
            Status::Waiting if let Some((_, question)) = find_user_question(outcome) => {
                format!("{question}\n\nAnswer here, or at {url}")
            }
            Status::Waiting => {
                let subjects: BTreeSet<_> =
                    outcome.waiting.iter().filter_map(|it| it.tool.as_deref()).collect();
                let names: Vec<_> =
                    subjects.iter().take(MAX_LISTED_TOOLS).map(|tool| format!("`{tool}`")).collect();
                let subject = if names.is_empty() { "This".to_owned() } else { names.join(", ") };
                format!(
                    "{subject} is waiting for a person's approval or answer, which cannot be given in this chat: {url}"
                )
            }
            Status::Running if outcome.wake_time.is_some() => {
                format!("This is still in progress, and continues by itself. Its result will be at {url}")
            }
            Status::Running => format!("This was interrupted before it finished. It can be resumed at {url}"),
            Status::Failed => {
                let lines: Vec<_> = outcome.error.iter().chain(&outcome.notes).map(String::as_str).collect();
                format!("This failed: {}\n\nDetails: {url}", lines.join("\n\n"))
            }
        };
        Reply {
            text,
            field: if self.is_typed && outcome.status != Status::Done { "refusal" } else { "content" },
        }
    }

    pub fn build_response(&self, outcome: &Outcome, reply: Reply) -> Value {
        let get_text = |field| (reply.field == field).then_some(&reply.text);
        let message =
            json!({"role": "assistant", "content": get_text("content"), "refusal": get_text("refusal")});
        let choice = json!({"index": 0, "message": message, "logprobs": null, "finish_reason": "stop"});
        let fields = [("usage", convert_usage(outcome.usage)), ("planrail", self.describe_run(outcome))];
        self.build_object("chat.completion", json!([choice]), fields)
    }

    pub fn build_chunk(&self, delta: Value) -> Value {
        self.build_object(
            "chat.completion.chunk",
            json!([{"index": 0, "delta": delta, "finish_reason": null}]),
            [],
        )
    }

    pub fn build_final_chunks(
        &self,
        outcome: &Outcome,
        remainder: Reply,
        includes_usage: bool,
    ) -> Vec<Value> {
        let build = |choices, field| self.build_object("chat.completion.chunk", choices, [field]);
        let stop = json!([{"index": 0, "delta": {}, "finish_reason": "stop"}]);
        let chunks = [
            (!remainder.text.is_empty())
                .then(|| self.build_chunk(json!({ remainder.field: remainder.text }))),
            Some(build(stop, ("planrail", self.describe_run(outcome)))),
            includes_usage.then(|| build(json!([]), ("usage", convert_usage(outcome.usage)))),
        ];
        chunks.into_iter().flatten().collect()
    }

    fn describe_run(&self, outcome: &Outcome) -> Value {
        let Outcome { run, status, notes, .. } = outcome;
        let conversation = outcome.get_conversation_id();
        json!({"run": run, "conversation": conversation, "status": status, "notes": notes, "url": self.url})
    }

    fn build_object<const N: usize>(
        &self,
        object: &str,
        choices: Value,
        extra_fields: [(&str, Value); N],
    ) -> Value {
        let fields = [
            ("id", self.id.as_str().into()),
            ("object", object.into()),
            ("created", self.created.into()),
            ("model", MODEL_NAME.into()),
            ("choices", choices),
        ];
        fields.into_iter().chain(extra_fields).collect()
    }
}

/// Returns the id and the text of the run's `ask_user` question, if the run waits for nothing else.
pub fn find_user_question(outcome: &Outcome) -> Option<(&str, String)> {
    let [question] = outcome.waiting.as_slice() else { return None };
    // A server's elicitation names a tool, and may stand for a confirmation.
    if question.kind != QuestionKind::Question || question.tool.is_some() {
        return None;
    }
    let args: Value = serde_json::from_str(question.args.get()).ok()?;
    Some((&question.id, args.get("question")?.as_str()?.to_owned()))
}

fn convert_usage(Usage { tokens_in, tokens_out, .. }: Usage) -> Value {
    json!({"prompt_tokens": tokens_in, "completion_tokens": tokens_out, "total_tokens": tokens_in + tokens_out})
}
