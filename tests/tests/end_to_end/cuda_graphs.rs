//! Capture and replay, on the mock GPU.

use espalier_tests::{Ended, Launch, Project, Run, assert_close, every_model, run_on_gpus};

const MISMATCH_WARNING: &str = "replay differs from the eager pass";

/// Two epochs of 5 steps and two more, with dropout, slot swapping and a new learning rate each step.
fn create_launch<'a>(project: &'a Project, name: &str, uses_graphs: bool) -> Launch<'a> {
    project.launch(name).set(format!("train.cuda_graphs={uses_graphs}"))
}

fn train_eagerly(project: &Project) -> Run {
    let launch = create_launch(project, "eager", false);
    run_on_gpus(project, &launch, &[], 0);
    launch.run()
}

/// Returns the output, and the launches that the mock traced.
fn run_traced(project: &Project, launch: &Launch, variables: &[(&str, &str)]) -> (Ended, String) {
    project.write("trace.txt", "");
    let variables = [variables, &[("FAKE_GPU_TRACE", "trace.txt")]].concat();
    (run_on_gpus(project, launch, &variables, 0), project.read("trace.txt"))
}

/// The replays of a forward and backward pass, and those of an update.
fn count_replays(trace: &str) -> (usize, usize) {
    let replays = trace.lines().filter(|line| line.starts_with("replay"));
    let (updates, passes): (Vec<_>, Vec<_>) = replays.partition(|line| line.contains("adamw"));
    (passes.len(), updates.len())
}

#[test]
fn replays_give_the_eager_run_on_one_rank_and_on_two() {
    for project in every_model() {
        let is_frame_model = project.has_setting("kind: frame");
        // Two ranks also accumulate gradients, over micro-batches of a few sentences.
        for (world_size, piece_cost) in [(1, "null"), (2, "200")] {
            let [eager, replayed] = [false, true].map(|uses_graphs| {
                let launch =
                    create_launch(&project, &format!("{uses_graphs}-{world_size}"), uses_graphs);
                let launch = launch.ranks(world_size).set(format!("train.piece_cost={piece_cost}"));
                let (ended, trace) = run_traced(&project, &launch, &[]);
                assert!(!ended.stderr.contains(MISMATCH_WARNING), "{}", ended.stderr);
                let (pass_count, update_count) = count_replays(&trace);
                match uses_graphs && !is_frame_model {
                    true => assert!(
                        pass_count >= 4 && update_count >= 4,
                        "{pass_count}, {update_count}"
                    ),
                    false => assert_eq!((pass_count, update_count), (0, 0)),
                }
                launch.run()
            });
            assert_eq!(replayed.curve("loss"), eager.curve("loss"));
            assert!(replayed.outcome() == eager.outcome());
        }
    }
}

#[test]
fn stale_index_in_the_first_replay_is_reported_and_the_run_continues_eagerly() {
    let project = Project::new();
    let (eager, stale) = (train_eagerly(&project), create_launch(&project, "stale", true));
    let (ended, trace) = run_traced(&project, &stale, &[("FAKE_GPU_STALE_AFTER", "0")]);
    ended.says_once(MISMATCH_WARNING);
    assert_eq!(count_replays(&trace), (1, 0));
    assert!(stale.run().outcome() == eager.outcome());
}

/// Shows that the comparison of replayed and eager runs can fail.
#[test]
fn stale_index_in_a_later_replay_changes_the_losses() {
    let project = Project::new();
    let (eager, stale) = (train_eagerly(&project), create_launch(&project, "stale", true));
    run_on_gpus(&project, &stale, &[("FAKE_GPU_STALE_AFTER", "1")], 0);
    assert_ne!(stale.run().curve("loss"), eager.curve("loss"));
}

#[test]
fn resume_may_turn_graphs_on_or_off() {
    let project = Project::new();
    let unbroken = create_launch(&project, "unbroken", true);
    run_on_gpus(&project, &unbroken, &[], 0);
    for uses_graphs in [true, false] {
        run_on_gpus(
            &project,
            &create_launch(&project, "resumed", uses_graphs).set("run.max_minutes=1e-9"),
            &[],
            75,
        );
    }
    let resumed = create_launch(&project, "resumed", true);
    run_on_gpus(&project, &resumed, &[], 0).says_once("Resuming from step 2");
    assert!(resumed.run().outcome() == unbroken.run().outcome());
}

/// A pretrained encoder's gradients are also all-reduced in bf16.
#[test]
fn bf16_on_two_gpus_follows_fp32_on_a_cpu() {
    for project in every_model() {
        let project = project.set("model.dropout=0").set("cluster.bucket_megabytes=0.001");
        let (expected, launch) = (project.launch("cpu").finish(), project.launch("gpu"));
        run_on_gpus(&project, &launch.ranks(2).set("train.precision=bf16"), &[], 0);
        assert_ne!(launch.run().curve("loss"), expected.curve("loss"));
        assert_close(&launch.run().curve("loss"), &expected.curve("loss"), 1e-2);
        assert_close(&launch.run().curve("grad_norm"), &expected.curve("grad_norm"), 5e-2);
    }
}
