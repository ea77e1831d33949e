"""Times Espalier beside the PyTorch baseline, in alternating runs, and prints the table.

Both sides get the same model, batch, precision and threads. Run it on an idle machine.
"""

import argparse
import json
import math
import os
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import gpu_host

ROOT = Path(__file__).resolve().parent.parent
LAUNCHER, ESPALIER = (ROOT / "target/release" / name for name in ("launcher", "espalier"))
MINILM = "sentence-transformers/all-MiniLM-L6-v2"
BATCH = 64
# Espalier sets the same two limits for itself.
ALLOCATOR = {"MALLOC_MMAP_MAX_": "0", "MALLOC_TRIM_THRESHOLD_": str(2**31 - 1)}


@dataclass
class Run:
    stdout: str
    seconds: float
    peak_mib: float


def run(*command: object, env: dict[str, str] | None = None) -> Run:
    with tempfile.TemporaryFile("w+") as stdout, tempfile.TemporaryFile("w+") as stderr:
        began = time.perf_counter()
        process = subprocess.Popen(
            list(map(str, command)), stdout=stdout, stderr=stderr, env=os.environ | (env or {})
        )
        _, status, usage = os.wait4(process.pid, 0)
        seconds = time.perf_counter() - began
        stdout.seek(0)
        stderr.seek(0)
        if status != 0:
            sys.exit(f"{command[0]} failed:\n{stderr.read()}")
        return Run(stdout.read(), seconds, usage.ru_maxrss / 1024)


@dataclass
class Training:
    folder: Path
    run: Run

    def last(self, key: str) -> Any:
        lines = map(json.loads, (self.folder / "metrics.jsonl").read_text().splitlines())
        return [line[key] for line in lines if key in line][-1]

    def speed(self) -> float:
        return float(self.last("sentences_per_second"))


class Bench:
    """Each public method runs both sides once, and gives rows of (baseline, Espalier)."""

    def __init__(self, train: Path, dev: Path, scratch: Path) -> None:
        self.train, self.dev, self.scratch = train, dev, scratch
        self.trees = train.read_text().splitlines()
        unseen = dev.read_text().splitlines()
        self.unseen = unseen * math.ceil(len(self.trees) / len(unseen))
        self.model: Path | None = None

    def _file(self, name: str, lines: list[str]) -> Path:
        (self.scratch / name).write_text("".join(f"{line}\n" for line in lines))
        return self.scratch / name

    def _baseline(self, trees: Path, *options: object, ranks: int = 1) -> dict[str, float]:
        many = ["-m", "torch.distributed.run", "--master-addr=127.0.0.1", "--nproc-per-node", ranks]
        script = [*(many if ranks > 1 else []), ROOT / "bench/span_ddp.py"]
        done = run(sys.executable, *script, trees, *options, env=ALLOCATOR)
        return dict(json.loads(done.stdout.splitlines()[-1]))

    def _train(self, recipe: str, *settings: str, ranks: int = 1, rows: int = 0) -> Training:
        """Trains one epoch unless told otherwise, and logs once an epoch."""
        folder = Path(tempfile.mkdtemp(dir=self.scratch)) / "run"
        steps = math.ceil((rows or len(self.trees)) / BATCH)
        common = [f"data.train={self.train}", f"data.dev={self.dev}", f"run.dir={folder}"]
        common += ["train.device=cpu", "train.threads=1", "train.epochs=1"]
        common += [f"log.every_steps={steps}", "eval.every_steps=1000000"]
        sets = [word for setting in [*common, *settings] for word in ("--set", setting)]
        mpirun = ["mpirun", "--allow-run-as-root", "-n", ranks] if ranks > 1 else []
        return Training(folder, run(*mpirun, LAUNCHER, "--config", ROOT / recipe, *sets))

    def _short_run(self) -> Training:
        defaults = ["model.encoder.embedding_dropout=null", "train.batch_size=null"]
        training = self._train("configs/top.yaml", *defaults, "train.epochs=4", ranks=2)
        self.model = training.folder / "best"
        return training

    def _parse(self) -> list[object]:
        model = self.model or self._short_run().folder / "best"
        return [ESPALIER, "parse", "--model", model, "--threads", 1, "--device", "cpu"]

    def ranks(self) -> dict[str, tuple[float, float]]:
        theirs = [self._baseline(self.train, "--batches", 60, ranks=ranks) for ranks in (1, 2)]
        ours = [self._train("configs/top-paper.yaml", ranks=ranks) for ranks in (1, 2)]
        wide = self._baseline(self.train, "--batches", 30, "--batch", 2 * BATCH, ranks=2)
        ours_wide = self._train("configs/top-paper.yaml", f"train.batch_size={2 * BATCH}", ranks=2)
        quick = self._short_run()
        one, two = (figures[SPEED] for figures in theirs)
        reached = f"{100 * quick.last('dev')['exact_match']:.2f}"
        print(f"  the short run reached {reached} on dev", file=sys.stderr)
        return {
            "Train the poster's model, 1 rank (sentences/s)": (one, ours[0].speed()),
            "The same, 2 ranks": (two, ours[1].speed()),
            "The same, 2 ranks of 64 sentences each": (wide[SPEED], ours_wide.speed()),
            "Peak memory of 1 rank (MiB)": (theirs[0]["peak_rss_mib"], ours[0].run.peak_mib),
            "Two epochs on 2 ranks, against a short run's whole command (s)": (
                2 * len(self.trees) / two,
                quick.run.seconds,
            ),
        }

    def fp32(self) -> dict[str, tuple[float, float]]:
        theirs = self._baseline(self.train, "--batches", 40, "--precision", "fp32")
        ours = self._train("configs/top-paper.yaml", "train.precision=fp32")
        return {"Train the poster's model in fp32, 1 rank": (theirs[SPEED], ours.speed())}

    def minilm(self) -> dict[str, tuple[float, float]]:
        rows = self.trees[: 30 * BATCH]
        some = self._file("some.seq", rows)
        theirs = self._baseline(some, "--encoder", MINILM)
        # The second pass is timed, as the baseline's is.
        settings = [f"data.train={some}", f"data.dev={self._file('few.seq', rows[:BATCH])}"]
        settings += ["train.epochs=2", "model.swap_slots=0", "model.span.hidden=200"]
        ours = self._train("configs/top-minilm.yaml", *settings, rows=len(rows))
        return {"Train with MiniLM, 1 rank": (theirs[SPEED], ours.speed())}

    def parse(self) -> dict[str, tuple[float, float]]:
        command, texts = self._parse(), self._file("texts.txt", list(map(words, self.unseen)))
        theirs = self._baseline(self._file("unseen.seq", self.unseen), "--mode", "score")
        ours = len(self.unseen) / run(*command, texts).seconds
        return {"`parse`, whole process, against a bare forward pass": (theirs[SPEED], ours)}

    def single(self) -> dict[str, tuple[float, float]]:
        command, rows = list(map(str, self._parse())), self.unseen[:2000]
        theirs = self._baseline(self._file("single.seq", rows), "--mode", "score", "--batch", 1)
        with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as parser:
            assert parser.stdin and parser.stdout
            lines = [f"{words(tree)}\n".encode() for tree in rows]
            for _ in ("untimed", "timed"):
                began = time.perf_counter()
                for line in lines:
                    os.write(parser.stdin.fileno(), line)
                    if not parser.stdout.readline().strip():
                        sys.exit(f"no parse for {line!r}")
                ours = len(lines) / (time.perf_counter() - began)
        return {"One sentence at a time through a pipe, against the same": (theirs[SPEED], ours)}


