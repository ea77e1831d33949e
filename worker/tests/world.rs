//! `World` under real mpirun. Each test starts this binary again, as ranks that run only that test.

use std::process::{Command, Stdio};
use std::time::Duration;
use std::{env, process, thread};

use espalier_common::config::{Config, DeviceChoice};
use espalier_worker::world::{Launch, World};
use tch::{Device, Kind, Tensor};

const TIMEOUT: Duration = Duration::from_secs(2);

struct Ended {
    code: Option<i32>,
    stderr: String,
}

impl Ended {
    fn assert_done(&self) {
        assert_eq!(self.code, Some(0), "{}", self.stderr);
    }

    fn only_error(&self, code: i32) -> &str {
        let errors: Vec<_> =
            self.stderr.lines().filter(|line| line.starts_with("error:")).collect();
        assert_eq!((self.code, errors.len()), (Some(code), 1), "{}", self.stderr);
        errors[0]
    }
}

fn on_ranks(ranks: usize, life: impl FnOnce(&World)) -> Ended {
    if Launch::from_environment().is_some() {
        let world = World::join().unwrap();
        life(&world);
        world.leave();
        process::exit(0);
    }
    let output = Command::new("mpirun")
        .args(["--allow-run-as-root", "--oversubscribe", "--timeout", "120"])
        .args(["-n", &ranks.to_string()])
        .arg(env::current_exe().unwrap())
        .args(["--nocapture", "--exact", thread::current().name().unwrap()])
        .stdin(Stdio::null())
        .output()
        .unwrap();
    Ended { code: output.status.code(), stderr: String::from_utf8_lossy(&output.stderr).into() }
}

fn start_watchdog(world: &World) {
    let mut config = Config::default();
    config.cluster.timeout_seconds = TIMEOUT.as_secs_f64();
    config.train.device = DeviceChoice::Cpu;
    world.place(&config).unwrap();
}

fn on_host(rank: usize) -> String {
    let host = std::fs::read_to_string("/proc/sys/kernel/hostname").unwrap();
    format!("rank {rank} on {}", host.trim())
}

fn hang() -> ! {
    loop {
        thread::park();
    }
}

#[test]
fn collectives_give_every_rank_the_same_answer() {
    let life = |world: &World| {
        let rank = world.rank();
        assert_eq!(world.gather("é".repeat(rank)), ["", "é", "éé"]);
        assert_eq!(world.any([rank == 2, false, true]), [true, false, true]);
        for kind in [Kind::Float, Kind::Double, Kind::Int64] {
            // Several pieces and a remainder, in the middle of a buffer.
            let before = Tensor::arange(1_000_003, (kind, Device::Cpu));
            let buffer = &before + rank as i64;
            let inside = |tensor: &Tensor| tensor.narrow(0, 1, 1_000_001);
            world.all_reduce(&buffer.narrow(0, 0, 0));
            world.all_reduce(&inside(&buffer));
            world.wait();
            assert!(inside(&buffer).equal(&(inside(&before) * 3 + 3)));
            let ends = [0, -1].map(|end| buffer.int64_value(&[end]) as usize);
            assert_eq!(ends, [rank, 1_000_002 + rank]);
        }
    };
    on_ranks(3, life).assert_done();
}

#[test]
fn a_panic_in_any_thread_of_one_rank_ends_the_job() {
    let ended = on_ranks(3, |world| {
        if world.rank() == 2 {
            thread::spawn(|| Tensor::from_slice(&[1.0, 2.0]).view([3]));
            hang();
        }
        world.any([true]);
    });
    assert!(ended.only_error(1).contains(&format!("{} panicked", on_host(2))));
    assert!(ended.stderr.contains("invalid for input of size 2"), "{}", ended.stderr);
}

#[test]
fn ranks_that_fail_together_print_one_message() {
    let ended = on_ranks(4, |world| {
        if world.rank() > 0 {
            world.abort("the disk is full", 2);
        }
        world.any([true]);
    });
    assert_eq!(ended.only_error(2), "error: the disk is full");
}

#[test]
fn long_work_on_one_rank_outlasts_three_timeouts() {
    let life = |world: &World| {
        start_watchdog(world);
        if world.is_first() {
            world.busy(|| thread::sleep(3 * TIMEOUT + TIMEOUT / 2));
        }
        assert_eq!(world.gather(world.rank()), [0, 1]);
    };
    on_ranks(2, life).assert_done();
}

#[test]
fn a_rank_that_freezes_in_long_work_is_named() {
    let ended = on_ranks(3, |world| {
        start_watchdog(world);
        if world.is_first() {
            world.busy(|| signal_hook::low_level::raise(libc::SIGSTOP)).unwrap();
        }
        world.any([true]);
    });
    assert!(ended.only_error(1).contains(&format!("{} stopped answering", on_host(0))));
}

#[test]
fn a_deadlocked_rank_is_named_although_its_process_lives() {
    let ended = on_ranks(3, |world| {
        start_watchdog(world);
        if world.rank() == 1 {
            hang();
        }
        world.all_reduce(&Tensor::from_slice(&[1.0]));
    });
    assert!(ended.only_error(1).contains(&format!("{} never joined", on_host(1))));
}
