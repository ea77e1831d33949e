//! The fused layers, which a CPU runs.

use super::*;

fn configs() -> [ModelConfig; 3] {
    let mut margin = bilstm();
    margin.span = config(json!({"span": {"loss": "margin", "edges": false}})).span;
    [bilstm(), margin, transformer("roberta")]
}

#[test]
fn bf16_gradients_point_the_same_way() {
    let examples = corpus(20);
    for config in [bilstm(), transformer("bert")] {
        let [exact, rounded] = [Precision::Fp32, Precision::Bf16].map(|precision| {
            let compute = Compute { precision, ..FP32 };
            let config = ModelConfig { dropout: 0.0, ..config.clone() };
            let model = Model::for_training(&config, &examples, None, 1, compute).unwrap();
            gradient(&model, &loss(&model, &examples))
        });
        let error = ((&rounded - &exact).norm() / exact.norm()).double_value(&[]);
        let is_rounded = Precision::Bf16.resolve(Device::Cpu) == Precision::Bf16;
        assert!((error > 0.0) == is_rounded && error < 0.03, "{error}");
    }
}

/// The padded layers draw other masks, so with dropout the reference is the loss itself.
#[test]
fn gradients_under_dropout_match_the_slope_of_the_loss() {
    let examples = corpus(4);
    let mut noisy = bilstm();
    noisy.encoder.embedding_dropout = 0.2;
    for config in [noisy, transformer("bert")] {
        let model = untrained(&config, &examples);
        let gradient = gradient(&model, &loss(&model, &examples));
        for entry in model.parameters().entries() {
            let (gradient, mut values) =
                (entry.view_of(&gradient), entry.view_of(model.parameters().values()));
            let (expected, step) = (gradient.norm().double_value(&[]), 0.01);
            let mut loss_after = |distance: f64| {
                values += &gradient * (distance / expected);
                loss(&model, &examples).double_value(&[])
            };
            let slope = (loss_after(step) - loss_after(-2.0 * step)) / (2.0 * step);
            loss_after(step);
            let name = &entry.name;
            assert!(
                (slope - expected).abs() < 0.03 * expected + 0.005,
                "{name}: {slope} {expected}"
            );
        }
    }
}

#[test]
fn a_sample_has_the_same_noise_in_any_batch() {
    let examples = corpus(9);
    for config in configs() {
        let model = untrained(&config, &examples);
        let (first, second) = examples.split_at(4);
        let whole = loss(&model, &examples);
        assert_close("the loss", &(loss(&model, first) + loss(&model, second)), &whole, 1e-5);
        let quiet = untrained(&ModelConfig { dropout: 0.0, ..config }, &examples);
        assert_ne!(loss(&quiet, &examples), whole);
    }
}

#[test]
fn a_sparse_table_has_gradients_only_in_the_rows_named() {
    let examples = corpus(40);
    for config in configs() {
        let (model, batch) = (untrained(&config, &examples), &examples[..3]);
        let gradient = gradient(&model, &loss(&model, batch));
        let rows = model.create_collator().get_embedding_indices(&samples(batch));
        let rows: Vec<_> = rows.into_iter().map(|row| row as i64).collect();
        for entry in model.parameters().sparse_entries() {
            let table = entry.view_of(&gradient);
            let others = table.index_fill(0, &Tensor::from_slice(&rows), 0.0);
            assert!(table.norm().double_value(&[]) > 0.0 && (rows.len() as i64) < table.size()[0]);
            assert_eq!(others.norm().double_value(&[]), 0.0);
        }
    }
}
