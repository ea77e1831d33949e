//! The frame parser and its flat baseline.

use std::iter::zip;

use espalier_common::config::ModelKind;
use espalier_common::limits::{MAX_DEPTH, MAX_WORDS};
use espalier_torch_ext::without_fusion;

use super::*;
use crate::Parse;

/// The paper's model, the default one, and the flat baseline.
fn settings() -> [ModelConfig; 3] {
    // Threads would only wait for each other on models this small.
    tch::set_num_threads(1);
    let paper = json!({"hidden": 21, "global_loss": "weighted", "anchors": false});
    [("frame", paper), ("frame", json!({"hidden": 21})), ("flat", json!({"hidden": 21}))].map(
        |(kind, frame)| ModelConfig {
            encoder: bilstm().encoder,
            ..config(json!({"kind": kind, "frame": frame, "dropout": 0}))
        },
    )
}

/// Orders, of which the first shares a value between its items, and a sentence with no value.
fn frames(rows: usize) -> Vec<Example> {
    let mut orders = Demo::with_sizes(Style::Frames, [40, 1, 1]).train;
    let shares = |it: &Example| it.tree.to_span_tree().is_none() && it.tree.words.len() < 16;
    let sharing = orders.iter().position(shares).unwrap();
    orders.swap(0, sharing);
    orders.truncate(rows);
    orders.extend(examples(&["[IN:CANCEL cancel ]"]));
    orders
}

fn parses(parser: &Parser, sentences: &[&[String]]) -> Vec<Parse> {
    parser.parse_words(sentences, 1).into_iter().flatten().collect()
}

#[track_caller]
fn assert_has_learned(parser: &Parser, examples: &[Example]) {
    let found = parses(parser, &sentences(examples)).into_iter().map(|it| it.tree.to_string());
    let expected = examples.iter().map(|it| it.tree.to_frame().to_string());
    assert_eq!(found.collect::<Vec<_>>(), expected.collect::<Vec<_>>());
}

fn weight(model: &Model, name: &str) -> Tensor {
    let entry = model.parameters().entries().iter().find(|entry| entry.name == name).unwrap();
    entry.view_of(model.parameters().values())
}

#[test]
fn every_setting_learns_shared_values_and_keeps_them_when_saved() {
    let examples = frames(2);
    for config in settings() {
        let (model, dir) = (untrained(&config, &examples), tempfile::tempdir().unwrap());
        train(&model, &examples, 150);
        snapshot(&model).save(dir.path()).unwrap();
        assert_has_learned(&Parser::load(dir.path(), FP32).unwrap(), &examples);
    }
}

/// Decoding builds each level from its own choices, and training builds all from a finished frame.
#[test]
fn the_confidence_in_a_right_frame_is_what_its_loss_says() {
    let examples = examples(&[
        "[IN:GO to [SL:PLACE [IN:HOME [SL:WHO Ann Lee ] 's ] ] [SL:DAY now ] ]",
        "[IN:GO [SL:DAY today ] to [SL:PLACE [IN:HOME home ] ] ]",
    ]);
    for config in settings() {
        // A flat model has no way to say a node without a value.
        let examples = &examples[..if config.kind == ModelKind::Flat { 1 } else { 2 }];
        let model = untrained(&config, examples);
        train(&model, examples, 80);
        // Scores a third as large leave every choice as it was, and less sure.
        for entry in model.parameters().entries() {
            if ["output", "transitions"].iter().any(|part| entry.name.contains(part)) {
                let _ = weight(&model, &entry.name).g_div_scalar_(3.0);
            }
        }
        assert_has_learned(&snapshot(&model), examples);
        for (example, parse) in
            zip(examples.chunks(1), parses(&snapshot(&model), &sentences(examples)))
        {
            let losses = zip(model.loss_names(), compute_losses(&model, example).unbind(0));
            let local = losses.filter(|(name, _)| **name != "global");
            let loss: f64 = local.map(|(_, loss)| loss.double_value(&[])).sum();
            let doubt = -f64::from(parse.confidence).ln();
            assert!(loss > 0.01 && (loss - doubt).abs() < 1e-3, "{loss} {doubt}");
        }
    }
}

#[test]
fn any_weights_give_a_well_formed_frame_whatever_its_batch() {
    let mut examples = frames(8);
    examples.extend(super::examples(&["[free [nested [slot a ] ] ]", "[slot [slot a ] b ]"]));
    for (config, seed) in settings().iter().flat_map(|it| (0..4).map(move |seed| (it, seed))) {
        let model = Model::for_training(config, &examples, None, seed, FP32).unwrap();
        let _ = model.parameters().values().detach().g_mul_scalar_(3.0);
        let (parser, sentences) = (snapshot(&model), sentences(&examples));
        for (words, Parse { tree, .. }) in zip(&sentences, parses(&parser, &sentences)) {
            assert!(tree.is_valid() && tree.is_frame() && tree.words == *words, "{tree}");
            assert!(tree.root.leaves().all(|it| !it.is_empty() && it.end <= words.len()));
            assert_eq!(parses(&parser, &[words])[0].tree, tree);
        }
    }
}

