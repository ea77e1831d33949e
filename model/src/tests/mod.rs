//! Tests of whole models, on tiny ones.

mod encoders;
mod ensembles;
mod factoring;
mod fine_tuning;
mod frames;
mod layers;
mod padding;
mod parsing;

use std::path::{Path, PathBuf};

use espalier_common::config::ModelConfig;
use espalier_common::corpus::Example;
use espalier_common::demo::{Demo, Style};
use espalier_common::tree::{Node, Span, Tree};
use espalier_torch_ext::IndexBuffer;
use serde_json::{Value, json};
use tch::{Device, Kind, Tensor};

use crate::{Compute, Model, Parser, Precision, Sample};

const FP32: Compute = Compute { device: Device::Cpu, precision: Precision::Fp32 };

fn fixture(name: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("fixtures").join(name)
}

fn config(json: Value) -> ModelConfig {
    serde_json::from_value(json).unwrap()
}

/// Sizes that no vector width divides.
fn bilstm() -> ModelConfig {
    config(json!({"encoder": {"embedding": 13, "hidden": 19}, "span": {"hidden": 21}}))
}

fn transformer(family: &str) -> ModelConfig {
    config(json!({"encoder": {"pretrained": fixture(family)}, "span": {"hidden": 21}}))
}

fn examples(trees: &[&str]) -> Vec<Example> {
    (1..).zip(trees).map(|(line, tree)| Example::of_tree(tree.parse().unwrap(), line)).collect()
}

/// Orders of many lengths, and a sentence of one word.
fn corpus(rows: usize) -> Vec<Example> {
    let mut rows = Demo::with_sizes(Style::Spans, [rows, 1, 1]).train;
    rows.extend(examples(&["[IN:CANCEL cancel ]"]));
    rows
}

fn untrained(config: &ModelConfig, examples: &[Example]) -> Model {
    Model::for_training(config, examples, None, 1, FP32).unwrap()
}

fn snapshot(model: &Model) -> Parser {
    model.take_snapshot().into_parser()
}

fn sentences(examples: &[Example]) -> Vec<&[String]> {
    examples.iter().map(|example| example.tree.words.as_slice()).collect()
}

fn samples(examples: &[Example]) -> Vec<Sample<'_>> {
    examples
        .iter()
        .map(|example| Sample { tree: &example.tree, dropout_seed: 77 * example.line as u64 })
        .collect()
}

fn compute_losses(model: &Model, examples: &[Example]) -> Tensor {
    let micro_batch = model.create_collator().collate(&samples(examples));
    model.compute_losses(&micro_batch, &micro_batch.indices.upload(Device::Cpu))
}

fn loss(model: &Model, examples: &[Example]) -> Tensor {
    compute_losses(model, examples).sum(Kind::Float)
}

/// The first encoder's hidden states and embeddings, without dropout and without padding rows.
fn encode(model: &Model, sentences: &[&[String]]) -> (Tensor, Option<Tensor>) {
    let mut indices = IndexBuffer::default();
    let (inputs, positions) =
        model.create_collator().collate_for_inference(sentences, &mut indices);
    let rows = indices.push(positions.ranges().flatten());
    let batch = indices.to_device(Device::Cpu);
    let output = model.network.members[0].encoder.forward(&inputs, &positions, &batch);
    let remove_padding = |matrix: Tensor| matrix.index_select(0, &batch.get(rows));
    (remove_padding(output.hidden_states), output.embeddings.map(remove_padding))
}

fn get_embedding_indices(model: &Model, text: &str) -> Vec<usize> {
    let words: Vec<_> = text.split(' ').map(str::to_owned).collect();
    let tree = Tree { root: Node::over("IN:A", Span::new(0, words.len())), words };
    model.create_collator().get_embedding_indices(&[Sample { tree: &tree, dropout_seed: 0 }])
}

/// The flat gradient of `loss` alone.
fn gradient(model: &Model, loss: &Tensor) -> Tensor {
    let _ = model.parameters().gradients().detach().zero_();
    model.parameters().backward(loss);
    model.parameters().gradients().copy()
}

/// Follows the sign of the gradient, which needs no state and no tuning.
fn train(model: &Model, examples: &[Example], steps: usize) {
    for step in 0..steps {
        let rate = 0.03 * (1.0 - step as f64 / steps as f64);
        let mut values = model.parameters().values().detach();
        values -= gradient(model, &loss(model, examples)).sign() * rate;
    }
}

/// The difference may be `tolerance` times the largest expected value, or times 1 if that is less.
#[track_caller]
fn assert_close(what: &str, found: &Tensor, expected: &Tensor, tolerance: f64) {
    let largest = |tensor: &Tensor| tensor.abs().max().double_value(&[]);
    let (error, scale) = (largest(&(found - expected)), largest(expected).max(1.0));
    assert_eq!(found.size(), expected.size(), "{what}");
    assert!(error <= tolerance * scale, "{what} is off by {error}, where values reach {scale}");
}

#[track_caller]
fn assert_gradients_close(model: &Model, found: &Tensor, expected: &Tensor, tolerance: f64) {
    for entry in model.parameters().entries() {
        assert_close(&entry.name, &entry.view_of(found), &entry.view_of(expected), tolerance);
    }
}
