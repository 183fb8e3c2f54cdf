"""A local copy of values in the key-value store, so that reading one takes no round trip."""

import asyncio
from collections import defaultdict
from collections.abc import Callable, Coroutine

from pydantic_core import from_json, to_json

from backtrail.engine.coordination.protocol import KeyValue, Signals
from backtrail.events import Json

CHANGED = "board"
_TRUSTED_SECONDS = 5.0  # bounds the harm of a lost signal

Spawn = Callable[[Coroutine[None, None, object]], None]


class KvCache:
    """Reads through the copy, and tells other processes of each change."""

    def __init__(
        self, kv: KeyValue, signals: Signals, clock: Callable[[], float], spawn: Spawn
    ) -> None:
        self._kv, self._signals, self._clock, self._spawn = kv, signals, clock, spawn
        self._known: dict[str, tuple[int, Json]] = {}
        self._fetched_at: dict[str, float] = {}
        self._locks: dict[str, asyncio.Lock] = defaultdict(asyncio.Lock)

    async def get(self, key: str) -> Json:
        if key not in self._known:
            await self._fetch(key)
        elif abs(self._clock() - self._fetched_at.get(key, 0)) > _TRUSTED_SECONDS:
            self._fetched_at[key] = self._clock()
            self._spawn(self._fetch(key))
        return self._known[key][1]

    async def update(self, key: str, change: Callable[[Json], Json]) -> bool:
        """Compare-and-set. False if `change` returned None, which leaves the value as it is."""
        async with self._locks[key]:
            while (value := change(await self.get(key))) is not None:
                if revision := await self._kv.put(key, value, self._known[key][0]):
                    self._learn(key, revision, value)
                    self._signals.send(CHANGED, to_json([key, revision, value]))
                    return True
                await self._fetch(key)
        return False

    def on_signal(self, data: bytes) -> None:
        self._learn(*from_json(data))

    async def _fetch(self, key: str) -> None:
        before = self._known.get(key)
        found = await self._kv.get(key)
        self._fetched_at[key] = self._clock()
        if self._known.get(key) is before:
            self._known[key] = found  # even at a lower revision: the value may have expired
        else:
            self._learn(key, *found)

    def _learn(self, key: str, revision: int, value: Json) -> None:
        if revision > self._known.get(key, (-1, None))[0]:
            self._known[key] = revision, value
