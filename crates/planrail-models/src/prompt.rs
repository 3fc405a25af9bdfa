//! Detects that a server has silently truncated a prompt.

use super::{Message, ModelRequest, Turn};

/// No model has a smaller context window, so a smaller reported count is not a real count.
const MIN_CONTEXT_TOKENS: u64 = 500;

/// Whether a server that counted `reported` tokens cannot have read the whole prompt.
///
/// The estimate is unsuitable, because padded or repetitive text has far fewer tokens than its length suggests. The
/// word count is a lower bound, since tokenizers split at words. Of a tool, only the description is certain to reach
/// the model unchanged.
pub(super) fn was_truncated(request: &ModelRequest, reported: u64) -> bool {
    if reported < MIN_CONTEXT_TOKENS {
        return false;
    }
    let texts = iter_texts(request).chain(request.tools.iter().map(|tool| tool.description.as_str()));
    // Marks and joiners are inside words in many scripts, so only ASCII ends one.
    let words = texts.flat_map(|text| text.split(|c: char| c.is_ascii() && !c.is_ascii_alphanumeric()));
    let lower_bound: u64 = words.map(|word| word.chars().count().div_ceil(12) as u64).sum();
    reported < lower_bound - lower_bound / 5
}

fn iter_texts(request: &ModelRequest) -> impl Iterator<Item = &str> {
    let messages = request.messages.iter().flat_map(|message| match message {
        Message::User(text) | Message::ToolResult { text, .. } | Message::Files { text, .. } => {
            vec![text.as_str()]
        }
        Message::Assistant(turn) => iter_turn_texts(turn).collect(),
    });
    messages.chain([request.system.as_str()])
}

fn iter_turn_texts(turn: &Turn) -> impl Iterator<Item = &str> {
    turn.calls.iter().flat_map(|call| [call.tool.as_str(), &call.args]).chain([turn.text.as_str()])
}
