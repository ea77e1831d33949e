//! `espalier calibrate`

use std::path::PathBuf;

use anyhow::{Result, anyhow};
use espalier_torch_ext::catch_out_of_memory;

use crate::failure::{explain_out_of_memory, usage};
use crate::options::{DataOptions, ModelOptions};
use crate::team::Team;

#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    model: ModelOptions,
    /// Labelled requests like those that the model will get, and that it was not trained on
    #[arg(required = true)]
    gold: Vec<PathBuf>,
    /// A new folder for the calibrated model
    #[arg(long, value_name = "DIR")]
    out: PathBuf,
    #[command(flatten)]
    data: DataOptions,
}

pub fn run(args: &Args) -> Result<()> {
    let out = args.out.display();
    if args.out.symlink_metadata().is_ok() {
        return Err(usage!("{out} exists already; give --out a new folder"));
    }
    let corpora = args.data.read_all(&args.gold)?;
    let Team { mut parser, device, .. } = args.model.load()?;
    let scores = catch_out_of_memory(device, || parser.calibrate(&corpora))
        .map_err(|error| explain_out_of_memory(&error))?;
    parser.save(&args.out).map_err(|error| anyhow!("cannot save the model: {error}"))?;
    let (examples, right) = (scores.examples, 100.0 * scores.exact_match);
    eprintln!("Wrote {out}, calibrated on {examples} examples, of which it has {right:.2}% right");
    Ok(())
}
