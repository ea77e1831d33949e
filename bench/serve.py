"""Loads `espalier serve` with many clients, and checks every answer against `espalier parse`.

python3 bench/serve.py MODEL CORPUS [--clients 64] [--seconds 60]
"""

import argparse
import asyncio
import json
import random
import statistics
import subprocess
import sys
import time
from dataclasses import dataclass, field
from pathlib import Path

ESPALIER = Path(__file__).resolve().parent.parent / "target/release/espalier"


@dataclass
class Tally:
    latencies: list[float] = field(default_factory=list)
    wrong: int = 0


def espalier(*arguments: str, stdin: str = "") -> str:
    return subprocess.check_output([ESPALIER, *arguments], input=stdin, text=True)


def resident_mb(pid: int) -> int:
    return int(Path(f"/proc/{pid}/status").read_text().split("VmRSS:")[1].split()[0]) // 1024


async def client(
    port: int, cases: list[tuple[str, str]], deadline: float, seed: int, tally: Tally
) -> None:
    """Asks one text after another over one connection. A lost answer ends the benchmark."""
    reader, writer = await asyncio.open_connection("127.0.0.1", port)
    choose = random.Random(seed).choice
    while (began := time.perf_counter()) < deadline:
        text, tree = choose(cases)
        body = json.dumps({"text": text}).encode()
        writer.write(b"POST /parse HTTP/1.1\r\nHost: localhost\r\n")
        writer.write(b"Content-Length: %d\r\n\r\n%b" % (len(body), body))
        head = await reader.readuntil(b"\r\n\r\n")
        length = int(head.lower().split(b"content-length:")[1].split()[0])
        answer = json.loads(await reader.readexactly(length))
        tally.latencies.append(time.perf_counter() - began)
        tally.wrong += (answer.get("text"), answer.get("tree")) != (text, tree)
    writer.close()


async def load(
    port: int, pid: int, cases: list[tuple[str, str]], clients: int, seconds: float
) -> Tally:
    tally, deadline = Tally(), time.perf_counter() + seconds
    asking = asyncio.gather(*(client(port, cases, deadline, n, tally) for n in range(clients)))
    memory = []
    for _ in range(6):
        await asyncio.sleep(seconds / 6)
        memory.append(resident_mb(pid))
    await asyncio.wait_for(asking, timeout=30)
    print("Resident MB after each sixth of the time:", *memory)
    return tally


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model")
    parser.add_argument("corpus")
    parser.add_argument("--clients", type=int, default=64)
    parser.add_argument("--seconds", type=float, default=60)
    parser.add_argument("--precision", default="auto")
    args = parser.parse_args()

    model = [f"--model={args.model}", f"--precision={args.precision}", "--threads=1"]
    texts = espalier("convert", args.corpus, "--to=text")
    answers = map(json.loads, espalier("parse", *model, "--json", stdin=texts).splitlines())
    cases = [(answer["text"], answer["tree"]) for answer in answers]

    command = [str(ESPALIER), "serve", *model, "--listen=127.0.0.1:0"]
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as server:
        try:
            assert server.stderr is not None
            port = int(server.stderr.readline().rsplit(":", 1)[1])
            tally = asyncio.run(load(port, server.pid, cases, args.clients, args.seconds))
        finally:
            server.terminate()
    count, cuts = len(tally.latencies), statistics.quantiles(tally.latencies, n=100)
    print(f"{count} answers, {tally.wrong} wrong, {count / args.seconds:.0f} a second")
    print(f"p50 {1000 * cuts[49]:.2f} ms, p99 {1000 * cuts[98]:.2f} ms")
    sys.exit(1 if tally.wrong else server.returncode)


if __name__ == "__main__":
    main()
