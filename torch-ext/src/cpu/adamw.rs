//! AdamW in one pass that also clears the gradients, and updates a table's rows where they lie.
//!
//! No result depends on the threads or the instruction set, so unlike hosts keep equal weights.

use std::iter::zip;
use std::mem;

use multiversion::multiversion;
use tch::Tensor;

use super::memory::{floats, get_indices, overwrite};
use super::{lanes, threads};
use crate::{AdamW, AdamWState, StepScalars};

/// Values in one thread's task.
const TASK: usize = 1 << 15;
/// A moment below this is dropped. It would decay into denormals, which are slow, and stay there.
const NEGLIGIBLE: f32 = 1e-30;

#[derive(Clone, Copy)]
struct Factors {
    gradient: f32,
    beta1: f32,
    beta2: f32,
    value: f32,
    rate: f32,
    epsilon: f32,
}

impl Factors {
    /// Folds both bias corrections into the rate and epsilon. `None` if the step is skipped.
    fn new(adamw: &AdamW, scalars: &StepScalars) -> Option<Self> {
        let StepScalars { learning_rate, step, grad_scale, found_inf } = scalars;
        let [learning_rate, step, grad_scale, found_inf] =
            [learning_rate, step, grad_scale, found_inf].map(|scalar| f64::from(floats(scalar)[0]));
        let correction = (1.0 - adamw.beta2.powf(step)).sqrt();
        (found_inf == 0.0).then(|| Self {
            gradient: grad_scale.recip() as f32,
            beta1: adamw.beta1 as f32,
            beta2: adamw.beta2 as f32,
            value: (1.0 - learning_rate * adamw.weight_decay) as f32,
            rate: (learning_rate * correction / (1.0 - adamw.beta1.powf(step))) as f32,
            epsilon: (adamw.epsilon * correction) as f32,
        })
    }
}

pub(crate) fn step(adamw: &AdamW, state: &AdamWState, gradients: &Tensor, scalars: &StepScalars) {
    let AdamWState { values, exp_avg: mean, exp_avg_sq: variance } = state;
    overwrite([values, mean, variance, gradients], |[values, mean, variance, gradients]| {
        let Some(factors) = Factors::new(adamw, scalars) else { return gradients.fill(0.0) };
        let [values, mean, variance, gradients] =
            [values, mean, variance, gradients].map(|all| all.chunks_mut(TASK));
        let tasks = zip(zip(values, gradients), zip(mean, variance));
        threads::for_each(tasks, |((values, gradients), (mean, variance))| {
            update(factors, values, mean, variance, gradients);
        });
    });
}

pub(crate) fn step_rows(
    adamw: &AdamW,
    table: &AdamWState,
    rows: &Tensor,
    gradients: &Tensor,
    scalars: &StepScalars,
) {
    let Some(factors) = Factors::new(adamw, scalars) else { return };
    let AdamWState { values, exp_avg: mean, exp_avg_sq: variance } = table;
    let (rows, width) = (get_indices(rows), values.size()[1] as usize);
    overwrite([values, mean, variance, gradients], |[values, mean, variance, gradients]| {
        for (row, gradients) in zip(rows, gradients.chunks_mut(width)) {
            let [values, mean, variance] = [&mut *values, &mut *mean, &mut *variance]
                .map(|all| &mut all[row * width..][..width]);
            update(factors, values, mean, variance, gradients);
        }
    });
}

#[multiversion(targets = "simd")]
fn update(
    by: Factors,
    values: &mut [f32],
    mean: &mut [f32],
    variance: &mut [f32],
    gradients: &mut [f32],
) {
    let kept = |moment: f32| if moment.abs() < NEGLIGIBLE { 0.0 } else { moment };
    for ((value, gradient), (mean, variance)) in zip(zip(values, gradients), zip(mean, variance)) {
        let gradient = by.gradient * mem::take(gradient);
        *mean = kept(by.beta1 * *mean + (1.0 - by.beta1) * gradient);
        *variance = kept(by.beta2 * *variance + (1.0 - by.beta2) * gradient * gradient);
        *value = by.value * *value - by.rate * *mean / (variance.sqrt() + by.epsilon);
    }
}

pub(crate) fn squared_norm(tensor: &Tensor) -> f32 {
    let parts = floats(tensor).chunks(TASK);
    let mut sums = vec![0.0; parts.len()];
    threads::for_each(zip(parts, &mut sums), |(part, sum)| *sum = sum_of_squares(part).into());
    sums.iter().sum::<f64>() as f32
}

#[multiversion(targets = "simd")]
fn sum_of_squares(values: &[f32]) -> f32 {
    lanes::dot(values, values)
}
