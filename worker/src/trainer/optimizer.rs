//! AdamW over the flat buffers, with gradient clipping. A row of a sparse table is updated, and
//! decays, only in the steps whose global batch uses it.

use espalier_common::config::{Recipe, TrainConfig};
use espalier_torch_ext::{
    AdamW, AdamWState, DeviceBatch, Field, FlatParameters, IndexBuffer, Parameter, StepScalars,
    squared_norm,
};
use tch::{Kind, Tensor};

const BETAS: (f64, f64) = (0.9, 0.98);
const EPSILON: f64 = 1e-8;
/// Padded embedding indices number a power of two, and at least this many.
const MIN_ROW_CAPACITY: usize = 512;

pub struct Optimizer<'a> {
    parameters: &'a FlatParameters,
    /// Flat, for all parameters.
    pub state: AdamWState,
    /// Runs of dense parameters with equal hyperparameters.
    dense_groups: Vec<Group>,
    sparse_tables: Vec<Group>,
    dense_gradients: Tensor,
    /// For the parameters that start at random, and for the pretrained ones.
    peak_learning_rates: [f64; 2],
    batch_size: f64,
    clip_norm: f64,
}

struct Group {
    adamw: AdamW,
    is_pretrained: bool,
    state: AdamWState,
    gradients: Tensor,
}

/// All that an update takes from the host.
pub struct UpdateBatch {
    pub indices: IndexBuffer,
    /// The step, then the two learning rates.
    scalars: Field,
    /// Padding repeats the first row, and has 0 in `row_mask`.
    rows: Field,
    row_mask: Field,
}

impl<'a> Optimizer<'a> {
    pub fn new(parameters: &'a FlatParameters, train: &TrainConfig, recipe: &Recipe) -> Self {
        let values = parameters.values().shallow_clone();
        let state =
            AdamWState { exp_avg: values.zeros_like(), exp_avg_sq: values.zeros_like(), values };
        let create_group = |first: &Parameter, select: &dyn Fn(&Tensor) -> Tensor| {
            let weight_decay = if first.decay { recipe.weight_decay } else { 0.0 };
            Group {
                adamw: AdamW { beta1: BETAS.0, beta2: BETAS.1, weight_decay, epsilon: EPSILON },
                is_pretrained: first.pretrained,
                state: state.map(select),
                gradients: select(parameters.gradients()),
            }
        };
        let dense = parameters.dense_entries();
        let runs = dense.chunk_by(|a, b| (a.pretrained, a.decay) == (b.pretrained, b.decay));
        Self {
            parameters,
            dense_groups: runs
                .map(|run| create_group(&run[0], &|flat| FlatParameters::slice_entries(flat, run)))
                .collect(),
            sparse_tables: parameters
                .sparse_entries()
                .iter()
                .map(|entry| create_group(entry, &|flat| entry.view_of(flat)))
                .collect(),
            dense_gradients: FlatParameters::slice_entries(parameters.gradients(), dense),
            state,
            peak_learning_rates: [recipe.learning_rate, recipe.encoder_learning_rate],
            batch_size: train.batch_size as f64,
            clip_norm: train.clip_norm,
        }
    }

    /// `step` counts from 1, and `embedding_indices` are distinct and not empty.
    pub fn collate(
        &self,
        step: u64,
        learning_rate_fraction: f64,
        embedding_indices: &[usize],
    ) -> UpdateBatch {
        let row_count = embedding_indices.len();
        let capacity = if self.parameters.is_padded() {
            row_count.next_power_of_two().max(MIN_ROW_CAPACITY)
        } else {
            row_count
        };
        let row_mask: Vec<_> = (0..capacity).map(|index| f32::from(index < row_count)).collect();
        let [rate, encoder_rate] =
            self.peak_learning_rates.map(|peak| (learning_rate_fraction * peak) as f32);
        let mut indices = IndexBuffer::default();
        UpdateBatch {
            scalars: indices.push_floats(&[step as f32, rate, encoder_rate]),
            rows: indices.push_padded(
                embedding_indices.iter().copied(),
                capacity,
                embedding_indices[0] as i64,
            ),
            row_mask: indices.push_floats(&row_mask),
            indices,
        }
    }

    /// Applies the gradients, which are sums over the batch, and sets them to zero. Returns the norm of
    /// their mean before clipping; if it is not finite, no weight changes.
    pub fn step(&self, update: &UpdateBatch, batch: &DeviceBatch) -> Tensor {
        let (rows, row_mask) =
            (batch.get(update.rows), batch.get_floats(update.row_mask).unsqueeze(1));
        let take_rows = |table: &Group| {
            let gradients = table.gradients.index_select(0, &rows);
            let _ = table.gradients.detach().index_fill_(0, &rows, 0);
            gradients
        };
        let row_gradients: Vec<_> = self.sparse_tables.iter().map(take_rows).collect();
        let add_rows = |sum, gradients: &Tensor| sum + squared_norm(&(gradients * &row_mask));
        let total_norm =
            row_gradients.iter().fold(squared_norm(&self.dense_gradients), add_rows).sqrt();
        let grad_scale = (&total_norm / self.clip_norm).clamp_min(self.batch_size);
        let found_inf = total_norm.lt(f64::INFINITY).logical_not().to_kind(Kind::Float);
        let host_scalars = batch.get_floats(update.scalars);
        let get_scalars = |group: &Group| StepScalars {
            step: host_scalars.get(0),
            learning_rate: host_scalars.get(1 + i64::from(group.is_pretrained)),
            grad_scale: grad_scale.shallow_clone(),
            found_inf: found_inf.shallow_clone(),
        };
        let update_dense =
            |group: &Group| group.adamw.step(&group.state, &group.gradients, &get_scalars(group));
        // The last group is the largest. The others are too small to fill a GPU.
        let (largest, others) =
            self.dense_groups.split_last().expect("a model has dense parameters");
        self.parameters.run_concurrently(
            || update_dense(largest),
            || {
                others.iter().for_each(update_dense);
                for (table, gradients) in self.sparse_tables.iter().zip(&row_gradients) {
                    table.adamw.step_rows(&table.state, &rows, gradients, &get_scalars(table));
                }
            },
        );
        self.parameters.refresh_working_weights();
        total_norm / self.batch_size
    }
}
