//! `espalier init`, `check`, `convert`, `score`, `eval` and `calibrate`.

use std::collections::HashSet;
use std::fs;
use std::process::Command;
use std::sync::LazyLock;

use espalier_tests::{Project, binary, number};
use serde_json::Value;

const SHEET: &str =
    "Requests;\r\nText;Tree\r\nTwo lattes!;[IN:ORDER [SL:QUANTITY Two] lattes !]\r\n";

/// Runs `espalier` with arguments that hold no spaces, and gives its output.
#[track_caller]
pub fn output(project: &Project, arguments: &str) -> String {
    project.espalier(&Vec::from_iter(arguments.split(' '))).exits(0).stdout
}

#[track_caller]
pub fn assert_refused(project: &Project, arguments: &str, cause: &str) {
    project.espalier(&Vec::from_iter(arguments.split(' '))).exits(2).says_once(cause);
}

#[track_caller]
pub fn json(text: &str) -> Value {
    serde_json::from_str(text).unwrap_or_else(|error| panic!("{error} in {text:?}"))
}

/// A project whose model in `run/best` has some of dev right, and some wrong.
pub fn trained() -> Project {
    const FILES: [&str; 3] =
        ["run/summary.json", "run/best/model.json", "run/best/model.safetensors"];
    fn untrained() -> Project {
        Project::new().with_rows([400, 60, 60]).set("train.learning_rate=0.03")
    }
    // One training serves every test.
    static CONTENTS: LazyLock<[Vec<u8>; 3]> = LazyLock::new(|| {
        let project = untrained();
        project.launch("run").set("train.max_steps=120").set("eval.every_steps=120").finish();
        FILES.map(|name| fs::read(project.path(name)).unwrap())
    });
    let project = untrained();
    fs::create_dir_all(project.path("run/best")).unwrap();
    FILES.iter().zip(&*CONTENTS).for_each(|(name, content)| project.write(name, content));
    project
}

#[test]
fn init_writes_a_project_that_the_launcher_accepts_and_overwrites_nothing() {
    let project = Project::new();
    assert!(output(&project, "init demo").contains("4767 / 681 / 1362"));
    assert!(project.read("demo/train.sbatch").contains("#SBATCH"));
    let mut dry_run = Command::new(binary("launcher"));
    project.start(dry_run.args(["--config", "demo/config.yaml", "--dry-run"])).exits(0);

    project.write("demo/config.yaml", "mine");
    assert_refused(&project, "init demo", "exists already");
    assert_eq!(project.read("demo/config.yaml"), "mine");
}

#[test]
fn init_splits_a_corpus_with_no_row_lost_and_no_utterance_in_two_splits() {
    let project = Project::new();
    project.write("twice.txt", project.read("train.txt").repeat(2));
    output(&project, "init mine --from twice.txt");
    let splits = ["train", "dev", "test"].map(|name| project.read(&format!("mine/{name}.jsonl")));
    assert_eq!(splits.each_ref().map(|split| split.lines().count()), [104, 14, 12]);
    let distinct = splits.iter().map(|split| split.lines().collect::<HashSet<_>>().len());
    assert_eq!(distinct.sum::<usize>(), 65);
}

#[test]
fn check_goes_through_every_file_before_it_fails() {
    let project = Project::new();
    project.write("bad.txt", "[IN:NEW fine ]\n[IN:NEW open\n");
    let ended =
        project.espalier(&["check", "train.txt", "bad.txt", "none.txt", "dev.txt"]).exits(2);
    ended.says_once("bad.txt:2:").says_once("cannot read none.txt").says_once("line 1: IN:NEW");
    ended.says_once("examples: 13");
    project
        .espalier(&["check", "bad.txt", "--skip-bad-rows", "1"])
        .exits(0)
        .says_once("bad.txt:2:");
}

