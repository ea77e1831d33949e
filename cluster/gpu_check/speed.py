"""Times training beside the PyTorch baseline, which replays CUDA graphs on a GPU."""

import json
import math
import sys
from pathlib import Path

from machine import ROOT, Machine

BATCH_SIZES = (64, 512)
# Espalier captures its graphs in the first epoch. The last epoch is timed, as the baseline's is.
EPOCH_COUNT = 3


def compare_speed(machine: Machine, corpus: Path | None, encoder: Path | None) -> str:
    """One line for each batch size. Without `encoder`, the model has the BiLSTM."""
    trees = machine.work / "trees.txt"
    corpus = corpus or machine.work / "demo/train.jsonl"
    trees.write_text(machine.execute(["espalier", "convert", corpus, "--to", "top"]))
    lines = []
    for batch_size in BATCH_SIZES:
        speed = time_espalier(machine, trees, encoder, batch_size)
        baseline_speed = time_baseline(machine, trees, encoder, batch_size)
        lines.append(
            f"batch {batch_size}: Espalier {speed:.0f} sentences/s, PyTorch {baseline_speed:.0f}, "
            f"ratio {speed / baseline_speed:.2f}"
        )
    return "\n".join(lines)


def time_espalier(machine: Machine, trees: Path, encoder: Path | None, batch_size: int) -> float:
    steps_per_epoch = math.ceil(len(trees.read_text().splitlines()) / batch_size)
    settings: dict[str, object] = {
        "data.train": trees,
        "train.precision": "bf16",
        "train.batch_size": batch_size,
        "train.epochs": EPOCH_COUNT,
        "log.every_steps": steps_per_epoch,
        "eval.every_steps": EPOCH_COUNT * steps_per_epoch,
    }
    if encoder:
        settings |= {"model.encoder.pretrained": encoder.resolve(), "train.learning_rate": 1e-3}
    run = machine.train(f"speed-{encoder.name if encoder else 'bilstm'}-{batch_size}", settings)
    return run.read_metric("sentences_per_second")[-1]


def time_baseline(machine: Machine, trees: Path, encoder: Path | None, batch_size: int) -> float:
    command = [sys.executable, ROOT / "bench/span_ddp.py", trees, "--device", machine.device]
    command += ["--batch", str(batch_size), "--encoder", encoder or "lstm"]
    command += ["--graphs"] if machine.device == "cuda" else []
    return float(json.loads(machine.execute(command).splitlines()[-1])["sentences_per_second"])
