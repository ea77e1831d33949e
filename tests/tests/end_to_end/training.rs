//! A run learns, keeps its best model, and knows when to stop.

use std::fs;
use std::path::Path;

use espalier_tests::{Project, Run, assert_close, number};
use safetensors::SafeTensors;

use crate::resuming::{lose_checkpoints_after, saving_every_step};

#[test]
fn two_ranks_learn_and_test_the_best_model() {
    let project = Project::new().with_rows([1000, 60, 60]).set("data.test=test.txt");
    let launch = project.launch("run").ranks(2).set("eval.every_steps=100");
    let run = launch.set("train={max_steps: 400, learning_rate: 0.02, precision: auto}").finish();
    let (summary, verdicts) = (run.summary(), run.verdicts());
    let exact_matches = verdicts.iter().map(|(_, dev)| number(&dev["exact_match"]));
    assert_eq!(summary["best"]["dev"]["exact_match"], exact_matches.fold(0.0, f64::max));
    assert!(number(&summary["test"]["exact_match"]) > 0.5, "{summary}");
    assert_eq!(summary["steps"], 400);
    assert_eq!(summary["parameters"], run.weights("best").len());
}

#[test]
fn patience_ends_a_run_at_the_same_step_on_any_ranks_and_after_a_resume() {
    let project = Project::new().set("train.learning_rate=1e-30").set("eval.patience=2");
    let launch = saving_every_step(&project).endless();
    let run = launch.finish();
    // The verdicts on steps 10 and 15 are no better, and the second takes effect at step 20.
    assert_eq!(run.summary()["steps"], 20);
    assert_eq!(project.launch("two").endless().ranks(2).finish().summary()["steps"], 20);

    let unbroken = run.outcome();
    lose_checkpoints_after(&run, 15);
    assert!(launch.finish().outcome() == unbroken);
    launch.exits(0).says_once("already finished");
    assert_eq!(launch.set("eval.patience=5").finish().summary()["steps"], 35);
}

/// Puts a NaN into the embedding of the last word in a saved model's vocabulary.
fn poison_last_word(model: &Path) {
    let path = model.join("model.safetensors");
    let mut bytes = fs::read(&path).unwrap();
    let (header, tensors) = SafeTensors::read_metadata(&bytes).unwrap();
    let end =
        size_of::<u64>() + header + tensors.info("encoder.words.weight").unwrap().data_offsets.1;
    bytes[end - 4..end].copy_from_slice(&f32::NAN.to_le_bytes());
    fs::write(path, bytes).unwrap();
}

#[test]
fn all_ranks_skip_a_step_that_is_not_finite_on_one() {
    let project = Project::new().set("model={dropout: 0, encoder: {min_count: 1}}");
    project.write("train.txt", project.read("train.txt") + "[IN:ORDER a [SL:ITEM zzz ] ]\n");
    poison_last_word(&project.launch("start").finish().dir.join("last"));
    let project = project.set("train={init_from: start/last, max_steps: 15}");
    let [one, two] =
        [1, 2].map(|ranks| project.launch(&format!("on-{ranks}")).ranks(ranks).finish());
    assert_eq!(two.summary()["skipped_steps"], 3, "one an epoch");
    assert_eq!(two.curve("skipped_steps"), one.curve("skipped_steps"));
    assert_eq!(two.weights("last").iter().filter(|weight| !weight.is_finite()).count(), 1);
    let losses = |run: &Run| -> Vec<_> {
        run.training_lines().iter().filter_map(|line| line["loss"].as_f64()).collect()
    };
    assert_close(&losses(&two), &losses(&one), 2e-4);
}

#[test]
fn a_run_that_diverges_ends_with_one_message() {
    let project = Project::new().set("train.learning_rate=1e30");
    let launch = project.launch("run").ranks(2).endless();
    launch.exits(1).says_once("error: training has diverged").says_once("all ranks skip");
}
