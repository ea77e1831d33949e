//! Sums gradients over the ranks, after the backward pass. Of the sparse tables, only the rows that
//! the global batch uses are sent.

use std::iter::zip;
use std::time::{Duration, Instant};

use espalier_model::{Compute, Precision};
use espalier_torch_ext::{FlatParameters, upload_indices};
use tch::{Kind, Tensor};

use crate::world::World;

pub struct Reducer<'a> {
    world: &'a World,
    dense_gradients: Tensor,
    /// A bf16 buffer that halves the bytes of a pretrained encoder's all-reduce on GPUs.
    compressed: Option<Tensor>,
    /// Elements in one message.
    bucket_length: i64,
    table_gradients: Vec<Tensor>,
}

impl<'a> Reducer<'a> {
    pub fn new(
        world: &'a World,
        parameters: &FlatParameters,
        compute: Compute,
        bucket_megabytes: f64,
    ) -> Self {
        let (gradients, dense) = (parameters.gradients(), parameters.dense_entries());
        let dense_gradients = FlatParameters::slice_entries(gradients, dense);
        let is_compressed = world.size() > 1
            && compute.device.is_cuda()
            && compute.precision == Precision::Bf16
            && dense.iter().any(|entry| entry.pretrained);
        let compressed = is_compressed.then(|| dense_gradients.to_kind(Kind::BFloat16));
        let element_size =
            compressed.as_ref().unwrap_or(&dense_gradients).kind().elt_size_in_bytes();
        Self {
            world,
            dense_gradients,
            compressed,
            bucket_length: (bucket_megabytes * 1e6 / element_size as f64).clamp(1.0, 1e12) as i64,
            table_gradients: parameters
                .sparse_entries()
                .iter()
                .map(|entry| entry.view_of(gradients))
                .collect(),
        }
    }

    /// Sums the gradients and `losses` in place. Returns how long the host took.
    pub fn all_reduce(&self, embedding_indices: &[usize], losses: &Tensor) -> Duration {
        if self.world.size() == 1 {
            return Duration::ZERO;
        }
        let start_time = Instant::now();
        let buckets = self.dense_gradients.split(self.bucket_length, 0);
        match &self.compressed {
            // Each bucket is converted while NCCL sums the one before.
            Some(compressed) => zip(compressed.split(self.bucket_length, 0), buckets).for_each(
                |(mut message, bucket)| {
                    message.copy_(&bucket);
                    self.world.all_reduce(&message);
                },
            ),
            None => buckets.iter().for_each(|bucket| self.world.all_reduce(bucket)),
        }
        let rows = upload_indices(embedding_indices.iter().copied(), losses.device());
        let mut parts: Vec<_> = self
            .table_gradients
            .iter()
            .map(|table| table.index_select(0, &rows).view(-1))
            .collect();
        parts.push(losses.shallow_clone());
        let message = Tensor::cat(&parts, 0);
        self.world.all_reduce(&message);
        self.world.wait();

        let sums = message
            .split_with_sizes(parts.iter().map(|part| part.numel() as i64).collect::<Vec<_>>(), 0);
        for (table, sum) in zip(&self.table_gradients, &sums) {
            let _ = table.detach().index_copy_(0, &rows, &sum.view([rows.size()[0], -1]));
        }
        losses.detach().copy_(&sums[sums.len() - 1]);
        if let Some(compressed) = &self.compressed {
            self.dense_gradients.detach().copy_(compressed);
        }
        start_time.elapsed()
    }
}
