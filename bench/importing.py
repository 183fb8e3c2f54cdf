"""Speed and peak memory of `backtrail import` in every format, and of `export`.

    python bench/importing.py [--events 100000] [--formats lines claude-code ...]

Each figure is the whole command on a new home, with its start and the server's, and every commit
synced. Memory is flat if its peak is the same for a file a fifth of the size.
"""

import argparse
import json
import os
import subprocess
import sysconfig
import time
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import NamedTuple

from import_files import FORMATS, write

COMMAND = Path(sysconfig.get_path("scripts")) / "backtrail"


class Cost(NamedTuple):
    events: int
    megabytes: float
    seconds: float
    cpu_seconds: float
    peak_mb: int

    def __str__(self) -> str:
        speeds = (
            f"{self.events / seconds:10,.0f}{self.megabytes / seconds:6.0f}"
            for seconds in (self.seconds, self.cpu_seconds)
        )
        return f"{self.events:8,}{self.megabytes:6.0f}{''.join(speeds)}{self.peak_mb:9}"


def measure(home: Path, size: int, *arguments: str | Path) -> Cost:
    started = time.perf_counter()
    environment = os.environ | {"BACKTRAIL_HOME": str(home)}
    command = [COMMAND, *arguments, "--json"]
    quiet = subprocess.DEVNULL  # the summary has any problems too
    with subprocess.Popen(
        command, env=environment, stdout=subprocess.PIPE, stderr=quiet
    ) as process:
        assert process.stdout
        summary = json.load(process.stdout)
        _, _, usage = os.wait4(process.pid, 0)
    assert not summary.get("refused"), summary
    seconds, cpu_seconds = time.perf_counter() - started, usage.ru_utime + usage.ru_stime
    return Cost(summary["events"], size / 1e6, seconds, cpu_seconds, usage.ru_maxrss // 1024)


def time_import(name: str, events: int, folder: Path, home: str) -> Cost:
    with ProcessPoolExecutor(1) as apart:  # a command's peak memory starts at this process's
        file, size = apart.submit(write, folder, name, events).result()
    return measure(folder / home, size, "import", file)


def report(name: str, events: int, folder: Path) -> None:
    small = time_import(name, events // 5, folder, "small")
    print(f"{name:17}{time_import(name, events, folder, 'home')}{small.peak_mb:12}", flush=True)
    if name == "lines":
        file = folder / "export.jsonl"
        exported = measure(folder / "home", 0, "export", file)
        size = file.stat().st_size
        print(f"{'  its export':17}{exported._replace(megabytes=size / 1e6)}")
        print(f"{'  imported again':17}{measure(folder / 'other', size, 'import', file)}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--events", type=int, default=100_000)
    parser.add_argument("--formats", nargs="+", choices=FORMATS, default=list(FORMATS))
    arguments = parser.parse_args()
    print(f"{'':31}{'by the clock':>16}{'by CPU time':>16}")
    print("format             events    MB" + "  events/s  MB/s" * 2 + "  peak MB  at a fifth")
    for name in arguments.formats:
        with TemporaryDirectory(ignore_cleanup_errors=True) as folder:
            report(name, arguments.events, Path(folder))


if __name__ == "__main__":
    main()
