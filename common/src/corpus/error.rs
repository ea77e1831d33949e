//! What can be wrong with a corpus, and what to do about it.

use std::fmt;
use std::path::{Path, PathBuf};

use crate::limits::{LimitError, MAX_FILE_BYTES};
use crate::tree::{BracketError, NestingError};

/// A file in the wrong format has as many bad rows as lines.
const LISTED_ROWS: usize = 100;

/// Always the fault of the file or of a setting, and never of the program.
#[derive(Debug, thiserror::Error)]
pub struct CorpusError {
    pub path: PathBuf,
    pub problem: Problem,
}

#[derive(Debug)]
pub enum Problem {
    Io(std::io::Error),
    TooLarge,
    Encoding {
        line: usize,
    },
    Empty,
    Yaml(String),
    /// A folder that lacks one of the files of the BIO format.
    NotBio,
    /// The files of a BIO folder have so many lines.
    UnevenBio([usize; 3]),
    SeveralTreeColumns(Vec<String>),
    NoSuchColumn {
        wanted: String,
        columns: Vec<String>,
    },
    BadRows {
        rows: Vec<BadRow>,
        readable: usize,
    },
    /// A file of predictions has `found` rows, and its gold file `expected`.
    Unpaired {
        found: usize,
        gold: PathBuf,
        expected: usize,
    },
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct BadRow {
    pub line: usize,
    pub cause: RowError,
}

#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
pub enum RowError {
    #[error(transparent)]
    Brackets(#[from] BracketError),
    #[error(transparent)]
    Nesting(#[from] NestingError),
    #[error(transparent)]
    Limit(#[from] LimitError),
    #[error("the row has no tree; add one, or remove the row")]
    NoTree,
    #[error("the tree has {tree} where the utterance has {utterance}; give both the same words")]
    OtherWords { tree: String, utterance: String },
    #[error("the slot value {0:?} is not in the utterance; spell both alike")]
    ValueNotFound(String),
    #[error(
        "the row has {found} cells where others have {expected}; put double quotes around a cell that holds {separator:?}"
    )]
    ExtraCells { found: usize, expected: usize, separator: char },
    #[error("expected {expected} tab-separated columns, found {found}")]
    Columns { found: usize, expected: usize },
    #[error("there are {0} {1} but {2} {3}; each needs one")]
    Uneven(usize, &'static str, usize, &'static str),
    #[error("{0:?} is not a tag; expected O, B-slot or I-slot")]
    Tag(String),
    #[error("{0:?} is not the position of a word of the utterance")]
    Position(String),
    #[error("{0:?} is not a label; a label is one word")]
    Label(String),
    #[error(
        "the frame is broken at its token {0}; expected the form ROOT ( intent ( slot ( $slot ) ) )"
    )]
    Frame(usize),
    #[error("invalid JSON: {0}")]
    Json(String),
    #[error("an entity is not marked as [words](entity) or [words]{{\"entity\": \"name\"}}")]
    Entity,
    #[error("an item needs both `intent` and `examples`; check their spelling and indentation")]
    Section,
    #[error("the quotation mark on line {0} takes in this row too; close it, or double it")]
    Swallowed(usize),
    #[error(
        "this frame has no span tree, since its nodes share words or interleave; convert it to jsonl or frames"
    )]
    NoSpanTree,
}

impl From<serde_json::Error> for RowError {
    fn from(error: serde_json::Error) -> Self {
        // The parser sees one row, so its line numbers count from that row's start.
        Self::Json(error.to_string().replace("line 1 ", "").replace("at line", "at the row's line"))
    }
}

impl fmt::Display for CorpusError {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        const CHOOSE: &str = "choose one with `data.tree_column` or --tree-column";
        let path = self.path.display();
        match &self.problem {
            Problem::Io(error) => write!(out, "cannot read {path}: {error}; check the path"),
            Problem::TooLarge => write!(
                out,
                "{path} is larger than the limit of {} GiB; split it",
                MAX_FILE_BYTES >> 30
            ),
            Problem::Encoding { line } => {
                write!(
                    out,
                    "{path}:{line}: this is not UTF-8 text; save the file as UTF-8 (in a spreadsheet, \"CSV UTF-8\")"
                )
            }
            Problem::Empty => write!(
                out,
                "{path} is empty: it has no examples; give a file with at least one tree"
            ),
            Problem::Yaml(error) => write!(out, "{path} is not valid Rasa training data: {error}"),
            Problem::NotBio => write!(
                out,
                "{path} is a folder without seq.in, seq.out and label; name a corpus file instead"
            ),
            Problem::UnevenBio([words, tags, labels]) => {
                write!(
                    out,
                    "{path}: seq.in has {words} lines, seq.out {tags} and label {labels}; each example needs a line in all three"
                )
            }
            Problem::SeveralTreeColumns(columns) => {
                write!(out, "{path} has trees in the columns {}; {CHOOSE}", columns.join(" and "))
            }
            Problem::NoSuchColumn { wanted, columns } => {
                write!(
                    out,
                    "{path} has no column {wanted:?}, only {}; {CHOOSE}",
                    columns.join(", ")
                )
            }
            Problem::Unpaired { found, gold, expected } => write!(
                out,
                "{path} has {found} predictions but {} has {expected} rows; give one line for each row, an empty one where there is no parse",
                gold.display()
            ),
            Problem::BadRows { rows, readable } => {
                writeln!(out, "{path} has {}:\n{}", count(rows), list(&self.path, rows))?;
                match (readable, rows.len()) {
                    (0, _) => write!(
                        out,
                        "No row can be read. Correct them; docs/data.md describes the formats."
                    ),
                    (_, bad) => write!(
                        out,
                        "Correct them, or leave them out with `data.skip_bad_rows: {bad}` or --skip-bad-rows {bad}."
                    ),
                }
            }
        }
    }
}

pub(super) fn count(rows: &[BadRow]) -> String {
    format!("{} bad row{}", rows.len(), if rows.len() == 1 { "" } else { "s" })
}

/// One `file:line: cause` a line.
pub(super) fn list(path: &Path, rows: &[BadRow]) -> String {
    let listed = rows
        .iter()
        .take(LISTED_ROWS)
        .map(|row| format!("  {}:{}: {}", path.display(), row.line, row.cause));
    let rest =
        (rows.len() > LISTED_ROWS).then(|| format!("  and {} more", rows.len() - LISTED_ROWS));
    listed.chain(rest).collect::<Vec<_>>().join("\n")
}
