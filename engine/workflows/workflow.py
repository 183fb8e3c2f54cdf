"""A workflow is a model: it maps a run's state to the calls that come next."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from backtrail.engine.agents.agent import Agent, Limits
from backtrail.engine.models.reply import Reply
from backtrail.engine.workflows.graph import Graph
from backtrail.engine.workflows.mermaid import flowchart
from backtrail.engine.workflows.progress import Progress
from backtrail.engine.workflows.steps import Step
from backtrail.engine.workflows.typed_readers import checked_tools
from backtrail.engine.workflows.values import Halt, template
from backtrail.projections.run.state import RunState


class Workflow:
    """A graph of steps that an agent follows in place of a model.

    `answer` is built like an argument. By default it is the last listed step that succeeded.
    """

    def __init__(self, name: str, steps: Sequence[Step], *, answer: object = None) -> None:
        self.name = name
        self.graph = Graph(steps, template(answer))
        self.tools, self._input_readers = checked_tools(self.graph)
        self.step_names = tuple(self.graph.steps)

    async def __call__(self, run: RunState) -> Reply:
        try:
            return Progress.of(self.graph, run).reply()
        except Halt as halt:
            return Reply(error=halt.error)

    def agent(self, *, limits: Limits | None = None, **options: Any) -> Agent:
        """Return an agent that follows this graph. The options are those of `Agent`."""
        limits = for_graph(limits, len(self.graph.steps))
        tools, _ = checked_tools(self.graph, options.get("output"))
        return Agent(self.name, self, tools=tools, limits=limits, **options)

    def checked_input(self, input: object) -> object:
        """Return the input, unless a model in it would not reach a step whole."""
        return self._input_readers.checked(input)

    def mermaid(self) -> str:
        """Return the graph as the source of a Mermaid flowchart."""
        return flowchart(self.graph)


def for_graph(limits: Limits | None, steps: int) -> Limits:
    """Adapt limits to a graph, which ends by itself and may make one call twice with no loop."""
    return replace(limits or Limits(), steps=steps, repeats=None)
