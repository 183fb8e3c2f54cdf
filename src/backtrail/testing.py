"""For tests of your own agents: no server, no model and no waiting."""

import asyncio
import warnings
from collections.abc import AsyncIterator, Awaitable, Callable, Collection, Coroutine, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import asynccontextmanager, suppress
from datetime import UTC, datetime
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import TypeAlias, TypeVar, Unpack

from backtrail.engine.agents.agent import Agent
from backtrail.engine.agents.loader import load_agent, load_agents
from backtrail.engine.engine import Engine
from backtrail.engine.evals.evals import Evals
from backtrail.engine.evals.evaluation import Evaluation
from backtrail.engine.evals.options import Options
from backtrail.engine.models.reply import Call, Reply
from backtrail.engine.replay.current_code import CurrentCode
from backtrail.engine.replay.fixtures import Fixture
from backtrail.engine.replay.recording import Recording
from backtrail.engine.replay.replaying import replay, retest
from backtrail.engine.replay.results import INSTRUCTIONS_CHANGED, USE_EVAL, Replay
from backtrail.engine.runtime.backend import Backend
from backtrail.errors import InvalidInput
from backtrail.events import Thought
from backtrail.projections.run.state import RunState
from backtrail.tools.execution.durations import Seconds, seconds
from backtrail.tools.secrets import masking

__all__ = ["Clock", "ScriptedModel", "assert_eval", "assert_fixed", "assert_same", "memory_engine"]

_T = TypeVar("_T")
Turn: TypeAlias = Reply | Call | Sequence[Call] | str | Exception


class ScriptedModel:
    """Gives its turns in order: text is an answer, calls are a step, an exception is raised.

    Its place follows from the run, so one script serves many runs, and resumed ones.
    """

    def __init__(self, *turns: Turn) -> None:
        self.turns = turns
        self.seen: list[RunState] = []
        """The run as it stood at each call."""

    async def __call__(self, run: RunState) -> Reply:
        self.seen.append(run)
        taken = sum(map(_turns_taken, (*run.earlier, run)))
        if taken >= len(self.turns):
            raise InvalidInput(f"the script has {len(self.turns)} turns, and the run wants another")
        match turn := self.turns[taken]:
            case Exception():
                raise turn
            case Reply():
                return turn
            case str():
                return Reply(answer=turn)
        return Reply(calls=[turn] if isinstance(turn, Call) else turn)


def _turns_taken(run: RunState) -> int:
    remarks = (*(remark for step in run.steps for remark in step.before), *run.said)
    return len(run.steps) + sum(isinstance(remark, Thought) for remark in remarks)


class Clock:
    """A clock that stands still until it is moved."""

    def __init__(self, start: datetime | None = None) -> None:
        self.now = (start or datetime.now(UTC)).timestamp()

    def __call__(self) -> float:
        return self.now

    def advance(self, by: Seconds) -> None:
        """Move the clock forward."""
        if not seconds(by) >= 0:
            raise InvalidInput(f"A clock only moves forward, not by {by!r}.")
        self.now += seconds(by)


@asynccontextmanager
async def memory_engine(clock: Clock | None = None) -> AsyncIterator[Engine]:
    """Open a real engine on a log in memory. It moves the clock instead of waiting for a retry."""
    with TemporaryDirectory(prefix="backtrail-") as home:
        clock = clock or Clock()
        backend = Backend(clock=clock, skip_to=lambda at: setattr(clock, "now", max(at, clock())))
        async with Engine(home, backend=backend) as engine:
            yield engine


def assert_same(
    fixture: str | Path,
    agent: Agent | str,
    *,
    tools: Collection[str] = (),
    model: bool = False,
    strict: bool = False,
) -> None:
    """Fail if today's code does anything else than the pinned run did.

    Reworded instructions alone only warn, unless it is `strict`: it takes an eval to judge them.
    `agent` may be `module:name`, or `file.py:name` with the file's path from the fixture's folder.
    """
    __tracebackhide__ = True
    result = _replayed(replay, Path(fixture), agent, tools, model)
    if any(strict or each.summary != INSTRUCTIONS_CHANGED for each in result.divergences):
        raise AssertionError(str(result))
    if result.divergences:
        print(result)
        with suppress(UserWarning):  # where warnings are errors, this is still no failure
            warnings.warn(f"Run {result.run}: {INSTRUCTIONS_CHANGED}. {USE_EVAL}", stacklevel=2)


def assert_fixed(
    fixture: str | Path, agent: Agent | str, *, tools: Collection[str] = (), model: bool = False
) -> None:
    """Pass once the step that failed in the pinned run passes.

    If the agent has changed so that the record cannot tell, the test is skipped with the reason.
    """
    __tracebackhide__ = True
    result = _replayed(retest, Path(fixture), agent, tools, model)
    if result.finding == "unverified":
        from unittest import SkipTest

        raise SkipTest(str(result))
    if not result.cured:
        raise AssertionError(str(result))
    print(result)


def assert_eval(
    folder: str | Path, app: Agent | Sequence[Agent] | str, **options: Unpack[Options]
) -> Evaluation:
    """Run the agent's live model over a saved data set, and fail where `backtrail eval` would.

    The options are those of `Debugger.evaluate`.
    """
    __tracebackhide__ = True
    agents = load_agents(app) if isinstance(app, str) else app
    options["dataset"] = folder
    result = _in_own_loop(Evals().run(agents, **options))
    if not result.ok:
        raise AssertionError(str(result))
    return result


def _replayed(
    how: Callable[[Recording, CurrentCode], Awaitable[Replay]],
    fixture: Path,
    agent: Agent | str,
    tools: Collection[str],
    model: bool,
) -> Replay:
    masking.refresh()
    recording = Fixture.read(fixture).recording()
    if isinstance(agent, str):
        in_file = agent.rpartition(":")[0].endswith(".py")
        agent = load_agent(str(fixture.parent / agent) if in_file else agent, recording.start.agent)
    today = CurrentCode(agent, tools, model)

    async def work() -> Replay:
        return await how(recording, today)

    return _in_own_loop(work())


def _in_own_loop(work: Coroutine[None, None, _T]) -> _T:
    with ThreadPoolExecutor(1) as thread:  # the caller may be inside an event loop
        return thread.submit(asyncio.run, work).result()
