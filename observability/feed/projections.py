"""Users' own projections: a function over the events of all runs, with a durable cursor."""

import asyncio
import inspect
from collections.abc import Callable, Mapping
from contextlib import AbstractAsyncContextManager
from dataclasses import dataclass, field
from functools import partial
from typing import overload

from pydantic_core import to_json

from backtrail.engine.engine import Engine
from backtrail.engine.log.protocol import digest
from backtrail.engine.runtime.cursors import Cursor, Entry
from backtrail.errors import BacktrailError, InvalidInput
from backtrail.events import Json
from backtrail.events.values import storable
from backtrail.observability.feed.background import keeping_up
from backtrail.observability.feed.recorded import Recorded, Recorder, RunFilter
from backtrail.tools.secrets.masking import mask

MAX_STATE_BYTES = 500_000


class ProjectionFailed(BacktrailError):
    """A projection's own code raised. Its cursor stays before that event."""


@dataclass(frozen=True, eq=False)
class Projection:
    """A user's function that is called with each event of every run. See `projection`."""

    function: Callable[..., object]
    name: str
    reset: Callable[[], object] | None = None
    """Empties the function's output. It is called before the first event, and on a rebuild."""
    only: RunFilter = field(default_factory=RunFilter)
    keeps_state: bool = field(init=False)
    needs = ()

    def __post_init__(self) -> None:
        parameters = inspect.signature(self.function).parameters.values()
        wanted = sum(each.default is each.empty for each in parameters)
        if wanted not in (1, 2):
            raise InvalidInput(
                f"The projection {self.name} must take (recorded) or (recorded, state), "
                f"not {wanted} arguments."
            )
        object.__setattr__(self, "keeps_state", wanted == 2)

    async def catch_up(self, engine: Engine) -> int | None:
        """Handle all new events, and return how many. None if another process is doing so."""
        async with self._cursor(engine) as cursor:
            reader = _Reader(self, engine, cursor)
            return None if await cursor.catch_up(reader.handle) is None else reader.events

    async def rebuild(self, engine: Engine) -> int | None:
        """Start again from the first event, also if another process is following."""
        async with self._cursor(engine) as cursor:
            await cursor.reset()
        return await self.catch_up(engine)

    def following(self, engine: Engine) -> AbstractAsyncContextManager[None]:
        """Keep up in the background. Of all the processes that do, one works at a time."""
        cursor = self._cursor(engine)
        return keeping_up(cursor, _Reader(self, engine, cursor).handle)

    async def state(self, engine: Engine) -> dict[str, Json]:
        """Return the state as it was last stored, by any process."""
        _, record = await engine.backend.cursors.get(digest(self._cursor(engine).name))
        state: dict[str, Json] = storable(record["memo"].get("state", {})) if record else {}
        return state

    @property
    def cursor_name(self) -> str:
        """The name under which its place and state are stored."""
        return self.only.cursor(f"projection {self.name}")

    def _cursor(self, engine: Engine) -> Cursor:
        return Cursor(engine.backend, self.cursor_name)


@overload
def projection(
    function: Callable[..., object],
    /,
    *,
    name: str = "",
    reset: Callable[[], object] | None = None,
    tenant: str | None = None,
    metadata: Mapping[str, object] | None = None,
) -> Projection: ...
@overload
def projection(
    *,
    name: str = "",
    reset: Callable[[], object] | None = None,
    tenant: str | None = None,
    metadata: Mapping[str, object] | None = None,
) -> Callable[[Callable[..., object]], Projection]: ...
def projection(
    function: Callable[..., object] | None = None,
    /,
    *,
    name: str = "",
    reset: Callable[[], object] | None = None,
    tenant: str | None = None,
    metadata: Mapping[str, object] | None = None,
) -> Projection | Callable[[Callable[..., object]], Projection]:
    """Make a projection of a sync or async function of `(recorded)` or `(recorded, state)`.

    With `tenant` or `metadata`, it is given only the events of the runs that match.
    """
    if function is None:
        return partial(projection, name=name, reset=reset, tenant=tenant, metadata=metadata)
    return Projection(function, name or function.__name__, reset, RunFilter(tenant, metadata))


class _Reader:
    def __init__(self, projection: Projection, engine: Engine, cursor: Cursor) -> None:
        self._projection, self._cursor = projection, cursor
        self._recorder = Recorder(engine.log, projection.only)
        self._done: set[tuple[str, int]] = set()
        self.events = 0

    async def handle(self, batch: list[Entry]) -> None:
        projection, memo = self._projection, self._cursor.memo
        # Whoever holds the cursor resets, so no output is emptied behind a rebuild under way.
        if "state" not in memo:
            if projection.reset:
                await self._call(None, projection.reset)
            memo["state"] = {}
            self._done.clear()
            if not await self._cursor.save():
                return
        for recorded in await self._recorder.unpack(map(Entry.commit, batch)):
            if projection.keeps_state:
                await self._call(recorded, projection.function, recorded, memo["state"])
            elif (key := (recorded.run_id, recorded.position)) not in self._done:
                await self._call(recorded, projection.function, recorded)
                self._done.add(key)  # one event that keeps failing must not repeat its neighbours
            self.events += 1
            if self.events % 50 == 0:
                await asyncio.sleep(0)  # a worker may share this event loop
        self._done.clear()
        self._check(memo["state"])

    async def _call(
        self, at: Recorded | None, function: Callable[..., object], *args: object
    ) -> None:
        try:
            if inspect.isawaitable(result := function(*args)):
                await result
        except Exception as error:
            place = f"event {at.position} of run {at.run_id!r}" if at else "its reset"
            raise ProjectionFailed(
                f"The projection {self._projection.name} failed at {place}, and goes on from "
                f"there once it is fixed. {type(error).__name__}: {mask(str(error))}"
            ) from error

    def _check(self, state: dict[str, Json]) -> None:
        """Refuse a state that is too large, or that storing would change."""
        stored, name = storable(state), self._projection.name
        if stored != state:
            raise ProjectionFailed(
                f"The state of the projection {name} must be plain JSON: "
                "dicts with text keys, lists, text, numbers, booleans and None."
            )
        if (size := len(to_json(stored))) > MAX_STATE_BYTES:
            raise ProjectionFailed(
                f"The state of the projection {name} is {size:,} bytes, over the limit of "
                f"{MAX_STATE_BYTES:,}. Write to a database of your own instead."
            )
