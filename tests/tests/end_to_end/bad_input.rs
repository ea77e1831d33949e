//! What cannot work is refused before training, once, with exit code 2 and nothing overwritten.

use std::fs;

use espalier_tests::Project;

#[test]
fn a_bad_config_or_corpus_is_reported_once() {
    let project = Project::new();
    project.write("empty.txt", "\n");
    project.write("broken.txt", project.read("dev.txt") + "[IN:ORDER a [SL:ITEM tea ]\n");
    for (setting, message) in [
        ("train.epoch=3", "train.epoch: unknown key"),
        ("data.test=missing.txt", "missing.txt"),
        ("data.train=empty.txt", "empty.txt"),
        ("data.dev=broken.txt", "broken.txt:14"),
        ("train.init_from=nowhere", "nowhere"),
    ] {
        let launch = project.launch("run").set(setting);
        for launch in [launch.ranks(2), launch.arg("--dry-run")] {
            assert!(launch.exits(2).says_once("error:").stderr.contains(message), "{setting}");
            assert!(!launch.run().dir.join("config.yaml").exists(), "{setting}");
        }
    }
}

#[test]
fn a_dry_run_checks_and_writes_nothing() {
    let project = Project::new();
    let launch = project.launch("run").ranks(2).arg("--dry-run").set("train.device=cuda");
    launch.exits(0).says_once("65 train, 13 dev and 0 test rows").says_once("are fine");
    assert!(!launch.run().dir.exists());
}

#[test]
fn a_run_is_not_resumed_with_other_settings_or_data() {
    let project = Project::new();
    let launch = project.launch("run");
    let before = launch.finish().outcome();
    project.write("dev.txt", project.read("dev.txt").replace('\n', "\r\n"));
    launch.exits(0).says_once("already finished");

    project.write("train.txt", project.read("train.txt") + "[IN:ORDER tea ]\n");
    let changed = launch.set("train.batch_size=8").set("train.max_steps=99");
    for changed in [changed.ranks(2), changed.arg("--dry-run")] {
        let ended = changed.exits(2);
        ended
            .says_once("train.batch_size is 8 instead of 16")
            .says_once("train.txt has other rows");
        assert!(!ended.stderr.contains("max_steps"));
    }
    assert!(launch.run().outcome() == before);
}

#[test]
fn a_second_job_is_told_who_holds_the_run() {
    let project = Project::new();
    let launch = project.launch("run").endless();
    let mut first = launch.start();
    first.wait_until(|_| launch.run().step() > 0);
    // Frozen, so as not to take a core for as long as the second waits.
    first.process().signal(libc::SIGSTOP);
    launch.ranks(2).exits(2).says_once(&format!("in use by process {} on", first.process().0));
}

#[test]
fn a_folder_that_is_no_run_is_left_alone() {
    let project = Project::new();
    project.launch(".").exits(2).says_once("its config.yaml would be overwritten");
    fs::create_dir_all(project.path("models/best")).unwrap();
    project.launch("models").exits(2).says_once("its best would be overwritten");
    assert_eq!(fs::read_dir(project.path("models")).unwrap().count(), 1);
}
