//! Rasa's `nlu.yml`. `pay [ten dollars](amount)` under the intent `pay` becomes `[IN:pay pay [SL:amount ten dollars ] ]`.
//!
//! An entity's role is added to its name after a dot. Synonyms, regexes and lookup tables are not examples.

use serde::Deserialize;
use serde::de::IgnoredAny;
use serde_saphyr::Spanned;

use super::{BadRow, Problem, Row, RowError, row};
use crate::text::Tokenizer;
use crate::tree::{Child, Node, Span, Tree};

/// How far below the example before it an example's line is looked for.
const LINES_AHEAD: usize = 50;

#[derive(Deserialize)]
struct File {
    nlu: Option<Vec<Spanned<Section>>>,
}

#[derive(Deserialize)]
struct Section {
    intent: Option<Spanned<String>>,
    examples: Option<Examples>,
    #[serde(alias = "regex", alias = "lookup")]
    synonym: Option<IgnoredAny>,
}

#[derive(Deserialize)]
#[serde(
    untagged,
    expecting = "expected `examples: |` and then one example a line, each after a dash"
)]
enum Examples {
    Block(String),
    WithMetadata(Vec<Text>),
}

#[derive(Deserialize)]
struct Text {
    text: String,
}

#[derive(Deserialize)]
struct Entity {
    entity: String,
    role: Option<String>,
}

pub(super) fn is_rasa(text: &str) -> bool {
    text.starts_with("nlu:") || text.contains("\nnlu:")
}

pub(super) fn read(text: &str) -> Result<Vec<Row>, Problem> {
    let file: File =
        serde_saphyr::from_str(text).map_err(|error| Problem::Yaml(error.to_string()))?;
    let source: Vec<&str> = text.lines().collect();
    let mut rows = Vec::new();
    let sections = file.nlu.into_iter().flatten();
    for section in sections.filter(|section| section.value.synonym.is_none()) {
        let Section { intent: Some(intent), examples: Some(examples), .. } = section.value else {
            let line = section.referenced.line() as usize;
            rows.push(Err(BadRow { line, cause: RowError::Section }));
            continue;
        };
        let mut line = intent.referenced.line() as usize;
        let examples: Vec<&str> = match &examples {
            Examples::Block(block) => block
                .lines()
                .map(|line| line.trim().strip_prefix('-').unwrap_or(line).trim())
                .collect(),
            Examples::WithMetadata(texts) => texts.iter().map(|text| text.text.trim()).collect(),
        };
        for example in examples.into_iter().filter(|example| !example.is_empty()) {
            // YAML knows no lines within a block, but each example is on the next one that ends with it.
            let mut ahead = source.iter().skip(line).take(LINES_AHEAD);
            let is_here = |content: &&str| content.trim_end().ends_with(example);
            line += ahead.position(is_here).map_or(0, |passed| passed + 1);
            rows.push(row(line, example.len(), || read_example(&intent.value, example)));
        }
    }
    Ok(rows)
}

fn read_example(intent: &str, mut rest: &str) -> Result<(String, Tree), RowError> {
    let (mut text, mut words) = (String::new(), Vec::new());
    let mut say = |piece: &str| {
        let start = words.len();
        text.push_str(piece);
        words.extend(Tokenizer::default().words(piece));
        Span::new(start, words.len())
    };
    let mut root = Node::new(label("IN:", intent)?, Vec::new());
    while let Some((before, value, annotation)) = next_entity(rest) {
        let (name, after) = entity_name(annotation).ok_or(RowError::Entity)?;
        root.push_words(say(before));
        let mut slot = Node::new(label("SL:", &name)?, Vec::new());
        slot.push_words(say(value));
        root.children.push(Child::Node(slot));
        rest = after;
    }
    root.push_words(say(rest));
    if has_broken_entity(&text) { Err(RowError::Entity) } else { Ok((text, Tree { words, root })) }
}

/// Whether text from which the entities' marks were taken out still has most of one.
fn has_broken_entity(text: &str) -> bool {
    let is_unbalanced = text.matches('[').count() != text.matches(']').count();
    (is_unbalanced && text.contains(['(', '{'])) || text.contains("] (") || text.contains("] {")
}

/// The text before the first `[value]` that has an annotation, that value, and the text from the annotation on.
fn next_entity(text: &str) -> Option<(&str, &str, &str)> {
    let close = ["](", "]{", "][{"].iter().filter_map(|mark| text.find(mark)).min()?;
    let open = text[..close].rfind('[')?;
    Some((&text[..open], &text[open + 1..close], &text[close + 1..]))
}

/// Reads `(name)`, `(name:value)`, `{"entity": …}` or a list of one such object, and returns the text after it too.
fn entity_name(text: &str) -> Option<(String, &str)> {
    if let Some(inside) = text.strip_prefix('(') {
        let (name, after) = inside.split_once(')')?;
        return Some((name.split(':').next()?.to_owned(), after));
    }
    let mut stream = serde_json::Deserializer::from_str(text).into_iter::<serde_json::Value>();
    let value = stream.next()?.ok()?;
    let object = if let Some([only]) = value.as_array().map(Vec::as_slice) {
        only
    } else {
        value.is_object().then_some(&value)?
    };
    let Entity { entity, role } = Entity::deserialize(object).ok()?;
    Some((
        role.map_or(entity.clone(), |role| format!("{entity}.{role}")),
        &text[stream.byte_offset()..],
    ))
}

fn label(prefix: &str, name: &str) -> Result<String, RowError> {
    let words: Vec<&str> = name.split_whitespace().collect();
    if words.is_empty() {
        Err(RowError::Label(name.to_owned()))
    } else {
        Ok(format!("{prefix}{}", words.join("_")))
    }
}
