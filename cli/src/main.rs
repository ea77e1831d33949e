//! The `espalier` command: all that comes before and after training.

mod answer;
mod calibrate;
mod check;
mod convert;
mod eval;
mod failure;
mod init;
mod options;
mod parse;
mod report;
mod score;
mod serve;
mod team;

use clap::Parser;

/// Parses requests into trees of intents and slots, with models that `launcher` has trained.
#[derive(Parser)]
#[command(name = "espalier", version)]
enum Command {
    /// Start a project: a config, a corpus and a SLURM script
    Init(init::Args),
    /// Describe corpora, and list what is wrong with them
    Check(check::Args),
    /// Print a corpus in another format
    Convert(convert::Args),
    /// Parse text: a line in, a line out
    Parse(parse::Args),
    /// Score a model on a corpus, and report its errors
    Eval(eval::Args),
    /// Score a file of predictions
    Score(score::Args),
    /// Fit a model's confidence to another corpus than its dev set
    Calibrate(calibrate::Args),
    /// Parse over HTTP
    Serve(serve::Args),
}

fn main() {
    let print_panic = std::panic::take_hook();
    std::panic::set_hook(Box::new(move |panic| {
        if !espalier_torch_ext::is_caught_panic(panic) {
            print_panic(panic);
        }
    }));
    let outcome = || run(Command::parse()).map_or_else(|error| failure::report(&error), |()| 0);
    let code = std::panic::catch_unwind(outcome).unwrap_or(1);
    // Every command has flushed its output. An ordinary exit would go on to unregister libtorch's
    // thousands of operators, under threads that may still hold tensors.
    signal_hook::low_level::exit(code)
}

fn run(command: Command) -> anyhow::Result<()> {
    match command {
        Command::Init(args) => init::run(&args),
        Command::Check(args) => check::run(&args),
        Command::Convert(args) => convert::run(&args),
        Command::Parse(args) => parse::run(&args),
        Command::Eval(args) => eval::run(&args),
        Command::Score(args) => score::run(&args),
        Command::Calibrate(args) => calibrate::run(&args),
        Command::Serve(args) => serve::run(&args),
    }
}
