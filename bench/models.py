"""What a request to a provider costs in Backtrail's process, against a loopback server."""

import asyncio
import sys
import time
from pathlib import Path
from statistics import median

sys.path.insert(0, str(Path(__file__).resolve().parents[1] / "tests"))

from support.model_protocols import PROTOCOLS
from support.model_requests import ask, step, user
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


async def milliseconds(model, steps, repeats):
    calls = [step(("lookup", {"order": n}, f"id{n}"), result="x" * 500) for n in range(steps)]
    messages = [user("Hi"), *(message for each in calls for message in each)]
    times = []
    for _ in range(repeats):
        before = time.thread_time()
        await ask(model, *messages)
        times.append(time.thread_time() - before)
    return median(times) * 1000


async def main():
    print("CPU milliseconds on the event loop: first request's stall; a request after N steps")
    for protocol in PROTOCOLS:
        with protocol() as server:
            server.default = Turn("Let me look.", [("lookup", {"order": 7})])
            model = server.model()
            stall = await longest_stall(ask(model))
            sizes = (0, 30), (20, 10), (200, 5), (1000, 5)
            times = [f"{n}: {await milliseconds(model, n, repeats):.1f}" for n, repeats in sizes]
            print(f"{model.name:30} stall: {stall * 1000:.0f}", *times, sep="   ")


if __name__ == "__main__":
    asyncio.run(main())
