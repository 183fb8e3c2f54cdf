"""Process tools in a module that a worker can import, and ways to watch processes."""

import asyncio
import os
import threading
from contextlib import suppress
from pathlib import Path

import psutil

from backtrail.tools.function import tool

UNPICKLABLE = threading.Lock()


@tool(effect="read", process=True)
def worker_pid() -> int:
    with UNPICKLABLE:
        return os.getpid()


def spin(pid_file):
    Path(pid_file).write_text(f"{os.getpid()}\n")
    while True:
        pass


async def written_pid(path):
    while not (path.exists() and path.read_text().endswith("\n")):  # noqa: ASYNC110
        await asyncio.sleep(0.01)
    return int(path.read_text())


async def until_gone(pid):
    async with asyncio.timeout(30):
        with suppress(psutil.NoSuchProcess):
            while psutil.Process(pid).status() != psutil.STATUS_ZOMBIE:  # noqa: ASYNC110
                await asyncio.sleep(0.01)
