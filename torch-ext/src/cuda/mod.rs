//! Loads libtorch's CUDA half at run time, so that one binary serves CPUs and GPUs.
//!
//! libtorch looks for CUDA once, on its first call of any kind. Call [`choose_device`] before that.
#![allow(unsafe_code)]

mod graph;
mod stream;

use std::error::Error;
use std::ffi::c_int;
use std::sync::LazyLock;

use libloading::os::unix::{Library, RTLD_GLOBAL, RTLD_NOW};
use tch::Device;

pub use self::graph::{CudaGraph, GraphPool, is_capturing};
pub use self::stream::Stream;
pub(crate) use self::stream::{SideStream, upload, upload_to};
use crate::shim::Status;

unsafe extern "C" {
    safe fn espalier_empty_cuda_cache() -> Status;
    safe fn espalier_disable_cudnn_attention() -> Status;
}

/// Why this process cannot use a GPU.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum NoGpu {
    #[error("no NVIDIA driver is installed")]
    Driver,
    #[error("libtorch's CUDA libraries did not load ({0}); `make setup` installs them")]
    Libraries(String),
    #[error("CUDA sees no GPU; check `nvidia-smi`, the driver's version and CUDA_VISIBLE_DEVICES")]
    NoneVisible,
}

/// The device that a user asked for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum DeviceRequest {
    Auto,
    Cpu,
    Cuda,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct DeviceChoice {
    pub device: Device,
    /// For the user, as in "training on the CPU: {reason}".
    pub reason: String,
}

/// `libtorch_cuda.so`. Its handle also resolves the symbols of the CUDA runtime and of NCCL, in the
/// very versions that libtorch uses.
pub fn library() -> Result<&'static Library, NoGpu> {
    static LIBRARY: LazyLock<Result<Library, NoGpu>> = LazyLock::new(|| {
        // The driver goes first: without it, mapping gigabytes of kernels would only slow the start.
        std::mem::forget(open("libcuda.so.1").map_err(|_| NoGpu::Driver)?);
        open("libtorch_cuda.so")
            .map_err(|error| NoGpu::Libraries(error.source().unwrap_or(&error).to_string()))
    });
    LIBRARY.as_ref().map_err(NoGpu::clone)
}

fn open(name: &str) -> Result<Library, libloading::Error> {
    // SAFETY: these libraries' initialisers have no preconditions, and they are never unloaded.
    unsafe { Library::open(Some(name), RTLD_NOW | RTLD_GLOBAL) }
}

/// How many GPUs this process sees: at least one.
pub fn visible_gpus() -> Result<usize, NoGpu> {
    library()?;
    match tch::Cuda::device_count() {
        0 => Err(NoGpu::NoneVisible),
        count => Ok(count as usize),
    }
}

/// The free bytes on the calling thread's current GPU, or `None` if CUDA cannot report them.
pub fn get_free_memory() -> Option<u64> {
    type MemGetInfo = unsafe extern "C" fn(*mut usize, *mut usize) -> c_int;
    let (mut free, mut total) = (0, 0);
    // SAFETY: this is the signature in CUDA's header, and the call writes two integers.
    let status = unsafe {
        library().ok()?.get::<MemGetInfo>(b"cudaMemGetInfo").ok()?(&mut free, &mut total)
    };
    (status == 0).then_some(free as u64)
}

/// Whether the GPU with `index` is an Ampere or later, and so has bf16 products.
pub(crate) fn has_bf16(index: usize) -> bool {
    type GetAttribute = unsafe extern "C" fn(*mut c_int, c_int, c_int) -> c_int;
    const COMPUTE_CAPABILITY_MAJOR: c_int = 75;
    let mut major_version = 0;
    // SAFETY: this is the signature in CUDA's header, and the call writes one integer.
    unsafe {
        if let Some(get_attribute) = library()
            .ok()
            .and_then(|library| library.get::<GetAttribute>(b"cudaDeviceGetAttribute").ok())
        {
            get_attribute(&mut major_version, COMPUTE_CAPABILITY_MAJOR, index as c_int);
        }
    }
    major_version >= 8
}

/// Returns libtorch's unused blocks to CUDA. An allocation during a capture can neither use nor free
/// them. No thread may be capturing.
pub fn empty_cache() {
    espalier_empty_cuda_cache().check();
}

/// Selects the memory-efficient attention kernel. cuDNN's compiles for each shape, and can give NaN
/// gradients with a mask in bf16 (pytorch/pytorch#196678).
pub(crate) fn disable_cudnn_attention() {
    espalier_disable_cudnn_attention().check();
}

/// Picks the device of the `local_rank`th process on this host. `Cuda` never falls back to the CPU.
pub fn choose_device(request: DeviceRequest, local_rank: usize) -> Result<DeviceChoice, NoGpu> {
    choose_among(request, local_rank, visible_gpus)
}

fn choose_among(
    request: DeviceRequest,
    local_rank: usize,
    gpus: impl FnOnce() -> Result<usize, NoGpu>,
) -> Result<DeviceChoice, NoGpu> {
    if request == DeviceRequest::Cpu {
        return Ok(DeviceChoice { device: Device::Cpu, reason: "as asked".into() });
    }
    match gpus() {
        // A scheduler may show each rank only its own GPU, which is then device 0.
        Ok(count) => Ok(DeviceChoice {
            device: Device::Cuda(local_rank % count),
            reason: format!("CUDA sees {count} GPU{}", if count == 1 { "" } else { "s" }),
        }),
        Err(cause) if request == DeviceRequest::Auto => {
            Ok(DeviceChoice { device: Device::Cpu, reason: cause.to_string() })
        }
        Err(cause) => Err(cause),
    }
}

#[cfg(test)]
mod tests {
    use super::DeviceRequest::{Auto, Cpu, Cuda};
    use super::*;

    #[test]
    fn a_rank_takes_the_gpu_of_its_local_rank_or_the_only_one_it_sees() {
        for request in [Auto, Cuda] {
            assert_eq!(choose_among(request, 3, || Ok(4)).unwrap().device, Device::Cuda(3));
            assert_eq!(choose_among(request, 3, || Ok(1)).unwrap().device, Device::Cuda(0));
        }
    }

    #[test]
    fn only_auto_falls_back_and_it_says_why() {
        assert_eq!(choose_among(Cuda, 0, || Err(NoGpu::Driver)), Err(NoGpu::Driver));
        let choice = choose_among(Auto, 0, || Err(NoGpu::Driver)).unwrap();
        assert_eq!(choice, DeviceChoice { device: Device::Cpu, reason: NoGpu::Driver.to_string() });
    }

    #[test]
    fn asking_for_the_cpu_leaves_cuda_unloaded() {
        assert_eq!(choose_among(Cpu, 0, || panic!("loaded CUDA")).unwrap().device, Device::Cpu);
    }
}
