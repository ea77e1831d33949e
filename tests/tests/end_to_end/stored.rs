//! What a released version has stored still opens. Never write a folder of `fixtures` again: for a
//! new format, add one beside them.

use std::fs;
use std::process::Command;

use espalier_tests::{Project, assert_close, number};
use serde_json::{Value, json};

/// Each format version, with the models that its folder has.
const FORMATS: [(u32, &[&str]); 2] =
    [(1, &["span", "transformer", "frame", "flat"]), (2, &["ensemble"])];

fn stored_project(format: u32) -> Project {
    let project = Project::new();
    let fixtures = format!("{}/fixtures/format-{format}/.", env!("CARGO_MANIFEST_DIR"));
    project.start(Command::new("cp").args(["-r", &fixtures, "."])).exits(0);
    project
}

fn column(json_lines: &str, key: &str) -> Vec<Value> {
    let lines = json_lines.lines().map(|line| serde_json::from_str::<Value>(line).unwrap());
    lines.filter_map(|line| line.get(key).cloned()).collect()
}

fn numbers(json_lines: &str, key: &str) -> Vec<f64> {
    column(json_lines, key).iter().map(number).collect()
}

#[test]
fn stored_models_parse_as_they_did() {
    for (format, models) in FORMATS {
        let project = stored_project(format);
        for model in models {
            let command = ["parse", "--json", "--precision=fp32", "--model", model, "texts.txt"];
            let found = project.espalier(&command).exits(0).stdout;
            let expected = project.read(&format!("{model}/parses.jsonl"));
            assert_eq!(column(&found, "tree"), column(&expected, "tree"), "{model}");
            assert_close(&numbers(&found, "confidence"), &numbers(&expected, "confidence"), 1e-2);
        }
    }
}

#[test]
fn a_stored_checkpoint_resumes_as_it_did() {
    for (format, _) in FORMATS {
        let project = stored_project(format);
        let run = project.launch("run").finish();
        assert_eq!(run.summary()["resumed_from"], json!([6]));
        assert_close(&run.curve("loss"), &numbers(&project.read("losses.jsonl"), "loss"), 1e-3);
    }
}

#[test]
fn a_key_that_a_stored_run_lacks_counts_at_its_default() {
    let project = stored_project(1).set("model.ensemble=2");
    project.launch("run").exits(2).says_once("model.ensemble is 2 instead of 1");
}

#[test]
fn the_run_of_a_later_version_is_left_as_it_is() {
    let project = stored_project(1);
    project.write("run/run.json", r#"{"format_version": 99}"#);
    project.launch("run").exits(2).says_once("upgrade Espalier");
    assert_eq!(fs::read_dir(project.path("run")).unwrap().count(), 2);
}

#[test]
fn fine_tuning_takes_the_defaults_of_the_stored_encoder() {
    let project = stored_project(1).set("model=null").set("train.init_from=transformer");
    project.launch("tuned").finish();
    assert!(project.read("tuned/config.yaml").contains(" learning_rate: 0.001\n"));
}

#[test]
fn resume_keeps_the_stored_learning_rate_if_the_config_gives_none() {
    let project =
        Project::new().with_rows([300, 5, 0]).set("train={batch_size: 256, max_steps: 2}");
    project.launch("new").finish();
    assert!(project.read("new/config.yaml").contains(" learning_rate: 0.006\n"));
    // Earlier versions stored this rate for any batch size.
    project.launch("old").set("train={learning_rate: 0.003, max_steps: 1}").finish();
    project.launch("old").exits(0).says_once("Resuming from step 1");
    assert!(project.read("old/config.yaml").contains(" learning_rate: 0.003\n"));
    project.launch("old").set("train.learning_rate=0.006").exits(2);
}
