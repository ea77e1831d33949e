//! Any number of ranks takes the same steps.

use espalier_tests::{Project, Run, assert_close, every_model};

const ROUNDING: f64 = 2e-4;
/// A bucket for every parameter or two.
const TINY_BUCKETS: &str = "cluster.bucket_megabytes=0.001";

#[track_caller]
fn assert_same_steps(run: &Run, reference: &Run) {
    assert_close(&run.curve("loss"), &reference.curve("loss"), ROUNDING);
    assert_close(&run.curve("grad_norm"), &reference.curve("grad_norm"), ROUNDING);
    assert_eq!(run.curve("sentences"), reference.curve("sentences"));
}

#[test]
fn every_model_learns_alike_on_any_ranks_with_or_without_accumulation() {
    for project in every_model() {
        let reference = project.launch("one").finish();
        let two = project.launch("two").ranks(2).set(TINY_BUCKETS).set("train.piece_cost=1");
        let three = project.launch("three").ranks(3);
        for (ranks, run) in [(2, two.finish()), (3, three.finish())] {
            assert_same_steps(&run, &reference);
            assert_eq!(run.summary()["ranks"], ranks);
            let counts: Vec<_> =
                run.verdicts().iter().map(|(_, dev)| dev["examples"].clone()).collect();
            assert_eq!(counts, [13; 3]);
        }
    }
}

#[test]
fn a_rank_with_only_slot_free_trees_keeps_in_step() {
    for project in every_model() {
        let rows = "[IN:GREET hello there ]\n[IN:ORDER a [SL:SIZE large ] [SL:ITEM tea ] ]\n";
        project.write("train.txt", rows);
        let run = project.launch("two").ranks(2).set(TINY_BUCKETS).finish();
        assert_same_steps(&run, &project.launch("one").finish());
    }
}

/// With weights that stand still, an epoch's loss is the sum of its examples' losses.
#[test]
fn an_epoch_on_four_ranks_uses_each_example_once() {
    for (rows, batch_size) in [(4097, 512), (3, 2)] {
        let project = Project::new().with_rows([rows, 5, 0]).set("train.learning_rate=1e-30");
        let project = project.set("model.dropout=0").set("train.max_steps=null");
        let epoch_losses = |run: Run| {
            let sums = run.curve("loss").into_iter().zip(run.curve("sentences"));
            let sums: Vec<_> = sums.map(|(loss, sentences)| loss * sentences).collect();
            assert_eq!(run.curve("sentences").iter().sum::<f64>(), 2.0 * rows as f64);
            sums.chunks(sums.len() / 2).map(|epoch| epoch.iter().sum()).collect::<Vec<f64>>()
        };
        let launch =
            |run, size| project.launch(run).set(format!("train={{epochs: 2, batch_size: {size}}}"));
        let whole = epoch_losses(launch("whole", rows).finish());
        let shared = epoch_losses(launch("shared", batch_size).ranks(4).finish());
        // One example more or less would be 1 part in 4,097.
        assert_close(&shared, &whole, 1e-5);
    }
}

#[test]
fn ranks_that_see_other_data_refuse_to_train() {
    let project = Project::new();
    let other = project.launch("run").set("data.dev=test.txt").command();
    let mut both = project.launch("run").ranks(1).command();
    both.args([":", "-n", "1"]).arg(other.get_program()).args(other.get_args());
    project.start(&mut both).exits(2).says_once("rank 1 on").says_once("test.txt has other rows");
}
