//! Constrained greedy decoding: selects the most likely token that the response format allows.

use std::fmt::Display;
use std::sync::Arc;

use llguidance::api::TopLevelGrammar;
use llguidance::toktrie::{InferenceCapabilities, TokEnv, TokenizerEnv};
use llguidance::{Matcher, ParserFactory};
use planrail_core::model::{Form, ModelError};
use serde_json::json;

use crate::error::get_first_line;
use crate::gbnf;
use crate::vocabulary::Vocabulary;

/// Compiles response formats for one vocabulary.
pub(crate) struct ConstraintFactory {
    factory: ParserFactory,
    vocabulary: Arc<Vocabulary>,
}

/// The parser state of one reply.
pub(crate) struct Constraint {
    matcher: Option<Matcher>,
    vocabulary: Arc<Vocabulary>,
}

impl ConstraintFactory {
    pub fn new(vocabulary: Arc<Vocabulary>) -> Result<Self, String> {
        let tokens: TokEnv = vocabulary.clone();
        let mut factory =
            ParserFactory::new(&tokens, InferenceCapabilities::default(), &[]).map_err(get_first_line)?;
        factory.quiet();
        // The defaults suit word-sized lexemes. Ours are single characters, and a catalog has many tools.
        let limits = factory.limits_mut();
        limits.max_items_in_row = 50_000;
        limits.step_max_items = 5_000_000;
        limits.max_grammar_size = 5_000_000;
        Ok(Self { factory, vocabulary })
    }

    pub fn create_constraint(&self, form: Option<&Form>) -> Result<Constraint, ModelError> {
        let grammar = match form {
            None => return Ok(Constraint { matcher: None, vocabulary: self.vocabulary.clone() }),
            Some(Form::Grammar(grammar)) => {
                TopLevelGrammar::from_lark(gbnf::to_lark(grammar).map_err(create_grammar_error)?)
            }
            Some(Form::Json(schema)) => {
                let mut schema =
                    schema.as_object().ok_or_else(|| create_grammar_error("it is not an object"))?.clone();
                // Flexible whitespace lets a small model emit padding forever. Unsupported keywords are ignored, since
                // the caller validates the reply.
                let options = json!({
                    "whitespace_flexible": false, "item_separator": ", ", "key_separator": ": ",
                    "lenient": true, "coerce_one_of": true,
                });
                schema.insert("x-guidance".into(), options);
                TopLevelGrammar::from_json_schema(schema.into())
            }
        };
        let parser = self.factory.create_parser(grammar).map_err(create_grammar_error)?;
        Ok(Constraint { matcher: Some(Matcher::new(Ok(parser))), vocabulary: self.vocabulary.clone() })
    }
}

impl Constraint {
    /// Consumes the tokens that the format forces. The model processes them in one forward pass.
    pub fn consume_forced_tokens(&mut self) -> Result<Vec<u32>, ModelError> {
        let Some(matcher) = self.matcher.as_mut().filter(|matcher| !matcher.is_stopped()) else {
            return Ok(Vec::new());
        };
        let tokens = matcher.consume_ff_tokens();
        matcher.get_error().map_or(Ok(tokens), |error| Err(create_decoding_error(error)))
    }

    /// Whether the format allows no more tokens.
    pub fn is_complete(&self) -> bool {
        self.matcher.as_ref().is_some_and(Matcher::is_stopped)
    }

    /// Consumes the most likely allowed token. Returns `None` for a stop token.
    pub fn select_token(&mut self, logits: &[f32]) -> Result<Option<u32>, ModelError> {
        let vocabulary = &self.vocabulary;
        // A network's output is often padded past its vocabulary.
        let scored = (0u32..).zip(logits.iter().copied()).take(vocabulary.tok_trie().vocab_size());
        let mut token = find_best_token(scored.clone())?;
        if let Some(matcher) = &mut self.matcher {
            // The most likely token is usually allowed, and testing one token is far cheaper than a mask.
            let is_allowed = if vocabulary.is_stop_token(token) {
                matcher.is_accepting().map_err(create_decoding_error)?
            } else {
                !vocabulary.decode(&[token]).is_empty()
                    && matcher.validate_tokens(&[token]).map_err(create_decoding_error)? == 1
            };
            if !is_allowed {
                let mask = matcher.compute_mask_or_eos().map_err(create_decoding_error)?;
                token = find_best_token(scored.filter(|&(token, _)| mask.is_allowed(token)))?;
            }
            if !vocabulary.is_stop_token(token) {
                matcher.consume_token(token).map_err(create_decoding_error)?;
            }
        }
        Ok((!vocabulary.is_stop_token(token)).then_some(token))
    }
}

fn find_best_token(scored: impl Iterator<Item = (u32, f32)>) -> Result<u32, ModelError> {
    scored
        .max_by(|a, b| a.1.total_cmp(&b.1))
        .map(|(token, _)| token)
        .ok_or_else(|| create_decoding_error("no token fits"))
}

fn create_grammar_error(cause: impl Display) -> ModelError {
    ModelError::Failed(format!("the reply's grammar or schema is not valid: {}", get_first_line(cause)))
}

fn create_decoding_error(cause: impl Display) -> ModelError {
    ModelError::Failed(format!(
        "the reply cannot be constrained to its grammar or schema: {}",
        get_first_line(cause)
    ))
}
