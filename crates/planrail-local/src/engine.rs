//! A loaded model and its generation loop.

use std::collections::HashMap;
use std::path::PathBuf;
use std::sync::Arc;

use planrail_core::model::{
    Form, Message, ModelError, ModelReply, ModelRequest, RequestedCall, Role, Tokens, Turn,
};

use crate::chat::ChatTemplate;
use crate::constraint::ConstraintFactory;
use crate::error::{LoadError, get_first_line};
use crate::gguf::GgufFile;
use crate::transformer::{KvCache, Transformer};
use crate::vocabulary::Vocabulary;
use crate::{source, tool_calls};

/// The tokens in one forward pass: enough for efficient kernels, and few enough for prompt cancellation.
const BATCH_SIZE: usize = 128;

/// Any reply that does not open with a tool call.
const PROSE_GRAMMAR: &str = r"root ::= [^< \n\[] .*";

/// Options of [`Engine::load`].
#[derive(Clone, Debug)]
pub struct LoadOptions {
    /// The directory for quantized models. Downloads go to Hugging Face's own cache.
    pub cache_directory: PathBuf,
    /// A window smaller than the model's own, in tokens.
    pub context: Option<u32>,
    /// The hub's URL. By default `HF_ENDPOINT`, or else Hugging Face.
    pub hub_url: Option<String>,
}

/// Receives a reply as it is generated.
pub trait ReplySink {
    /// Receives the next part of the reply's text.
    fn write_text(&mut self, text: &str);

    /// Checked before each forward pass. `true` ends the request with an error.
    fn is_cancelled(&self) -> bool {
        false
    }
}

/// Collects the text.
impl ReplySink for String {
    fn write_text(&mut self, text: &str) {
        self.push_str(text);
    }
}

/// A loaded model with its KV caches.
pub struct Engine {
    transformer: Transformer,
    vocabulary: Arc<Vocabulary>,
    chat: ChatTemplate,
    constraints: ConstraintFactory,
    window: usize,
    /// One for each role, with and without tools: their prompts start differently, and their requests alternate.
    caches: HashMap<(Role, bool), KvCache>,
}

impl Engine {
    /// Loads a GGUF file, a directory, or the hub's `owner/repo` or `owner/repo:TAG`. The first use of a name may
    /// download and quantize, with progress on stderr.
    pub fn load(name: &str, options: &LoadOptions) -> Result<Self, LoadError> {
        let mut file = GgufFile::open(&source::locate_model(name, options)?)?;
        let template = file
            .get_text("tokenizer.chat_template")
            .ok_or_else(|| LoadError::Unsupported("a model with no chat template".into()))?;
        let chat = ChatTemplate::new(template)
            .map_err(|error| LoadError::Unsupported(format!("this model's chat template ({error})")))?;
        let vocabulary = Arc::new(Vocabulary::load(&file)?);
        Ok(Self {
            window: file.get_size("context_length")?.min(options.context.unwrap_or(u32::MAX) as usize),
            transformer: Transformer::load(&mut file)?,
            constraints: ConstraintFactory::new(vocabulary.clone())
                .map_err(|error| file.create_corruption_error(error))?,
            vocabulary,
            chat,
            caches: HashMap::new(),
        })
    }

    /// Generates a reply to `request` with greedy decoding.
    pub fn complete(
        &mut self,
        request: &ModelRequest,
        sink: &mut dyn ReplySink,
    ) -> Result<ModelReply, ModelError> {
        let prompt = self.encode_prompt(request)?;
        if request.tools.is_empty() {
            return self.generate(request, &prompt, request.form.as_ref(), sink);
        }

        // Nothing is streamed, because tool calls can be separated from text only at the end.
        let mut reply = self.generate(request, &prompt, request.form.as_ref(), &mut SilentSink(sink))?;
        let previous_calls: Vec<&RequestedCall> = request
            .messages
            .iter()
            .flat_map(|message| match message {
                Message::Assistant(turn) => turn.calls.as_slice(),
                _ => &[],
            })
            .collect();
        if !reply.cut {
            reply.turn = tool_calls::parse_reply(&reply.turn.text, previous_calls.len());
        }
        // SmolLM2 was trained to reply only with calls. When it needs no more, it returns an empty list or repeats a
        // call, so the answer is generated separately.
        let is_repeat = |call: &RequestedCall| {
            previous_calls.iter().any(|previous| previous.tool == call.tool && previous.args == call.args)
        };
        let is_empty_reply = reply.turn.text.is_empty() && reply.turn.calls.iter().all(is_repeat);
        if is_empty_reply && !self.chat.supports_tools && !reply.cut && request.form.is_none() {
            let first_usage = reply.tokens;
            reply = self.generate(request, &prompt, Some(&Form::Grammar(PROSE_GRAMMAR.into())), sink)?;
            reply.tokens = Tokens { output: first_usage.output + reply.tokens.output, ..first_usage };
        } else if !reply.turn.text.is_empty() {
            sink.write_text(&reply.turn.text);
        }
        Ok(reply)
    }

