//! Ends a job that has hung, naming the ranks that hold it up.
//!
//! Each rank has a watchdog thread. When its rank has waited too long in a collective it calls the
//! roll, and every other watchdog answers for its own rank. Time is counted in ticks of this thread,
//! so that a job which was suspended as a whole wakes up with none lost.

use std::sync::Arc;
use std::sync::mpsc::{self, RecvTimeoutError};
use std::thread::{self, JoinHandle};
use std::time::Duration;

use super::heartbeat::Heartbeat;
use super::mpi::{Mpi, Note};
use super::{Shared, failure};

const TICK: Duration = Duration::from_millis(100);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum State {
    /// It moved lately, or is in a task that was declared long.
    Progressing,
    /// It has long been in a collective.
    Waiting,
    /// It has long been outside any.
    Stalled,
}

impl State {
    fn note(self) -> Note {
        match self {
            Self::Progressing => Note::Progressing,
            Self::Waiting => Note::Waiting,
            Self::Stalled => Note::Stalled,
        }
    }
}

pub struct Watchdog {
    stop: mpsc::Sender<()>,
    thread: JoinHandle<()>,
}

impl Watchdog {
    pub fn start(shared: Arc<Shared>, timeout: Duration) -> Self {
        let (stop, stopped) = mpsc::channel();
        let thread = thread::spawn(move || {
            let heartbeat = if shared.rank == 0 { Heartbeat::connect() } else { None };
            let mut watch = Watch { shared, timeout, moves: 0, still: Duration::ZERO, roll: None };
            while stopped.recv_timeout(TICK) == Err(RecvTimeoutError::Timeout) {
                let state = watch.observe();
                if let Some(heartbeat) = heartbeat.as_ref().filter(|_| state != State::Stalled) {
                    heartbeat.beat();
                }
                if let Some(mpi) = watch.shared.mpi {
                    watch.confer(mpi, state);
                }
            }
        });
        Self { stop, thread }
    }

    pub fn stop(self) {
        drop(self.stop);
        self.thread.join().expect("a panic ends the job");
    }
}

struct Watch {
    shared: Arc<Shared>,
    timeout: Duration,
    moves: usize,
    /// For how long `moves` has not changed.
    still: Duration,
    /// The answers to an open roll call, by rank.
    roll: Option<Vec<Option<State>>>,
}

impl Watch {
    fn observe(&mut self) -> State {
        let Shared { activity, nccl, .. } = &*self.shared;
        if activity.moves() != self.moves || (activity.is_busy() && !activity.is_waiting()) {
            (self.moves, self.still, self.roll) = (activity.moves(), Duration::ZERO, None);
        }
        self.still += TICK;
        // Half, so that a rank which stalled a little after the caller began to wait counts too.
        if self.still <= TICK.max(self.timeout / 2) {
            State::Progressing
        } else if activity.is_waiting() || nccl.get().is_some_and(|nccl| nccl.is_reducing()) {
            State::Waiting
        } else {
            State::Stalled
        }
    }

    fn confer(&mut self, mpi: &Mpi, own: State) {
        for caller in mpi.heard(Note::RollCall) {
            mpi.tell(caller, own.note());
        }
        for state in [State::Progressing, State::Waiting, State::Stalled] {
            for rank in mpi.heard(state.note()) {
                self.roll.iter_mut().for_each(|answers| answers[rank] = Some(state));
            }
        }
        if own != State::Waiting {
            self.roll = None;
            return;
        }
        if self.still < self.timeout {
            return;
        }
        let answers = self.roll.get_or_insert_with(|| {
            mpi.announce(Note::RollCall);
            (0..mpi.size()).map(|rank| (rank == mpi.rank()).then_some(own)).collect()
        });
        let time_to_answer = self.timeout.clamp(Duration::from_secs(3), Duration::from_secs(10));
        if answers.contains(&None) && self.still - self.timeout < time_to_answer {
            return;
        }
        if let Some(cause) = diagnose(answers, &self.shared.hosts) {
            let seconds = self.timeout.as_secs_f64();
            let message = format!("{cause}; gave up after cluster.timeout_seconds ({seconds})");
            failure::abort(Some(mpi), message, 1);
        }
        (self.still, self.roll) = (self.timeout / 2, None);
    }
}

/// Why the job is stuck, or `None` if it is worth waiting on.
fn diagnose(answers: &[Option<State>], hosts: &[String]) -> Option<String> {
    let blame = |answer, fault| {
        let ranks: Vec<_> = (0..answers.len()).filter(|&rank| answers[rank] == answer).collect();
        let by_host = ranks.chunk_by(|&a, &b| hosts[a] == hosts[b]).map(|ranks| {
            let numbers: Vec<_> = ranks.iter().map(usize::to_string).collect();
            let plural = if ranks.len() == 1 { "" } else { "s" };
            format!("rank{plural} {} on {}", numbers.join(", "), hosts[ranks[0]])
        });
        let who = by_host.collect::<Vec<_>>().join(" and ");
        (!who.is_empty()).then(|| format!("{who} {fault}"))
    };
    blame(None, "stopped answering (frozen, or cut off from the network)")
        .or_else(|| blame(Some(State::Stalled), "never joined the others (stuck, or very slow)"))
        .or_else(|| {
            let all_wait = answers.iter().all(|&answer| answer == Some(State::Waiting));
            all_wait.then(|| "every rank is waiting, so the network or a GPU has failed".into())
        })
}

#[cfg(test)]
mod tests {
    use super::State::{Progressing, Stalled, Waiting};
    use super::*;

    fn diagnosis(answers: [Option<State>; 4]) -> Option<String> {
        diagnose(&answers, &["oak", "oak", "elm", "elm"].map(String::from))
    }

    #[test]
    fn a_rank_in_a_long_task_is_waited_for() {
        assert_eq!(diagnosis([Progressing, Waiting, Waiting, Waiting].map(Some)), None);
    }

    #[test]
    fn silent_ranks_are_named_by_host_even_while_another_works() {
        let cause = diagnosis([Some(Progressing), Some(Waiting), None, None]).unwrap();
        assert!(cause.starts_with("ranks 2, 3 on elm stopped answering"), "{cause}");
    }

    #[test]
    fn a_stalled_rank_is_named_although_its_watchdog_answers() {
        let cause = diagnosis([Waiting, Stalled, Waiting, Stalled].map(Some)).unwrap();
        assert!(cause.starts_with("rank 1 on oak and rank 3 on elm never joined"), "{cause}");
    }

    #[test]
    fn a_collective_that_all_have_entered_blames_no_rank() {
        assert!(diagnosis([Some(Waiting); 4]).unwrap().starts_with("every rank"));
    }
}
