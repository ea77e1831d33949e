//! `--workers` stops cleanly, restarts after a fault, and leaves no process behind.

use espalier_tests::{Job, Process, Project, wait_until};
use libc::{SIGINT, SIGKILL, SIGSTOP, SIGTERM};

use crate::hangs::impatient;
use crate::stopping::under_way;

/// `mpirun`, or the lone worker.
fn child(job: &Job) -> Process {
    let Process(supervisor) = job.process();
    let children =
        std::fs::read_to_string(format!("/proc/{supervisor}/task/{supervisor}/children"));
    Process(children.unwrap().trim().parse().unwrap())
}

#[test]
fn ctrl_c_or_term_saves_and_stops() {
    let project = Project::new();
    for (workers, signal) in [(2, SIGINT), (2, SIGTERM), (1, SIGINT)] {
        let launch = project.launch("run").endless().arg(format!("--workers={workers}"));
        let mut job = under_way(&launch);
        job.process().signal(signal);
        job.exits(75).says_once(&format!("Stopped and saved at step {};", launch.run().step()));
        assert_eq!(job.processes(), []);
    }
}

#[test]
fn a_time_limit_lets_the_run_advance() {
    let project = Project::new().set("run.max_minutes=1e-9");
    project.launch("run").arg("--workers=2").exits(75).says_once("Stopped and saved at step 1;");
}

#[test]
fn a_second_ctrl_c_ends_workers_that_cannot_save() {
    let project = Project::new();
    let mut job = under_way(&project.launch("run").endless().arg("--workers=2"));
    job.rank(1).signal(SIGSTOP);
    job.process().signal(SIGINT);
    job.wait_until(|job| job.stderr().contains("A second Ctrl-C"));
    job.process().signal(SIGINT);
    assert_eq!(job.wait().code, None);
    wait_until(|| job.processes().is_empty());
}

#[test]
fn a_crash_or_a_hang_is_restarted_from_the_checkpoint_until_no_restart_is_left() {
    let project = impatient();
    let launch = project.launch("broken").endless().arg("--workers=2");
    let (run, mut job) = (launch.run(), under_way(&launch.set("checkpoint.every_steps=2")));
    let faults: [fn(&Job); 4] = [
        |job| job.rank(1).signal(SIGKILL),
        |job| job.rank(0).signal(SIGSTOP),
        |job| child(job).signal(SIGKILL),
        |job| job.rank(0).signal(SIGKILL),
    ];
    for (restarts, fault) in faults.into_iter().enumerate() {
        job.wait_until(|job| job.stderr().matches("Resuming from step").count() == restarts);
        let before = run.step();
        job.wait_until(|_| run.step() > before + 6);
        fault(&job);
    }
    job.exits(1).says_once("(3 of 3)").says_once("no restart left of cluster.max_restarts (3)");
    assert_eq!(job.processes(), []);

    let reference = project.launch("unbroken").ranks(2).endless();
    reference.start().wait_until(|_| reference.run().step() >= run.step());
    assert!(reference.run().curve("loss").starts_with(&run.curve("loss")));
}

#[test]
fn a_lone_worker_that_freezes_is_replaced() {
    let project = impatient();
    let mut job = under_way(&project.launch("run").endless().arg("--workers"));
    let frozen = child(&job);
    frozen.signal(SIGSTOP);
    job.wait_until(|job| job.stderr().contains("the workers hung; restarting"));
    assert!(!job.processes().contains(&frozen));
}

#[test]
fn bad_data_is_not_tried_again() {
    let project = Project::new();
    project.write("train.txt", "[IN:ORDER [SL:SIZE large ] pizza\n");
    let ended = project.launch("run").arg("--workers=2").exits(2);
    assert!(!ended.says_once("train.txt:1").stderr.contains("restart"));
}

#[test]
fn the_workers_end_with_a_supervisor_that_is_killed() {
    let project = Project::new();
    for workers in [1, 2] {
        let launch = project.launch(&format!("run-{workers}")).endless();
        let job = under_way(&launch.arg(format!("--workers={workers}")));
        job.process().signal(SIGKILL);
        wait_until(|| job.processes().is_empty());
    }
}

#[test]
fn workers_under_mpirun_are_refused() {
    Project::new().launch("run").ranks(2).arg("--workers=2").exits(2).says_once("drop either");
}
