//! ATIS frames (Gangadharaiah and Narayanaswamy 2020): words, tags, a frame, and a position for each of its tokens.
//!
//! `ROOT ( atis_flight ( toloc ( city_name ( $city_name ) ) ) )` becomes `[atis_flight [toloc [city_name boston ] ] ]`.

use super::RowError;
use crate::limits::MAX_DEPTH;
use crate::tree::{BracketError, Child, Node, Span, Tree};

pub(super) fn is_row(line: &str) -> bool {
    line.split('\t').nth(2).is_some_and(|frame| frame.trim_start().starts_with("ROOT "))
}

pub(super) fn read_row(line: &str) -> Result<(String, Tree), RowError> {
    let cells: Vec<Vec<&str>> =
        line.trim_end().split('\t').map(|cell| cell.split_whitespace().collect()).collect();
    let [words, tags, tokens, positions] = &cells[..] else {
        return Err(RowError::Columns { found: cells.len(), expected: 4 });
    };
    if words.len() != tags.len() {
        return Err(RowError::Uneven(words.len(), "words", tags.len(), "tags"));
    }
    if tokens.len() != positions.len() {
        return Err(RowError::Uneven(tokens.len(), "frame tokens", positions.len(), "positions"));
    }
    let mut reader = Reader { tags, tokens, positions, next: 0 };
    let mut root = reader.node(1)?;
    if reader.next < tokens.len() {
        return Err(reader.broken());
    }
    if let [Child::Node(only)] = root.children.as_slice() {
        root = only.clone();
    }
    Ok((words.join(" "), Tree { words: words.iter().map(|&word| word.to_owned()).collect(), root }))
}

struct Reader<'a> {
    tags: &'a [&'a str],
    tokens: &'a [&'a str],
    positions: &'a [&'a str],
    next: usize,
}

impl Reader<'_> {
    /// Reads `label`, `label ( $slot )` or `label ( nodes )`.
    fn node(&mut self, depth: usize) -> Result<Node, RowError> {
        if depth > MAX_DEPTH {
            return Err(BracketError::TooDeep.into());
        }
        let label =
            self.take(|token| !token.starts_with(['(', ')', '$'])).ok_or_else(|| self.broken())?;
        let mut node = Node::new(self.tokens[label], Vec::new());
        if self.take(|token| token == "(").is_none() {
            return Ok(node);
        }
        if let Some(pointer) = self.take(|token| token.starts_with('$')) {
            node.push_words(self.value(self.positions[pointer])?);
            return self.take(|token| token == ")").map(|_| node).ok_or_else(|| self.broken());
        }
        while self.take(|token| token == ")").is_none() {
            node.children.push(Child::Node(self.node(depth + 1)?));
        }
        Ok(node)
    }

    /// The word at `position`, and those that its tag continues over. A few pointers of the released files miss
    /// their slot's tag; they are kept as they are.
    fn value(&self, position: &str) -> Result<Span, RowError> {
        let start = position.parse().ok().filter(|&start: &usize| start < self.tags.len());
        let start = start.ok_or_else(|| RowError::Position(position.to_owned()))?;
        let first = self.tags[start];
        let slot = first.strip_prefix("B-").or(first.strip_prefix("I-")).unwrap_or(first);
        // The tags of `valid.tsv` have no `B-` and `I-`, so there a value also ends where the next one is pointed at.
        let continues = |&at: &usize| match self.tags[at].strip_prefix("I-") {
            Some(inside) => inside == slot,
            None => slot != "O" && self.tags[at] == slot && !self.is_pointed_at(at),
        };
        Ok(Span::new(start, start + 1 + (start + 1..self.tags.len()).take_while(continues).count()))
    }

    fn is_pointed_at(&self, word: usize) -> bool {
        self.tokens
            .iter()
            .zip(self.positions)
            .any(|(token, position)| token.starts_with('$') && position.parse() == Ok(word))
    }

    /// Moves past the next token if it is `wanted`, and returns its index.
    fn take(&mut self, wanted: impl Fn(&str) -> bool) -> Option<usize> {
        let at = self.next;
        self.tokens.get(at).filter(|token| wanted(token))?;
        self.next += 1;
        Some(at)
    }

    fn broken(&self) -> RowError {
        RowError::Frame(self.next + 1)
    }
}
