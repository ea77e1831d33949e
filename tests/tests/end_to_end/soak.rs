//! Too slow for every build: `cargo test --release --workspace --test end_to_end -- --ignored soak`.

use std::thread;
use std::time::Duration;

use espalier_tests::{Launch, Project, assert_close, wait_until};

const KILLS: u64 = 50;
/// About three times as many as a job takes, on average, before it is killed.
const STEPS_A_KILL: u64 = 40;

fn long_project() -> Project {
    let project = Project::new().with_rows([500, 40, 0]).set("eval.every_steps=25");
    project.set("checkpoint.every_steps=7")
}

#[test]
#[ignore = "takes minutes"]
fn fifty_kills_change_no_bit() {
    let project = long_project().set(format!("train.max_steps={}", KILLS * STEPS_A_KILL));
    let launch = project.launch("killed").ranks(2);
    let (run, mut random) = (launch.run(), fastrand::Rng::with_seed(1));
    for kill in 1..=KILLS {
        let (before, mut job) = (run.step(), launch.start());
        job.wait_until(|job| job.find_rank(1).is_some() && job.find_rank(0).is_some());
        let victim = job.rank(random.usize(..2));
        // A fifth fall while it starts, a fifth while it restores the folder, the rest in training.
        let most_milliseconds = match random.u8(..5) {
            0 => 500,
            1 => {
                job.wait_until(|job| job.stderr().contains(" parameters; "));
                15
            }
            _ => {
                let step = before + random.u64(..STEPS_A_KILL);
                job.wait_until(|_| run.step() > step);
                15
            }
        };
        thread::sleep(Duration::from_micros(random.u64(..1000 * most_milliseconds)));
        victim.signal(libc::SIGKILL);
        let ended = job.exits(128 + libc::SIGKILL);
        assert!(!ended.stderr.contains("damaged"), "{}", ended.stderr);
        wait_until(|| job.processes().is_empty());
        println!("kill {kill}: at step {}", run.step());
    }
    launch.finish();
    println!("resumed from {}", run.summary()["resumed_from"]);
    assert!(run.outcome() == project.launch("unbroken").ranks(2).finish().outcome());
}

#[test]
#[ignore = "takes a while"]
fn two_ranks_then_three_then_one_follow_the_unbroken_curve() {
    let project = long_project().set("train.max_steps=600").set("model.dropout=0");
    let stop_after = |launch: Launch, step| {
        let mut job = launch.start();
        job.wait_until(|_| launch.run().step() >= step);
        job.rank(1).signal(libc::SIGTERM);
        job.exits(75);
    };
    let launch = project.launch("moved");
    stop_after(launch.ranks(2), 100);
    stop_after(launch.ranks(3), 300);
    let (run, unbroken) = (launch.finish(), project.launch("unbroken").ranks(2).finish());

    assert_eq!(run.curve("sentences"), unbroken.curve("sentences"));
    let (found, expected) = (run.curve("loss"), unbroken.curve("loss"));
    let gaps = found.iter().zip(&expected).map(|(a, b)| (a / b - 1.0).abs());
    let resumes = &run.summary()["resumed_from"];
    println!("resumed from {resumes}; the widest gap is {:e}", gaps.fold(0.0, f64::max));
    assert_close(&found, &expected, 1e-3);
}
