"""Picks the difference that explains a failed run, and puts it into words."""

from collections.abc import Collection, Hashable, Mapping, Sequence
from typing import NamedTuple

from pydantic_core import to_json

from backtrail.events import Json
from backtrail.projections.findings.writes import (
    Difference,
    Variation,
    Write,
    compare_writes,
    frozen,
    shown_needless,
)

_VALUE_CHARS = 240


class Explanation(NamedTuple):
    """What is wrong with a failed run's writes."""

    difference: Difference
    twin: str | None
    """The successful run that it was compared with, or None if it had expected calls."""

    def title(self, tried: bool) -> str:
        """Name the mode. `tried` says that the run called the tool to no effect."""
        found = self.difference
        if not found.wanted:
            return f"{found.tool} should not have been called"
        if not found.made:
            return f"{found.tool} {'never succeeded' if tried else 'was never called'}"
        return f"{found.tool}: wrong {', '.join(f'`{name}`' for name in found.arguments)}"

    @property
    def wanted(self) -> dict[str, Json] | None:
        """The arguments that would cure it, or None if the call should not be made at all."""
        found = self.difference
        if not found.wanted:
            return None
        args = found.wanted.args if isinstance(found.wanted.args, dict) else {}
        return {name: args.get(name) for name in found.arguments} if found.made else args

    @property
    def evidence(self) -> str:
        """The call at fault, beside what was wanted."""
        made, wanted = self.difference.made, self.difference.wanted
        run = f"the successful run {self.twin}"
        if not made:
            assert wanted
            call = f"{wanted.tool} {_shown(wanted.args or {})}"
            return f"Missing: {call}, which {f'{run} made' if self.twin else 'was expected'}"
        if not wanted:
            verdict = f"{run} made no such call" if self.twin else "no such call was expected"
            return f"{made.tool} {_shown(made.args)}: {verdict}"
        args = made.args if isinstance(made.args, dict) else {}
        theirs = f"{run} had" if self.twin else "expected"
        return f"{made.tool}: " + "; ".join(
            f"{name} was {_shown(args.get(name))}, and {theirs} {_shown(value)}"
            for name, value in (self.wanted or {}).items()
        )


def explain(
    made: Sequence[Write],
    expected: Sequence[Write] | None,
    twins: Mapping[str, Sequence[Write]],
    harmless: Collection[Variation] = (),
    unsure: Collection[str] = (),
) -> Explanation | None:
    """Compare a failed run's writes with the expected ones, or else with its closest twin's.

    `twins` are the task's successful runs, by id. What one of them did too is no fault. Tools in
    `unsure` may not write at all, so they are blamed last.
    """
    twin, found = None, list[Difference]()
    for name, writes in twins.items():
        if not (differences := compare_writes(made, writes, harmless)):
            return None
        if not found or len(differences) < len(found):
            twin, found = name, differences
    if expected is not None:
        twin, found = None, compare_writes(made, expected, harmless)
    wanted = expected or () if twin is None else twins[twin]
    excused = {
        _identity(difference)
        for name, writes in twins.items()
        if found and name != twin
        for difference in shown_needless(compare_writes(writes, wanted, harmless))
    }
    faults = [each for each in found if not excused or _identity(each) not in excused]
    first = min(faults, key=lambda each: each.tool in unsure, default=None)
    return first and Explanation(first, twin)


def _identity(found: Difference) -> Hashable:
    return found.tool, *(write and (frozen(write.args),) for write in (found.made, found.wanted))


def _shown(value: Json) -> str:
    text = to_json(value).decode()
    return text if len(text) <= _VALUE_CHARS else text[: _VALUE_CHARS - 1] + "…"
