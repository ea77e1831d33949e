//! What a corpus holds, and what in it will cost accuracy or flatter a score.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::fmt;

use crate::corpus::{Corpus, Example};

/// A label with fewer nodes than this is hard to learn.
const RARE_BELOW: usize = 5;
const CASES_SHOWN: usize = 10;

/// One file, by itself and against the files before it. It prints as `espalier check` shows it.
pub struct Review<'a> {
    corpus: &'a Corpus,
    labels: BTreeMap<&'a str, LabelUse>,
    pub findings: Vec<Finding>,
}

pub struct Finding {
    pub what: String,
    /// Each starts with the line that it is on.
    pub cases: Vec<String>,
}

struct LabelUse {
    nodes: usize,
    first_line: usize,
}

impl<'a> Review<'a> {
    /// The first of the `earlier` files is taken to be the one to train on.
    pub fn new(corpus: &'a Corpus, earlier: &[Corpus]) -> Self {
        let mut review = Self { corpus, labels: labels(corpus), findings: Vec::new() };
        match earlier.first() {
            None => review.find_rare_labels(),
            Some(first) => review.find_new_labels(first),
        }
        review.find_labels_that_differ_in_case();
        review.find_repeats();
        review.find_rows("rows with empty nodes, which cover no words", |example| {
            example.tree.is_span_tree()
                && example.tree.root.nodes().any(|node| node.children.is_empty())
        });
        review.find_stray_frames();
        for other in earlier {
            let known: HashSet<&[String]> =
                other.examples.iter().map(|example| example.tree.words.as_slice()).collect();
            let what = format!("overlap, rows whose utterance is also in {}", other.path.display());
            review.find_rows(&what, |example| known.contains(example.tree.words.as_slice()));
        }
        review
    }

    fn find_rare_labels(&mut self) {
        self.find_labels(&format!("rare labels, used fewer than {RARE_BELOW} times"), |_, used| {
            used.nodes < RARE_BELOW
        });
    }

    fn find_new_labels(&mut self, first: &Corpus) {
        let known = labels(first);
        self.find_labels(&format!("labels that {} lacks", first.path.display()), |label, _| {
            !known.contains_key(label)
        });
    }

    fn find_labels_that_differ_in_case(&mut self) {
        let mut spellings: HashMap<String, usize> = HashMap::new();
        self.labels
            .keys()
            .for_each(|label| *spellings.entry(label.to_lowercase()).or_default() += 1);
        self.find_labels("labels that differ only in case", |label, _| {
            spellings[&label.to_lowercase()] > 1
        });
    }

    fn find_stray_frames(&mut self) {
        let is_frame = |example: &Example| !example.tree.is_span_tree();
        if !self.corpus.is_of_frames() {
            self.find_rows("rows whose tree leaves out words of the utterance", is_frame);
        }
    }

    fn find_repeats(&mut self) {
        let mut first_of_utterance = HashMap::new();
        let mut first_of_tree = HashMap::new();
        let (mut duplicates, mut conflicts) = (Vec::new(), Vec::new());
        for example @ Example { text, tree, line } in &self.corpus.examples {
            let first = *first_of_utterance.entry(&tree.words).or_insert(example);
            let same = *first_of_tree.entry(tree).or_insert(example);
            if !std::ptr::eq(same, example) {
                duplicates.push(format!("line {line} repeats line {}: {text:?}", same.line));
            } else if !std::ptr::eq(first, example) {
                conflicts.push(format!("line {line} disagrees with line {}: {text:?}", first.line));
            }
        }
        self.report("duplicate rows", duplicates);
        self.report("conflicts, one utterance with two trees", conflicts);
    }

    fn find_labels(&mut self, what: &str, is_case: impl Fn(&str, &LabelUse) -> bool) {
        let cases = self.labels.iter().filter(|(label, used)| is_case(label, used));
        let cases = cases.map(|(label, used)| {
            format!("line {}: {} ({} in all)", used.first_line, label.escape_debug(), used.nodes)
        });
        self.report(what, cases.collect());
    }

    fn find_rows(&mut self, what: &str, is_case: impl Fn(&Example) -> bool) {
        let cases = self.corpus.examples.iter().filter(|example| is_case(example));
        self.report(
            what,
            cases.map(|example| format!("line {}: {:?}", example.line, example.text)).collect(),
        );
    }

    fn report(&mut self, what: &str, cases: Vec<String>) {
        self.findings.push(Finding { what: what.to_owned(), cases });
    }
}

fn labels(corpus: &Corpus) -> BTreeMap<&str, LabelUse> {
    let mut labels = BTreeMap::new();
    for example in &corpus.examples {
        for node in example.tree.root.nodes() {
            labels
                .entry(node.label.as_str())
                .or_insert(LabelUse { nodes: 0, first_line: example.line })
                .nodes += 1;
        }
    }
    labels
}

impl fmt::Display for Review<'_> {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        let trees = || self.corpus.examples.iter().map(|example| &example.tree);
        let kind = match trees().filter(|tree| !tree.is_span_tree()).count() {
            0 => "all span trees".to_owned(),
            frames => format!("{frames} of them frames, which need `model.kind: frame` or `flat`"),
        };
        let roots: HashSet<&str> = trees().map(|tree| tree.root.label.as_str()).collect();
        writeln!(out, "{}", self.corpus.path.display())?;
        writeln!(out, "  examples: {}, {kind}", trees().len())?;
        writeln!(out, "  bad rows: {}", self.corpus.skipped.len())?;
        writeln!(out, "  labels: {}, {} of them at the root", self.labels.len(), roots.len())?;
        writeln!(
            out,
            "  length in words: {}",
            spread(trees().map(|tree| tree.words.len()).collect())
        )?;
        writeln!(
            out,
            "  depth in nodes: {}",
            spread(trees().map(|tree| tree.root.depth()).collect())
        )?;
        for Finding { what, cases } in &self.findings {
            writeln!(out, "  {what}: {}", cases.len())?;
            cases.iter().take(CASES_SHOWN).try_for_each(|case| writeln!(out, "      {case}"))?;
            if cases.len() > CASES_SHOWN {
                writeln!(out, "      and {} more", cases.len() - CASES_SHOWN)?;
            }
        }
        Ok(())
    }
}

/// A corpus has at least one example, so `values` is not empty.
fn spread(mut values: Vec<usize>) -> String {
    values.sort_unstable();
    let mean = values.iter().sum::<usize>() as f64 / values.len() as f64;
    format!(
        "{} to {}, median {}, mean {mean:.1}",
        values[0],
        values[values.len() - 1],
        values[values.len() / 2]
    )
}
