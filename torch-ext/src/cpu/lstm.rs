//! The LSTM recurrence over the sequences still running at each step, and its backward pass.
//! Gates are in libtorch's order: input, forget, candidate, output.

use std::cmp::Reverse;
use std::iter::zip;
use std::ops::Range;

use multiversion::multiversion;
use tch::Tensor;

use super::allocator::Scratch;
use super::memory::{Matrix, add_to_gradient, filled};
use super::product::{Onto, Packed, add_weight_gradient};
use super::{lanes, threads};
use crate::autograd::register_backward;
use crate::{SequenceLayout, Weight};

/// The order in which a recurrence visits rows: step by step, the longest sequence first, so that
/// the sequences of each step are the first few of the step before.
struct Schedule {
    rows: Vec<usize>,
    steps: SequenceLayout,
}

impl Schedule {
    fn new(sequences: impl Iterator<Item = Range<usize>>, backwards: bool) -> Self {
        let mut sequences: Vec<_> = sequences.collect();
        sequences.sort_by_key(|rows| Reverse(rows.len()));
        let live = |step| sequences.iter().take_while(move |rows| rows.len() > step);
        let row =
            |rows: &Range<_>, step| if backwards { rows.end - 1 - step } else { rows.start + step };
        let steps = 0..sequences.first().map_or(0, Range::len);
        Self {
            rows: steps
                .clone()
                .flat_map(|step| live(step).map(move |rows| row(rows, step)))
                .collect(),
            steps: steps.map(|step| live(step).count()).collect(),
        }
    }
}

/// One direction's pass over some of the sequences. Its buffers are in the schedule's order.
struct Pass {
    direction: usize,
    hidden: usize,
    schedule: Schedule,
    /// `[rows, 4·hidden]`: activations, which the backward pass replaces with gradients.
    gates: Scratch<f32>,
    /// `[rows, hidden]` each: the cell, its tanh, and the output.
    cells: Scratch<f32>,
    squashed: Scratch<f32>,
    states: Scratch<f32>,
}

/// `inputs` is `[_, 2·4·hidden]`, what the layer's input adds to both directions' gates; position
/// `p` takes row `input_rows[p]`. Gives `[positions, 2·hidden]`.
pub(crate) fn forward(
    inputs: &Tensor,
    input_rows: Vec<usize>,
    recurrent: &[Weight; 2],
    positions: &SequenceLayout,
) -> Tensor {
    let matrix = Matrix::of(inputs);
    let (distinct, hidden) = (matrix.rows, matrix.columns / 8);
    let mut passes = plan(positions, hidden);
    let (weights, learns) = (recurrent.each_ref().map(Weight::packed), inputs.requires_grad());
    threads::for_each(&mut passes, |pass| {
        advance(pass, matrix, &input_rows, &weights[pass.direction], learns);
    });
    let states = filled(positions.row_count(), 2 * hidden, |out| {
        for pass in &passes {
            for (state, row) in zip(pass.states.chunks_exact(hidden), &pass.schedule.rows) {
                out[(2 * row + pass.direction) * hidden..][..hidden].copy_from_slice(state);
            }
        }
    });

    let precision = recurrent[0].compute.precision;
    let weights = recurrent.each_ref().map(|weight| weight.tensor.shallow_clone());
    register_backward(
        states,
        &[inputs, &recurrent[0].tensor, &recurrent[1].tensor],
        move |gradient| {
            let gradient = Matrix::of(&gradient);
            let packed =
                weights.each_ref().map(|weight| Packed::new(Matrix::of(weight), precision));
            threads::for_each(&mut passes, |pass| retreat(pass, gradient, &packed[pass.direction]));
            for pass in &passes {
                let after_first = &pass.gates[pass.schedule.steps.range(0).end * 4 * hidden..];
                let previous = pass.previous_states();
                let factors =
                    (Matrix::new(after_first, 4 * hidden), Matrix::new(&previous, hidden));
                add_to_gradient(&weights[pass.direction], |out| {
                    add_weight_gradient(factors.0, factors.1, precision, out);
                });
            }
            vec![filled(distinct, 8 * hidden, |out| collect_gradients(&passes, &input_rows, out))]
        },
    )
}

