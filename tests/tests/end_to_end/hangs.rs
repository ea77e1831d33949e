//! A rank that hangs or fails ends the job, which names it. One that is only slow does not.

use std::fs;
use std::process::Command;

use espalier_tests::{Project, binary, number, wait_until};
use libc::SIGSTOP;

use crate::stopping::under_way;

const TIMEOUT: f64 = 2.0;

pub fn impatient() -> Project {
    Project::new().set(format!("cluster.timeout_seconds={TIMEOUT}"))
}

fn name_of(rank: usize) -> String {
    format!("rank {rank} on {}", fs::read_to_string("/proc/sys/kernel/hostname").unwrap().trim())
}

#[test]
fn a_frozen_rank_is_named_with_its_host() {
    let project = impatient();
    let mut job = under_way(&project.launch("run").ranks(3).endless());
    job.rank(2).signal(SIGSTOP);
    job.exits(1).says_once("error:").says_once(&format!("{} stopped answering", name_of(2)));
    wait_until(|| job.processes().is_empty());
}

#[test]
fn an_evaluation_of_three_timeouts_is_survived_unless_rank_0_freezes_in_it() {
    let project = impatient().set("model.encoder.hidden=256").set("train.max_steps=1");
    let dev = project.read("dev.txt");
    // Dev grows until it takes that long on this machine.
    let mut copies = 20.0;
    loop {
        project.write("dev.txt", dev.repeat(copies as usize));
        let run = project.launch(&format!("run-{copies}")).ranks(2).finish();
        let [began, ended] = [run.training_lines(), run.evaluation_lines()]
            .map(|lines| number(&lines[0]["seconds"]));
        if ended - began > 3.0 * TIMEOUT {
            break;
        }
        copies = (copies * 4.0 * TIMEOUT / (ended - began)).ceil();
    }

    let launch = project.launch("frozen").ranks(2);
    let mut job = launch.start();
    job.wait_until(|_| launch.run().step() == 1);
    job.rank(0).signal(SIGSTOP);
    job.exits(1).says_once(&format!("error: {} stopped answering", name_of(0)));
    assert!(launch.run().evaluation_lines().is_empty());
}

#[test]
fn a_config_that_one_rank_cannot_read_is_reported_once() {
    let mut mpirun = Command::new("mpirun");
    mpirun.args(["--allow-run-as-root", "--oversubscribe"]);
    mpirun.args(["-n", "2"]).arg(binary("launcher")).args(["--config=config.yaml", ":"]);
    mpirun.args(["-n", "1"]).arg(binary("launcher")).arg("--config=absent.yaml");
    let ended = Project::new().start(&mut mpirun).exits(2);
    ended.says_once("error:").says_once(&format!("{}: cannot read the config", name_of(2)));
}
