"""Where a run stands in its graph, and what it does next. Pure.

Invariants:
- A call carries its step's name as its id, and a reply lists the steps that it skips. So the log
  alone says how far the run is, and no step or condition is decided twice.
- Beside its reads, a turn holds one write, or only sub-agents. The core runs writes one by one in
  any case, and would refuse those behind a failed one, although they may belong to other branches.
"""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any, NamedTuple

from backtrail.engine.reply import Call, Reply
from backtrail.engine.turn import MAX_CALLS
from backtrail.engine.workflows.graph import Graph
from backtrail.engine.workflows.steps import Step
from backtrail.engine.workflows.values import INPUT, Absent, Halt, Result, resolve
from backtrail.events import Action, Error, Json, Observation
from backtrail.projections.state import RunState
from backtrail.tools.invoke import problem


class Ready(NamedTuple):
    step: Step
    args: dict[str, Any]


class Progress:
    """Raises `Halt` if the run must fail."""

    def __init__(self, graph: Graph, run: RunState) -> None:
        self._graph = graph
        self.results = {INPUT: Result("done", run.input)}
        self.asked: dict[str, Json] = {}
        """The arguments of each step that has run."""
        self.ready: list[Ready] = []
        self._skipped: dict[str, Error | None] = {}
        for turn in run.steps:
            if isinstance(noted := turn.reply.provider, dict):
                for name, cause in noted.get("skipped", {}).items():
                    self.results[name] = Result("skipped", error=cause and Error(**cause))
            for action, seen in zip(turn.actions, turn.observations, strict=True):
                if action.provider_id in graph.steps:
                    self._note(action, seen)
                elif action.provider_id and action.effect != "read":
                    raise Halt(_unknown_step(action))
        for step in graph.order:
            if step.name not in self.results and step.sources <= self.results.keys():
                self._consider(step)

    def reply(self, among: Sequence[Ready]) -> Reply:
        """Start as many of these as one turn can hold. With none, answer."""
        write = next((step for step, _ in among if not step.reads), None)
        starting = [each for each in among if _fits_beside(each.step, write)][:MAX_CALLS]
        names = [each.step.name for each in starting]
        said = {"Skip": list(self._skipped), "Run": names}
        return Reply(
            thought=" ".join(f"{verb} {', '.join(n)}." for verb, n in said.items() if n),
            calls=[Call(step.tool.name, args, id=step.name) for step, args in starting],
            answer=None if starting else self._answer(),
            provider={"skipped": self._skipped} if self._skipped else None,
        )

    def _note(self, action: Action, seen: Observation) -> None:
        name = action.provider_id
        self.asked[name] = action.args
        if seen.error is None:
            self.results[name] = Result("done", seen.output)
            return
        writes = action.effect != "read"
        result = Result("failed", None, seen.error, writes, writes and bool(seen.happened))
        caught = self._graph.catches(name, result)
        if not (caught or self._graph.can_do_without(name)):
            raise Halt(seen.error)
        self.results[name] = replace(result, caught=caught)

    def _consider(self, step: Step) -> None:
        cause = None
        try:
            if (args := step.arguments(self.results)) is not None:
                self.ready.append(Ready(step, args))
                return
        except Absent as absent:
            cause = absent.cause
        self._skipped[step.name] = cause
        self.results[step.name] = Result("skipped", error=cause)

    def _answer(self) -> object:
        if self._graph.answer is None:
            ended = (self.results[name] for name in reversed(self._graph.steps))
            return next((result.output for result in ended if result.status == "done"), None)
        try:
            return resolve(self._graph.answer, self.results)
        except Absent as absent:
            if absent.cause:
                raise Halt(absent.cause) from None
            return None


def _fits_beside(step: Step, write: Step | None) -> bool:
    return write is None or step.reads or step is write or step.sort == write.sort == "agent"


def _unknown_step(action: Action) -> Error:
    message = (
        f"The run has called {action.tool} as the step {action.provider_id!r}, which this version "
        "of the workflow lacks. It stops, since it might repeat that call under a new name."
    )
    return problem("flow", "internal", "WorkflowChanged", message)