/// Sequences are independent, so each thread takes one direction of some of them.
fn plan(positions: &SequenceLayout, hidden: usize) -> Vec<Pass> {
    let groups = (tch::get_num_threads() as usize / 2).clamp(1, positions.sequence_count());
    let pass = |(group, direction)| Pass {
        direction,
        hidden,
        schedule: Schedule::new(positions.ranges().skip(group).step_by(groups), direction == 1),
        gates: Scratch::new(0),
        cells: Scratch::new(0),
        squashed: Scratch::new(0),
        states: Scratch::new(0),
    };
    (0..groups).flat_map(|group| [(group, 0), (group, 1)]).map(pass).collect()
}

impl Pass {
    /// The values, in a `[rows, hidden]` buffer, of a step's rows.
    fn values_of(&self, step: usize) -> Range<usize> {
        let rows = self.schedule.steps.range(step);
        rows.start * self.hidden..rows.end * self.hidden
    }

    /// The values of the same sequences one step earlier.
    fn values_before(&self, step: usize) -> Option<Range<usize>> {
        let start = self.values_of(step.checked_sub(1)?).start;
        Some(start..start + self.values_of(step).len())
    }

    /// The state that each row after the first step started from.
    fn previous_states(&self) -> Vec<f32> {
        let steps =
            (0..self.schedule.steps.sequence_count()).filter_map(|step| self.values_before(step));
        steps.map(|values| &self.states[values]).collect::<Vec<_>>().concat()
    }
}

/// Unless it `learns`, each step's gates replace the last's, and so stay in the cache.
#[multiversion(targets = "simd")]
fn advance(
    pass: &mut Pass,
    inputs: Matrix,
    input_rows: &[usize],
    recurrent: &Packed,
    learns: bool,
) {
    let (hidden, size) = (pass.hidden, pass.schedule.rows.len() * pass.hidden);
    let scales: Vec<f32> = [1.0, 1.0, 2.0, 1.0].map(|scale| vec![scale; hidden]).concat();
    pass.gates = Scratch::new(4 * if learns { size } else { pass.values_of(0).len() });
    [pass.cells, pass.squashed, pass.states] = [size; 3].map(Scratch::new);
    for step in 0..pass.schedule.steps.sequence_count() {
        let (now, before) = (pass.values_of(step), pass.values_before(step));
        let gates = &mut pass.gates[if learns { 4 * now.start } else { 0 }..][..4 * now.len()];
        if let Some(before) = before {
            recurrent.multiply(
                Matrix::new(&pass.states[before.clone()], hidden),
                Onto::Zero,
                gates,
            );
            pass.cells.copy_within(before, now.start);
        } else {
            gates.fill(0.0);
            pass.cells[now.clone()].fill(0.0);
        }

        let (cells, squashed) = (&mut pass.cells[now.clone()], &mut pass.squashed[now.clone()]);
        let rows = &pass.schedule.rows[pass.schedule.steps.range(step)];
        let outputs = zip(gates.chunks_exact_mut(4 * hidden), cells.chunks_mut(hidden));
        for (&row, (gates, cell)) in zip(rows, outputs) {
            let inputs = &inputs.row(input_rows[row])[pass.direction * 4 * hidden..];
            for (gate, (input, &scale)) in zip(&mut *gates, zip(inputs, &scales)) {
                *gate = lanes::squash(*gate + input, scale);
            }
            let [input, forget, candidate, _] = quarters(gates);
            for at in 0..hidden.min(cell.len()) {
                cell[at] = forget[at].mul_add(cell[at], input[at] * candidate[at]);
            }
        }
        zip(&mut *squashed, cells).for_each(|(out, cell)| *out = lanes::squash(*cell, 2.0));
        let rows = zip(gates.chunks_exact(4 * hidden), squashed.chunks_exact(hidden));
        for (state, (gates, squashed)) in zip(pass.states[now].chunks_exact_mut(hidden), rows) {
            let factors = zip(&gates[3 * hidden..], squashed);
            zip(state, factors).for_each(|(state, (output, cell))| *state = output * cell);
        }
    }
}

