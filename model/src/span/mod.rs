//! The span parser (Pasupat et al. 2019, "Span-based Hierarchical Semantic Parsing for Task-Oriented
//! Dialog"): each span is classified as a unary chain or none, and each chain's parent as a label.

mod corpus;
mod edges;
mod logits;
mod margin;
mod targets;

use std::iter::zip;
use std::sync::LazyLock;

use espalier_common::chart::{self, Decoder, EdgeQuery, Grammar, Scored};
use espalier_common::config::{ModelConfig, SpanConfig, SpanDecoder, SpanLoss};
use espalier_common::parallel::map_on_pool;
use espalier_torch_ext::{
    DeviceBatch, Dropout, IndexBuffer, Init, Linear, Scope, SpanClassifier, SpanFeatures,
    SpanLayout, SpanProjection, SpanSelector, cross_entropy, on_host,
};
use rayon::{ThreadPool, ThreadPoolBuilder};
use tch::{Kind, Tensor};

pub(crate) use self::corpus::{check, check_prefixes, warnings};
use self::edges::EdgeScorer;
pub(crate) use self::targets::SpanTargets;
use crate::Work;
use crate::encoder::{EncoderOutput, Widths};
use crate::head::{Head, HeadBatch, Prediction};

/// Nearly all spans are empty, and a network that knows so from the start learns faster.
const CHAIN_BIAS: f32 = -6.0;

/// Decodes for a GPU, with as many threads as libtorch has. On a CPU those threads run the network.
static DECODER_POOL: LazyLock<Option<ThreadPool>> = LazyLock::new(|| {
    ThreadPoolBuilder::new().num_threads(tch::get_num_threads() as usize).build().ok()
});

pub(crate) fn estimate_work(config: &SpanConfig, grammar: &Grammar, word_count: usize) -> Work {
    let (spans, width) =
        (chart::span_count(word_count) as u64, config.hidden + grammar.chains().len());
    Work { cost: (spans * width as u64).div_ceil(350), spans }
}

pub(crate) struct SpanHead {
    config: SpanConfig,
    grammar: Grammar,
    /// The first layer of the node scorer and of the edge scorer.
    projection: SpanProjection,
    dropout: Dropout,
    classifier: SpanClassifier,
    edges: Option<EdgeScorer>,
}

impl SpanHead {
    /// The order of registration is that of the parameters in a checkpoint.
    pub fn new(scope: &Scope, config: &ModelConfig, grammar: Grammar, widths: Widths) -> Self {
        let (node_scope, edge_scope) = (scope.child("nodes"), scope.child("edges"));
        let (width, chain_count) = (config.span.hidden, grammar.chains().len());
        let features = SpanFeatures::new(&scope.child("features"), widths.state, widths.embedding);
        let feature_width = features.width();
        let projection = SpanProjection::new(&node_scope, features, width);
        let bias = Some(Init::Constant(CHAIN_BIAS));
        let output = Linear::with_init(
            &node_scope.child("output"),
            width,
            chain_count,
            Init::fan_in(width),
            bias,
        );
        let edge_layer =
            config.span.edges.then(|| Linear::new(&edge_scope.child("span"), feature_width, width));
        Self {
            config: config.span.clone(),
            projection: projection.finish(scope, edge_layer),
            dropout: Dropout::new(&node_scope, config.dropout),
            classifier: SpanClassifier::new(scope, output, chain_count, config.span.empty_weight),
            edges: config
                .span
                .edges
                .then(|| EdgeScorer::new(&edge_scope, config, grammar.labels().len())),
            grammar,
        }
    }

    /// The node logits of every span, and the edge scorer's input.
    fn compute_logits(
        &self,
        encoded: &EncoderOutput,
        spans: &SpanLayout,
        batch: &DeviceBatch,
    ) -> (Tensor, SpanSelector<'_>) {
        let (hidden, selector) = self.projection.forward(
            &encoded.hidden_states,
            encoded.embeddings.as_ref(),
            spans,
            batch,
        );
        (
            self.classifier.compute_logits(&self.dropout.forward_after_relu(
                &hidden,
                &spans.rows,
                batch,
            )),
            selector,
        )
    }
}

impl Head for SpanHead {
    fn loss_names(&self) -> &'static [&'static str] {
        match (self.config.loss, &self.edges) {
            (SpanLoss::Margin, _) => &["margin"],
            (SpanLoss::CrossEntropy, None) => &["node"],
            (SpanLoss::CrossEntropy, Some(_)) => &["node", "edge"],
        }
    }

    fn is_capturable(&self) -> bool {
        self.config.loss == SpanLoss::CrossEntropy
    }

    fn compute_losses(
        &self,
        encoded: &EncoderOutput,
        targets: &HeadBatch,
        batch: &DeviceBatch,
    ) -> Vec<Tensor> {
        let HeadBatch::Span(targets) = targets else { unreachable!("a batch for another head") };
        let (logits, selector) = self.compute_logits(encoded, &targets.spans, batch);
        let node_loss = match self.config.loss {
            SpanLoss::CrossEntropy => {
                self.classifier.compute_loss(&logits, &batch.get(targets.chains))
            }
            SpanLoss::Margin => margin::compute_loss(&self.grammar, &logits, targets),
        };
        let edge_loss =
            self.edges.as_ref().zip(targets.edges.as_ref()).map(|(scorer, (edges, parents))| {
                if parents.is_empty() {
                    return Tensor::zeros([], (Kind::Float, logits.device()));
                }
                cross_entropy(&scorer.compute_logits(&selector, edges, batch), &batch.get(*parents))
            });
        [node_loss].into_iter().chain(edge_loss).collect()
    }

    fn predict(
        &self,
        encoded: &EncoderOutput,
        sentences: &[&[String]],
        k: usize,
    ) -> Vec<Vec<Prediction>> {
        let (device, grammar, mut buffer) =
            (encoded.hidden_states.device(), &self.grammar, IndexBuffer::default());
        let spans = SpanLayout::collate(encoded.positions, &mut buffer);
        let (logits, selector) = self.compute_logits(encoded, &spans, &buffer.to_device(device));
        let thread_pool = device.is_cuda().then(|| DECODER_POOL.as_ref()).flatten();
        let ranked = logits::with_batch_scores(grammar, &logits, &spans, |scores| {
            let decoder = Decoder { grammar, thread_pool };
            match (&self.edges, self.config.decoder) {
                (_, SpanDecoder::Greedy) => decoder.decode_greedy(scores),
                (None, SpanDecoder::Cky) => decoder.decode(scores, k, None),
                (Some(scorer), SpanDecoder::Cky) => {
                    let mut score_edges = |queries: &[EdgeQuery]| {
                        scorer.compute_log_probabilities(&selector, &spans, queries, device)
                    };
                    decoder.decode(scores, k, Some(&mut score_edges))
                }
            }
        });
        let normalizers = on_host(&self.classifier.compute_log_normalizers(&logits));
        let normalizers = spans.rows.ranges().map(|rows| normalizers[rows].iter().sum::<f32>());
        map_on_pool(
            thread_pool,
            zip(zip(sentences, normalizers), ranked),
            |((words, normalizer), ranked)| {
                let build_prediction = |Scored { brackets, score }| Prediction {
                    tree: grammar.tree(words, &brackets),
                    log_probability: score - normalizer,
                };
                ranked.into_iter().map(build_prediction).collect()
            },
        )
    }
}
