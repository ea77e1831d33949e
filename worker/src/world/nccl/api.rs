//! The functions of CUDA's runtime, NCCL and libtorch that an all-reduce on GPUs needs.
//!
//! They are looked up at run time, so that building needs neither a GPU nor CUDA's toolkit.
#![allow(unsafe_code, non_snake_case)]

use std::ffi::{CStr, c_char, c_int, c_uint, c_void};

use libloading::os::unix::Library;

pub const CUDA_STREAM_NON_BLOCKING: c_uint = 1;
pub const CUDA_EVENT_DISABLE_TIMING: c_uint = 2;
pub const CUDA_ERROR_NOT_READY: c_int = 600;
pub const NCCL_SUM: c_int = 0;
pub const NCCL_INT64: c_int = 4;
pub const NCCL_FLOAT32: c_int = 7;
pub const NCCL_FLOAT64: c_int = 8;
pub const NCCL_BFLOAT16: c_int = 9;

/// A stream, an event or a communicator: an opaque pointer that any thread may use.
#[derive(Clone, Copy, Default)]
#[repr(transparent)]
pub struct Handle(usize);

#[derive(Clone, Copy)]
#[repr(C)]
pub struct UniqueId(pub [u8; 128]);

#[derive(Debug, thiserror::Error)]
pub enum GpuError {
    #[error("libtorch_cuda.so and its libraries lack {0}; use a PyTorch built with NCCL")]
    Symbol(&'static str),
    #[error("CUDA failed: {0}")]
    Cuda(String),
    #[error("NCCL failed: {0}")]
    Nccl(String),
}

macro_rules! api {
    ($(fn $name:ident($($argument:ident: $type:ty),*) -> $result:ty;)*) => {
        pub struct Api {
            $(pub $name: unsafe extern "C" fn($($argument: $type),*) -> $result,)*
        }

        impl Api {
            pub fn load(library: &'static Library) -> Result<Self, GpuError> {
                Ok(Self {$(
                    // SAFETY: the signature is the header's, and the library is never unloaded.
                    $name: *unsafe { library.get(stringify!($name).as_bytes()) }
                        .map_err(|_| GpuError::Symbol(stringify!($name)))?,
                )*})
            }
        }
    };
}

api! {
    fn aoti_torch_get_current_cuda_stream(device: i32, stream: *mut Handle) -> i32;
    fn cudaGetErrorString(status: c_int) -> *const c_char;
    fn cudaRuntimeGetVersion(version: *mut c_int) -> c_int;
    fn cudaSetDevice(device: c_int) -> c_int;
    fn cudaDeviceGetPCIBusId(id: *mut c_char, capacity: c_int, device: c_int) -> c_int;
    fn cudaDeviceGetStreamPriorityRange(least: *mut c_int, greatest: *mut c_int) -> c_int;
    fn cudaStreamCreateWithPriority(stream: *mut Handle, flags: c_uint, priority: c_int) -> c_int;
    fn cudaStreamWaitEvent(stream: Handle, event: Handle, flags: c_uint) -> c_int;
    fn cudaStreamQuery(stream: Handle) -> c_int;
    fn cudaEventCreateWithFlags(event: *mut Handle, flags: c_uint) -> c_int;
    fn cudaEventRecord(event: Handle, stream: Handle) -> c_int;
    fn ncclGetErrorString(status: c_int) -> *const c_char;
    fn ncclGetLastError(unused: Handle) -> *const c_char;
    fn ncclGetVersion(version: *mut c_int) -> c_int;
    fn ncclGetUniqueId(id: *mut UniqueId) -> c_int;
    fn ncclCommInitRank(communicator: *mut Handle, size: c_int, id: UniqueId, rank: c_int) -> c_int;
    fn ncclCommDestroy(communicator: Handle) -> c_int;
    fn ncclAllReduce(
        input: *const c_void, output: *mut c_void, count: usize, datatype: c_int, operation: c_int,
        communicator: Handle, stream: Handle
    ) -> c_int;
}

impl Api {
    pub fn cuda(&self, status: c_int) -> Result<(), GpuError> {
        match status {
            0 => Ok(()),
            // SAFETY: there is a static string for any status.
            _ => Err(GpuError::Cuda(unsafe { text((self.cudaGetErrorString)(status)) })),
        }
    }

    pub fn nccl(&self, status: c_int) -> Result<(), GpuError> {
        if status == 0 {
            return Ok(());
        }
        // SAFETY: both give a static string, and the second needs no communicator.
        let (kind, detail) = unsafe {
            let detail = (self.ncclGetLastError)(Handle::default());
            (text((self.ncclGetErrorString)(status)), text(detail))
        };
        Err(GpuError::Nccl(if detail.is_empty() { kind } else { format!("{kind}: {detail}") }))
    }

    /// Makes `device` the calling thread's GPU. Otherwise CUDA would open GPU 0 for it.
    pub fn select(&self, device: usize) -> Result<(), GpuError> {
        // SAFETY: CUDA checks the index.
        self.cuda(unsafe { (self.cudaSetDevice)(device as c_int) })
    }

    /// Tells a host's GPUs apart, whatever numbers `CUDA_VISIBLE_DEVICES` gave them.
    pub fn bus_id(&self, device: usize) -> Result<String, GpuError> {
        let mut id = [0; 32];
        // SAFETY: CUDA writes a terminated string within the capacity that it is told.
        unsafe {
            self.cuda((self.cudaDeviceGetPCIBusId)(id.as_mut_ptr(), id.len() as _, device as _))?;
            Ok(text(id.as_ptr()))
        }
    }

    pub fn versions(&self) -> Result<String, GpuError> {
        let (mut cuda, mut nccl) = (0, 0);
        // SAFETY: each call writes one integer.
        unsafe {
            self.cuda((self.cudaRuntimeGetVersion)(&mut cuda))?;
            self.nccl((self.ncclGetVersion)(&mut nccl))?;
        }
        let cuda = format!("{}.{}", cuda / 1000, cuda % 1000 / 10);
        Ok(format!("CUDA {cuda}, NCCL {}.{}.{}", nccl / 10_000, nccl / 100 % 100, nccl % 100))
    }

    pub fn unique_id(&self) -> Result<UniqueId, GpuError> {
        let mut id = UniqueId([0; _]);
        // SAFETY: `UniqueId` has the layout of `ncclUniqueId`.
        self.nccl(unsafe { (self.ncclGetUniqueId)(&mut id) })?;
        Ok(id)
    }
}

/// # Safety
/// `string` must be terminated.
unsafe fn text(string: *const c_char) -> String {
    // SAFETY: the caller's promise.
    unsafe { CStr::from_ptr(string) }.to_string_lossy().trim().to_owned()
}
