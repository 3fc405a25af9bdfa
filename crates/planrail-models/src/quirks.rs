//! Adapts a request to the parameter that a server rejected, and remembers what applies to later requests.

use url::Url;

use super::Message;
use super::dialect::{Dialect, PreparedRequest, chat::Flavor};
use super::error::{ErrorKind, ProviderError, contains_any};

/// A prompt that leaves fewer tokens than this for the reply is an overflow.
const MIN_OUTPUT_TOKENS: u64 = 256;
/// These show that a value is out of range, which is the user's error, and not that its parameter is unsupported.
const RANGE_PHRASES: &[&str] = &["between", "range", "less than", "greater than", "maximum", "<="];
const FORMAT_PHRASES: &[&str] = &["schema", "format", "structured", "grammar", "mime"];
const SIGNATURE_PHRASES: &[&str] = &["signature", "bound to a different", "encrypted content"];

/// How one server differs from others of its dialect. It is inferred from rejected requests, never by probing.
#[derive(Clone, Copy)]
pub(super) struct Quirks {
    pub max_output_tokens: u64,
    /// The last `num_ctx` that was sent to Ollama.
    pub window: u64,
    /// Chat's limit is `max_completion_tokens`, not `max_tokens`.
    pub uses_max_completion_tokens: bool,
    has_switched_limit_field: bool,
    pub sends_cache_key: bool,
    pub sends_cache_breakpoint: bool,
    pub sends_temperature: bool,
    /// Whether Chat's `stream_options` and Responses' `include` are sent.
    pub sends_optional_fields: bool,
}

impl Quirks {
    pub fn new(dialect: Dialect, url: &Url) -> Self {
        let is_openai = url.host_str().is_some_and(|host| host.ends_with("api.openai.com"));
        Self {
            max_output_tokens: u64::MAX,
            window: 0,
            // Compatible servers tend to ignore `max_completion_tokens`, which would leave the reply unlimited.
            uses_max_completion_tokens: is_openai || dialect == Dialect::Chat(Flavor::Azure),
            has_switched_limit_field: false,
            sends_cache_key: is_openai,
            sends_cache_breakpoint: true,
            sends_temperature: true,
            sends_optional_fields: true,
        }
    }
}

impl PreparedRequest<'_> {
    /// Changes the parameter that `failure` names. Returns false if there is none to change.
    pub fn adapt_to(&mut self, failure: &ProviderError, dialect: Dialect) -> bool {
        match failure.kind {
            ErrorKind::Overflow | ErrorKind::QuotaExhausted => {
                let limit = failure.parse_remaining_tokens(self.max_tokens, self.estimate);
                let limit = limit.filter(|limit| (MIN_OUTPUT_TOKENS..self.max_tokens).contains(limit));
                limit.inspect(|&limit| self.max_tokens = limit).is_some()
            }
            ErrorKind::InvalidRequest => {
                match failure.parse_output_limit().filter(|limit| (1..self.max_tokens).contains(limit)) {
                    Some(limit) => (self.max_tokens, self.quirks.max_output_tokens) = (limit, limit),
                    None => return self.remove_rejected_parameter(&failure.message.to_lowercase(), dialect),
                }
                true
            }
            _ => false,
        }
    }

    fn remove_rejected_parameter(&mut self, message: &str, dialect: Dialect) -> bool {
        let mentions = |phrases| contains_any(message, phrases);
        let has_opaque_state =
            |message: &Message| matches!(message, Message::Assistant(turn) if turn.opaque.is_some());
        let quirks = &mut self.quirks;
        if quirks.sends_temperature
            && self.config.temperature.is_some()
            && mentions(&["temperature"])
            && !mentions(RANGE_PHRASES)
        {
            quirks.sends_temperature = false;
        } else if quirks.sends_optional_fields
            && mentions(&["stream_options", "encrypted content is not supported"])
        {
            quirks.sends_optional_fields = false;
        } else if quirks.sends_cache_breakpoint
            && mentions(&["prompt_cache_options", "prompt_cache_breakpoint"])
        {
            quirks.sends_cache_breakpoint = false;
        } else if matches!(dialect, Dialect::Chat(_))
            && !quirks.has_switched_limit_field
            && mentions(&["max_tokens", "max_completion_tokens"])
        {
            quirks.uses_max_completion_tokens ^= true;
            quirks.has_switched_limit_field = true;
        } else if self.is_strict && self.form.is_some() && mentions(FORMAT_PHRASES) {
            // The prompt states the schema too, and the core validates the reply.
            self.form = None;
        } else if mentions(SIGNATURE_PHRASES) && self.request.messages.iter().any(has_opaque_state) {
            // Signed reasoning is valid only for the account, the model and the prompt that produced it.
            for message in &mut self.request.to_mut().messages {
                if let Message::Assistant(turn) = message {
                    turn.opaque = None;
                }
            }
        } else {
            return false;
        }
        true
    }
}
