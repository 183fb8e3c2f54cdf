"""The model and the tool of every contender. Both take no time, so only the engine is measured."""

import random
import string
import time

ARGUMENT_CHARS, RESULT_CHARS = 200, 1024

call_times: list[float] = []

# Word-like text, so that a store which compresses gains as much as it would on prose.
_random = random.Random(1)
_WORDS = ["".join(_random.choices(string.ascii_lowercase, k=2 + n % 8)) for n in range(3000)]
_TEXT = " ".join(_random.choices(_WORDS, k=200_000))


def next_query(steps_done: int, steps: int) -> str | None:
    """None once it is time to answer."""
    return (
        f"{steps_done:06} {_text(steps_done, ARGUMENT_CHARS - 7)}" if steps_done < steps else None
    )


def look_up(query: str) -> str:
    call_times.append(time.perf_counter())
    return _text(int(query[:6]), ARGUMENT_CHARS + RESULT_CHARS)[ARGUMENT_CHARS:]


def _text(step: int, size: int) -> str:
    start = step * (ARGUMENT_CHARS + RESULT_CHARS) % (len(_TEXT) - 2000)
    return _TEXT[start : start + size]
