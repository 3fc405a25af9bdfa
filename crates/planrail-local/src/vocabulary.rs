//! Tokenizes and detokenizes text.
//!
//! Only the chat template may write a control token such as `<|im_end|>`. All other text passes through
//! [`Vocabulary::quote`] first, which inserts a marker into anything that could be one. [`Vocabulary::encode`]
//! finds the unmarked control tokens, and reads the rest, without its markers, as plain text.

use std::cmp::Reverse;
use std::collections::{BTreeSet, HashMap};

use llguidance::toktrie::{TokRxInfo, TokTrie, TokenizerEnv};
use regex::Regex;
use serde::Deserialize;
use serde_json::{Map, Value as Json, json};
use tokenizers::{EncodeOptions, Tokenizer};

use crate::error::LoadError;
use crate::gguf::GgufFile;

/// A noncharacter: Unicode reserves it for a program's internal use.
const ESCAPE_MARKER: char = '\u{FDD0}';

/// Files often name only one of the tokens with which their model ends a turn.
const STOP_TOKENS: [&str; 5] = ["<|im_end|>", "<|endoftext|>", "<|eot_id|>", "<|eom_id|>", "<|end_of_text|>"];

pub(crate) struct Vocabulary {
    /// Has no control tokens.
    plain: Tokenizer,
    trie: TokTrie,
    controls: HashMap<String, u32>,
    control_pattern: Regex,
    /// The characters that control tokens start with.
    control_start_characters: BTreeSet<char>,
    pub bos: String,
    pub eos: String,
}

#[derive(Deserialize)]
struct AddedToken {
    id: u32,
    content: String,
}

impl Vocabulary {
    pub fn load(file: &GgufFile) -> Result<Self, LoadError> {
        let description = match file.get_text("tokenizer.huggingface.json") {
            Some(text) => serde_json::from_str(text).map_err(|error| file.create_corruption_error(error))?,
            None => build_tokenizer_json(file)?,
        };
        if description.pointer("/decoder/type").is_none_or(|kind| kind != "ByteLevel") {
            return Err(create_tokenizer_error());
        }
        Self::new(description, file)
            .map_err(|error| file.create_corruption_error(format!("its tokenizer: {error}")))
    }

    fn new(mut description: Json, file: &GgufFile) -> tokenizers::Result<Self> {
        let token_bytes = llguidance::token_bytes_from_tokenizer_json(&description)?;
        let fields = description.as_object_mut().ok_or("it is not an object")?;
        let added = fields.insert("added_tokens".into(), json!([])).unwrap_or_default();
        // A prompt that is too long is rejected, never truncated.
        fields.extend(["truncation", "padding"].map(|key| (key.to_owned(), Json::Null)));
        let plain = tokenizers::from_str(&description.to_string())?;

        let mut added: Vec<AddedToken> = serde_json::from_value(added)?;
        added.retain(|token| {
            token.content.len() > 1 && token.content.starts_with(|c: char| c.is_ascii_punctuation())
        });
        added.sort_by_key(|token| Reverse(token.content.len()));
        let choices: Vec<String> = added.iter().map(|token| regex::escape(&token.content)).collect();

        let find_special_token = |key: &str| {
            let id = file.get_integer(&format!("tokenizer.ggml.{key}_token_id"))?;
            added.iter().find(|token| token.id == id)
        };
        let get_token_text =
            |key| find_special_token(key).map(|token| token.content.clone()).unwrap_or_default();
        let standard_tokens = added.iter().filter(|token| STOP_TOKENS.contains(&token.content.as_str()));
        let stop_ids: Vec<u32> = find_special_token("eos")
            .into_iter()
            .chain(find_special_token("eot"))
            .chain(standard_tokens)
            .map(|t| t.id)
            .collect();
        let &eos_id = stop_ids.first().ok_or("no token ends a turn")?;

        Ok(Self {
            plain,
            trie: TokTrie::from(&TokRxInfo::new(token_bytes.len().try_into()?, eos_id), &token_bytes)
                .with_eos_tokens(&stop_ids),
            control_pattern: Regex::new(&choices.join("|"))?,
            control_start_characters: added.iter().filter_map(|token| token.content.chars().next()).collect(),
            bos: get_token_text("bos"),
            eos: get_token_text("eos"),
            controls: added.into_iter().map(|token| (token.content, token.id)).collect(),
        })
    }

    /// `text`, in a form that [`Self::encode`] reads as plain text wherever a template puts it.
    pub fn quote(&self, text: &str) -> String {
        let mut quoted = String::with_capacity(text.len());
        for c in text.chars() {
            quoted.push(if c == ESCAPE_MARKER { char::REPLACEMENT_CHARACTER } else { c });
            if self.control_start_characters.contains(&c) {
                quoted.push(ESCAPE_MARKER);
            }
        }
        quoted
    }

