"""Checks Espalier on this machine's GPUs, then times training beside the PyTorch baseline.

It needs launcher, espalier and mpirun on PATH, and no network. It exits with 1 if a check fails.
"""

import argparse
import sys
import tempfile
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path

import checks
from machine import Failure, Machine
from speed import compare_speed


def arguments() -> argparse.Namespace:
    cli = argparse.ArgumentParser(prog="gpu_check", description=__doc__)
    cli.add_argument("--trees", type=Path, help="a corpus to time on (default: the demo's)")
    cli.add_argument(
        "--encoder",
        type=Path,
        action="append",
        default=[],
        help="a pretrained encoder's directory, to time besides the BiLSTM; may be repeated",
    )
    cli.add_argument("--no-timing", action="store_true", help="make the checks alone")
    cli.add_argument("--minutes", type=float, default=8, help="the limit for all (default: 8)")
    cli.add_argument(
        "--device", choices=["cuda", "cpu"], default="cuda", help="cpu tries this script itself"
    )
    return cli.parse_args()


def passes(name: str, check: Callable[[], str]) -> bool:
    began = time.monotonic()
    try:
        passed, account = True, check()
    except Failure as failure:
        passed, account = False, str(failure)
    print(f"{'ok' if passed else 'FAILED'}: {name} ({time.monotonic() - began:.0f} s)")
    print("".join(f"    {line}\n" for line in account.strip().splitlines()), end="", flush=True)
    return passed


def main() -> int:
    args = arguments()
    with tempfile.TemporaryDirectory(prefix="espalier-gpu-check-") as work:
        # What is held back covers starting Python, and ending a command that has run out of time.
        machine = Machine(Path(work), args.device, time.monotonic() + 60 * args.minutes - 15)
        if not passes("the device", partial(checks.prepare, machine)):
            return 1
        plan = {"the all-reduce": partial(checks.all_reduce, machine)}
        for model in checks.MODELS:
            plan[f"{model}: losses"] = partial(checks.same_losses, machine, model)
            plan[f"{model}: parses"] = partial(checks.same_parses, machine, model)
        for model in ("span", "flat", "transformer"):
            plan[f"{model}: replays"] = partial(checks.check_replay, machine, model)
        plan["a resume"] = partial(checks.resume, machine)
        if not args.no_timing:
            for encoder in [None, *args.encoder]:
                name = encoder.name if encoder else "BiLSTM"
                plan[f"{name}: speed"] = partial(compare_speed, machine, args.trees, encoder)
        failed = [name for name, check in plan.items() if not passes(name, check)]
    print(f"Failed: {', '.join(failed)}" if failed else f"All checks passed on {args.device}.")
    return 1 if failed else 0


sys.exit(main())
