"""What a user can ask of an eval, and the variants of the agent that follow from it."""

import inspect
import re
from collections.abc import Callable, Collection, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from itertools import product
from pathlib import Path
from typing import TypeAlias

from backtrail.engine.agents.agent import Agent
from backtrail.engine.engine import Run, id_of
from backtrail.engine.evals.results import Estimate
from backtrail.engine.log.protocol import digest
from backtrail.engine.models.protocol import Provider
from backtrail.engine.models.reply import Model
from backtrail.engine.models.resolve import resolve_model
from backtrail.errors import InvalidInput
from backtrail.events import Fork
from backtrail.projections.report.period import Scope
from backtrail.projections.run.state import RunState
from backtrail.tools.execution.durations import is_positive

AnyModel: TypeAlias = Model | Provider | str

_ID = re.compile(r"[A-Za-z0-9][\w.-]{0,63}", re.ASCII)
_MOST = {"trials": 100, "concurrency": 1_000, "sample": 1_000_000}


class Choice(Scope, total=False):
    """Which recorded runs are the cases. With nothing set, it is all of them."""

    runs: Sequence[Run] | None
    mode: str | None
    sample: int | None
    seed: int


class Options(Choice, total=False):
    """The keywords of `Debugger.evaluate`. docs/fix/evals.md describes them."""

    dataset: str | Path | None
    instructions: str | Sequence[str] | None
    model: AnyModel | Sequence[AnyModel] | None
    trials: int
    live: Collection[str] | bool
    from_start: bool
    judge: AnyModel | None
    budget: float | None
    concurrency: int
    id: str | None
    on_estimate: Callable[[Estimate], object] | None


@dataclass(eq=False)
class Variant:
    """One change to try. None leaves that part as the agent has it."""

    name: str
    instructions: str | None
    model: Model | Provider | None
    model_name: str | None = None
    """As the user wrote it."""
    _agents: dict[Agent, Agent] = field(default_factory=dict)

    def of(self, agent: Agent) -> Agent:
        """Return the agent with this change."""
        if agent not in self._agents:
            self._agents[agent] = self._changed(agent)
        return self._agents[agent]

    def _changed(self, agent: Agent) -> Agent:
        if agent.program:  # it makes its own requests, so it takes a name
            if self.model is not None and not self.model_name:
                raise InvalidInput(
                    f"{agent.name} makes its own requests, so it takes a model only by name."
                )
            edits = Fork(parent="", step=1, instructions=self.instructions, model=self.model_name)
            return agent.in_fork(edits)
        if self.model is not None:  # a fallback would answer in its place, and be graded
            agent = replace(agent, model=self.model, fallback_models=())
        if self.instructions is not None:
            # A model function gets no prompt, and finds them in `run.instructions`.
            given = self._instruct if agent.model_functions else self.instructions
            agent = replace(agent, instructions=given)
        return agent

    async def _instruct(self, run: RunState) -> str:
        return self.instructions or ""


def validate(options: Options) -> None:
    """Refuse options that make no sense, before anything is read or paid for."""
    given: dict[str, object] = {**options}
    if unknown := given.keys() - Options.__optional_keys__:
        raise TypeError(f"unexpected keyword argument {min(unknown)!r}")
    for name, most in _MOST.items():
        value = given.get(name)
        if value is not None and not (isinstance(value, int) and 1 <= value <= most):
            raise InvalidInput(f"Expected {name} from 1 to {most:,}, but found {value!r}.")
    if (budget := options.get("budget")) is not None and not is_positive(budget):
        raise InvalidInput(f"Expected a budget of more than 0 dollars, but found {budget!r}.")
    if (own := options.get("id")) is not None and not _ID.fullmatch(own):
        raise InvalidInput(f"An eval's id is 1 to 64 letters, digits, _, . or -, not {own!r:.80}.")
    if judge := options.get("judge"):
        resolve_model(judge)
    if isinstance(options.get("runs"), str):
        raise InvalidInput("`runs` takes a list of ids, as in runs=[run.id].")


def variants(options: Options) -> list[Variant]:
    """Return each of the instructions with each of the models."""
    text, model = options.get("instructions"), options.get("model")
    texts = [text] if isinstance(text, str) else list(text or ())
    listed = model if isinstance(model, list | tuple) else [] if model is None else [model]
    models = [resolve_model(each) for each in listed]  # type: ignore[arg-type]
    named_texts: list[tuple[str, str | None]] = [
        (f"instructions {number}" if len(texts) > 1 else "new instructions", each)
        for number, each in enumerate(texts, 1)
    ]
    named_models: list[tuple[str, Model | Provider | None, str | None]] = [
        (_name(each), each, given if isinstance(given, str) else None)
        for each, given in zip(models, listed, strict=True)
    ]
    return [
        Variant(", ".join(filter(None, (a[0], b[0]))) or "today's agent", a[1], *b[1:])
        for a, b in product(named_texts or [("", None)], named_models or [("", None, None)])
    ]


def live_reads(agents: Sequence[Agent], live: Collection[str] | bool) -> frozenset[str]:
    """Return the names of the reads that may run where the record has no answer."""
    tools = [tool for agent in _members(agents) for tool in agent.tools]
    # Nobody is there to approve a read, and one name may be a write in another agent.
    barred = {tool.name for tool in tools if tool.effect != "read" or tool.approve}
    reads = frozenset(tool.name for tool in tools) - barred
    if isinstance(live, bool):
        return reads if live else frozenset()
    named = frozenset([live] if isinstance(live, str) else live)
    if others := sorted(named - reads):
        raise InvalidInput(
            f"{others[0]!r} cannot go live: only a read that needs no approval can. "
            f"Those are: {', '.join(sorted(reads)) or 'none'}."
        )
    return named


def key_of(agents: Sequence[Agent], changes: Sequence[Variant], options: Options) -> str:
    """Hash what decides an eval's runs, so that only the same eval is ever resumed."""
    ignored = "runs", "model", "live", "judge", "budget", "concurrency", "id", "on_estimate"
    parts: list[object] = [(k, v) for k, v in sorted(options.items()) if v and k not in ignored]
    parts += sorted(live_reads(agents, options.get("live", False)))
    parts += map(id_of, options.get("runs") or ())
    parts += filter(None, (change.model_name for change in changes))
    for agent in _members([change.of(each) for change in changes for each in agents]):
        parts += agent.name, agent.version, agent.limits, agent.definition.model_dump_json()
        parts += map(_source, (agent.instructions, *agent.models))
    return digest(repr(parts))


def _members(agents: Sequence[Agent]) -> Iterator[Agent]:
    return (member for agent in agents for kin in agent.family for member in kin.team.values())


def _name(model: Model | Provider) -> str:
    if isinstance(model, Provider):
        return model.name
    return str(getattr(model, "__name__", type(model).__name__))


def _source(code: object) -> str:
    if inspect.isfunction(code):
        with suppress(OSError):
            return inspect.getsource(code)
    return type(code).__qualname__
