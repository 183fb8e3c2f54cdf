"""Detects bursts, slowdowns and leaks in series of numbers. No I/O; its state is plain JSON."""

from collections.abc import Sequence
from statistics import median

from backtrail.events import Json

BURST_MINUTES, _BURST_FAILURES, _BURST_SPREAD, _BURST_SHARE = 5, 10, 3, 0.5
SLOW_CALLS, _SLOW_FACTOR, _SLOW_SECONDS = 20, 3, 0.25
_ADAPTATION = 0.05
GROWTH_SAMPLES = 30


def burst(minutes: dict[str, list[int]], at: float, failed: bool) -> tuple[int, int] | None:
    """Count a run's end. Return the failed and ended runs if many keep failing."""
    counts = minutes.setdefault(str(int(at // 60)), [0, 0])
    counts[:] = counts[0] + failed, counts[1] + 1
    latest = max(map(int, minutes))
    for old in [minute for minute in minutes if int(minute) <= latest - BURST_MINUTES]:
        del minutes[old]
    failures, ended = map(sum, zip(*minutes.values(), strict=True))
    bad_minutes = sum(bad >= _BURST_SHARE * total for bad, total in minutes.values())
    is_burst = failures >= max(_BURST_FAILURES, _BURST_SHARE * ended)
    return (failures, ended) if failed and is_burst and bad_minutes >= _BURST_SPREAD else None


def slowdown(timings: dict[str, Json], seconds: float) -> tuple[float, float] | None:
    """Record a successful call's time. Return the usual and latest medians if the tool slowed."""
    recent = timings.setdefault("recent", [])
    recent.append(seconds)
    if len(recent) < SLOW_CALLS:
        return None
    latest = median(timings.pop("recent"))
    usual = timings.get("usual", latest)
    timings["usual"] = usual + _ADAPTATION * (latest - usual)
    return (usual, latest) if latest >= max(_SLOW_FACTOR * usual, usual + _SLOW_SECONDS) else None


def growth(samples: Sequence[int], least: float) -> tuple[int, int] | None:
    """Return the first and last minimum if it keeps rising. Peaks and single steps are no leak."""
    if len(samples) < GROWTH_SAMPLES:
        return None
    third = len(samples) // 3
    first, middle, last = (min(samples[n * third : (n + 1) * third]) for n in range(3))
    rise = last - first
    is_steady = min(middle - first, last - middle) >= rise / 5
    return (first, last) if is_steady and rise >= max(least, first / 5) else None
