use std::fs;
use std::path::Path;

use espalier_common::corpus::{Corpus, ReadOptions, read_predictions};
use espalier_common::limits::{MAX_LINE_BYTES, MAX_WORDS};
use espalier_common::metrics::Scores;
use fastrand::Rng;
use tempfile::TempDir;

use crate::formats::{ATIS_FRAMES, JSON_LIST, MTOP, PIZZA, RASA, TOP, TOPV2, TREES};
use crate::{assert_mentions, assert_refused, read, read_with, skipping};

const FAULTY: &str = "text,tree
fine,[IN:A fine ]
open,[IN:A [SL:B open ]
no tree,
slot,[SL:B slot ]
one thing,[IN:A one think ]
a, b,[IN:A a , b ]
good,[IN:A good ]
";

#[test]
fn bad_rows_are_listed_together_with_line_cause_and_remedy() {
    assert_refused(
        FAULTY,
        &[
            "5 bad rows",
            "corpus:3: [IN:A is never closed",
            "corpus:4: the row has no tree",
            "corpus:5: the root is the slot",
            "corpus:6: the tree has \"think\" where the utterance has \"thing\"",
            "corpus:7: the row has 4 cells where others have 2",
            "`data.skip_bad_rows: 5`",
        ],
    );
}

#[test]
fn bad_rows_are_tolerated_up_to_a_count_and_still_reported() {
    assert!(read_with(FAULTY, &skipping(4)).is_err());
    let corpus = read_with(FAULTY, &skipping(5)).unwrap();
    assert_eq!((corpus.examples.len(), corpus.rows()), (2, 7));
    assert_mentions(corpus.skipped_warning().unwrap(), &["skipped 5 bad rows", "corpus:7:"]);
}

#[test]
fn a_broken_first_row_is_not_taken_for_a_header() {
    assert_refused("[IN:A open\n[IN:A x ]\n", &["corpus:1: [IN:A is never closed"]);
    assert_refused("hi\tIN:A hi ]\nho\t[IN:A ho ]\n", &["corpus:1: expected a tree"]);
    assert_refused("hi\t\nho\t[IN:A ho ]\n", &["corpus:1: the row has no tree"]);
    assert_refused("a latte,TODO\nho,[IN:A ho ]\n", &["corpus:1: expected a tree"]);
    assert_refused("it is one long row,x\nHi,TODO\nho,[IN:A ho ]\n", &["corpus:1:", "corpus:2:"]);
}

#[test]
fn every_row_that_an_open_quotation_mark_swallows_is_a_bad_row() {
    let top = "\"a, b\",\"[IN:A a , b ]\"\n".repeat(9);
    let file = format!("{top}\"oops,[IN:A oops ]\nc,[IN:A c ]\n\nd,[IN:A d ]\n");
    assert_refused(file, &["3 bad rows", "corpus:11: the quotation mark on line 10", "corpus:13:"]);
}

#[test]
fn an_utterance_that_its_tree_misspells_is_reported_whatever_its_column_is_called() {
    let file =
        "id,phrase,gold\n1,play some jazz,[IN:P play [SL:G jaz ] ]\n2,stop it,[IN:S stop ]\n";
    assert_refused(file, &["corpus:2: the tree has \"jaz\"", "corpus:3:"]);
}

#[test]
fn slips_in_rasa_data_are_bad_rows() {
    let with = |item: &str| format!("nlu:\n- intent: a\n  examples: |\n    - hi\n- {item}\n");
    for keys in ["intnet: b\n  examples", "intent: b\n  exmples"] {
        assert_refused(with(&format!("{keys}: |\n    - ho")), &["corpus:5: an item needs"]);
    }
    for entity in ["[ten(sum)", "[ten] (sum)", "ten](sum)"] {
        let item = format!("intent: b\n  examples: |\n    - pay {entity}");
        assert_refused(with(&item), &["corpus:7: an entity is not marked"]);
    }
    assert_eq!(read(with("lookup: b\n  examples: |\n    - ho")).examples.len(), 1);
}

#[test]
fn a_file_without_examples_is_refused_however_many_rows_may_be_skipped() {
    for empty in ["", "\n \n", "text,tree\n", "nlu:\n"] {
        assert_mentions(read_with(empty, &skipping(9)).unwrap_err(), &["corpus is empty"]);
    }
    assert_mentions(read_with("just words\n", &skipping(9)).unwrap_err(), &["No row can be read"]);
    let missing = Corpus::read(Path::new("no/such.tsv"), &ReadOptions::default());
    assert_mentions(missing.unwrap_err(), &["cannot read no/such.tsv"]);
}

#[test]
fn a_row_past_a_limit_is_a_bad_row() {
    let with = |words: String| format!("{TREES}[IN:A {words} ]\n");
    assert_eq!(read(with("x ".repeat(MAX_WORDS))).examples.len(), 3);
    assert_refused(with("x ".repeat(MAX_WORDS + 1)), &["corpus:3: 257 words are more than"]);
    assert_refused(with("x".repeat(MAX_LINE_BYTES)), &["corpus:3:", "limit of 65536 bytes"]);
    assert_refused(with(String::new()), &["corpus:3: there are no words"]);
}

/// Deletes, repeats and overwrites bytes, mostly with ones that mean something in a format.
fn damage(text: &str, rng: &mut Rng) -> Vec<u8> {
    const SYNTAX: &[u8] = b"[](){}\"\\,;\t\n :-.$|079BIO";
    let mut bytes = text.as_bytes().to_vec();
    for _ in 0..rng.usize(..4) {
        let start = rng.usize(..=bytes.len());
        let range = start..bytes.len().min(start + rng.usize(..6));
        let replacement = match rng.usize(..10) {
            0 => vec![rng.u8(..)],
            1 => ["é", "İ", "\u{a0}", "\u{feff}", "東"][rng.usize(..5)].into(),
            2 | 3 => bytes[range.clone()].repeat(rng.usize(..3)),
            _ => vec![SYNTAX[rng.usize(..SYNTAX.len())]],
        };
        bytes.splice(range, replacement);
    }
    bytes
}

/// Whatever is read must be safe to use, too.
fn read_and_use(path: &Path) -> usize {
    let corpus = match Corpus::read(path, &skipping(usize::MAX)) {
        Ok(corpus) => corpus,
        Err(error) => {
            assert_mentions(error, &[path.to_str().unwrap()]);
            return 0;
        }
    };
    let trees = || corpus.examples.iter().map(|example| &example.tree);
    for tree in trees() {
        assert!(tree.is_valid() && !tree.words.is_empty());
        assert!(tree.words.iter().all(|word| word.split_whitespace().eq([word])), "{tree:?}");
        assert!(tree.root.leaves().all(|leaf| !leaf.is_empty() && leaf.end <= tree.words.len()));
    }
    assert_eq!(Scores::new(trees().zip(trees().map(Some)), 0).exact_match, 1.0);
    if let Ok(predictions) = read_predictions(path, &corpus) {
        assert_eq!(predictions.len(), corpus.examples.len());
    }
    corpus.examples.len()
}

#[test]
fn no_bytes_make_a_reader_panic() {
    let folder = TempDir::new().unwrap();
    let file = folder.path().join("corpus");
    let frames = read(ATIS_FRAMES).examples[0].to_json();
    let mut rng = Rng::with_seed(6);
    for clean in [TREES, TOP, TOPV2, PIZZA, MTOP, ATIS_FRAMES, RASA, JSON_LIST, FAULTY, &frames] {
        let mut survivors = 0;
        for _ in 0..400 {
            fs::write(&file, damage(clean, &mut rng)).unwrap();
            survivors += read_and_use(&file);
        }
        assert!(survivors > 100, "too little is read to test anything: {clean}");
    }
    for _ in 0..400 {
        fs::write(&file, Vec::from_iter((0..rng.usize(..40)).map(|_| rng.u8(..)))).unwrap();
        read_and_use(&file);
        let bio = [("seq.in", "to el paso"), ("seq.out", "O B-to.city I-to.city"), ("label", "go")];
        for (name, clean) in bio {
            fs::write(folder.path().join(name), damage(clean, &mut rng)).unwrap();
        }
        read_and_use(folder.path());
    }
}
