//! The sizes past which input is refused. Each lies well above real use.

/// Words in a sentence. Decoding takes time cubic in this.
pub const MAX_WORDS: usize = 256;

/// Bytes in a line of input, in a row of a corpus, or in one text of a request.
pub const MAX_LINE_BYTES: usize = 64 << 10;

/// Nodes on the way from a tree's root to a leaf.
pub const MAX_DEPTH: usize = 128;

/// Bytes in a corpus file, which is held in memory.
pub const MAX_FILE_BYTES: usize = 2 << 30;

/// Bytes in the body of an HTTP request.
pub const MAX_REQUEST_BYTES: usize = 1 << 20;

/// Trees that one HTTP request may ask for: its texts times its `k_best`.
pub const MAX_REQUEST_TREES: usize = 2048;

/// Trees that may be asked for one sentence.
pub const MAX_K_BEST: usize = 100;

/// A sentence that no model takes.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
pub enum LimitError {
    #[error("there are no words")]
    NoWords,
    #[error("{0} words are more than the limit of {MAX_WORDS}; split the text into sentences")]
    Words(usize),
    #[error("the text is longer than the limit of {MAX_LINE_BYTES} bytes; split it into sentences")]
    Bytes,
}

pub fn check_words(count: usize) -> Result<(), LimitError> {
    match count {
        0 => Err(LimitError::NoWords),
        1..=MAX_WORDS => Ok(()),
        _ => Err(LimitError::Words(count)),
    }
}

pub fn check_bytes(count: usize) -> Result<(), LimitError> {
    if count <= MAX_LINE_BYTES { Ok(()) } else { Err(LimitError::Bytes) }
}
