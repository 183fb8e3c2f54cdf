"""A plan's comparisons: the conditions of its steps, and the hard constraints of its run."""

import operator
import re
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from decimal import Decimal
from typing import Any, Literal, TypeAlias

from backtrail.engine.workflows.values import Absent, Halt, Ref, Result, Results
from backtrail.events import Json
from backtrail.events.errors import make_error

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
_NUMBER = re.compile(r"-?(0|[1-9][0-9]*)(\.[0-9]+)?([eE][+-]?[0-9]{1,3})?")


def compare(left: Json, op: Operator, right: Json) -> bool:
    """Apply an operator to two values, reading numbers and numeric text as decimals."""
    if op in ("in", "not in") and not isinstance(right, list):
        return _OPERATORS[op](left, right)
    return _OPERATORS[op](_comparable(left), _comparable(right))


def _comparable(value: Json) -> Json:
    """Numbers as decimals, so 0.1 + 0.2 is 0.3. Money is often text, where "90" exceeds "100"."""
    if isinstance(value, list):
        return [_comparable(item) for item in value]
    is_number = isinstance(value, str | int | float) and _NUMBER.fullmatch(str(value))
    return Decimal(str(value)) if is_number else value


@dataclass(frozen=True)
class Argument:
    """A reference to a step's argument. Unlike its output, that is known before it runs."""

    ref: Ref


@dataclass(frozen=True)
class Total:
    """A sum of amounts in a hard constraint."""

    terms: tuple[object, ...]


class _NotYet(Exception):
    pass


@dataclass(frozen=True)
class Invariant:
    """A hard constraint of a plan: a comparison that must hold, or the run fails."""

    text: str
    left: object
    op: Operator
    right: object

    def enforce(self, results: Results, arguments: Mapping[str, Json]) -> None:
        """Raise `Halt` unless it holds, cannot be judged yet, or is about a branch not taken.

        `arguments` are those of the steps that have run, or are about to.
        """
        known = _KnownValues(results, arguments)
        try:
            # Amounts only add up, so a part of a total can already be over its upper bound.
            left = known.value(self.left, in_part=self.op in ("<", "<="))
            right = known.value(self.right, in_part=self.op in (">", ">="))
            if compare(left, self.op, right):
                return
            reason = f"{left!s:.200} {self.op} {right!s:.200} is false."
        except (_NotYet, Absent):
            return
        except Halt as halt:
            reason = f"It cannot be checked: {halt.error.message}"
        except TypeError as error:
            reason = f"It cannot be checked: {error}."
        message = f"The hard constraint {self.text!r} does not hold. {reason}"
        raise Halt(make_error("flow", "check_failed", "Invariant", message))


@dataclass(frozen=True)
class _KnownValues:
    results: Results
    arguments: Mapping[str, Json]

    def value(self, data: object, in_part: bool = False) -> Json:
        if isinstance(data, Total):
            return sum(self._amounts(data, in_part))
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

    def _amounts(self, total: Total, in_part: bool) -> Iterator[Decimal]:
        for term in total.terms:
            try:
                amount = _comparable(self.value(term))
            except Absent:
                continue
            except _NotYet:
                if in_part:
                    continue
                raise
            if not isinstance(amount, Decimal):
                raise TypeError(f"{amount!r:.80} is not a number")
            yield amount
