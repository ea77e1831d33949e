//! Scores each label as the parent of a chain. Few spans are queried: in training the gold ones, and
//! in decoding those that node scores cannot rule out.

use espalier_common::chart::EdgeQuery;
use espalier_common::config::ModelConfig;
use espalier_torch_ext::{
    DeviceBatch, Dropout, Embedding, Field, IndexBuffer, Init, Linear, Scope, SequenceLayout,
    SpanLayout, SpanSelector, on_host,
};
use tch::{Device, Kind, Tensor};

const CHILD_WIDTH: usize = 150;
/// Queries in one pass. This bounds the memory of decoding when a model is unsure of everything.
const CPU_QUERY_CHUNK_SIZE: usize = 1024;
const GPU_QUERY_CHUNK_SIZE: usize = 32_768;

pub(crate) struct EdgeBatch {
    pub selection: Field,
    pub child_labels: Field,
    /// Each sentence's queries, for the fused dropout.
    layout: SequenceLayout,
}

impl EdgeBatch {
    /// For training, `queries` must be in the order of their sentences.
    pub fn collate(
        queries: &[EdgeQuery],
        spans: &SpanLayout,
        capacity: usize,
        buffer: &mut IndexBuffer,
    ) -> Self {
        let mut counts = vec![0; spans.rows.sequence_count()];
        queries.iter().for_each(|query| counts[query.sentence] += 1);
        Self {
            selection: spans.collate_selection(
                queries.iter().map(|query| (query.sentence, query.span.range())),
                capacity,
                buffer,
            ),
            child_labels: buffer.push_padded(
                queries.iter().map(|query| query.child.index()),
                capacity,
                0,
            ),
            layout: counts.into_iter().collect(),
        }
    }
}

/// The layers after the projection of a span's features.
pub(super) struct EdgeScorer {
    child_embeddings: Embedding,
    hidden: Linear,
    dropout: Dropout,
    output: Linear,
}

impl EdgeScorer {
    pub fn new(scope: &Scope, config: &ModelConfig, label_count: usize) -> Self {
        let width = config.span.hidden;
        Self {
            child_embeddings: Embedding::new(
                &scope.child("children"),
                label_count,
                CHILD_WIDTH,
                Init::Uniform(1.0),
            ),
            hidden: Linear::new(&scope.child("hidden"), width + CHILD_WIDTH, width),
            dropout: Dropout::new(scope, config.dropout),
            output: Linear::new(&scope.child("output"), width, label_count),
        }
    }

    /// `[queries, labels]`
    pub fn compute_logits(
        &self,
        selector: &SpanSelector,
        edges: &EdgeBatch,
        batch: &DeviceBatch,
    ) -> Tensor {
        let spans = selector.forward(&batch.get(edges.selection)).relu();
        let children = self.child_embeddings.forward(&batch.get(edges.child_labels));
        let hidden = self.hidden.forward(&Tensor::cat(&[spans, children], 1));
        self.output.compute_logits(&self.dropout.forward_after_relu(&hidden, &edges.layout, batch))
    }

    /// `[queries, labels]`, row by row.
    pub fn compute_log_probabilities(
        &self,
        selector: &SpanSelector,
        spans: &SpanLayout,
        queries: &[EdgeQuery],
        device: Device,
    ) -> Vec<f32> {
        let mut log_probabilities = Vec::new();
        for queries in queries.chunks(if device.is_cuda() {
            GPU_QUERY_CHUNK_SIZE
        } else {
            CPU_QUERY_CHUNK_SIZE
        }) {
            let mut buffer = IndexBuffer::default();
            let edges = EdgeBatch::collate(queries, spans, 0, &mut buffer);
            let logits = self.compute_logits(selector, &edges, &buffer.to_device(device));
            log_probabilities.extend_from_slice(&on_host(&logits.log_softmax(1, Kind::Float)));
        }
        log_probabilities
    }
}
