"""Measures the tokeniser and confidence on TOP's `eval.tsv`, which has unsupported requests too.

python3 bench/confidence.py MODEL eval.tsv
"""

import json
import sys
import tempfile
from pathlib import Path
from typing import NamedTuple

from serve import espalier


class Row(NamedTuple):
    raw: str
    tokenised: str
    tree: str


def parse(model: str, rows: list[Row]) -> str:
    return espalier("parse", f"--model={model}", "--json", stdin="\n".join(row.raw for row in rows))


def outcomes(model: str, rows: list[Row]) -> list[tuple[float, bool]]:
    """Each parse's confidence, and whether it is right."""
    answers = zip(map(json.loads, parse(model, rows).splitlines()), rows, strict=True)
    return [(answer["confidence"], answer["tree"] == row.tree) for answer, row in answers]


def held_out_outcomes(model: str, rows: list[Row]) -> list[tuple[float, bool]]:
    """Odd rows are parsed by a model that was calibrated on the even ones, and the reverse."""
    found = []
    for measured, other in [(rows[0::2], rows[1::2]), (rows[1::2], rows[0::2])]:
        with tempfile.TemporaryDirectory() as folder:
            calibrated, gold = f"{folder}/model", "\n".join(row.tree for row in other)
            espalier("calibrate", "--model", model, "/dev/stdin", "--out", calibrated, stdin=gold)
            found += outcomes(calibrated, measured)
    return found


def report_reliability(found: list[tuple[float, bool]]) -> None:
    gaps = [0.0] * 10
    for confidence, is_right in found:
        gaps[min(int(10 * confidence), 9)] += confidence - is_right
    right = [confidence for confidence, is_right in found if is_right]
    wrong = [confidence for confidence, is_right in found if not is_right]
    auroc = sum((a > b) + (a == b) / 2 for a in right for b in wrong) / len(right) / len(wrong)
    print(f"Calibration error {sum(map(abs, gaps)) / len(found):.3f}, AUROC {auroc:.3f}")


def main() -> None:
    model, corpus = sys.argv[1:]
    rows = [Row(*line.split("\t")) for line in Path(corpus).read_text().splitlines()]
    supported = [row for row in rows if "[IN:UNSUPPORTED" not in row.tree]
    unsupported = [row for row in rows if "[IN:UNSUPPORTED" in row.tree]

    words = espalier("convert", "/dev/stdin", "--to=words", stdin=parse(model, rows)).splitlines()
    alike = sum(ours == row.tokenised for ours, row in zip(words, rows, strict=True))
    print(f"Tokenised as the tree has it: {alike} of {len(rows)}, {alike / len(rows):.2%}")

    report_reliability(held_out_outcomes(model, supported))

    threshold, _ = sorted(outcomes(model, supported))[len(supported) // 10]
    rejected = sum(confidence < threshold for confidence, _ in outcomes(model, unsupported))
    print(
        f"A threshold of {threshold:.2f} keeps 90% of {len(supported)} supported requests, and "
        f"rejects {rejected} of {len(unsupported)} unsupported, {rejected / len(unsupported):.1%}"
    )


if __name__ == "__main__":
    main()
