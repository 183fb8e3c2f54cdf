"""When a series of numbers is worth an alert. Pure, over notes that are plain JSON."""

from collections.abc import Sequence
from statistics import median

from backtrail.events import Json

BURST_MINUTES, _BURST_FAILURES, _BURST_SPREAD, _BURST_SHARE = 5, 10, 3, 0.5
SLOW_CALLS, _SLOW_FACTOR, _SLOW_SECONDS = 20, 3, 0.25
_ADAPTATION = 0.05
GROWTH_SAMPLES = 30


def burst(minutes: dict[str, list[int]], at: float, failed: bool) -> tuple[int, int] | None:
    """Note a run's end. Gives the failed and the ended runs if failures are many and go on."""
    counts = minutes.setdefault(str(int(at // 60)), [0, 0])
    counts[:] = counts[0] + failed, counts[1] + 1
    latest = max(map(int, minutes))
    for old in [minute for minute in minutes if int(minute) <= latest - BURST_MINUTES]:
        del minutes[old]
    failures, ended = map(sum, zip(*minutes.values(), strict=True))
    bad_minutes = sum(bad >= _BURST_SHARE * total for bad, total in minutes.values())
    is_burst = failures >= max(_BURST_FAILURES, _BURST_SHARE * ended)
    return (failures, ended) if failed and is_burst and bad_minutes >= _BURST_SPREAD else None


def slowdown(pace: dict[str, Json], seconds: float) -> tuple[float, float] | None:
    """Note a successful call. Gives the usual and the latest median if the tool has slowed."""
    recent = pace.setdefault("recent", [])
    recent.append(seconds)
    if len(recent) < SLOW_CALLS:
        return None
    latest = median(pace.pop("recent"))
    usual = pace.get("usual", latest)
    pace["usual"] = usual + _ADAPTATION * (latest - usual)
    return (usual, latest) if latest >= max(_SLOW_FACTOR * usual, usual + _SLOW_SECONDS) else None


def growth(samples: Sequence[int], least: float) -> tuple[int, int] | None:
    """The floor at first and now, if it has kept rising. Peaks and single steps are no leak."""
    if len(samples) < GROWTH_SAMPLES:
        return None
    third = len(samples) // 3
    first, middle, last = (min(samples[n * third : (n + 1) * third]) for n in range(3))
    rise = last - first
    is_steady = min(middle - first, last - middle) >= rise / 5
    return (first, last) if is_steady and rise >= max(least, first / 5) else None
