"""Measures the host's part of GPU training without a GPU, by running the launcher on the mock."""

import json
import os
import statistics
import subprocess
import tempfile
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
RECIPES = ("top-paper", "top-minilm")


def measure_recipes(launcher: Path, train: Path, dev: Path) -> dict[str, dict[str, float]]:
    mock_directory = launcher.with_name("fake-gpu")
    subprocess.run([ROOT / "tests/fake-gpu/build.sh", launcher, mock_directory], check=True)
    return {recipe: measure_recipe(launcher, recipe, train, dev) for recipe in RECIPES}


def measure_recipe(launcher: Path, recipe: str, train: Path, dev: Path) -> dict[str, float]:
    with tempfile.TemporaryDirectory() as directory:
        trace, run_directory, short_dev = (
            Path(directory, name) for name in ("trace", "run", "dev")
        )
        short_dev.write_text(dev.read_text().splitlines(keepends=True)[0])
        settings = [f"data.train={train}", f"data.dev={short_dev}", f"run.dir={run_directory}"]
        settings += ["train.device=cuda", "train.threads=1", "eval.every_steps=1000000"]
        library_path = [str(launcher.with_name("fake-gpu")), os.environ.get("LD_LIBRARY_PATH")]
        environment = {
            "LD_LIBRARY_PATH": os.pathsep.join(filter(None, library_path)),
            "CUDA_VISIBLE_DEVICES": "0",
            "FAKE_GPU_TRACE": str(trace),
            "FAKE_GPU_SKIP_REPLAYS": "1",
        }
        command = [str(launcher), f"--config={ROOT}/configs/{recipe}.yaml"]
        command += [f"--set={setting}" for setting in settings]
        subprocess.run(command, env=os.environ | environment, stdout=subprocess.DEVNULL, check=True)
        summary = json.loads((run_directory / "summary.json").read_text())
        speed = round(summary["collated_sentences_per_second"])
        return {**count_launches(trace.read_text()), "collated_sentences_per_second": speed}


def count_launches(trace: str) -> dict[str, float]:
    """The means over the steps in the second half of the run that captured no graph."""
    steps = []
    step = {"eager": 0, "replay": 0, "capture": 0}
    for kind, *names in map(str.split, trace.splitlines()):
        step[kind] += len(names) or 1
        if kind == "replay" and "_fused_adamw_" in names:
            steps.append(step)
            step = dict.fromkeys(step, 0)
    warm_steps = [step for step in steps[len(steps) // 2 :] if not step["capture"]]
    eager, captured = (
        round(statistics.mean(step[kind] for step in warm_steps), 1) for kind in ("eager", "replay")
    )
    return {
        "graph_count": sum(step["capture"] for step in steps),
        "eager_operations_per_step": eager,
        "captured_operations_per_step": captured,
    }
