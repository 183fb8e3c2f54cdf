"""What a request to a provider costs in Backtrail's process, against a loopback server."""

import asyncio
import sys
import time
from dataclasses import replace
from pathlib import Path
from statistics import median

sys.path.insert(0, str(Path(__file__).resolve().parents[1] / "tests"))

from support.model_protocols import PROTOCOLS
from support.model_requests import ask, lookup, step, user
from support.model_servers import Turn


async def longest_stall(work):
    """The most CPU time that the loop's thread spent without letting another task run."""
    task, longest = asyncio.ensure_future(work), 0.0
    while not task.done():
        before = time.thread_time()
        await asyncio.sleep(0.005)
        longest = max(longest, time.thread_time() - before)
    await task
    return longest


async def milliseconds(model, signed, steps=0, tools=1):
    result = "x" * 500
    calls = [
        step(("lookup", {"order": n}, f"id{n}"), text="Look.", result=result, provider=signed)
        for n in range(steps)
    ]
    messages = [user("Hi"), *(message for each in calls for message in each)]
    offered = [lookup, *(replace(lookup, name=f"tool{n}") for n in range(1, tools))]
    times = []
    for _ in range(9):
        before = time.thread_time()
        await ask(model, *messages, tools=offered)
        times.append(time.thread_time() - before)
    return f"{median(times) * 1000:.1f}"


async def main():
    steps, tools = (0, 20, 200, 1000), (20, 200)
    print("CPU milliseconds on the event loop: the first request's longest stall, and a request")
    heads = ["stall", *(f"{n} steps" for n in steps), *(f"{n} tools" for n in tools)]
    print(" " * 28, *(f"{head:>10}" for head in heads))
    for protocol in PROTOCOLS:
        with protocol() as server:
            server.default = Turn("Look.", [("lookup", {"order": 7})])
            model = server.model()
            times = [f"{await longest_stall(ask(model)) * 1000:.0f}"]
            signed = (await ask(model)).provider
            times += [await milliseconds(model, signed, steps=n) for n in steps]
            times += [await milliseconds(model, signed, tools=n) for n in tools]
            print(f"{model.name:28}", *(f"{each:>10}" for each in times))


if __name__ == "__main__":
    asyncio.run(main())
