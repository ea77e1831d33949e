//! The order of the calls, against a stand-in for CUDA and NCCL that writes them down.

use std::cell::RefCell;
use std::ffi::{CStr, c_char, c_int, c_uint, c_void};

use libloading::os::unix::Library;

use super::*;

const GPU: usize = 3;

thread_local!(static CALLS: RefCell<Vec<String>> = RefCell::default());

fn note(call: String) -> c_int {
    CALLS.with_borrow_mut(|calls| calls.push(call));
    0
}

/// A handle here points at its own name.
fn name(handle: Handle) -> &'static str {
    unsafe { CStr::from_ptr(std::mem::transmute::<Handle, *const c_char>(handle)) }
        .to_str()
        .unwrap()
}

fn give(out: *mut Handle, name: &'static CStr) {
    unsafe { out.cast::<*const c_char>().write(name.as_ptr()) }
}

fn stand_in() -> Api {
    /// Turns a closure that captures nothing into a C function that returns a status.
    macro_rules! c {
        (|$($argument:tt: $type:ty),*| $body:expr) => {{
            extern "C" fn call($($argument: $type),*) -> c_int {
                $body
            }
            call
        }};
    }
    extern "C" fn text(_: c_int) -> *const c_char {
        c"invalid usage".as_ptr()
    }
    extern "C" fn detail(_: Handle) -> *const c_char {
        c"no such rank\n".as_ptr()
    }
    Api {
        aoti_torch_get_current_cuda_stream: c!(|gpu: i32, out: *mut Handle| {
            give(out, c"compute");
            c_int::from(gpu != GPU as i32)
        }),
        cudaGetErrorString: text,
        cudaRuntimeGetVersion: c!(|_: *mut c_int| 0),
        cudaSetDevice: c!(|gpu: c_int| note(format!("select {gpu}"))),
        cudaDeviceGetPCIBusId: c!(|_: *mut c_char, _: c_int, _: c_int| 0),
        cudaDeviceGetStreamPriorityRange: c!(|_: *mut c_int, greatest: *mut c_int| {
            unsafe { greatest.write(-5) };
            0
        }),
        cudaStreamCreateWithPriority: c!(|out: *mut Handle, flags: c_uint, priority: c_int| {
            give(out, c"reduce");
            note(format!("stream with flags {flags}, priority {priority}"))
        }),
        cudaStreamWaitEvent: c!(|stream: Handle, _: Handle, _: c_uint| {
            note(format!("{} awaits it", name(stream)))
        }),
        cudaStreamQuery: c!(|stream: Handle| if name(stream) == "reduce" { 600 } else { 0 }),
        cudaEventCreateWithFlags: c!(|_: *mut Handle, _: c_uint| 0),
        cudaEventRecord: c!(|_: Handle, stream: Handle| note(format!("mark {}", name(stream)))),
        ncclGetErrorString: text,
        ncclGetLastError: detail,
        ncclGetVersion: c!(|_: *mut c_int| 0),
        ncclGetUniqueId: c!(|_: *mut UniqueId| 0),
        ncclCommInitRank: c!(|_: *mut Handle, size: c_int, id: UniqueId, rank: c_int| {
            note(format!("rank {rank} of {size} with id {}", id.0[127]));
            if rank < size { 0 } else { 5 }
        }),
        ncclCommDestroy: c!(|_: Handle| 0),
        ncclAllReduce: c!(|input: *const c_void,
                           output: *mut c_void,
                           count: usize,
                           datatype: c_int,
                           _: c_int,
                           _: Handle,
                           stream: Handle| {
            assert_eq!(input, output);
            let values = unsafe { std::slice::from_raw_parts(input.cast::<f32>(), count) };
            note(format!("{} sums {values:?} of type {datatype}", name(stream)))
        }),
    }
}

#[test]
fn a_sum_follows_its_gradients_and_only_wait_holds_up_the_computation() {
    let nccl = Nccl::connect(stand_in(), GPU, UniqueId([9; _]), 1, 2).unwrap();
    let connecting = ["select 3", "stream with flags 1, priority -5", "rank 1 of 2 with id 9"];
    assert_eq!(CALLS.take(), connecting);

    nccl.start_sum(&Tensor::from_slice(&[1f32, 2., 3., 4.]).narrow(0, 1, 2)).unwrap();
    let summing =
        ["select 3", "mark compute", "reduce awaits it", "reduce sums [2.0, 3.0] of type 7"];
    assert_eq!(CALLS.take(), summing);
    assert_eq!(nccl.in_flight.lock().unwrap().len(), 1);

    nccl.wait().unwrap();
    assert_eq!(CALLS.take(), ["select 3", "mark reduce", "compute awaits it"]);
    assert!(nccl.in_flight.lock().unwrap().is_empty());
    assert!(nccl.is_reducing());
}

#[test]
fn a_refusal_is_reported_in_nccls_own_words() {
    let error = Nccl::connect(stand_in(), GPU, UniqueId([0; _]), 2, 2).err().unwrap();
    assert_eq!(error.to_string(), "NCCL failed: invalid usage: no such rank");
}

#[test]
#[ignore = "needs the whole CUDA wheel on LD_LIBRARY_PATH, though no GPU"]
fn the_real_libraries_have_every_function() {
    let library = unsafe { Library::new("libtorch_cuda.so") }.unwrap();
    let api = Api::load(Box::leak(Box::new(library))).unwrap();
    let versions = api.versions().unwrap();
    assert!(versions.starts_with("CUDA 1") && versions.contains(", NCCL 2."), "{versions}");
    assert_eq!(
        api.cuda(CUDA_ERROR_NOT_READY).unwrap_err().to_string(),
        "CUDA failed: device not ready"
    );
    assert!(api.nccl(5).unwrap_err().to_string().starts_with("NCCL failed: invalid usage"));
}
