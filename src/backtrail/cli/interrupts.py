"""Keeps a second Ctrl-C from landing in the middle of the event loop's own code."""

import asyncio
import signal
from collections.abc import Iterator
from contextlib import contextmanager
from itertools import count
from threading import current_thread, main_thread
from types import FrameType


@contextmanager
def interrupting_between_callbacks() -> Iterator[None]:
    """Have the running loop raise the second KeyboardInterrupt as a callback of its own.

    `asyncio.run` raises it wherever the thread is, which can lose a task's wake-up and hang. A
    third is raised at once, in case the loop is blocked.
    """
    usual, loop, presses = signal.getsignal(signal.SIGINT), asyncio.get_running_loop(), count(1)
    if not callable(usual) or current_thread() is not main_thread():
        yield
        return

    def handle(number: int, frame: FrameType | None) -> None:
        if next(presses) == 2:
            loop.call_soon_threadsafe(usual, number, frame)
        else:
            usual(number, frame)

    signal.signal(signal.SIGINT, handle)
    try:
        yield
    finally:
        if signal.getsignal(signal.SIGINT) is handle:
            signal.signal(signal.SIGINT, usual)
