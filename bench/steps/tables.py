"""The figures, and each target as a ratio to the best peer that was measured beside it."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple, TypeAlias

from bench.steps.scenarios import Figures
from bench.steps.workload import MODELS

Results: TypeAlias = dict[tuple[str, str], Figures]
"""By contender and model."""

COLUMNS = {
    "step_ms": "ms a step, one run",
    "steps_per_s": "Steps/s, 64 runs",
    "stored_mb": "MB for 500 steps",
    "load_ms": "ms to load them",
    "late_over_early": "Step 5,000 / step 50",
    "commits": "Commits a step",
}
PEERS = ("dbos", "langgraph", "temporal")


class Target(NamedTuple):
    measure: str
    contender: str
    figure: str
    against: tuple[str, ...] | None
    """How the names of the peers begin. None for a figure that is a ratio already."""
    bounds: tuple[float | None, float | None] = (None, None)
    """For each model."""


TARGETS = [
    Target("Steps a second", "backtrail:run", "steps_per_s", PEERS, (8, 5)),
    Target("The same, by a worker", "backtrail:worker", "steps_per_s", PEERS, (4, 3)),
    Target("The same, sync model and tool", "backtrail:sync", "steps_per_s", PEERS),
    Target("Time a step", "backtrail:run", "step_ms", PEERS, (0.5, 0.65)),
    Target("The same, sync model and tool", "backtrail:sync", "step_ms", PEERS),
    Target("Step 5,000 against step 50", "backtrail:run", "late_over_early", None, (1.2, 1.2)),
    Target("Bytes for 500 steps", "backtrail:run", "stored_mb", ("dbos",), (1.25, 1.25)),
    Target("Loading them", "backtrail:run", "load_ms", ("dbos:postgres",), (1.5, 1.5)),
]
START_UP_BOUND = 0.5


def print_table(labels: Sequence[str], numbers: Sequence[str], rows: list[list[str]]) -> None:
    rule = ["---"] * len(labels) + ["--:"] * len(numbers)
    for cells in ([*labels, *numbers], rule, *rows):
        print("|", " | ".join(cells), "|")
    print()


def print_figures(results: Results) -> None:
    rows = [
        [*row, *(_number(figures[key]) if key in figures else "" for key in COLUMNS)]
        for row, figures in results.items()
    ]
    print_table(["Contender", "Model"], list(COLUMNS.values()), rows)


def print_targets(results: Results) -> None:
    rows = [row for target in TARGETS for row in _against_the_best(target, results)]
    print_table(["Measure", "Model", "Against"], ["Ratio", "Target", "Met"], rows)


def print_start_ups(ours: dict[str, float], theirs: dict[str, float]) -> None:
    """Both hold seconds, by what was started."""
    best = min(theirs.values(), default=None)
    rows = [
        [f"`{name}`", _number(seconds), *(_judged(seconds / best, START_UP_BOUND) if best else ())]
        for name, seconds in ours.items()
    ]
    rows += [[f"`{name}`", _number(seconds)] for name, seconds in theirs.items()]
    print_table(["Start-up"], ["Seconds", "Ratio", "Target", "Met"], rows)


def _against_the_best(target: Target, results: Results) -> Iterator[list[str]]:
    more_is_better = target.figure == "steps_per_s"
    for model, bound in zip(MODELS, target.bounds, strict=True):
        found = {
            contender: figures[target.figure]
            for (contender, used), figures in results.items()
            if used == model and target.figure in figures
        }
        peers = {"": 1.0}
        if target.against:
            peers = {name: found[name] for name in found if name.startswith(target.against)}
        if peers and target.contender in found:
            best = (max if more_is_better else min)(peers, key=peers.get)
            ratio = found[target.contender] / peers[best]
            yield [target.measure, model, best, *_judged(ratio, bound, more_is_better)]


def _judged(ratio: float, bound: float | None, more_is_better: bool = False) -> list[str]:
    if bound is None:
        return [f"{ratio:.2f}", "", ""]
    side, met = ("at least", ratio >= bound) if more_is_better else ("at most", ratio <= bound)
    return [f"{ratio:.2f}", f"{side} {bound}", "yes" if met else "no"]


def _number(value: float) -> str:
    return f"{value:,.0f}" if value >= 100 else f"{value:.3g}"
