"""Runs Espalier's binaries on this machine, all within one time limit."""

import json
import os
import re
import subprocess
import time
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

Settings = Mapping[str, object]

ROOT = Path(__file__).resolve().parents[2]
STOPPED = 75
MPIRUN = ["mpirun", "--quiet", "--allow-run-as-root", "--oversubscribe", "--bind-to", "none"]


class Failure(Exception):
    """A check did not hold."""


def require(holds: bool, complaint: str) -> None:
    if not holds:
        raise Failure(complaint)


@dataclass
class Run:
    folder: Path

    def summary(self) -> Any:
        return json.loads((self.folder / "summary.json").read_text())

    def read_metric(self, key: str) -> list[float]:
        lines = map(json.loads, (self.folder / "metrics.jsonl").read_text().splitlines())
        return [line[key] for line in lines if key in line]

    def losses(self) -> list[float]:
        return self.read_metric("loss")


@dataclass
class Machine:
    work: Path
    device: str
    deadline: float

    @cached_property
    def gpus(self) -> int:
        seen = re.search(r"CUDA sees (\d+) GPU", self.execute(["launcher", "--check"]))
        return int(seen[1]) if seen else 0

    def execute(
        self, command: Sequence[object], code: int = 0, env: Mapping[str, str] | None = None
    ) -> str:
        """The command's output, once it has exited with `code`."""
        seconds = int(self.deadline - time.monotonic())
        require(seconds > 0, "no time was left")
        words = [str(word) for word in command]
        # Unlike Python's own time-out, this lets mpirun take its ranks along.
        done = subprocess.run(
            ["timeout", "--kill-after=5", str(seconds), *words],
            env={**os.environ, **(env or {})},
            stdin=subprocess.DEVNULL,
            capture_output=True,
            text=True,
            check=False,
        )
        require(time.monotonic() < self.deadline - 1, f"time ran out in {' '.join(words)}")
        complaint = f"exit code {done.returncode} from {' '.join(words)}\n{done.stderr[-2000:]}"
        require(done.returncode == code, complaint)
        # Such a run has continued eagerly, so its losses would not show the fault.
        require("replay differs" not in done.stderr, done.stderr[-2000:])
        return done.stdout

    def launch(self, settings: Settings, ranks: int, *flags: str, code: int = 0) -> str:
        command: list[object] = ["launcher", "--config", ROOT / "configs/top-paper.yaml", *flags]
        usual = {
            "data.train": self.work / "demo/train.jsonl",
            "data.dev": self.work / "dev.jsonl",
            "train.device": self.device,
            "train.threads": 1,
            "cluster.timeout_seconds": 40,
        }
        for key, value in {**usual, **settings}.items():
            command += ["--set", f"{key}={json.dumps(value, default=str)}"]
        if ranks == 1:
            return self.execute(command, code)
        each: list[object] = []
        for rank in range(ranks):
            # NCCL refuses ranks that share a GPU, unless it takes them to be on different hosts.
            apart = [f"NCCL_HOSTID=host-{rank}", "NCCL_SOCKET_IFNAME=lo", "NCCL_IB_DISABLE=1"]
            each += [":", "-n", 1, "env", *(apart if ranks > self.gpus else []), *command]
        return self.execute([*MPIRUN, *each[1:]], code)

    def train(self, name: str, settings: Settings, ranks: int = 1, code: int = 0) -> Run:
        run = Run(self.work / "runs" / name)
        self.launch({**settings, "run.dir": run.folder}, ranks, code=code)
        return run
