"""The checks. Each raises `Failure`, or says what it saw."""

import json
import re
import shutil
from collections import Counter
from pathlib import Path

from machine import ROOT, STOPPED, Machine, Run, Settings, require

DEV_ROWS = 200

MODELS = ("span", "frame", "flat", "transformer")
# With no noise and in fp32, every device and world size takes the same steps, to rounding.
REPEATABLE: Settings = {
    "model.dropout": 0,
    "train.precision": "fp32",
    "train.max_steps": 12,
    "train.batch_size": 24,
    "log.every_steps": 1,
}
QUICK_TO_LEARN: Settings = {
    "train.precision": "bf16",
    "train.max_steps": 600,
    "train.batch_size": 24,
    "train.learning_rate": 0.01,
    "train.encoder_learning_rate": 0.01,
}
# cuDNN's LSTM rounds the factors of its products to 10 bits, even in fp32.
TOLERANCE = 0.01
# Most of these steps replay a graph on another batch than the one that it was captured with.
REPLAYED: Settings = {
    "train.precision": "bf16",
    "train.max_steps": 40,
    "train.batch_size": 24,
    "log.every_steps": 1,
}


def prepare(machine: Machine) -> str:
    machine.execute(["espalier", "init", machine.work / "demo"])
    dev = (machine.work / "demo/dev.jsonl").read_text().splitlines(keepends=True)[:DEV_ROWS]
    texts = [json.loads(row)["text"] for row in dev]
    (machine.work / "dev.jsonl").write_text("".join(dev))
    (machine.work / "dev.txt").write_text("\n".join(texts) + "\n")
    write_encoder(machine.work / "encoder", texts)
    return machine.launch({}, 1, "--check").splitlines()[0]


def write_encoder(folder: Path, texts: list[str]) -> None:
    """A tiny random BERT that has the commonest words of `texts`, and so can learn them."""
    shutil.copytree(ROOT / "model/fixtures/bert", folder)
    tokenizer = json.loads((folder / "tokenizer.json").read_text())
    counts = Counter(re.findall(r"\w+|\S", " ".join(texts).lower()))
    words = [token["content"] for token in tokenizer["added_tokens"]]
    words += [word for word, _ in counts.most_common(len(tokenizer["model"]["vocab"]) - len(words))]
    tokenizer["model"]["vocab"] = {word: number for number, word in enumerate(words)}
    (folder / "tokenizer.json").write_text(json.dumps(tokenizer))


def settings_of(machine: Machine, model: str) -> Settings:
    if model == "transformer":
        return {"model.encoder.pretrained": machine.work / "encoder"}
    return {"model.kind": model, "model.encoder.embedding": 48, "model.encoder.hidden": 48}


def all_reduce(machine: Machine) -> str:
    report = machine.launch({}, max(2, machine.gpus), "--check")
    carrier = "NCCL" if machine.device == "cuda" else "MPI"
    require(f"{carrier} all-reduce" in report, f"{carrier} did not carry it:\n{report}")
    return report


def same_losses(machine: Machine, model: str) -> str:
    settings = {**settings_of(machine, model), **REPEATABLE}
    reference = machine.train(f"{model}-reference", {**settings, "train.device": "cpu"})
    one, two = (gap(machine.train(f"{model}-{n}", settings, n), reference) for n in (1, 2))
    return f"within {one:.1e} of the CPU's on one rank, and {two:.1e} on two"


def same_parses(machine: Machine, model: str) -> str:
    """Trains as users do, with dropout and in bf16, then parses with that model on both devices."""
    run = machine.train(f"{model}-bf16", {**settings_of(machine, model), **QUICK_TO_LEARN})
    exact = run.summary()["best"]["dev"]["exact_match"]
    require(exact >= 0.5, f"it has not learned the demo: exact match {exact:.2f}")
    parse = ["espalier", "parse", "--model", run.folder / "best", machine.work / "dev.txt"]
    here, on_cpu = (
        machine.execute([*parse, "--threads=1", "--device", device]).splitlines()
        for device in (machine.device, "cpu")
    )
    alike = sum(tree == other != "" for tree, other in zip(here, on_cpu, strict=True))
    account = f"exact match {exact:.2f}; {alike} of {DEV_ROWS} parses are the same on the CPU"
    require(alike >= 0.97 * DEV_ROWS, account)
    return account


def resume(machine: Machine) -> str:
    """Stops two ranks, and has one go on from their checkpoint."""
    unbroken = machine.train("unbroken", REPEATABLE)
    for _ in range(2):
        machine.train("resumed", {**REPEATABLE, "run.max_minutes": 1e-6}, 2, code=STOPPED)
    resumed = machine.train("resumed", REPEATABLE)
    steps = resumed.summary()["resumed_from"]
    require(len(steps) == 2 and steps[0] < steps[1], f"it resumed from steps {steps}")
    return f"from steps {steps}; losses within {gap(resumed, unbroken):.1e} of an unbroken run's"


def check_replay(machine: Machine, model: str) -> str:
    """Trains with and without CUDA graphs, with dropout and a changing learning rate."""
    settings = {**settings_of(machine, model), **REPLAYED}
    eager = machine.train(f"{model}-eager", {**settings, "train.cuda_graphs": False})
    replayed = machine.train(f"{model}-replayed", settings)
    replay_count = replayed.summary()["cuda_graph_replays"]
    require(replay_count > 0 or machine.device == "cpu", "no CUDA graph was replayed")
    return f"{replay_count} replays; losses within {gap(replayed, eager):.1e} of the eager ones"


def gap(run: Run, reference: Run) -> float:
    """The largest relative difference of two runs' losses, if that is small."""
    losses, expected = run.losses(), reference.losses()
    complaint = f"{run.folder.name} has losses {losses}\nand {reference.folder.name} {expected}"
    require(len(losses) == len(expected) > 0 and None not in losses + expected, complaint)
    worst = max(abs(loss / other - 1) for loss, other in zip(losses, expected, strict=True))
    require(worst <= TOLERANCE, complaint)
    return worst
