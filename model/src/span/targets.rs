//! The span parser's training targets.

use espalier_common::chart::{Bracket, EdgeQuery, Grammar};
use espalier_common::config::SpanConfig;
use espalier_common::tree::Tree;
use espalier_torch_ext::{Field, IGNORE_INDEX, IndexBuffer, SequenceLayout, SpanLayout};

use super::edges::EdgeBatch;

pub(crate) struct SpanTargets {
    pub(super) spans: SpanLayout,
    /// Each span's chain, or the number of chains if no node covers it.
    pub(super) chains: Field,
    /// The gold edges, and the parent label of each.
    pub(crate) edges: Option<(EdgeBatch, Field)>,
    /// Each sentence's brackets, which the margin loss decodes against.
    pub(super) brackets: Vec<Vec<Bracket>>,
}

impl SpanTargets {
    pub fn collate(
        config: &SpanConfig,
        grammar: &Grammar,
        trees: &[&Tree],
        positions: &SequenceLayout,
        buffer: &mut IndexBuffer,
    ) -> Self {
        let spans = SpanLayout::collate(positions, buffer);
        let brackets: Vec<_> = trees.iter().map(|tree| grammar.brackets(tree)).collect();
        let chains =
            buffer.push_rows(&spans.rows, IGNORE_INDEX, std::iter::repeat(grammar.chains().len()));
        let (mut queries, mut parents) = (Vec::new(), Vec::new());
        for (sentence, brackets) in brackets.iter().enumerate() {
            for &Bracket { span, chain, parent } in brackets {
                buffer.get_mut(chains)[spans.get_row(sentence, span.range())] =
                    chain.index() as i64;
                if let Some(parent) = parent {
                    queries.push(EdgeQuery { sentence, span, child: grammar.top(chain) });
                    parents.push(parent.index());
                }
            }
        }
        let edges = config.edges.then(|| {
            let capacity = compute_edge_capacity(positions, queries.len());
            (
                EdgeBatch::collate(&queries, &spans, capacity, buffer),
                buffer.push_padded(parents, capacity, IGNORE_INDEX),
            )
        });
        Self { spans, chains, edges, brackets }
    }
}

/// Half the padded positions, which nearly always hold `edge_count`, so that edges add few shapes.
fn compute_edge_capacity(positions: &SequenceLayout, edge_count: usize) -> usize {
    let base = positions.row_count() / 2;
    if positions.is_padded() {
        base * edge_count.div_ceil(base).next_power_of_two()
    } else {
        edge_count
    }
}
