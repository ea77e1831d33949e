//! From raw texts to what `parse` and `serve` say of them.

use espalier_common::limits;
use espalier_common::text::{Token, Tokenizer};
use espalier_common::tree::{Node, Span};
use espalier_model::{OutOfMemory, Parse};
use serde::{Serialize, Serializer};

use crate::team::Team;

/// What is asked about a text.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct Question {
    /// The text is already split into words by white space.
    pub tokenized: bool,
    /// So many trees are wanted as `alternatives`.
    pub k_best: Option<usize>,
}

/// It serialises as the object that `parse --json` prints.
pub struct Answer<'a> {
    pub text: &'a str,
    pub outcome: Result<Parsed<'a>, TextError>,
}

/// Why one text has no parse.
#[derive(Debug, thiserror::Error)]
pub enum TextError {
    #[error(transparent)]
    Limit(#[from] limits::LimitError),
    #[error("the line is not UTF-8 text; save the file as UTF-8")]
    Encoding,
    #[error("{0}; split the text into sentences")]
    OutOfMemory(OutOfMemory),
}

pub struct Parsed<'a> {
    tokens: Vec<Token<'a>>,
    /// Best first, and never empty.
    pub parses: Vec<Parse>,
    with_alternatives: bool,
}

impl Question {
    pub fn trees(self) -> usize {
        self.k_best.unwrap_or(1)
    }

    /// Parses the texts together. One that cannot be parsed gets an error and costs the others nothing.
    pub fn answer<'a>(
        self,
        team: &Team,
        texts: impl IntoIterator<Item = &'a str>,
    ) -> Vec<Answer<'a>> {
        let tokenizer =
            if self.tokenized { &Tokenizer::Whitespace } else { team.parser.tokenizer() };
        let prepare = |text: &'a str| {
            limits::check_bytes(text.len())?;
            let tokens = tokenizer.tokenize(text);
            limits::check_words(tokens.len())?;
            Ok(Parsed { tokens, parses: Vec::new(), with_alternatives: self.k_best.is_some() })
        };
        let mut answers: Vec<Answer> =
            texts.into_iter().map(|text| Answer { text, outcome: prepare(text) }).collect();

        let words: Vec<Vec<String>> =
            (answers.iter().filter_map(|answer| answer.outcome.as_ref().ok()))
                .map(|parsed| parsed.tokens.iter().map(|token| token.text.to_owned()).collect())
                .collect();
        let pending =
            answers.iter_mut().map(|answer| &mut answer.outcome).filter(|outcome| outcome.is_ok());
        for (outcome, result) in pending.zip(team.parse(words, self.trees())) {
            match result {
                Ok(parses) => outcome.as_mut().expect("a pending text has tokens").parses = parses,
                Err(error) => *outcome = Err(TextError::OutOfMemory(error)),
            }
        }
        answers
    }
}

#[derive(Serialize)]
#[serde(untagged)]
enum AnswerJson<'a> {
    Parsed {
        text: &'a str,
        #[serde(flatten)]
        best: ParseJson,
        root: NodeJson<'a>,
        #[serde(skip_serializing_if = "Option::is_none")]
        alternatives: Option<Vec<ParseJson>>,
    },
    Refused {
        text: &'a str,
        error: String,
    },
}

#[derive(Serialize)]
struct ParseJson {
    tree: String,
    confidence: f32,
}

#[derive(Serialize)]
struct NodeJson<'a> {
    label: &'a str,
    start: usize,
    end: usize,
    text: &'a str,
    children: Vec<NodeJson<'a>>,
}

impl Serialize for Answer<'_> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let text = self.text;
        let json = match &self.outcome {
            Err(error) => AnswerJson::Refused { text, error: error.to_string() },
            Ok(Parsed { tokens, parses, with_alternatives }) => {
                let parse_json = |parse: &Parse| ParseJson {
                    tree: parse.tree.to_string(),
                    confidence: parse.confidence,
                };
                let bytes = text.char_indices().map(|(byte, _)| byte).chain([text.len()]).collect();
                let source = Source { text, tokens, bytes };
                AnswerJson::Parsed {
                    text,
                    best: parse_json(&parses[0]),
                    root: source.locate(&parses[0].tree.root, Span::new(0, tokens.len())),
                    alternatives: with_alternatives
                        .then(|| parses.iter().map(parse_json).collect()),
                }
            }
        };
        json.serialize(serializer)
    }
}

/// A text as it was typed.
struct Source<'a> {
    text: &'a str,
    tokens: &'a [Token<'a>],
    /// Where each character starts, and where the last one ends.
    bytes: Vec<usize>,
}

impl<'a> Source<'a> {
    /// A node of a frame that has no value below it gets no text, at the start of its parent.
    fn locate(&self, node: &'a Node, words: Span) -> NodeJson<'a> {
        let start = self.tokens[words.start].start;
        let end = if words.is_empty() { start } else { self.tokens[words.end - 1].end };
        let nowhere = Span::new(words.start, words.start);
        let children = node
            .child_nodes()
            .map(|child| self.locate(child, child.span().unwrap_or(nowhere)))
            .collect();
        NodeJson {
            label: &node.label,
            start,
            end,
            text: &self.text[self.bytes[start]..self.bytes[end]],
            children,
        }
    }
}
