//! Each rank gets a device and its share of the cores, and says which.

use std::process::Command;

use espalier_tests::{Ended, Project, binary};

/// Trains for a step with `train.threads: auto`, under `mpirun` with these options.
fn placed(options: &str) -> Ended {
    let project = Project::new().set("train={threads: auto, max_steps: 1}");
    let launcher = project.launch("run").command();
    let mut mpirun = Command::new("mpirun");
    mpirun.args(["--allow-run-as-root", "--oversubscribe"]).args(options.split(' '));
    project.start(mpirun.arg(launcher.get_program()).args(launcher.get_args())).exits(0)
}

fn threads(ended: &Ended) -> usize {
    let before = ended.stderr.split_once(" thread").expect(&ended.stderr).0;
    before.rsplit(' ').next().unwrap().parse().unwrap()
}

#[test]
fn threads_follow_affinity_and_local_ranks_and_idle_cores_earn_a_hint() {
    let [alone, shared, pinned] =
        ["-n 1 --bind-to none", "-n 2 --bind-to none", "-n 1 --bind-to core"].map(placed);
    let cores = threads(&alone);
    // Up to two hardware threads may be one core.
    assert!(2 * cores >= std::thread::available_parallelism().unwrap().get());
    assert_eq!([threads(&shared), threads(&pinned)], [(cores / 2).max(1), 1]);
    assert!(!alone.stderr.contains("hint") && !shared.stderr.contains("hint"));
    if cores > 1 {
        pinned.says_once("cores idle; give it `--bind-to none`");
    }
}

#[test]
fn cuda_never_falls_back_and_auto_says_why_it_did() {
    let project = Project::new();
    let without_gpus = |device, code| {
        let launch = project.launch("run").ranks(2).set(format!("train.device={device}"));
        project.start(launch.command().env("CUDA_VISIBLE_DEVICES", "")).exits(code)
    };
    let refused = without_gpus("cuda", 2);
    refused.says_once("error: train.device is cuda, but rank 0 on");
    assert!(!project.path("run").exists());

    let cause = refused.stderr.split_once("has no GPU: ").unwrap().1;
    let cause = cause.split_once(". Set it").unwrap().0;
    without_gpus("auto", 0).says_once(&format!("ranks 0 to 1: CPU ({cause})"));
}

#[test]
fn check_shows_every_rank_and_tests_the_all_reduce() {
    let project = Project::new();
    let ended = project.launch("run").ranks(2).arg("--check").exits(0);
    ended.says_once("rank 0 on").says_once("rank 1 on");
    assert_eq!(ended.stdout.matches("CPU (as asked), fp32, 1 thread; Espalier").count(), 2);
    assert_eq!(ended.stdout.matches("libtorch 2.11").count(), 2);
    assert_eq!(ended.stdout.matches("kB: correct").count(), 4);
    assert!(!project.path("run").exists());
}

#[test]
fn ranks_of_another_mpis_mpirun_refuse_to_train_alone() {
    let mut launcher = Command::new(binary("launcher"));
    launcher.arg("--config=config.yaml").envs([("PMI_RANK", "0"), ("PMI_SIZE", "2")]);
    Project::new().start(&mut launcher).exits(2).says_once("joined only 1 of them");
}

#[test]
fn threads_spin_briefly_unless_the_user_has_chosen() {
    let project = Project::new().set("train.max_steps=1");
    let spins = |run, variables: &[(&str, &str)]| {
        let mut command = project.launch(run).command();
        command.env_remove("GOMP_SPINCOUNT").env("OMP_DISPLAY_ENV", "verbose");
        command.envs(variables.iter().copied());
        let stderr = project.start(&mut command).exits(0).stderr;
        let last = stderr.rsplit_once("GOMP_SPINCOUNT = '").expect(&stderr).1;
        last.split_once('\'').unwrap().0.to_owned()
    };
    assert_eq!(spins("chosen", &[("GOMP_SPINCOUNT", "7")]), "7");
    if std::thread::available_parallelism().unwrap().get() > 1 {
        assert_eq!(spins("default", &[]), "300");
    }
}
