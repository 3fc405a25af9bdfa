//! The writer's reply, streamed to the user as the answer.

use planrail_lang::Value;

use crate::prompts::writer::NOT_MET_PREFIXES;
use crate::protocol::Notice;
use crate::reply;

/// A shorter reply may still become a reasoning tag or a report of an unmet goal.
const MIN_STREAMED_BYTES: usize = 24;

pub struct AnswerWriter {
    value: Value,
    /// The maximum size of `value` in the prompt. It shrinks after an overflow.
    max_value_bytes: usize,
    /// Precedes the reply in the answer.
    prefix: String,
    reply: String,
    /// The part of the answer that notices have delivered.
    streamed: String,
}

impl AnswerWriter {
    pub fn new(value: Value, max_value_bytes: usize, prefix: String) -> Self {
        Self { value, max_value_bytes, prefix, reply: String::new(), streamed: String::new() }
    }

    pub fn value(&self) -> &Value {
        &self.value
    }

    pub fn max_value_bytes(&self) -> usize {
        self.max_value_bytes
    }

    /// Appends `text` to the reply, and returns the notices that update the user's copy of the answer.
    pub fn append(&mut self, text: &str) -> Vec<Notice> {
        let previous_length = self.reply.trim_end().len();
        self.reply.push_str(text);
        // Only the end of a reasoning tag can change the preceding text.
        if !self.streamed.is_empty() && !text.contains('>') {
            let text = self.reply.trim_end().get(previous_length..).unwrap_or_default().to_owned();
            self.streamed.push_str(&text);
            return vec![Notice::AnswerText { text }];
        }
        let content = reply::strip_reasoning(&self.reply);
        if content.len() < MIN_STREAMED_BYTES || find_unmet_reason(content).is_some() {
            return self.stream(String::new());
        }
        self.stream(format!("{}{content}", self.prefix))
    }

    /// Discards the reply so far.
    pub fn restart(&mut self) -> Vec<Notice> {
        self.reply.clear();
        self.stream(String::new())
    }

    /// Returns the answer for the complete `content`, and the notices for its remainder.
    pub fn finish(&mut self, content: &str) -> (String, Vec<Notice>) {
        let answer = format!("{}{content}", self.prefix);
        (answer.clone(), self.stream(answer))
    }

    fn stream(&mut self, answer: String) -> Vec<Notice> {
        let suffix = answer.strip_prefix(&self.streamed);
        let restart = suffix.is_none().then_some(Notice::AnswerRestarted);
        let text = suffix.unwrap_or(&answer).to_owned();
        self.streamed = answer;
        restart.into_iter().chain((!text.is_empty()).then_some(Notice::AnswerText { text })).collect()
    }
}

/// The writer's reason, if `content` reports that the goal was not met.
pub fn find_unmet_reason(content: &str) -> Option<&str> {
    NOT_MET_PREFIXES.into_iter().find_map(|marker| reply::strip_marker(content, marker))
}