    pub fn encode(&self, prompt: &str) -> tokenizers::Result<Vec<u32>> {
        let mut controls = self.control_pattern.find_iter(prompt);
        let mut tokens = Vec::new();
        for text in self.control_pattern.split(prompt) {
            tokens.extend(self.encode_plain(&text.replace(ESCAPE_MARKER, ""))?);
            tokens.extend(controls.next().and_then(|control| self.controls.get(control.as_str())));
        }
        Ok(tokens)
    }

    /// The fewest tokens that `prompt` could take, found without encoding it.
    pub fn count_min_tokens(&self, prompt: &str) -> usize {
        prompt.chars().filter(|&c| c != ESCAPE_MARKER).count() / self.trie.max_token_len().max(1)
    }

    /// Decodes `tokens`, and omits control tokens.
    pub fn decode(&self, tokens: &[u32]) -> Vec<u8> {
        self.trie.decode_ext(tokens, false)
    }

    pub fn is_stop_token(&self, token: u32) -> bool {
        self.trie.eos_tokens().contains(&token)
    }

    fn encode_plain(&self, text: &str) -> tokenizers::Result<Vec<u32>> {
        let encodings = self.plain.encode(text, &EncodeOptions::no_specials()).wait()?;
        Ok(encodings.iter().flat_map(|encoding| encoding.ids()).copied().collect())
    }
}

impl TokenizerEnv for Vocabulary {
    fn tok_trie(&self) -> &TokTrie {
        &self.trie
    }

    fn tokenize_bytes(&self, bytes: &[u8]) -> Vec<u32> {
        // Text that a grammar forces must keep its bytes, which a normalizing tokenizer may change.
        let standard_tokens = str::from_utf8(bytes).ok().and_then(|text| self.encode_plain(text).ok());
        standard_tokens
            .filter(|tokens| self.decode(tokens) == bytes)
            .unwrap_or_else(|| self.trie.greedy_tokenize(bytes))
    }
}

/// The `tokenizer.json` that a GGUF file's tokenizer fields are equivalent to.
fn build_tokenizer_json(file: &GgufFile) -> Result<Json, LoadError> {
    const NORMAL: i32 = 1;
    const USER_DEFINED: i32 = 4;

    if file.get_text("tokenizer.ggml.model") != Some("gpt2") {
        return Err(create_tokenizer_error());
    }
    let build_byte_step = |use_regex: bool| json!({"type": "ByteLevel", "add_prefix_space": false, "trim_offsets": false, "use_regex": use_regex});
    let build_split_step = |digits: u8| {
        let pattern = format!(
            r"(?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{{L}}\p{{N}}]?\p{{L}}+|\p{{N}}{{1,{digits}}}| ?[^\s\p{{L}}\p{{N}}]+[\r\n]*|\s*[\r\n]+|\s+(?!\S)|\s+"
        );
        json!({"type": "Split", "pattern": {"Regex": pattern}, "behavior": "Isolated", "invert": false})
    };
    let style = file.get_text("tokenizer.ggml.pre").unwrap_or("gpt-2");
    let is_llama3 = matches!(style, "llama-bpe" | "llama3" | "llama-v3");
    let (normalizer, steps) = match style {
        "gpt-2" => (Json::Null, json!([build_byte_step(true)])),
        "smollm" => {
            (Json::Null, json!([{"type": "Digits", "individual_digits": true}, build_byte_step(true)]))
        }
        "qwen2" | "deepseek-r1-qwen" => {
            (json!({"type": "NFC"}), json!([build_split_step(1), build_byte_step(false)]))
        }
        _ if is_llama3 => (Json::Null, json!([build_split_step(3), build_byte_step(false)])),
        _ => return Err(LoadError::Unsupported(format!("the pre-tokenizer `{}`", style.escape_debug()))),
    };

    let read_strings = |key| -> Result<Vec<&String>, LoadError> {
        file.get_list(key)?
            .iter()
            .map(|item| item.to_string().map_err(|error| file.create_corruption_error(error)))
            .collect()
    };
    let kinds = file.get_list("tokenizer.ggml.token_type")?;
    let (mut vocab, mut added) = (Map::new(), Vec::new());
    for (id, (token, kind)) in read_strings("tokenizer.ggml.tokens")?.into_iter().zip(kinds).enumerate() {
        vocab.insert(token.clone(), id.into());
        let kind = kind.to_i32().map_err(|error| file.create_corruption_error(error))?;
        if kind != NORMAL {
            added.push(json!({"id": id, "content": token, "special": kind != USER_DEFINED}));
        }
    }
    let merges = read_strings("tokenizer.ggml.merges")?;
    Ok(json!({
        "added_tokens": added,
        "normalizer": normalizer,
        "pre_tokenizer": {"type": "Sequence", "pretokenizers": steps},
        "decoder": build_byte_step(true),
        "model": {"type": "BPE", "vocab": vocab, "merges": merges, "ignore_merges": is_llama3},
    }))
}

fn create_tokenizer_error() -> LoadError {
    LoadError::Unsupported("a SentencePiece tokenizer, as in Llama 2 and Mistral,".into())
}
