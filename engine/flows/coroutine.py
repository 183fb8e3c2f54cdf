"""One run's flow while it is in memory: its task, and everything that it waits for."""

import asyncio
from collections import Counter
from collections.abc import Awaitable, Callable, Hashable, Iterator, Sequence
from contextlib import suppress
from contextvars import Context
from itertools import chain, takewhile
from time import time
from typing import Any, NoReturn, TypeAlias, TypeVar, get_args

from backtrail.engine.flows.failures import noted_error
from backtrail.engine.flows.record import AwaitedAnswer, AwaitedCall, AwaitedWork, Perform
from backtrail.engine.models.reply import Call, Reply
from backtrail.events import Json, Observation
from backtrail.events.values import as_text, storable
from backtrail.projections.run.state import RunState

Awaited: TypeAlias = AwaitedCall | AwaitedWork | AwaitedAnswer
Body: TypeAlias = Callable[["Coroutine"], Awaitable[object]]
_T = TypeVar("_T")

_QUIET_ITERATIONS = 10
"""Of the event loop. A result takes two to pass through each level of `gather`."""
_SECONDS_TO_UNWIND = 5.0


class Coroutine:
    """Runs a flow's body. The body awaits through it, and an `Execution` gives the answers."""

    def __init__(self, body: Body, run: RunState, deps: Any, context: Context) -> None:
        self.run, self.deps = run, deps
        """Only what is fixed at a run's start, such as its input, may decide the flow's way."""
        self.clock: Callable[[], float] = time
        self.on_text: Callable[[str], None] = lambda text: None
        self.replaying = False
        self.refuse: Callable[[str], Exception] | None = None
        """Set while a replay is offline. It makes the error for a request that is not on record."""
        self.messages: list[str] = []
        """What people have sent, and the flow has not taken yet."""
        self.expected: Sequence[str] = ()
        """The ids of the calls that the latest model reply asked for, which belong in one step."""
        self.asides: list[Reply] = []
        """Replies that the flow does not await, as of an agent inside a tool. Each gets a turn."""
        self._awaited: dict[type, dict[Any, None]] = {kind: {} for kind in get_args(Awaited)}
        self._requests, self._closed = 0, False
        self._keys: Counter[str] = Counter()
        self._results: dict[Hashable, asyncio.Future[Observation]] = {}
        self._news = asyncio.Event()
        self.task = asyncio.create_task(self._main(body), context=context)
        self.task.add_done_callback(self.wake)

    async def call(
        self, call: Call, perform: Perform | None = None, scope: Hashable = None
    ) -> Observation:
        """Make a call, and return its final Observation.

        Within one `scope`, a write with the same id is a framework's retry, and gets the first
        result again unless that says that nothing happened.
        """
        call.args = storable(call.args)
        awaited = AwaitedCall(call, perform)
        if scope is not None:
            same = scope, call.tool, call.id, as_text(call.args)
            if (first := self._results.get(same)) and _stands(first):
                return first.result()
            self._results[same] = awaited.result  # not the call, which holds its framework's state
        return await self._await(awaited, awaited.result)

    async def record(
        self,
        key: str,
        work: Callable[[], Awaitable[object]],
        asks_model: bool = False,
        ends_turn: bool = False,
    ) -> Json:
        """Do some work once, and return its result as JSON. `key` finds it in the log again."""
        self._keys[key] += 1
        number = self._keys[key]
        key = key if number == 1 else f"{key} #{number}"
        awaited = AwaitedWork(key, work, asks_model, ends_turn)
        try:
            note = await self._await(awaited, awaited.result)
        finally:
            if awaited.task:
                awaited.task.cancel()
        if isinstance(note, Exception):
            raise note
        if "error" in note:
            raise noted_error(note)
        return storable(note["value"])  # a copy, since the flow may change it

    async def answer(self, value: object) -> None:
        """Give an answer. This returns only if a message has come, so that the run goes on."""
        awaited = AwaitedAnswer(value)
        await self._await(awaited, awaited.result)

    def waiting(self, kind: type[_T]) -> list[_T]:
        """Return what the flow waits for of one kind, in the order asked."""
        return list(self._waiting(kind))

    def first(self, kind: type[_T], fits: Callable[[_T], bool] = lambda _: True) -> _T | None:
        """Return the first such thing that fits."""
        return next(filter(fits, self._waiting(kind)), None)

    def unstarted(self) -> list[AwaitedWork]:
        """Return the work that has no task yet. All of it starts together, so it is the latest."""
        latest = takewhile(lambda work: not work.task, reversed(self._awaited[AwaitedWork]))
        return [work for work in latest if not work.result.done()][::-1]

    def _waiting(self, kind: type[_T]) -> Iterator[_T]:
        kinds = (some for each, some in self._awaited.items() if issubclass(each, kind))
        return (each for each in chain(*kinds) if not each.result.done())

    def wake(self, _: object = None) -> None:
        """End the current wait for `news`."""
        self._news.set()

    async def news(self, seconds: float | None = None) -> bool:
        """Wait until the flow asks for something, or ends. Return False if the time ran out."""
        self._news.clear()
        with suppress(TimeoutError):
            async with asyncio.timeout(seconds):
                await self._news.wait()
        return self._news.is_set()

    async def settle(self) -> None:
        """Let the flow's tasks run until they have stopped asking for more."""
        quiet = 0
        while quiet < _QUIET_ITERATIONS:
            before = self._requests
            await asyncio.sleep(0)
            quiet = quiet + 1 if self._requests == before else 0

    async def close(self) -> None:
        """Unwind the flow. Whatever its `finally` blocks await of the engine is cancelled too."""
        self._closed = True
        self.task.cancel()
        for each in chain(*self._awaited.values()):
            each.result.cancel()
        await asyncio.wait([self.task], timeout=_SECONDS_TO_UNWIND)
        with suppress(Exception, asyncio.CancelledError):
            self.task.exception()  # until it is taken, the task holds every frame of the flow

    async def _main(self, body: Body) -> NoReturn:
        try:
            value = await body(self)
        except SystemExit as error:  # it would stop the event loop
            raise RuntimeError(f"the flow raised {error!r}") from error
        while True:
            await self.answer(value)

    async def _await(self, awaited: Awaited, result: "asyncio.Future[_T]") -> _T:
        if self._closed:
            raise asyncio.CancelledError
        self._awaited[type(awaited)][awaited] = None
        self._requests += 1
        self.wake()
        try:
            return await result
        finally:
            del self._awaited[type(awaited)][awaited]


def _stands(first: "asyncio.Future[Observation]") -> bool:
    return first.done() and not first.cancelled() and first.result().write_outcome != "not_made"
