//! Word vectors in GloVe's or word2vec's text format: a word and its numbers on each line, the most
//! frequent word first, and in word2vec's after a line of two counts.

use std::collections::BTreeMap;
use std::fs::File;
use std::io::{BufRead, BufReader};
use std::path::Path;

use espalier_common::config::EncoderConfig;
use tch::Tensor;

use super::vocabulary::{UNKNOWN, Vocabulary};
use super::{SPREAD, TABLE, first_word_row};
use crate::ModelError;
use crate::weights::Weights;

/// Words that training lacks are kept from this many lines, so that the model knows them later.
const FREQUENT: usize = 50_000;

/// Adds the file's words to the empty `vocabulary`, and gives the table that they start.
pub(super) fn read(
    path: &Path,
    config: &EncoderConfig,
    training_words: &BTreeMap<String, u64>,
    vocabulary: &mut Vocabulary,
) -> Result<Weights, ModelError> {
    let file = File::open(path).map_err(|error| ModelError::in_file(path, error))?;
    let (width, mut values) = (config.embedding, Vec::new());
    let rows_before = first_word_row(config.spelling) + vocabulary.len();
    for (number, line) in (1..).zip(BufReader::new(file).lines()) {
        let fail = |problem: String| ModelError::at_line(path, number, problem);
        let line = line.map_err(|error| fail(format!("{error}; vectors must be a text file")))?;
        let mut cells = line.trim_start_matches('\u{FEFF}').split_ascii_whitespace();
        let Some(word) = cells.next().map(str::to_lowercase) else { continue };
        let wanted = number <= FREQUENT || training_words.contains_key(&word);
        if !wanted || vocabulary.get(&word).0 != UNKNOWN {
            continue;
        }
        let numbers = cells.map(|cell| cell.parse::<f32>().ok().filter(|it| it.is_finite()));
        let numbers: Vec<_> = numbers.collect();
        let is_header = values.is_empty() && numbers.len() == 1 && word.parse::<u64>().is_ok();
        // GloVe has a few entries of several words, which no single word can match.
        let is_phrase = numbers.len() > width && numbers[0].is_none();
        if is_header || is_phrase {
            continue;
        }
        if numbers.len() != width {
            let found = numbers.len();
            return Err(fail(format!(
                "the vector has {found} numbers, but model.encoder.embedding is {width}; \
                 make them agree"
            )));
        }
        let numbers: Option<Vec<_>> = numbers.into_iter().collect();
        values.extend(numbers.ok_or_else(|| fail("a value is not a finite number".to_owned()))?);
        vocabulary.add(word, 0);
    }
    if values.iter().all(|&value| value == 0.0) {
        return Err(ModelError::in_file(path, "there are no vectors in the file"));
    }

    // One learning rate suits all embeddings only if they are all of a size.
    let vectors = Tensor::from_slice(&values).view([-1, width as i64]);
    let vectors = &vectors * (f64::from(SPREAD) / vectors.square().mean(None).sqrt());
    let table = vectors.constant_pad_nd([0, 0, rows_before as i64, 0]);
    let tensors = [(format!("encoder.{TABLE}.weight"), table)].into();
    Ok(Weights { path: path.to_owned(), tensors })
}
