//! Finds, from the first rows of a table, which column holds the tree and which the utterance.

use super::{Problem, RowError, utterance};
use crate::text::Tokenizer;
use crate::tree::Tree;

const TEXT_NAMES: [&str; 9] = [
    "text",
    "utterance",
    "raw_utterance",
    "sentence",
    "query",
    "request",
    "input",
    "source",
    "src",
];
const TREE_NAMES: [&str; 9] = [
    "tree",
    "parse",
    "semantic_parse",
    "seqlogical",
    "top",
    "frame",
    "annotation",
    "target",
    "output",
];

pub(super) struct Columns {
    pub tree: usize,
    pub text: Option<usize>,
}

impl Columns {
    /// `names` is empty for a table without a header.
    pub fn choose(
        names: &[String],
        sample: &[Vec<String>],
        wanted: Option<&str>,
    ) -> Result<Self, Problem> {
        let width = sample.iter().map(Vec::len).chain([names.len(), 1]).max().unwrap_or(1);
        let table = Sample { names, rows: sample, width };
        let tree = match wanted {
            Some(wanted) if width > 1 => table.find(wanted)?,
            _ => table.tree_column()?,
        };
        Ok(Self { tree, text: table.text_column(tree) })
    }

    pub fn read<'a>(
        &self,
        cell: impl Fn(usize) -> Option<&'a str>,
    ) -> Result<(String, Tree), RowError> {
        let tree =
            cell(self.tree).filter(|tree| !tree.trim().is_empty()).ok_or(RowError::NoTree)?;
        utterance::join(self.text.and_then(cell).unwrap_or_default(), tree.parse()?)
    }
}

/// 2 for a tree, 1 for what starts like one, and 0 for anything else.
pub(super) fn likeness_to_tree(cell: &str) -> usize {
    usize::from(cell.trim_start().starts_with(['[', '(']))
        + usize::from(cell.parse::<Tree>().is_ok())
}

/// Whether `text` has half of the tree's words, and so is most likely its utterance, however the two differ.
fn shares_words(tree: &Tree, text: &str) -> bool {
    let words = Tokenizer::default().words(&text.to_lowercase());
    let shared = tree.words.iter().filter(|word| words.contains(&word.to_lowercase()));
    2 * shared.count() >= tree.words.len()
}

/// Whether headers commonly call an utterance or a tree so.
pub(super) fn is_known_name(name: &str) -> bool {
    TEXT_NAMES.iter().chain(&TREE_NAMES).any(|known| is_named(name, known))
}

/// Ignores case, the choice of space or underscore, and a prefix such as that of PIZZA's `dev.TOP`.
fn is_named(name: &str, wanted: &str) -> bool {
    let [name, wanted] =
        [name, wanted].map(|name| name.trim().to_lowercase().replace([' ', '-'], "_"));
    name == wanted || name.rsplit('.').next() == Some(&wanted)
}

struct Sample<'a> {
    names: &'a [String],
    rows: &'a [Vec<String>],
    width: usize,
}

impl Sample<'_> {
    fn find(&self, wanted: &str) -> Result<usize, Problem> {
        let numbered = wanted
            .parse()
            .ok()
            .filter(|number| (1..=self.width).contains(number))
            .map(|number: usize| number - 1);
        self.names.iter().position(|name| is_named(name, wanted)).or(numbered).ok_or_else(|| {
            Problem::NoSuchColumn {
                wanted: wanted.to_owned(),
                columns: (0..self.width).map(|column| self.describe(column)).collect(),
            }
        })
    }

    fn tree_column(&self) -> Result<usize, Problem> {
        let likeness = |column: usize| {
            self.rows
                .iter()
                .filter_map(|row| row.get(column))
                .map(|cell: &String| likeness_to_tree(cell))
                .sum()
        };
        let likeness: Vec<usize> = (0..self.width).map(likeness).collect();
        let best = likeness.iter().copied().max().unwrap_or(0);
        if best == 0 {
            return Ok(self.named(&TREE_NAMES).next().unwrap_or(self.width - 1));
        }
        let candidates: Vec<usize> =
            (0..self.width).filter(|&column| 2 * likeness[column] > best).collect();
        let spelling: Vec<usize> = candidates
            .iter()
            .copied()
            .filter(|&tree| self.column_that(tree, utterance::spells).is_some())
            .collect();
        match (candidates.as_slice(), spelling.as_slice()) {
            ([only], _) | (_, [only]) => Ok(*only),
            _ => Err(Problem::SeveralTreeColumns(
                candidates.iter().map(|&column| self.describe(column)).collect(),
            )),
        }
    }

    fn text_column(&self, tree: usize) -> Option<usize> {
        let holds_values = |tree: &Tree, text: &str| {
            !text.trim().is_empty() && utterance::join(text, tree.clone()).is_ok()
        };
        let named = || self.named(&TEXT_NAMES).find(|&column| column != tree);
        self.column_that(tree, utterance::spells)
            .or_else(|| self.column_that(tree, holds_values))
            .or_else(named)
            .or_else(|| self.column_that(tree, shares_words))
    }

    /// The first column, and rather one with an utterance's name, whose cells fit at least half of the trees.
    fn column_that(&self, tree_column: usize, fits: impl Fn(&Tree, &str) -> bool) -> Option<usize> {
        let trees = self
            .rows
            .iter()
            .filter_map(|row| Some((row, row.get(tree_column)?.parse::<Tree>().ok()?)));
        let trees: Vec<_> = trees.filter(|(_, tree)| !tree.words.is_empty()).collect();
        self.named(&TEXT_NAMES).chain(0..self.width).find(|&column| {
            let is_fit = |row: &[String], tree| {
                row.get(column).is_some_and(|cell| likeness_to_tree(cell) < 2 && fits(tree, cell))
            };
            let fitting = trees.iter().filter(|(row, tree)| is_fit(row, tree)).count();
            fitting > 0 && 2 * fitting >= trees.len()
        })
    }

    fn named(&self, known: &[&str]) -> impl Iterator<Item = usize> {
        (0..self.names.len())
            .filter(|&column| known.iter().any(|known| is_named(&self.names[column], known)))
    }

    fn describe(&self, column: usize) -> String {
        self.names
            .get(column)
            .map_or_else(|| (column + 1).to_string(), |name| format!("{:?}", name.trim()))
    }
}
