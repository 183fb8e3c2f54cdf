"""A plan as a model writes it, and its translation to a graph. It is data, and never executed."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, Literal

from pydantic import BaseModel, ConfigDict, Field

from backtrail.engine.workflows.constraints import Argument, Invariant, Operator, Total, compare
from backtrail.engine.workflows.graph import Graph
from backtrail.engine.workflows.steps import Step
from backtrail.engine.workflows.values import (
    INPUT,
    Computed,
    Halt,
    Ref,
    failed,
    first,
    is_literal,
    ref,
)
from backtrail.errors import InvalidInput
from backtrail.events import Json, Kind
from backtrail.events.values import as_text
from backtrail.tools.tool import Tool

FORMAT = """\
A step runs once every step that it mentions has ended, and others run in parallel.
In `args`, `when` and `answer`, a value is plain JSON or one of these:
  {"$from": "STEP.key.0"}  a step's output, or a part of it; the step `input` is the task
  {"$first": ["STEP.key", "OTHER.key"]}  the first of these whose step succeeded
Each side of a hard constraint is plain JSON, a "$from", or one of these:
  {"$arg": "STEP.name"}  an argument of a step; prefer it, as it is checked before the step runs
  {"$sum": [VALUE, ...]}  the total of amounts, none of them negative"""


class _Part(BaseModel):
    # The schema is part of the planner's prompt, so docstrings are kept out of it.
    model_config = ConfigDict(extra="forbid", json_schema_extra=lambda s: s.pop("description", 0))


class Comparison(_Part):
    """A test of two values, as the condition of a step."""

    left: Any
    op: Operator
    right: Any


class Constraint(Comparison):
    """A comparison that must hold for the whole run."""

    text: str = Field(description="The requirement, in words.")


class Failure(_Part):
    """The condition that a step has failed."""

    step: str
    kinds: list[Kind | Literal["transient"]] = Field([], description="Empty for any error.")


class PlannedStep(_Part):
    """One tool call in a plan."""

    name: str
    tool: str
    args: dict[str, Any] = {}
    needs: list[str] = Field([], description="Steps that must have succeeded.")
    after: list[str] = Field([], description="Steps that must have ended, well or not.")
    when: Comparison | Failure | None = Field(None, description="Run only if this is the case.")
    optional: bool = Field(False, description="Its failure does not fail the task.")


class Plan(_Part):
    """The planner's answer: constraints, steps, and how to form the run's answer."""

    hard: list[Constraint] = Field([], description="What must hold, or the task is stopped.")
    soft: list[str] = Field([], description="Preferences, followed where possible.")
    steps: list[PlannedStep]
    answer: Any = Field(None, description="By default, the output of the last step.")


@dataclass(frozen=True)
class Program:
    """A checked plan, as a graph and the hard constraints on it."""

    graph: Graph
    invariants: list[Invariant]


def translate(plan: Plan, tools: Mapping[str, Tool], max_steps: int) -> Program:
    """Check a plan and build its graph. Raises `InvalidInput`, worded for the planner."""
    if len(plan.steps) > max_steps:
        raise InvalidInput(f"The plan has {len(plan.steps)} steps; the limit is {max_steps}.")
    graph = Graph([_step(step, tools) for step in plan.steps], _value(plan.answer))
    invariants = [_invariant(constraint, graph) for constraint in plan.hard]
    certain = {name: s.literal_args for name, s in graph.steps.items() if s.when is True}
    try:
        for invariant in invariants:
            invariant.enforce({}, certain)
    except Halt as halt:
        raise InvalidInput(f"{halt.error.message} Change the steps, not the constraint.") from None
    return Program(graph, invariants)


def _step(step: PlannedStep, tools: Mapping[str, Tool]) -> Step:
    if step.tool not in tools:
        raise InvalidInput(
            f"Step {step.name!r}: there is no tool {step.tool!r}. "
            f"The tools are: {', '.join(tools)}."
        )
    return Step(
        step.name,
        tools[step.tool],
        {key: _value(value) for key, value in step.args.items()},
        when=_condition(step.when),
        needs=step.needs,
        after=step.after,
        optional=step.optional,
    )


def _condition(when: Comparison | Failure | None) -> object:
    if when is None:
        return True
    if isinstance(when, Failure):
        return failed(when.step, *when.kinds)
    sides = {"left": _value(when.left), "op": when.op, "right": _value(when.right)}
    return Computed(compare, sides, " ".join(map(str, sides.values())))


def _value(data: Json) -> object:
    match data:
        case {"$from": str(path)} if len(data) == 1:
            return ref(path)
        case {"$first": [*paths]} if len(data) == 1 and all(isinstance(p, str) for p in paths):
            return first(*paths)
        case dict() if data.keys() & {"$from", "$first", "$arg", "$sum"}:
            raise InvalidInput(f"{as_text(data):.200} is not valid in that place. {FORMAT}")
        case dict():
            return {key: _value(item) for key, item in data.items()}
        case list():
            return [_value(item) for item in data]
    return data


def _invariant(constraint: Constraint, graph: Graph) -> Invariant:
    mentioned: list[Ref] = []

    def refuse(reason: str) -> InvalidInput:
        return InvalidInput(f"The hard constraint {constraint.text!r} {reason}")

    def side(data: Json) -> object:
        match data:
            case {"$sum": [*terms]} if len(data) == 1:
                return Total(tuple(map(side, terms)))
            case {"$arg": str(path)} if len(data) == 1:
                mentioned.append(at := ref(path))
                step = graph.steps.get(at.source)
                if not (step and at.path and at.path[0] in step.args):
                    raise refuse(f"names {path!r}, which is not STEP.ARGUMENT for any step.")
                return Argument(at)
        if isinstance(value := _value(data), Ref):
            mentioned.append(value)
            if value.source != INPUT and value.source not in graph.steps:
                raise refuse(f"names {value.source!r}, which is no step.")
        elif not is_literal(value):
            raise refuse(f"cannot use {as_text(data):.200}. {FORMAT}")
        return value

    left, right = side(constraint.left), side(constraint.right)
    if not mentioned:
        raise refuse(f"checks nothing that a step is given or returns. {FORMAT}")
    return Invariant(constraint.text, left, constraint.op, right)
