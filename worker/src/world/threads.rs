//! Shares a host's cores among its ranks.

use serde::{Deserialize, Serialize};

use super::host::{self, Cores};

/// Where one rank may run.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Affinity {
    pub cores: Cores,
    /// A container's CPU quota, where that is tighter than the mask. Local ranks share it.
    pub quota: Option<usize>,
}

impl Affinity {
    pub fn of_this_process() -> Self {
        let cores = host::own_cores();
        let usable = std::thread::available_parallelism().map_or(1, usize::from);
        Self { quota: (usable < cores.len()).then_some(usable), cores }
    }

    /// This rank's share of its cores, given all the host's ranks, itself included.
    pub fn threads(&self, local: &[&Affinity]) -> usize {
        let sharers = |core| local.iter().filter(|rank| rank.cores.contains(core)).count();
        let share: f64 = self.cores.iter().map(|core| 1.0 / sharers(core) as f64).sum();
        let quota = self.quota.map_or(usize::MAX, |quota| quota / local.len());
        // Three thirds must make one.
        ((share + 1e-6) as usize).min(quota).max(1)
    }
}

/// Advice for when binding leaves each of a host's ranks at least a core short.
pub fn idle_cores_hint(local: &[&Affinity], offered: &Cores) -> Option<String> {
    let idle = offered.iter().filter(|core| !local.iter().any(|rank| rank.cores.contains(core)));
    let (idle, all) = (idle.count(), offered.len());
    (idle >= local.len()).then(|| {
        format!("mpirun's binding leaves {idle} of {all} cores idle; give it `--bind-to none`")
    })
}

#[cfg(test)]
mod tests {
    use std::ops::Range;

    use super::*;

    fn on(cores: Range<usize>) -> Affinity {
        Affinity { cores: cores.collect(), quota: None }
    }

    #[test]
    fn unbound_ranks_divide_the_host() {
        let rank = on(0..12);
        let threads = [1, 2, 3, 5, 6, 24].map(|ranks| rank.threads(&vec![&rank; ranks]));
        assert_eq!(threads, [12, 6, 4, 2, 2, 1]);
    }

    #[test]
    fn bound_ranks_divide_their_own_socket() {
        let (left, right) = (on(0..8), on(8..16));
        let local = [&left, &right, &left];
        assert_eq!((left.threads(&local), right.threads(&local)), (4, 8));
    }

    #[test]
    fn a_container_quota_is_shared() {
        let rank = Affinity { quota: Some(4), ..on(0..64) };
        assert_eq!(rank.threads(&[&rank, &rank]), 2);
    }

    #[test]
    fn only_cores_that_every_rank_could_use_earn_a_hint() {
        let local = [&on(0..1), &on(1..2)];
        assert!(idle_cores_hint(&local, &on(0..8).cores).unwrap().contains("6 of 8"));
        assert_eq!(idle_cores_hint(&local, &on(0..3).cores), None);
    }
}
