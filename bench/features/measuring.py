"""Times the features of one table through one interface."""

import inspect
import tempfile
import time
from collections.abc import AsyncIterator, Callable
from contextlib import (
    AbstractContextManager,
    AsyncExitStack,
    asynccontextmanager,
    nullcontext,
    suppress,
)
from functools import partial
from pathlib import Path
from resource import RUSAGE_CHILDREN, getrusage
from statistics import median_low
from typing import Any, NamedTuple

import psutil
from pydantic_core import to_jsonable_python

from backtrail import Engine
from bench.features.feature import Case, Feature, Table
from bench.features.interfaces import INTERFACES

SCALE, MOST_USES, SECONDS_A_FIGURE = 10, 5, 0.3


class Timing(NamedTuple):
    ms: float
    cpu_ms: float


class Row(NamedTuple):
    interface: str
    feature: str
    size: int
    unit: str
    ms: float
    tenfold_ms: float
    ratio: float
    cpu_ms: float
    tenfold_cpu_ms: float
    cpu_ratio: float


async def measure(table: Table, interface: str, profile: AbstractContextManager) -> list[Row]:
    size, unit, features = table.usual_size, table.unit, table.features
    # A first use pays for imports, which would hide growth. A command pays for them every time.
    usual = await _timings(features, interface, size, nullcontext(), 1 + (interface != "cli"))
    tenfold = await _timings(features, interface, SCALE * size, profile, 1)
    return [
        Row(interface, feature.name, size, unit, *_growth(a.ms, b.ms), *_growth(a.cpu_ms, b.cpu_ms))
        for feature, a, b in zip(features, usual, tenfold, strict=True)
    ]


def _growth(usual: float, tenfold: float) -> tuple[float, float, float]:
    return usual, tenfold, tenfold / usual


async def _timings(
    features: list[Feature],
    interface: str,
    size: int,
    profile: AbstractContextManager,
    least_uses: int,
) -> list[Timing]:
    timings = []
    async with _new_home(interface, size) as new_case:
        for feature in features:
            uses, enough = [], time.perf_counter() + SECONDS_A_FIGURE
            while len(uses) < (MOST_USES if time.perf_counter() < enough else least_uses):
                async with AsyncExitStack() as stack:
                    uses.append(await _use(feature, interface, new_case(stack=stack), profile))
            timings.append(Timing(*map(median_low, zip(*uses, strict=True))))
    return timings


@asynccontextmanager
async def _new_home(interface: str, size: int) -> AsyncIterator[Callable[..., Case]]:
    with tempfile.TemporaryDirectory(prefix="bench-", ignore_cleanup_errors=True) as folder:
        async with Engine(Path(folder, "home")) as engine, INTERFACES[interface](engine) as way_in:
            yield partial(Case, engine=engine, size=size, shared={}, **way_in)


async def _use(
    feature: Feature, interface: str, case: Case, profile: AbstractContextManager
) -> Timing:
    if feature.given:
        await feature.given(case)
    way = getattr(feature, interface)
    others, own, began = _cpu_of_children(), time.process_time(), time.perf_counter()
    with profile:
        answer = await (way(case) if callable(way) else case.send(case.fill(way)))
    seconds = time.perf_counter() - began
    cpu_seconds = time.process_time() - own + _cpu_of_children() - others

    done = feature.check(case, _as_json(answer))
    if not (await done if inspect.isawaitable(done) else done):
        raise SystemExit(f"{interface} {feature.name} did not do its work: {str(answer)[:1000]}")
    return Timing(1000 * seconds, 1000 * cpu_seconds)


def _cpu_of_children() -> float:
    ended = getrusage(RUSAGE_CHILDREN)
    seconds = ended.ru_utime + ended.ru_stime
    for child in psutil.Process().children():
        with suppress(psutil.NoSuchProcess):
            times = child.cpu_times()
            seconds += times.user + times.system + times.children_user + times.children_system
    return seconds


def _as_json(answer: Any) -> Any:
    """A Python method's answer, as the other interfaces give it."""
    return answer.to_json() if hasattr(answer, "to_json") else to_jsonable_python(answer)
