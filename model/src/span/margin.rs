//! The margin loss (Stern et al. 2017): the gold tree must beat every other by its number of wrong
//! spans. It decodes each sentence on the host at each step, so it cannot be captured.

use std::iter::zip;

use espalier_common::chart::{self, Bracket, Grammar, NodeScores};
use espalier_torch_ext::on_host;
use tch::{Kind, Tensor};

use super::SpanTargets;
use super::logits::{select_rows, to_chart_order};

pub(super) fn compute_loss(grammar: &Grammar, logits: &Tensor, targets: &SpanTargets) -> Tensor {
    let chain_count = grammar.chains().len();
    let (logits, layout) = to_chart_order(&logits.narrow(1, 0, chain_count as i64), &targets.spans);
    let values = on_host(&logits);
    let (mut predicted_cells, mut gold_cells, mut cost) = (Vec::new(), Vec::new(), 0.0);
    for (sentence, (brackets, rows)) in zip(&targets.brackets, layout.ranges()).enumerate() {
        let words = targets.spans.get_word_count(sentence);
        let scores = &values[rows.start * chain_count..rows.end * chain_count];
        let get_cell = |bracket: &Bracket| {
            (rows.start + chart::span_index(words, bracket.span)) * chain_count
                + bracket.chain.index()
        };
        // The gold tree is among the candidates, so the loss is never below 0.
        let predicted = chart::decode_against(grammar, NodeScores { words, scores }, brackets);
        predicted_cells.extend(predicted.brackets.iter().map(get_cell));
        gold_cells.extend(brackets.iter().map(get_cell));
        cost += f64::from(predicted.cost);
    }
    let sizes = [&predicted_cells, &gold_cells].map(|cells| cells.len() as i64);
    let cells = select_rows(&logits.view(-1), predicted_cells.into_iter().chain(gold_cells));
    let parts = cells.split_with_sizes(sizes, 0);
    parts[0].sum(Kind::Float) - parts[1].sum(Kind::Float) + cost
}
