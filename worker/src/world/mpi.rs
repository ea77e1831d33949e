//! The few MPI calls that a rank makes, usable from any thread.
#![allow(unsafe_code)]

use std::ffi::CStr;
use std::mem::{self, MaybeUninit};
use std::sync::LazyLock;
use std::time::{Duration, Instant};
use std::{ptr, thread};

use mpi::collective::SystemOperation;
use mpi::request::{LocalScope, Request};
use mpi::topology::SimpleCommunicator;
use mpi::traits::{AsRaw, Communicator, CommunicatorCollectives, Equivalence, Source};
use mpi::{Threading, ffi};
use tch::{Device, Kind, Tensor};

/// `MPI_IN_PLACE` is a macro that the bindings lack: 1 in Open MPI, -1 in MPICH and its derivatives.
static IN_PLACE: LazyLock<usize> =
    LazyLock::new(|| if library_version().contains("Open MPI") { 1 } else { usize::MAX });

/// A user's own settings win.
const OPEN_MPI_DEFAULTS: [(&CStr, &CStr); 2] = [
    // A rank that waits should leave its core to the evaluator, or to a rank that is behind.
    (c"OMPI_MCA_mpi_yield_when_idle", c"1"),
    // Two copies through a small shared buffer beat the kernel's one, which pins every page.
    (c"OMPI_MCA_btl_vader_single_copy_mechanism", c"none"),
];

/// Elements for each rank in one call. Open MPI allocates scratch space as large as the message, and
/// a sum is several times faster if that stays in the cache.
const PIECE: usize = 1 << 17;

/// A message with no content but its kind, which never waits behind a collective.
#[derive(Clone, Copy)]
pub enum Note {
    Failing,
    RollCall,
    Progressing,
    Waiting,
    Stalled,
}

pub struct Mpi {
    world: SimpleCommunicator,
    notes: SimpleCommunicator,
}

// SAFETY: `start` only returns once MPI has granted `THREAD_MULTIPLE`.
unsafe impl Send for Mpi {}
unsafe impl Sync for Mpi {}

impl Mpi {
    /// Returns `None` if this MPI cannot serve several threads. Call it before starting any.
    pub fn start() -> Option<Self> {
        for (name, value) in OPEN_MPI_DEFAULTS {
            // SAFETY: no other thread reads the environment yet.
            unsafe { libc::setenv(name.as_ptr(), value.as_ptr(), 0) };
        }
        let (universe, threading) = mpi::initialize_with_threading(Threading::Multiple)?;
        let world = universe.world();
        // Finalising waits for every rank, so it must not happen while unwinding.
        mem::forget(universe);
        (threading == Threading::Multiple).then(|| Self { notes: world.duplicate(), world })
    }

    pub fn rank(&self) -> usize {
        self.world.rank() as usize
    }

    pub fn size(&self) -> usize {
        self.world.size() as usize
    }

    /// Sums a contiguous CPU tensor over the ranks, in place.
    pub fn sum(&self, tensor: &Tensor) {
        assert!(tensor.device() == Device::Cpu && tensor.is_contiguous());
        let datatype = match tensor.kind() {
            Kind::Float => f32::equivalent_datatype(),
            Kind::Double => f64::equivalent_datatype(),
            Kind::Int64 => i64::equivalent_datatype(),
            other => panic!("cannot all-reduce {other:?}"),
        };
        let (datatype, sum) = (datatype.as_raw(), SystemOperation::sum().as_raw());
        let (in_place, world) = (ptr::without_provenance(*IN_PLACE), self.world.as_raw());
        let (data, length) = (tensor.data_ptr(), tensor.numel());
        let piece = (PIECE * self.size()).min(i32::MAX as usize);
        for start in (0..length).step_by(piece) {
            let count = piece.min(length - start) as i32;
            // SAFETY: the tensor holds `length` contiguous elements of that type in host memory.
            unsafe {
                let data = data.byte_add(start * tensor.kind().elt_size_in_bytes());
                ffi::MPI_Allreduce(in_place, data, count, datatype, sum, world);
            }
        }
    }

    /// Every rank's bytes, end to end. All give the same number.
    pub fn gather(&self, mine: &[u8]) -> Vec<u8> {
        let mut all = vec![0; mine.len() * self.size()];
        mpi::request::scope(|scope| {
            doze_until_done(self.world.immediate_all_gather_into(scope, mine, &mut all[..]));
        });
        all
    }

    /// Sends a note to every other rank.
    pub fn announce(&self, note: Note) {
        (0..self.size()).filter(|&rank| rank != self.rank()).for_each(|rank| self.tell(rank, note));
    }

    /// Sends a note and forgets it, since the receiver may be gone.
    pub fn tell(&self, rank: usize, note: Note) {
        let (byte, notes) = (u8::equivalent_datatype().as_raw(), self.notes.as_raw());
        let mut request = MaybeUninit::uninit();
        // SAFETY: an empty message has no buffer to outlive, and `MPI_Isend` fills the request.
        unsafe {
            ffi::MPI_Isend(ptr::null(), 0, byte, rank as _, note as _, notes, request.as_mut_ptr());
            ffi::MPI_Request_free(request.as_mut_ptr());
        }
    }

    /// Takes the notes of one kind that have arrived, and returns their senders.
    pub fn heard(&self, note: Note) -> Vec<usize> {
        let next = || {
            let (message, status) =
                self.notes.any_process().immediate_matched_probe_with_tag(note as _)?;
            message.matched_receive_into::<[u8]>(&mut []);
            Some(status.source_rank() as usize)
        };
        std::iter::from_fn(next).collect()
    }

    /// Ends every rank.
    pub fn abort(&self, code: u8) -> ! {
        self.world.abort(code.into())
    }

    /// No other method may be called afterwards.
    pub fn finalize(&self) {
        // SAFETY: MPI is initialised, and `World::leave` consumes the only way to get here.
        unsafe { ffi::MPI_Finalize() };
    }
}

/// MPI's own wait spins, which would burn every other core for as long as rank 0 evaluates.
fn doze_until_done<'a>(mut request: Request<'a, [u8], &LocalScope<'a>>) {
    const SPIN: Duration = Duration::from_millis(5);
    let began = Instant::now();
    while let Err(pending) = request.test() {
        request = pending;
        if began.elapsed() > SPIN {
            thread::sleep((began.elapsed() / 50).min(SPIN));
        }
    }
}

pub fn library_version() -> String {
    let text = mpi::environment::library_version().unwrap_or_default();
    text.split([',', '\n', '\0']).next().unwrap_or_default().to_owned()
}

/// Ends this process without running C++ destructors, which other threads may still depend on.
pub fn exit(code: u8) -> ! {
    // SAFETY: `_exit` has no preconditions.
    unsafe { libc::_exit(code.into()) }
}
