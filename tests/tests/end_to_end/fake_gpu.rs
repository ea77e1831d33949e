//! The code that runs on a GPU, run on the stand-in of `tests/fake-gpu`.

use std::process::Command;

use espalier_tests::{Ended, Project, assert_close, binary, every_model, on_gpus, run_on_gpus};

/// Shows each rank the GPUs of its own entry alone, as a scheduler does.
fn check_with_masks(masks: &[&str], code: i32) -> Ended {
    let mut mpirun = on_gpus(Command::new("mpirun"));
    mpirun.args(["--allow-run-as-root", "--oversubscribe"]);
    for (rank, mask) in masks.iter().enumerate() {
        mpirun.args((rank > 0).then_some(":")).args(["-n", "1", "env"]);
        mpirun.arg(format!("CUDA_VISIBLE_DEVICES={mask}")).arg(binary("launcher")).arg("--check");
    }
    Project::new().start(&mut mpirun).exits(code)
}

#[test]
fn every_model_takes_the_cpus_steps_on_two_gpus_and_parses_alike() {
    for project in every_model() {
        let project = project.set("model.dropout=0").set("cluster.bucket_megabytes=0.001");
        let (on_cpu, launch) = (project.launch("cpu").finish(), project.launch("gpu"));
        run_on_gpus(&project, &launch.arg("--workers"), &[], 0).says_once("ranks 0 to 1: GPU");
        for figure in ["loss", "grad_norm"] {
            assert_close(&launch.run().curve(figure), &on_cpu.curve(figure), 1e-3);
        }

        project.write("text.txt", "two large pizzas with olives and a coke\ncancel\n");
        let [on_gpu, on_cpu] = ["cuda", "cpu"].map(|device| {
            let mut parse = on_gpus(Command::new(binary("espalier")));
            parse.args(["parse", "--model=gpu/best", "--precision=fp32", "text.txt"]);
            project.start(parse.args(["--device", device])).exits(0).stdout
        });
        assert!(on_gpu == on_cpu && on_gpu.starts_with('['), "{on_gpu}\n{on_cpu}");
    }
}

#[test]
fn a_sentence_of_the_greatest_length_has_the_cpus_loss() {
    let project = Project::new().set("model.dropout=0").set("train.max_steps=2");
    let words = "pizza with olives ".repeat(85);
    project.write("train.txt", format!("[IN:ORDER [SL:SIZE large ] {words}]\n"));
    let launch = project.launch("gpu");
    run_on_gpus(&project, &launch, &[], 0);
    assert_close(&launch.run().curve("loss"), &project.launch("cpu").finish().curve("loss"), 1e-3);
}

#[test]
fn no_model_waits_for_its_gpu_inside_a_step() {
    for project in every_model() {
        let project = project.set("train={device: cuda, precision: bf16}");
        let project = project.set("log.every_steps=20").set("eval.every_steps=20");
        // Both runs compare their first replay with an eager pass, which waits.
        let [few, many] = [10, 19].map(|steps| {
            let launch = project.launch(&format!("run-{steps}"));
            let mut command = on_gpus(launch.set(format!("train.max_steps={steps}")).command());
            project.write("waits.txt", "");
            project.start(command.env("FAKE_GPU_WAITS", "waits.txt")).exits(0);
            project.read("waits.txt")
        });
        assert!(!few.is_empty());
        assert_eq!(few, many);
    }
}

#[test]
fn a_run_resumes_from_gpus_that_ranks_share_to_a_cpu_and_back() {
    let project = Project::new().set("model.dropout=0");
    let launch = project.launch("broken");
    let one_step = launch.set("run.max_minutes=1e-9");
    run_on_gpus(&project, &one_step.ranks(3), &[], 75).says_once("ranks share a GPU");
    one_step.exits(75);
    run_on_gpus(&project, &launch.ranks(2), &[], 0).says_once("Resuming from step 2");
    let unbroken = project.launch("unbroken").finish();
    assert_close(&launch.run().curve("loss"), &unbroken.curve("loss"), 1e-3);
}

#[test]
fn a_rank_that_sees_only_its_own_gpu_takes_device_0() {
    let ended = check_with_masks(&["0", "1", "2", "3"], 0);
    ended.says_once("GPU 0 at fake:3").says_once("NCCL all-reduce of 64000 kB: correct");
}

#[test]
fn a_rank_without_a_gpu_among_ranks_with_one_is_named() {
    check_with_masks(&["0", ""], 2).says_once("error: some ranks have a GPU, but rank 1 on");
}

#[test]
fn gpu_without_bf16_products_computes_in_fp32() {
    let project = Project::new().set("train={precision: auto, max_steps: 1}");
    for (capability, expected) in [("7", "fp32, 1 thread"), ("8", "bf16, 1 thread")] {
        let launch = project.launch(&format!("run-{capability}"));
        run_on_gpus(&project, &launch, &[("FAKE_GPU_CAPABILITY", capability)], 0)
            .says_once(expected);
    }
}
