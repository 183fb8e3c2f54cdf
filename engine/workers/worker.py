"""A worker: it drives the submitted runs of its agents, beside any number of other workers."""

import asyncio
import logging
from collections import Counter
from collections.abc import Sequence
from contextlib import AsyncExitStack, suppress
from typing import Self

from faststream.nats import NatsBroker
from nats.aio.client import Client
from nats.aio.msg import Msg
from nats.errors import Error as NatsError

from backtrail.engine.agents.agent import Agent
from backtrail.engine.engine import Engine
from backtrail.engine.log.protocol import digest
from backtrail.engine.nats.consumers import ensure_consumers
from backtrail.engine.nats.requests import WAIT_FOR_SPACE, not_permitted
from backtrail.engine.nats.stream_log import JetStreamLog
from backtrail.engine.nats.streams import ensure_stream, queue_configs
from backtrail.engine.nats.wakeups import WakeUp
from backtrail.engine.runtime.interventions import NUDGE
from backtrail.engine.server.client import cancel_all, denied_subjects
from backtrail.engine.workers import queue_consumer, registry
from backtrail.engine.workers.queue_consumer import QueueConsumer, finish, put_off
from backtrail.engine.workers.relay import ensure_relay, relay
from backtrail.engine.workers.slots import Share, Slots
from backtrail.engine.workers.wakeup_handler import WakeUpHandler
from backtrail.errors import BacktrailError, InvalidInput, LostCommits, ServerError
from backtrail.tools.execution.threads import require_threads

logger = logging.getLogger("backtrail.worker")

REPAIR_EVERY = 30.0
_LONGEST_RETRY = 60.0


