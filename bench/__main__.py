"""The cost of a durable step, beside the peers that sync each step, and against its targets.

Each contender runs in a new process with a new store, and the rounds take turns. One that is not
installed is left out. docs/performance.md gives the method.
"""

import argparse
import asyncio
import importlib
import json
import os
import subprocess
import sys
import tempfile
import time
from collections import defaultdict
from importlib.util import find_spec
from itertools import product
from pathlib import Path
from statistics import median

from bench.steps import tables
from bench.steps.scenarios import Figures
from bench.steps.stores import NotInstalled
from bench.steps.workload import MODEL_VARIABLE, MODELS

CONTENDERS = [
    *("backtrail:run", "backtrail:sync", "backtrail:worker"),
    *("dbos:postgres-sync", "dbos:postgres-async", "dbos:sqlite-sync", "dbos:sqlite-async"),
    *("langgraph:postgres", "langgraph:sqlite", "temporal:sqlite"),
    *("floor:1-append", "floor:2-appends"),
]
OUR_IMPORT, DBOS_IMPORT = "from backtrail import Agent, Engine, tool", "from dbos import DBOS"


def measure_here(contender: str) -> Figures | str:
    """The figures, or why there are none."""
    name, _, variant = contender.partition(":")
    try:
        module = importlib.import_module(f"bench.steps.with_{name}")
        with tempfile.TemporaryDirectory(prefix="bench-", ignore_cleanup_errors=True) as folder:
            return asyncio.run(module.measure(variant, Path(folder)))
    except (ModuleNotFoundError, NotInstalled) as error:
        return str(error)


def measure_in_new_process(contender: str, model: str) -> Figures | str:
    command = [sys.executable, "-m", "bench", "--here", contender]
    output = subprocess.check_output(command, env=os.environ | {MODEL_VARIABLE: model})
    return json.loads(output.splitlines()[-1])


def measure_all(contenders: list[str], rounds: int) -> tuple[tables.Results, dict[str, str]]:
    """The medians, and why each contender without any was left out."""
    samples, left_out = defaultdict(list), {}
    for _, model, contender in product(range(rounds), MODELS, contenders):
        if contender not in left_out:
            print("Measuring", contender, model, file=sys.stderr)
            if isinstance(found := measure_in_new_process(contender, model), str):
                left_out[contender] = found
            else:
                samples[contender, model].append(found)
    return {
        row: {key: median(figures[key] for figures in taken) for key in taken[0]}
        for row, taken in samples.items()
    }, left_out


def start_up_seconds(*arguments: str | Path) -> float:
    times = []
    for _ in range(6):
        began = time.perf_counter()
        subprocess.run([sys.executable, *arguments], check=True, stdout=subprocess.DEVNULL)
        times.append(time.perf_counter() - began)
    return median(times[1:])  # the first fills the bytecode cache


def print_start_ups() -> None:
    command = Path(sys.executable).with_name("backtrail")
    ours = {
        OUR_IMPORT: start_up_seconds("-c", OUR_IMPORT),
        "backtrail --help": start_up_seconds(command, "--help"),
    }
    theirs = {DBOS_IMPORT: start_up_seconds("-c", DBOS_IMPORT)} if find_spec("dbos") else {}
    tables.print_start_ups(ours, theirs)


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
    parser = argparse.ArgumentParser(prog="python -m bench", description=__doc__)
    parser.add_argument(
        "contenders", nargs="*", help=f"names, or how they begin: {', '.join(CONTENDERS)}"
    )
    parser.add_argument("--rounds", type=int, default=3, help="medians are shown")
    parser.add_argument("--here", help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.here:
        print(json.dumps(measure_here(options.here)))
        return
    for start in options.contenders:
        if not any(name.startswith(start) for name in CONTENDERS):
            parser.error(f"no contender begins with {start!r}. They are: {', '.join(CONTENDERS)}")
    os.environ.pop("BACKTRAIL_NATS_URL", None)  # the embedded server is known to sync
    os.environ.pop("PYTHONDONTWRITEBYTECODE", None)  # an installed package has its bytecode

    chosen = [name for name in CONTENDERS if name.startswith(tuple(options.contenders) or "")]
    results, left_out = measure_all(chosen, options.rounds)
    tables.print_figures(results)
    tables.print_targets(results)
    print_start_ups()
    for contender, reason in left_out.items():
        print(f"Left out {contender}: {reason}.")
    print(f"Python {sys.version.split()[0]}, {os.cpu_count()} cores, fsync {fsync_ms():.2f} ms")


if __name__ == "__main__":
    main()
