//! Prompts the user at the terminal for decisions on a run's questions.
//!
//! Every choice is a letter and Enter. There is no default, so an accidental Enter has no effect.

use std::collections::HashMap;

use anyhow::Result;
use planrail::{Decision, Question, QuestionKind};

use super::form::Form;
use super::input::{self, Choice, NO, YES};
use super::question::{self, ValueDisplay};
use super::{errors, output};

const DENY_WITH_NOTE: Choice = ('m', "no, with a note");
const EDIT: Choice = ('e', "edit");
const SKIP: Choice = ('s', "skip this call");
const ALLOW_FOR_RUN: Choice = ('f', "allow this tool for this run");
const ALWAYS_ALLOW: Choice = ('a', "always allow this tool");
const ONLY_READS: Choice = ('r', "this tool only reads");
const ACCEPT_CHANGE: Choice = ('a', "yes, and accept the tool's new definition");
const STATELESS: Choice = ('k', "yes, and this server keeps no state");
const ONE_BY_ONE: Choice = ('o', "one by one, edit or skip");
const VIEW: Choice = ('v', "view in full");
const DEFER: Choice = ('l', "later");
const TOOK_EFFECT: Choice = ('t', "it took effect");
const RETRY: Choice = ('s', "send it again");
const STOP: Choice = ('n', "stop the run");

const FOLDED: ValueDisplay<'_> = ValueDisplay::Folded("`v` shows them");

#[derive(Default)]
pub struct Prompt {
    /// Edits by question id, retained in case the run rejects one.
    drafts: HashMap<String, String>,
    /// Whether the user has deferred a question.
    pub is_deferred: bool,
}

impl Prompt {
    /// Prompts for the first question that is not an approval, or else for all approvals. The run reports any remaining
    /// questions again.
    pub async fn read_decisions(&mut self, questions: &[Question]) -> Result<Vec<(String, Decision)>> {
        let batch: Vec<_> = match questions.iter().find(|question| question.kind != QuestionKind::Approval) {
            Some(question) => vec![question.clone()],
            None => questions.to_vec(),
        };
        let edited = batch.iter().any(|question| self.drafts.contains_key(&question.id));
        if batch.len() > 1 && !edited {
            self.prompt_for_batch(&batch).await
        } else {
            self.prompt_for_each(&batch).await
        }
    }

    async fn prompt_for_batch(&mut self, batch: &[Question]) -> Result<Vec<(String, Decision)>> {
        let is_single_tool =
            batch.iter().all(|question| Some(&question.tool) == batch.first().map(|first| &first.tool));
        let has_expression = batch.iter().any(|question| question.allow_expression.is_some());
        let tool_choices: &[Choice] = match (is_single_tool, has_expression) {
            (true, false) => &[ALLOW_FOR_RUN, ALWAYS_ALLOW, ONLY_READS],
            (true, true) if batch.iter().all(|question| question.is_tool_changed) => &[ACCEPT_CHANGE],
            _ => &[],
        };
        let choices = [&[('y', "yes to all"), NO, DENY_WITH_NOTE, ONE_BY_ONE], tool_choices].concat();
        let mut display = FOLDED;
        let decision = loop {
            let lines =
                |display| [vec![String::new()], question::format_batch(batch, display, false)].concat();
            match print_and_read_choice(lines, display, &format!("Send all {}?", batch.len()), &choices)
                .await?
            {
                Some(ONE_BY_ONE) => return self.prompt_for_each(batch).await,
                Some(VIEW) => display = ValueDisplay::Full,
                choice => break complete_decision(choice).await?,
            }
        };
        self.is_deferred = decision.is_none();
        let apply_to_all =
            |decision: Decision| batch.iter().map(|q| (q.id.clone(), decision.clone())).collect();
        Ok(decision.map(apply_to_all).unwrap_or_default())
    }

    async fn prompt_for_each(&mut self, batch: &[Question]) -> Result<Vec<(String, Decision)>> {
        let mut decisions: Vec<(String, Decision)> = Vec::new();
        if batch.len() == 1 {
            output::eprint_styled(&format!("\n{}\n", question::format_heading(batch)));
        }
        for (index, question) in batch.iter().enumerate() {
            let label =
                if batch.len() > 1 { format!("{} of {}: ", index + 1, batch.len()) } else { String::new() };
            let Some(decision) = self.prompt_for_question(question, &output::dim(label)).await? else {
                self.is_deferred = true;
                break;
            };
            // A denial ends this plan, and a decision on a tool may cover the later calls.
            let closes_other_questions = matches!(
                decision,
                Decision::Deny { .. } | Decision::AllowForRun | Decision::AlwaysAllow | Decision::OnlyReads
            );
            decisions.push((question.id.clone(), decision));
            if closes_other_questions {
                break;
            }
        }
        Ok(decisions)
    }

