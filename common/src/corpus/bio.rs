//! A folder of `seq.in` (words), `seq.out` (BIO tags) and `label` (intents), as ATIS and SNIPS are shipped.
//!
//! Slots nest on their dots: `B-toloc.city_name B-toloc.state_code` becomes
//! `[toloc [city_name austin ] [state_code tx ] ]`.

use std::path::Path;

use super::{CorpusError, Problem, Row, RowError, read_text, row};
use crate::limits::MAX_DEPTH;
use crate::tree::{BracketError, Node, Span, Tree};

pub(super) fn read(folder: &Path) -> Result<Vec<Row>, CorpusError> {
    let fail = |problem| CorpusError { path: folder.to_owned(), problem };
    let paths = ["seq.in", "seq.out", "label"].map(|name| folder.join(name));
    if !paths.iter().all(|path| path.exists()) {
        return Err(fail(Problem::NotBio));
    }
    let texts = [read_text(&paths[0])?, read_text(&paths[1])?, read_text(&paths[2])?];
    let [words, tags, labels] =
        texts.each_ref().map(|text| text.trim_end().lines().collect::<Vec<_>>());
    if words.len() != tags.len() || words.len() != labels.len() {
        return Err(fail(Problem::UnevenBio([words.len(), tags.len(), labels.len()])));
    }
    let lines =
        (0..words.len()).map(|at| (at + 1, [words[at], tags[at], labels[at]].map(str::trim)));
    let rows = lines.filter(|(_, cells)| *cells != [""; 3]).map(|(line, [words, tags, label])| {
        row(line, words.len().max(tags.len()), || {
            Ok((words.to_owned(), read_row(words, tags, label)?))
        })
    });
    Ok(rows.collect())
}

fn read_row(words: &str, tags: &str, intent: &str) -> Result<Tree, RowError> {
    let words: Vec<String> = words.split_whitespace().map(String::from).collect();
    let tags: Vec<&str> = tags.split_whitespace().collect();
    if words.len() != tags.len() {
        return Err(RowError::Uneven(
            words.len(),
            "words in seq.in",
            tags.len(),
            "tags in seq.out",
        ));
    }
    if intent.split_whitespace().count() != 1 {
        return Err(RowError::Label(intent.to_owned()));
    }
    let mut root = Node::new(intent, Vec::new());
    let mut start = 0;
    for run in tags.chunk_by(|before, tag| tag.starts_with("I-") && before.get(1..) == tag.get(1..))
    {
        let span = Span::new(start, start + run.len());
        start = span.end;
        match run[0].split_once('-') {
            None if run[0] == "O" => root.push_words(span),
            Some(("B" | "I", slot)) if !slot.split('.').any(str::is_empty) => {
                if slot.split('.').count() >= MAX_DEPTH {
                    return Err(BracketError::TooDeep.into());
                }
                root.attach(&slot.split('.').collect::<Vec<_>>(), span);
            }
            _ => return Err(RowError::Tag(run[0].to_owned())),
        }
    }
    Ok(Tree { words, root })
}
