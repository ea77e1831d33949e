//! Runs the parts of a step, each either eagerly or as a CUDA graph.
//!
//! The first batch of a shape runs eagerly and is then captured, and later ones replay that graph. The
//! all-reduce is never captured, so ranks need not agree on their shapes.

use std::collections::HashMap;
use std::fmt::Display;
use std::iter::zip;

use espalier_torch_ext::cuda::{self, CudaGraph, GraphPool};
use espalier_torch_ext::{IndexBuffer, catch_out_of_memory};
use tch::{Device, Tensor};

use crate::logs::warn;

/// Shapes that appear after this many run eagerly.
const MAX_GRAPH_COUNT: usize = 64;
/// After this many captures have run out of memory, the run continues eagerly.
const MAX_FAILED_CAPTURE_COUNT: usize = 4;
/// The relative errors that a first replay may have in the losses and in the gradient. The forward
/// pass is deterministic, but the backward pass adds bf16 values in no fixed order.
const TOLERANCES: [f64; 2] = [1e-4, 2e-2];

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub enum Phase {
    ForwardBackward,
    Update,
}

/// Work on the device whose only input from the host is `indices`.
#[derive(Clone, Copy)]
pub struct Pass<'a> {
    pub phase: Phase,
    pub indices: &'a IndexBuffer,
    /// For libtorch's generator, which cannot be seeded during a capture.
    pub seed: Option<u64>,
    /// Gets the uploaded `indices`, and writes its results to tensors that outlive the runner's graphs.
    pub body: &'a dyn Fn(&Tensor),
}

struct CapturedPass {
    graph: CudaGraph,
    /// The tensor from which the graph reads its index buffer.
    indices: Tensor,
}

/// Graphs that share a memory pool, and so are dropped together.
struct GraphCache {
    graphs: HashMap<(Phase, Vec<usize>), CapturedPass>,
    pool: GraphPool,
}

pub struct GraphRunner {
    device: Device,
    /// `None` if every pass runs eagerly.
    cache: Option<GraphCache>,
    /// Whether a replay has matched an eager pass. Until then, no other graph is replayed.
    is_verified: bool,
    failed_capture_count: usize,
    pub replay_count: u64,
}

impl GraphCache {
    fn new() -> Self {
        Self { graphs: HashMap::new(), pool: GraphPool::create() }
    }
}

impl GraphRunner {
    pub fn new(device: Device, uses_graphs: bool) -> Self {
        let cache = uses_graphs.then(GraphCache::new);
        Self { device, cache, is_verified: false, failed_capture_count: 0, replay_count: 0 }
    }

    pub fn uses_graphs(&self) -> bool {
        self.cache.is_some()
    }

    /// Frees the graphs' memory and libtorch's cached blocks. Later passes are captured anew.
    pub fn release_memory(&mut self) {
        if self.cache.take().is_some() {
            cuda::empty_cache();
            self.cache = Some(GraphCache::new());
        }
    }

    pub fn disable_graphs(&mut self, cause: impl Display) {
        warn(format!("{cause}; continuing eagerly, as with train.cuda_graphs: false"));
        self.cache = None;
    }

    /// `zeroed_outputs` are the losses and the gradient that `pass` adds to, if both are zero now. Only
    /// such a pass can verify the first replay.
    pub fn run(&mut self, pass: Pass, zeroed_outputs: Option<[&Tensor; 2]>) {
        let captured = self.cache.as_ref().and_then(|cache| cache.graphs.get(&pass.get_key()));
        if let Some(captured) = captured.filter(|_| self.is_verified) {
            self.replay_count += 1;
            return pass.replay(captured);
        }
        let indices = pass.indices.upload(self.device);
        pass.run_eagerly(&indices);
        match (captured, zeroed_outputs) {
            (None, _) => self.capture(pass, &indices),
            (Some(captured), Some(outputs)) => match verify_replay(pass, captured, outputs) {
                Ok(is_verified) => self.is_verified = is_verified,
                Err(cause) => self.disable_graphs(cause),
            },
            (Some(_), None) => {}
        }
    }

    /// A capture changes no tensor, so if it runs out of memory the eager results stand.
    fn capture(&mut self, pass: Pass, indices: &Tensor) {
        while let Some(cache) =
            self.cache.as_mut().filter(|cache| cache.graphs.len() < MAX_GRAPH_COUNT)
        {
            let capture = || CudaGraph::capture(&cache.pool, || (pass.body)(indices));
            let error = match catch_out_of_memory(self.device, capture) {
                Ok(graph) => {
                    let captured = CapturedPass { graph, indices: indices.shallow_clone() };
                    cache.graphs.insert(pass.get_key(), captured);
                    return;
                }
                Err(error) => error,
            };
            self.release_memory();
            self.failed_capture_count += 1;
            if self.failed_capture_count == MAX_FAILED_CAPTURE_COUNT {
                self.disable_graphs(format!("cannot capture a CUDA graph: {error}"));
            }
        }
    }
}

impl Pass<'_> {
    fn get_key(self) -> (Phase, Vec<usize>) {
        (self.phase, self.indices.shape().to_vec())
    }

    fn run_eagerly(self, indices: &Tensor) {
        self.seed_generator();
        (self.body)(indices);
    }

    fn replay(self, captured: &CapturedPass) {
        self.indices.upload_to(&captured.indices);
        self.seed_generator();
        captured.graph.replay();
    }

    fn seed_generator(self) {
        if let Some(seed) = self.seed {
            tch::manual_seed(seed as i64);
        }
    }
}

/// Replays `pass`, whose eager results are in `outputs` and stay there. Returns `false` if those are not
/// finite, and so show nothing.
fn verify_replay(
    pass: Pass,
    captured: &CapturedPass,
    outputs: [&Tensor; 2],
) -> Result<bool, String> {
    let compute_norm = |tensor: &Tensor| tensor.norm().double_value(&[]);
    let expected = catch_out_of_memory(outputs[0].device(), || outputs.map(Tensor::copy))
        .map_err(|error| format!("cannot verify a CUDA graph: {error}"))?;
    let norms = expected.each_ref().map(compute_norm);
    if !norms.iter().all(|norm| norm.is_finite()) {
        return Ok(false);
    }
    outputs.iter().for_each(|output| drop(output.detach().zero_()));
    pass.replay(captured);
    let errors = [0, 1].map(|index| {
        let error = compute_norm(&outputs[index].detach().g_sub_(&expected[index]));
        outputs[index].detach().copy_(&expected[index]);
        error / norms[index].max(f64::MIN_POSITIVE)
    });
    if zip(errors, TOLERANCES).all(|(error, tolerance)| error <= tolerance) {
        return Ok(true);
    }
    let [loss_error, gradient_error] = errors;
    Err(format!(
        "a CUDA graph's replay differs from the eager pass (relative error {loss_error:.1e} in the \
         losses and {gradient_error:.1e} in the gradient)"
    ))
}
