//! Trains a parser as one rank of a job, or starts and supervises the ranks. Knows nothing of tensors.

mod arguments;
mod exit;
mod spinning;
mod supervisor;

use std::io::{self, Write};

use clap::Parser;
use espalier_worker::world::{self, World, signals};
use espalier_worker::{Error, Outcome, agree};

use arguments::Arguments;
use exit::Exit;

fn main() {
    let arguments = Arguments::try_parse();
    if arguments.as_ref().is_ok_and(|arguments| !arguments.dry_run && !arguments.check) {
        spinning::limit();
        signals::install().expect("these signals can be caught");
    }
    // Even a usage error joins first: mpirun would otherwise end rank 0 before it has spoken.
    let world =
        World::join().unwrap_or_else(|error| world::exit(exit::print_error(error.into()) as u8));
    let exit = match arguments {
        Ok(arguments) => run(&world, &arguments).unwrap_or_else(exit::print_error),
        Err(usage) => exit::print_usage(&usage),
    };
    world.leave();
    // An evaluation may still be running.
    world::exit(exit as u8)
}

fn run(world: &World, arguments: &Arguments) -> Result<Exit, Error> {
    let config = agree(world, arguments.config().map_err(Error::from))?;
    if arguments.dry_run {
        espalier_worker::dry_run(world, &config)?;
        return Ok(Exit::Done);
    }
    if arguments.workers.is_some() {
        return supervisor::supervise(world, arguments, &config);
    }
    if arguments.check {
        world.check(&config, |line| drop(writeln!(io::stdout(), "{line}")))?;
        return Ok(Exit::Done);
    }
    Ok(match espalier_worker::train(world, &config, world.place(&config)?)? {
        Outcome::Finished => Exit::Done,
        Outcome::Stopped => Exit::Stopped,
    })
}
