//! CUDA streams, and copies to a GPU that do not block the host. On a CPU, work runs in call order.
#![allow(unsafe_code)]

use std::ffi::c_void;
use std::sync::Mutex;

use tch::kind::Element;
use tch::{Device, Tensor};
use torch_sys::C_tensor;

use crate::shim::Status;

unsafe extern "C" {
    safe fn espalier_get_pool_stream(stream: &mut Stream) -> Status;
    safe fn espalier_get_current_stream(stream: &mut Stream) -> Status;
    safe fn espalier_set_current_stream(stream: Stream) -> Status;
    safe fn espalier_wait_for_stream(consumer: Stream, producer: Stream) -> Status;
    fn espalier_upload(destination: *const C_tensor, source: *const c_void) -> Status;
}

#[derive(Debug, Clone, Copy)]
#[repr(C)]
pub struct Stream {
    device_index: i64,
    id: i64,
}

impl Stream {
    /// Takes the next stream from libtorch's pool, or returns `None` for a CPU. The pool repeats
    /// after 32 streams, so create one for each role and keep it.
    pub fn new(device: Device) -> Option<Self> {
        let Device::Cuda(index) = device else { return None };
        let mut stream = Self { device_index: index as i64, id: 0 };
        espalier_get_pool_stream(&mut stream).check();
        Some(stream)
    }

    /// Queues the calling thread's later operations on this stream, and selects its GPU.
    pub fn set_current(self) {
        espalier_set_current_stream(self).check();
    }

    /// Makes this stream's later work wait for what the calling thread has queued so far.
    pub fn wait_for_current(self) {
        espalier_wait_for_stream(self, self.get_current()).check();
    }

    /// The calling thread's stream on the same GPU.
    fn get_current(mut self) -> Self {
        espalier_get_current_stream(&mut self).check();
        self
    }
}

/// Runs work beside the current stream, until [`Self::join`]. In a CUDA graph it is a parallel branch.
pub(crate) struct SideStream {
    stream: Option<Stream>,
    /// The operands of unjoined work. libtorch would otherwise reuse their memory on the main stream.
    operands: Mutex<Vec<Tensor>>,
}

/// Restores the current stream, also while a panic unwinds.
struct StreamGuard(Stream);

impl Drop for StreamGuard {
    fn drop(&mut self) {
        self.0.set_current();
    }
}

impl SideStream {
    pub fn new(stream: Option<Stream>) -> Self {
        Self { stream, operands: Mutex::default() }
    }

    /// Queues `body` after the work that is queued so far. `operands` are the temporaries it reads.
    pub fn run(&self, operands: &[&Tensor], body: impl FnOnce()) {
        let Some(stream) = self.stream else { return body() };
        let operands = operands.iter().map(|operand| operand.shallow_clone());
        self.operands.lock().expect("no holder panics").extend(operands);
        stream.wait_for_current();
        let _guard = StreamGuard(stream.get_current());
        stream.set_current();
        body();
    }

    /// Makes the current stream wait for all work from [`Self::run`].
    pub fn join(&self) {
        let mut operands = self.operands.lock().expect("no holder panics");
        if let Some(stream) = self.stream.filter(|_| !operands.is_empty()) {
            espalier_wait_for_stream(stream.get_current(), stream).check();
            operands.clear();
        }
    }
}

/// A flat tensor of `values` on `device`.
pub(crate) fn upload<T: Element>(values: &[T], device: Device) -> Tensor {
    if device == Device::Cpu {
        return Tensor::from_slice(values);
    }
    let tensor = Tensor::empty([values.len() as i64], (T::KIND, device));
    upload_to(values, &tensor);
    tensor
}

/// Queues a copy of `values` to `destination`, which is on a GPU.
pub(crate) fn upload_to<T: Element>(values: &[T], destination: &Tensor) {
    assert_eq!((destination.kind(), destination.numel()), (T::KIND, values.len()));
    // SAFETY: the shim reads as many bytes as `destination` has, before it returns.
    unsafe { espalier_upload(destination.as_ptr(), values.as_ptr().cast()) }.check();
}
