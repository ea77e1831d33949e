//! Sums GPU tensors with NCCL, on a stream of its own, which no CUDA graph captures.
//!
//! Events order the two streams; the host never waits.
#![allow(unsafe_code)]

mod api;

use std::sync::Mutex;

use tch::{Kind, Tensor};

pub use self::api::{Api, GpuError, UniqueId};
use self::api::{
    CUDA_ERROR_NOT_READY, CUDA_EVENT_DISABLE_TIMING, CUDA_STREAM_NON_BLOCKING, Handle,
    NCCL_BFLOAT16, NCCL_FLOAT32, NCCL_FLOAT64, NCCL_INT64, NCCL_SUM,
};

pub struct Nccl {
    api: Api,
    device: usize,
    communicator: Handle,
    stream: Handle,
    /// One is enough: a wait refers to the event as it was last recorded.
    event: Handle,
    /// Kept from libtorch's allocator, which knows nothing of our stream, until `wait`. The lock
    /// also keeps two threads from using the communicator at once.
    in_flight: Mutex<Vec<Tensor>>,
}

impl Nccl {
    /// Returns when all `size` ranks have called it with the same `id`.
    pub fn connect(
        api: Api,
        device: usize,
        id: UniqueId,
        rank: usize,
        size: usize,
    ) -> Result<Self, GpuError> {
        let [mut communicator, mut stream, mut event] = [Handle::default(); 3];
        let (mut least, mut greatest) = (0, 0);
        api.select(device)?;
        // SAFETY: every pointer is to a local of the type that the call writes.
        unsafe {
            api.cuda((api.cudaDeviceGetStreamPriorityRange)(&mut least, &mut greatest))?;
            // A blocking stream would take turns with the default stream.
            let flags = CUDA_STREAM_NON_BLOCKING;
            api.cuda((api.cudaStreamCreateWithPriority)(&mut stream, flags, greatest))?;
            api.cuda((api.cudaEventCreateWithFlags)(&mut event, CUDA_EVENT_DISABLE_TIMING))?;
            api.nccl((api.ncclCommInitRank)(&mut communicator, size as _, id, rank as _))?;
        }
        Ok(Self { api, device, communicator, stream, event, in_flight: Mutex::default() })
    }

    /// Starts to sum a contiguous tensor in place, once the work queued so far has produced it.
    pub fn start_sum(&self, tensor: &Tensor) -> Result<(), GpuError> {
        assert!(tensor.is_contiguous());
        let datatype = match tensor.kind() {
            Kind::Float => NCCL_FLOAT32,
            Kind::BFloat16 => NCCL_BFLOAT16,
            Kind::Double => NCCL_FLOAT64,
            Kind::Int64 => NCCL_INT64,
            other => panic!("cannot all-reduce {other:?}"),
        };
        let mut in_flight = self.in_flight.lock().expect("a panic ends the job");
        in_flight.push(tensor.shallow_clone());
        self.order(self.libtorch_stream()?, self.stream)?;
        let (data, count) = (tensor.data_ptr(), tensor.numel());
        let Self { api, communicator, stream, .. } = self;
        // SAFETY: `in_flight` keeps those `count` elements allocated until the sum is done.
        api.nccl(unsafe {
            (api.ncclAllReduce)(data, data, count, datatype, NCCL_SUM, *communicator, *stream)
        })
    }

    /// Makes libtorch's later work follow every sum started so far.
    pub fn wait(&self) -> Result<(), GpuError> {
        let mut in_flight = self.in_flight.lock().expect("a panic ends the job");
        self.order(self.stream, self.libtorch_stream()?)?;
        in_flight.clear();
        Ok(())
    }

    /// Whether a sum is unfinished. A rank that blocks on its GPU then waits for the other ranks.
    pub fn is_reducing(&self) -> bool {
        // SAFETY: the stream is never destroyed.
        self.api.select(self.device).is_ok()
            && unsafe { (self.api.cudaStreamQuery)(self.stream) } == CUDA_ERROR_NOT_READY
    }

    /// No sum may be started afterwards.
    pub fn disconnect(&self) -> Result<(), GpuError> {
        // SAFETY: the communicator is live, and NCCL finishes its queued work first.
        self.api.nccl(unsafe { (self.api.ncclCommDestroy)(self.communicator) })
    }

    fn libtorch_stream(&self) -> Result<Handle, GpuError> {
        self.api.select(self.device)?;
        let mut stream = Handle::default();
        // SAFETY: the call writes one handle.
        match unsafe {
            (self.api.aoti_torch_get_current_cuda_stream)(self.device as _, &mut stream)
        } {
            0 => Ok(stream),
            _ => Err(GpuError::Cuda("libtorch has no current stream".into())),
        }
    }

    /// Makes what `then` is given from now on follow what `first` has been given so far.
    fn order(&self, first: Handle, then: Handle) -> Result<(), GpuError> {
        // SAFETY: the event and both streams are live, and belong to the selected device.
        unsafe {
            self.api.cuda((self.api.cudaEventRecord)(self.event, first))?;
            self.api.cuda((self.api.cudaStreamWaitEvent)(then, self.event, 0))
        }
    }
}

#[cfg(test)]
mod tests;
