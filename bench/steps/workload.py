"""The model and the tool of every contender. Both take no time, so only the engine is measured."""

import asyncio
import os
import random
import select
import string
import time
from collections.abc import Iterable

ARGUMENT_CHARS, RESULT_CHARS = 200, 1024
MODELS = ("instant", "yielding")
MODEL_VARIABLE = "BENCH_MODEL"
"""In the environment, so that a contender's workers get the same model."""

call_times: list[float] = []

_YIELDS = os.environ.get(MODEL_VARIABLE) == "yielding"
_TURNS_YIELDED = 2
"""Of the event loop. As behind a real model, the last result then leaves in a commit of its own."""

# Word-like text, so that a store which compresses gains as much as it would on prose.
_random = random.Random(1)
_WORDS = ["".join(_random.choices(string.ascii_lowercase, k=2 + n % 8)) for n in range(3000)]
_TEXT = " ".join(_random.choices(_WORDS, k=200_000))


async def next_query(steps_done: int, steps: int) -> str | None:
    """None once it is time to answer."""
    for _ in range(_TURNS_YIELDED if _YIELDS else 0):
        await asyncio.sleep(0)
    return _query(steps_done, steps)


def next_query_sync(steps_done: int, steps: int) -> str | None:
    if _YIELDS:
        select.select([], [], [], 0)  # gives way to other threads; sleep(0) would also wait 50 µs
    return _query(steps_done, steps)


def look_up(query: str) -> str:
    call_times.append(time.perf_counter())
    return _text(int(query[:6]), ARGUMENT_CHARS + RESULT_CHARS)[ARGUMENT_CHARS:]


def count_results(values: Iterable[str | None]) -> int:
    return sum(len(value or "") == RESULT_CHARS for value in values)


def _query(steps_done: int, steps: int) -> str | None:
    return (
        f"{steps_done:06} {_text(steps_done, ARGUMENT_CHARS - 7)}" if steps_done < steps else None
    )


def _text(step: int, size: int) -> str:
    start = step * (ARGUMENT_CHARS + RESULT_CHARS) % (len(_TEXT) - 2000)
    return _TEXT[start : start + size]
