//! What Linux, its loader and the job's launcher say about this process.
#![allow(unsafe_code)]

use std::collections::BTreeSet;
use std::{env, fs, mem};

/// Physical cores, each named by its first hardware thread.
pub type Cores = BTreeSet<usize>;

/// This process's place in a job, according to the `mpirun` or `srun` that started it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Launch {
    pub rank: usize,
    pub size: usize,
}

impl Launch {
    pub fn from_environment() -> Option<Self> {
        // SLURM comes last: under an `mpirun` in a job, its variables count daemons, not ranks.
        const VARIABLES: [(&str, &str); 3] = [
            ("OMPI_COMM_WORLD_RANK", "OMPI_COMM_WORLD_SIZE"),
            ("PMI_RANK", "PMI_SIZE"),
            ("SLURM_PROCID", "SLURM_STEP_NUM_TASKS"),
        ];
        let number = |name| env::var(name).ok()?.parse().ok();
        VARIABLES
            .iter()
            .find_map(|(rank, size)| Some(Self { rank: number(rank)?, size: number(size)? }))
    }
}

pub fn name() -> String {
    fs::read_to_string("/proc/sys/kernel/hostname").unwrap_or_default().trim().to_owned()
}

/// The version that was loaded, which on a cluster is not always the one that was meant.
pub fn libtorch_version() -> String {
    unsafe extern "C" {
        safe fn aoti_torch_abi_version() -> u64;
    }
    let [major, minor, patch, ..] = aoti_torch_abi_version().to_be_bytes();
    format!("{major}.{minor}.{patch}")
}

/// The cores that this process may run on.
pub fn own_cores() -> Cores {
    cores_of(0)
}

/// The cores that the `mpirun` which started this process could have given it.
pub fn offered_cores() -> Cores {
    match env::var_os("OMPI_COMM_WORLD_SIZE") {
        Some(_) => cores_of(std::os::unix::process::parent_id() as libc::pid_t),
        None => own_cores(),
    }
}

fn cores_of(process: libc::pid_t) -> Cores {
    // SAFETY: all zeros is the empty set, and every call stays within its size.
    unsafe {
        let mut mask: libc::cpu_set_t = mem::zeroed();
        libc::sched_getaffinity(process, size_of_val(&mask), &mut mask);
        let cpus = (0..libc::CPU_SETSIZE as usize).filter(|&cpu| libc::CPU_ISSET(cpu, &mask));
        cpus.map(|cpu| first_sibling(cpu).unwrap_or(cpu)).collect()
    }
}

fn first_sibling(cpu: usize) -> Option<usize> {
    let path = format!("/sys/devices/system/cpu/cpu{cpu}/topology/thread_siblings_list");
    fs::read_to_string(path).ok()?.split([',', '-', '\n']).next()?.parse().ok()
}