#[test]
fn convert_prints_every_format() {
    let project = Project::new();
    project.write("sheet.csv", SHEET);
    for (format, line) in [
        ("top", "[IN:ORDER [SL:QUANTITY Two ] lattes ! ]"),
        ("frames", "[IN:ORDER [SL:QUANTITY Two ] ]"),
        ("jsonl", r#"{"text":"Two lattes!","tree":"[IN:ORDER [SL:QUANTITY Two ] lattes ! ]"}"#),
        ("text", "Two lattes!"),
        ("words", "Two lattes !"),
    ] {
        assert_eq!(
            output(&project, &format!("convert sheet.csv --to {format}")),
            format!("{line}\n")
        );
    }
    project.write("shared.csv", "to Rome,[IN:GO [SL:VIA Rome ] [SL:TO Rome ] ]\n");
    assert_refused(&project, "convert shared.csv --to top", "shared.csv:1: this frame has no span");
}

#[test]
fn eval_agrees_with_training_and_with_parse_and_score() {
    let project = trained();
    let evaluated =
        json(&output(&project, "eval --model run/best dev.txt --json --precision fp32"));
    assert!((0.1..0.99).contains(&number(&evaluated["exact_match"])), "{evaluated}");

    project.write("words.txt", output(&project, "convert dev.txt --to words"));
    let parsed = output(&project, "parse --model run/best words.txt --tokenized --precision fp32");
    project.write("predicted.txt", parsed);
    let scored = json(&output(&project, "score dev.txt predicted.txt --json"));
    assert_eq!(scored, project.launch("run").run().summary()["best"]["dev"]);
    for (name, value) in scored.as_object().unwrap() {
        assert_eq!(&evaluated[name], value, "{name}");
    }
    assert_refused(&project, "score train.txt predicted.txt", "has 60 predictions");
}

#[test]
fn in_eval_an_unseen_label_and_a_skipped_row_count_as_wrong_and_are_reported() {
    let project = trained();
    project.write("odd.txt", "[IN:ORDER a [SL:COLOUR red ] latte ]\n[IN:ORDER open\n");
    assert_refused(&project, "eval --model run/best odd.txt", "odd.txt:2:");
    let arguments = ["eval", "--model=run/best", "odd.txt", "--skip-bad-rows=1", "--json"];
    let ended = project.espalier(&arguments).exits(0);
    ended.says_once("SL:COLOUR").says_once("odd.txt:2:");
    let scores = json(&ended.stdout);
    assert_eq!(["examples", "exact_match", "valid"].map(|key| number(&scores[key])), [2., 0., 0.5]);
}

#[test]
fn the_report_holds_every_error_of_both_models_and_no_markup_from_the_corpus() {
    let project = trained();
    project.launch("weak").set("train.max_steps=1").finish();
    let markup = "</script><!--<b>";
    project.write("gold.txt", format!("[IN:{markup} {markup} ]\n{}", project.read("dev.txt")));
    let printed = output(
        &project,
        "eval --model weak/best gold.txt --against run/best --json --report r.html",
    );
    let against = &json(&printed)["against"];
    let wrong = |scores: &Value| (61.0 * (1.0 - number(&scores["exact_match"]))).round();
    let [fixed, broken] = ["fixed", "broken"].map(|key| number(&against[key]));
    assert_eq!(wrong(&json(&printed)) - wrong(against), fixed - broken);
    assert_eq!(against["significant"], true);

    let page = project.read("r.html");
    assert!(!page.contains("<b>") && !page.contains("src="));
    let data = page.split_once("application/json\">").unwrap().1.split_once("</script>").unwrap().0;
    let cases = json(data)[1].take();
    assert_eq!(cases.as_array().unwrap().len() as f64, wrong(against) + fixed);
    assert_eq!(cases[0]["text"], markup);
    assert_refused(
        &project,
        "eval --model run/best dev.txt --report test.txt",
        "not an .html file",
    );
}

#[test]
fn calibrate_moves_confidence_to_the_accuracy_on_its_corpus_and_keeps_the_parses() {
    let project = trained();
    project.write("hard.txt", project.read("test.txt").replace("SL:NAME", "SL:DISH"));
    output(&project, "calibrate --model run/best hard.txt --out humble");
    let on = |model, gold| json(&output(&project, &format!("eval --model {model} {gold} --json")));
    let error = |model| number(&on(model, "hard.txt")["calibration_error"]);
    assert!(error("humble") < error("run/best") / 2.0);
    assert_eq!(on("humble", "dev.txt")["tree_f1"], on("run/best", "dev.txt")["tree_f1"]);
    assert_refused(&project, "calibrate --model run/best hard.txt --out humble", "exists already");
}

#[test]
fn init_deals_each_intent_to_every_split_and_asks_about_a_stray_frame() {
    let project = Project::new();
    let row = |at: usize| format!("w{at},[IN:{} w{at} ]\n", ["A", "B"][at % 2]);
    let rows: String = (0..40).map(row).collect();
    project.write("rows.csv", format!("{rows}hello there,[IN:A ]\n"));
    project.espalier(&["init", "a", "--from=rows.csv"]).exits(2).says_once("rows.csv:41:");
    project.espalier(&["init", "a", "--from=rows.csv", "--frames"]).exits(0);
    for split in ["a/dev.jsonl", "a/test.jsonl"].map(|name| project.read(name)) {
        assert!(split.contains("IN:A") && split.contains("IN:B"), "{split}");
    }
}
