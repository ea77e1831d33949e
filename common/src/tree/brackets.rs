//! Trees as text: `[IN:PLAY play [SL:SONG Help ] ]`, or the same in round brackets.
//!
//! A bracket always opens or closes a node, even when it touches a word. Within a word or a label,
//! brackets and backslashes are written with a backslash before them.

use std::fmt::{self, Write};
use std::str::FromStr;

use super::{Child, Node, Span, Tree};
use crate::limits::MAX_DEPTH;

#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
pub enum BracketError {
    #[error("expected a tree in brackets, such as [IN:PLAY play [SL:SONG Help ] ]")]
    NotATree,
    #[error("a bracket has no label; write `\\{0}` if it is a word")]
    NoLabel(char),
    #[error("{0} is never closed; add its closing bracket")]
    Unclosed(String),
    #[error("text follows the bracket that closes the tree; remove that text or an extra bracket")]
    Trailing,
    #[error("the tree is nested deeper than the limit of {MAX_DEPTH}")]
    TooDeep,
}

/// The words of the tree that is read are those between its brackets, so it is always a span tree.
impl FromStr for Tree {
    type Err = BracketError;

    fn from_str(text: &str) -> Result<Self, BracketError> {
        let text = text.trim();
        let (open, close) = match text.chars().next() {
            Some('[') => ('[', ']'),
            Some('(') => ('(', ')'),
            _ => return Err(BracketError::NotATree),
        };
        let mut reader = Reader { rest: &text[1..], open, close, words: Vec::new() };
        let root = reader.node(1)?;
        // A corpus holds its trees for good, and spare room would be a third of its memory.
        reader.words.shrink_to_fit();
        if reader.rest.is_empty() {
            Ok(Tree { words: reader.words, root })
        } else {
            Err(BracketError::Trailing)
        }
    }
}

struct Reader<'a> {
    rest: &'a str,
    open: char,
    close: char,
    words: Vec<String>,
}

impl Reader<'_> {
    /// Reads from after an opening bracket to after its closing one.
    fn node(&mut self, depth: usize) -> Result<Node, BracketError> {
        if depth > MAX_DEPTH {
            return Err(BracketError::TooDeep);
        }
        let mut node = Node::new(self.label()?, Vec::new());
        loop {
            self.rest = self.rest.trim_start();
            if let Some(rest) = self.rest.strip_prefix(self.close) {
                self.rest = rest;
                node.children.shrink_to_fit();
                return Ok(node);
            } else if let Some(rest) = self.rest.strip_prefix(self.open) {
                self.rest = rest;
                node.children.push(Child::Node(self.node(depth + 1)?));
            } else if self.rest.is_empty() {
                return Err(BracketError::Unclosed(format!(
                    "{}{}",
                    self.open,
                    node.label.escape_debug()
                )));
            } else {
                let word = self.word();
                node.push_words(Span::new(self.words.len(), self.words.len() + 1));
                self.words.push(word);
            }
        }
    }

    fn label(&mut self) -> Result<String, BracketError> {
        let has_role = |text: &str| {
            text.get(..3).is_some_and(|p| ["IN:", "SL:"].iter().any(|r| p.eq_ignore_ascii_case(r)))
        };
        // Only a role's prefix shows that what follows a space is a label and not a word.
        if has_role(self.rest.trim_start()) {
            self.rest = self.rest.trim_start();
        }
        let mut label = self.word();
        if label.is_empty() || (has_role(&label) && label.len() == 3) {
            return Err(BracketError::NoLabel(self.open));
        }
        if has_role(&label) {
            // A label without any capital comes from a file that was lower-cased as a whole.
            let end = if label.contains(char::is_uppercase) { 3 } else { label.len() };
            label[..end].make_ascii_uppercase();
        }
        Ok(label)
    }

    fn word(&mut self) -> String {
        let is_syntax = |c: char| c == self.open || c == self.close || c == '\\';
        let mut word = String::new();
        loop {
            let end = self
                .rest
                .find(|c: char| is_syntax(c) || c.is_whitespace())
                .unwrap_or(self.rest.len());
            word.push_str(&self.rest[..end]);
            self.rest = &self.rest[end..];
            let Some(after) = self.rest.strip_prefix('\\') else { return word };
            let (literal, rest) =
                if after.starts_with(is_syntax) { after.split_at(1) } else { ("\\", after) };
            word.push_str(literal);
            self.rest = rest;
        }
    }
}

/// A frame prints its slot values only.
impl fmt::Display for Tree {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        write_node(out, &self.root, &self.words)
    }
}

fn write_node(out: &mut fmt::Formatter, node: &Node, words: &[String]) -> fmt::Result {
    out.write_char('[')?;
    write_word(out, &node.label)?;
    for child in &node.children {
        match child {
            Child::Node(node) => write_node(out, node, words).and_then(|()| out.write_char(' '))?,
            Child::Words(span) => {
                words[span.range()].iter().try_for_each(|word| write_word(out, word))?
            }
        }
    }
    out.write_char(']')
}

/// Writes the word, escaped, and a space.
fn write_word(out: &mut fmt::Formatter, word: &str) -> fmt::Result {
    let mut written = 0;
    for (at, _) in word.match_indices(['[', ']', '\\']) {
        write!(out, "{}\\", &word[written..at])?;
        written = at;
    }
    out.write_str(&word[written..])?;
    out.write_char(' ')
}
