//! Backward functions written in Rust.
#![allow(unsafe_code)]

use std::ffi::{CString, c_char, c_void};

use tch::Tensor;
use torch_sys::C_tensor;

use crate::memory::catch_allocation_failure;
use crate::shim::Status;

unsafe extern "C" {
    fn espalier_record(
        output: *const C_tensor,
        inputs: *const *const C_tensor,
        count: usize,
        closure: *mut c_void,
        backward: unsafe extern "C" fn(
            *mut c_void,
            *mut C_tensor,
            *mut *const C_tensor,
        ) -> *const c_char,
        drop: unsafe extern "C" fn(*mut c_void),
    ) -> Status;
    fn espalier_set_gradient(leaf: *mut C_tensor, gradient: *const C_tensor) -> Status;
}

type Backward = dyn FnOnce(Tensor) -> Vec<Tensor> + Send;

struct Recorded {
    backward: Option<Box<Backward>>,
    inputs: usize,
    /// Kept here until the shim has taken its own references.
    gradients: Vec<Tensor>,
    error: CString,
}

/// Makes `output` differentiable, if any input is.
///
/// `backward` gets the output's gradient, contiguous, and gives those of the first inputs. The
/// inputs after those are parameters, whose gradients it adds in place. It must not hold `output`
/// itself, which would be a cycle; it may hold `output.detach()`.
pub(crate) fn register_backward(
    output: Tensor,
    inputs: &[&Tensor],
    backward: impl FnOnce(Tensor) -> Vec<Tensor> + Send + 'static,
) -> Tensor {
    unsafe extern "C" fn run(
        closure: *mut c_void,
        gradient: *mut C_tensor,
        results: *mut *const C_tensor,
    ) -> *const c_char {
        // SAFETY: the shim passes back the `Recorded` that it owns, and hands over `gradient`.
        let (node, gradient) =
            unsafe { (&mut *closure.cast::<Recorded>(), Tensor::from_ptr(gradient)) };
        let backward = node.backward.take().expect("the shim calls once");
        // A panic cannot unwind through libtorch, so the shim rethrows it as an exception.
        match catch_allocation_failure(|| backward(gradient)) {
            Ok(gradients) => node.gradients = gradients,
            Err(cause) => {
                node.error = CString::new(cause).unwrap_or_default();
                return node.error.as_ptr();
            }
        }
        // SAFETY: `results` has a place for each input.
        let results = unsafe { std::slice::from_raw_parts_mut(results, node.inputs) };
        for (result, gradient) in results.iter_mut().zip(&node.gradients) {
            *result = gradient.as_ptr();
        }
        std::ptr::null()
    }
    unsafe extern "C" fn free(closure: *mut c_void) {
        // SAFETY: the shim frees the box below exactly once.
        drop(unsafe { Box::from_raw(closure.cast::<Recorded>()) });
    }

    let inputs: Vec<_> = inputs.iter().map(|input| input.as_ptr()).collect();
    let node = Recorded {
        backward: Some(Box::new(backward)),
        inputs: inputs.len(),
        gradients: vec![],
        error: CString::default(),
    };
    let node = Box::into_raw(Box::new(node)).cast();
    // SAFETY: the tensors outlive the call, and the shim takes over `node`.
    unsafe { espalier_record(output.as_ptr(), inputs.as_ptr(), inputs.len(), node, run, free) }
        .check();
    output
}

/// Makes `gradient` the tensor into which `leaf`'s gradients accumulate.
pub(crate) fn set_gradient(leaf: &mut Tensor, gradient: &Tensor) {
    // SAFETY: both tensors outlive the call.
    unsafe { espalier_set_gradient(leaf.as_mut_ptr(), gradient.as_ptr()) }.check();
}
