//! Reads a corpus in any supported format, which it tells from the content. `docs/data.md` describes them.

mod atis_frames;
mod bio;
mod columns;
mod error;
mod json_lines;
mod mtop;
mod predictions;
mod rasa;
mod table;
mod utterance;

use std::fs::File;
use std::io::Read;
use std::path::{Path, PathBuf};

use crate::limits::{self, MAX_FILE_BYTES};
use crate::tree::{Tree, are_mostly_frames};
pub use error::{BadRow, CorpusError, Problem, RowError};
pub use predictions::read_predictions;

/// How many rows at the top of a file decide its format and its columns.
const SAMPLE_ROWS: usize = 100;

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Example {
    /// The utterance as the file has it, or else the tree's words joined by spaces.
    pub text: String,
    pub tree: Tree,
    /// Counts from 1.
    pub line: usize,
}

impl Example {
    /// An example that has no raw text.
    pub fn of_tree(tree: Tree, line: usize) -> Self {
        Self { text: tree.words.join(" "), tree, line }
    }
}

#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct ReadOptions {
    /// How many unreadable rows a file may have.
    pub skip_bad_rows: usize,
    /// The name of the column or JSON key that holds the tree, or its number, counting from 1.
    pub tree_column: Option<String>,
}

/// The rows of one file. There is at least one example, and every tree is valid and within the limits.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Corpus {
    pub path: PathBuf,
    pub examples: Vec<Example>,
    /// The bad rows that were tolerated. Whoever reads a corpus reports them: see [`Corpus::skipped_warning`].
    pub skipped: Vec<BadRow>,
}

/// What a format's reader makes of one row.
type Row = Result<Example, BadRow>;

impl Corpus {
    pub fn read(path: &Path, options: &ReadOptions) -> Result<Self, CorpusError> {
        Self::read_checked(path, options, |tree| Ok(limits::check_words(tree.words.len())?))
    }

    /// For trees that no model will see, which may have no words, as a printed frame without slots has none.
    pub fn read_for_scoring(path: &Path, options: &ReadOptions) -> Result<Self, CorpusError> {
        Self::read_checked(path, options, |_| Ok(()))
    }

    /// How many rows the file has, the skipped ones included.
    pub fn rows(&self) -> usize {
        self.examples.len() + self.skipped.len()
    }

    /// Lists the rows that were skipped, if any were.
    pub fn skipped_warning(&self) -> Option<String> {
        let list = error::list(&self.path, &self.skipped);
        (!self.skipped.is_empty())
            .then(|| format!("skipped {}:\n{list}", error::count(&self.skipped)))
    }

    pub fn is_of_frames(&self) -> bool {
        are_mostly_frames(self.examples.iter().map(|example| &example.tree))
    }

    /// The line of the first tree that `matches`, and how many do.
    pub fn first_of(&self, matches: impl Fn(&Tree) -> bool) -> Option<(usize, usize)> {
        let mut found = self.examples.iter().filter(|example| matches(&example.tree));
        Some((found.next()?.line, 1 + found.count()))
    }

    /// In a corpus of span trees, says which rows are not.
    pub fn stray_frames_notice(&self) -> Option<String> {
        let (line, rows) =
            self.first_of(|it| !it.is_span_tree()).filter(|_| !self.is_of_frames())?;
        Some(format!(
            "{}:{line}: in {rows} row(s), the first on this line, the tree leaves out words of the \
             utterance",
            self.path.display()
        ))
    }

    /// Fails, listing the skipped rows, if there are more than `tolerated`.
    pub fn check_bad_rows(&self, tolerated: usize) -> Result<(), CorpusError> {
        if self.skipped.len() <= tolerated {
            return Ok(());
        }
        let problem =
            Problem::BadRows { rows: self.skipped.clone(), readable: self.examples.len() };
        Err(CorpusError { path: self.path.clone(), problem })
    }