    async fn prompt_for_question(&mut self, question: &Question, label: &str) -> Result<Option<Decision>> {
        let original = question::get_editable_text(question);
        let mut display = FOLDED;
        loop {
            let draft = self.drafts.get(&question.id).cloned();
            let editable_text = draft.as_ref().unwrap_or(&original);
            let reasons = if draft.is_some() {
                vec![output::dim("    · as you edited it")]
            } else {
                question::format_reasons(question)
            };
            let lines = |display| {
                [question::format_question(question, label, editable_text, display), reasons.clone()].concat()
            };
            let (prompt, choices): (_, &[Choice]) = match (question.kind, &draft) {
                (QuestionKind::Question, _) if let Some(form) = Form::from_question(question) => {
                    output::eprint_line(lines(ValueDisplay::Full).join("\n"));
                    return form.read_decision().await;
                }
                (QuestionKind::Question, _) => return read_reply(&lines(ValueDisplay::Full)).await,
                (QuestionKind::UnknownOutcome, _) => ("What now?", &[TOOK_EFFECT, RETRY, STOP]),
                (QuestionKind::SessionLost, _) => {
                    ("Send it in a new session?", &[YES, NO, DENY_WITH_NOTE, STATELESS])
                }
                (QuestionKind::ServerChanged, _) => {
                    ("Send it to the changed server?", &[YES, NO, DENY_WITH_NOTE])
                }
                (QuestionKind::Review, None) => ("Run it?", &[YES, NO, DENY_WITH_NOTE, EDIT]),
                (QuestionKind::Review, Some(_)) => {
                    ("Check it again and run it?", &[YES, NO, DENY_WITH_NOTE, EDIT])
                }
                (QuestionKind::Approval, None)
                    if question.allow_expression.is_some() && question.is_tool_changed =>
                {
                    ("Send it?", &[YES, NO, DENY_WITH_NOTE, SKIP, EDIT, ACCEPT_CHANGE])
                }
                (QuestionKind::Approval, None) if question.allow_expression.is_some() => {
                    ("Send it?", &[YES, NO, DENY_WITH_NOTE, SKIP, EDIT])
                }
                (QuestionKind::Approval, None) => (
                    "Send it?",
                    &[YES, NO, DENY_WITH_NOTE, SKIP, EDIT, ALLOW_FOR_RUN, ALWAYS_ALLOW, ONLY_READS],
                ),
                (QuestionKind::Approval, Some(_)) => {
                    ("Send it as edited?", &[YES, NO, DENY_WITH_NOTE, SKIP, EDIT])
                }
            };
            match print_and_read_choice(lines, display, prompt, choices).await? {
                Some(VIEW) => display = ValueDisplay::Full,
                Some(EDIT) => {
                    let is_json = editable_text.trim_start().starts_with(['{', '[']);
                    match input::edit_text(editable_text, if is_json { ".json" } else { ".py" }).await {
                        Ok(edit) if edit.trim_end() == original.trim_end() => {
                            drop(self.drafts.remove(&question.id))
                        }
                        Ok(edit) => drop(self.drafts.insert(question.id.clone(), edit)),
                        Err(error) => errors::print_note(&format!("{error:#}")),
                    }
                }
                Some(YES) if draft.is_some() => return Ok(draft.map(Decision::Edit)),
                choice => return complete_decision(choice).await,
            }
        }
    }
}

/// Prints `lines` and reads one of `choices`, `DEFER`, or `VIEW` if a value was folded.
async fn print_and_read_choice(
    lines: impl Fn(ValueDisplay<'static>) -> Vec<String>,
    display: ValueDisplay<'static>,
    prompt: &str,
    choices: &[Choice],
) -> Result<Option<Choice>> {
    let shown = lines(display);
    output::eprint_line(shown.join("\n"));
    let common_choices: &[Choice] =
        if shown == lines(ValueDisplay::Full) { &[DEFER] } else { &[VIEW, DEFER] };
    input::read_choice(prompt, &[choices, common_choices].concat()).await
}

/// Converts `choice` to a decision, and prompts for any text that it requires. `None` leaves the run waiting.
async fn complete_decision(choice: Option<Choice>) -> Result<Option<Decision>> {
    Ok(match choice {
        Some(('y', _)) => Some(Decision::Approve),
        Some(NO | STOP) => Some(Decision::Deny { note: None }),
        Some(DENY_WITH_NOTE) => input::read_response("What should be done instead?")
            .await?
            .map(|note| Decision::Deny { note: Some(note) }),
        Some(SKIP) => Some(Decision::Skip),
        Some(ALLOW_FOR_RUN) => Some(Decision::AllowForRun),
        Some(ALWAYS_ALLOW | ACCEPT_CHANGE) => Some(Decision::AlwaysAllow),
        Some(ONLY_READS) => Some(Decision::OnlyReads),
        Some(STATELESS) => Some(Decision::Stateless),
        Some(RETRY) => Some(Decision::Retry),
        Some(TOOK_EFFECT) => {
            input::read_response("Its result, as JSON or text (`null` if it does not matter):").await?.map(
                |result| {
                    let is_json = serde_json::from_str::<serde::de::IgnoredAny>(&result).is_ok();
                    Decision::Resolve(if is_json { result } else { to_json_string(result) })
                },
            )
        }
        _ => None,
    })
}

async fn read_reply(lines: &[String]) -> Result<Option<Decision>> {
    output::eprint_line(lines.join("\n") + "\n");
    Ok(input::read_response("Your answer:").await?.map(|text| Decision::Resolve(to_json_string(text))))
}

fn to_json_string(text: String) -> String {
    serde_json::Value::String(text).to_string()
}
