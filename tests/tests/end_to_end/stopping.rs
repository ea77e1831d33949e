//! Signals and time limits stop all ranks at one step, with a checkpoint.

use espalier_tests::{Job, Launch, Project, wait_until};
use libc::{SIGINT, SIGKILL, SIGTERM, SIGUSR1, SIGUSR2};
use serde_json::json;

/// Starts a job, and lets it get some steps further than its run has been.
pub fn under_way(launch: &Launch) -> Job {
    let (before, mut job) = (launch.run().step(), launch.start());
    job.wait_until(|_| launch.run().step() > before + 2);
    job
}

#[test]
fn a_signal_to_any_rank_or_to_mpirun_saves_and_changes_nothing() {
    let project = Project::new();
    let launch = project.launch("broken").ranks(2).endless();
    let run = launch.run();
    for (signal, rank) in [(SIGTERM, Some(1)), (SIGINT, Some(0)), (SIGUSR1, None), (SIGUSR2, None)]
    {
        let mut job = under_way(&launch);
        rank.map_or(job.process(), |rank| job.rank(rank)).signal(signal);
        job.exits(75).says_once(&format!("Stopped and saved at step {};", run.step()));
        assert!(run.checkpoints().pop().unwrap().ends_with(format!("step-{:09}", run.step())));
    }

    let reference = project.launch("unbroken").ranks(2).endless();
    reference.start().wait_until(|_| reference.run().step() >= run.step());
    assert!(reference.run().curve("loss").starts_with(&run.curve("loss")));
}

#[test]
fn a_job_that_is_cut_down_leaves_a_checkpoint_and_no_lock() {
    let project = Project::new();
    let launch = project.launch("run").ranks(2).endless().set("checkpoint.every_steps=1");
    for signal in [SIGTERM, SIGKILL] {
        let mut job = under_way(&launch);
        if signal == SIGKILL {
            job.rank(0).signal(signal);
        } else {
            job.process().signal(signal);
        }
        job.wait();
        wait_until(|| job.processes().is_empty());
        let resumed = launch.set("run.max_minutes=1e-9").exits(75);
        assert!(!resumed.says_once("Resuming from step").stderr.contains("damaged"));
    }
}

#[test]
fn a_time_limit_always_lets_the_run_advance() {
    let project = Project::new().set("train.max_steps=3").set("eval.every_steps=2");
    let launch = project.launch("broken").set("run.max_minutes=1e-9");
    for step in 1..=3 {
        launch.exits(75).says_once(&format!("Stopped and saved at step {step};"));
    }
    let run = launch.finish();
    assert_eq!(run.summary()["resumed_from"], json!([1, 2, 3]));
    assert!(run.outcome() == project.launch("unbroken").finish().outcome());
}
