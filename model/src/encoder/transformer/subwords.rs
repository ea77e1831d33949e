//! A pretrained encoder's own tokeniser, applied word by word.

use std::sync::Arc;

use serde::{Deserialize, Serialize};
use tokenizers::{EncodeOptions, Tokenizer};

/// Saved as the text of its `tokenizer.json`.
#[derive(Clone, Deserialize)]
#[serde(try_from = "String")]
pub(super) struct Subwords {
    json: Arc<str>,
    tokenizer: Tokenizer,
    /// What opens and what closes a sentence.
    pub markers: [usize; 2],
    /// Stands in for a word that the tokeniser erases, such as a zero-width space.
    blank: usize,
}

impl TryFrom<String> for Subwords {
    type Error = String;

    fn try_from(json: String) -> Result<Self, String> {
        let tokenizer = tokenizers::from_str(&json).map_err(|error| error.to_string())?;
        let &[open, blank, .., close] = &encode(&tokenizer, "_", true)[..] else {
            return Err("the tokeniser puts no markers around a sentence".to_owned());
        };
        Ok(Self { json: json.into(), tokenizer, markers: [open, close], blank })
    }
}

impl Serialize for Subwords {
    fn serialize<S: serde::Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.serialize_str(&self.json)
    }
}

impl Subwords {
    /// Refuses a tokeniser that has subwords for which the model has no embedding.
    pub fn within(self, embeddings: usize) -> Result<Self, String> {
        match self.tokenizer.get_vocab_size(true) {
            size if size <= embeddings => Ok(self),
            size => Err(format!("there are {size} subwords, but only {embeddings} embeddings")),
        }
    }

    /// One subword id or more.
    pub fn tokenize_word(&self, word: &str) -> Vec<usize> {
        // Byte-level tokenisers know a word's start by its space, and the others ignore it.
        let ids = encode(&self.tokenizer, &format!(" {word}"), false);
        if ids.is_empty() { vec![self.blank] } else { ids }
    }
}

/// A user's `[SEP]` or `<s>` is text like any other.
fn encode(tokenizer: &Tokenizer, text: &str, markers: bool) -> Vec<usize> {
    let options = EncodeOptions::default().without_padding().without_truncation();
    let options = options.with_add_special_tokens(markers).with_encode_special_tokens(true);
    let mut tokens = Vec::new();
    match tokenizer.encode_into(text, &options, &mut tokens) {
        Ok(()) => tokens.into_iter().map(|token| token.id() as usize).collect(),
        Err(_) => Vec::new(),
    }
}
