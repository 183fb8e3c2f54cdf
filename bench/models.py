"""CPU for a step behind a streaming provider, beside the peers. docs/performance.md has the method.

Run it as `python -m bench.models`. The first round measures every peer, and later rounds only
the cheapest for each row. A peer that is not installed is left out.
"""

import argparse
import asyncio
import gc
import json
import re
import subprocess
import sys
import time
from collections import defaultdict
from contextlib import AsyncExitStack, ExitStack
from itertools import pairwise, product
from pathlib import Path
from statistics import median
from typing import NamedTuple

from bench.steps.behind_providers import CONTENDERS, MODELS, point_at

STEPS, RUNS, LONG_RUN = 20, 4, 210
RESULT = "RESULT " + "result " * 145
GOALS = {"Chat": 1 / 3, "Responses": 1 / 2, "Anthropic": 1 / 2, "Gemini": 1 / 2}
OURS = {"backtrail", "floor"}

Row = tuple[str, str]
"""An API and a shape."""


class Shape(NamedTuple):
    chunks: int = 20
    """Of the text, and as many of the arguments."""
    tools: int = 10
    task_kb: int = 0


SHAPES = {
    "usual": Shape(),
    "200 chunks": Shape(chunks=100),
    "100 tools": Shape(tools=100),
    "100 KB task": Shape(task_kb=100),
}


def serve(stack: ExitStack) -> dict[str, str]:
    """Start the tests' stand-ins, without their checks. Each event is written by itself."""
    sys.path.insert(0, str(Path(__file__).resolve().parents[1] / "tests"))
    from support.model_protocols import PROTOCOLS
    from support.model_servers import Turn

    def answer(server, body):
        del server.requests[:-1], server.headers[:]
        body.setdefault("model", "m")
        said = json.dumps(body)
        steps, chunks = map(int, re.search(r"steps=(\d+) chunks=(\d+)", said).groups())
        done = said.count("RESULT")
        call = f"tool{done % 10}", {"order_id": str(done), "note": "n" * 160}
        return Turn("word " * chunks, [call] * (done < steps), pieces=chunks)

    kinds = {p.__name__: type(p.__name__, (p,), {"answer": answer}) for p in PROTOCOLS}
    return {name: stack.enter_context(kind()).url for name, kind in kinds.items()}


def tools(count: int, calls: list[float]) -> list:
    def make(number):
        async def function(order_id: str, note: str) -> str:
            """Look at an order."""
            calls.append(time.process_time())
            return RESULT

        function.__name__ = function.__qualname__ = f"tool{number}"
        return function

    return list(map(make, range(count)))


async def measure(contender: str, api: str, url: str, label: str) -> dict[str, float]:
    shape, calls = SHAPES[label], []
    point_at(url)

    def task(steps):
        return f"steps={steps} chunks={shape.chunks} " + "text " * 200 * shape.task_kb

    async with AsyncExitStack() as stack:
        converse = await CONTENDERS[contender](api, url, tools(shape.tools, calls), stack)
        if converse is None:
            return {}
        await converse(task(2))
        calls.clear()
        gc.collect()  # or the imports' garbage is charged to the first steps
        began = time.process_time()
        await asyncio.gather(*(converse(task(STEPS)) for _ in range(RUNS)))
        figures = {label: (time.process_time() - began) * 1000 / len(calls)}
        assert len(calls) == RUNS * STEPS, len(calls)
        if (contender, label) == ("backtrail", "usual"):
            calls.clear()
            await converse(task(LONG_RUN))
            spans = [(later - earlier) * 1000 for earlier, later in pairwise(calls)]
            figures |= {f"step {n}": median(spans[n - 10 : n + 9]) for n in (20, 200)}
        return figures


async def measure_here(contender: str, urls: dict[str, str], rows: list[Row]) -> None:
    for api, label in rows:
        try:
            for name, figure in (await measure(contender, api, urls[api], label)).items():
                print(json.dumps([api, name, figure]), flush=True)
        except Exception as error:
            print(f"Left out {contender}, {api}, {label}: {error!r:.200}", file=sys.stderr)


def best_peer(samples: dict[str, list[float]]) -> str:
    """Return the cheapest peer of the first round, in which all were measured."""
    return min(samples.keys() - OURS, key=lambda name: samples[name][0], default="")


def print_tables(results: dict[Row, dict[str, list[float]]], rows: list[Row]) -> None:
    def cell(samples, name):
        return f"{median(samples[name]):.1f}" if name in samples else ""

    print("| API | Shape | Backtrail, ms | Best peer | Floor | Ratio | Goal | Other peers |")
    print("|---|---|--:|---|--:|--:|--:|---|")
    for api, label in rows:
        samples, ratio = results[api, label], ""
        if (best := best_peer(samples)) and "backtrail" in samples:
            ratio = f"{median(samples['backtrail']) / median(samples[best]):.2f}"
        others = ", ".join(f"{n} {cell(samples, n)}" for n in samples if n not in {*OURS, best})
        ours, floor = cell(samples, "backtrail"), cell(samples, "floor")
        peer = f"{best} {cell(samples, best)}"
        cells = api, label, ours, peer, floor, ratio, f"{GOALS[api]:.2f}", others
        print("|", " | ".join(cells), "|")
    print("\n| API | Step 20, ms | Step 200 | Ratio |\n|---|--:|--:|--:|")
    for api in MODELS:
        if (api, "step 20") in results:
            early, late = (median(results[api, f"step {n}"]["backtrail"]) for n in (20, 200))
            print(f"| {api} | {early:.1f} | {late:.1f} | {late / early:.2f} |")


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m bench.models", description=__doc__)
    parser.add_argument("--contenders", nargs="+", choices=CONTENDERS, default=list(CONTENDERS))
    parser.add_argument("--apis", nargs="+", choices=MODELS, default=list(MODELS))
    parser.add_argument("--shapes", nargs="+", choices=SHAPES, default=list(SHAPES))
    parser.add_argument("--rounds", type=int, default=3, help="medians are shown")
    parser.add_argument("--here", help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.here:
        asyncio.run(measure_here(*json.loads(options.here)))
        return
    rows = list(product(options.apis, options.shapes))
    results = defaultdict(lambda: defaultdict(list))
    with ExitStack() as stack:
        urls = serve(stack)
        for again, contender in product(range(options.rounds), options.contenders):
            is_wanted = not again or contender in OURS
            due = [row for row in rows if is_wanted or best_peer(results[row]) == contender]
            if not due:
                continue
            print(f"Round {again + 1}: {contender}", file=sys.stderr)
            job = json.dumps([contender, urls, due])
            command = [sys.executable, "-W", "ignore", "-m", "bench.models", "--here", job]
            for line in subprocess.check_output(command, text=True).splitlines():
                if line.startswith('["'):
                    api, label, figure = json.loads(line)
                    results[api, label][contender].append(figure)
    print_tables(results, rows)


if __name__ == "__main__":
    main()
