"""A durable step on a disk that takes 2 ms to sync, as cloud disks do.

Run it as `python -m bench.steps.slow_disk [CONTENDER...]`. It needs Linux and strace, which holds
up each sync of the contender and of its server. The model is the yielding one.
"""

import json
import os
import subprocess
import sys

from bench.steps import scenarios
from bench.steps.workload import MODEL_VARIABLE

CONTENDERS = "backtrail:run", "dbos:sqlite-sync", "langgraph:sqlite", "floor:2-appends"
SYNCS = "fsync,fdatasync"
STRACE = [
    *("strace", "--follow-forks", "--seccomp-bpf", "--output", os.devnull),
    *(f"--trace={SYNCS}", f"--inject={SYNCS}:delay_exit=2000"),
]


def measure_here(contender: str) -> None:
    from bench.__main__ import measure_here

    async def nothing(*_: object) -> scenarios.Figures:
        return {}

    scenarios._long_run = scenarios.late_over_early = nothing  # neither depends on the disk
    print(json.dumps(measure_here(contender)))


def main(contenders: list[str]) -> None:
    for contender in contenders or CONTENDERS:
        command = [*STRACE, sys.executable, "-m", "bench.steps.slow_disk", "--here", contender]
        output = subprocess.check_output(command, env=os.environ | {MODEL_VARIABLE: "yielding"})
        print(contender, output.decode().splitlines()[-1], flush=True)


if __name__ == "__main__":
    measure_here(sys.argv[2]) if sys.argv[1:2] == ["--here"] else main(sys.argv[1:])
