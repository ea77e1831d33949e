//! Linear layers on the features of spans, without building a feature vector for every span.
//!
//! A span's features are its first, last and mean state, the change of each half of the state across
//! it, its embeddings under attention, and an embedding of its length. Each is linear in the rows that
//! it pools, so a layer is applied to the `n` positions, and its results are pooled for the `n²/2` spans.

mod layout;
mod padded;

use std::iter::zip;

use tch::Tensor;

pub use self::layout::SpanLayout;
use self::padded::PaddedProjection;
use super::{Pooling, Source};
use crate::{DeviceBatch, Init, Linear, Scope, Weight, cpu};

const LENGTH_BUCKET_COUNT: usize = 9;
const LENGTH_WIDTH: usize = 20;
/// Attention logits are clamped to this magnitude, so that sums of their exponentials stay accurate.
const MAX_ATTENTION_LOGIT: f64 = 15.0;

/// The parameters of the features themselves.
pub struct SpanFeatures {
    state_width: usize,
    /// The attention layer and the width of the embeddings, if the encoder has any.
    attention: Option<(Linear, usize)>,
    /// `[LENGTH_BUCKET_COUNT, LENGTH_WIDTH]`
    length_embeddings: Weight,
}

/// One layer on all spans and, optionally, another on spans that are selected later.
pub struct SpanProjection {
    features: SpanFeatures,
    /// The layer on all spans: the columns for each source's poolings, stacked as rows.
    source_layers: Vec<Linear>,
    /// The columns for the length, and the bias.
    length_layer: Linear,
    /// The layer on selected spans, whose inputs are the concatenated features.
    selection_layer: Option<Linear>,
    padded: Option<PaddedProjection>,
}

/// Applies the selection layer to spans of one batch.
pub struct SpanSelector<'a>(Selection<'a>);

enum Selection<'a> {
    /// Pools and projects the selected spans alone.
    Fused { projection: &'a SpanProjection, sources: Vec<Source> },
    /// The layer's result for every span.
    Padded(Tensor),
}

impl SpanFeatures {
    pub fn new(scope: &Scope, state_width: usize, embedding_width: Option<usize>) -> Self {
        let init = Init::fan_in(state_width);
        let attention = embedding_width.map(|width| {
            (Linear::with_init(&scope.child("attention"), state_width, 1, init, None), width)
        });
        let shape = [LENGTH_BUCKET_COUNT, LENGTH_WIDTH];
        let length_embeddings = scope.register_parameter("lengths", &shape, Init::Uniform(1.0));
        Self { state_width, attention, length_embeddings }
    }

    /// The width of a span's concatenated features.
    pub fn width(&self) -> usize {
        LENGTH_WIDTH + self.describe_sources().map(|(_, width, count)| width * count).sum::<usize>()
    }

    /// Each source's stored name, width and number of poolings, in the order of concatenation.
    fn describe_sources(&self) -> impl Iterator<Item = (&'static str, usize, usize)> {
        let (width, half) = (self.state_width, self.state_width / 2);
        let embeddings = self.attention.as_ref().map(|&(_, width)| ("embeddings", width, 1));
        [("states", width, 3), ("ahead", half, 1), ("behind", width - half, 1)]
            .into_iter()
            .chain(embeddings)
    }
}

impl SpanProjection {
    /// Registers the layer on all spans. Call [`Self::finish`] before the first pass.
    pub fn new(scope: &Scope, features: SpanFeatures, output_width: usize) -> Self {
        let init = Init::fan_in(features.width());
        let create_layer = |name, input_width, count: usize, bias| {
            Linear::with_init(&scope.child(name), input_width, count * output_width, init, bias)
        };
        let sources = features.describe_sources();
        let source_layers =
            sources.map(|(name, width, count)| create_layer(name, width, count, None)).collect();
        let length_layer = create_layer("lengths", LENGTH_WIDTH, 1, Some(Init::Constant(0.0)));
        Self { features, source_layers, length_layer, selection_layer: None, padded: None }
    }

    /// Sets the layer on selected spans, which has [`SpanFeatures::width`] inputs, a bias, and as many
    /// outputs as the layer on all spans.
    pub fn finish(mut self, scope: &Scope, selection_layer: Option<Linear>) -> Self {
        self.selection_layer = selection_layer;
        self.padded = scope.is_padded().then(|| PaddedProjection::new(scope, &self));
        self
    }

    /// Returns `[spans, output_width]`, from `states` and `embeddings` with a row for each position.
    pub fn forward(
        &self,
        states: &Tensor,
        embeddings: Option<&Tensor>,
        spans: &SpanLayout,
        batch: &DeviceBatch,
    ) -> (Tensor, SpanSelector<'_>) {
        let attention =
            self.features.attention.as_ref().zip(embeddings).map(|((layer, _), embeddings)| {
                (layer.forward(states).clamp(-MAX_ATTENTION_LOGIT, MAX_ATTENTION_LOGIT), embeddings)
            });
        let lengths = self.features.length_embeddings.read();
        if let Some(padded) = &self.padded {
            let outputs = padded.forward(states, attention, &lengths, spans, batch);
            let layers = outputs.chunk(1 + i64::from(self.selection_layer.is_some()), 1);
            let selection = Selection::Padded(layers[layers.len() - 1].shallow_clone());
            return (layers[0].shallow_clone(), SpanSelector(selection));
        }
        let sources = create_sources(states, attention);
        let terms =
            zip(&sources, &self.source_layers).flat_map(|(Source { table, poolings }, layer)| {
                zip(poolings.iter().cloned(), layer.forward(table).chunk(poolings.len() as i64, 1))
            });
        let outputs =
            cpu::pooling::forward(spans, terms.collect(), &self.length_layer.forward(&lengths));
        (outputs, SpanSelector(Selection::Fused { projection: self, sources }))
    }
}

/// In the order of [`SpanFeatures::describe_sources`]. `attention` is the logits and the embeddings.
fn create_sources(states: &Tensor, attention: Option<(Tensor, &Tensor)>) -> Vec<Source> {
    let width = states.size()[1];
    let halves = states.split_with_sizes([width / 2, width - width / 2], 1);
    let create = |table: &Tensor, poolings| Source { table: table.shallow_clone(), poolings };
    let mut sources = vec![
        create(states, vec![Pooling::First, Pooling::Last, Pooling::Mean]),
        create(&halves[0], vec![Pooling::ForwardDifference]),
        create(&halves[1], vec![Pooling::BackwardDifference]),
    ];
    sources.extend(
        attention.map(|(logits, table)| create(table, vec![Pooling::Weighted(logits.exp())])),
    );
    sources
}

impl SpanSelector<'_> {
    /// `[selected spans, output_width]`, for a field from [`SpanLayout::collate_selection`].
    pub fn forward(&self, selection: &Tensor) -> Tensor {
        let (projection, sources) = match &self.0 {
            Selection::Padded(outputs) => return outputs.index_select(0, selection),
            Selection::Fused { projection, sources } => (projection, sources),
        };
        let triples = cpu::get_indices(selection);
        let rows = triples.as_chunks().0.iter().map(|&[start, end, _]| start..end).collect();
        let buckets = selection.view([-1, 3]).select(1, 2);
        let lengths = projection.features.length_embeddings.read().index_select(0, &buckets);
        let layer =
            projection.selection_layer.as_ref().expect("the projection has a selection layer");
        layer.forward(&Tensor::cat(&[cpu::chosen_spans::forward(sources, rows), lengths], 1))
    }
}
