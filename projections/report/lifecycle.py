"""Whether a mode is new, growing or back. Pure functions of counts."""

import re
from collections.abc import Mapping, Sequence
from contextlib import suppress
from typing import NamedTuple

from packaging.version import InvalidVersion, Version

from backtrail.projections.report.stats import chance_of_excess

_BASELINE_SLOTS = 4
_FALSE_ALARMS = 0.02
"""The chance that a week without change gets an escalation, over all its modes."""
_NEW_BY_CHANCE = 0.01
_PRE_RELEASE = re.compile(
    r"-(?:0$|(?:alpha|beta|rc|dev|pre|preview|snapshot|canary|nightly|next|experimental)"
    r"(?![a-z])[.-]?(\d{0,20}))",
    re.IGNORECASE,
)
_GROWTH = 1.5
_GROWTH_ON_LAST = 1.2


class Series(NamedTuple):
    """One agent's counts for each slot: the runs with a mode, and all runs that ended."""

    hits: Sequence[int]
    runs: Sequence[int]

    @property
    def rates(self) -> list[float | None]:
        return [hits / runs if runs else None for hits, runs in zip(*self, strict=True)]


def stands_out_as_new(series: Series) -> bool:
    """Return whether a mode is too frequent to have been missed before by chance (p < 0.01)."""
    return (
        chance_of_excess(series.hits[-1], series.runs[-1], 0, sum(series.runs[:-1]))
        < _NEW_BY_CHANCE
    )


def escalation(series: Series, tests: int) -> tuple[float, float] | None:
    """Return the last rate and the present one, if the rise is more than chance explains."""
    *earlier, (hits, runs) = zip(*series, strict=True)
    earlier = [slot for slot in earlier[-_BASELINE_SLOTS:] if slot[1]]
    if not earlier or not runs:
        return None
    old_hits, old_runs = map(sum, zip(*earlier, strict=True))
    rate, old_rate, last_rate = hits / runs, old_hits / old_runs, earlier[-1][0] / earlier[-1][1]
    # A rate that rose in an earlier slot and has stayed there is no news.
    if rate < _GROWTH * old_rate or rate < _GROWTH_ON_LAST * last_rate:
        return None
    if last_rate > old_rate and chance_of_excess(hits, runs, *earlier[-1]) > 0.2:
        return None
    if chance_of_excess(hits, runs, old_hits, old_runs) * tests >= _FALSE_ALARMS:
        return None
    return last_rate, rate


def has_fix(
    version: str,
    fixed_in: str,
    fixed_at: float,
    first_seen: Mapping[str, float],
    had_mode: bool = False,
) -> bool:
    """Return whether `version` includes the fix that was made in `fixed_in`.

    Numbered versions are compared as numbers, and others by when the agent first ran them.
    """
    if (fixed_in := fixed_in.strip()) in ("", version.strip()):
        return True
    ours, theirs = _number(version), _number(fixed_in)
    if ours and theirs:
        # An agent that had the mode, and has only ever had later numbers, counts in its own way.
        lowest = min(filter(None, map(_number, first_seen)), default=ours)
        if lowest <= theirs or not had_mode:
            return ours >= theirs
    return bool(version) and first_seen[version] > first_seen.get(fixed_in, fixed_at)


def _number(version: str) -> Version | None:
    """A suffix that is no pre-release, such as `-hotfix`, leaves the number as it is."""
    version = version.strip()
    number = re.split("[-+ ]", version)[0]
    early = _PRE_RELEASE.match(version, len(number))
    # PEP 440 takes a bare number after a hyphen for a later release, and SemVer for an earlier.
    texts = (version,) * (not early or early[0] != "-0")
    texts += (f"{number}.dev{early[1] or 0}" if early else number,)
    for text in texts if "." in number or number.lstrip("vV").isdecimal() else ():
        with suppress(InvalidVersion):
            return Version(text)
    return None
