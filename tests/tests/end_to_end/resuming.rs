//! Running a command again goes on from the last sound checkpoint, as if nothing had happened.

use std::fs;
use std::path::Path;

use espalier_tests::{Launch, Project, Run, assert_close, every_model};
use serde_json::json;

/// Leaves the folder as a job would that was killed before its next checkpoint after `step`.
pub fn lose_checkpoints_after(run: &Run, step: u64) {
    let last = run.dir.join(format!("checkpoints/step-{step:09}"));
    assert!(last.exists());
    for later in run.checkpoints().into_iter().filter(|path| *path > last) {
        fs::remove_dir_all(later).unwrap();
    }
    fs::remove_file(run.dir.join("summary.json")).unwrap();
}

pub fn saving_every_step(project: &Project) -> Launch<'_> {
    project.launch("run").set("checkpoint={every_steps: 1, keep: 99}")
}

fn edit(path: &Path, change: impl FnOnce(&mut Vec<u8>)) {
    let mut bytes = fs::read(path).unwrap();
    change(&mut bytes);
    fs::write(path, bytes).unwrap();
}

#[test]
fn every_model_resumes_bit_for_bit_within_an_epoch_and_at_its_end() {
    for project in every_model() {
        let launch = saving_every_step(&project).ranks(2);
        let run = launch.finish();
        let unbroken = run.outcome();
        for step in [7, 5] {
            lose_checkpoints_after(&run, step);
            assert!(launch.finish().outcome() == unbroken, "from step {step}");
        }
        assert_eq!(run.summary()["resumed_from"], json!([7, 5]));
    }
}

#[test]
fn a_run_follows_its_curve_on_other_world_sizes() {
    let project = Project::new();
    let launch = saving_every_step(&project);
    let run = launch.ranks(2).finish();
    let unbroken = run.curve("loss");
    for (step, ranks) in [(3, 3), (8, 1)] {
        lose_checkpoints_after(&run, step);
        assert_close(&launch.ranks(ranks).finish().curve("loss"), &unbroken, 2e-4);
    }
}

#[test]
fn damaged_and_half_written_checkpoints_are_passed_over() {
    let project = Project::new();
    let launch = saving_every_step(&project).ranks(2);
    let run = launch.finish();
    let unbroken = run.outcome();
    lose_checkpoints_after(&run, 9);
    let [.., unlisted, flipped, truncated, unfinished] = &run.checkpoints()[..] else { panic!() };
    fs::rename(unfinished, unfinished.with_extension("partial")).unwrap();
    edit(&truncated.join("weights.f32"), |bytes| bytes.truncate(100));
    edit(&flipped.join("adam-variance.f32"), |bytes| bytes[1000] ^= 1);
    edit(&unlisted.join("checksums.json"), Vec::clear);

    let ended = launch.exits(0);
    for damaged in [unlisted, flipped, truncated] {
        ended.says_once(&format!("{} is damaged", damaged.file_name().unwrap().display()));
    }
    assert_eq!(run.summary()["resumed_from"], json!([5]));
    assert!(run.outcome() == unbroken);
}

#[test]
fn a_run_with_no_sound_checkpoint_is_left_as_it_is() {
    let project = Project::new();
    let launch = project.launch("run");
    let run = launch.finish();
    let before = run.outcome();
    edit(&run.checkpoints()[0].join("state.json"), Vec::clear);
    for launch in [launch.arg("--dry-run"), launch] {
        launch.set("train.max_steps=20").exits(2).says_once("every checkpoint is damaged");
    }
    assert!(run.outcome() == before);
}

#[test]
fn a_finished_run_says_so_and_more_epochs_continue_it() {
    let project = Project::new().set("train={max_steps: null, epochs: 2, warmup: 0.4}");
    let launch = project.launch("run").set("checkpoint.every_steps=3");
    let run = launch.finish();
    let (before, rates) = (run.outcome(), run.curve("learning_rate"));
    launch.ranks(2).exits(0).says_once("already finished, at step 10; raise train.epochs");
    assert!(run.outcome() == before);
    fs::remove_dir_all(run.dir.join("best")).unwrap();
    assert!(launch.finish().outcome() == before);

    launch.set("train.epochs=4").finish();
    assert_eq!(run.curve("learning_rate"), rates.repeat(2));
    assert_eq!(run.summary()["resumed_from"], json!([10, 10]));
    assert_eq!(run.checkpoints().len(), 2);
}

#[test]
fn a_full_disk_is_a_clear_error_and_loses_nothing() {
    let project = Project::new().set("eval.every_steps=100000");
    let launch = project.launch("run").ranks(2).set("checkpoint.keep=1");
    let run = launch.finish();
    let best = run.weights("best");

    let mut job = launch.endless().set("log.every_steps=100000").start();
    job.wait_until(|_| !run.dir.join("summary.json").exists());
    // Room for the logs and for no weights.
    job.rank(0).limit_file_size(16_000);
    job.rank(1).signal(libc::SIGUSR2);
    job.exits(1).says_once("error: cannot write").says_once("File too large");

    assert_eq!(run.weights("best"), best);
    assert_eq!(fs::read_dir(run.dir.join("checkpoints")).unwrap().count(), 1);
    launch.set("train.max_steps=14").exits(0).says_once("Resuming from step 12");
}

#[test]
fn a_fine_tuning_run_resumes_from_its_model_wherever_it_is_and_from_no_other() {
    let project = Project::new();
    project.launch("first").finish();
    project.launch("other").set("data.train=dev.txt").finish();
    let from = |model: &str| project.launch("run").set(format!("train.init_from={model}")).ranks(2);
    from("first/last").finish();
    fs::rename(project.path("first/last"), project.path("moved")).unwrap();
    fs::rename(project.path("other/last"), project.path("first/last")).unwrap();
    from("first/last").set("train.max_steps=14").exits(2).says_once("has other labels or words");
    from("moved").set("train.max_steps=14").exits(0).says_once("Resuming from step 12");
}