#[multiversion(targets = "simd")]
fn retreat(pass: &mut Pass, gradient: Matrix, recurrent: &Packed) {
    let (hidden, widest) = (pass.hidden, pass.values_of(0).len());
    // What flows back from the next step; 0 for a sequence that has not been reached yet.
    let (mut to_states, mut to_cells) = (vec![0.0; widest], vec![0.0; widest]);
    let no_cells = vec![0.0; widest];
    for step in (0..pass.schedule.steps.sequence_count()).rev() {
        let (now, before) = (pass.values_of(step), pass.values_before(step));
        let previous_cells = before.map_or(&no_cells[..], |before| &pass.cells[before]);
        let gates = &mut pass.gates[4 * now.start..4 * now.end];
        let rows = &pass.schedule.rows[pass.schedule.steps.range(step)];
        for (index, (gates, &row)) in zip(gates.chunks_exact_mut(4 * hidden), rows).enumerate() {
            let own = index * hidden..(index + 1) * hidden;
            let to_state = &mut to_states[own.clone()];
            lanes::add(to_state, &gradient.row(row)[pass.direction * hidden..]);
            let squashed = &pass.squashed[now.start..][own.clone()];
            let (previous, to_cell) = (&previous_cells[own.clone()], &mut to_cells[own]);
            differentiate_cell(gates, previous, squashed, to_state, to_cell);
        }
        if step > 0 {
            let gates = Matrix::new(gates, 4 * hidden);
            recurrent.multiply(gates, Onto::Zero, &mut to_states[..now.len()]);
        }
    }
}

/// Replaces one row's `gates` with their gradients, and takes `to_cell` one step back.
#[inline(always)]
fn differentiate_cell(
    gates: &mut [f32],
    previous_cell: &[f32],
    squashed: &[f32],
    to_state: &[f32],
    to_cell: &mut [f32],
) {
    let [input, forget, candidate, output] = quarters(gates);
    let gates = zip(zip(input, forget), zip(candidate, output));
    let rest = zip(zip(previous_cell, squashed), zip(to_state, to_cell));
    for (((i, f), (g, o)), ((previous, squashed), (to_state, to_cell))) in zip(gates, rest) {
        let cell = *to_cell + to_state * *o * (1.0 - squashed * squashed);
        *to_cell = cell * *f;
        *o *= to_state * squashed * (1.0 - *o);
        *f *= cell * previous * (1.0 - *f);
        (*i, *g) = (cell * *g * *i * (1.0 - *i), cell * *i * (1.0 - *g * *g));
    }
}

#[inline(always)]
fn quarters(gates: &mut [f32]) -> [&mut [f32]; 4] {
    let hidden = gates.len() / 4;
    let (input, rest) = gates.split_at_mut(hidden);
    let (forget, rest) = rest.split_at_mut(hidden);
    let (candidate, rest) = rest.split_at_mut(hidden);
    [input, forget, candidate, &mut rest[..hidden]]
}

/// Sums the gates' gradients into the input rows that they came from.
#[multiversion(targets = "simd")]
fn collect_gradients(passes: &[Pass], input_rows: &[usize], out: &mut [f32]) {
    let width = 4 * passes[0].hidden;
    let mut written = vec![false; out.len() / width];
    for pass in passes {
        for (gates, &row) in zip(pass.gates.chunks_exact(width), &pass.schedule.rows) {
            let index = 2 * input_rows[row] + pass.direction;
            let out = &mut out[index * width..][..width];
            match std::mem::replace(&mut written[index], true) {
                true => lanes::add(out, gates),
                false => out.copy_from_slice(gates),
            }
        }
    }
    for (unused, _) in zip(out.chunks_exact_mut(width), written).filter(|(_, written)| !written) {
        unused.fill(0.0);
    }
}
