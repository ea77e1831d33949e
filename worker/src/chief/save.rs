//! What goes into a checkpoint, and how a run starts from one.

use std::borrow::Cow;
use std::thread;
use std::time::{Duration, Instant};

use espalier_model::Compute;
use serde::{Deserialize, Serialize};
use tch::{Device, Kind};

use super::evaluator::Evaluator;
use super::standing::Standing;
use super::tally::{Sums, Tally};
use super::{Chief, Clock};
use crate::error::{Error, Result};
use crate::inputs::Inputs;
use crate::logs::{Logs, Record, note};
use crate::run_folder::{BEST, Checkpoint, Draft, RunFolder, SUMMARY, remove};
use crate::train::Outcome;
use crate::trainer::{TrainState, Trainer};

const PENDING: &str = "pending";

/// All of a checkpoint but its tensors and the best model.
#[derive(Serialize, Deserialize)]
struct State<'a> {
    position: TrainState,
    standing: Standing,
    sums: Sums,
    seconds: f64,
    /// Whether the last snapshot still awaits its verdict.
    pending: bool,
    history: Cow<'a, [Record]>,
}

impl Chief {
    /// Brings `trainer` and the folder to the newest checkpoint, or to the start if there is none.
    pub fn new(
        mut folder: RunFolder,
        inputs: Inputs,
        trainer: &mut Trainer,
        compute: Compute,
        began: Instant,
    ) -> Result<Self> {
        let config = trainer.config;
        let checkpoints = folder.checkpoints(config.checkpoint.keep);
        let checkpoint = checkpoints.newest()?;
        let state = match &checkpoint {
            Some(checkpoint) => resume(checkpoint, trainer)?,
            None => begin(&folder, trainer)?,
        };
        let step = trainer.state.step;
        folder.begin(config, checkpoint.is_some().then_some(step))?;

        // On cores that training fills, an evaluation costs least if training waits for it.
        let wanted = (trainer.world.size() + 1) * tch::get_num_threads() as usize;
        let has_spare_cores = thread::available_parallelism().is_ok_and(|all| all.get() >= wanted);
        let limit = config.run.max_minutes.map(|minutes| Duration::from_secs_f64(60.0 * minutes));
        let mut chief = Self {
            checkpoints,
            evaluator: Evaluator::new(inputs.dev, folder.dir(), compute.device),
            logs: Logs::open(&folder, config, &trainer.recipe, step, state.history.into_owned())?,
            standing: state.standing,
            tally: Tally::new(state.sums),
            test: inputs.test,
            compute,
            overlaps: compute.device.is_cuda() || has_spare_cores,
            clock: Clock { began, earlier_seconds: state.seconds, limit, has_stepped: false },
            saved: (step, Instant::now()),
            concluded: false,
            folder,
        };
        match checkpoint {
            Some(checkpoint) => chief.restore(&checkpoint, state.pending, trainer)?,
            None => remove(&chief.folder.path(BEST))?,
        }
        Ok(chief)
    }

    fn restore(&mut self, checkpoint: &Checkpoint, pending: bool, trainer: &Trainer) -> Result<()> {
        checkpoint.restore_best(self.folder.path(BEST))?;
        if pending {
            let snapshot = trainer.model.take_snapshot();
            checkpoint
                .load(PENDING, &trainer.model.parameters().split_entries(&snapshot.values))?;
            self.start_evaluation(snapshot, false);
        }
        Ok(())
    }

    /// Starts to write a checkpoint in the background. If the command has no `outcome` yet, training
    /// will go on meanwhile, so the state is copied.
    pub(super) fn save(&mut self, trainer: &Trainer, outcome: Option<Outcome>) -> Result<()> {
        self.checkpoints.flush()?;
        self.tally.read()?;
        let pending = self.evaluator.pending_weights();
        let state = State {
            position: trainer.state.clone(),
            standing: self.standing.clone(),
            sums: self.tally.sums.clone(),
            seconds: self.clock.seconds(),
            pending: pending.is_some(),
            history: self.logs.history().into(),
        };
        let best = self.standing.best.is_some().then(|| self.folder.path(BEST));
        let mut draft = Draft::new(&state, best);
        let pending = pending.map(|weights| (PENDING, weights));
        for (name, tensor) in trainer.tensors().into_iter().chain(pending) {
            let on_host = tensor.to_device_(Device::Cpu, Kind::Float, false, outcome.is_none());
            draft.add(name, trainer.model.parameters().split_entries(&on_host));
        }
        self.saved = (trainer.state.step, Instant::now());
        self.checkpoints.save(trainer.state.step, outcome == Some(Outcome::Finished), draft)
    }
}

fn resume(checkpoint: &Checkpoint, trainer: &mut Trainer) -> Result<State<'static>> {
    let mut state: State = checkpoint.state()?;
    for (name, tensor) in trainer.tensors() {
        checkpoint.load(name, &trainer.model.parameters().split_entries(tensor))?;
    }
    let TrainState { step, schedule } = &mut state.position;
    if state.standing.reconsider(trainer.config.eval.patience, trainer.recipe.last_step) {
        schedule.end_at(*step);
    }
    schedule.end_at(trainer.recipe.last_step);
    note(format!("Resuming from step {step}"));
    trainer.state = state.position.clone();
    Ok(state)
}

fn begin(folder: &RunFolder, trainer: &Trainer) -> Result<State<'static>> {
    if folder.path(SUMMARY).exists() {
        return Err(Error::Refused(format!(
            "{} holds a finished run with no checkpoint to continue from; to fine-tune it, set \
             train.init_from to its {BEST} folder and choose another run.dir",
            folder.dir().display()
        )));
    }
    Ok(State {
        position: trainer.state.clone(),
        standing: Standing::default(),
        sums: Sums::default(),
        seconds: 0.0,
        pending: false,
        history: Cow::default(),
    })
}
