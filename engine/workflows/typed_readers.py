"""Checks that a model which one step gives will reach the steps that take it, whole."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

from pydantic import TypeAdapter

from backtrail.engine.agents.agent import AgentTool
from backtrail.engine.workflows.graph import Graph
from backtrail.engine.workflows.values import INPUT, Ref
from backtrail.events.round_trip import Readers
from backtrail.tools.function import FunctionTool, read_by
from backtrail.tools.tool import Tool


def types_taken(tools: Iterable[Tool]) -> Iterator[TypeAdapter[Any]]:
    """Yield the types of the tools' parameters that hold models, also in sub-agents."""
    for each in (one for called in tools for one in (called, *called.fallbacks.values())):
        if isinstance(each, FunctionTool):
            yield from each.model_parameters.values()
        elif isinstance(each, AgentTool):
            yield from types_taken(each.agent.tools)


def checked_tools(graph: Graph, output: Any = None) -> tuple[list[Tool], Readers]:
    """Return the graph's tools, which refuse a result that would change, and the input's readers.

    A result that only untyped code reads is stored as its own serializers write it.
    """
    tools, answer = graph.tools(), [] if output is None else [TypeAdapter(output)]
    anywhere = [*types_taken(tools), *answer]
    direct: dict[str, list[TypeAdapter[Any]]] = defaultdict(list)
    for step in graph.order:
        typed = step.tool.model_parameters if isinstance(step.tool, FunctionTool) else {}
        for name, value in step.args.items():
            if isinstance(value, Ref) and not value.path and name in typed:
                direct[value.source].append(typed[name])
    if graph.answer is None:
        direct[list(graph.steps)[-1]] += answer
    elif isinstance(graph.answer, Ref) and not graph.answer.path:
        direct[graph.answer.source] += answer
    read: dict[str, list[TypeAdapter[Any]]] = defaultdict(list)
    for name, step in graph.steps.items():
        if answer or graph.dependants.get(name):
            read[step.tool.name] += direct[name]
    known = Readers.of(anywhere)
    checked = [
        read_by(each, known.also(read[each.name])) if each.name in read else each for each in tools
    ]
    return checked, known.also(direct[INPUT])


def checked_for_any_plan(tools: Sequence[Tool]) -> list[Tool]:
    """Return tools that refuse a result which any of them would read as something else."""
    readers = Readers.of(types_taken(tools))
    return [read_by(each, readers) for each in tools]
