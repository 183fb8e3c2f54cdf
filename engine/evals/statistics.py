"""Says whether a difference in pass rates is more than chance. Cases are the unit, not trials."""

from collections import Counter
from collections.abc import Sequence
from fractions import Fraction
from math import erfc, sqrt

from backtrail.engine.replay.results import Result

_Z, _ALPHA = 1.96, 0.05
_FEWEST_DIFFERING = 6
"""With fewer, not even a clean sweep reaches p < 0.05."""
_EXACT_UP_TO = 25


class PairedTest(Result):
    """Two pass rates on the same cases, with 95% intervals and a two-sided sign-flip test."""

    cases: int
    before: float
    before_interval: tuple[float, float]
    after: float
    after_interval: tuple[float, float]
    better: int
    worse: int
    p: float
    conclusion: str

    def __str__(self) -> str:
        before, after = (
            f"{rate:.0%} ({low:.0%} to {high:.0%})"
            for rate, (low, high) in (
                (self.before, self.before_interval),
                (self.after, self.after_interval),
            )
        )
        p = "p < 0.001" if self.p < 0.001 else f"p = {self.p:.3f}"
        return (
            f"{before} passed before and {after} now; {self.better} better, "
            f"{self.worse} worse, {p}: {self.conclusion}."
        )


def paired_test(pairs: Sequence[tuple[Fraction, Fraction]]) -> PairedTest | None:
    """Compare each case's share of passing trials before and after. None if there are no cases."""
    if not pairs:
        return None
    before, after = (float(sum(side) / len(pairs)) for side in zip(*pairs, strict=True))
    changes = [now - was for was, now in pairs if now != was]
    p = _sign_flip(changes)
    if p < _ALPHA:
        conclusion = "better" if after > before else "worse"
    elif len(changes) < _FEWEST_DIFFERING:
        conclusion = "the sample is too small to tell"
    else:
        conclusion = "this could be chance, so the sample is too small to tell"
    return PairedTest(
        cases=len(pairs),
        before=before,
        before_interval=wilson(before, len(pairs)),
        after=after,
        after_interval=wilson(after, len(pairs)),
        better=sum(change > 0 for change in changes),
        worse=sum(change < 0 for change in changes),
        p=p,
        conclusion=conclusion,
    )


def wilson(rate: float, count: int) -> tuple[float, float]:
    """Return the 95% Wilson interval of a rate."""
    spread = _Z**2 / count
    middle = (rate + spread / 2) / (1 + spread)
    half = sqrt(spread * (rate * (1 - rate) + spread / 4)) / (1 + spread)
    return max(middle - half, 0.0), min(middle + half, 1.0)


def _sign_flip(changes: Sequence[Fraction]) -> float:
    """Return how often random signs would give a sum as far from zero."""
    observed = abs(sum(changes, Fraction()))
    if len(changes) > _EXACT_UP_TO:
        # The continuity correction keeps the normal curve from claiming too much.
        distance = max(float(observed - min(abs(change) for change in changes)), 0.0)
        return erfc(distance / sqrt(2 * sum(change**2 for change in changes)))
    sums = Counter([Fraction(0)])
    for change in changes:
        up, down = (Counter({total + s: n for total, n in sums.items()}) for s in (change, -change))
        sums = up + down
    return sum(n for total, n in sums.items() if abs(total) >= observed) / (1 << len(changes))
