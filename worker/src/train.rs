//! The training loop, for every model, device and world size.

use std::thread;
use std::time::{Duration, Instant};

use espalier_common::config::Config;
use espalier_model::Compute;
use espalier_torch_ext::catch_out_of_memory;
use espalier_torch_ext::cuda::Stream;

use crate::chief::{self, Chief, Ruling};
use crate::error::{Result, abort_out_of_memory, agree};
use crate::run_folder::RunFolder;
use crate::start;
use crate::trainer::Trainer;
use crate::world::{World, signals};

/// How often ranks that wait for an evaluation or a checkpoint look again.
const POLL: Duration = Duration::from_millis(2);

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Outcome {
    Finished,
    /// By a signal or `run.max_minutes`, with a checkpoint. An evaluation may still be running.
    Stopped,
}

/// Starts, resumes or continues the run. Every rank calls it, and all get the same result.
pub fn train(world: &World, config: &Config, compute: Compute) -> Result<Outcome> {
    catch_out_of_memory(compute.device, || set_up_and_run(world, config, compute))
        .unwrap_or_else(|error| abort_out_of_memory(world, config, &error))
}

fn set_up_and_run(world: &World, config: &Config, compute: Compute) -> Result<Outcome> {
    let began = Instant::now();
    let (config, mut inputs, identity) = start::read(world, config)?;
    let (config, recipe) = (&config, config.recipe(inputs.training_rows()));
    let claim = || RunFolder::claim(&config.run.dir, identity);
    let folder = agree(world, world.busy(|| world.is_first().then(claim).transpose()))?;
    let finished = |folder| chief::report_if_finished(folder, config, &recipe);
    if world.any([folder.as_ref().is_some_and(finished)]) == [true] {
        return Ok(Outcome::Finished);
    }

    // The default stream cannot be captured.
    if let Some(stream) = Stream::new(compute.device) {
        stream.set_current();
    }
    let model = start::build(world, config, &inputs, compute)?;
    let config = &start::resolve_micro_batch_cost(world, config.clone(), compute.device);
    let trees: Vec<_> = inputs.take_training_examples().map(|example| example.tree).collect();
    let mut trainer = Trainer::new(world, config, recipe, &model, compute, trees);
    let appoint = |folder| Chief::new(folder, inputs, &mut trainer, compute, began);
    let chief = agree(world, world.busy(|| folder.map(appoint).transpose()))?;
    trainer.broadcast_state();
    run(world, trainer, chief)
}

fn run(world: &World, mut trainer: Trainer, mut chief: Option<Chief>) -> Result<Outcome> {
    let outcome = loop {
        let ruling = chief.as_mut().map_or(Ok(Ruling::Step), |chief| chief.review(&trainer));
        let [fail, finish, stop, wait] = world.any([
            ruling.is_err(),
            ruling == Ok(Ruling::Finish),
            signals::stop_requested() || chief.as_ref().is_some_and(Chief::is_out_of_time),
            ruling == Ok(Ruling::Wait),
        ]);
        if fail {
            agree(world, ruling)?;
        } else if finish {
            break Outcome::Finished;
        } else if stop {
            break Outcome::Stopped;
        } else if wait {
            thread::sleep(POLL);
        } else {
            let step = trainer.step();
            if let Some(chief) = &mut chief {
                chief.observe(step);
            }
        }
    };
    let close = |chief: Chief| chief.close(outcome, &trainer);
    agree(world, world.busy(|| chief.map_or(Ok(()), close)))?;
    Ok(outcome)
}
