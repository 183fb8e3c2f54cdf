"""Tells the effect of a version or a model apart from that of the time at which it ran.

Whatever gets worse after a deploy goes together with the new version. So a version counts only if
it did worse than others at the same time, or if the mode's rate stepped up right at the deploy.
"""

from bisect import bisect_left, bisect_right
from collections import Counter
from collections.abc import Sequence
from itertools import compress
from typing import NamedTuple

from backtrail.projections.report.contrast import SIGNIFICANCE
from backtrail.projections.report.model import Evidence
from backtrail.projections.report.stats import chance_of_excess
from backtrail.projections.report.traits import Trait

_LIKELY = 0.05
"""The significance level for a single test, which needs no correction for multiple tests."""
_FEWEST_CASES = 3
_LEAST_RISE = 2


class Run(NamedTuple):
    """A sampled run: when it started, and its version and model."""

    started_at: float
    labels: tuple[Trait, ...]


class Deploys:
    """Tests whether one mode's rate rose with a new version or model.

    A group of runs is a list of booleans, in order of time: whether each run has the mode.
    """

    def __init__(self, cases: Sequence[Run], controls: Sequence[Run]) -> None:
        runs = [(at, True, labels) for at, labels in cases]
        runs += [(at, False, labels) for at, labels in controls]
        self._times, self._has_mode, self._labels = zip(*sorted(runs), strict=True)
        seen = Counter(label for run in cases for label in run.labels)
        self.confounded = {
            label
            for label, count in seen.items()
            if count >= _FEWEST_CASES and not self._is_worse_side_by_side(label)
        }
        """Labels whose share of the mode may be due to when they ran."""

    def steps(self, suspect: str) -> list[Evidence]:
        """The deploys at which the mode rose. `suspect` is the version that it regressed in."""
        changes = {label: runs for label in self.confounded if (runs := self._replaced_by(label))}
        found = []
        for label, before in sorted(changes.items()):
            after = list(compress(self._has_mode, self._having(label)))
            cases, hits = sum(before + after), sum(after)
            controls, healthy = len(before + after) - cases, len(after) - hits
            if hits * (controls - healthy) <= _LEAST_RISE * healthy * (cases - hits):  # as odds
                continue
            suspected = (label.facet, label.value) == ("version", suspect)
            rivals = sum(other.facet == label.facet for other in changes)
            p = _chance_of_more(after, before) * (1 if suspected else rivals)
            if p < (_LIKELY if suspected else SIGNIFICANCE) and _is_step(before, after):
                evidence = Evidence(
                    facet=label.facet,
                    text=f"{label.sentence(None)}, or something else from that time",
                    runs=hits,
                    of_runs=cases,
                    healthy=healthy,
                    of_healthy=controls,
                    p_value=float(f"{p:.2g}"),
                )
                found.append(evidence)
        return found

    def _having(self, label: Trait) -> list[bool]:
        return [label in labels for labels in self._labels]

    def _is_worse_side_by_side(self, label: Trait) -> bool:
        ours = self._having(label)
        if all(ours):
            return False
        others = [not each for each in ours]
        times = [list(compress(self._times, group)) for group in (ours, others, self._has_mode)]
        shared = slice(
            bisect_left(self._times, max(group[0] for group in times)),
            bisect_right(self._times, min(group[-1] for group in times)),
        )
        sides = (list(compress(self._has_mode[shared], side[shared])) for side in (ours, others))
        return _chance_of_more(*sides) < _LIKELY

    def _replaced_by(self, label: Trait) -> list[bool]:
        """The runs, up to the deploy, of the version or model that this one followed."""
        deploy = next(index for index, labels in enumerate(self._labels) if label in labels)
        if not deploy:
            return []
        [former] = (each for each in self._labels[deploy - 1] if each.facet == label.facet)
        return list(compress(self._has_mode[:deploy], self._having(former)))


def _is_step(before: list[bool], after: list[bool]) -> bool:
    """The rise came neither before the deploy nor a while after it, and it has lasted."""
    cut, third = len(before) * 2 // 3, len(after) // 3
    early, late = before[:cut], before[cut:]
    if (any(late) and not any(early)) or not any(after[:third]):
        return False
    uneven = (late, early), (after[third:], after[:third]), (after[: 2 * third], after[2 * third :])
    return all(_chance_of_more(*sides) >= _LIKELY for sides in uneven)


def _chance_of_more(runs: list[bool], others: list[bool]) -> float:
    return chance_of_excess(sum(runs), len(runs), sum(others), len(others))