    fn encode_prompt(&self, request: &ModelRequest) -> Result<Vec<u32>, ModelError> {
        let create_overflow_error = |size: String| {
            ModelError::Overflow(format!(
                "the prompt takes {size} tokens and the model's window is {}",
                self.window
            ))
        };
        let text = self.chat.render(request, &self.vocabulary).map_err(|error| {
            ModelError::Failed(format!("the model's chat template rejected the request: {error}"))
        })?;
        let min_tokens = self.vocabulary.count_min_tokens(&text);
        if min_tokens >= self.window {
            return Err(create_overflow_error(format!("at least {min_tokens}")));
        }
        let tokens = self.vocabulary.encode(&text).map_err(create_inference_error)?;
        if tokens.len() >= self.window {
            return Err(create_overflow_error(tokens.len().to_string()));
        }
        Ok(tokens)
    }

    fn generate(
        &mut self,
        request: &ModelRequest,
        prompt: &[u32],
        form: Option<&Form>,
        sink: &mut dyn ReplySink,
    ) -> Result<ModelReply, ModelError> {
        let mut constraint = self.constraints.create_constraint(form)?;
        let cache = self.caches.entry((request.role, request.tools.is_empty())).or_default();
        // The last token is always processed again, since its logits are not cached.
        let cached = cache.truncate_to_common_prefix(prompt.split_last().map_or(&[], |(_, start)| start));
        let mut pending_tokens: Vec<u32> = prompt.iter().skip(cached).copied().collect();
        let limit = (request.max_tokens as usize).min(self.window - prompt.len());
        let mut text = TextDecoder::default();
        let mut output_count = 0;

        let is_truncated = loop {
            let mut tokens = constraint.consume_forced_tokens()?;
            if tokens.is_empty() {
                if constraint.is_complete() {
                    break false;
                }
                let mut state = None;
                for batch in std::mem::take(&mut pending_tokens).chunks(BATCH_SIZE) {
                    if sink.is_cancelled() {
                        return Err(ModelError::Failed("the request was cancelled".into()));
                    }
                    state = Some(self.transformer.forward(batch, cache).map_err(create_inference_error)?);
                }
                let state = state.ok_or_else(|| create_inference_error("the prompt is empty"))?;
                match constraint
                    .select_token(&self.transformer.compute_logits(&state).map_err(create_inference_error)?)?
                {
                    Some(token) => tokens.push(token),
                    None => break false,
                }
            }
            let exceeds_limit = output_count + tokens.len() > limit;
            tokens.truncate(limit - output_count);
            output_count += tokens.len();
            text.push(&self.vocabulary.decode(&tokens), sink);
            if exceeds_limit {
                break true;
            }
            pending_tokens.extend(tokens);
        };

        // A larger `max_tokens` would not help, so this is an overflow and not a truncated reply.
        if is_truncated && limit < request.max_tokens as usize {
            return Err(ModelError::Overflow(format!(
                "the prompt takes {} tokens of the model's window of {}, and the reply needs more than the rest",
                prompt.len(),
                self.window
            )));
        }
        let tokens = Tokens {
            input: prompt.len() as u64,
            cached: cached as u64,
            cache_write: 0,
            output: output_count as u64,
        };
        Ok(ModelReply {
            turn: Turn { text: text.decoded, ..Turn::default() },
            cut: is_truncated,
            tokens,
            ..ModelReply::default()
        })
    }
}

/// Decodes a reply incrementally. A token may end inside a UTF-8 sequence.
#[derive(Default)]
struct TextDecoder {
    decoded: String,
    incomplete_bytes: Vec<u8>,
}

impl TextDecoder {
    fn push(&mut self, bytes: &[u8], sink: &mut dyn ReplySink) {
        self.incomplete_bytes.extend(bytes);
        let tail = self.incomplete_bytes.utf8_chunks().last().map_or(0, |chunk| chunk.invalid().len());
        let complete_bytes: Vec<u8> =
            self.incomplete_bytes.drain(..self.incomplete_bytes.len() - tail).collect();
        if !complete_bytes.is_empty() {
            let chunk = String::from_utf8_lossy(&complete_bytes);
            sink.write_text(&chunk);
            self.decoded += &chunk;
        }
    }
}

struct SilentSink<'a>(&'a dyn ReplySink);

impl ReplySink for SilentSink<'_> {
    fn write_text(&mut self, _: &str) {}

    fn is_cancelled(&self) -> bool {
        self.0.is_cancelled()
    }
}

fn create_inference_error(cause: impl std::fmt::Display) -> ModelError {
    ModelError::Failed(format!("the embedded model failed: {}", get_first_line(cause)))
}
