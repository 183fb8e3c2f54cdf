"""A plan's comparisons: the conditions of its steps, and the hard constraints of its run."""

import math
import operator
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from decimal import Decimal
from typing import Any, Literal, TypeAlias

from backtrail.engine.workflows.values import Absent, Halt, Ref, Result, Results
from backtrail.events import Json
from backtrail.events.values import as_text
from backtrail.tools.invoke import problem

Operator: TypeAlias = Literal["==", "!=", "<", "<=", ">", ">=", "in", "not in"]

_OPERATORS: dict[Operator, Callable[[Any, Any], bool]] = {
    "==": operator.eq,
    "!=": operator.ne,
    "<": operator.lt,
    "<=": operator.le,
    ">": operator.gt,
    ">=": operator.ge,
    "in": lambda left, right: left in right,
    "not in": lambda left, right: left not in right,
}


def compare(left: Json, op: Operator, right: Json) -> bool:
    return _OPERATORS[op](left, right)


@dataclass(frozen=True)
class Argument:
    """What a step is called with. Unlike its output, that is known before it runs."""

    ref: Ref


@dataclass(frozen=True)
class Total:
    terms: tuple[object, ...]


class _NotYet(Exception):
    pass


@dataclass(frozen=True)
class Invariant:
    text: str
    left: object
    op: Operator
    right: object

    def enforce(self, results: Results, arguments: Mapping[str, Json]) -> None:
        """Raise `Halt` unless it holds, cannot be judged yet, or is about a branch not taken.

        `arguments` are those of the steps that have run, or are about to.
        """
        known = _Known(results, arguments)
        try:
            # Amounts only add up, so a part of a total can already be over its upper bound.
            left = known.value(self.left, in_part=self.op in ("<", "<="))
            right = known.value(self.right, in_part=self.op in (">", ">="))
            if compare(left, self.op, right):
                return
            reason = f"{as_text(left):.200} {self.op} {as_text(right):.200} is false."
        except (_NotYet, Absent):
            return
        except Halt as halt:
            reason = f"It cannot be checked: {halt.error.message}"
        except TypeError as error:
            reason = f"It cannot be checked: {error}."
        message = f"The hard constraint {self.text!r} does not hold. {reason}"
        raise Halt(problem("flow", "check_failed", "Invariant", message))


@dataclass(frozen=True)
class _Known:
    results: Results
    arguments: Mapping[str, Json]

    def value(self, data: object, in_part: bool = False) -> Json:
        if isinstance(data, Total):
            # In decimal, so that 0.1 + 0.2 stays within a budget of 0.3.
            return float(sum(map(Decimal, map(repr, self._amounts(data, in_part)))))
        if isinstance(data, Argument):
            return self._argument(data.ref)
        return self._output(data) if isinstance(data, Ref) else data

    def _output(self, ref: Ref) -> Json:
        if (ended := self.results.get(ref.source)) is None:
            raise _NotYet
        # A write that was not made has nothing to check. A read that failed leaves a doubt.
        if ended.error and (ended.took_effect or (ended.unanswered and not ended.writes)):
            raise Halt(ended.error)
        return ref.get(self.results)

    def _argument(self, ref: Ref) -> Json:
        ended = self.results.get(ref.source)
        if ended and not (ended.status == "done" or ended.took_effect):
            raise Absent
        given = self.arguments.get(ref.source, {})
        if ref.path[0] not in given:
            raise _NotYet
        return ref.get({ref.source: Result("done", given)})

    def _amounts(self, total: Total, in_part: bool) -> Iterator[float]:
        for term in total.terms:
            try:
                amount = self.value(term)
            except Absent:
                continue
            except _NotYet:
                if in_part:
                    continue
                raise
            if type(amount) not in (int, float) or not math.isfinite(amount):
                raise TypeError(f"{amount!r:.80} is not a number")
            yield amount
