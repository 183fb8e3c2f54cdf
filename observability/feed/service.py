"""The feed, commands and triggers of one process, on one FastStream broker."""

import asyncio
import logging
from collections import Counter
from collections.abc import Mapping, Sequence
from contextlib import AsyncExitStack, suppress
from typing import Any, Self, TypeAlias

from faststream.nats import NatsBroker
from nats.aio.client import Client
from nats.errors import Error as NatsError

from backtrail.engine.agents.agent import Agent
from backtrail.engine.engine import Engine
from backtrail.engine.nats.stream_log import JetStreamLog
from backtrail.engine.runtime.cursors import Cursor
from backtrail.engine.server.client import cancel_all, flush
from backtrail.errors import InvalidInput, ServerError
from backtrail.observability.feed.background import LAST_PASS_SECONDS, keeping_up
from backtrail.observability.feed.commands import Commands
from backtrail.observability.feed.mailbox import Mailbox, sweep
from backtrail.observability.feed.publisher import Publisher
from backtrail.observability.feed.recorded import RunFilter
from backtrail.observability.feed.schedules import Schedule, running_schedules
from backtrail.observability.feed.subjects import covers
from backtrail.observability.feed.triggers import Trigger

logger = logging.getLogger("backtrail.feed")

Part: TypeAlias = Agent[Any, Any] | Trigger | Schedule

CURSOR = "feed"
_TIDY_EVERY = 2.0


class Feed:
    """Publishes events, takes commands and runs triggers and schedules, in `async with`.

    `parts` are the agents that commands may start, triggers and schedules. A `Worker` drives
    their runs. Any number of feeds may run, in any processes.
    """

    def __init__(
        self,
        engine: Engine,
        parts: Part | Sequence[Part] = (),
        *,
        events: bool = True,
        commands: bool = True,
        backlog: bool = True,
        tenant: str | None = None,
        metadata: Mapping[str, object] | None = None,
    ) -> None:
        """Without `backlog`, a feed that has never run leaves out what the log already holds.

        With `tenant` or `metadata`, it publishes only the events of the runs that match.
        """
        log, server = engine.log, engine.backend.server
        if not (server and isinstance(log, JetStreamLog)):
            raise InvalidInput("The feed needs an engine on NATS, not one in memory.")
        self._engine, self._log, self._server = engine, log, server
        self._events, self._commands = events, commands
        self._only = only = RunFilter(tenant, metadata)
        self._cursor = Cursor(
            engine.backend, only.cursor(CURSOR), "beginning" if backlog else "now"
        )
        self._parts = parts = list(parts) if isinstance(parts, Sequence) else [parts]
        self._agents, triggers = _agents_and_triggers(parts)
        self._mailboxes = [Mailbox(engine, log, trigger) for trigger in triggers]
        self._stack = AsyncExitStack()

    async def __aenter__(self) -> Self:
        async with AsyncExitStack() as stack:
            broker = self._server.broker(logger=None, apply_types=False, graceful_timeout=5)
            client = await broker.connect()
            stack.push_async_callback(client.close)  # `broker.stop` fails while the server is away
            identity = await self._log.identity()
            publisher = Publisher(self._log, identity, self._only) if self._events else None
            await self._declare(publisher)
            for mailbox in self._mailboxes:
                mailbox.subscribe(broker)
            if self._commands:
                Commands(self._engine, self._log.requester, self._agents).subscribe(broker)
            stack.push_async_callback(self._stop, broker, client)
            stack.push_async_callback(cancel_all, [asyncio.create_task(self._maintain(publisher))])
            if publisher:
                await stack.enter_async_context(keeping_up(self._cursor, publisher.publish))
            await broker.start()
            await flush(client)
            await stack.enter_async_context(running_schedules(self._engine, self._parts))
            self._stack = stack.pop_all()
        return self

    async def __aexit__(self, *_: object) -> None:
        await self._stack.aclose()

    async def _stop(self, broker: NatsBroker, client: Client) -> None:
        await asyncio.gather(*(each.stop() for each in broker.subscribers), return_exceptions=True)
        with suppress(TimeoutError, ServerError, NatsError):
            async with asyncio.timeout(LAST_PASS_SECONDS):
                await flush(client)
                await self._sweep()

    async def _declare(self, publisher: Publisher | None) -> None:
        for mailbox in self._mailboxes:
            await mailbox.declare()
        if publisher:
            await publisher.declare()

    async def _maintain(self, publisher: Publisher | None) -> None:
        trouble = ""
        while True:
            await asyncio.sleep(_TIDY_EVERY)
            try:
                await self._declare(publisher)  # a stream or a consumer may have been deleted
                await self._sweep()
                trouble = ""
            except ServerError as error:
                if str(error) != trouble:
                    logger.error("%s", error)
                trouble = str(error)

    async def _sweep(self) -> None:
        for stream in {mailbox.stream for mailbox in self._mailboxes if mailbox.is_ours}:
            await sweep(self._log.requester, stream)


def _agents_and_triggers(parts: Sequence[Part]) -> tuple[list[Agent], list[Trigger]]:
    if not all(isinstance(part, Agent | Trigger | Schedule) for part in parts):
        raise InvalidInput(f"The feed takes agents, triggers and schedules, not {parts!r:.80}.")
    agents = list(dict.fromkeys(part if isinstance(part, Agent) else part.agent for part in parts))
    if twice := [name for name, n in Counter(agent.name for agent in agents).items() if n > 1]:
        raise InvalidInput(f"The feed was given more than one agent named {twice[0]!r}.")
    triggers = [part for part in parts if isinstance(part, Trigger)]
    counts = Counter((trigger.subject, trigger.agent.name) for trigger in triggers)
    if repeated := [pair for pair, n in counts.items() if n > 1]:
        raise InvalidInput(
            "Two triggers on {!r} start the agent {!r}. Keep one.".format(*repeated[0])
        )
    # The widest first: a stream made for `orders.*` can serve `orders.new`, but not the reverse.
    subjects = [trigger.subject for trigger in triggers]
    triggers.sort(key=lambda one: not one.create_stream)
    triggers.sort(key=lambda one: -sum(covers(one.subject, other) for other in subjects))
    return agents, triggers
