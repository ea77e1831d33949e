//! Node logits on their way from the device to the chart decoder.

use std::iter::zip;

use espalier_common::chart::{self, BatchScores, Grammar, GroupMaxima, NodeScores};
use espalier_common::tree::Span;
use espalier_torch_ext::{IndexBuffer, SequenceLayout, SpanLayout, on_host, upload_indices};
use tch::Tensor;

/// Selects `rows` of `matrix`.
pub(super) fn select_rows(matrix: &Tensor, rows: impl IntoIterator<Item = usize>) -> Tensor {
    matrix.index_select(0, &upload_indices(rows, matrix.device()))
}

/// Returns `matrix`, which has a row for each row of `spans`, without padding and in the order of
/// [`chart::spans`]; and each sentence's rows in the result.
pub(super) fn to_chart_order(matrix: &Tensor, spans: &SpanLayout) -> (Tensor, SequenceLayout) {
    if !spans.rows.is_padded() {
        return (matrix.shallow_clone(), spans.rows.clone());
    }
    let rows = (0..spans.rows.sequence_count()).flat_map(|sentence| {
        chart::spans(spans.get_word_count(sentence))
            .map(move |span| spans.get_row(sentence, span.range()))
    });
    (select_rows(matrix, rows), spans.rows.lengths().collect())
}

/// Calls `decode` with the scores in `logits`. A padded batch is on a GPU, so the host gets the maximum
/// of each chain group, and then only the rows that the decoder asks for.
pub(super) fn with_batch_scores<T>(
    grammar: &Grammar,
    logits: &Tensor,
    spans: &SpanLayout,
    decode: impl FnOnce(BatchScores) -> T,
) -> T {
    let word_counts =
        (0..spans.rows.sequence_count()).map(|sentence| spans.get_word_count(sentence));
    let chain_count = grammar.chains().len();
    if !spans.rows.is_padded() {
        let scores = on_host(logits);
        let sentences = zip(word_counts, spans.rows.ranges()).map(|(words, rows)| NodeScores {
            words,
            scores: &scores[rows.start * chain_count..rows.end * chain_count],
        });
        return decode(BatchScores::Complete(&sentences.collect::<Vec<_>>()));
    }
    let mut buffer = IndexBuffer::default();
    let groups: Vec<_> = grammar
        .chain_groups()
        .map(|chains| buffer.push(chains.iter().map(|chain| chain.index())))
        .collect();
    let batch = buffer.to_device(logits.device());
    let maxima: Vec<_> = groups
        .iter()
        .map(|&group| logits.index_select(1, &batch.get(group)).amax(1, false))
        .collect();
    let (maxima, layout) = to_chart_order(&Tensor::stack(&maxima, 1), spans);
    let maxima = on_host(&maxima);
    let sentences = zip(word_counts, layout.ranges()).map(|(word_count, rows)| GroupMaxima {
        word_count,
        maxima: &maxima[rows.start * groups.len()..rows.end * groups.len()],
    });
    let fetch_rows = |selected: &[(usize, Span)]| {
        let rows = selected.iter().map(|&(sentence, span)| spans.get_row(sentence, span.range()));
        on_host(&select_rows(&logits.narrow(1, 0, chain_count as i64), rows)).to_vec()
    };
    decode(BatchScores::OnDemand(&sentences.collect::<Vec<_>>(), &fetch_rows))
}
