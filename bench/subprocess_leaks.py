"""Run 10,000 subprocess calls, with timeouts and cancellations, and count what is left.

python bench/subprocess_leaks.py [CALLS]
"""

import asyncio
import json
import sys
import time
from collections import Counter

import psutil

from backtrail.tools.processes.run_command import run_command

AT_ONCE = 16
SLEEP = ["sleep", "86399"]  # an odd length, by which a stray one is recognised
WITH_A_CHILD = ["sh", "-c", f"{' '.join(SLEEP)} & wait"]


async def call(number: int) -> str:
    try:
        match number % 20:
            case 0:
                await run_command(WITH_A_CHILD, timeout=0.02)
            case 1:
                await asyncio.wait_for(run_command(WITH_A_CHILD), number % 7 / 200)
            case 2:
                await run_command(["false"])
            case _:
                await run_command(["cat"], stdin="hello")
    except Exception as error:
        return type(error).__name__
    return "ok"


async def main(calls: int) -> bool:
    await run_command(["true"])  # the first call opens the pipe to the watcher
    me = psutil.Process()
    descriptors = me.num_fds()
    numbers = iter(range(calls))
    endings: Counter[str] = Counter()

    async def work() -> None:
        for number in numbers:
            endings.update([await call(number)])

    started = time.perf_counter()
    await asyncio.gather(*(work() for _ in range(AT_ONCE)))
    seconds = time.perf_counter() - started
    left = {
        "children": len(me.children(recursive=True)),
        "orphans": sum(each.info["cmdline"] == SLEEP for each in psutil.process_iter(["cmdline"])),
        "descriptors": me.num_fds() - descriptors,
    }
    print(json.dumps({"seconds": round(seconds, 1), "endings": endings, "left": left}))
    return not any(left.values())


if __name__ == "__main__":
    sys.exit(not asyncio.run(main(int(sys.argv[1]) if sys.argv[1:] else 10_000)))
