//! Too little memory, on the mock GPU and on a CPU.

use std::process::Command;

use espalier_common::limits::MAX_WORDS;
use espalier_tests::{Ended, Launch, Project, assert_close, binary, on_gpus, run_on_gpus};
use serde_json::json;

use crate::commands::{output, trained};
use crate::serving::Server;

/// Holds the tests' model and a few sentences, but no batch of them and no very long one.
const SMALL_GPU: (&str, &str) = ("FAKE_GPU_MEMORY", "8000000");
const FULL_GPU: (&str, &str) = ("FAKE_GPU_MEMORY", "1000");

fn create_espalier_command(arguments: &str, (variable, value): (&str, &str)) -> Command {
    let mut command = on_gpus(Command::new(binary("espalier")));
    command.args(arguments.split(' ')).args([
        "--model=run/best",
        "--precision=fp32",
        "--device=cuda",
    ]);
    command.env(variable, value);
    command
}

/// Runs `launch` with 4 GB of address space.
fn run_with_memory_limit(project: &Project, launch: &Launch, exit_code: i32) -> Ended {
    let launcher = launch.command();
    let mut command = Command::new("prlimit");
    command.arg("--as=4000000000").arg(launcher.get_program()).args(launcher.get_args());
    project.start(&mut command).exits(exit_code)
}

#[track_caller]
fn assert_one_error(ended: &Ended, expected_parts: &[&str]) {
    let errors: Vec<_> = ended.stderr.lines().filter(|line| line.starts_with("error: ")).collect();
    let [error] = errors[..] else { panic!("expected one error in:\n{}", ended.stderr) };
    assert!(expected_parts.iter().all(|part| error.contains(part)), "{error}");
    for unexpected in ["panicked", "unwrap", "frame #", "restarting"] {
        assert!(!ended.stderr.contains(unexpected), "{}", ended.stderr);
    }
}

#[test]
fn full_gpu_gives_one_error_with_the_device_the_memory_and_a_hint() {
    let project = trained();
    project.write("texts.txt", "a large pizza\n");
    for arguments in ["parse texts.txt", "eval dev.txt", "calibrate dev.txt --out=new", "serve"] {
        let ended = project.start(&mut create_espalier_command(arguments, FULL_GPU)).exits(2);
        assert_one_error(&ended, &["GPU 0 is out of memory", "bytes is free", "--device cpu"]);
    }
    let ended = run_on_gpus(&project, &project.launch("gpu").arg("--workers=2"), &[FULL_GPU], 2);
    assert_one_error(&ended, &["GPU 0 is out of memory", "is free", "free memory"]);
}

#[test]
fn parse_splits_its_batch_and_stops_at_a_line_that_cannot_fit() {
    let project = trained();
    let texts = output(&project, "convert train.txt --to text");
    project.write("texts.txt", &texts);
    let expected = output(&project, "parse texts.txt --model=run/best --precision=fp32");
    project.write("texts.txt", format!("{texts}{}\n", "ham ".repeat(MAX_WORDS)));
    let ended = project.start(&mut create_espalier_command("parse texts.txt", SMALL_GPU)).exits(2);
    assert_eq!(ended.stdout, expected);
    assert_one_error(
        &ended,
        &[&format!("texts.txt:{}: GPU 0 is out of memory", texts.lines().count() + 1)],
    );
}

#[test]
fn text_that_cannot_fit_fails_alone_and_the_server_continues() {
    let project = trained();
    let server = Server::listen(
        project.start(&mut create_espalier_command("serve --listen=127.0.0.1:0", SMALL_GPU)),
    );
    let (status, response) =
        server.parse(json!({"texts": ["ham ".repeat(MAX_WORDS), "a large pizza"]}));
    assert_eq!(status, 200);
    assert!(response["results"][0]["error"].as_str().unwrap().contains("out of memory"));
    assert!(response["results"][1]["tree"].is_string());
    let (status, later_response) = server.parse(json!({"text": "a large pizza"}));
    assert_eq!((status, &later_response["tree"]), (200, &response["results"][1]["tree"]));
}

#[test]
fn micro_batch_that_does_not_fit_is_halved_and_gives_the_same_steps() {
    let project = Project::new().set("model.dropout=0").set("train={batch_size: 64, max_steps: 4}");
    // Evaluation would compete for the memory at a moment that differs from run to run.
    let project = project.set("eval.every_steps=100");
    let expected = project.launch("cpu").finish();
    let memory = ("FAKE_GPU_MEMORY", "12000000");
    for uses_graphs in [true, false] {
        let launch = project
            .launch(&format!("graphs-{uses_graphs}"))
            .set(format!("train.cuda_graphs={uses_graphs}"));
        let ended =
            run_on_gpus(&project, &launch.ranks(2).set("train.piece_cost=1000000"), &[memory], 0);
        assert!(ended.stderr.contains("continuing with smaller micro-batches"), "{}", ended.stderr);
        for metric in ["loss", "grad_norm"] {
            assert_close(&launch.run().curve(metric), &expected.curve(metric), 1e-3);
        }
    }
}

#[test]
fn default_micro_batch_fits_the_free_memory_and_is_kept_by_a_resume() {
    let project = Project::new().set("train={batch_size: 64, max_steps: 2, cuda_graphs: false}");
    let ended =
        run_on_gpus(&project, &project.launch("run"), &[("FAKE_GPU_MEMORY", "12000000")], 0);
    assert!(!ended.stderr.contains("out of memory"), "{}", ended.stderr);
    run_on_gpus(&project, &project.launch("run").set("train.max_steps=3"), &[], 0);
    assert!(project.read("run/config.yaml").contains(" piece_cost: 512\n"));
}

/// The mock's graphs keep all their temporaries, so a few of them fill this GPU.
#[test]
fn capture_that_does_not_fit_changes_no_step() {
    let project = Project::new()
        .set("train={piece_cost: 1000000, max_steps: 20}")
        .set("eval.every_steps=100");
    let project = project.set("model.dropout=0");
    let (expected, launch) = (project.launch("cpu").finish(), project.launch("gpu"));
    let ended = run_on_gpus(&project, &launch, &[("FAKE_GPU_MEMORY", "20000000")], 0);
    ended.says_once("cannot capture a CUDA graph: GPU 0 is out of memory");
    assert_close(&launch.run().curve("loss"), &expected.curve("loss"), 1e-3);
}

#[test]
fn sentence_that_cannot_fit_ends_a_run_that_then_accepts_another_config() {
    let project = Project::new();
    project.write("train.txt", format!("[IN:ORDER {}]\n", "ham ".repeat(MAX_WORDS)));
    let ended = run_on_gpus(&project, &project.launch("run").arg("--workers=1"), &[SMALL_GPU], 2);
    assert_one_error(&ended, &["GPU 0 is out of memory", "model.encoder.hidden"]);
    project.launch("run").set("model.encoder.hidden=8").set("train.max_steps=1").finish();
    project.launch("run").exits(2).says_once("model.encoder.hidden is 16 instead of 8");
}

#[test]
fn model_beyond_a_memory_limit_is_refused_with_its_size_and_key() {
    let project = Project::new();
    let launch = project.launch("run").set("model.encoder.hidden=8192");
    for launch in [launch.arg("--dry-run"), launch] {
        let ended = run_with_memory_limit(&project, &launch, 2);
        assert_one_error(
            &ended,
            &["model.encoder.hidden: training 5", "GB", "the CPU is out of memory"],
        );
    }
    run_with_memory_limit(&project, &project.launch("run"), 0);
}
