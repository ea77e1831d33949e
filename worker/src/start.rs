//! The checks that come before the first step.

use espalier_common::config::Config;
use espalier_model::{Compute, Model, Origin, Precision};
use espalier_torch_ext::{catch_out_of_memory, cuda};
use tch::Device;

use crate::error::{Error, Result, abort_out_of_memory, agree};
use crate::inputs::{Inputs, rows};
use crate::logs::{note, report};
use crate::run_folder::{Identity, RunFolder};
use crate::world::World;

/// The default `train.piece_cost` on a CPU.
const CPU_MICRO_BATCH_COST: u64 = 200_000;
/// Free GPU memory for each unit of the default `train.piece_cost`. A unit holds about 4 kB, once in
/// eager passes and once in the graphs' pool; the other half is for the optimizer and for evaluation.
const GPU_BYTES_PER_COST: u64 = 16_000;

/// Makes the checks that a run would, and fetches its encoder. It needs no GPU, and writes nothing
/// to the run folder. Every rank calls it, and all get the same result.
pub fn dry_run(world: &World, config: &Config) -> Result<()> {
    let (config, inputs, identity) = read(world, config)?;
    let check = || RunFolder::check(&config.run.dir, &identity);
    agree(world, world.busy(|| world.is_first().then(check).transpose()))?;
    let compute = Compute { device: Device::Cpu, precision: Precision::Fp32 };
    catch_out_of_memory(compute.device, || build(world, &config, &inputs, compute))
        .unwrap_or_else(|error| abort_out_of_memory(world, &config, &error))?;
    if world.is_first() {
        let dir = config.run.dir.display();
        report(format!("The config and the data are fine; the run goes to {dir}"));
    }
    Ok(())
}

/// Reads the data, by which it resolves the config, and makes sure that all ranks have the same.
pub fn read(world: &World, config: &Config) -> Result<(Config, Inputs, Identity)> {
    let read_origin = |dir| Origin::read(&config.model, dir).map_err(Error::from);
    let origin = world.busy(|| config.train.init_from.as_deref().map(read_origin).transpose());
    let origin = agree(world, origin)?;
    let model = origin.as_ref().map_or(&config.model, Origin::config).clone();
    let config = Config { model, ..config.clone() };
    let inputs = agree(world, world.busy(|| Inputs::read(&config)))?;
    let config = keep_stored_learning_rates(world, config).resolved(inputs.training_rows());
    let identity = world.busy(|| Identity::of(&config, &inputs, origin.as_ref()));
    compare_ranks(world, &config, &identity)?;
    Ok((config, inputs, identity))
}

/// Fills the learning rates that `config` leaves out from the run that it resumes, whose defaults may
/// have been other than today's.
fn keep_stored_learning_rates(world: &World, mut config: Config) -> Config {
    let stored = world.is_first().then(|| RunFolder::read_identity(&config.run.dir)).flatten();
    if let Some(stored) = world.gather(stored).swap_remove(0) {
        let train = &mut config.train;
        train.learning_rate = train.learning_rate.or(stored.get_number("train.learning_rate"));
        train.encoder_learning_rate =
            train.encoder_learning_rate.or(stored.get_number("train.encoder_learning_rate"));
    }
    config
}

/// Sets `train.piece_cost`, unless it is given, from the device of the rank with the least free memory.
/// A resume keeps the stored value if that fits, since it decides the dropout masks on a GPU.
pub fn resolve_micro_batch_cost(world: &World, mut config: Config, device: Device) -> Config {
    let free_bytes = device.is_cuda().then(cuda::get_free_memory).flatten();
    let fitting = free_bytes
        .map_or(CPU_MICRO_BATCH_COST, |bytes| 1 << (bytes / GPU_BYTES_PER_COST).max(1).ilog2());
    let stored = world
        .is_first()
        .then(|| RunFolder::read_config(&config.run.dir)?.train.piece_cost)
        .flatten();
    let lowest =
        world.gather(stored.map_or(fitting, |stored| stored.min(fitting))).into_iter().min();
    config.train.piece_cost = config.train.piece_cost.or(lowest);
    config
}

/// Builds the model, and says what it makes of the data.
pub fn build(world: &World, config: &Config, inputs: &Inputs, compute: Compute) -> Result<Model> {
    let model = agree(world, world.busy(|| inputs.build_model(config, compute)))?;
    if world.is_first() {
        world.busy(|| inputs.print_warnings(&model));
        note(describe(config, inputs, &model));
    }
    Ok(model)
}

/// One line on what is about to be trained.
fn describe(config: &Config, inputs: &Inputs, model: &Model) -> String {
    let [train, dev, test] = inputs.splits().map(|(_, corpora)| rows(corpora));
    let recipe = config.recipe(train);
    format!(
        "{:.2}M parameters; {train} train, {dev} dev and {test} test rows; {} steps, {} an epoch",
        model.parameters().element_count() as f64 / 1e6,
        recipe.last_step,
        recipe.steps_per_epoch,
    )
}

/// Ranks on different hosts may see different files under one name.
fn compare_ranks(world: &World, config: &Config, identity: &Identity) -> Result<()> {
    let own = identity.with_all_shared_settings(config);
    let first = world.gather(world.is_first().then(|| own.clone())).swap_remove(0);
    let differences = own.differences(&first.expect("rank 0 sent its own"));
    let refusal = |list| {
        Error::Refused(format!(
            "its config or data differ from rank 0's:\n{list}\nGive every host the same files."
        ))
    };
    agree(world, differences.map_or(Ok(()), |list| Err(refusal(list))))
}
