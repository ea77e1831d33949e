//! Padded batches on libtorch's operations, which a GPU runs, against ragged ones on the fused layers.

use std::iter::zip;

use espalier_torch_ext::{Field, SequenceLayout, without_fusion};

use super::*;
use crate::MicroBatch;
use crate::encoder::EncoderBatch;
use crate::head::HeadBatch;

fn create_configs() -> Vec<ModelConfig> {
    let variants = [
        json!({}),
        json!({"ensemble": 2}),
        json!({"span": {"loss": "margin", "edges": false}}),
        json!({"span": {"decoder": "greedy", "edges": false}}),
        json!({"kind": "flat"}),
        json!({"kind": "frame"}),
        json!({"kind": "frame", "frame": {"anchors": false, "global_loss": "unweighted"}}),
    ];
    let with_bilstm =
        variants.map(|variant| ModelConfig { encoder: bilstm().encoder, ..config(variant) });
    let flat =
        ModelConfig { encoder: transformer("bert").encoder, ..config(json!({"kind": "flat"})) };
    let configs = with_bilstm.into_iter().chain([transformer("roberta"), flat]);
    configs.map(|config| ModelConfig { dropout: 0.0, ..config }).collect()
}

/// A ragged and a padded model with the same weights, trained a little so that none is zero.
fn create_models(config: &ModelConfig, examples: &[Example]) -> [Model; 2] {
    let (ragged, padded) =
        (untrained(config, examples), without_fusion(|| untrained(config, examples)));
    train(&ragged, &examples[..8], 5);
    padded.parameters().values().detach().copy_(ragged.parameters().values());
    padded.parameters().refresh_working_weights();
    [ragged, padded]
}

/// Overwrites the padding of each id field with random ids from its real rows.
fn randomize_padding(micro_batch: &mut MicroBatch, rng: &mut fastrand::Rng) {
    let MicroBatch { indices, positions, members, targets } = micro_batch;
    let mut randomize = |field: Field, layout: &SequenceLayout| {
        let values = indices.get_mut(field);
        let width = values.len() / layout.row_count();
        let real_rows: Vec<_> = layout.ranges().flatten().collect();
        assert!(real_rows.len() < layout.row_count(), "the batch has no padding");
        for row in (0..layout.row_count()).filter(|row| !real_rows.contains(row)) {
            let source = real_rows[rng.usize(..real_rows.len())] * width;
            values.copy_within(source..source + width, row * width);
        }
    };
    for member in members {
        match &member.inputs {
            EncoderBatch::BiLstm(inputs) => randomize(inputs.embedding_indices, positions),
            EncoderBatch::Transformer(inputs) => {
                randomize(inputs.subword_ids, &inputs.layout.rows);
                randomize(inputs.position_ids, &inputs.layout.rows);
                randomize(inputs.first_subword_rows, positions);
                randomize(inputs.shape_ids, positions);
            }
        }
    }
    if let HeadBatch::Span(targets) = targets
        && let Some((edges, parents)) = &targets.edges
    {
        let edge_count = indices.get_mut(*parents).iter().filter(|&&parent| parent >= 0).count();
        for field in [edges.selection, edges.child_labels] {
            let (real, padding) = indices.get_mut(field).split_at_mut(edge_count);
            padding.fill_with(|| real[rng.usize(..edge_count)]);
        }
    }
}

#[test]
fn padded_losses_and_gradients_equal_ragged_ones_whatever_the_padding_holds() {
    // Enough positions for the fused layers to sum a weight's gradient in parts.
    let (examples, mut rng) = (corpus(90), fastrand::Rng::with_seed(1));
    for config in create_configs() {
        let [ragged, padded] = create_models(&config, &examples);
        let mut micro_batch = padded.create_collator().collate(&samples(&examples));
        // The two runs also differ in how the fused layers divide their work.
        for thread_count in [4, 1] {
            tch::set_num_threads(thread_count);
            let expected = compute_losses(&ragged, &examples);
            let actual =
                padded.compute_losses(&micro_batch, &micro_batch.indices.upload(Device::Cpu));
            assert_close("the losses", &actual, &expected, 1e-5);
            assert_gradients_close(
                &ragged,
                &gradient(&padded, &actual),
                &gradient(&ragged, &expected),
                2e-4,
            );
            randomize_padding(&mut micro_batch, &mut rng);
        }
    }
}

#[test]
fn padded_parses_equal_ragged_ones() {
    let examples = corpus(20);
    for config in create_configs() {
        let [ragged, padded] = create_models(&config, &examples);
        let parsers = [snapshot(&ragged), without_fusion(|| snapshot(&padded))];
        let [expected, actual] =
            parsers.map(|parser| parser.parse_words(&sentences(&examples), 2).concat());
        assert_eq!(actual.len(), expected.len());
        for (actual, expected) in zip(actual, expected) {
            assert_eq!(actual.tree, expected.tree);
            assert!((actual.confidence - expected.confidence).abs() < 1e-4);
        }
    }
}

#[test]
fn padding_leaves_no_gradient_outside_the_parameters() {
    let examples = corpus(9);
    let model = without_fusion(|| untrained(&bilstm(), &examples));
    let gradient = gradient(&model, &loss(&model, &examples));
    assert!(
        gradient.numel() > model.parameters().element_count()
            && gradient.any().int64_value(&[]) == 1
    );
    model.parameters().split_entries(&gradient).iter_mut().for_each(|entry| drop(entry.zero_()));
    assert_eq!(gradient.any().int64_value(&[]), 0);
}

#[test]
fn batches_of_similar_size_share_a_shape() {
    let trees = |word_count: usize, count| {
        examples(&vec![&*format!("[IN:A [SL:B b ] {}]", "a ".repeat(word_count - 1)); count])
    };
    let model = without_fusion(|| untrained(&bilstm(), &trees(2, 1)));
    let get_shape = |word_count, count| {
        model
            .create_collator()
            .collate(&samples(&trees(word_count, count)))
            .indices
            .shape()
            .to_vec()
    };
    assert_eq!(get_shape(9, 58), get_shape(10, 64));
    assert_ne!(get_shape(10, 64), get_shape(11, 64));
}
