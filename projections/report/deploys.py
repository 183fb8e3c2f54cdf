"""Whether a version or a model can be told apart from the time at which it ran.

Whatever gets worse after a deploy goes together with the new version. So a version counts only if
it did worse than others at the same time, or if the mode's rate stepped up right at the deploy.
"""

from collections import Counter
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from backtrail.projections.report.contrast import SIGNIFICANCE
from backtrail.projections.report.model import Evidence
from backtrail.projections.report.stats import chance_of_excess
from backtrail.projections.report.traits import Trait

_LIKELY = 0.05
"""The level for a question that is asked once, where nothing is searched for."""
_FEWEST_CASES = 3
_LEAST_RISE = 2


class Run(NamedTuple):
    started_at: float
    has_mode: bool
    labels: Sequence[Trait]


class Deploys:
    def __init__(self, runs: Iterable[Run]) -> None:
        self._runs = sorted(runs)
        seen = Counter(label for run in self._runs if run.has_mode for label in run.labels)
        self.confounded = {
            label
            for label, cases in seen.items()
            if cases >= _FEWEST_CASES and not self._is_worse_side_by_side(label)
        }
        """Labels whose share of the mode may be due to when they ran."""

    def steps(self, suspect: str) -> list[Evidence]:
        """The deploys at which the mode rose. `suspect` is the version that it regressed in."""
        changes = {label: runs for label in self.confounded if (runs := self._replaced_by(label))}
        found = []
        for label, before in sorted(changes.items()):
            after = [run for run in self._runs if label in run.labels]
            cases, hits = _cases(before + after), _cases(after)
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

    def _is_worse_side_by_side(self, label: Trait) -> bool:
        ours = [run for run in self._runs if label in run.labels]
        others = [run for run in self._runs if label not in run.labels]
        if not others:
            return False
        groups = ours, others, [run for run in self._runs if run.has_mode]
        start = max(group[0].started_at for group in groups)
        end = min(group[-1].started_at for group in groups)
        ours, others = ([r for r in group if start <= r.started_at <= end] for group in groups[:2])
        return _chance_of_more(ours, others) < _LIKELY

    def _replaced_by(self, label: Trait) -> list[Run]:
        """The runs, up to the deploy, of the version or model that this one followed."""
        deploy = next(index for index, run in enumerate(self._runs) if label in run.labels)
        if not deploy:
            return []
        [former] = (each for each in self._runs[deploy - 1].labels if each.facet == label.facet)
        return [run for run in self._runs[:deploy] if former in run.labels]


def _is_step(before: list[Run], after: list[Run]) -> bool:
    """The rise came neither before the deploy nor a while after it, and it has lasted."""
    cut, third = len(before) * 2 // 3, len(after) // 3
    early, late = before[:cut], before[cut:]
    if (_cases(late) and not _cases(early)) or not _cases(after[:third]):
        return False
    uneven = (late, early), (after[third:], after[:third]), (after[: 2 * third], after[2 * third :])
    return all(_chance_of_more(*sides) >= _LIKELY for sides in uneven)


def _cases(runs: list[Run]) -> int:
    return sum(run.has_mode for run in runs)


def _chance_of_more(runs: list[Run], others: list[Run]) -> float:
    return chance_of_excess(_cases(runs), len(runs), _cases(others), len(others))