#[test]
fn a_decoder_that_never_ends_a_node_is_stopped() {
    let words = vec!["a".to_owned(); MAX_WORDS];
    let examples = examples(&["[node [node [node ] ] a ]"]);
    for bias in [-1e4, f64::NAN] {
        let model = untrained(&settings()[1], &examples);
        let _ = weight(&model, "head.tree.output.bias").get(0).fill_(bias);
        let parses = parses(&snapshot(&model), &[&words[..1], &words]);
        let sizes = parses.iter().map(|it| it.tree.root.nodes().count());
        assert!(parses.iter().all(|it| it.tree.root.depth() <= MAX_DEPTH));
        if bias.is_finite() {
            assert_eq!(sizes.collect::<Vec<_>>(), [2 * 3 + 4, 2 * 3 + 4 * MAX_WORDS]);
        }
    }
}

#[test]
fn the_global_losses_are_the_papers_times_the_number_of_nodes() {
    let examples = examples(&["[fly [city a ] [city b ] [city c ] ]", "[stay d ]"]);
    let chances = [0.5, 0.3, 0.2];
    let [fly, city, _] = chances.map(|chance: f64| -chance.ln());
    for (form, expected) in
        [("weighted", (fly + 3.0 * city) / 4.0), ("unweighted", (fly + city) / 2.0)]
    {
        let frame = config(json!({"frame": {"global_loss": form}})).frame;
        let model = untrained(&ModelConfig { frame, ..settings()[0].clone() }, &examples);
        let _ = weight(&model, "head.global.weight").zero_();
        weight(&model, "head.global.bias").copy_(&Tensor::from_slice(&chances).log());
        let found = compute_losses(&model, &examples[..1]).double_value(&[3]);
        assert!((found - 4.0 * expected).abs() < 1e-5, "{form}: {found}");
    }
}

#[test]
fn losses_and_gradients_depend_neither_on_fusion_nor_on_the_batch() {
    let examples = frames(9);
    for config in settings() {
        let run = |model: &Model, parts: &[&[Example]]| {
            let total: Tensor = parts.iter().map(|part| loss(model, part)).sum();
            (gradient(model, &total), total)
        };
        let quiet = untrained(&config, &examples);
        let padded = without_fusion(|| untrained(&config, &examples));
        let noisy = untrained(&ModelConfig { dropout: 0.3, ..config }, &examples);
        let (plain, split) = (
            run(&padded, &[&examples]),
            run(&noisy, &[&examples[..4], &examples[4..9], &examples[9..]]),
        );
        assert_ne!(plain.1, split.1);
        for (model, expected) in [(quiet, plain), (noisy, split)] {
            let found = run(&model, &[&examples]);
            assert_close("the loss", &found.1, &expected.1, 1e-5);
            assert_gradients_close(&model, &found.0, &expected.0, 2e-4);
        }
    }
}

#[test]
fn fine_tuning_adds_labels_and_keeps_the_meaning_of_the_old() {
    let first = examples(&["[IN:RAIN in [SL:PLACE New York ] [SL:DAY now ] ]", "[IN:STOP stop ]"]);
    let second =
        examples(&["[IN:CALL phone [SL:WHO [IN:FRIEND [SL:NAME Ann ] ] ] [SL:DAY now ] ]"]);
    for config in settings() {
        let (saved, dir) = (untrained(&config, &first), tempfile::tempdir().unwrap());
        train(&saved, &first, 80);
        snapshot(&saved).save(dir.path()).unwrap();
        let continued =
            || Model::for_training(&config, &second, Some(dir.path()), 2, FP32).unwrap();

        // New classes start at random, and could outscore any. So rule them out by their biases.
        let model = continued();
        for old in saved.parameters().entries().iter().filter(|entry| entry.shape.len() == 1) {
            let _ = weight(&model, &old.name).slice(0, old.shape[0], None, 1).fill_(-1e4);
        }
        assert_has_learned(&snapshot(&model), &first);

        let model = continued();
        train(&model, &second, 80);
        assert_has_learned(&snapshot(&model), &second);
    }
}

#[test]
fn a_swapped_value_changes_wherever_it_stands() {
    let examples = frames(30);
    let trees: Vec<_> = examples.iter().map(|it| it.tree.clone()).collect();
    let values = |tree: &Tree| -> Vec<_> {
        tree.to_flat().into_iter().map(|(value, slot)| (slot.path, tree.text(value))).collect()
    };
    let known: Vec<_> = trees.iter().flat_map(values).collect();
    let sharing = |tree: &Tree| -> Vec<_> {
        tree.root.leaves().map(|a| tree.root.leaves().position(|b| a == b)).collect()
    };
    let swapped = crate::Augmenter::new(&trees, 1.0).augment(1);
    assert!(zip(&trees, &swapped).any(|(old, new)| old.words.len() != new.words.len()));
    for (old, new) in zip(&trees, &swapped) {
        assert_eq!(sharing(old), sharing(new));
        assert!(values(new).iter().all(|value| known.contains(value)), "{new}");
    }
}
