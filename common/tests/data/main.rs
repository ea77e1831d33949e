//! Trees, the tokeniser, the readers, the metrics and the demo corpus.

mod bad_input;
mod check;
mod demo;
mod formats;
mod metrics;
mod spreadsheets;
mod text;
mod tree;

use std::fs;

use espalier_common::corpus::{Corpus, CorpusError, ReadOptions};
use espalier_common::tree::Tree;
use tempfile::TempDir;

fn tree(brackets: &str) -> Tree {
    brackets.parse().unwrap()
}

/// Reads the bytes from a file whose name says nothing of their format.
fn read_with(content: impl AsRef<[u8]>, options: &ReadOptions) -> Result<Corpus, CorpusError> {
    let folder = TempDir::new().unwrap();
    let path = folder.path().join("corpus");
    fs::write(&path, content).unwrap();
    Corpus::read(&path, options)
}

#[track_caller]
fn read(content: impl AsRef<[u8]>) -> Corpus {
    match read_with(content, &ReadOptions::default()) {
        Ok(corpus) => corpus,
        Err(error) => panic!("{error}"),
    }
}

fn skipping(skip_bad_rows: usize) -> ReadOptions {
    ReadOptions { skip_bad_rows, tree_column: None }
}

fn printed(corpus: &Corpus) -> Vec<String> {
    corpus.examples.iter().map(|example| example.tree.to_string()).collect()
}

#[track_caller]
fn assert_mentions(message: impl ToString, parts: &[&str]) {
    let message = message.to_string();
    for part in parts {
        assert!(message.contains(part), "{part:?} is not in:\n{message}");
    }
}

#[track_caller]
fn assert_refused(content: impl AsRef<[u8]>, parts: &[&str]) {
    assert_mentions(read_with(content, &ReadOptions::default()).unwrap_err(), parts);
}
