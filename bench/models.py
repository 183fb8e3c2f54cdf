"""CPU for a step behind a streaming provider, beside the peers. docs/performance.md has the method.

Run it as `python -m bench.models`. A peer that is not installed is left out.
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


async def measure_here(contender: str, urls: dict[str, str], shapes: list[str]) -> None:
    for (api, url), label in product(urls.items(), shapes):
        try:
            for name, figure in (await measure(contender, api, url, label)).items():
                print(json.dumps([api, name, figure]), flush=True)
        except Exception as error:
            print(f"Left out {contender}, {api}, {label}: {error!r:.200}", file=sys.stderr)


def print_table(results: dict[tuple[str, str], dict[str, list[float]]]) -> None:
    print("| API | Shape |", " | ".join(CONTENDERS), "| Against the best peer | Goal |")
    for (api, label), samples in results.items():
        figures = {name: median(taken) for name, taken in samples.items()}
        peers = [ms for name, ms in figures.items() if name not in ("backtrail", "floor")]
        cells = [f"{figures[name]:.1f}" if name in figures else "" for name in CONTENDERS]
        if peers and "backtrail" in figures:
            cells += [f"{figures['backtrail'] / min(peers):.2f}", f"{GOALS[api]:.2f}"]
        print(f"| {api} | {label} |", " | ".join(cells), "|")


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m bench.models", description=__doc__)
    parser.add_argument("--contenders", nargs="+", choices=CONTENDERS, default=list(CONTENDERS))
    parser.add_argument("--apis", nargs="+", choices=MODELS, default=list(MODELS))
    parser.add_argument("--shapes", nargs="+", choices=SHAPES, default=list(SHAPES))
    parser.add_argument("--rounds", type=int, default=1, help="medians are shown")
    parser.add_argument("--here", help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.here:
        asyncio.run(measure_here(*json.loads(options.here)))
        return
    results = defaultdict(lambda: defaultdict(list))
    with ExitStack() as stack:
        urls = {api: url for api, url in serve(stack).items() if api in options.apis}
        for _, contender in product(range(options.rounds), options.contenders):
            print("Measuring", contender, file=sys.stderr)
            job = json.dumps([contender, urls, options.shapes])
            command = [sys.executable, "-W", "ignore", "-m", "bench.models", "--here", job]
            for line in subprocess.check_output(command, text=True).splitlines():
                if line.startswith('["'):
                    api, label, figure = json.loads(line)
                    results[api, label][contender].append(figure)
    print_table(results)


if __name__ == "__main__":
    main()
