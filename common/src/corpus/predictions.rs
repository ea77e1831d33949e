//! A file of predictions, as `espalier parse` or another parser writes it, and which gold row each one answers.

use std::path::Path;

use super::{Corpus, CorpusError, Problem, ReadOptions, json_lines, read_text};
use crate::tree::Tree;

/// None stands for a row that is blank or has no readable tree.
type Predictions = Vec<Option<Tree>>;

/// One entry for each of `gold`'s examples.
///
/// The file has a line for each row of `gold`: a tree in brackets, tab-separated cells of which the
/// last is one, or a JSON object with a `tree`. Or it is a corpus in any format, with as many rows.
pub fn read_predictions(path: &Path, gold: &Corpus) -> Result<Predictions, CorpusError> {
    let text = if path.is_dir() { String::new() } else { read_text(path)? };
    let lines: Predictions = text.lines().map(read_line).collect();
    let mut found = lines.len();
    let by_line = pair_up(lines, gold);
    if by_line.iter().flatten().any(Option::is_some) {
        return Ok(by_line.unwrap_or_default());
    }
    let by_row = read_rows(path).and_then(|rows| {
        found = rows.len();
        pair_up(rows, gold)
    });
    by_row.or(by_line).ok_or_else(|| CorpusError {
        path: path.to_owned(),
        problem: Problem::Unpaired { found, gold: gold.path.clone(), expected: gold.rows() },
    })
}

fn read_line(line: &str) -> Option<Tree> {
    if json_lines::is_row(line) {
        serde_json::from_str::<serde_json::Value>(line).ok()?["tree"].as_str()?.parse().ok()
    } else {
        line.parse().or_else(|_| line.trim_end().rsplit('\t').next().unwrap_or(line).parse()).ok()
    }
}

fn read_rows(path: &Path) -> Option<Predictions> {
    let lenient = ReadOptions { skip_bad_rows: usize::MAX, tree_column: None };
    let Corpus { examples, skipped, .. } = Corpus::read_for_scoring(path, &lenient).ok()?;
    let readable = examples.into_iter().map(|example| (example.line, Some(example.tree)));
    let mut rows: Vec<_> = readable.chain(skipped.iter().map(|row| (row.line, None))).collect();
    rows.sort_by_key(|&(line, _)| line);
    Some(rows.into_iter().map(|(_, tree)| tree).collect())
}

/// The predictions may answer every row of the gold file, or the readable ones alone.
fn pair_up(mut predictions: Predictions, gold: &Corpus) -> Option<Predictions> {
    let answers =
        |rows| predictions.get(rows..).is_some_and(|surplus| surplus.iter().all(Option::is_none));
    let skipped = match (answers(gold.rows()), answers(gold.examples.len())) {
        (true, _) => gold.skipped.as_slice(),
        (false, true) => &[],
        (false, false) => return None,
    };
    let paired = gold.examples.iter().enumerate().map(|(index, example)| {
        predictions[index + skipped.partition_point(|row| row.line < example.line)].take()
    });
    Some(paired.collect())
}
