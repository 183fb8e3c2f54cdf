"""What a process sees of NATS: the in-memory backend, behind a network that fails."""

import asyncio
from contextlib import nullcontext
from functools import partial

from backtrail.engine.coordination.memory import MemoryKeyValue
from backtrail.engine.log.memory import MemoryLog
from backtrail.engine.log.protocol import Conflict
from backtrail.engine.runtime.backend import Backend
from backtrail.errors import ServerError
from backtrail.events import START


class Disconnected(ServerError):
    """The request failed, and may have landed or may land yet."""


def at_once(coroutine):
    """The result of a coroutine that never waits."""
    try:
        coroutine.send(None)
    except StopIteration as finished:
        return finished.value
    raise AssertionError(f"{coroutine} waited")


def deliver(future, result):
    if not future.done():
        (future.set_exception if isinstance(result, Exception) else future.set_result)(result)


class Network:
    def __init__(self, scheduler, faults, history, on_commit):
        self.scheduler, self.faults, self.on_commit = scheduler, faults, on_commit
        self.history = history
        self.log, self.kv = MemoryLog(), MemoryKeyValue()
        self.listeners, self.announced = [], {}
        self._back_at = 0.0

    def backend(self, process):
        peers = _Peers(self, process)
        return Backend(_Log(self, process), peers, peers, _Board(self, process), process.time)

    def request(self, process, serve, there=0.0, back=0.0):
        """A request that was sent is served, whatever becomes of its sender."""
        scheduler, answer = self.scheduler, process.create_future()

        def arrive():
            if scheduler.now < self._back_at:
                scheduler.later(self._back_at - scheduler.now + self.faults.moment(), arrive)
                return
            try:
                result = serve()
            except Conflict:
                result = Conflict()
            scheduler.later(back + self.faults.moment(), deliver, answer, result)

        if self.faults.strikes("outage"):
            self._back_at = scheduler.now + self.faults.age()
        scheduler.later(there + self.faults.moment(), arrive)
        return answer


class _Client:
    def __init__(self, network, process):
        self._network, self._process, self._faults = network, process, network.faults
        self._request = partial(network.request, process)


class _Log(_Client):
    async def append(self, journal, after, events, wake=None):
        network, faults = self._network, self._faults

        def serve():
            end = at_once(network.log.append(journal, after, events, wake))
            network.on_commit(self._process.name, journal, wake)
            return end

        # The real log asks again until it knows, so a lost ack reaches the engine as a late one.
        answer = self._request(
            serve,
            there=faults.age() if faults.strikes("late append") else 0.0,
            back=faults.age() if faults.strikes("lost ack") else 0.0,
        )
        if self._disconnects():
            network.scheduler.later(faults.moment(), deliver, answer, Disconnected())
        return await answer

    async def read(self, journal, after=START):
        if self._disconnects():
            raise Disconnected
        return await self._request(lambda: at_once(self._network.log.read(journal, after)))

    async def refuse_after_loss(self, starting=None):
        pass

    def _disconnects(self):
        if struck := self._faults.strikes("disconnect"):
            self._network.history.note(f"{self._process.name} is disconnected")
            self._network.history.cut_off.add(self._process.name)
        return struck


class _Board(_Client):
    async def get(self, key):
        return await self._request(lambda: at_once(self._network.kv.get(key)))

    async def put(self, key, value, revision=None):
        return await self._request(lambda: at_once(self._network.kv.put(key, value, revision)))


class _Peers(_Client):
    """Signals and presence."""

    def send(self, topic, data):
        for wanted, process, receive in self._network.listeners:
            if wanted == topic and not (process.dead or self._faults.strikes("lost signal")):
                process.call_later(self._faults.moment(), receive, data)

    def listen(self, topic, receive):
        self._network.listeners.append((topic, self._process, receive))
        return nullcontext()

    async def announce(self, process, holds):
        self._network.announced[process] = self._process, holds

    async def holds(self, claim):
        holder, holds = self._network.announced[claim.partition(".")[0]]
        wrong = self._faults.strikes("wrong presence")
        silent = not wrong and (holder.dead or holder.frozen)
        await asyncio.sleep(1 if silent else self._faults.moment())
        return wrong != (not (holder.dead or holder.frozen) and holds(claim))
