use std::fs;
use std::num::NonZeroUsize;
use std::path::PathBuf;

use espalier_common::config::{Config, ConfigError, DeviceChoice, Threads};
use tempfile::TempDir;

const DATA: &str = "data:\n  train: train.tsv\n  dev: [a.tsv, /b.tsv]\n";

struct Folder(TempDir);

impl Folder {
    fn new() -> Self {
        Self(TempDir::new().unwrap())
    }

    fn load(&self, text: impl AsRef<[u8]>, overrides: &[&str]) -> Result<Config, ConfigError> {
        let path = self.0.path().join("top.yaml");
        fs::write(&path, text).unwrap();
        Config::load(&path, overrides)
    }
}

fn load(rest: &str, overrides: &[&str]) -> Config {
    Folder::new().load(format!("{DATA}{rest}"), overrides).unwrap()
}

#[track_caller]
fn assert_refused(text: &str, overrides: &[&str], expected: &[&str]) {
    let message = Folder::new().load(text, overrides).unwrap_err().to_string();
    assert!(expected.iter().all(|part| message.contains(part)), "{message}");
}

#[test]
fn paths_are_relative_to_where_they_were_written() {
    let (folder, here) = (Folder::new(), std::env::current_dir().unwrap());
    let config = folder.load(DATA, &["data.test=./test.tsv"]).unwrap();
    assert_eq!(config.data.train, [folder.0.path().join("train.tsv")]);
    assert_eq!(config.data.dev, [folder.0.path().join("a.tsv"), PathBuf::from("/b.tsv")]);
    assert_eq!(config.data.test, [here.join("test.tsv")]);
    assert_eq!(config.run.dir, here.join("runs/top"));
    let at_home = load("", &["data.test=[~/test.tsv]"]).data.test;
    assert_eq!(at_home, [std::env::home_dir().unwrap().join("test.tsv")]);
}

#[test]
fn overrides_are_yaml_and_null_restores_the_default() {
    let config = load(
        "train:\n  epochs: 3\n  batch_size: 8\n  threads: 2\nlog:\n",
        &["train.epochs=null", "train.batch_size=null", "train={device: cpu, learning_rate: 1e-3}"],
    );
    assert_eq!((config.train.epochs, config.train.batch_size), (None, 64));
    assert_eq!((config.train.device, config.train.learning_rate), (DeviceChoice::Cpu, Some(1e-3)));
    assert_eq!(config.train.threads, Threads::Count(NonZeroUsize::new(2).unwrap()));
}

#[test]
fn a_resolved_config_reads_back_and_means_the_same() {
    for limit in ["train.epochs=null", "train.epochs=3", "train.max_steps=7"] {
        let config = load("", &[limit, "train.threads=3", "data.tree_column=2"]);
        let resolved = config.resolved(1000);
        assert_eq!(Folder::new().load(resolved.to_yaml(), &[]).unwrap(), resolved);
        assert_eq!(resolved.recipe(1000), config.recipe(1000));
    }
}

#[test]
fn the_first_limit_ends_the_run() {
    let last_step = |overrides| load("", overrides).recipe(641).last_step;
    assert_eq!(last_step(&["train.epochs=2", "train.max_steps=30"]), 22);
    assert_eq!(last_step(&["train.epochs=3", "train.max_steps=30"]), 30);
    assert_eq!(last_step(&["train.max_steps=900000"]), 900_000);
}

#[test]
fn a_file_saved_on_windows_is_the_same() {
    let (folder, windows) = (Folder::new(), format!("\u{feff}{}", DATA.replace('\n', "\r\n")));
    let utf16: Vec<u8> = windows.encode_utf16().flat_map(u16::to_le_bytes).collect();
    let clean = folder.load(DATA, &[]).unwrap();
    assert_eq!(folder.load(windows, &[]).unwrap(), clean);
    assert_eq!(folder.load(utf16, &[]).unwrap(), clean);
}

#[test]
fn a_wrong_setting_is_named_with_its_line_and_remedy() {
    for (rest, expected) in [
        ("train:\n  epochs: 2\n  epoch: 3\n", ["top.yaml:6: train.epoch: unknown key", "`epochs`"]),
        ("trian:\n", ["top.yaml:4: trian: unknown key", "`train`"]),
        ("train.epochs: 3\n", ["top.yaml:4: train.epochs: unknown key", "indent"]),
        ("train:\n  epochs: many\n", ["top.yaml:5: train.epochs", "a whole number"]),
        ("train:\n  batch_size: 0\n", ["top.yaml:5: train.batch_size", "1 or more"]),
        ("train:\n  threads: 0\n", ["top.yaml:5: train.threads", "`auto` or a count"]),
        ("train:\n  device: gpu\n", ["top.yaml:5: train.device", "`cuda`"]),
        ("train: [3]\n", ["top.yaml:4: train", "indented keys"]),
        ("model:\n  encoder:\n    layers: 0\n", ["top.yaml:6: model.encoder.layers", "from 1"]),
        ("log:\n  every_steps: 1\n  every_steps: 2\n", ["top.yaml:6", "duplicate"]),
        ("train:\n\u{a0}\u{a0}epochs: 2\n", ["top.yaml:5", "no-break space"]),
        ("run: {dir: [\n", ["top.yaml:", "not valid YAML"]),
    ] {
        assert_refused(&format!("{DATA}{rest}"), &[], &expected);
    }
    assert_refused("", &[], &["top.yaml: data.train: missing"]);
    assert_refused("just words", &[], &["top.yaml", "sections such as"]);
}

#[test]
fn a_wrong_override_is_named() {
    assert_refused(DATA, &["train.epochs"], &["--set train.epochs: write KEY=VALUE"]);
    assert_refused(DATA, &["train.epoch=null"], &["--set train.epoch=null", "unknown key"]);
    assert_refused(DATA, &["train.warmup=2"], &["--set train.warmup=2", "from 0 to 1"]);
    assert_refused(DATA, &["data.dev=null"], &["--set data.dev=null", "missing"]);
    assert_refused(DATA, &["run.max_minutes=1e300"], &["run.max_minutes", "up to"]);
}

#[test]
fn the_manual_has_every_key() {
    let manual = include_str!("../../docs/configuration.md");
    for (key, _) in Config::default().settings() {
        let (section, name) = key.rsplit_once('.').unwrap();
        let mut parts = manual.split("\n#").map(|part| part.trim_start_matches(['#', ' ']));
        let table = parts.find(|part| part.lines().next() == Some(section));
        let row = format!("| `{}` |", if table.is_some() { name } else { &key });
        assert!(table.unwrap_or(manual).contains(&row), "{key}");
    }
}