class Worker:
    """Drives the submitted runs of its agents, at most `concurrency` at once.

    `async with` serves in the background and drains on leaving. `run` serves until `drain`.
    """

    def __init__(
        self, engine: Engine, agents: Agent | Sequence[Agent], *, concurrency: int = 64
    ) -> None:
        require_threads(real=True)
        self.agents = _checked(agents)
        if not isinstance(concurrency, int) or concurrency < 1:
            raise InvalidInput(f"A worker's concurrency must be 1 or more, not {concurrency!r}.")
        log, server = engine.log, engine.backend.server
        if not (server and isinstance(log, JetStreamLog)):
            raise InvalidInput("A worker needs an engine on NATS. In memory, use `engine.run`.")
        self._services, self._log, self._server = engine.services, log, server
        self._slots = Slots(concurrency)
        self._wakeups = WakeUpHandler(self._services, log, self.agents, concurrency)
        self._queues = [
            (queue, digest(agent.name)) for agent in self.agents for queue in log.names.queues
        ]
        self._taken: dict[asyncio.Task[None], Msg | None] = {}
        self._ready, self._draining = asyncio.Event(), asyncio.Event()
        self._serving: asyncio.Task[None] | None = None
        self._loss_told = ""

    async def __aenter__(self) -> Self:
        self._serving = asyncio.create_task(self.run())
        self._serving.add_done_callback(lambda _: self._ready.set())
        try:
            await self._ready.wait()
        except asyncio.CancelledError:
            await cancel_all([self._serving])
            raise
        if self._serving.done():
            self._serving.result()
        return self

    async def __aexit__(self, *_: object) -> None:
        assert self._serving
        self.drain()
        await self._serving

    def drain(self) -> None:
        """Take no more runs. Calls under way finish, and their runs pass to other workers."""
        self._draining.set()
        self._wakeups.drain()

    async def run(self) -> None:
        """Serve until drained. Cancelling it also interrupts models and reads, but no write."""
        if self._draining.is_set() and self._ready.is_set():
            raise InvalidInput("This worker has been drained. Make a new one.")
        await self._declare()
        async with AsyncExitStack() as stack:
            nudges = self._services.signals.listen(NUDGE, self._wakeups.claims.on_nudge)
            await stack.enter_async_context(nudges)
            broker = self._server.broker(logger=None, apply_types=False, graceful_timeout=None)
            client = await broker.connect()
            stack.push_async_callback(client.close)  # `broker.stop` fails while the server is away
            stack.push_async_callback(lambda: cancel_all(self._taken))
            work = (
                self._serve(broker),
                self._report_progress(),
                self._repair(),
                _fail_when_refused(client, self._log.requester.client),
                *(relay(self._log.requester, stream) for stream in self._log.names.log_streams),
            )
            tasks = [asyncio.create_task(each) for each in work]
            stack.push_async_callback(lambda: cancel_all([*tasks, *self._taken]))
            # Only `_serve` can end without an error.
            done, _ = await asyncio.wait(tasks, return_when=asyncio.FIRST_COMPLETED)
            done.pop().result()

    async def _serve(self, broker: NatsBroker) -> None:
        # A consumer starts only one run in each round trip, so a large worker has several a queue.
        consumers = max(1, min(8, self._slots.size // (8 * len(self.agents))))
        for queue, name in self._queues * consumers:
            consumer = QueueConsumer(queue, name, self._slots, self._services.clock, self._start)
            consumer.subscribe(broker)
        registry.announce(broker, self._log.names)
        for agent in self.agents:
            definition = await self._services.definitions.store(agent, self._services.clock())
            registry.register(broker, self._log.names, agent.name, definition, self._on_referral)
        try:
            while not self._ready.is_set():
                try:
                    await broker.start()
                    self._ready.set()
                except NatsError:
                    await asyncio.sleep(0.1)
                    await self._declare()  # returns once the server is back
            names = ", ".join(agent.name for agent in self.agents)
            logger.info("Serving %s, up to %d runs at once.", names, self._slots.size)
            await self._draining.wait()
        finally:
            for subscriber in broker.subscribers:
                with suppress(NatsError):
                    await subscriber.stop()
        if self._taken:
            logger.info("Draining: waiting for the calls of %d runs.", len(self._taken))
            await asyncio.wait(self._taken)

    async def _declare(self) -> None:
        requester, replicas = self._log.requester, self._log.replicas
        configs = queue_configs(requester.names)
        await asyncio.gather(*(ensure_stream(requester, c, replicas) for c in configs))
        agents = [digest(agent.name) for agent in self.agents]
        for queue in requester.names.queues:
            wanted = {agent: {"filter_subject": queue.subject(agent)} for agent in agents}
            await ensure_consumers(requester, queue.stream, queue_consumer.ACK_WAIT, wanted)
        await asyncio.gather(*(ensure_relay(requester, s) for s in requester.names.log_streams))

    async def _repair(self) -> None:
        """Recreate queues and consumers that were deleted, or that a restored backup lacks."""
        while True:
            await asyncio.sleep(REPAIR_EVERY)
            try:
                await self._declare()
            except ServerError as error:
                logger.error("%s", error)

    async def _report_progress(self) -> None:
        """Delay redelivery, to spare other workers. Only the heartbeat keeps a run claimed."""
        while True:
            await asyncio.sleep(queue_consumer.ACK_WAIT / 3)
            with suppress(NatsError):
                for message in list(filter(None, self._taken.values())):
                    await message.in_progress()

    def _on_referral(self, wake_up: WakeUp) -> None:
        """Start a referred run if there is room. Its wake-up stays queued either way."""
        if self._slots.take_now():
            self._start(wake_up, None)

    def _start(self, wake_up: WakeUp, message: Msg | None) -> None:
        task = asyncio.create_task(self._handle(wake_up, message))
        self._taken[task] = message
        task.add_done_callback(self._taken.pop)

    async def _handle(self, wake_up: WakeUp, message: Msg | None) -> None:
        WAIT_FOR_SPACE.set(True)  # giving up would leave a finished write in doubt
        share, tries = Share(self._slots), message.metadata.num_delivered if message else 1
        try:
            again = await self._wakeups.handle(wake_up, share, tries)
        except LostCommits as loss:
            again = queue_consumer.ACK_WAIT
            if str(loss) != self._loss_told:
                self._loss_told = str(loss)
                logger.error("%s", loss)
        except Exception as error:
            # Never dropped: a restored backup or a newer release may be able to read the run.
            again = min(2.0 ** min(tries, 10), _LONGEST_RETRY)
            logger.error(
                "The run on %s cannot go on, and is tried again in %g s. %s",
                self._log.names.locate_digest(wake_up.run)[1],
                again,
                error,
                exc_info=not isinstance(error, BacktrailError),
            )
        finally:
            share.shrink(0)
        if message:
            await (finish(message) if again is None else put_off(message, again))


def _checked(given: Agent | Sequence[Agent]) -> list[Agent]:
    agents = list(given) if isinstance(given, Sequence) else [given]
    if not (agents and all(isinstance(agent, Agent) for agent in agents)):
        raise InvalidInput(f"A worker needs an Agent or a list of them, not {given!r:.80}.")
    agents = list(dict.fromkeys(member for agent in agents for member in agent.family))
    if twice := [name for name, n in Counter(agent.name for agent in agents).items() if n > 1]:
        raise InvalidInput(f"A worker was given more than one agent named {twice[0]!r}.")
    return agents


async def _fail_when_refused(*clients: Client) -> None:
    """Raise once a client is closed, or may not pull or acknowledge. An outage is waited out."""
    began = asyncio.get_running_loop().time()
    while True:
        await asyncio.sleep(queue_consumer.ACK_WAIT / 3)
        for client in clients:
            if client.is_closed:
                raise ServerError(f"NATS closed the worker's connection: {client.last_error}.")
            for subject in denied_subjects(client, began):
                if subject.startswith("$js.ack.") or ".consumer.msg.next." in subject:
                    raise not_permitted(f"publish to {subject} (shown in lower case)")
