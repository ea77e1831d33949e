//! `espalier init`

use std::collections::HashMap;
use std::fs::{self, File};
use std::io::{self, Write};
use std::path::{Path, PathBuf};

use anyhow::Result;
use espalier_common::corpus::Example;
use espalier_common::demo::{Demo, Style};

use crate::failure::usage;
use crate::options::DataOptions;

const CONFIG: &str = include_str!("init.yaml");
const SLURM_SCRIPT: &str = include_str!("../../cluster/one-node.sbatch");

/// One utterance in so many goes to dev, and one to test.
const HELD_OUT_EVERY: usize = 10;

#[derive(clap::Args)]
pub struct Args {
    /// The folder to write to. No file in it is overwritten
    dir: PathBuf,
    /// Configure a frame parser. The demo's items then share properties
    #[arg(long)]
    frames: bool,
    /// Split your own corpus into train, dev and test, in place of the demo
    #[arg(long, value_name = "FILE")]
    from: Option<PathBuf>,
    #[command(flatten)]
    data: DataOptions,
}

pub fn run(args: &Args) -> Result<()> {
    let splits = match &args.from {
        Some(path) => {
            let corpus = args.data.read(path)?;
            if let Some(notice) = corpus.stray_frames_notice().filter(|_| !args.frames) {
                return Err(usage!("{notice}; add them, or give --frames for a frame parser"));
            }
            split(corpus.examples)?
        }
        None => {
            let Demo { train, dev, test } =
                Demo::new(if args.frames { Style::Frames } else { Style::Spans });
            [train, dev, test]
        }
    };
    let all_spans = splits.iter().flatten().all(|example| example.tree.is_span_tree());
    let kind = if all_spans && !args.frames { "span" } else { "frame" };
    let [train, dev, test] = splits
        .each_ref()
        .map(|examples| examples.iter().map(|example| example.to_json() + "\n").collect());
    let files = [
        ("config.yaml", CONFIG.replace("KIND", kind)),
        ("train.jsonl", train),
        ("dev.jsonl", dev),
        ("test.jsonl", test),
        ("train.sbatch", SLURM_SCRIPT.to_owned()),
    ];
    write_new(&args.dir, &files)?;

    let [train, dev, test] = splits.map(|examples| examples.len());
    let [config, model, gold] =
        ["config.yaml", "run/best", "test.jsonl"].map(|name| quoted(&args.dir.join(name)));
    let mut out = io::stdout();
    writeln!(
        out,
        "Wrote {}: a config for a {kind} parser, a SLURM script, and {train} / {dev} / {test} rows of train / dev / test. Next:",
        args.dir.display()
    )?;
    writeln!(out, "  launcher --config {config}")?;
    writeln!(out, "  espalier eval --model {model} {gold} --report report.html")?;
    Ok(writeln!(out, "  espalier serve --model {model}")?)
}

/// Deals utterances out in turn, intent by intent, so that every split has its share of each. Rows with
/// the same utterance stay together.
fn split(mut examples: Vec<Example>) -> Result<[Vec<Example>; 3]> {
    examples.sort_by(|a, b| a.tree.root.label.cmp(&b.tree.root.label));
    let mut splits: [Vec<Example>; 3] = Default::default();
    let mut turns = HashMap::new();
    for example in examples {
        let next_turn = turns.len() + 1;
        let turn = *turns.entry(example.tree.words.join(" ").to_lowercase()).or_insert(next_turn)
            % HELD_OUT_EVERY;
        splits[if turn == HELD_OUT_EVERY / 2 {
            1
        } else if turn == 0 {
            2
        } else {
            0
        }]
        .push(example);
    }
    if turns.len() < HELD_OUT_EVERY {
        return Err(usage!(
            "{} different utterances are too few to split; give {HELD_OUT_EVERY} or more",
            turns.len()
        ));
    }
    Ok(splits)
}

/// Writes nothing if any of the files exists.
fn write_new(dir: &Path, files: &[(&str, String)]) -> Result<()> {
    if let Some(taken) =
        files.iter().map(|(name, _)| dir.join(name)).find(|path| path.symlink_metadata().is_ok())
    {
        return Err(usage!(
            "{} exists already, and init overwrites nothing; choose another folder",
            taken.display()
        ));
    }
    fs::create_dir_all(dir)
        .map_err(|error| usage!("cannot create the folder {}: {error}", dir.display()))?;
    files.iter().try_for_each(|(name, content)| {
        let path = dir.join(name);
        let written =
            File::create_new(&path).and_then(|mut file| file.write_all(content.as_bytes()));
        written.map_err(|error| usage!("cannot write {}: {error}", path.display()))
    })
}

/// The path as one word of a shell command.
fn quoted(path: &Path) -> String {
    let path = path.display().to_string();
    let is_plain = path.chars().all(|c| c.is_alphanumeric() || "/._-".contains(c));
    if is_plain { path } else { format!("'{}'", path.replace('\'', r"'\''")) }
}
