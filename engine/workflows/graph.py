"""The shape of a workflow, checked once when it is defined."""

from collections import Counter, defaultdict
from collections.abc import Sequence
from graphlib import CycleError, TopologicalSorter

from backtrail.engine.workflows.steps import Step
from backtrail.engine.workflows.values import INPUT, Link, Result, links
from backtrail.errors import InvalidInput
from backtrail.tools.tool import Tool

MAX_STEPS = 1000


class Graph:
    """A workflow's steps in order of dependency. It refuses cycles and unknown names."""

    def __init__(self, steps: Sequence[Step], answer: object) -> None:
        if not 0 < len(steps) <= MAX_STEPS:
            raise InvalidInput(f"A workflow has 1 to {MAX_STEPS:,} steps, not {len(steps):,}.")
        for step in steps:
            if not isinstance(step, Step):
                raise InvalidInput(f"Expected a Step, but found {step!r:.80}.")
        if twice := [name for name, n in Counter(step.name for step in steps).items() if n > 1]:
            raise InvalidInput(f"More than one step is named {twice[0]!r}.")
        self.steps = {step.name: step for step in steps}
        self.answer = answer
        self._uses: dict[str, list[Link]] = defaultdict(list)
        users = [(f"Step {step.name!r}", step.links) for step in steps]
        for user, used in (*users, ("The answer", tuple(links(answer)))):
            for link in used:
                if link.source != INPUT and link.source not in self.steps:
                    raise InvalidInput(
                        f"{user} depends on {link.source!r}, which is no step. "
                        f"The names are: {', '.join([INPUT, *self.steps][:50])}."
                    )
                self._uses[link.source].append(link)
        data = [answer, *([step.when, step.args] for step in steps)]
        self.read_outputs = {link.source for link in links(data) if link.strength != "error"}
        """The steps whose output is used, and not only waited for."""
        self.order = self._sorted()
        self.dependants: dict[str, list[int]] = defaultdict(list)
        """For each step, the places in `order` of those that mention it."""
        for place, step in enumerate(self.order):
            for source in step.sources:
                self.dependants[source].append(place)

    def tools(self) -> list[Tool]:
        found: dict[str, Tool] = {}
        for step in self.steps.values():
            if found.setdefault(step.tool.name, step.tool) is not step.tool:
                raise InvalidInput(
                    f"Step {step.name!r} and an earlier one run different things named "
                    f"{step.tool.name}. A function or an agent takes its step's name: change it."
                )
        return list(found.values())

    def catches(self, name: str, result: Result) -> bool:
        return any(link.catches(result) for link in self._uses.get(name, ()))

    def can_do_without(self, name: str) -> bool:
        strengths = {link.strength for link in self._uses.get(name, ())}
        return self.steps[name].optional or ("weak" in strengths and "strong" not in strengths)

    def _sorted(self) -> list[Step]:
        """Dependencies first, and otherwise as listed."""
        sources = {
            name: [link.source for link in step.links if link.source != INPUT]
            for name, step in self.steps.items()
        }
        place = {name: index for index, name in enumerate(self.steps)}
        rank: dict[str, tuple[int, int]] = {}
        try:
            for index, name in enumerate(TopologicalSorter(sources).static_order()):
                latest = max((rank[source][0] for source in sources[name]), default=0)
                rank[name] = max(place[name], latest), index
        except CycleError as error:
            raise InvalidInput(
                f"These steps wait for each other: {' -> '.join(error.args[1])}. "
                "Remove one of the dependencies."
            ) from None
        return [self.steps[name] for name in sorted(rank, key=rank.__getitem__)]
