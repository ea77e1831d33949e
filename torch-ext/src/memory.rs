//! Running out of memory, which tch reports as a panic, as an error that callers can handle.

use std::any::Any;
use std::cell::Cell;
use std::panic::{self, AssertUnwindSafe, PanicHookInfo};

use sysinfo::System;
use tch::{Device, Kind, Tensor};

use crate::{cpu, cuda};

/// How the relevant part of each allocation failure's message starts, and the text that it ends with.
const FAILURE_PATTERNS: [(&str, &str); 7] = [
    ("CUDA out of memory", " is free"),
    ("CUDA error: out of memory", ""),
    ("CUBLAS_STATUS_ALLOC_FAILED", ""),
    ("CUDNN_STATUS_ALLOC_FAILED", ""),
    ("CUDNN_STATUS_INTERNAL_ERROR_DEVICE_ALLOCATION_FAILED", ""),
    ("cannot allocate ", " of host memory"),
    ("can't allocate memory", " bytes"),
];

thread_local!(static IS_CATCHING: Cell<bool> = const { Cell::new(false) });

#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
#[error("{} is out of memory ({cause})", name_device(*device))]
pub struct OutOfMemory {
    pub device: Device,
    /// The allocator's message, with the requested and the free bytes where it reports them.
    cause: String,
}

fn name_device(device: Device) -> String {
    match device {
        Device::Cuda(index) => format!("GPU {index}"),
        _ => "the CPU".to_owned(),
    }
}

/// Runs `body`, which computes on `device`, and returns an error if it fails to allocate a tensor.
/// The caller must discard any state that `body` has partly written.
pub fn catch_out_of_memory<T>(device: Device, body: impl FnOnce() -> T) -> Result<T, OutOfMemory> {
    catch_allocation_failure(body).map_err(|cause| {
        cpu::release_freed_memory();
        let device = if cause.starts_with("CU") { device } else { Device::Cpu };
        OutOfMemory { device, cause }
    })
}

/// Whether [`catch_out_of_memory`] will handle this panic. A panic hook should then ignore it.
pub fn is_caught_panic(panic: &PanicHookInfo) -> bool {
    IS_CATCHING.get() && find_cause(panic.payload()).is_some()
}

/// Fails if `device` cannot hold `bytes` more. On a CPU this also applies the limits that the kernel
/// enforces by killing the process: the physical memory and the cgroup's.
pub fn check_allocation(device: Device, bytes: u64) -> Result<(), OutOfMemory> {
    if device.is_cuda() {
        // A trial allocation would stay in libtorch's cache as one block that small tensors pin.
        return check_limit(device, bytes, cuda::get_free_memory(), "free");
    }
    check_limit(device, bytes, get_host_memory_limit(), "the limit")?;
    catch_out_of_memory(device, || drop(Tensor::empty([bytes as i64], (Kind::Uint8, device))))
}

fn get_host_memory_limit() -> Option<u64> {
    let mut system = System::new().ok()?;
    system.refresh_memory();
    let physical =
        system.cgroup_limits().map_or(system.total_memory(), |limits| limits.total_memory);
    Some(physical + system.total_swap())
}

fn check_limit(
    device: Device,
    bytes: u64,
    limit: Option<u64>,
    description: &str,
) -> Result<(), OutOfMemory> {
    limit.filter(|&limit| bytes > limit).map_or(Ok(()), |limit| {
        Err(OutOfMemory { device, cause: format!("{:.2} GB is {description}", limit as f64 / 1e9) })
    })
}

/// The error is the cause. A panic with that message is an allocation failure again.
pub(crate) fn catch_allocation_failure<T>(body: impl FnOnce() -> T) -> Result<T, String> {
    let was_catching = IS_CATCHING.replace(true);
    let result = panic::catch_unwind(AssertUnwindSafe(body));
    IS_CATCHING.set(was_catching);
    result.map_err(|payload| find_cause(&*payload).unwrap_or_else(|| panic::resume_unwind(payload)))
}

fn find_cause(payload: &(dyn Any + Send)) -> Option<String> {
    let message = payload.downcast_ref::<String>()?;
    FAILURE_PATTERNS.iter().find_map(|(prefix, suffix)| {
        let rest = &message[message.find(prefix)?..];
        let end = rest.find(suffix).map_or(0, |index| index + suffix.len());
        Some(rest[..end.max(prefix.len())].to_owned())
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn cuda_failure_keeps_the_sizes_and_drops_the_stack_trace() {
        let cause = "CUDA out of memory. Tried to allocate 2.00 GiB. GPU 1 has a total capacity of \
                     79.18 GiB of which 1.06 GiB is free";
        let fail = || panic!("Torch(\"{cause}. Of the allocated memory…\\nframe #0: c10::Error\")");
        let error = catch_out_of_memory::<()>(Device::Cuda(1), fail).unwrap_err();
        assert_eq!(error.to_string(), format!("GPU 1 is out of memory ({cause})"));
    }

    #[test]
    fn host_failure_names_the_cpu_whatever_the_device() {
        let allocate = || Tensor::empty([1 << 60], (Kind::Uint8, Device::Cpu));
        assert_eq!(catch_out_of_memory(Device::Cuda(0), allocate).unwrap_err().device, Device::Cpu);
    }

    #[test]
    #[should_panic(expected = "index 3 is invalid")]
    fn other_panics_propagate() {
        let _ = catch_out_of_memory::<()>(Device::Cpu, || panic!("index {} is invalid", 1 + 2));
    }
}
