//! MTOP (Li et al. 2021): eight columns, with a decoupled tree that holds slot values only.

use serde::Deserialize;

use super::{RowError, utterance};
use crate::tree::{Span, Tree};

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Tokens {
    tokens: Vec<String>,
    token_spans: Vec<TokenSpan>,
}

#[derive(Deserialize)]
struct TokenSpan {
    start: usize,
}

pub(super) fn is_row(line: &str) -> bool {
    line.split('\t').nth(7).is_some_and(|cell| cell.starts_with('{') && cell.contains("tokenSpans"))
}

pub(super) fn read_row(line: &str) -> Result<(String, Tree), RowError> {
    let cells: Vec<&str> = line.trim_end().split('\t').collect();
    let [_id, _intent, slots, text, _domain, _locale, tree, tokens] = cells[..] else {
        return Err(RowError::Columns { found: cells.len(), expected: 8 });
    };
    let Tokens { tokens, token_spans } = serde_json::from_str(tokens)?;
    if tokens.len() != token_spans.len() {
        return Err(RowError::Uneven(tokens.len(), "tokens", token_spans.len(), "token spans"));
    }
    let (words, starts): (Vec<String>, Vec<usize>) = (tokens.iter().zip(&token_spans))
        .flat_map(|(token, span)| {
            token.split_whitespace().map(|word| (word.to_owned(), span.start))
        })
        .unzip();
    // The offsets of the outermost slots, as in `5:13:SL:CONTACT`, tell apart a value's occurrences.
    let offsets = |slot: &str| {
        let mut numbers = slot.split(':').map(str::parse::<usize>);
        Some(numbers.next()?.ok()?..numbers.next()?.ok()?)
    };
    let slots: Vec<_> = slots.split(',').filter_map(offsets).collect();
    let in_a_slot = |place: Span| slots.iter().any(|slot| slot.contains(&starts[place.start]));
    Ok((text.to_owned(), utterance::align(tree.parse()?, words, in_a_slot)?))
}