    fn read_checked(
        path: &Path,
        options: &ReadOptions,
        check: impl Fn(&Tree) -> Result<(), RowError>,
    ) -> Result<Self, CorpusError> {
        let fail = |problem| CorpusError { path: path.to_owned(), problem };
        let rows = if path.is_dir() {
            bio::read(path)?
        } else {
            read_rows(&read_text(path)?, options.tree_column.as_deref()).map_err(fail)?
        };
        let (mut examples, mut skipped) = (Vec::with_capacity(rows.len()), Vec::new());
        for row in rows {
            let checked = row.and_then(|example| {
                let fault = check(&example.tree).and_then(|()| Ok(example.tree.validate()?));
                fault.map_err(|cause| BadRow { line: example.line, cause }).map(|()| example)
            });
            match checked {
                Ok(example) => examples.push(example),
                Err(bad) => skipped.push(bad),
            }
        }
        let corpus = Self { path: path.to_owned(), examples, skipped };
        corpus.check_bad_rows(if corpus.examples.is_empty() {
            0
        } else {
            options.skip_bad_rows
        })?;
        if corpus.examples.is_empty() { Err(fail(Problem::Empty)) } else { Ok(corpus) }
    }
}

fn read_rows(text: &str, tree_column: Option<&str>) -> Result<Vec<Row>, Problem> {
    let sample: Vec<&str> = lines(text).take(SAMPLE_ROWS).map(|(_, line)| line).collect();
    let mostly = |is_format: fn(&str) -> bool| {
        2 * sample.iter().filter(|line| is_format(line)).count() >= sample.len()
    };
    if rasa::is_rasa(text) {
        rasa::read(text)
    } else if let Some(items) = json_lines::list_items(text) {
        json_lines::read(items, tree_column)
    } else if mostly(atis_frames::is_row) {
        Ok(read_lines(lines(text), atis_frames::read_row))
    } else if mostly(mtop::is_row) {
        Ok(read_lines(lines(text), mtop::read_row))
    } else if mostly(json_lines::is_row) {
        json_lines::read(lines(text).collect(), tree_column)
    } else {
        table::read(text, tree_column)
    }
}

/// Reads a format that has one row a line.
fn read_lines<'a>(
    lines: impl IntoIterator<Item = (usize, &'a str)>,
    read_row: impl Fn(&str) -> Result<(String, Tree), RowError>,
) -> Vec<Row> {
    lines
        .into_iter()
        .map(|(line, content)| row(line, content.len(), || read_row(content)))
        .collect()
}

/// The lines that are not blank, with their numbers.
fn lines(text: &str) -> impl Iterator<Item = (usize, &str)> {
    (1..).zip(text.lines()).filter(|(_, line)| !line.trim().is_empty())
}

/// Reads the text and the tree of a row that is `bytes` long, unless that is past the limit.
fn row(line: usize, bytes: usize, read: impl FnOnce() -> Result<(String, Tree), RowError>) -> Row {
    let read = limits::check_bytes(bytes).map_err(RowError::from).and_then(|()| read());
    read.map(|(text, tree)| Example { text, tree, line }).map_err(|cause| BadRow { line, cause })
}

/// A file's text, with `\n` at the end of its lines. It is UTF-8 unless a byte-order mark says UTF-16.
fn read_text(path: &Path) -> Result<String, CorpusError> {
    let fail = |problem| CorpusError { path: path.to_owned(), problem };
    let file = File::open(path).map_err(|error| fail(Problem::Io(error)))?;
    let stated_size = file.metadata().map_or(0, |metadata| metadata.len());
    if stated_size > MAX_FILE_BYTES as u64 {
        return Err(fail(Problem::TooLarge));
    }
    let mut bytes = Vec::with_capacity(stated_size as usize);
    // A pipe states no size.
    if file
        .take(MAX_FILE_BYTES as u64 + 1)
        .read_to_end(&mut bytes)
        .map_err(|error| fail(Problem::Io(error)))?
        > MAX_FILE_BYTES
    {
        return Err(fail(Problem::TooLarge));
    }
    let (text, _, malformed) = encoding_rs::UTF_8.decode(&bytes);
    let text = if text.contains('\r') {
        text.replace("\r\n", "\n").replace('\r', "\n")
    } else {
        text.into_owned()
    };
    match text.find(|c| c == '\0' || (malformed && c == char::REPLACEMENT_CHARACTER)) {
        Some(at) => Err(fail(Problem::Encoding { line: 1 + text[..at].matches('\n').count() })),
        None => Ok(text),
    }
}
