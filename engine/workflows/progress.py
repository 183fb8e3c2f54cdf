"""Where a run stands in its graph, and what it does next. Pure.

Invariants:
- A call carries its step's name as its id, and a reply lists the steps that it skips. So the log
  alone says how far the run is, and no step or condition is decided twice.
- Beside its reads, a turn holds one write, or only sub-agents. The core runs writes one by one in
  any case, and would refuse those behind a failed one, although they may belong to other branches.
"""

from bisect import insort
from dataclasses import replace
from heapq import heappop, heappush
from typing import Any, NamedTuple

from backtrail.engine.core.reply_events import MAX_CALLS
from backtrail.engine.models.reply import Call, Reply
from backtrail.engine.workflows.graph import Graph
from backtrail.engine.workflows.steps import Step
from backtrail.engine.workflows.values import INPUT, Absent, Halt, Result, resolve
from backtrail.events import Action, Error, Json, Observation
from backtrail.events.errors import make_error
from backtrail.projections.prompt.incremental import Carried
from backtrail.projections.run.state import RunState
from backtrail.projections.run.state import Step as Turn
from backtrail.tools.function import returns_nothing


class _Ready(NamedTuple):
    place: int
    step: Step
    args: dict[str, Any]


_carried: Carried["Progress"] = Carried()


class Progress:
    """Tracks which steps of a run have ended, and which are ready to start."""

    def __init__(self, graph: Graph, input: Json) -> None:
        self._graph = graph
        self.results = {INPUT: Result("done", input)}
        self.arguments: dict[str, Json] = {}
        """The arguments of each step that has run, or is ready to."""
        self._reads: list[_Ready] = []
        self._writes: list[_Ready] = []
        self._skipped: dict[str, Error | None] = {}
        """Skipped steps that are not in the log yet."""
        self._to_consider = list(range(len(graph.order)))
        """A heap of places in the graph's order."""

    @classmethod
    def of(cls, graph: Graph, run: RunState) -> "Progress":
        """Return a run's progress through a graph. Raises `Halt` if the run must fail."""
        basis = graph, run.input, run.uncorrected
        done, progress = _carried.take(run.steps, basis) or (0, cls(graph, run.input))
        for turn in run.steps[done:]:
            progress._note_turn(turn)
        progress._look_ahead()
        _carried.keep(run.steps, basis, progress)
        return progress

    def reply(self, reads_first: bool = False) -> Reply:
        """Start as many ready steps as one turn can hold. With none, answer."""
        writes = [] if reads_first and self._reads else self._writes[:1]
        if writes and writes[0].step.sort == "agent":
            writes = [each for each in self._writes if each.step.sort == "agent"]
        starting = sorted([*self._reads, *writes])[:MAX_CALLS]
        said = {"Skip": list(self._skipped), "Run": [each.step.name for each in starting]}
        return Reply(
            thought=" ".join(f"{verb} {', '.join(n)}." for verb, n in said.items() if n),
            calls=[self._call(step, args) for _, step, args in starting],
            answer=None if starting else self._answer(),
            provider={"skipped": self._skipped} if self._skipped else None,
        )

    def _call(self, step: Step, args: dict[str, Any]) -> Call:
        is_used = step.name in self._graph.read_outputs and not returns_nothing(step.tool)
        return Call(step.tool.name, args, id=step.name, needs_output="value" if is_used else None)

    def _note_turn(self, turn: Turn) -> None:
        self._skipped = {}
        if isinstance(noted := turn.reply.provider, dict):
            for name, cause in noted.get("skipped", {}).items():
                self._end(name, Result("skipped", error=cause and Error(**cause)))
        for action, seen in zip(turn.actions, turn.observations, strict=True):
            if action.provider_id in self._graph.steps:
                self.arguments[action.provider_id] = action.bound_args
                self._end(action.provider_id, self._result(action, seen))
            elif action.provider_id and action.effect != "read":
                raise Halt(_unknown_step(action))

    def _result(self, action: Action, seen: Observation) -> Result:
        if seen.error is None:
            return Result("done", seen.output)
        name, writes = action.provider_id, action.effect != "read"
        result = Result("failed", None, seen.error, writes, writes and seen.write_outcome == "made")
        caught = self._graph.catches(name, result)
        if not (caught or self._graph.can_do_without(name)):
            raise Halt(seen.error)
        return replace(result, caught=caught)

    def _end(self, name: str, result: Result) -> None:
        self.results[name] = result
        for place in self._graph.dependants.get(name, ()):
            heappush(self._to_consider, place)

    def _look_ahead(self) -> None:
        ended = self.results
        self._reads = [each for each in self._reads if each.step.name not in ended]
        self._writes = [each for each in self._writes if each.step.name not in ended]
        while self._to_consider:
            step = self._graph.order[place := heappop(self._to_consider)]
            is_decided = step.name in ended or step.name in self.arguments
            if not is_decided and step.sources <= ended.keys():
                self._consider(place, step)

    def _consider(self, place: int, step: Step) -> None:
        try:
            args = self.arguments[step.name] = step.arguments(self.results)
        except Absent as absent:
            self._skipped[step.name] = absent.cause
            self._end(step.name, Result("skipped", error=absent.cause))
        else:
            ready = self._reads if step.tool.effect == "read" else self._writes
            insort(ready, _Ready(place, step, args))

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


def _unknown_step(action: Action) -> Error:
    message = (
        f"The run has called {action.tool} as the step {action.provider_id!r}, which this version "
        "of the workflow lacks. It stops, since it might repeat that call under a new name."
    )
    return make_error("flow", "internal", "WorkflowChanged", message)
