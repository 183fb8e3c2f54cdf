"""The cost of a durable step, beside DBOS. docs/performance.md gives the method."""

import argparse
import asyncio
import importlib
import json
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from statistics import median

CONTENDERS = ["backtrail:run", "backtrail:worker", "dbos:postgres", "dbos:sqlite"]
MODELS = ["instant", "yielding"]
COLUMNS = {
    "step_ms": "ms a step, one run",
    "steps_per_s": "steps/s, 64 runs",
    "stored_mb": "MB for 500 steps",
    "load_ms": "ms to load them",
    "late_over_early": "step 5,000 / step 50",
}
START_UPS = {
    "from backtrail import Agent, Engine, tool": [
        "-c",
        "from backtrail import Agent, Engine, tool",
    ],
    "backtrail --help": [str(Path(sys.executable).with_name("backtrail")), "--help"],
    "from dbos import DBOS": ["-c", "from dbos import DBOS"],
}


def measure_here(contender: str, model: str) -> None:
    name, _, variant = contender.partition(":")
    module = importlib.import_module(f"bench.steps.with_{name}")
    with tempfile.TemporaryDirectory(prefix="bench-", ignore_cleanup_errors=True) as folder:
        print(json.dumps(asyncio.run(module.measure(variant, model == "yielding", Path(folder)))))


def measure_in_new_process(contender: str, model: str) -> dict[str, float]:
    command = [sys.executable, "-m", "bench", "--one", contender, model]
    return json.loads(subprocess.check_output(command, text=True).splitlines()[-1])


def start_up_seconds(arguments: list[str]) -> float:
    times = []
    for _ in range(6):
        began = time.perf_counter()
        subprocess.run([sys.executable, *arguments], check=True, stdout=subprocess.DEVNULL)
        times.append(time.perf_counter() - began)
    return median(times[1:])  # the first fills the bytecode cache


def fsync_ms() -> float:
    times = []
    with tempfile.TemporaryFile(buffering=0) as file:
        for _ in range(200):
            began = time.perf_counter()
            file.write(bytes(1024))
            os.fsync(file.fileno())
            times.append(time.perf_counter() - began)
    return median(times) * 1000


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--contenders", nargs="+", choices=CONTENDERS, default=CONTENDERS)
    parser.add_argument("--rounds", type=int, default=3, help="medians are shown")
    parser.add_argument("--one", nargs=2, help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.one:
        measure_here(*options.one)
        return

    rows = {(contender, model): [] for model in MODELS for contender in options.contenders}
    for _ in range(options.rounds):
        for row, rounds in rows.items():
            print("Measuring", *row, file=sys.stderr)
            rounds.append(measure_in_new_process(*row))
    print("| Contender | Model |", " | ".join(COLUMNS.values()), "|")
    print("|---|---|" + "--:|" * len(COLUMNS))
    for row, rounds in rows.items():
        values = [median(r[key] for r in rounds) if key in rounds[0] else None for key in COLUMNS]
        cells = ["" if v is None else f"{v:,.0f}" if v >= 100 else f"{v:.3g}" for v in values]
        print("|", " | ".join((*row, *cells)), "|")
    print()
    for label, arguments in START_UPS.items():
        print(f"{start_up_seconds(arguments):.2f} s  {label}")
    print(f"Python {sys.version.split()[0]}, {os.cpu_count()} cores, fsync {fsync_ms():.2f} ms")


if __name__ == "__main__":
    main()
