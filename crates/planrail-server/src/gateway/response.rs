//! Reports a run's status to the calling model. Question ids are omitted, since an id is what an approval requires.

use std::path::Path;

use planrail::{Config, Engine, Error, Outcome, QuestionKind, RunId, Status};
use rmcp::model::CallToolResponse;
use serde::Serialize;
use serde_json::value::RawValue;

use super::content::{ReadableJson, build_tool_result, replace_blobs};
use super::{Result, ToolError};

/// Keeps a large batch of pending writes from filling the caller's context window.
const MAX_LISTED_QUESTIONS: usize = 20;
/// The maximum size of a value's JSON in one response: about 6,000 tokens.
const MAX_VALUE_BYTES: usize = 24_000;

/// A model that sent its plan again would repeat the writes that had finished.
const RESUMABLE_FAILURE_HINT: &str = "Do not send the plan again. Once the user has raised the limit or the model is \
available, call resume_run, which repeats no finished call.";

pub struct Responder {
    /// The text before and after the run id in the `planrail resume` command that the user is to run.
    resume_command: (String, String),
}

#[derive(Default, Serialize)]
struct Response<'a> {
    run: &'a str,
    status: &'a str,
    #[serde(skip_serializing_if = "Option::is_none")]
    value: Option<&'a RawValue>,
    /// In place of a long `value` and `answer`, a part of their JSON.
    #[serde(skip_serializing_if = "Option::is_none")]
    value_part: Option<&'a str>,
    #[serde(skip_serializing_if = "Option::is_none")]
    next_offset: Option<usize>,
    #[serde(skip_serializing_if = "Option::is_none")]
    answer: Option<&'a str>,
    #[serde(skip_serializing_if = "Option::is_none")]
    error: Option<&'a str>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    waiting: Vec<PendingQuestion<'a>>,
    #[serde(skip_serializing_if = "<[_]>::is_empty")]
    notes: &'a [String],
    #[serde(skip_serializing_if = "Option::is_none")]
    next: Option<String>,
}

#[derive(Serialize)]
struct ValueWithAnswer<'a> {
    answer: &'a str,
    value: Option<&'a RawValue>,
}

#[derive(Serialize)]
struct PendingQuestion<'a> {
    kind: QuestionKind,
    tool: Option<&'a str>,
    line: Option<u32>,
    reason: &'a str,
}

impl Responder {
    /// The user's shell has another working directory and environment, so the command spells out absolute paths.
    pub fn new(engine: &Engine, config: &Config) -> Result<Self, Error> {
        let prefix = match std::env::var_os("PLANRAIL_HOME") {
            Some(_) => format!("PLANRAIL_HOME={} planrail resume ", quote_path(engine.home())?),
            None => "planrail resume ".to_owned(),
        };
        let suffix =
            config.path.as_deref().map(quote_path).transpose()?.map(|path| format!(" --config {path}"));
        Ok(Self { resume_command: (prefix, suffix.unwrap_or_default()) })
    }

    /// `offset` is the position in the JSON of a long value at which the returned part starts.
    pub fn respond_with_outcome(&self, outcome: &Outcome, offset: usize) -> Result<CallToolResponse> {
        let ((prefix, suffix), run) = (&self.resume_command, outcome.run.0.as_str());
        let (status, next) = match outcome.status {
            Status::Running => return Self::respond_running(&outcome.run, &outcome.notes),
            Status::Done => ("done", None),
            Status::Failed if outcome.is_final() => ("failed", None),
            Status::Failed => ("failed", Some(RESUMABLE_FAILURE_HINT.to_owned())),
            Status::Waiting => {
                let next = format!(
                    "The run waits for the user ({} to decide). Do not decide for them, and do not send the plan \
                     again. They can answer on the run page, or in their own terminal with `{prefix}{run}{suffix}`. \
                     Afterwards, call run_status.",
                    outcome.waiting.len()
                );
                ("waiting", Some(next))
            }
        };
        let waiting = outcome.waiting.iter().take(MAX_LISTED_QUESTIONS).map(|question| PendingQuestion {
            kind: question.kind,
            tool: question.tool.as_deref(),
            line: question.line,
            reason: &question.reason,
        });
        // With no goal, the answer repeats the value, unless a tool's text comes before it.
        let adds_text = |answer: &str| {
            outcome.value.as_ref().is_some_and(|value| {
                answer.strip_suffix(value.get()).is_some_and(|text| !text.trim().is_empty())
            })
        };
        let response = Response {
            run,
            status,
            value: outcome.value.as_deref(),
            answer: outcome.answer.as_deref().filter(|answer| outcome.goal.is_some() || adds_text(answer)),
            error: outcome.error.as_deref(),
            waiting: waiting.collect(),
            notes: &outcome.notes,
            next,
            ..Response::default()
        };
        build_bounded_result(response, offset)
    }

    pub fn respond_running(run: &RunId, notes: &[String]) -> Result<CallToolResponse> {
        let next = Some("The run continues. Call run_status to wait for it.".to_owned());
        build_result(&Response { run: &run.0, status: "running", notes, next, ..Response::default() })
    }

    pub fn respond_interrupted(Outcome { run, notes, .. }: &Outcome) -> Result<CallToolResponse> {
        let next = Some("Call resume_run to continue from where it stopped.".to_owned());
        build_result(&Response { run: &run.0, status: "interrupted", notes, next, ..Response::default() })
    }
}

fn quote_path(path: &Path) -> Result<String, Error> {
    let absolute = std::path::absolute(path).ok();
    let quoted = absolute.and_then(|path| Some(shlex::try_quote(&path.to_string_lossy()).ok()?.into_owned()));
    quoted.ok_or_else(|| Error::Setup(format!("cannot make the path `{}` absolute", path.display())))
}

/// Replaces a long value with the part of its JSON that starts at `offset`.
fn build_bounded_result(response: Response<'_>, offset: usize) -> Result<CallToolResponse> {
    let json = match (response.value, response.answer) {
        (value, Some(answer)) => serde_json::to_string(&ValueWithAnswer { answer, value })?,
        (Some(value), None) => value.get().to_owned(),
        (None, None) => return build_result(&response),
    };
    let ReadableJson { text, attachments, .. } = replace_blobs(&json);
    let size = text.len();
    if size <= MAX_VALUE_BYTES && offset == 0 {
        return build_result(&response);
    } else if offset >= size {
        return Err(ToolError::OffsetOutOfRange { offset, size });
    }
    let (start, end) = (text.floor_char_boundary(offset), text.floor_char_boundary(offset + MAX_VALUE_BYTES));
    let next_offset = Some(end).filter(|end| *end < size);
    let advice = next_offset.map_or("It is the last part.".to_owned(), |end| {
        format!(
            "For the next part, call run_status with offset={end}. If the plan made no write, a new plan that \
             filters or adds up costs less than reading every part."
        )
    });
    let next = Some(format!(
        "The value's JSON has {size} bytes, and value_part is bytes {start} to {end}. {advice}"
    ));
    let response = Response {
        value: None,
        answer: None,
        value_part: text.get(start..end),
        next_offset,
        next,
        ..response
    };
    let mut result = build_tool_result(&serde_json::to_string(&response)?);
    result.content.extend(attachments.into_iter().filter(|_| offset == 0));
    Ok(result.into())
}

fn build_result(response: &Response<'_>) -> Result<CallToolResponse> {
    let mut result = build_tool_result(&serde_json::to_string(response)?);
    result.is_error = Some(response.error.is_some());
    Ok(result.into())
}
