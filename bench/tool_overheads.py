"""Time what a tool call pays for masking, threads, processes and `ctx.http`.

python bench/tool_overheads.py
"""

import asyncio
import json
import os
import secrets
import time
import timeit
from collections.abc import Awaitable, Callable
from statistics import median

import httpx

from backtrail.tools.context import ToolContext, close_http
from backtrail.tools.execution.threads import start_in_thread
from backtrail.tools.processes.pool import run_in_process
from backtrail.tools.secrets.masking import mask, may_hold_secret, register_secret

EVENT = {"type": "observation", "call_id": "c12", "output": "Order 17 was shipped on Monday. " * 40}
REPLY = b'HTTP/1.1 200 OK\r\ncontent-length: 11\r\n\r\n{"ok":true}'


def microseconds(work: Callable[[], object], times: int = 2000) -> float:
    return round(min(timeit.repeat(work, number=times, repeat=5)) / times * 1e6, 1)


async def median_microseconds(work: Callable[[], Awaitable[object]]) -> int:
    laps = []
    for _ in range(500):
        started = time.perf_counter()
        await work()
        laps.append(time.perf_counter() - started)
    return round(median(laps) * 1e6)


async def answer(reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
    while await reader.read(65_536):
        writer.write(REPLY)
    writer.close()


async def main() -> None:
    figures: dict[str, float] = {}
    kilobyte = json.dumps(EVENT).encode()[:1000]
    for before, total in ((0, 2), (2, 200)):
        for number in range(before, total):
            register_secret(f"key{number}", secrets.token_urlsafe(32))
        figures[f"prefilter, 1 KB, {total} secrets"] = microseconds(
            lambda: may_hold_secret(kilobyte)
        )
    megabyte = kilobyte.decode() * 1000 + " sk-" + secrets.token_hex(20)
    figures["mask, 1 MB with one key"] = microseconds(lambda: mask(megabyte), 5)
    figures["thread call"] = await median_microseconds(
        lambda: asyncio.wrap_future(start_in_thread(int, "bench"))
    )
    figures["process call"] = await median_microseconds(lambda: run_in_process(os.getpid, {}))
    server = await asyncio.start_server(answer, "127.0.0.1")
    url = f"http://127.0.0.1:{server.sockets[0].getsockname()[1]}/"
    async with httpx.AsyncClient() as plain:
        figures["GET, shared httpx client"] = await median_microseconds(lambda: plain.get(url))
    figures["GET, ctx.http"] = await median_microseconds(lambda: ToolContext().http.get(url))
    await close_http()
    server.close()
    await asyncio.gather(*asyncio.all_tasks() - {asyncio.current_task()})  # the server's handlers
    print(json.dumps({"microseconds": figures}, indent=2))


if __name__ == "__main__":
    asyncio.run(main())