SPEED = "sentences_per_second"
GPU_HOST = "gpu-host"
WORK: dict[str, Callable[[Bench], dict[str, tuple[float, float]]]] = {
    work.__name__: work
    for work in (Bench.ranks, Bench.fp32, Bench.minilm, Bench.parse, Bench.single)
}


def words(tree: str) -> str:
    return " ".join(token for token in tree.split() if token != "]" and token[0] != "[")


def main() -> None:
    cli = argparse.ArgumentParser(description=__doc__)
    cli.add_argument("train", type=Path, help="one tree a line, such as TOP's train.clean.seq")
    cli.add_argument("dev", type=Path, help="other trees, which are also what gets parsed")
    cli.add_argument("--rounds", type=int, default=3)
    cli.add_argument("--only", nargs="+", choices=[*WORK, GPU_HOST], default=list(WORK))
    args = cli.parse_args()
    train, dev = args.train.resolve(), args.dev.resolve()
    if compared := [name for name in args.only if name != GPU_HOST]:
        print_comparison(compared * args.rounds, train, dev)
    if GPU_HOST in args.only:
        print(json.dumps(gpu_host.measure_recipes(LAUNCHER, train, dev)))


def print_comparison(names: list[str], train: Path, dev: Path) -> None:
    rounds: dict[str, list[tuple[float, float]]] = {}
    with tempfile.TemporaryDirectory() as scratch:
        bench = Bench(train, dev, Path(scratch))
        for name in names:
            for row, (theirs, ours) in WORK[name](bench).items():
                print(f"{row}: {theirs:.0f}, {ours:.0f}", file=sys.stderr)
                rounds.setdefault(row, []).append((theirs, ours))

    print("| Work | PyTorch | Espalier | Ratio | Its range |\n|---|--:|--:|--:|--:|")
    for row, pairs in rounds.items():
        theirs, ours = map(statistics.median, zip(*pairs, strict=True))
        ratios = sorted(ours / theirs for theirs, ours in pairs)
        spread = f"{statistics.median(ratios):.2f} | {ratios[0]:.2f}–{ratios[-1]:.2f}"
        print(f"| {row} | {theirs:,.0f} | {ours:,.0f} | {spread} |")


if __name__ == "__main__":
    main()
