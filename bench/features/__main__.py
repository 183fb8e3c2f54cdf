"""Time each feature through Python, the CLI, HTTP, NATS and MCP, at two sizes, ten times apart.

A ratio near 1 is a fixed cost, and one well over 10 grows faster than the work. Each time is the
median of up to five uses, against an embedded server that is already up and syncs every write.
CPU time is that of this process and the commands that it starts, without NATS. It is the steadier
figure on a busy machine, and on a quiet one it shows which rows mostly wait.
"""

import argparse
import asyncio
import cProfile
import json
import os
import pstats
import re
import sys
from collections.abc import Iterator
from contextlib import nullcontext
from dataclasses import replace

from bench.features import (
    flows,
    history,
    long_runs,
    models,
    one_run,
    proving,
    services,
    shapes,
    traffic,
)
from bench.features.feature import Table
from bench.features.interfaces import INTERFACES
from bench.features.measuring import measure

TOPICS = one_run, shapes, long_runs, flows, models, services, history, proving, traffic
TABLES = [table for topic in TOPICS for table in topic.TABLES]
MOST_GROWTH = 15
HEADING = """\
| Via    | Feature                    | Size       |      ms | ms, 10x | Ratio | CPU ms | CPU, 10x | Ratio |
|--------|----------------------------|------------|--------:|--------:|------:|-------:|---------:|------:|"""  # noqa: E501
LINE = (
    "| {:6} | {:26} | {:3} {:6} | {:7,.1f} | {:7,.1f} | {:5.1f} | {:6,.0f} | {:8,.0f} | {:5.1f} |"
)


def selected(pattern: re.Pattern[str]) -> Iterator[tuple[Table, str]]:
    for table in TABLES:
        for interface in INTERFACES:
            offered = (each for each in table.features if getattr(each, interface))
            if features := [each for each in offered if pattern.search(f"{interface} {each.name}")]:
                yield replace(table, features=features), interface


async def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m bench.features", description=__doc__)
    parser.add_argument(
        "rows", nargs="?", default="", help="a pattern for 'VIA FEATURE', such as '^cli|fork'"
    )
    parser.add_argument("--json", action="store_true", help="print each row as a line of JSON")
    parser.add_argument("--profile", action="store_true", help="of this thread, at the larger size")
    options = parser.parse_args()
    if not (parts := list(selected(re.compile(options.rows)))):
        parser.error(f"no row matches {options.rows!r}")
    os.environ.pop("BACKTRAIL_NATS_URL", None)  # some rows archive and erase runs
    os.environ.pop("PYTHONDONTWRITEBYTECODE", None)  # an installed command has its bytecode

    profile = cProfile.Profile() if options.profile else nullcontext()
    if not options.json:
        print(HEADING)
    steep = []
    for table, interface in parts:
        for row in await measure(table, interface, profile):
            print(json.dumps(row._asdict()) if options.json else LINE.format(*row), flush=True)
            # Another process's CPU comes in ticks of 10 ms, which short uses fall between.
            if row.cpu_ratio > MOST_GROWTH and row.tenfold_ms > 50:
                steep.append(f"{row.interface} {row.feature}")
    print(f"Over {MOST_GROWTH} times the CPU: {'; '.join(steep) or 'none'}.", file=sys.stderr)
    if options.profile:
        pstats.Stats(profile, stream=sys.stderr).sort_stats("cumulative").print_stats(50)


if __name__ == "__main__":
    asyncio.run(main())
